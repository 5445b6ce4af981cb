//! Asks for the samples and catch-ups that the shards' gates need, many shards at a time.

use std::time::Duration;

use kdelay_slotlog::{IdsOffset, IntakeOffset};

use super::{Engine, find};
use crate::clock::{Now, Steady};
use crate::command::{Command, ShardId};

/// After a probe has failed.
const PROBE_BACKOFF_MS: u64 = 50;
/// A catch-up that may wait longer is simply asked for again.
const LONGEST_CATCH_UP_MS: u64 = 60_000;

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
            self.commands.push(Command::Sample(ids.iter().map(|id| id.partition).collect()));
            self.sampling.shards = Some(ids);
        }
        if self.next_catch_up() <= now.steady {
            let limit_ms = self.shards.values().filter_map(|shard| shard.wants_catch_up_ms).max();
            let limit = Duration::from_millis(limit_ms.unwrap_or(0).min(LONGEST_CATCH_UP_MS));
            let wanting = self.shards.values_mut().filter(|it| it.wants_catch_up_ms.is_some());
            self.catching_up.shards =
                Some(wanting.map(|shard| shard.begin_catch_up(now)).collect());
            self.commands.push(Command::CatchUp(limit));
        }
    }

    pub(super) fn next_sample(&self) -> Steady {
        let wanted_at = self.shards.values().map(|shard| shard.sample_at).min();
        self.sampling.next(wanted_at.unwrap_or(Steady::NEVER))
    }

    pub(super) fn next_catch_up(&self) -> Steady {
        let wanted = self.shards.values().any(|shard| shard.wants_catch_up_ms.is_some());
        self.catching_up.next(if wanted { Steady::default() } else { Steady::NEVER })
    }

    /// The high watermarks, in the order of the command; `None` where one could not be had.
    pub fn sampled(&mut self, ends: Vec<Option<IntakeOffset>>) {
        let asked = self.sampling.answered(ends.iter().any(Option::is_some), self.now);
        for (nth, id) in asked.into_iter().enumerate() {
            if let Some(shard) = find(&mut self.shards, id) {
                shard.sampled(ends.get(nth).copied().flatten());
            }
        }
    }

    /// The end of `T.ids`; `None` if the other partitions did not catch up in time.
    pub fn caught_up(&mut self, end: Option<IdsOffset>) {
        for id in self.catching_up.answered(end.is_some(), self.now) {
            if let Some(shard) = find(&mut self.shards, id) {
                shard.caught_up(end);
            }
        }
    }
}
