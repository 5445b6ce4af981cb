//! Starts a node on a real cluster and a real data directory.

use std::io;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::{Config, Tuning};
use kdelay_node::{Host, Layout, Limits, Node, NodeSettings, Topics, max_request_bytes};
use kdelay_slotlog::{LocalDataDir, Notice};

use crate::broker::Librdkafka;
use crate::client::{self, Cluster};
use crate::host::ThreadHost;
use crate::settings::{IntakeSettings, Settings};
use crate::topics::{self, SetupError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The embedded broker keeps 5 MiB of a partition.
const EMBEDDED: Layout = Layout { partitions: 1, intake_id: 0, dead_max_bytes: 4 << 20 };

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "the data directory {0} is in use by another kdelay; stop that one, or give another --data-dir"
    )]
    DataDirInUse(PathBuf),
    #[error("the data directory {0} cannot be used: {1}; mend that, or give another --data-dir")]
    DataDir(PathBuf, io::Error),
    #[error("{0}; check --brokers, and any -X settings for TLS or SASL")]
    Unreachable(client::Error),
    #[error(transparent)]
    Topics(#[from] SetupError),
}

/// A running node. Its `async` calls block the thread that polls them.
#[derive(Clone)]
pub struct Service(Arc<Node<ThreadHost>>);

impl Deref for Service {
    type Target = Node<ThreadHost>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Service {
    /// Returns once the topics are in order. The workers join their groups in the background.
    pub fn start(settings: Settings) -> Result<Self, StartError> {
        let path = &settings.data_dir;
        let unusable = |error| StartError::DataDir(path.clone(), error);
        let data_dir = LocalDataDir::lock(path).map_err(unusable)?;
        let data_dir = data_dir.ok_or_else(|| StartError::DataDirInUse(path.clone()))?;
        let stored_id = data_dir.instance_id(fastrand::u64(..)).map_err(unusable)?;
        let cluster = Cluster::connect(&settings.connection, CONNECT_TIMEOUT);
        let cluster = cluster.map_err(StartError::Unreachable)?;
        let intakes = settings.intakes.iter().map(|intake| prepare(&cluster, &settings, intake));
        let intakes = intakes.collect::<Result<_, _>>()?;

        let node_settings = NodeSettings {
            instance_id: settings.instance_id.unwrap_or(stored_id),
            advertised_url: settings.advertised_url,
            workers: settings.workers,
            min_free_disk: settings.min_free_disk,
            accept_data_loss: settings.accept_data_loss,
            rate_limits: settings.rate_limits,
            compresses: settings.connection.compresses(),
            embedded: settings.embedded,
            limits: Limits { record_batch_bytes: client::BATCH_BYTES, ..Limits::default() },
        };
        let Settings { connection, group_protocol, session_timeout, .. } = settings;
        let broker = Librdkafka { connection, cluster, group_protocol, session_timeout };
        Ok(Self(Arc::new(Node::start(ThreadHost { broker, data_dir }, node_settings, intakes))))
    }

    pub fn cluster(&self) -> &Cluster {
        &self.host().broker().cluster
    }

    /// As the node's, and that librdkafka has not left too many threads behind.
    pub fn liveness(&self) -> Result<(), String> {
        client::needs_restart().map_or_else(|| self.0.liveness(), Err)
    }
}

/// The record of `T.ids` that pauses or resumes a target for the whole cluster.
pub fn pause_notice(target: &str, paused: bool) -> Vec<u8> {
    Notice::Switch { target: target.to_owned(), paused }.encode()
}

fn prepare(
    cluster: &Cluster,
    settings: &Settings,
    intake: &IntakeSettings,
) -> Result<(Config, Layout), StartError> {
    let layout = if settings.embedded {
        EMBEDDED
    } else {
        topics::prepare(
            cluster,
            &Topics::of(&intake.topic),
            intake.partitions,
            intake.rules.dialect,
        )?
    };
    let mut rules = intake.rules.clone();
    rules.intakes.extend(settings.intakes.iter().map(|other| other.topic.clone()));
    let config = Config {
        intake: intake.topic.clone(),
        rules,
        events: intake.events,
        target_grace: intake.target_grace,
        relay_wait: intake.relay_wait,
        max_pending: intake.max_pending,
        overdue_limit: intake.overdue_limit,
        partitioner: intake.partitioner,
        compressed_bytes: client::compressed_bytes,
        max_request_bytes: max_request_bytes(layout.dead_max_bytes),
        tuning: Tuning::default(),
    };
    Ok((config, layout))
}
