//! What a named request does to the messages that have its name: replace, cancel or move.
//!
//! Invariant: a name has one pending message in a shard, and only a later request changes it.
//! "Later" is judged against the schedule for ending it, and against the last move for moving it,
//! so announcements may arrive in any order and more than once. Beside that message there may be
//! [leftovers](super::leftovers), each of which stops at the first registration after its own.

use std::sync::Arc;

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{
    Announcement, IntakeOffset, Message, Meta, Name, NameHash, Op, Payload, Traits, Version,
};

use super::draft::{Holder, open};
use super::intake::{Intake, encode, queued_at};
use super::outputs::Subject;
use super::{leftovers, series};

/// The message's payload has to be read before the request can take effect.
pub(super) struct NeedsPayload;

impl Intake<'_, '_> {
    /// Most cancels can be reported from what is in memory, and so cost no read.
    pub(super) fn needs_payload(&self, message: &Message, op: Op, id_is_known: bool) -> bool {
        let known = id_is_known
            && !message.traits.has(Traits::OVERDUE)
            && message.serial.0 >= self.store.header.serial_base;
        matches!(op, Op::Reschedule(_) | Op::CancelDue(_))
            || message.traits.has(Traits::SERIES)
            || (self.out.config.events.cover(true) && !known)
    }

    /// Whether the request is later than the one that scheduled the message.
    fn is_later(&self, request: &Announcement, message: &Message) -> bool {
        let (appended, serial) = (message.name.expect("a holder is named").born, message.serial);
        request.version.is_after(Version { appended, partition: self.partition, serial })
    }

    /// The messages that the request may change.
    pub(super) fn concerned(&self, request: &Announcement) -> impl Iterator<Item = Holder> + use<> {
        let message = |holder: &Holder| self.draft.message(self.store, *holder);
        let is_older = |holder: &Holder| self.is_later(request, &message(holder));
        let older = self.draft.leftovers(self.store, self.leftovers, request.hash).filter(is_older);
        let leftovers = match request.op {
            Op::Reschedule(_) => Vec::new(),
            // The others stop before the latest of them begins.
            Op::ScheduleSeries => older.max_by_key(|it| message(it).serial).into_iter().collect(),
            Op::Schedule | Op::Cancel | Op::CancelDue(_) => older.collect(),
        };
        let current = self.draft.holder(self.store, request.hash);
        let by_due_time = matches!(request.op, Op::CancelDue(_));
        leftovers.into_iter().chain(current.filter(|holder| by_due_time || is_older(holder)))
    }

    /// Applies a named request to what has its name. Returns whether anything did.
    ///
    /// One that gets stuck halfway starts again later, with what it has left to do.
    pub(super) fn amend(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
    ) -> Result<bool, NeedsPayload> {
        let mut matched = false;
        for holder in self.concerned(request) {
            let (message, target, mut bytes) = self.draft.look_at(self.store, holder);
            if let Holder::Stored(place) = holder
                && self.needs_payload(&message, request.op, id.is_some())
            {
                bytes = Some(self.loaded.get(&place).ok_or(NeedsPayload)?.clone());
            }
            matched |= self.apply(request, id, holder, (message, &target), bytes.as_deref());
        }
        Ok(matched)
    }

