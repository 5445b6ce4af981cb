//! Only the guilty records wait or are dead-lettered, while a healthy target flows beside them.
//!
//! Denied targets are in the `security` tests, and those without a leader in `faults`.

use kdelay_testkit::{Audit, PATIENCE, Scenario, Trickle, numbered_value, unique_name};

use crate::{PENDING, assert_dead, scenario};

#[test]
fn a_missing_target_is_warned_of_when_the_request_is_read_and_is_never_created() {
    let kafka =
        kdelay_testkit::Cluster::builder().property("auto.create.topics.enable", "true").start();
    let (scene, missing) = (Scenario::new(crate::KDELAY, &kafka, 1), unique_name("missing"));
    let service = scene.service().args(["--target-grace", "1s"]).start();
    scene.producer.send(scene.request(&missing, "1h"));
    service.wait_for_log(&["WARN", &missing]);

    let sent = scene.producer.send(scene.request(&missing, "1ms"));
    let letter = &scene.dead_letters().exactly(1)[0];
    assert_dead(letter, "target-missing", &missing);
    assert!(letter.timestamp >= sent.timestamp + 1_000, "the grace period was cut short");
    assert_eq!(scene.admin.partitions(&missing), None);
}

#[test]
fn messages_wait_for_a_missing_target_or_partition_until_it_exists() {
    let (scene, missing) = (scenario(1), unique_name("missing"));
    let narrow = scene.new_target(|topic| topic);
    let service = scene.service().start();
    let trickle = Trickle::start(&scene);
    let in_narrow = |partition| scene.request(&narrow, "1ms").header("delay-partition", partition);
    scene.producer.send_all([
        scene.request(&missing, "1ms").value("first"),
        scene.request(&missing, "1ms").value("second"),
        in_narrow("1").value("no such partition"),
        in_narrow("0").value("innocent"),
    ]);
    trickle.flows();
    scene.kafka.collect(&[&narrow]).expect_values(&["innocent"]);
    kdelay_testkit::eventually(PATIENCE, "the wait to show in the metrics", || {
        service.metrics().get("kdelay_overdue_seconds", &[("target", &missing)]) > Some(0.0)
    });

    scene.admin.create_topic(&missing, 1);
    scene.admin.grow_topic(&narrow, 2);
    scene.kafka.collect(&[&missing]).expect_values(&["first", "second"]);
    let both = scene.kafka.collect(&[&narrow]).exactly(2);
    assert!(both.iter().any(|it| it.partition == 1 && it.value_text() == "no such partition"));
    scene.dead_letters().exactly(0);
    trickle.finish("beside a missing target and a missing partition");
}

#[test]
fn a_partition_that_never_comes_is_given_up_after_the_grace_period() {
    let scene = scenario(1);
    let _service = scene.service().args(["--target-grace", "1s"]).start();
    scene
        .producer
        .send(scene.request(&scene.target, "1ms").header("delay-partition", "2147483647"));
    assert_dead(&scene.dead_letters().exactly(1)[0], "target-missing", "partition 2147483647");
}

#[test]
fn a_target_deleted_while_in_use_keeps_its_messages_until_it_is_back() {
    const COUNT: u64 = 200;
    let scene = scenario(1);
    let doomed = scene.new_target(|topic| topic.partitions(2));
    let service = scene.service().start();
    let trickle = Trickle::start(&scene);
    scene.producer.send(scene.request(&doomed, "0s").value("before"));
    scene.kafka.collect(&[&doomed]).expect_values(&["before"]);

    // These follow at once, while the service still believes that the topic exists.
    scene.admin.delete_topic(&doomed);
    let request = |number: u64| scene.request(&doomed, "0s").key(number.to_string());
    scene.producer.send_all((0..COUNT).map(|it| request(it).value(numbered_value(it, 50))));
    service.wait_for_log(&["WARN", &doomed]);
    trickle.flows();

    scene.admin.create_topic(&doomed, 1);
    scene.kafka.audit(&[&doomed], Audit::expecting(COUNT)).finish(PATIENCE).assert_clean();
    scene.dead_letters().exactly(0);
    trickle.finish("beside a target deleted in use");
}

#[test]
fn a_small_target_gets_all_that_fits_and_only_the_rest_is_dead_lettered() {
    check_small_target("none");
}

/// Only the broker can then tell what is too large, and it names no culprit.
#[test]
fn under_compression_too_only_the_record_that_is_too_large_is_dead_lettered() {
    check_small_target("lz4");
}

