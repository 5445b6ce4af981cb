//! Checks deliveries of numbered messages against promises 1 to 3.
//!
//! Invariant: nothing that the promises allow is counted as a fault.

mod order;
mod requests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

pub(crate) use self::order::{Order, Sequence};
use self::requests::Requests;
use crate::wait::poll_until;
use crate::{Collector, PATIENCE, Received, Sink};

/// A value that the audit recognises: `number` in decimal, a colon, and incompressible padding
/// up to `length` bytes.
pub fn numbered_value(number: u64, length: usize) -> Vec<u8> {
    let mut value = format!("{number}:").into_bytes();
    let start = value.len();
    value.resize(length.max(start), 0);
    fastrand::Rng::with_seed(number).fill(&mut value[start..]);
    value
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditReport {
    /// Distinct messages that arrived.
    pub delivered: u64,
    pub lost: u64,
    pub repeated: u64,
    /// Stamped or received before the time that was asked for, or before `delayed-due`.
    pub early: u64,
    /// Not a fault in itself: judged by `delayed-due` alone, since the audit has not seen the
    /// request, or cannot read its time.
    pub unverified: u64,
    pub out_of_order: u64,
    /// Not a fault in itself: arrived after an earlier request that was due later, which is right
    /// if the service read it only once it was overdue. See [`Audit::all_read_by`].
    pub overtaken: u64,
    /// Not an intact numbered value in range, or without `delayed-due` or `delayed-source`.
    pub malformed: u64,
    /// The first few faults, in words.
    pub examples: Vec<String>,
}

impl AuditReport {
    #[track_caller]
    pub fn assert_clean(&self) {
        let faults = self.lost + self.repeated + self.early + self.out_of_order + self.malformed;
        assert!(faults == 0, "a promise was broken: {self:#?}");
    }
}

/// Expects one delivery of [`numbered_value`] for each number below a count.
pub struct Audit {
    expected: u64,
    /// By number.
    messages: Vec<Message>,
    intakes: BTreeSet<String>,
    all_read_by: i64,
    /// By target topic, target partition, intake and intake partition.
    sequences: HashMap<(String, i32, String, i32), Sequence>,
    lateness_counts: BTreeMap<i64, u64>,
    report: AuditReport,
}

#[derive(Clone, Copy, Default)]
struct Message {
    asked: Option<i64>,
    /// When it arrived, and its `delayed-due`.
    delivery: Option<(i64, i64)>,
}

impl Audit {
    pub fn expecting(count: u64) -> Self {
        Self {
            expected: count,
            messages: vec![Message::default(); count as usize],
            intakes: BTreeSet::new(),
            all_read_by: i64::MAX,
            sequences: HashMap::new(),
            lateness_counts: BTreeMap::new(),
            report: AuditReport::default(),
        }
    }

    /// States that the service had read every request by this Unix millisecond. From then on, a
    /// message that is due later and is overtaken counts as out of order.
    pub fn all_read_by(&mut self, millis: i64) {
        self.all_read_by = millis;
    }

    /// States the Unix millisecond for which a message was requested; of several, the earliest
    /// counts. [`Collector::finish`] finds these in the intake.
    pub fn asked_for(&mut self, number: u64, due: i64) {
        if let Some(Message { asked, .. }) = self.messages.get_mut(number as usize) {
            *asked = Some(asked.map_or(due, |other| other.min(due)));
        }
    }

    pub fn report(&self) -> AuditReport {
        let mut report = self.report.clone();
        report.lost = self.expected - report.delivered;
        let lost = (0..self.expected).filter(|&number| !self.has_seen(number));
        report.examples.extend(lost.take(5).map(|number| format!("lost: {number}")));
        for (number, &Message { asked, delivery }) in self.messages.iter().enumerate() {
            let Some((at, due)) = delivery else { continue };
            report.unverified += u64::from(asked.is_none());
            if at < due || Some(at) < asked {
                report.early += 1;
                let example = format!("early: {number} at {at}, due {due}, asked for {asked:?}");
                report.examples.extend((report.early <= 5).then_some(example));
            }
        }
        report
    }

    /// Milliseconds from due time to receipt, at a quantile from 0 to 1.
    #[track_caller]
    pub fn lateness_millis(&self, quantile: f64) -> i64 {
        let rank = (quantile * self.report.delivered as f64).ceil() as u64;
        let mut passed = 0;
        let entry = self.lateness_counts.iter().find(|&(_, count)| {
            passed += count;
            passed >= rank
        });
        *entry.expect("nothing was delivered").0
    }

    fn has_seen(&self, number: u64) -> bool {
        self.messages[number as usize].delivery.is_some()
    }

    fn fault(&mut self, what: &str, record: &Received, counter: fn(&mut AuditReport) -> &mut u64) {
        *counter(&mut self.report) += 1;
        if self.report.examples.len() < 10 {
            let Received { topic, partition, offset, timestamp, .. } = record;
            self.report.examples.push(format!(
                "{what}: {topic}/{partition}/{offset}@{timestamp}, due {:?}, from {:?}",
                record.due(),
                record.header("delayed-source"),
            ));
        }
    }
}

/// The number of an intact [`numbered_value`].
pub(crate) fn number_of(record: &Received) -> Option<u64> {
    let value = record.value.as_deref()?;
    let number = str::from_utf8(value.split(|&byte| byte == b':').next()?).ok()?.parse().ok()?;
    (value == numbered_value(number, value.len())).then_some(number)
}

/// A delivery of a numbered value, with what kdelay says of it.
pub(crate) struct Delivered<'a> {
    pub(crate) number: u64,
    pub(crate) due: i64,
    pub(crate) intake: &'a str,
    pub(crate) intake_partition: i32,
    pub(crate) intake_offset: i64,
    /// The earlier of its timestamp and its receipt.
    pub(crate) at: i64,
}

