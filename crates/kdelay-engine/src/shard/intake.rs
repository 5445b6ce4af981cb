//! Turns waiting requests and announcements into a draft: schedule, replace, cancel and move.
//!
//! Invariant: a name has one pending message in a shard, and only a later request changes it.
//! "Later" is judged against the schedule for ending it, and against the last move for moving it,
//! so announcements may arrive in any order and more than once. Beside that message there may
//! be one [leftover](series::shadow) of a replaced series.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use kdelay_protocol::{EventKind, Record, UnixMillis};
use kdelay_slotlog::{
    Announcement, IntakeOffset, Message, Meta, Name, NameHash, Op, Payload, Serial, Traits, Version,
};

use super::draft::{Draft, Holder, open};
use super::gate::OUTAGE_MS;
use super::inbox::{Action, Inbox, Queued};
use super::outputs::{Assembly, Subject, source_of};
use super::relay::Relay;
use super::series;
use crate::clock::Now;
use crate::store::{Place, Store};

/// Keeps a notice well within the size of one record.
pub(super) const ANNOUNCEMENTS_PER_NOTICE: usize = 8_192;
/// What handling an announcement counts for against the batch's limit.
const ANNOUNCEMENT_BYTES: usize = 64;

/// The message's payload has to be read before the request can take effect.
struct NeedsPayload;

/// A message that a request concerns, with its payload if that is needed.
struct Held {
    holder: Holder,
    message: Message,
    target: Arc<str>,
    bytes: Option<Bytes>,
    /// The request is later than the one that scheduled it.
    later: bool,
}

pub(super) struct Intake<'a, 'b> {
    pub partition: i32,
    pub store: &'a Store,
    /// Payloads that earlier drafts asked for.
    pub loaded: &'a HashMap<Place, Bytes>,
    pub draft: &'a mut Draft,
    pub out: &'a mut Assembly<'b>,
}

/// A message that joins its queue at `due`, or now if that is past. `asked` is when it was asked for.
pub(super) fn queued_at(base: Message, due: UnixMillis, asked: UnixMillis, now: Now) -> Message {
    let traits = Traits::default()
        .with(Traits::SERIES, base.traits.has(Traits::SERIES))
        .with(Traits::REPLACED, base.traits.has(Traits::REPLACED))
        .with(Traits::OVERDUE, due < now.wall)
        .with(Traits::BACKLOGGED, base.name.is_some() && now.past(due.max(asked)) > OUTAGE_MS);
    Message { due: due.max(now.wall), traits, ..base }
}

pub(super) fn encode(meta: &Meta<'_>, request: Record<'_>) -> Bytes {
    let mut bytes = Vec::new();
    Payload::encode(meta, request, &mut bytes);
    bytes.into()
}

impl Intake<'_, '_> {
    /// Handles requests in order while there is room. Returns the payloads to read if it got stuck.
    pub(super) fn requests(&mut self, inbox: &Inbox) -> Vec<Place> {
        for queued in &inbox.queue {
            if self.out.intake_room == 0 {
                break;
            }
            if let Err(NeedsPayload) = self.request(queued) {
                let rest = inbox.queue.range(self.draft.requests..);
                let known = |it: &Queued| !matches!(it.action, Action::Peek);
                return self.wanted(rest.filter_map(|it| Some((it.named?, known(it)))));
            }
            self.draft.requests += 1;
            self.out.intake_room = self.out.intake_room.saturating_sub(queued.bytes());
        }
        Vec::new()
    }

    /// The same for the announcements that the draft's clearance allows.
    pub(super) fn announcements(&mut self, relay: &Relay) -> Vec<Place> {
        let heard = self.draft.clearance.heard;
        let cleared = || relay.unapplied().take_while(|(offset, _)| *offset < heard).map(|it| it.1);
        // A share of its own: a busy intake must not starve the cancels of other partitions.
        let most = self.store.tuning.batch_bytes.div_ceil(ANNOUNCEMENT_BYTES);
        for announcement in cleared().take(most) {
            if let Err(NeedsPayload) = self.amend(announcement, None) {
                let rest = cleared().take(most).skip(self.draft.announcements);
                return self.wanted(rest.map(|it| ((it.hash, it.op), false)));
            }
            self.draft.announcements += 1;
        }
        Vec::new()
    }

