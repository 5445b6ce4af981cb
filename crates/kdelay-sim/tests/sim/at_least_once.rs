//! Deliveries outside transactions: what they gain, what they may repeat, and what stays the same.

use std::collections::BTreeSet;

use kdelay_engine::{Delivery, Events};
use kdelay_protocol::{EventKind, IfPending, Misfire};
use kdelay_sim::target::{FLAKY, ORDERS};
use kdelay_sim::{Health, Request, Setup, Sim};

use crate::story::*;

fn setup(nodes: usize, partitions: usize) -> Setup {
    let mut setup = Setup { nodes, partitions, ..Setup::default() };
    (setup.config.delivery, setup.config.events) = (Delivery::AtLeastOnce, Events::All);
    setup
}

fn repeats(sim: &Sim) -> usize {
    let all = delivered(sim);
    all.len() - BTreeSet::from_iter(&all).len()
}

fn run_until_delivered(sim: &mut Sim, count: usize) {
    while sim.history().outputs.len() < count {
        assert!(sim.elapsed() < 60_000, "only {} were delivered", sim.history().outputs.len());
        sim.run_for(1);
    }
}

#[test]
fn a_delivery_waits_for_no_transaction_even_after_a_quiet_minute() {
    let mut sim = started(Setup { latency_ms: 8, ..setup(1, 1) });
    (0..200).for_each(|nth| sim.send(0, unnamed("", 60_000 + 20 * nth)));
    sim.settle();
    assert_eq!(lateness(&sim).into_iter().max(), Some(0));
}

#[test]
fn a_crash_repeats_no_more_than_a_worker_may_leave_unlogged() {
    let mut worst = 0;
    for before_the_crash in (100..2_000).step_by(130) {
        let mut setup = Setup { latency_ms: 8, ..setup(1, 2) };
        setup.config.tuning.most_unlogged = 100;
        let mut sim = started(setup);
        (0..2_000).for_each(|nth| sim.send(nth % 2, unnamed(&nth.to_string(), 2_000)));
        run_until_delivered(&mut sim, before_the_crash);
        sim.kill(0);
        sim.settle();
        assert_eq!(delivered(&sim).len() - repeats(&sim), 2_000);
        assert_eq!(count(&sim, EventKind::Delivered), 2_000);
        worst = worst.max(repeats(&sim));
    }
    assert!((50..=100).contains(&worst), "{worst}");
}

#[test]
fn a_clean_stop_repeats_nothing() {
    let mut sim = started(setup(1, 2));
    (0..500).for_each(|nth| sim.send(nth % 2, unnamed(&nth.to_string(), 1_000 + nth as u64)));
    run_until_delivered(&mut sim, 230);
    sim.stop_all();
    sim.settle();
    assert_eq!((delivered(&sim).len(), repeats(&sim)), (500, 0));
}

#[test]
fn an_owner_that_was_frozen_does_not_send_what_its_successor_has() {
    let mut sim = started(setup(2, 2));
    (0..100).for_each(|nth| sim.send(nth % 2, unnamed(&nth.to_string(), 3_000 + nth as u64)));
    sim.run_until(2_900);
    sim.freeze(0, 5_000);
    // It wakes with its messages read ahead, before it has heard from the group.
    sim.run_until(7_800);
    assert_eq!(delivered(&sim).len(), 100);
    sim.settle();
    assert_eq!(repeats(&sim), 0);
}

#[test]
fn a_request_that_follows_a_delivery_finds_it_ended_though_that_is_not_yet_logged() {
    let again = schedule("a", 2_000).value("again").if_pending(IfPending::Keep);
    for (request, expected) in
        [(cancel("a"), &["a"][..]), (reschedule("a", 2_000), &["a"]), (again, &["a", "again"])]
    {
        let mut sim = started(setup(1, 1));
        sim.send(0, schedule("a", 1_001));
        run_until_delivered(&mut sim, 1);
        assert_eq!(count(&sim, EventKind::Delivered), 0);
        sim.send(0, request);
        sim.settle();
        assert_eq!(delivered(&sim), expected);
        assert_eq!(count(&sim, EventKind::Delivered), expected.len());
        assert_eq!(count(&sim, EventKind::Cancelled), 0);
    }
}

#[test]
fn a_cancel_wins_that_has_been_read_and_is_in_no_frame_yet() {
    for request in [cancel("a"), cancel_tag("x")] {
        let mut sim = started(setup(1, 1));
        sim.send(0, schedule("a", 1_000).tag("x"));
        sim.send(0, schedule("b", 1_000));
        sim.run_until(999);
        sim.send(0, request);
        sim.settle();
        assert_eq!(delivered(&sim), ["b"]);
    }
}

#[test]
fn a_target_that_fails_has_nothing_repeated_for_the_others() {
    for health in [Health::Denied, Health::Leaderless(0), Health::Missing] {
        let mut sim = started(setup(1, 1));
        for nth in 0..200 {
            let target = [ORDERS, FLAKY][nth as usize % 2];
            sim.send(0, Request { target, ..unnamed(&nth.to_string(), 1_000 + nth / 10) });
        }
        sim.run_until(1_010);
        sim.set_flaky(health);
        sim.run_for(1_500);
        assert!(delivered(&sim).len() < 200);
        sim.settle();
        assert_eq!((delivered(&sim).len(), repeats(&sim)), (200, 0), "{health:?}");
    }
}

#[test]
fn series_catch_up_and_end_as_they_do_exactly_once() {
    let run = |delivery| {
        let mut setup = setup(1, 2);
        setup.config.delivery = delivery;
        let mut sim = started(setup);
        for (id, misfire) in
            [("all", Misfire::All), ("once", Misfire::Once), ("skip", Misfire::Skip)]
        {
            sim.send(1, every_second(id, Some(9), misfire));
        }
        sim.run_until(2_500);
        sim.stop_all();
        sim.run_until(7_400);
        sim.settle();
        let records = sim.history().outputs.iter().map(|output| output.record.clone());
        (Vec::from_iter(records), count(&sim, EventKind::Delivered))
    };
    let expected = run(Delivery::ExactlyOnce);
    assert_eq!(expected.1, 27);
    assert_eq!(run(Delivery::AtLeastOnce), expected);
}
