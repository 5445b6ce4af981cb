//! Cron expressions in a time zone.
//!
//! The calendar matches local times; this module decides what a clock change does to them.
//!
//! Invariant: an expression that parses fires at least once in any 40 years, so a search ends soon.

mod calendar;
mod dialects;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use self::calendar::Calendar;
use self::dialects::MAX_EXPRESSION_BYTES;
pub(crate) use self::dialects::normalised;
use crate::{ParseError, UnixMillis, Zone};

/// Four a year for 40 years, with room to spare.
const MAX_CLOCK_CHANGES: usize = 256;
const SECOND: SignedDuration = SignedDuration::from_secs(1);

pub(crate) struct Expression {
    calendar: Calendar,
    every_hour: bool,
    /// It states a rate, not times of day, so it keeps firing through a repeated hour.
    frequent: bool,
}

impl Expression {
    /// Reads the stored form. What a producer wrote must be [`normalised`] first.
    pub(crate) fn parse(text: &str) -> Result<Self, ParseError> {
        if text.len() > MAX_EXPRESSION_BYTES {
            let problem = format_args!("is over {MAX_EXPRESSION_BYTES} bytes; use ranges or steps");
            return Err(ParseError::new(text, problem));
        }
        dialects::check(text).map_err(|problem| ParseError::new(text, problem))?;
        let calendar = Calendar::parse(text).map_err(|problem| ParseError::new(text, problem))?;

        let cron = calendar.pattern();
        let every_hour = (0..24).all(|hour| cron.pattern.hour_match(hour).unwrap_or(false));
        let fields: Vec<_> = cron.as_str().split_whitespace().collect();
        let mut time_fields = fields.iter().take(if fields.len() == 5 { 2 } else { 3 });
        let frequent = every_hour || time_fields.any(|field| field.contains(['*', '/']));
        Ok(Self { calendar, every_hour, frequent })
    }

    /// The first occurrence strictly after `after`.
    pub(crate) fn next_after(&self, after: UnixMillis, Zone(zone): &Zone) -> Option<UnixMillis> {
        let mut from = Timestamp::from_second(i64::try_from(after.0 / 1000).ok()? + 1).ok()?;
        // A match that is years away need not be searched for again at each clock change.
        let mut searched = DateTime::MAX..=DateTime::MIN;
        let mut first_from = |local| {
            if !searched.contains(&local) {
                searched = local..=self.calendar.first_from(local)?;
            }
            Some(*searched.end())
        };
        // Each turn searches one stretch of time in which the zone's offset does not change.
        for _ in 0..MAX_CLOCK_CHANGES {
            let offset = zone.to_offset(from);
            let mut local = offset.to_datetime(from);

            if let Some(change) = zone.preceding(from.checked_add(SECOND).ok()?).next() {
                let change = change.timestamp();
                let old_offset = zone.to_offset(change.checked_sub(SECOND).ok()?);
                let old_clock = old_offset.to_datetime(change);
                if old_offset > offset && !self.frequent {
                    // The repeated local times have had their turn.
                    local = local.max(old_clock);
                } else if change == from
                    && self.makes_up_for_gap(old_offset, offset)
                    && first_from(old_clock)? < local
                {
                    return Some(UnixMillis::from_timestamp(from));
                }
            }

            let found = offset.to_timestamp(first_from(local)?).ok()?;
            match zone.following(from).next().map(|change| change.timestamp()) {
                Some(change) if change <= found => from = change,
                _ => return Some(UnixMillis::from_timestamp(found)),
            }
        }
        None
    }

    /// Whether a skipped time fires at the gap's end. An hourly pattern loses nothing when whole
    /// hours are skipped, so for it that would be one occurrence too many.
    fn makes_up_for_gap(&self, old: Offset, new: Offset) -> bool {
        let skipped = new.seconds() - old.seconds();
        skipped > 0 && !(self.every_hour && skipped % 3600 == 0)
    }
}
