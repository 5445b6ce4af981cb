//! The one batch that a worker's shards have in flight: sealing it, and its end.
//!
//! Invariant: a batch is reported as committed or aborted before the next is sealed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kdelay_slotlog::LogOffset;

use super::{Engine, widened};
use crate::batch::{Batch, BatchCounts};
use crate::clock::Steady;
use crate::shard::{Assembly, Context, Shard};
use crate::store::Logged;
use crate::targets::{Abort, Blame};

pub(super) struct InFlight {
    trial: bool,
    sent: Vec<(Arc<str>, usize)>,
    sealed_at: Steady,
}

impl Engine {
    pub(super) fn next_draft(&self) -> Steady {
        let draft_at = self.shards.values().map(Shard::draft_at).min();
        draft_at.filter(|_| self.in_flight.is_none()).unwrap_or(Steady::NEVER)
    }

    /// How much each shard may hold ready for delivery.
    pub(super) fn staging_bytes(&self) -> usize {
        let busy = self.shards.values().filter(|shard| shard.lanes() > 0).count();
        widened(self.config.tuning.staged_bytes, busy) / busy.max(1)
    }

    /// The next batch, if none is in flight and there is something to commit. Step first.
    pub fn seal(&mut self) -> Option<Batch> {
        let now = self.now.steady;
        if self.next_draft() > now {
            return None;
        }
        // Every attempt is for the same shards: a first one that finds nothing must not hide them.
        let ready = self.shards.iter().filter(|(_, shard)| shard.draft_at() <= now);
        let mut ready: Vec<i32> = ready.map(|(&partition, _)| partition).collect();
        // Trials take no requests, so counting them could keep a shard from ever being first.
        self.turn = self.turn.wrapping_add(usize::from(!self.last_was_trial));
        let first = self.turn % ready.len();
        ready.rotate_left(first);

        let shards = || ready.iter().map(|partition| &self.shards[partition]);
        let most = self.config.tuning.batch_targets;
        let crowded = shards().map(Shard::lanes).sum::<usize>() > most;
        let due = shards().filter(|_| crowded).flat_map(|shard| shard.ready_targets(self.now));
        self.targets.admit(due, most);

        // Trials and ordinary batches take turns at being first.
        let mut attempts: Vec<_> = self.targets.trials(self.now).into_iter().map(Some).collect();
        attempts.insert(if self.last_was_trial { 0 } else { attempts.len() }, None);
        attempts.into_iter().find_map(|trial| self.assemble(&ready, trial))
    }

    fn assemble(&mut self, ready: &[i32], trial: Option<u64>) -> Option<Batch> {
        let mut out = Assembly {
            config: &self.config,
            now: self.now,
            batch: Batch::with_room(std::mem::take(&mut self.last_sizes)),
            trial,
            turn: self.turn,
            intake_room: self.batch_bytes,
            // A transaction has a fixed cost, and a drain has nothing to overlap it with.
            delivery_room: widened(2 * self.batch_bytes, ready.len()),
            sent: BTreeMap::new(),
        };
        let mut lanes = 0;
        for partition in ready {
            let shard = self.shards.get_mut(partition)?;
            shard.draft_intake(&mut out, context!(self));
            lanes += shard.lanes();
        }
        // First a little for every lane, so that a burst cannot crowd out a trickle; then the rest.
        for share in [(self.batch_bytes / (8 * lanes.max(1))).max(1), usize::MAX] {
            for partition in ready {
                let shard = self.shards.get_mut(partition)?;
                shard.draft_deliveries(share, &mut out, &self.targets, &self.throttle);
            }
            // Another target waits for all of this transaction, so it must stay short.
            if out.sent.len() > 1 {
                out.delivery_room = out.delivery_room.min(self.batch_bytes / 2);
            }
        }
        for partition in ready {
            self.shards.get_mut(partition)?.finish_draft(&mut out, &mut self.targets);
        }
        if out.batch.frames.is_empty() {
            return None;
        }
        out.batch.pending = out
            .batch
            .frames
            .iter()
            .map(|(partition, frame)| {
                let added = frame.inserted.iter().filter(|inserted| !inserted.copy).count();
                self.shards[partition].pending() + added as u64 - frame.removed.len() as u64
            })
            .collect();
        let sent: Vec<_> = out.sent.into_iter().collect();
        out.batch.counts.delivered.clone_from(&sent);
        (self.last_was_trial, self.last_sizes) = (trial.is_some(), out.batch.sizes());
        self.in_flight =
            Some(InFlight { trial: trial.is_some(), sent, sealed_at: self.now.steady });
        Some(out.batch)
    }

    /// The batch has committed. `logged` gives each frame's offsets in `T.state`, and its size.
    pub fn committed(
        &mut self,
        batch: Batch,
        logged: Vec<(Range<LogOffset>, usize)>,
    ) -> BatchCounts {
        let flight = self.in_flight.take().expect("a batch was in flight");
        assert_eq!(batch.frames.len(), logged.len());
        for ((partition, frame), (offsets, bytes)) in batch.frames.into_iter().zip(logged) {
            if let Some(shard) = self.shards.get_mut(&partition) {
                shard.committed(frame, Logged { offsets, bytes }, context!(self));
                shard.rouse();
            }
        }
        if flight.trial {
            self.targets.passed(&flight.sent, self.now);
        }
        self.batch_bytes = self.config.tuning.batch_bytes.min(2 * self.batch_bytes);
        self.shards.values_mut().for_each(Shard::retry);
        batch.counts
    }

    /// The batch has certainly not committed. If that is not known, release its shards first.
    pub fn aborted(&mut self, abort: &Abort) {
        let flight = self.in_flight.take().expect("a batch was in flight");
        self.targets.failed(&flight.sent, abort, flight.sealed_at, self.now);
        let blamed = if let Abort::Targets(blamed) = abort { blamed.as_slice() } else { &[] };
        let alone = |topic: &Arc<str>| flight.sent.iter().any(|it| it.0 == *topic && it.1 == 1);
        let rejected = blamed.iter().filter_map(|(topic, blame)| match blame {
            Blame::Rejected(said) if alone(topic) => Some((topic, said)),
            _ => None,
        });
        let rejected: Vec<_> = rejected.collect();
        for shard in self.shards.values_mut() {
            shard.aborted(&rejected, self.now);
            shard.rouse();
        }
        if !flight.trial {
            self.batch_bytes = (self.batch_bytes / 2).max(self.smallest_batch());
        }
    }

    /// Keeps the next batch small, as under a broker's quota. Each commit doubles it again.
    pub fn slow_down(&mut self) {
        self.batch_bytes = self.smallest_batch();
    }

    fn smallest_batch(&self) -> usize {
        (self.config.tuning.batch_bytes / 32).max(1)
    }
}
