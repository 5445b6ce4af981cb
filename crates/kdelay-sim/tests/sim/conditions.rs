//! What a repeated id does: `delay-if-pending`, `delay-max-wait` and `delay-remember`.

use std::collections::BTreeSet;

use fastrand::Rng;
use kdelay_protocol::IfPending::{Keep, KeepDue, Replace};
use kdelay_protocol::{EventKind, Misfire};
use kdelay_sim::target::SINGLE;
use kdelay_sim::{Kind, RawRecord, Request, START, Selection, Setup, Sim, When};
use kdelay_slotlog::Notice;

use crate::story::*;

fn after(value: &str, delay: u64) -> Request {
    Request::new(Kind::Once(When::For(delay)), SINGLE).id("a").value(value)
}

fn once(value: &str, delay: u64) -> Request {
    Request { remember_ms: Some(5_000), ..after(value, delay).if_pending(Keep) }
}

/// Requests for one id, none of which falls due before the last is sent.
fn drawn(rng: &mut Rng) -> Vec<Request> {
    let draw = |nth: usize| {
        let (value, due) = (nth.to_string(), 20_000 + 100 * rng.u64(..50));
        match rng.u8(..10) {
            0 => cancel("a"),
            1 => reschedule("a", due),
            2 => schedule("a", due).value(value),
            3..=5 => schedule("a", due).value(value).if_pending(Keep),
            6..=7 => schedule("a", due).value(value).if_pending(KeepDue),
            _ => Request { max_wait_ms: Some(21_000), ..schedule("a", due).value(value) },
        }
    };
    (0..5).map(draw).collect()
}

/// The value and the due time that the requests come to, when sent `gap` apart from 100 on.
fn one_by_one(requests: &[Request], gap: u64) -> Option<(String, u64)> {
    let mut pending: Option<(usize, u64, u64)> = None;
    for (nth, request) in requests.iter().enumerate() {
        let sent = 100 + gap * nth as u64;
        pending = match (request.kind, pending, request.if_pending, request.max_wait_ms) {
            (Kind::Reschedule(When::Until(due)), ..) => pending.map(|it| (it.0, due - START, it.2)),
            (Kind::Once(_), Some(_), Keep, _) => pending,
            (Kind::Once(_), Some((_, due, first)), KeepDue, _) => Some((nth, due, first)),
            (Kind::Once(When::Until(due)), _, Replace, Some(wait)) => {
                let first = pending.map_or(sent, |it| it.2);
                Some((nth, (due - START).min(first + wait), first))
            }
            (Kind::Once(When::Until(due)), ..) => Some((nth, due - START, sent)),
            _ => None,
        };
    }
    pending.map(|(nth, due, _)| (nth.to_string(), due))
}

fn outcome(sim: &mut Sim) -> Option<(String, u64)> {
    sim.settle();
    assert!(delivered(sim).len() <= 1, "{:?}", delivered(sim));
    Some((delivered(sim).first()?.to_string(), due_times(sim)[0]))
}

#[test]
fn requests_in_any_partitions_do_what_they_would_do_in_one() {
    for seed in 0..120 {
        let (mut rng, mut sim) = (Rng::with_seed(seed), cluster(3));
        let (requests, gap) = (drawn(&mut rng), [150, 1_500][seed as usize % 2]);
        for request in &requests {
            sim.send(rng.i32(0..3), request.clone());
            sim.run_for(gap);
        }
        assert_eq!(outcome(&mut sim), one_by_one(&requests, gap), "seed {seed}");
    }
}

