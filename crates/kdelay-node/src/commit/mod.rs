//! Commits a worker's batches, one transaction at a time.
//!
//! Invariant: `Aborted` means that the batch can never commit. A producer whose EndTxn may have been
//! sent twice begins no other transaction, and nor does one that has failed but for a rebalance.

mod blame;
mod codecs;
mod deliverer;
mod producers;
mod records;
mod transaction;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Batch};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::LogOffset;

pub(crate) use self::deliverer::{Deliverer, Sent};
pub(crate) use self::producers::fence;
use self::producers::{Producers, ReadyProducer};
use self::records::WriteFailure;
use self::transaction::{FramePositions, Transaction};
use crate::broker::{ADD_PARTITIONS_DELAY, Broker, Producer, Transactional};
use crate::clock::EngineTime;
use crate::context::IntakeContext;
use crate::error::ErrorKind;
use crate::host::Host;

/// How long a round trip may take, and so how long one failing target can stall the others. It
/// doubles with each time-out, and follows the cluster's pace, so that a slow one makes progress.
const REQUEST_TIMEOUT: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(4);
/// Giving up on a commit costs a restore, so it gets longer.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long after the last throttling a longer transaction time-out is kept.
const LONG_TRANSACTIONS_FOR: Duration = Duration::from_secs(600);
/// A larger batch gains more by being sent while it is queued, than by being held back.
const MOST_HELD_BYTES: usize = 512 << 10;
/// Two readings of the clock may differ by this much without its having been set back.
const CLOCK_SLACK: Duration = Duration::from_millis(1);

pub(crate) struct CommitRequest<H: Host> {
    pub batch: Batch,
    /// No record may be sent before this has come.
    pub sealed_for: EngineTime,
    /// Taken while every partition of the batch was still ours.
    pub generation: <H::Broker as Broker>::Generation,
    /// For each frame, where its shard's log ends.
    pub log_ends: Vec<LogOffset>,
}

pub(crate) enum Outcome {
    Committed {
        batch: Box<Batch>,
        positions: FramePositions,
        at: UnixMillis,
        took: Duration,
        /// About how long it took until its records could leave.
        ready_after: Duration,
    },
    Aborted {
        abort: Abort,
        cause: String,
    },
    /// Only the log can tell how the batch's shards stand.
    Unknown {
        cause: String,
    },
}

pub(crate) struct Committer<H: Host> {
    intake: Arc<IntakeContext<H>>,
    producers: Producers<H>,
    request_timeout: Duration,
    throttled_until: Option<Instant>,
    last_committed: bool,
}

impl<H: Host> Committer<H> {
    pub(crate) fn new(intake: Arc<IntakeContext<H>>, worker: usize) -> Self {
        let (producers, request_timeout) =
            (Producers::start(&intake, worker), *REQUEST_TIMEOUT.start());
        Self { intake, producers, request_timeout, throttled_until: None, last_committed: false }
    }

    /// Also returns the end of the latest pause that a broker's quota has asked for.
    pub(crate) async fn commit(&mut self, request: CommitRequest<H>) -> (Outcome, Option<Instant>) {
        let mut producer = match self.producer_for(&request.batch).await {
            Ok(producer) => producer,
            Err(cause) => return (Outcome::Aborted { abort: Abort::Unattributed, cause }, None),
        };
        let (outcome, reusable) = self.run(&mut producer, request).await;
        self.last_committed = matches!(outcome, Outcome::Committed { .. });
        let (throttled_until, now) = (producer.client.throttled_until(), self.intake.now());
        self.throttled_until = self.throttled_until.max(throttled_until);
        if self.throttled_until.take_if(|until| now > *until + LONG_TRANSACTIONS_FOR).is_some() {
            self.producers.shorten_transactions();
        }
        let most_topics = self.intake.settings().limits.topics_per_producer;
        if reusable && producer.client.topics_used() <= most_topics {
            self.producers.put_back(producer);
        } else {
            self.replace(producer);
        }
        (outcome, throttled_until)
    }

    /// A producer can change neither its transaction time-out nor a topic's codec.
    async fn producer_for(&mut self, batch: &Batch) -> Result<ReadyProducer<H>, String> {
        loop {
            let wait = *REQUEST_TIMEOUT.start();
            let mut producer = self.producers.take(self.intake.host(), wait).await?;
            if producer.transaction_timeout == self.producers.transaction_timeout()
                && producer.codecs.set_for(batch, &mut producer.client)
            {
                return Ok(producer);
            }
            self.replace(producer);
        }
    }

    fn replace(&mut self, producer: ReadyProducer<H>) {
        tracing::debug!(id = %producer.id, "replacing the producer");
        self.intake.meters.producer_replacements.increment(1);
        self.producers.replace(producer);
    }

