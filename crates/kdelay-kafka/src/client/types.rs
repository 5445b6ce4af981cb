//! The plain data that the clients take and return.

use std::time::Duration;

pub use kdelay_node::{Committed, Drained, Fetched, Isolation, OffsetSpec, PartitionInfo};
pub use kdelay_node::{ReaderOptions, Rebalance, Report, Stability, TopicInfo, Wake};
use kdelay_protocol::UnixMillis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupProtocol {
    /// Cooperative and static: a member that comes back in time keeps its partitions.
    Classic,
    /// KIP-848, with dynamic membership. The broker sets the session time-out.
    Consumer,
}

#[derive(Clone, Debug)]
pub struct MemberOptions {
    pub group: String,
    pub topic: String,
    pub instance_id: String,
    pub protocol: GroupProtocol,
    pub session_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub partition: i32,
    pub offset: u64,
    /// The broker's on a `LogAppendTime` topic, otherwise the sender's.
    pub timestamp: UnixMillis,
}