#[test]
fn requests_that_are_read_in_another_order_still_come_to_one_message() {
    for seed in 0..200 {
        let (mut rng, mut sim) = (Rng::with_seed(seed), cluster(3));
        let (requests, mut turns) = (drawn(&mut rng), [0, 1, 2]);
        rng.shuffle(&mut turns);
        let is_keyed = seed % 4 == 0;
        let placed =
            requests.iter().map(|it| (if is_keyed { 0 } else { rng.i32(0..3) }, it.clone()));
        in_an_outage(&mut sim, &Vec::from_iter(placed), &turns);
        let (found, expected) = (outcome(&mut sim), one_by_one(&requests, 10));

        // A cancel or a plain schedule that is read late may count as if it were later.
        let is_plain = |it: &Request| it.if_pending == Replace && it.max_wait_ms.is_none();
        let last_plain =
            requests.iter().rposition(|it| is_plain(it) && !matches!(it.kind, Kind::Reschedule(_)));
        let is_moved = requests.iter().any(|it| matches!(it.kind, Kind::Reschedule(_)));
        if is_keyed
            || (!is_moved && last_plain.is_none_or(|at| at == 0 || at + 2 >= requests.len()))
        {
            assert_eq!(found, expected, "seed {seed}");
        }
        assert_eq!(found.is_some(), expected.is_some(), "seed {seed}");
        assert!(found.is_none_or(|it| it.0.parse().ok() >= last_plain), "seed {seed}");
    }
}

#[test]
fn a_ceiling_lets_a_debounced_message_fire_although_its_id_stays_busy() {
    let mut sim = cluster(3);
    for nth in 0..8 {
        let request = Request { max_wait_ms: Some(3_200), ..after(&nth.to_string(), 2_000) };
        sim.send(nth % 3, request);
        sim.run_for(if nth == 4 { 1_500 } else { 500 });
    }
    sim.settle();
    assert_eq!((delivered(&sim), due_times(&sim)), (vec!["4", "7"], vec![3_300, 6_600]));
}

#[test]
fn a_digest_keeps_its_time_under_a_stream_of_requests_in_every_partition() {
    let mut sim = cluster(3);
    for nth in 0..300 {
        sim.send(nth % 3, after(&nth.to_string(), 4_000).if_pending(KeepDue));
        sim.run_for(7);
        let announcements = sim.notices().into_iter().map(|notice| match notice {
            Notice::Requests(all) => all.len(),
            _ => 0,
        });
        assert!(announcements.sum::<usize>() < 20 + 2 * nth as usize, "answers breed answers");
    }
    sim.settle();
    assert_eq!((delivered(&sim), due_times(&sim)), (vec!["299"], vec![4_100]));
}

#[test]
fn a_request_that_is_repeated_anywhere_at_any_moment_is_sent_once_until_it_is_forgotten() {
    for gap in [0, 1, 15, 40, 700] {
        let mut sim = cluster(3);
        for partition in [0, 1, 2, 1, 0, 2] {
            sim.send(partition, once("first", 0));
            sim.run_for(gap);
        }
        sim.run_until(4_000);
        sim.kill_all();
        (0..3).for_each(|machine| sim.delete_directory(machine));
        sim.send(1, once("after a rebuild", 0));
        sim.start_all();
        sim.run_until(6_000);
        sim.send(2, once("forgotten", 0));
        sim.settle();
        assert_eq!(delivered(&sim), ["first", "forgotten"], "{gap} ms apart");
        let dropped = sim.history().events.iter().filter(|it| it.event == EventKind::Dropped);
        assert_eq!(BTreeSet::from_iter(dropped.map(|it| &it.source)).len(), 6);
    }
}

#[test]
fn a_cancel_or_a_replacement_forgets_an_id_and_a_cancel_by_tag_does_not() {
    let debounced = Request { max_wait_ms: Some(0), ..after("second", 0) };
    for (between, expected) in [
        (cancel("a"), &["first", "third"][..]),
        (after("second", 0), &["first", "second", "third"]),
        (debounced, &["first", "second", "third"]),
        (after("second", 0).if_pending(KeepDue), &["first"]),
        (cancel_tag("x"), &["first"]),
    ] {
        for partition in [0, 1] {
            let mut sim = cluster(2);
            for (partition, request) in [
                (0, once("first", 0).tag("x")),
                (partition, between.clone()),
                (1, once("third", 0)),
            ] {
                sim.send(partition, request);
                sim.run_for(1_000);
            }
            sim.settle();
            assert_eq!(delivered(&sim), expected, "{between:?}");
        }
    }
}

#[test]
fn a_request_is_not_dropped_for_a_message_whose_cancel_is_read_late() {
    for withdrawal in [cancel("a"), cancel_tag("x")] {
        for holder in [0, 1] {
            let mut sim = cluster(3);
            sim.send(holder, schedule("a", 9_000).value("old").tag("x"));
            sim.run_for(200);
            let new = schedule("a", 8_000).value("new").if_pending(Keep);
            in_an_outage(&mut sim, &[(2, withdrawal.clone()), (1, new)], &[0, 0, 5]);
            sim.settle();
            assert_eq!((delivered(&sim), due_times(&sim)), (vec!["new"], vec![8_000]));
        }
    }
}

