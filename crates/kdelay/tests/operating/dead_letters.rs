//! Dead letters are resent once, whoever asks and whatever dies.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use kdelay_testkit::{PATIENCE, Scenario, Service, eventually, unique_name, wait_until_shared};

use crate::cli_support::{Run, column};
use crate::{ask, cancel, scenario};

const OPEN: &str = "kdelay_open_dead_letters";

/// Two instances, and `count` letters for a target that is missing.
fn with_letters(scene: &Scenario, count: usize) -> ([Service; 2], String) {
    let (service, target) =
        (scene.service().args(["--target-grace", "100ms"]), unique_name("late"));
    let instances = [service.start(), service.start()];
    wait_until_shared(&instances, 2);
    scene.producer.send_all(
        (0..count).map(|n| scene.request(&target, "0s").header("delay-id", format!("id-{n}"))),
    );
    scene.dead_letters().wait_for_count(count, PATIENCE);
    (instances, target)
}

fn open(instances: &[Service]) -> u64 {
    instances.iter().map(|it| it.metric(OPEN)).sum()
}

#[test]
fn two_people_who_resend_together_deliver_each_letter_once_with_its_id_and_source() {
    let scene = scenario(2);
    let (instances, target) = with_letters(&scene, 2_000);
    eventually(PATIENCE, "the gauge", || open(&instances) == 2_000);
    ask(&instances[0], "dead resend --all")
        .run()
        .exits(4)
        .says("is still missing")
        .says("resent 0");
    scene.admin.create_topic(&target, 1);
    scene.producer.send(scene.request(&target, "1h").header("delay-id", "id-7"));
    let resend = |instance| ask(instance, "dead resend --all --json").run().exits(0).lines();
    let results = thread::scope(|threads| {
        let calls = [0, 1, 0, 1].map(|nth| {
            threads.spawn({
                let instance = &instances[nth];
                move || resend(instance)
            })
        });
        calls.map(|call| call.join().unwrap()).concat()
    });
    assert_eq!(column(&results, "outcome").iter().filter(|it| *it == "resent").count(), 2_000);

    let deliveries = scene.kafka.collect(&[&target]);
    let stamps = |records: Vec<kdelay_testkit::Received>, id| {
        BTreeSet::from_iter(
            records
                .iter()
                .map(|it| [id, "delayed-source"].map(|name| it.header(name).unwrap().to_owned())),
        )
    };
    assert_eq!(
        stamps(deliveries.exactly(2_000), "delayed-id"),
        stamps(scene.dead_letters().exactly(2_000), "delay-id")
    );
    ask(&instances[1], "get id-7").run().exits(0);
    eventually(PATIENCE, "the gauge", || open(&instances) == 0);
    let steps = column(&ask(&instances[1], "trace id-8 --json").run().lines(), "event");
    assert_eq!(steps, ["scheduled", "dead-lettered", "resent", "scheduled", "delivered"]);
    ask(&instances[1], "dead resend --id id-8 --again").run().exits(0).says("resent 1");
    deliveries.exactly(2_001);
}

#[test]
fn a_resend_whose_instance_dies_halfway_is_finished_by_another() {
    let scene = scenario(2);
    let (mut instances, target) = with_letters(&scene, 6_000);
    scene.admin.create_topic(&target, 1);
    let (deliveries, mut command) =
        (scene.kafka.collect(&[&target]), ask(&instances[0], "dead resend --all"));
    let first = thread::spawn(move || command.run());
    deliveries.wait_for_count(1, PATIENCE);
    instances[0].kill();
    first.join().unwrap().exits(1).says("run it again");
    ask(&instances[1], "dead resend --all").run().exits(0);
    let all = deliveries.exactly(6_000);
    assert_eq!(BTreeSet::from_iter(all.iter().map(|it| it.header("delayed-id"))).len(), 6_000);
}

#[test]
fn letters_are_searched_counted_and_discarded_and_a_cancelled_id_goes_only_by_itself() {
    let scene = scenario(2);
    let (instances, target) = with_letters(&scene, 5);
    let run = |line: &str| ask(&instances[0], line).run();
    scene.admin.create_topic(&target, 1);
    scene.producer.send(cancel(&scene, &target, "id-0"));
    run(&format!("cancel id-1 -t {target}")).exits(3);
    run("dead discard --id id-2").exits(0).says("discarded 1");
    assert_eq!(
        column(&run("dead ls --id-prefix id-2 --all-states --json").lines(), "state"),
        ["discarded"]
    );
    assert_eq!(run("dead ls --requested-from 1h --json").lines().len(), 4);

    run("dead resend --all").exits(4).says("its id was cancelled").says("resent 2, refused 2");
    let counts = &ask(&instances[1], "dead count --json").run().exits(0).lines()[0];
    assert_eq!(["open", "resent", "discarded"].map(|it| counts[it].as_u64().unwrap()), [2, 2, 1]);
    assert_eq!(
        (&counts["target"], &counts["reason"]),
        (&target.as_str().into(), &"target-missing".into())
    );
    let letter = &run("dead ls --id id-1 --json").lines()[0];
    run(&format!("dead resend 0/{}", letter["offset"])).exits(0).says("resent 1");
    run(&format!("dead resend 0/{}", letter["offset"])).exits(0).says("1 dealt with already");
    scene.kafka.collect(&[&target]).exactly(3);
}

#[test]
fn a_cancel_that_is_read_together_with_its_late_request_counts_and_an_earlier_one_does_not() {
    let scene = scenario(1);
    let mut service = scene.service().args(["--overdue-limit", "1s"]).start();
    service.stop();
    let request = |id| scene.request(&scene.target, "0s").header("delay-id", id).value(id);
    scene.producer.send_all([request("cancelled"), cancel(&scene, &scene.target, "cancelled")]);
    scene.producer.send(cancel(&scene, &scene.target, "renewed"));
    thread::sleep(Duration::from_millis(20));
    scene.producer.send(request("renewed"));
    thread::sleep(Duration::from_secs(1));
    service.restart();
    scene.dead_letters().wait_for_count(2, PATIENCE);
    ask(&service, "dead resend --all").run().exits(4).says("resent 1, refused 1");
    assert_eq!(scene.deliveries().exactly(1)[0].value_text(), "renewed");
}
