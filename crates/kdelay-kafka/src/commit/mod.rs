//! Commits a worker's batches, one transaction at a time, on a thread of its own.
//!
//! Invariant: `Aborted` means that the batch can never commit. A producer whose EndTxn may have been
//! sent twice begins no other transaction, and nor does one that has failed but for a rebalance.

mod blame;
mod producers;
mod transaction;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Batch};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::LogOffset;

pub(crate) use self::producers::Producer;
use self::producers::Producers;
pub(crate) use self::transaction::Logged;
use self::transaction::{Spoilt, Transaction};
use crate::client::{Generation, RDKafkaErrorCode};
use crate::intake::Intake;
use crate::worker::Moment;

/// How long a round trip may take, and so how long one sick target can stall the others. It
/// doubles with each time-out, and follows the cluster's pace, so that a slow one makes progress.
const PATIENCE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(4);
/// Giving up on a commit costs a restore, so it gets longer.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long after the last throttling a longer transaction time-out is kept.
const LONG_TRANSACTIONS_FOR: Duration = Duration::from_secs(600);
/// Two readings of the clock may differ by this much without its having been set back.
const CLOCK_SLACK: Duration = Duration::from_millis(1);
/// librdkafka keeps every topic that a producer has used.
const MOST_TOPICS_PER_PRODUCER: usize = 20_000;

pub(crate) struct Job {
    pub batch: Batch,
    /// No record may be sent before this.
    pub due: Moment,
    /// Taken while every partition of the batch was still ours.
    pub generation: Generation,
    /// For each frame, where its shard's log ends.
    pub log_ends: Vec<LogOffset>,
}

pub(crate) struct Finished {
    pub outcome: Outcome,
    /// The end of the latest pause that a broker's quota has asked for.
    pub throttled_until: Option<Instant>,
}