#[test]
fn a_campaign_that_is_withdrawn_can_be_loaded_again_at_once() {
    let mut sim = cluster(2);
    sim.send(0, schedule("a", 3_000).value("old"));
    sim.run_for(200);
    sim.cancel_matching(Selection::IdPrefix("a"));
    sim.send(1, schedule("a", 4_000).value("new").if_pending(Keep));
    sim.settle();
    assert_eq!(delivered(&sim), ["new"]);
}

#[test]
fn a_series_that_is_registered_again_keeps_its_count_unless_its_timing_changes() {
    for (times, expected) in [
        (3, ["old", "new", "new"].as_slice()),
        (2, &["old", "new", "new"]),
        (4, &["old", "new", "new", "new", "new"]),
    ] {
        let mut sim = cluster(3);
        let job = |value, times| {
            every_second("job", Some(times), Misfire::Once).value(value).if_pending(KeepDue)
        };
        sim.send(0, job("old", 3));
        sim.run_until(1_300);
        sim.send(1, job("new", times));
        sim.run_until(2_300);
        sim.send(2, job("new", times));
        sim.settle();
        assert_eq!(delivered(&sim), expected, "{times} times");
        let last = sim.history().outputs.last().unwrap().record.header("delayed-source").unwrap();
        assert!(last.ends_with(&format!("#{times}")), "{last}");
    }
}

#[test]
fn a_series_that_is_registered_more_often_than_it_fires_still_runs() {
    let mut sim = started(Setup { nodes: 2, partitions: 2, ..Setup::default() });
    let headers = [("delay-target", SINGLE), ("delay-id", "job"), ("delay-if-pending", "keep-due")];
    let job =
        headers.into_iter().fold(RawRecord::default(), |it, (name, value)| it.with(name, value));
    for nth in 0..5 {
        let (every, start) = [("6s", "6000ms"), ("PT6S", "6s")][nth % 2];
        let record = job.clone().with("delay-every", every).with("delay-for", start);
        sim.send_raw(nth as i32 % 2, START + sim.elapsed(), record);
        sim.run_for(4_000);
    }
    assert_eq!(due_times(&sim), [6_100, 12_100, 18_100]);
}

#[test]
fn a_conditional_message_waits_for_a_partition_that_cannot_be_read() {
    let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
    setup.config.relay_wait = std::time::Duration::from_secs(1);
    let mut sim = started(setup);
    sim.delay_fetches(0, 4_000, 0);
    sim.send(0, once("first", 0));
    sim.run_for(10);
    sim.send(1, once("second", 0));
    sim.settle();
    assert_eq!(delivered(&sim), ["first"]);
}

#[test]
fn an_id_that_is_busier_than_the_cancel_barrier_is_quick_still_fires_on_time() {
    let debounced = Request { max_wait_ms: Some(1_000), ..after("", 1_000) };
    let series = every_second("a", None, Misfire::Once).if_pending(KeepDue);
    for request in
        [after("", 1_000).if_pending(KeepDue), after("", 1_000).if_pending(Keep), debounced, series]
    {
        for (partitions, seed) in [(1, 0)].into_iter().chain((0..8).map(|seed| (3, seed))) {
            let (mut sim, mut rng) = (cluster(3), Rng::with_seed(seed));
            while sim.elapsed() < 4_900 {
                sim.send(rng.i32(0..partitions), request.clone());
                sim.run_for(3);
            }
            let late = lateness(&sim);
            assert!(
                late.len() == 4 && late.iter().all(|&ms| ms < 300),
                "{late:?} for {request:?} in {partitions}"
            );
        }
    }
}

#[test]
fn a_message_that_is_overdue_behind_a_pause_is_taken_over() {
    let mut sim = cluster(2);
    sim.set_paused(SINGLE, true);
    for (partition, value) in [(0, "first"), (0, "second"), (1, "third")] {
        sim.send(partition, after(value, 100).if_pending(KeepDue));
        sim.run_for(1_000);
    }
    sim.settle();
    assert_eq!((delivered(&sim), due_times(&sim)), (vec!["third"], vec![200]));
}

