//! A series with a start or a count of its own, registered again and again with `keep-due`.

use fastrand::Rng;
use kdelay_sim::target::SINGLE;
use kdelay_sim::{RawRecord, START, Setup, Sim};

use crate::story::*;

type Header = (&'static str, &'static str);

const ALL: Header = ("delay-misfire", "all");
const REMEMBER: Header = ("delay-remember", "1h");
const PLAIN: Header = ("delay-if-pending", "replace");

/// Its value is the time at which it is sent.
fn register(sim: &mut Sim, partition: i32, more: &[Header]) {
    register_at(sim, partition, sim.elapsed(), more);
}

fn register_at(sim: &mut Sim, partition: i32, timestamp: u64, more: &[Header]) {
    let headers = [("delay-target", SINGLE), ("delay-id", "a"), ("delay-if-pending", "keep-due")];
    let job = RawRecord { value: Some(sim.elapsed().to_string().into()), ..RawRecord::default() };
    let job = headers.iter().chain(more).fold(job, |it, (name, value)| it.with(name, value));
    sim.send_raw(partition, START + timestamp, job);
}

fn sorted_due_times(sim: &Sim) -> Vec<u64> {
    let mut dues = due_times(sim);
    dues.sort_unstable();
    dues
}

#[test]
fn it_keeps_its_occurrences_through_an_outage() {
    let (every, start, times) = (("delay-every", "3s"), ("delay-for", "3s"), ("delay-times", "3"));
    for (more, expected) in [
        (&[every, start][..], &[3_100, 15_100, 18_100][..]),
        (&[every, start, ALL], &[3_100, 6_100, 9_100, 12_100, 15_100, 18_100]),
        (&[every, ALL], &[3_000, 6_000, 9_000, 12_000, 15_000, 18_000]),
        (&[every, ALL, times, REMEMBER], &[3_000, 6_000, 9_000]),
        (&[every, start, ALL, times, REMEMBER], &[3_100, 6_100, 9_100]),
        (&[every, times, REMEMBER], &[3_000, 15_000, 18_000]),
    ] {
        for seed in 0..60 {
            let mut rng = Rng::with_seed(seed);
            let mut sim =
                started(Setup { nodes: rng.usize(1..=3), partitions: 3, ..Setup::default() });
            register(&mut sim, 0, more);
            sim.run_until(1_200);
            sim.stop_all();
            let mut moments =
                Vec::from_iter((0..rng.usize(1..=3)).map(|_| rng.u64(20..120) * 100 + 50));
            moments.sort_unstable();
            for at in moments {
                sim.run_until(at);
                register(&mut sim, rng.i32(0..3), more);
            }
            sim.run_until(12_600);
            sim.start_all();
            sim.run_until(20_000);
            assert_eq!(sorted_due_times(&sim), expected, "seed {seed}, {more:?}");
        }
    }
}

#[test]
fn it_keeps_its_times_and_its_count_while_partitions_lag() {
    let more =
        [("delay-for", "300ms"), ("delay-every", "300ms"), ("delay-times", "12"), ALL, REMEMBER];
    for seed in 0..160 {
        let (mut sim, mut rng) = (cluster(3), Rng::with_seed(seed));
        let (most_lag, most_gap) =
            [(300, 150), (2_000, 150), (2_000, 500), (700, 500)][seed as usize % 4];
        while sim.elapsed() < 5_000 {
            register(&mut sim, rng.i32(0..3), &more);
            sim.run_for(rng.u64(1..most_gap));
            sim.delay_fetches(rng.usize(..3), rng.u64(..most_lag), rng.u64(..100));
        }
        (0..3).for_each(|node| sim.delay_fetches(node, 0, 0));
        sim.run_until(15_000);
        assert_eq!(
            sorted_due_times(&sim),
            Vec::from_iter((1..=12).map(|nth| 100 + 300 * nth)),
            "seed {seed}"
        );
    }
}

/// The due time and the number of each delivery.
fn occurrences(sim: &Sim) -> Vec<(u64, u64)> {
    let sources = sim.history().outputs.iter().filter_map(|it| it.record.header("delayed-source"));
    let numbers = sources.map(|it| it.split_once('#').unwrap().1.parse().unwrap());
    let mut all = Vec::from_iter(due_times(sim).into_iter().zip(numbers));
    all.sort_unstable();
    all
}

