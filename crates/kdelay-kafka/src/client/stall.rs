//! Decides when a client that makes no progress is replaced.
//!
//! librdkafka can stop for good. For one, a broker that has been frozen is fenced, and its metadata
//! then lists no broker. librdkafka forgets every broker that is not listed, the bootstrap ones
//! too, and whether it bootstraps again depends on the order in which their threads end. No setting
//! changes that.
//!
//! Invariant: a stall counts only while Kafka answers a new client, and each replacement that does
//! not help makes the next one wait longer.

use std::fmt::Display;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::reachability::Reachable;

pub(crate) const CLIENT_REPLACEMENTS: &str = "kdelay_client_replacements_total";
/// The values of that metric's label.
pub(crate) const CLIENT_KINDS: [&str; 6] =
    ["admin", "offsets", "group-offsets", "reader", "sender", "member"];

/// How long a client may make no progress, unless it has a reason.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(5);
const ASK_AFTER: Duration = Duration::from_secs(2);
/// What a working client may need to find its way back after an outage.
const RECOVERY: Duration = Duration::from_secs(3);
/// Progress this long after a replacement shows that it helped.
const SETTLED: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct StallDetector {
    /// The metric's label.
    client: &'static str,
    stall: Option<Range<Instant>>,
    replaced_at: Option<Instant>,
    backoff: Duration,
}

impl StallDetector {
    pub(super) fn new(client: &'static str) -> Self {
        Self { client, stall: None, replaced_at: None, backoff: Duration::ZERO }
    }

    pub(super) fn progress(&mut self, now: Instant) {
        self.stall = None;
        if self.replaced_at.is_some_and(|at| now >= at + SETTLED) {
            self.backoff = Duration::ZERO;
        }
    }

    /// There was no progress during `span`, nor since the stall before it, if there is one.
    pub(super) fn stalled(&mut self, span: Range<Instant>) {
        let start = self.stall.as_ref().map_or(span.start, |stall| stall.start);
        self.stall = Some(start..span.end);
    }

    /// For an owner that knows when the present stall began, if there is one.
    pub(super) fn set_stall(&mut self, stalled_since: Option<Instant>, now: Instant) {
        match stalled_since {
            Some(since) => self.stall = Some(since.min(now)..now),
            None => self.progress(now),
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    /// Whether every replacement so far has helped.
    pub(super) fn is_settled(&self) -> bool {
        self.backoff.is_zero()
    }

    /// Why the client should be replaced, if it has been stalled for longer than `limit`.
    pub(super) fn stuck(
        &self,
        limit: Duration,
        reachable: impl FnOnce() -> Option<Reachable>,
    ) -> Option<String> {
        let stall = self.stall.as_ref()?;
        let (length, limit) = (stall.end - stall.start, limit + self.backoff);
        if length + STALL_LIMIT < limit + ASK_AFTER {
            return None;
        }
        let reachable = reachable().filter(|reachable| reachable.last_seen >= stall.start)?;
        (length >= limit && stall.end >= reachable.since + RECOVERY).then(|| {
            format!("it has made no progress for {} s, although Kafka answers", length.as_secs())
        })
    }

    /// For a client that is known to be of no more use.
    pub(super) fn may_replace(&self, now: Instant) -> bool {
        self.replaced_at.is_none_or(|at| now >= at + self.backoff)
    }

    pub(super) fn replacing(&mut self, cause: impl Display, now: Instant) {
        tracing::warn!(client = self.client, "replacing a Kafka client: {cause}");
        metrics::counter!(CLIENT_REPLACEMENTS, "client" => self.client).increment(1);
        (self.stall, self.replaced_at) = (None, Some(now));
        self.backoff = (2 * self.backoff).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The seconds at which a client that never works is replaced, if Kafka answers from `back`.
    fn replacements(back: u32, until: u32) -> Vec<u32> {
        let (start, mut detector) = (Instant::now(), StallDetector::new("test"));
        let replaced = |&second: &u32| {
            let now = start + second * SECOND;
            let reachable = Reachable { since: start + back * SECOND, last_seen: now };
            detector.stalled(now - SECOND..now);
            let stuck = detector.stuck(STALL_LIMIT, || (second >= back).then_some(reachable));
            stuck.inspect(|_| detector.replacing("test", now)).is_some()
        };
        (1..until).filter(replaced).collect()
    }

    #[test]
    fn replacements_that_do_not_help_come_ever_further_apart() {
        assert_eq!(replacements(0, 140), [5, 11, 18, 27, 40, 61, 96, 131]);
    }

    #[test]
    fn nothing_is_replaced_during_an_outage_nor_just_after_it() {
        assert_eq!(replacements(600, 605), [603]);
    }

    #[test]
    fn what_kafka_answered_before_the_stall_proves_nothing() {
        let (start, mut detector) = (Instant::now(), StallDetector::new("test"));
        detector.stalled(start + SECOND..start + 60 * SECOND);
        let long_ago = Reachable { since: start, last_seen: start };
        assert_eq!(detector.stuck(STALL_LIMIT, || Some(long_ago)), None);
    }

    #[test]
    fn only_progress_that_lasts_ends_the_back_off() {
        let (start, mut detector) = (Instant::now(), StallDetector::new("test"));
        detector.replacing("test", start);
        detector.progress(start);
        assert!(!detector.may_replace(start) && !detector.is_settled());
        detector.progress(start + SETTLED);
        assert!(detector.is_settled());
    }
}
