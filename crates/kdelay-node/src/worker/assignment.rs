//! Where each partition of a worker stands between "assigned" and "running", and when to restore it.
//!
//! Invariant: a restore never begins while this worker's own batch for the partition is in flight.
//! No rebalance would fence that batch, so it could commit behind the restore's back.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kdelay_engine::ShardId;

use crate::progress::Progress;
use crate::replayer::RestoreError;
use crate::restore::Report;

const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Each attempt may fill the disk.
const RETRY_DISK_AFTER: Duration = Duration::from_secs(10);
/// A halted partition heals by itself if the operator puts things back.
const RETRY_HALTED_AFTER: Duration = Duration::from_secs(30);

/// Why a partition has to be restored.
pub(super) enum Reload {
    Assigned,
    /// What the shard holds may differ from what Kafka does. The restore finds out.
    StateUnknown,
    CacheDamaged,
    /// It waits for an operator, or for this cause to go.
    Halted(String),
}

/// Why a partition that is not running is not, beyond that its restore takes time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Obstacle {
    pub cause: String,
    pub halted: bool,
}

/// One try at restoring a partition. It is called off when `wanted` points to nothing.
pub(crate) struct Attempt {
    pub partition: i32,
    pub rebuild: bool,
    pub wanted: Weak<Report>,
}

struct Restoring {
    obstacle: Option<Obstacle>,
    rebuild: bool,
    start_at: Instant,
    since: Instant,
    attempt: Option<Arc<Report>>,
}

#[derive(Default)]
pub(super) struct Assignment {
    running: BTreeMap<i32, ShardId>,
    restoring: BTreeMap<i32, Restoring>,
    /// Those that have not reported yet, even if they were called off, and how many there may be.
    attempts: usize,
    most_attempts: usize,
    joined: bool,
    changes: u64,
}

impl Assignment {
    pub(super) fn new(most_attempts: usize) -> Self {
        Self { most_attempts, ..Self::default() }
    }

    pub(super) fn running(&self) -> &BTreeMap<i32, ShardId> {
        &self.running
    }

    /// False if the partition has been given up or restored again since.
    pub(super) fn runs(&self, id: ShardId) -> bool {
        self.running.get(&id.partition) == Some(&id)
    }

    pub(super) fn restoring(
        &self,
    ) -> impl Iterator<Item = (i32, Option<&Obstacle>, Option<Progress>)> {
        self.restoring.iter().map(|(&partition, it)| {
            (partition, it.obstacle.as_ref(), it.attempt.as_ref().and_then(|report| *report.lock()))
        })
    }

    /// The group has given an assignment, if only an empty one.
    pub(super) fn joined(&mut self) {
        (self.joined, self.changes) = (true, self.changes + 1);
    }

    pub(super) fn has_joined(&self) -> bool {
        self.joined
    }

    /// Grows whenever a partition's state changes.
    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    /// Forgets a partition, and calls off its restore. Returns its shard, if it was running.
    pub(super) fn remove(&mut self, partition: i32) -> Option<ShardId> {
        self.changes += 1;
        self.restoring.remove(&partition);
        self.running.remove(&partition)
    }

    /// Has a partition restored afresh. Returns its shard, if it was running.
    pub(super) fn reload(&mut self, partition: i32, why: Reload, now: Instant) -> Option<ShardId> {
        let (was_running, rebuild) = (self.remove(partition), matches!(why, Reload::CacheDamaged));
        let (wait, obstacle) = match why {
            Reload::Assigned | Reload::CacheDamaged => (Duration::ZERO, None),
            Reload::StateUnknown => (RETRY_AFTER, None),
            Reload::Halted(cause) => (RETRY_HALTED_AFTER, Some(Obstacle { cause, halted: true })),
        };
        let state =
            Restoring { obstacle, rebuild, start_at: now + wait, since: now, attempt: None };
        self.restoring.insert(partition, state);
        was_running
    }

