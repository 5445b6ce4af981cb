//! A shard's part in a batch, from the first request to the commit or the abort.
//!
//! Invariant: requests and announcements take effect before deliveries are chosen, and a shard
//! that puts anything into a batch puts a frame into it too.

use std::sync::Arc;

use hashbrown::HashMap;
use kdelay_slotlog::{Frame, FrameHeader, IdsOffset, LogOffset, Notice};

use super::deliver::Courier;
use super::draft::Draft;
use super::intake::{ANNOUNCEMENTS_PER_NOTICE, Intake};
use super::outputs::Assembly;
use super::{Context, Purpose, Shard};
use crate::clock::{Now, Steady};
use crate::command::Command;
use crate::store::Logged;
use crate::targets::Targets;
use crate::throttle::Throttle;

/// How soon a frame follows for a risen floor or a pause, and for a moved cursor alone.
const TIDY_MS: u64 = 250;
const CURSOR_MS: u64 = 5_000;
/// How often lanes that cannot move are tried again, when nothing else happens.
const RETRY_MS: u64 = 20;

impl Shard {
    /// Begins a draft. A trial takes no requests, so that failing costs little.
    pub(crate) fn draft_intake(&mut self, out: &mut Assembly<'_>, cx: &mut Context<'_>) {
        let mut draft = Draft::default();
        draft.clearance = self.gate.cleared;
        if out.trial.is_none() {
            self.draft_requests(&mut draft, out, cx);
            let read_until = self.inbox.read_until(draft.requests);
            draft.read_until = read_until;
            draft.clearance = self.gate.clearance(read_until, self.relay.cursor(0));
            self.draft_announcements(&mut draft, out, cx);
            draft.clearance =
                self.gate.clearance(read_until, self.relay.cursor(draft.announcements));
        }
        self.draft = Some(draft);
    }

    fn draft_requests(&mut self, draft: &mut Draft, out: &mut Assembly<'_>, cx: &mut Context<'_>) {
        // If other shards have taken the room, what has been read is kept for this one's turn.
        if self.for_requests.reading || (out.intake_room == 0 && !self.inbox.queue.is_empty()) {
            return;
        }
        let (partition, store, leftovers) = (self.id.partition, &self.store, &self.leftovers);
        let loaded = &std::mem::take(&mut self.for_requests.payloads);
        let wanted =
            Intake { partition, store, leftovers, loaded, draft, out }.requests(&self.inbox);
        if !wanted.is_empty() {
            self.for_requests.reading = true;
            self.read(wanted.clone(), Purpose::Requests(wanted), cx);
        }
        if draft.requests == self.inbox.queue.len() {
            self.inbox.commit_by = Steady::NEVER;
        }
    }

    fn draft_announcements(
        &mut self,
        draft: &mut Draft,
        out: &mut Assembly<'_>,
        cx: &mut Context<'_>,
    ) {
        if self.for_announcements.reading {
            return;
        }
        if self.matches_nothing() {
            draft.clearance.heard = self.relay.next;
        }
        let (partition, store, leftovers) = (self.id.partition, &self.store, &self.leftovers);
        let loaded = &std::mem::take(&mut self.for_announcements.payloads);
        let mut intake = Intake { partition, store, leftovers, loaded, draft, out };
        let wanted = intake.announcements(&self.relay);
        if !wanted.is_empty() {
            self.for_announcements.reading = true;
            self.read(wanted.clone(), Purpose::Announcements(wanted), cx);
        }
    }

    /// Gives each lane up to `share` bytes of the batch.
    pub(crate) fn draft_deliveries(
        &mut self,
        share: usize,
        out: &mut Assembly<'_>,
        targets: &Targets,
        throttle: &Throttle,
    ) {
        let (now, horizon) = (out.now, self.timers.horizon(&self.store));
        let awaits_pauses = self.awaits_pauses(now);
        let Some(draft) = self.draft.as_mut().filter(|_| !awaits_pauses) else { return };
        let mut lanes: Vec<_> = self.lanes.iter_mut().filter(|it| it.1.ready().is_some()).collect();
        // A large odd step, so that even among thousands every lane is soon first.
        let first = out.turn.wrapping_mul(7_919) % lanes.len().max(1);
        lanes.rotate_left(first);
        for (topic, lane) in lanes {
            let Some(target) = targets.get(topic).filter(|_| !self.relay.is_paused(topic)) else {
                continue;
            };
            let Some(facts) = target.facts(now) else { continue };
            let sent = out.sent.get(topic).copied().unwrap_or(0);
            let quota = target.quota(out.trial).saturating_sub(sent);
            let permits = quota.min(throttle.permits(topic, now.wall));
            let (partition, store, rejected) = (self.id.partition, &self.store, &self.rejected);
            let mut courier =
                Courier { partition, store, horizon, rejected, draft, out, topic, target, facts };
            throttle.spend(topic, courier.serve(lane, share, permits));
        }
    }

