//! Chooses a cluster's shape, and writes its brokers' settings.

use std::sync::Mutex;

use anyhow::{Result, ensure};

use super::broker::{Broker, Listener};
use super::hosted::{self, Hosted};
use super::{Cluster, security};
use crate::java::LIGHT_JVM;
use crate::{DEFAULT_KAFKA_VERSION, Java, KAFKA_VERSION_VARIABLE, Port, Proxy, scratch_dir};

/// What Kafka's own start script uses.
const FULL_SPEED_JVM: &[&str] = &[
    "-Xms1g",
    "-Xmx1g",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
];

const COMMON_PROPERTIES: &str = "\
process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=DIRECT
auto.create.topics.enable=false
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=3
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=1000
group.consumer.session.timeout.ms=6000
group.consumer.min.heartbeat.interval.ms=100
group.consumer.heartbeat.interval.ms=500
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=6000
log.cleaner.dedupe.buffer.size=8388608
";

const LIGHT_PROPERTIES: &str = "num.network.threads=1\nnum.io.threads=4\nbackground.threads=2\n";

/// KIP-848 is a preview in Kafka 3, and off by default.
const KAFKA_3_PROPERTIES: &str = "group.coordinator.rebalance.protocols=classic,consumer\n";

/// Topics are not created on first use, unless a [`property`](Self::property) says so.
#[must_use]
#[derive(Default)]
pub struct ClusterBuilder {
    version: Option<String>,
    brokers: Option<u16>,
    first_port: Option<u16>,
    properties: String,
    system_properties: Vec<String>,
    proxied: bool,
    secure: bool,
    full_speed: bool,
    hosted: Option<Hosted>,
    listeners: Vec<(&'static str, &'static str)>,
    plugins: Vec<(&'static str, &'static str)>,
}

