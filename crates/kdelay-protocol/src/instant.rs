//! Instants, as people type them and as languages print them.
//!
//! Invariant: text that could mean two instants is an error, and a result is rounded up.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::{DateTimeParser, Pieces, PiecesOffset};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use crate::duration::MAX_TIME_BYTES;
use crate::millis::ceil_millis;
use crate::text::{is_digits, jackson_seconds, tidy};
use crate::{ParseError, UnixMillis, Zone};

/// 1973 to 5138 in milliseconds. Today's date in any other unit lies outside.
pub(crate) const PLAUSIBLE_MILLIS: std::ops::Range<u64> = 100_000_000_000..100_000_000_000_000;

/// About 2009 to 2119, in days since 1900.
const SPREADSHEET_DAYS: std::ops::Range<u64> = 40_000..80_000;

const UNREADABLE: &str =
    "is not a valid instant; write it like 2027-01-05T09:00:00Z, or in Unix milliseconds";

/// Dates with the month as a word, once the zone has been taken out.
const WORDY_FORMATS: [&str; 6] = [
    "%a, %d %b %Y %H:%M:%S%.f", // HTTP and mail: JavaScript's toUTCString, .NET's "r"
    "%a, %d %b %Y %H:%M",
    "%d %b %Y %H:%M:%S%.f",
    "%a %b %d %Y %H:%M:%S%.f", // JavaScript's toString
    "%a %b %d %H:%M:%S%.f %Y", // Java's Date, date(1), ctime
    "%a %d %b %H:%M:%S%.f %Y",
];

/// Dates as spreadsheets, Gson and people write them, where day and month cannot be confused.
const PLAIN_DATES: [&str; 7] =
    ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y"];
const PLAIN_TIMES: [&str; 5] = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];

/// What went wrong, to follow the quoted text.
type Problem = &'static str;

/// Reads an instant: RFC 3339, Unix milliseconds, or a date as the common languages print it.
///
/// `zone` applies only to text with neither an offset nor a zone of its own. A part of a
/// millisecond rounds up, and an instant before 1970 becomes 1970.
pub fn parse_instant(text: &str, zone: Option<&Zone>) -> Result<UnixMillis, ParseError> {
    let text = tidy(text);
    if text.len() > MAX_TIME_BYTES {
        return Err(ParseError::new(text, UNREADABLE));
    }
    let serialised = jackson_seconds(text).map(ceil_millis).or_else(|| microsoft_millis(text));
    if let Some(millis) = serialised.filter(|millis| PLAUSIBLE_MILLIS.contains(millis)) {
        return Ok(UnixMillis(millis));
    }
    if let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) {
        return unix_millis(text, number);
    }
    Written::iso(text)
        .or_else(|| Written::listed(text))
        .map_or_else(|| Written::in_words(text), Ok)
        .and_then(|written| written.resolve(zone))
        .map_err(|problem| ParseError::new(text, problem))
}

/// Reads `/Date(1799139600000+0100)/` from .NET's JSON. The number is UTC, whatever the offset.
fn microsoft_millis(text: &str) -> Option<u64> {
    let inner = text.trim_matches(['/', '\\']).strip_prefix("Date(")?.strip_suffix(')')?;
    let (millis, offset) = inner.split_once(['+', '-']).unwrap_or((inner, "0"));
    millis.parse().ok().filter(|_| is_digits(offset))
}

fn unix_millis(text: &str, number: f64) -> Result<UnixMillis, ParseError> {
    // Exact: plausible values are far below 2^53.
    let millis = number.ceil() as u64;
    let problem = if number < 0.0 {
        "is negative; give Unix milliseconds".to_owned()
    } else if text.len() == 12
        && text.starts_with("20")
        && DateTime::strptime("%Y%m%d%H%M", text).is_ok()
    {
        "could be a date or Unix milliseconds in 1976; write it like 2027-01-05T09:00:00Z"
            .to_owned()
    } else if millis == 0 || PLAUSIBLE_MILLIS.contains(&millis) {
        return Ok(UnixMillis(millis));
    } else if SPREADSHEET_DAYS.contains(&millis) {
        "looks like a spreadsheet's number for a date; format the cell like 2027-01-05 09:00"
            .to_owned()
    } else if millis >= PLAUSIBLE_MILLIS.end {
        "is thousands of years away, so it looks like Unix microseconds or nanoseconds; give \
         milliseconds"
            .to_owned()
    } else {
        let meant = (number * 1000.0).ceil() as u64;
        let example = if PLAUSIBLE_MILLIS.contains(&meant) { meant } else { 1_799_139_600_000 };
        format!(
            "is in the early 1970s, so it looks like Unix seconds; give milliseconds ({example}) \
             or a date such as {}",
            UnixMillis(example).to_rfc3339()
        )
    };
    Err(ParseError::new(text, problem))
}