    /// The partition whose restore may begin first, and when. `in_flight` are those of the batch.
    fn next(&self, in_flight: &[i32]) -> Option<(Instant, i32)> {
        let idle = self.restoring.iter().filter(|(_, it)| it.attempt.is_none());
        let free = idle.filter(|(partition, _)| !in_flight.contains(partition));
        let first = free.map(|(&partition, it)| (it.start_at, partition)).min();
        first.filter(|_| self.attempts < self.most_attempts)
    }

    pub(super) fn poll_timeout(&self, in_flight: &[i32]) -> Option<Instant> {
        self.next(in_flight).map(|(at, _)| at)
    }

    /// A restore to begin now. Report its end with [`Self::succeeded`] or [`Self::failed`].
    pub(super) fn poll_attempt(&mut self, in_flight: &[i32], now: Instant) -> Option<Attempt> {
        let (_, partition) = self.next(in_flight).filter(|(at, _)| *at <= now)?;
        let state = self.restoring.get_mut(&partition)?;
        self.attempts += 1;
        let wanted = Arc::downgrade(state.attempt.insert(Arc::default()));
        Some(Attempt { partition, rebuild: state.rebuild, wanted })
    }

    /// The partition's state, unless the attempt was called off.
    fn end(&mut self, attempt: &Attempt) -> Option<&mut Restoring> {
        (self.attempts, self.changes) = (self.attempts - 1, self.changes + 1);
        let state = self.restoring.get_mut(&attempt.partition)?;
        state.attempt.take_if(|current| Arc::as_ptr(current) == attempt.wanted.as_ptr())?;
        Some(state)
    }

    /// If the shard is still wanted, since when. Then follow with [`Self::run`].
    pub(super) fn succeeded(&mut self, attempt: &Attempt) -> Option<Instant> {
        self.end(attempt).map(|state| state.since)
    }

    pub(super) fn run(&mut self, id: ShardId) {
        self.restoring.remove(&id.partition);
        self.running.insert(id.partition, id);
    }

    pub(super) fn failed(&mut self, attempt: &Attempt, error: RestoreError, now: Instant) {
        let (Some(state), partition) = (self.end(attempt), attempt.partition) else { return };
        let (halted, wait) = match error {
            RestoreError::Retriable(_) => (false, RETRY_AFTER),
            RestoreError::Halted(_) => (true, RETRY_HALTED_AFTER),
            _ => (false, RETRY_DISK_AFTER),
        };
        let cause = error.to_string();
        if halted {
            tracing::error!(partition, "the partition is halted: {cause}");
        } else if state.obstacle.as_ref().is_none_or(|last| last.cause != cause) {
            tracing::warn!(partition, "cannot restore the partition yet: {cause}");
        }
        (state.obstacle, state.start_at) = (Some(Obstacle { cause, halted }), now + wait);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at;

    #[test]
    fn a_restore_waits_for_the_batch_in_flight_and_for_its_turn() {
        let mut assignment = Assignment::new(1);
        [0, 1].into_iter().for_each(|it| _ = assignment.reload(it, Reload::Assigned, at(0)));
        assert_eq!(assignment.poll_timeout(&[0, 1]), None);
        let first = assignment.poll_attempt(&[0], at(0)).unwrap();
        assert!(first.partition == 1 && assignment.poll_attempt(&[], at(0)).is_none());
        assignment.failed(&first, RestoreError::Disk("full".into()), at(1));
        assert_eq!(assignment.poll_timeout(&[0]), Some(at(11)));
        assert_eq!(assignment.poll_attempt(&[], at(1)).unwrap().partition, 0);
    }

    #[test]
    fn a_restore_from_before_a_rebalance_is_called_off_and_its_result_dropped() {
        let mut assignment = Assignment::new(2);
        let [old, new] = [0, 1].map(|second| {
            assignment.reload(0, Reload::Assigned, at(second));
            assignment.poll_attempt(&[], at(second)).unwrap()
        });
        assert!(old.wanted.upgrade().is_none() && new.wanted.upgrade().is_some());
        assert_eq!([old, new].map(|it| assignment.succeeded(&it)), [None, Some(at(1))]);
    }
}
