//! Rewrites what crontab, Spring and Quartz accept into the one form that is stored.
//!
//! Invariant: a rewritten expression means the same to every release that can read it, and a stored
//! one is never rewritten, so a series keeps its times through an upgrade and back.

use std::borrow::Cow;

pub(super) const MAX_EXPRESSION_BYTES: usize = 512;

pub(super) struct Field {
    pub name: &'static str,
    /// For an error message.
    pub takes: &'static str,
    first: usize,
    last: usize,
    /// From the value 1 on.
    names: &'static [&'static str],
}

#[rustfmt::skip]
const MONTHS: &[&str] = &[
    "JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE", "JULY", "AUGUST", "SEPTEMBER",
    "OCTOBER", "NOVEMBER", "DECEMBER",
];
const WEEKDAYS: &[&str] =
    &["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];

const FIELDS: [Field; 6] = [
    Field { name: "second", takes: "0 to 59", first: 0, last: 59, names: &[] },
    Field { name: "minute", takes: "0 to 59", first: 0, last: 59, names: &[] },
    Field { name: "hour", takes: "0 to 23", first: 0, last: 23, names: &[] },
    Field { name: "day", takes: "1 to 31, L, L-3 or 15W", first: 1, last: 31, names: &[] },
    Field { name: "month", takes: "1 to 12 or JAN to DEC", first: 1, last: 12, names: MONTHS },
    Field {
        name: "weekday",
        takes: "MON to SUN, MON#2 or FRIL",
        first: 1,
        last: 7,
        names: WEEKDAYS,
    },
];

/// What each word of an expression is, given how many it has.
pub(super) fn fields(words: usize) -> &'static [Field] {
    &FIELDS[usize::from(words == 5)..]
}

/// The position of the day. The month and the weekday follow it.
pub(super) fn day_position(words: usize) -> usize {
    if words == 5 { 2 } else { 3 }
}

fn is_any(word: &str) -> bool {
    matches!(word, "*" | "?")
}

/// The form to store. Text that needs no change, or is beyond help, is left as it is.
pub(crate) fn normalised(text: &str) -> Cow<'_, str> {
    let typed: Vec<_> = text.split_whitespace().collect();
    if text.len() > MAX_EXPRESSION_BYTES || !(5..=7).contains(&typed.len()) {
        return text.into();
    }
    let mut words: Vec<_> = typed.iter().map(|&word| word.to_owned()).collect();
    for (word, field) in words.iter_mut().zip(fields(typed.len())) {
        let plus = if word.starts_with('+') { "+" } else { "" };
        let items = word[plus.len()..].split(',').map(|it| field.unwrapped(field.abbreviated(it)));
        *word = format!("{plus}{}", items.collect::<Vec<_>>().join(","));
    }
    let at = day_position(typed.len());
    let (day, weekday) = (typed[at], typed[at + 2]);
    if weekday.eq_ignore_ascii_case("L") && day == "?" {
        // Quartz's last day of the week.
        words[at + 2] = "SAT".into();
    }
    // crontab wants both to match when either starts with a star. Spring always does.
    let starred = day.starts_with('*') || weekday.starts_with('*');
    if starred && !is_any(day) && !is_any(weekday) && !weekday.starts_with('+') {
        words[at + 2].insert(0, '+');
    }
    if words == typed { text.into() } else { words.join(" ").into() }
}

impl Field {
    /// Cuts each name to three letters, whether it was whole or, like `Thurs`, shortened.
    fn abbreviated(&self, item: &str) -> String {
        let pieces = item.split_inclusive(|c: char| !c.is_ascii_alphabetic()).map(|piece| {
            let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
            let upper = word.to_ascii_uppercase();
            match self.names.iter().find(|name| word.len() > 3 && name.starts_with(&upper)) {
                Some(name) => format!("{}{}", &name[..3], &piece[word.len()..]),
                None => piece.to_owned(),
            }
        });
        pieces.collect()
    }

    fn value(&self, word: &str) -> Option<usize> {
        let named = || self.names.iter().position(|name| name[..3].eq_ignore_ascii_case(word));
        word.parse().ok().or_else(|| Some(1 + named()?))
    }

    /// The ends of a range that passes the field's last value, as in `22-2`.
    fn wrapping<'a>(&self, range: &'a str) -> Option<(&'a str, &'a str)> {
        // Sunday both begins and ends the week.
        let (from, to) = range.split_once('-').filter(|it| !it.0.eq_ignore_ascii_case("SUN"))?;
        (self.value(from)? > self.value(to)?).then_some((from, to))
    }

    /// Splits such a range in two.
    fn unwrapped(&self, item: String) -> String {
        let Some((from, to)) = self.wrapping(&item) else { return item };
        // Names stay names, since numbered weekdays are refused in Quartz's shape.
        let spelt = |value: usize| match self.names {
            [] => value.to_string(),
            names => names[value - 1][..3].to_owned(),
        };
        let (first, last) = (spelt(self.first), spelt(self.last));
        match to {
            "0" if self.names == WEEKDAYS => format!("{from}-{last}"),
            _ => format!("{from}-{last},{first}-{to}"),
        }
    }
}

/// Refuses what the dialects would read differently, and what belongs in another header.
pub(super) fn check(text: &str) -> Result<(), &'static str> {
    let words: Vec<_> = text.split_whitespace().collect();
    let (day, weekday) = match words[..] {
        [zone, ..] if zone.starts_with("CRON_TZ=") || zone.starts_with("TZ=") => {
            return Err("names its zone; move that to delay-zone");
        }
        ["@every", ..] => return Err("is an interval; move that to delay-every, such as 90m"),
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
    if numbered && (day == "?" || words.len() == 7) {
        return Err("numbers its weekdays, and 1 is Sunday in Quartz but Monday in crontab and \
                    Spring; use names such as MON-FRI");
    }
    if words.len() > 5 && !is_any(day) && !is_any(weekday) && !weekday.starts_with('+') {
        return Err("limits both the day and the weekday, which means either in crontab but both \
                    in Spring; use five fields for either, or put + before the weekday for both");
    }
    words.iter().zip(fields(words.len())).try_for_each(|(word, field)| check_steps(word, field))
}

/// Refuses steps that do not mean what they seem to.
fn check_steps(word: &str, field: &Field) -> Result<(), &'static str> {
    for item in word.trim_start_matches('+').split(',') {
        let (range, step) = item.split_once('/').unwrap_or((item, ""));
        if step.parse().is_ok_and(|step: usize| step > field.last - field.first + 1) {
            return Err("has a step larger than its field, and a step starts again with each \
                        round of the field; use delay-every, such as 90m");
        }
        if field.wrapping(range).is_some() {
            return Err(
                "has a step in a range that passes the end of its field; list the values, \
                        such as 22,0,2",
            );
        }
    }
    Ok(())
}