/// What the text says, before it is pinned to an instant.
struct Written {
    local: DateTime,
    offset: Option<Offset>,
    zone: Option<TimeZone>,
    /// It names a zone by an abbreviation, or by a name that the database lacks.
    unknown_zone: bool,
}

impl Written {
    fn local(local: DateTime) -> Self {
        Self { local, offset: None, zone: None, unknown_zone: false }
    }

    fn iso(text: &str) -> Option<Self> {
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        let mut written = Self { offset: pieces.to_numeric_offset(), ..Self::local(local) };
        // `Z` fixes the instant and claims nothing about the local time in a named zone.
        if pieces.time_zone_annotation().is_some()
            && !matches!(pieces.offset(), Some(PiecesOffset::Zulu))
        {
            written.zone = pieces.to_time_zone_with(&TimeZoneDatabase::bundled()).ok().flatten();
            written.unknown_zone = written.zone.is_none();
        }
        Some(written)
    }

    /// Reads `[2027,1,5,9,0]`, as Jackson writes a `LocalDateTime` or a `LocalDate`.
    fn listed(text: &str) -> Option<Self> {
        let list = text.strip_prefix('[')?.strip_suffix(']')?.split(',');
        let mut parts: Vec<i32> = list.map(|it| it.trim().parse().ok()).collect::<Option<_>>()?;
        if !matches!(parts[..], [1000..=9999, ..]) || !matches!(parts.len(), 3 | 5..=7) {
            return None;
        }
        parts.resize(7, 0);
        let small = |at: usize| i8::try_from(parts[at]).ok();
        let day = Date::new(parts[0] as i16, small(1)?, small(2)?).ok()?;
        let time = Time::new(small(3)?, small(4)?, small(5)?, parts[6]).ok()?;
        Some(Self::local(day.to_datetime(time)))
    }

    /// Reads text whose offset or zone stands apart, as in `2026-03-01 10:00:00 +0100 CET`.
    fn in_words(text: &str) -> Result<Self, Problem> {
        // Go's monotonic reading adds nothing.
        let text = text.split_once(" m=").map_or(text, |(head, _)| head);
        // JavaScript's zone name, or Java's `[GMT+01:00]`.
        let remark_at = [" (", "[GMT", "[UT"].iter().filter_map(|mark| text.find(mark)).min();
        let (text, remark) = text.split_at(remark_at.unwrap_or(text.len()));

        let (mut offset, mut zone, mut unknown_zone) = (None, None, false);
        let mut date_words = Vec::new();
        for word in text.split_whitespace() {
            // No format has its zone before the time of day.
            let after_time = date_words.iter().any(|word: &&str| word.contains(':'));
            if !after_time || word.starts_with(|c: char| c.is_ascii_digit()) {
                date_words.push(word);
            } else if let Some(found) = offset_word(word) {
                agree(&mut offset, found)?;
            } else if word.contains('/') {
                zone = word.trim_matches(['[', ']']).parse().ok().map(|Zone(zone)| zone);
                unknown_zone |= zone.is_none();
            } else if word.bytes().all(|byte| byte.is_ascii_alphabetic())
                && !["AM", "PM", "BC"].iter().any(|other| word.eq_ignore_ascii_case(other))
            {
                unknown_zone = true;
            } else {
                date_words.push(word);
            }
        }

        let date = date_words.join(" ");
        let wordy = || WORDY_FORMATS.iter().find_map(|form| DateTime::strptime(form, &date).ok());
        // `%Y` would take `26` for the year 26, and the message would go out at once.
        let wordy = || wordy().or_else(|| plain_date(&date)).filter(|local| local.year() >= 1000);
        let Some(mut written) =
            Self::iso(&with_two_digit_hour(&date)).or_else(|| wordy().map(Self::local))
        else {
            return Err(fault_in(&date));
        };
        if let Some(offset) = offset {
            agree(&mut written.offset, offset)?;
        }
        written.zone = written.zone.or(zone);
        written.unknown_zone |= unknown_zone;
        if written.offset.is_none() && !remark.is_empty() {
            written.take_zone_from(remark.trim_matches([' ', '(', ')', '[', ']']));
        }
        Ok(written)
    }

