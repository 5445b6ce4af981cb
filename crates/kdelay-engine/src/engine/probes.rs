//! Asks for the samples and catch-ups that the shards' gates need, many shards at a time.

use kdelay_slotlog::IntakeOffset;

use super::{Engine, find};
use crate::clock::{Now, Steady};
use crate::command::{Command, GroupBarrierResult, ShardId};
use crate::shard::Shard;

/// After a probe has failed.
const PROBE_BACKOFF_MS: u64 = 50;

/// A kind of command that is outstanding once at most, and the shards that it is for.
#[derive(Default)]
pub(super) struct Probing {
    shards: Option<Vec<ShardId>>,
    from: Steady,
}

impl Probing {
    fn next(&self, wanted_at: Steady) -> Steady {
        if self.shards.is_some() { Steady::NEVER } else { wanted_at.max(self.from) }
    }

    fn answered(&mut self, succeeded: bool, now: Now) -> Vec<ShardId> {
        self.from = now.steady + if succeeded { 0 } else { PROBE_BACKOFF_MS };
        self.shards.take().unwrap_or_default()
    }
}

impl Engine {
    pub(super) fn begin_probes(&mut self) {
        let now = self.now;
        if self.next_sample() <= now.steady {
            let wanting = self.shards.values_mut().filter(|it| it.sample_at != Steady::NEVER);
            let ids: Vec<_> = wanting.map(|shard| shard.begin_sample(now)).collect();
            self.commands
                .push(Command::FetchEndOffsets(ids.iter().map(|id| id.partition).collect()));
            self.sampling.shards = Some(ids);
        }
        if self.next_catch_up() <= now.steady {
            // One serves them all, which spares the others asking soon after.
            let ids = self.shards.values_mut().filter_map(|shard| shard.begin_catch_up(now));
            self.catching_up.shards = Some(ids.collect());
            self.commands.push(Command::GroupBarrier(None));
        }
    }

    pub(super) fn next_sample(&self) -> Steady {
        let wanted_at = self.shards.values().map(|shard| shard.sample_at).min();
        self.sampling.next(wanted_at.unwrap_or(Steady::NEVER))
    }

    pub(super) fn next_catch_up(&self) -> Steady {
        let wanted = self.shards.values().any(Shard::wants_catch_up);
        self.catching_up.next(if wanted { Steady::default() } else { Steady::NEVER })
    }

    /// The high watermarks, in the order of the command; `None` where one could not be had.
    pub fn end_offsets_fetched(&mut self, ends: Vec<Option<IntakeOffset>>) {
        let asked = self.sampling.answered(ends.iter().any(Option::is_some), self.now);
        for (nth, id) in asked.into_iter().enumerate() {
            if let Some(shard) = find(&mut self.shards, id) {
                shard.end_offsets_fetched(ends.get(nth).copied().flatten());
            }
        }
    }

    pub fn group_barrier_ended(&mut self, answer: GroupBarrierResult) {
        let mut asked = self.catching_up.shards.iter().flatten();
        let end = match answer {
            GroupBarrierResult::Done(end) => Some(end),
            // Starting afresh, it would never end while a partition has a long backlog.
            GroupBarrierResult::Behind(ends @ Some(_))
                if asked.any(|&id| find(&mut self.shards, id).is_some()) =>
            {
                return self.commands.push(Command::GroupBarrier(ends));
            }
            GroupBarrierResult::Behind(_) => None,
        };
        for id in self.catching_up.answered(end.is_some(), self.now) {
            if let Some(shard) = find(&mut self.shards, id) {
                shard.group_barrier_ended(end);
            }
        }
    }
}
