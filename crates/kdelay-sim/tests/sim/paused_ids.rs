//! Pausing one id.

use kdelay_protocol::IfPending::{Keep, KeepDue, Replace};
use kdelay_protocol::{EventKind, Misfire};
use kdelay_sim::Setup;

use crate::story::*;

#[test]
fn the_misfire_rule_decides_what_a_resumed_series_makes_up() {
    for (misfire, expected) in [
        (Misfire::All, [1_000, 2_000, 3_000, 4_000]),
        (Misfire::Once, [1_000, 2_000, 5_000, 6_000]),
        (Misfire::Skip, [1_000, 5_000, 6_000, 7_000]),
    ] {
        let mut sim = cluster(2);
        sim.send(0, every_second("job", Some(4), misfire));
        sim.send(0, schedule("other", 3_000));
        sim.run_until(1_500);
        sim.send(1, pause("job", true));
        sim.run_until(4_500);
        assert_eq!(delivered(&sim), ["job", "other"]);
        sim.send(1, pause("job", false));
        sim.settle();
        let dues = Vec::from_iter(
            due_times(&sim).into_iter().enumerate().filter(|it| it.0 != 1).map(|it| it.1),
        );
        assert_eq!(dues, expected);
    }
}

#[test]
fn a_pause_outlasts_registrations_in_any_partition_and_a_rebuild() {
    for if_pending in [Replace, KeepDue] {
        let mut sim = cluster(3);
        let job = every_second("job", Some(2), Misfire::Once).if_pending(if_pending);
        sim.send(0, job.clone());
        sim.send(0, pause("job", true));
        // Each lands just before an occurrence.
        for (nth, partition) in (1..).zip([1, 1, 2, 0, 2]) {
            sim.run_until(nth * 1_000 - 2);
            sim.send(partition, job.clone());
        }
        sim.kill_all();
        (0..3).for_each(|machine| sim.delete_directory(machine));
        sim.start_all();
        sim.run_until(9_500);
        assert_eq!(delivered(&sim), NOTHING);
        sim.send(1, pause("job", false));
        sim.settle();
        assert!(delivered(&sim).len() >= 2, "{:?}", due_times(&sim));
    }
}

#[test]
fn a_pause_outlasts_a_replacement_whichever_partition_is_read_first() {
    for turns in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut sim = cluster(3);
        let requests = [
            (0, schedule("a", 1_500)),
            (1, pause("a", true)),
            (2, schedule("a", 1_500).value("new")),
        ];
        in_an_outage(&mut sim, &requests, &turns);
        sim.run_until(5_000);
        assert_eq!(delivered(&sim), NOTHING, "{turns:?}");
        sim.send(0, pause("a", false));
        sim.settle();
        assert_eq!(delivered(&sim), ["new"]);
    }
}

#[test]
fn a_pause_ends_with_a_cancel_and_one_that_matches_nothing_is_forgotten() {
    let mut sim = cluster(2);
    for request in
        [schedule("a", 2_000).value("old"), pause("a", true), cancel("a"), pause("b", true)]
    {
        sim.send(0, request);
    }
    sim.run_for(500);
    sim.send(1, schedule("a", 2_000));
    sim.send(1, schedule("b", 2_000));
    sim.settle();
    assert_eq!((delivered(&sim), count(&sim, EventKind::Unmatched)), (vec!["a", "b"], 1));
}

#[test]
fn a_pause_ends_with_a_cancel_that_is_read_after_the_next_schedule() {
    for lag in 0..30 {
        let mut sim = cluster(3);
        sim.send(0, schedule("a", 9_000).value("old"));
        sim.send(0, pause("a", true));
        sim.run_for(500);
        sim.delay_fetches(lag as usize % 3, 2 + lag / 3 * 2, 0);
        sim.send(1, cancel("a"));
        sim.run_for(1);
        sim.send(2, schedule("a", 6_000).value("new"));
        sim.run_until(8_000);
        assert_eq!(delivered(&sim), ["new"], "{lag}");
    }
}

#[test]
fn a_keep_that_follows_a_cancel_in_an_outage_is_not_paused() {
    for (nodes, cancelled_in, kept_in) in [(1, 1, 0), (3, 1, 0), (1, 1, 2), (3, 1, 2), (3, 1, 1)] {
        let mut sim = started(Setup { nodes, partitions: 3, ..Setup::default() });
        sim.send(0, schedule("a", 9_000).value("old"));
        sim.send(0, pause("a", true));
        sim.run_for(500);
        sim.stop_all();
        sim.send(cancelled_in, cancel("a"));
        sim.run_for(2_000);
        sim.send(kept_in, schedule("a", 6_000).value("new").if_pending(Keep));
        sim.start_all();
        sim.run_until(8_000);
        assert_eq!(delivered(&sim), ["new"], "{nodes} nodes, in {cancelled_in} and {kept_in}");
    }
}
