//! `kdelay dev`: the service on the embedded broker, for the user's own clients.
//!
//! Invariant: nothing outlives the process, neither in the broker nor on disk.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{ArgMatches, Args};
use kdelay_kafka::embedded::Embedded;
use kdelay_node::Topics;
use tempfile::TempDir;

use super::{Exit, output};
use crate::config::{LocalOptions, ServerConfig};
use crate::server::{self, Script};
use crate::service::Service;

pub(super) const KEEPS_NOTHING: &str = "The embedded broker keeps nothing: it forgets all on \
    exit, and all but the last 5 MiB of a partition.";
/// The target of the demo, and of the example that `dev` suggests.
pub(super) const GREETINGS: &str = "greetings";
const READY_TIMEOUT: Duration = Duration::from_secs(30);
const TARGET_POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(crate) struct Dev {
    /// The embedded broker's port, on 127.0.0.1
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// A topic to create at once, so that a consumer can start before its first message. Repeatable
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,
    #[command(flatten)]
    local: LocalOptions,
}

impl Dev {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let sandbox = Sandbox::start(self.port)?;
        let config =
            ServerConfig::for_embedded(flags, sandbox.broker.address(), sandbox.data.path())?;
        for topic in self.topic.iter().map(String::as_str).chain([GREETINGS]) {
            sandbox.broker.create_topic(topic, 1).context("--topic")?;
        }
        let intakes: Vec<_> =
            config.settings.intakes.iter().map(|it| it.topics.intake.clone()).collect();
        let broker = sandbox.broker.clone();
        let script: Script = Box::new(move |service, http| {
            wait_until_ready(&service)?;
            greet(broker.address(), http, &intakes[0]);
            create_targets(&broker, &service, &intakes)
        });
        sandbox.run(config, script)
    }
}

/// An embedded broker and a temporary data directory.
pub(super) struct Sandbox {
    pub(super) broker: Arc<Embedded>,
    pub(super) data: TempDir,
}

impl Sandbox {
    pub(super) fn start(port: u16) -> Result<Self> {
        let data = TempDir::with_prefix("kdelay-")
            .context("cannot make a temporary data directory; set TMPDIR")?;
        Ok(Self { broker: Arc::new(Embedded::start(port)?), data })
    }

    pub(super) fn run(self, config: ServerConfig, script: Script) -> Result<Exit> {
        config.log.install("warn");
        for intake in &config.settings.intakes {
            if intake.options.partitions.is_some_and(|partitions| partitions > 1) {
                output::note("note: on the embedded broker an intake has one partition");
            }
            let Topics { intake, state, ids, dead, events, .. } = &intake.topics;
            for topic in [intake, state, ids, dead, events] {
                self.broker.create_topic(topic, 1)?;
            }
        }
        // It lives until the exit: clients that are still winding down would warn of its going.
        std::mem::forget(self.broker);
        server::run(config, Some(script))?;
        Ok(Exit::Done)
    }
}

pub(super) fn wait_until_ready(service: &Service) -> Result<()> {
    let started = Instant::now();
    while let Err(why) = service.readiness() {
        if started.elapsed() > READY_TIMEOUT {
            bail!("the service was not ready after {READY_TIMEOUT:?}: {why}");
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn greet(broker: &str, http: SocketAddr, intake: &str) {
    output::note(&format!(
        "kdelay is ready. {KEEPS_NOTHING}

  broker   {broker}
  intake   {intake}
  console  http://{http}/

Targets are created as requests name them. Try this, and press Ctrl-C to stop:

  echo hello | kcat -P -b {broker} -t {intake} -H delay-target={GREETINGS} -H delay-for=3s
  kcat -C -b {broker} -t {GREETINGS}
"
    ));
}

/// The service never creates a target, and this broker has no tool with which the user could.
fn create_targets(broker: &Embedded, service: &Service, intakes: &[String]) -> Result<()> {
    let mut created = HashSet::new();
    loop {
        let statuses =
            intakes.iter().filter_map(|intake| Some(service.intake(intake).ok()?.status()));
        for status in statuses.flat_map(|status| status.targets) {
            if status.fault.is_some() && created.insert(status.target.clone()) {
                broker.create_topic(&status.target, 1)?;
                output::note(&format!("created the topic {}", status.target));
            }
        }
        thread::sleep(TARGET_POLL);
    }
}
