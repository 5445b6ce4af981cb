//! Reads offset ranges of an intake's events, dead-letter and done topics.
//!
//! Invariant: only committed records are seen, and a range is read whole or not at all.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kdelay_kafka::client::{Cluster, Connection, Reader};
use kdelay_node::{Fetched, OffsetSpec, Reader as _, ReaderOptions, TopicInfo, Topics};
use kdelay_protocol::UnixMillis;

/// How long one call searches before it hands back a cursor.
pub(crate) const SEARCH_TIME: Duration = Duration::from_secs(2);
/// Offsets read between two looks at the time.
pub(crate) const STEP: u64 = 50_000;
const TIMEOUT: Duration = Duration::from_secs(5);
const QUEUE_KBYTES: u32 = 8 << 10;

/// The way to one intake's topics.
#[derive(Clone, Copy)]
pub(crate) struct Kafka<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) connection: &'a Connection,
    pub(crate) topics: &'a Topics,
}

impl<'a> Kafka<'a> {
    pub(crate) fn describe(self, topic: &str) -> Result<kdelay_node::Result<TopicInfo>> {
        Ok(self.cluster.describe_topics(&[topic], TIMEOUT)?.remove(0))
    }

    /// Of all that the topic has up to `end`.
    pub(crate) fn scan(self, topic: &'a str, end: OffsetSpec) -> Result<TopicScan<'a>> {
        let info = self.describe(topic)?.with_context(|| topic.to_owned())?;
        let partitions: Vec<_> = (0..info.partitions.len() as i32).collect();
        let list = |spec| self.cluster.list_offsets(topic, &partitions, spec, TIMEOUT);
        let ranges = list(OffsetSpec::Earliest)?.into_iter().zip(list(end)?);
        let unread = ranges.map(|(start, end)| start..end.max(start)).collect();
        Ok(TopicScan { kafka: self, topic, topic_id: info.id, reader: None, unread })
    }
}

pub(crate) struct TopicScan<'a> {
    kafka: Kafka<'a>,
    topic: &'a str,
    pub(crate) topic_id: u128,
    /// Made once there is something to read, since it has to connect.
    reader: Option<Reader>,
    /// By partition, the offsets that have not been looked at yet.
    pub(crate) unread: Vec<Range<u64>>,
}

impl TopicScan<'_> {
    /// Goes on from an earlier scan's [`Self::cursor`]. `None` if this is not one.
    pub(crate) fn resume(&mut self, cursor: &str) -> Option<()> {
        let limits: Vec<u64> =
            cursor.split('.').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        for (partition, unread) in self.unread.iter_mut().enumerate() {
            unread.end = limits.get(partition).map_or(0, |&it| it).clamp(unread.start, unread.end);
        }
        Some(())
    }

    /// Leaves out the records with timestamps before `from`, and those from `until` on.
    pub(crate) fn narrow(
        &mut self,
        from: Option<UnixMillis>,
        until: Option<UnixMillis>,
    ) -> Result<()> {
        for (partition, unread) in (0..).zip(&mut self.unread).filter(|it| !it.1.is_empty()) {
            let Range { start, end } = *unread;
            let offset_at = |time| -> Result<u64> {
                let found = self.kafka.cluster.offset_at((self.topic, partition), time, TIMEOUT)?;
                Ok(found.unwrap_or(end).clamp(start, end))
            };
            let (first, last) =
                (from.map(offset_at).transpose()?, until.map(offset_at).transpose()?);
            *unread = first.unwrap_or(start)..last.unwrap_or(end).max(first.unwrap_or(start));
        }
        Ok(())
    }

    /// Reads the last `count` unread offsets of a partition, in ascending order.
    pub(crate) fn step_back(
        &mut self,
        partition: usize,
        count: u64,
        each: impl FnMut(Fetched<'_>),
    ) -> Result<()> {
        let Range { start, end } = self.unread[partition];
        let from = end.saturating_sub(count).max(start);
        self.read(partition as i32, from..end, each)?;
        self.unread[partition].end = from;
        Ok(())
    }

    /// Reads on from `positions`, by partition, until the end or the deadline. Returns whether that
    /// was the end. The positions move with each record, so none is handed over twice.
    pub(crate) fn follow(
        &mut self,
        positions: &mut Vec<u64>,
        deadline: Instant,
        mut each: impl FnMut(i32, Fetched<'_>),
    ) -> Result<bool> {
        positions.resize(self.unread.len(), 0);
        for ((partition, position), unread) in (0..).zip(positions).zip(self.unread.clone()) {
            *position = unread.start.max(*position);
            while *position < unread.end {
                let offsets = *position..unread.end.min(*position + STEP);
                self.read(partition, offsets.clone(), |fetched| {
                    *position = fetched.offset + 1;
                    each(partition, fetched);
                })?;
                *position = offsets.end;
                if *position < unread.end && Instant::now() >= deadline {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub(crate) fn read(
        &mut self,
        partition: i32,
        offsets: Range<u64>,
        mut each: impl FnMut(Fetched<'_>),
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let Kafka { connection, topics, .. } = self.kafka;
        let options = ReaderOptions {
            queue_kbytes: QUEUE_KBYTES,
            ..ReaderOptions::new(self.topic, &topics.group)
        };
        let reader =
            self.reader.take().map_or_else(|| Reader::for_this_thread(connection, options), Ok);
        let reader = self.reader.insert(reader?);
        reader.start(partition, offsets.start)?;
        let (mut position, mut last_progress) = (offsets.start, Instant::now());
        while position < offsets.end {
            let drained = reader.drain(partition, usize::MAX, |fetched| {
                if fetched.offset >= offsets.end {
                    return ControlFlow::Break(());
                }
                each(fetched);
                ControlFlow::Continue(())
            })?;
            if drained.position > position {
                (position, last_progress) = (drained.position, Instant::now());
            } else if last_progress.elapsed() > TIMEOUT {
                bail!(
                    "{}/{partition} cannot be read past offset {position}: a broker is down, or a \
                     transaction is open there; try again",
                    self.topic
                );
            } else if !drained.more {
                // Transaction markers move the position without a wake-up.
                std::thread::park_timeout(Duration::from_millis(20));
            }
        }
        reader.stop(partition);
        Ok(())
    }

    /// Where a later scan goes back from. `None` when all is read.
    pub(crate) fn cursor(&self) -> Option<String> {
        let ends = self.unread.iter().map(|unread| unread.end.to_string());
        let is_done = self.unread.iter().all(Range::is_empty);
        (!is_done).then(|| ends.collect::<Vec<_>>().join("."))
    }
}
