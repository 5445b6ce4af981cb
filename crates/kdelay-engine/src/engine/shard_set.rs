//! An engine's shards, and which of them have work to do.
//!
//! Working out a shard's deadlines walks its target queues, which is too slow for every turn of a
//! worker, so they are kept here from one step to the next.
//!
//! Invariant: they cannot go stale. Only this type lends a shard out mutably, and doing so makes
//! that shard due for a step.

use std::collections::BTreeMap;

use crate::batch::BatchKind;
use crate::clock::{Deadlines, Now, Steady};
use crate::command::ShardId;
use crate::context::Context;
use crate::shard::Shard;

/// How often a blocked shard is offered a batch, when nothing else happens.
const RETRY_MS: u64 = 20;
/// A shard that will want its end offset within this joins a fetch for others.
const FETCH_AHEAD_MS: u64 = 20;

struct Scheduled {
    shard: Shard,
    deadlines: Deadlines,
    /// By [`BatchKind`].
    retry_at: [Steady; 2],
}

impl Scheduled {
    fn for_input(&mut self) -> &mut Shard {
        (self.deadlines.step, self.retry_at) = (Steady::AT_ONCE, [Steady::AT_ONCE; 2]);
        &mut self.shard
    }

    fn seal_at(&self, kind: usize) -> Steady {
        self.deadlines.seal[kind].min(self.retry_at[kind].only_if(self.deadlines.blocked[kind]))
    }
}

#[derive(Default)]
pub(super) struct ShardSet(BTreeMap<i32, Box<Scheduled>>);

impl ShardSet {
    pub(super) fn insert(&mut self, shard: Shard) {
        let deadlines = Deadlines { step: Steady::AT_ONCE, ..Deadlines::NONE };
        let scheduled = Scheduled { shard, deadlines, retry_at: [Steady::AT_ONCE; 2] };
        self.0.insert(scheduled.shard.id.partition, Box::new(scheduled));
    }

    pub(super) fn remove(&mut self, partition: i32) -> Option<Shard> {
        self.0.remove(&partition).map(|it| it.shard)
    }

    pub(super) fn get(&self, partition: i32) -> Option<&Shard> {
        self.0.get(&partition).map(|it| &it.shard)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Shard> + Clone {
        self.0.values().map(|it| &it.shard)
    }

    /// The partition's shard, unless the input does not concern it and so should cost no step.
    pub(super) fn get_mut_if(
        &mut self,
        partition: i32,
        concerned: impl FnOnce(&Shard) -> bool,
    ) -> Option<&mut Shard> {
        self.0.get_mut(&partition).filter(|it| concerned(&it.shard)).map(|it| it.for_input())
    }

    /// `None` if the partition has been released since, even if it was then adopted again.
    pub(super) fn get_mut(&mut self, id: ShardId) -> Option<&mut Shard> {
        self.get_mut_if(id.partition, |shard| shard.id == id)
    }

    pub(super) fn iter_mut_if(
        &mut self,
        concerned: impl Fn(&Shard) -> bool,
    ) -> impl Iterator<Item = &mut Shard> {
        self.0.values_mut().filter(move |it| concerned(&it.shard)).map(|it| it.for_input())
    }

    /// Steps those that are due. `read_ahead_bytes` works out a shard's budget for reading ahead.
    pub(super) fn step(&mut self, read_ahead_bytes: impl FnOnce(&Self) -> usize, cx: &mut Context) {
        let now = cx.now;
        if self.0.values().all(|it| it.deadlines.step > now.steady) {
            return;
        }
        let read_ahead_bytes = read_ahead_bytes(self);
        for due in self.0.values_mut().filter(|it| it.deadlines.step <= now.steady) {
            due.shard.step(read_ahead_bytes, cx);
            due.deadlines = due.shard.poll_timeout(cx);
        }
    }

    /// The earliest of each kind, with the retries of blocked shards counted in.
    pub(super) fn poll_timeout(&self) -> Deadlines {
        self.0.values().fold(Deadlines::NONE, |all, it| Deadlines {
            step: all.step.min(it.deadlines.step),
            seal: [0, 1].map(|kind| all.seal[kind].min(it.seal_at(kind))),
            end_offset_fetch: all.end_offset_fetch.min(it.deadlines.end_offset_fetch),
            blocked: [false; 2],
        })
    }

    /// The shards that may have something for a batch now.
    pub(super) fn for_sealing(&mut self, kind: BatchKind, now: Now) -> Vec<&mut Shard> {
        let ready = self.0.values_mut().filter(|it| it.seal_at(kind as usize) <= now.steady);
        let ready = ready.map(|it| {
            it.deadlines.step = Steady::AT_ONCE;
            it.retry_at[kind as usize] = now.steady + RETRY_MS;
            &mut it.shard
        });
        ready.collect()
    }

    /// What blocked a shard may have been the room in the last batch.
    pub(super) fn retry_blocked(&mut self) {
        self.0.values_mut().for_each(|it| it.retry_at = [Steady::AT_ONCE; 2]);
    }

    /// Returns the shards that it is for: all that will want one, now or soon.
    pub(super) fn begin_end_offset_fetch(&mut self, now: Now) -> Vec<ShardId> {
        let soon = now.steady + FETCH_AHEAD_MS;
        let wanting = self.0.values_mut().filter(|it| it.deadlines.end_offset_fetch <= soon);
        let ids = wanting.map(|it| {
            it.deadlines.end_offset_fetch = Steady::NEVER;
            it.shard.barrier.begin_end_offset_fetch(it.shard.announcements.next(), now);
            it.shard.id
        });
        ids.collect()
    }

    /// Returns the shards that it is for: all that can use it, so that none asks soon after.
    pub(super) fn begin_group_barrier(&mut self, now: Now) -> Vec<ShardId> {
        let shards = self.0.values_mut().map(|it| &mut it.shard);
        shards.filter_map(|it| it.barrier.begin_group_barrier(now).then_some(it.id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::{PartitionBounds, Replay};
    use crate::tests::context;

    #[test]
    fn only_a_shard_that_was_lent_out_is_due_for_another_step() {
        let (mut shards, mut cx) = (ShardSet::default(), context(0));
        let id = ShardId { partition: 0, assignment: 2 };
        let restored = Replay::new(cx.config.tuning, PartitionBounds::default()).finish(1).unwrap();
        shards.insert(Shard::new(id, restored, &cx));
        shards.step(|_| 0, &mut cx);
        assert!(shards.get_mut(ShardId { assignment: 1, ..id }).is_none());
        assert!(shards.poll_timeout().step > cx.now.steady);
        assert!(shards.get_mut(id).is_some());
        assert_eq!(shards.poll_timeout().step, Steady::AT_ONCE);
    }
}
