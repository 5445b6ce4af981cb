//! A dead-letter or events topic that is deleted or shrunk under a running service does not stop it.

use kdelay_testkit::{PATIENCE, eventually, unique_name};

use crate::{assert_dead, scenario};

#[test]
fn deleted_dead_letter_and_events_topics_are_created_again() {
    let scene = scenario(1);
    let service = scene.service().start();
    scene.admin.delete_topic(&scene.topic("dead"));
    scene.admin.delete_topic(&scene.topic("events"));
    scene.producer.send_all([
        scene.request(&scene.target, "900"),
        scene.request(&scene.target, "1ms").header("delay-id", "a").value("named"),
    ]);
    scene.deliveries().expect_values(&["named"]);
    service.wait_for_log(&["creating it again"]);
    assert_dead(&scene.dead_letters().exactly(1)[0], "invalid-request", "900");
}

#[test]
fn a_dead_letter_that_no_longer_fits_is_written_without_its_request() {
    let scene = scenario(1);
    let _service = scene.service().start();
    scene.admin.alter_topic(&scene.topic("dead"), "max.message.bytes", "100000");
    scene.producer.send_all([
        scene.request(&scene.target, "900").value(vec![b'x'; 500_000]),
        scene.request(&scene.target, "1ms").value("innocent"),
    ]);
    scene.deliveries().expect_values(&["innocent"]);
    assert_dead(&scene.dead_letters().exactly(1)[0], "invalid-request", "too large to copy");
}

#[test]
fn a_targets_fault_clears_when_it_is_mended_though_nothing_is_due() {
    let (scene, later) = (scenario(1), unique_name("later"));
    let service = scene.service().start();
    let faulty = || service.metrics().get("kdelay_target_faulty", &[("target", &later)]);
    scene.producer.send(scene.request(&later, "1h"));
    eventually(PATIENCE, "the fault to show", || faulty() == Some(1.0));
    scene.admin.create_topic(&later, 1);
    eventually(PATIENCE, "the fault to clear", || faulty() == Some(0.0));
}
