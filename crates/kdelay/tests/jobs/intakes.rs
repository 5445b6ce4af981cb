//! An intake's own defaults and allowed targets.

use kdelay_testkit::{Record, Scenario, Topic, now_millis, scratch_dir};

use crate::events::Events;
use crate::{DEAD_LETTERS, DELIVERED, scenario};

#[test]
fn an_existing_topic_is_delayed_whole_with_no_headers() {
    const COUNT: usize = 60;
    let scene = scenario(3);
    // As Kafka creates it: the producers' clocks stamp its records.
    scene.admin.create(Topic::named(&scene.intake).partitions(3));
    let quote = |number: usize| {
        let record = Record::to(&scene.intake).key(format!("symbol-{}", number % 6));
        record.value(number.to_string()).timestamp(now_millis())
    };
    let mut sent = scene.producer.send_all((0..COUNT / 2).map(quote));
    let defaults = ["--default-target", &scene.target, "--default-delay", "3s", "--events", "all"];
    let service = scene.service().args(defaults).start();
    sent.extend(scene.producer.send_all((COUNT / 2..COUNT).map(quote)));

    let deliveries = scene.deliveries().exactly(COUNT);
    let mut latest = [None; 6];
    for delivery in &deliveries {
        let number: usize = delivery.value_text().parse().unwrap();
        assert_eq!(delivery.key, quote(number).key);
        assert_eq!(delivery.due(), Some(sent[number].timestamp + 3_000));
        assert!(latest[number % 6].replace(number) < Some(number), "{number} was overtaken");
    }
    Events::read(&scene).assert_reports(&deliveries);
    service.wait_for_metric(DELIVERED, COUNT as u64);
    // Its other consumers still find every record.
    scene.kafka.collect(&[&scene.intake]).exactly(COUNT);
}

#[test]
fn each_intake_of_a_process_has_its_own_defaults_and_allowed_targets() {
    let (shop, mail, directory) = (scenario(1), scenario(1), scratch_dir());
    let config = directory.path().join("kdelay.toml");
    let settings = format!(
        r#"
        [intakes.{}]
        allow-target = ["{}*"]
        default-zone = "Asia/Tokyo"

        [intakes.{}]
        default-target = "{}"
        default-delay = "1s"
        "#,
        shop.intake, shop.target, mail.intake, mail.target
    );
    std::fs::write(&config, settings).unwrap();
    // The test kit's `--intake NAME` would select one intake of the file.
    let without_intake = ["-c", r#"exec "$0" "${@:1:3}" "${@:6}""#];
    let builder = shop.service().args(["--config", config.to_str().unwrap()]);
    let service = builder.launched_by("bash", &without_intake).start();

    let local_time = |scene: &Scenario| {
        let request = Record::to(&scene.intake).header("delay-target", &scene.target);
        request.header("delay-until", "2020-01-01 09:00").value("local time")
    };
    let bare = mail.producer.send(Record::to(&mail.intake).value("bare"));
    shop.producer.send_all([
        local_time(&shop),
        local_time(&mail),
        Record::to(&shop.intake).value("bare").partition(0),
        shop.request(&mail.target, "0s").value("not allowed").partition(0),
        mail.request(&shop.intake, "0s").value("a loop").partition(0),
    ]);

    assert_eq!(shop.deliveries().exactly(1)[0].due(), Some(1_577_836_800_000));
    assert_eq!(mail.deliveries().exactly(1)[0].due(), Some(bare.timestamp + 1_000));
    let (invalid, forbidden) = (Some("invalid-request"), Some("target-forbidden"));
    for (scene, refusals) in [
        (&shop, [("bare", invalid), ("not allowed", forbidden)]),
        (&mail, [("local time", invalid), ("a loop", forbidden)]),
    ] {
        let letters = scene.dead_letters().exactly(2);
        let found = letters.iter().map(|it| (it.value_text(), it.header("delayed-error")));
        assert_eq!(found.collect::<Vec<_>>(), refusals);
    }
    service.wait_for_metric(DELIVERED, 2);
    service.wait_for_metric(DEAD_LETTERS, 4);
    for intake in [&shop.intake, &mail.intake] {
        assert_eq!(service.metrics().get(DELIVERED, &[("intake", intake)]), Some(1.0));
        assert_eq!(service.metrics().get(DEAD_LETTERS, &[("intake", intake)]), Some(2.0));
    }
}
