//! Writes the messages at the head of one target queue into the batch and the pending frame.
//!
//! Invariant: nothing is delivered before its due time, nor before an earlier message for the same
//! target partition.

use std::sync::Arc;

use kdelay_protocol::{EventKind, Reason, Record, Source, Stamp};
use kdelay_slotlog::{DueKey, Flags, Message, Meta, Payload};

use super::queue::TargetQueue;
use super::route::{Route, Router, Wait};
use crate::barrier::Unapplied;
use crate::batch::Destination;
use crate::batch_builder::{BatchBuilder, Subject};
use crate::conditional::remembered;
use crate::message::{INTERNAL_TARGET, QueueItem, encode, queued_at};
use crate::pending_frame::{PendingFrame, Taken};
use crate::series;
use crate::store::{Place, Store};
use crate::targets::TopicMetadata;

/// What a record costs against the batch's limit, besides its payload.
const RECORD_BYTES: usize = 128;
/// A target that takes only small record batches needs a round trip for each, while others wait.
const MOST_ROUND_TRIPS: usize = 8;

pub(super) struct DeliveryBuilder<'a, 'b> {
    /// The messages' own target, which a redirect makes differ from the router's topic.
    target: &'a Arc<str>,
    router: Router<'a>,
    destination: Destination,
    store: &'a Store,
    frame: &'a mut PendingFrame,
    out: &'a mut BatchBuilder<'b>,
    permits: usize,
    /// The room in the batch that it must leave.
    stop_at: usize,
    delivered: usize,
    last_delivered: Option<Place>,
}

impl<'a, 'b> DeliveryBuilder<'a, 'b> {
    /// It may write about `share` bytes, and at most `permits` deliveries.
    pub(super) fn new(
        (target, router): (&'a Arc<str>, Router<'a>),
        (share, permits): (usize, usize),
        store: &'a Store,
        frame: &'a mut PendingFrame,
        out: &'a mut BatchBuilder<'b>,
    ) -> Self {
        let max_bytes = match router.metadata {
            TopicMetadata::Present { max_bytes, .. } => *max_bytes,
            _ => None,
        };
        let share = max_bytes.map_or(share, |it| share.min(it.saturating_mul(MOST_ROUND_TRIPS)));
        let stop_at = out.delivery_room.saturating_sub(share);
        let destination = Destination::Target { topic: Arc::clone(router.topic), max_bytes };
        Self {
            target,
            router,
            destination,
            store,
            frame,
            out,
            permits,
            stop_at,
            delivered: 0,
            last_delivered: None,
        }
    }

    fn has_room(&self) -> bool {
        self.delivered < self.permits && self.out.delivery_room > self.stop_at
    }

    /// Takes what is due, and before `horizon`. Returns how many deliveries it made.
    pub(super) fn drain(mut self, queue: &mut TargetQueue, unapplied: &Unapplied<'_>, horizon: DueKey) -> usize {
        let (mut items, now, topic) = (Vec::new(), self.out.now, self.target);
        let store = self.store;
        while self.has_room()
            && let Some((item, bytes)) = queue.ready()
            && item.due <= now.wall
            && item.key() < horizon
        {
            let Some(message) = store.get(item.place).map(|entry| entry.message) else {
                queue.pop();
                continue;
            };
            if message.name.is_some_and(|name| self.frame.has_changed(name.hash)) {
                // It leaves with the next batch, and nothing may pass it.
                if self.frame.requeued.contains(&item.place) {
                    break;
                }
                items.push(queue.pop());
                continue;
            }
            if unapplied.hold(&message, now) {
                break;
            }
            let payload = match Payload::decode(bytes) {
                Ok(payload) => payload,
                Err(cause) => {
                    self.frame.unreadable = Some(cause);
                    break;
                }
            };
            let about = (&message, &**topic);
            if let Some(by) = self.frame.cancel_of((store, self.out.config), about, &payload) {
                self.frame.remove(item.place, &message);
                self.frame.report_cancelled(by, about, &payload.meta, self.out);
                self.out.delivery_room = self.out.delivery_room.saturating_sub(RECORD_BYTES);
                items.push(queue.pop());
                continue;
            }
            match self.router.route(item, &payload, self.out) {
                Ok(route) => {
                    self.end(route, (item, message), payload, bytes.len());
                    items.push(item);
                    queue.pop();
                }
                Err(Wait::Topic) => break,
                Err(Wait::Partition { exists }) => queue.set_aside(exists),
            }
        }

        if !items.is_empty() {
            let last_delivered = self.last_delivered.map(|it| (it, Arc::clone(self.router.topic)));
            self.frame.taken.push(Taken { topic: Arc::clone(topic), items, last_delivered });
        }
        if self.delivered > 0 {
            *self.out.sent.entry(Arc::clone(self.router.topic)).or_default() += self.delivered;
        }
        self.delivered
    }

