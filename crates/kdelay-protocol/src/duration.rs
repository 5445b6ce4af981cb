//! Durations, as people type them and as languages print them.
//!
//! Invariant: no unit is guessed, and a result is a whole number of milliseconds, rounded up.

use std::time::Duration;

use jiff::fmt::{friendly, temporal};
use jiff::{Span, SpanRelativeTo};

use crate::ParseError;
use crate::millis::ceil_millis;
use crate::text::{is_digits, jackson_seconds, tidy};

/// Far more than any real duration or instant takes. It bounds the work spent on a bad one.
pub(crate) const MAX_TIME_BYTES: usize = 200;

const NEGATIVE: &str = "is negative; give a duration of zero or more";
const AMBIGUOUS_COMMA: &str = "has a comma that could mark thousands or a fraction; leave it out, \
                               or write a fraction with a point";
const UNREADABLE: &str = "is not a duration; write it like 250ms, 15m, 1h30m, 30d or PT15M";

/// Reads a duration such as `250ms`, `1h30m`, `15 minutes`, `PT15M` or `1 day, 2:03:04`.
///
/// A day is 24 hours. A part of a millisecond rounds up. Months, years, negative durations and
/// numbers without a unit are errors, but for `0.0` and for seconds with exactly nine decimals,
/// which Jackson writes.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    match parse_period(text)? {
        Period { months: 0, rest } => Ok(rest),
        _ => Err(ParseError::new(
            tidy(text),
            "counts months or years, which have no fixed length; use days, as in 30d",
        )),
    }
}

/// A duration that may count months, whose length depends on the calendar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Period {
    pub months: u64,
    pub rest: Duration,
}

impl From<Duration> for Period {
    fn from(rest: Duration) -> Self {
        Self { months: 0, rest }
    }
}

/// Like [`parse_duration`], and also reads `1mo`, `P1M` and `1y`.
pub(crate) fn parse_period(text: &str) -> Result<Period, ParseError> {
    let text = tidy(text);
    let length = match text.len() {
        ..=MAX_TIME_BYTES if may_group_thousands(text) => Err(AMBIGUOUS_COMMA),
        ..=MAX_TIME_BYTES => span(text).map_or_else(|| respelled(text), length_of),
        _ => Err(UNREADABLE),
    };
    match length {
        Ok(it) => Ok(Period { rest: Duration::from_millis(ceil_millis(it.rest)), ..it }),
        Err(problem) => Err(ParseError::new(text, problem)),
    }
}

/// The shortest exact spelling that [`parse_duration`] reads back, such as `1d2h` or `1s500ms`.
pub fn format_duration(span: Duration) -> String {
    let mut left = ceil_millis(span);
    let mut text = String::new();
    for (unit, millis) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)] {
        if left >= millis {
            text += &format!("{}{unit}", left / millis);
            left %= millis;
        }
    }
    if left > 0 || text.is_empty() {
        text += &format!("{left}ms");
    }
    text
}

fn is_iso(text: &str) -> bool {
    text.trim_start_matches(['+', '-']).starts_with(['P', 'p'])
}

/// As in `3,600 seconds`. In ISO 8601 a comma can only begin a fraction.
fn may_group_thousands(text: &str) -> bool {
    !is_iso(text)
        && text.match_indices(',').any(|(at, _)| {
            text[..at].ends_with(|c: char| c.is_ascii_digit())
                && text[at + 1..].bytes().take_while(u8::is_ascii_digit).count() == 3
        })
}

fn span(text: &str) -> Option<Span> {
    if is_iso(text) {
        temporal::SpanParser::new().parse_span(text).ok()
    } else {
        friendly::SpanParser::new().parse_span(text).ok()
    }
}

fn length_of(span: Span) -> Result<Period, &'static str> {
    if span.is_negative() {
        return Err(NEGATIVE);
    }
    let months = 12 * span.get_years() as u64 + span.get_months() as u64;
    let rest = span.years(0).months(0).to_duration(SpanRelativeTo::days_are_24_hours());
    rest.map(|rest| Period { months, rest: rest.unsigned_abs() }).map_err(|_| UNREADABLE)
}

/// Rewrites the forms that jiff does not know into one that it does, or names the fault.
fn respelled(text: &str) -> Result<Period, &'static str> {
    if text.is_empty() {
        return Err("is empty; give a duration such as 15m");
    }
    if text.starts_with('-') || [" -", "T-", "H-", "M-", "P-"].iter().any(|s| text.contains(s)) {
        return Err(NEGATIVE);
    }
    // Jackson's zero has one decimal.
    if let Some(length) = jackson_seconds(text).or((text == "0.0").then_some(Duration::ZERO)) {
        return Ok(length.into());
    }
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err("has no unit; add one of ms, s, m, h or d");
    }
    if text.matches(':').count() == 1 {
        return Err("could be hours and minutes or minutes and seconds; use units, as in 1h30m");
    }
    // After hours, as in `1H30M`, it can only be minutes.
    let units = text.split(|c: char| !c.is_alphabetic());
    let mut before_hours = units.take_while(|unit| !unit.starts_with(['H', 'h']));
    if !text.starts_with('P') && before_hours.any(|unit| unit == "M") {
        return Err(
            "has the unit M, which could be minutes or months; write m for minutes or mo for months",
        );
    }
    if text.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() > 12) {
        return Err("has a number with too many digits; give a shorter duration");
    }

    // PostgreSQL writes `@ 1 day` and `0 mons`. Greek mu stands in for the micro sign.
    let lower = text.trim_start_matches(['@', ' ']).to_lowercase().replace('\u{3bc}', "u");
    let words = lower.split_whitespace().filter(|&word| word != "and").map(|word| match word {
        "mon" | "mons" => "months",
        _ => word.trim_start_matches('+'),
    });
    let text = words.collect::<Vec<_>>().join(" ");

    // Days before a clock: .NET's `1.02:03:04` and `1:02:03:04`, and SQL's `1 2:03:04`.
    if let Some((days, clock)) = text.split_once(['.', ':', ' '])
        && is_digits(days)
        && clock.matches(':').count() == 2
        && let Some(span) = span(&format!("{days}d {clock}"))
    {
        return length_of(span);
    }
    // jiff takes fractions of an hour at most.
    for (units, hours) in [(["d", "day", "days"], 24), (["w", "week", "weeks"], 7 * 24)] {
        if let Some(number) = units.iter().find_map(|unit| text.strip_suffix(unit))
            && number.trim().parse::<f64>().is_ok()
            && let Some(span) = span(&format!("{number}h"))
        {
            return Ok(length_of(span)?.rest.saturating_mul(hours).into());
        }
    }
    length_of(span(&text).ok_or(UNREADABLE)?)
}
