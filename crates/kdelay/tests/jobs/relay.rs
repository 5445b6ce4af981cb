//! Cancels and pauses reach every partition, however busy or absent the one that they pass through.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use kdelay_testkit::rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use kdelay_testkit::{PATIENCE, Scenario, Service, eventually, now_millis, wait_until_shared};

use crate::{CANCELLED, PENDING, cancel, command, named, scenario, sleep_until};

#[test]
fn cancels_from_another_partition_get_through_a_stream_of_reschedules() {
    const MOVABLE: usize = 2_000;
    let scene = scenario(2);
    let service = scene.service().start();
    let far_off = |id: String| named(&scene, &id).header("delay-for", "1d").partition(0);
    scene.producer.send_all((0..MOVABLE).map(|it| far_off(format!("moved-{it}"))));
    scene.producer.send_all((0..50).map(|it| far_off(format!("paid-{it}"))));
    service.wait_for_metric(PENDING, MOVABLE as u64 + 50);

    let (stopping, deadline) = (AtomicBool::new(false), now_millis() + 30_000);
    thread::scope(|scope| {
        let stream = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !stopping.load(SeqCst) && now_millis() < deadline);
            scene.producer.send_all(numbers.flat_map(|number: usize| {
                if number.is_multiple_of(2) {
                    sleep_until(now_millis() + 1);
                }
                let moved = far_off(format!("moved-{}", number % MOVABLE));
                let plain = scene.request(&scene.target, "10ms").partition(0);
                [moved.header("delay-op", "reschedule"), plain]
            }));
        });
        eventually(PATIENCE, "the stream", || service.metric("kdelay_rescheduled_total") > 1_000);
        let cancels = (0..50).map(|it| cancel(&scene, &format!("paid-{it}")).partition(1));
        scene.producer.send_all(cancels);
        service.wait_for_metric(CANCELLED, 50);
        assert!(!stream.is_finished(), "the cancels took effect only once the stream had ended");
        stopping.store(true, SeqCst);
    });
}

#[test]
fn pausing_and_resuming_reach_a_partition_that_an_open_transaction_keeps_from_its_announcements() {
    /// More than a partition queues before it stops taking announcements.
    const CANCELS: usize = 280_000;
    let scene = scenario(2);
    let other = scene.new_target(|topic| topic);
    let service = scene.service().args(["--events", "off"]).start();
    let mut config = scene.kafka.client_config();
    config.set("transaction.timeout.ms", "300000");
    let stuck: BaseProducer = config.set("transactional.id", &scene.target).create().unwrap();
    stuck.init_transactions(PATIENCE).unwrap();
    stuck.begin_transaction().unwrap();

    let waiting = scene.request(&scene.target, "0s").partition(0);
    let pause = |verb: &str| command(&[verb, "--target", &scene.target, "--url", &service.url()]);
    pause("pause");
    eventually(PATIENCE, "the pause", || service.metric("kdelay_target_paused") == 1);
    scene.producer.send(waiting.value("held"));
    service.wait_for_metric(PENDING, 1);
    stuck.send(BaseRecord::<(), ()>::to(&scene.intake).partition(0)).unwrap();
    stuck.flush(PATIENCE).unwrap();

    scene.producer.send_all(std::iter::repeat_n(cancel(&scene, "nothing").partition(1), CANCELS));
    scene.producer.send(scene.request(&other, "0s").partition(1).value("all are read"));
    scene.kafka.collect(&[&other]).expect_values(&["all are read"]);
    pause("resume");
    scene.deliveries().expect_values(&["held"]);
    assert!(scene.admin.has_stuck_transaction(&scene.intake, 0), "the test was too slow");
    stuck.abort_transaction(PATIENCE).unwrap();
}

/// Two instances, of which the one that has partition 1 is frozen, and comes last.
pub(crate) fn with_partition_1_frozen(scene: &Scenario) -> [Service; 2] {
    let builder = scene.service().args(["--session-timeout", "8s"]);
    let mut instances = [builder.start(), builder.start()];
    wait_until_shared(&instances, 2);
    scene.producer.send(scene.request(&scene.target, "1d").partition(0));
    eventually(PATIENCE, "an owner", || instances.iter().any(|it| it.metric(PENDING) == 1));
    instances.sort_by_key(|it| it.metric(PENDING) == 0);
    // A new owner waits for the others in any case; this shows that it is past that.
    let other = scene.new_target(|topic| topic);
    scene.producer.send(scene.request(&other, "0s").header("delay-id", "first").partition(0));
    scene.kafka.collect(&[&other]).exactly(1);
    instances[1].freeze();
    instances
}

#[test]
fn a_cancel_a_second_in_time_wins_from_a_partition_whose_owner_is_frozen() {
    let scene = scenario(2);
    let [survivor, _frozen] = with_partition_1_frozen(&scene);
    let due = now_millis() + 4_000;
    let order =
        |id| named(&scene, id).header("delay-until", due.to_string()).partition(0).value(id);
    scene.producer.send_all([order("paid"), order("unpaid")]);
    scene.producer.send(cancel(&scene, "paid").partition(1));
    assert!(now_millis() + 1_000 <= due, "the test was too slow to cancel in time");

    survivor.wait_for_metric("kdelay_owned_partitions", 2);
    scene.deliveries().expect_values(&["unpaid"]);
    survivor.wait_for_metric(CANCELLED, 1);
}
