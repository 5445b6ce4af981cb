//! An operator's slips are detected and reported, and never guessed around.

use std::path::{Path, PathBuf};

use kdelay_testkit::{
    Cluster, PATIENCE, Record, Scenario, Service, Topic, eventually, unique_name,
};

use crate::{KDELAY, PENDING, scenario};

const ACCEPT: &str = "--accept-data-loss";

/// A running service whose partition 0 has delivered one message and holds another.
struct Running {
    scene: Scenario<'static>,
    service: Service,
    /// The pending message waits for this topic to be created.
    later: String,
}

impl Running {
    fn start(partitions: i32) -> Self {
        let (scene, later) = (scenario(partitions), unique_name("later"));
        let service = scene.service().start();
        scene.producer.send(scene.request(&later, "0s").partition(0).value("pending"));
        service.wait_for_metric(PENDING, 1);
        let running = Self { scene, service, later };
        running.send(0, "first");
        running.scene.deliveries().expect_values(&["first"]);
        running
    }

    /// With a new producer, since the intake may have been recreated.
    fn send(&self, partition: i32, value: &str) {
        let request = self.scene.request(&self.scene.target, "200ms");
        self.scene.kafka.producer().send(request.partition(partition).value(value));
    }

    fn truncate(&self, topic: &str) {
        self.scene.admin.delete_records(topic, 0, self.scene.admin.watermarks(topic, 0).1);
    }

    fn recreate(&self, topic: &str, key: &str, value: &str) {
        self.scene.admin.delete_topic(topic);
        self.scene.admin.create(Topic::named(topic).config(key, value));
    }

    fn cache(&self) -> PathBuf {
        self.service.data_dir().join("intakes").join(&self.scene.intake).join("0")
    }

    /// Also waits for the frame that raises the trim offset, which a delivery is sure to come after.
    fn wait_until_logged_again(&self) {
        let log = self.scene.kafka.collect(&[&self.scene.topic("state")]);
        eventually(PATIENCE, "the message to be in the log again", || {
            log.records()
                .into_iter()
                .filter_map(|record| record.value)
                .any(|it| mentions_pending(&it))
        });
        self.send(0, "second");
        self.scene.deliveries().expect_values(&["first", "second"]);
    }

    #[track_caller]
    fn expect_halt(&self, cause: &str) {
        self.service.wait_for_log(&["ERROR", cause, ACCEPT]);
        self.service.wait_until_unready(cause);
    }

    /// The flag is needed only once: the start after it has no cache either.
    fn accept_the_loss(&mut self, delivered: &[&str]) {
        self.service.stop();
        self.service.reconfigure(self.scene.service().args([ACCEPT]));
        self.service.restart();
        self.send(0, "accepted");
        self.scene.deliveries().expect_values(&[delivered, &["accepted"]].concat());
        self.service.stop();
        self.service.reconfigure(self.scene.service());
        self.service.restart_without_data();
    }

    #[track_caller]
    fn expect_the_pending_message(&self) {
        self.scene.admin.create_topic(&self.later, 1);
        self.scene.kafka.collect(&[&self.later]).expect_values(&["pending"]);
    }
}

fn mentions_pending(bytes: &[u8]) -> bool {
    bytes.windows(7).any(|window| window == b"pending")
}

fn holds_the_pending_message(path: &Path) -> bool {
    match std::fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds_the_pending_message(&entry.unwrap().path())),
        Err(_) => std::fs::read(path).is_ok_and(|bytes| mentions_pending(&bytes)),
    }
}

#[test]
fn group_offsets_that_are_reset_or_expire_bring_a_warning_and_change_nothing() {
    let mut run = Running::start(1);
    let (group, intake) = (run.scene.group(), run.scene.intake.clone());
    let mut delivered = vec!["first"];
    for (slip, offset) in [("rewound", Some(0)), ("skipped ahead", Some(4)), ("expired", None)] {
        run.service.stop();
        run.send(0, slip);
        match offset {
            Some(offset) => run.scene.admin.set_group_offset(&group, &intake, 0, offset),
            None => run.scene.admin.delete_group(&group),
        }
        run.service.restart_without_data();
        run.service.wait_for_log(&["WARN", "reset or has expired"]);
        delivered.push(slip);
        run.scene.deliveries().expect_values(&delivered);
    }
    run.expect_the_pending_message();
}

