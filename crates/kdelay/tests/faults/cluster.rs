//! The fault suite: three brokers and three instances under load, and one fault after another.

use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::{Duration, Instant};

use kdelay_testkit::{
    PATIENCE, Promises, Scenario, Service, Workload, eventually, scaled, seconds, wait_until_shared,
};

use crate::jobs::Jobs;
use crate::{KDELAY, THREE_BROKERS, take_turn};

const PARTITIONS: i32 = 6;

type Fault = fn(&Scenario, &mut [Service; 3]);

const FAULTS: [(&str, Fault); 8] = [
    ("kill -9", kill),
    ("a freeze past the session time-out", freeze),
    ("a deleted data directory", lose_the_disk),
    ("cut connections", cut_connections),
    ("a held-back EndTxn", hold_back_end_txn),
    ("a swallowed EndTxn response", swallow_end_txn_response),
    ("a killed broker", kill_a_broker),
    ("a restart of the whole cluster", restart_the_cluster),
];

#[test]
fn every_fault_in_turn_leaves_nothing_lost_repeated_early_or_delivered_though_cancelled() {
    // Each fault strikes while a burst of requests comes in and falls due.
    let (burst, length) = scaled((5_000, seconds(3)), (125_000, seconds(30)));
    let kafka = take_turn(&THREE_BROKERS);
    let scene = Scenario::new(KDELAY, &kafka, PARTITIONS);
    let builder = scene.service_at(&kafka.proxy().bootstrap()).args(["--relay-wait", "5m"]);
    let mut instances = [(); 3].map(|()| builder.spawn());
    wait_until_shared(&instances, PARTITIONS);
    assert_eq!(scene.admin.partitions(&scene.topic("state")).unwrap()[0].replicas.len(), 3);
    let urls = instances.each_ref().map(Service::url);
    let workload = Workload::new(&scene, &urls, Promises::Current, 1);
    workload.start(100);
    let mut jobs = Jobs::new(&scene);

    for (name, fault) in FAULTS {
        let (started, before) = (Instant::now(), workload.deliveries());
        workload.burst(burst, length);
        eventually(PATIENCE, "the burst to begin", || workload.deliveries() > before + burst / 20);
        jobs.before_fault();
        fault(&scene, &mut instances);
        jobs.after_fault();
        wait_until_shared(&instances, PARTITIONS);
        workload.flows(2 * PATIENCE);
        let (took, delivered) = (started.elapsed(), workload.deliveries());
        println!("{name}: over in {took:.1?}, with {delivered} delivered");
    }

    jobs.finish();
    let report = workload.finish(3 * PATIENCE);
    println!("{report}\n{:?}", kafka.proxy().counts());
    report.assert_clean();
    for instance in &mut instances {
        instance.wait_for_metric("kdelay_pending_messages", 0);
        instance.stop();
    }
    scene.dead_letters().exactly(0);
    workload.report().assert_clean();
}

fn kill_while_it_holds_messages(instance: &mut Service) {
    eventually(PATIENCE, "pending messages", || instance.metric("kdelay_pending_messages") > 0);
    instance.kill();
    assert_eq!(instance.exit_status().and_then(|status| status.signal()), Some(9));
}

fn kill(_: &Scenario, [victim, ..]: &mut [Service; 3]) {
    kill_while_it_holds_messages(victim);
    victim.respawn();
}

fn freeze(_: &Scenario, [first, victim, third]: &mut [Service; 3]) {
    victim.freeze();
    wait_until_shared([&*first, &*third], PARTITIONS);
    victim.thaw();
}

fn lose_the_disk(_: &Scenario, [.., victim]: &mut [Service; 3]) {
    kill_while_it_holds_messages(victim);
    assert!(victim.data_dir_bytes() > 0);
    victim.restart_without_data();
}

fn cut_connections(scene: &Scenario, _: &mut [Service; 3]) {
    let proxy = scene.kafka.proxy();
    for _ in 0..4 {
        let before = proxy.counts().connections_cut;
        eventually(PATIENCE, "a connection to cut", || {
            proxy.cut_connections();
            proxy.counts().connections_cut > before
        });
        thread::sleep(Duration::from_millis(400));
    }
}

fn hold_back_end_txn(scene: &Scenario, _: &mut [Service; 3]) {
    let proxy = scene.kafka.proxy();
    let before = proxy.counts();
    eventually(PATIENCE, "an EndTxn to arrive within the next transaction", || {
        crate::end_txn::hold_one(proxy);
        proxy.counts().released_mid_transaction > before.released_mid_transaction
    });
}

fn swallow_end_txn_response(scene: &Scenario, _: &mut [Service; 3]) {
    let proxy = scene.kafka.proxy();
    let before = proxy.counts().responses_swallowed;
    proxy.swallow_end_txn_responses(3);
    eventually(PATIENCE, "three responses", || proxy.counts().responses_swallowed == before + 3);
}

fn kill_a_broker(scene: &Scenario, _: &mut [Service; 3]) {
    let leader = || scene.admin.partitions(&scene.topic("state"))?[0].leader;
    let victim = leader().expect("the log has a leader");
    scene.kafka.kill_broker(victim);
    eventually(PATIENCE, "a new leader", || leader().is_some_and(|new| new != victim));
    scene.kafka.start_all();
}

fn restart_the_cluster(scene: &Scenario, instances: &mut [Service; 3]) {
    scene.kafka.kill_all();
    instances.iter().for_each(|instance| drop(instance.wait_until_unready("")));
    scene.kafka.start_all();
}
