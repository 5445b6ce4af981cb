//! The service's metrics.
//!
//! Invariant: the number of series is bounded, whatever producers send.

use std::collections::BTreeMap;
use std::time::Duration;

use kdelay_engine::{BatchCounts, Delivery, TargetStatus};
use kdelay_protocol::{Reason, UnixMillis};
use metrics::{Counter, Gauge, Histogram, SharedString, counter, gauge, histogram};
use parking_lot::Mutex;

use crate::status::{PartitionState, PartitionStatus, RestoreStatus, StandbyStatus, WorkerStatus};

/// In seconds.
pub const LATENESS_BUCKETS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0, 300.0, 3600.0,
];

const MOST_TARGETS: usize = 100;
/// No target can have this name.
const OTHER_TARGETS: &str = "__other__";

const GAUGES: &[(&str, &str)] = &[
    ("kdelay_pending_messages", "Messages that this instance holds."),
    ("kdelay_pending_bytes", "About what those messages take in the state log."),
    ("kdelay_cold_messages", "Those of the messages that are wholly on the disk."),
    ("kdelay_remembered_ids", "Ids that count as pending although their messages have ended."),
    (
        "kdelay_cancels_in_progress",
        "Cancels by tag or filter, in each partition, with messages left to remove.",
    ),
    ("kdelay_at_least_once", "1 if this instance delivers at least once, and 0 if exactly once."),
    ("kdelay_intake_partitions", "Partitions that the intake has."),
    ("kdelay_owned_partitions", "Partitions that the group has given this instance."),
    ("kdelay_restoring_partitions", "Owned partitions that are being restored."),
    ("kdelay_restore_progress_ratio", "How far the slowest restore or warm-up is; 1 with none."),
    ("kdelay_restore_remaining_seconds", "About how long that will still take."),
    ("kdelay_standby_partitions", "Partitions of other instances that this one has a copy of."),
    (
        "kdelay_standby_lag_records",
        "Offsets of the state topic that those copies have yet to read.",
    ),
    ("kdelay_halted_partitions", "Owned partitions that wait for an operator."),
    ("kdelay_intake_paused_partitions", "Owned partitions that deliver but take nothing in."),
    ("kdelay_intake_lag_records", "Offsets of the owned partitions that are not yet committed."),
    ("kdelay_brokers_reachable", "1 while Kafka answers and transactions can be written."),
    (
        "kdelay_stalled",
        "1 while something is overdue or unread, and not moving, for no known reason.",
    ),
    ("kdelay_throttled", "1 while a broker's quota has lately slowed transactions down."),
    ("kdelay_clock_skew_seconds", "How far this machine's clock is ahead of the brokers'."),
    ("kdelay_named_hold_seconds", "How long a due named message has waited for possible cancels."),
    ("kdelay_overdue_seconds", "Age of the oldest due message that is not yet delivered."),
    ("kdelay_target_paused", "1 while an operator has paused the target."),
    ("kdelay_target_rate_limit", "Messages a second allowed over the cluster; 0 for no limit."),
    ("kdelay_target_redirected", "1 while an operator has redirected the target."),
    ("kdelay_erasure_overdue_seconds", "How far past --erase-after the oldest ended payload is."),
    ("kdelay_target_faulty", "1 while the target is missing, denied, unavailable or failing."),
];

const COUNTERS: &[(&str, &str)] = &[
    ("kdelay_scheduled_total", "Messages taken in."),
    ("kdelay_delivered_total", "Deliveries committed."),
    ("kdelay_cancelled_total", "Messages cancelled."),
    ("kdelay_replaced_total", "Messages replaced by a later one with the same id."),
    ("kdelay_rescheduled_total", "Messages moved to another time."),
    ("kdelay_dropped_total", "Requests dropped because their id was pending or remembered."),
    ("kdelay_dead_letters_total", "Dead letters committed."),
    ("kdelay_requests_lost_total", "Intake offsets that were removed before they were read."),
    ("kdelay_transactions_total", "Transactions, by how they ended."),
    ("kdelay_producer_replacements_total", "Transactional producers that were replaced."),
    ("kdelay_trim_failures_total", "Attempts to trim an internal topic that failed."),
];

const HISTOGRAMS: &[(&str, &str)] = &[
    ("kdelay_lateness_seconds", "From a message's due time to the commit of its delivery."),
    ("kdelay_transaction_seconds", "How long a transaction that committed took."),
];

