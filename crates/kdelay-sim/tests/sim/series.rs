//! Recurring messages.

use std::collections::BTreeSet;

use kdelay_protocol::{EventKind, Misfire};

use crate::story::*;

#[test]
fn a_series_cancelled_as_it_fires_never_fires_again() {
    for partition in [0, 1] {
        let mut firings = BTreeSet::new();
        for at in 1_950..=2_050 {
            let mut sim = cluster(2);
            sim.send(0, every_second("job", None, Misfire::Once));
            sim.run_until(at);
            sim.send(partition, cancel("job"));
            sim.settle();
            assert_eq!(count(&sim, EventKind::Cancelled), 1);
            firings.insert(due_times(&sim));
        }
        assert_eq!(firings, BTreeSet::from([vec![1_000], vec![1_000, 2_000]]));
    }
}

#[test]
fn a_series_registered_again_as_it_fires_fires_each_occurrence_once() {
    for partition in [0, 1] {
        for at in 1_950..=2_050 {
            let mut sim = cluster(2);
            sim.send(0, every_second("job", None, Misfire::Once));
            sim.run_until(at);
            sim.send(partition, every_second("job", None, Misfire::Once));
            sim.run_until(3_900);
            assert_eq!(due_times(&sim), [1_000, 2_000, 3_000], "at {at} on {partition}");
        }
    }
}

#[test]
fn missed_occurrences_fire_once_all_or_not_at_all() {
    for (misfire, expected) in [
        (Misfire::Once, [1_000, 2_000, 5_000, 6_000]),
        (Misfire::All, [1_000, 2_000, 3_000, 4_000]),
        (Misfire::Skip, [1_000, 5_000, 6_000, 7_000]),
    ] {
        let mut sim = cluster(1);
        sim.send(0, every_second("job", Some(4), misfire));
        sim.run_until(1_500);
        sim.kill_all();
        sim.run_until(4_500);
        sim.settle();
        assert_eq!(due_times(&sim), expected, "{misfire:?}");
    }
}

#[test]
fn rescheduling_a_series_moves_its_next_occurrence_only() {
    let mut sim = cluster(1);
    sim.send(0, every_second("job", Some(3), Misfire::Once));
    sim.send(0, reschedule("job", 400));
    sim.settle();
    assert_eq!(due_times(&sim), [400, 2_000, 3_000]);
}

#[test]
fn the_last_occurrence_of_a_replaced_series_keeps_its_place_in_the_queue() {
    let mut sim = cluster(1);
    sim.send(0, every_second("job", None, Misfire::Once).value("old"));
    sim.send(0, unnamed("later", 1_010));
    sim.run_until(900);
    sim.freeze(0, 200);
    sim.run_until(1_000);
    sim.send(0, every_second("job", Some(1), Misfire::Once).value("new"));
    sim.settle();
    assert_eq!(delivered(&sim), ["old", "later", "new"]);
}
