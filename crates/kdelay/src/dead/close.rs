//! Resends or discards dead letters.
//!
//! Invariant: a letter's request, its event and the record that closes it are one transaction.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use kdelay_kafka::topics;
use kdelay_node::{ErrorKind, OffsetSpec};
use kdelay_protocol::{Event, Record, Rules, Source, UnixMillis, header};

use super::{Cancellations, DeadLetters, Letter};
use crate::done::{ClosedLetter, ClosedLetters, Done, LetterState, Transactions};
use crate::message::{RequestRecord, unsent};
use crate::scan::{Kafka, TopicScan};

/// Reading through a gap of this many offsets is cheaper than a new fetch.
const MAX_GAP: u64 = 1000;
const TRANSACTION_BYTES: usize = 8 << 20;
/// For reading the events, and for getting a turn while others resend too.
const EVENTS_TIME: Duration = Duration::from_secs(15);
const COMMIT_TIME: Duration = Duration::from_secs(20);

/// What one call asks for.
pub(crate) struct Closing<'a> {
    pub(crate) kafka: Kafka<'a>,
    pub(crate) rules: &'a Rules,
    /// `Resent` or `Discarded`.
    pub(crate) state: LetterState,
    pub(crate) dry_run: bool,
    /// Also letters that are closed already; also those whose ids have been cancelled.
    pub(crate) again: bool,
    pub(crate) even_if_cancelled: bool,
    /// By target.
    pub(crate) redirects: BTreeMap<String, String>,
    /// What each letter's event is made from, and whether the intake keeps events.
    pub(crate) event: Event,
    pub(crate) has_events: bool,
}

#[derive(Clone)]
pub(crate) struct Outcome {
    pub(crate) target: Option<String>,
    /// As it is now.
    pub(crate) state: LetterState,
    /// Why nothing was done, if nothing was.
    pub(crate) refusal: Option<String>,
    /// The same call may succeed later.
    pub(crate) is_transient: bool,
}

type Place = (i32, u64);

struct Candidate {
    letter: ClosedLetter,
    requested_at: UnixMillis,
    /// A cancel that was applied before this would have left no letter.
    beyond_cancel_at: UnixMillis,
    event: Event,
    /// `None` for a discard.
    request: Option<RequestRecord>,
}

/// One call in progress.
struct Call<'a> {
    closing: &'a Closing<'a>,
    dead: &'a DeadLetters,
    topic_id: u128,
    transactions: Option<Transactions<'a>>,
    outcomes: BTreeMap<Place, Outcome>,
}

impl DeadLetters {
    /// The outcome for each place that has a letter. After an error, some of the rest may not have
    /// been looked at; the caller must still learn which were sent.
    pub(crate) fn close(
        &self,
        closing: &Closing<'_>,
        mut places: Vec<Place>,
    ) -> Result<(BTreeMap<Place, Outcome>, Result<()>)> {
        let (kafka, _turn) = (closing.kafka, self.closing.lock());
        let mut scan = kafka.scan(&kafka.topics.dead, OffsetSpec::Latest)?;
        places.sort_unstable();
        places.dedup();
        places.retain(|&(partition, offset)| {
            scan.unread.get(partition as usize).is_some_and(|it| it.contains(&offset))
        });
        if !closing.dry_run && !places.is_empty() {
            topics::prepare_done(kafka.cluster, kafka.topics)?;
        }
        let (topic_id, outcomes) = (scan.topic_id, BTreeMap::new());
        let mut call = Call { closing, dead: self, topic_id, transactions: None, outcomes };
        let result = call.run(&mut scan, &places);
        Ok((call.outcomes, result))
    }
}