impl<'a> Delivered<'a> {
    pub(crate) fn parse(record: &'a Received) -> Option<Self> {
        let (position, _timestamp) = record.header("delayed-source")?.split_once('@')?;
        let mut parts = position.split('/');
        Some(Self {
            number: number_of(record)?,
            due: record.due()?,
            intake: parts.next()?,
            intake_partition: parts.next()?.parse().ok()?,
            intake_offset: parts.next()?.parse().ok()?,
            at: record.timestamp.min(record.received_millis()),
        })
    }
}

impl Sink for Audit {
    fn accept(&mut self, record: Received) {
        let delivery = Delivered::parse(&record).filter(|delivery| delivery.number < self.expected);
        let Some(Delivered { number, due, intake, intake_partition, intake_offset, at }) = delivery
        else {
            return self.fault("malformed", &record, |report| &mut report.malformed);
        };
        if self.has_seen(number) {
            return self.fault("repeated", &record, |report| &mut report.repeated);
        }
        self.messages[number as usize].delivery = Some((at, due));
        self.intakes.insert(intake.to_owned());
        self.report.delivered += 1;
        *self.lateness_counts.entry(record.received_millis() - due).or_default() += 1;
        let sequence =
            (record.topic.clone(), record.partition, intake.to_owned(), intake_partition);
        match self.sequences.entry(sequence).or_default().admit(intake_offset, due) {
            Order::Kept => {}
            Order::Overtaken if due <= self.all_read_by => self.report.overtaken += 1,
            Order::Overtaken | Order::Broken => {
                self.fault("out of order", &record, |report| &mut report.out_of_order);
            }
        }
    }
}

impl Collector<Audit> {
    /// Waits up to `timeout` for every message, then reads to the end to catch repeats, and reads
    /// the intake for the times that were asked for.
    pub fn finish(&self, timeout: Duration) -> AuditReport {
        let complete = poll_until(timeout, || {
            let audit = self.sink();
            (audit.report.delivered == audit.expected).then_some(())
        });
        if complete.is_some() {
            self.catch_up(timeout);
        }
        let intakes = self.sink().intakes.clone();
        for intake in intakes {
            let requests = Requests::for_targets(self.topics());
            let Some(reader) = self.read_also(&intake, requests) else { continue };
            reader.catch_up(PATIENCE);
            let mut audit = self.sink();
            reader.sink().asked_times().for_each(|(number, due)| audit.asked_for(number, due));
        }
        self.sink().report()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    /// Message `number` has the intake offset of the same number.
    fn delivery(number: u64, due: i64, at: i64) -> Received {
        let Record { value, headers, .. } = Record::to("target")
            .value(numbered_value(number, 20))
            .header("delayed-due", due.to_string())
            .header("delayed-source", format!("delay/0/{number}@1"));
        Received {
            value,
            headers,
            timestamp: at,
            received_micros: at * 1000,
            ..Received::default()
        }
    }

    fn check(mut audit: Audit, deliveries: &[(u64, i64, i64)]) -> AuditReport {
        deliveries.iter().for_each(|&(number, due, at)| audit.accept(delivery(number, due, at)));
        audit.report()
    }

    #[test]
    fn deliveries_by_due_time_then_offset_are_clean() {
        let report = check(Audit::expecting(3), &[(2, 10, 10), (0, 20, 21), (1, 20, 21)]);
        assert_eq!(report, AuditReport { delivered: 3, unverified: 3, ..AuditReport::default() });
    }

    #[test]
    fn a_delivery_before_the_time_asked_for_is_early_whatever_its_header_says() {
        let mut audit = Audit::expecting(2);
        audit.asked_for(0, 10);
        audit.asked_for(1, 21);
        let report = check(audit, &[(0, 10, 10), (1, 20, 20)]);
        assert_eq!((report.early, report.unverified), (1, 0));
    }

    #[test]
    fn each_kind_of_fault_is_counted() {
        let deliveries = [(1, 10, 10), (0, 10, 10), (1, 10, 11), (2, 20, 19), (9, 30, 30)];
        let AuditReport { lost, repeated, early, out_of_order, malformed, .. } =
            check(Audit::expecting(4), &deliveries);
        assert_eq!([lost, repeated, early, out_of_order, malformed], [1; 5]);
    }

    #[test]
    fn being_overtaken_is_a_fault_only_for_a_message_that_was_read_in_time() {
        let deliveries = [(0, 20, 20), (1, 10, 25)];
        let report = check(Audit::expecting(2), &deliveries);
        assert_eq!((report.overtaken, report.out_of_order), (1, 0));

        let mut strict = Audit::expecting(2);
        strict.all_read_by(5);
        assert_eq!(check(strict, &deliveries).out_of_order, 1);
    }
}
