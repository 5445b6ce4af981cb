//! What an instance says about its own part of an intake.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IntakeStatus {
    pub partitions: Vec<PartitionStatus>,
    pub targets: Vec<TargetStatus>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetStatus {
    pub target: String,
    pub pending: u64,
    pub overdue_ms: u64,
    pub paused: bool,
    pub rate_limit: Option<f64>,
    pub fault: Option<String>,
}

/// What a worker last published.
#[derive(Default)]
pub(crate) struct WorkerStatus {
    pub joined: bool,
    /// Why the brokers cannot be used, if they cannot.
    pub outage: Option<String>,
    pub partitions: Vec<PartitionStatus>,
    pub targets: BTreeMap<Arc<str>, kdelay_engine::TargetStatus>,
    pub held_ms: u64,
}

impl WorkerStatus {
    pub(crate) fn count(&self, wanted: impl Fn(PartitionState) -> bool) -> usize {
        self.partitions.iter().filter(|partition| wanted(partition.state)).count()
    }

    pub(crate) fn readiness(&self) -> Result<(), String> {
        if let Some(outage) = &self.outage {
            return Err(format!("Kafka cannot be used: {outage}"));
        }
        if !self.joined {
            return Err("joining the consumer group".into());
        }
        let of = |state| self.partitions.iter().find(|partition| partition.state == state);
        let Some(unready) = of(PartitionState::Halted).or(of(PartitionState::Restoring)) else {
            return Ok(());
        };
        let state = if unready.state == PartitionState::Halted { "halted" } else { "restoring" };
        let detail = unready.detail.as_ref().map(|detail| format!(": {detail}"));
        Err(format!("partition {} is {state}{}", unready.partition, detail.unwrap_or_default()))
    }
}
