//! The three runbooks: a move, a backup and a rescue.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;

use kdelay_testkit::rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use kdelay_testkit::{
    Cluster, PATIENCE, Process, Producer, Record, Scenario, eventually, scratch_dir,
    wait_until_shared,
};

use crate::cli_support::{BINARY, Run, column, hang_up, kdelay};
use crate::{PENDING, ask, cancel, on_kafka, scenario};

/// The same names on a second cluster, which is shared by these tests.
fn elsewhere(old: &Scenario, partitions: i32) -> Scenario<'static> {
    static SECOND: LazyLock<Cluster> = LazyLock::new(|| Cluster::builder().start());
    let mut new = Scenario::new(BINARY, &SECOND, partitions);
    (new.intake, new.target) = (old.intake.clone(), old.target.clone());
    new.admin.create_topic(&new.target, 1);
    new
}

fn export(scene: &Scenario, to: &Path) -> String {
    fs::write(to, on_kafka(scene, "export").run().exits(0).out).unwrap();
    format!("import {}", to.display())
}

#[test]
fn a_move_to_another_cluster_loses_and_repeats_nothing() {
    const COUNT: i32 = 3_000;
    let (old, dir) = (scenario(3), scratch_dir());
    let (new, target) = (elsewhere(&old, 2), &old.target);
    let mut instances = [old.service().start(), old.service().start()];
    wait_until_shared(&instances, 3);
    let named = |id: &str, delay: &str| old.request(target, delay).header("delay-id", id).value(id);
    let once =
        named("once", "0s").header("delay-if-pending", "keep").header("delay-remember", "1h");
    let series = named("series", "0s")
        .header("delay-every", "1s")
        .header("delay-times", "12")
        .header("delay-misfire", "all");
    old.producer.send_all([
        once.clone(),
        series,
        named("cancelled", "1h").partition(0),
        named("far", "1h"),
    ]);
    // They fall due before, during and after the move.
    let spread = (0..COUNT).map(|n| {
        old.request(target, &format!("{}ms", 4 * n)).partition(n % 3).value(n.to_string())
    });
    old.producer.send_all(spread);
    ask(&instances[0], &format!("limit {target} 5000")).run().exits(0);
    let (delivered_here, delivered_there) = (old.deliveries(), new.deliveries());
    delivered_here.wait_for_count(500, PATIENCE);

    instances[0].stop();
    instances[1].kill();
    let invalid = Record::to(&old.intake).header("delay-for", "soon");
    old.producer.send_all([
        named("unread", "1s"),
        cancel(&old, target, "cancelled").partition(1),
        invalid,
    ]);
    let file = dir.path().join("export");
    fs::write(
        &file,
        on_kafka(&old, "export").run().exits(4).says("1 unread requests are invalid").out,
    )
    .unwrap();
    let import = format!("import {}", file.display());
    on_kafka(&old, &import).run().exits(1).says("from this very intake");
    let _ = new.service().start();
    on_kafka(&new, &import).run().exits(0);
    let service = new.service().start();
    on_kafka(&new, &import).run().exits(0).says("imported 0 entries");
    new.producer.send(once);

    delivered_here.catch_up(PATIENCE);
    let expected = COUNT as usize + 12 + 2;
    let all =
        [delivered_here.records(), delivered_there.exactly(expected - delivered_here.count())]
            .concat();
    let sources = BTreeSet::from_iter(all.iter().map(|it| it.header("delayed-source").unwrap()));
    let values = BTreeSet::from_iter(all.iter().map(|it| it.value_text()));
    assert_eq!((sources.len(), values.len()), (expected, COUNT as usize + 3));
    assert!(all.iter().all(|it| it.due() <= Some(it.received_millis())));
    let of_series = sources.iter().filter_map(|it| it.split_once('#'));
    assert_eq!(BTreeSet::from_iter(of_series.map(|it| it.0)).len(), 1);
    service.wait_for_metric("kdelay_dropped_total", 1);
    assert_eq!(column(&ask(&service, "ls --json").run().lines(), "id"), ["far"]);
    ask(&service, "stats").run().says("limited to 5000/s");
    new.dead_letters().exactly(1);
}

