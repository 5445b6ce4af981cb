//! The client layer on the embedded broker, which needs no Java.

mod common;

use std::iter;
use std::ops::ControlFlow;
use std::time::{Duration, Instant, SystemTime};

use common::*;
use kdelay_embedded::Embedded;
use kdelay_kafka::client::*;
use kdelay_node::{ErrorKind, Member as _, Producer, Reader as _, Transactional};
use kdelay_protocol::{Header, Record};
use kdelay_testkit::rdkafka::ClientConfig;
use kdelay_testkit::{Port, eventually, eventually_some};
use pollster::FutureExt;

fn broker() -> (Embedded, Connection) {
    let broker = Embedded::start(SystemTime::now).unwrap();
    broker.create_topic("t", 2).unwrap();
    let connection = Connection::new(broker.address(), vec![]).unwrap();
    (broker, connection)
}

fn fill(connection: &Connection, partition: i32, count: usize) {
    let sender = Sender::new(connection).unwrap();
    let mut heard = 0;
    let mut pipeline = sender.pipeline(|index, result| {
        assert_eq!(result.unwrap().offset, index as u64);
        heard += 1;
    });
    for _ in 0..count {
        pipeline.push("t", Some(partition), valued(&[7; 20]));
    }
    pipeline.finish();
    assert_eq!(heard, count);
}

#[test]
fn a_refused_connection_is_named() {
    let port = Port::free();
    let connection = Connection::new(&port.address().to_string(), vec![]).unwrap();
    let error = Cluster::connect(&connection, Duration::from_secs(1)).err().unwrap();
    assert!(error.detail.contains("refused"), "{error}");
}

#[test]
fn answers_come_in_the_order_asked_whatever_the_names() {
    let (broker, connection) = broker();
    broker.create_topic("t", 9).unwrap();
    fill(&connection, 1, 3);
    let cluster = Cluster::connect(&connection, WAIT).unwrap();
    let long = "x".repeat(600);
    let found = cluster.describe_topics(&["t", "", "a\0b", &long, "absent", "t"], WAIT).unwrap();
    let counts: Vec<_> = found
        .into_iter()
        .map(|it| it.map(|info| info.partitions.len()).map_err(|error| error.kind))
        .collect();
    let missing = || Err(ErrorKind::Missing);
    assert_eq!(counts, [Ok(2), missing(), missing(), missing(), missing(), Ok(2)]);
    assert_eq!(cluster.list_offsets("t", &[1, 0, 1], OffsetSpec::Latest, WAIT).unwrap(), [3, 0, 3]);
    assert_eq!(cluster.list_offsets("t", &[1], OffsetSpec::Earliest, WAIT).unwrap(), [0]);
    assert!(
        cluster.list_offsets("absent", &[0], OffsetSpec::Latest, WAIT).unwrap_err().is_missing()
    );
    assert!(cluster.list_offsets("t", &[0, 2], OffsetSpec::Latest, WAIT).unwrap_err().is_missing());
    assert!(cluster.list_offsets("t", &[2], OffsetSpec::Latest, WAIT).unwrap_err().is_missing());
    assert_eq!(
        cluster.committed("g", "t", &[0, 1], Stability::Stable, WAIT).unwrap(),
        [None, None]
    );
}

#[test]
fn users_producers_create_topics_and_ours_do_not() {
    let (broker, connection) = broker();
    let sender = Sender::new(&connection).unwrap();
    assert!(sender.send("new", None, valued(b""), WAIT).unwrap_err().is_missing());
    assert_eq!(
        sender.send("a\0b", None, valued(b""), WAIT).unwrap_err().code,
        RDKafkaErrorCode::InvalidTopic
    );

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.address()).set("allow.auto.create.topics", "true");
    kdelay_testkit::Producer::new(&config).send(kdelay_testkit::Record::to("new").value("v"));
    eventually(WAIT, "the topic to be seen", || {
        sender.send("new", None, valued(b""), WAIT).is_ok()
    });
}

#[test]
fn null_empty_and_binary_come_back_as_they_went() {
    let (_broker, connection) = broker();
    let headers: [Header<'_>; 4] =
        [(b"\xff\xfe", Some(b"\0")), (b"", None), (b"a", Some(b"")), (b"a", None)];
    let records = [
        Record { key: None, value: Some(b""), headers: &headers },
        Record { key: Some(b""), value: None, headers: &[] },
    ];
    let sender = Sender::new(&connection).unwrap();
    let appended = records.map(|record| sender.send("t", Some(0), record, WAIT).unwrap());
    assert_eq!(appended.map(|it| it.offset), [0, 1]);

    let mut reader = reader(&connection, "t", Isolation::Committed);
    reader.start(0, 0).unwrap();
    let mut seen = 0;
    eventually(WAIT, "both records", || {
        let each = |fetched: Fetched<'_>| {
            assert_eq!(fetched.record, records[seen]);
            seen += 1;
            ControlFlow::Continue(())
        };
        reader.drain(0, 10, each).unwrap();
        seen == 2
    });
}