impl Call<'_> {
    /// Letters are sent as they are read, so that their payloads are never all in memory.
    fn run(&mut self, scan: &mut TopicScan<'_>, places: &[Place]) -> Result<()> {
        let (mut batch, mut bytes, mut result) = (Vec::new(), 0, Ok(()));
        for run in places.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 < MAX_GAP) {
            let (partition, first) = run[0];
            scan.read(partition, first..run[run.len() - 1].1 + 1, |fetched| {
                if result.is_ok() && run.binary_search(&(partition, fetched.offset)).is_ok() {
                    batch.extend(self.candidate(&Letter::new(
                        self.closing.rules,
                        partition,
                        &fetched,
                    )));
                    let Record { key, value, headers } = fetched.record;
                    let fields =
                        headers.iter().flat_map(|it| [Some(it.0), it.1]).chain([key, value]);
                    bytes += fields.flatten().map(<[u8]>::len).sum::<usize>();
                }
                if bytes >= TRANSACTION_BYTES {
                    (bytes, result) = (0, self.close(std::mem::take(&mut batch)));
                }
            })?;
        }
        result.and_then(|()| self.close(batch))
    }

    fn note(
        &mut self,
        letter: &ClosedLetter,
        state: LetterState,
        refusal: Option<String>,
    ) -> &mut Outcome {
        let outcome =
            Outcome { target: letter.target.clone(), state, refusal, is_transient: false };
        self.outcomes.insert((letter.partition, letter.offset), outcome);
        self.outcomes.get_mut(&(letter.partition, letter.offset)).expect("it was just added")
    }

    fn candidate(&mut self, letter: &Letter<'_>) -> Option<Candidate> {
        let (closing, closed) = (self.closing, letter.closed());
        let request =
            (closing.state == LetterState::Resent).then(|| request(closing.rules, letter.record));
        let request = request
            .transpose()
            .map_err(|why| _ = self.note(&closed, LetterState::Open, Some(why)))
            .ok()?;
        let event = Event {
            due: letter.due(),
            id: letter.id(),
            target: closed.target.clone(),
            source: letter.text(header::DELAYED_SOURCE).unwrap_or_default(),
            detail: Some(format!("dead letter {}/{}", letter.partition, letter.offset)),
            ..closing.event.clone()
        };
        let at = letter.at.unwrap_or_default();
        let requested_at = Source::parse(&event.source).map_or(at, |source| source.timestamp);
        let beyond_cancel_at = at.min(letter.due().unwrap_or(at));
        Some(Candidate { letter: closed, requested_at, beyond_cancel_at, event, request })
    }

    /// Takes out of the batch those for which `refusal` gives a reason.
    fn refuse(
        &mut self,
        batch: &mut Vec<Candidate>,
        refusal: impl Fn(&Candidate) -> Option<String>,
    ) {
        batch.retain(|it| {
            let Some(why) = refusal(it) else { return true };
            self.note(&it.letter, LetterState::Open, Some(why));
            false
        });
    }

    fn close(&mut self, mut batch: Vec<Candidate>) -> Result<()> {
        self.leave_out_closed(&mut batch, OffsetSpec::LastStable, None)?;
        if self.closing.state == LetterState::Resent {
            self.check_targets(&mut batch)?;
            self.check_cancels(&mut batch)?;
        }
        let (nonce, deadline) = (format!("{:x}", fastrand::u128(..)), Instant::now() + COMMIT_TIME);
        let mut most_pause_ms = 200;
        while !batch.is_empty() && !self.closing.dry_run {
            let Err(error) = self.commit(&mut batch, &nonce) else { break };
            // Most likely another caller has taken the transactional id.
            self.transactions = None;
            if Instant::now() >= deadline {
                return Err(error.context("whether it was done is unknown; asking again is safe"));
            }
            thread::sleep(Duration::from_millis(fastrand::u64(..most_pause_ms)));
            most_pause_ms = (2 * most_pause_ms).min(2_000);
        }
        let state = if self.closing.dry_run { LetterState::Open } else { self.closing.state };
        batch.iter().for_each(|it| _ = self.note(&it.letter, state, None));
        Ok(())
    }

    /// Returns whether the transaction with this `nonce` has committed, and then leaves all in.
    fn leave_out_closed(
        &mut self,
        batch: &mut Vec<Candidate>,
        end: OffsetSpec,
        nonce: Option<&str>,
    ) -> Result<bool> {
        let (dead, closing) = (self.dead, self.closing);
        let ledger = dead.ledger(closing.kafka, self.topic_id, end)?;
        if nonce.is_some_and(|nonce| ledger.has_seen(nonce)) {
            return Ok(true);
        }
        batch.retain(|it| {
            let state = ledger.state(it.letter.partition, it.letter.offset);
            let refusal = match state {
                LetterState::Resent if !closing.again => "it has been resent already",
                LetterState::Discarded if !closing.again => "it has been discarded",
                _ => return true,
            };
            self.note(&it.letter, state, Some(refusal.to_owned()));
            false
        });
        Ok(false)
    }

    /// A letter would only become another.
    fn check_targets(&mut self, batch: &mut Vec<Candidate>) -> Result<()> {
        let (closing, mut faults) = (self.closing, BTreeMap::new());
        for target in batch.iter().filter_map(|it| it.letter.target.as_ref()) {
            if !faults.contains_key(target) {
                let topic = closing.redirects.get(target).unwrap_or(target);
                let fault = match closing
                    .kafka
                    .describe(topic)?
                    .map(|it| it.may_write)
                    .map_err(|it| it.kind)
                {
                    Err(ErrorKind::Missing) => {
                        Some(format!("{topic} is still missing; create it, or redirect {target}"))
                    }
                    Ok(false) | Err(ErrorKind::TopicDenied) => {
                        Some(format!("{topic} is still denied; allow kdelay Write on it"))
                    }
                    _ => None,
                };
                faults.insert(target.clone(), fault);
            }
        }
        self.refuse(batch, |it| faults.get(it.letter.target.as_ref()?)?.clone());
        Ok(())
    }

    fn check_cancels(&mut self, batch: &mut Vec<Candidate>) -> Result<()> {
        let (dead, closing) = (self.dead, self.closing);
        let since =
            batch.iter().filter(|it| it.event.id.is_some()).map(|it| it.beyond_cancel_at).min();
        let Some(since) = since.filter(|_| closing.has_events && !closing.even_if_cancelled) else {
            return Ok(());
        };
        let mut known = dead.cancellations.lock();
        let known = Cancellations::covering(&mut known, since);
        if !known.catch_up(closing.kafka, closing.rules, Instant::now() + EVENTS_TIME)? {
            let why = "the events are still being searched for a cancel of its id; ask again";
            for it in batch.extract_if(.., |it| it.event.id.is_some()) {
                self.note(&it.letter, LetterState::Open, Some(why.to_owned())).is_transient = true;
            }
        }
        self.refuse(batch, |it| {
            let at = known.cancelled_at(
                closing.rules,
                it.letter.target.as_ref()?,
                it.event.id.as_ref()?,
            );
            let at = at.filter(|&at| at >= it.requested_at)?.to_rfc3339();
            Some(format!("its id was cancelled at {at}; discard it, or resend it by itself"))
        });
        Ok(())
    }

    fn commit(&mut self, batch: &mut Vec<Candidate>, nonce: &str) -> Result<()> {
        let (closing, kafka) = (self.closing, self.closing.kafka);
        let mut transactions =
            self.transactions.take().map_or_else(|| Transactions::take_over(kafka, "dead"), Ok)?;
        if !self.leave_out_closed(batch, OffsetSpec::Latest, Some(nonce))? && !batch.is_empty() {
            for Candidate { request, event, .. } in &*batch {
                request.iter().try_for_each(|it| {
                    it.view(|it| transactions.send(&kafka.topics.intake, None, it))
                })?;
                if closing.has_events {
                    let (key, value) = (Some(event.key().as_bytes()), serde_json::to_vec(event)?);
                    transactions.send(
                        &kafka.topics.events,
                        None,
                        Record { key, value: Some(&value), headers: &[] },
                    )?;
                }
            }
            transactions.commit(&Done::DeadLetters(ClosedLetters {
                topic_id: format!("{:x}", self.topic_id),
                nonce: nonce.to_owned(),
                state: closing.state,
                by: closing.event.by.clone(),
                letters: batch.iter().map(|it| it.letter.clone()).collect(),
            }))?;
            // So that the caller's next list shows it. The commit holds whatever happens here.
            drop(self.dead.ledger(kafka, self.topic_id, OffsetSpec::Latest));
        }
        self.transactions = Some(transactions);
        Ok(())
    }
}

/// The request that sends a dead letter again, unless the intake would refuse it again.
fn request(rules: &Rules, letter: Record<'_>) -> Result<RequestRecord, String> {
    let resend = rules.dialect.resend_as_original(letter).map_err(|error| error.to_string())?;
    let record = RequestRecord {
        key: resend.key,
        value: letter.value.map(<[u8]>::to_vec),
        headers: resend.headers,
    };
    record.summary(rules, unsent())?;
    Ok(record)
}
