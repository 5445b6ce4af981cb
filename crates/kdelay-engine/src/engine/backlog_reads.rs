//! Paces what reads through a whole backlog: sweeps, and lists and counts that match little.
//!
//! Each would keep a core busy, and on a small machine every delivery would wait for it. So the
//! shards take turns, and while messages fall due, a turn is followed by a rest as long as itself.

use super::shard_set::ShardSet;
use crate::clock::Steady;
use crate::context::Context;
use crate::shard::Shard;

/// A longer turn has waited for the disk, and not used the processor.
const LONGEST_REST_MS: u64 = 20;

#[derive(Default)]
pub(super) struct BacklogReads {
    /// Of the turn that is under way.
    began: Option<Steady>,
    rest_until: Steady,
    next_partition: i32,
}

impl BacklogReads {
    pub(super) fn poll_timeout(&self, shards: &ShardSet) -> Steady {
        match self.began {
            Some(_) => Steady::AT_ONCE.only_if(!shards.iter().any(Shard::is_reading_backlog)),
            None => shards
                .iter()
                .map(Shard::read_backlog_at)
                .fold(Steady::NEVER, Steady::min)
                .max(self.rest_until),
        }
    }

    pub(super) fn step(&mut self, shards: &mut ShardSet, cx: &mut Context) {
        let now = cx.now.steady;
        if now < self.poll_timeout(shards) {
            return;
        }
        if let Some(began) = self.began.take() {
            let is_delivering = shards.iter().any(|shard| shard.dispatcher.queues() > 0);
            let rest = if is_delivering { now.since(began).min(LONGEST_REST_MS) } else { 0 };
            self.rest_until = now + rest;
            return;
        }
        let ready = shards.iter().filter(|it| it.read_backlog_at() <= now).map(|it| it.id);
        let next = ready.min_by_key(|id| (id.partition < self.next_partition, id.partition));
        if let Some(shard) = next.and_then(|id| shards.get_mut(id)) {
            shard.read_backlog(cx);
            self.began = shard.is_reading_backlog().then_some(now);
            self.next_partition = shard.id.partition + 1;
        }
    }
}
