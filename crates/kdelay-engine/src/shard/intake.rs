//! Turns waiting requests and announcements into a draft, as far as there is room.
//!
//! Invariant: each of the two is handled in order, and neither waits for the other's payloads.

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use kdelay_protocol::{EventKind, Record, UnixMillis};
use kdelay_slotlog::{Announcement, Message, Meta, Name, Payload, Serial, Traits, Version};

use super::amend::NeedsPayload;
use super::draft::{Draft, Holder, open};
use super::gate::OUTAGE_MS;
use super::inbox::{Action, Inbox, Queued};
use super::leftovers::Leftovers;
use super::outputs::{Assembly, Subject, source_of};
use super::relay::Relay;
use super::series;
use crate::clock::Now;
use crate::store::{Place, Store};

/// Keeps a notice well within the size of one record.
pub(super) const ANNOUNCEMENTS_PER_NOTICE: usize = 8_192;
/// What handling an announcement counts for against the batch's limit.
const ANNOUNCEMENT_BYTES: usize = 64;

/// The payloads that the next requests, or the next announcements, need to take effect.
#[derive(Default)]
pub(super) struct Loaded {
    pub payloads: HashMap<Place, Bytes>,
    pub reading: bool,
}

pub(super) struct Intake<'a, 'b> {
    pub partition: i32,
    pub store: &'a Store,
    pub leftovers: &'a Leftovers,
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
                return self.wanted(rest.filter_map(|it| Some((self.announce(it)?, known(it)))));
            }
            if queued.offset >= inbox.announced {
                self.draft.announced.extend(self.announce(queued));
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
                return self.wanted(rest.map(|it| (*it, false)));
            }
            self.draft.announcements += 1;
        }
        Vec::new()
    }

    /// Looks ahead, so that one read serves many requests. The first is the one that got stuck.
    fn wanted(&self, ahead: impl Iterator<Item = (Announcement, bool)>) -> Vec<Place> {
        let (mut wanted, mut names, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for (request, id_is_known) in ahead {
            if names.contains(&request.hash) {
                continue;
            }
            for holder in self.concerned(&request) {
                // A registration may need two at once.
                if bytes >= self.store.tuning.batch_bytes && wanted.len() >= 2 {
                    return wanted;
                }
                let Holder::Stored(place) = holder else { continue };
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

    fn serial(&self, queued: &Queued) -> Serial {
        Serial(self.store.header.serial_base + queued.offset.0)
    }

    fn announce(&self, queued: &Queued) -> Option<Announcement> {
        let ((hash, op), serial) = (queued.named?, self.serial(queued));
        let version = Version { appended: queued.timestamp, partition: self.partition, serial };
        Some(Announcement { hash, op, version })
    }

    /// The due time and payload for a registration that would repeat an occurrence.
    fn carried_on(&self, queued: &Queued) -> Option<(UnixMillis, Bytes)> {
        let Action::File { due, series: true, .. } = queued.action else { return None };
        let holder = self.draft.holder(self.store, queued.named?.0);
        let old = match holder.filter(|_| due <= self.out.now.wall)? {
            // If it is not in hand, the request gets stuck and comes by again.
            Holder::Stored(place) => self.loaded.get(&place)?.clone(),
            fresh => self.draft.look_at(self.store, fresh).2?,
        };
        let new = open(&queued.payload);
        let meta = series::carried_on(&new, &open(&old))?;
        Some((meta.due, encode(&meta, new.request())))
    }

    fn request(&mut self, queued: &Queued) -> Result<(), NeedsPayload> {
        let (config, partition) = (self.out.config, self.partition);
        let (serial, announcement) = (self.serial(queued), self.announce(queued));
        if let Action::Peek = queued.action {
            return announcement.map_or(Ok(()), |it| self.amend(&it, None).map(drop));
        }
        // The commonest request needs no look inside.
        let plain = announcement.is_none() && !config.events.cover(false);
        let inside = (!plain).then(|| open(&queued.payload));
        let id = inside.as_ref().and_then(|payload| payload.meta.id);
        let carried_on = self.carried_on(queued);
        let matched = announcement.map_or(Ok(false), |it| self.amend(&it, id))?;

        match &queued.action {
            Action::File { target, due, series } => {
                let name = announcement.map(|it| Name { hash: it.hash, born: queued.timestamp });
                let traits = Traits::default().with(Traits::SERIES, *series);
                let (due, bytes) = carried_on.unwrap_or_else(|| (*due, queued.payload.clone()));
                let message = Message { serial, due, target: 0, traits, name };
                let message = queued_at(message, due, queued.timestamp, self.out.now);
                self.draft.file(message, target, bytes);
                self.out.batch.counts.scheduled += 1;
                if let Some(payload) = &inside {
                    let about = Subject::of(config, partition, &payload.meta, target);
                    self.out.report(
                        EventKind::Scheduled,
                        &Subject { due: Some(due), ..about },
                        None,
                    );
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
}
