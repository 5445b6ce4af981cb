//! What a service is started with, and the default of each option that was left out.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use kdelay_engine::{Config, Tuning};
use kdelay_kafka::Librdkafka;
use kdelay_kafka::client::{self, Cluster, Connection, GroupProtocol};
use kdelay_node::{Layout, Limits, NodeSettings, Topics, max_request_bytes};
use kdelay_protocol::Rules;

use super::options::{InstanceOptions, IntakeOptions};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) connection: Connection,
    pub(super) instance: InstanceOptions,
    /// If it is empty, it is filled in once the HTTP port is bound.
    pub(crate) advertised_url: String,
    pub(crate) rate_limits: BTreeMap<String, f64>,
    /// The broker is the embedded one.
    pub(crate) embedded: bool,
    pub(crate) intakes: Vec<IntakeSettings>,
}

#[derive(Clone)]
pub(crate) struct IntakeSettings {
    pub(crate) topics: Topics,
    pub(crate) rules: Rules,
    pub(crate) options: IntakeOptions,
}

impl Settings {
    pub(crate) fn data_dir(&self) -> &Path {
        self.instance.data_dir.as_deref().unwrap_or(Path::new("kdelay-data"))
    }

    pub(crate) fn broker(&self, cluster: Cluster) -> Librdkafka {
        Librdkafka {
            cluster,
            group_protocol: self.instance.group_protocol.unwrap_or(GroupProtocol::Classic),
            session_timeout: self.instance.session_timeout.unwrap_or(Duration::from_secs(6)),
        }
    }

    pub(crate) fn for_node(&self, stored_id: String) -> NodeSettings {
        NodeSettings {
            instance_id: self.instance.instance_id.clone().unwrap_or(stored_id),
            advertised_url: self.advertised_url.clone(),
            workers: self.instance.workers.unwrap_or(1).into(),
            min_free_disk: self.instance.min_free_disk.unwrap_or(64 << 20),
            standby: self.instance.standby.unwrap_or(false),
            accept_data_loss: self.instance.accept_data_loss.unwrap_or(false),
            rate_limits: self.rate_limits.clone(),
            compresses: self.connection.compresses(),
            shares_clock: self.embedded,
            limits: Limits { record_batch_bytes: client::BATCH_BYTES, ..Limits::default() },
        }
    }
}

impl IntakeSettings {
    pub(crate) fn for_engine(&self, layout: Layout) -> Config {
        let Self { topics, rules, options } = self;
        Config {
            intake: topics.intake.clone(),
            rules: rules.clone(),
            events: options.events.unwrap_or_default(),
            target_grace: options.target_grace.unwrap_or(Duration::from_secs(3600)),
            relay_wait: options.relay_wait.unwrap_or(Duration::from_secs(30)),
            max_pending: options.max_pending,
            overdue_limit: options.overdue_limit,
            partitioner: options.etf1_partitioner.unwrap_or_default(),
            compressed_bytes: client::compressed_bytes,
            max_request_bytes: max_request_bytes(layout.dead_max_bytes),
            tuning: Tuning::default(),
        }
    }
}
