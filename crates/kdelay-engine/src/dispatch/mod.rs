//! Takes a shard's messages from their log slots to their target queues, and then into batches.
//!
//! Invariant: a message that a batch has taken goes back to its queue if that batch aborts.

mod backlog;
mod delivery;
mod ending;
mod expiry;
mod loader;
mod outbox;
mod queue;
mod read_ahead;
mod route;
mod timers;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{DueKey, Scan, Scanned};

use self::expiry::Expiry;
use self::loader::Loader;
use self::outbox::Outbox;
pub(crate) use self::outbox::Unlogged;
use self::queue::TargetQueue;
use self::read_ahead::ReadAhead;
pub(crate) use self::read_ahead::StagedRead;
use self::route::Router;
use self::timers::Timers;
use self::writer::TargetWriter;
use crate::barrier::{CancelBarrier, Unapplied};
use crate::batch::{Acked, BatchKind};
use crate::batch_builder::BatchBuilder;
use crate::clock::{Deadlines, Now, Steady};
use crate::config::{Delivery, millis};
use crate::context::Context;
use crate::message::{INTERNAL_TARGET, QueueItem, is_cancellable};
use crate::pauses::PausedTargets;
use crate::pending_frame::{PendingFrame, Taken};
use crate::polls::Polls;
use crate::store::{NO_DUE, Place, Store};

/// How often queued messages have their time limits and their targets' metadata looked at.
const POLL_MS: u64 = 50;
/// How often the targets of all pending messages are noted as in use, however far off those are.
const REVIEW_TARGETS_MS: u64 = 30_000;

const HELD_FOR_PAUSES: &str = "a new owner reads the ids topic to learn which targets are paused";

