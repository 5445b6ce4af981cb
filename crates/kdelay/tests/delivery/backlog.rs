//! A backlog that does not fit in memory, with standbys.

use kdelay_testkit::{
    Audit, PATIENCE, Record, Trickle, eventually, numbered_value, wait_until_shared,
};

use crate::{OWNED, PENDING, scenario};

const COPIES: &str = "kdelay_standby_partitions";
/// With this many partitions a shard keeps the fewest messages in memory: 16,384.
const PARTITIONS: i32 = 64;
const BACKLOG: u64 = 60_000;
const MOVED: u64 = 2_000;

#[test]
fn cold_messages_are_moved_and_cancelled_by_id_after_a_standby_has_taken_over() {
    let scene = scenario(PARTITIONS);
    let later = scene.new_target(|topic| topic);
    let builder = scene.service().args(["--standby"]);
    let mut first = builder.start();
    let id = |number: u64| format!("order-{number}");
    scene.producer.send_all((0..BACKLOG).map(|number| {
        let request = scene.request(&later, "30d").partition(0).header("delay-id", id(number));
        request.value(numbered_value(number, 100))
    }));
    first.wait_for_metric(PENDING, BACKLOG);
    eventually(PATIENCE, "most to turn cold", || {
        first.metric("kdelay_cold_messages") > BACKLOG / 2
    });

    let trickle = Trickle::start(&scene);
    let second = builder.start();
    wait_until_shared([&first, &second], PARTITIONS);
    let log = second.output();
    let [warm, assigned] = ["the standby copies are current", "partitions assigned"]
        .map(|words| log.find(words).unwrap_or_else(|| panic!("no {words:?} in {log}")));
    assert!(warm < assigned, "{log}");
    for instance in [&first, &second] {
        instance.wait_for_metric(COPIES, PARTITIONS as u64 - instance.metric(OWNED));
    }
    first.stop();
    wait_until_shared([&second], PARTITIONS);
    trickle.flows();
    trickle.finish("while a standby joins and takes over");
    second.wait_for_metric(COPIES, 0);

    scene.producer.send_all((0..BACKLOG - 1).map(|number| {
        let request = Record::to(&scene.intake).partition((number >= MOVED).into());
        let request = request.header("delay-target", &later).header("delay-id", id(number));
        match number < MOVED {
            true => request.header("delay-op", "reschedule").header("delay-for", "1s"),
            false => request.header("delay-op", "cancel"),
        }
    }));
    let moved = scene.kafka.audit(&[&later], Audit::expecting(MOVED));
    second.wait_for_metric(PENDING, 1);
    moved.finish(PATIENCE).assert_clean();
}
