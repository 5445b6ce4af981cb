//! What a request does to the messages that have its name: replace, cancel, move or pause.
//!
//! Invariant: a name has one pending message in a shard, and only a later request changes it.
//! "Later" is judged against the schedule for ending it, against the last move for moving it, and
//! against the last pause for pausing it, so announcements may arrive in any order and more than
//! once. Beside that message there may be [superseded occurrences](SupersededIndex), each of which
//! stops at the next registration, and a [conditional](crate::conditional) request that has lost.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{
    Announcement, Flags, IdOp, IdsOffset, IntakeOffset, Message, Meta, Name, NameHash, Payload,
    Selector, Version,
};

use crate::batch_builder::{BatchBuilder, Subject};
use crate::conditional;
use crate::message::{decode, has_lost, queued_at, version_of};
use crate::pending_frame::{MessageRef, PendingFrame};
use crate::series;
use crate::store::{ANY_TIME, Place, Store, SupersededIndex};

/// A registration may need a message, one that has lost to it, and a superseded occurrence at once.
const LEAST_PAYLOADS: usize = 3;

/// The message's payload has to be read before the request can take effect.
pub(crate) struct NeedsPayload;

/// Applies named requests to one pending frame.
pub(crate) struct IdOps<'a, 'b> {
    pub store: &'a Store,
    /// Payloads that were read for an earlier attempt.
    pub loaded: HashMap<Place, Bytes>,
    pub frame: &'a mut PendingFrame,
    pub out: &'a mut BatchBuilder<'b>,
    /// The latest pause or resume of the messages that the last request replaced.
    pub inherited_pause: Option<(bool, Version)>,
}

/// A message that a request concerns.
pub(crate) struct Found {
    pub at: MessageRef,
    pub message: Message,
    pub target: Arc<str>,
}

impl<'a, 'b> IdOps<'a, 'b> {
    pub(crate) fn new(
        store: &'a Store,
        frame: &'a mut PendingFrame,
        out: &'a mut BatchBuilder<'b>,
    ) -> Self {
        Self { store, loaded: HashMap::new(), frame, out, inherited_pause: None }
    }

    /// Applies what the notice at `offset` says.
    pub(crate) fn apply_announced(
        &mut self,
        announcement: &Announcement,
        offset: IdsOffset,
    ) -> Result<(), NeedsPayload> {
        match &announcement.op {
            IdOp::Poll => self.frame.polled = Some(IdsOffset(offset.0 + 1)),
            IdOp::Polled(_) => {}
            IdOp::CancelFilter(filter) => {
                let before = UnixMillis(announcement.version.appended.0.saturating_add(1));
                if filter.source.is_none_or(|it| it.0 == self.frame.partition) {
                    let selector = Selector::Filter(filter.clone(), offset);
                    self.frame.add_cancel(self.store, selector, (self.frame.next_serial, before));
                }
            }
            _ => {
                self.apply(announcement, None)?;
                self.repeat_pause(announcement);
            }
        }
        Ok(())
    }

    /// For a request whose message is not inserted here and now, if it replaced a paused one.
    pub(crate) fn repeat_pause(&mut self, request: &Announcement) {
        if let Some((true, by)) = self.inherited_pause.take() {
            let version = Version { partition: Version::NO_PARTITION, ..request.version };
            let op = IdOp::Pause(true, Some(by.into()));
            self.frame.announced_to_all.push(Announcement { hash: request.hash, op, version });
        }
    }

    /// Applies a request to what has its name. Returns whether anything did.
    ///
    /// One that stops halfway for a payload starts again later, with what it has left to do.
    pub(crate) fn apply(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
    ) -> Result<bool, NeedsPayload> {
        self.inherited_pause = None;
        if request.op == IdOp::CancelTag {
            self.cancel_tag(request);
            return Ok(true);
        }
        self.frame.barrier.pauses_ids |= matches!(request.op, IdOp::Pause(..));
        let (concerned, merges) = self.concerned(request);
        if merges && self.members(request.hash).any(|at| self.payload(at).is_none()) {
            return Err(NeedsPayload);
        }
        let matched = self.change_all(request, id, concerned)?;
        Ok((merges && conditional::apply(self, request, None)?) || matched)
    }

    fn cancel_tag(&mut self, Announcement { hash, version, .. }: &Announcement) {
        let reach = if version.partition == self.frame.partition {
            (version.serial, ANY_TIME)
        } else {
            let wins_a_tie = version.partition > self.frame.partition;
            let before = version.appended.0.saturating_add(wins_a_tie.into());
            (self.frame.next_serial, UnixMillis(before.min(ANY_TIME.0 - 1)))
        };
        self.frame.add_cancel(self.store, Selector::Tag(*hash), reach);
    }

