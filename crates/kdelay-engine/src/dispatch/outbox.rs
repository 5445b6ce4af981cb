//! At least once: the messages that have left their queues, until a frame has logged their end.
//!
//! Their deliveries go out ahead of any transaction. The store still holds them, so a new owner
//! would deliver them again.
//!
//! Invariant: a frame does nothing else unless it ends all of them, and they keep their places
//! until it has committed.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{DecodeError, DueKey, Payload};

use super::ending::{Ending, Fate, Position};
use super::queue::TargetQueue;
use super::route::Wait;
use super::writer::TargetWriter;
use crate::barrier::Unapplied;
use crate::batch::Acked;
use crate::batch_builder::BatchBuilder;
use crate::clock::{Now, Steady};
use crate::config::Tuning;
use crate::message::{QueueItem, decode};
use crate::pending_frame::{MessageRef, PendingFrame, Taken};
use crate::series;
use crate::store::{CancelledBy, NO_DUE, Place, Store};

struct Entry {
    item: QueueItem,
    destination: Arc<str>,
    payload: Bytes,
    at: Now,
    end: End,
    /// When the next occurrence of its series will join the queue, at the earliest.
    next_due: UnixMillis,
}

enum End {
    Cancelled(Box<CancelledBy>),
    /// One for each occurrence; not empty.
    Fired(Vec<Fate>),
}

impl Entry {
    fn size(&self) -> Unlogged {
        let messages = if let End::Fired(fates) = &self.end { fates.len() } else { 1 };
        Unlogged { messages, bytes: messages * self.payload.len() }
    }
}

/// How much has left and is not logged. Each occurrence of a series counts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unlogged {
    pub messages: usize,
    pub bytes: usize,
}

impl std::iter::Sum for Unlogged {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |all, it| Self {
            messages: all.messages + it.messages,
            bytes: all.bytes + it.bytes,
        })
    }
}

pub(crate) struct Outbox {
    entries: VecDeque<Entry>,
    /// How many of the first are in the frame in flight, and of the last in the deliveries in flight.
    framed: usize,
    sending: usize,
    size: Unlogged,
    next_due: UnixMillis,
    unreadable: Option<DecodeError>,
}

impl Default for Outbox {
    fn default() -> Self {
        let (entries, framed, sending, size, unreadable) = Default::default();
        Self { entries, framed, sending, size, next_due: NO_DUE, unreadable }
    }
}