#[test]
fn a_due_message_that_will_be_remembered_outlasts_the_requests_that_are_dropped_for_it() {
    let mut sim = cluster(1);
    sim.send(0, once("first", 0));
    sim.send(0, after("second", 50).if_pending(KeepDue));
    sim.run_for(1);
    sim.send(0, after("third", 50).if_pending(Keep));
    sim.settle();
    assert_eq!(delivered(&sim), ["first"]);
}

/// One request in partition 0, and four more `gap` apart during an outage, for each way to spread
/// them over three partitions. The value of each is its number.
fn repeated_in_an_outage(request: &Request, gap: u64) -> impl Iterator<Item = (Sim, u64)> {
    (0..81).flat_map(|order| [(order, 1), (order, 3)]).map(move |(order, nodes)| {
        let mut sim = started(Setup { nodes, partitions: 3, ..Setup::default() });
        sim.send(0, request.clone().value("0"));
        sim.run_for(500);
        sim.stop_all();
        sim.run_for(2_000);
        for nth in 1..=4 {
            sim.send(order / 3_i32.pow(nth - 1) % 3, request.clone().value(nth.to_string()));
            sim.run_for(gap);
        }
        sim.start_all();
        sim.run_for(5_000);
        (sim, order as u64)
    })
}

#[test]
fn a_series_that_is_registered_again_during_an_outage_goes_on() {
    for misfire in [Misfire::Once, Misfire::All, Misfire::Skip] {
        for gap in [300, 1_500] {
            let series = every_second("a", None, misfire).if_pending(KeepDue);
            for (mut sim, order) in repeated_in_an_outage(&series, gap) {
                let before = delivered(&sim).len();
                sim.run_for(3_000);
                assert_eq!(delivered(&sim)[before..], ["4"; 3], "{misfire:?}, {gap}, {order}");
            }
        }
    }
}

#[test]
fn the_last_value_that_is_sent_during_an_outage_is_delivered() {
    let debounced = Request { max_wait_ms: Some(1_000), ..after("", 1_000) };
    for request in [after("", 1_000).if_pending(KeepDue), debounced] {
        for gap in [100, 700, 1_500] {
            for (sim, order) in repeated_in_an_outage(&request, gap) {
                let values = delivered(&sim);
                assert!(values.contains(&"4"), "{values:?} for {request:?}, {gap}, {order}");
            }
        }
    }
}

/// Sends 40 requests to any of three partitions, whose nodes fall behind by turns. The value of
/// each is its number.
fn repeated_unevenly(seed: u64, request: impl Fn(&mut Rng, u64) -> Request) -> Sim {
    let (mut sim, mut rng) = (cluster(3), Rng::with_seed(seed));
    for nth in 1..=40 {
        sim.send(rng.i32(0..3), request(&mut rng, nth).value(nth.to_string()));
        sim.delay_fetches(rng.usize(..3), rng.u64(..300), rng.u64(..100));
        sim.run_for(rng.u64(1..150));
    }
    (0..3).for_each(|node| sim.delay_fetches(node, 0, 0));
    sim.run_until(10_500);
    sim
}

#[test]
fn a_series_that_is_registered_all_the_time_from_any_partition_goes_on_as_one() {
    let kind = Kind::Series { every_ms: 100, times: None, misfire: Misfire::Once, cron: false };
    for seed in 0..40 {
        let sim = repeated_unevenly(seed, |rng, _| {
            Request::new(kind, SINGLE).id("a").if_pending([Keep, KeepDue, KeepDue][rng.usize(..3)])
        });
        let last_second = due_times(&sim).into_iter().filter(|due| (9_000..10_000).contains(due));
        assert_eq!(last_second.count(), 10, "seed {seed}");
    }
}