/// Registers for five seconds, from any partition, while the nodes fall behind or crash. Returns
/// when it did so, and whether plainly.
fn registered_unevenly(seed: u64, more: &[Header], plain_percent: u8) -> (Sim, Vec<(u64, bool)>) {
    let (mut rng, mut sent) = (Rng::with_seed(seed), Vec::new());
    let nodes = rng.usize(2..=5);
    let (mut sim, mut partitions, trouble) = (cluster(nodes), nodes, Trouble::drawn(&mut rng));
    let (most_lag, most_gap) = (rng.choice([1, 300, 2_000]), rng.choice([20, 150, 500]));
    while sim.elapsed() < 5_000 {
        let is_plain = rng.u8(..100) < plain_percent;
        sent.push((sim.elapsed(), is_plain));
        let headers = Vec::from_iter(more.iter().copied().chain(is_plain.then_some(PLAIN)));
        register(&mut sim, rng.i32(0..partitions as i32), &headers);
        sim.run_for(rng.u64(1..most_gap.unwrap()));
        sim.delay_fetches(rng.usize(..nodes), rng.u64(..most_lag.unwrap()), rng.u64(..100));
        partitions += trouble.strike(&mut sim, &mut rng, nodes, partitions);
    }
    (0..nodes).for_each(|node| sim.delay_fetches(node, 0, 0));
    sim.run_until(20_000);
    (sim, sent)
}

#[test]
fn plain_and_keep_due_registrations_that_cross_give_each_occurrence_once() {
    for_seeds(60, |seed| {
        let (is_anchored, times) = (seed % 2 == 0, [30, 30, 3][seed as usize % 3]);
        let count = ("delay-times", if times == 3 { "3" } else { "30" });
        let more = [("delay-every", "300ms"), count, ALL, REMEMBER, ("delay-for", "300ms")];
        let more = &more[..if is_anchored { 5 } else { 4 }];
        let (sim, sent) = registered_unevenly(seed, more, [5, 30][seed as usize / 2 % 2]);

        let starts = sent.iter().enumerate().filter(|(nth, it)| it.1 || *nth == 0);
        let starts = Vec::from_iter(starts.map(|(_, it)| it.0).chain([u64::MAX]));
        let expected = starts.windows(2).flat_map(|run| {
            let anchor = if is_anchored { run[0] } else { run[0] / 300 * 300 };
            (1..=times).map(move |nth| (anchor + 300 * nth, nth)).filter(|it| it.0 <= run[1])
        });
        assert_eq!(occurrences(&sim), Vec::from_iter(expected));
        let last_value = sent.last().unwrap().0.to_string();
        assert!(times == 3 || delivered(&sim).last() == Some(&&*last_value));
    });
}

#[test]
fn it_fires_as_often_as_it_says_whatever_it_misses() {
    let more = [("delay-for", "200ms"), ("delay-every", "200ms"), ("delay-times", "15"), REMEMBER];
    for_seeds(40, |seed| {
        let found = occurrences(&registered_unevenly(seed, &more, 0).0);
        assert!(found.iter().map(|it| it.1).eq(1..=15), "{found:?}");
        let is_in_step = |pair: &[(u64, u64)]| pair[0].0 < pair[1].0 && pair[0].0 % 200 == 100;
        assert!(found.windows(2).all(is_in_step), "{found:?}");
    });
}

#[test]
fn it_is_on_time_however_often_it_is_registered() {
    for (first, partitions, gap) in [(0, 1, 5), (7, 1, 5), (0, 3, 40), (7, 3, 5), (0, 8, 2)] {
        let (mut sim, mut rng) =
            (started(Setup { nodes: 3, partitions: 8, ..Setup::default() }), Rng::with_seed(1));
        let more = [("delay-for", "1s"), ("delay-every", "1s"), ("delay-times", "9")];
        register(&mut sim, first, &more);
        while sim.elapsed() < 5_900 {
            sim.run_for(gap);
            register(&mut sim, rng.i32(0..partitions), &more);
        }
        let story = format!("from {first}, then {partitions} partitions: {:?}", lateness(&sim));
        assert_eq!(due_times(&sim), [1_100, 2_100, 3_100, 4_100, 5_100], "{story}");
        assert!(lateness(&sim).iter().all(|&ms| ms < 300), "{story}");
    }
}

#[test]
fn a_few_ids_that_are_registered_thousands_of_times_a_second_are_on_time() {
    const IDS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    for mode in ["keep-due", "replace"] {
        let (mut sim, mut rng) = (cluster(3), Rng::with_seed(1));
        (0..3).for_each(|node| sim.set_disk_delay(node, Some(2)));
        while sim.elapsed() < 5_900 {
            for _ in 0..2 {
                let id = ("delay-id", rng.choice(IDS).unwrap());
                register(
                    &mut sim,
                    rng.i32(0..3),
                    &[("delay-every", "1s"), id, ("delay-if-pending", mode)],
                );
            }
            sim.run_for(1);
        }
        let late = lateness(&sim);
        assert!(late.len() == 5 * IDS.len() && late.iter().all(|&ms| ms < 350), "{mode}: {late:?}");
    }
}

