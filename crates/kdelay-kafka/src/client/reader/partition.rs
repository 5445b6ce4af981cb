//! One partition that is being read: its queue and its position.
//!
//! Invariant: the position never passes a record that was not handed over. While the queue is not
//! empty, `has_news` is set or the queue is being drained.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::client::native::Client;
use crate::client::native::fetch::{PartitionFetch, Polled};
use crate::client::{Drained, Error, Fetched, RDKafkaErrorCode, Result, Wake, log};

pub(super) type Partitions = HashMap<i32, Partition>;

pub(super) struct Partition {
    fetch: PartitionFetch,
    has_news: Arc<AtomicBool>,
    pub(super) position: u64,
    /// It came after records, so it is for the next call.
    deferred: Option<Error>,
    /// librdkafka has stopped fetching, so this stays the result until the next `start`.
    out_of_range: Option<Error>,
    /// When it was last known not to be stuck, and its position then.
    pub(super) alive_at: Instant,
    alive_position: u64,
    pub(super) stalled_since: Option<Instant>,
}

impl Partition {
    pub(super) fn start(
        client: &Client,
        topic: &str,
        partition: i32,
        position: u64,
        wake: &Wake,
    ) -> Result<Self> {
        let has_news = Arc::new(AtomicBool::new(false));
        let (flag, wake) = (Arc::clone(&has_news), wake.clone());
        let announce = Arc::new(move || {
            flag.store(true, Ordering::SeqCst);
            wake();
        });
        Ok(Self {
            fetch: PartitionFetch::start(client, topic, partition, position, announce)?,
            has_news,
            position,
            deferred: None,
            out_of_range: None,
            alive_at: Instant::now(),
            alive_position: position,
            stalled_since: None,
        })
    }

    pub(super) fn has_news(&self) -> bool {
        self.has_news.load(Ordering::SeqCst)
    }

    /// Takes it as alive if it has moved, has reached `end`, or waits for its owner.
    pub(super) fn check_alive(&mut self, end: Option<u64>) {
        let awaits_owner = self.has_news() || self.out_of_range.is_some();
        let at_end = end.is_some_and(|end| self.position >= end);
        if awaits_owner || at_end || self.position != self.alive_position {
            (self.alive_at, self.alive_position) = (Instant::now(), self.position);
            self.stalled_since = None;
        }
    }

    pub(super) fn drain(
        &mut self,
        max_records: usize,
        mut each: impl FnMut(Fetched<'_>) -> ControlFlow<()>,
    ) -> Result<Drained> {
        if let Some(error) = &self.out_of_range {
            return Err(error.clone());
        }
        let mut handed = 0;
        while handed < max_records {
            let deferred = self.deferred.take().map(Polled::Failed);
            match deferred.or_else(|| self.fetch.next(|it| (it.offset, each(it)))) {
                Some(Polled::Record((offset, flow))) => {
                    (self.position, handed) = (offset + 1, handed + 1);
                    if flow.is_break() {
                        break;
                    }
                }
                Some(Polled::End(end)) => self.position = self.position.max(end),
                Some(Polled::Failed(error)) if handed > 0 => {
                    self.deferred = Some(error);
                    break;
                }
                Some(Polled::Failed(error)) => {
                    self.recover(error).inspect_err(|_| self.set_news(true))?
                }
                None => {
                    // Cleared first, so that whatever arrives after the last look sets it again.
                    self.set_news(false);
                    if !self.fetch.refill() {
                        // librdkafka's position counts markers, and is ours with the batch empty.
                        self.position = self.position.max(self.fetch.position().unwrap_or(0));
                        return Ok(Drained { position: self.position, more: false });
                    }
                }
            }
        }
        self.set_news(true);
        Ok(Drained { position: self.position, more: true })
    }

    fn set_news(&self, news: bool) {
        self.has_news.store(news, Ordering::SeqCst);
    }

    /// Fails unless librdkafka recovers from the error by itself.
    fn recover(&mut self, error: Error) -> Result<()> {
        use RDKafkaErrorCode::{AutoOffsetReset, LogTruncation, OffsetOutOfRange};
        if error.is_missing() {
            self.fetch.topic().refresh();
            tracing::debug!(target: "librdkafka", "{error}");
            return Ok(());
        }
        if error.is_retriable() {
            log::error(&error);
            return Ok(());
        }
        if matches!(error.code, AutoOffsetReset | OffsetOutOfRange | LogTruncation) {
            self.out_of_range = Some(error.clone());
        }
        Err(error)
    }
}
