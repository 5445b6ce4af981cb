//! The client layer and the set-up of topics, on Apache Kafka.

mod common;

use std::iter;
use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::time::Duration;

use common::*;
use kdelay_kafka::client::*;
use kdelay_kafka::topics::{self, Commands, Severity};
use kdelay_node::{ErrorKind, Member as _, Producer, Reader as _, Topics, Transactional};
use kdelay_protocol::Dialect;
use kdelay_testkit::{Access, Acl, Operation, Topic, eventually, eventually_some, unique_name};
use pollster::FutureExt;

static KAFKA: LazyLock<kdelay_testkit::Cluster> =
    LazyLock::new(|| kdelay_testkit::Cluster::builder().secure().proxied().start());

fn connect() -> (Connection, Cluster) {
    let connection = Connection::new(&KAFKA.bootstrap(), vec![]).unwrap();
    let cluster = Cluster::connect(&connection, WAIT).unwrap();
    (connection, cluster)
}

fn new_topic(partitions: i32) -> String {
    let topic = unique_name("t");
    KAFKA.admin().create_topic(&topic, partitions);
    topic
}

fn producer(connection: &Connection) -> TransactionalProducer {
    let mut producer =
        TransactionalProducer::new(connection, &unique_name("id"), 2 * WAIT).unwrap();
    producer.init(WAIT).block_on().unwrap();
    producer
}

fn begin_with_record(producer: &mut TransactionalProducer, topic: &str) {
    producer.begin().unwrap();
    producer.send(topic, Some(0), None, Some(b"v"), iter::empty()).unwrap();
    assert!(producer.flush(WAIT).block_on());
}

fn refusal(cluster: &Cluster, topics: &Topics, dialect: Dialect) -> String {
    let error = topics::prepare(cluster, topics, None, dialect).unwrap_err();
    assert_eq!(error.code, RDKafkaErrorCode::InvalidConfig, "{error}");
    error.to_string()
}

#[test]
fn the_position_passes_markers_and_aborted_records() {
    let ((connection, cluster), topic) = (connect(), new_topic(1));
    let mut producer = producer(&connection);
    begin_with_record(&mut producer, &topic);
    assert_eq!(
        cluster.list_offsets(&topic, &[0], OffsetSpec::Latest, WAIT).unwrap(),
        [1],
        "an open transaction hides nothing"
    );
    producer.commit(WAIT).block_on().unwrap();
    begin_with_record(&mut producer, &topic);
    producer.abort(WAIT).block_on().unwrap();

    for (isolation, offsets) in
        [(Isolation::Committed, &[0][..]), (Isolation::Uncommitted, &[0, 2])]
    {
        let mut reader = reader(&connection, &topic, isolation);
        for _ in 0..2 {
            reader.start(0, 0).unwrap();
            assert_eq!(read_to(&mut reader, 4), offsets);
        }
    }
}

#[test]
fn reading_below_the_start_is_an_error() {
    let ((connection, cluster), topic) = (connect(), new_topic(1));
    let sender = Sender::new(&connection).unwrap();
    for _ in 0..3 {
        sender.send(&topic, None, valued(b"v"), WAIT).unwrap();
    }
    cluster.delete_records(&topic, &[(0, 2)], WAIT).unwrap();
    assert!(cluster.delete_records(&topic, &[(0, 9)], WAIT).is_err());
    assert_eq!(cluster.list_offsets(&topic, &[0], OffsetSpec::Earliest, WAIT).unwrap(), [2]);

    let mut reader = reader(&connection, &topic, Isolation::Committed);
    reader.start(0, 0).unwrap();
    let error = eventually_some(WAIT, "the error", || {
        reader.drain(0, 9, |_| ControlFlow::Continue(())).err()
    });
    assert!(error.detail.contains("Offset out of range"), "{error}");
    reader.start(0, 2).unwrap();
    assert_eq!(read_to(&mut reader, 3), [2]);
}

#[test]
fn held_records_stay_unsent_through_a_flush_and_commit_once_released() {
    let ((connection, _), [first, held]) = (connect(), [1, 2].map(new_topic));
    let mut producer = producer(&connection);
    begin_with_record(&mut producer, &first);
    assert_eq!(producer.hold(&[(&held, 0)]), Ok(false), "it has yet to hear of the topic");
    producer.send(&held, Some(0), None, Some(b"known"), iter::empty()).unwrap();
    assert!(producer.flush(WAIT).block_on());

    for partition in [(first.as_str(), 0), (&held, 1)] {
        assert_eq!(producer.hold(&[partition]), Ok(true));
        producer.send(partition.0, Some(partition.1), None, Some(b"held"), iter::empty()).unwrap();
    }
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!((producer.reports().len(), KAFKA.admin().watermarks(&first, 0)), (2, (0, 1)));
    producer.release().unwrap();
    assert!(producer.flush(WAIT).block_on());
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!((producer.reports().len(), KAFKA.admin().watermarks(&held, 1)), (3, (0, 0)));

    producer.release().unwrap();
    assert!(producer.flush(WAIT).block_on());
    assert_eq!(producer.reports()[3], Report::Acked { partition: 1, offset: 0 });
    producer.commit(WAIT).block_on().unwrap();
    assert_eq!(KAFKA.collect(&[&held]).exactly(2).len(), 2);
}