fn check_small_target(codec: &str) {
    const LEGAL: u64 = 100;
    let scene = scenario(1);
    let small = scene.new_target(|topic| topic.config("max.message.bytes", "5000"));
    let _service = scene.service().client_properties(&[("compression.type", codec)]).start();
    let trickle = Trickle::start(&scene);
    let request =
        |number, length| scene.request(&small, "300ms").value(numbered_value(number, length));
    // Together, the legal ones are far over the limit too.
    let mut requests: Vec<_> = (0..LEGAL).map(|number| request(number, 1_000)).collect();
    requests.insert(50, request(LEGAL, 6_000));
    scene.producer.send_all(requests);

    scene.kafka.audit(&[&small], Audit::expecting(LEGAL)).finish(PATIENCE).assert_clean();
    let letter = &scene.dead_letters().exactly(1)[0];
    assert_dead(letter, "target-rejected", &small);
    assert_eq!(letter.value, Some(numbered_value(LEGAL, 6_000)));
    trickle.finish(&format!("beside a small target, with compression {codec}"));
}

#[test]
fn a_compacted_target_loses_only_the_record_without_a_key() {
    let scene = scenario(1);
    let compacted = scene.new_target(|topic| topic.config("cleanup.policy", "compact"));
    let _service = scene.service().start();
    let trickle = Trickle::start(&scene);
    let request = |value| scene.request(&compacted, "100ms").value(value);
    scene.producer.send_all([request("a").key("a"), request("keyless"), request("b").key("b")]);

    scene.kafka.collect(&[&compacted]).expect_values(&["a", "b"]);
    let letter = &scene.dead_letters().exactly(1)[0];
    assert_dead(letter, "target-rejected", "key");
    assert_eq!(letter.value_text(), "keyless");
    trickle.finish("beside a compacted target");
}

#[test]
fn a_target_that_turns_strict_while_in_use_loses_only_the_guilty_records() {
    let scene = scenario(1);
    let fickle = scene.new_target(|topic| topic);
    let service = scene.service().start();
    let (trickle, deliveries) = (Trickle::start(&scene), scene.kafka.collect(&[&fickle]));
    let request = |value: &str| scene.request(&fickle, "0s").value(value);
    scene.producer.send(request("before"));
    deliveries.wait_for(1, PATIENCE);

    scene.admin.alter_topic(&fickle, "cleanup.policy", "compact");
    scene.admin.alter_topic(&fickle, "max.message.bytes", "2000");
    // Random, or it would fit once compressed.
    let large: String =
        std::iter::repeat_with(kdelay_testkit::fastrand::alphanumeric).take(4_000).collect();
    let keyed = |value| request(value).key("k");
    scene.producer.send_all([
        keyed("a"),
        request("keyless"),
        keyed("b"),
        keyed(&large),
        keyed("c"),
    ]);

    deliveries.expect_values(&["before", "a", "b", "c"]);
    scene.dead_letters().expect_values(&["keyless", &large]);
    trickle.finish("beside a target that turned strict");
    service.wait_for_metric(PENDING, 0);
}

#[test]
fn a_message_that_fits_its_target_only_compressed_is_delivered_compressed() {
    let scene = scenario(1);
    let service = scene.service().start();
    // The producer then has the target open without compression.
    scene.producer.send(scene.request(&scene.target, "0s").value("small"));
    scene.deliveries().expect_values(&["small"]);

    let rows = (0..100_000).map(|nth| format!(r#"{{"order":{nth},"state":"unpaid"}}"#));
    let json = rows.collect::<Vec<_>>().join(",");
    assert!(json.len() > 3_000_000);
    let zstd =
        kdelay_testkit::Producer::new(scene.kafka.client_config().set("compression.type", "zstd"));
    zstd.send(scene.request(&scene.target, "0s").value(&json));
    assert!(scene.deliveries().exactly(2)[1].value_text() == json);

    // A new producer would hold up every target, so it takes one only to stop compressing.
    let replacements = || service.metric("kdelay_producer_replacements_total");
    let before = replacements();
    zstd.send(scene.request(&scene.target, "0s").value(&json));
    scene.deliveries().exactly(3);
    assert_eq!(replacements(), before);
    scene.producer.send(scene.request(&scene.target, "0s").value("small"));
    scene.deliveries().exactly(4);
    assert_eq!(replacements(), before + 1);
    scene.dead_letters().exactly(0);
}

#[test]
fn a_missing_target_still_shows_after_a_restart_however_far_off_its_message() {
    let scene = scenario(1);
    let mut service = scene.service().start();
    scene.producer.send(scene.request(&unique_name("absent"), "30d"));
    service.wait_for_metric("kdelay_target_faulty", 1);
    service.restart();
    service.wait_for_metric("kdelay_target_faulty", 1);
}
