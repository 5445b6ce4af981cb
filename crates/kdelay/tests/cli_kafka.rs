//! The commands and settings that need real Kafka.

mod cli_support;

use cli_support::{Api, BINARY, Run, column, hang_up, kdelay};
use kdelay_testkit::rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use kdelay_testkit::rdkafka::{Offset, TopicPartitionList};
use kdelay_testkit::{Access, Acl, Cluster, Operation, PASSWORD, Service, Tool, USER};
use kdelay_testkit::{Record, Scenario, eventually, now_millis, seconds, unique_name};
use serde_json::json;

/// Runs a command that `doctor` printed, as the cluster's administrator.
fn administer(kafka: &Cluster, command: &str) {
    let words = shlex::split(command).unwrap();
    let tool = match &words[0][..] {
        "kafka-topics" => Tool::Topics,
        "kafka-configs" => Tool::Configs,
        "kafka-acls" => Tool::Acls,
        other => panic!("{other} is no tool of Kafka's"),
    };
    assert_eq!(words[1], "--bootstrap-server");
    kafka.run_tool(tool, &words[3..].iter().map(String::as_str).collect::<Vec<_>>(), "");
}

#[test]
fn doctor_prints_the_command_that_mends_a_topic() {
    let (kafka, intake) = (Cluster::shared(), unique_name("delay"));
    let doctor = |flags: &str| {
        kdelay(&format!("doctor --json -b {} --intake {intake} {flags}", kafka.bootstrap())).run()
    };
    doctor("").exits(0).says("does not exist");
    assert!(kafka.admin().partitions(&intake).is_none());

    let service = Service::builder(BINARY, &kafka.bootstrap(), &intake).start();
    let verdicts = doctor("").exits(0).lines();
    assert_eq!(
        column(&verdicts, "check"),
        ["connection", "topics", "replication", "group", "transactions", "clock"]
    );
    assert_eq!(column(&verdicts, "status"), ["ok", "ok", "warning", "ok", "ok", "ok"]);
    service.wait_for_log(&["WARN", ".state has replication factor 1"]);
    doctor("--partitions 40").says(".state --partitions 40; kafka-topics");
    doctor("--target absent").exits(1).says("--create --topic absent");

    kafka.admin().alter_topic(&format!("{intake}.state"), "retention.ms", "86400000");
    let verdicts = doctor("").exits(1).lines();
    administer(kafka, verdicts[1]["remedy"].as_str().unwrap());
    eventually(seconds(30), "a clean bill", || doctor("").code == Some(0));
    let counters = &Api::at(service.url()).get("/stats")["counters"];
    assert_eq!(counters["dead_letters"], 0, "the service must not read the probes");
}

#[test]
fn the_printed_requirements_are_all_that_a_team_must_ask_for() {
    let kafka = Cluster::builder().secure().start();
    let brokers = kafka.secure_bootstrap(Access::SaslScram256);
    let properties = kafka.secure_properties(Access::SaslScram256);
    let secured = |line: &str| {
        let mut command = kdelay(line);
        for (key, value) in &properties {
            command.env(format!("KDELAY_X_{}", key.to_uppercase().replace('.', "_")), value);
        }
        command.env("KDELAY_BROKERS", &brokers).run().hides(PASSWORD)
    };
    let doctor = format!("doctor --principal User:{USER} --target orders");
    kafka.admin().create_topic("orders", 1);
    let denied = secured(&doctor).exits(1).says("--requirements").says("--group kdelay.delay");
    denied.says("--transactional-id kdelay.delay.").says("--topic orders");

    let requirements = secured(&format!("{doctor} --requirements")).exits(0).out;
    let commands: Vec<_> = requirements.lines().filter(|line| !line.starts_with('#')).collect();
    // Each starts a JVM, so they run a few at a time.
    for some in commands.chunks(3) {
        std::thread::scope(|threads| {
            some.iter().for_each(|command| _ = threads.spawn(|| administer(&kafka, command)));
        });
    }
    let verdicts = secured(&format!("{doctor} --json")).exits(0).lines();
    assert_eq!(column(verdicts.iter().filter(|it| it["status"] != "ok"), "check"), ["replication"]);

    let builder = Service::builder(BINARY, &brokers, "delay").client_properties(&properties);
    let _service = builder.start();
    secured("send --target orders --for 0s --id a --value paid").exits(0);
    assert_eq!(kafka.collect(&["orders"]).wait_for(1, seconds(30))[0].value_text(), "paid");

    kafka.admin().revoke(&Acl::topic("orders", Operation::Write));
    eventually(seconds(30), "the loss to show", || secured(&doctor).code == Some(1));
}

#[test]
fn trace_says_whether_a_group_has_read_past_the_delivery() {
    let kafka = Cluster::shared();
    let [intake, target, group] = ["delay", "orders", "billing"].map(unique_name);
    kafka.admin().create_topic(&target, 1);
    let service =
        Service::builder(BINARY, &kafka.bootstrap(), &intake).args(["--events=all"]).start();
    let api = Api::at(service.url());
    let sent = api.post("/messages", json!({"target": target, "for": "100ms"}));
    let delivery = kafka.collect(&[&target]).wait_for(1, seconds(30)).remove(0);
    assert_eq!(sent["due"], delivery.due().unwrap());
    assert_eq!(sent["source"], delivery.header("delayed-source").unwrap());

    let trace = format!("trace --url {} --group {group} --source {}", api.url, sent["source"]);
    let consumer: BaseConsumer = kafka.client_config().set("group.id", &group).create().unwrap();
    for (next, verdict) in [(0, "has not read it"), (1, "has read past it")] {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&target, 0, Offset::Offset(delivery.offset + next)).unwrap();
        consumer.commit(&offsets, CommitMode::Sync).unwrap();
        kdelay(&trace).run().exits(0).says("scheduled").says(verdict);
    }
}

