//! Opens a transaction and writes one batch into it, in the order that keeps a torn one harmless.
//!
//! Invariant: opening succeeds only if the offsets were accepted, and writing only if every record
//! was acknowledged.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Batch, Destination};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{LogOffset, MAX_PIECE_BYTES, pieces};

use super::blame;
use super::producers::Producer;
use crate::client::{self, BATCH_BYTES, Generation, Report};
use crate::intake::Intake;
use crate::receipt;

/// How often a wait for acknowledgements looks whether any have come.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Left for the commit, before the broker would end the transaction itself.
const COMMIT_MARGIN: Duration = Duration::from_secs(2);

/// Where each frame landed in `T.state`, and its size.
pub(crate) type Logged = Vec<(Range<LogOffset>, usize)>;

/// Why a transaction must not commit.
pub(super) struct Spoilt {
    pub abort: Abort,
    pub cause: String,
    /// Something may still be on its way, so the producer cannot be used again.
    pub timed_out: bool,
    /// The group has moved on, which says nothing against the producer.
    pub rebalanced: bool,
}

impl Spoilt {
    pub(super) fn new(abort: Abort, cause: String) -> Self {
        Self { abort, cause, timed_out: false, rebalanced: false }
    }
}

impl From<client::Error> for Spoilt {
    fn from(error: client::Error) -> Self {
        use client::RDKafkaErrorCode::*;
        let rebalanced = matches!(
            error.code,
            IllegalGeneration | UnknownMemberId | RebalanceInProgress | StaleMemberEpoch
        );
        Self {
            timed_out: error.is_passing(),
            rebalanced,
            ..Self::new(Abort::Unattributed, error.detail)
        }
    }
}

pub(super) struct Transaction<'a> {
    pub intake: &'a Intake,
    pub producer: &'a mut Producer,
    /// How long the brokers may stay silent.
    pub patience: Duration,
    pub began: Instant,
}

