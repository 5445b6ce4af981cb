//! A wrong clock on kdelay's machine makes nothing early, and stops nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use kdelay_testkit::{PATIENCE, Scenario, Service, Topic, eventually, now_millis, scratch_dir};
use tempfile::TempDir;

use crate::{PENDING, scenario};

const HOUR: i64 = 3_600;

/// A service whose wall clock can be set.
struct Shifted {
    scene: Scenario<'static>,
    service: Service,
    shift: File,
    _dir: TempDir,
}

impl Shifted {
    fn start(scene: Scenario<'static>) -> Self {
        let dir = scratch_dir();
        let [shim, shift] =
            ["clock.so", "shift"].map(|it| dir.path().join(it).display().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/delivery/clock.c");
        let built = Command::new("cc").args(["-shared", "-fPIC", "-o", &shim, source]).status();
        assert!(built.expect("running cc").success());
        let file = File::create(&shift).unwrap();
        file.set_len(8).unwrap();
        let service = scene
            .service()
            .env("LD_PRELOAD", &shim)
            .env("CLOCK_SHIFT", &shift)
            .args(["--overdue-limit", "1h"])
            .start();
        Self { scene, service, shift: file, _dir: dir }
    }

    fn set(&self, seconds_ahead: i64) {
        self.shift.write_all_at(&seconds_ahead.to_ne_bytes(), 0).unwrap();
    }

    fn wait_for_skew(&self, seconds: i64) {
        eventually(PATIENCE, &format!("a skew of {seconds} s"), || {
            let skew = self.service.metrics().get("kdelay_clock_skew_seconds", &[]);
            skew.is_some_and(|skew| (skew - seconds as f64).abs() < 5.0)
        });
    }

    /// Sends a short delay, which must be the next delivery, and be stamped with the true time.
    fn expect_delivery(&self, delivered: &mut Vec<&'static str>, value: &'static str) {
        let sent =
            self.scene.producer.send(self.scene.request(&self.scene.target, "1s").value(value));
        delivered.push(value);
        let deliveries = self.scene.deliveries();
        deliveries.expect_values(delivered);
        let stamped = deliveries.records().pop().unwrap().timestamp;
        assert!((sent.timestamp + 900..=now_millis() + 100).contains(&stamped), "{stamped}");
    }
}

fn with_the_first_releases_state_topic() -> Scenario<'static> {
    let scene = scenario(1);
    scene.admin.create(Topic::named(&scene.topic("state")).config("retention.ms", "-1"));
    scene
}

fn check_steps(scene: Scenario<'static>) {
    let (run, mut delivered) = (Shifted::start(scene), Vec::new());
    let (scene, ticks) = (&run.scene, run.scene.new_target(|topic| topic));
    scene.producer.send(scene.request(&scene.target, "30m").value("early"));
    let series = scene.request(&ticks, "0s").header("delay-every", "1s").header("delay-id", "tick");
    scene.producer.send(series);
    let ticks = scene.kafka.collect(&[&ticks]);
    run.expect_delivery(&mut delivered, "in step");

    for (step, value) in [(HOUR, "ahead"), (0, "back"), (-HOUR, "behind"), (0, "again")] {
        run.set(step);
        run.expect_delivery(&mut delivered, value);
        ticks.wait_for_count(ticks.count() + 2, PATIENCE);
        run.wait_for_skew(step);
        if step != 0 {
            run.service.wait_for_log(&[
                "WARN",
                "clock is off by",
                if step > 0 { "+" } else { "by -" },
            ]);
        }
    }
    assert!(ticks.records().iter().all(|tick| tick.due().unwrap() <= tick.received_millis()));
}

#[test]
fn a_step_that_the_brokers_do_not_share_changes_nothing_and_is_reported() {
    check_steps(scenario(1));
}

#[test]
fn the_same_holds_with_a_state_topic_that_keeps_the_producers_timestamps() {
    check_steps(with_the_first_releases_state_topic());
}

#[test]
fn a_step_that_cannot_be_checked_fails_readiness_until_the_brokers_tell_their_time() {
    let mut run = Shifted::start(with_the_first_releases_state_topic());
    run.set(HOUR);
    run.service.wait_until_unready("LogAppendTime");
    run.scene.admin.alter_topic(
        &run.scene.topic("state"),
        "message.timestamp.type",
        "LogAppendTime",
    );
    run.service.wait_until_ready(PATIENCE);
}

#[test]
fn a_clock_that_is_ahead_from_the_start_delivers_nothing_early() {
    let (mut run, mut delivered) = (Shifted::start(scenario(1)), Vec::new());
    run.scene.producer.send(run.scene.request(&run.scene.target, "30m").value("early"));
    run.service.wait_for_metric(PENDING, 1);
    run.service.stop();

    run.set(2 * HOUR);
    run.scene.producer.send(run.scene.request(&run.scene.target, "30m").value("not overdue"));
    run.service.restart();
    run.service.wait_for_metric(PENDING, 2);
    run.expect_delivery(&mut delivered, "ahead");
    run.wait_for_skew(2 * HOUR);
    run.set(0);
    run.expect_delivery(&mut delivered, "fixed");
    run.wait_for_skew(0);
}
