//! Checks deliveries of numbered messages against promises 1 to 3, keeping one bit per message.
//!
//! Invariant: nothing that the promises allow is counted as a fault.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::wait::poll_until;
use crate::{Collector, Received, Sink};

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
    /// Stamped or received before `delayed-due`.
    pub early: u64,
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
    seen: Vec<u64>,
    all_read_by: i64,
    /// By target topic, target partition, and the `topic/partition` of the intake.
    lanes: HashMap<(String, i32, String), Lane>,
    lateness_counts: BTreeMap<i64, u64>,
    report: AuditReport,
}

/// Due times by intake offset, of the deliveries that no other exceeds in both. So the due times
/// fall as the offsets rise, and the first entry past an offset has the latest due time past it.
#[derive(Default)]
struct Lane(BTreeMap<i64, i64>);

enum Order {
    Kept,
    Overtaken,
    Broken,
}

impl Lane {
    fn admit(&mut self, offset: i64, due: i64) -> Order {
        // A request that is both later and due no sooner can never rightly come first.
        if self.0.range(offset + 1..).next().is_some_and(|(_, &other)| other >= due) {
            return Order::Broken;
        }
        let overtaken = self.0.first_key_value().is_some_and(|(_, &latest)| latest > due);
        while let Some((&earlier, &other)) = self.0.range(..offset).next_back()
            && other <= due
        {
            self.0.remove(&earlier);
        }
        self.0.insert(offset, due);
        if overtaken { Order::Overtaken } else { Order::Kept }
    }
}

impl Audit {
    pub fn expecting(count: u64) -> Self {
        Self {
            expected: count,
            seen: vec![0; count.div_ceil(64) as usize],
            all_read_by: i64::MAX,
            lanes: HashMap::new(),
            lateness_counts: BTreeMap::new(),
            report: AuditReport::default(),
        }
    }

    /// States that the service had read every request by this Unix millisecond. From then on, a
    /// message that is due later and is overtaken counts as out of order.
    pub fn all_read_by(&mut self, millis: i64) {
        self.all_read_by = millis;
    }

    pub fn report(&self) -> AuditReport {
        let mut report = self.report.clone();
        report.lost = self.expected - report.delivered;
        let lost = (0..self.expected).filter(|&number| !self.has_seen(number));
        report.examples.extend(lost.take(5).map(|number| format!("lost: {number}")));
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
        self.seen[(number / 64) as usize] & (1 << (number % 64)) != 0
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

struct Delivery<'a> {
    number: u64,
    due: i64,
    intake_partition: &'a str,
    intake_offset: i64,
}

impl<'a> Delivery<'a> {
    fn parse(record: &'a Received) -> Option<Self> {
        let value = record.value.as_deref()?;
        let number =
            str::from_utf8(value.split(|&byte| byte == b':').next()?).ok()?.parse().ok()?;
        let (position, _timestamp) = record.header("delayed-source")?.split_once('@')?;
        let (intake_partition, offset) = position.rsplit_once('/')?;
        let (due, intake_offset) = (record.due()?, offset.parse().ok()?);
        let intact = value == numbered_value(number, value.len());
        intact.then_some(Self { number, due, intake_partition, intake_offset })
    }
}

impl Sink for Audit {
    fn accept(&mut self, record: Received) {
        let delivery = Delivery::parse(&record).filter(|delivery| delivery.number < self.expected);
        let Some(Delivery { number, due, intake_partition, intake_offset }) = delivery else {
            return self.fault("malformed", &record, |report| &mut report.malformed);
        };
        if self.has_seen(number) {
            return self.fault("repeated", &record, |report| &mut report.repeated);
        }
        self.seen[(number / 64) as usize] |= 1 << (number % 64);
        self.report.delivered += 1;
        *self.lateness_counts.entry(record.received_millis() - due).or_default() += 1;
        if record.timestamp.min(record.received_millis()) < due {
            self.fault("early", &record, |report| &mut report.early);
        }
        let lane = (record.topic.clone(), record.partition, intake_partition.to_owned());
        match self.lanes.entry(lane).or_default().admit(intake_offset, due) {
            Order::Kept => {}
            Order::Overtaken if due <= self.all_read_by => self.report.overtaken += 1,
            Order::Overtaken | Order::Broken => {
                self.fault("out of order", &record, |report| &mut report.out_of_order);
            }
        }
    }
}

impl Collector<Audit> {
    /// Waits up to `timeout` for every message, then reads to the end to catch repeats.
    pub fn finish(&self, timeout: Duration) -> AuditReport {
        let complete = poll_until(timeout, || {
            let audit = self.sink();
            (audit.report.delivered == audit.expected).then_some(())
        });
        if complete.is_some() {
            self.catch_up(timeout);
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
        assert_eq!(report, AuditReport { delivered: 3, ..AuditReport::default() });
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
