//! Picks a request's control headers out of all its headers, in one pass.
//!
//! Invariant: of a repeated header only the last is ever looked at.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::text::{Quoted, tidy, tidy_bytes};
use crate::{Header, ParseError, Refusal, header};

/// A header that [`Controls`] keeps. Indexes [`NAMES`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Control {
    Target,
    For,
    Until,
    Id,
    Op,
    Partition,
    Spread,
    MaxLate,
    Backoff,
    Cron,
    Every,
    Times,
    Misfire,
    Zone,
    Level,
    XDelay,
    EarlierAttempt,
    EarlierTarget,
}

const NAMES: [&str; Control::EarlierTarget as usize + 1] = [
    header::TARGET,
    header::FOR,
    header::UNTIL,
    header::ID,
    header::OP,
    header::PARTITION,
    header::SPREAD,
    header::MAX_LATE,
    header::BACKOFF,
    header::CRON,
    header::EVERY,
    header::TIMES,
    header::MISFIRE,
    header::ZONE,
    header::LEVEL,
    header::X_DELAY,
    header::DELAYED_ATTEMPT,
    header::DELAYED_TARGET,
];

impl Control {
    pub(crate) fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

pub(crate) struct Controls<'a> {
    found: [Option<&'a Header<'a>>; NAMES.len()],
    unknown: Option<&'a [u8]>,
}

impl<'a> Controls<'a> {
    pub(crate) fn of(headers: &'a [Header<'a>]) -> Self {
        let mut controls = Self { found: [None; NAMES.len()], unknown: None };
        for entry @ (name, _) in headers {
            let is_control = header::is_control(name);
            if !is_control && !header::is_stamp(name) {
                continue;
            }
            match NAMES.iter().position(|known| header::is(name, known)) {
                Some(index) => controls.found[index] = Some(entry),
                None if is_control => controls.unknown = Some(name),
                None => {}
            }
        }
        controls
    }

    pub(crate) fn check_all_known(&self) -> Result<(), Refusal> {
        let Some(name) = self.unknown else { return Ok(()) };
        let known: Vec<_> = NAMES.into_iter().filter(|name| name.starts_with("delay-")).collect();
        Err(Refusal::invalid(format_args!(
            "header {} is unknown, and names that start with delay- are reserved; rename it, or \
             use one of {}",
            Quoted(name),
            known.join(", "),
        )))
    }

    pub(crate) fn has(&self, control: Control) -> bool {
        self.found[control as usize].is_some()
    }

    /// Refuses the request if it has any of `controls`. `why` follows the header's name.
    pub(crate) fn forbid(&self, controls: &[Control], why: &str) -> Result<(), Refusal> {
        match controls.iter().find(|&&control| self.has(control)) {
            Some(control) => Err(Refusal::invalid(format_args!("{} {why}", control.name()))),
            None => Ok(()),
        }
    }

    /// The tidied value, which need not be text.
    pub(crate) fn bytes(&self, control: Control) -> Result<Option<&'a [u8]>, Refusal> {
        Ok(self.raw(control)?.map(tidy_bytes))
    }

    /// Runs `parse` on the tidied value, and puts the header's name before its error.
    pub(crate) fn parse<T>(
        &self,
        control: Control,
        parse: impl FnOnce(&'a str) -> Result<T, ParseError>,
    ) -> Result<Option<T>, Refusal> {
        self.raw(control)?.map(|value| parse_value(control.name(), value, parse)).transpose()
    }

    pub(crate) fn integer<T: FromStr + PartialOrd + Display>(
        &self,
        control: Control,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Refusal> {
        self.parse(control, |text| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let (least, most) = (range.start(), range.end());
                let problem =
                    format_args!("is not valid; give a whole number from {least} to {most}");
                ParseError::new(text, problem)
            })
        })
    }

    fn raw(&self, control: Control) -> Result<Option<&'a [u8]>, Refusal> {
        match self.found[control as usize] {
            Some((_, None)) => Err(Refusal::invalid(format_args!(
                "{} is null; give it a value, or leave the header out",
                control.name()
            ))),
            found => Ok(found.and_then(|(_, value)| *value)),
        }
    }
}

/// Runs `parse` on the tidied text of the header `name`.
pub(crate) fn parse_value<'a, T>(
    name: &str,
    value: &'a [u8],
    parse: impl FnOnce(&'a str) -> Result<T, ParseError>,
) -> Result<T, Refusal> {
    str::from_utf8(value)
        .ok()
        // A number in binary is often valid UTF-8, but starts with a zero byte.
        .filter(|text| !text.starts_with('\0'))
        .ok_or_else(|| ParseError::new(value, "is binary; send it as UTF-8 text, even a number"))
        .and_then(|text| parse(tidy(text)))
        .map_err(|error| Refusal::bad_value(name, error))
}