#[test]
fn stable_offsets_wait_for_an_open_transaction() {
    let ((connection, cluster), topic) = (connect(), new_topic(1));
    let mut member = member(&connection, &topic, "a", GroupProtocol::Classic);
    next_change(&mut member);
    let mut producer = producer(&connection);
    producer.begin().unwrap();
    producer
        .send_offsets(&topic, &[(0, 7, "note".into())], &member.generation().unwrap(), WAIT)
        .block_on()
        .unwrap();

    let committed =
        |stability, timeout| cluster.committed(&topic, &topic, &[0], stability, timeout);
    assert_eq!(committed(Stability::Any, WAIT).unwrap(), [None]);
    assert!(committed(Stability::Stable, Duration::from_millis(300)).is_err());
    producer.commit(WAIT).block_on().unwrap();
    let expected = Committed { offset: 7, metadata: "note".into() };
    assert_eq!(committed(Stability::Stable, WAIT).unwrap(), [Some(expected)]);
}

fn check_hand_over(protocol: GroupProtocol) {
    let ((connection, cluster), topic) = (connect(), new_topic(2));
    let mut first = member(&connection, &topic, "a", protocol);
    assert_eq!(next_change(&mut first), Rebalance::Assigned(vec![0, 1]));
    let mut second = member(&connection, &topic, "b", protocol);
    let Rebalance::Revoked(moved) = next_change(&mut first) else { panic!("expected a revoke") };
    assert_eq!(next_change(&mut second), Rebalance::Assigned(vec![]));
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(second.poll(), Ok(None), "nothing moves until the revoke is answered");
    let gains = |member: &mut Member, mut other: Option<&mut Member>, expected: &[i32]| {
        eventually(WAIT, "the partitions to move", || {
            other.iter_mut().for_each(|other| drop(other.poll()));
            member.poll().unwrap() == Some(Rebalance::Assigned(expected.to_vec()))
        });
    };
    gains(&mut second, Some(&mut first), &moved);

    let stale = second.generation().unwrap();
    second.leave().block_on();
    gains(&mut first, None, &moved);
    let mut producer = producer(&connection);
    producer.begin().unwrap();
    assert!(
        producer.send_offsets(&topic, &[(0, 1, String::new())], &stale, WAIT).block_on().is_err()
    );
    producer.abort(WAIT).block_on().unwrap();
    producer.begin().unwrap();
    producer
        .send_offsets(&topic, &[(0, 1, String::new())], &first.generation().unwrap(), WAIT)
        .block_on()
        .unwrap();
    producer.commit(WAIT).block_on().unwrap();

    cluster.grow_topic(&topic, 3, WAIT).unwrap();
    gains(&mut first, None, &[2]);
}

#[test]
fn a_classic_member_hands_over_and_is_then_fenced() {
    check_hand_over(GroupProtocol::Classic);
}

#[test]
fn a_kip_848_member_hands_over_and_is_then_fenced() {
    check_hand_over(GroupProtocol::Consumer);
}

#[test]
fn a_second_member_with_the_same_instance_id_takes_over() {
    let ((connection, _), topic) = (connect(), new_topic(1));
    let mut old = member(&connection, &topic, "a", GroupProtocol::Classic);
    next_change(&mut old);
    let mut new = member(&connection, &topic, "a", GroupProtocol::Classic);
    assert_eq!(next_change(&mut new), Rebalance::Assigned(vec![0]));
    let error = eventually_some(WAIT, "the fence", || old.poll().err());
    assert_eq!(error.kind, ErrorKind::InstanceIdInUse);
    old.leave().block_on();
}

#[test]
fn a_resent_commit_shows_as_a_closed_socket() {
    let topic = new_topic(1);
    let connection = Connection::new(&KAFKA.proxy().bootstrap(), vec![]).unwrap();
    let mut producer = producer(&connection);
    let mut closed_by_commit = || {
        begin_with_record(&mut producer, &topic);
        let before = producer.sockets_closed();
        producer.commit(WAIT).block_on().unwrap();
        producer.sockets_closed() - before
    };
    closed_by_commit();
    assert_eq!(closed_by_commit(), 0);
    KAFKA.proxy().hold_next_end_txn(Duration::from_secs(1));
    assert!(closed_by_commit() > 0);
}

