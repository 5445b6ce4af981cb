//! Drops things in awkward orders and feeds in unknown error codes. The assertions hold in any
//! build; `cargo xtask sanitize` also finds any use after free or leak on the way.

#[path = "../../../tests/common/openssl.rs"]
mod openssl;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use kdelay_protocol::Header;
use kdelay_testkit::{eventually, eventually_some};
use rdkafka::Offset;
use rdkafka::types::RDKafkaApiKey;

use super::fetch::{PartitionFetch, Polled};
use super::group::Group;
use super::mock::MockCluster;
use super::produce::{ProducerRecord, TxnCall, WhenFull};
use super::{Client, Config, Topic, admin, offset_list, offsets};
use crate::client::{Appended, RDKafkaErrorCode, Rebalance, Result, Wake};

const WAIT: Duration = Duration::from_secs(30);
const HEADERS: [Header<'static>; 2] = [(b"name", Some(b"value")), (b"null", None)];
/// No broker has it yet, and the bindings' enum lacks it.
const UNKNOWN_CODE: i32 = 9999;

type Reports = Receiver<Result<Appended, RDKafkaErrorCode>>;

fn config(broker: &MockCluster, own: &[(&str, &str)]) -> Config {
    let mut config = Config::new();
    for (key, value) in [("bootstrap.servers", &*broker.address())].iter().chain(own) {
        config.set(key, value).unwrap();
    }
    config
}

fn consumer(broker: &MockCluster, own: &[(&str, &str)]) -> Client {
    Client::consumer(config(broker, own)).unwrap()
}

fn producer(broker: &MockCluster, own: &[(&str, &str)]) -> (Client, Reports) {
    let (report, reports) = crossbeam_channel::unbounded();
    let on_report = Box::new(move |_, outcome| _ = report.send(outcome));
    (Client::producer(config(broker, own), on_report).unwrap(), reports)
}

fn send(topic: &Topic, partition: i32) -> Result<()> {
    let (key, value) = (Some(&b"key"[..]), Some(&b"value"[..]));
    let record =
        ProducerRecord { partition: Some(partition), key, value, timestamp: None, token: 0 };
    topic.produce(record, HEADERS.into_iter(), WhenFull::Refuse)
}

fn fill(broker: &MockCluster, count: usize) {
    let (client, reports) = producer(broker, &[]);
    let topic = Topic::new(&client, "t", Some(c"zstd")).unwrap();
    (0..count).for_each(|_| send(&topic, 0).unwrap());
    assert!(client.flush(WAIT));
    assert_eq!(reports.try_iter().filter(Result::is_ok).count(), count);
}

fn no_wake() -> Wake {
    Arc::new(|| ())
}

fn next_offset(fetch: &mut PartitionFetch) -> Result<u64> {
    eventually_some(WAIT, "a message", || {
        fetch.refill();
        let polled = fetch.next(|it| {
            assert_eq!((it.record.key, it.record.value), (Some(&b"key"[..]), Some(&b"value"[..])));
            assert_eq!(it.record.headers, HEADERS);
            it.offset
        });
        match polled? {
            Polled::Record(offset) => Some(Ok(offset)),
            Polled::End(_) => None,
            Polled::Failed(error) => Some(Err(error)),
        }
    })
}

#[test]
fn a_fetch_keeps_its_client_and_may_stop_with_messages_in_hand() {
    let broker = MockCluster::start();
    fill(&broker, 1000);
    let (wake, client) = (no_wake(), consumer(&broker, &[]));
    let mut fetch = PartitionFetch::start(&client, "t", 0, 0, wake.clone()).unwrap();
    assert_eq!(next_offset(&mut fetch), Ok(0));
    drop((client, broker));
    assert_eq!(next_offset(&mut fetch), Ok(1));
    assert!(fetch.position() > Some(2), "more were taken than read");
    drop(fetch);
    assert_eq!(Arc::strong_count(&wake), 1);
}

#[test]
fn a_fetch_may_stop_while_records_arrive() {
    let broker = MockCluster::start();
    fill(&broker, 100);
    let client = consumer(&broker, &[("fetch.wait.max.ms", "1")]);
    for offset in 0..50 {
        let mut fetch = PartitionFetch::start(&client, "t", 0, offset, no_wake()).unwrap();
        if offset % 10 == 0 {
            assert_eq!(next_offset(&mut fetch), Ok(offset));
        }
        std::thread::sleep(Duration::from_micros(offset * 40));
    }
    for (partition, offset) in [(-1, 0), (0, u64::MAX)] {
        assert!(PartitionFetch::start(&client, "t", partition, offset, no_wake()).is_err());
    }
}

#[test]
fn a_resume_leaves_nothing_queued_in_a_producer() {
    let broker = MockCluster::start();
    let (client, reports) = producer(&broker, &[]);
    let topic = Topic::new(&client, "t", None).unwrap();
    send(&topic, 0).unwrap();
    reports.recv_timeout(WAIT).unwrap().unwrap();
    let list = || ["unknown", "t"].map(|it| (it.to_owned(), 0, Offset::Invalid));
    let set_paused = |paused| client.set_paused(&mut list().into_iter().collect(), paused);

    assert!(set_paused(true).unwrap_err().is_missing());
    assert_eq!(topic.discard_barriers(0), 1);
    for paused in [false, true, false] {
        assert!(set_paused(paused).unwrap_err().is_missing());
    }
    assert_eq!(topic.discard_barriers(0), 0);
}

#[test]
fn a_topic_keeps_its_client_whose_callback_is_freed_last() {
    let broker = MockCluster::start();
    let (client, reports) = producer(&broker, &[]);
    let topic = Topic::new(&client, "t", None).unwrap();
    drop(client);
    send(&topic, 0).unwrap();
    assert_eq!(reports.recv_timeout(WAIT).unwrap().unwrap().offset, 0);
    // Its headers stay ours to free.
    assert_eq!(send(&topic, 7).unwrap_err().code, RDKafkaErrorCode::UnknownPartition);

    drop(broker);
    send(&topic, 0).unwrap();
    drop(topic);
    eventually(WAIT, "the callback to be dropped", || {
        reports.recv_timeout(Duration::ZERO) == Err(RecvTimeoutError::Disconnected)
    });
}

#[test]
fn a_client_that_cannot_be_made_frees_its_callback() {
    let (report, reports) = crossbeam_channel::unbounded();
    let config = config(&MockCluster::start(), &[("enable.idempotence", "true"), ("acks", "0")]);
    let made = Client::producer(config, Box::new(move |token, _| _ = report.send(token)));
    assert!(made.err().unwrap().detail.contains("acks"));
    assert_eq!(reports.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn a_generation_outlives_its_group() {
    let broker = MockCluster::start();
    let own = [("group.id", "g"), ("partition.assignment.strategy", "cooperative-sticky")];
    let group = Group::subscribe(config(&broker, &own), "t", no_wake()).unwrap();
    let change = group.next_event(WAIT).unwrap().unwrap();
    assert_eq!(change, Rebalance::Assigned(vec![0]));
    group.acknowledge(&change);
    let generation = group.generation().unwrap();
    drop(group);

    let (client, _) = producer(&broker, &[("transactional.id", "id")]);
    let list = offset_list("t", [(0, 7, "metadata")].into_iter()).unwrap();
    for call in [TxnCall::Init, TxnCall::Begin, TxnCall::SendOffsets(list, generation)] {
        client.transact(&call, WAIT).unwrap();
    }
    client.transact(&TxnCall::Abort, WAIT).unwrap();
    assert_eq!(client.transact(&TxnCall::Commit, WAIT).unwrap_err().code, RDKafkaErrorCode::State);
}

#[test]
fn an_admin_request_may_be_refused_or_time_out() {
    let broker = MockCluster::start();
    let client = Client::admin(config(&broker, &[])).unwrap();
    let refused = admin::create_topic(&client, "u", u32::MAX, None, &[], Instant::now() + WAIT);
    assert!(refused.unwrap_err().detail.contains("num_partitions"));
    let refused = admin::grow_topic(&client, "t", 0, Instant::now() + WAIT);
    assert!(refused.unwrap_err().detail.contains("new_total_cnt"));

    drop(broker);
    let soon = || Instant::now() + Duration::from_millis(20);
    let errors = [
        admin::describe_topics(&client, &["t"], soon()).unwrap_err(),
        admin::topic_configs(&client, &["t"], soon()).unwrap_err(),
        admin::create_topic(&client, "u", 1, Some(1), &[("a", "b")], soon()).unwrap_err(),
        admin::grow_topic(&client, "t", 2, soon()).unwrap_err(),
        admin::delete_records(&client, "t", &[(0, 0)], soon()).unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.is_retriable()), "{errors:?}");
}

#[test]
fn an_unknown_code_is_an_error_in_a_report_and_in_a_transaction() {
    let broker = MockCluster::start();
    let (client, reports) = producer(&broker, &[]);
    broker.fail_next(RDKafkaApiKey::Produce, UNKNOWN_CODE);
    send(&Topic::new(&client, "t", None).unwrap(), 0).unwrap();
    assert_eq!(reports.recv_timeout(WAIT).unwrap(), Err(RDKafkaErrorCode::Unknown));

    let (client, _) = producer(&broker, &[("transactional.id", "id")]);
    client.transact(&TxnCall::Init, WAIT).unwrap();
    client.transact(&TxnCall::Begin, WAIT).unwrap();
    send(&Topic::new(&client, "t", None).unwrap(), 0).unwrap();
    broker.fail_next(RDKafkaApiKey::EndTxn, UNKNOWN_CODE);
    let error = client.transact(&TxnCall::Commit, WAIT).unwrap_err();
    assert_eq!(error.code, RDKafkaErrorCode::Unknown, "{error}");
}

#[test]
fn an_unknown_code_is_an_error_in_a_fetch_in_offsets_and_in_a_group() {
    let broker = MockCluster::start();
    // At the end of a partition, librdkafka reports that in place of any error.
    fill(&broker, 1);
    broker.fail_next(RDKafkaApiKey::Fetch, UNKNOWN_CODE);
    let mut fetch = PartitionFetch::start(&consumer(&broker, &[]), "t", 0, 0, no_wake()).unwrap();
    assert_eq!(next_offset(&mut fetch).unwrap_err().code, RDKafkaErrorCode::Unknown);

    let client = consumer(&broker, &[("group.id", "g")]);
    broker.fail_next(RDKafkaApiKey::ListOffsets, UNKNOWN_CODE);
    let ends = offsets::list_offsets(&client, "t", &[0], Offset::End, WAIT);
    assert_eq!(ends.unwrap_err().code, RDKafkaErrorCode::Unknown);
    broker.fail_next(RDKafkaApiKey::OffsetFetch, UNKNOWN_CODE);
    let committed = offsets::committed(&client, "t", &[0], WAIT);
    assert_eq!(committed.unwrap_err().code, RDKafkaErrorCode::Unknown);

    broker.fail_next(RDKafkaApiKey::JoinGroup, UNKNOWN_CODE);
    let group = Group::subscribe(config(&broker, &[("group.id", "g")]), "t", no_wake()).unwrap();
    assert_eq!(group.next_event(WAIT).unwrap().unwrap_err().code, RDKafkaErrorCode::Unknown);
}
