//! Asks Kafka where a partition stands.
//!
//! Invariant: for an owner, the log's end is taken only once no transaction can still commit for the
//! partition. A last owner that has sent its offsets makes them unstable; one that has not will be
//! refused.

use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::PartitionBounds;
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset};

use crate::broker::OffsetSpec::{Earliest, Latest};
use crate::broker::{Broker, Committed, Stability};
use crate::commit::fence;
use crate::context::IntakeContext;
use crate::error::{ErrorKind, KafkaError};
use crate::host::Host;
use crate::offset_metadata::OffsetMetadata;
use crate::replayer::{RestoreError, Result};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A transaction that is open for longer has lost its owner, or is stuck.
const LAST_OWNER_WAIT: Duration = Duration::from_millis(500);

/// For the new owner. `check_wanted` fails once the partition has been taken away again.
pub(crate) async fn for_owner<H: Host>(
    intake: &Arc<IntakeContext<H>>,
    partition: i32,
    check_wanted: impl Fn() -> Result<()>,
) -> Result<PartitionBounds> {
    let (topics, settings) = (&intake.topics, intake.settings());
    let (intake_id, partitions) = intake.describe(TIMEOUT).await?;
    intake.broker().grow_state(topics, partitions.len() as u32).await?;
    let committed = stable_offset(intake, partition, check_wanted).await?;
    let offset = async |of, spec| intake.offset(of, spec, TIMEOUT).await;
    let (log, requests, ids) =
        ((&*topics.state, partition), (&*topics.intake, partition), (&*topics.ids, 0));
    Ok(PartitionBounds {
        cluster: intake.broker().cluster_id().to_owned(),
        log_start: LogOffset(offset(log, Earliest).await?),
        log_end: LogOffset(offset(log, Latest).await?),
        intake_id,
        intake_start: IntakeOffset(offset(requests, Earliest).await?),
        intake_end: IntakeOffset(offset(requests, Latest).await?),
        ids_start: IdsOffset(offset(ids, Earliest).await?),
        ids_end: IdsOffset(offset(ids, Latest).await?),
        group_offset: committed.as_ref().map(|it| IntakeOffset(it.offset)),
        last_committed: OffsetMetadata::of(&committed).map(|metadata| metadata.frame()),
        accept_data_loss: settings.accept_data_loss,
    })
}

/// Fences the last owner only if it is in the way: it may be alive, with other shards.
async fn stable_offset<H: Host>(
    intake: &Arc<IntakeContext<H>>,
    partition: i32,
    check_wanted: impl Fn() -> Result<()>,
) -> Result<Option<Committed>> {
    let (broker, topics) = (intake.broker(), &intake.topics);
    let fetch = async |stability, timeout| {
        let all = broker.committed(topics, &[partition], stability, timeout).await;
        all.map(|mut all| all.pop().flatten())
    };
    if let Ok(committed) = fetch(Stability::Stable, LAST_OWNER_WAIT).await {
        return Ok(committed);
    }
    let last = OffsetMetadata::of(&fetch(Stability::Any, TIMEOUT).await?);
    if let Ok(committed) = fetch(Stability::Stable, LAST_OWNER_WAIT / 5).await {
        return Ok(committed);
    }
    check_wanted()?;
    let own_prefix = format!("{}.", topics.group);
    // It may have changed producers since its last commit for this partition.
    let ids = last.into_iter().flat_map(|metadata| [metadata.writer, metadata.successor]);
    for id in ids.filter(|id| id.starts_with(&own_prefix)) {
        tracing::info!(%id, "ending the open transaction of the partition's last owner");
        // The abort takes effect at once; the call itself can take much longer to return.
        intake.spawn("fence", async move |intake| _ = fence(&intake, &id, TIMEOUT).await);
    }
    fetch(Stability::Stable, TIMEOUT).await.map_err(|error| match error.kind {
        ErrorKind::UnstableOffsets => RestoreError::Retriable(format!(
            "{error}; if this lasts for minutes, a broker has left a transaction hanging in \
             __consumer_offsets, which kafka-transactions find-hanging shows"
        )),
        _ => error.into(),
    })
}

/// Of the log alone, while someone else may be writing it. With the instance that last did.
pub(crate) async fn of_log<H: Host>(
    intake: &IntakeContext<H>,
    partition: i32,
) -> std::result::Result<(PartitionBounds, Option<String>), KafkaError> {
    // In this order, no commit or trim in between makes a sound log look damaged.
    let log = (intake.topics.state.as_str(), partition);
    let log_start = LogOffset(intake.offset(log, Earliest, TIMEOUT).await?);
    let metadata = OffsetMetadata::of(&intake.group_offsets(&[partition], TIMEOUT).await?[0]);
    let bounds = PartitionBounds {
        cluster: intake.broker().cluster_id().to_owned(),
        last_committed: metadata.as_ref().map(OffsetMetadata::frame),
        log_start,
        log_end: LogOffset(intake.offset(log, Latest, TIMEOUT).await?),
        ..PartitionBounds::default()
    };
    Ok((bounds, metadata.map(|it| it.instance.into())))
}
