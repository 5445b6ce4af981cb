//! A producer that writes one batch of records at a time, and keeps a report for each.
//!
//! Invariant: `reports` speaks only of the records sent since they were last cleared.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_node::{Producer, Report, Result};
use kdelay_protocol::{Header, UnixMillis};
use parking_lot::{Condvar, Mutex};

use super::native::produce::{ProducerRecord, WhenFull};
use super::native::{Client, Config};
use super::producer::{MetadataPoller, TopicCache};
use super::{Appended, Connection, Error};

/// Filled by the client's thread.
#[derive(Default)]
struct Arrived {
    /// By token. Tokens count all records ever sent, so that a late report cannot be taken for one
    /// of a later batch.
    reports: Vec<(usize, Report)>,
    /// The one that the records were given, and the latest other that a report had.
    timestamp: UnixMillis,
    acked_timestamp: UnixMillis,
    /// How many reports are being waited for.
    awaited: usize,
}

/// Its `async` calls block the thread that polls them.
pub struct BatchProducer<Helper> {
    pub(super) topics: TopicCache,
    pub(super) client: Client,
    /// The thread that its kind of producer needs.
    pub(super) helper: Helper,
    arrived: Arc<(Mutex<Arrived>, Condvar)>,
    first_token: usize,
    reports: Vec<Report>,
    /// For each hold, the index of its first record.
    held_from: VecDeque<usize>,
    /// When the first record in `reports` was queued.
    pub(super) first_sent_at: Option<Instant>,
    timestamp: Option<UnixMillis>,
}

pub type IdempotentProducer = BatchProducer<Option<MetadataPoller>>;

impl IdempotentProducer {
    /// Starts connecting, by asking about a `known` topic.
    pub fn new(connection: &Connection, known: &str, timeout: Duration) -> Result<Self, Error> {
        let mut producer = Self::start(connection.settings.idempotent(timeout)?, None)?;
        producer.warm(known);
        producer.helper = Some(MetadataPoller::start(&producer.client, producer.topics.any()));
        Ok(producer)
    }
}

impl<Helper> BatchProducer<Helper> {
    pub(super) fn start(config: Config, helper: Helper) -> Result<Self, Error> {
        let arrived = Arc::new((Mutex::new(Arrived::default()), Condvar::new()));
        let shared = Arc::clone(&arrived);
        let on_report = move |token, outcome: Result<Appended, _>| {
            let mut arrived = shared.0.lock();
            let failed = |code| Report::Failed(Box::new(Error::from(code).into()));
            let report = outcome.map_or_else(failed, |it| {
                if it.timestamp != arrived.timestamp {
                    arrived.acked_timestamp = it.timestamp;
                }
                Report::Acked { partition: it.partition, offset: it.offset }
            });
            arrived.reports.push((token, report));
            if arrived.reports.len() == arrived.awaited {
                shared.1.notify_one();
            }
        };
        let client = Client::producer(config, Box::new(on_report))?;
        let (topics, reports, held_from, first_sent_at, timestamp) = Default::default();
        Ok(Self {
            topics,
            client,
            helper,
            arrived,
            first_token: 0,
            reports,
            held_from,
            first_sent_at,
            timestamp,
        })
    }

    /// Fetches a topic's metadata in the background, so that the first send to it is quick.
    pub fn warm(&mut self, topic: &str) {
        // A bad name is reported by `send`.
        if self.topics.with(&self.client, topic, |_| ()).is_ok() {
            self.topics.refresh(topic);
        }
    }

    /// The records that follow wait in paused partitions.
    pub(super) fn begin_hold(&mut self) {
        self.held_from.push_back(self.reports.len());
    }

    pub(super) fn end_hold(&mut self) {
        self.held_from.pop_front();
    }

    fn unheld(&self) -> usize {
        self.held_from.front().copied().unwrap_or(self.reports.len())
    }

    /// librdkafka's flush would wait for the held records too. The others leave after their linger.
    fn await_reports(&mut self, timeout: Duration) -> bool {
        // This only wakes the brokers' threads, which a resume does not.
        self.client.flush(Duration::ZERO);
        let sent = self.unheld();
        let pending =
            |it: &Self| it.reports[..sent].iter().filter(|it| **it == Report::Pending).count();
        let (mut arrived, awaited) = (self.arrived.0.lock(), pending(self));
        arrived.awaited = awaited;
        self.arrived.1.wait_while_for(&mut arrived, |it| it.reports.len() < awaited, timeout);
        arrived.awaited = 0;
        drop(arrived);
        self.collect_reports();
        pending(self) == 0
    }

    pub(super) fn collect_reports(&mut self) {
        for (token, report) in self.arrived.0.lock().reports.drain(..) {
            if let Some(slot) = self.reports.get_mut(token.wrapping_sub(self.first_token)) {
                *slot = report;
            }
        }
    }
}

impl<Helper: Send + 'static> Producer for BatchProducer<Helper> {
    fn send<'a>(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Result<()> {
        let token = self.first_token.wrapping_add(self.reports.len());
        let outgoing = ProducerRecord { partition, key, value, timestamp: self.timestamp, token };
        let sent = self
            .topics
            .with(&self.client, topic, |it| it.produce(outgoing, headers, WhenFull::Refuse))?;
        if sent.as_ref().is_err_and(Error::is_missing) {
            self.topics.refresh(topic);
        }
        sent?;
        self.reports.push(Report::Pending);
        self.first_sent_at.get_or_insert_with(Instant::now);
        Ok(())
    }

    async fn flush(&mut self, timeout: Duration) -> bool {
        if !self.held_from.is_empty() {
            return self.await_reports(timeout);
        }
        let complete = self.client.flush(timeout);
        self.collect_reports();
        complete
    }

    fn reports(&self) -> &[Report] {
        &self.reports[..self.unheld()]
    }

    fn clear_reports(&mut self) {
        self.first_token = self.first_token.wrapping_add(self.reports.len());
        self.reports.clear();
        self.first_sent_at = None;
    }

    fn set_timestamp(&mut self, timestamp: UnixMillis) {
        self.timestamp = Some(timestamp);
        let mut arrived = self.arrived.0.lock();
        (arrived.timestamp, arrived.acked_timestamp) = (timestamp, timestamp);
    }

    fn acked_timestamp(&self) -> UnixMillis {
        self.arrived.0.lock().acked_timestamp
    }

    fn compress(&mut self, topic: &str) -> bool {
        self.topics.compress(topic)
    }

    fn throttled_until(&self) -> Option<Instant> {
        self.client.traffic().throttled_until()
    }

    fn topics_used(&self) -> usize {
        self.topics.opened()
    }
}
