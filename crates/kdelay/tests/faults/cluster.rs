//! The fault suite: three brokers and three instances under load, and one fault after another.

use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::{Duration, Instant};

use kdelay_testkit::{
    Audit, PATIENCE, Record, Scenario, Service, eventually, numbered_value, scaled,
    wait_until_shared,
};

use crate::{KDELAY, THREE_BROKERS, take_turn};

const PARTITIONS: i32 = 6;
/// Each fault strikes while a wave of requests comes in and falls due.
const WAVE_STEPS: u64 = 100;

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
fn every_fault_in_turn_loses_nothing_repeats_nothing_and_delivers_nothing_early() {
    let (count, step) = scaled((80_000, 30), (1_000_000, 150));
    let (wave, step) = (count / FAULTS.len() as u64, Duration::from_millis(step));
    let kafka = take_turn(&THREE_BROKERS);
    let scene = Scenario::new(KDELAY, &kafka, PARTITIONS);
    let targets = [(); 2].map(|()| scene.new_target(|topic| topic.partitions(3)));
    let builder = scene.service_at(&kafka.proxy().bootstrap());
    let mut instances = [(); 3].map(|()| builder.spawn());
    wait_until_shared(&instances, PARTITIONS);
    assert_eq!(scene.admin.partitions(&scene.topic("state")).unwrap()[0].replicas.len(), 3);
    let audit = kafka.audit(&targets.each_ref().map(String::as_str), Audit::expecting(count));

    for (first, (name, fault)) in (0..).step_by(wave as usize).zip(FAULTS) {
        let (started, before) = (Instant::now(), audit.count());
        let requests = (first..first + wave).map(|number| {
            if number % (wave / WAVE_STEPS) == 0 {
                thread::sleep(step);
            }
            request(&scene, &targets, number)
        });
        thread::scope(|scope| {
            scope.spawn(|| scene.producer.send_all(requests));
            audit.wait_for_count(before + wave as usize / 20, PATIENCE);
            fault(&scene, &mut instances);
        });
        wait_until_shared(&instances, PARTITIONS);
        println!("{name}: over in {:.1?}, with {} delivered", started.elapsed(), audit.count());
    }

    let report = audit.finish(3 * PATIENCE);
    println!("{report:?}\n{:?}", kafka.proxy().counts());
    report.assert_clean();
    for instance in &mut instances {
        instance.wait_for_metric("kdelay_pending_messages", 0);
        instance.stop();
    }
    scene.dead_letters().exactly(0);
    audit.finish(PATIENCE).assert_clean();
}

/// Most are due within their wave, and a tenth stay pending into later ones. Some have names.
fn request(scene: &Scenario, targets: &[String; 2], number: u64) -> Record {
    let longest_ms = if number.is_multiple_of(10) { 15_000 } else { 2_000 };
    let delay = format!("{}ms", number * 7_919 % longest_ms);
    let request = scene.request(&targets[number as usize % 2], &delay);
    let request = request.key(number.to_string()).value(numbered_value(number, 100));
    if number.is_multiple_of(23) { request.header("delay-id", number.to_string()) } else { request }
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
