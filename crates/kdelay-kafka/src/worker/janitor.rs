//! A worker's chores, about once a second: look at the topics and the disk, and trim.
//!
//! Invariant: DeleteRecords is neither fenced nor transactional, so it is only ever given a floor
//! from a committed frame or receipt. Those stay true whoever owns the partition later.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kdelay_engine::ShardId;
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset};

use crate::client::{RDKafkaErrorCode, Stability};
use crate::intake::Intake;
use crate::receipt::Receipt;
use crate::topics;

const TIMEOUT: Duration = Duration::from_secs(2);
const TRIM_IDS_EVERY: Duration = Duration::from_secs(5);
/// After a trim has failed. Some clusters never allow one.
const RETRY_TRIM_AFTER: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(600);
/// A partition that comes back sooner finds its cache.
const KEEP_UNUSED_CACHES: Duration = Duration::from_secs(600);

pub(super) struct Round {
    /// The running shards, and where their logs end.
    pub shards: Vec<(ShardId, LogOffset)>,
    pub floors: BTreeMap<i32, LogOffset>,
    /// Transactions are failing, and no target is to blame.
    pub commits_fail: bool,
}

pub(crate) struct Audit {
    pub(super) disk_is_low: bool,
    pub(super) topics: Result<TopicsSeen, String>,
}

pub(super) struct TopicsSeen {
    pub intake_id: u128,
    /// 0 if it could not be had.
    pub ids_end: IdsOffset,
    pub shards: Vec<ShardSeen>,
}

pub(super) struct ShardSeen {
    pub id: ShardId,
    pub intake_end: IntakeOffset,
    /// As far as open transactions let the intake be read.
    pub intake_stable_end: IntakeOffset,
    pub log_start: LogOffset,
    /// The log ends before frames that the shard has committed.
    pub log_has_shrunk: bool,
}

pub(super) struct Janitor {
    intake: Arc<Intake>,
    /// Trims that have not succeeded yet.
    floors: BTreeMap<i32, LogOffset>,
    ids_trimmed: (u64, Instant),
    swept_at: Instant,
    trim_from: Instant,
    warned_at: Option<Instant>,
}

impl Janitor {
    pub(super) fn new(intake: Arc<Intake>) -> Self {
        let now = Instant::now();
        Self {
            intake,
            floors: BTreeMap::new(),
            ids_trimmed: (0, now),
            swept_at: now,
            trim_from: now,
            warned_at: None,
        }
    }

    pub(super) fn round(&mut self, round: Round) -> Audit {
        let topics = self.look(&round.shards);
        if round.commits_fail && topics.is_ok() && !self.intake.settings().embedded {
            self.mend_outputs();
        }
        self.floors.extend(round.floors);
        // A floor is of no use once its log has been replaced, and could then do harm.
        let seen = topics.iter().flat_map(|topics| &topics.shards);
        let sound: Vec<i32> =
            seen.filter(|it| !it.log_has_shrunk).map(|it| it.id.partition).collect();
        if topics.is_ok() && !self.intake.settings().embedded {
            self.floors.retain(|partition, _| sound.contains(partition));
            self.trim_state();
            if sound.contains(&0) && self.ids_trimmed.1.elapsed() >= TRIM_IDS_EVERY {
                self.ids_trimmed.1 = Instant::now();
                self.trim_ids();
            }
        }
        let process = &self.intake.process;
        if topics.is_ok() && self.swept_at.elapsed() >= KEEP_UNUSED_CACHES {
            self.swept_at = Instant::now();
            super::sweep::remove_redundant_caches(&self.intake, KEEP_UNUSED_CACHES);
        }
        let free = process.data_dir.free_bytes();
        Audit { disk_is_low: free.is_ok_and(|free| free < process.settings.min_free_disk), topics }
    }

