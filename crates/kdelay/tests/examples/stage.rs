//! What an example runs against: the service on Apache Kafka, or `kdelay dev`.

use std::process::Command;

use kdelay_testkit::rdkafka::ClientConfig;
use kdelay_testkit::{
    Admin, Cluster, Collector, Isolation, Metrics, PATIENCE, Process, Producer, Service,
    eventually, seconds, unique_name,
};

use crate::cli_support::{Api, BINARY, Dev};

pub(crate) struct Stage {
    pub(crate) brokers: String,
    pub(crate) intake: String,
    /// It does not exist yet.
    pub(crate) target: String,
    api: Api,
    _running: (Option<Service>, Option<Dev>),
}

/// Makes two tests of a function that takes a stage, in a module of the same name.
macro_rules! on_kafka_and_dev {
    ($($example:ident),* $(,)?) => {$(
        mod $example {
            #[test]
            fn on_kafka() {
                super::$example(&super::Stage::kafka());
            }

            #[test]
            fn on_dev() {
                super::$example(&super::Stage::dev());
            }
        }
    )*};
}
pub(crate) use on_kafka_and_dev;

impl Stage {
    pub(crate) fn kafka() -> Self {
        let (brokers, intake) = (Cluster::shared().bootstrap(), unique_name("delay"));
        let service = Service::builder(BINARY, &brokers, &intake).start();
        let (api, target) = (Api::at(service.url()), unique_name("orders"));
        Self { brokers, intake, target, api, _running: (Some(service), None) }
    }

    pub(crate) fn dev() -> Self {
        let dev = Dev::start("");
        let (brokers, api) = (dev.broker.to_string(), Api::at(dev.api.url.clone()));
        let (intake, target) = ("delay".to_owned(), "orders".to_owned());
        Self { brokers, intake, target, api, _running: (None, Some(dev)) }
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.brokers).clone()
    }

    pub(crate) fn admin(&self) -> Admin {
        Admin::new(&self.config())
    }

    pub(crate) fn producer(&self) -> Producer {
        Producer::new(&self.config())
    }

    pub(crate) fn collect(&self, topic: &str) -> Collector {
        Collector::start(&self.config(), &[topic], Isolation::ReadCommitted, Vec::new())
    }

    #[track_caller]
    pub(crate) fn wait_for_metric(&self, name: &str, value: u32) {
        eventually(PATIENCE, &format!("{name} to be {value}"), || {
            let page = self.api.raw("GET", "/metrics", &[], "").unwrap();
            Metrics::parse(page.body()).get(name, &[]) == Some(value.into())
        });
    }

    /// Most examples take the brokers, the intake and a topic first.
    pub(crate) fn start(&self, mut command: Command, args: &[&str]) -> Process {
        command.args([&self.brokers, &self.intake, &self.target]).args(args);
        Process::spawn(&format!("{command:?}"), command)
    }

    /// Runs it to a successful end, and returns the last line of its output.
    #[track_caller]
    pub(crate) fn run(&self, command: Command, args: &[&str]) -> String {
        let mut process = self.start(command, args);
        // Long enough for Go to compile its client.
        assert!(process.wait_for_exit(seconds(300)).success());
        process.output().lines().last().unwrap_or_default().to_owned()
    }
}
