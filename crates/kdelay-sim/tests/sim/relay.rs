//! Promise 6 across partitions: a named message waits for the others, and no longer than it must.

use std::time::Duration;

use kdelay_protocol::{EventKind, Misfire};
use kdelay_sim::target::ORDERS;
use kdelay_sim::{Request, Seen, Setup, Sim};

use crate::story::*;

const FAR: u64 = 999_000_000;

fn with_relay_wait(seconds: u64) -> Sim {
    let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
    setup.config.relay_wait = Duration::from_secs(seconds);
    started(setup)
}

#[test]
fn a_request_a_second_in_time_wins_from_a_partition_that_nobody_reads() {
    let requests = [cancel("a"), reschedule("a", FAR), schedule("a", FAR)];
    for (request, at) in requests.iter().flat_map(|it| [(it, 2_000), (it, 4_000)]) {
        let mut sim = cluster(2);
        ["a", "b"].into_iter().for_each(|id| sim.send(0, schedule(id, 5_000)));
        sim.run_until(at);
        sim.delay_fetches(1, 10_000, 0);
        sim.send(1, request.clone());
        sim.run_until(16_000);
        assert_eq!(delivered(&sim), ["b"], "{request:?} at {at}");
    }
}

#[test]
fn a_cancel_wins_from_behind_a_producers_open_transaction_in_another_partition() {
    let mut sim = cluster(2);
    ["a", "b"].into_iter().for_each(|id| sim.send(0, schedule(id, 5_000)));
    sim.run_until(3_000);
    sim.begin_producer_transaction();
    sim.send(1, cancel("a"));
    sim.run_until(9_000);
    sim.settle();
    assert_eq!(delivered(&sim), ["b"]);
}

#[test]
fn each_named_message_waits_for_the_relay_wait_and_no_longer() {
    let mut sim = with_relay_wait(5);
    for due in (3_000..20_000).step_by(700) {
        sim.send(0, schedule(&due.to_string(), due));
    }
    sim.run_until(1_500);
    sim.delay_fetches(1, 60_000, 0);
    sim.send(1, unnamed("", FAR));
    sim.run_until(26_000);
    let lateness = lateness(&sim);
    assert_eq!(lateness.len(), 25);
    assert!(lateness.iter().all(|it| (5_000..5_200).contains(it)), "{lateness:?}");
}

#[test]
fn a_message_with_under_a_second_to_go_waits_for_no_other_partition() {
    let mut sim = cluster(2);
    sim.run_until(2_000);
    sim.delay_fetches(1, 60_000, 0);
    sim.send(1, unnamed("", FAR));
    sim.send(0, schedule("soon", 2_900));
    sim.run_until(2_920);
    assert_eq!(delivered(&sim), ["soon"]);
}

#[test]
fn hearing_from_the_other_partitions_makes_no_punctual_message_later() {
    let mut sim = cluster(2);
    for due in (3_000..9_000).step_by(250) {
        sim.send(0, unnamed("", due));
        sim.send(0, schedule(&due.to_string(), due));
    }
    while sim.elapsed() < 9_000 {
        let is_named = sim.elapsed().is_multiple_of(20);
        sim.send(1, if is_named { cancel("nothing") } else { unnamed("", FAR) });
        sim.run_for(7);
    }
    sim.run_for(100);
    let lateness = lateness(&sim);
    assert_eq!(lateness.len(), 48);
    assert!(lateness.iter().all(|&it| it <= 12), "{lateness:?}");
    sim.settle();
}

/// Partition 1 is at its share of the cap, with more requests behind that.
fn beside_a_full_partition() -> Sim {
    let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
    setup.config.max_pending = Some(20);
    let mut sim = started(setup);
    (0..30).for_each(|_| sim.send(1, unnamed("full", 20_000)));
    sim.run_until(500);
    assert!(sim.history().coverage.count(Seen::IntakePaused) > 0);
    sim
}

#[test]
fn a_partition_at_the_cap_passes_on_its_cancels_and_holds_up_no_other() {
    let mut sim = beside_a_full_partition();
    ["a", "b"].into_iter().for_each(|id| sim.send(0, schedule(id, 5_000)));
    sim.run_until(3_900);
    sim.send(1, cancel("a"));
    sim.send(1, unnamed("full", 20_000));
    sim.run_until(5_020);
    assert_eq!((delivered(&sim), count(&sim, EventKind::Cancelled)), (vec!["b"], 1));
    sim.settle();
    assert_eq!(delivered(&sim).len(), 32);
}