    /// Puts the frame into the batch, or drops the draft if there is nothing to commit.
    pub(crate) fn finish_draft(&mut self, out: &mut Assembly<'_>, targets: &mut Targets) {
        let Some(mut draft) = self.draft.take() else { return };
        if let Some(cause) = &draft.unreadable {
            self.halt_for_payload(cause);
        }
        let (now, ordinary) = (out.now, out.trial.is_none());
        (self.tried_at, self.retry_at, self.wake) = (now.wall, now.steady + RETRY_MS, now.steady);
        if ordinary {
            self.draft_snapshot(&mut draft, now);
        }
        let header = self.next_header(&draft);
        let announced = self.inbox.announced.max(draft.read_until);
        let moved_on = header.intake_position != self.store.header.intake_position
            || announced > self.inbox.announced;
        let tidy = self.tidy_at() <= now.steady;
        if !(draft.changes_messages() || ordinary && (moved_on || tidy)) {
            self.inbox.consume(draft.requests);
            self.relay.consume(draft.announcements);
            return;
        }

        let chunks = draft.announced.chunks(ANNOUNCEMENTS_PER_NOTICE);
        out.batch.notices.extend(chunks.map(|chunk| Notice::Requests(chunk.to_vec())));
        if announced > header.intake_position {
            out.batch.announced.insert(self.id.partition, announced);
        }
        let pauses = self.relay.pauses.clone();
        if self.should_restate() && now.steady >= self.restate_from {
            self.restate_from = now.steady + CURSOR_MS;
            let (as_of, targets) = (self.relay.pauses_next, pauses.targets.clone());
            out.batch.notices.push(Notice::Restatement { as_of, targets });
        }
        draft.targets.iter().for_each(|target| targets.introduce(target, now));
        out.batch.frames.push((self.id.partition, Frame { header, pauses, ..draft.take_frame() }));
        self.draft = Some(draft);
    }

    /// Copies forward those of the waiting piece that are pending, and that the draft leaves so.
    fn draft_snapshot(&mut self, draft: &mut Draft, now: Now) {
        let Some(piece) = self.upkeep.snapshot_piece() else { return };
        let pending = piece.iter().filter(|(place, _)| self.store.holds(*place));
        let mut copies: HashMap<_, _> = pending.map(|(place, payload)| (*place, payload)).collect();
        draft.outdated.iter().for_each(|place| _ = copies.remove(place));
        if copies.is_empty() {
            drop(copies);
            return self.upkeep.piece_done(now);
        }
        for (place, payload) in piece.iter().filter(|(place, _)| copies.contains_key(place)) {
            draft.copy(&self.store, *place, payload.clone());
        }
        draft.snapshots = true;
    }

    fn next_header(&self, draft: &Draft) -> FrameHeader {
        let last = self.store.header;
        FrameHeader {
            sequence: last.sequence + 1,
            intake_position: self.inbox.position(draft.requests),
            ids_cursor: self.durable_cursor(draft.announcements),
            trim_offset: self.trim_offset(),
            ..last
        }
    }

    /// While intake is paused, announcements may concern messages that are still to be taken in.
    fn durable_cursor(&self, handled: usize) -> IdsOffset {
        let peeking = self.inbox.peeking_from.is_some();
        if peeking { self.store.header.ids_cursor } else { self.relay.cursor(handled) }
    }

    /// As of the last commit, so it holds whether or not the next one happens.
    fn trim_offset(&self) -> LogOffset {
        let nothing_below = (self.store.pending() == 0).then_some(self.upkeep.rescue_below);
        self.store
            .segments
            .trim_offset()
            .max(self.store.header.trim_offset)
            .max(nothing_below.unwrap_or_default())
    }

    /// One shard does it for all.
    fn should_restate(&self) -> bool {
        let pauses = &self.relay.pauses;
        self.id.partition == 0
            && !pauses.targets.is_empty()
            && self.relay.pauses_next.0.saturating_sub(pauses.anchor.0)
                > self.store.tuning.pause_repeat_offsets
    }

    /// When a frame is called for even if no message changes.
    pub(super) fn tidy_at(&self) -> Steady {
        let header = &self.store.header;
        let Some(framed_at) = self.framed_at.filter(|_| !self.frame_requested) else {
            return Steady::default();
        };
        if self.trim_offset() > header.trim_offset || self.relay.pauses != self.store.pauses {
            framed_at + TIDY_MS
        } else if self.durable_cursor(0) != header.ids_cursor {
            framed_at + CURSOR_MS
        } else {
            Steady::NEVER
        }
    }

    pub(crate) fn committed(&mut self, frame: Frame, logged: Logged, cx: &mut Context<'_>) {
        let Some(draft) = self.draft.take() else { return };
        let (now, trim_offset, queued) = (cx.now, frame.header.trim_offset, self.inbox.bytes);
        self.leftovers.apply(&frame, &draft.outdated, &self.store);
        self.store.apply(frame, logged, &draft.outdated, now.wall, |_, _| {});
        self.send_changes(cx);
        self.inbox.consume(draft.requests);
        self.relay.consume(draft.announcements);
        self.inbox.announced = self.inbox.announced.max(draft.read_until);
        self.upkeep.intake_bytes = queued - self.inbox.bytes;
        if draft.snapshots {
            self.upkeep.piece_done(now);
        }
        if trim_offset > self.trimmed {
            self.trimmed = trim_offset;
            cx.commands.push(Command::Trim(self.id.partition, trim_offset));
        }
        self.rejected.retain(|&place, _| self.store.holds(place));
        self.tell_watchers(&draft.outcomes, cx);
        (self.framed_at, self.frame_requested, self.unsaved) = (Some(now.steady), false, true);
    }

    /// `rejected` are targets that had one record in the batch and refused it.
    pub(crate) fn aborted(&mut self, rejected: &[(&Arc<str>, &String)], now: Now) {
        let Some(draft) = self.draft.take() else { return };
        for (topic, items) in draft.taken {
            let lane = self.lanes.entry(topic).or_default();
            items.into_iter().for_each(|item| lane.backlog.push(item));
        }
        for (topic, place) in draft.last_delivered {
            if let Some((_, said)) = rejected.iter().find(|(refusing, _)| **refusing == topic) {
                self.rejected.insert(place, (*said).clone());
            }
        }
        self.inbox.commit_by = now.steady;
    }
}
