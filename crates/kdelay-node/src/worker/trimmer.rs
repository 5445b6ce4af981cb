//! Trims `T.state` and `T.ids`.
//!
//! Invariant: DeleteRecords is neither fenced nor transactional, so it is only ever given an offset
//! from a committed frame or from a group offset's metadata. Those stay true whoever owns the
//! partition later.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use kdelay_engine::ShardId;
use kdelay_slotlog::LogOffset;

use super::topic_check::ShardOffsets;
use crate::broker::Broker;
use crate::context::IntakeContext;
use crate::error::ErrorKind;
use crate::host::Host;
use crate::offset_metadata::OffsetMetadata;

const TIMEOUT: Duration = Duration::from_secs(2);
const TRIM_IDS_EVERY: Duration = Duration::from_secs(5);
/// After a trim has failed. Some clusters never allow one.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(600);

pub(super) struct Trimmer {
    /// Trims that wait for the standbys to have read what they remove, and until when.
    delayed: VecDeque<(Instant, BTreeMap<ShardId, LogOffset>)>,
    /// Trims of `T.state` that have not succeeded yet.
    pending: BTreeMap<ShardId, LogOffset>,
    ids_trimmed: u64,
    trim_ids_at: Instant,
    retry_at: Instant,
    warn_at: Instant,
}

impl Trimmer {
    pub(super) fn new(now: Instant) -> Self {
        let ((delayed, pending), trim_ids_at) = (Default::default(), now + TRIM_IDS_EVERY);
        Self { delayed, pending, ids_trimmed: 0, trim_ids_at, retry_at: now, warn_at: now }
    }

    pub(super) fn add<H: Host>(
        &mut self,
        intake: &IntakeContext<H>,
        trims: BTreeMap<ShardId, LogOffset>,
    ) {
        let (now, settings) = (intake.now(), intake.settings());
        let lag = if settings.standby { settings.limits.trim_lag } else { Duration::ZERO };
        self.delayed.push_back((now + lag, trims));
        while let Some((_, trims)) = self.delayed.pop_front_if(|(at, _)| *at <= now) {
            self.make_pending(trims);
        }
    }

    fn make_pending(&mut self, trims: BTreeMap<ShardId, LogOffset>) {
        self.pending.retain(|old, _| trims.keys().all(|new| new.partition != old.partition));
        self.pending.extend(trims);
    }

    /// `shards` have just been checked. The owner of partition 0 trims `T.ids`.
    pub(super) async fn trim<H: Host>(
        &mut self,
        intake: &IntakeContext<H>,
        shards: &[ShardOffsets],
    ) {
        // A trim offset is of no use once its log has been replaced, and could then do harm.
        let intact = || shards.iter().filter(|it| !it.log_has_shrunk).map(|it| it.intake.shard);
        self.pending.retain(|id, _| intact().any(|it| it == *id));
        let below: Vec<_> = self.pending.iter().map(|(id, it)| (id.partition, it.0)).collect();
        if !below.is_empty() && self.delete_records(intake, &intake.topics.state, &below).await {
            self.pending.clear();
        }
        if intact().any(|id| id.partition == 0) && intake.now() >= self.trim_ids_at {
            self.trim_ids_at = intake.now() + TRIM_IDS_EVERY;
            if let Some(offset) = ids_trim_offset(intake).await
                && offset > self.ids_trimmed
                && self.delete_records(intake, &intake.topics.ids, &[(0, offset)]).await
            {
                self.ids_trimmed = offset;
            }
        }
    }

    async fn delete_records<H: Host>(
        &mut self,
        intake: &IntakeContext<H>,
        topic: &str,
        below: &[(i32, u64)],
    ) -> bool {
        if intake.now() < self.retry_at {
            return false;
        }
        let Err(error) = intake.broker().delete_records(topic, below, TIMEOUT).await else {
            return true;
        };
        let now = intake.now();
        self.retry_at = now + RETRY_AFTER;
        intake.meters.trim_failures.increment(1);
        if now >= self.warn_at {
            self.warn_at = now + WARN_EVERY;
            let remedy = match error.kind {
                ErrorKind::Unsupported => "This cluster has no DeleteRecords",
                _ => "If the broker refuses DeleteRecords, allow kdelay Delete on that topic",
            };
            tracing::warn!(%error, "cannot trim {topic}, so it will grow; nothing is lost. {remedy}");
        }
        false
    }
}

/// The lowest offset of `T.ids` that some shard needs. `None` while a partition has yet to say.
async fn ids_trim_offset<H: Host>(intake: &IntakeContext<H>) -> Option<u64> {
    let (_, partitions) = intake.describe(TIMEOUT).await.ok()?;
    let committed = intake.group_offsets(&partitions, TIMEOUT).await.ok()?;
    // `None` is the least.
    let lowest = committed.iter().map(|it| OffsetMetadata::of(it).map(|it| it.ids)).min()??;
    // A partition added after this look holds only requests newer than what is trimmed.
    (intake.describe(TIMEOUT).await.ok()?.1 == partitions).then_some(lowest)
}
