//! When the next batch may begin, after a failure or under a broker's quota.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use kdelay_engine::Abort;

/// After a failure that no target caused; it doubles with each one in a row.
const PAUSE: RangeInclusive<Duration> = Duration::from_millis(5)..=Duration::from_millis(320);
/// Batches stay small for this long after a broker has throttled one.
const THROTTLED_FOR: Duration = Duration::from_secs(30);

pub(super) struct Backoff {
    until: Instant,
    pause: Duration,
    throttled_until: Option<Instant>,
}

impl Backoff {
    pub(super) fn new(now: Instant) -> Self {
        Self { until: now, pause: *PAUSE.start(), throttled_until: None }
    }

    /// The end of the pause that it is in.
    pub(super) fn ends_at(&self, now: Instant) -> Option<Instant> {
        Some(self.until).filter(|&until| now < until)
    }

    pub(super) fn is_throttled(&self, now: Instant) -> bool {
        self.throttled_until.is_some_and(|until| now < until + THROTTLED_FOR)
    }

    pub(super) fn succeeded(&mut self) {
        self.pause = *PAUSE.start();
    }

    /// Returns which targets are to blame, if any are. The others then need not wait.
    pub(super) fn failed(&mut self, abort: &Abort, now: Instant) -> Option<String> {
        let who = culprit(abort);
        if who.is_none() {
            self.until = now + self.pause;
            self.pause = (self.pause * 2).min(*PAUSE.end());
        }
        who
    }

    /// A quota's pause is spent between batches, since an open transaction holds back consumers.
    pub(super) fn throttle(&mut self, until: Option<Instant>) {
        self.throttled_until = self.throttled_until.max(until);
        self.until = self.until.max(until.unwrap_or(self.until));
    }
}

fn culprit(abort: &Abort) -> Option<String> {
    Some(match abort {
        Abort::Targets(blamed) if blamed.len() > 1 => {
            format!("writing to {} and {} more failed", blamed[0].0, blamed.len() - 1)
        }
        Abort::Targets(blamed) => format!("writing to {} failed", blamed[0].0),
        Abort::SomeTarget => "a target or a broker did not accept its records".into(),
        Abort::Rebalanced | Abort::Unattributed => return None,
    })
}
