//! Where librdkafka crashes or hangs, and what it must pass on from a broker.

use std::iter;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kdelay_kafka::client::*;
use kdelay_node::{ErrorKind, Producer, Transactional};
use kdelay_testkit::{ApiKey, Fault, PATIENCE, eventually, scaled, seconds, unique_name};
use pollster::FutureExt;

use crate::common::*;
use crate::fixture::*;
use crate::subjects::{Call, works_again};

#[test]
fn group_offsets_are_read_while_the_coordinator_moves() {
    const NOT_COORDINATOR: i16 = 16;
    let (link, place) = (Link::new(), Place::new());
    let mut reading = Call::Committed(Stability::Stable).subject(&link, &place, None);
    let moved = link.inject(ApiKey::OffsetFetch, Fault::RequestError(NOT_COORDINATOR), 2);
    reading.attempt(PATIENCE).unwrap();
    assert_eq!(moved.strikes(), 2);
}

#[test]
fn a_denied_group_is_named_for_as_long_as_it_is_denied() {
    const GROUP_AUTHORIZATION_FAILED: i16 = 30;
    let (link, place) = (Link::new(), Place::new());
    let mut reading = Call::Committed(Stability::Any).subject(&link, &place, None);
    let denial =
        link.inject(ApiKey::FindCoordinator, Fault::Error(GROUP_AUTHORIZATION_FAILED), u64::MAX);
    for _ in 0..3 {
        let error = reading.attempt(PATIENCE).unwrap_err();
        assert_eq!(error.kind, ErrorKind::GroupDenied);
    }
    drop(denial);
    reading.attempt(PATIENCE).unwrap();
}

#[test]
fn topics_are_described_while_a_gateway_asks_for_a_new_bootstrap() {
    const REBOOTSTRAP_REQUIRED: i16 = 129;
    let (link, place) = (Link::new(), Place::new());
    let mut describing = Call::DescribeTopics.subject(&link, &place, None);
    works_again(&mut *describing);
    let asked = link.inject(ApiKey::Metadata, Fault::RequestError(REBOOTSTRAP_REQUIRED), 2);
    describing.attempt(PATIENCE).unwrap();
    assert_eq!(asked.strikes(), 2);
}

#[test]
fn the_ends_of_many_partitions_take_one_request() {
    let (link, topic, partitions) = (Link::new(), new_topic(8), Vec::from_iter(0..8));
    let cluster = Cluster::connect(&link.connection, PATIENCE).unwrap();
    cluster.list_offsets(&topic, &partitions, OffsetSpec::Latest, PATIENCE).unwrap();
    let count = || [ApiKey::ListOffsets, ApiKey::Metadata].map(|api| link.count(api));
    // A periodic refresh may come in between.
    eventually(PATIENCE, "ten calls with a request each", || {
        let [lists, refreshes] = count();
        (0..10).for_each(|_| {
            assert_eq!(
                cluster.list_offsets(&topic, &partitions, OffsetSpec::Latest, WAIT).unwrap(),
                [0; 8]
            )
        });
        count() == [lists + 10, refreshes]
    });
}

/// The race needs librdkafka's main thread to end a request that its caller is still setting up.
/// With so many partitions, that takes longer than the time-out.
#[test]
fn a_time_out_during_the_leader_look_up_crashes_no_trim_and_no_request_for_offsets() {
    let (link, topic, partitions) = (Link::new(), new_topic(600), Vec::from_iter(0..600));
    let cuts = Vec::from_iter(partitions.iter().map(|&partition| (partition, 0)));
    let cluster = Cluster::connect(&link.connection, PATIENCE).unwrap();
    for round in 0..scaled(12, 200) {
        let timeout = Duration::from_millis(1 + round % 2);
        // Each first call fills the cache, so that the second gets as far as librdkafka.
        cluster.delete_records(&topic, &cuts[..1], PATIENCE).unwrap();
        let _ = cluster.delete_records(&topic, &cuts, timeout);
        assert_eq!(cluster.list_offsets(&topic, &[0], OffsetSpec::Latest, PATIENCE).unwrap(), [0]);
        let ends = cluster
            .list_offsets(&topic, &partitions, OffsetSpec::Latest, timeout)
            .unwrap_or_default();
        assert!(ends.iter().all(|&end| end == 0));
    }
    cluster.delete_records(&topic, &cuts, PATIENCE).unwrap();
    KAFKA.admin().delete_topic(&topic);
}

/// Metadata that lists no broker ends the broker's thread, and leaves the producer no coordinator.
#[test]
fn an_abort_ends_by_its_time_out_while_the_brokers_thread_ends() {
    side_by_side(&Vec::from_iter(0..scaled(16, 400)), 8, |&nth: &u64, place| {
        let link = Link::new();
        let mut producer = TransactionalProducer::new(&link.connection, &link.id, WAIT).unwrap();
        producer.init(PATIENCE).block_on().unwrap();
        producer.begin().unwrap();
        producer.send(&place.topic, Some(place.partition), None, None, iter::empty()).unwrap();
        assert!(producer.flush(PATIENCE).block_on());

        let gone = link.inject(ApiKey::Metadata, Fault::NoBrokers, u64::MAX);
        let _unanswered = link.inject(ApiKey::EndTxn, Fault::NoAnswer, u64::MAX);
        producer.warm(&TRUTH.topic);
        std::thread::sleep(Duration::from_micros(nth % 16 * 200));
        let ended = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(producer.abort(seconds(1)).block_on().is_err());
                ended.store(true, Ordering::SeqCst);
            });
            eventually(seconds(15), "the abort to end", || ended.load(Ordering::SeqCst));
        });
        eventually(PATIENCE, "the metadata", || gone.strikes() > 0);
        drop((gone, _unanswered, producer));
        works_again(&mut *Call::Commit.subject(&link, place, None));
    });
}

#[test]
fn a_producer_tells_when_it_was_last_throttled() {
    let (link, topic) = (Link::new(), new_topic(1));
    let mut producer = TransactionalProducer::new(&link.connection, &link.id, WAIT).unwrap();
    producer.init(PATIENCE).block_on().unwrap();
    let write = |producer: &mut TransactionalProducer| {
        producer.begin().unwrap();
        producer.send(&topic, None, None, None, iter::empty()).unwrap();
        producer.commit(PATIENCE).block_on().unwrap();
    };
    write(&mut producer);
    assert_eq!(producer.throttled_until(), None);

    let (_once, before) = (link.inject(ApiKey::Produce, Fault::Throttle(123), 1), Instant::now());
    write(&mut producer);
    write(&mut producer);
    let reported = producer.throttled_until().unwrap() - Duration::from_millis(123);
    assert!((before..=Instant::now()).contains(&reported));
}

#[test]
fn a_trim_is_refused_at_once_by_a_broker_without_delete_records() {
    // A cluster of its own, since this hides the API from every client.
    let (kafka, topic) = (start_kafka(), unique_name("t"));
    kafka.admin().create_topic(&topic, 1);
    kafka.proxy().hide_api(ApiKey::DeleteRecords);
    let connection = through(kafka.proxy(), "trimmer", &[]).unwrap();
    let cluster = Cluster::connect(&connection, PATIENCE).unwrap();
    let began = Instant::now();
    let error = cluster.delete_records(&topic, &[(0, 0)], 10 * PATIENCE).unwrap_err();
    assert_eq!(error.code, RDKafkaErrorCode::UnsupportedFeature);
    assert!(began.elapsed() < PATIENCE, "it waited for its time-out");
    assert_eq!(cluster.list_offsets(&topic, &[0], OffsetSpec::Latest, PATIENCE).unwrap(), [0]);
}
