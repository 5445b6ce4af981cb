//! What a request does to one message that it concerns.

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{
    Announcement, Flags, IdOp, IntakeOffset, Message, Meta, Name, NameHash, Payload, Version,
};

use super::{Found, IdOps};
use crate::batch_builder::Subject;
use crate::message::queued_at;
use crate::pending_frame::MessageRef;
use crate::series;
use crate::store::SupersededIndex;

impl IdOps<'_, '_> {
    /// Returns whether the request matches the message.
    pub(super) fn change(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
        found: &Found,
        payload: Option<Payload<'_>>,
    ) -> bool {
        let (&Announcement { hash, ref op, version }, message) = (request, &found.message);
        let name = message.name.expect("it was found by name");
        let offset = IntakeOffset(message.serial.0.wrapping_sub(self.store.header.serial_base));
        let in_memory =
            Meta { offset, timestamp: name.scheduled_at, due: message.due, id, ..Meta::default() };
        let meta = payload.as_ref().map_or(&in_memory, |payload| &payload.meta);
        let (is_superseded, is_later) = (name.hash != hash, self.is_later(version, message));
        let is_internal = message.flags.has(Flags::INTERNAL);
        // A registration from before an occurrence was due fires that occurrence itself.
        let was_due = meta.recurrence.is_some() && meta.due <= version.appended && !is_internal;
        if matches!(op, IdOp::Schedule | IdOp::ScheduleSeries) {
            self.inherited_pause = meta.pause().or(self.inherited_pause);
        }

        let outcome = match (op, &payload) {
            (IdOp::CancelDue(due), _) if !is_later && meta.due != *due => return false,
            (IdOp::Pause(paused, by), Some(payload)) => {
                self.pause(found, payload, (*paused, by.as_deref().copied().unwrap_or(version)));
                return !is_internal;
            }
            // It ended the message that was paused, before this one took over.
            (IdOp::Cancel, Some(payload)) if !is_later => {
                self.pause(found, payload, (false, version));
                return false;
            }
            (IdOp::Reschedule(due), _) if series::is_past_end(meta, *due) => return false,
            (IdOp::Reschedule(due), Some(payload)) => {
                if meta.moved.is_none_or(|moved| version.is_after(moved)) {
                    self.reschedule(found, payload, *due, version);
                    self.frame.outcomes.push((hash, EventKind::Rescheduled));
                }
                return true;
            }
            _ if is_internal && !meta.is_waiting() => {
                self.frame.remove_named(found.at, message);
                // Nothing is reported, so a cancel has to count as unmatched to leave an event.
                return !is_superseded && *op != IdOp::Cancel;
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
                self.supersede(found, payload, self.free_hash(hash, message), version);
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
        self.report(outcome, meta.condition().map_or(&found.target, |it| &it.target), meta);
        true
    }

    /// One under which a message can stay beside the one that has its name.
    pub(crate) fn free_hash(&self, name: NameHash, message: &Message) -> NameHash {
        let is_free = |&hash: &NameHash| self.frame.find(self.store, hash).is_none();
        let free = SupersededIndex::hashes_for(name, message.serial).find(is_free);
        free.expect("there are more hashes than a shard has messages")
    }

    fn reschedule(&mut self, found: &Found, payload: &Payload<'_>, due: UnixMillis, by: Version) {
        let meta = Meta { due, moved: Some(by), ..payload.meta.clone() };
        self.out.batch.counts.rescheduled += 1;
        self.report(EventKind::Rescheduled, &found.target, &meta);
        let message = queued_at(found.message, due, by.appended, self.out.now);
        self.replace(found, message, meta, payload);
    }

    /// It need not be later than the message: a pause outlasts a replacement, whichever of the two
    /// this shard reads first.
    fn pause(&mut self, found: &Found, payload: &Payload<'_>, (paused, by): (bool, Version)) {
        let (mut meta, mut message) = (payload.meta.clone(), found.message);
        if meta.pause().is_some_and(|(_, latest)| !by.is_after(latest)) {
            return;
        }
        let outcome = if paused { EventKind::Paused } else { EventKind::Resumed };
        if !message.flags.has(Flags::INTERNAL) {
            self.frame.outcomes.extend(message.name.map(|name| (name.hash, outcome)));
            if meta.is_paused() != paused {
                message.flags = message.flags.without(Flags::PAUSED).with(Flags::PAUSED, paused);
                message = queued_at(message, meta.due, by.appended, self.out.now);
                self.report(outcome, &found.target, &meta);
            }
        }
        meta.options_mut().pause = Some((paused, by));
        self.replace(found, message, meta, payload);
    }

    /// Unless a series wants all that it missed, one occurrence that is waiting is enough.
    pub(crate) fn may_supersede(&self, name: NameHash, meta: &Meta<'_>) -> bool {
        series::wants_all(meta) || self.occurrences(name).next().is_none()
    }

    /// A series that is registered again begins after that moment. An occurrence that was due by
    /// then would be lost between the two, so it is kept under `hash`.
    pub(crate) fn supersede(
        &mut self,
        found: &Found,
        payload: &Payload<'_>,
        hash: NameHash,
        by: Version,
    ) {
        let meta = Meta { moved: Some(by), ..payload.meta.clone() };
        let name = found.message.name.map(|name| Name { hash, ..name });
        let flags = found.message.flags.with(Flags::SUPERSEDED, true);
        self.replace(found, Message { name, flags, ..found.message }, meta, payload);
    }

    fn replace(&mut self, old: &Found, new: Message, meta: Meta<'_>, payload: &Payload<'_>) {
        self.remove_to_replace(old, &new);
        let bytes =
            self.frame.insert_changed(self.store, (new, &old.target), (meta, payload.request()));
        self.out.spend_intake(bytes);
    }

    /// If `new` has the same place in its queue, nothing may pass it.
    pub(crate) fn remove_to_replace(&mut self, old: &Found, new: &Message) {
        if let (MessageRef::Stored(place), true) = (old.at, old.message.due == new.due) {
            self.frame.requeued.insert(place);
        }
        self.frame.remove_named(old.at, &old.message);
    }

    pub(crate) fn report(&mut self, event: EventKind, target: &str, meta: &Meta<'_>) {
        let about = Subject::of(self.out.config, self.frame.partition, meta, target);
        self.out.report(event, &about, None);
    }
}
