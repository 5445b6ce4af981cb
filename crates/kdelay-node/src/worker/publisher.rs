//! Publishes how a worker stands, and logs each change that an operator should know of.
//!
//! Invariant: a change of the assignment is published at once, and anything else a little after
//! the turn in which it happened.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kdelay_engine::ShardStatus;

use super::assignment::Assignment;
use super::topic_check::IntakeOffsets;
use crate::context::IntakeContext;
use crate::host::Host;
use crate::status::{PartitionState, PartitionStatus, WorkerStatus};

const PUBLISH_EVERY: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// Every named message is held for a few milliseconds.
const SHOW_HOLD_FROM_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct StatusPublisher {
    next_at: Option<Instant>,
    /// The worker has had a turn that is not published.
    stale: bool,
    assignment_changes: u64,
    /// What the operator was last told.
    outage: bool,
    stall: bool,
    throttled: bool,
    paused: BTreeMap<i32, &'static str>,
}

impl StatusPublisher {
    /// Whether to publish now. Call it on every turn.
    pub(super) fn is_due(&mut self, assignment: &Assignment, now: Instant) -> bool {
        let changes = assignment.changes();
        let reassigned = std::mem::replace(&mut self.assignment_changes, changes) != changes;
        self.stale = !reassigned && self.next_at > Some(now);
        !self.stale
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.next_at.filter(|_| self.stale)
    }

    /// `status` has the time at which it was begun.
    pub(super) fn publish<H: Host>(
        &mut self,
        intake: &IntakeContext<H>,
        worker: usize,
        status: WorkerStatus,
    ) {
        self.log_changes(&status);
        let began = status.published_at;
        intake.board.publish(worker, status, intake.partitions(), &intake.meters);
        intake.meters.clock_skew.set(intake.node.clock().map_or(0.0, |clock| clock.skew()));
        // With very many targets this is slow, and must not crowd out deliveries.
        let gap = |began| (intake.host().since(began) * 50).clamp(PUBLISH_EVERY, LONGEST_GAP);
        self.next_at = began.map(|began| began + gap(began));
    }

    fn log_changes(&mut self, status: &WorkerStatus) {
        match (std::mem::replace(&mut self.outage, status.outage.is_some()), &status.outage) {
            (false, Some(cause)) => tracing::error!("Kafka cannot be used; trying on: {cause}"),
            (true, None) => tracing::info!("Kafka can be used again"),
            _ => {}
        }
        if let (false, Some(what)) = (self.stall, &status.stall) {
            tracing::error!("Kafka answers, but {what}");
        }
        self.stall = status.stall.is_some();
        match (std::mem::replace(&mut self.throttled, status.throttled), status.throttled) {
            (false, true) => tracing::warn!(
                "throttled by a broker's quota, so going slower; raise the quota of kdelay's user \
                 or client id"
            ),
            (true, false) => tracing::info!("no longer throttled"),
            _ => {}
        }
        let before = std::mem::take(&mut self.paused);
        for &ShardStatus { partition, intake_paused, .. } in &status.shards {
            self.paused.extend(intake_paused.map(|cause| (partition, cause)));
            match (before.get(&partition).copied(), intake_paused) {
                (before, Some(cause)) if before != Some(cause) => tracing::warn!(
                    partition,
                    "intake is paused, and deliveries go on: {cause} (see --max-pending and \
                     --min-free-disk)"
                ),
                (Some(_), None) => tracing::info!(partition, "intake has resumed"),
                _ => {}
            }
        }
    }
}

/// Every partition that the worker owns, in order.
pub(super) fn partition_statuses(
    assignment: &Assignment,
    shards: &[ShardStatus],
    offsets: &BTreeMap<i32, IntakeOffsets>,
) -> Vec<PartitionStatus> {
    let restoring = assignment.restoring().map(|(partition, obstacle, progress)| {
        let halted = obstacle.is_some_and(|it| it.halted);
        let state = if halted { PartitionState::Halted } else { PartitionState::Restoring };
        let progress = progress.filter(|it| !halted && it.ratio > 0.0).map(|it| it.to_string());
        let detail = progress.or(obstacle.map(|it| it.cause.clone()));
        PartitionStatus { partition, state, detail, pending: 0, pending_bytes: 0, lag: 0 }
    });
    let running = shards.iter().map(|shard| {
        let held_by = shard.held_by.filter(|_| shard.held_ms >= SHOW_HOLD_FROM_MS);
        let paused = shard.intake_paused.map(|_| PartitionState::IntakePaused);
        PartitionStatus {
            partition: shard.partition,
            state: paused.unwrap_or(PartitionState::Running),
            detail: shard.intake_paused.or(held_by).map(str::to_owned),
            pending: shard.pending,
            pending_bytes: shard.pending_bytes,
            lag: offsets[&shard.partition].end.0.saturating_sub(shard.intake_position.0),
        }
    });
    let mut all: Vec<_> = restoring.chain(running).collect();
    all.sort_by_key(|it| it.partition);
    all
}
