//! A series with a start or a count of its own, registered again and again with `keep-due`.

use fastrand::Rng;
use kdelay_sim::target::SINGLE;
use kdelay_sim::{RawRecord, START, Setup, Sim};

use crate::story::*;

type Header = (&'static str, &'static str);

const ALL: Header = ("delay-misfire", "all");
const REMEMBER: Header = ("delay-remember", "1h");

fn register(sim: &mut Sim, partition: i32, more: &[Header]) {
    let headers = [("delay-target", SINGLE), ("delay-id", "a"), ("delay-if-pending", "keep-due")];
    let job = headers
        .iter()
        .chain(more)
        .fold(RawRecord::default(), |it, (name, value)| it.with(name, value));
    sim.send_raw(partition, START + sim.elapsed(), job);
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

#[test]
fn it_fires_however_often_it_is_registered() {
    for (first, partitions, most_late) in [(0, 1, 300), (1, 1, 5_500), (0, 3, 5_500)] {
        let (mut sim, mut rng) = (cluster(3), Rng::with_seed(1));
        let more = [("delay-for", "6s"), ("delay-every", "6s")];
        register(&mut sim, first, &more);
        while sim.elapsed() < 17_900 {
            sim.run_for(5);
            register(&mut sim, rng.i32(0..partitions), &more);
        }
        assert_eq!(due_times(&sim), [6_100, 12_100], "from {first}, then {partitions} partitions");
        let late = sim.history().outputs.iter().map(|it| (it.at - START) % 6_000 - 100).max();
        assert!(late < Some(most_late), "{late:?} from {first}, then {partitions} partitions");
    }
}
