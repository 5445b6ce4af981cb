//! When a recurring message falls due.
//!
//! Invariant: occurrences depend on the series' fields alone, never on when it last fired.

use crate::cron::Expression;
use crate::keyword::keyword_enum;
use crate::{ParseError, UnixMillis, Zone};

/// How a message recurs. Whoever holds it counts `times` and applies `misfire`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Series {
    /// When it falls due.
    pub cadence: Cadence,
    /// How many occurrences fire, if there is a limit. Never zero.
    pub times: Option<u64>,
    /// What to do with missed occurrences.
    pub misfire: Misfire,
    /// The spread offset, added to each occurrence. It depends on the target and id alone.
    pub shift_ms: u64,
    /// No occurrence is later than this.
    pub end: Option<UnixMillis>,
}

/// The times of a series, before its shift.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cadence {
    /// By the calendar.
    Cron {
        /// Five fields, or six with leading seconds.
        expression: String,
        /// An IANA name.
        zone: String,
    },
    /// At a fixed rate.
    Every {
        /// The time between occurrences. Never zero.
        interval_ms: u64,
        /// The earliest occurrence: the series' start, or 1970.
        anchor: UnixMillis,
    },
    /// On the same day of the month, at the same local time.
    Months {
        /// The months between occurrences. Never zero.
        months: u64,
        /// The instant that gives the day and the time.
        anchor: UnixMillis,
        /// The months from there to the earliest occurrence.
        first: u64,
        /// An IANA name.
        zone: String,
    },
}

impl Cadence {
    /// The instant that occurrences are counted from, unless a cron expression gives them.
    pub fn anchor_mut(&mut self) -> Option<&mut UnixMillis> {
        match self {
            Self::Cron { .. } => None,
            Self::Every { anchor, .. } | Self::Months { anchor, .. } => Some(anchor),
        }
    }
}

keyword_enum! {
    /// What a series does with occurrences that it missed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub enum Misfire {
        /// Deliver one, and go on from now.
        #[default]
        Once = "once",
        /// Deliver each.
        All = "all",
        /// Deliver none.
        Skip = "skip",
    }
}

impl Series {
    /// Says what is wrong with a cron expression or a zone that no request could give, such as one
    /// that another release accepted.
    pub fn check(&self) -> Result<(), ParseError> {
        let zone = match &self.cadence {
            Cadence::Cron { expression, zone } => Expression::parse(expression).map(|_| zone)?,
            Cadence::Months { zone, .. } => zone,
            Cadence::Every { .. } => return Ok(()),
        };
        zone.parse::<Zone>().map(drop)
    }

    /// The first occurrence strictly later than `after`, shift included. `None` when the
    /// series or the calendar has ended, or the fields are not ones that a request could have given.
    pub fn next_after(&self, after: UnixMillis) -> Option<UnixMillis> {
        let unshifted = after.0.checked_sub(self.shift_ms);
        let next = match &self.cadence {
            Cadence::Cron { expression, zone } => {
                let after = UnixMillis(unshifted.unwrap_or(0));
                Expression::parse(expression).ok()?.next_after(after, &zone.parse().ok()?)?.0
            }
            Cadence::Every { interval_ms, anchor } => {
                let passed = match unshifted.and_then(|after| after.checked_sub(anchor.0)) {
                    Some(elapsed) => elapsed.checked_div(*interval_ms)?.checked_add(1)?,
                    None => 0,
                };
                anchor.0.checked_add(passed.checked_mul(*interval_ms)?)?
            }
            Cadence::Months { months, anchor, first, zone } => {
                let (zone, after) = (zone.parse::<Zone>().ok()?, unshifted.map(UnixMillis));
                // From a month too early, since a clock change may push one over the month's end.
                let passed = zone.months_between(*anchor, after.unwrap_or_default());
                let from = passed.saturating_sub(first.saturating_add(1)).checked_div(*months)?;
                let nth =
                    |n: u64| zone.add_months(*anchor, first.checked_add(n.checked_mul(*months)?)?);
                (from..from + 4).map_while(nth).find(|&it| Some(it) > after)?.0
            }
        };
        let last = self.end.unwrap_or(UnixMillis::MAX_DUE).min(UnixMillis::MAX_DUE);
        Some(UnixMillis(next.checked_add(self.shift_ms)?)).filter(|&due| due <= last)
    }
}