/// Gives the installed recorder each metric's help text.
pub fn describe_metrics() {
    GAUGES.iter().for_each(|&(name, help)| metrics::describe_gauge!(name, help));
    COUNTERS.iter().for_each(|&(name, help)| metrics::describe_counter!(name, help));
    HISTOGRAMS.iter().for_each(|&(name, help)| metrics::describe_histogram!(name, help));
}

struct TargetMeters {
    delivered: Counter,
    /// Overdue, paused, rate limit, faulty, redirected.
    gauges: [Gauge; 5],
}

impl TargetMeters {
    fn new(intake: &str, target: &str) -> Self {
        let labels = [("intake", intake.to_owned()), ("target", target.to_owned())];
        let names = [
            "kdelay_overdue_seconds",
            "kdelay_target_paused",
            "kdelay_target_rate_limit",
            "kdelay_target_faulty",
            "kdelay_target_redirected",
        ];
        Self {
            delivered: counter!("kdelay_delivered_total", &labels),
            gauges: names.map(|name| gauge!(name, &labels)),
        }
    }
}

pub(crate) struct Meters {
    intake: SharedString,
    /// Scheduled, cancelled, replaced, rescheduled, dropped.
    changes: [Counter; 5],
    dead_letters: BTreeMap<Reason, Counter>,
    pub requests_lost: Counter,
    pub aborted: Counter,
    pub unknown: Counter,
    pub producer_replacements: Counter,
    pub trim_failures: Counter,
    pub clock_skew: Gauge,
    committed: Counter,
    lateness: Histogram,
    transaction: Histogram,
    targets: Mutex<BTreeMap<String, TargetMeters>>,
}

impl Meters {
    /// Every series exists from the start, so that a first increase can be seen.
    pub(crate) fn new(intake: &str, delivery: Delivery) -> Self {
        let plain = |name: &'static str| counter!(name, "intake" => intake.to_owned());
        let with = |name: &'static str, key: &'static str, value: &'static str| counter!(name, "intake" => intake.to_owned(), key => value);
        let dead =
            |reason: Reason| (reason, with("kdelay_dead_letters_total", "reason", reason.as_str()));
        let ended = |outcome| with("kdelay_transactions_total", "outcome", outcome);
        let other = (OTHER_TARGETS.to_owned(), TargetMeters::new(intake, OTHER_TARGETS));
        let changes = [
            "kdelay_scheduled_total",
            "kdelay_cancelled_total",
            "kdelay_replaced_total",
            "kdelay_rescheduled_total",
            "kdelay_dropped_total",
        ];
        let meters = Self {
            intake: SharedString::from_shared(intake.into()),
            changes: changes.map(plain),
            dead_letters: Reason::ALL.into_iter().map(dead).collect(),
            requests_lost: plain("kdelay_requests_lost_total"),
            aborted: ended("aborted"),
            unknown: ended("unknown"),
            committed: ended("committed"),
            producer_replacements: plain("kdelay_producer_replacements_total"),
            trim_failures: plain("kdelay_trim_failures_total"),
            clock_skew: gauge!("kdelay_clock_skew_seconds", "intake" => intake.to_owned()),
            lateness: histogram!("kdelay_lateness_seconds", "intake" => intake.to_owned()),
            transaction: histogram!("kdelay_transaction_seconds", "intake" => intake.to_owned()),
            targets: Mutex::new(BTreeMap::from([other])),
        };
        meters.set("kdelay_at_least_once", (delivery == Delivery::AtLeastOnce).into());
        meters.set_gauges(&[], &[], 0);
        meters.set_progress(&[], StandbyStatus::default());
        meters
    }

