//! Recurring messages.

use std::collections::BTreeSet;

use kdelay_engine::Reply;
use kdelay_protocol::{EventKind, Misfire};
use kdelay_sim::target::SINGLE;
use kdelay_sim::{RawRecord, Request, START, Setup, Sim};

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
fn registrations_on_both_sides_of_an_occurrence_during_an_outage_fire_it_once() {
    let mut sim = cluster(2);
    sim.send(0, every_second("job", None, Misfire::Once));
    sim.run_until(1_500);
    sim.kill_all();
    for (at, partition) in [(1_900, 1), (2_100, 0)] {
        sim.run_until(at);
        sim.send(partition, every_second("job", Some(1), Misfire::Once));
    }
    sim.settle();
    assert_eq!(due_times(&sim), [1_000, 2_000, 3_000]);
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

/// Registered on partition 0, and again on `partition` after each of four occurrences fell due.
fn registered_often_during_a_pause(mut sim: Sim, partition: i32) -> Sim {
    sim.set_paused(SINGLE, true);
    sim.send(0, every_second("job", None, Misfire::Once).value("first"));
    for at in [1_500, 2_500, 3_500, 4_500] {
        sim.run_until(at);
        sim.send(partition, every_second("job", Some(1), Misfire::Once).value("again"));
    }
    sim.run_until(4_800);
    sim
}

#[test]
fn registrations_during_a_pause_leave_one_occurrence_over() {
    let mut sim = registered_often_during_a_pause(cluster(1), 0);
    sim.settle();
    assert_eq!(due_times(&sim), [1_000, 5_000]);
}

#[test]
fn a_cancel_or_a_one_shot_ends_what_registrations_left_over() {
    for (request, expected) in [(cancel("job"), &NOTHING[..]), (schedule("job", 0), &["job"])] {
        for partition in [0, 1] {
            // The two payloads that the request needs are more than one batch may read.
            let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
            setup.config.tuning.batch_bytes = 50;
            let mut sim = registered_often_during_a_pause(started(setup), 0);
            sim.send(partition, request.clone());
            sim.run_for(1_000);
            sim.settle();
            assert_eq!(delivered(&sim), expected);
            assert_eq!(count(&sim, EventKind::Cancelled) + count(&sim, EventKind::Replaced), 5);
        }
    }
}

#[test]
fn a_superseded_occurrence_alone_is_watched_and_matches_a_cancel_but_no_reschedule() {
    let mut sim = registered_often_during_a_pause(cluster(2), 1);
    sim.watch(SINGLE, "job");
    sim.send(0, reschedule("job", 9_000));
    sim.run_for(500);
    assert_eq!((count(&sim, EventKind::Unmatched), count(&sim, EventKind::Rescheduled)), (1, 1));
    sim.send(0, cancel("job"));
    sim.run_for(500);
    sim.settle();
    assert_eq!((count(&sim, EventKind::Unmatched), count(&sim, EventKind::Cancelled)), (1, 3));
    assert!(sim.history().watched.contains(&Reply::Outcome(EventKind::Cancelled)));
}

#[test]
fn a_cancel_in_time_wins_after_an_outage_although_a_registration_follows() {
    let mut sim = cluster(2);
    sim.send(0, every_second("job", None, Misfire::Once).value("old"));
    sim.run_until(500);
    sim.kill_all();
    sim.send(1, cancel("job"));
    sim.run_until(3_500);
    sim.send(0, every_second("job", Some(1), Misfire::Once).value("new"));
    sim.settle();
    assert_eq!(delivered(&sim), ["new"]);
}

#[test]
fn a_series_that_wants_all_loses_none_to_a_registration_after_an_outage() {
    let mut sim = cluster(1);
    sim.send(0, every_second("job", None, Misfire::All).value("old"));
    sim.run_until(500);
    sim.kill_all();
    sim.run_until(3_500);
    sim.send(0, every_second("job", Some(1), Misfire::All).value("new"));
    sim.settle();
    assert_eq!(due_times(&sim), [1_000, 2_000, 3_000, 4_000]);
    assert_eq!(delivered(&sim), ["old", "old", "old", "new"]);
}

#[test]
fn postponing_a_series_drops_the_occurrences_in_between_unless_it_wants_all() {
    for (misfire, expected) in [
        (Misfire::All, [3_500, 2_000, 3_000]),
        (Misfire::Once, [3_500, 4_000, 5_000]),
        (Misfire::Skip, [3_500, 4_000, 5_000]),
    ] {
        let mut sim = cluster(1);
        sim.send(0, every_second("job", Some(3), misfire));
        sim.send(0, reschedule("job", 3_500));
        sim.settle();
        assert_eq!(due_times(&sim), expected, "{misfire:?}");
    }
}

#[test]
fn an_occurrence_that_is_too_late_says_so_in_readable_units() {
    let mut sim = cluster(1);
    let series = every_second("job", Some(1), Misfire::Once);
    sim.send(0, Request { max_late_ms: Some(60_000), ..series });
    sim.kill_all();
    sim.run_until(91_000);
    sim.settle();
    let detail = sim.history().outputs[0].record.header("delayed-error-detail").unwrap();
    assert!(detail.starts_with("it was 1m30s") && detail.ends_with("allows 1m"), "{detail}");
}

/// Registered at the start, and again at 2.5, 4.5 and 6.5 s while nothing runs.
fn registered_during_an_outage(partitions: [i32; 4], slow_worker: usize) -> Sim {
    let mut sim = cluster(3);
    sim.send(partitions[0], every_second("job", None, Misfire::All).value("0"));
    sim.run_until(500);
    sim.kill_all();
    for (nth, partition) in (0..).zip(partitions).skip(1) {
        sim.run_until(500 + 2_000 * nth);
        let series = every_second("job", (nth == 3).then_some(2), Misfire::All);
        sim.send(partition, series.value(nth.to_string()));
    }
    sim.start_all();
    sim.delay_fetches(slow_worker, 300, 0);
    sim
}

#[test]
fn a_series_that_wants_all_gets_each_occurrence_once_wherever_registrations_land() {
    for placing in 0..27 {
        for slow_worker in 0..3 {
            let partitions = [0, placing % 3, placing / 3 % 3, placing / 9];
            let mut sim = registered_during_an_outage(partitions, slow_worker);
            sim.run_until(10_000);
            let mut fired: Vec<_> = due_times(&sim).into_iter().zip(delivered(&sim)).collect();
            fired.sort_unstable();
            let expected = (1..=8).map(|n| (n * 1_000, ["0", "1", "2", "3"][(n as usize - 1) / 2]));
            assert_eq!(
                fired,
                expected.collect::<Vec<_>>(),
                "{partitions:?}, {slow_worker} is slow"
            );
        }
    }
}

#[test]
fn a_cancel_ends_every_superseded_occurrence_of_a_series_that_wants_all_even_after_a_restart() {
    for partition in [0, 1] {
        // Their payloads are more than one batch may read.
        let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
        setup.config.tuning.batch_bytes = 50;
        let mut sim = started(setup);
        sim.set_paused(SINGLE, true);
        for at in (500..7_000).step_by(1_000) {
            sim.run_until(at);
            sim.send(0, every_second("job", None, Misfire::All));
        }
        sim.run_for(200);
        assert_eq!(sim.shard_status()[0].pending, 7);
        sim.kill_all();
        sim.send(partition, cancel("job"));
        sim.start_all();
        sim.run_for(1_000);
        sim.settle();
        assert_eq!((delivered(&sim).len(), count(&sim, EventKind::Cancelled)), (0, 7));
    }
}

#[test]
fn registrations_that_are_stamped_before_an_occurrence_and_seen_after_it_do_not_repeat_it() {
    for misfire in [Misfire::All, Misfire::Once, Misfire::Skip] {
        let mut sim = cluster(1);
        sim.set_clock(0, 200);
        sim.send(0, every_second("job", None, misfire));
        sim.run_until(1_900);
        assert_eq!(due_times(&sim), [1_000, 2_000]);
        (0..2).for_each(|_| sim.send(0, every_second("job", None, misfire)));
        sim.run_until(3_900);
        assert_eq!(due_times(&sim), [1_000, 2_000, 3_000, 4_000], "{misfire:?}");
    }
}

#[test]
fn a_registration_that_brings_the_start_forward_loses_no_occurrence() {
    let mut sim = cluster(1);
    let job = job().with("delay-cron", "* * * * * *").with("delay-zone", "UTC");
    let job = job.with("delay-misfire", "all");
    sim.send_raw(0, START + 100, job.clone().with("delay-until", START + 3_000));
    sim.run_until(2_500);
    sim.send_raw(0, START + 500, job);
    sim.run_until(3_500);
    assert_eq!(due_times(&sim), [1_000, 2_000, 3_000]);
}

fn job() -> RawRecord {
    RawRecord::default().with("delay-target", SINGLE).with("delay-id", "job")
}

#[test]
fn a_start_that_is_registered_again_in_its_own_millisecond_fires_once() {
    for (partition, seen_at) in [(0, 1_998), (0, 2_100), (1, 1_998), (1, 2_100)] {
        let mut sim = cluster(2);
        let job = job().with("delay-every", "1h").with("delay-until", START + 2_000);
        sim.run_until(1_998);
        sim.send_raw(0, START + 1_998, job.clone());
        sim.run_until(seen_at);
        sim.send_raw(partition, START + 2_000, job);
        sim.run_until(5_000);
        assert_eq!(due_times(&sim), [2_000], "in {partition}, seen at {seen_at}");
    }
}

#[test]
fn a_series_that_wants_all_catches_up_even_when_transactions_are_slower_than_it() {
    let mut sim = started(kdelay_sim::Setup { latency_ms: 40, ..Default::default() });
    let kind =
        kdelay_sim::Kind::Series { every_ms: 100, times: None, misfire: Misfire::All, cron: false };
    sim.send(0, kdelay_sim::Request::new(kind, kdelay_sim::target::SINGLE).id("a"));
    sim.run_until(2_000);
    sim.kill_all();
    sim.run_until(60_000);
    sim.start_all();
    sim.run_until(65_000);
    let dues = due_times(&sim);
    assert!(dues.windows(2).all(|pair| pair[1] == pair[0] + 100), "{dues:?}");
    assert!(dues.last() > Some(&64_000), "{:?}", dues.last());
}
