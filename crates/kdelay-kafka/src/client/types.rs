//! The plain data that the clients take and return.

use std::time::Duration;

use kdelay_protocol::{Record, UnixMillis};

/// Tells a client's owner that there is work. It runs on librdkafka's threads with a queue locked,
/// so it must not block, panic or call into the client.
pub type Wake = std::sync::Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    /// Changes when the topic is created again. 0 when the broker does not say.
    pub id: u128,
    /// Both are true when the broker does not say.
    pub may_read: bool,
    pub may_write: bool,
    /// Indexed by partition.
    pub partitions: Vec<PartitionInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionInfo {
    pub has_leader: bool,
    pub in_sync: usize,
    pub replicas: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: u64,
    pub metadata: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stability {
    /// Wait until no open transaction holds an offset for these partitions.
    Stable,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Committed,
    Uncommitted,
}

#[derive(Clone, Debug)]
pub struct ReaderOptions {
    /// Names the reader in the broker's logs and quotas. It is never joined nor committed to.
    pub group: String,
    pub isolation: Isolation,
    /// How long the broker holds an empty fetch. A partition that was just started, or whose queue
    /// was full, may wait this long for the next one.
    pub fetch_wait: Duration,
    /// For each partition. One fetch may come on top.
    pub queue_kbytes: u32,
}

pub struct Fetched<'a> {
    pub offset: u64,
    pub timestamp: Option<UnixMillis>,
    /// The timestamp is the broker's, and not the producer's.
    pub log_append_time: bool,
    pub record: Record<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drained {
    /// The next offset wanted. It also moves past control records, aborted records and gaps.
    pub position: u64,
    /// The call stopped before the queue was empty. No wake-up comes for what is left.
    pub more: bool,
}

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Partitions gained. Comes after every join, even with none.
    Assigned(Vec<i32>),
    /// Partitions taken away or lost.
    Revoked(Vec<i32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub partition: i32,
    pub offset: u64,
    /// The broker's on a `LogAppendTime` topic, otherwise the sender's.
    pub timestamp: UnixMillis,
}
