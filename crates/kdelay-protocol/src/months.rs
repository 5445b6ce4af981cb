//! Counts months in a zone's calendar.
//!
//! Invariant: every count begins at the start, so a day that one month lacks returns in the next.

use jiff::Span;

use crate::{UnixMillis, Zone};

impl Zone {
    /// The same local time that many months on, or on that month's last day. A time that a clock
    /// change skips is moved on by the gap, and one that it repeats is the first of the two.
    pub(crate) fn add_months(&self, start: UnixMillis, months: u64) -> Option<UnixMillis> {
        if months == 0 {
            return Some(start);
        }
        let span = Span::new().try_months(i64::try_from(months).ok()?).ok()?;
        let local = self.0.to_datetime(start.to_timestamp()).checked_add(span).ok()?;
        self.0.to_timestamp(local).ok().map(UnixMillis::from_timestamp)
    }

    /// How many months have begun since `start`, up to `end`.
    pub(crate) fn months_between(&self, start: UnixMillis, end: UnixMillis) -> u64 {
        let [start, end] = [start, end].map(|instant| {
            let date = self.0.to_datetime(instant.to_timestamp());
            12 * i64::from(date.year()) + i64::from(date.month())
        });
        u64::try_from(end - start).unwrap_or(0)
    }

    /// Where a monthly series with no start begins: local midnight on the first day of 1971, the
    /// first New Year that is after 1970 in every zone.
    pub(crate) fn first_new_year(&self) -> UnixMillis {
        let midnight = jiff::civil::date(1971, 1, 1).at(0, 0, 0, 0);
        UnixMillis::from_timestamp(self.0.to_timestamp(midnight).unwrap_or_default())
    }
}