#[test]
fn racing_instances_create_topics_that_pass_every_check() {
    let ((_, cluster), topics) = (connect(), Topics::of(&unique_name("delay")));
    let prepare = || topics::prepare(&cluster, &topics, Some(3), Dialect::Kdelay).unwrap();
    let (one, other) = std::thread::scope(|scope| {
        let other = scope.spawn(prepare);
        (prepare(), other.join().unwrap())
    });
    assert_eq!(one, other);
    assert_eq!((one.partitions, one.dead_max_bytes), (3, 8 * 1_048_588));
    assert_ne!(cluster.describe_topics(&[&topics.intake], WAIT).unwrap().remove(0).unwrap().id, 0);
    assert_eq!(
        topics::inspect(&cluster, &topics, Some(3), Dialect::Kdelay, &Commands::new("", "")).0,
        []
    );

    assert_eq!(cluster.list_offsets(&topics.state, &[2], OffsetSpec::Latest, WAIT).unwrap(), [0]);
    KAFKA.admin().grow_topic(&topics.intake, 5);
    assert_eq!(prepare().partitions, 5);
    assert_eq!(cluster.list_offsets(&topics.state, &[4], OffsetSpec::Latest, WAIT).unwrap(), [0]);
}

#[test]
fn a_setting_that_could_lose_data_stops_the_start_with_its_remedy() {
    let ((_, cluster), topics) = (connect(), Topics::of(&unique_name("delay")));
    KAFKA.admin().create(Topic::named(&topics.intake).config("cleanup.policy", "compact"));
    assert!(
        refusal(&cluster, &topics, Dialect::Kdelay).contains("--add-config cleanup.policy=delete")
    );
    topics::prepare(&cluster, &topics, None, Dialect::Etf1).unwrap();
    let findings =
        topics::inspect(&cluster, &topics, None, Dialect::Etf1, &Commands::new("", "")).0;
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it.severity)), [Severity::Warning]);

    for (topic, key, bad) in [
        (&topics.state, "retention.ms", "60000"),
        (&topics.state, "unclean.leader.election.enable", "true"),
        (&topics.state, "max.message.bytes", "500000"),
        (&topics.ids, "retention.bytes", "1000000"),
        (&topics.ids, "cleanup.policy", "compact"),
        (&topics.dead, "max.message.bytes", "500000"),
    ] {
        KAFKA.admin().alter_topic(topic, key, bad);
        let remedy = format!("--entity-name {topic} --add-config {key}=");
        assert!(refusal(&cluster, &topics, Dialect::Etf1).contains(&remedy), "{remedy}");
    }
    KAFKA.admin().grow_topic(&topics.ids, 2);
    assert!(refusal(&cluster, &topics, Dialect::Etf1).contains("must have one"));
}

#[test]
fn a_wrong_password_and_each_missing_right_are_named() {
    let log_in = |password: Option<&str>| {
        let properties = KAFKA.secure_properties(Access::SaslPlain).into_iter();
        let mut overrides: Vec<_> =
            properties.map(|(key, value)| (key.to_owned(), value)).collect();
        overrides.extend(password.map(|password| ("sasl.password".into(), password.into())));
        Connection::new(&KAFKA.secure_bootstrap(Access::SaslPlain), overrides).unwrap()
    };
    let error = Cluster::connect(&log_in(Some("hunter2")), WAIT).err().unwrap();
    assert!(error.detail.contains("SASL") && !error.detail.contains("hunter2"), "{error}");

    let (connection, topic) = (log_in(None), new_topic(1));
    let cluster = Cluster::connect(&connection, WAIT).unwrap();
    let may_write =
        || cluster.describe_topics(&[&topic], WAIT).unwrap().remove(0).map(|it| it.may_write);
    assert_eq!(may_write().unwrap_err().kind, ErrorKind::TopicDenied);
    KAFKA.admin().grant(&Acl::topic(&topic, Operation::Read));
    eventually(WAIT, "the right to read", || may_write() == Ok(false));
    assert_eq!(cluster.topic_configs(&[&topic], WAIT).unwrap(), [None]);
    assert!(
        refusal(&cluster, &Topics::of(&topic), Dialect::Kdelay)
            .contains("--operation DescribeConfigs")
    );
    KAFKA.admin().grant(&Acl::topic(&topic, Operation::Write));
    eventually(WAIT, "the right to write", || may_write() == Ok(true));

    let mut member = member(&connection, &topic, "a", GroupProtocol::Classic);
    let error = eventually_some(WAIT, "the denial", || member.poll().err());
    assert_eq!(error.kind, ErrorKind::GroupDenied);
}
