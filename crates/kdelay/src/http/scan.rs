//! Reads offset ranges of the events and dead-letter topics, newest first.
//!
//! Invariant: only committed records are seen, and a range is read whole or not at all.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use kdelay_kafka::client::Reader;
use kdelay_node::{Fetched, OffsetSpec, Reader as _, ReaderOptions};

use super::error::{ApiError, ApiResult};
use super::state::{KAFKA_TIMEOUT, Scope};

/// How long one call searches before it hands back a cursor.
pub(super) const SEARCH_TIME: Duration = Duration::from_secs(2);

pub(super) struct TopicScan<'a> {
    topic: &'a str,
    reader: Reader,
    /// By partition, the offsets that have not been looked at yet.
    pub(super) unread: Vec<Range<u64>>,
}

impl<'a> TopicScan<'a> {
    /// Starts at the topic's end, or at the `cursor` of an earlier scan.
    pub(super) fn open(scope: &Scope, topic: &'a str, after: Option<&str>) -> ApiResult<Self> {
        let info = scope.cluster.describe_topics(&[topic], KAFKA_TIMEOUT)?.remove(0);
        let info = info.map_err(|error| ApiError::unavailable(format!("{topic}: {error}")))?;
        let partitions: Vec<_> = (0..info.partitions.len() as i32).collect();
        let list = |spec| scope.cluster.list_offsets(topic, &partitions, spec, KAFKA_TIMEOUT);
        let (starts, mut ends) = (list(OffsetSpec::Earliest)?, list(OffsetSpec::Latest)?);
        if let Some(cursor) = after {
            let limits: Result<Vec<u64>, _> = cursor.split('.').map(str::parse).collect();
            let limits =
                limits.map_err(|_| ApiError::invalid("`after` is not an answer's `next`"))?;
            for (partition, end) in ends.iter_mut().enumerate() {
                *end = limits.get(partition).map_or(0, |&limit| limit.min(*end));
            }
        }

        let options = ReaderOptions::new(topic, &scope.topics.group);
        let reader = Reader::for_this_thread(&scope.app.settings.connection, options)?;
        let unread = starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start));
        Ok(Self { topic, reader, unread: unread.collect() })
    }

    /// Reads the last `count` unread offsets of a partition, in ascending order.
    pub(super) fn step_back(
        &mut self,
        partition: usize,
        count: u64,
        each: impl FnMut(Fetched<'_>),
    ) -> ApiResult<()> {
        let Range { start, end } = self.unread[partition];
        let from = end.saturating_sub(count).max(start);
        self.read(partition as i32, from..end, each)?;
        self.unread[partition].end = from;
        Ok(())
    }

    pub(super) fn read(
        &mut self,
        partition: i32,
        offsets: Range<u64>,
        mut each: impl FnMut(Fetched<'_>),
    ) -> ApiResult<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.reader.start(partition, offsets.start).map_err(ApiError::unavailable)?;
        let (mut position, mut last_progress) = (offsets.start, Instant::now());
        while position < offsets.end {
            let drained = self.reader.drain(partition, usize::MAX, |fetched| {
                if fetched.offset >= offsets.end {
                    return ControlFlow::Break(());
                }
                each(fetched);
                ControlFlow::Continue(())
            });
            let drained = drained.map_err(ApiError::unavailable)?;
            if drained.position > position {
                (position, last_progress) = (drained.position, Instant::now());
            } else if last_progress.elapsed() > KAFKA_TIMEOUT {
                return Err(ApiError::unavailable(format!(
                    "{}/{partition} cannot be read past offset {position}: a broker is down, or a \
                     transaction is open there; try again",
                    self.topic
                )));
            } else if !drained.more {
                // Transaction markers move the position without a wake-up.
                std::thread::park_timeout(Duration::from_millis(20));
            }
        }
        self.reader.stop(partition);
        Ok(())
    }

    /// Where a later scan goes on. `None` when all is read.
    pub(super) fn cursor(&self) -> Option<String> {
        let ends = self.unread.iter().map(|unread| unread.end.to_string());
        let is_done = self.unread.iter().all(Range::is_empty);
        (!is_done).then(|| ends.collect::<Vec<_>>().join("."))
    }
}
