//! A trace among 5 million events, and an export and import of those 5 million named messages.
//!
//! Invariant: the importing service comes to count exactly the messages that were exported.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kdelay_testkit::{scratch_dir, try_post};

use super::Bench;
use super::growth::await_rest;
use crate::plan::{Naming, Plan, Timing};
use crate::systems::{Kdelay, PARTITIONS, System};

const MESSAGES: u64 = 5_000_000;
/// A recent id has this share of the events after it.
const RECENT_SHARE: u64 = 50;

/// Runs a command of kdelay's, and returns the seconds that it took.
fn timed(bench: &Bench, args: &[&str], output: Stdio) -> Result<f64> {
    let program = bench.rig.kdelay_program.as_ref().context("kdelay was not built")?;
    let started = Instant::now();
    let status = Command::new(program).args(args).stdout(output).status()?;
    ensure!(status.success(), "kdelay {args:?} ended with {status}");
    Ok(started.elapsed().as_secs_f64())
}

pub(super) fn moving(bench: &mut Bench) -> Result<()> {
    let (mut old, count) =
        (Kdelay::start(bench.rig, bench.kind, PARTITIONS)?, bench.count(MESSAGES));
    let (url, recent) = (old.service.url(), count / RECENT_SHARE);
    for (id, later) in [("oldest", count - recent - 2), ("recent", recent)] {
        let body = format!(r#"{{"target": "traced", "id": "{id}", "for": "30d"}}"#);
        ensure!(try_post(&format!("{url}/api/v1/messages"), &body)?.0 == 201, "{id} was refused");
        old.take_in(&Plan::new(later, Timing::far_off(), Naming::Named, bench.payload_bytes))?;
    }
    old.await_pending(count)?;
    await_rest(&old)?;
    for id in ["recent", "oldest"] {
        let seconds = timed(bench, &["trace", id, "--url", &url], Stdio::null())?;
        bench.record(&format!("trace of the {id} id"), "s", seconds);
    }
    old.service.stop();

    let (scratch, brokers) = (scratch_dir(), bench.rig.kafka.bootstrap());
    let file = scratch.path().join("export");
    let export = ["export", "--brokers", &brokers, "--intake", old.intake()];
    let seconds = timed(bench, &export, File::create(&file)?.into())?;
    bench.record("export", "/s", count as f64 / seconds);

    let mut new = Kdelay::start(bench.rig, bench.kind, PARTITIONS)?;
    new.pipe.adopt(format!("{}.done", new.intake()));
    new.service.stop();
    let import =
        ["import", "--brokers", &brokers, "--intake", new.intake(), &file.to_string_lossy()];
    let seconds = timed(bench, &import, Stdio::null())?;
    bench.record("import", "/s", count as f64 / seconds);
    let started = Instant::now();
    new.service.restart();
    new.await_pending(count)?;
    bench.record("intake of the import", "/s", count as f64 / started.elapsed().as_secs_f64());
    Ok(())
}
