//! Runs a range of seeds, or replays one with a trace.

use std::ops::Range;
use std::process::ExitCode;
use std::thread;

use kdelay_sim::{Coverage, run_seed};
use parking_lot::Mutex;

const USAGE: &str = "\
usage: kdelay-sim SEED                   replay one seed, printing all that happens
       kdelay-sim FIRST..END [--jobs N]  run many, printing failures and what was covered";

struct Plan {
    seeds: Range<u64>,
    jobs: usize,
    trace: bool,
}

fn parse(arguments: &[&str]) -> Option<Plan> {
    let (seeds, jobs) = match arguments {
        [seeds] => (seeds, thread::available_parallelism().map_or(1, usize::from)),
        [seeds, "--jobs", jobs] | ["--jobs", jobs, seeds] => {
            (seeds, jobs.parse().ok().filter(|&it| it > 0)?)
        }
        _ => return None,
    };
    Some(match seeds.split_once("..") {
        Some((first, end)) => {
            Plan { seeds: first.parse().ok()?..end.parse().ok()?, jobs, trace: false }
        }
        None => {
            let seed: u64 = seeds.parse().ok()?;
            Plan { seeds: seed..seed.checked_add(1)?, jobs: 1, trace: true }
        }
    })
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some(Plan { seeds, jobs, trace }) =
        parse(&Vec::from_iter(arguments.iter().map(String::as_str)))
    else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    if !trace {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let (seeds, totals) = (Mutex::new(seeds), Mutex::new((Coverage::default(), 0_u64, 0_u64)));
    let work = || {
        for outcome in std::iter::from_fn(|| seeds.lock().next()).map(|seed| run_seed(seed, trace))
        {
            let (coverage, passed, failed) = &mut *totals.lock();
            match outcome {
                Ok(history) => {
                    coverage.merge(&history.coverage);
                    *passed += 1;
                }
                Err(failure) => {
                    println!("{failure}");
                    *failed += 1;
                }
            }
        }
    };
    thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));
    let (coverage, passed, failed) = totals.into_inner();
    if !trace {
        print!("{coverage}");
    }
    println!("{passed} seeds passed, {failed} failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