#[test]
fn requests_that_retention_removed_unread_are_reported_and_counted() {
    let mut run = Running::start(1);
    run.service.stop();
    (0..3).for_each(|_| run.send(0, "removed"));
    run.truncate(&run.scene.intake);
    run.send(0, "kept");

    run.service.restart();
    run.service.wait_for_metric("kdelay_requests_lost_total", 3);
    run.service.wait_for_log(&["ERROR", "retention"]);
    run.scene.deliveries().expect_values(&["first", "kept"]);
    run.expect_the_pending_message();
}

#[test]
fn an_intake_recreated_between_runs_halts_until_the_loss_is_accepted() {
    let mut run = Running::start(1);
    run.service.stop();
    run.recreate(&run.scene.intake, "message.timestamp.type", "LogAppendTime");
    // More than the old one had, so that offsets alone do not give it away.
    ["a", "b", "c"].into_iter().for_each(|value| run.send(0, value));
    run.service.respawn();
    run.expect_halt("intake topic was recreated");
    run.scene.deliveries().expect_values(&["first"]);

    run.accept_the_loss(&["first", "a", "b", "c"]);
    run.expect_the_pending_message();
}

#[test]
fn an_intake_recreated_under_a_running_owner_halts_until_the_loss_is_accepted() {
    let mut run = Running::start(1);
    run.service.freeze();
    run.recreate(&run.scene.intake, "message.timestamp.type", "LogAppendTime");
    run.service.thaw();
    run.expect_halt("intake topic was recreated");

    run.accept_the_loss(&["first"]);
    run.expect_the_pending_message();
}

#[test]
fn a_state_topic_deleted_between_runs_halts_with_or_without_a_data_directory() {
    let mut run = Running::start(1);
    run.service.stop();
    run.scene.admin.delete_topic(&run.scene.topic("state"));
    run.service.respawn();
    run.expect_halt("state topic was recreated");

    run.service.stop();
    std::fs::remove_dir_all(run.service.data_dir()).unwrap();
    run.service.respawn();
    run.expect_halt("state topic was recreated");
    run.accept_the_loss(&["first"]);
}

#[test]
fn a_state_topic_recreated_under_a_running_owner_halts_until_the_loss_is_accepted() {
    let mut run = Running::start(1);
    run.recreate(&run.scene.topic("state"), "retention.ms", "-1");
    run.scene.producer.send(run.scene.request(&run.scene.target, "1h"));
    run.expect_halt("state topic was recreated");
    run.accept_the_loss(&["first"]);
}

#[test]
fn a_truncated_state_log_halts_its_own_partition_and_no_other() {
    let mut run = Running::start(2);
    run.service.stop();
    run.truncate(&run.scene.topic("state"));
    std::fs::remove_dir_all(run.service.data_dir()).unwrap();
    run.service.respawn();
    run.expect_halt("state topic was recreated or truncated");

    run.send(0, "halted");
    run.send(1, "other partition");
    run.scene.deliveries().expect_values(&["first", "other partition"]);
    run.accept_the_loss(&["first", "other partition", "halted"]);
}

#[test]
fn a_state_log_truncated_under_a_running_owner_is_written_again() {
    let mut run = Running::start(1);
    let state = run.scene.topic("state");
    run.truncate(&state);
    run.service.wait_for_log(&["WARN", "truncated"]);
    run.wait_until_logged_again();

    run.service.stop();
    run.service.restart_without_data();
    run.expect_the_pending_message();
}

#[test]
fn a_state_log_emptied_between_runs_is_written_again_from_the_cache() {
    let mut run = Running::start(1);
    run.service.stop();
    let state = run.scene.topic("state");
    run.truncate(&state);
    run.service.restart();
    run.wait_until_logged_again();

    run.service.stop();
    run.service.restart_without_data();
    run.expect_the_pending_message();
}

#[test]
fn a_cache_that_the_log_cannot_replace_outlasts_the_halt_and_is_what_is_left_to_go_on_with() {
    let mut run = Running::start(1);
    run.service.stop();
    let (cache, saved) = (run.cache(), run.service.data_dir().join("saved"));
    std::fs::rename(&cache, &saved).unwrap();
    run.service.restart();
    run.send(0, "second");
    run.scene.deliveries().expect_values(&["first", "second"]);
    run.service.stop();
    // The cache is now some frames behind, and those are gone.
    std::fs::remove_dir_all(&cache).unwrap();
    std::fs::rename(&saved, &cache).unwrap();
    run.truncate(&run.scene.topic("state"));

    run.service.respawn();
    run.expect_halt("state topic was recreated or truncated");
    assert!(holds_the_pending_message(&cache));
    run.service.reconfigure(run.scene.service().args([ACCEPT]));
    run.service.restart();
    run.service.wait_for_log(&["WARN", "may be delivered again"]);
    run.expect_the_pending_message();
}

