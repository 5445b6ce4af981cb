//! The two kinds of time: the wall clock for due times, and one that never steps back for timers.

use std::ops::Add;

use kdelay_protocol::UnixMillis;

/// Milliseconds that the wall clock has moved forward. A step back does not stall a timer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Steady(u64);

impl Steady {
    pub(crate) const AT_ONCE: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// This deadline if it `applies`, and otherwise none.
    pub(crate) fn only_if(self, applies: bool) -> Self {
        if applies { self } else { Self::NEVER }
    }

    pub(crate) fn earlier_by(self, millis: u64) -> Self {
        Self(self.0.saturating_sub(millis))
    }

    pub(crate) fn next_multiple_of(self, millis: u64) -> Self {
        Self(self.0.next_multiple_of(millis))
    }

    pub(crate) fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<u64> for Steady {
    type Output = Self;

    fn add(self, millis: u64) -> Self {
        Self(self.0.saturating_add(millis))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    pub wall: UnixMillis,
    pub steady: Steady,
}

impl Now {
    pub(crate) fn advance(&mut self, wall: UnixMillis) {
        *self = Self { wall, steady: self.when(wall) };
    }

    /// When the wall clock will show `wall`, if it does not step.
    pub(crate) fn when(self, wall: UnixMillis) -> Steady {
        self.steady + wall.0.saturating_sub(self.wall.0)
    }

    /// `lead_ms` before [`Self::when`].
    pub(crate) fn ahead_of(self, wall: UnixMillis, lead_ms: u64) -> Steady {
        self.when(UnixMillis(wall.0.saturating_sub(lead_ms)))
    }

    /// How long ago `wall` was; 0 if it is still to come.
    pub(crate) fn past(self, wall: UnixMillis) -> u64 {
        self.wall.0.saturating_sub(wall.0)
    }
}

/// When a shard next has work of each kind, if no input comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deadlines {
    pub step: Steady,
    /// By [`BatchKind`](crate::batch::BatchKind): when it has something to put into a batch.
    pub seal: [Steady; 2],
    /// A message is due that the last such batch did not take, so another attempt may be in vain.
    pub blocked: [bool; 2],
    pub end_offset_fetch: Steady,
}

impl Deadlines {
    pub(crate) const NONE: Self = Self {
        step: Steady::NEVER,
        seal: [Steady::NEVER; 2],
        blocked: [false; 2],
        end_offset_fetch: Steady::NEVER,
    };
}
