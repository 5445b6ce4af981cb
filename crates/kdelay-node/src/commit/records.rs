//! Writes a batch's deliveries and dead letters, waits for acknowledgements, and explains a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Batch, Destination};

use super::blame;
use crate::broker::{Producer, Report};
use crate::context::IntakeContext;
use crate::error::{ErrorKind, KafkaError};
use crate::host::Host;

/// How often a wait for acknowledgements looks whether any have come.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Holding back a partition takes two calls into the client.
const MOST_HELD_PARTITIONS: usize = 256;

/// Why a batch was not written whole.
pub(super) struct WriteFailure {
    pub abort: Abort,
    pub cause: String,
    /// Something may still be on its way, so the producer cannot be used again.
    pub timed_out: bool,
}

impl WriteFailure {
    pub(super) fn new(abort: Abort, cause: impl Into<String>) -> Self {
        Self { abort, cause: cause.into(), timed_out: false }
    }
}

impl From<KafkaError> for WriteFailure {
    fn from(KafkaError { kind, detail }: KafkaError) -> Self {
        let abort =
            if kind == ErrorKind::Rebalanced { Abort::Rebalanced } else { Abort::Unattributed };
        let timed_out = matches!(kind, ErrorKind::Retriable | ErrorKind::UnstableOffsets);
        Self { abort, cause: detail, timed_out }
    }
}

pub(super) type Result<T> = std::result::Result<T, WriteFailure>;

/// The partition and offset at which a record was acknowledged, if the broker said.
pub(super) fn position(report: &Report) -> Option<(i32, u64)> {
    match *report {
        Report::Acked { partition, offset } if offset != u64::MAX => Some((partition, offset)),
        _ => None,
    }
}

pub(super) struct RecordWriter<'a, H: Host, P> {
    pub intake: &'a IntakeContext<H>,
    pub client: &'a mut P,
    /// How long the brokers may stay silent.
    pub request_timeout: Duration,
    pub began: Instant,
    /// When it gives up, even on brokers that keep answering.
    pub deadline: Instant,
}

impl<H: Host, P: Producer> RecordWriter<'_, H, P> {
    /// Those that the records go to. `None` if the client is to choose one, or if the records
    /// cannot all be queued at once.
    pub(super) fn partitions<'b>(&self, batch: &'b Batch) -> Option<BTreeSet<(&'b str, i32)>> {
        let record_batch_bytes = self.intake.settings().limits.record_batch_bytes;
        let mut all = BTreeSet::new();
        for (destination, partitions) in batch.partitions() {
            let Destination::Target { topic, max_bytes } = destination else { return None };
            all.extend(partitions.into_iter().map(|partition| (&**topic, partition)));
            if max_bytes.is_some_and(|it| it < record_batch_bytes)
                || all.len() > MOST_HELD_PARTITIONS
            {
                return None;
            }
        }
        Some(all)
    }

    /// Sends the deliveries and dead letters.
    pub(super) async fn send(&mut self, batch: &Batch) -> Result<()> {
        let intake = self.intake;
        let record_batch_bytes = intake.settings().limits.record_batch_bytes;
        let mut unflushed: BTreeMap<(&str, Option<i32>), usize> = BTreeMap::new();
        for record in batch.records() {
            let (topic, max_bytes) = match record.destination() {
                Destination::Dead => (intake.topics.dead.as_str(), Some(intake.dead_max_bytes())),
                Destination::Target { topic, max_bytes } => (&**topic, *max_bytes),
            };
            // The client would join legal records into a batch that the topic refuses.
            let partition = record.partition();
            if let Some(limit) = max_bytes.filter(|&limit| limit < record_batch_bytes) {
                let queued = unflushed.get(&(topic, partition));
                if queued.is_some_and(|bytes| bytes + record.wire_bytes() > limit) {
                    self.flush(batch).await?;
                    unflushed.clear();
                }
                *unflushed.entry((topic, partition)).or_default() += record.wire_bytes();
            }
            let (key, value) = (record.key(), record.value());
            let sent = self.client.send(topic, partition, key, value, record.headers());
            // An error here does not doom the transaction, which would commit without the record.
            if let Err(error) = sent {
                self.flush(batch).await?;
                let abort = match (record.destination(), blame::from_error(&error)) {
                    (Destination::Target { topic, .. }, Some(blame)) => {
                        Abort::Targets(vec![(Arc::clone(topic), blame)])
                    }
                    _ => Abort::Unattributed,
                };
                return Err(WriteFailure::new(abort, format!("{topic}: {error}")));
            }
        }
        Ok(())
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.intake.now() >= self.deadline
    }

    /// True once every record has its report. Brokers that keep answering, or that have asked for
    /// a pause, are slow and not silent.
    async fn await_reports(&mut self) -> bool {
        let (mut heard_at, mut unanswered) = (self.intake.now(), usize::MAX);
        while !self.client.flush(LOOK_EVERY).await {
            let (client, now) = (&*self.client, self.intake.now());
            let left = client.reports().iter().filter(|it| **it == Report::Pending).count();
            if left < std::mem::replace(&mut unanswered, left) {
                heard_at = now;
            }
            let silent_since = client.throttled_until().map_or(heard_at, |it| it.max(heard_at));
            if now >= silent_since + self.request_timeout || self.is_out_of_time() {
                return false;
            }
        }
        true
    }

    /// Waits until all that was sent is acknowledged.
    pub(super) async fn flush(&mut self, batch: &Batch) -> Result<()> {
        let complete = self.await_reports().await;
        let reports = self.client.reports();
        if reports.iter().all(|report| matches!(report, Report::Acked { .. })) {
            return Ok(());
        }
        if !complete && self.is_out_of_time() {
            let took = self.intake.host().since(self.began);
            let cause =
                format!("the brokers took over {took:.0?} to accept a batch, as under a low quota");
            let failure = WriteFailure::new(Abort::Unattributed, cause);
            return Err(WriteFailure { timed_out: true, ..failure });
        }
        let errors = reports.iter().enumerate().filter_map(|(index, report)| match report {
            Report::Failed(error) => Some((index, error)),
            _ => None,
        });
        let topic_of = |index| match batch.records().nth(index).map(|it| it.destination()) {
            Some(Destination::Target { topic, .. }) => topic,
            Some(Destination::Dead) => self.intake.topics.dead.as_str(),
            None => "the state, ids or events topic",
        };
        let cause = match errors.max_by_key(|(_, error)| blame::from_error(error).is_some()) {
            Some((index, error)) => format!("a record for {} failed: {error}", topic_of(index)),
            None => format!("records were not acknowledged within {:?}", self.request_timeout),
        };
        let abort = blame::from_reports(batch.records().map(|it| it.destination()).zip(reports));
        Err(WriteFailure { timed_out: !complete, ..WriteFailure::new(abort, cause) })
    }
}
