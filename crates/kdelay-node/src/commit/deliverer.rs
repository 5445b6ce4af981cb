//! At least once: sends a worker's deliveries outside any transaction, one batch at a time.
//!
//! Invariant: nothing is sent before its time, nor long after the engine has chosen it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Acked, Batch};
use kdelay_protocol::UnixMillis;

use super::codecs::Codecs;
use super::producers::LONGEST_TRANSACTION_TIMEOUT;
use super::records::{RecordWriter, Result, WriteFailure, position};
use super::{CLOCK_SLACK, REQUEST_TIMEOUT, timeout_after_silence, timeout_after_success};
use crate::broker::{Broker, Producer, Report};
use crate::clock::EngineTime;
use crate::context::IntakeContext;
use crate::host::Host;

/// Under a quota, a message gets as long as it would in a transaction.
const LONGEST_SEND: Duration = LONGEST_TRANSACTION_TIMEOUT;

type Client<H> = <<H as Host>::Broker as Broker>::Idempotent;

pub(crate) struct Sent {
    pub batch: Batch,
    /// One for each record.
    pub acks: Vec<Option<Acked>>,
    pub at: UnixMillis,
    pub failure: Option<(Abort, String)>,
    /// The end of the latest pause that a broker's quota has asked for.
    pub throttled_until: Option<Instant>,
}

pub(crate) struct Deliverer<H: Host> {
    intake: Arc<IntakeContext<H>>,
    producer: Option<Client<H>>,
    codecs: Codecs,
    request_timeout: Duration,
}

impl<H: Host> Deliverer<H> {
    pub(crate) fn new(intake: Arc<IntakeContext<H>>) -> Self {
        let producer = connect(&intake).ok();
        Self {
            intake,
            producer,
            codecs: Codecs::default(),
            request_timeout: *REQUEST_TIMEOUT.start(),
        }
    }

    pub(crate) async fn send(&mut self, batch: Batch, sealed_for: EngineTime) -> Sent {
        let began = self.intake.now();
        let failure = self.write(&batch, sealed_for).await.err();
        let (at, took) = (self.intake.wall_time(), self.intake.host().since(began));
        let mut acks = vec![None; batch.records().len()];
        let reports = self.producer.iter().flat_map(Producer::reports);
        for (ack, report) in acks.iter_mut().zip(reports) {
            *ack = matches!(report, Report::Acked { .. }).then(|| Acked(position(report)));
        }
        let throttled_until = self.producer.as_ref().and_then(Producer::throttled_until);
        self.request_timeout = match &failure {
            None => timeout_after_success(self.request_timeout, took),
            Some(it) if it.timed_out => timeout_after_silence(self.request_timeout),
            Some(_) => self.request_timeout,
        };

        let most_topics = self.intake.settings().limits.topics_per_producer;
        match self
            .producer
            .as_mut()
            .filter(|it| failure.is_none() && it.topics_used() <= most_topics)
        {
            Some(producer) => producer.clear_reports(),
            None => self.replace(),
        }
        let failure = failure.map(|WriteFailure { abort, cause, .. }| (abort, cause));
        Sent { batch, acks, at, failure, throttled_until }
    }

    /// Dropping the old one also drops the records that it has yet to send.
    fn replace(&mut self) {
        self.intake.meters.producer_replacements.increment(1);
        (self.producer, self.codecs) = (None, Codecs::default());
        self.producer = connect(&self.intake).ok();
    }

    async fn write(&mut self, batch: &Batch, sealed_for: EngineTime) -> Result<()> {
        if self.producer.as_mut().is_some_and(|it| !self.codecs.set_for(batch, it)) {
            self.replace();
        }
        let (intake, host) = (&*self.intake, self.intake.host());
        let client = match &mut self.producer {
            Some(client) => client,
            none => none.insert(connect(intake)?),
        };
        self.codecs.set_for(batch, client);

        host.sleep(host.until(sealed_for.comes_at)).await;
        let (began, timestamp) = (host.now(), intake.wall_time());
        if sealed_for.time.since(timestamp) > CLOCK_SLACK {
            return Err(WriteFailure::new(Abort::Unattributed, "the clock was set back"));
        }
        if host.since(sealed_for.comes_at).as_millis() > intake.config.tuning.lease_ms.into() {
            let cause = "the process was held up, and its partitions may have moved";
            return Err(WriteFailure::new(Abort::Unattributed, cause));
        }
        client.set_timestamp(timestamp);
        let (request_timeout, deadline) = (self.request_timeout, began + LONGEST_SEND);
        let mut records = RecordWriter { intake, client, request_timeout, began, deadline };
        records.send(batch).await?;
        records.flush(batch).await
    }
}

fn connect<H: Host>(intake: &IntakeContext<H>) -> Result<Client<H>> {
    Ok(intake.broker().idempotent_producer(&intake.topics, LONGEST_SEND)?)
}
