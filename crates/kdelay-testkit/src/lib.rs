//! Real Kafka brokers, a fault proxy and checkers for kdelay's tests and benchmarks, on Linux.
//!
//! Everything listens on loopback, and every process and directory goes away with the test
//! process, however that ends. Helpers panic with the cause, except those named `try_*`.
//!
//! A test that starts a [`Cluster`] needs Java 17 and Maven, so it belongs in a test target with
//! `required-features = ["real-kafka"]`.
//!
//! ```no_run
//! use kdelay_testkit::{Cluster, Record, Service, seconds, unique_name};
//!
//! let kafka = Cluster::shared();
//! let (intake, target) = (unique_name("delay"), unique_name("orders"));
//! kafka.admin().create_topic(&target, 1);
//! let _service = Service::builder("target/debug/kdelay", &kafka.bootstrap(), &intake).start();
//!
//! let request = Record::to(&intake).header("delay-target", &target).header("delay-for", "1s");
//! kafka.producer().send(request.value("hello"));
//! let deliveries = kafka.collect(&[&target]).wait_for(1, seconds(10));
//! assert_eq!(deliveries[0].value_text(), "hello");
//! ```

mod audit;
mod client;
mod cluster;
mod java;
mod metrics;
mod port;
mod process;
mod proxy;
#[allow(unsafe_code)]
mod raw;
mod scenario;
mod scratch;
mod service;
mod trickle;
mod wait;
mod workload;

pub use audit::{Audit, AuditReport, numbered_value};
pub use client::acl::{Acl, Operation};
pub use client::admin::{Admin, PartitionState, Topic};
pub use client::collector::{Collector, Isolation, Sink};
pub use client::producer::{Producer, Sent};
pub use client::record::{Header, Received, Record};
pub use cluster::Cluster;
pub use cluster::builder::ClusterBuilder;
pub use cluster::hosted::Hosted;
pub use cluster::security::{Access, PASSWORD, USER};
pub use java::{
    DEFAULT_KAFKA_VERSION, Java, KAFKA_VERSION_VARIABLE, Tool, lock_maven, maven_class_path,
};
pub use metrics::Metrics;
pub use port::Port;
pub use process::Process;
pub use proxy::{ApiKey, Fault, FaultCounts, Injection, Proxy};
pub use scenario::{
    SCALE_VARIABLE, SEED_VARIABLE, SOAK_FREEZES_VARIABLE, Scenario, scaled, wait_until_shared,
};
pub use scratch::{directory_bytes, scratch_dir, unique_name};
pub use service::{Service, ServiceBuilder, try_get, try_post};
pub use trickle::Trickle;
pub use wait::{PATIENCE, eventually, eventually_some, now_millis, seconds};
pub use workload::{Faults, Promises, RequestCounts, Workload, WorkloadReport};
pub use {fastrand, rdkafka};
