//! Fetches the offsets that the shards' cancel barriers need, for many shards at a time.
//!
//! Invariant: one end-offset fetch and one group barrier are outstanding at most.

use kdelay_slotlog::IntakeOffset;

use super::shard_set::ShardSet;
use crate::clock::{Now, Steady};
use crate::command::{Command, GroupBarrierResult, ShardId};
use crate::context::Context;

/// After a failure.
const BACKOFF_MS: u64 = 50;

/// One kind of command.
#[derive(Default)]
struct SingleFlight {
    /// While one is outstanding, the shards that it is for.
    shards: Option<Vec<ShardId>>,
    not_before: Steady,
}

impl SingleFlight {
    fn poll_timeout(&self, wanted_at: Steady) -> Steady {
        wanted_at.max(self.not_before).only_if(self.shards.is_none())
    }

    fn answered(&mut self, succeeded: bool, now: Now) -> Vec<ShardId> {
        self.not_before = now.steady + if succeeded { 0 } else { BACKOFF_MS };
        self.shards.take().unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Fetches {
    end_offsets: SingleFlight,
    group_barrier: SingleFlight,
}

impl Fetches {
    /// An end offset that is fetched before `useful_from` would be stale by the next batch.
    pub(super) fn step(&mut self, shards: &mut ShardSet, useful_from: Steady, cx: &mut Context) {
        let wanted_at = shards.poll_timeout().end_offset_fetch.max(useful_from);
        if self.end_offsets.poll_timeout(wanted_at) <= cx.now.steady {
            let ids = self.end_offsets.shards.insert(shards.begin_end_offset_fetch(cx.true_now()));
            cx.commands.push(Command::FetchEndOffsets(ids.iter().map(|id| id.partition).collect()));
        }
        if self.group_barrier_at(shards) <= cx.now.steady {
            self.group_barrier.shards = Some(shards.begin_group_barrier(cx.true_now()));
            cx.commands.push(Command::GroupBarrier(None));
        }
    }

    /// `fetch_wanted_at` is when the first shard wants its end offset.
    pub(super) fn poll_timeout(&self, shards: &ShardSet, fetch_wanted_at: Steady) -> Steady {
        self.end_offsets.poll_timeout(fetch_wanted_at).min(self.group_barrier_at(shards))
    }

    fn group_barrier_at(&self, shards: &ShardSet) -> Steady {
        let wanted = shards.iter().any(|shard| shard.barrier.wants_group_barrier());
        self.group_barrier.poll_timeout(Steady::AT_ONCE.only_if(wanted))
    }

    pub(super) fn end_offsets_fetched(
        &mut self,
        ends: &[Option<IntakeOffset>],
        shards: &mut ShardSet,
        now: Now,
    ) {
        let ids = self.end_offsets.answered(ends.iter().any(Option::is_some), now);
        for (nth, id) in ids.into_iter().enumerate() {
            if let Some(shard) = shards.get_mut(id) {
                shard.barrier.end_offset_fetched(ends.get(nth).copied().flatten());
            }
        }
    }

    pub(super) fn group_barrier_ended(
        &mut self,
        result: GroupBarrierResult,
        shards: &mut ShardSet,
        cx: &mut Context,
    ) {
        let mut ids = self.group_barrier.shards.iter().flatten();
        let end = match result {
            GroupBarrierResult::Done(end) => Some(end),
            // With fresh end offsets, it would never end while a partition has a long backlog.
            GroupBarrierResult::Behind(ends @ Some(_))
                if ids.any(|&id| shards.get(id.partition).is_some_and(|it| it.id == id)) =>
            {
                return cx.commands.push(Command::GroupBarrier(ends));
            }
            GroupBarrierResult::Behind(_) => None,
        };
        for id in self.group_barrier.answered(end.is_some(), cx.now) {
            if let Some(shard) = shards.get_mut(id) {
                shard.barrier.group_barrier_ended(end);
            }
        }
    }
}