#[test]
fn a_series_that_is_registered_in_every_way_from_any_partition_fires_no_occurrence_twice() {
    for (seed, misfire) in (0..40).flat_map(|seed| [(seed, Misfire::Once), (seed, Misfire::All)]) {
        let kind = Kind::Series { every_ms: 300, times: None, misfire, cron: false };
        let sim = repeated_unevenly(seed, |rng, _| {
            let mode = [Keep, KeepDue, KeepDue, Replace, Replace][rng.usize(..5)];
            Request::new(kind, SINGLE).id("a").if_pending(mode)
        });
        let mut dues = due_times(&sim);
        dues.sort_unstable();
        assert!(dues.windows(2).all(|pair| pair[0] < pair[1]), "seed {seed}: {dues:?}");
        assert_eq!(dues.iter().filter(|due| (7_000..10_000).contains(*due)).count(), 10, "{seed}");
    }
}

#[test]
fn the_last_value_of_a_digest_is_delivered_whichever_partition_is_behind() {
    for seed in 0..40 {
        let sim = repeated_unevenly(seed, |rng, nth| match rng.u8(..4) {
            0 if nth < 40 => after("", rng.u64(..300)).if_pending(Keep),
            1 => Request { max_wait_ms: Some(300), ..after("", rng.u64(..300)) },
            _ => after("", rng.u64(..300)).if_pending(KeepDue),
        });
        assert!(delivered(&sim).contains(&"40"), "seed {seed}");
    }
}

#[test]
fn a_series_that_is_remembered_begins_again_only_with_other_timing() {
    for partition in [0, 1] {
        let mut sim = cluster(2);
        let series = |times| every_second("a", Some(times), Misfire::Once).if_pending(KeepDue);
        sim.send(0, Request { remember_ms: Some(60_000), ..series(1).value("first") });
        for (times, value) in [(1, "again"), (2, "renewed")] {
            sim.run_for(3_000);
            sim.send(partition, series(times).value(value));
        }
        sim.settle();
        assert_eq!(delivered(&sim), ["first", "renewed", "renewed"]);
    }
}

#[test]
fn a_reschedule_past_the_end_of_a_series_changes_nothing() {
    for (mode, partition) in [(Replace, 0), (Replace, 1), (KeepDue, 0), (KeepDue, 1)] {
        let mut sim = cluster(2);
        let series = every_second("a", None, Misfire::Once).if_pending(mode);
        sim.send(0, Request { end: Some(START + 2_500), ..series });
        sim.run_for(100);
        sim.send(partition, reschedule("a", 2_501));
        sim.settle();
        assert_eq!((due_times(&sim), count(&sim, EventKind::Unmatched)), (vec![1_000, 2_000], 1));
    }
}

#[test]
fn an_id_that_is_remembered_is_sent_once_whichever_partition_is_behind() {
    for seed in 0..40 {
        let sim = repeated_unevenly(seed, |rng, _| {
            once("", rng.u64(..300)).if_pending(if rng.bool() { Keep } else { KeepDue })
        });
        assert_eq!(delivered(&sim).len(), 1, "seed {seed}");
    }
}

#[test]
fn a_debounce_that_is_read_late_does_not_take_the_time_of_the_message_that_it_replaces() {
    for holder in [0, 1] {
        let mut sim = cluster(2);
        sim.send(holder, after("old", 1_000));
        sim.run_for(100);
        sim.delay_fetches(0, 2_000, 0);
        sim.send(1 - holder, Request { max_wait_ms: Some(1_150), ..after("moved", 5_000) });
        sim.run_for(1_400);
        sim.send(holder, after("last", 9_000).if_pending(KeepDue));
        sim.settle();
        assert_eq!((delivered(&sim)[0], due_times(&sim)[0]), ("moved", 1_250), "in {holder}");
    }
}

#[test]
fn a_digest_in_every_partition_keeps_its_pace_on_a_slow_cluster() {
    for_seeds(20, |seed| {
        let setup = Setup { seed, nodes: 2, partitions: 4, latency_ms: 15, ..Setup::default() };
        let (mut sim, mut rng) = (started(setup), Rng::with_seed(seed));
        sim.run_until(3_000);
        while sim.elapsed() < 25_000 {
            sim.send(rng.i32(0..4), after("", 4_200).if_pending(KeepDue));
            sim.run_for(rng.u64(100..600));
        }
        let late = lateness(&sim);
        assert!(late.len() >= 4 && late.iter().all(|&ms| ms < 1_500), "{late:?}");
    });
}
