//! Cron expressions in a time zone.
//!
//! croner matches local times; this module decides what a clock change does to them.
//!
//! Invariant: an expression that parses fires at least once in any 40 years, so a search ends soon.

use croner::parser::CronParser;
use croner::{Cron, Weekday};
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::text::Quoted;
use crate::{ParseError, UnixMillis, Zone};

const MAX_EXPRESSION_BYTES: usize = 512;
/// Four a year for 40 years, with room to spare.
const MAX_CLOCK_CHANGES: usize = 256;
const SECOND: SignedDuration = SignedDuration::from_secs(1);

pub(crate) struct Expression {
    cron: Cron,
    every_hour: bool,
    /// It states a rate, not times of day, so it keeps firing through a repeated hour.
    frequent: bool,
}

impl Expression {
    pub(crate) fn parse(text: &str) -> Result<Self, ParseError> {
        if text.len() > MAX_EXPRESSION_BYTES {
            let problem = format_args!("is over {MAX_EXPRESSION_BYTES} bytes; use ranges or steps");
            return Err(ParseError::new(text, problem));
        }
        check_dialect(text)
            .and_then(|()| check_ranges(text))
            .map_err(|problem| ParseError::new(text, problem))?;
        // Sloppy ranges are Quartz's and Spring's `0/5`.
        let cron = CronParser::builder().sloppy_ranges(true).build().parse(text).map_err(|e| {
            let cause = e.to_string();
            let cause = Quoted(cause.as_bytes());
            let problem =
                format_args!("is not valid cron ({cause}); write it like 0 2 * * MON-FRI");
            ParseError::new(text, problem)
        })?;
        if !matches_some_day(&cron) {
            return Err(ParseError::new(text, "never fires; choose a day that its months have"));
        }

        let every_hour = (0..24).all(|hour| cron.pattern.hour_match(hour).unwrap_or(false));
        let fields: Vec<_> = cron.as_str().split_whitespace().collect();
        let mut time_fields = fields.iter().take(if fields.len() == 5 { 2 } else { 3 });
        let frequent = every_hour || time_fields.any(|field| field.contains(['*', '/']));
        Ok(Self { cron, every_hour, frequent })
    }

    /// The first occurrence strictly after `after`.
    pub(crate) fn next_after(&self, after: UnixMillis, Zone(zone): &Zone) -> Option<UnixMillis> {
        let mut from = Timestamp::from_second(i64::try_from(after.0 / 1000).ok()? + 1).ok()?;
        // A match that is years away need not be searched for again at each clock change.
        let mut searched = DateTime::MAX..=DateTime::MIN;
        let mut first_from = |local| {
            if !searched.contains(&local) {
                searched = local..=self.cron.find_next_occurrence(&local, true).ok()?;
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

/// Refuses what crontab, Spring and Quartz would read differently.
fn check_dialect(text: &str) -> Result<(), &'static str> {
    let any = |field| matches!(field, "*" | "?");
    let fields: Vec<_> = text.split_whitespace().collect();
    let (day, weekday) = match fields[..] {
        [nickname] if nickname.starts_with('@') => return Ok(()),
        [_, _, day, _, weekday] | [_, _, _, day, _, weekday] | [_, _, _, day, _, weekday, "*"] => {
            (day, weekday)
        }
        _ => {
            return Err("has the wrong number of fields; give five (minute, hour, day, month, \
                        weekday), or six with seconds first, and no year");
        }
    };
    // Quartz demands `?` as the day when a weekday is given. Without it, the numbers are Spring's.
    let numbered = weekday.split(',').any(|item| {
        item.split(['#', '/'])
            .next()
            .is_some_and(|days| days.contains(|c: char| c.is_ascii_digit()))
    });
    if numbered && (day == "?" || fields.len() == 7) {
        return Err("numbers its weekdays, and 1 is Sunday in Quartz but Monday in crontab and \
                    Spring; use names such as MON-FRI");
    }
    if fields.len() > 5 && !any(day) && !any(weekday) && !weekday.starts_with('+') {
        return Err("limits both the day and the weekday, which means either in crontab but both \
                    in Spring; use five fields for either, or put + before the weekday for both");
    }
    Ok(())
}

/// Refuses steps and ranges that do not mean what they seem to.
fn check_ranges(text: &str) -> Result<(), &'static str> {
    const MONTHS: &[&str] =
        &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
    const WEEKDAYS: &[&str] = &["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];
    /// How many values each has, from the seconds on, and their names from 1 on.
    const FIELDS: [(usize, &[&str]); 6] =
        [(60, &[]), (60, &[]), (24, &[]), (31, &[]), (12, MONTHS), (7, WEEKDAYS)];

    let text = text.to_ascii_uppercase();
    let fields: Vec<_> = text.split_whitespace().collect();
    for (field, &(size, names)) in fields.iter().zip(&FIELDS[usize::from(fields.len() == 5)..]) {
        let value = |word: &str| {
            word.parse().ok().or_else(|| Some(1 + names.iter().position(|name| *name == word)?))
        };
        for item in field.trim_start_matches('+').split(',') {
            let (range, step) = item.split_once('/').unwrap_or((item, ""));
            if step.parse().is_ok_and(|step: usize| step > size) {
                return Err("has a step larger than its field, and a step starts again with each \
                            round of the field; use delay-every, such as 90m");
            }
            // Sunday both begins and ends the week.
            if let Some((first, last)) = range.split_once('-').filter(|it| it.0 != "SUN")
                && value(first).zip(value(last)).is_some_and(|(first, last)| first > last)
            {
                return Err("has a range that runs backwards; write it in two parts, such as \
                            22-23,0-2 or FRI-SUN,MON");
            }
        }
    }
    Ok(())
}

/// These 28 years hold every layout that a month can have. croner would search 3,000.
fn matches_some_day(Cron { pattern }: &Cron) -> bool {
    let months = (1..=12).filter(|&month| pattern.month_match(month as u32).unwrap_or(false));
    let mut firsts = months
        .flat_map(|month| (2000..2028).filter_map(move |year| Date::new(year, month, 1).ok()));
    firsts.any(|first| {
        (0..first.days_in_month()).any(|index| {
            let weekday = (first.weekday().to_sunday_zero_offset() + index) % 7;
            let weekday = Weekday::from_days_from_sunday(weekday as u32);
            pattern
                .day_match(first.year().into(), first.month() as u32, index as u32 + 1, weekday)
                .unwrap_or(false)
        })
    })
}
