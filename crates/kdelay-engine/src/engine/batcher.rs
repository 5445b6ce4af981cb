//! Seals the shards' work into batches, shares out each one's room, and handles its end.
//!
//! Invariant: the end of a batch is reported before the next of its kind is sealed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kdelay_slotlog::{LogOffset, Notice};

use super::shard_set::ShardSet;
use crate::batch::{Acked, Batch, BatchCounts, BatchKind, Sizes};
use crate::batch_builder::BatchBuilder;
use crate::clock::Steady;
use crate::config::{Delivery, Tuning};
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

impl InFlight {
    /// The targets that had one record and refused it, with what the broker said.
    fn rejected<'a>(&self, abort: &'a Abort) -> Vec<(&'a Arc<str>, &'a String)> {
        let blamed = if let Abort::Targets(blamed) = abort { blamed.as_slice() } else { &[] };
        let alone = |topic: &Arc<str>| self.sent.iter().any(|it| it.0 == *topic && it.1 == 1);
        let rejected = blamed.iter().filter_map(|(topic, blame)| match blame {
            Blame::Rejected(said) if alone(topic) => Some((topic, said)),
            _ => None,
        });
        rejected.collect()
    }
}

pub(super) struct Batcher {
    kind: BatchKind,
    in_flight: Option<InFlight>,
    last_was_probe: bool,
    last_sizes: Sizes,
    /// Counts batches, so that shards and target queues can take turns at being first.
    turn: usize,
    /// Halved for each batch in a row that aborted: it may have been too large for a slow cluster.
    batch_bytes: usize,
    /// How long the last batch took to succeed.
    took_ms: u64,
}

/// Each shard adds a frame to a transaction, so many shards need a larger one to pay for theirs.
pub(super) fn widened(bytes: usize, shards: usize) -> usize {
    bytes * shards.clamp(32, 96) / 32
}

