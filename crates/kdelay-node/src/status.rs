//! What an instance says about its own part of an intake.

use std::time::{Duration, Instant};

use kdelay_engine::{MaintenanceCounts, ShardStatus, TargetStatus};
use serde::{Deserialize, Serialize};

use crate::progress::Progress;

/// A worker publishes about once a second. After the first of these what it said is stale, and
/// after the second its thread has hung.
const SILENCE: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(60)];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IntakeStatus {
    pub partitions: Vec<PartitionStatus>,
    pub targets: Vec<TargetStatus>,
    /// `None` without copies.
    pub standby: Option<StandbyCopies>,
    /// Of the slowest restore, or the warm-up, if one takes long.
    pub restore: Option<RestoreStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandbyCopies {
    pub partitions: usize,
    /// Offsets of the state topic that they have yet to read.
    pub lag: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreStatus {
    pub ratio: f64,
    pub remaining_seconds: Option<f64>,
}

impl RestoreStatus {
    pub(crate) fn slowest(workers: &[WorkerStatus], standby: &StandbyStatus) -> Option<Self> {
        let all = workers.iter().flat_map(|worker| &worker.restores).chain(&standby.progress);
        let remaining_seconds =
            all.clone().filter_map(|it| it.left).max().map(|it| it.as_secs_f64());
        Some(Self { ratio: all.map(|it| it.ratio).reduce(f64::min)?, remaining_seconds })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartitionState {
    Restoring,
    Running,
    /// It delivers, and takes no new message in.
    IntakePaused,
    /// It waits for an operator.
    Halted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub partition: i32,
    pub state: PartitionState,
    /// Why it is in that state.
    pub detail: Option<String>,
    pub pending: u64,
    pub pending_bytes: u64,
    /// Offsets of the intake that it has yet to commit.
    pub lag: u64,
}

/// An instance's copies of the partitions that others own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct StandbyStatus {
    pub copies: usize,
    /// Offsets of the state topic that they have yet to read.
    pub lag: u64,
    /// Until the instance joins the group.
    pub progress: Option<Progress>,
}

pub(crate) const JOINING: &str = "joining the consumer group";

/// What a worker last published.
#[derive(Clone, Default)]
pub struct WorkerStatus {
    /// `None` before it has started, and after it has stopped.
    pub published_at: Option<Instant>,
    /// Why it is not a working member of the group, if it is not.
    pub membership: Option<String>,
    /// What is overdue or unread, and not moving, for no stated reason.
    pub stall: Option<String>,
    /// A thread of its own that has overrun every time-out, which only a restart ends.
    pub hung: Option<&'static str>,
    pub throttled: bool,
    /// Why the brokers cannot be used, if they cannot.
    pub outage: Option<String>,
    pub partitions: Vec<PartitionStatus>,
    pub targets: Vec<TargetStatus>,
    /// Of the restores that take long.
    pub restores: Vec<Progress>,
    /// What the engine says of the running partitions, and has done for them since the start.
    pub shards: Vec<ShardStatus>,
    pub maintenance: MaintenanceCounts,
}

impl WorkerStatus {
    pub(crate) fn liveness(&self, now: Instant) -> Result<(), String> {
        self.check_silence(now, SILENCE[1])?;
        self.hung.map_or(Ok(()), |job| Err(format!("the thread that {job} has hung")))
    }

    fn check_silence(&self, now: Instant, limit: Duration) -> Result<(), String> {
        match self.published_at.map(|at| now.saturating_duration_since(at)) {
            Some(silence) if silence > limit => {
                Err(format!("a worker's thread has not run for {} s", silence.as_secs()))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn readiness(&self, now: Instant) -> Result<(), String> {
        self.check_silence(now, SILENCE[0])?;
        self.liveness(now)?;
        if let Some(outage) = &self.outage {
            return Err(format!("Kafka cannot be used: {outage}"));
        }
        if self.published_at.is_none() {
            return Err(JOINING.into());
        }
        self.membership.clone().map_or(Ok(()), Err)?;
        let of = |state| self.partitions.iter().find(|partition| partition.state == state);
        let Some(unready) = of(PartitionState::Halted).or(of(PartitionState::Restoring)) else {
            return self.stall.clone().map_or(Ok(()), Err);
        };
        let state = if unready.state == PartitionState::Halted { "halted" } else { "restoring" };
        let detail = unready.detail.as_ref().map(|detail| format!(": {detail}"));
        Err(format!("partition {} is {state}{}", unready.partition, detail.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hung_thread_fails_liveness_and_all_trouble_fails_readiness() {
        let start = crate::clock::at(0);
        let verdicts = |change: fn(&mut WorkerStatus), seconds| {
            let mut status = WorkerStatus { published_at: Some(start), ..Default::default() };
            change(&mut status);
            let now = start + Duration::from_secs(seconds);
            (status.readiness(now).is_ok(), status.liveness(now).is_ok())
        };
        assert_eq!(verdicts(|_| (), 2), (true, true));
        assert_eq!(verdicts(|it| it.throttled = true, 2), (true, true));
        assert_eq!(verdicts(|it| it.outage = Some("down".into()), 2), (false, true));
        assert_eq!(verdicts(|it| it.stall = Some("unread".into()), 2), (false, true));
        assert_eq!(verdicts(|it| it.membership = Some("joining".into()), 2), (false, true));
        assert_eq!(verdicts(|_| (), 20), (false, true));
        assert_eq!(verdicts(|_| (), 90), (false, false));
        assert_eq!(verdicts(|it| it.hung = Some("commits"), 2), (false, false));
    }
}