    /// Ends the message, or the occurrence, whose payload has `bytes`.
    ///
    /// Missed occurrences that were due when this one joined its queue follow it at once. At one to
    /// a transaction, a series could stay behind for ever.
    fn end(
        &mut self,
        mut route: Route,
        (item, message): (QueueItem, Message),
        mut payload: Payload<'_>,
        bytes: usize,
    ) {
        self.frame.remove(item.place, &message);
        loop {
            let outcome = self.fire(route, &payload);
            if outcome == Some(EventKind::Delivered) {
                (self.delivered, self.last_delivered) = (self.delivered + 1, Some(item.place));
            }
            self.out.delivery_room = self.out.delivery_room.saturating_sub(bytes + RECORD_BYTES);
            let Some(name) = message.name else { return };
            let Some(next) = self.next_occurrence(&message, &payload, outcome.is_some()) else {
                if outcome == Some(EventKind::Delivered) || payload.meta.recurrence.is_some() {
                    self.remember(&message, &payload);
                }
                return self.frame.outcomes.extend(outcome.map(|outcome| (name.hash, outcome)));
            };
            payload.meta = next;
            let follows = payload.meta.due <= message.due
                && self.has_room()
                && !self.router.rejected.contains_key(&item.place);
            let Some(Ok(next)) = follows.then(|| self.router.route(item, &payload, self.out))
            else {
                let message = queued_at(message, payload.meta.due, self.out.now.wall, self.out.now);
                let contents = (payload.meta.clone(), payload.request());
                self.frame.insert_changed(self.store, (message, self.target), contents);
                return;
            };
            route = next;
        }
    }

    fn remember(&mut self, message: &Message, payload: &Payload<'_>) {
        let place = (self.frame.partition, &**self.target);
        if !message.flags.has(Flags::SUPERSEDED)
            && let Some((message, meta)) = remembered(place, message, payload, self.out.now)
        {
            self.frame.insert(message, &INTERNAL_TARGET.into(), encode(&meta, Record::default()));
        }
    }

    /// Writes a delivery or a dead letter, and says which. `None` for a skipped occurrence.
    fn fire(&mut self, route: Route, payload: &Payload<'_>) -> Option<EventKind> {
        let (partition, topic) = (self.frame.partition, self.target);
        let about = Subject::of(self.out.config, partition, &payload.meta, topic);
        let (reason, detail) = match route {
            Route::Partition(partition) => match self.deliver(payload, &about, partition) {
                Ok(()) => return Some(EventKind::Delivered),
                Err(detail) => (Reason::TargetRejected, detail),
            },
            Route::DeadLetter(reason, detail) => (reason, detail),
            Route::Skip => return None,
        };
        self.out.dead_letter(payload, &about, reason, &detail);
        Some(EventKind::DeadLettered)
    }

    fn next_occurrence<'p>(
        &mut self,
        message: &Message,
        payload: &Payload<'p>,
        fired: bool,
    ) -> Option<Meta<'p>> {
        let is_superseded = message.flags.has(Flags::SUPERSEDED);
        let next = if is_superseded { series::next_superseded } else { series::next };
        next(&payload.meta, fired, self.out.now).unwrap_or_else(|cause| {
            let detail = format!(
                "the series ends here, since this version of kdelay cannot read its schedule: \
                 {cause}; then register the series again"
            );
            let (partition, topic) = (self.frame.partition, self.target);
            let about = Subject::of(self.out.config, partition, &payload.meta, topic);
            let occurrence = about.source.occurrence.map(|it| it + u64::from(fired));
            let rest =
                Subject { source: Source { occurrence, ..about.source }, due: None, ..about };
            self.out.dead_letter(payload, &rest, Reason::InvalidRequest, &detail);
            None
        })
    }

    /// An error is the detail for a dead letter.
    fn deliver(
        &mut self,
        payload: &Payload,
        about: &Subject,
        partition: i32,
    ) -> Result<(), String> {
        let (meta, request, target) = (&payload.meta, payload.request(), &**self.router.topic);
        let limit = match self.router.metadata {
            TopicMetadata::Present { max_bytes: Some(limit), sizes_are_exact: true, .. } => *limit,
            _ => usize::MAX,
        };
        let Meta { due, id, attempt, .. } = *meta;
        let stamp = Stamp { source: about.source, due, target: self.target, id, attempt };
        let body = (meta.dialect.delivery_key(request), request.value);
        let (compressed_bytes, mut too_large) = (self.out.config.compressed_bytes, false);
        // Its producer may have compressed it to get it into the intake.
        let fits = |bytes: usize, contents: [&[u8]; 3]| {
            too_large = bytes > limit;
            let framing = || bytes - contents.iter().map(|part| part.len()).sum::<usize>();
            !too_large || framing() + compressed_bytes(&contents.concat()) <= limit
        };
        let batch = &mut self.out.batch;
        let pushed = batch.push(&self.destination, Some(partition), body, fits, |headers| {
            meta.dialect.delivery_headers(request, &stamp, |name, value| headers.add(name, value));
        });
        let index = pushed.map_err(|bytes| {
            format!(
                "the delivery is {bytes} bytes, and {target} takes {limit} at most; \
                 raise its max.message.bytes, then run kdelay dead resend"
            )
        })?;
        batch.compressed.extend(too_large.then(|| Arc::clone(self.router.topic)));
        batch.counts.expected_at.push(due.max(meta.timestamp));
        if let Some(event) = self.out.report(EventKind::Delivered, about, Some(index)) {
            event.redirected_to = (self.target != self.router.topic).then(|| target.to_owned());
        }
        Ok(())
    }
}
