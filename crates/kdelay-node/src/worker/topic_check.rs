//! Looks at how the intake's topics stand, for the partitions that a worker runs.

use std::time::{Duration, Instant};

use kdelay_engine::ShardId;
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset};

use crate::broker::Broker;
use crate::broker::OffsetSpec::{Earliest, LastStable, Latest};
use crate::context::IntakeContext;
use crate::error::Result;
use crate::host::Host;

const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct TopicOffsets {
    /// 0 if it could not be had.
    pub ids_end: IdsOffset,
    pub shards: Vec<ShardOffsets>,
}

/// What was seen of a running partition's intake.
pub(super) struct IntakeOffsets {
    pub shard: ShardId,
    pub topic_id: u128,
    pub end: IntakeOffset,
    /// As far as open transactions let it be read.
    pub stable_end: IntakeOffset,
    /// Some time before the ends were fetched.
    pub fetched_at: Instant,
}

pub(super) struct ShardOffsets {
    pub intake: IntakeOffsets,
    pub log_start: LogOffset,
    /// The log ends before frames that the shard has committed.
    pub log_has_shrunk: bool,
}

/// `shards` are the running ones, with where their logs end.
pub(super) async fn check_topics<H: Host>(
    intake: &IntakeContext<H>,
    mut shards: Vec<(ShardId, LogOffset)>,
) -> Result<TopicOffsets> {
    let (fetched_at, (topic_id, all)) = (intake.now(), intake.describe(TIMEOUT).await?);
    shards.retain(|(id, _)| all.contains(&id.partition));
    let partitions: Vec<i32> = shards.iter().map(|(id, _)| id.partition).collect();
    if partitions.is_empty() {
        return Ok(TopicOffsets { ids_end: IdsOffset(0), shards: Vec::new() });
    }
    let (broker, topics) = (intake.broker(), &intake.topics);
    let intake_ends = broker.list_offsets(&topics.intake, &partitions, Latest, TIMEOUT).await?;
    let stable_ends = broker.list_offsets(&topics.intake, &partitions, LastStable, TIMEOUT).await?;
    let log_starts = broker.list_offsets(&topics.state, &partitions, Earliest, TIMEOUT).await?;
    let log_ends = broker.list_offsets(&topics.state, &partitions, Latest, TIMEOUT).await?;
    let ids_end = intake.offset((&topics.ids, 0), Latest, TIMEOUT).await.unwrap_or(0);
    let shards = shards.into_iter().enumerate().map(|(nth, (shard, log_end))| {
        let (end, stable_end) = (IntakeOffset(intake_ends[nth]), IntakeOffset(stable_ends[nth]));
        let intake = IntakeOffsets { shard, topic_id, end, stable_end, fetched_at };
        let (log_start, log_has_shrunk) = (LogOffset(log_starts[nth]), log_ends[nth] < log_end.0);
        ShardOffsets { intake, log_start, log_has_shrunk }
    });
    Ok(TopicOffsets { ids_end: IdsOffset(ids_end), shards: shards.collect() })
}
