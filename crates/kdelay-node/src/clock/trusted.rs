//! The process's time: the system's, unless that has stepped and the brokers' has not.
//!
//! Invariant: every due time is judged, and every delivery stamped, by this clock alone.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use kdelay_protocol::UnixMillis;

use super::arbiter::Arbiter;
use crate::host::Host;

/// A shorter disagreement is a thread that was interrupted between reading two clocks, or a step
/// that the brokers have yet to confirm.
const WARN_AFTER: Duration = Duration::from_secs(1);
const UNCHECKED_AFTER: Duration = Duration::from_secs(15);
/// The pause between samples that are asked for doubles from the first to the second, or to the
/// third while a step is unconfirmed.
const SAMPLE_PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(600), Duration::from_secs(10)];

pub(crate) struct TrustedClock {
    zero: Instant,
    arbiter: Arbiter,
    distrusted_since: Option<Instant>,
    warned: bool,
    observed_at: Option<Instant>,
    /// When a sample was last taken or asked for, and how long until one is asked for again.
    sampled_at: Instant,
    sample_pause: Duration,
}

fn system_micros(host: &impl Host) -> i64 {
    host.system_time().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

impl TrustedClock {
    pub(crate) fn new(host: &impl Host) -> Self {
        let zero = host.now();
        Self {
            zero,
            arbiter: Arbiter::new(system_micros(host)),
            distrusted_since: None,
            warned: false,
            observed_at: None,
            sampled_at: zero,
            sample_pause: SAMPLE_PAUSES[0],
        }
    }

    fn micros(&self, at: Instant) -> i64 {
        at.saturating_duration_since(self.zero).as_micros() as i64
    }

    pub(crate) fn read(&mut self, host: &impl Host) -> SystemTime {
        let (system, monotonic) = (system_micros(host), self.micros(host.now()));
        let micros = monotonic + self.arbiter.origin(system - monotonic);
        UNIX_EPOCH + Duration::from_micros(micros.try_into().unwrap_or(0))
    }

    /// A broker's clock showed `time` at some moment `during` this span.
    pub(crate) fn observe(&mut self, host: &impl Host, time: UnixMillis, during: Range<Instant>) {
        let time = time.0.cast_signed().saturating_mul(1_000);
        let latest = time.saturating_add(1_000) - self.micros(during.start);
        self.read(host);
        self.arbiter.observe((time - self.micros(during.end)).min(latest)..=latest);
        (self.sampled_at, self.observed_at) = (during.end, Some(during.end));
        if !self.arbiter.distrusts_system() {
            self.sample_pause = SAMPLE_PAUSES[1];
        }
    }

    /// Seconds by which the system's clock is ahead of the brokers'.
    pub(crate) fn skew(&self) -> f64 {
        self.arbiter.skew() as f64 / 1e6
    }

    /// Whether a step has long been neither confirmed nor refuted, so that messages may be overdue.
    pub(crate) fn has_unchecked_step(&self, now: Instant) -> bool {
        let unchecked = self.distrusted_since.filter(|&since| self.observed_at < Some(since));
        unchecked.is_some_and(|since| now >= since + UNCHECKED_AFTER)
    }

    /// Tells the operator of a change, and says whether the caller should get a sample of the
    /// brokers' clock. Call it about once a second.
    pub(crate) fn review(&mut self, now: Instant) -> bool {
        let distrusted = self.arbiter.distrusts_system();
        if distrusted && self.distrusted_since.is_none() {
            self.sample_pause = Duration::ZERO;
        }
        let since = self.distrusted_since.unwrap_or(now);
        self.distrusted_since = distrusted.then_some(since);
        let warn = distrusted && now >= since + WARN_AFTER;
        match (std::mem::replace(&mut self.warned, warn), warn) {
            (false, true) => tracing::warn!(
                "this machine's clock is off by {:+.1} s, and is not believed until the brokers' \
                 clock agrees; check the time synchronisation of both",
                self.skew()
            ),
            (true, false) => tracing::info!("this machine's clock is believed again"),
            _ => {}
        }

        if now < self.sampled_at + self.sample_pause {
            return false;
        }
        let [least, settled, unconfirmed] = SAMPLE_PAUSES;
        let most = if distrusted { unconfirmed } else { settled };
        (self.sample_pause, self.sampled_at) = ((self.sample_pause * 2).clamp(least, most), now);
        true
    }
}