impl Batcher {
    pub(super) fn new(kind: BatchKind, tuning: &Tuning) -> Self {
        let (in_flight, last_was_probe, last_sizes, turn, took_ms) = Default::default();
        let batch_bytes = tuning.batch_bytes;
        Self { kind, in_flight, last_was_probe, last_sizes, turn, batch_bytes, took_ms }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    pub(super) fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// When the batch in flight will be near its end, going by the last.
    pub(super) fn nearly_done_at(&self) -> Steady {
        let span_ms = (self.took_ms * 5 / 8).min(LONGEST_FORECAST_MS);
        self.in_flight.as_ref().map_or(Steady::AT_ONCE, |it| it.sealed_at + span_ms)
    }

    fn delivers(&self, cx: &Context) -> bool {
        self.kind == BatchKind::Deliveries || cx.config.delivery == Delivery::ExactlyOnce
    }

    /// Its deliveries take `room` at most. Each takes over `RECORD_BYTES` of that.
    pub(super) fn seal(
        &mut self,
        shards: &mut ShardSet,
        room: usize,
        cx: &mut Context,
    ) -> Option<Batch> {
        let ready = self.is_idle().then(|| shards.for_sealing(self.kind, cx.now));
        let mut ready = ready.filter(|ready| !ready.is_empty())?;
        // Probes take no requests, so counting them could keep a shard from ever being first.
        self.turn = self.turn.wrapping_add(usize::from(!self.last_was_probe));
        let first = self.turn % ready.len();
        ready.rotate_left(first);
        if !self.delivers(cx) {
            return self.build(&mut ready, None, room, cx);
        }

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
        attempts.into_iter().find_map(|probe| self.build(&mut ready, probe, room, cx))
    }

    fn build(
        &mut self,
        ready: &mut [&mut Shard],
        probe: Option<u64>,
        room: usize,
        cx: &mut Context,
    ) -> Option<Batch> {
        let mut out = BatchBuilder {
            batch: Batch::with_room(std::mem::take(&mut self.last_sizes)),
            probe,
            turn: self.turn,
            intake_room: self.batch_bytes,
            // A transaction has a fixed cost, and a drain has nothing to overlap it with.
            delivery_room: widened(2 * self.batch_bytes, ready.len()).min(room),
            ..BatchBuilder::full(&cx.config, cx.now)
        };
        let has_frames = self.kind == BatchKind::Transaction;
        if has_frames {
            ready.iter_mut().for_each(|shard| shard.begin_frame(&mut out, &mut cx.commands));
        }
        if self.delivers(cx) {
            add_deliveries(ready, self.batch_bytes.min(room), &mut out, cx);
        }
        for (topic, count) in std::mem::take(&mut out.limited) {
            *cx.unreported.entry(topic).or_default() += count;
        }
        if has_frames {
            ready.iter_mut().for_each(|shard| shard.finish_frame(&mut out, &mut cx.targets));
            if out.batch.frames.is_empty() {
                return None;
            }
            let usage = cx.throttle.report(std::mem::take(&mut cx.unreported));
            out.batch.notices.extend(usage.map(Notice::Usage));
        } else if out.sent.is_empty() {
            // Some messages may have ended without a delivery.
            ready.iter_mut().for_each(|shard| shard.sent(&[], &[]));
            return None;
        }
        let sent: Vec<_> = out.sent.into_iter().collect();
        out.batch.counts.delivered.clone_from(&sent);
        (self.last_was_probe, self.last_sizes) = (probe.is_some(), out.batch.sizes());
        self.in_flight = Some(InFlight { sent, sealed_at: cx.now.steady });
        Some(out.batch)
    }

    /// Returns when the batch was sealed.
    pub(super) fn committed(
        &mut self,
        batch: &mut Batch,
        logged: Vec<(Range<LogOffset>, usize)>,
        shards: &mut ShardSet,
        cx: &mut Context,
    ) -> Steady {
        assert_eq!(batch.frames.len(), logged.len());
        for ((partition, frame), (offsets, bytes)) in batch.frames.drain(..).zip(logged) {
            if let Some(shard) = shards.get_mut_if(partition, |_| true) {
                shard.committed(frame, Logged { offsets, bytes }, cx);
            }
        }
        self.succeeded(shards, cx)
    }

    pub(super) fn aborted(&mut self, abort: &Abort, shards: &mut ShardSet, cx: &mut Context) {
        let rejected = self.failed(abort, cx).rejected(abort);
        shards.iter_mut_if(|_| true).for_each(|shard| shard.aborted(&rejected, cx.now));
    }

    /// The end of a batch of deliveries alone. Some may be acknowledged although it has failed.
    pub(super) fn sent(
        &mut self,
        (batch, acks): (Batch, &[Option<Acked>]),
        failure: Option<&Abort>,
        shards: &mut ShardSet,
        cx: &mut Context,
    ) -> BatchCounts {
        let rejected = match failure {
            Some(abort) => self.failed(abort, cx).rejected(abort),
            None => {
                self.succeeded(shards, cx);
                Vec::new()
            }
        };
        let senders = shards.iter_mut_if(|shard| shard.dispatcher.outbox.is_sending());
        senders.for_each(|shard| shard.sent(acks, &rejected));
        if failure.is_some() { acked_counts(&batch, acks) } else { batch.counts }
    }

    fn succeeded(&mut self, shards: &mut ShardSet, cx: &mut Context) -> Steady {
        let flight = self.in_flight.take().expect("a batch was in flight");
        self.took_ms = cx.now.steady.since(flight.sealed_at);
        if self.last_was_probe {
            flight
                .sent
                .iter()
                .for_each(|(topic, sent)| cx.targets.quarantine.passed(topic, *sent, cx.now));
        }
        self.batch_bytes = cx.config.tuning.batch_bytes.min(2 * self.batch_bytes);
        shards.retry_blocked();
        flight.sealed_at
    }

    fn failed(&mut self, abort: &Abort, cx: &mut Context) -> InFlight {
        let flight = self.in_flight.take().expect("a batch was in flight");
        cx.targets.batch_aborted(&flight.sent, abort, flight.sealed_at, cx.now);
        if !self.last_was_probe {
            self.batch_bytes = (self.batch_bytes / 2).max(smallest_batch(&cx.config.tuning));
        }
        flight
    }

    pub(super) fn slow_down(&mut self, tuning: &Tuning) {
        self.batch_bytes = smallest_batch(tuning);
    }
}

fn add_deliveries(ready: &mut [&mut Shard], bytes: usize, out: &mut BatchBuilder, cx: &Context) {
    let queues: usize = ready.iter().map(|shard| shard.dispatcher.queues()).sum();
    // First a little for each queue, so that a burst cannot crowd out a trickle; then the rest.
    for share in [(bytes / (8 * queues.max(1))).max(1), usize::MAX] {
        ready.iter_mut().for_each(|shard| shard.add_deliveries(share, out, cx));
        // Another target waits for all of this batch, so it must stay short.
        if out.sent.len() > 1 {
            out.delivery_room = out.delivery_room.min(bytes / 2);
        }
    }
}

fn acked_counts(batch: &Batch, acks: &[Option<Acked>]) -> BatchCounts {
    let (mut delivered, mut expected_at) = (BTreeMap::new(), Vec::new());
    let records = batch.records().zip(&batch.counts.expected_at).zip(acks);
    for ((record, &at), _) in records.filter(|(_, ack)| ack.is_some()) {
        record.target().into_iter().for_each(|it| *delivered.entry(it.clone()).or_default() += 1);
        expected_at.push(at);
    }
    let delivered = delivered.into_iter().collect();
    BatchCounts { delivered, expected_at, ..BatchCounts::default() }
}

fn smallest_batch(tuning: &Tuning) -> usize {
    (tuning.batch_bytes / 32).max(1)
}
