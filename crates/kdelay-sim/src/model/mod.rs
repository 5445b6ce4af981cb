//! The promises, as a table of pending messages that follows what consumers can see.
//!
//! It does not predict races. Every change must be *justified* by some request, and no delivery
//! may *overlook* a request that the promises say has won. Frames are consulted only for the
//! intake position and for the changes that leave no other trace.
//!
//! Invariant: it shares no code with the engine.

mod conditions;
mod endings;
mod frames;
mod ledger;
mod message;
mod names;
mod punctuality;
mod queries;
mod repeats;
mod timeliness;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kdelay_engine::{Config, Delivery, Events};
use kdelay_protocol::{Dialect, Misfire, Reason};
use kdelay_slotlog::Frame;

use self::conditions::Ending;
pub(crate) use self::message::Origin;
use self::message::{Message, Name, Sent};
use self::repeats::Repeats;
use self::timeliness::Timeliness;
use crate::commit::Commit;
use crate::coverage::{Coverage, Seen};
use crate::request::{Kind, LADDER, Request, Selection};
use crate::runtime::clock::START;
use crate::setup::Setup;
use crate::targets::{Health, target};

/// About the most that is stored for a conditional request, beyond its record.
const CONDITION_BYTES: usize = 250;

#[derive(Default)]
pub(crate) struct Ledger {
    /// The requests that have been delivered or dead-lettered, with the occurrence.
    ended: BTreeSet<(Origin, Option<String>)>,
    /// A transaction was torn, after which messages may repeat.
    pub torn: bool,
}

pub(crate) struct Model {
    config: Config,
    most_pending: u64,
    sent: BTreeMap<Origin, Rc<Sent>>,
    by_name: BTreeMap<Name, Vec<Rc<Sent>>>,
    /// Those by tag or filter.
    cancels: Vec<Rc<Sent>>,
    endings: BTreeMap<Name, Vec<Ending>>,
    /// Conditional requests that are dropped, that ever were, and that the commit in hand reports.
    dropped: BTreeSet<Origin>,
    has_lost: BTreeSet<Origin>,
    conditional_events: BTreeSet<Origin>,
    /// By partition, the numbers of the cancels that are in force.
    in_force: BTreeMap<i32, BTreeSet<u64>>,
    /// What is stored and never delivered.
    internal: BTreeSet<Origin>,
    /// Some request has used what the first release lacks.
    uses_new_features: bool,
    /// Some intake has been paused, and conditional requests then count only once taken in.
    pub has_peeked: bool,
    positions: BTreeMap<i32, u64>,
    /// When each named request was committed, and the latest clock then.
    taken: BTreeMap<Origin, (u64, u64)>,
    pending: BTreeMap<Origin, Message>,
    /// The registration that fired each occurrence.
    fired: BTreeMap<(Name, u64), Rc<Sent>>,
    /// Refused requests whose dead letter is owed by the commit in hand.
    refused: BTreeSet<Origin>,
    /// How many commits there have been, and when the last was.
    commits: u64,
    committed_at: u64,
    timeliness: Timeliness,
    pub ledger: Ledger,
    repeats: Repeats,
    /// Whether it can follow every change. Otherwise only the ledger checks.
    pub is_exact: bool,
    /// The limits and the redirects that have ever been set.
    pub limits: BTreeSet<&'static str>,
    pub redirects: BTreeSet<(&'static str, &'static str)>,
    /// When each delivery to a limited target was sealed.
    pub limited: BTreeMap<&'static str, Vec<u64>>,
    /// How many messages have been taken in.
    pub scheduled: u64,
    /// Deliveries that took a step of a ladder, for their consumer to send again.
    pub retries: Vec<Request>,
    /// Since when each target has been paused.
    pub paused: BTreeMap<&'static str, u64>,
    /// When each target was last resumed.
    pub resumed: BTreeMap<&'static str, u64>,
    /// Each spell of the flaky target, with its beginning.
    pub flaky: Vec<(u64, Health)>,
    /// The most that any node's clock may have shown.
    pub latest_clock: u64,
}

impl Model {
    pub(crate) fn new(setup: &Setup) -> Self {
        let share = |most: u64| most.div_ceil(setup.partitions as u64);
        Self {
            config: setup.config.clone(),
            most_pending: setup.config.max_pending.map_or(u64::MAX, share),
            sent: BTreeMap::new(),
            by_name: BTreeMap::new(),
            cancels: Vec::new(),
            endings: BTreeMap::new(),
            dropped: BTreeSet::new(),
            has_lost: BTreeSet::new(),
            conditional_events: BTreeSet::new(),
            in_force: BTreeMap::new(),
            internal: BTreeSet::new(),
            uses_new_features: false,
            has_peeked: false,
            positions: BTreeMap::new(),
            taken: BTreeMap::new(),
            pending: BTreeMap::new(),
            fired: BTreeMap::new(),
            refused: BTreeSet::new(),
            commits: 0,
            committed_at: 0,
            timeliness: Timeliness::default(),
            ledger: Ledger::default(),
            repeats: Repeats::default(),
            is_exact: setup.config.events != Events::Off
                && setup.config.delivery == Delivery::ExactlyOnce
                && setup.config.rules.dialect == Dialect::Kdelay,
            limits: BTreeSet::new(),
            redirects: BTreeSet::new(),
            limited: BTreeMap::new(),
            scheduled: 0,
            retries: Vec::new(),
            paused: BTreeMap::new(),
            resumed: BTreeMap::new(),
            flaky: Vec::new(),
            latest_clock: START,
        }
    }

