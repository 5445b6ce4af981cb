//! Queries about pending messages, and their replies.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{DueKey, Filter, IdsOffset, Serial};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::pending::Pending;

/// A position in the order of all pending messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor {
    queued_at: UnixMillis,
    partition: i32,
    serial: u64,
}

impl Cursor {
    pub(crate) fn new(key: DueKey, partition: i32) -> Self {
        Self { queued_at: key.due, partition, serial: key.serial.0 }
    }

    pub fn partition(self) -> i32 {
        self.partition
    }

    /// Where the messages of a partition begin that come after it.
    pub(crate) fn next_in(self, partition: i32) -> DueKey {
        let serial = match partition.cmp(&self.partition) {
            Ordering::Less => None,
            Ordering::Equal => self.serial.checked_add(1),
            Ordering::Greater => Some(0),
        };
        let due = UnixMillis(self.queued_at.0.saturating_add(serial.is_none().into()));
        DueKey { due, serial: Serial(serial.unwrap_or(0)) }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.queued_at, self.partition, self.serial)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (queued_at, rest) = text.split_once('-')?;
            let (partition, serial) = rest.split_once('-')?;
            let (partition, serial) = (partition.parse().ok()?, serial.parse().ok()?);
            Some(Self { queued_at: UnixMillis(queued_at.parse().ok()?), partition, serial })
        };
        parse().ok_or("it is not a cursor; use one from an earlier page")
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListQuery {
    pub target: Option<String>,
    pub from: UnixMillis,
    /// Exclusive.
    pub until: UnixMillis,
    pub after: Option<Cursor>,
    pub limit: usize,
    /// How much of each key and value to return.
    pub preview_bytes: usize,
    /// Further conditions. The first release passes over them.
    #[serde(default)]
    pub filter: Filter,
}

impl ListQuery {
    /// From the first message that meets the filter.
    pub fn new(filter: Filter, limit: usize, preview_bytes: usize) -> Self {
        let (from, until) =
            (filter.from.unwrap_or_default(), filter.until.unwrap_or(DueKey::MAX.due));
        Self {
            target: filter.target.clone(),
            from,
            until,
            after: None,
            limit,
            preview_bytes,
            filter,
        }
    }
}

/// Counts the messages that meet a filter, for a second or so. Ask again to go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MatchQuery {
    pub filter: Filter,
    /// By partition, the `next` of its last reply. One that is left out begins at its start.
    pub after: BTreeMap<i32, Option<Cursor>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CountQuery {
    pub target: Option<String>,
    pub from: UnixMillis,
    pub bucket_ms: u64,
    pub buckets: usize,
}

#[derive(Clone, Debug)]
pub enum Query {
    List(ListQuery),
    Count(CountQuery),
    Match(MatchQuery),
    /// Of the cancel by filter at this offset of `T.ids`.
    CancelProgress(IdsOffset),
    /// By id, for one target or for any.
    Find {
        target: Option<String>,
        id: Vec<u8>,
        preview_bytes: usize,
    },
    /// Replies [`Reply::Watching`] at once; if it is, [`Reply::Outcome`] follows.
    Watch {
        target: String,
        id: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Messages(Vec<Pending>),
    /// The time ran out, with nothing looked at after this cursor.
    FirstMessages(Vec<Pending>, Cursor),
    Matched(Matched),
    CancelProgress(CancelProgress),
    Counts(Counts),
    /// Whether the shard holds the message.
    Watching(bool),
    /// The next committed thing that ended or moved it.
    Outcome(EventKind),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub before: u64,
    pub buckets: Vec<u64>,
    pub after: u64,
}

impl Counts {
    pub fn sum(buckets: usize, parts: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self { buckets: vec![0; buckets], ..Self::default() };
        for part in parts {
            (all.before, all.after) = (all.before + part.before, all.after + part.after);
            all.buckets.iter_mut().zip(part.buckets).for_each(|(sum, count)| *sum += count);
        }
        all
    }
}

/// One shard's part of a [`MatchQuery`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matched {
    pub matched: u64,
    pub examined: u64,
    /// Where to go on, unless it has come to the end.
    pub next: Option<Cursor>,
}

/// How far one shard is with a cancel by filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CancelProgress {
    /// Nothing that it matches will be delivered.
    pub is_in_force: bool,
    /// All that it matches has been removed.
    pub is_done: bool,
    /// How many the present owner has removed.
    pub cancelled: u64,
    /// How far the sweep for it is, from 0 to 1.
    pub ratio: f64,
}
