//! The target topics, each with its own way of being difficult.

/// The names of the targets.
pub mod target {
    /// Always healthy, with three partitions.
    pub const ORDERS: &str = "orders";
    /// Always healthy, with one partition.
    pub const SINGLE: &str = "single";
    /// Has a rate limit.
    pub const LIMITED: &str = "limited";
    /// So have these.
    pub const ALL_LIMITED: [&str; 4] = [LIMITED, "limited-b", "limited-c", "limited-d"];
    /// Operators pause these two.
    pub const PAUSABLE: [&str; 2] = ["pausable-a", "pausable-b"];
    /// Operators redirect the second of them here.
    pub const ELSEWHERE: &str = "elsewhere";
    /// Its [`Health`](crate::Health) changes.
    pub const FLAKY: &str = "flaky";
    /// Never exists.
    pub const ABSENT: &str = "absent";
    /// Takes only small records, and says so.
    pub const SMALL: &str = "small";
    /// Takes only small records, and its ACLs hide that.
    pub const SECRETIVE: &str = "secretive";
    pub const COMPACTED: &str = "compacted";
    /// Rejects a record whose value begins with `!`.
    pub const PICKY: &str = "picky";
    /// One of kdelay's own topics.
    pub const FORBIDDEN: &str = "delay.state";
}

/// The size limit of the small targets.
pub(crate) const SMALL_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Fine,
    Missing,
    Denied,
    /// This partition has no leader.
    Leaderless(i32),
}

pub(crate) fn partitions_of(topic: &str) -> i32 {
    if topic == target::SINGLE { 1 } else { 3 }
}

pub(crate) fn is_poison(topic: &str, key: Option<&[u8]>, value: Option<&[u8]>) -> bool {
    (topic == target::COMPACTED && key.is_none())
        || (topic == target::PICKY && value.is_some_and(|value| value.starts_with(b"!")))
}

pub(crate) fn max_bytes_of(topic: &str) -> Option<usize> {
    matches!(topic, target::SMALL | target::SECRETIVE).then_some(SMALL_BYTES)
}

/// The codec of the runs that have one.
pub(crate) fn halved(bytes: &[u8]) -> usize {
    bytes.len() / 2
}