#[test]
fn a_reader_that_stops_in_a_partition_at_the_cap_is_replaced() {
    let mut setup = Setup { nodes: 1, partitions: 1, ..Setup::default() };
    setup.config.max_pending = Some(2);
    setup.config.relay_wait = std::time::Duration::from_secs(3_600);
    let mut sim = started(setup);
    ["a", "b"].into_iter().for_each(|id| sim.send(0, schedule(id, 5_000)));
    sim.run_until(2_000);
    sim.stall_readers(0, 100);
    sim.send(0, cancel("a"));
    sim.run_until(60_000);
    assert_eq!(delivered(&sim), ["b"]);
}

#[test]
fn a_series_that_is_registered_again_in_a_partition_at_the_cap_fires_each_occurrence_once() {
    let mut sim = beside_a_full_partition();
    sim.send(0, every_second("job", None, Misfire::All).value("old"));
    sim.run_until(2_500);
    sim.send(1, every_second("job", Some(3), Misfire::All).value("new"));
    sim.settle();
    let fired = delivered(&sim).into_iter().zip(due_times(&sim)).filter(|it| it.0 != "full");
    let expected = [("old", 1_000), ("old", 2_000), ("new", 3_000), ("new", 4_000), ("new", 5_000)];
    assert_eq!(fired.collect::<Vec<_>>(), expected);
}

#[test]
fn an_occurrence_outwaits_a_registration_in_a_partition_that_nobody_reads() {
    let mut sim = with_relay_wait(1);
    sim.send(0, every_second("job", None, Misfire::All));
    sim.run_until(2_900);
    sim.delay_fetches(1, 10_000, 0);
    sim.send(1, every_second("job", Some(3), Misfire::All));
    sim.run_until(14_000);
    assert_eq!(due_times(&sim), [1_000, 2_000, 3_000, 4_000, 5_000]);
}

#[test]
fn an_occurrence_fires_beside_a_partition_that_never_reaches_its_end() {
    let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
    setup.config.tuning.batch_bytes = 200;
    let mut sim = started(setup);
    let filler = || cancel("nothing");
    (0..20_000).for_each(|_| sim.send(1, filler()));
    sim.send(0, every_second("job", Some(1), Misfire::Once));
    while delivered(&sim).is_empty() {
        assert!(sim.elapsed() < 300_000, "it still waits");
        (0..50).for_each(|_| sim.send(1, filler()));
        sim.run_for(100);
    }
    assert!(lateness(&sim)[0] > 60_000);
}

#[test]
fn the_status_says_what_a_message_waits_for_and_for_how_long() {
    let series = every_second("a", Some(1), Misfire::Once);
    for (request, unread, words) in [
        (schedule("a", 3_000), 0, "its partition"),
        (schedule("a", 3_000), 1, "up to --relay-wait"),
        (series, 1, "a series"),
    ] {
        let mut sim = cluster(2);
        sim.run_until(if words == "a series" { 2_100 } else { 1_500 });
        sim.send(0, request);
        sim.run_for(100);
        sim.begin_producer_transaction();
        sim.send(unread, unnamed("", FAR));
        sim.run_until(5_000);
        let status = &sim.shard_status()[0];
        assert!((1_900..=2_000).contains(&status.held_ms), "{status:?}");
        assert!(status.held_by.is_some_and(|reason| reason.contains(words)), "{status:?}");
        sim.settle();
        assert_eq!((delivered(&sim), sim.shard_status()[0].held_by), (vec!["a"], None));
    }
}

#[test]
fn a_named_message_gets_its_turn_while_intake_keeps_pausing_and_resuming() {
    let mut setup = Setup::default();
    (setup.config.max_pending, setup.config.tuning.batch_bytes) = (Some(20), 4_000);
    let mut sim = started(setup);
    sim.send(0, schedule("a", 3_000));
    for _ in 0..10_000 {
        sim.send(0, Request { target: ORDERS, ..unnamed("", 0) });
        sim.send(0, cancel("nothing"));
    }
    sim.run_until(6_000);
    let delivered = delivered(&sim);
    assert!((1_000..9_000).contains(&delivered.len()), "{} were delivered", delivered.len());
    assert!(delivered.contains(&"a"));
}

#[test]
fn intake_resumes_although_a_named_message_waits_for_an_open_transaction() {
    let mut setup = Setup::default();
    setup.config.max_pending = Some(20);
    let mut sim = started(setup);
    sim.send(0, schedule("a", 200));
    (0..200).for_each(|_| sim.send(0, Request { target: ORDERS, ..unnamed("", 300) }));
    sim.begin_producer_transaction();
    sim.send(0, cancel("a"));
    sim.run_until(3_000);
    assert_eq!(delivered(&sim), [""; 200]);
}
