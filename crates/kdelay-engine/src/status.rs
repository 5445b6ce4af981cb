//! What an engine can say about itself, for metrics and operators.

use kdelay_slotlog::IntakeOffset;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardStatus {
    pub partition: i32,
    pub pending: u64,
    pub pending_bytes: u64,
    /// The messages that take memory, and the pending ones that are in cold slots.
    pub in_memory: usize,
    pub cold: u64,
    /// Remembered ids, and the requests that lost to another in the last moments.
    pub remembered: u64,
    /// The cancels by tag or filter whose messages are still being removed.
    pub cancels: usize,
    /// How far past `--erase-after` the payload that has waited longest for its erasure is.
    pub erasure_overdue_ms: u64,
    /// The next request that has yet to be committed.
    pub intake_position: IntakeOffset,
    /// Why no new message is taken in, if none is.
    pub intake_paused: Option<&'static str>,
    /// How long a due message has waited for the requests that might cancel or pause it.
    pub held_ms: u64,
    /// What it waits for, as a sentence for an operator.
    pub held_by: Option<&'static str>,
}

/// How many log slots have begun to be emptied, for each reason, and how many have turned cold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MaintenanceCounts {
    pub splits: u64,
    pub compactions: u64,
    pub merges: u64,
    pub evictions: u64,
}

/// One target, over some of the shards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetStatus {
    pub target: String,
    pub pending: u64,
    /// The age of the oldest message that is due and not delivered.
    pub overdue_ms: u64,
    pub paused: bool,
    pub rate_limit: Option<f64>,
    /// The limit was set while running, and is not the configured one.
    #[serde(default, rename = "rate_limit_overridden")]
    pub is_limit_set: bool,
    /// The topic that its messages are delivered to instead.
    #[serde(default)]
    pub redirect: Option<String>,
    pub fault: Option<String>,
}

impl TargetStatus {
    /// Adds up the parts that are about the same target. The result is in order of name.
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut all = Vec::from_iter(parts);
        all.sort_by(|one, other| one.target.cmp(&other.target));
        all.dedup_by(|part, sum| {
            if part.target == sum.target {
                sum.pending += part.pending;
                sum.overdue_ms = sum.overdue_ms.max(part.overdue_ms);
                sum.paused |= part.paused;
                sum.rate_limit = sum.rate_limit.or(part.rate_limit);
                sum.is_limit_set |= part.is_limit_set;
                sum.redirect = sum.redirect.take().or(part.redirect.take());
                sum.fault = sum.fault.take().or(part.fault.take());
            }
            part.target == sum.target
        });
        all
    }
}
