//! Writes one target queue's deliveries into a batch, within that queue's share of it.

use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::{Reason, Stamp};
use kdelay_slotlog::{DueKey, Message, Meta, Payload};

use super::ending::{Fate, Position};
use super::queue::TargetQueue;
use super::route::{Route, Router, Wait};
use crate::batch::Destination;
use crate::batch_builder::{BatchBuilder, RECORD_BYTES};
use crate::message::{QueueItem, source_of};
use crate::store::Place;
use crate::targets::TopicMetadata;

/// A target that takes only small record batches needs a round trip for each, while others wait.
const MOST_ROUND_TRIPS: usize = 8;

pub(super) struct TargetWriter<'a, 'b> {
    /// The messages' own target, which a redirect makes differ from the router's topic.
    pub target: &'a Arc<str>,
    pub router: Router<'a>,
    pub out: &'a mut BatchBuilder<'b>,
    pub delivered: usize,
    pub last_delivered: Option<Place>,
    /// Of the intake.
    partition: i32,
    destination: Destination,
    permits: usize,
    /// The room in the batch that it must leave.
    stop_at: usize,
}

impl<'a, 'b> TargetWriter<'a, 'b> {
    /// It may write about `share` bytes, and at most `permits` deliveries.
    pub(super) fn new(
        (partition, target): (i32, &'a Arc<str>),
        router: Router<'a>,
        (share, permits): (usize, usize),
        out: &'a mut BatchBuilder<'b>,
    ) -> Self {
        let max_bytes = match router.metadata {
            TopicMetadata::Present { max_bytes, .. } => *max_bytes,
            _ => None,
        };
        let share = max_bytes.map_or(share, |it| share.min(it.saturating_mul(MOST_ROUND_TRIPS)));
        let stop_at = out.delivery_room.saturating_sub(share);
        let destination = Destination::Target { topic: Arc::clone(router.topic), max_bytes };
        let (delivered, last_delivered) = (0, None);
        Self {
            target,
            router,
            out,
            delivered,
            last_delivered,
            partition,
            destination,
            permits,
            stop_at,
        }
    }

    fn has_room(&self) -> bool {
        self.delivered < self.permits && self.out.delivery_room > self.stop_at
    }

    /// The queue's head, if it is due, comes before `horizon` and has room.
    pub(super) fn next<'q>(
        &self,
        queue: &'q TargetQueue,
        horizon: DueKey,
    ) -> Option<(QueueItem, &'q Bytes)> {
        let is_due = |item: QueueItem| item.due <= self.out.now.wall && item.key() < horizon;
        queue.ready().filter(|&(item, _)| self.has_room() && is_due(item))
    }

    pub(super) fn route(&self, item: QueueItem, payload: &Payload<'_>) -> Result<Route, Wait> {
        self.router.route(item, payload, self.out)
    }

    /// Missed occurrences that were due when `message` joined its queue follow it at once. At one
    /// to a transaction, a series could stay behind for ever.
    pub(super) fn route_missed(
        &self,
        (item, message): (QueueItem, &Message),
        next: &Payload<'_>,
    ) -> Option<Route> {
        let follows = next.meta.due <= message.due
            && self.has_room()
            && !self.router.rejected.contains_key(&item.place);
        follows.then(|| self.route(item, next).ok()).flatten()
    }

    /// Takes the room for a message whose payload has `bytes`.
    pub(super) fn spend(&mut self, bytes: usize) {
        self.out.delivery_room = self.out.delivery_room.saturating_sub(bytes + RECORD_BYTES);
    }

    /// Adds the delivery to the batch, if the route leads to one.
    pub(super) fn write(&mut self, route: Route, place: Place, payload: &Payload<'_>) -> Fate {
        match route {
            Route::Partition(partition) => match self.deliver(payload, partition) {
                Ok(index) => {
                    (self.delivered, self.last_delivered) = (self.delivered + 1, Some(place));
                    Fate::Delivered(Position::InBatch(index))
                }
                Err(detail) => Fate::DeadLetter(Reason::TargetRejected, detail),
            },
            Route::DeadLetter(reason, detail) => Fate::DeadLetter(reason, detail),
            Route::Skip => Fate::Skipped,
        }
    }

    /// Returns the record's index, or the detail for a dead letter.
    fn deliver(&mut self, payload: &Payload, partition: i32) -> Result<usize, String> {
        let (meta, request, target) = (&payload.meta, payload.request(), &**self.router.topic);
        let limit = match self.router.metadata {
            TopicMetadata::Present { max_bytes: Some(limit), sizes_are_exact: true, .. } => *limit,
            _ => usize::MAX,
        };
        let Meta { due, id, attempt, .. } = *meta;
        let source = source_of(self.out.config, self.partition, meta);
        let stamp = Stamp { source, due, target: self.target, id, attempt };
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
        Ok(index)
    }
}
