//! Holds a named message back until every request that could cancel it in time has been applied.
//!
//! It goes by offsets, since timestamps may be a producer's. A *sample* is the end of the shard's
//! own partition; a *catch-up* is the end of `T.ids` once all partitions have been read to theirs.
//!
//! Invariant: a named message is delivered only after a sample taken at or after its due time has
//! been read, and after a catch-up that began [late enough](Clearance::relay_time). An
//! announcement is applied only after a sample taken since it was heard.

use kdelay_protocol::{Dialect, UnixMillis};
use kdelay_slotlog::{IdsOffset, IntakeOffset, Message, Serial, Traits};

use crate::clock::{Now, Steady};
use crate::config::{Config, millis};

/// A message later than this has sat through an outage or a backlog, and so may its cancel.
pub(super) const OUTAGE_MS: u64 = 1_000;
/// A request from another partition wins if it is this much in time. Messages join their queues
/// less than this before they are due, so a catch-up that begins then will do, and costs no time.
const IN_TIME_MS: u64 = 1_000;

/// What a message still has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Sample,
    CatchUp,
    CatchUpWithoutLimit,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clearance {
    /// The shard's own requests from before this time have been applied.
    pub own: UnixMillis,
    /// Announcements below this offset may be applied.
    pub heard: IdsOffset,
    /// Other partitions' requests from before this time have been applied.
    relayed: Option<UnixMillis>,
    /// What `own` and `relayed` were before intake resumed, for the messages below each serial.
    earlier: [(Serial, Option<UnixMillis>); 2],
    /// Messages that were due by this time have waited long enough for the other partitions.
    waived: UnixMillis,
    adopted: UnixMillis,
    /// An etf1 topic holds its whole history, and a tombstone may sit in any partition.
    holds_history: bool,
}

impl Clearance {
    /// Other partitions' requests from before this time must be applied before the message leaves.
    fn relay_time(&self, message: &Message, now: Now) -> Option<UnixMillis> {
        let (born, due) = (message.name?.born, message.due);
        let after_outage = message.traits.has(Traits::BACKLOGGED)
            || now.past(due) > OUTAGE_MS
            || due.0 <= self.adopted.0 + OUTAGE_MS;
        // A registration from just before an occurrence fires that occurrence itself.
        if after_outage || message.traits.has(Traits::SERIES) {
            return Some(due);
        }
        let last_in_time = due.0.saturating_sub(IN_TIME_MS);
        (born.0 <= last_in_time).then_some(UnixMillis(last_in_time + 1))
    }