impl Transaction<'_> {
    pub(super) fn open(&mut self, batch: &Batch, generation: &Generation) -> Result<(), Spoilt> {
        self.producer.client.begin()?;
        Ok(self.send_offsets(batch, generation)?)
    }

    pub(super) fn write(&mut self, batch: &mut Batch) -> Result<Logged, Spoilt> {
        let clock = &self.intake.process.clock;
        let timestamp = UnixMillis::from(clock.now());
        self.producer.client.set_timestamp(timestamp);
        self.send_records(batch)?;
        for notice in &batch.notices {
            self.send_own(&self.intake.topics.ids, Some(0), None, &notice.encode())?;
        }
        self.flush(batch)?;
        self.send_events(batch)?;
        let frames = self.send_frames(batch)?;
        self.flush(batch)?;
        // A topic that keeps the producer's timestamp says nothing about the broker's clock.
        let acked = self.producer.client.acked_timestamp();
        if acked != timestamp && acked.0 > 0 {
            clock.observe(acked, self.began..Instant::now());
        }

        let offset = |index: usize| match self.producer.client.reports()[index] {
            Report::Acked { offset, .. } if offset != u64::MAX => Some(offset),
            _ => None,
        };
        let logged = frames.into_iter().map(|(records, bytes)| {
            Some((
                LogOffset(offset(records.start)?)..LogOffset(offset(records.end - 1)? + 1),
                bytes,
            ))
        });
        logged.collect::<Option<_>>().ok_or_else(|| {
            Spoilt::new(Abort::Unattributed, "the broker did not say where a resent frame lies".into())
        })
    }

    /// First, so that a stale owner writes nothing at all, and a new one has to wait for us.
    fn send_offsets(&mut self, batch: &Batch, generation: &Generation) -> client::Result<()> {
        let Producer { id, successor, .. } = &*self.producer;
        let offsets = receipt::offsets(batch, self.intake, id, successor);
        self.producer.client.send_offsets(
            &self.intake.topics.intake,
            &offsets,
            generation,
            self.patience,
        )
    }

    fn send_records(&mut self, batch: &Batch) -> Result<(), Spoilt> {
        let mut unflushed: HashMap<(&str, Option<i32>), usize> = HashMap::new();
        for record in batch.records() {
            let (topic, max_bytes) = match record.destination() {
                Destination::Dead => (
                    self.intake.topics.dead.as_str(),
                    Some(self.intake.dead_max_bytes.load(Ordering::Relaxed)),
                ),
                Destination::Target { topic, max_bytes } => (&**topic, *max_bytes),
            };
            if let Some(limit) = max_bytes.filter(|&limit| limit < BATCH_BYTES) {
                let place = (topic, record.partition());
                if unflushed.get(&place).is_some_and(|bytes| bytes + record.wire_bytes() > limit) {
                    self.flush(batch)?;
                    unflushed.clear();
                }
                *unflushed.entry(place).or_default() += record.wire_bytes();
            }
            let client = &mut self.producer.client;
            let sent = client.send(
                topic,
                record.partition(),
                record.key(),
                record.value(),
                record.headers(),
            );
            // An error here does not doom the transaction, which would commit without the record.
            if let Err(error) = sent {
                self.flush(batch)?;
                let abort = match (record.destination(), blame::judge(error.code)) {
                    (Destination::Target { topic, .. }, Some(blame)) => {
                        Abort::Targets(vec![(Arc::clone(topic), blame)])
                    }
                    _ => Abort::Unattributed,
                };
                return Err(Spoilt::new(abort, format!("{topic}: {error}")));
            }
        }
        Ok(())
    }

    fn send_own(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: &[u8],
    ) -> client::Result<usize> {
        let sent =
            self.producer.client.send(topic, partition, key, Some(value), std::iter::empty());
        sent.map_err(|error| error.during(format_args!("cannot write to {topic}")))
    }

    fn send_events(&mut self, batch: &mut Batch) -> client::Result<()> {
        let reports = &self.producer.client.reports()[..batch.records().len()];
        let reports = reports.to_vec();
        let acknowledged = |index: usize| match reports[index] {
            Report::Acked { partition, offset } if offset != u64::MAX => Some((partition, offset)),
            _ => None,
        };
        let mut json = Vec::new();
        for event in batch.take_events(acknowledged) {
            json.clear();
            serde_json::to_writer(&mut json, &event).expect("an event serialises");
            let key = event.id.as_ref().unwrap_or(&event.source);
            self.send_own(&self.intake.topics.events, None, Some(key.as_bytes()), &json)?;
        }
        Ok(())
    }

    /// Returns each frame's indexes among the reports, and its size.
    fn send_frames(&mut self, batch: &mut Batch) -> client::Result<Vec<(Range<usize>, usize)>> {
        let mut sent = Vec::with_capacity(batch.frames.len());
        for (partition, frame) in &mut batch.frames {
            frame.writer.clone_from(&self.producer.id);
            let (bytes, first) = (frame.encode(), self.producer.client.reports().len());
            for (key, value) in pieces(&bytes, MAX_PIECE_BYTES) {
                self.send_own(&self.intake.topics.state, Some(*partition), Some(&key), value)?;
            }
            sent.push((first..self.producer.client.reports().len(), bytes.len()));
        }
        Ok(sent)
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.began.elapsed() + COMMIT_MARGIN >= self.producer.transaction_timeout
    }

    /// True once every record has its report. Brokers that keep answering, or that have asked for
    /// a pause, are slow and not silent.
    fn await_reports(&mut self) -> bool {
        let (mut heard_at, mut unanswered) = (Instant::now(), usize::MAX);
        while !self.producer.client.flush(LOOK_EVERY) {
            let reports = self.producer.client.reports();
            let left = reports.iter().filter(|report| **report == Report::Pending).count();
            if left < std::mem::replace(&mut unanswered, left) {
                heard_at = Instant::now();
            }
            let silent_since =
                self.producer.throttled_until().map_or(heard_at, |it| it.max(heard_at));
            if silent_since.elapsed() >= self.patience || self.is_out_of_time() {
                return false;
            }
        }
        true
    }

    /// Waits until all that was sent is acknowledged.
    fn flush(&mut self, batch: &Batch) -> Result<(), Spoilt> {
        let complete = self.await_reports();
        let reports = self.producer.client.reports();
        if reports.iter().all(|report| matches!(report, Report::Acked { .. })) {
            return Ok(());
        }
        let codes = reports.iter().enumerate().filter_map(|(index, report)| match report {
            Report::Failed(code) => Some((index, *code)),
            _ => None,
        });
        let topic_of = |index| match batch.records().nth(index).map(|it| it.destination()) {
            Some(Destination::Target { topic, .. }) => topic,
            Some(Destination::Dead) => self.intake.topics.dead.as_str(),
            None => "the state, ids or events topic",
        };
        let cause = match codes.max_by_key(|&(_, code)| blame::judge(code).is_some()) {
            Some((index, code)) => format!("a record for {} failed: {code}", topic_of(index)),
            None => format!("records were not acknowledged within {:?}", self.patience),
        };
        if !complete && self.is_out_of_time() {
            let cause = format!(
                "the brokers took over {:.0?} to accept a batch, as under a low quota",
                self.began.elapsed()
            );
            return Err(Spoilt { timed_out: true, ..Spoilt::new(Abort::Unattributed, cause) });
        }
        let records =
            batch.records().map(|record| record.destination()).zip(reports.iter().copied());
        Err(Spoilt { timed_out: !complete, ..Spoilt::new(blame::from_reports(records), cause) })
    }
}
