//! Opens a transaction and writes one batch into it, in the order that keeps a torn one harmless.
//!
//! Invariant: opening succeeds only if the offsets were accepted, and writing only if every record
//! was acknowledged.

use std::ops::Range;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Batch};
use kdelay_slotlog::{LogOffset, pieces};

use super::producers::ReadyProducer;
use super::records::{RecordWriter, Result, WriteFailure, position};
use crate::broker::{Broker, Producer, Transactional};
use crate::clock::EngineTime;
use crate::context::IntakeContext;
use crate::host::Host;
use crate::offset_metadata;

/// Left for the commit, before the broker would end the transaction itself.
const COMMIT_MARGIN: Duration = Duration::from_secs(2);

/// Where each frame landed in `T.state`, and its size.
pub(crate) type FramePositions = Vec<(Range<LogOffset>, usize)>;

pub(super) struct Transaction<'a, H: Host> {
    pub intake: &'a IntakeContext<H>,
    pub producer: &'a mut ReadyProducer<H>,
    /// How long the brokers may stay silent.
    pub request_timeout: Duration,
    pub began: Instant,
    /// Until the records and notices were acknowledged.
    pub records_took: Duration,
    pub held_records: bool,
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

    /// Nothing leaves before `sealed_for` has come. The frames go last, so that none says
    /// "delivered" before the delivery is written.
    ///
    /// If it `may_hold` them, both parts are queued at once, and each is held back until its turn.
    /// One AddPartitionsToTxn then serves both, and runs before the messages are due.
    pub(super) async fn write(
        &mut self,
        batch: &mut Batch,
        sealed_for: EngineTime,
        may_hold: bool,
    ) -> Result<FramePositions> {
        let (intake, topics) = (self.intake, &self.intake.topics);
        let await_time = || intake.host().sleep(intake.host().until(sealed_for.comes_at));
        let notices = (!batch.notices.is_empty()).then_some((topics.ids.as_str(), 0));
        let first = if may_hold { self.records().partitions(batch) } else { None };
        let first = first.map(|targets| Vec::from_iter(targets.into_iter().chain(notices)));
        self.held_records = first.map_or(Ok(false), |it| self.producer.client.hold(&it))?;
        if !self.held_records {
            await_time().await;
        }
        let timestamp = intake.wall_time().max(sealed_for.time);
        self.producer.client.set_timestamp(timestamp);
        self.records().send(batch).await?;
        for notice in &batch.notices {
            self.send_internal(&topics.ids, Some(0), None, &notice.encode())?;
        }
        let logs = Vec::from_iter(batch.frames.iter().map(|it| (topics.state.as_str(), it.0)));
        let holds_frames = may_hold && self.producer.client.hold(&logs)?;
        let frames = holds_frames.then(|| self.send_frames(batch)).transpose()?;
        if self.held_records {
            await_time().await;
            self.producer.client.release()?;
        }

        self.records().flush(batch).await?;
        self.records_took = intake.host().since(self.began);
        let frames = match frames {
            Some(frames) => self.producer.client.release().map(|()| frames)?,
            None => self.send_frames(batch)?,
        };
        self.send_events(batch)?;
        self.records().flush(batch).await?;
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
        let mut next = batch.records().len() + batch.notices.len();
        for (partition, frame) in &mut batch.frames {
            frame.writer.clone_from(&self.producer.id);
            let (bytes, first) = (frame.encode(), next);
            for (key, value) in pieces(&bytes, self.intake.settings().limits.piece_bytes) {
                self.send_internal(&self.intake.topics.state, Some(*partition), Some(&key), value)?;
                next += 1;
            }
            sent.push((first..next, bytes.len()));
        }
        Ok(sent)
    }

    pub(super) fn records(&mut self) -> RecordWriter<'_, H, impl Producer> {
        let Self { intake, request_timeout, began, .. } = *self;
        let deadline = began + self.producer.transaction_timeout.saturating_sub(COMMIT_MARGIN);
        RecordWriter { intake, client: &mut self.producer.client, request_timeout, began, deadline }
    }
}
