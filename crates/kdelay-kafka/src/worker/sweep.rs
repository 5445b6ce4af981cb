//! Frees the disk of the caches of partitions that have moved elsewhere.
//!
//! Invariant: a cache goes only when another instance has restored its partition since, and the
//! log is whole.

use std::time::Duration;

use kdelay_engine::PartitionBounds;
use kdelay_slotlog::{LogOffset, ShardImage};

use crate::client::{self, Stability};
use crate::intake::Intake;
use crate::receipt::Receipt;

const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn remove_redundant_caches(intake: &Intake, unused_for: Duration) {
    let owned: Vec<i32> = intake.status().partitions.iter().map(|it| it.partition).collect();
    let mut reachable = true;
    let is_redundant = |partition, image: &ShardImage| {
        reachable && !owned.contains(&partition) && {
            let verdict = has_moved_whole(intake, partition, image);
            reachable = verdict.is_ok();
            verdict.unwrap_or(false)
        }
    };
    let data_dir = &intake.process.data_dir;
    if let Err(error) = data_dir.remove_unused(&intake.topics.intake, unused_for, is_redundant) {
        tracing::debug!(%error, "cannot remove unused caches");
    }
}

fn has_moved_whole(intake: &Intake, partition: i32, image: &ShardImage) -> client::Result<bool> {
    let (cluster, topics, one) = (intake.cluster(), &intake.topics, &[partition]);
    if partition.cast_unsigned() >= intake.partitions() {
        return Ok(false);
    }
    let committed =
        cluster.committed(&topics.group, &topics.intake, one, Stability::Any, TIMEOUT)?;
    let receipt = Receipt::of(committed[0].as_ref());
    let bounds = PartitionBounds {
        cluster: cluster.id().to_owned(),
        last_committed: receipt
            .filter(|it| it.instance != intake.process.instance_id)
            .map(|it| it.last_committed()),
        log_start: LogOffset(cluster.starts(&topics.state, one, TIMEOUT)?[0]),
        log_end: LogOffset(cluster.ends(&topics.state, one, TIMEOUT)?[0]),
        ..PartitionBounds::default()
    };
    Ok(bounds.makes_redundant(image))
}
