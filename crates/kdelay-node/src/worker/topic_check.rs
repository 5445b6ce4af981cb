//! Looks at how the intake's topics stand, for the partitions that a worker runs.

use std::time::Duration;

use kdelay_engine::ShardId;
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset};

use crate::broker::Broker;
use crate::broker::OffsetSpec::{Earliest, LastStable, Latest};
use crate::context::IntakeContext;
use crate::error::Result;
use crate::host::Host;

const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct TopicOffsets {
    pub intake_id: u128,
    /// 0 if it could not be had.
    pub ids_end: IdsOffset,
    pub shards: Vec<ShardOffsets>,
}

pub(super) struct ShardOffsets {
    pub id: ShardId,
    pub intake_end: IntakeOffset,
    /// As far as open transactions let the intake be read.
    pub intake_stable_end: IntakeOffset,
    pub log_start: LogOffset,
    /// The log ends before frames that the shard has committed.
    pub log_has_shrunk: bool,
}

/// `shards` are the running ones, with where their logs end.
pub(super) async fn check_topics<H: Host>(
    intake: &IntakeContext<H>,
    mut shards: Vec<(ShardId, LogOffset)>,
) -> Result<TopicOffsets> {
    let (intake_id, all) = intake.describe(TIMEOUT).await?;
    shards.retain(|(id, _)| all.contains(&id.partition));
    let partitions: Vec<i32> = shards.iter().map(|(id, _)| id.partition).collect();
    if partitions.is_empty() {
        return Ok(TopicOffsets { intake_id, ids_end: IdsOffset(0), shards: Vec::new() });
    }
    let (broker, topics) = (intake.broker(), &intake.topics);
    let intake_ends = broker.list_offsets(&topics.intake, &partitions, Latest, TIMEOUT).await?;
    let stable_ends = broker.list_offsets(&topics.intake, &partitions, LastStable, TIMEOUT).await?;
    let log_starts = broker.list_offsets(&topics.state, &partitions, Earliest, TIMEOUT).await?;
    let log_ends = broker.list_offsets(&topics.state, &partitions, Latest, TIMEOUT).await?;
    let ids_end = intake.offset((&topics.ids, 0), Latest, TIMEOUT).await.unwrap_or(0);
    let shards = shards.into_iter().enumerate().map(|(nth, (id, log_end))| ShardOffsets {
        id,
        intake_end: IntakeOffset(intake_ends[nth]),
        intake_stable_end: IntakeOffset(stable_ends[nth]),
        log_start: LogOffset(log_starts[nth]),
        log_has_shrunk: log_ends[nth] < log_end.0,
    });
    Ok(TopicOffsets { intake_id, ids_end: IdsOffset(ids_end), shards: shards.collect() })
}
