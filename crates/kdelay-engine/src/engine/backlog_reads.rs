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
        }
        if now < self.rest_until {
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

#[cfg(test)]
mod tests {
    use kdelay_protocol::Record;
    use kdelay_slotlog::{ColdAnswer, ColdRead, DueKey, Meta, Scanned};

    use crate::command::{Command, DiskOp};
    use crate::engine::Engine;
    use crate::message::encode;
    use crate::query::{MatchQuery, Query, Reply};
    use crate::replay::{PartitionBounds, Replay};
    use crate::tests::{commit, context, time, unnamed};

    /// Counts two shards' messages on a disk that takes 5 ms. Returns when each read began, and for
    /// which partition.
    fn reads_of_a_count(due_ms: u64) -> Vec<(u64, i32)> {
        let mut config = context(0).config;
        config.tuning.step_budget = 4;
        let (tuning, payload) = (config.tuning, encode(&Meta::default(), Record::default()));
        let mut engine = Engine::new(config, Default::default(), 2);
        engine.set_time(time(0));
        for partition in 0..2 {
            let restored = Replay::new(tuning, PartitionBounds::default()).finish(1).unwrap();
            let id = engine.adopt(partition, restored);
            let messages = Vec::from_iter((0..6).map(|it| (unnamed(it, due_ms), payload.clone())));
            commit(&mut engine.shards.get_mut(id).unwrap().store, &messages, &[]);
        }
        engine.query(1, &Query::Match(MatchQuery::default()));
        let (mut reads, mut under_way, mut matched) = (Vec::new(), Vec::new(), 0);
        for now in 0..100 {
            engine.set_time(time(now));
            for (_, id, count) in under_way.extract_if(.., |it: &mut (u64, _, _)| it.0 + 5 == now) {
                let nothing_cold = Scanned { entries: Vec::new(), next: DueKey::MAX };
                engine.cold_read(id, ColdAnswer::Page(nothing_cold, vec![payload.clone(); count]));
            }
            (0..4).for_each(|_| engine.step());
            for command in engine.take_commands() {
                match command {
                    Command::Disk(id, DiskOp::ReadCold(ColdRead::Page { also, .. })) => {
                        under_way.push((now, id, also.len()));
                        reads.push((now, id.partition));
                    }
                    Command::Reply { reply: Reply::Matched(it), .. } => matched += it.matched,
                    _ => {}
                }
            }
        }
        assert_eq!(matched, 12);
        reads
    }

    #[test]
    fn after_the_first_round_shards_take_turns_and_rest_only_while_messages_fall_due() {
        assert_eq!(reads_of_a_count(1 << 30), [(0, 0), (0, 1), (5, 0), (10, 1), (15, 0), (20, 1)]);
        assert_eq!(reads_of_a_count(200), [(0, 0), (0, 1), (5, 0), (15, 1), (25, 0), (35, 1)]);
    }
}
