//! Picks a request's control headers out of all its headers, in one pass.
//!
//! Invariant: a null or blank header is an absent one, and of the others only the last of each
//! name is looked at here.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::text::{Quoted, tidy, tidy_bytes};
use crate::{Header, ParseError, Refusal, header};

macro_rules! controls {
    ($($control:ident = $name:ident,)*) => {
        /// A header that [`Controls`] keeps. Indexes [`NAMES`].
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Control { $($control),* }

        const NAMES: [&str; [$(header::$name),*].len()] = [$(header::$name),*];
    };
}

controls! {
    Target = TARGET,
    For = FOR,
    Until = UNTIL,
    Id = ID,
    Op = OP,
    Partition = PARTITION,
    Spread = SPREAD,
    MaxLate = MAX_LATE,
    Backoff = BACKOFF,
    Cron = CRON,
    Every = EVERY,
    Times = TIMES,
    Misfire = MISFIRE,
    End = END,
    Tag = TAG,
    IfPending = IF_PENDING,
    MaxWait = MAX_WAIT,
    Remember = REMEMBER,
    Zone = ZONE,
    Level = LEVEL,
    XDelay = X_DELAY,
    EarlierAttempt = DELAYED_ATTEMPT,
    EarlierTarget = DELAYED_TARGET,
}

impl Control {
    pub(crate) fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

pub(crate) struct Controls<'a> {
    found: [Option<&'a [u8]>; NAMES.len()],
    unknown: Option<&'a [u8]>,
}

impl<'a> Controls<'a> {
    pub(crate) fn of(headers: &'a [Header<'a>]) -> Self {
        let mut controls = Self { found: [None; NAMES.len()], unknown: None };
        for &(name, value) in headers {
            let is_control = header::is_control(name);
            if !is_control && !header::is_stamp(name) {
                continue;
            }
            match NAMES.iter().position(|known| header::is(name, known)) {
                Some(index) if value.is_some_and(|it| !is_blank(it)) => {
                    controls.found[index] = value
                }
                Some(_) => {}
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
    #[inline]
    pub(crate) fn forbid(&self, controls: &[Control], why: &str) -> Result<(), Refusal> {
        match controls.iter().find(|&&control| self.has(control)) {
            Some(control) => Err(Refusal::invalid(format_args!("{} {why}", control.name()))),
            None => Ok(()),
        }
    }

    /// The tidied value, which need not be text.
    pub(crate) fn bytes(&self, control: Control) -> Option<&'a [u8]> {
        self.found[control as usize].map(tidy_bytes)
    }

    /// Runs `parse` on the tidied value, and puts the header's name before its error.
    #[inline]
    pub(crate) fn parse<T>(
        &self,
        control: Control,
        parse: impl FnOnce(&'a str) -> Result<T, ParseError>,
    ) -> Result<Option<T>, Refusal> {
        self.found[control as usize]
            .map(|value| parse_value(control.name(), value, parse))
            .transpose()
    }

    #[inline]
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
}

/// A column with nothing in it becomes a null header, or an empty one where there is no null.
fn is_blank(value: &[u8]) -> bool {
    tidy_bytes(value).is_empty()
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
