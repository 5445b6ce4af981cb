//! Works out when a request falls due.
//!
//! Invariant: the answer depends only on the rules, the record and where it lies.

use std::hash::Hasher;
use std::time::Duration;

use siphasher::sip::SipHasher13;

use crate::controls::{Control, Controls};
use crate::cron::{Expression, normalised};
use crate::duration::{Period, parse_period};
use crate::millis::ceil_millis;
use crate::{Cadence, ParseError, Reason, Refusal, Rules, Series, Source, UnixMillis, Zone};
use crate::{Record, header, parse_duration, parse_instant};

/// RocketMQ's default `messageDelayLevel`.
const LEVEL_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// With less, each occurrence could be missed in the time that it takes to deliver one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Timing<'a> {
    pub rules: &'a Rules,
    pub controls: &'a Controls<'a>,
    pub source: Source<'a>,
    pub target: &'a str,
    pub id: Option<&'a [u8]>,
}

pub(crate) struct FirstDue {
    pub due: UnixMillis,
    pub attempt: Option<u32>,
    pub series: Option<Series>,
}

impl Timing<'_> {
    pub(crate) fn first_due(&self) -> Result<FirstDue, Refusal> {
        use Control::{Backoff, Cron, End, Every, For, Level, Misfire, Times, Until, XDelay};
        let controls = self.controls;
        let counts_months = |it| self.period(it).is_ok_and(|it| it.is_some_and(|it| it.months > 0));
        if controls.has(Control::Zone)
            && ![Cron, Until, End].into_iter().any(|it| controls.has(it))
            && ![For, Every].into_iter().any(counts_months)
        {
            [For, Every].into_iter().try_for_each(|it| self.period(it).map(drop))?;
            let why = "applies only to delay-cron and delay-until, to delay-end, and to months and \
                       years; remove it, or use one of those";
            controls.forbid(&[Control::Zone], why)?;
        }
        if controls.has(Cron) || controls.has(Every) {
            self.at_most_one(&[Cron, Every, Backoff, XDelay, Level])?;
            self.at_most_one(&[For, Until])?;
            return self.series();
        }
        let why = "applies only to a series; remove it, or add delay-cron or delay-every";
        controls.forbid(&[Times, Misfire, End], why)?;
        let way = self.at_most_one(&[For, Until, Backoff, XDelay, Level])?;

        let (time, attempt) = match controls.parse(Backoff, Ok)? {
            Some(ladder) => self.retry(ladder).map(|(time, attempt)| (time, Some(attempt)))?,
            None => (self.stated_time()?.map_or_else(|| self.default_time(), Ok)?, None),
        };
        let what = way.map_or("the default delay", Control::name);
        self.rules.check_delay(what, time.since(self.source.timestamp))?;
        let due = time.saturating_add(self.spread_offset(time)?).clamped();
        Ok(FirstDue { due, attempt, series: None })
    }

    fn at_most_one(&self, rivals: &[Control]) -> Result<Option<Control>, Refusal> {
        let mut present = rivals.iter().copied().filter(|&control| self.controls.has(control));
        match (present.next(), present.next()) {
            (Some(one), Some(other)) => Err(Refusal::invalid(format_args!(
                "{} and {} both give the time; keep only one",
                one.name(),
                other.name()
            ))),
            (only, _) => Ok(only),
        }
    }

    fn after(&self, delay: Duration) -> UnixMillis {
        self.source.timestamp.saturating_add(delay)
    }

    fn stated_time(&self) -> Result<Option<UnixMillis>, Refusal> {
        let controls = self.controls;
        let delay = if let Some(Period { months, rest }) = self.period(Control::For)? {
            if months > 0 {
                let zone = self.needed_zone("delay-for counts months or years, but")?;
                let then = zone.add_months(self.source.timestamp, months);
                return Ok(Some(then.unwrap_or(UnixMillis(u64::MAX)).saturating_add(rest)));
            }
            rest
        } else if let Some(delay) = controls.parse(Control::XDelay, parse_millis)? {
            delay
        } else if let Some(level) = controls.parse(Control::Level, parse_level)? {
            level
        } else {
            return self.instant(Control::Until);
        };
        Ok(Some(self.after(delay)))
    }

    fn default_time(&self) -> Result<UnixMillis, Refusal> {
        self.rules.default_delay.map(|delay| self.after(delay)).ok_or_else(|| {
            Refusal::invalid(
                "the request gives no time and this intake has no default delay; add delay-for \
                 (such as 15m) or delay-until",
            )
        })
    }

    fn zone(&self) -> Result<Option<Zone>, Refusal> {
        let named = self.controls.parse(Control::Zone, str::parse)?;
        Ok(named.or_else(|| self.rules.default_zone.clone()))
    }

    /// `what` begins the refusal.
    fn needed_zone(&self, what: &str) -> Result<Zone, Refusal> {
        self.zone()?.ok_or_else(|| {
            Refusal::invalid(format_args!(
                "{what} has no zone and this intake has no default; add delay-zone, such as \
                 Europe/Berlin or UTC"
            ))
        })
    }

    fn instant(&self, control: Control) -> Result<Option<UnixMillis>, Refusal> {
        let zone = self.zone()?;
        self.controls.parse(control, |text| parse_instant(text, zone.as_ref()))
    }

    fn period(&self, control: Control) -> Result<Option<Period>, Refusal> {
        self.controls.parse(control, parse_period)
    }

    /// The time and the number of the ladder's next step.
    fn retry(&self, ladder: &str) -> Result<(UnixMillis, u32), Refusal> {
        let earlier_target = self.controls.bytes(Control::EarlierTarget);
        let taken = match earlier_target {
            Some(earlier) if earlier != self.target.as_bytes() => 0,
            _ => self.controls.integer(Control::EarlierAttempt, 0..=u32::MAX)?.unwrap_or(0),
        };
        match ladder_step(ladder, taken).map_err(|e| Refusal::bad_value(header::BACKOFF, e))? {
            Some(delay) => Ok((self.after(delay), taken + 1)),
            None => Err(Refusal::new(
                Reason::RetriesExhausted,
                format_args!(
                    "delay-backoff has no step after attempt {taken}; fix what keeps failing and \
                     resend the message, or use a longer ladder"
                ),
            )),
        }
    }

    fn series(&self) -> Result<FirstDue, Refusal> {
        if self.id.is_none() {
            return Err(Refusal::invalid(
                "a series has no delay-id, so nothing could ever cancel it; add one",
            ));
        }
        let now = self.source.timestamp;
        let start = self.stated_time()?;
        let series = Series {
            cadence: self.cadence(start)?,
            times: self.controls.integer(Control::Times, 1..=u64::MAX)?,
            misfire: self.controls.parse(Control::Misfire, str::parse)?.unwrap_or_default(),
            shift_ms: ceil_millis(self.spread_offset(now)?),
            end: self.instant(Control::End)?,
        };
        // The start itself may be an occurrence. A past start only sets the phase, so that
        // registering the series again does not replay it.
        let before_start =
            |start: UnixMillis| start.0.saturating_add(series.shift_ms).saturating_sub(1);
        // An earlier registration keeps an occurrence in this very millisecond, so this one must
        // not fire it too. An interval that counts from this request shares none with another.
        let starts_at_once = self.controls.has(Control::Every) && self.controls.has(Control::For);
        let after = match start {
            Some(start) if start > now || starts_at_once => before_start(start),
            Some(start) => before_start(start).max(now.0),
            None => now.0,
        };
        let due = series.next_after(UnixMillis(after)).ok_or_else(|| {
            Refusal::invalid(match series.end {
                Some(_) => "the series has no occurrence left before its delay-end; end it later",
                None => "the series starts too late to have an occurrence; start it earlier",
            })
        })?;
        self.rules.check_delay("the series' first occurrence", due.since(now))?;
        Ok(FirstDue { due, attempt: None, series: Some(series) })
    }

    fn cadence(&self, start: Option<UnixMillis>) -> Result<Cadence, Refusal> {
        let checked = |text| {
            let stored = normalised(text);
            Expression::parse(&stored).map(|_| stored)
        };
        if let Some(expression) = self.controls.parse(Control::Cron, checked)? {
            let zone = self.needed_zone(header::CRON)?;
            return Ok(Cadence::Cron { expression: expression.into(), zone: zone.name().into() });
        }
        let Period { months, rest: interval } = self.period(Control::Every)?.unwrap_or_default();
        if months > 0 {
            return self.monthly(months, interval, start);
        }
        if interval < SHORTEST_INTERVAL {
            return Err(Refusal::invalid(format_args!(
                "delay-every is under {SHORTEST_INTERVAL:?}, which is too short to keep up with; \
                 give an interval such as 1s"
            )));
        }
        self.rules.check_delay(header::EVERY, interval)?;
        Ok(Cadence::Every { interval_ms: ceil_millis(interval), anchor: start.unwrap_or_default() })
    }

    fn monthly(
        &self,
        months: u64,
        rest: Duration,
        start: Option<UnixMillis>,
    ) -> Result<Cadence, Refusal> {
        if !rest.is_zero() {
            return Err(Refusal::invalid(
                "delay-every mixes months with days or less, which would drift through the month; \
                 give whole months or years, such as 1mo, or days, such as 45d",
            ));
        }
        let (zone, now) =
            (self.needed_zone("delay-every counts months or years, but")?, self.source.timestamp);
        let next = zone.add_months(now, months).unwrap_or(UnixMillis(u64::MAX));
        self.rules.check_delay(header::EVERY, next.since(now))?;
        // Sent on 31 January to start in a month, it goes on with 31 March and not the 28th.
        let (anchor, first) = match self.period(Control::For)? {
            Some(Period { months, rest: Duration::ZERO }) => (now, months),
            _ => (start.unwrap_or_else(|| zone.first_new_year()), 0),
        };
        Ok(Cadence::Months { months, anchor, first, zone: zone.name().into() })
    }

    /// An offset within `delay-spread`, to be added to `time`. A named message always gets the
    /// same one, so sending it again does not move it.
    fn spread_offset(&self, time: UnixMillis) -> Result<Duration, Refusal> {
        let Some(spread) = self.controls.parse(Control::Spread, parse_duration)? else {
            return Ok(Duration::ZERO);
        };
        let longest = time.since(self.source.timestamp).saturating_add(spread);
        self.rules.check_delay(header::SPREAD, longest)?;

        let mut hasher = SipHasher13::new();
        hasher.write(self.target.as_bytes());
        hasher.write(b"/");
        match self.id {
            Some(id) => hasher.write(id),
            None => {
                hasher.write(&self.source.partition.to_le_bytes());
                hasher.write(&self.source.offset.to_le_bytes());
            }
        }
        Ok(Duration::from_millis(hasher.finish().checked_rem(ceil_millis(spread)).unwrap_or(0)))
    }
}

