//! Starts a node on a real cluster and a real data directory.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kdelay_kafka::client::Cluster;
use kdelay_kafka::{ThreadHost, topics};
use kdelay_node::Node;
use kdelay_slotlog::LocalDataDir;

use crate::clock;
use crate::config::{IntakeSettings, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A running node. Its `async` calls block the thread that polls them.
pub(crate) type Service = Arc<Node<ThreadHost>>;

/// Returns once the topics are in order. The workers join their groups in the background.
pub(crate) fn start(settings: &Settings) -> Result<Service> {
    let (data_dir, stored_id) = open_data_dir(settings.data_dir())?;
    let cluster = Cluster::connect(&settings.connection, CONNECT_TIMEOUT)
        .map_err(|error| anyhow!("{error}; {}", error.connection_remedy()))?;
    let mut intakes = Vec::new();
    for intake @ IntakeSettings { topics, rules, options } in &settings.intakes {
        let layout = topics::prepare(&cluster, topics, options.partitions, rules.dialect)?;
        if settings.embedded {
            // Later on, that broker would create it as it does a target.
            topics::prepare_done(&cluster, topics)?;
        }
        let erasure =
            options.erase_after.map(|limit| topics::check_erasure(&cluster, topics, limit));
        if let Some(Ok(Some(finding))) = erasure {
            tracing::warn!(remedy = %finding.remedy, "{}", finding.problem);
        }
        intakes.push((intake.for_engine(layout), layout));
    }
    let host =
        ThreadHost { broker: settings.broker(cluster), data_dir, wall_clock: clock::system_time };
    Ok(Arc::new(Node::start(host, settings.for_node(stored_id), intakes)))
}

/// Locks the directory, and returns it with the instance id that is kept there.
fn open_data_dir(path: &Path) -> Result<(LocalDataDir, String)> {
    let (name, remedy) = (path.display(), "or give another --data-dir");
    let unusable =
        |error| anyhow!("the data directory {name} cannot be used: {error}; fix that, {remedy}");
    let data_dir = LocalDataDir::lock(path).map_err(unusable)?.with_context(|| {
        format!("the data directory {name} is in use by another kdelay; stop that one, {remedy}")
    })?;
    let instance_id = data_dir.instance_id(fastrand::u64(..)).map_err(unusable)?;
    Ok((data_dir, instance_id))
}
