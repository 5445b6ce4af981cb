//! Many targets share the memory and the transactions, and each gets its turn.

use kdelay_testkit::{
    Cluster, PATIENCE, Scenario, eventually, now_millis, numbered_value, scaled, seconds,
};

use crate::{KDELAY, PENDING, scenario};

#[test]
fn large_messages_behind_rate_limits_keep_no_other_target_waiting() {
    const PARTITIONS: i32 = 32;
    let scene = scenario(PARTITIONS);
    // They sort before the scenario's own target.
    let limited: Vec<_> = (0..11).map(|nth| format!("{}-limited-{nth}", scene.intake)).collect();
    limited.iter().for_each(|target| scene.admin.create_topic(target, 1));
    let limits = limited.iter().flat_map(|target| ["--rate-limit".into(), format!("{target}=0.5")]);
    let service = scene.service().args(limits).start();

    let places = (0..PARTITIONS).flat_map(|partition| [partition; 2]);
    let backlog = places.flat_map(|at| limited.iter().map(move |target| (at, target)));
    let sent = scene.producer.send_all(backlog.map(|(partition, target)| {
        scene.request(target, "0s").partition(partition).value(numbered_value(0, 100_000))
    }));
    eventually(PATIENCE, "the backlog to be read", || {
        service.metric("kdelay_scheduled_total") == sent.len() as u64
    });
    let request = scene.request(&scene.target, "1s").value(numbered_value(0, 50_000));
    scene.producer.send_all((0..PARTITIONS).map(|partition| request.clone().partition(partition)));

    scene.deliveries().wait_for_count(PARTITIONS as usize, PATIENCE);
    assert!(service.metric(PENDING) > sent.len() as u64 * 2 / 3, "they waited for the backlog");
    for target in &limited {
        scene.kafka.collect(&[target]).wait_for_count(1, PATIENCE);
    }
}

#[test]
fn thousands_of_targets_drain_many_to_a_transaction_and_a_bystander_does_not_wait() {
    let kafka = Cluster::builder().property("log.index.size.max.bytes", "1024").start();
    let scene = Scenario::new(KDELAY, &kafka, 1);
    let crowd: Vec<_> = (0..scaled(1_000, 10_000)).map(|nth| format!("crowd-{nth}")).collect();
    scene.admin.create_many(&crowd, &[]);
    let service = scene.service().start();
    let bystander = scene.deliveries();

    let due = now_millis() + 5_000;
    scene.producer.send_all(crowd.iter().map(|target| scene.request_until(target, due)));
    scene.producer.send(scene.request_until(&scene.target, due + 1));
    eventually(seconds(120), "the crowd to be delivered", || {
        service.metric("kdelay_delivered_total") == crowd.len() as u64 + 1
    });
    let (drained_in, metrics) = (now_millis() - due, service.metrics());
    let transactions = metrics.get("kdelay_transactions_total", &[]).unwrap() as usize;
    assert!(transactions < crowd.len() / 10, "{transactions} transactions");

    let sample: Vec<_> = crowd.iter().step_by(crowd.len() / 50).map(String::as_str).collect();
    let (sample, bystander) = (kafka.collect(&sample).exactly(50), &bystander.exactly(1)[0]);
    assert!(sample.iter().any(|it| it.timestamp > bystander.timestamp), "it went last");
    println!(
        "{} targets drained in {drained_in} ms and {transactions} transactions; the bystander was \
         {} ms late",
        crowd.len(),
        bystander.received_millis() - due
    );
}
