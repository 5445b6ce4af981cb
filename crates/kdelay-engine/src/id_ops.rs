//! What a named request does to the messages that have its name: replace, cancel or move.
//!
//! Invariant: a name has one pending message in a shard, and only a later request changes it.
//! "Later" is judged against the schedule for ending it, and against the last move for moving it,
//! so announcements may arrive in any order and more than once. Beside that message there may be
//! [superseded occurrences](SupersededIndex), each of which stops at the next registration.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{
    Announcement, Flags, IdOp, IntakeOffset, Message, Meta, Name, NameHash, Payload, Version,
};

use crate::batch_builder::{BatchBuilder, Subject};
use crate::message::{decode, encode, queued_at};
use crate::pending_frame::{MessageRef, PendingFrame};
use crate::series;
use crate::store::{Place, Store, SupersededIndex};

/// The message's payload has to be read before the request can take effect.
pub(crate) struct NeedsPayload;

/// Applies named requests to one pending frame.
pub(crate) struct IdOps<'a, 'b> {
    pub store: &'a Store,
    /// Payloads that were read for an earlier attempt.
    pub loaded: HashMap<Place, Bytes>,
    pub frame: &'a mut PendingFrame,
    pub out: &'a mut BatchBuilder<'b>,
}

/// A message that a request concerns.
struct Found {
    at: MessageRef,
    message: Message,
    target: Arc<str>,
}

impl IdOps<'_, '_> {
    /// Applies a request to what has its name. Returns whether anything did.
    ///
    /// One that stops halfway for a payload starts again later, with what it has left to do.
    pub(crate) fn apply(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
    ) -> Result<bool, NeedsPayload> {
        let mut matched = false;
        for at in self.concerned(request) {
            let (message, target) = self.frame.get(self.store, at);
            let needed = matches!(at, MessageRef::New(_))
                || self.needs_payload(&message, request.op, id.is_some());
            let bytes = needed.then(|| self.payload(at).ok_or(NeedsPayload)).transpose()?;
            let found = Found { at, message, target: Arc::clone(target) };
            matched |= self.change(request, id, &found, bytes.as_deref().map(decode));
        }
        Ok(matched)
    }

    /// `None` if it has not been read.
    pub(crate) fn payload(&self, at: MessageRef) -> Option<Bytes> {
        match at {
            MessageRef::Stored(place) => self.loaded.get(&place).cloned(),
            MessageRef::New(index) => Some(self.frame.inserted(index).payload.clone()),
        }
    }

