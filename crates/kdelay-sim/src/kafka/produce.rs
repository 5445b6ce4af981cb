//! Appends a producer's records, and says what became of each.
//!
//! Invariant: the records that one request has for one partition stand or fall together.

use std::sync::Arc;

use kdelay_node::{ErrorKind, KafkaError, Report};

use super::Cluster;
use super::coordinator::{Ticket, Written};
use super::topics::{Own, Stored};
use crate::coverage::Seen;
use crate::request::RawRecord;
use crate::runtime::clock::{MS, unix_ms};
use crate::targets::{self, Health};

/// What Kafka's format adds to a batch of records.
const BATCH_OVERHEAD: usize = 61;
/// A worker keeps its batches small for half a minute after a pause.
const THROTTLED_MS: u64 = 32_000;

pub(crate) struct Outgoing {
    pub topic: Arc<str>,
    pub partition: i32,
    pub record: RawRecord,
    pub compressed: bool,
}

pub(crate) struct Produced {
    pub reports: Vec<Report>,
    /// The brokers' time, if a `LogAppendTime` topic took a record.
    pub timestamp: Option<u64>,
    /// How long a quota asks the producer to pause, in microseconds.
    pub pause: u64,
}

/// What one request has written outside any transaction.
pub(crate) struct Appended {
    pub ticket: Ticket,
    pub written: Vec<Written>,
    pub sent_at: u64,
}

/// Kafka writes a length as a zigzag varint.
fn length_bytes(length: usize) -> usize {
    (length * 2 + 1).ilog2() as usize / 7 + 1
}

impl Outgoing {
    fn wire_bytes(&self) -> usize {
        let RawRecord { key, value, headers } = &self.record;
        let length = |field: &Option<Vec<u8>>| field.as_ref().map_or(0, Vec::len);
        let header_fields = headers.iter().flat_map(|(name, value)| [name.len(), length(value)]);
        let fields = [length(key), length(value)].into_iter().chain(header_fields);
        let (framing, contents) = fields.fold((0, 0), |it, n| (it.0 + length_bytes(n), it.1 + n));
        let body = 3 + length_bytes(headers.len()) + framing + contents;
        length_bytes(body) + body - if self.compressed { contents.div_ceil(2) } else { 0 }
    }

    fn is_poison(&self) -> bool {
        targets::is_poison(&self.topic, self.record.key.as_deref(), self.record.value.as_deref())
    }
}

fn failed(kind: ErrorKind, detail: &str) -> Report {
    Report::Failed(Box::new(KafkaError::new(kind, detail)))
}

impl Cluster {
    /// `sent_at` is when the producer was given the first of these records.
    pub(crate) fn produce(
        &mut self,
        ticket: &Ticket,
        records: Vec<Outgoing>,
        sent_at: u64,
    ) -> Produced {
        let mut produced = Produced { reports: Vec::new(), timestamp: None, pause: 0 };
        if let Some(Err(error)) = ticket.is_transactional().then(|| self.check_ticket(ticket)) {
            self.disturb(100);
            produced.reports = vec![Report::Failed(Box::new(error)); records.len()];
            return produced;
        }
        let (bytes_per_second, until) = self.coordinator.quota;
        if self.now() < until {
            let bytes: usize = records.iter().map(Outgoing::wire_bytes).sum();
            produced.pause = bytes as u64 * 1_000 * MS / bytes_per_second;
            self.trouble(Seen::Throttled, produced.pause / MS + THROTTLED_MS);
        }
        let mut refusals = self.refusals(ticket, &records);
        self.spread_refusals(&records, &mut refusals);
        let mut unfenced = Vec::new();
        for (Outgoing { topic, partition, record, .. }, refusal) in
            records.into_iter().zip(refusals)
        {
            if let Some(report) = refusal {
                let is_leaderless = self.topics.health(&topic) == Health::Leaderless(partition);
                if is_leaderless && report == Report::Pending && ticket.is_transactional() {
                    self.transaction(ticket).wedged = true;
                }
                produced.reports.push(report);
                continue;
            }
            if !ticket.is_transactional() {
                check!("fence", Own::named(&topic).is_none(), "{topic} needs a transaction");
                let offset = self.topics.take_offset(&topic, partition);
                unfenced.push(Written { topic, partition, offset, record: Arc::new(record) });
                produced.reports.push(Report::Acked { partition, offset });
                continue;
            }
            let (number, record) = (self.transaction(ticket).number, Arc::new(record));
            let offset = match Own::named(&topic) {
                Some(own) => {
                    let (timestamp, record) = (unix_ms(self.now()), Arc::clone(&record));
                    produced.timestamp = Some(timestamp);
                    let stored = Stored { timestamp, log_append_time: true, record };
                    let offset = self.topics.log_mut(own, partition).append(Some(number), stored);
                    self.wake_readers((own, partition));
                    offset
                }
                None => self.topics.take_offset(&topic, partition),
            };
            let transaction = self.transaction(ticket);
            transaction.written_at.get_or_insert(sent_at);
            transaction.written.push(Written { topic, partition, offset, record });
            produced.reports.push(Report::Acked { partition, offset });
        }
        if !unfenced.is_empty() {
            self.unfenced.push(Appended { ticket: ticket.clone(), written: unfenced, sent_at });
        }
        produced
    }

