//! Cancels by tag and by filter.

use kdelay_engine::{Events, Tuning};
use kdelay_protocol::{EventKind, IfPending, Misfire};
use kdelay_sim::target::{ORDERS, SINGLE};
use kdelay_sim::{Kind, Request, START, Selection, Setup, Sim};

use crate::story::*;

/// Its backlog is cold, and a sweep of it takes seconds.
fn slow_sweeper() -> Sim {
    let mut setup = Setup { nodes: 2, partitions: 2, standby: true, ..Setup::default() };
    let tuning =
        Tuning { memory_messages: 20, slot_messages: 50, move_bytes: 20, ..Tuning::default() };
    (setup.config.tuning, setup.config.events) = (tuning, Events::All);
    started(setup)
}

fn pending(sim: &Sim) -> u64 {
    sim.shard_status().iter().map(|shard| shard.pending).sum()
}

#[test]
fn a_cancel_by_tag_drops_what_was_requested_before_it_for_its_target() {
    for everywhere in [false, true] {
        let mut sim = cluster(2);
        sim.send(0, unnamed("unnamed", 3_000).tag("x").tag("y"));
        sim.send(1, schedule("named", 3_000).tag("y"));
        sim.send(0, every_second("series", None, Misfire::Once).tag("y"));
        sim.send(0, unnamed("other tag", 3_001).tag("x"));
        sim.send(0, Request { target: ORDERS, ..unnamed("other target", 3_100).tag("y") });
        sim.run_for(1);
        sim.send(1, Request::new(Kind::CancelTag { everywhere }, SINGLE).tag("y"));
        sim.run_for(1);
        sim.send(0, unnamed("later", 3_002).tag("y"));
        sim.settle();
        let expected = ["other tag", "later", "other target"];
        assert_eq!(delivered(&sim), expected[..3 - usize::from(everywhere)]);
    }
}

#[test]
fn a_keep_that_follows_a_cancel_by_tag_of_the_winner_in_its_own_partition_is_delivered() {
    let request = |value: &str, mode| schedule("a", 5_000).value(value).if_pending(mode);
    for turns in [[0, 1], [1, 0], [0, 0], [0, 5]] {
        let mut sim = cluster(2);
        let requests = [
            (0, request("first", IfPending::KeepDue)),
            (1, request("winner", IfPending::KeepDue).tag("x")),
            (1, cancel_tag("x")),
            (0, request("last", IfPending::Keep)),
            (1, cancel_tag("x")),
        ];
        in_an_outage(&mut sim, &requests, &turns);
        sim.settle();
        assert_eq!(delivered(&sim), ["last"], "{turns:?}");
    }
}

#[test]
fn an_unnamed_message_that_is_overdue_waits_for_its_cancel() {
    let mut sim = cluster(2);
    in_an_outage(&mut sim, &[(0, unnamed("a", 1_200).tag("x")), (1, cancel_tag("x"))], &[0, 9]);
    sim.settle();
    assert_eq!(delivered(&sim), NOTHING);
}

#[test]
fn a_cancel_stays_in_force_through_takeovers_and_rebuilds_until_its_messages_are_gone() {
    let mut sim = slow_sweeper();
    for nth in 0..600 {
        sim.send(
            nth % 2,
            unnamed("", 8_000 + 100 * nth as u64).tag(["x", "x", "y"][nth as usize % 3]),
        );
    }
    sim.run_until(1_000);
    sim.send(0, cancel_tag("x"));
    sim.run_for(300);
    sim.kill(0);
    sim.run_for(1_500);
    assert!((201..600).contains(&pending(&sim)), "{}", pending(&sim));
    sim.kill_all();
    (0..2).for_each(|machine| sim.delete_directory(machine));
    sim.settle();
    assert_eq!((delivered(&sim).len(), count(&sim, EventKind::Cancelled)), (200, 400));
}

