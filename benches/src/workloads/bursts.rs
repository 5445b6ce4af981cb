//! kdelay's drains under special conditions: beside a trickle, on many partitions, from cold files.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};

use super::Bench;
use super::common::{Load, cpu_time};
use crate::clock::{alongside, millis, now_millis, sample_every, sleep_until};
use crate::plan::{Naming, Plan};
use crate::results::proc_number;
use crate::systems::{Kdelay, PARTITIONS, System};

const TRICKLE_RATE: u64 = 200;
/// Long enough for the trickle to be steady when the burst falls due.
const TRICKLE_LEAD_MS: u64 = 2_700;
/// kdelay reads payloads ahead of the clock, so the cache must be cold well before they are due.
const EVICTION_LEAD_MS: u64 = 2_000;

pub(super) fn burst(bench: &mut Bench) -> Result<()> {
    let (kdelay, count) =
        (Kdelay::start(bench.rig, bench.kind, PARTITIONS)?, bench.count(1_000_000));
    let other = kdelay.pipe.another_target();
    let load = Load::ahead(bench, &kdelay, count, Naming::Unnamed, 1, TRICKLE_LEAD_MS - 1_000)?;
    let due = load.plan.first_due();
    sleep_until(due - TRICKLE_LEAD_MS);

    let steady_ms = bench.span(6_000).max(3 * load.took.as_millis() as u64);
    let trickle = Plan::paced(TRICKLE_RATE, steady_ms, bench.payload_bytes);
    let (memory, arrivals) = alongside(
        |ended| sample_every(millis(20), ended, || kdelay.service.rss_bytes()),
        || kdelay.pipe.stream(&trickle, &other),
    )?;
    let drained_at = kdelay.drain(&load.plan)?.last();
    ensure!(drained_at <= trickle.steady().end, "the burst outlasted the trickle beside it");

    bench.record("drain", "ms", (drained_at - due) as f64);
    bench.record_lateness("of the trickle", &arrivals.lateness(due..drained_at)?);
    bench.record("resident before", "MB", memory[0] as f64 / 1e6);
    bench.record("resident at most", "MB", memory.into_iter().max().unwrap_or(0) as f64 / 1e6);
    Ok(())
}

pub(super) fn partitions(bench: &mut Bench) -> Result<()> {
    for partitions in [PARTITIONS, 128] {
        let (kdelay, count) =
            (Kdelay::start(bench.rig, bench.kind, partitions)?, bench.count(1_000_000));
        let load = Load::ahead(bench, &kdelay, count, Naming::Unnamed, 1, 0)?;
        let drain = load.drain_time(&kdelay.drain(&load.plan)?);
        let cpu = cpu_time(&kdelay)? - load.cpu_before;
        for (name, time) in [("CPU", cpu), ("time", load.took + drain)] {
            let micros = time.as_micros() as f64 / count as f64;
            bench.record(&format!("{name} with {partitions}"), "µs a message", micros);
        }
    }
    Ok(())
}

/// Due times are random within a second, so the order on disk is not the order of delivery.
pub(super) fn cold(bench: &mut Bench) -> Result<()> {
    for case in ["warm", "cold"] {
        let (kdelay, count) =
            (Kdelay::start(bench.rig, bench.kind, PARTITIONS)?, bench.count(2_000_000));
        let spare_ms = EVICTION_LEAD_MS + bench.span(4_000);
        let load = Load::ahead(bench, &kdelay, count, Naming::Unnamed, 1_000, spare_ms)?;
        let (due, io) = (load.plan.first_due(), format!("{}/io", kdelay.service.pid()));
        let disk_reads = || proc_number(&io, "read_bytes").context("the kernel counts no reads");
        let read_before = disk_reads()?;
        if case == "cold" {
            // The first pass writes the files out, so that the second is quick.
            evict(kdelay.service.data_dir())?;
            sleep_until(due - EVICTION_LEAD_MS);
            evict(kdelay.service.data_dir())?;
            ensure!(now_millis() + 1_000 < due, "the disk was too slow to evict the files in time");
        }
        let took = load.drain_time(&kdelay.drain(&load.plan)?);
        let read = disk_reads()? - read_before;
        ensure!(case == "warm" || read > 0, "nothing was read from disk; put TMPDIR on one");
        bench.record(&format!("rate, {case}"), "/s", count as f64 / took.as_secs_f64());
        bench.record(&format!("read from disk, {case}"), "MB", read as f64 / 1e6);
    }
    Ok(())
}

/// Drops the files under `path`, and no others, from the page cache.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => file?,
    };
    // The kernel keeps dirty pages, whatever it is advised.
    file.sync_data()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}
