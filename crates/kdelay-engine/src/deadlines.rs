//! When a shard next has work of each kind, if no input comes first.

use crate::clock::Steady;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deadlines {
    pub step: Steady,
    /// When it has something to put into a batch.
    pub seal: Steady,
    /// A message is due that the last batch did not take, so another attempt may be in vain.
    pub blocked: bool,
    pub end_offset_fetch: Steady,
}

impl Deadlines {
    pub(crate) const NONE: Self = Self {
        step: Steady::NEVER,
        seal: Steady::NEVER,
        blocked: false,
        end_offset_fetch: Steady::NEVER,
    };
}