    fn apply(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
        holder: Holder,
        (message, target): (Message, &Arc<str>),
        payload: Option<&[u8]>,
    ) -> bool {
        let Announcement { hash, op, version } = *request;
        let name = message.name.expect("a holder is named");
        let (payload, is_leftover) = (payload.map(open), name.hash != hash);
        let remembered;
        let meta = match &payload {
            Some(payload) => &payload.meta,
            None => {
                let offset = message.serial.0.wrapping_sub(self.store.header.serial_base);
                let (offset, due) = (IntakeOffset(offset), message.due);
                remembered = Meta { offset, timestamp: name.born, due, id, ..Meta::default() };
                &remembered
            }
        };
        // A registration from before an occurrence was due fires that occurrence itself.
        let was_due = meta.recurrence.is_some() && meta.due <= version.appended;

        let outcome = match (op, &payload) {
            (Op::CancelDue(due), _) if !self.is_later(request, &message) && meta.due != due => {
                return false;
            }
            (Op::Reschedule(due), Some(payload)) => {
                if meta.moved.is_none_or(|moved| version.is_after(moved)) {
                    self.reschedule(holder, (message, target), payload, due, version);
                    self.draft.outcomes.push((hash, EventKind::Rescheduled));
                }
                return true;
            }
            (Op::ScheduleSeries, Some(payload)) if was_due && is_leftover => {
                // Registrations in different partitions are heard in any order.
                let is_earlier = meta.moved.is_some_and(|it| version.appended < it.appended);
                if is_earlier && series::wants_all(meta) {
                    self.leave_over(holder, (message, target), payload, name.hash, version);
                }
                return false;
            }
            (Op::ScheduleSeries, Some(payload)) if was_due && self.may_leave_over(hash, meta) => {
                let is_free = |&hash: &NameHash| self.draft.holder(self.store, hash).is_none();
                let free = leftovers::hashes_for(hash, message.serial).find(is_free);
                let free = free.expect("there are more hashes than a shard has messages");
                self.leave_over(holder, (message, target), payload, free, version);
                return true;
            }
            (Op::Schedule | Op::ScheduleSeries, _) => {
                self.out.batch.counts.replaced += 1;
                EventKind::Replaced
            }
            _ => {
                self.out.batch.counts.cancelled += 1;
                EventKind::Cancelled
            }
        };
        self.draft.remove_named(holder, &message);
        self.draft.outcomes.push((hash, outcome));
        if is_leftover {
            self.draft.outcomes.push((name.hash, outcome));
        }
        let about = Subject::of(self.out.config, self.partition, meta, target);
        self.out.report(outcome, &about, None);
        true
    }

    fn reschedule(
        &mut self,
        holder: Holder,
        (message, target): (Message, &Arc<str>),
        payload: &Payload<'_>,
        due: UnixMillis,
        version: Version,
    ) {
        let meta = Meta { due, moved: Some(version), ..payload.meta.clone() };
        let bytes = encode(&meta, payload.request());
        self.out.intake_room = self.out.intake_room.saturating_sub(bytes.len());
        self.draft.remove_named(holder, &message);
        self.draft.file(queued_at(message, due, version.appended, self.out.now), target, bytes);
        self.out.batch.counts.rescheduled += 1;
        let about = Subject::of(self.out.config, self.partition, &meta, target);
        self.out.report(EventKind::Rescheduled, &about, None);
    }

    /// Unless a series wants all that it missed, one occurrence that is waiting is enough.
    fn may_leave_over(&self, name: NameHash, meta: &Meta<'_>) -> bool {
        series::wants_all(meta)
            || self.draft.leftovers(self.store, self.leftovers, name).next().is_none()
    }

    /// A series that is registered again begins after that moment. An occurrence that was due by
    /// then would be lost between the two, so it stays as a leftover, under `hash`.
    fn leave_over(
        &mut self,
        holder: Holder,
        (message, target): (Message, &Arc<str>),
        payload: &Payload<'_>,
        hash: NameHash,
        replaced_by: Version,
    ) {
        let meta = Meta { moved: Some(replaced_by), ..payload.meta.clone() };
        let bytes = encode(&meta, payload.request());
        self.out.intake_room = self.out.intake_room.saturating_sub(bytes.len());
        if let Holder::Stored(place) = holder {
            self.draft.requeued.insert(place);
        }
        self.draft.remove_named(holder, &message);
        let name = message.name.map(|name| Name { hash, ..name });
        let traits = message.traits.with(Traits::REPLACED, true);
        self.draft.file(Message { name, traits, ..message }, target, bytes);
    }
}
