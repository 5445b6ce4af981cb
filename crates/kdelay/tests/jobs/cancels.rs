//! An unpaid order expires, and a paid one does not, wherever its cancel lands.

use kdelay_testkit::rdkafka::message::{Header, OwnedHeaders};
use kdelay_testkit::rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use kdelay_testkit::{PATIENCE, Producer, Scenario, Sent, Service, eventually};

use crate::events::Events;
use crate::{
    CANCELLED, DELIVERED, PENDING, SCHEDULED, cancel, named, scenario, sleep_until, sorted_values,
};

const ORDERS: usize = 200;
const UNPAID: usize = ORDERS / 10;
const EXPIRY_MS: i64 = 8_000;

fn id(order: usize) -> String {
    format!("order-{order:03}")
}

fn is_paid(order: &usize) -> bool {
    !order.is_multiple_of(10)
}

fn shop() -> Scenario<'static> {
    let mut scene = scenario(4);
    scene.target = scene.new_target(|topic| topic.partitions(3));
    scene
}

fn place_orders(scene: &Scenario) -> Vec<Sent> {
    let expiry = format!("{EXPIRY_MS}ms");
    let order = |id: String| named(scene, &id).header("delay-for", &expiry).key(&id).value(&id);
    scene.producer.send_all((0..ORDERS).map(id).map(order))
}

/// Cancels as another client would: keys are hashed by CRC32, and every other one has no key.
/// Returns how many cancels missed their order's partition.
fn pay(scene: &Scenario, placed: &[Sent]) -> usize {
    let other = Producer::new(scene.kafka.client_config().set("partitioner", "consistent_random"));
    let paid = || (0..ORDERS).filter(is_paid);
    let cancels = other.send_all(paid().map(|order| {
        let request = cancel(scene, &id(order));
        if order % 2 == 0 { request } else { request.key(id(order)) }
    }));
    let pairs = || paid().map(|order| placed[order]).zip(&cancels);
    let in_time = pairs().all(|(order, cancel)| cancel.timestamp < order.timestamp + EXPIRY_MS);
    assert!(in_time, "the test was too slow to cancel in time");
    let elsewhere = pairs().filter(|(order, cancel)| order.partition != cancel.partition).count();
    assert!(elsewhere > ORDERS / 4, "only {elsewhere} cancels went to another partition");
    elsewhere
}

fn assert_only_the_unpaid_expire(scene: &Scenario, service: &Service, elsewhere: usize) {
    service.wait_for_metric(DELIVERED, UNPAID as u64);
    service.wait_for_metric(CANCELLED, (ORDERS - UNPAID) as u64);
    service.wait_for_metric(PENDING, 0);
    let deliveries = scene.deliveries().exactly(UNPAID);
    let unpaid: Vec<_> = (0..ORDERS).filter(|it| !is_paid(it)).map(id).collect();
    assert_eq!(sorted_values(&deliveries), unpaid);

    let events = Events::read(scene);
    events.assert_reports(&deliveries);
    for order in 0..ORDERS {
        let ending = if is_paid(&order) { "cancelled" } else { "delivered" };
        assert_eq!(events.story(&id(order)), ["scheduled", ending], "order {order}");
    }
    assert_eq!(events.of_kind("unmatched").len(), elsewhere);
}

#[test]
fn only_unpaid_orders_expire_whichever_partition_the_cancel_takes() {
    let scene = shop();
    let service = scene.service().start();
    let elsewhere = pay(&scene, &place_orders(&scene));
    assert_only_the_unpaid_expire(&scene, &service, elsewhere);
}

#[test]
fn orders_paid_while_the_service_is_down_do_not_expire() {
    let scene = shop();
    let mut service = scene.service().start();
    let placed = place_orders(&scene);
    service.wait_for_metric(SCHEDULED, ORDERS as u64);
    service.kill();
    let elsewhere = pay(&scene, &placed);
    sleep_until(placed[ORDERS - 1].timestamp + EXPIRY_MS);
    service.restart();
    assert_only_the_unpaid_expire(&scene, &service, elsewhere);
}

#[test]
fn an_open_transaction_on_the_intake_visibly_holds_named_messages_since_it_may_cancel_them() {
    let scene = scenario(1);
    let other = scene.new_target(|topic| topic);
    let service = scene.service().start();
    let hold = || service.metrics().get("kdelay_named_hold_seconds", &[]).expect("the gauge");
    let mut config = scene.kafka.client_config();
    let payments: BaseProducer = config.set("transactional.id", &scene.target).create().unwrap();
    payments.init_transactions(PATIENCE).unwrap();
    payments.begin_transaction().unwrap();

    scene.producer.send_all([
        named(&scene, "paid").header("delay-for", "4s").value("paid"),
        named(&scene, "unpaid").header("delay-for", "4s").value("unpaid"),
        scene.request(&scene.target, "4s").value("next in order"),
        scene.request(&other, "4s").value("unhindered"),
    ]);
    let headers = OwnedHeaders::new()
        .insert(Header { key: "delay-target", value: Some(&scene.target) })
        .insert(Header { key: "delay-id", value: Some("paid") })
        .insert(Header { key: "delay-op", value: Some("cancel") });
    payments.send(BaseRecord::<(), ()>::to(&scene.intake).headers(headers)).unwrap();
    payments.flush(PATIENCE).unwrap();

    let deliveries = scene.deliveries();
    eventually(PATIENCE, "the hold to show in the metrics", || hold() >= 1.0);
    scene.kafka.collect(&[&other]).expect_values(&["unhindered"]);
    deliveries.exactly(0);

    payments.commit_transaction(PATIENCE).unwrap();
    service.wait_for_metric(PENDING, 0);
    deliveries.expect_values(&["unpaid", "next in order"]);
    eventually(PATIENCE, "the hold to end", || hold() == 0.0);
    assert_eq!(Events::read(&scene).story("paid"), ["scheduled", "cancelled"]);
}

#[test]
fn cancelled_messages_give_back_their_disk_long_before_they_are_due() {
    const COUNT: usize = 400;
    const LENGTH: usize = 100_000;
    /// What a partition may keep in dead bytes, and the piece of the log that is trimmed as one.
    const SLACK_BYTES: u64 = (8 + 1) << 20;
    let scene = scenario(2);
    let (service, state) = (scene.service().start(), scene.topic("state"));
    let far_off = |id: &str| named(&scene, id).header("delay-for", "365d").partition(0);
    scene.producer.send(far_off("kept").value("kept"));
    scene.producer.send_all((0..COUNT).map(|it| far_off(&id(it)).value(vec![b'x'; LENGTH])));
    service.wait_for_metric(PENDING, COUNT as u64 + 1);
    eventually(PATIENCE, "the payloads to reach the disk", || {
        service.data_dir_bytes() > 3 * SLACK_BYTES
    });

    scene.producer.send_all((0..COUNT).map(|it| cancel(&scene, &id(it)).partition(it as i32 % 2)));
    service.wait_for_metric(PENDING, 1);
    assert!(service.metric("kdelay_pending_bytes") < 1_000);
    eventually(PATIENCE, "the data directory to shrink", || service.data_dir_bytes() < SLACK_BYTES);
    eventually(PATIENCE, "the state topic to be trimmed", || {
        scene.admin.watermarks(&state, 0).0 > 0 && scene.admin.retained_bytes(&state) < SLACK_BYTES
    });

    let now = named(&scene, "kept").header("delay-op", "reschedule").header("delay-for", "0s");
    scene.producer.send(now);
    scene.deliveries().expect_values(&["kept"]);
}
