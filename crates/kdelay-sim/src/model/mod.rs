//! The promises, as a table of pending messages that follows what consumers can see.
//!
//! It does not predict races. Every change must be *justified* by some request, and no delivery
//! may *overlook* a request that the promises say has won. Frames are consulted only for the
//! intake position and for the two changes that leave no other trace: a skipped occurrence, and
//! the leftover of a replaced series.
//!
//! Invariant: it shares no code with the engine.

mod endings;
mod names;
mod queries;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kdelay_engine::{Batch, Config, Events};
use kdelay_protocol::{Event, EventKind, Misfire, Reason, Source};
use kdelay_slotlog::{Frame, Payload, Traits};

pub(crate) use self::queries::Asked;
use crate::coverage::{Coverage, Seen};
use crate::request::{Kind, LADDER, Request};
use crate::setup::{START, Setup};
use crate::topics::{Health, target};
use crate::world::Output;

/// A request that is read later than this was in a backlog.
const BACKLOG_MS: u64 = 150;

/// A request's partition and offset.
pub(crate) type Origin = (i32, u64);
type Name = (&'static str, String);

/// A request on the intake.
#[derive(Debug)]
struct Sent {
    request: Request,
    origin: Origin,
    timestamp: u64,
    /// The most that any clock had shown when it was appended.
    latest_clock: u64,
    refusal: Option<Reason>,
}

impl Sent {
    /// The greatest is the latest.
    fn version(&self) -> (u64, Origin) {
        (self.timestamp, self.origin)
    }

    fn name(&self) -> Option<Name> {
        Some((self.request.target, self.request.id.clone()?))
    }

    fn source(&self) -> String {
        format!("delay/{}/{}@{}", self.origin.0, self.origin.1, self.timestamp)
    }

    fn is_series(&self) -> bool {
        matches!(self.request.kind, Kind::Series { .. })
    }

    fn wants_all(&self) -> bool {
        matches!(self.request.kind, Kind::Series { misfire: Misfire::All, .. })
    }

    fn ends_leftovers(&self) -> bool {
        !self.is_series() && !matches!(self.request.kind, Kind::Reschedule(_))
    }

    /// For a request that makes a message.
    fn first_due(&self) -> Option<u64> {
        match self.request.kind {
            Kind::Once(when) => Some(when.due(self.timestamp)),
            Kind::Series { every_ms, .. } => Some(next_multiple(self.timestamp, every_ms)),
            Kind::Retry(taken) => LADDER.get(taken).map(|step| self.timestamp + step),
            Kind::Cancel | Kind::Reschedule(_) | Kind::Invalid => None,
        }
    }
}

fn next_multiple(after: u64, interval: u64) -> u64 {
    (after / interval + 1) * interval
}

#[derive(Clone, Debug)]
struct Message {
    sent: Rc<Sent>,
    due: u64,
    /// Its due time, or when it was filed if that was later.
    queued_at: u64,
    /// When the commit that last filed it happened, and that commit's number.
    inserted: (u64, u64),
    /// The latest reschedule that took effect: the first and the last that it may have been, since
    /// several may ask for the same time.
    moved: Option<[(u64, Origin); 2]>,
    occurrence: u64,
    planned: u64,
    /// For the leftover of a replaced series, the timestamp of the request that replaced it.
    replaced_at: Option<u64>,
}

impl Message {
    fn source(&self) -> String {
        match self.sent.request.kind {
            Kind::Series { .. } => format!("{}#{}", self.sent.source(), self.occurrence),
            _ => self.sent.source(),
        }
    }

    /// Whether its series wants this occurrence passed over.
    fn is_missed(&self, wall: u64) -> bool {
        let Kind::Series { every_ms, misfire: Misfire::Skip, .. } = self.sent.request.kind else {
            return false;
        };
        wall > self.due + 60_000 || next_multiple(self.due.max(self.planned), every_ms) <= wall
    }
}

/// When a batch was sealed, by the broker's clock and by its worker's.
pub(crate) struct Seal {
    pub now: u64,
    pub wall: u64,
    /// When each shard was adopted, by the worker's clock.
    pub adopted: BTreeMap<i32, u64>,
}

pub(crate) struct Commit<'a> {
    pub now: u64,
    pub seal: &'a Seal,
    pub batch: &'a Batch,
    pub outputs: &'a [Output],
    pub events: &'a [Event],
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
    commits: u64,
    /// When each shard last read a request.
    intake_moved: BTreeMap<i32, u64>,
    /// When a request that had waited in a backlog was last read.
    backlog_until: u64,
    /// When each shard last ended a message for each target.
    lane_moved: BTreeMap<(i32, &'static str), u64>,
    /// When each delivery to the limited target was sealed.
    pub limited: Vec<u64>,
    /// Deliveries that took a step of a ladder, for their consumer to send again.
    pub retries: Vec<Request>,
    /// Since when each target has been paused.
    pub paused: BTreeMap<&'static str, u64>,
    /// When each target was last resumed.
    pub resumed: BTreeMap<&'static str, u64>,
    /// Each spell of the flaky target, with its beginning.
    pub flaky: Vec<(u64, Health)>,
    pub latest_clock: u64,
    /// Until when there was an excuse for being slow, and when a batch last aborted.
    pub disturbed_until: u64,
    pub aborted_at: u64,
    /// Until when some worker could not hear `T.ids`.
    pub deaf_until: u64,
}

fn origin_of(source: &str) -> Origin {
    let source = Source::parse(source).expect("a source parses");
    (source.partition, source.offset)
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
            intake_moved: BTreeMap::new(),
            backlog_until: 0,
            lane_moved: BTreeMap::new(),
            limited: Vec::new(),
            retries: Vec::new(),
            paused: BTreeMap::new(),
            resumed: BTreeMap::new(),
            flaky: Vec::new(),
            latest_clock: START,
            disturbed_until: START,
            aborted_at: 0,
            deaf_until: 0,
        }
    }

    pub(crate) fn appended(&mut self, origin: Origin, timestamp: u64, request: Request) {
        let too_large = request.record().bytes() > self.config.max_request_bytes;
        let refusal = if too_large || request.kind == Kind::Invalid {
            Some(Reason::InvalidRequest)
        } else if request.kind == Kind::Retry(LADDER.len()) {
            Some(Reason::RetriesExhausted)
        } else {
            (request.target == target::FORBIDDEN).then_some(Reason::TargetForbidden)
        };
        let latest_clock = self.latest_clock.max(timestamp);
        let sent = Rc::new(Sent { request, origin, timestamp, latest_clock, refusal });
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
        let sizes = self.shard(partition).map(|message| message.sent.request.record().bytes());
        sizes.fold((0, 0), |(bytes, count), size| (bytes + size, count + 1))
    }

    /// A message that is due before `horizon`, or a request that has not been committed.
    pub(crate) fn unfinished(&self, horizon: u64) -> Option<String> {
        let unread = self.positions.iter().find_map(|(&partition, &position)| {
            self.sent.range((partition, position)..(partition + 1, 0)).next()
        });
        let pending = || self.pending.values().find(|message| message.due < horizon);
        let describe = |sent: &Sent| format!("{} {:?}", sent.source(), sent.request.target);
        (unread.map(|(_, sent)| format!("request {} is unread", describe(sent)))).or_else(|| {
            pending().map(|it| format!("message {} is pending, due {}", describe(&it.sent), it.due))
        })
    }

    fn has_events(&self, sent: &Sent) -> bool {
        self.config.events == Events::All
            || (sent.request.id.is_some()
                && sent.request.record().bytes() <= self.config.max_request_bytes)
    }

    pub(crate) fn check_commit(&mut self, commit: &Commit<'_>, coverage: &mut Coverage) {
        self.commits += 1;
        let mut taken = Vec::new();
        for (partition, frame) in &commit.batch.frames {
            taken.extend(self.take_in(*partition, frame, commit));
        }
        self.check_name_events(&taken, commit, coverage);
        for (partition, frame) in &commit.batch.frames {
            self.follow_silent_changes(*partition, frame, commit, coverage);
        }
        self.check_outputs(commit, coverage);
        check!("lost", self.refused.is_empty(), "no dead letter for {:?}", self.refused);

        let inserted = taken.iter().filter(|it| it.refusal.is_none() && it.first_due().is_some());
        let partitions: Vec<_> = inserted.map(|sent| sent.origin.0).collect();
        let counts = &commit.batch.counts;
        let reported = |kind| commit.events.iter().filter(|it| it.event == kind).count() as u64;
        let deliveries = commit.outputs.iter().filter(|output| output.target.is_some()).count();
        let sums = [
            (counts.scheduled, partitions.len() as u64),
            (counts.cancelled, reported(EventKind::Cancelled)),
            (counts.replaced, reported(EventKind::Replaced)),
            (counts.rescheduled, reported(EventKind::Rescheduled)),
            (counts.delivered.iter().map(|it| it.1 as u64).sum(), deliveries as u64),
            (counts.dead_letters.values().sum(), (commit.outputs.len() - deliveries) as u64),
        ];
        check!("tally", sums.iter().all(|(said, seen)| said == seen), "{sums:?}");
        for partition in BTreeSet::from_iter(partitions) {
            let pending = self.shard(partition).count() as u64;
            check!("cap", pending <= self.most_pending, "{partition} holds {pending} messages");
        }
    }

    /// Files the requests that the frame's intake position has passed, and returns them.
    fn take_in(&mut self, partition: i32, frame: &Frame, commit: &Commit<'_>) -> Vec<Rc<Sent>> {
        let until = frame.header.intake_position.0;
        let from = self.positions.insert(partition, until).unwrap_or(0);
        check!("twice", from <= until, "partition {partition} went back from {from} to {until}");
        let range = self.sent.range((partition, from)..(partition, until));
        let taken: Vec<_> = range.map(|(_, sent)| Rc::clone(sent)).collect();
        if let Some(first) = taken.first() {
            let moved = self.intake_moved.insert(partition, commit.now).unwrap_or(0);
            self.check_standstill(first, moved.max(first.timestamp), u64::MAX, commit);
            if first.timestamp + BACKLOG_MS < commit.now {
                self.backlog_until = commit.now;
            }
        }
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
                self.file(message, commit);
            }
        }
        taken
    }

    fn file(&mut self, message: Message, commit: &Commit<'_>) {
        let (queued_at, inserted) = (message.due.max(commit.seal.wall), (commit.now, self.commits));
        self.pending.insert(message.sent.origin, Message { queued_at, inserted, ..message });
    }

    fn follow_silent_changes(
        &mut self,
        partition: i32,
        frame: &Frame,
        commit: &Commit<'_>,
        coverage: &mut Coverage,
    ) {
        let mut explained: BTreeSet<Origin> = (commit.outputs.iter())
            .filter_map(|output| output.record.header("delayed-source"))
            .chain(commit.events.iter().map(|event| event.source.as_str()))
            .map(origin_of)
            .collect();
        for inserted in frame.inserted.iter().filter(|inserted| !inserted.copy) {
            let origin = (partition, inserted.message.serial.0);
            if !inserted.message.traits.has(Traits::REPLACED) {
                continue;
            }
            let payload = Payload::decode(&inserted.payload).expect("a payload decodes");
            let replaced_at = payload.meta.moved.map(|it| it.appended.0);
            let known = self.pending.get(&origin).and_then(|it| it.replaced_at);
            if known != replaced_at {
                let grew = known.is_some() && known < replaced_at;
                check!("leftover", !grew, "{origin:?} now goes on until {replaced_at:?}");
                self.check_leftover(origin, replaced_at);
                coverage.add(Seen::ShortenedLeftover, known.is_some().into());
                coverage.note(Seen::LastOccurrence);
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
    fn end(&mut self, message: Message, fired: bool, commit: &Commit<'_>) {
        self.lane_moved.insert((message.sent.origin.0, message.sent.request.target), commit.now);
        let Kind::Series { every_ms, times, misfire, .. } = message.sent.request.kind else {
            return;
        };
        let occurrence = message.occurrence + u64::from(fired);
        let all = misfire == Misfire::All;
        let after = if all { 0 } else { message.due.max(commit.seal.wall) };
        let due = next_multiple(after.max(message.planned), every_ms);
        let goes_on = message.replaced_at.is_none_or(|replaced_at| all && due <= replaced_at);
        if goes_on && times.is_none_or(|times| occurrence <= times) {
            self.file(Message { due, planned: due, occurrence, ..message }, commit);
        }
    }
}