    /// Looks ahead, so that one read serves many requests. The first is the one that got stuck.
    fn wanted(&self, ahead: impl Iterator<Item = ((NameHash, Op), bool)>) -> Vec<Place> {
        let mut room = self.store.tuning.batch_bytes;
        let mut wanted = Vec::new();
        for ((hash, op), id_is_known) in ahead {
            if room == 0 {
                break;
            }
            // A request needs both at once.
            for holder in [self.leftover_ended_by(hash, op), self.draft.holder(self.store, hash)] {
                let Some(Holder::Stored(place)) = holder else { continue };
                let entry = self.store.entry(place);
                if self.needs_payload(&entry.message, op, id_is_known) {
                    room = room.saturating_sub(entry.payload_bytes as usize);
                    wanted.push(place);
                }
            }
        }
        wanted
    }

    fn request(&mut self, queued: &Queued) -> Result<(), NeedsPayload> {
        let (config, partition) = (self.out.config, self.partition);
        let serial = Serial(self.store.header.serial_base + queued.offset.0);
        let version = Version { appended: queued.timestamp, partition, serial };
        let announcement = queued.named.map(|(hash, op)| Announcement { hash, op, version });
        if let Action::Peek = queued.action {
            return announcement.map_or(Ok(()), |it| self.amend(&it, None).map(drop));
        }
        // The commonest request needs no look inside.
        let plain = announcement.is_none() && !config.events.cover(false);
        let inside = (!plain).then(|| open(&queued.payload));
        let id = inside.as_ref().and_then(|payload| payload.meta.id);
        let matched = announcement.map_or(Ok(false), |it| self.amend(&it, id))?;
        self.draft.announced.extend(announcement);

        match &queued.action {
            Action::File { target, due, series } => {
                let name = announcement.map(|it| Name { hash: it.hash, born: queued.timestamp });
                let traits = Traits::default().with(Traits::SERIES, *series);
                let message = Message { serial, due: *due, target: 0, traits, name };
                let message = queued_at(message, *due, queued.timestamp, self.out.now);
                self.draft.file(message, target, queued.payload.clone());
                self.out.batch.tally.scheduled += 1;
                if let Some(payload) = &inside {
                    let about = Subject::of(config, partition, &payload.meta, target);
                    self.out.report(EventKind::Scheduled, &about, None);
                }
            }
            Action::Amend { target } if !matched => {
                let source = source_of(config, partition, &open(&queued.payload).meta);
                let about = Subject { source, id, target: target.as_deref(), due: None };
                self.out.report(EventKind::Unmatched, &about, None);
            }
            Action::Refuse(refusal) => {
                let payload = open(&queued.payload);
                let about = Subject {
                    source: source_of(config, partition, &payload.meta),
                    id: refusal.id.as_deref(),
                    target: refusal.target.as_deref(),
                    due: refusal.due,
                };
                self.out.dead_letter(&payload, &about, refusal.reason, &refusal.detail);
                self.out.intake_room = self.out.intake_room.saturating_sub(refusal.detail.len());
            }
            Action::Amend { .. } | Action::Peek => {}
        }
        Ok(())
    }

    /// Most cancels can be reported from what is in memory, and so cost no read.
    fn needs_payload(&self, message: &Message, op: Op, id_is_known: bool) -> bool {
        let known = id_is_known
            && !message.traits.has(Traits::OVERDUE)
            && message.serial.0 >= self.store.header.serial_base;
        matches!(op, Op::Reschedule(_) | Op::CancelDue(_))
            || message.traits.has(Traits::SERIES)
            || (self.out.config.events.cover(true) && !known)
    }

    fn leftover_ended_by(&self, hash: NameHash, op: Op) -> Option<Holder> {
        let leftover = self.draft.holder(self.store, series::shadow(hash));
        leftover.filter(|_| !matches!(op, Op::Reschedule(_)))
    }