/// A series' start as its request gives it, in one spelling: the same for two registrations exactly
/// if their `delay-for` or `delay-until` is. Empty if it has neither.
pub fn stated_start(request: Record<'_>) -> String {
    let controls = Controls::of(request.headers);
    if let Ok(Some(Period { months, rest })) = controls.parse(Control::For, parse_period) {
        return format!("{months}mo{}ms", rest.as_millis());
    }
    let zone = controls.parse(Control::Zone, str::parse).ok().flatten();
    let until = controls.parse(Control::Until, |text| {
        Ok(parse_instant(text, zone.as_ref()).map_or_else(|_| text.into(), |it| it.to_string()))
    });
    until.ok().flatten().unwrap_or_default()
}

/// As in RabbitMQ, a negative delay is none: it is what subtracting from a past deadline gives.
fn parse_millis(text: &str) -> Result<Duration, ParseError> {
    match text.parse::<f64>() {
        Ok(millis) if millis.is_finite() => Ok(Duration::from_millis(millis.ceil() as u64)),
        _ => {
            let problem = "is not a number of milliseconds; give one, or use delay-for with a unit";
            Err(ParseError::new(text, problem))
        }
    }
}

/// As in RocketMQ, a level under the first is no delay, and one over the last is the last.
fn parse_level(text: &str) -> Result<Duration, ParseError> {
    let level: i64 = text
        .parse()
        .map_err(|_| ParseError::new(text, "is not a level; give a whole number from 1 to 18"))?;
    let reached = level.clamp(0, LEVEL_SECONDS.len() as i64) as usize;
    Ok(Duration::from_secs(LEVEL_SECONDS[..reached].last().copied().unwrap_or(0)))
}

/// The step after `taken` steps. All are checked, so that a bad one shows at the first failure.
fn ladder_step(ladder: &str, taken: u32) -> Result<Option<Duration>, ParseError> {
    const MAX_STEPS: u32 = 1000;
    // As Java, JSON and Python print a list.
    let list = ladder.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(ladder);
    let mut next = None;
    let mut previous = "";
    for (index, step) in (0..).zip(list.split(',')) {
        if index == MAX_STEPS {
            return Err(ParseError::new(
                ladder,
                format_args!("has over {MAX_STEPS} steps; use fewer"),
            ));
        }
        if step.contains(':') && (previous.ends_with("day") || previous.ends_with("days")) {
            let problem = "has days, a comma and a time, which could be one step or two; use \
                           units, as in 1d2h";
            return Err(ParseError::new(ladder, problem));
        }
        let delay = parse_duration(step.trim_matches([' ', '"', '\'']))?;
        if index == taken {
            next = Some(delay);
        }
        previous = step;
    }
    Ok(next)
}