    /// With no offset before it, a remark in brackets is all that says which zone is meant.
    fn take_zone_from(&mut self, remark: &str) {
        self.offset = offset_word(remark);
        match remark.parse() {
            Ok(Zone(zone)) if remark.contains('/') && self.zone.is_none() => self.zone = Some(zone),
            _ => self.unknown_zone = true,
        }
    }

    fn resolve(self, default_zone: Option<&Zone>) -> Result<UnixMillis, Problem> {
        let offset = match self.offset {
            Some(offset) => offset,
            None if self.unknown_zone => {
                return Err("has an unknown zone, or an abbreviation that several zones may \
                            share; give an offset such as +01:00 or an IANA name such as \
                            [Europe/Berlin]");
            }
            None => {
                let zone = self.zone.as_ref().or(default_zone.map(|zone| &zone.0)).ok_or(
                    "is a local time with no zone; add Z, an offset such as +01:00 or a zone \
                     such as [Europe/Berlin]",
                )?;
                only_offset(zone, self.local)?
            }
        };
        let instant = offset.to_timestamp(self.local).map_err(|_| UNREADABLE)?;
        if self.zone.is_some_and(|zone| zone.to_offset(instant) != offset) {
            return Err("has an offset that its zone does not have then; drop the wrong one");
        }
        Ok(UnixMillis::from_timestamp(instant))
    }
}

fn plain_date(text: &str) -> Option<DateTime> {
    let text = text.replace(", ", " ");
    let mut forms = PLAIN_DATES.iter().flat_map(|day| PLAIN_TIMES.map(|time| [day, time].concat()));
    forms.find_map(|form| DateTime::strptime(form, &text).ok())
}

/// People write `2027-01-05 9:00`.
fn with_two_digit_hour(text: &str) -> String {
    match text.split_once([' ', 'T']) {
        Some((day, time)) if time.find(':') == Some(1) => format!("{day} 0{time}"),
        _ => text.to_owned(),
    }
}

fn only_offset(zone: &TimeZone, local: DateTime) -> Result<Offset, Problem> {
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset),
        AmbiguousOffset::Gap { .. } => {
            Err("does not exist in its zone, whose clocks go forward then; choose another time")
        }
        AmbiguousOffset::Fold { .. } => {
            Err("happens twice in its zone, whose clocks go back then; add the offset you mean")
        }
    }
}

/// Reads `UTC`, `+0100`, `+01:00` or `GMT+0100`.
fn offset_word(word: &str) -> Option<Offset> {
    let upper = word.to_ascii_uppercase();
    match ["UTC", "GMT", "UT", "Z"].iter().find_map(|name| upper.strip_prefix(name)) {
        Some("") => Some(Offset::UTC),
        rest => Some(rest.unwrap_or(word))
            .filter(|number| number.starts_with(['+', '-']))
            .and_then(|number| DateTimeParser::new().parse_time_zone(number).ok())
            .and_then(|zone| zone.to_fixed_offset().ok()),
    }
}

fn agree(known: &mut Option<Offset>, found: Offset) -> Result<(), Problem> {
    if *known.get_or_insert(found) == found {
        Ok(())
    } else {
        Err("has two different offsets; drop the wrong one")
    }
}

fn fault_in(date: &str) -> Problem {
    let numbers: Vec<_> =
        date.split([' ', ',']).take(1).flat_map(|w| w.split(['/', '.', '-'])).collect();
    match numbers[..] {
        [first, _, _] if (1..=2).contains(&first.len()) => {
            "has the day or the month first, an order that differs by country; write it like \
             2027-01-05T09:00:00Z"
        }
        _ if crate::parse_duration(date).is_ok() => {
            "is a duration, not an instant; give a date such as 2027-01-05T09:00:00Z"
        }
        _ => UNREADABLE,
    }
}
