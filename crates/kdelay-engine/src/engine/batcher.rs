//! Seals the shards' work into batches, shares out each one's room, and handles its end.
//!
//! Invariant: a batch is reported as committed or aborted before the next is sealed.

use std::ops::Range;
use std::sync::Arc;

use kdelay_slotlog::{LogOffset, Notice};

use super::shard_set::ShardSet;
use crate::batch::{Batch, BatchCounts, Sizes};
use crate::batch_builder::BatchBuilder;
use crate::clock::Steady;
use crate::config::Tuning;
use crate::context::Context;
use crate::shard::Shard;
use crate::store::Logged;
use crate::targets::{Abort, Blame};

const LONGEST_FORECAST_MS: u64 = 50;

struct InFlight {
    /// How many records each target has.
    sent: Vec<(Arc<str>, usize)>,
    sealed_at: Steady,
}

#[derive(Default)]
pub(super) struct Batcher {
    in_flight: Option<InFlight>,
    last_was_probe: bool,
    last_sizes: Sizes,
    /// Counts batches, so that shards and target queues can take turns at being first.
    turn: usize,
    /// Halved for each batch in a row that aborted: it may have been too large for a slow cluster.
    batch_bytes: usize,
    /// How long the last batch took to commit.
    took_ms: u64,
}

/// Each shard adds a frame to a transaction, so many shards need a larger one to pay for theirs.
pub(super) fn widened(bytes: usize, shards: usize) -> usize {
    bytes * shards.clamp(32, 96) / 32
}

impl Batcher {
    pub(super) fn new(tuning: &Tuning) -> Self {
        Self { batch_bytes: tuning.batch_bytes, ..Self::default() }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    /// When the batch in flight will be near its end, going by the last.
    pub(super) fn nearly_done_at(&self) -> Steady {
        let span_ms = (self.took_ms * 5 / 8).min(LONGEST_FORECAST_MS);
        self.in_flight.as_ref().map_or(Steady::AT_ONCE, |it| it.sealed_at + span_ms)
    }

    pub(super) fn seal(&mut self, shards: &mut ShardSet, cx: &mut Context) -> Option<Batch> {
        let ready = self.is_idle().then(|| shards.for_sealing(cx.now));
        let mut ready = ready.filter(|ready| !ready.is_empty())?;
        // Probes take no requests, so counting them could keep a shard from ever being first.
        self.turn = self.turn.wrapping_add(usize::from(!self.last_was_probe));
        let first = self.turn % ready.len();
        ready.rotate_left(first);

        let (now, most) = (cx.now, cx.config.tuning.batch_targets);
        let crowded = ready.iter().map(|it| it.dispatcher.queues()).sum::<usize>() > most;
        let due = ready
            .iter()
            .filter(|_| crowded)
            .flat_map(|it| it.dispatcher.ready_targets(&it.pauses, now));
        cx.targets.admit(due, most);

        // Probes and ordinary batches take turns at being first.
        let mut attempts: Vec<_> =
            cx.targets.quarantine.probes(now).into_iter().map(Some).collect();
        attempts.insert(if self.last_was_probe { 0 } else { attempts.len() }, None);
        attempts.into_iter().find_map(|probe| self.build(&mut ready, probe, cx))
    }

    fn build(
        &mut self,
        ready: &mut [&mut Shard],
        probe: Option<u64>,
        cx: &mut Context,
    ) -> Option<Batch> {
        let batch_bytes = self.batch_bytes;
        let mut out = BatchBuilder {
            batch: Batch::with_room(std::mem::take(&mut self.last_sizes)),
            probe,
            turn: self.turn,
            intake_room: batch_bytes,
            // A transaction has a fixed cost, and a drain has nothing to overlap it with.
            delivery_room: widened(2 * batch_bytes, ready.len()),
            ..BatchBuilder::full(&cx.config, cx.now)
        };
        ready.iter_mut().for_each(|shard| shard.begin_frame(&mut out, &mut cx.commands));
        let queues: usize = ready.iter().map(|shard| shard.dispatcher.queues()).sum();
        // First a little for each queue, so that a burst cannot crowd out a trickle; then the rest.
        for share in [(batch_bytes / (8 * queues.max(1))).max(1), usize::MAX] {
            ready.iter_mut().for_each(|shard| shard.add_deliveries(share, &mut out, cx));
            // Another target waits for all of this transaction, so it must stay short.
            if out.sent.len() > 1 {
                out.delivery_room = out.delivery_room.min(batch_bytes / 2);
            }
        }
        ready.iter_mut().for_each(|shard| shard.finish_frame(&mut out, &mut cx.targets));
        if out.batch.frames.is_empty() {
            return None;
        }
        out.batch.notices.extend(cx.throttle.report(out.limited).map(Notice::Usage));
        let sent: Vec<_> = out.sent.into_iter().collect();
        out.batch.counts.delivered.clone_from(&sent);
        (self.last_was_probe, self.last_sizes) = (probe.is_some(), out.batch.sizes());
        self.in_flight = Some(InFlight { sent, sealed_at: cx.now.steady });
        Some(out.batch)
    }

    pub(super) fn committed(
        &mut self,
        batch: Batch,
        logged: Vec<(Range<LogOffset>, usize)>,
        shards: &mut ShardSet,
        cx: &mut Context,
    ) -> BatchCounts {
        let flight = self.in_flight.take().expect("a batch was in flight");
        assert_eq!(batch.frames.len(), logged.len());
        self.took_ms = cx.now.steady.since(flight.sealed_at);
        for ((partition, frame), (offsets, bytes)) in batch.frames.into_iter().zip(logged) {
            if let Some(shard) = shards.get_mut_if(partition, |_| true) {
                shard.committed(frame, Logged { offsets, bytes }, cx);
            }
        }
        if self.last_was_probe {
            flight
                .sent
                .iter()
                .for_each(|(topic, sent)| cx.targets.quarantine.passed(topic, *sent, cx.now));
        }
        self.batch_bytes = cx.config.tuning.batch_bytes.min(2 * self.batch_bytes);
        shards.retry_blocked();
        batch.counts
    }

    pub(super) fn aborted(&mut self, abort: &Abort, shards: &mut ShardSet, cx: &mut Context) {
        let flight = self.in_flight.take().expect("a batch was in flight");
        cx.targets.batch_aborted(&flight.sent, abort, flight.sealed_at, cx.now);
        let blamed = if let Abort::Targets(blamed) = abort { blamed.as_slice() } else { &[] };
        let alone = |topic: &Arc<str>| flight.sent.iter().any(|it| it.0 == *topic && it.1 == 1);
        let rejected = blamed.iter().filter_map(|(topic, blame)| match blame {
            Blame::Rejected(said) if alone(topic) => Some((topic, said)),
            _ => None,
        });
        let rejected: Vec<_> = rejected.collect();
        shards.iter_mut_if(|_| true).for_each(|shard| shard.aborted(&rejected, cx.now));
        if !self.last_was_probe {
            self.batch_bytes = (self.batch_bytes / 2).max(smallest_batch(&cx.config.tuning));
        }
    }

    pub(super) fn slow_down(&mut self, tuning: &Tuning) {
        self.batch_bytes = smallest_batch(tuning);
    }
}

fn smallest_batch(tuning: &Tuning) -> usize {
    (tuning.batch_bytes / 32).max(1)
}
