//! Promises 5 and 6.

use std::collections::BTreeSet;
use std::time::Duration;

use kdelay_engine::{Events, Reply};
use kdelay_protocol::EventKind;
use kdelay_sim::target::{ORDERS, SINGLE};
use kdelay_sim::{RawRecord, Request, START, Setup};
use kdelay_slotlog::Notice;

use crate::story::*;

const ORDERINGS: [[usize; 3]; 6] =
    [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

#[test]
fn the_latest_of_schedule_replacement_and_cancel_wins_whichever_partition_is_read_first() {
    let requests =
        [schedule("a", 3_000).value("old"), schedule("a", 4_000).value("new"), cancel("a")];
    for sending in ORDERINGS {
        for reading in ORDERINGS {
            let mut sim = cluster(3);
            for (turn, worker) in (1..).zip(reading) {
                sim.delay_fetches(worker, turn * 300, 0);
            }
            for partition in sending {
                sim.send(partition as i32, requests[partition].clone());
                sim.run_for(1);
            }
            sim.settle();
            let winner: &[&str] = [&["old"][..], &["new"], &[]][sending[2]];
            assert_eq!(delivered(&sim), winner, "sent {sending:?}, read {reading:?}");
        }
    }
}

#[test]
fn a_cancel_around_the_due_time_ends_as_cancelled_or_delivered_never_both() {
    for partition in [0, 1] {
        let mut endings = BTreeSet::new();
        for at in 950..=1_050 {
            let mut sim = cluster(2);
            sim.send(0, schedule("a", 1_000));
            sim.run_until(at);
            sim.send(partition, cancel("a"));
            sim.settle();
            let cancelled = count(&sim, EventKind::Cancelled);
            assert_eq!(cancelled + delivered(&sim).len(), 1, "cancelled at {at}");
            assert!(cancelled == 1 || at >= 1_000 || partition != 0, "cancelled at {at}");
            endings.insert(cancelled);
        }
        assert_eq!(endings.len(), 2);
    }
}

#[test]
fn an_id_can_be_used_again_just_after_it_fired() {
    for partition in [0, 1] {
        let mut sim = cluster(2);
        sim.send(0, schedule("a", 1_000).value("first"));
        while delivered(&sim).is_empty() {
            sim.run_for(1);
        }
        sim.send(partition, schedule("a", 2_000).value("second"));
        sim.settle();
        assert_eq!(delivered(&sim), ["first", "second"]);
        assert_eq!(count(&sim, EventKind::Replaced), 0);
    }
}

#[test]
fn a_cancel_that_matched_nothing_is_forgotten() {
    let mut sim = cluster(2);
    sim.send(1, cancel("a"));
    sim.run_for(1);
    sim.send(0, schedule("a", 1_000));
    sim.settle();
    assert_eq!(delivered(&sim), ["a"]);
    assert_eq!(count(&sim, EventKind::Unmatched), 1);
}

#[test]
fn cancels_behind_a_long_backlog_still_win_after_an_outage() {
    let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
    setup.config.tuning.batch_bytes = 4_000;
    let mut sim = started(setup);
    ["own", "other", "kept"].into_iter().for_each(|id| sim.send(0, schedule(id, 2_000)));
    sim.run_until(500);
    sim.kill_all();
    sim.send(0, schedule("unread", 2_000));
    for (partition, backlog) in [(0, 500), (1, 3_000)] {
        (0..backlog).for_each(|_| sim.send(partition, unnamed("", 999_000_000)));
    }
    sim.run_until(1_900);
    sim.send(0, cancel("own"));
    sim.send(1, cancel("other"));
    sim.send(1, cancel("unread"));
    sim.run_until(10_000);
    sim.settle();
    assert_eq!(delivered(&sim), ["kept"]);
}

#[test]
fn a_named_message_that_waits_for_a_backlog_holds_its_queue_even_if_it_has_nowhere_to_go() {
    let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
    setup.config.tuning.batch_bytes = 500;
    setup.config.target_grace = Duration::from_secs(600);
    let mut sim = started(setup);
    sim.run_until(1_000);
    for (partition, backlog) in [(0, 1_500), (1, 4_000)] {
        (0..backlog).for_each(|_| sim.send(partition, unnamed("", 999_000_000)));
    }
    sim.send(0, Request { partition: Some(7), ..schedule("homeless", 1_000) });
    sim.send(0, unnamed("behind", 1_000));
    while delivered(&sim).is_empty() {
        sim.run_for(10);
    }
    let scheduled_at = sim.history().events[0].at.0;
    assert!(sim.history().outputs[0].at > scheduled_at + 1_000);
    assert_eq!(delivered(&sim), ["behind"]);
}

#[test]
fn a_cancel_in_a_transaction_that_is_still_open_wins_if_that_commits() {
    for (commit, expected) in [(true, &NOTHING[..]), (false, &["a"])] {
        let mut sim = cluster(1);
        sim.send(0, schedule("a", 1_000));
        sim.begin_producer_transaction();
        sim.send(0, cancel("a"));
        sim.run_until(5_000);
        sim.end_producer_transaction(commit);
        sim.settle();
        assert_eq!(delivered(&sim), expected);
    }
}

#[test]
fn a_cancel_wins_while_intake_is_paused() {
    let mut sim = cluster(1);
    sim.send(0, schedule("a", 2_000));
    sim.send(0, schedule("b", 2_000));
    sim.run_until(300);
    sim.set_disk_low(0, true);
    sim.run_until(1_900);
    sim.send(0, unnamed("waits", 0));
    sim.send(0, cancel("a"));
    sim.run_until(3_000);
    assert_eq!(delivered(&sim), ["b"]);
    sim.settle();
    assert_eq!(delivered(&sim), ["b", "waits"]);
}

#[test]
fn an_id_is_found_across_partitions_that_were_added_in_between() {
    let mut sim = cluster(1);
    ["cancelled", "moved", "replaced"].into_iter().for_each(|id| sim.send(0, schedule(id, 9_000)));
    sim.run_until(7_000);
    sim.add_partition();
    sim.send(1, cancel("cancelled"));
    sim.send(1, reschedule("moved", 10_000));
    sim.send(1, schedule("replaced", 11_000).value("replacement"));
    sim.settle();
    assert_eq!(delivered(&sim), ["moved", "replacement"]);
    assert_eq!(due_times(&sim), [10_000, 11_000]);
}

#[test]
fn an_id_is_for_one_target() {
    let mut sim = cluster(1);
    sim.send(0, schedule("a", 1_000));
    sim.send(0, Request { target: ORDERS, ..cancel("a") });
    sim.settle();
    assert_eq!(delivered(&sim), ["a"]);
}

#[test]
fn a_watcher_hears_what_became_of_the_message() {
    let mut sim = cluster(1);
    sim.send(0, schedule("a", 1_000));
    sim.run_until(500);
    for id in ["a", "b"] {
        sim.watch(SINGLE, id);
        sim.run_for(5);
    }
    sim.send(0, cancel("a"));
    sim.settle();
    let outcome = Reply::Outcome(EventKind::Cancelled);
    assert_eq!(sim.history().watched, [Reply::Watching(true), Reply::Watching(false), outcome]);
}

#[test]
fn ids_work_the_same_with_events_off() {
    let mut setup = Setup { partitions: 2, ..Setup::default() };
    setup.config.events = Events::Off;
    let mut sim = started(setup);
    let named = |id: &str| {
        let record = RawRecord { value: Some(id.into()), ..RawRecord::default() };
        record.with("delay-target", SINGLE).with("delay-id", id)
    };
    sim.send_raw(0, START, named("a").with("delay-for", "1s"));
    sim.send_raw(0, START, named("b").with("delay-for", "1s"));
    sim.run_until(500);
    sim.send_raw(1, START + 500, named("a").with("delay-op", "cancel"));
    sim.run_until(2_000);
    assert_eq!(delivered(&sim), ["b"]);
    assert_eq!(sim.history().events, []);
}

/// Logs and notices hold these bytes, so a change would orphan every pending name.
#[test]
fn the_hash_of_a_name_never_changes() {
    let mut sim = cluster(1);
    sim.send(0, Request { target: ORDERS, ..schedule("order-42", 1_000) });
    sim.run_until(200);
    let [Notice::Requests(announced)] = &sim.notices()[..] else { panic!("one notice is sent") };
    assert_eq!(
        format!("{:032x}", u128::from_be_bytes(announced[0].hash.0)),
        "6ea7470c6f8243ff21b64cb6a7d57805"
    );
}
