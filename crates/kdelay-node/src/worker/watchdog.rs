//! Judges from a worker's commits and topic checks whether Kafka is out, and whether work that does
//! not move is stuck.
//!
//! Invariant: an outage ends only on evidence from after it, and only time in which Kafka answered
//! and the worker ran counts towards a stall.

use std::time::{Duration, Instant};

/// Failures that pass sooner than this are routine: a rebalance, or a leader's election.
const OUTAGE_AFTER: Duration = Duration::from_secs(2);
/// A topic check's requests have all timed out by then.
const CHECK_OVERDUE: Duration = Duration::from_secs(15);
/// A batch that fails is tried again well within this, unless its work has gone elsewhere.
const UNTRIED_AFTER: Duration = Duration::from_secs(5);
/// A worker reviews about once a second, unless the whole process was stopped.
const FROZEN_AFTER: Duration = Duration::from_secs(5);
/// Work that has not moved for the first of these is reported, and after the second restarted.
const STALL_LIMITS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(30)];
/// Far beyond all the time-outs of a transaction or a topic check together.
const HUNG_AFTER: Duration = Duration::from_secs(1_200);

/// Failures with no success between them.
struct Failures {
    first: Instant,
    latest: Instant,
    cause: String,
}

/// How one kind of work has been faring.
#[derive(Default)]
struct Progress {
    running_since: Option<Instant>,
    failures: Option<Failures>,
}

impl Progress {
    fn failed(&mut self, at: Instant, cause: String) {
        let first = self.failures.as_ref().map_or(at, |it| it.first);
        self.failures = Some(Failures { first, latest: at, cause });
    }

    fn lasting_failure(&self, now: Instant) -> Option<&str> {
        self.failures.as_ref().filter(|it| now >= it.first + OUTAGE_AFTER).map(|it| &*it.cause)
    }

    fn has_run_for(&self, span: Duration, now: Instant) -> bool {
        self.running_since.is_some_and(|since| now >= since + span)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StallAction {
    Report,
    Restart,
}

pub(super) struct Watchdog {
    checks: Progress,
    commits: Progress,
    /// When the latest topic check that Kafka answered began.
    answered_at: Option<Instant>,
    delivered_at: Instant,
    reviewed_at: Instant,
    healthy_since: Instant,
}

impl Watchdog {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            checks: Progress::default(),
            commits: Progress::default(),
            answered_at: None,
            delivered_at: now,
            reviewed_at: now,
            healthy_since: now,
        }
    }

    pub(super) fn check_began(&mut self, now: Instant) {
        self.checks.running_since = Some(now);
    }

    pub(super) fn check_ended(&mut self, failure: Option<String>) {
        let began = self.checks.running_since.take().expect("a check was running");
        match failure {
            Some(cause) => self.checks.failed(began, cause),
            None => (self.checks.failures, self.answered_at) = (None, Some(began)),
        }
    }

    pub(super) fn commit_began(&mut self, now: Instant) {
        self.commits.running_since = Some(now);
    }

    pub(super) fn committed(&mut self, delivered: bool, now: Instant) {
        self.commits = Progress::default();
        if delivered {
            self.delivered(now);
        }
    }

    pub(super) fn delivered(&mut self, now: Instant) {
        self.delivered_at = now;
    }

    /// `cause` is `None` if a target or a rebalance was to blame.
    pub(super) fn commit_failed(&mut self, cause: Option<String>, now: Instant) {
        self.commits.running_since = None;
        cause.into_iter().for_each(|cause| self.commits.failed(now, cause));
    }

    pub(super) fn commits_fail(&self, now: Instant) -> bool {
        self.commits.lasting_failure(now).is_some()
    }