#[test]
fn a_backup_of_a_running_service_is_restored_by_an_import_that_is_killed_and_run_again() {
    const COUNT: u64 = 100_000;
    let (old, dir) = (scenario(2), scratch_dir());
    let (new, service) = (elsewhere(&old, 2), old.service().start());
    old.producer.send_all((0..COUNT).map(|n| old.request(&old.target, "1d").value(n.to_string())));
    service.wait_for_metric(PENDING, COUNT);
    let import = export(&old, &dir.path().join("backup"));

    let restored = new.service().start();
    let mut first = on_kafka(&new, &import).stdout(Stdio::null()).spawn().unwrap();
    eventually(PATIENCE, "a part to be in", || restored.metric(PENDING) > 0);
    first.kill().and_then(|()| first.wait()).unwrap();
    on_kafka(&new, &import).run().exits(0).says("were in already");
    restored.wait_for_metric(PENDING, COUNT);
    let lines = |scene| {
        BTreeSet::from_iter(
            on_kafka(scene, "export").run().exits(0).out.lines().skip(1).map(str::to_owned),
        )
    };
    assert!(lines(&old) == lines(&new));
}

#[test]
fn messages_are_rescued_from_the_data_directories_alone() {
    let (old, dir) = (scenario(2), scratch_dir());
    let new = elsewhere(&old, 1);
    let mut instances = [old.service().start(), old.service().start()];
    wait_until_shared(&instances, 2);
    let request =
        |n: i32| old.request(&old.target, "1d").partition(n % 2).header("delay-id", n.to_string());
    old.producer.send_all((0..100).map(request));
    instances.iter().for_each(|it| it.wait_for_metric(PENDING, 50));
    let dirs = instances.each_ref().map(|it| format!("--data-dir {}", it.data_dir().display()));
    let rescue = |dirs: &[String]| {
        kdelay(&format!("export --intake {} {}", old.intake, dirs.join(" "))).run()
    };
    rescue(&dirs).exits(1).says("stop that kdelay first");
    ask(&instances[0], &format!("cancel 7 -t {}", old.target)).run().exits(0);
    instances.iter_mut().for_each(|it| it.stop());

    let file = dir.path().join("rescued");
    fs::write(&file, rescue(&dirs).exits(0).says("exported 99 messages").out).unwrap();
    on_kafka(&new, &format!("import {}", file.display())).run().exits(0).says("created the topics");
    new.service().start().wait_for_metric(PENDING, 99);
}

#[test]
fn an_export_waits_for_an_open_transaction_and_leaves_no_payload_when_it_is_stopped() {
    let (scene, scratch) = (scenario(1), scratch_dir());
    scene.service().start().stop();
    let open: BaseProducer =
        scene.kafka.client_config().set("transactional.id", &scene.intake).create().unwrap();
    open.init_transactions(PATIENCE).and_then(|()| open.begin_transaction()).unwrap();
    open.send(BaseRecord::<str, str>::to(&scene.intake).payload("never committed")).unwrap();
    open.flush(PATIENCE).unwrap();
    scene.producer.send(scene.request(&scene.target, "1h").value("acknowledged"));
    let waiting = || {
        let mut command = on_kafka(&scene, "export");
        command.env("TMPDIR", scratch.path());
        let export = Process::spawn("export", command);
        eventually(PATIENCE, "its warning", || export.output().contains("open in partition 0"));
        export
    };

    let mut stopped = waiting();
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 1);
    hang_up(&stopped);
    eventually(PATIENCE, "its end", || stopped.exit_status().is_some());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);

    let export = waiting();
    open.abort_transaction(PATIENCE).unwrap();
    eventually(PATIENCE, "its end", || export.output().contains("exported 1 messages"));
}

#[test]
fn a_message_that_fitted_only_compressed_is_imported() {
    let (old, dir) = (scenario(1), scratch_dir());
    let (new, service) = (elsewhere(&old, 1), old.service().start());
    let mut config = old.kafka.client_config();
    config.set("compression.type", "gzip").set("message.max.bytes", "2000000");
    Producer::new(&config).send(old.request(&old.target, "1d").value(vec![b'x'; 1_500_000]));
    service.wait_for_metric(PENDING, 1);
    on_kafka(&new, &export(&old, &dir.path().join("large"))).run().exits(0);
    new.service().start().wait_for_metric(PENDING, 1);
}
