//! Runs a range of seeds, or replays one with a trace.

use std::process::ExitCode;

use kdelay_sim::{Coverage, run_seed};

const USAGE: &str = "usage: kdelay-sim SEED        replay one seed, printing all that happens
       kdelay-sim FIRST..END  run many, printing failures and what was covered";

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let parsed = match argument.split_once("..") {
        Some((first, end)) => first.parse().and_then(|first| Ok((first..end.parse()?, false))),
        None => argument.parse().map(|seed: u64| (seed..seed.saturating_add(1), true)),
    };
    let Ok((seeds, trace)) = parsed else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    if !trace {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let (mut coverage, mut passed, mut failed) = (Coverage::default(), 0, 0);
    for seed in seeds {
        match run_seed(seed, trace) {
            Ok(history) => {
                coverage.merge(&history.coverage);
                passed += 1;
            }
            Err(failure) => {
                println!("{failure}");
                failed += 1;
            }
        }
    }
    println!("{coverage}{passed} seeds passed, {failed} failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