    pub(crate) fn appended(
        &mut self,
        origin: Origin,
        timestamp: u64,
        request: Request,
        bytes: usize,
    ) {
        let too_large = bytes > self.config.max_request_bytes;
        let refusal = if too_large || request.kind == Kind::Invalid {
            Some(Reason::InvalidRequest)
        } else if request.kind == Kind::Retry(LADDER.len()) {
            Some(Reason::RetriesExhausted)
        } else {
            (request.target == target::FORBIDDEN).then_some(Reason::TargetForbidden)
        };
        self.uses_new_features |= !request.suits_the_first_release();
        let latest_clock = self.latest_clock.max(timestamp);
        let mut sent = Sent { request, origin, timestamp, latest_clock, refusal, bytes };
        if !too_large && sent.request.end.is_some_and(|end| Some(end) < sent.first_due()) {
            sent.refusal = Some(Reason::InvalidRequest);
        }
        let (refusal, sent) = (sent.refusal, Rc::new(sent));
        if matches!(sent.request.kind, Kind::CancelTag { .. } | Kind::CancelFilter(_)) {
            self.cancels.push(Rc::clone(&sent));
        }
        if let Some(name) = sent.name().filter(|_| refusal.is_none()) {
            self.by_name.entry(name).or_default().push(Rc::clone(&sent));
        }
        self.sent.insert(origin, sent);
    }

    /// Some request that has been sent, as a filter would name it.
    pub(crate) fn source(&self, draw: usize) -> Option<Selection> {
        let sent = self.sent.values().nth(draw.checked_rem(self.sent.len())?)?;
        Some(Selection::Source(sent.origin.0, sent.origin.1, sent.timestamp))
    }

    /// Its producer's transaction aborted.
    pub(crate) fn withdrawn(&mut self, origin: Origin) {
        self.cancels.retain(|sent| sent.origin != origin);
        let name = self.sent.remove(&origin).and_then(|sent| sent.name());
        if let Some(namesakes) = name.and_then(|name| self.by_name.get_mut(&name)) {
            namesakes.retain(|sent| sent.origin != origin);
        }
    }

    fn shard(&self, partition: i32) -> impl Iterator<Item = &Message> {
        let all =
            self.pending.range((partition, 0)..(partition + 1, 0)).map(|(_, message)| message);
        all.filter(|message| !message.is_waiting)
    }

    pub(crate) fn check_pending(&self, when: &str, partition: i32, found: u64) {
        let internal = self.internal.range((partition, 0)..(partition + 1, 0));
        let expected = (self.shard(partition).count() + internal.count()) as u64;
        check!("pending", found == expected, "{when}: {partition} has {found}, not {expected}");
    }

    /// The size of a partition's pending requests, and their number.
    pub(crate) fn live(&self, partition: i32) -> (usize, usize) {
        let options = |it: &Sent| if it.request.is_conditional() { CONDITION_BYTES } else { 0 };
        let sizes =
            self.shard(partition).map(|message| message.sent.bytes + options(&message.sent));
        sizes.fold((0, 0), |(bytes, count), size| (bytes + size, count + 1))
    }

    /// A message that is due before `horizon`, or a request that has not been committed.
    pub(crate) fn unfinished(&self, horizon: u64) -> Option<String> {
        let unread = self.positions.iter().find_map(|(&partition, &position)| {
            self.sent.range((partition, position)..(partition + 1, 0)).next()
        });
        let pending =
            || self.pending.values().find(|message| self.is_exact && message.due < horizon);
        let describe = |sent: &Sent| format!("{} {:?}", sent.source(), sent.request.target);
        (unread.map(|(_, sent)| format!("request {} is unread", describe(sent))))
            .or_else(|| {
                pending()
                    .map(|it| format!("message {} is pending, due {}", describe(&it.sent), it.due))
            })
            .or_else(|| {
                self.internal
                    .first()
                    .filter(|_| self.is_exact)
                    .map(|it| format!("{it:?} is still stored"))
            })
            .or_else(|| {
                self.unended(horizon).map(|sent| format!("{} has not ended", describe(sent)))
            })
    }

    /// Whether some partition is near its share of `--max-pending`, where its intake may pause.
    pub(crate) fn is_near_cap(&self, partitions: usize) -> bool {
        let Some(share) = self.config.max_pending.map(|it| it / partitions as u64) else {
            return false;
        };
        self.positions.iter().any(|(&partition, &position)| {
            let unread =
                self.sent.range((partition, position)..(partition + 1, 0)).take(share as usize);
            (self.shard(partition).count() + unread.count()) as u64 >= share - share / 5
        })
    }

