//! Without a broker the service is unready but alive, obeys SIGTERM, and resumes by itself.

use std::time::{Duration, Instant};

use kdelay_kafka::client::{Cluster, Connection, Stability};
use kdelay_testkit::{PATIENCE, Scenario, Trickle, eventually, seconds};

use crate::{KDELAY, ONE_BROKER, take_turn};

#[test]
fn an_outage_past_every_time_out_turns_readiness_red_and_service_resumes_by_itself() {
    let kafka = take_turn(&ONE_BROKER);
    let (scene, proxy) = (Scenario::new(KDELAY, &kafka, 2), kafka.proxy());
    let mut service = scene.service_at(&proxy.bootstrap()).start();
    let (trickle, before) = (Trickle::start(&scene), proxy.counts().connections_refused);

    let began = Instant::now();
    proxy.refuse_connections(10 * PATIENCE);
    let reason = service.wait_until_unready("");
    println!("unready after {:.1?}: {}", began.elapsed(), reason.trim());
    let length = seconds(kdelay_testkit::scaled(15, 90));
    std::thread::sleep(length.saturating_sub(began.elapsed()));
    assert!(!service.is_ready() && proxy.counts().connections_refused > before);
    assert_eq!(service.try_get("/healthz").unwrap().0, 200);

    proxy.heal();
    let healed = Instant::now();
    service.wait_until_ready(PATIENCE);
    trickle.resumes();
    println!("caught up {:.1?} after the outage", healed.elapsed());
    trickle.finish("through an outage");
    assert!(service.output().lines().count() < 200, "the log is flooded");
}

#[test]
fn sigterm_works_during_an_outage_and_loses_nothing() {
    let kafka = take_turn(&ONE_BROKER);
    let (scene, proxy) = (Scenario::new(KDELAY, &kafka, 2), kafka.proxy());
    let mut service = scene.service_at(&proxy.bootstrap()).start();
    let (trickle, before) = (Trickle::start(&scene), proxy.counts().connections_refused);

    proxy.refuse_connections(10 * PATIENCE);
    eventually(PATIENCE, "the outage to bite", || proxy.counts().connections_refused > before);
    let signalled = Instant::now();
    service.stop();
    println!("stopped {:.1?} after SIGTERM, with no broker", signalled.elapsed());

    proxy.heal();
    service.restart();
    trickle.resumes();
    trickle.finish("through an outage and a restart");
}

/// librdkafka frees such a request twice if its own time-out fires before the coordinator is back.
#[test]
fn asking_for_offsets_during_an_outage_does_not_abort_the_process_when_it_ends() {
    let kafka = take_turn(&ONE_BROKER);
    let (scene, proxy) = (Scenario::new(KDELAY, &kafka, 1), kafka.proxy());
    let connection = Connection::new(&proxy.bootstrap(), Vec::new()).unwrap();
    let cluster = Cluster::connect(&connection, PATIENCE).unwrap();
    let ask = |timeout| cluster.committed("any", &scene.target, &[0], Stability::Stable, timeout);
    assert_eq!(ask(PATIENCE).unwrap(), [None]);

    proxy.refuse_connections(PATIENCE);
    (0..10).for_each(|_| assert!(ask(Duration::from_millis(100)).unwrap_err().is_retriable()));
    proxy.heal();
    assert_eq!(ask(PATIENCE).unwrap(), [None]);
}
