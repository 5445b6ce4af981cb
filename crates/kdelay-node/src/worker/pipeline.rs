//! Keeps one batch in flight at most: seals it, has it committed, and tells the engine how it ended.
//!
//! Invariant: a batch is sealed and its generation taken with no look at the group in between, so
//! all its partitions were this worker's in that generation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Abort, Engine};

use super::backoff::Backoff;
use crate::broker::{Broker, Member};
use crate::clock::EngineTime;
use crate::commit::{CommitRequest, Committer, Outcome};
use crate::context::IntakeContext;
use crate::host::Host;
use crate::task::{Signal, Task};

/// What the rest of the worker needs to know of a transaction's end.
pub(super) enum Ended {
    Committed {
        delivered: bool,
        ready_after: Duration,
    },
    Aborted(Abort, String),
    /// These partitions must be restored again, and the engine then told of an abort.
    Unknown(Vec<i32>, String),
}

pub(super) struct TxnPipeline<H: Host> {
    intake: Arc<IntakeContext<H>>,
    committer: Task<CommitRequest<H>, (Outcome, Option<Instant>)>,
    /// The partitions of the batch in flight; empty if there is none.
    in_flight: Vec<i32>,
    /// The end of a batch that never reached the committer.
    refused: Option<Outcome>,
    backoff: Backoff,
}

impl<H: Host> TxnPipeline<H> {
    pub(super) fn start(intake: &Arc<IntakeContext<H>>, worker: usize, signal: &Signal) -> Self {
        let mut committer = Committer::new(Arc::clone(intake), worker);
        let commit = async move |_: &_, request| committer.commit(request).await;
        Self {
            intake: Arc::clone(intake),
            committer: Task::spawn(intake, "commit", signal, commit),
            in_flight: Vec::new(),
            refused: None,
            backoff: Backoff::new(intake.now()),
        }
    }

    pub(super) fn in_flight(&self) -> &[i32] {
        &self.in_flight
    }

    pub(super) fn is_ready(&self, now: Instant) -> bool {
        self.in_flight.is_empty() && self.backoff.ends_at(now).is_none()
    }

    pub(super) fn is_throttled(&self, now: Instant) -> bool {
        self.backoff.is_throttled(now)
    }

    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        self.refused.as_ref().map(|_| now).or(self.backoff.ends_at(now))
    }

    /// Begins a transaction, if it may and the engine has a batch. Returns whether it did.
    pub(super) fn begin(
        &mut self,
        engine: &mut Engine,
        member: &<H::Broker as Broker>::Member,
        sealed_for: EngineTime,
    ) -> bool {
        let ready = self.is_ready(self.intake.now());
        let Some(batch) = ready.then(|| engine.seal()).flatten() else { return false };
        self.in_flight = batch.frames.iter().map(|(partition, _)| *partition).collect();
        let log_ends = self.in_flight.iter().filter_map(|&it| engine.log_end(it)).collect();
        let request = |generation| CommitRequest { batch, sealed_for, generation, log_ends };
        match member.generation().map(request) {
            Some(request) => self.committer.send(request),
            None => {
                let cause = "this worker is not a member of the group".into();
                self.refused = Some(Outcome::Aborted { abort: Abort::Rebalanced, cause });
            }
        }
        true
    }

    /// Tells the engine how the batch in flight has ended, if it has.
    pub(super) fn poll(&mut self, engine: &mut Engine) -> Option<Ended> {
        let refused = self.refused.take().map(|outcome| (outcome, None));
        let (outcome, throttled_until) = refused.or_else(|| self.committer.poll())?;
        let (partitions, now) = (std::mem::take(&mut self.in_flight), self.intake.now());
        let meters = &self.intake.meters;
        let ended = match outcome {
            Outcome::Committed { batch, positions, at, took, ready_after } => {
                let counts = engine.committed(*batch, positions);
                meters.count_commit(&counts, at, took);
                self.backoff.succeeded();
                Ended::Committed { delivered: !counts.delivered.is_empty(), ready_after }
            }
            Outcome::Aborted { abort, cause } => {
                meters.aborted.increment(1);
                engine.aborted(&abort);
                match self.backoff.failed(&abort, now) {
                    Some(who) => tracing::warn!("{who}, so the transaction was aborted: {cause}"),
                    None => tracing::debug!("a transaction did not commit: {cause}"),
                }
                Ended::Aborted(abort, cause)
            }
            Outcome::Unknown { cause } => {
                meters.unknown.increment(1);
                self.backoff.failed(&Abort::Unattributed, now);
                Ended::Unknown(partitions, cause)
            }
        };
        self.backoff.throttle(throttled_until);
        if self.is_throttled(now) {
            engine.slow_down();
        }
        Some(ended)
    }
}
