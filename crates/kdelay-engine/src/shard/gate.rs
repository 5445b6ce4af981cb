//! Holds a named message back until every request that could cancel it in time has been applied.
//!
//! It goes by offsets, since timestamps may be a producer's. A *sample* is the end of the shard's
//! own partition; a *catch-up* is the end of `T.ids` once all partitions have been read to theirs.
//!
//! Invariant: a named message is delivered only after a sample taken at or after its due time has
//! been read, and an announcement is applied only after a sample taken since it was heard.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{IdsOffset, IntakeOffset, Message, Traits};

use crate::clock::{Now, Steady};

/// A message later than this has sat through an outage or a backlog, and so may its cancel.
pub(super) const OUTAGE_MS: u64 = 1_000;
/// How long a punctual occurrence waits for a registration that landed in another partition.
const SERIES_WAIT_MS: u64 = 500;

/// What a message still has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    Sample,
    BriefCatchUp,
    CatchUp,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clearance {
    /// The shard's own requests from before this time have been applied.
    pub own: UnixMillis,
    /// Announcements below this offset may be applied.
    pub heard: IdsOffset,
    /// Other partitions' requests from before this time have been applied, or given up on.
    relayed: Option<UnixMillis>,
    /// Punctual occurrences up to this time have waited long enough.
    waived: UnixMillis,
}

impl Clearance {
    pub(super) fn needs_catch_up(&self, message: &Message, now: Now) -> Option<Wait> {
        let Some(relayed) = self.relayed else { return Some(Wait::CatchUp) };
        if message.due <= relayed {
            None
        } else if message.traits.has(Traits::BACKLOGGED) {
            Some(Wait::CatchUp)
        } else if message.due <= self.waived {
            None
        } else if now.past(message.due) > OUTAGE_MS {
            Some(Wait::CatchUp)
        } else {
            message.traits.has(Traits::SERIES).then_some(Wait::BriefCatchUp)
        }
    }

    /// For a named message that is due.
    pub(super) fn wait(&self, message: &Message, now: Now) -> Option<Wait> {
        self.needs_catch_up(message, now).or((message.due > self.own).then_some(Wait::Sample))
    }
}

#[derive(Clone, Copy, Debug)]
struct Probe<End> {
    asked: UnixMillis,
    heard: IdsOffset,
    end: Option<End>,
}

#[derive(Debug, Default)]
pub(super) struct Gate {
    pub cleared: Clearance,
    sample: Option<Probe<IntakeOffset>>,
    catch_up: Option<Probe<IdsOffset>>,
    pub sampled_at: Steady,
    /// Since when something has waited for a catch-up, in full and briefly.
    waiting: Option<Steady>,
    waiting_briefly: Option<Steady>,
}

impl Gate {
    /// What would be cleared with the intake and `T.ids` applied up to these offsets.
    pub(super) fn clearance(&self, read_until: IntakeOffset, cursor: IdsOffset) -> Clearance {
        let mut cleared = self.cleared;
        if let Some(sample) = self.sample.filter(|it| it.end.is_some_and(|end| end <= read_until)) {
            (cleared.own, cleared.heard) = (sample.asked, sample.heard);
        }
        if let Some(done) = self.catch_up.filter(|it| it.end.is_some_and(|end| end <= cursor)) {
            cleared.relayed = cleared.relayed.max(Some(done.asked));
        }
        cleared
    }

    /// Takes note of what has committed.
    pub(super) fn settle(&mut self, read_until: IntakeOffset, cursor: IdsOffset, now: Now) {
        self.cleared = self.clearance(read_until, cursor);
        self.sample.take_if(|it| it.end.is_some_and(|end| end <= read_until));
        if self.catch_up.take_if(|it| it.end.is_some_and(|end| end <= cursor)).is_some() {
            (self.waiting, self.waiting_briefly) = (None, None);
        }
        // After a step back, times that were cleared are to come again.
        let Clearance { own, relayed, waived, .. } = &mut self.cleared;
        let sample = self.sample.as_mut().map(|it| &mut it.asked);
        let catch_up = self.catch_up.as_mut().map(|it| &mut it.asked);
        for time in [Some(own), relayed.as_mut(), Some(waived), sample, catch_up] {
            time.into_iter().for_each(|time| *time = now.wall.min(*time));
        }
    }

    /// Notes what is waiting, and gives up once the limit has passed. Returns how much longer a
    /// catch-up is worth waiting for.
    pub(super) fn wait_for_catch_up(
        &mut self,
        wait: Option<Wait>,
        limit_ms: u64,
        now: Now,
    ) -> Option<u64> {
        let wait = if self.is_starting() { Some(Wait::CatchUp) } else { wait };
        if wait != Some(Wait::CatchUp) {
            self.waiting = None;
        }
        let (since, limit_ms) = match wait {
            Some(Wait::CatchUp) => (&mut self.waiting, limit_ms),
            Some(Wait::BriefCatchUp) => (&mut self.waiting_briefly, limit_ms.min(SERIES_WAIT_MS)),
            _ => {
                self.waiting_briefly = None;
                return None;
            }
        };
        let left = limit_ms.saturating_sub(now.steady.since(*since.get_or_insert(now.steady)));
        if left == 0 {
            *since = None;
            self.cleared.waived = now.wall;
            if wait == Some(Wait::CatchUp) {
                self.cleared.relayed = Some(now.wall);
            }
        }
        (left > 0).then_some(left)
    }

    /// No catch-up has ended yet, so other partitions may be working off an outage.
    pub(super) fn is_starting(&self) -> bool {
        self.cleared.relayed.is_none()
    }

    /// The intake and `T.ids` are about to be read again from further back.
    pub(super) fn forget_reading(&mut self) {
        (self.cleared.own, self.cleared.heard) = Default::default();
        self.sample = None;
    }

    pub(super) fn is_sampling(&self) -> bool {
        self.sample.is_some()
    }

    pub(super) fn is_catching_up(&self) -> bool {
        self.catch_up.is_some()
    }

    pub(super) fn begin_sample(&mut self, heard: IdsOffset, now: Now) {
        self.sample = Some(Probe { asked: now.wall, heard, end: None });
        self.sampled_at = now.steady;
    }

    pub(super) fn begin_catch_up(&mut self, now: Now) {
        self.catch_up = Some(Probe { asked: now.wall, heard: IdsOffset(0), end: None });
    }

    /// `None` if it failed, and so has to be asked for again.
    pub(super) fn sampled(&mut self, end: Option<IntakeOffset>) {
        answer(&mut self.sample, end);
    }

    pub(super) fn caught_up(&mut self, end: Option<IdsOffset>) {
        answer(&mut self.catch_up, end);
    }
}

fn answer<End>(probe: &mut Option<Probe<End>>, end: Option<End>) {
    if let Some(unanswered) = probe.take_if(|it| it.end.is_none()) {
        *probe = end.map(|end| Probe { end: Some(end), ..unanswered });
    }
}
