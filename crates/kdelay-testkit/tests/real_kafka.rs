//! The kit's own checks against real brokers.

use std::sync::LazyLock;
use std::time::Duration;

use kdelay_testkit::rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use kdelay_testkit::{
    Access, Acl, Admin, Cluster, Operation, Producer, Record, Tool, Topic, eventually, now_millis,
    scratch_dir, seconds, unique_name,
};

const PATIENCE: Duration = seconds(60);

/// Only one test uses the proxy, and only one the ACLs, so they can share a broker.
static KAFKA: LazyLock<Cluster> = LazyLock::new(|| Cluster::builder().proxied().secure().start());

fn new_topic(prefix: &str) -> String {
    let topic = unique_name(prefix);
    KAFKA.admin().create_topic(&topic, 1);
    topic
}

fn committed_values(topic: &str) -> Vec<String> {
    let collector = KAFKA.collect(&[topic]);
    collector.catch_up(PATIENCE);
    collector.records().iter().map(|record| record.value_text().to_owned()).collect()
}

#[test]
fn any_record_survives_the_round_trip_and_topics_can_be_managed() {
    let (admin, topic) = (KAFKA.admin(), unique_name("bytes"));
    admin.create(Topic::named(&topic).config("message.timestamp.type", "LogAppendTime"));
    admin.alter_topic(&topic, "max.message.bytes", "3000000");
    let records = [
        Record::to(&topic).timestamp(5),
        Record::to(&topic).key("").value("").header("", "").null_header("null"),
        Record::to(&topic).key([0, 255]).value(vec![7; 2_000_000]).header([255, 254], [0]),
    ];
    let before = now_millis();
    let sent = KAFKA.producer().send_all(records.clone());
    let received = KAFKA.collect(&[&topic]).wait_for(3, PATIENCE);
    for ((record, sent), got) in records.iter().zip(sent).zip(received) {
        assert!(
            (&record.key, &record.value, &record.headers) == (&got.key, &got.value, &got.headers)
        );
        assert_eq!((sent.offset, sent.timestamp), (got.offset, got.timestamp));
        assert!(sent.timestamp >= before);
    }
    assert_eq!(admin.retained_bytes(&topic), 2_000_009);
    assert!(KAFKA.disk_bytes(&topic) > 2_000_009);
    admin.delete_records(&topic, 0, 3);
    assert_eq!((admin.watermarks(&topic, 0), admin.retained_bytes(&topic)), ((3, 3), 0));
    admin.grow_topic(&topic, 2);
    assert_eq!(KAFKA.producer().send(Record::to(&topic).partition(1)).partition, 1);
    admin.delete_topic(&topic);
}

#[test]
fn the_proxy_tears_a_naive_producers_transaction_and_counts_its_faults() {
    let (topic, proxy) = (new_topic("torn"), KAFKA.proxy());
    let mut config = KAFKA.client_config();
    config.set("bootstrap.servers", proxy.bootstrap()).set("transactional.id", "naive");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let transact = |values: &[&str], commit: bool| {
        producer.begin_transaction().unwrap();
        for &value in values {
            producer.send(BaseRecord::<(), _>::to(&topic).payload(value)).unwrap();
            producer.flush(PATIENCE).unwrap();
        }
        if commit {
            producer.commit_transaction(PATIENCE)
        } else {
            producer.abort_transaction(PATIENCE)
        }
    };

    transact(&["aborted in peace"], false).unwrap();
    proxy.swallow_end_txn_responses(1);
    transact(&["unanswered"], true).unwrap();
    assert_eq!(proxy.counts().responses_swallowed, 1);

    proxy.hold_next_end_txn(Duration::from_millis(500));
    transact(&["held to the limit"], true).unwrap();
    eventually(PATIENCE, "the release", || proxy.counts().released_at_limit == 1);

    proxy.refuse_connections(PATIENCE);
    eventually(PATIENCE, "a refusal", || {
        let _ = producer.client().fetch_metadata(None, Duration::from_millis(100));
        proxy.counts().connections_refused > 0
    });
    assert!(proxy.counts().connections_cut > 0);
    proxy.heal();

    proxy.hold_next_end_txn(PATIENCE);
    transact(&["held"], true).unwrap();
    // The held commit has ended this transaction by the time that the abort comes, and what the
    // broker says to that depends on its version.
    let _ = transact(&["never committed"], false);
    assert_eq!((proxy.counts().end_txns_held, proxy.counts().released_mid_transaction), (2, 1));
    assert_eq!(
        committed_values(&topic),
        ["unanswered", "held to the limit", "held", "never committed"]
    );
}

#[test]
fn every_secure_listener_works_and_obeys_acls() {
    let (admin, topic) = (KAFKA.admin(), new_topic("guarded"));
    let visible =
        |access| Admin::new(&KAFKA.secure_client_config(access)).partitions(&topic).is_some();
    let write = Acl::topic(&topic, Operation::Write);
    admin.grant(&write);
    for access in Access::ALL {
        Producer::new(&KAFKA.secure_client_config(access)).send(Record::to(&topic));
    }
    admin.revoke(&write);
    assert_eq!(Access::ALL.map(visible), Access::ALL.map(|access| access == Access::Tls));
}

#[test]
fn kafkas_own_tools_and_java_sources_run() {
    let topic = new_topic("tools");
    KAFKA.run_tool(Tool::ConsoleProducer, &["--topic", &topic], "hello\n");
    let args = ["--topic", &topic, "--group", "readers", "--from-beginning", "--max-messages", "1"];
    assert!(KAFKA.run_tool(Tool::ConsoleConsumer, &args, "").contains("hello\n"));
    assert!(KAFKA.run_tool(Tool::ConsumerGroups, &["--list"], "").contains("readers"));
    assert!(KAFKA.run_tool(Tool::Configs, &["--describe", "--topic", &topic], "").contains(&topic));
    let args =
        ["--add", "--allow-principal", "User:other", "--operation", "Read", "--topic", &topic];
    assert!(KAFKA.run_tool(Tool::Acls, &args, "").contains("User:other"));

    let dir = scratch_dir();
    let source = dir.path().join("Absolute.java");
    let program = "class Absolute { public static void main(String[] args) {
        System.out.print(org.apache.kafka.common.utils.Utils.abs(Integer.parseInt(args[0]))); } }";
    std::fs::write(&source, program).unwrap();
    assert_eq!(KAFKA.java().run_source(&source, &["-7"]), "7");
}

#[test]
fn three_brokers_outlive_one_and_come_back_with_their_data() {
    let kafka = Cluster::builder().brokers(3).start();
    let admin = kafka.admin();
    admin.create_topic("healthy", 3);
    admin.create(Topic::named("leaderless").replicas(&[3]));
    admin.create(Topic::named("thin").replicas(&[1, 3]));

    kafka.kill_broker(3);
    let state = |topic| admin.partitions(topic).unwrap().remove(0);
    eventually(PATIENCE, "the broker's death to show", || {
        state("leaderless").leader.is_none() && state("thin").in_sync == [1]
    });
    kafka.producer().send_all((0..3).map(|partition| Record::to("healthy").partition(partition)));

    kafka.stop_all();
    kafka.start_all();
    assert_eq!(state("leaderless").leader, Some(3));
    assert_eq!(kafka.collect(&["healthy"]).wait_for(3, PATIENCE).len(), 3);
}
