//! What an engine can say about itself, for metrics and operators.

use kdelay_slotlog::IntakeOffset;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardStatus {
    pub partition: i32,
    pub pending: u64,
    pub pending_bytes: u64,
    /// The next request that has yet to be committed.
    pub intake_position: IntakeOffset,
    /// Why no new message is taken in, if none is.
    pub intake_paused: Option<&'static str>,
    /// How long a due message has waited for the requests that might cancel or pause it.
    pub held_ms: u64,
    /// What it waits for, as a sentence for an operator.
    pub held_by: Option<&'static str>,
}

/// How many log slots have begun to be emptied, for each reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MaintenanceCounts {
    pub splits: u64,
    pub compactions: u64,
    pub merges: u64,
}

/// One target, over all of an engine's shards.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetStatus {
    pub pending: u64,
    /// The age of the oldest message that is due and not delivered.
    pub overdue_ms: u64,
    pub paused: bool,
    pub fault: Option<&'static str>,
}
