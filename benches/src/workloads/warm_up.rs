//! Loads whatever runs on the JVM until its compiler has little left to do.
//!
//! For its first minutes under load, a broker's compiler takes most of a core. A figure from that
//! time says more about the order of the workloads than about any system.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Bench;
use crate::clock::{alongside, now_millis};
use crate::plan::{Naming, Plan, Timing};
use crate::systems::{Kdelay, Kind, Limit, PARTITIONS, System};

/// Of one core, during a round.
const QUIET_SHARE: f64 = 0.1;
const MOST_ROUNDS: f64 = 12.0;

/// Gives the broker requests of each kind, many small transactions above all.
pub(super) fn broker(bench: &Bench) -> Result<()> {
    let (rig, span, bytes) = (bench.rig, bench.span(6_000), bench.payload_bytes);
    until_quiet(bench, rig.kafka.broker_pid(1), || {
        let limit = Limit::new(&rig.kafka, Kind::Limit)?;
        let count = bench.count(200_000);
        let plan = Plan::new(count, Timing::at(now_millis()), Naming::Unnamed, bytes);
        limit.take_in(&plan)?;
        limit.drain(&plan)?;
        let paced = || Plan::paced(1_000, span, bytes);
        let kdelay = |_: &_| {
            let stream = |_| Kdelay::start(rig, Kind::Kdelay, PARTITIONS)?.stream(&paced());
            rig.kdelay_program.as_ref().map(stream).transpose()
        };
        alongside(kdelay, || limit.stream(&paced())).map(drop)
    })
}

pub(super) fn peer(bench: &Bench, system: &dyn System) -> Result<()> {
    let (count, bytes) = (bench.count(200_000), bench.payload_bytes);
    until_quiet(bench, system.process().context("it has no process")?.pid(), || {
        for naming in [Naming::Unnamed, Naming::Named] {
            let plan = Plan::new(count, Timing::at(now_millis() + 1_000), naming, bytes);
            system.take_in(&plan)?;
            system.drain(&plan)?;
        }
        system.stream(&Plan::paced(5_000, bench.span(4_000), bytes)).map(drop)
    })
}

fn until_quiet(bench: &Bench, pid: u32, mut round: impl FnMut() -> Result<()>) -> Result<()> {
    for _ in 0..(MOST_ROUNDS * bench.scale.min(1.0)).ceil() as u32 {
        let (before, started) = (compiler_time(pid)?, Instant::now());
        round()?;
        let share = compiler_time(pid)?.saturating_sub(before).div_duration_f64(started.elapsed());
        eprintln!("    its compiler took {:.0}% of a core", 100.0 * share);
        if share < QUIET_SHARE {
            break;
        }
    }
    Ok(())
}

fn compiler_time(pid: u32) -> Result<Duration> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let nanos = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|name| name.contains("Compiler"))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    });
    Ok(Duration::from_nanos(nanos.sum()))
}
