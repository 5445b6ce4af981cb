//! A plain idempotent producer, for the command line and the API.
//!
//! Invariant: each record's result goes to the caller that sent it, exactly once.

mod producer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{self as channel, Receiver};
use kdelay_protocol::Record;

use self::producer::{Outcome, Producer, Waiting};
use super::native::produce::WhenFull;
use super::supervised::{Replaceable, Supervised};
use super::{Appended, Connection, Error, RDKafkaErrorCode, Result};

const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How many records of one pipeline may be unanswered.
const WINDOW: usize = 50_000;

/// Gives up on a record after 30 seconds.
pub struct Sender {
    producer: Supervised<Producer>,
}

impl Sender {
    pub fn new(connection: &Connection) -> Result<Self> {
        Ok(Self { producer: Supervised::new("sender", connection, Producer::new)? })
    }

    /// Sends one record and waits. After a time-out it may still be appended.
    pub fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: Record<'_>,
        timeout: Duration,
    ) -> Result<Appended> {
        let (answers, answer) = channel::bounded(1);
        let (deadline, waiting) = (Instant::now() + timeout, Waiting { index: 0, answers });
        let enqueued = self.producer().enqueue(topic, partition, record, waiting, WhenFull::Refuse);
        enqueued
            .and_then(|()| {
                self.wait(&answer, Some(deadline)).ok_or_else(|| self.timed_out(timeout))?.1
            })
            .inspect_err(|error| self.producer().refresh_if_missing(topic, error))
            .map_err(|error| error.during(format_args!("cannot send to {topic}")))
    }

    /// Sends many records without waiting for each. `on_result` gets every record's index and
    /// result, in no fixed order, from within `push` and `finish`.
    pub fn pipeline<F: FnMut(usize, Result<Appended>)>(&self, on_result: F) -> Pipeline<'_, F> {
        let (answers, answered) = channel::bounded(WINDOW);
        Pipeline { sender: self, answers, answered, on_result, pushed: 0, unanswered: 0 }
    }

    fn producer(&self) -> Arc<Producer> {
        self.producer.checked(Producer::stalled_since)
    }

    /// Waits for a result, and meanwhile checks on the client.
    fn wait(&self, from: &Receiver<Outcome>, deadline: Option<Instant>) -> Option<Outcome> {
        loop {
            let check_at = Instant::now() + CHECK_EVERY;
            let until = deadline.map_or(check_at, |deadline| deadline.min(check_at));
            let answer = from.recv_deadline(until).ok();
            if answer.is_some() || until < check_at {
                return answer;
            }
            self.producer();
        }
    }

    fn timed_out(&self, timeout: Duration) -> Error {
        let detail = format!("no answer in {timeout:?}, so the record may or may not be appended");
        let cause = Error::suffix(self.producer().client().last_error());
        Error::new(RDKafkaErrorCode::OperationTimedOut, detail + &cause)
    }
}

#[must_use = "call `finish` to get the last results"]
pub struct Pipeline<'a, F> {
    sender: &'a Sender,
    answers: channel::Sender<Outcome>,
    answered: Receiver<Outcome>,
    on_result: F,
    pushed: usize,
    unanswered: usize,
}

impl<F: FnMut(usize, Result<Appended>)> Pipeline<'_, F> {
    /// Copies a record in and returns its index. Blocks while too many are unanswered.
    pub fn push(&mut self, topic: &str, partition: Option<i32>, record: Record<'_>) -> usize {
        self.receive_until(WINDOW - 1);
        let index = self.pushed;
        self.pushed += 1;
        let waiting = Waiting { index, answers: self.answers.clone() };
        let producer = self.sender.producer();
        match producer.enqueue(topic, partition, record, waiting, WhenFull::Wait) {
            Ok(()) => self.unanswered += 1,
            Err(error) => {
                producer.refresh_if_missing(topic, &error);
                (self.on_result)(index, Err(error));
            }
        }
        index
    }

    /// Waits for every result.
    pub fn finish(mut self) {
        self.receive_until(0);
    }

    fn receive_until(&mut self, unanswered: usize) {
        while self.unanswered > unanswered || !self.answered.is_empty() {
            let Some((index, result)) = self.sender.wait(&self.answered, None) else { return };
            self.unanswered -= 1;
            (self.on_result)(index, result);
        }
    }
}