    /// The label under which a target is counted.
    fn label<'a>(&self, targets: &mut BTreeMap<String, TargetMeters>, target: &'a str) -> &'a str {
        if !targets.contains_key(target) {
            if targets.len() > MOST_TARGETS {
                return OTHER_TARGETS;
            }
            targets.insert(target.to_owned(), TargetMeters::new(&self.intake, target));
        }
        target
    }

    pub(crate) fn count_commit(&self, counts: &BatchCounts, at: UnixMillis, took: Duration) {
        self.committed.increment(1);
        self.transaction.record(took);
        self.count_batch(counts, at);
    }

    pub(crate) fn count_batch(&self, counts: &BatchCounts, at: UnixMillis) {
        let changes = [
            counts.scheduled,
            counts.cancelled,
            counts.replaced,
            counts.rescheduled,
            counts.dropped,
        ];
        self.changes.iter().zip(changes).for_each(|(counter, count)| counter.increment(count));
        for (reason, count) in &counts.dead_letters {
            self.dead_letters[reason].increment(*count);
        }
        for same in counts.expected_at.chunk_by(|a, b| a == b) {
            self.lateness.record_many(at.since(same[0]), same.len());
        }
        let mut targets = self.targets.lock();
        for (target, count) in &counts.delivered {
            let label = self.label(&mut targets, target);
            targets[label].delivered.increment(*count as u64);
        }
    }

    fn set(&self, name: &'static str, value: f64) {
        gauge!(name, "intake" => self.intake.clone()).set(value);
    }

    pub(crate) fn set_progress(&self, workers: &[WorkerStatus], standby: StandbyStatus) {
        let slowest = RestoreStatus::slowest(workers, &standby);
        self.set("kdelay_restore_progress_ratio", slowest.map_or(1.0, |it| it.ratio));
        self.set(
            "kdelay_restore_remaining_seconds",
            slowest.and_then(|it| it.remaining_seconds).unwrap_or(0.0),
        );
        self.set("kdelay_standby_partitions", standby.copies as f64);
        self.set("kdelay_standby_lag_records", standby.lag as f64);
    }

    pub(crate) fn set_gauges(
        &self,
        workers: &[WorkerStatus],
        all: &[TargetStatus],
        partitions: u32,
    ) {
        let set = |name, value| self.set(name, value);
        let sum = |of: &dyn Fn(&PartitionStatus) -> u64| {
            workers.iter().flat_map(|worker| &worker.partitions).map(of).sum::<u64>() as f64
        };
        let in_state = |state: PartitionState| sum(&|it| u64::from(it.state == state));
        set("kdelay_pending_messages", sum(&|it| it.pending));
        set("kdelay_pending_bytes", sum(&|it| it.pending_bytes));
        set("kdelay_intake_lag_records", sum(&|it| it.lag));
        set("kdelay_intake_partitions", partitions.into());
        set("kdelay_owned_partitions", sum(&|_| 1));
        set("kdelay_restoring_partitions", in_state(PartitionState::Restoring));
        set("kdelay_halted_partitions", in_state(PartitionState::Halted));
        set("kdelay_intake_paused_partitions", in_state(PartitionState::IntakePaused));
        set("kdelay_brokers_reachable", workers.iter().all(|it| it.outage.is_none()).into());
        set("kdelay_stalled", workers.iter().any(|it| it.stall.is_some()).into());
        set("kdelay_throttled", workers.iter().any(|it| it.throttled).into());
        let shards = workers.iter().flat_map(|it| &it.shards);
        set("kdelay_remembered_ids", shards.clone().map(|it| it.remembered).sum::<u64>() as f64);
        set(
            "kdelay_cancels_in_progress",
            shards.clone().map(|it| it.cancels).sum::<usize>() as f64,
        );
        set("kdelay_cold_messages", shards.clone().map(|it| it.cold).sum::<u64>() as f64);
        let unerased_ms = shards.clone().map(|it| it.erasure_overdue_ms).max();
        set("kdelay_erasure_overdue_seconds", unerased_ms.unwrap_or(0) as f64 / 1e3);
        let held_ms = shards.map(|it| it.held_ms).max();
        set("kdelay_named_hold_seconds", held_ms.unwrap_or(0) as f64 / 1e3);

        let mut targets = self.targets.lock();
        let mut values: BTreeMap<&str, [f64; 5]> = BTreeMap::new();
        for status in all {
            let label = self.label(&mut targets, &status.target);
            // In the shared series, a target that is late on purpose would hide one that is stuck.
            if label == OTHER_TARGETS && (status.paused || status.rate_limit.is_some()) {
                continue;
            }
            let (overdue, limit) =
                (status.overdue_ms as f64 / 1e3, status.rate_limit.unwrap_or(0.0));
            let (is_faulty, is_redirected) = (status.fault.is_some(), status.redirect.is_some());
            let own =
                [overdue, status.paused.into(), limit, is_faulty.into(), is_redirected.into()];
            let shared = values.entry(label).or_default();
            shared.iter_mut().zip(own).for_each(|(shared, own)| *shared = shared.max(own));
        }
        for (label, meters) in targets.iter() {
            let values = values.get(label.as_str()).copied().unwrap_or_default();
            meters.gauges.iter().zip(values).for_each(|(gauge, value)| gauge.set(value));
        }
    }
}