#[test]
fn an_occurrence_that_an_outage_has_held_up_has_no_value_that_was_replaced_in_time() {
    for (nodes, order) in (0..27).flat_map(|order| [(1, order), (3, order)]) {
        let mut sim = started(Setup { nodes, partitions: 3, ..Setup::default() });
        let more = [("delay-for", "3s"), ("delay-every", "3s")];
        register(&mut sim, 0, &more);
        sim.run_until(500);
        sim.stop_all();
        for (nth, at) in [2_000, 3_500, 3_700].into_iter().enumerate() {
            sim.run_until(at);
            register(&mut sim, order / 3_i32.pow(nth as u32) % 3, &more);
        }
        sim.start_all();
        sim.run_until(7_000);
        assert_eq!(due_times(&sim), [3_100, 6_100], "{nodes} nodes, {order}");
        let values = delivered(&sim);
        assert!(values[0] != "100" && values[1] == "3700", "{nodes} nodes, {order}: {values:?}");
    }
}

#[test]
fn a_monthly_series_clamps_to_each_months_end_wherever_it_is_registered() {
    const DAY: u64 = 86_400_000;
    let start = ("delay-until", "2027-01-31 09:00");
    let more = [("delay-every", "1mo"), start, ("delay-zone", "Europe/Berlin"), ALL];
    // 31 January at 08:00 UTC; then 28 February; then, in summer time, 31 March and 30 April.
    let first = 1_801_382_400_000 - START;
    let expected =
        [first, first + 28 * DAY, first + 59 * DAY - 3_600_000, first + 89 * DAY - 3_600_000];
    for order in 0..27 {
        let mut sim = cluster(3);
        register(&mut sim, 0, &more);
        for (nth, day) in [70, 100, 101].into_iter().enumerate() {
            sim.run_for(1_000);
            sim.stop_all();
            sim.run_until(day * DAY);
            register(&mut sim, order / 3_i32.pow(nth as u32) % 3, &more);
        }
        sim.start_all();
        sim.run_for(5_000);
        sim.stop_all();
        sim.run_until(130 * DAY);
        sim.start_all();
        sim.run_for(5_000);
        assert_eq!(occurrences(&sim), Vec::from_iter(expected.into_iter().zip(1..)), "{order}");
    }
}

#[test]
fn an_offer_from_a_transaction_that_never_commits_is_not_accepted() {
    for (seed, after) in (0..4).flat_map(|seed| (0..40).map(move |after| (seed, after))) {
        let mut sim = started(Setup { seed, nodes: 2, partitions: 2, ..Setup::default() });
        let more = [("delay-for", "3s"), ("delay-every", "3s")];
        register(&mut sim, 0, &more);
        sim.run_until(500);
        register(&mut sim, 1, &more);
        sim.run_for(after);
        sim.kill(0);
        sim.run_for(5);
        register(&mut sim, 0, &more);
        sim.start(0);
        sim.run_until(7_000);
        assert_eq!(occurrences(&sim), [(3_100, 1), (6_100, 2)], "{seed}, {after}");
    }
}

#[test]
fn a_reply_from_a_transaction_that_never_commits_loses_no_occurrence() {
    let more = [("delay-for", "300ms"), ("delay-every", "300ms"), ("delay-times", "4"), ALL];
    for after in 0..110 {
        let mut sim = cluster(2);
        register(&mut sim, 0, &more);
        sim.run_until(300);
        sim.kill_all();
        for (partition, at) in [(0, 500), (1, 550)] {
            sim.run_until(at);
            register(&mut sim, partition, &more);
        }
        sim.start_all();
        sim.run_for(after);
        sim.kill(1);
        sim.run_until(760);
        register(&mut sim, 1, &more);
        sim.start(1);
        sim.run_until(3_000);
        assert_eq!(occurrences(&sim), [(400, 1), (700, 2), (1_000, 3), (1_300, 4)], "{after}");
    }
}

#[test]
fn a_partition_that_has_just_been_added_takes_the_series_over() {
    for (partitions, nodes) in (1..=3).flat_map(|it| [(it, 2), (it, 3), (it, 4)]) {
        let mut sim = started(Setup { nodes, partitions, ..Setup::default() });
        let more = [("delay-for", "1s"), ("delay-every", "1s")];
        register(&mut sim, 0, &more);
        sim.run_until(500);
        sim.add_partition();
        register(&mut sim, partitions as i32, &more);
        sim.run_until(3_500);
        assert_eq!(due_times(&sim), [1_100, 2_100, 3_100], "{partitions} on {nodes}");
    }
}

#[test]
fn producers_whose_clocks_differ_still_come_to_one_message() {
    for_seeds(200, |seed| {
        let mut rng = Rng::with_seed(seed);
        let partitions = rng.usize(2..=4);
        let mut sim = cluster(partitions);
        for _ in 0..rng.usize(3..10) {
            let (partition, timestamp) =
                (rng.i32(0..partitions as i32), sim.elapsed() - rng.u64(..50));
            register_at(&mut sim, partition, timestamp, &[("delay-for", "1s")]);
            sim.run_for(rng.u64(0..10));
        }
        sim.run_until(3_000);
        assert_eq!(delivered(&sim).len(), 1);
    });
}
