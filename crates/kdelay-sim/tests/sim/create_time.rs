//! Requests for one id on a `CreateTime` intake, from producers whose clocks disagree.

use fastrand::Rng;
use kdelay_protocol::IfPending::{Keep, KeepDue, Replace};
use kdelay_protocol::{EventKind, Misfire};
use kdelay_sim::{Kind, START, Sim};

use crate::story::*;

fn send_stamped(sim: &mut Sim, partition: i32, timestamp: u64, value: &str) {
    sim.send_stamped(partition, START + timestamp, schedule("a", 9_000).value(value));
}

#[test]
fn three_schedules_do_not_replace_one_another_in_a_circle() {
    let mut sim = cluster(2);
    send_stamped(&mut sim, 0, 90, "first");
    send_stamped(&mut sim, 0, 70, "second");
    send_stamped(&mut sim, 1, 80, "elsewhere");
    sim.run_until(12_000);
    assert_eq!(delivered(&sim), ["second"]);
}

#[test]
fn a_schedule_from_a_slow_clock_loses_though_it_comes_long_after() {
    let mut sim = cluster(2);
    send_stamped(&mut sim, 0, 100, "on time");
    sim.run_until(2_000);
    send_stamped(&mut sim, 1, 50, "slow");
    sim.run_until(12_000);
    assert_eq!(delivered(&sim), ["on time"]);
}

#[test]
fn with_the_brokers_timestamps_crossing_schedules_are_announced_once_each() {
    let mut sim = cluster(2);
    in_an_outage(&mut sim, &[(0, schedule("a", 9_000)), (1, schedule("a", 9_000))], &[1, 0]);
    sim.run_until(3_000);
    assert_eq!(sim.notices().len(), 2, "{:?}", sim.notices());
}

#[test]
fn a_clock_that_is_far_ahead_does_not_shield_the_replacement_from_a_cancel() {
    for is_down in [false, true] {
        let mut sim = cluster(2);
        if is_down {
            sim.stop_all();
        }
        let start = sim.elapsed();
        send_stamped(&mut sim, 0, 3_600_000, "fast");
        send_stamped(&mut sim, 0, start, "on time");
        sim.run_for(1_100);
        sim.send(1, cancel("a"));
        sim.run_for(3_000);
        if is_down {
            sim.start_all();
        }
        sim.run_until(12_000);
        assert_eq!(delivered(&sim), NOTHING);
    }
}

#[test]
fn a_request_with_other_timing_is_ordered_after_the_one_that_it_replaces() {
    let mut sim = cluster(2);
    sim.send_stamped(0, START + 90, every_second("a", None, Misfire::Once).if_pending(KeepDue));
    sim.send_stamped(0, START + 70, schedule("a", 9_000).if_pending(KeepDue));
    send_stamped(&mut sim, 0, 75, "last");
    send_stamped(&mut sim, 1, 80, "elsewhere");
    sim.run_until(12_000);
    assert_eq!(delivered(&sim), ["last"]);
}

#[test]
fn events_give_the_source_with_the_timestamp_as_it_was_sent() {
    for is_moved in [false, true] {
        let mut sim = cluster(1);
        send_stamped(&mut sim, 0, 90, "first");
        send_stamped(&mut sim, 0, 70, "second");
        for request in is_moved.then(|| reschedule("a", 8_000)).into_iter().chain([cancel("a")]) {
            sim.run_for(500);
            sim.send(0, request);
        }
        sim.run_for(500);
        let event = sim.history().events.last().unwrap();
        assert_eq!(event.event, EventKind::Cancelled);
        assert_eq!(event.source, format!("delay/0/1@{}", START + 70));
        let replaced = sim.history().events.iter().find(|it| it.event == EventKind::Replaced);
        assert_eq!(replaced.unwrap().by.as_ref(), Some(&event.source));
    }
}

#[test]
fn one_is_left_however_the_timestamps_cross() {
    for_seeds(200, |seed| {
        let mut rng = Rng::with_seed(seed);
        let (nodes, series_share, trouble) =
            (rng.usize(2..=4), rng.u8(..3), Trouble::drawn(&mut rng));
        let modes = [&[Replace][..], &[Replace, Replace, Keep, KeepDue]][rng.usize(..2)];
        let (mut sim, mut partitions) = (cluster(nodes), nodes);
        let (lag, gap) = ([1, 300, 1_500][rng.usize(..3)], [5, 50, 300][rng.usize(..3)]);
        // The series begins at a multiple of its interval, and the start is one.
        let series =
            Kind::Series { every_ms: 60_000, times: None, misfire: Misfire::Once, cron: false };
        let mut request = schedule("a", 60_000);
        let once = request.kind;
        let cancels = rng.u8(..4) == 0;
        sim.run_until(2_000);
        for _ in 0..rng.usize(2..12) {
            let timestamp = START + sim.elapsed() + rng.u64(..1_000) - 500;
            request.kind = if rng.u8(..2) < series_share { series } else { once };
            request = request.if_pending(modes[rng.usize(..modes.len())]);
            let next = if cancels && rng.u8(..4) == 0 { cancel("a") } else { request.clone() };
            sim.send_stamped(rng.i32(0..partitions as i32), timestamp, next);
            sim.delay_fetches(rng.usize(..nodes), rng.u64(..lag), 0);
            partitions += trouble.strike(&mut sim, &mut rng, nodes, partitions);
            sim.run_for(rng.u64(..gap));
        }
        sim.run_until(65_000);
        let dues = due_times(&sim);
        // With a cancel among them, some order of the requests may leave none.
        assert!(dues == [60_000] || (cancels && dues.is_empty()), "{dues:?}");
    });
}
