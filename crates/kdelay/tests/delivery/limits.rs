//! At a limit the intake pauses, loudly, while delivery goes on and nothing is lost.

use std::io::ErrorKind;

use kdelay_testkit::{
    Audit, PATIENCE, Scenario, Service, eventually, numbered_value, scratch_dir, unique_name,
};

use crate::{PENDING, scenario};

const LAG: &str = "kdelay_intake_lag_records";

/// They stay pending until the target is created.
fn send_numbered(scene: &Scenario, target: &str, numbers: std::ops::Range<u64>, length: usize) {
    let request = |number| scene.request(target, "0s").value(numbered_value(number, length));
    scene.producer.send_all(numbers.map(request));
}

fn wait_for_pause(service: &Service, cause: &str) {
    service.wait_for_log(&["WARN", "pause", cause]);
    eventually(PATIENCE, "the lag to show", || service.metric(LAG) > 0);
}

#[test]
fn the_cap_on_pending_messages_pauses_intake_until_some_are_delivered() {
    let (scene, later) = (scenario(1), unique_name("later"));
    let service = scene.service().args(["--max-pending", "100"]).start();
    send_numbered(&scene, &later, 0..1_000, 100);
    wait_for_pause(&service, "--max-pending");
    service.wait_for_metric(PENDING, 100);
    service.wait_for_metric(LAG, 900);

    scene.admin.create_topic(&later, 1);
    scene.kafka.audit(&[&later], Audit::expecting(1_000)).finish(PATIENCE).assert_clean();
    service.wait_for_metric(LAG, 0);
}

#[test]
fn too_little_free_disk_pauses_intake_while_delivery_goes_on() {
    let (scene, later) = (scenario(1), unique_name("later"));
    let mut service = scene.service().start();
    send_numbered(&scene, &later, 0..100, 100);
    service.wait_for_metric(PENDING, 100);
    service.stop();

    service.reconfigure(scene.service().args(["--min-free-disk", "1000PB"]));
    service.restart();
    send_numbered(&scene, &later, 100..200, 100);
    wait_for_pause(&service, "--min-free-disk");
    scene.admin.create_topic(&later, 1);
    let audit = scene.kafka.audit(&[&later], Audit::expecting(200));
    audit.wait_for_count(100, PATIENCE);
    service.stop();
    audit.catch_up(PATIENCE);
    assert_eq!(audit.count(), 100);

    service.reconfigure(scene.service());
    service.restart();
    audit.finish(PATIENCE).assert_clean();
}

#[test]
#[ignore = "mounts a tmpfs, so it needs `unshare` and user namespaces; run with --include-ignored"]
fn a_disk_that_fills_without_warning_pauses_intake_until_there_is_room() {
    let (scene, later, disk) = (scenario(1), unique_name("later"), scratch_dir());
    let path = disk.path().to_str().unwrap();
    let mount = r#"mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@""#;
    let mut service = (scene.service().args(["--min-free-disk", "0"]))
        .data_dir(&disk.path().join("data"))
        .launched_by("unshare", &["--map-root-user", "--mount", "sh", "-c", mount, path])
        .start();
    send_numbered(&scene, &later, 0..1_000, 1_000);
    service.wait_for_metric(PENDING, 1_000);

    // The mount exists only in the service's view of the files.
    let ballast = format!("/proc/{}/root{path}/ballast", service.pid());
    let filling = std::fs::write(&ballast, vec![1; 33 << 20]);
    assert_eq!(filling.unwrap_err().kind(), ErrorKind::StorageFull);
    send_numbered(&scene, &later, 1_000..2_000, 1_000);
    service.wait_for_log(&["No space left"]);
    send_numbered(&scene, &later, 2_000..20_000, 1_000);
    wait_for_pause(&service, "disk");

    scene.admin.create_topic(&later, 1);
    let audit = scene.kafka.audit(&[&later], Audit::expecting(20_000));
    audit.wait_for_count(1_000, PATIENCE);
    std::fs::remove_file(ballast).unwrap();
    audit.finish(PATIENCE).assert_clean();
    service.stop();
}