#[test]
fn a_state_log_copied_from_elsewhere_is_not_trimmed_by_the_offsets_of_the_original() {
    let (original, copy) = (scenario(1), scenario(1));
    let mut service = original.service().start();
    let (state, copied_state) = (original.topic("state"), copy.topic("state"));
    let pass_through = |scene: &Scenario, bytes| {
        let delivered = scene.deliveries();
        delivered.catch_up(PATIENCE);
        let count = delivered.count();
        scene.producer.send(scene.request(&scene.target, "0s").value(vec![0; bytes]));
        delivered.wait_for_count(count + 1, PATIENCE);
    };
    eventually(PATIENCE, "the log to be trimmed", || {
        pass_through(&original, 200_000);
        original.admin.watermarks(&state, 0).0 > 0
    });
    original.producer.send_all((0..198).map(|_| original.request(&original.target, "1h")));
    service.wait_for_metric(PENDING, 198);
    service.stop();

    copy.admin.create(Topic::named(&copied_state).config("retention.ms", "-1"));
    let log = original.kafka.collect(&[&state]);
    log.catch_up(PATIENCE);
    let records = log.records().into_iter();
    copy.producer.send_all(
        records.map(|it| Record::to(&copied_state).key(it.key.unwrap()).value(it.value.unwrap())),
    );
    let mut service = copy.service().args([ACCEPT]).start();
    eventually(PATIENCE, "the copy to pass the original's trim offset", || {
        pass_through(&copy, 1);
        copy.admin.watermarks(&copied_state, 0).1 > original.admin.watermarks(&state, 0).1
    });
    // Trims are tried every second.
    copy.producer.send(copy.request(&copy.target, "3s").value("last"));
    let deliveries = copy.deliveries();
    eventually(PATIENCE, "three seconds", || {
        deliveries.records().last().is_some_and(|it| it.value.as_deref() == Some(b"last"))
    });
    assert!(copy.admin.watermarks(&copied_state, 0).0 < log.count() as i64);
    service.reconfigure(copy.service());
    service.restart_without_data();
    service.wait_for_metric(PENDING, 198);
}

#[test]
fn an_ids_topic_deleted_under_a_running_owner_stops_named_requests_and_loses_none() {
    let mut running = Running::start(1);
    let scene = &running.scene;
    let named = |id: &str| scene.request(&scene.target, "1ms").header("delay-id", id).value(id);
    scene.producer.send(named("before"));
    scene.deliveries().expect_values(&["first", "before"]);
    scene.admin.delete_topic(&scene.topic("ids"));
    scene.producer.send(named("after"));
    running.service.wait_until_unready("ids");

    running.service.restart();
    scene.deliveries().expect_values(&["first", "before", "after"]);
    running.expect_the_pending_message();
}

#[test]
fn a_log_from_a_newer_version_halts_whatever_the_flags() {
    const VERSION_BYTE: usize = 4;
    let mut run = Running::start(1);
    run.service.stop();
    let state = run.scene.topic("state");
    let frame = run.scene.kafka.collect(&[&state]).wait_for(1, PATIENCE).remove(0);
    let mut newer = frame.value.unwrap();
    newer[VERSION_BYTE] += 1;
    run.scene.producer.send(Record::to(&state).key(frame.key.unwrap()).value(newer));

    run.service.reconfigure(run.scene.service().args([ACCEPT]));
    run.service.respawn();
    run.service.wait_for_log(&["ERROR", "newer version"]);
    run.service.wait_until_unready("newer version");
}

#[test]
fn a_data_directory_from_another_cluster_is_set_aside_with_a_warning() {
    let mut run = Running::start(1);
    run.service.stop();

    let other_cluster = Cluster::builder().start();
    let mut elsewhere = Scenario::new(KDELAY, &other_cluster, 1);
    elsewhere.intake.clone_from(&run.scene.intake);
    elsewhere.admin.create_topic(&run.later, 1);
    let mut stray = elsewhere.service().data_dir(run.service.data_dir()).start();
    stray.wait_for_log(&["WARN", "another cluster", "set aside at"]);
    assert!(holds_the_pending_message(&stray.data_dir().join("set-aside")));
    elsewhere.producer.send(elsewhere.request(&run.later, "1ms").value("its own"));
    other_cluster.collect(&[&run.later]).expect_values(&["its own"]);
    stray.stop();

    run.service.restart();
    run.expect_the_pending_message();
}
