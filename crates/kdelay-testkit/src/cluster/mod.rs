//! A real Apache Kafka cluster in KRaft mode, on loopback.
//!
//! Invariant: the test's own clients go direct, so no proxy fault or ACL touches them.

mod broker;
pub(crate) mod builder;
pub(crate) mod hosted;
pub(crate) mod security;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, Producer as _};
use rdkafka::{ClientConfig, TopicPartitionList};
use tempfile::TempDir;

use self::broker::Broker;
use crate::wait::poll_until;
use crate::{
    Access, Admin, Audit, ClusterBuilder, Collector, Isolation, Java, Producer, Proxy, Tool,
    seconds,
};

const SETTLE_TIMEOUT: Duration = seconds(90);
const QUORUM_LOSS_GRACE: Duration = seconds(15);

/// Running brokers, which are killed when this is dropped or the test process ends.
pub struct Cluster {
    brokers: Vec<Broker>,
    proxy: Option<Proxy>,
    java: Java,
    dir: TempDir,
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// One plain broker for all the tests of a binary. Use [`unique_name`](crate::unique_name) for
    /// topics, and do not stop it. Any other shape can be shared through a `LazyLock` too.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<Cluster>> = LazyLock::new(|| Cluster::builder().try_start());
        SHARED.as_ref().unwrap_or_else(|error| panic!("cannot start Kafka: {error:#}"))
    }

    /// The direct plaintext listeners. On a secure cluster their clients are super users.
    pub fn bootstrap(&self) -> String {
        self.addresses("DIRECT")
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.bootstrap()).set("reconnect.backoff.max.ms", "500");
        config
    }

    pub fn secure_bootstrap(&self, access: Access) -> String {
        self.addresses(access.listener())
    }

    /// The librdkafka properties that go with [`secure_bootstrap`](Self::secure_bootstrap).
    pub fn secure_properties(&self, access: Access) -> Vec<(&'static str, String)> {
        access.client_properties(self.dir.path())
    }

    pub fn secure_client_config(&self, access: Access) -> ClientConfig {
        let mut config = self.client_config();
        config.set("bootstrap.servers", self.secure_bootstrap(access));
        for (key, value) in self.secure_properties(access) {
            config.set(key, value);
        }
        config
    }

    /// A file of a secure cluster: `ca.crt`, or `broker.crt` or `broker.key` for 127.0.0.1.
    pub fn certificate_file(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the cluster was built without `proxied()`")
    }

    pub fn java(&self) -> &Java {
        &self.java
    }

    /// Runs one of Kafka's tools against this cluster, with `input` on its standard input.
    /// Returns its standard output, and panics if it fails.
    pub fn run_tool(&self, tool: Tool, args: &[&str], input: &str) -> String {
        let bootstrap = self.bootstrap();
        self.java.run_tool(tool, &[&["--bootstrap-server", &bootstrap], args].concat(), input)
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.client_config())
    }

    pub fn producer(&self) -> Producer {
        Producer::new(&self.client_config())
    }

    /// Keeps every committed record of `topics`, from their start.
    pub fn collect(&self, topics: &[&str]) -> Collector {
        Collector::start(&self.client_config(), topics, Isolation::ReadCommitted, Vec::new())
    }

    /// Passes every committed record of `topics`, from their start, to `audit`.
    pub fn audit(&self, topics: &[&str], audit: Audit) -> Collector<Audit> {
        Collector::start(&self.client_config(), topics, Isolation::ReadCommitted, audit)
    }

    /// The size of a topic's segments on all brokers. Kafka frees them minutes after a trim, so
    /// see also [`Admin::retained_bytes`].
    pub fn disk_bytes(&self, topic: &str) -> u64 {
        let list = |dir| std::fs::read_dir(dir).into_iter().flatten().flatten();
        let partitions = self.brokers.iter().flat_map(|broker| list(broker.data_dir()));
        partitions
            .filter(|dir| {
                let name = dir.file_name();
                name.to_string_lossy().rsplit_once('-').is_some_and(|(name, _)| name == topic)
            })
            .flat_map(|dir| list(dir.path()))
            .filter(|file| file.path().extension().is_some_and(|extension| extension == "log"))
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    }

    pub fn broker_pid(&self, id: i32) -> u32 {
        self.broker(id).process().as_ref().expect("the broker is running").pid()
    }

    /// SIGKILL. The other brokers notice after about six seconds.
    pub fn kill_broker(&self, id: i32) {
        drop(self.broker(id).process().take());
    }

    /// SIGSTOP: its connections stay open, and nothing is answered.
    pub fn freeze_broker(&self, id: i32) {
        self.broker(id).process().as_mut().expect("the broker is running").freeze();
    }

    /// SIGCONT.
    pub fn thaw_broker(&self, id: i32) {
        self.broker(id).process().as_mut().expect("the broker is running").thaw();
    }

    pub fn kill_all(&self) {
        self.brokers.iter().for_each(|broker| self.kill_broker(broker.id));
    }

    /// SIGTERM to all at once. A broker that is left without a quorum would wait minutes for leave
    /// to go, and is killed after 15 seconds.
    pub fn stop_all(&self) {
        let mut processes: Vec<_> =
            self.brokers.iter().filter_map(|broker| broker.process().take()).collect();
        processes.iter_mut().for_each(|process| process.signal(libc::SIGTERM));
        poll_until(QUORUM_LOSS_GRACE, || {
            processes.iter_mut().all(|process| process.exit_status().is_some()).then_some(())
        });
    }

    /// Starts every broker that is down, and waits until all replicas are in sync.
    pub fn start_all(&self) {
        self.start_brokers(&self.brokers).unwrap_or_else(|error| panic!("{error:#}"));
        self.admin().wait_until_in_sync(SETTLE_TIMEOUT);
    }

    fn broker(&self, id: i32) -> &Broker {
        let broker = self.brokers.iter().find(|broker| broker.id == id);
        broker.unwrap_or_else(|| panic!("no broker {id}: ids are 1 to {}", self.brokers.len()))
    }

    pub fn addresses(&self, listener: &str) -> String {
        let addresses = self.brokers.iter().map(|broker| broker.port(listener).to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    fn start_brokers(&self, brokers: &[Broker]) -> Result<()> {
        brokers.iter().try_for_each(|broker| broker.spawn(&self.java))?;
        brokers.iter().try_for_each(Broker::wait_until_started)
    }

    /// Kafka creates these on first use, which takes a while, and fails once a broker is down.
    fn create_internal_topics(&self) -> Result<()> {
        let producer: BaseProducer =
            self.client_config().set("transactional.id", "testkit-warm-up").create()?;
        let consumer: BaseConsumer =
            self.client_config().set("group.id", "testkit-warm-up").create()?;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition("testkit-warm-up", 0);
        producer.init_transactions(SETTLE_TIMEOUT).context("no transaction coordinator")?;
        // A broker may be named as the coordinator before it knows that it is.
        let ask = || consumer.committed_offsets(partitions.clone(), SETTLE_TIMEOUT);
        poll_until(SETTLE_TIMEOUT, || ask().ok())
            .map_or_else(ask, Ok)
            .context("no group coordinator")?;
        Ok(())
    }
}