pub(crate) enum Outcome {
    Committed {
        batch: Box<Batch>,
        logged: Logged,
        at: UnixMillis,
        took: Duration,
        /// Until its offsets were accepted.
        opening_took: Duration,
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

pub(crate) struct Committer {
    intake: Arc<Intake>,
    producers: Producers,
    patience: Duration,
    throttled_until: Option<Instant>,
}

impl Committer {
    pub(crate) fn new(intake: Arc<Intake>, worker: usize) -> Self {
        Self {
            producers: Producers::start(&intake, worker),
            intake,
            patience: *PATIENCE.start(),
            throttled_until: None,
        }
    }

    pub(crate) fn commit(&mut self, job: Job) -> Finished {
        let mut producer = match self.producer_for(&job.batch) {
            Ok(producer) => producer,
            Err(cause) => {
                let outcome = Outcome::Aborted { abort: Abort::Unattributed, cause };
                return Finished { outcome, throttled_until: None };
            }
        };
        // A consumer that is sent only ordinary messages need not know the codec.
        let compresses = !job.batch.compressed.is_empty();
        let (outcome, reusable) = self.run(&mut producer, job);
        let throttled_until = producer.throttled_until();
        self.throttled_until = self.throttled_until.max(throttled_until);
        if self.throttled_until.take_if(|until| until.elapsed() > LONG_TRANSACTIONS_FOR).is_some() {
            self.producers.shorten_transactions();
        }
        if reusable && !compresses && producer.client.topics_used() <= MOST_TOPICS_PER_PRODUCER {
            self.producers.put_back(producer);
        } else {
            self.replace(producer);
        }
        Finished { outcome, throttled_until }
    }

    /// A producer can change neither its transaction time-out nor a topic's codec.
    fn producer_for(&mut self, batch: &Batch) -> Result<Producer, String> {
        loop {
            let mut producer = self.producers.take(*PATIENCE.start())?;
            if self.producers.is_current(&producer)
                && batch.compressed.iter().all(|target| producer.client.compress(target))
            {
                return Ok(producer);
            }
            self.replace(producer);
        }
    }

    fn replace(&mut self, producer: Producer) {
        tracing::debug!(id = %producer.id, "replacing the producer");
        self.intake.meters.producer_replacements.increment(1);
        self.producers.replace(producer);
    }

    /// Also says whether the producer may begin another transaction.
    fn run(&mut self, producer: &mut Producer, job: Job) -> (Outcome, bool) {
        let Job { mut batch, due, generation, log_ends } = job;
        let (began, patience, clock) = (Instant::now(), self.patience, &self.intake.process.clock);
        let mut transaction = Transaction { intake: &self.intake, producer, patience, began };
        let opened = transaction.open(&batch, &generation);
        let opening_took = began.elapsed();
        let written = opened.and_then(|()| {
            due.wait();
            let logged = transaction.write(&mut batch)?;
            if due.time.since(clock.now().into()) > CLOCK_SLACK {
                let cause = "the clock was set back while it was written".into();
                return Err(Spoilt::new(Abort::Unattributed, cause));
            }
            Ok(logged)
        });

        // A batch cannot be smaller than one message.
        if written.is_err()
            && transaction.is_out_of_time()
            && producer.throttled_until() > Some(began)
        {
            self.producers.lengthen_transactions();
        }

        let client = &mut producer.client;
        let sockets_closed = client.sockets_closed();
        let (outcome, sound) = match written {
            Ok(logged)
                if logged.iter().zip(log_ends).any(|((offsets, _), end)| offsets.start < end) =>
            {
                let cause = format!("{} is shorter than it was", self.intake.topics.state);
                (Outcome::Unknown { cause }, client.abort(patience).is_ok())
            }
            Ok(logged) => match client.commit(COMMIT_TIMEOUT) {
                Ok(()) => {
                    let (at, took) = (clock.now().into(), began.elapsed());
                    self.patience = patience_after_commit(patience, took);
                    let batch = Box::new(batch);
                    (Outcome::Committed { batch, logged, at, took, opening_took }, true)
                }
                Err(error) => (Outcome::Unknown { cause: error.detail }, false),
            },
            // An abort would wait for what is stuck; the next holder of the id does it instead.
            Err(Spoilt { abort, cause, timed_out: true, .. }) => {
                self.patience = (patience * 2).min(*PATIENCE.end());
                (Outcome::Aborted { abort, cause }, false)
            }
            Err(Spoilt { abort, cause, rebalanced, .. }) => {
                let aborted = client.abort(*PATIENCE.start());
                let fenced = aborted.as_ref().is_err_and(|error| is_fenced(error.code));
                let abort = if fenced { Abort::Unattributed } else { abort };
                // An abort that succeeds proves little: librdkafka does it locally for an id that
                // the broker has forgotten, keeps a gap in a partition's sequence numbers, and
                // remembers a topic as missing or denied.
                (Outcome::Aborted { abort, cause }, aborted.is_ok() && rebalanced)
            }
        };
        let may_have_resent = client.sockets_closed() != sockets_closed;
        (outcome, sound && !may_have_resent)
    }
}

/// Falls slowly: a time-out costs a producer and casts suspicion on healthy targets, which on a
/// cluster that is merely slow would make it slower still.
fn patience_after_commit(patience: Duration, took: Duration) -> Duration {
    (patience * 15 / 16).max(took * 4).clamp(*PATIENCE.start(), *PATIENCE.end())
}

fn is_fenced(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::{Fatal, Fenced, InvalidProducerEpoch, ProducerFenced};
    matches!(code, Fatal | Fenced | InvalidProducerEpoch | ProducerFenced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_stays_high_on_a_slow_cluster_and_returns_on_a_quick_one() {
        let (least, most) = PATIENCE.into_inner();
        let quick = Duration::from_millis(10);
        assert_eq!(patience_after_commit(least, least), most);
        assert!(patience_after_commit(most, quick) > 3 * least);
        assert_eq!((0..30).fold(most, |it, _| patience_after_commit(it, quick)), least);
    }
}
