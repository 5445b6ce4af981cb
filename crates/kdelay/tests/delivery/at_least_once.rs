//! `--delivery at-least-once`: no markers in the targets, and few repeats after a crash.

use std::collections::BTreeSet;

use kdelay_testkit::{PATIENCE, Received, Scenario, ServiceBuilder, Trickle, now_millis};

use crate::{PENDING, assert_dead, scenario};

/// As `docs/guarantees.md` has it.
const MOST_REPEATS: usize = 10_000;

fn service(scene: &Scenario) -> ServiceBuilder {
    scene.service().args(["--delivery", "at-least-once"])
}

fn distinct(deliveries: &[Received]) -> usize {
    let each = deliveries.iter().map(|it| (it.value_text(), it.header("delayed-source")));
    BTreeSet::from_iter(each).len()
}

#[test]
fn a_target_gets_no_markers_and_a_cancel_in_any_partition_wins() {
    let scene = scenario(2);
    let service = service(&scene).start();
    let named = |id: &str| scene.request(&scene.target, "4s").header("delay-id", id).value(id);
    scene.producer.send_all(["here", "elsewhere", "kept"].map(|id| named(id).partition(0)));
    scene.producer.send_all([("here", 0), ("elsewhere", 1)].map(|(id, partition)| {
        let cancel = kdelay_testkit::Record::to(&scene.intake).partition(partition);
        let cancel = cancel.header("delay-target", &scene.target).header("delay-id", id);
        cancel.header("delay-op", "cancel")
    }));
    let series = scene.request(&scene.target, "1s").header("delay-id", "series").value("series");
    scene.producer.send(series.header("delay-every", "1s").header("delay-times", "2"));

    let deliveries = scene.deliveries().exactly(3);
    service.wait_for_metric(PENDING, 0);
    let values = Vec::from_iter(deliveries.iter().map(Received::value_text));
    assert_eq!(values, ["series", "series", "kept"]);
    assert!(deliveries.iter().all(|it| Some(it.timestamp) >= it.due()), "{deliveries:?}");
    assert_eq!(scene.admin.watermarks(&scene.target, 0), (0, 3));
    service.wait_for_metric("kdelay_delivered_total", 3);
    assert_eq!(service.metric("kdelay_at_least_once"), 1);
}

#[test]
fn a_kill_in_a_drain_loses_nothing_and_repeats_within_the_bound_and_a_stop_repeats_nothing() {
    const COUNT: usize = 120_000;
    for is_killed in [true, false] {
        let scene = scenario(2);
        let mut service = service(&scene).start();
        let due = now_millis() + 6_000;
        let request = |nth: usize| scene.request_until(&scene.target, due).value(nth.to_string());
        scene.producer.send_all((0..COUNT).map(request));
        let written = || scene.admin.watermarks(&scene.target, 0).1 as usize;
        while written() < 2 * MOST_REPEATS {
            assert!(now_millis() < due + PATIENCE.as_millis() as i64, "the drain never began");
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        if is_killed {
            service.kill()
        } else {
            service.stop()
        }
        assert!(written() < COUNT, "the drain was over before the service ended");
        service.restart();
        let deliveries = scene.deliveries();
        deliveries.wait_for_count(COUNT, PATIENCE);
        service.wait_for_metric(PENDING, 0);
        deliveries.catch_up(PATIENCE);

        let deliveries = deliveries.records();
        let repeats = deliveries.len() - COUNT;
        println!("killed: {is_killed}; {repeats} repeats");
        assert_eq!(distinct(&deliveries), COUNT);
        assert!(repeats <= if is_killed { MOST_REPEATS } else { 0 }, "{repeats} repeats");
    }
}

#[test]
fn a_record_that_the_broker_refuses_is_dead_lettered_and_its_neighbours_come_once_and_in_order() {
    let scene = scenario(1);
    let narrow = scene.new_target(|topic| topic.config("max.message.bytes", "2000"));
    // With compression kdelay cannot tell a record's size, so only the broker finds it too large.
    let _service = service(&scene).args(["-X", "compression.codec=lz4"]).start();
    let trickle = Trickle::start(&scene);
    let large = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(5_000));
    let values = ["1", "2", &large, "3", "4"];
    let due = now_millis() + 1_000;
    scene.producer.send_all(values.map(|value| scene.request_until(&narrow, due).value(value)));

    assert_dead(&scene.dead_letters().exactly(1)[0], "target-rejected", &narrow);
    scene.kafka.collect(&[&narrow]).expect_values(&["1", "2", "3", "4"]);
    trickle.flows();
    trickle.finish("beside a target that refuses a record");
}
