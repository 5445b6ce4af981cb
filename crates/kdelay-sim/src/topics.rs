//! The target topics, each with its own way of being difficult.

use std::collections::BTreeMap;

use kdelay_engine::{Blame, TopicMetadata};

/// The names of the targets.
pub mod target {
    /// Always healthy, with three partitions.
    pub const ORDERS: &str = "orders";
    /// Always healthy, with one partition.
    pub const SINGLE: &str = "single";
    /// Has a rate limit.
    pub const LIMITED: &str = "limited";
    /// Operators pause these two.
    pub const PAUSABLE: [&str; 2] = ["pausable-a", "pausable-b"];
    /// Its [`Health`](crate::Health) changes.
    pub const FLAKY: &str = "flaky";
    /// Never exists.
    pub const ABSENT: &str = "absent";
    /// Takes only small records, and says so.
    pub const SMALL: &str = "small";
    /// Takes only small records, which under compression shows only when one is sent.
    pub const ZIPPED: &str = "zipped";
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
    matches!(topic, target::SMALL | target::ZIPPED).then_some(SMALL_BYTES)
}

pub(crate) struct Topics {
    pub flaky: Health,
    ends: BTreeMap<(String, i32), u64>,
}

impl Topics {
    pub(crate) fn new() -> Self {
        Self { flaky: Health::Fine, ends: BTreeMap::new() }
    }

    fn health(&self, topic: &str) -> Health {
        match topic {
            target::FLAKY => self.flaky,
            target::ABSENT => Health::Missing,
            _ => Health::Fine,
        }
    }

    pub(crate) fn describe(&self, topic: &str) -> TopicMetadata {
        match self.health(topic) {
            Health::Missing => TopicMetadata::Missing,
            Health::Denied => TopicMetadata::Denied,
            health => TopicMetadata::Present {
                writable: (0..partitions_of(topic))
                    .map(|partition| health != Health::Leaderless(partition))
                    .collect(),
                max_bytes: max_bytes_of(topic),
                sizes_are_exact: topic != target::ZIPPED,
                compacted: topic == target::COMPACTED,
            },
        }
    }

    /// Returns the record's offset, which it takes whether or not its transaction commits.
    pub(crate) fn produce(
        &mut self,
        (topic, partition): (&str, i32),
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        wire_bytes: usize,
    ) -> Result<u64, Blame> {
        let health = self.health(topic);
        if matches!(health, Health::Missing | Health::Denied)
            || health == Health::Leaderless(partition)
            || partition >= partitions_of(topic)
        {
            return Err(Blame::Unavailable);
        }
        if is_poison(topic, key, value) || max_bytes_of(topic).is_some_and(|max| wire_bytes > max) {
            return Err(Blame::Rejected("the record is not valid".into()));
        }
        let end = self.ends.entry((topic.to_owned(), partition)).or_default();
        *end += 1;
        Ok(*end - 1)
    }
}