#[test]
fn a_data_directory_in_use_and_a_missing_intake_are_named_with_their_flags() {
    let (kafka, intake) = (Cluster::shared(), unique_name("delay"));
    let send = format!("send -b {} --intake {intake} -t t --for 1h", kafka.bootstrap());
    kdelay(&send).run().exits(1).says("--intake");

    let builder = Service::builder(BINARY, &kafka.bootstrap(), &intake);
    let mut first = builder.start();
    let mut second = builder.data_dir(first.data_dir()).spawn();
    assert_eq!(second.wait_for_exit(seconds(60)).code(), Some(1));
    assert!(second.output().contains("--data-dir"), "{}", second.output());

    let lines = format!("{}\n{}\n", json!({}), json!({"value": "x".repeat(2 << 20)}));
    let ran = kdelay(&format!("{send} --file -")).feed(lines.as_bytes());
    ran.exits(4).says("sent 1 of 2").says("line 2: not sent");
    assert_eq!(first.terminate(seconds(30)).code(), Some(0));
}

#[test]
fn the_clock_of_serve_cannot_be_advanced() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 1);
    let service = scene.service().start();
    let api = Api::at(service.url());
    assert_eq!(api.call("POST", "/advance", Some(&json!({"for": "30d"}))).0, 404);
    kdelay(&format!("advance 30d --url {}", service.url())).run().exits(1).says("`kdelay serve`");
    assert_eq!(api.get("/service")["clock_ahead_ms"], 0);
}

#[test]
fn sighup_is_logged_and_changes_nothing() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 1);
    let mut service = scene.service().start();
    hang_up(&service);
    service.wait_for_log(&["SIGHUP"]);
    scene.producer.send(scene.request(&scene.target, "0s").value("still here"));
    scene.deliveries().expect_values(&["still here"]);
    service.stop();
}

#[test]
fn every_sender_puts_a_request_without_a_key_where_its_id_would_go_as_the_key() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 8);
    let service = scene.service().start();
    let api = Api::at(service.url());
    let flags =
        format!("-b {} --intake {} -t {}", scene.kafka.bootstrap(), scene.intake, scene.target);
    let source = |line: String| column(&kdelay(&line).run().exits(0).lines(), "source").remove(0);
    // The service drops the quotes and the spaces, so each of these is the same id.
    for (id, spelt) in [("a", "a"), ("b", "\"b\""), ("c", " c ")] {
        let keyed = scene.producer.send(scene.request(&scene.target, "1h").key(id)).partition;
        let posted = json!({"target": scene.target, "for": "1h", "id": spelt});
        let line = posted.to_string();
        let before = scene.admin.watermarks(&scene.intake, keyed).1;
        kdelay(&format!("send {flags} --file -")).feed(line.as_bytes()).exits(0);
        assert_eq!(scene.admin.watermarks(&scene.intake, keyed).1, before + 1, "{spelt}");
        for source in [
            api.post("/messages", posted)["source"].as_str().unwrap().to_owned(),
            source(format!("send {flags} --json --for 1h --id '{spelt}'")),
            source(format!("reschedule {flags} --json --for 2h '{spelt}'")),
            source(format!("cancel {flags} --json '{spelt}'")),
        ] {
            assert!(source.starts_with(&format!("{}/{keyed}/", scene.intake)), "{spelt}: {source}");
        }
    }
}

fn etf1_request(scene: &Scenario, target: &str, id: &str, due_seconds: i64) -> Record {
    let request = Record::to(&scene.intake).key(id).value(id).header("scheduler-target-key", id);
    request
        .header("scheduler-target-topic", target)
        .header("scheduler-epoch", due_seconds.to_string())
}

#[test]
fn a_request_past_the_overdue_limit_is_a_dead_letter() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 2);
    scene.admin.create_topic(&scene.intake, 2);
    let due = |id, ago: i64| etf1_request(&scene, &scene.target, id, now_millis() / 1000 - ago);
    scene.producer.send_all([due("long done", 400 * 86_400), due("just missed", 3600)]);
    let _service = scene.service().args(["--dialect=etf1", "--overdue-limit=1d"]).start();
    scene.deliveries().expect_values(&["just missed"]);
    let letter = scene.dead_letters().exactly(1).remove(0);
    assert_eq!(
        (letter.value_text(), letter.header("delayed-error")),
        ("long done", Some("too-late"))
    );
}

#[test]
fn etf1_deliveries_can_be_partitioned_as_the_java_client_does() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 1);
    let [target, direct] = [(); 2].map(|()| scene.new_target(|topic| topic.partitions(8)));
    let service = scene.service().args(["--dialect=etf1"]);
    let _service = service.env("KDELAY_ETF1_PARTITIONER", "murmur2_random").start();
    scene.producer.send_all((0..20).map(|n| etf1_request(&scene, &target, &n.to_string(), 0)));
    for delivery in scene.kafka.collect(&[&target]).exactly(20) {
        let sent = scene.producer.send(Record::to(&direct).key(delivery.value_text()));
        assert_eq!(delivery.partition, sent.partition, "{}", delivery.value_text());
    }
}

#[test]
fn keyless_deliveries_that_fall_due_together_are_spread_over_the_target() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 1);
    let target = scene.new_target(|topic| topic.partitions(8));
    let _service = scene.service().start();
    let due = now_millis() + 2000;
    scene.producer.send_all((0..400).map(|_| scene.request_until(&target, due)));
    let mut counts = [0; 8];
    for delivery in scene.kafka.collect(&[&target]).exactly(400) {
        counts[delivery.partition as usize] += 1;
    }
    assert!(counts.iter().all(|count| (20..=100).contains(count)), "{counts:?}");
}
