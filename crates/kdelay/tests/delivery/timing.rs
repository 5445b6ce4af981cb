//! No message waits for one that is due later, or for another target's burst.

use kdelay_testkit::rdkafka::message::{Header, OwnedHeaders};
use kdelay_testkit::rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use kdelay_testkit::{Audit, PATIENCE, Trickle, now_millis, numbered_value, scaled};

use crate::{PENDING, scenario};

#[test]
fn a_short_delay_sent_after_a_long_one_does_not_wait_for_it() {
    let scene = scenario(1);
    let (service, deliveries) = (scene.service().start(), scene.deliveries());
    scene.producer.send(scene.request(&scene.target, "1h").key("same").value("long"));
    let sent =
        scene.producer.send(scene.request(&scene.target, "700ms").key("same").value("short"));

    deliveries.expect_values(&["short"]);
    let short = &deliveries.records()[0];
    assert_eq!(short.due(), Some(sent.timestamp + 700));
    assert!(short.timestamp >= sent.timestamp + 700);
    println!(
        "a short delay after a long one: {} ms late",
        short.received_millis() - sent.timestamp - 700
    );
    service.wait_for_metric(PENDING, 1);
}

#[test]
fn a_burst_in_one_millisecond_holds_up_no_other_target() {
    let (count, lead_ms) = scaled((200_000, 5_000), (1_000_000, 20_000));
    let scene = scenario(1);
    let crowded = scene.new_target(|topic| topic);
    let service = scene.service().start();
    let (burst, healthy) =
        (scene.kafka.audit(&[&crowded], Audit::expecting(count)), scene.new_target(|it| it));
    let (behind, due) = (scene.kafka.collect(&[&healthy]), now_millis() + lead_ms);
    let request = scene.request_until(&crowded, due);
    scene.producer.send_all((0..count).map(|it| request.clone().value(numbered_value(it, 200))));
    scene.producer.send(scene.request_until(&healthy, due + 1));
    service.wait_for_metric("kdelay_scheduled_total", count + 1);
    let trickle = Trickle::start(&scene);

    let behind_at = behind.exactly(1)[0].received_millis();
    burst.finish(PATIENCE).assert_clean();
    let burst_ended_at = due + burst.sink().lateness_millis(1.0);
    assert!(behind_at < burst_ended_at, "the other target waited for the whole burst");
    trickle.finish(&format!("beside a burst of {count}"));
    let peak_mebibytes = service.peak_rss_bytes() >> 20;
    println!("the burst took {} ms, and {peak_mebibytes} MiB of memory", burst_ended_at - due);
    assert!(peak_mebibytes < 256);
}

#[test]
fn only_committed_requests_are_delivered() {
    let scene = scenario(1);
    let (_service, deliveries) = (scene.service().start(), scene.deliveries());
    let mut config = scene.kafka.client_config();
    let producer: BaseProducer = config.set("transactional.id", &scene.target).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let begin_with = |value: &str| {
        let headers = OwnedHeaders::new()
            .insert(Header { key: "delay-target", value: Some(&scene.target) })
            .insert(Header { key: "delay-for", value: Some("0s") });
        producer.begin_transaction().unwrap();
        producer
            .send(BaseRecord::<(), _>::to(&scene.intake).payload(value).headers(headers))
            .unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    begin_with("aborted");
    producer.abort_transaction(PATIENCE).unwrap();
    begin_with("committed");
    producer.commit_transaction(PATIENCE).unwrap();
    deliveries.expect_values(&["committed"]);

    // A named message waits until the intake is read to its end, where now a marker lies.
    scene.producer.send(scene.request(&scene.target, "1s").header("delay-id", "a").value("named"));
    begin_with("aborted last");
    producer.abort_transaction(PATIENCE).unwrap();
    deliveries.expect_values(&["committed", "named"]);
}
