//! Queries about pending messages, and their replies.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use kdelay_protocol::{Cadence, EventKind, UnixMillis};
use kdelay_slotlog::{DueKey, Payload, Serial};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::config::Config;
use crate::message::source_of;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Messages(Vec<Pending>),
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub cursor: Cursor,
    pub partition: i32,
    pub id: Option<String>,
    pub target: String,
    pub due: UnixMillis,
    pub source: String,
    /// How it recurs, in words.
    pub series: Option<String>,
    pub has_max_late: bool,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub value_bytes: usize,
}

impl Pending {
    pub(crate) fn new(
        config: &Config,
        (cursor, target): (Cursor, &str),
        payload: &Payload<'_>,
        preview_bytes: usize,
    ) -> Self {
        let (meta, request) = (&payload.meta, payload.request());
        let preview = |bytes: &[u8]| bytes[..bytes.len().min(preview_bytes)].to_vec();
        let series = meta.recurrence.as_ref().map(|it| match &it.series.cadence {
            Cadence::Cron { expression, zone } => format!("cron {expression} in {zone}"),
            Cadence::Every { interval_ms, .. } if interval_ms % 1_000 == 0 => {
                format!("every {}s", interval_ms / 1_000)
            }
            Cadence::Every { interval_ms, .. } => format!("every {interval_ms}ms"),
        });
        Self {
            cursor,
            partition: cursor.partition,
            id: meta.id.map(|id| String::from_utf8_lossy(id).into_owned()),
            target: target.to_owned(),
            due: meta.due,
            source: source_of(config, cursor.partition, meta).to_string(),
            series,
            has_max_late: meta.max_late_ms.is_some(),
            key: meta.dialect.delivery_key(request).map(preview),
            value: request.value.map(preview),
            value_bytes: request.value.map_or(0, <[u8]>::len),
        }
    }
}
