//! A worker's round of housekeeping, about once a second: check the topics and the disk, trim the
//! logs, and remove the caches that are no longer needed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Engine, ShardId};
use kdelay_slotlog::{IdsOffset, LogOffset};

use super::topic_check::{IntakeOffsets, ShardOffsets, TopicOffsets, check_topics};
use super::trimmer::Trimmer;
use super::unused_caches::remove_redundant_caches;
use crate::context::IntakeContext;
use crate::error::Result;
use crate::host::Host;
use crate::settings::max_request_bytes;
use crate::task::{Signal, Task};

const ROUND_EVERY: Duration = Duration::from_secs(1);

struct RoundRequest {
    /// The running shards, and where their logs end.
    shards: Vec<(ShardId, LogOffset)>,
    trims: BTreeMap<ShardId, LogOffset>,
    /// Transactions are failing, and no target is to blame.
    commits_fail: bool,
}

/// What a round has found, beyond what the engine has been told.
pub(super) struct RoundResult {
    pub disk_is_low: bool,
    /// Why the topics could not be checked.
    pub failure: Option<String>,
    /// The partitions whose topics have been replaced or truncated, and which it was.
    pub changed: Vec<(i32, &'static str)>,
}

pub(super) struct Housekeeping<H> {
    intake: Arc<IntakeContext<H>>,
    task: Task<RoundRequest, (Result<TopicOffsets>, bool)>,
    /// `None` while a round is running.
    next_at: Option<Instant>,
    shards: BTreeMap<i32, IntakeOffsets>,
    ids_end: IdsOffset,
    /// For the next round.
    trims: BTreeMap<ShardId, LogOffset>,
}

impl<H: Host> Housekeeping<H> {
    pub(super) fn start(intake: &Arc<IntakeContext<H>>, signal: &Signal) -> Self {
        let now = intake.now();
        let (mut trimmer, mut caches_checked_at) = (Trimmer::new(now), now);
        let run = async move |intake: &IntakeContext<H>, round| {
            (
                run_round(intake, round, &mut trimmer, &mut caches_checked_at).await,
                intake.disk_is_low(),
            )
        };
        Self {
            intake: Arc::clone(intake),
            task: Task::spawn(intake, "housekeeping", signal, run),
            next_at: Some(now),
            shards: BTreeMap::new(),
            ids_end: IdsOffset(0),
            trims: BTreeMap::new(),
        }
    }

    pub(super) fn watch(&mut self, offsets: IntakeOffsets) {
        self.shards.insert(offsets.shard.partition, offsets);
    }

    pub(super) fn forget(&mut self, id: ShardId) {
        self.shards.remove(&id.partition);
        self.trims.remove(&id);
    }

    pub(super) fn intake_offsets(&self) -> &BTreeMap<i32, IntakeOffsets> {
        &self.shards
    }

    pub(super) fn ids_end(&self) -> IdsOffset {
        self.ids_end
    }

    pub(super) fn trim(&mut self, partition: i32, below: LogOffset) {
        self.trims.extend(self.shards.get(&partition).map(|it| (it.shard, below)));
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.next_at
    }

    /// Begins a round if one is due. Returns whether it did.
    pub(super) fn begin(&mut self, engine: &Engine, commits_fail: bool, now: Instant) -> bool {
        if self.next_at.take_if(|at| *at <= now).is_none() {
            return false;
        }
        let shards =
            self.shards.iter().filter_map(|(&at, it)| Some((it.shard, engine.log_end(at)?)));
        let (shards, trims) = (shards.collect(), std::mem::take(&mut self.trims));
        self.task.send(RoundRequest { shards, trims, commits_fail });
        true
    }

    /// Tells the engine what the round has found, if it has ended.
    pub(super) fn poll(&mut self, engine: &mut Engine) -> Option<RoundResult> {
        let (topics, disk_is_low) = self.task.poll()?;
        self.next_at = Some(self.intake.now() + ROUND_EVERY);
        let mut result = RoundResult { disk_is_low, failure: None, changed: Vec::new() };
        let TopicOffsets { ids_end, shards } = match topics {
            Ok(topics) => topics,
            Err(error) => return Some(RoundResult { failure: Some(error.detail), ..result }),
        };
        self.ids_end = ids_end;
        engine.set_partitions(self.intake.partitions());
        engine.set_max_request_bytes(max_request_bytes(self.intake.dead_max_bytes()));
        for ShardOffsets { intake: new, log_start, log_has_shrunk } in shards {
            let (partition, topic_id) = (new.shard.partition, new.topic_id);
            let known = self.shards.get_mut(&partition).filter(|it| it.shard == new.shard);
            let Some(known) = known else { continue };
            if std::mem::replace(known, new).topic_id != topic_id {
                result.changed.push((partition, "the intake topic has another id"));
            } else if log_has_shrunk {
                result.changed.push((partition, "the state topic is shorter than it was"));
            } else {
                engine.log_starts_at(partition, log_start);
            }
        }
        Some(result)
    }
}

async fn run_round<H: Host>(
    intake: &IntakeContext<H>,
    round: RoundRequest,
    trimmer: &mut Trimmer,
    caches_checked_at: &mut Instant,
) -> Result<TopicOffsets> {
    trimmer.add(intake, round.trims);
    let (found, topics) = (check_topics(intake, round.shards).await?, &intake.topics);
    // One record for a dead-letter or events topic that is gone or has shrunk fails every batch.
    if round.commits_fail
        && let Err(error) = intake.recreate_outputs().await
    {
        tracing::warn!("cannot check {} and {}: {error}", topics.dead, topics.events);
    }
    trimmer.trim(intake, &found.shards).await;
    if intake.host().since(*caches_checked_at) >= intake.settings().limits.keep_unused_caches {
        *caches_checked_at = intake.now();
        if let Err(error) = remove_redundant_caches(intake).await {
            tracing::debug!(%error, "cannot remove unused caches");
        }
    }
    Ok(found)
}