    /// For a named message that is due.
    pub(super) fn wait(&self, message: &Message, now: Now) -> Option<Wait> {
        let [own, relayed] =
            self.earlier.map(|(below, time)| time.filter(|_| message.serial < below));
        let (own, relayed) = (own.max(Some(self.own)), relayed.max(self.relayed));
        let unrelayed = relayed < self.relay_time(message, now);
        let migrating = self.holds_history && relayed.is_none();
        if Some(message.due) > own {
            Some(Wait::Sample)
        } else if migrating || (unrelayed && message.traits.has(Traits::SERIES)) {
            Some(Wait::CatchUpWithoutLimit)
        } else {
            (unrelayed && message.due > self.waived).then_some(Wait::CatchUp)
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Probe<End> {
    asked: Now,
    heard: IdsOffset,
    end: Option<End>,
}

#[derive(Debug)]
pub(super) struct Gate {
    pub cleared: Clearance,
    sample: Option<Probe<IntakeOffset>>,
    catch_up: Option<Probe<IdsOffset>>,
    pub sampled_at: Steady,
    /// Some message needs a catch-up that began at or after this time.
    needed: UnixMillis,
    /// Since when the other partitions have been waited for in vain.
    waiting: Option<Steady>,
    relay_wait_ms: u64,
}

impl Gate {
    pub(super) fn new(config: &Config, now: Now) -> Self {
        let holds_history = config.rules.dialect == Dialect::Etf1;
        Self {
            cleared: Clearance { adopted: now.wall, holds_history, ..Clearance::default() },
            sample: None,
            catch_up: None,
            sampled_at: Steady::default(),
            needed: now.wall,
            waiting: None,
            relay_wait_ms: millis(config.relay_wait),
        }
    }

    /// What would be cleared with the intake and `T.ids` applied up to these offsets.
    pub(super) fn clearance(&self, read_until: IntakeOffset, cursor: IdsOffset) -> Clearance {
        let mut cleared = self.cleared;
        if let Some(sample) = self.sample.filter(|it| it.end.is_some_and(|end| end <= read_until)) {
            (cleared.own, cleared.heard) = (sample.asked.wall, sample.heard);
        }
        if let Some(done) = self.catch_up.filter(|it| it.end.is_some_and(|end| end <= cursor)) {
            cleared.relayed = cleared.relayed.max(Some(done.asked.wall));
        }
        cleared
    }

    /// Takes note of what has committed, and of the time.
    pub(super) fn settle(&mut self, read_until: IntakeOffset, cursor: IdsOffset, now: Now) {
        self.cleared = self.clearance(read_until, cursor);
        self.sample.take_if(|it| it.end.is_some_and(|end| end <= read_until));
        if let Some(done) = self.catch_up.take_if(|it| it.end.is_some_and(|end| end <= cursor)) {
            self.waiting = self.waiting.map(|since| since.max(done.asked.steady));
        }

        // After a step back, times that were cleared are to come again.
        let Clearance { own, relayed, earlier, waived, adopted, .. } = &mut self.cleared;
        let sample = self.sample.as_mut().map(|it| &mut it.asked.wall);
        let catch_up = self.catch_up.as_mut().map(|it| &mut it.asked.wall);
        let times = [Some(own), relayed.as_mut(), Some(adopted), sample, catch_up];
        let times = times.into_iter().chain(earlier.iter_mut().map(|(_, time)| time.as_mut()));
        times.flatten().chain([&mut self.needed]).for_each(|time| *time = now.wall.min(*time));

        let long_due = UnixMillis(now.wall.0.saturating_sub(self.relay_wait_ms));
        *waived = long_due.min(*waived);
        if *relayed >= Some(self.needed) {
            self.waiting = None;
        } else if now.steady.since(*self.waiting.get_or_insert(now.steady)) >= self.relay_wait_ms {
            *waived = long_due;
        }
    }

    /// Has the catch-up begun that a message needs, unless it is too early for that.
    pub(super) fn prepare_for(&mut self, message: &Message, now: Now) {
        let time = self.cleared.relay_time(message, now).filter(|&time| time <= now.wall);
        self.needed = self.needed.max(time.unwrap_or_default());
    }

    pub(super) fn has_read_a_sample(&self) -> bool {
        self.cleared.own > UnixMillis(0)
    }

    /// The intake and `T.ids` are about to be read again, for the messages from `first_new` on.
    pub(super) fn forget_reading(&mut self, first_new: Serial) {
        let cleared = [self.has_read_a_sample().then_some(self.cleared.own), self.cleared.relayed];
        for (earlier, time) in self.cleared.earlier.iter_mut().zip(cleared) {
            if time.is_some() {
                *earlier = (first_new, time);
            }
        }
        (self.cleared.own, self.cleared.heard, self.cleared.relayed) = Default::default();
        self.sample = None;
    }

    pub(super) fn is_sampling(&self) -> bool {
        self.sample.is_some()
    }

    pub(super) fn wants_catch_up(&self) -> bool {
        self.catch_up.is_none() && self.cleared.relayed < Some(self.needed)
    }

    /// A catch-up has its answer, and lacks only the shard's own applying of announcements.
    pub(super) fn awaits_announcements(&self) -> bool {
        self.catch_up.is_some_and(|it| it.end.is_some())
    }

    pub(super) fn begin_sample(&mut self, heard: IdsOffset, now: Now) {
        self.sample = Some(Probe { asked: now, heard, end: None });
        self.sampled_at = now.steady;
    }

    /// False if it is still busy with the last one.
    pub(super) fn begin_catch_up(&mut self, now: Now) -> bool {
        let is_free = self.catch_up.is_none();
        self.catch_up.get_or_insert(Probe { asked: now, heard: IdsOffset(0), end: None });
        is_free
    }

    /// `None` if it failed, and so has to be asked for again.
    pub(super) fn end_offsets_fetched(&mut self, end: Option<IntakeOffset>) {
        // While Kafka is away no partition can be read, so that time does not count as waiting.
        if end.is_none() {
            self.waiting = None;
        }
        answer(&mut self.sample, end);
    }

    pub(super) fn group_barrier_ended(&mut self, end: Option<IdsOffset>) {
        answer(&mut self.catch_up, end);
    }
}

fn answer<End>(probe: &mut Option<Probe<End>>, end: Option<End>) {
    if let Some(unanswered) = probe.take_if(|it| it.end.is_none()) {
        *probe = end.map(|end| Probe { end: Some(end), ..unanswered });
    }
}