    fn look(&self, shards: &[(ShardId, LogOffset)]) -> Result<TopicsSeen, String> {
        let (cluster, topics) = (self.intake.cluster(), &self.intake.topics);
        let (intake_id, all) = self.intake.describe(TIMEOUT)?;
        let shards: Vec<_> = shards.iter().filter(|(id, _)| all.contains(&id.partition)).collect();
        let partitions: Vec<i32> = shards.iter().map(|(id, _)| id.partition).collect();
        if partitions.is_empty() {
            return Ok(TopicsSeen { intake_id, ids_end: IdsOffset(0), shards: Vec::new() });
        }
        let intake_ends =
            cluster.ends(&topics.intake, &partitions, TIMEOUT).map_err(|it| it.detail)?;
        let stable_ends =
            cluster.stable_ends(&topics.intake, &partitions, TIMEOUT).map_err(|it| it.detail)?;
        let log_starts =
            cluster.starts(&topics.state, &partitions, TIMEOUT).map_err(|it| it.detail)?;
        let log_ends = cluster.ends(&topics.state, &partitions, TIMEOUT).map_err(|it| it.detail)?;
        let seen = shards.into_iter().enumerate().map(|(nth, &(id, log_end))| ShardSeen {
            id,
            intake_end: IntakeOffset(intake_ends[nth]),
            intake_stable_end: IntakeOffset(stable_ends[nth]),
            log_start: LogOffset(log_starts[nth]),
            log_has_shrunk: log_ends[nth] < log_end.0,
        });
        let ids_end = IdsOffset(cluster.ends(&topics.ids, &[0], TIMEOUT).map_or(0, |ends| ends[0]));
        Ok(TopicsSeen { intake_id, ids_end, shards: seen.collect() })
    }

    /// One record for a dead-letter or events topic that is gone or has shrunk fails every batch.
    fn mend_outputs(&self) {
        let (cluster, names) = (self.intake.cluster(), &self.intake.topics);
        match topics::mend_outputs(cluster, names) {
            Ok(dead_max_bytes) => {
                self.intake.dead_max_bytes.store(dead_max_bytes, Ordering::Relaxed)
            }
            Err(error) => {
                tracing::warn!("cannot check {} and {}: {error}", names.dead, names.events)
            }
        }
    }

    fn trim_state(&mut self) {
        let floors: Vec<_> = self.floors.iter().map(|(&partition, it)| (partition, it.0)).collect();
        if !floors.is_empty() && self.trim(&self.intake.topics.state.clone(), &floors) {
            self.floors.clear();
        }
    }

    fn trim_ids(&mut self) {
        let Some(trim_offset) = self.ids_trim_offset().filter(|&trim_offset| trim_offset > self.ids_trimmed.0) else {
            return;
        };
        if self.trim(&self.intake.topics.ids.clone(), &[(0, trim_offset)]) {
            self.ids_trimmed.0 = trim_offset;
        }
    }

    /// The lowest offset that some shard needs. `None` while a partition has yet to say.
    fn ids_trim_offset(&self) -> Option<u64> {
        let (cluster, topics) = (self.intake.cluster(), &self.intake.topics);
        let (_, partitions) = self.intake.describe(TIMEOUT).ok()?;
        let committed =
            cluster.committed(&topics.group, &topics.intake, &partitions, Stability::Any, TIMEOUT);
        let committed = committed.ok()?;
        // `None` is the least.
        let trim_offset =
            committed.iter().map(|it| Receipt::of(it.as_ref()).map(|it| it.ids)).min()??;
        // A partition added after this look holds only requests newer than what is trimmed.
        (self.intake.describe(TIMEOUT).ok()?.1 == partitions).then_some(trim_offset)
    }

    fn trim(&mut self, topic: &str, below: &[(i32, u64)]) -> bool {
        if Instant::now() < self.trim_from {
            return false;
        }
        let Err(error) = self.intake.cluster().delete_records(topic, below, TIMEOUT) else {
            return true;
        };
        self.trim_from = Instant::now() + RETRY_TRIM_AFTER;
        self.intake.meters.trim_failures.increment(1);
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            let remedy = match error.code {
                RDKafkaErrorCode::UnsupportedFeature => "This cluster has no DeleteRecords",
                _ => "If the broker refuses DeleteRecords, allow kdelay Delete on that topic",
            };
            tracing::warn!(%error, "cannot trim {topic}, so it will grow; nothing is lost. {remedy}");
        }
        false
    }
}