impl Outbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.sending > 0
    }

    pub(crate) fn size(&self) -> Unlogged {
        self.size
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.entries.iter().map(|entry| entry.item.place)
    }

    /// Why the payload of a message that was to leave cannot be read.
    pub(crate) fn take_unreadable(&mut self) -> Option<DecodeError> {
        self.unreadable.take()
    }

    /// When a frame is due. The shards of a worker, which has so many, agree on the moment, and so
    /// share a transaction.
    pub(crate) fn frame_at(&self, tuning: &Tuning, shards: usize, now: Now) -> Steady {
        let Some(first) = self.entries.get(self.framed) else { return Steady::NEVER };
        let is_filling = 4 * shards * self.size.messages >= tuning.most_unlogged
            || 2 * shards * self.size.bytes >= tuning.batch_bytes;
        let lingered = first.at.steady.next_multiple_of(tuning.linger_ms);
        let next_is_near = now.ahead_of(self.next_due, tuning.read_ahead_ms);
        if is_filling { Steady::AT_ONCE } else { lingered.min(next_is_near) }
    }

    /// Takes what is due, and before `horizon`. `frame` is the one in flight, or an empty one.
    pub(super) fn drain(
        &mut self,
        (queue, horizon): (&mut TargetQueue, DueKey),
        (store, unapplied): (&Store, &Unapplied<'_>),
        frame: &PendingFrame,
        writer: &mut TargetWriter<'_, '_>,
    ) {
        let (target, now) = (writer.target, writer.out.now);
        // Nothing may pass a message that has yet to be stored.
        let horizon = |next_due| horizon.min(DueKey::first_at(frame.earliest_new().min(next_due)));
        while let Some((item, bytes)) = writer.next(queue, horizon(self.next_due)) {
            let Some(message) = store.get(item.place).map(|entry| entry.message) else {
                queue.pop();
                continue;
            };
            if frame.outdates(item.place) || unapplied.hold(&message, now) {
                break;
            }
            let Ok(mut payload) = Payload::decode(bytes).map_err(|it| self.unreadable = Some(it))
            else {
                break;
            };
            let mut next_due = NO_DUE;
            let cancel = frame.cancel_of((store, writer.out.config), (&message, target), &payload);
            let end = match (cancel, writer.route(item, &payload)) {
                (Some(by), _) => {
                    writer.spend(bytes.len());
                    End::Cancelled(Box::new(by))
                }
                (None, Err(Wait::Topic)) => break,
                (None, Err(Wait::Partition { exists })) => {
                    queue.set_aside(exists);
                    continue;
                }
                (None, Ok(route)) => {
                    let (mut route, mut fates) = (Some(route), Vec::with_capacity(1));
                    while let Some(this) = route.take() {
                        let fate = writer.write(this, item.place, &payload);
                        writer.spend(bytes.len());
                        let fired = !matches!(fate, Fate::Skipped);
                        fates.push(fate);
                        if let Ok(Some(next)) = series::next_of(&message, &payload.meta, fired, now)
                        {
                            (next_due, payload.meta) = (next.due.max(now.wall), next);
                            route = writer.route_missed((item, &message), &payload);
                        }
                    }
                    End::Fired(fates)
                }
            };
            let (destination, payload) = (Arc::clone(writer.router.topic), bytes.clone());
            self.push(Entry { item, destination, payload, at: now, end, next_due });
            self.sending += 1;
            queue.pop();
        }
    }

    fn push(&mut self, entry: Entry) {
        self.size = [self.size, entry.size()].into_iter().sum();
        self.next_due = self.next_due.min(entry.next_due);
        self.entries.push_back(entry);
    }

    /// The deliveries in flight have been answered. Returns the messages to queue again.
    pub(super) fn sent(&mut self, acks: &[Option<Acked>], store: &Store) -> Vec<Taken> {
        let first = self.entries.len() - std::mem::take(&mut self.sending);
        let mut failed = Vec::new();
        for mut entry in self.entries.split_off(first) {
            let Unlogged { messages, bytes } = entry.size();
            self.size.messages -= messages;
            self.size.bytes -= bytes;
            if let End::Fired(fates) = &mut entry.end {
                let unacked = fates.iter_mut().position(|fate| {
                    let Fate::Delivered(Position::InBatch(index)) = *fate else { return false };
                    acks[index].map(|ack| *fate = Fate::Delivered(Position::Acked(ack))).is_none()
                });
                // A series goes on from the first occurrence that failed.
                fates.truncate(unacked.unwrap_or(fates.len()));
                entry.next_due = unacked.map_or(entry.next_due, |_| entry.at.wall);
                if fates.is_empty() {
                    let Entry { item, destination, .. } = entry;
                    let topic = Arc::clone(store.target_of(item.place));
                    let last_delivered = Some((item.place, destination));
                    failed.push(Taken { topic, items: vec![item], last_delivered });
                    continue;
                }
            }
            self.push(entry);
        }
        if !failed.is_empty() {
            self.find_next_due();
        }
        failed
    }

    fn find_next_due(&mut self) {
        self.next_due = self.entries.iter().map(|entry| entry.next_due).min().unwrap_or(NO_DUE);
    }

    /// Ends as many as the batch has room for, in a frame that is still empty. Returns whether that
    /// is all. No deliveries may be in flight.
    pub(crate) fn log(
        &mut self,
        store: &Store,
        frame: &mut PendingFrame,
        out: &mut BatchBuilder,
    ) -> bool {
        for entry @ Entry { item, destination, payload, at, end, .. } in &self.entries {
            if out.delivery_room == 0 {
                break;
            }
            out.delivery_room = out.delivery_room.saturating_sub(entry.size().bytes);
            self.framed += 1;
            let (message, target) = (store.entry(item.place).message, store.target_of(item.place));
            let mut payload = decode(payload);
            frame.remove_named(MessageRef::Stored(item.place), &message);
            match end {
                End::Cancelled(by) => {
                    frame.report_cancelled((**by).clone(), (&message, target), &payload.meta, out);
                }
                End::Fired(fates) => {
                    let ending = Ending { store, message, target, destination, at: *at };
                    if fates.iter().all(|fate| ending.record(fate, &mut payload, frame, out)) {
                        ending.go_on(&payload, frame, out.now);
                    }
                }
            }
        }
        frame.mark_sent();
        self.framed == self.entries.len()
    }

    pub(super) fn committed(&mut self) {
        if self.framed > 0 {
            self.entries.drain(..std::mem::take(&mut self.framed));
            self.size = self.entries.iter().map(Entry::size).sum();
            self.find_next_due();
        }
    }

    pub(crate) fn aborted(&mut self) {
        self.framed = 0;
    }
}