    /// Why Kafka cannot be used, if it cannot. Call it about once a second.
    pub(super) fn review(&mut self, throttled: bool, now: Instant) -> Option<String> {
        // With nothing left to commit, no commit would ever clear it.
        let over = |it: &mut Failures| self.answered_at >= Some(it.latest + UNTRIED_AFTER);
        self.commits.failures.take_if(|it| self.commits.running_since.is_none() && over(it));

        let overdue = self.checks.has_run_for(CHECK_OVERDUE, now);
        let outage = self.checks.lasting_failure(now).or(self.commits.lasting_failure(now));
        let outage = outage.or(overdue.then_some("the brokers do not answer")).map(str::to_owned);
        let was_frozen = now >= std::mem::replace(&mut self.reviewed_at, now) + FROZEN_AFTER;
        if outage.is_some() || was_frozen || throttled {
            self.healthy_since = now;
        }
        outage
    }

    /// What to do about work that has stood still for this long.
    pub(super) fn judge(&self, stood: Duration, now: Instant) -> Option<StallAction> {
        let (stood, [report, restart]) = (stood.min(now - self.healthy_since), STALL_LIMITS);
        let action = if stood >= restart { StallAction::Restart } else { StallAction::Report };
        (stood >= report).then_some(action)
    }

    /// The same for one target. While others are being delivered, it is only waiting for its turn.
    pub(super) fn judge_target(&self, stood: Duration, now: Instant) -> Option<StallAction> {
        let at_most = self.judge(now - self.delivered_at, now).unwrap_or(StallAction::Report);
        self.judge(stood, now).map(|action| action.min(at_most))
    }

    pub(super) fn restarted(&mut self, now: Instant) {
        self.healthy_since = now;
    }

    /// The job of a task that should have answered long ago.
    pub(super) fn hung(&self, now: Instant) -> Option<&'static str> {
        let jobs = [(&self.commits, "commits"), (&self.checks, "looks at the topics")];
        jobs.into_iter().find(|(it, _)| it.has_run_for(HUNG_AFTER, now)).map(|(_, job)| job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at;

    #[test]
    fn an_outage_ends_only_when_kafka_has_answered_since() {
        let mut watchdog = Watchdog::new(at(0));
        watchdog.check_began(at(0));
        watchdog.commit_failed(Some("no answer".into()), at(1));
        assert_eq!(watchdog.review(false, at(2)), None);
        // The partitions have gone, so nothing more is committed.
        assert!((3..30).all(|second| watchdog.review(false, at(second)).is_some()));
        watchdog.check_ended(None);
        assert!(watchdog.review(false, at(30)).is_some());
        watchdog.check_began(at(31));
        watchdog.check_ended(None);
        assert_eq!(watchdog.review(false, at(31)), None);
    }

    #[test]
    fn a_check_that_does_not_come_back_is_an_outage_and_at_last_a_hung_thread() {
        let mut watchdog = Watchdog::new(at(0));
        watchdog.check_began(at(0));
        assert!(watchdog.review(false, at(20)).is_some() && watchdog.hung(at(20)).is_none());
        assert!(watchdog.hung(at(1_300)).is_some());
    }

    #[test]
    fn a_stall_is_reported_and_then_restarted_but_time_spent_frozen_does_not_count() {
        let mut watchdog = Watchdog::new(at(0));
        let mut verdict = |seconds: std::ops::Range<u64>| {
            let now = at(seconds.end);
            seconds.for_each(|second| drop(watchdog.review(false, at(second))));
            watchdog.judge(now - at(0), now)
        };
        assert_eq!([verdict(0..9), verdict(9..15)], [None, Some(StallAction::Report)]);
        assert_eq!([verdict(200..205), verdict(205..240)], [None, Some(StallAction::Restart)]);
    }

    #[test]
    fn a_target_that_waits_behind_others_is_reported_but_restarts_nothing() {
        let mut watchdog = Watchdog::new(at(0));
        let minute = Duration::from_secs(60);
        assert_eq!(watchdog.judge_target(minute, at(60)), Some(StallAction::Restart));
        watchdog.committed(true, at(59));
        assert_eq!(watchdog.judge_target(minute, at(60)), Some(StallAction::Report));
    }
}