/// Where the end of a message that leaves is noted.
pub(crate) enum EndIn<'a> {
    Frame(&'a mut PendingFrame),
    /// With the frame in flight, or an empty one.
    Outbox(&'a PendingFrame),
}

pub(crate) struct Dispatcher {
    pub outbox: Outbox,
    timers: Timers,
    loader: Loader,
    expiry: Expiry,
    /// A queue is dropped once it is empty.
    queues: BTreeMap<Arc<str>, TargetQueue>,
    /// Messages that the broker refused when they were sent alone, and what it said.
    rejected: HashMap<Place, String>,
    /// When a batch last had the chance to take messages, and to end internal ones.
    offered_at: UnixMillis,
    expired_at: UnixMillis,
    review_at: Steady,
    held: Option<(u64, &'static str)>,
}

/// All of the target's messages before this have been queued, given the wheel's horizon.
fn queued_until(store: &Store, topic: &str, horizon: UnixMillis) -> DueKey {
    let cold = store.targets.number(topic).map(|number| store.cold_targets().get(number).next);
    DueKey::first_at(horizon).min(cold.unwrap_or(DueKey::MAX))
}

/// How many of the target's messages may be in its queue.
fn queueable(store: &Store, topic: &str) -> u64 {
    let cold = store.targets.number(topic).map(|number| store.cold_targets().get(number));
    store.targets.pending(topic) - cold.map_or(0, |it| it.pending - it.fed)
}

impl Dispatcher {
    pub(crate) fn new(now: Now) -> Self {
        let (outbox, loader, queues, rejected, offered_at, expired_at, review_at, held) =
            Default::default();
        let (timers, expiry) = (Timers::new(now), Expiry::new(now.wall));
        Self {
            outbox,
            timers,
            expiry,
            loader,
            queues,
            rejected,
            offered_at,
            expired_at,
            review_at,
            held,
        }
    }

    pub(crate) fn queues(&self) -> usize {
        self.queues.len()
    }

    /// How overdue the oldest message was that the last step found held back, and why it was.
    pub(crate) fn held(&self) -> Option<(u64, &'static str)> {
        self.held
    }

    /// The cold messages to load now. Answer with [`Self::scanned`].
    pub(crate) fn scans(&mut self, store: &mut Store, now: Now) -> Option<Vec<Scan>> {
        let set_aside = |store: &Store, target: u32| {
            self.queues.get(store.targets.name(target)).map_or(0, TargetQueue::set_aside_len)
        };
        self.loader.begin(store, set_aside, now)
    }

    pub(crate) fn scanned(&mut self, found: Vec<Scanned>, store: &mut Store) {
        self.loader.end(found, store, &mut self.timers);
    }

    /// Moves a bounded number of the messages that are nearly due into their queues.
    pub(crate) fn enqueue_due(
        &mut self,
        store: &mut Store,
        (barrier, pauses): (&mut CancelBarrier, &PausedTargets),
        cx: &mut Context,
    ) {
        for (topic, queue) in self.queues.iter_mut().filter(|it| it.1.has_waiting()) {
            let (target, _) = cx.targets.keep_fresh(pauses.destination(topic), cx.now);
            queue.unload_waiting(store, topic, target.revision());
        }
        let near = self.timers.advance(store, cx.now).into_iter().filter_map(|place| {
            let message = store.get(place)?.message;
            barrier.prepare_for(&message, cx.now, cx.lead_ms);
            Some((message.target, QueueItem { due: message.due, serial: message.serial, place }))
        });
        // The wheel keeps no order among equal due times, and a queue is quickest with sorted runs.
        let mut near: Vec<_> = near.collect();
        near.sort_unstable();
        for run in near.chunk_by(|one, next| one.0 == next.0) {
            let queue = self.queues.entry(Arc::clone(store.targets.name(run[0].0))).or_default();
            run.iter().for_each(|&(_, item)| queue.push(item));
        }
        if self.review_at <= cx.now.steady {
            self.review_at = cx.now.steady + REVIEW_TARGETS_MS;
            let topics = store.targets.iter().map(|(topic, _)| pauses.destination(topic));
            topics.for_each(|topic| cx.targets.note_pending(topic, cx.now));
        }
    }

    /// Prunes the queues, and has the barrier and the targets fetch what their heads need. Returns
    /// the payloads to read ahead, within `budget`; none without one.
    pub(crate) fn step(
        &mut self,
        store: &Store,
        (barrier, pauses): (&mut CancelBarrier, &PausedTargets),
        budget: Option<usize>,
        between_batches: bool,
        cx: &mut Context,
    ) -> Option<StagedRead> {
        let (now, grace_ms) = (cx.now, millis(cx.config.target_grace));
        let mut read_ahead = ReadAhead::new(store, self.offered_at, now);
        let mut any_empty = false;
        self.held = None;
        for (topic, queue) in &mut self.queues {
            queue.prune(store, || queueable(store, topic));
            if queue.is_empty() {
                any_empty = true;
                continue;
            }
            if &**topic == INTERNAL_TARGET {
                let due = queue.head().filter(|head| head.due <= now.wall);
                due.and_then(|head| {
                    barrier.check(&store.entry(head.place).message, now, cx.lead_ms)
                });
                read_ahead.add(topic, queue, NO_DUE, true);
                continue;
            }
            let (target, is_faulty) = cx.targets.keep_fresh(pauses.destination(topic), now);
            queue.requeue(store, target.revision(), target.grace_over_until(grace_ms));
            any_empty |= queue.is_empty();
            let head = queue.head().filter(|_| !pauses.contains(topic));
            if let Some(head) = head.filter(|head| head.due <= now.wall) {
                let message = store.entry(head.place).message;
                let cancel = is_cancellable(&message)
                    .then(|| barrier.check(&message, now, cx.lead_ms))
                    .flatten();
                let reason = cancel.max(pauses.is_behind(now).then_some(HELD_FOR_PAUSES));
                self.held = self.held.max(reason.map(|reason| (now.past(head.due), reason)));
            }
            if budget.is_none() {
                continue;
            }
            let leaves_until = target.leaves_until(grace_ms, now);
            let head = head.filter(|head| Some(head.due) <= leaves_until);
            let limited = pauses.limit(topic, &cx.throttle).is_some();
            if between_batches {
                queue.watch(head.filter(|it| !limited && !is_faulty && it.due <= now.wall), now);
            }
            match head.and(leaves_until) {
                Some(until) => read_ahead.add(topic, queue, until, limited),
                None => queue.unstage(),
            }
        }
        let read = budget.and_then(|bytes| read_ahead.share_out(bytes));
        if any_empty {
            self.queues.retain(|_, queue| !queue.is_empty());
        }
        read
    }

    /// Walks every queue. A head whose payload is still being read needs no time-out.
    pub(crate) fn poll_timeout(
        &self,
        store: &Store,
        pauses: &PausedTargets,
        cx: &Context,
    ) -> Deadlines {
        let now = cx.now;
        let poll = (now.steady + POLL_MS).only_if(!self.queues.is_empty());
        let step = poll.min(self.timers.poll_timeout(store, now));
        let step = step.min(self.loader.poll_timeout(store, now));
        let (mut next, horizon) =
            (Deadlines { step, ..Deadlines::NONE }, self.timers.horizon(store));
        for (topic, queue) in self.queues.iter().filter(|(topic, _)| !pauses.contains(topic)) {
            let Some(head) = queue.head() else { continue };
            let due_at = now.when(head.due);
            if queue.ready().is_some() && head.key() < queued_until(store, topic, horizon) {
                let (kind, offered_at) = match cx.config.delivery {
                    _ if &**topic == INTERNAL_TARGET => (BatchKind::Transaction, self.expired_at),
                    Delivery::ExactlyOnce => (BatchKind::Transaction, self.offered_at),
                    Delivery::AtLeastOnce => (BatchKind::Deliveries, self.offered_at),
                };
                let (kind, was_offered) = (kind as usize, head.due <= offered_at.min(now.wall));
                next.blocked[kind] |= was_offered;
                next.seal[kind] = next.seal[kind].min(due_at.only_if(!was_offered));
            }
        }
        next
    }

    pub(crate) fn loaded(&mut self, read: StagedRead, payloads: Vec<Bytes>) {
        let mut payloads = payloads.into_iter();
        for (topic, items) in read.0 {
            match self.queues.get_mut(&topic) {
                Some(queue) => queue.loaded(&items, &mut payloads),
                None => payloads.by_ref().take(items.len()).for_each(drop),
            }
        }
    }

    /// The targets that a batch could deliver to now, each with the due time of its next message.
    pub(crate) fn ready_targets<'a>(
        &'a self,
        pauses: &'a PausedTargets,
        now: Now,
    ) -> impl Iterator<Item = (&'a Arc<str>, UnixMillis)> {
        let queues = self.queues.iter();
        let heads =
            queues.filter_map(|(topic, it)| Some((pauses.destination(topic), it.ready()?.0.due)));
        heads.filter(move |&(_, due)| due <= now.wall)
    }

    /// Ends the internal messages that are due, once the frame has applied its requests.
    pub(crate) fn expire(
        &mut self,
        (store, polls): (&Store, &Polls),
        frame: &mut PendingFrame,
        out: &mut BatchBuilder<'_>,
    ) {
        self.expired_at = out.now.wall;
        self.expiry.note_cancels(frame, out.now.wall);
        if let Some(queue) = self.queues.get_mut(INTERNAL_TARGET) {
            self.expiry.drain(queue, (store, polls), frame, out);
        }
    }

    /// Gives each queue up to `share` bytes of the batch.
    pub(crate) fn deliver(
        &mut self,
        share: usize,
        (store, pauses, unapplied): (&Store, &PausedTargets, &Unapplied<'_>),
        mut end_in: EndIn<'_>,
        out: &mut BatchBuilder<'_>,
        cx: &Context,
    ) {
        let (now, horizon, rejected) = (cx.now, self.timers.horizon(store), &self.rejected);
        let partition = match &end_in {
            EndIn::Frame(frame) => frame.partition,
            EndIn::Outbox(frame) => frame.partition,
        };
        self.offered_at = now.wall;
        if pauses.is_behind(now) {
            return;
        }
        let mut ready: Vec<_> =
            self.queues.iter_mut().filter(|it| it.1.ready().is_some()).collect();
        // A large odd step, so that even among thousands every queue is soon first.
        let first = out.turn.wrapping_mul(7_919) % ready.len().max(1);
        ready.rotate_left(first);
        for (topic, queue) in ready.into_iter().filter(|(topic, _)| !pauses.contains(topic)) {
            let destination = pauses.destination(topic);
            let Some((target, quota)) = cx.targets.quota(destination, out.probe) else { continue };
            let Some(metadata) = target.metadata(now) else { continue };
            let quota = quota.saturating_sub(out.sent.get(destination).copied().unwrap_or(0));
            let (intake, limit) = (&cx.config.intake, pauses.limit(topic, &cx.throttle));
            let permits =
                limit.map_or(quota, |it| quota.min(cx.throttle.permits(intake, it, now.wall)));
            if permits == 0 {
                continue;
            }
            let router = Router { topic: destination, target, metadata, rejected };
            let mut writer = TargetWriter::new((partition, topic), router, (share, permits), out);
            let (from, by) = ((queue, queued_until(store, topic, horizon)), (store, unapplied));
            match &mut end_in {
                EndIn::Frame(frame) => delivery::drain(from, by, frame, &mut writer),
                EndIn::Outbox(frame) => self.outbox.drain(from, by, frame, &mut writer),
            }
            let delivered @ 1.. = writer.delivered else { continue };
            *out.sent.entry(Arc::clone(destination)).or_default() += delivered;
            if let Some(limit) = limit {
                cx.throttle.spend(intake, limit, delivered, now.wall);
                *out.limited.entry(Arc::clone(limit.topic)).or_default() += delivered as u64;
            }
        }
    }

    /// The deliveries in flight have been answered. `rejected` is as for [`Self::requeue`].
    pub(crate) fn sent(
        &mut self,
        acks: &[Option<Acked>],
        rejected: &[(&Arc<str>, &String)],
        store: &Store,
    ) {
        let failed = self.outbox.sent(acks, store);
        self.requeue(failed, rejected);
    }

    pub(crate) fn committed(&mut self, store: &Store) {
        self.outbox.committed();
        self.rejected.retain(|&place, _| store.holds(place));
    }

    /// `rejected` are targets that had one record in the batch and refused it.
    pub(crate) fn requeue(&mut self, taken: Vec<Taken>, rejected: &[(&Arc<str>, &String)]) {
        for Taken { topic, items, last_delivered } in taken {
            self.rejected.extend(last_delivered.and_then(|(place, destination)| {
                Some((place, rejected.iter().find(|it| *it.0 == destination)?.1.clone()))
            }));
            let queue = self.queues.entry(topic).or_default();
            items.into_iter().for_each(|item| queue.push(item));
        }
    }

    /// The earliest due time in each queue.
    pub(crate) fn oldest(&self) -> impl Iterator<Item = (&Arc<str>, UnixMillis)> {
        self.queues.iter().filter_map(|(topic, queue)| Some((topic, queue.oldest()?.due)))
    }

    /// The target whose next message has been free to leave for longest, and since when.
    pub(crate) fn longest_stalled(&self, store: &Store) -> Option<(Steady, &Arc<str>)> {
        let stalled = self.queues.iter().filter_map(|(topic, queue)| {
            let (head, since) = queue.watched()?;
            let held = is_cancellable(&store.get(head.place)?.message) && self.held.is_some();
            (!held).then_some((since, topic))
        });
        stalled.min()
    }
}