impl ClusterBuilder {
    /// Overrides [`KAFKA_VERSION_VARIABLE`].
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.to_owned());
        self
    }

    /// Brokers are numbered from 1, and each is a controller too. With three, topics default to
    /// three replicas and a min ISR of two, so any one may die. To break a single partition, place
    /// it with [`Topic::replicas`](crate::Topic::replicas) and kill one of its brokers.
    pub fn brokers(mut self, count: u16) -> Self {
        self.brokers = Some(count);
        self
    }

    /// Gives the brokers consecutive client ports from this one, in place of free ones.
    pub fn first_port(mut self, port: u16) -> Self {
        self.first_port = Some(port);
        self
    }

    /// A broker property, which overrides the harness's own.
    pub fn property(mut self, key: &str, value: &str) -> Self {
        self.properties += &format!("{key}={value}\n");
        self
    }

    /// A property of the brokers' JVMs.
    pub fn system_property(mut self, key: &str, value: &str) -> Self {
        self.system_properties.push(format!("-D{key}={value}"));
        self
    }

    /// Adds a listener behind a fault [`Proxy`].
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Turns ACLs on and adds the listeners of [`Access`](crate::Access). Needs `openssl`.
    pub fn secure(mut self) -> Self {
        self.secure = true;
        self
    }

    /// Holds topics to the rules of a hosted service, the test's own included. Needs `javac`.
    pub fn hosted(mut self, service: Hosted) -> Self {
        self.hosted = Some(service);
        self.plugin(hosted::POLICY_CLASS, include_str!("HostedPolicy.java"))
    }

    /// Adds a listener, whose addresses [`Cluster::addresses`] gives.
    pub fn listener(mut self, name: &'static str, protocol: &'static str) -> Self {
        self.listeners.push((name, protocol));
        self
    }

    /// Compiles a Java class for the brokers, which a property can then name. Needs `javac`.
    pub fn plugin(mut self, class: &'static str, source: &'static str) -> Self {
        self.plugins.push((class, source));
        self
    }

    /// Production JVM flags and thread counts, for benchmarks.
    pub fn full_speed(mut self) -> Self {
        self.full_speed = true;
        self
    }

    pub fn start(self) -> Cluster {
        self.try_start().unwrap_or_else(|error| panic!("cannot start Kafka: {error:#}"))
    }

    pub fn try_start(self) -> Result<Cluster> {
        let count = self.brokers.unwrap_or(1);
        ensure!(count > 0, "a cluster needs at least one broker");
        let version = self.version.clone().or_else(|| std::env::var(KAFKA_VERSION_VARIABLE).ok());
        let version = version.filter(|version| !version.is_empty());
        let java = Java::fetch(version.as_deref().unwrap_or(DEFAULT_KAFKA_VERSION))?;
        let dir = scratch_dir();
        let plugins = dir.path().join("plugins");

        let mut brokers = Vec::new();
        for index in 0..count {
            let id = i32::from(index) + 1;
            brokers.push(Broker {
                id,
                dir: dir.path().join(format!("broker-{id}")),
                plugins: plugins.clone(),
                listeners: self.listeners(index)?,
                jvm_flags: if self.full_speed { FULL_SPEED_JVM } else { LIGHT_JVM },
                system_properties: self.system_properties.clone(),
                process: Mutex::new(None),
            });
        }
        let proxy = self.proxied.then(|| {
            Proxy::start(brokers.iter().map(|broker| broker.port("PROXIED").address()).collect())
        });

        let mut properties = self.shared_properties(&brokers, java.kafka_version());
        let mut format_args = Vec::new();
        if self.secure {
            security::create_certificates(dir.path())?;
            properties += &security::broker_properties(dir.path());
            format_args = security::format_args();
        }
        for (class, source) in &self.plugins {
            java.compile(class, source, &plugins)?;
        }
        if let Some(service) = self.hosted {
            properties += &service.broker_properties(brokers.len().min(3));
        }
        properties += &self.properties;
        // Any 16 bytes in unpadded base64 will do, as long as no two clusters share them.
        let cluster_id: String = std::iter::repeat_with(fastrand::alphanumeric).take(21).collect();
        format_args.push(format!("--cluster-id={cluster_id}A"));
        std::thread::scope(|scope| {
            let formatting = brokers.iter().enumerate().map(|(index, broker)| {
                let proxy_address = proxy.as_ref().map(|proxy| proxy.address(index));
                let (java, properties, args) = (&java, &properties, &format_args);
                scope.spawn(move || broker.format(java, proxy_address, properties, args))
            });
            let formatting: Vec<_> = formatting.collect();
            formatting.into_iter().try_for_each(|thread| thread.join().expect("formatting"))
        })?;

        let cluster = Cluster { brokers, proxy, java, dir };
        cluster.start_brokers(&cluster.brokers)?;
        cluster.create_internal_topics()?;
        Ok(cluster)
    }

    fn listeners(&self, index: u16) -> Result<Vec<Listener>> {
        let direct = match self.first_port {
            Some(first) => Port::reserve(first + index)?,
            None => Port::free(),
        };
        let mut others = vec![("CONTROLLER", "PLAINTEXT")];
        others.extend(self.proxied.then_some(("PROXIED", "PLAINTEXT")));
        others.extend(security::LISTENERS.into_iter().filter(|_| self.secure));
        others.extend(&self.listeners);
        let mut listeners = vec![Listener { name: "DIRECT", protocol: "PLAINTEXT", port: direct }];
        for (name, protocol) in others {
            listeners.push(Listener { name, protocol, port: Port::free() });
        }
        Ok(listeners)
    }

    fn shared_properties(&self, brokers: &[Broker], version: &str) -> String {
        let voters: Vec<_> = brokers
            .iter()
            .map(|broker| format!("{}@{}", broker.id, broker.port("CONTROLLER")))
            .collect();
        let voters = voters.join(",");
        let replicas = brokers.len().min(3);
        let min_isr = if replicas == 3 { 2 } else { 1 };
        let light = if self.full_speed { "" } else { LIGHT_PROPERTIES };
        let preview = if version.starts_with("3.") { KAFKA_3_PROPERTIES } else { "" };
        format!(
            "{COMMON_PROPERTIES}{light}{preview}\
             controller.quorum.voters={voters}\n\
             default.replication.factor={replicas}\n\
             offsets.topic.replication.factor={replicas}\n\
             transaction.state.log.replication.factor={replicas}\n\
             min.insync.replicas={min_isr}\n\
             transaction.state.log.min.isr={min_isr}\n"
        )
    }
}
