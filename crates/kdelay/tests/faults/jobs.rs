//! Withdrawn tags, repeated ids and paused series, whose requests lie on both sides of each fault.
//!
//! Invariant: what must be delivered does not depend on how long a fault lasts.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use kdelay_testkit::{Collector, Isolation, PATIENCE, Producer, Record, Scenario};

/// Of each kind, around each fault.
const IDS: i32 = 12;
const OCCURRENCES: usize = 2;

pub(crate) struct Jobs<'a> {
    scene: &'a Scenario<'a>,
    target: String,
    rounds: usize,
}

impl<'a> Jobs<'a> {
    pub(crate) fn new(scene: &'a Scenario<'a>) -> Self {
        Self { scene, target: scene.new_target(|topic| topic.partitions(2)), rounds: 0 }
    }

    /// Sends each step for every id of a round. Each step uses other partitions than the last.
    fn send(&self, round: usize, steps: &[(&str, &str, &str)], first_partition: i32) {
        // A producer does not always connect again after an outage.
        let producer = Producer::new(&self.scene.kafka.client_config());
        for (&(kind, value, headers), turn) in steps.iter().zip(first_partition..) {
            producer.send_all((0..IDS).map(|nth| {
                let name = format!("{kind}-{round}-{nth}");
                let record = Record::to(&self.scene.intake).header("delay-target", &self.target);
                let record = record.partition((nth + turn) % self.scene.partitions);
                let record =
                    record.header(if kind == "tag" { "delay-tag" } else { "delay-id" }, &name);
                let headers = headers.split(' ').filter_map(|header| header.split_once('='));
                let record = record.value(format!("{name} {value}"));
                headers.fold(record, |it, (name, value)| it.header(format!("delay-{name}"), value))
            }));
            // Between partitions only timestamps give an order, and three brokers set them.
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn before_fault(&mut self) {
        let steps = [
            ("once", "first", "for=1s if-pending=keep remember=1d"),
            ("once", "second", "for=0s if-pending=keep remember=1d"),
            ("digest", "first", "for=1d if-pending=keep-due"),
            ("debounce", "first", "for=1d max-wait=2d"),
            ("series", "first", "every=1s for=1d"),
            ("series", "", "op=pause"),
            ("tag", "withdrawn", "for=1d"),
            ("tag", "", "op=cancel"),
            ("tag", "withdrawn later", "for=1d"),
            ("digest", "second", "for=0s if-pending=keep-due"),
        ];
        self.send(self.rounds, &steps, 0);
    }

    pub(crate) fn after_fault(&mut self) {
        let steps = [
            ("digest", "last", "for=0s if-pending=keep-due"),
            ("series", "last", &format!("every=100ms times={OCCURRENCES}")),
            ("once", "third", "for=0s if-pending=keep remember=1d"),
            ("debounce", "last", "for=1d max-wait=0s"),
            ("tag", "", "op=cancel"),
            ("tag", "kept", "for=0s"),
        ];
        self.send(self.rounds, &steps, 2);
        self.rounds += 1;
    }

    /// Lets go what has been held, and checks all that was delivered.
    pub(crate) fn finish(&self) {
        let config = self.scene.kafka.client_config();
        let deliveries =
            Collector::start(&config, &[&self.target], Isolation::ReadCommitted, Vec::new());
        let mut expected = BTreeMap::new();
        let mut expect = |kinds: &[(&str, &str, usize)]| {
            for (round, nth) in
                (0..self.rounds).flat_map(|round| (0..IDS).map(move |nth| (round, nth)))
            {
                let values = kinds
                    .iter()
                    .map(|(kind, value, times)| (format!("{kind}-{round}-{nth} {value}"), *times));
                expected.extend(values);
            }
            let mut found = BTreeMap::new();
            deliveries.wait_for_count(expected.values().sum(), 2 * PATIENCE);
            deliveries.catch_up(PATIENCE);
            for record in deliveries.records() {
                *found.entry(record.value_text().to_owned()).or_default() += 1;
            }
            assert_eq!(found, expected);
        };
        expect(&[("once", "first", 1), ("debounce", "last", 1), ("tag", "kept", 1)]);
        for round in 0..self.rounds {
            self.send(
                round,
                &[("digest", "", "op=reschedule for=0s"), ("series", "", "op=resume")],
                0,
            );
        }
        expect(&[("digest", "last", 1), ("series", "last", OCCURRENCES)]);
    }
}