    /// Applies a named request to what has its name. Returns whether anything did.
    fn amend(&mut self, request: &Announcement, id: Option<&[u8]>) -> Result<bool, NeedsPayload> {
        // Nothing changes until both are in hand, since a request that gets stuck starts again.
        let leftover = self.fetch(self.leftover_ended_by(request.hash, request.op), request, id)?;
        let current = self.fetch(self.draft.holder(self.store, request.hash), request, id)?;
        let mut matched = false;
        for held in [leftover, current].into_iter().flatten() {
            matched |= self.apply(request, id, held);
        }
        Ok(matched)
    }

    /// The holder's message, unless the request is too early to concern it.
    fn fetch(
        &self,
        holder: Option<Holder>,
        request: &Announcement,
        id: Option<&[u8]>,
    ) -> Result<Option<Held>, NeedsPayload> {
        let Some(holder) = holder else { return Ok(None) };
        let (message, target, mut bytes) = self.draft.look_at(self.store, holder);
        let appended = message.name.expect("a holder is named").born;
        let born = Version { appended, partition: self.partition, serial: message.serial };
        let later = request.version.is_after(born);
        if !later && !matches!(request.op, Op::CancelDue(_)) {
            return Ok(None);
        }
        if let Holder::Stored(place) = holder
            && self.needs_payload(&message, request.op, id.is_some())
        {
            bytes = Some(self.loaded.get(&place).ok_or(NeedsPayload)?.clone());
        }
        Ok(Some(Held { holder, message, target, bytes, later }))
    }

    fn apply(&mut self, request: &Announcement, id: Option<&[u8]>, held: Held) -> bool {
        let Announcement { hash, op, version } = *request;
        let Held { holder, message, target, bytes, later } = held;
        let name = message.name.expect("a holder is named");
        let payload = bytes.as_deref().map(open);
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

        let outcome = match (op, &payload) {
            (Op::CancelDue(due), _) if !later && meta.due != due => return false,
            // A registration from before the leftover was due fires that occurrence itself.
            (Op::ScheduleSeries, _) if name.hash != hash && meta.due <= version.appended => {
                return false;
            }
            (Op::Reschedule(due), Some(payload)) => {
                if meta.moved.is_none_or(|moved| version.is_after(moved)) {
                    self.reschedule(holder, (message, &target), payload, due, version);
                    self.draft.outcomes.push((hash, EventKind::Rescheduled));
                }
                return true;
            }
            (Op::ScheduleSeries, Some(payload))
                if meta.recurrence.is_some()
                    && meta.due <= version.appended
                    && self.draft.holder(self.store, series::shadow(hash)).is_none() =>
            {
                self.leave_over(holder, (message, &target), payload, version);
                return true;
            }
            (Op::Schedule | Op::ScheduleSeries, _) => {
                self.out.batch.tally.replaced += 1;
                EventKind::Replaced
            }
            _ => {
                self.out.batch.tally.cancelled += 1;
                EventKind::Cancelled
            }
        };
        self.draft.remove_named(holder, &message);
        self.draft.outcomes.push((hash, outcome));
        if name.hash != hash {
            self.draft.outcomes.push((name.hash, outcome));
        }
        let about = Subject::of(self.out.config, self.partition, meta, &target);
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
        self.out.batch.tally.rescheduled += 1;
        let about = Subject::of(self.out.config, self.partition, &meta, target);
        self.out.report(EventKind::Rescheduled, &about, None);
    }

    /// A series that is registered again begins after that moment. An occurrence that was due by
    /// then would be lost between the two, so it stays as the name's leftover.
    fn leave_over(
        &mut self,
        holder: Holder,
        (message, target): (Message, &Arc<str>),
        payload: &Payload<'_>,
        replaced_by: Version,
    ) {
        let meta = Meta { moved: Some(replaced_by), ..payload.meta.clone() };
        let bytes = encode(&meta, payload.request());
        self.out.intake_room = self.out.intake_room.saturating_sub(bytes.len());
        if let Holder::Stored(place) = holder {
            self.draft.requeued.insert(place);
        }
        self.draft.remove_named(holder, &message);
        let name = message.name.map(|name| Name { hash: series::shadow(name.hash), ..name });
        let traits = message.traits.with(Traits::REPLACED, true);
        self.draft.file(Message { name, traits, ..message }, target, bytes);
    }
}