    fn has_events(&self, sent: &Sent) -> bool {
        self.config.events == Events::All
            || (sent.request.id.is_some() && sent.bytes <= self.config.max_request_bytes)
    }

    pub(crate) fn check_commit(&mut self, commit: &Commit, coverage: &mut Coverage) {
        (self.commits, self.committed_at) = (self.commits + 1, commit.now);
        self.is_exact &= !commit.torn;
        self.check_ledger(commit);
        if self.config.delivery == Delivery::AtLeastOnce {
            self.check_logged(commit);
        }
        if !self.is_exact {
            let positions = commit
                .frames
                .iter()
                .map(|(partition, it)| (*partition, it.header.intake_position.0));
            return self.positions.extend(positions);
        }
        let framed = commit.frames.iter().map(|(partition, _)| partition);
        check!("lost", framed.eq(commit.pending.keys()), "offsets and frames do not go together");
        let mut taken = Vec::new();
        for (partition, frame) in &commit.frames {
            taken.extend(self.take_in(*partition, frame, commit));
        }
        self.check_name_events(&taken, commit, coverage);
        for (partition, frame) in &commit.frames {
            self.follow_silent_changes(*partition, frame, commit, coverage);
        }
        self.check_outputs(commit, coverage);
        check!("lost", self.refused.is_empty(), "no dead letter for {:?}", self.refused);

        for (partition, frame) in &commit.frames {
            self.follow_options(*partition, frame, commit, coverage);
        }

        let inserted = taken.iter().filter(|it| it.refusal.is_none() && it.first_due().is_some());
        self.scheduled += inserted.clone().filter(|it| !it.request.is_conditional()).count() as u64;
        for partition in BTreeSet::from_iter(inserted.map(|sent| sent.origin.0)) {
            // A request that had lost starts again whatever the cap.
            let pending =
                self.shard(partition).filter(|it| !self.has_lost.contains(&it.sent.origin));
            let pending = pending.count() as u64;
            check!("cap", pending <= self.most_pending, "{partition} holds {pending} messages");
        }
        for (partition, frame) in &commit.frames {
            self.check_pending("commit", *partition, commit.pending[partition]);
            self.timeliness.check_announcements_move(*partition, frame, commit);
        }
    }

    /// Inserts the requests that the frame's intake position has passed, and returns them.
    fn take_in(&mut self, partition: i32, frame: &Frame, commit: &Commit) -> Vec<Rc<Sent>> {
        let until = frame.header.intake_position.0;
        let from = self.positions.insert(partition, until).unwrap_or(0);
        check!("twice", from <= until, "partition {partition} went back from {from} to {until}");
        let range = self.sent.range((partition, from)..(partition, until));
        let taken: Vec<_> = range.map(|(_, sent)| Rc::clone(sent)).collect();
        taken
            .first()
            .into_iter()
            .for_each(|first| self.timeliness.check_intake_moves(first, commit));
        for sent in &taken {
            if sent.request.id.is_some() {
                self.taken.insert(sent.origin, (commit.now, self.latest_clock));
            }
            if sent.refusal.is_some() {
                self.refused.insert(sent.origin);
            } else if let Some(due) = sent.first_due().filter(|_| !sent.request.is_conditional()) {
                self.insert(Message::new(sent, due), commit);
            }
        }
        taken
    }

    fn insert(&mut self, message: Message, commit: &Commit) {
        let (queued_at, inserted) = (message.due.max(commit.seal.wall), (commit.now, self.commits));
        self.pending.insert(message.sent.origin, Message { queued_at, inserted, ..message });
    }

    /// Ends a message, or moves its series on. `delivered` is `None` for a skipped occurrence.
    fn end(
        &mut self,
        message: Message,
        delivered: Option<bool>,
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        self.timeliness.queue_moved(&message.sent, commit.now);
        let Kind::Series { every_ms, times, misfire, .. } = message.sent.request.kind else {
            return self.note_ending(&message, (true, delivered == Some(true)), commit);
        };
        let occurrence = message.occurrence + u64::from(delivered.is_some());
        let all = misfire == Misfire::All;
        let after = if all { 0 } else { message.due.max(commit.seal.wall) };
        let due = message.sent.next_after(after.max(message.planned), every_ms);
        let goes_on = message.replaced_at.is_none_or(|replaced_at| all && due <= replaced_at);
        let is_over = message.sent.request.end.is_some_and(|end| due > end);
        coverage.add(Seen::SeriesEnded, is_over.into());
        if goes_on && !is_over && times.is_none_or(|times| occurrence <= times) {
            self.insert(Message { due, planned: due, occurrence, ..message }, commit);
        } else {
            self.note_ending(&message, (true, true), commit);
        }
    }
}
