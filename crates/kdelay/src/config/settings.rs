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
        let usual = Limits::default();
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
            limits: Limits {
                record_batch_bytes: client::BATCH_BYTES,
                trim_lag: within_erasure(usual.trim_lag, &self.intakes),
                keep_unused_caches: within_erasure(usual.keep_unused_caches, &self.intakes),
                ..usual
            },
        }
    }
}

impl IntakeSettings {
    pub(crate) fn for_engine(&self, layout: Layout) -> Config {
        let Self { topics, rules, options } = self;
        let usual = Config::new(topics.intake.clone(), rules.clone());
        let checkpoint = within_erasure(Duration::from_millis(usual.tuning.checkpoint_ms), [self]);
        Config {
            events: options.events.unwrap_or(usual.events),
            delivery: options.delivery.unwrap_or(usual.delivery),
            target_grace: options.target_grace.unwrap_or(usual.target_grace),
            relay_wait: options.relay_wait.unwrap_or(usual.relay_wait),
            max_pending: options.max_pending,
            overdue_limit: options.overdue_limit,
            erase_after: options.erase_after,
            partitioner: options.etf1_partitioner.unwrap_or(usual.partitioner),
            compressed_bytes: client::compressed_bytes,
            max_request_bytes: max_request_bytes(layout.dead_max_bytes),
            tuning: Tuning { checkpoint_ms: checkpoint.as_millis() as u64, ..usual.tuning },
            ..usual
        }
    }
}

/// Shortens a wait that would otherwise keep ended payloads past an intake's `--erase-after`.
fn within_erasure<'a>(
    wait: Duration,
    intakes: impl IntoIterator<Item = &'a IntakeSettings>,
) -> Duration {
    let limits = intakes.into_iter().filter_map(|intake| intake.options.erase_after);
    limits.map(|limit| limit / 10).fold(wait, Duration::min)
}