    /// What to read for these requests, each with whether its id is known. Looking past the first
    /// lets one read serve many.
    pub(crate) fn payloads_needed(
        &self,
        requests: impl Iterator<Item = (Announcement, bool)>,
    ) -> Vec<Place> {
        let (mut wanted, mut names, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for (request, id_is_known) in requests {
            if names.contains(&request.hash) {
                continue;
            }
            for at in self.concerned(&request) {
                // A registration may need two at once.
                if bytes >= self.store.tuning.batch_bytes && wanted.len() >= 2 {
                    return wanted;
                }
                let MessageRef::Stored(place) = at else { continue };
                let entry = self.store.entry(place);
                if self.needs_payload(&entry.message, request.op, id_is_known) {
                    bytes += entry.payload_bytes as usize;
                    wanted.push(place);
                    names.insert(request.hash);
                }
            }
        }
        wanted
    }

    /// Most cancels can be reported from what is in memory, and so cost no read.
    fn needs_payload(&self, message: &Message, op: IdOp, id_is_known: bool) -> bool {
        let known = id_is_known
            && !message.flags.has(Flags::OVERDUE)
            && message.serial.0 >= self.store.header.serial_base;
        matches!(op, IdOp::Reschedule(_) | IdOp::CancelDue(_))
            || message.flags.has(Flags::SERIES)
            || (self.out.config.events.cover(true) && !known)
    }

    /// Whether the request is later than the one that scheduled the message.
    fn is_later(&self, request: &Announcement, message: &Message) -> bool {
        let (appended, serial) =
            (message.name.expect("it was found by name").scheduled_at, message.serial);
        request.version.is_after(Version { appended, partition: self.frame.partition, serial })
    }

    /// The messages that the request may change.
    fn concerned(&self, request: &Announcement) -> impl Iterator<Item = MessageRef> + use<> {
        let message = |at: &MessageRef| self.frame.get(self.store, *at).0;
        let is_older = |at: &MessageRef| self.is_later(request, &message(at));
        let older = self.frame.superseded(self.store, request.hash).filter(is_older);
        let superseded = match request.op {
            IdOp::Reschedule(_) => Vec::new(),
            // The others stop before the latest of them begins.
            IdOp::ScheduleSeries => older.max_by_key(|it| message(it).serial).into_iter().collect(),
            IdOp::Schedule | IdOp::Cancel | IdOp::CancelDue(_) => older.collect(),
        };
        let current = self.frame.find(self.store, request.hash);
        let by_due_time = matches!(request.op, IdOp::CancelDue(_));
        superseded.into_iter().chain(current.filter(|at| by_due_time || is_older(at)))
    }

    /// Returns whether the request matches the message.
    fn change(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
        found: &Found,
        payload: Option<Payload<'_>>,
    ) -> bool {
        let (Announcement { hash, op, version }, message) = (*request, &found.message);
        let name = message.name.expect("it was found by name");
        let offset = IntakeOffset(message.serial.0.wrapping_sub(self.store.header.serial_base));
        let in_memory =
            Meta { offset, timestamp: name.scheduled_at, due: message.due, id, ..Meta::default() };
        let meta = payload.as_ref().map_or(&in_memory, |payload| &payload.meta);
        let is_superseded = name.hash != hash;
        // A registration from before an occurrence was due fires that occurrence itself.
        let was_due = meta.recurrence.is_some() && meta.due <= version.appended;

        let outcome = match (op, &payload) {
            (IdOp::CancelDue(due), _) if !self.is_later(request, message) && meta.due != due => {
                return false;
            }
            (IdOp::Reschedule(due), Some(payload)) => {
                if meta.moved.is_none_or(|moved| version.is_after(moved)) {
                    self.reschedule(found, payload, due, version);
                    self.frame.outcomes.push((hash, EventKind::Rescheduled));
                }
                return true;
            }
            (IdOp::ScheduleSeries, Some(payload)) if was_due && is_superseded => {
                // Registrations in different partitions arrive in any order.
                let is_earlier = meta.moved.is_some_and(|it| version.appended < it.appended);
                if is_earlier && series::wants_all(meta) {
                    self.supersede(found, payload, name.hash, version);
                }
                return false;
            }
            (IdOp::ScheduleSeries, Some(payload)) if was_due && self.may_supersede(hash, meta) => {
                let is_free = |&hash: &NameHash| self.frame.find(self.store, hash).is_none();
                let free = SupersededIndex::hashes_for(hash, message.serial).find(is_free);
                let free = free.expect("there are more hashes than a shard has messages");
                self.supersede(found, payload, free, version);
                return true;
            }
            (IdOp::Schedule | IdOp::ScheduleSeries, _) => {
                self.out.batch.counts.replaced += 1;
                EventKind::Replaced
            }
            _ => {
                self.out.batch.counts.cancelled += 1;
                EventKind::Cancelled
            }
        };
        self.frame.remove_named(found.at, message);
        self.frame.outcomes.push((hash, outcome));
        self.frame.outcomes.extend(is_superseded.then_some((name.hash, outcome)));
        self.report(outcome, found, meta);
        true
    }

    fn reschedule(&mut self, found: &Found, payload: &Payload<'_>, due: UnixMillis, by: Version) {
        let meta = Meta { due, moved: Some(by), ..payload.meta.clone() };
        let message = queued_at(found.message, due, by.appended, self.out.now);
        self.replace(found, message, encode(&meta, payload.request()));
        self.out.batch.counts.rescheduled += 1;
        self.report(EventKind::Rescheduled, found, &meta);
    }

    /// Unless a series wants all that it missed, one occurrence that is waiting is enough.
    fn may_supersede(&self, name: NameHash, meta: &Meta<'_>) -> bool {
        series::wants_all(meta) || self.frame.superseded(self.store, name).next().is_none()
    }

    /// A series that is registered again begins after that moment. An occurrence that was due by
    /// then would be lost between the two, so it is kept under `hash`.
    fn supersede(&mut self, found: &Found, payload: &Payload<'_>, hash: NameHash, by: Version) {
        if let MessageRef::Stored(place) = found.at {
            self.frame.requeued.insert(place);
        }
        let meta = Meta { moved: Some(by), ..payload.meta.clone() };
        let name = found.message.name.map(|name| Name { hash, ..name });
        let flags = found.message.flags.with(Flags::SUPERSEDED, true);
        let message = Message { name, flags, ..found.message };
        self.replace(found, message, encode(&meta, payload.request()));
    }

    fn replace(&mut self, old: &Found, new: Message, payload: Bytes) {
        self.out.spend_intake(payload.len());
        self.frame.remove_named(old.at, &old.message);
        self.frame.insert(new, &old.target, payload);
    }

    fn report(&mut self, event: EventKind, found: &Found, meta: &Meta<'_>) {
        let about = Subject::of(self.out.config, self.frame.partition, meta, &found.target);
        self.out.report(event, &about, None);
    }
}

#[cfg(test)]
mod tests {
    use kdelay_protocol::{Cadence, Misfire, Record, Series};
    use kdelay_slotlog::{Recurrence, Serial};

