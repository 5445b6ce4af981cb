use kdelay_sim::{Coverage, run_seed};

const SEEDS: u64 = 400;

#[test]
fn every_promise_holds_through_every_fault_and_chore() {
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    for seed in 0..SEEDS {
        match run_seed(seed, false) {
            Ok(history) => coverage.merge(&history.coverage),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(coverage.missing(), [], "these never happened");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let run = || run_seed(seed, false).map_err(|failure| failure.cause);
        assert!(run() == run(), "seed {seed} ran in two ways");
    }
}
