//! The topic `T.done`, which records the dead letters that have been dealt with and how far each
//! import has come; and the transactions that write it together with what it records.
//!
//! Invariant: a writer takes its kind's one transactional id before it reads the topic. That ends
//! the last writer's transaction, and the next writer ends its own. So what it has read is still
//! true when it commits.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kdelay_kafka::client::TransactionalProducer;
use kdelay_node::{ErrorKind, OffsetSpec, Producer, Report, Transactional};
use kdelay_protocol::Record;
use pollster::block_on;
use serde::{Deserialize, Serialize};

use crate::scan::{Kafka, TopicScan};

/// An open transaction holds up the intake, so that of a writer that has died must end soon.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// One record's value, as JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Done {
    DeadLetters(ClosedLetters),
    Import(ImportProgress),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LetterState {
    #[default]
    Open,
    Resent,
    Discarded,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ClosedLetters {
    /// Kafka's id of the dead-letter topic, in hex: offsets start again when that is recreated.
    pub(crate) topic_id: String,
    /// Random. It tells a writer whether a commit whose outcome it did not learn was made.
    pub(crate) nonce: String,
    pub(crate) state: LetterState,
    pub(crate) by: Option<String>,
    pub(crate) letters: Vec<ClosedLetter>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClosedLetter {
    pub(crate) partition: i32,
    pub(crate) offset: u64,
    pub(crate) target: Option<String>,
    pub(crate) reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ImportProgress {
    /// The export's id, and Kafka's id of the state topic that it went into.
    pub(crate) export: String,
    pub(crate) state_id: String,
    /// How many of its entries are in, and their SHA-256.
    pub(crate) entries: u64,
    pub(crate) digest: String,
}

/// `None` if nothing can have been recorded, since the topic is missing or denied.
pub(crate) fn scan(kafka: Kafka<'_>, end: OffsetSpec) -> Result<Option<TopicScan<'_>>> {
    match kafka.describe(&kafka.topics.done)? {
        Err(error) if matches!(error.kind, ErrorKind::Missing | ErrorKind::TopicDenied) => Ok(None),
        _ => kafka.scan(&kafka.topics.done, end).map(Some),
    }
}

/// Reads on from `positions`. A record that cannot be read is an error: it may say that something
/// has been sent.
pub(crate) fn read(
    scan: &mut TopicScan<'_>,
    positions: &mut Vec<u64>,
    mut each: impl FnMut(Done),
) -> Result<()> {
    let mut unreadable = None;
    let mut read = |_, fetched: kdelay_node::Fetched<'_>| match serde_json::from_slice(
        fetched.record.value.unwrap_or_default(),
    ) {
        Ok(done) => each(done),
        Err(_) => unreadable = unreadable.or(Some(fetched.offset)),
    };
    while !scan.follow(positions, Instant::now(), &mut read)? {}
    let Some(offset) = unreadable else { return Ok(()) };
    positions.clear();
    bail!("offset {offset} of the done topic cannot be read; if a newer kdelay wrote it, use that")
}

pub(crate) struct Transactions<'a> {
    kafka: Kafka<'a>,
    producer: TransactionalProducer,
    is_open: bool,
}

impl<'a> Transactions<'a> {
    /// Fences every earlier writer of this `kind`.
    pub(crate) fn take_over(kafka: Kafka<'a>, kind: &str) -> Result<Self> {
        let id = format!("{}.{kind}", kafka.topics.group);
        let mut producer = TransactionalProducer::new(kafka.connection, &id, TRANSACTION_TIMEOUT)?;
        [&kafka.topics.done, &kafka.topics.intake].into_iter().for_each(|it| producer.warm(it));
        block_on(producer.init(2 * CALL_TIMEOUT))
            .with_context(|| format!("the transactional id {id}"))?;
        Ok(Self { kafka, producer, is_open: false })
    }

    pub(crate) fn send(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        record: Record<'_>,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.producer.begin()?;
        }
        let headers = record.headers.iter().copied();
        let sent = self.producer.send(topic, partition, record.key, record.value, headers);
        sent.with_context(|| format!("cannot write to {topic}"))
    }

    /// Commits what has been sent, with the record of it.
    pub(crate) fn commit(&mut self, done: &Done) -> Result<()> {
        let value = serde_json::to_vec(done)?;
        self.send(
            &self.kafka.topics.done,
            Some(0),
            Record { value: Some(&value), ..Record::default() },
        )?;
        self.flush()?;
        block_on(self.producer.commit(CALL_TIMEOUT))?;
        self.is_open = false;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        block_on(self.producer.flush(CALL_TIMEOUT));
        let mut reports = self.producer.reports().iter();
        let failed =
            reports.find_map(|it| if let Report::Failed(error) = it { Some(error) } else { None });
        failed.map_or(Ok(()), |error| Err(error.as_ref().clone().into()))
    }
}

impl Drop for Transactions<'_> {
    fn drop(&mut self) {
        // If this fails, the transaction times out.
        if self.is_open {
            let _ = block_on(self.producer.abort(CALL_TIMEOUT / 5));
        }
    }
}