    /// Returns whether the request matches any of these messages.
    pub(crate) fn change_all(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
        messages: impl Iterator<Item = MessageRef>,
    ) -> Result<bool, NeedsPayload> {
        let mut matched = false;
        for at in messages {
            let found = self.found(at);
            let needed = matches!(at, MessageRef::New(_))
                || self.needs_payload(&found.message, &request.op, id.is_some());
            let bytes = needed.then(|| self.payload(at).ok_or(NeedsPayload)).transpose()?;
            let payload = bytes.as_deref().map(decode);
            if !payload.as_ref().is_some_and(|it| self.remove_if_cancelled(&found, it)) {
                matched |= self.change(request, id, &found, payload);
            }
        }
        Ok(matched)
    }

    pub(crate) fn found(&self, at: MessageRef) -> Found {
        let (message, target) = self.frame.get(self.store, at);
        Found { at, message, target: Arc::clone(target) }
    }

    pub(crate) fn message(&self, at: MessageRef) -> Message {
        self.frame.get(self.store, at).0
    }

    /// A message that a cancel by tag or filter matches counts as gone.
    pub(crate) fn remove_if_cancelled(&mut self, found: &Found, payload: &Payload<'_>) -> bool {
        let message = (&found.message, &*found.target);
        let cancel = self.frame.cancel_of((self.store, self.out.config), message, payload);
        if let Some(by) = cancel {
            self.frame.remove_named(found.at, &found.message);
            self.frame.report_cancelled(by, message, &payload.meta, self.out);
        }
        cancel.is_some()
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
            let (concerned, merges) = self.concerned(&request);
            let needs =
                |at: &MessageRef| self.needs_payload(&self.message(*at), &request.op, id_is_known);
            let family = self.members(request.hash).chain(self.occurrences(request.hash));
            let needed =
                family.filter(|_| merges).chain(concerned.filter(|at| !merges && needs(at)));
            // Only a request that removes or supersedes what it has read can go on halfway.
            let needs_all = merges || matches!(request.op, IdOp::Pause(..));
            for (nth, at) in needed.enumerate() {
                let is_full =
                    bytes >= self.store.tuning.batch_bytes && wanted.len() >= LEAST_PAYLOADS;
                if is_full && (nth == 0 || !needs_all) {
                    return wanted;
                }
                let MessageRef::Stored(place) = at else { continue };
                bytes += self.store.entry(place).payload_bytes as usize;
                wanted.push(place);
                names.insert(request.hash);
            }
        }
        wanted
    }

    /// Most cancels can be reported from what is in memory, and so cost no read.
    fn needs_payload(&self, message: &Message, op: &IdOp, id_is_known: bool) -> bool {
        let known = id_is_known
            && !message.flags.has(Flags::OVERDUE)
            && message.serial.0 >= self.store.header.serial_base;
        matches!(op, IdOp::Reschedule(_) | IdOp::CancelDue(_) | IdOp::Pause(..))
            || message.flags.has(Flags::SERIES)
            || message.flags.has(Flags::PAUSED)
            || (message.flags.has(Flags::TAGGED) && !self.store.cancels.is_empty())
            || (self.out.config.events.cover(true) && !known && !message.flags.has(Flags::INTERNAL))
    }

    /// Whether the request is later than the one that scheduled the message.
    pub(crate) fn is_later(&self, request: Version, message: &Message) -> bool {
        request.is_after(version_of(self.frame.partition, message))
    }

    /// The name's superseded occurrences.
    pub(crate) fn occurrences(&self, name: NameHash) -> impl Iterator<Item = MessageRef> {
        self.frame.superseded(self.store, name).filter(|&at| !has_lost(&self.message(at)))
    }

    /// The name's request that has lost, and its message or remembered id.
    pub(crate) fn members(&self, name: NameHash) -> impl Iterator<Item = MessageRef> {
        let lost =
            self.frame.superseded(self.store, name).filter(|&at| has_lost(&self.message(at)));
        lost.chain(self.frame.find(self.store, name))
    }

    /// The messages that the request may change by itself; and whether it bears on conditional
    /// ones, which have to be judged together.
    fn concerned(
        &self,
        request: &Announcement,
    ) -> (impl Iterator<Item = MessageRef> + use<>, bool) {
        let (op, mut merges) = (&request.op, false);
        let mut reaches = |at: &MessageRef| {
            let message = self.message(*at);
            let (is_older, flags) = (self.is_later(request.version, &message), message.flags);
            let is_current = !flags.has(Flags::SUPERSEDED);
            let is_remembered = is_current && flags.has(Flags::INTERNAL);
            let is_conditional =
                flags.has(Flags::CONDITIONAL) && (is_current || has_lost(&message));
            match op {
                IdOp::Schedule | IdOp::ScheduleSeries | IdOp::Cancel => {
                    merges |= is_conditional && !is_older;
                    is_older || (*op == IdOp::Cancel && flags.has(Flags::PAUSED) && is_current)
                }
                IdOp::CancelDue(_) => is_older || is_current,
                IdOp::Reschedule(_) => {
                    merges |= is_conditional;
                    is_older && is_current && !is_conditional && !is_remembered
                }
                IdOp::Pause(..) => !is_remembered,
                IdOp::Merge(_) | IdOp::Floor(_) | IdOp::Check | IdOp::Withdrawn(_) => {
                    merges = true;
                    false
                }
                IdOp::CancelTag | IdOp::CancelFilter(_) | IdOp::Poll | IdOp::Polled(_) => false,
            }
        };
        let mut others =
            Vec::from_iter(self.frame.superseded(self.store, request.hash).filter(&mut reaches));
        if *op == IdOp::ScheduleSeries {
            // The other occurrences stop before the latest of them begins.
            let serial = |at: &MessageRef| {
                Some(self.message(*at)).filter(|it| !has_lost(it)).map(|it| it.serial)
            };
            let latest = others.iter().filter_map(serial).max();
            others.retain(|at| serial(at).is_none() || serial(at) == latest);
        }
        let current = self.frame.find(self.store, request.hash).filter(reaches);
        (others.into_iter().chain(current), merges)
    }

    /// Returns whether the request matches the message.
    fn change(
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
            (IdOp::Reschedule(due), Some(payload)) => {
                if meta.moved.is_none_or(|moved| version.is_after(moved)) {
                    self.reschedule(found, payload, *due, version);
                    self.frame.outcomes.push((hash, EventKind::Rescheduled));
                }
                return true;
            }
            _ if is_internal => {
                self.frame.remove_named(found.at, message);
                return !is_superseded;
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
        self.report(outcome, &found.target, meta);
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
    fn may_supersede(&self, name: NameHash, meta: &Meta<'_>) -> bool {
        series::wants_all(meta) || self.occurrences(name).next().is_none()
    }

    /// A series that is registered again begins after that moment. An occurrence that was due by
    /// then would be lost between the two, so it is kept under `hash`.
    fn supersede(&mut self, found: &Found, payload: &Payload<'_>, hash: NameHash, by: Version) {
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

#[cfg(test)]
mod tests {
    use kdelay_protocol::{Cadence, Misfire, Record, Series};
    use kdelay_slotlog::{Recurrence, Serial};

    use super::*;
    use crate::message::encode;
    use crate::tests::{NAME, commit, context, full_batch, named, time};

    /// A series was registered at 0, and its occurrence is due at 100. Applies requests from
    /// another partition, and returns whether the name is still held, and how many are superseded.
    fn after(requests: &[(IdOp, u64)]) -> (bool, usize) {
        let (cx, mut frame) = (context(500), PendingFrame::default());
        let cadence = Cadence::Every { interval_ms: 100, anchor: time(0) };
        let series =
            Series { cadence, times: None, misfire: Misfire::Once, shift_ms: 0, end: None };
        let recurrence = Some(Box::new(Recurrence { series, occurrence: 1, planned: time(100) }));
        let payload =
            encode(&Meta { due: time(100), recurrence, ..Meta::default() }, Record::default());
        let mut store = Store::new(cx.config.tuning);
        let message = Message { flags: Flags::SERIES, ..named(0, 100) };
        let place = commit(&mut store, &[(message, payload.clone())], &[])[0].place;
        let out = &mut full_batch(&cx);
        let mut ops = IdOps::new(&store, &mut frame, out);
        ops.loaded.insert(place, payload);
        for (op, ms) in requests.iter().cloned() {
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
            after(&[
                first.clone(),
                (IdOp::ScheduleSeries, 200),
                (IdOp::Reschedule(time(900)), 300)
            ])
            .1,
            1
        );
        assert_eq!(after(&[first, (IdOp::Cancel, 200)]).1, 0);
    }
}