#[test]
fn a_cancel_by_due_time_spares_a_message_that_is_moved_into_its_range_afterwards() {
    let mut sim = slow_sweeper();
    (0..600).for_each(|nth| sim.send(0, unnamed("", 3_000 + nth)));
    sim.send(0, schedule("moved in", 90_000));
    sim.send(0, schedule("moved out", 60_000));
    sim.run_until(1_000);
    sim.cancel_matching(Selection::Due(START + 50_000, START + 70_000));
    sim.run_for(100);
    assert_eq!(sim.shard_status().iter().map(|it| it.cancels).sum::<usize>(), 1);
    sim.send(0, reschedule("moved in", 60_000));
    sim.send(0, reschedule("moved out", 90_000));
    sim.settle();
    assert_eq!(delivered(&sim)[600..], ["moved in"]);
}

#[test]
fn a_flood_of_cancels_is_held_in_bounded_memory_and_each_takes_effect() {
    let mut setup = Setup::default();
    setup.config.tuning = Tuning { most_cancels: 10, batch_bytes: 2_000, ..Tuning::default() };
    let (mut sim, tags) =
        (started(setup), Vec::from_iter((0..300).map(|n| &*n.to_string().leak())));
    tags.iter().for_each(|tag| sim.send(0, unnamed(tag, 9_000).tag(tag)));
    tags[1..].iter().for_each(|tag| sim.send(0, cancel_tag(tag)));
    for _ in 0..100 {
        sim.run_for(20);
        assert!(sim.shard_status().iter().all(|shard| shard.cancels < 50));
    }
    sim.settle();
    assert_eq!(delivered(&sim), ["0"]);
}

#[test]
fn a_request_after_a_cancel_by_tag_inherits_nothing_whichever_is_read_first() {
    let series = every_second("a", Some(2), Misfire::All);
    for (old, new, expected) in [
        (schedule("a", 30_000), schedule("a", 9_000), &[9_000][..]),
        (schedule("a", 2_550), schedule("a", 9_000), &[9_000]),
        (series.clone(), series, &[2_000, 3_000]),
    ] {
        for (placed, turns) in [(0, [0, 3, 0]), (0, [3, 0, 0]), (2, [0, 3, 0]), (2, [1, 0, 2])] {
            for mode in [IfPending::KeepDue, IfPending::Keep] {
                let mut sim = cluster(3);
                sim.send(0, old.clone().value("old").tag("x").if_pending(mode));
                sim.run_until(1_500);
                let (before, new) =
                    (delivered(&sim).len(), new.clone().value("new").if_pending(mode));
                in_an_outage(&mut sim, &[(1, cancel_tag("x")), (placed, new)], &turns);
                sim.settle();
                let story = format!("{mode:?} in {placed}, {turns:?}");
                assert!(delivered(&sim)[before..].iter().all(|&it| it == "new"), "{story}");
                assert_eq!(due_times(&sim)[before..], *expected, "{story}");
            }
        }
    }
}

#[test]
fn a_request_that_has_taken_over_waits_until_the_old_holder_has_heard_a_late_cancel_by_tag() {
    let series = every_second("a", Some(4), Misfire::All);
    for (old, new) in [(schedule("a", 3_000), schedule("a", 9_000)), (series.clone(), series)] {
        let due_times_after = |cancelled_in: i32, lag_ms: u64| {
            let mut sim = cluster(3);
            sim.send(0, old.clone().value("old").tag("x").if_pending(IfPending::KeepDue));
            sim.run_until(1_500);
            let before = delivered(&sim).len();
            sim.delay_fetches(cancelled_in as usize, lag_ms, 0);
            sim.send(cancelled_in, cancel_tag("x"));
            sim.run_for(10);
            sim.send(2, new.clone().value("new").if_pending(IfPending::KeepDue));
            sim.run_until(4_200);
            sim.delay_fetches(0, 0, lag_ms);
            sim.settle();
            due_times(&sim)[before..].to_vec()
        };
        let on_time = due_times_after(1, 0);
        assert_eq!(due_times_after(1, 3_000), on_time, "in a third partition");
        assert_eq!(due_times_after(0, 3_000), on_time, "in the old holder's");
    }
}
