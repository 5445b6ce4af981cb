//! The seeds that every change must pass.

use std::thread;

use kdelay_sim::{Coverage, Failure, run_seed};

const SEEDS: u64 = 750;
const THREADS: u64 = 2;

fn run_share(first: u64) -> Vec<Result<Coverage, Failure>> {
    let seeds = (first..SEEDS).step_by(THREADS as usize);
    seeds.map(|seed| run_seed(seed, false).map(|history| history.coverage)).collect()
}

#[test]
fn every_promise_holds_through_every_fault() {
    let threads: Vec<_> =
        (0..THREADS).map(|first| thread::spawn(move || run_share(first))).collect();
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    for outcome in threads.into_iter().flat_map(|thread| thread.join().unwrap()) {
        match outcome {
            Ok(covered) => coverage.merge(&covered),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(coverage.missing(), [], "these never happened");
}

#[test]
fn a_seed_replays_exactly_with_or_without_its_trace() {
    for seed in 0..30 {
        let run = |trace| run_seed(seed, trace).map_err(|failure| failure.cause);
        assert!(run(false) == run(seed < 3), "seed {seed} ran in two ways");
    }
}