    /// Also says whether the producer may begin another transaction.
    async fn run(
        &mut self,
        producer: &mut ReadyProducer<H>,
        request: CommitRequest<H>,
    ) -> (Outcome, bool) {
        let CommitRequest { mut batch, sealed_for, generation, log_ends } = request;
        let (intake, host, request_timeout) =
            (&*self.intake, self.intake.host(), self.request_timeout);
        let began = host.now();
        let (records_took, held_records) = Default::default();
        let mut transaction =
            Transaction { intake, producer, request_timeout, began, records_took, held_records };
        let opened = transaction.open(&batch, &generation).await;
        let opening_took = host.since(began);
        let written = async {
            opened?;
            // After a failure each part has its own round, so that the one at fault is blamed.
            let may_hold = self.last_committed && batch.bytes() <= MOST_HELD_BYTES;
            let positions = transaction.write(&mut batch, sealed_for, may_hold).await?;
            if sealed_for.time.since(intake.wall_time()) > CLOCK_SLACK {
                let cause = "the clock was set back while it was written";
                return Err(WriteFailure::new(Abort::Unattributed, cause));
            }
            Ok(positions)
        };
        let written = written.await;
        let adding_took = transaction.held_records.then_some(ADD_PARTITIONS_DELAY);
        let ready_after = opening_took + adding_took.unwrap_or_default();
        let (records_took, writing_took) = (transaction.records_took, host.since(began));

        // A batch cannot be smaller than one message.
        if written.is_err()
            && transaction.records().is_out_of_time()
            && producer.client.throttled_until() > Some(began)
        {
            self.producers.lengthen_transactions();
        }

        let client = &mut producer.client;
        let sockets_closed = client.sockets_closed();
        let (outcome, reusable) = match written {
            Ok(positions) if positions.iter().zip(log_ends).any(|(it, end)| it.0.start < end) => {
                let cause = format!("{} is shorter than it was", intake.topics.state);
                (Outcome::Unknown { cause }, client.abort(request_timeout).await.is_ok())
            }
            Ok(positions) => match client.commit(COMMIT_TIMEOUT).await {
                Ok(()) => {
                    let (at, took) = (intake.wall_time(), host.since(began));
                    self.request_timeout = timeout_after_success(request_timeout, took);
                    tracing::trace!(
                        deliveries = batch.records().len(),
                        shards = batch.frames.len(),
                        offsets_us = opening_took.as_micros(),
                        records_us = (records_took - opening_took).as_micros(),
                        frames_us = (writing_took - records_took).as_micros(),
                        commit_us = (took - writing_took).as_micros(),
                        "committed"
                    );
                    let batch = Box::new(batch);
                    (Outcome::Committed { batch, positions, at, took, ready_after }, true)
                }
                Err(error) => (Outcome::Unknown { cause: error.detail }, false),
            },
            // An abort would wait for what is stuck; the next holder of the id does it instead.
            Err(WriteFailure { abort, cause, timed_out: true }) => {
                self.request_timeout = timeout_after_silence(request_timeout);
                (Outcome::Aborted { abort, cause }, false)
            }
            Err(WriteFailure { abort, cause, .. }) => {
                let aborted = client.abort(*REQUEST_TIMEOUT.start()).await;
                let fenced = aborted.as_ref().is_err_and(|error| error.kind == ErrorKind::Fenced);
                let abort = if fenced { Abort::Unattributed } else { abort };
                // An abort that succeeds proves little: librdkafka does it locally for an id that
                // the broker has forgotten, keeps a gap in a partition's sequence numbers, and
                // remembers a topic as missing or denied.
                let reusable = aborted.is_ok() && matches!(abort, Abort::Rebalanced);
                (Outcome::Aborted { abort, cause }, reusable)
            }
        };
        let may_have_resent = client.sockets_closed() != sockets_closed;
        (outcome, reusable && !may_have_resent)
    }
}

fn timeout_after_silence(timeout: Duration) -> Duration {
    (timeout * 2).min(*REQUEST_TIMEOUT.end())
}

/// Falls slowly: a time-out costs a producer and quarantines healthy targets, which on a cluster
/// that is merely slow would make it slower still.
fn timeout_after_success(timeout: Duration, took: Duration) -> Duration {
    (timeout * 15 / 16).max(took * 4).clamp(*REQUEST_TIMEOUT.start(), *REQUEST_TIMEOUT.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_timeout_stays_high_on_a_slow_cluster_and_returns_on_a_quick_one() {
        let (least, most) = REQUEST_TIMEOUT.into_inner();
        let quick = Duration::from_millis(10);
        assert_eq!(timeout_after_success(least, least), most);
        assert!(timeout_after_success(most, quick) > 3 * least);
        assert_eq!((0..30).fold(most, |it, _| timeout_after_success(it, quick)), least);
    }
}
