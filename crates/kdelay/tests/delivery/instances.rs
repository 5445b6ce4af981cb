//! Partitions move between instances and workers, and no message is lost or repeated on the way.

use std::time::Instant;

use kdelay_testkit::rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use kdelay_testkit::{
    Audit, PATIENCE, Scenario, Service, Trickle, eventually, numbered_value, unique_name,
    wait_until_shared,
};

use crate::{OWNED, PENDING, scenario};

#[test]
fn another_instance_takes_over_after_sigterm() {
    check_takeover("SIGTERM", |_, _| {}, Service::stop, Service::restart);
}

#[test]
fn another_instance_takes_over_after_a_kill_in_mid_transaction() {
    check_takeover("kill -9", freeze_in_mid_transaction, |it| it.kill(), Service::restart);
}

#[test]
fn another_instance_takes_over_from_a_frozen_one_which_is_fenced_when_it_thaws() {
    check_takeover("a freeze", freeze_in_mid_transaction, |_| {}, |it| it.thaw());
}

/// An open transaction is the hard case: it blocks the new owner and the target's readers.
fn freeze_in_mid_transaction(scene: &Scenario, service: &mut Service) {
    eventually(PATIENCE, "a freeze to catch an open transaction", || {
        service.freeze();
        let caught = scene.admin.has_stuck_transaction(&scene.target, 0);
        if !caught {
            service.thaw();
        }
        caught
    });
}

fn check_takeover(
    fault: &str,
    prepare: fn(&Scenario, &mut Service),
    strike: fn(&mut Service),
    recover: fn(&mut Service),
) {
    const BACKLOG: u64 = 1_000;
    let (scene, later) = (scenario(4), unique_name("later"));
    let (mut victim, survivor) = (scene.service().start(), scene.service().start());
    wait_until_shared([&victim, &survivor], 4);
    scene.producer.send_all((0..BACKLOG).map(|number| {
        scene.request(&later, "0s").partition(number as i32 % 4).value(numbered_value(number, 100))
    }));
    let trickle = Trickle::start(&scene);

    prepare(&scene, &mut victim);
    let struck = Instant::now();
    strike(&mut victim);
    wait_until_shared([&survivor], 4);
    // Catching an open transaction takes a second, in which the instance is frozen already.
    println!("takeover after {fault}: {:?} after the fault was confirmed", struck.elapsed());
    trickle.flows();
    scene.admin.create_topic(&later, 1);
    let backlog = scene.kafka.audit(&[&later], Audit::expecting(BACKLOG));
    backlog.wait_for_count(BACKLOG as usize, PATIENCE);

    // The old owner comes back believing that its share of the backlog is still to be delivered.
    recover(&mut victim);
    wait_until_shared([&victim, &survivor], 4);
    trickle.flows();
    trickle.finish(&format!("through a takeover after {fault}"));
    backlog.finish(PATIENCE).assert_clean();
    [victim, survivor].iter().for_each(|instance| instance.wait_for_metric(PENDING, 0));
}

#[test]
fn several_workers_in_several_instances_share_the_load_as_they_come_and_go() {
    check_workers(&[]);
}

#[test]
fn they_do_so_under_the_consumer_protocol_too() {
    check_workers(&["--group-protocol", "consumer"]);
}

fn check_workers(flags: &[&str]) {
    let scene = scenario(6);
    let builder = scene.service().args(["--workers", "3"]).args(flags.iter().copied());
    let mut first = builder.start();
    first.wait_for_metric(OWNED, 6);
    let trickle = Trickle::start(&scene);

    let second = builder.start();
    wait_until_shared([&first, &second], 6);
    trickle.flows();
    for instance in [&first, &second] {
        eventually(PATIENCE, "each to deliver", || instance.metric("kdelay_delivered_total") > 0);
    }
    first.stop();
    wait_until_shared([&second], 6);
    trickle.flows();
    trickle.finish("while workers come and go");
}

#[test]
fn partitions_added_to_the_intake_are_picked_up_while_running() {
    let scene = scenario(1);
    let service = scene.service().start();
    let (trickle, other) = (Trickle::start(&scene), scene.new_target(|topic| topic));
    scene.admin.grow_topic(&scene.intake, 3);
    let producer = scene.kafka.producer();
    producer.send_all([1, 2].map(|partition| scene.request(&other, "1ms").partition(partition)));

    scene.kafka.collect(&[&other]).exactly(2);
    service.wait_for_metric(OWNED, 3);
    assert_eq!(scene.admin.partitions(&scene.topic("state")).unwrap().len(), 3);
    trickle.finish("while partitions are added");
}

#[test]
fn a_restore_waits_for_the_whole_log_and_holds_up_no_other_partition() {
    let (scene, later) = (scenario(2), unique_name("later"));
    let mut service = scene.service().start();
    // An open transaction hides from `read_committed` readers all that is written after it.
    let mut config = scene.kafka.client_config();
    let blocker: BaseProducer = config.set("transactional.id", &scene.target).create().unwrap();
    blocker.init_transactions(PATIENCE).unwrap();
    blocker.begin_transaction().unwrap();
    blocker.send(BaseRecord::<(), _>::to(&scene.topic("state")).partition(0).payload("")).unwrap();
    blocker.flush(PATIENCE).unwrap();
    scene.producer.send(scene.request(&later, "0s").partition(0).value("behind the block"));
    service.wait_for_metric(PENDING, 1);
    service.stop();

    std::fs::remove_dir_all(service.data_dir()).unwrap();
    service.respawn();
    scene.producer.send(scene.request(&scene.target, "1ms").partition(1).value("unhindered"));
    scene.deliveries().expect_values(&["unhindered"]);
    assert!(!service.is_ready());

    blocker.abort_transaction(PATIENCE).unwrap();
    service.wait_until_ready(PATIENCE);
    scene.admin.create_topic(&later, 1);
    scene.kafka.collect(&[&later]).expect_values(&["behind the block"]);
}
