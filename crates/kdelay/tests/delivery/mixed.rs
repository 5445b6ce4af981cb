//! A hundred thousand messages of every shape arrive once each, unchanged, in order, never early.

use std::collections::HashMap;

use kdelay_testkit::{PATIENCE, Received, Record, Sent, Service, now_millis, numbered_value};

use crate::scenario;

const COUNT: usize = 100_000;
const LARGE: usize = 54_321;
/// Time for the service to read the requests. A slow machine goes on to the next.
const LEADS_MS: [i64; 3] = [5_000, 20_000, 50_000];
/// The span over which the messages fall due.
const SPAN_MS: i64 = 6_000;

#[test]
fn mixed_messages_arrive_once_unchanged_and_in_order() {
    check(None);
}

#[test]
fn mixed_messages_survive_a_kill_in_mid_delivery() {
    check(Some(Service::restart));
}

#[test]
fn mixed_messages_survive_a_kill_and_the_loss_of_the_data_directory() {
    check(Some(Service::restart_without_data));
}

fn check(after_kill: Option<fn(&mut Service)>) {
    let checked = LEADS_MS.into_iter().any(|lead_ms| check_if_read_in_time(lead_ms, after_kill));
    assert!(checked, "the service never read the requests before they fell due");
}

/// A message that is overdue when it is read queues from that moment, so it has no strict order.
fn check_if_read_in_time(lead_ms: i64, after_kill: Option<fn(&mut Service)>) -> bool {
    let scene = scenario(3);
    let target = scene.new_target(|topic| topic.partitions(4));
    let mut service = scene.service().start();
    let deliveries = scene.kafka.collect(&[&target]);

    // Ten milliseconds apart, so that many share a due time and the offset decides.
    let first_due = now_millis() + lead_ms;
    let due = |number: usize| first_due + (number as i64 * 7_919) % (SPAN_MS / 10) * 10;
    let sent = scene.producer.send_all((0..COUNT).map(|number| {
        let mut request = scene.request_until(&target, due(number));
        let Record { key, value, headers, .. } = payload(number);
        // The user's headers lie on both sides of a control header.
        request.headers.splice(1..1, headers);
        Record { key, value, ..request }
    }));
    service.wait_for_metric("kdelay_scheduled_total", COUNT as u64);
    if now_millis() >= first_due {
        return false;
    }

    if let Some(restart) = after_kill {
        deliveries.wait_for_count(COUNT / 10, PATIENCE);
        service.kill();
        restart(&mut service);
    }

    let source = |sent: &Sent| {
        format!("{}/{}/{}@{}", scene.intake, sent.partition, sent.offset, sent.timestamp)
    };
    let mut awaited: HashMap<_, _> = sent.iter().map(source).zip(0..).collect();
    let mut last_in_lane = HashMap::new();
    for delivery in deliveries.exactly(COUNT) {
        let source = delivery.header("delayed-source").expect("a source");
        let number = awaited.remove(source).unwrap_or_else(|| panic!("{source} came twice"));
        assert_unchanged(&delivery, number);
        assert_eq!(delivery.due(), Some(due(number)), "{source}");
        let seen = delivery.timestamp.min(delivery.received_millis());
        assert!(seen >= due(number), "{source} came {} ms early", due(number) - seen);
        let place = (due(number), sent[number].offset);
        let before = last_in_lane.insert((sent[number].partition, delivery.partition), place);
        assert!(before < Some(place), "{source}, at {place:?}, came after {before:?}");
    }
    scene.dead_letters().exactly(0);
    service.wait_for_metric(crate::PENDING, 0);
    assert!(service.metric("kdelay_delivered_total") > 0, "the kill came after the last delivery");
    true
}

/// The moduli are coprime, so every combination of key, value and headers occurs.
fn payload(number: usize) -> Record {
    let binary = |length| [&[0, 255, 128][..], &numbered_value(number as u64, length)].concat();
    let record = Record::default();
    let record = match number % 5 {
        0 => record,
        1 => record.key(""),
        _ => record.key(binary(12)),
    };
    let record = match number % 7 {
        _ if number == LARGE => record.value(binary(1_000_000)),
        0 => record,
        1 => record.value(""),
        _ => record.value(binary(number % 300)),
    };
    match number % 3 {
        0 => record,
        1 => record.null_header("null").header("empty", "").header("", "unnamed"),
        _ => record.header("twice", binary(8)).header([255, 254], [0]).header("twice", "again"),
    }
}

fn assert_unchanged(delivery: &Received, number: usize) {
    let Record { key, value, headers, .. } = payload(number);
    assert_eq!((&delivery.key, delivery.own_headers()), (&key, headers), "message {number}");
    assert!(delivery.value == value, "the value of message {number} has changed");
}
