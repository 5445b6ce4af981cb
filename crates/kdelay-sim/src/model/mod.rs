//! The promises, as a table of pending messages that follows what consumers can see.
//!
//! It does not predict races. Every change must be *justified* by some request, and no delivery
//! may *overlook* a request that the promises say has won. Frames are consulted only for the
//! intake position and for the two changes that leave no other trace: a skipped occurrence, and
//! a superseded one.
//!
//! Invariant: it shares no code with the engine.

mod endings;
mod ledger;
mod message;
mod names;
mod punctuality;
mod queries;
mod timeliness;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kdelay_engine::{Config, Events};
use kdelay_protocol::{Dialect, Misfire, Reason};
use kdelay_slotlog::{Flags, Frame, Payload};

pub(crate) use self::message::Origin;
use self::message::{Message, Name, Sent, origin_of};
use self::timeliness::Timeliness;
use crate::commit::Commit;
use crate::coverage::{Coverage, Seen};
use crate::request::{Kind, LADDER, Request};
use crate::runtime::clock::START;
use crate::setup::Setup;
use crate::targets::{Health, target};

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
    /// Whether it can follow every change. Otherwise only the ledger checks.
    pub is_exact: bool,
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
            positions: BTreeMap::new(),
            taken: BTreeMap::new(),
            pending: BTreeMap::new(),
            fired: BTreeMap::new(),
            refused: BTreeSet::new(),
            commits: 0,
            committed_at: 0,
            timeliness: Timeliness::default(),
            ledger: Ledger::default(),
            is_exact: setup.config.events != Events::Off
                && setup.config.rules.dialect == Dialect::Kdelay,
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
        let latest_clock = self.latest_clock.max(timestamp);
        let sent = Rc::new(Sent { request, origin, timestamp, latest_clock, refusal, bytes });
        if let Some(name) = sent.name().filter(|_| refusal.is_none()) {
            self.by_name.entry(name).or_default().push(Rc::clone(&sent));
        }
        self.sent.insert(origin, sent);
    }

    /// Its producer's transaction aborted.
    pub(crate) fn withdrawn(&mut self, origin: Origin) {
        let name = self.sent.remove(&origin).and_then(|sent| sent.name());
        if let Some(namesakes) = name.and_then(|name| self.by_name.get_mut(&name)) {
            namesakes.retain(|sent| sent.origin != origin);
        }
    }

    fn shard(&self, partition: i32) -> impl Iterator<Item = &Message> {
        self.pending.range((partition, 0)..(partition + 1, 0)).map(|(_, message)| message)
    }

    pub(crate) fn check_pending(&self, when: &str, partition: i32, found: u64) {
        let expected = self.shard(partition).count() as u64;
        check!("pending", found == expected, "{when}: {partition} has {found}, not {expected}");
    }

    /// The size of a partition's pending requests, and their number.
    pub(crate) fn live(&self, partition: i32) -> (usize, usize) {
        let sizes = self.shard(partition).map(|message| message.sent.bytes);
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

        let inserted = taken.iter().filter(|it| it.refusal.is_none() && it.first_due().is_some());
        let partitions: Vec<_> = inserted.map(|sent| sent.origin.0).collect();
        self.scheduled += partitions.len() as u64;
        for partition in BTreeSet::from_iter(partitions) {
            let pending = self.shard(partition).count() as u64;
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
            } else if let Some(due) = sent.first_due() {
                let message = Message {
                    sent: Rc::clone(sent),
                    due,
                    queued_at: due,
                    inserted: (0, 0),
                    moved: None,
                    occurrence: 1,
                    planned: due,
                    replaced_at: None,
                };
                self.insert(message, commit);
            }
        }
        taken
    }

    fn insert(&mut self, message: Message, commit: &Commit) {
        let (queued_at, inserted) = (message.due.max(commit.seal.wall), (commit.now, self.commits));
        self.pending.insert(message.sent.origin, Message { queued_at, inserted, ..message });
    }

    fn follow_silent_changes(
        &mut self,
        partition: i32,
        frame: &Frame,
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        let mut explained: BTreeSet<Origin> = (commit.outputs.iter())
            .filter_map(|output| output.record.header("delayed-source"))
            .chain(commit.events.iter().map(|event| event.source.as_str()))
            .map(origin_of)
            .collect();
        for inserted in frame.inserted.iter().filter(|inserted| !inserted.copy) {
            let origin = (partition, inserted.message.serial.0);
            if !inserted.message.flags.has(Flags::SUPERSEDED) {
                continue;
            }
            let payload = Payload::decode(&inserted.payload).expect("a payload decodes");
            let replaced_at = payload.meta.moved.map(|it| it.appended.0);
            let known = self.pending.get(&origin).and_then(|it| it.replaced_at);
            if known != replaced_at {
                let grew = known.is_some() && known < replaced_at;
                check!("superseded", !grew, "{origin:?} now goes on until {replaced_at:?}");
                self.check_superseded(origin, replaced_at);
                coverage.add(Seen::ShortenedSeries, known.is_some().into());
                coverage.note(Seen::SupersededOccurrence);
                explained.insert(origin);
            }
        }
        for origin in frame.removed.iter().map(|removed| (partition, removed.serial.0)) {
            if !explained.contains(&origin) {
                let message = self.pending.remove(&origin);
                let missed = message.filter(|message| message.is_missed(commit.seal.wall));
                check!("lost", missed.is_some(), "{origin:?} is gone without a trace");
                coverage.note(Seen::SkippedOccurrence);
                missed.into_iter().for_each(|message| self.end(message, false, commit));
            }
        }
    }

    /// Moves a series on, once its pending occurrence has fired or been skipped.
    fn end(&mut self, message: Message, fired: bool, commit: &Commit) {
        self.timeliness.queue_moved(&message.sent, commit.now);
        let Kind::Series { every_ms, times, misfire, .. } = message.sent.request.kind else {
            return;
        };
        let occurrence = message.occurrence + u64::from(fired);
        let all = misfire == Misfire::All;
        let after = if all { 0 } else { message.due.max(commit.seal.wall) };
        let due = message.sent.next_after(after.max(message.planned), every_ms);
        let goes_on = message.replaced_at.is_none_or(|replaced_at| all && due <= replaced_at);
        if goes_on && times.is_none_or(|times| occurrence <= times) {
            self.insert(Message { due, planned: due, occurrence, ..message }, commit);
        }
    }
}
