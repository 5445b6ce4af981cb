//! The state topic and the data directory stay within about twice the live bytes plus a fixed allowance.

use kdelay_testkit::{Audit, PATIENCE, eventually, numbered_value, scaled};

use crate::{PENDING, scenario};

/// A partition's slack, and the piece of the log that is trimmed as one.
const FLOOR_BYTES: u64 = (8 + 1) << 20;

#[test]
fn a_ten_year_message_among_many_short_ones_pins_no_space() {
    let (count, length) = scaled((60_000, 1_000), (2_000_000, 200));
    let scene = scenario(1);
    let (patient, state) = (scene.new_target(|topic| topic), scene.topic("state"));
    let mut service = scene.service().start();
    let audit = scene.kafka.audit(&[&scene.target], Audit::expecting(count));
    let named = |delay| scene.request(&patient, delay).header("delay-id", "patient");
    scene.producer.send(named("3650d").value("ten years"));
    for wave in 0..count / 20_000 {
        scene.producer.send_all((wave * 20_000..(wave + 1) * 20_000).map(|number| {
            scene.request(&scene.target, "1500ms").value(numbered_value(number, length))
        }));
        service.wait_for_metric("kdelay_scheduled_total", (wave + 1) * 20_000 + 1);
    }
    assert!(service.data_dir_bytes() > 1 << 20, "the short messages never reached the disk");
    audit.finish(PATIENCE).assert_clean();

    eventually(PATIENCE, "the data directory to shrink", || service.data_dir_bytes() < FLOOR_BYTES);
    eventually(PATIENCE, "the state topic to be trimmed", || {
        scene.admin.watermarks(&state, 0).0 > 0 && scene.admin.retained_bytes(&state) < FLOOR_BYTES
    });
    println!(
        "after {count} messages of {length} bytes: {} bytes of log, {} of files",
        scene.admin.retained_bytes(&state),
        service.data_dir_bytes()
    );

    service.stop();
    service.restart_without_data();
    service.wait_for_metric(PENDING, 1);
    scene.producer.send(named("0s").header("delay-op", "reschedule"));
    scene.kafka.collect(&[&patient]).expect_values(&["ten years"]);
    audit.finish(PATIENCE).assert_clean();
}