#[test]
fn a_break_loses_nothing_and_a_seek_forgets_what_was_fetched() {
    let (_broker, connection) = broker();
    fill(&connection, 0, 1000);
    let mut reader = reader(&connection, "t", Isolation::Committed);
    reader.start(0, 0).unwrap();
    let first = eventually_some(WAIT, "a record", || {
        Some(reader.drain(0, 10, |_| ControlFlow::Break(())).unwrap()).filter(|it| it.more)
    });
    assert_eq!(first.position, 1);
    assert_eq!(read_to(&mut reader, 1000), Vec::from_iter(1..1000));

    reader.start(0, 0).unwrap();
    eventually(WAIT, "a record", || {
        reader.drain(0, 1, |_| ControlFlow::Continue(())).unwrap().more
    });
    reader.start(0, 990).unwrap();
    assert_eq!(read_to(&mut reader, 1000), Vec::from_iter(990..1000));
    reader.start(0, 5).unwrap();
    assert_eq!(read_to(&mut reader, 1000), Vec::from_iter(5..1000));
}

#[test]
fn a_partition_that_is_not_drained_holds_back_no_other() {
    let (_broker, connection) = broker();
    fill(&connection, 1, 60_000);
    let mut reader = reader(&connection, "t", Isolation::Committed);
    reader.start(1, 0).unwrap();
    eventually(WAIT, "a full queue", || {
        reader.drain(1, 1, |_| ControlFlow::Continue(())).unwrap().more
    });
    reader.start(0, 0).unwrap();
    fill(&connection, 0, 10);
    assert_eq!(read_to(&mut reader, 10).len(), 10);
}

#[test]
fn reports_belong_to_the_current_transaction() {
    let (_broker, connection) = broker();
    let mut member = member(&connection, "t", "a", GroupProtocol::Classic);
    assert_eq!(next_change(&mut member), Rebalance::Assigned(vec![0, 1]));
    let generation = member.generation().unwrap();
    let mut producer = TransactionalProducer::new(&connection, "id", WAIT).unwrap();
    producer.init(WAIT).block_on().unwrap();
    for partition in [0, 1] {
        producer.begin().unwrap();
        assert!(producer.send("no topic", None, None, None, iter::empty()).is_err());
        assert_eq!(producer.send("t", Some(partition), None, None, iter::empty()), Ok(()));
        assert_eq!(producer.reports(), [Report::Pending]);
        assert!(producer.flush(WAIT).block_on());
        assert_eq!(producer.reports(), [Report::Acked { partition, offset: 0 }]);
        assert!(producer.send_offsets("t", &[], &generation, WAIT).block_on().is_err());
        producer.commit(WAIT).block_on().unwrap();
    }
}

#[test]
fn every_call_ends_when_the_broker_is_gone() {
    let (broker, connection) = broker();
    let cluster = Cluster::connect(&connection, WAIT).unwrap();
    let mut member = member(&connection, "t", "a", GroupProtocol::Classic);
    next_change(&mut member);
    let generation = member.generation().unwrap();
    let [mut committing, mut aborting, mut fencing] = ["a", "b", "c"].map(|id| {
        let mut producer = TransactionalProducer::new(&connection, id, 4 * WAIT).unwrap();
        producer.init(WAIT).block_on().unwrap();
        producer.begin().unwrap();
        producer.send("t", Some(0), None, None, iter::empty()).unwrap();
        assert!(producer.flush(WAIT).block_on());
        producer
    });
    drop(broker);

    let (short, started) = (Duration::from_millis(100), Instant::now());
    let errors = [
        committing.commit(short).block_on().unwrap_err(),
        aborting.abort(short).block_on().unwrap_err(),
        fencing
            .send_offsets("t", &[(0, 1, String::new())], &generation, short)
            .block_on()
            .unwrap_err(),
        TransactionalProducer::new(&connection, "d", WAIT)
            .unwrap()
            .init(short)
            .block_on()
            .unwrap_err(),
        cluster.describe_topics(&["t"], short).unwrap_err().into(),
        cluster.list_offsets("t", &[0], OffsetSpec::Latest, short).unwrap_err().into(),
        cluster.committed("g", "t", &[0], Stability::Stable, short).unwrap_err().into(),
    ];
    assert!(errors.iter().all(|it| it.kind == ErrorKind::Retriable), "{errors:?}");
    assert_eq!(fencing.commit(short).block_on().unwrap_err().kind, ErrorKind::ProducerState);
    member.leave().block_on();
    drop((committing, aborting, fencing, cluster));
    assert!(started.elapsed() < WAIT, "a call waited for the transaction to time out");
}
