//! Clients that are stuck are replaced, and those that are idle or cut off are not.

use std::time::Instant;

use kdelay_kafka::client::GroupProtocol::{Classic, Consumer};
use kdelay_kafka::client::Stability;
use kdelay_node::Reader as _;
use kdelay_testkit::{ApiKey, Fault, PATIENCE, eventually, seconds};

use crate::common::*;
use crate::fixture::*;
use crate::subjects::{Call, works_again};

/// A call for each kind of client, and that client's name in the metric.
const CLIENTS: [(Call, &str); 7] = [
    (Call::DescribeTopics, "admin"),
    (Call::Ends, "offsets"),
    (Call::Committed(Stability::Stable), "group-offsets"),
    (Call::Send, "sender"),
    (Call::Read, "reader"),
    (Call::Join(Classic), "member"),
    (Call::Join(Consumer), "member"),
];

/// Whether librdkafka bootstraps again after it has forgotten every broker depends on the order in
/// which their threads end. With this setting it never does.
fn unlucky_link() -> Link {
    Link::with(&[("metadata.recovery.strategy", "none")]).unwrap()
}

#[test]
fn each_client_works_again_after_metadata_that_lists_no_broker() {
    // A client without topics takes no such answer.
    let with_topics = CLIENTS.into_iter().filter(|&(_, name)| name != "group-offsets");
    side_by_side(&Vec::from_iter(with_topics), 6, |&(call, name), place| {
        let link = unlucky_link();
        let mut subject = call.subject(&link, place, Some(Fault::NoBrokers));
        works_again(&mut *subject);
        let before = replacements(name);
        let injection = link.inject(ApiKey::Metadata, Fault::NoBrokers, u64::MAX);
        eventually(PATIENCE, "it to fail", || {
            subject.attempt(seconds(2)).is_err() && injection.strikes() > 0
        });
        drop(injection);
        works_again(&mut *subject);
        subject.audit();
        assert!(replacements(name) > before);
    });
}

#[test]
fn each_client_works_again_after_its_connections_are_never_served_again() {
    side_by_side(&CLIENTS, 7, |&(call, _), place| {
        let link = Link::new();
        let mut subject = call.subject(&link, place, None);
        works_again(&mut *subject);
        proxy().stall_connections(&link.id);
        assert!(subject.attempt(seconds(1)).is_err());
        works_again(&mut *subject);
        subject.audit();
    });
}

#[test]
fn a_reader_that_gets_answers_but_no_records_is_replaced() {
    let (link, place) = (Link::new(), Place::new());
    let mut reading = Call::Read.subject(&link, &place, None);
    works_again(&mut *reading);
    // librdkafka never goes back to a lower epoch, and the broker refuses this one.
    let injection = link.inject(ApiKey::Metadata, Fault::LeaderEpoch(7), 1);
    eventually(PATIENCE, "it to stop", || {
        reading.attempt(seconds(1)).is_err() && injection.strikes() > 0
    });
    works_again(&mut *reading);
}

#[test]
fn an_idle_client_keeps_its_connections() {
    side_by_side(&CLIENTS, 7, |&(call, _), place| {
        let link = Link::new();
        let mut subject = call.subject(&link, place, None);
        let mut idle_reader = (call == Call::Read).then(|| {
            let mut reader =
                reader(&link.connection, &TRUTH.topic, kdelay_kafka::client::Isolation::Committed);
            reader.start(0, 3).unwrap();
            reader
        });
        works_again(&mut *subject);
        // Metadata may move to the broker's own address a little later.
        let (began, mut connections) = (Instant::now(), None);
        while began.elapsed() < seconds(45) {
            if let Some(reader) = &mut idle_reader {
                reader.drain(0, 1, |_| panic!("it is at the end")).unwrap();
            }
            if began.elapsed() > seconds(20) {
                connections.get_or_insert_with(|| link.count(ApiKey::ApiVersions));
            }
            if let Call::Join(_) = call {
                works_again(&mut *subject);
            }
            std::thread::sleep(seconds(1) / 10);
        }
        works_again(&mut *subject);
        assert_eq!(Some(link.count(ApiKey::ApiVersions)), connections);
    });
}

#[test]
fn a_sender_that_died_while_idle_loses_no_record() {
    let (link, place) = (unlucky_link(), Place::new());
    let mut sending = Call::Send.subject(&link, &place, None);
    works_again(&mut *sending);
    let injection = link.inject(ApiKey::Metadata, Fault::NoBrokers, 1);
    eventually(PATIENCE, "the refresh", || injection.strikes() > 0);
    std::thread::sleep(seconds(35));
    sending.attempt(PATIENCE).unwrap();
    sending.audit();
}