    /// For each record, why its own partition does not take it.
    fn refusals(&mut self, ticket: &Ticket, records: &[Outgoing]) -> Vec<Option<Report>> {
        let identity = self.coordinator.identities.get(&ticket.id);
        let stale = identity.map_or(&[][..], |it| &it.stale_partitions);
        let refusal = |record: &Outgoing| {
            let (topic, partition) = (&record.topic, record.partition);
            if stale.iter().any(|it| it.0 == *topic && it.1 == partition) {
                return Some(failed(ErrorKind::ProducerState, "invalid transaction state"));
            }
            match self.topics.health(topic) {
                Health::Denied => return Some(failed(ErrorKind::TopicDenied, "not authorized")),
                Health::Missing => return Some(Report::Pending),
                Health::Leaderless(it) if it == partition => return Some(Report::Pending),
                _ => {}
            }
            let limit = targets::max_bytes_of(topic);
            if limit.is_none() && !targets::is_poison(topic, None, Some(b"!")) {
                return None;
            }
            let batch =
                || records.iter().filter(|it| it.topic == *topic && it.partition == partition);
            let bytes = || BATCH_OVERHEAD + batch().map(Outgoing::wire_bytes).sum::<usize>();
            let is_invalid =
                limit.is_some_and(|it| bytes() > it) || batch().any(Outgoing::is_poison);
            is_invalid.then(|| failed(ErrorKind::Rejected, "the record is not valid"))
        };
        records.iter().map(refusal).collect()
    }

    /// One bad partition can keep the others out of the transaction, or get them purged.
    fn spread_refusals(&mut self, records: &[Outgoing], refusals: &mut [Option<Report>]) {
        let Some(culprit) = refusals.iter().position(Option::is_some) else { return };
        self.excuses.target_failed_at = unix_ms(self.now());
        let purged = failed(ErrorKind::Purged, "purged in queue");
        let (seen, others) = match &refusals[culprit] {
            Some(Report::Failed(it)) if it.kind == ErrorKind::TopicDenied => {
                (Seen::TargetDenied, purged)
            }
            Some(Report::Failed(_)) => (Seen::TargetRejectedRecord, purged),
            _ => (Seen::UnansweredRecord, Report::Pending),
        };
        trace!("{} fails", records[culprit].topic);
        self.note(seen);
        if self.rng.u8(..3) == 0 {
            self.coverage.add(Seen::PurgedRecord, (others != Report::Pending).into());
            let names_nobody = seen == Seen::TargetDenied && self.rng.bool();
            for refusal in refusals.iter_mut().filter(|it| it.is_none() || names_nobody) {
                *refusal = Some(others.clone());
            }
        }
    }
}
