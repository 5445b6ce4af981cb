//! Opens a transaction and writes one batch into it, in the order that keeps a torn one harmless.
//!
//! Invariant: opening succeeds only if the offsets were accepted, and writing only if every record
//! was acknowledged.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Batch, Destination};
use kdelay_slotlog::{LogOffset, pieces};

use super::blame;
use super::producers::ReadyProducer;
use crate::broker::{Broker, Producer, Report};
use crate::context::IntakeContext;
use crate::error::{ErrorKind, KafkaError};
use crate::host::Host;
use crate::offset_metadata;

/// How often a wait for acknowledgements looks whether any have come.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Left for the commit, before the broker would end the transaction itself.
const COMMIT_MARGIN: Duration = Duration::from_secs(2);

/// Where each frame landed in `T.state`, and its size.
pub(crate) type FramePositions = Vec<(Range<LogOffset>, usize)>;

/// Why a transaction must not commit.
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

type Result<T> = std::result::Result<T, WriteFailure>;

pub(super) struct Transaction<'a, H: Host> {
    pub intake: &'a IntakeContext<H>,
    pub producer: &'a mut ReadyProducer<H>,
    /// How long the brokers may stay silent.
    pub request_timeout: Duration,
    pub began: Instant,
}

/// The partition and offset at which a record was acknowledged, if the broker said.
fn position(report: &Report) -> Option<(i32, u64)> {
    match *report {
        Report::Acked { partition, offset } if offset != u64::MAX => Some((partition, offset)),
        _ => None,
    }
}

impl<H: Host> Transaction<'_, H> {
    /// The offsets go first, so that a stale owner writes nothing, and a new one has to wait.
    pub(super) async fn open(
        &mut self,
        batch: &Batch,
        generation: &<H::Broker as Broker>::Generation,
    ) -> Result<()> {
        let ReadyProducer { id, successor, client, .. } = &mut *self.producer;
        client.begin()?;
        let offsets = offset_metadata::offsets(batch, self.intake.settings(), id, successor);
        let topic = &self.intake.topics.intake;
        Ok(client.send_offsets(topic, &offsets, generation, self.request_timeout).await?)
    }

    /// The frames go last, so that none says "delivered" before the delivery is written.
    pub(super) async fn write(&mut self, batch: &mut Batch) -> Result<FramePositions> {
        let timestamp = self.intake.wall_time();
        self.producer.client.set_timestamp(timestamp);
        self.send_records(batch).await?;
        for notice in &batch.notices {
            self.send_internal(&self.intake.topics.ids, Some(0), None, &notice.encode())?;
        }
        self.flush(batch).await?;
        self.send_events(batch)?;
        let frames = self.send_frames(batch)?;
        self.flush(batch).await?;
        // A topic that keeps the producer's timestamp says nothing about the broker's clock.
        let acked = self.producer.client.acked_timestamp();
        if acked != timestamp && acked.0 > 0 {
            self.intake.node.observe_broker_time(acked, self.began);
        }

        let offset = |index: usize| Some(position(&self.producer.client.reports()[index])?.1);
        let positions = frames.into_iter().map(|(records, bytes)| {
            let (first, last) = (offset(records.start)?, offset(records.end - 1)?);
            Some((LogOffset(first)..LogOffset(last + 1), bytes))
        });
        let cause = "the broker did not say where a resent frame lies";
        let positions = positions.collect::<Option<_>>();
        positions.ok_or_else(|| WriteFailure::new(Abort::Unattributed, cause))
    }

    /// Sends the deliveries and dead letters.
    async fn send_records(&mut self, batch: &Batch) -> Result<()> {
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
            let sent = self.producer.client.send(topic, partition, key, value, record.headers());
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

    fn send_internal(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: &[u8],
    ) -> Result<()> {
        let sent = self.producer.client.send(topic, partition, key, Some(value), [].into_iter());
        Ok(sent.map_err(|error| error.during(format_args!("cannot write to {topic}")))?)
    }

    fn send_events(&mut self, batch: &mut Batch) -> Result<()> {
        let reports = self.producer.client.reports();
        let events = batch.take_events(&|index| position(&reports[index]));
        let mut json = Vec::new();
        for event in events {
            json.clear();
            serde_json::to_writer(&mut json, &event).expect("an event serialises");
            let key = event.key().as_bytes();
            self.send_internal(&self.intake.topics.events, None, Some(key), &json)?;
        }
        Ok(())
    }

    /// Returns each frame's indexes among the reports, and its size.
    fn send_frames(&mut self, batch: &mut Batch) -> Result<Vec<(Range<usize>, usize)>> {
        let mut sent = Vec::with_capacity(batch.frames.len());
        for (partition, frame) in &mut batch.frames {
            frame.writer.clone_from(&self.producer.id);
            let (bytes, first) = (frame.encode(), self.producer.client.reports().len());
            for (key, value) in pieces(&bytes, self.intake.settings().limits.piece_bytes) {
                self.send_internal(&self.intake.topics.state, Some(*partition), Some(&key), value)?;
            }
            sent.push((first..self.producer.client.reports().len(), bytes.len()));
        }
        Ok(sent)
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.intake.now() + COMMIT_MARGIN >= self.began + self.producer.transaction_timeout
    }

    /// True once every record has its report. Brokers that keep answering, or that have asked for
    /// a pause, are slow and not silent.
    async fn await_reports(&mut self) -> bool {
        let (mut heard_at, mut unanswered) = (self.intake.now(), usize::MAX);
        while !self.producer.client.flush(LOOK_EVERY).await {
            let (client, now) = (&self.producer.client, self.intake.now());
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
    async fn flush(&mut self, batch: &Batch) -> Result<()> {
        let complete = self.await_reports().await;
        let reports = self.producer.client.reports();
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