    use super::*;
    use crate::tests::{NAME, commit, context, full_batch, named, time};

    /// A series was registered at 0, and its occurrence is due at 100. Applies requests from
    /// another partition, and returns whether the name is still held, and how many are superseded.
    fn after(requests: &[(IdOp, u64)]) -> (bool, usize) {
        let (cx, mut frame) = (context(500), PendingFrame::default());
        let cadence = Cadence::Every { interval_ms: 100, anchor: time(0) };
        let series = Series { cadence, times: None, misfire: Misfire::Once, shift_ms: 0 };
        let recurrence = Some(Box::new(Recurrence { series, occurrence: 1, planned: time(100) }));
        let payload =
            encode(&Meta { due: time(100), recurrence, ..Meta::default() }, Record::default());
        let mut store = Store::new(cx.config.tuning);
        let message = Message { flags: Flags::SERIES, ..named(0, 100) };
        let place = commit(&mut store, &[(message, payload.clone())], &[])[0].place;
        let (loaded, out) = ([(place, payload)].into(), &mut full_batch(&cx));
        let mut ops = IdOps { store: &store, loaded, frame: &mut frame, out };
        for &(op, ms) in requests {
            let version = Version { appended: time(ms), partition: 1, serial: Serial(ms) };
            assert!(ops.apply(&Announcement { hash: NAME, op, version }, None).is_ok());
        }
        (frame.find(&store, NAME).is_some(), frame.superseded(&store, NAME).count())
    }

    #[test]
    fn a_new_registration_keeps_the_old_occurrence_only_if_that_was_due() {
        assert_eq!(after(&[(IdOp::ScheduleSeries, 99)]), (false, 0));
        assert_eq!(after(&[(IdOp::ScheduleSeries, 100)]), (false, 1));
    }

    #[test]
    fn a_superseded_occurrence_outlives_registrations_and_moves_but_not_a_cancel() {
        let first = (IdOp::ScheduleSeries, 100);
        assert_eq!(
            after(&[first, (IdOp::ScheduleSeries, 200), (IdOp::Reschedule(time(900)), 300)]).1,
            1
        );
        assert_eq!(after(&[first, (IdOp::Cancel, 200)]).1, 0);
    }
}
