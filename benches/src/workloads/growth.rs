//! One kdelay whose backlog grows from 1 to 100 million, measured in the same ways at each size.
//!
//! Invariant: after each load, restart and cancel, kdelay counts exactly the messages that it should.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Bench;
use super::api::{time_lookups, time_pages};
use super::common::{Load, cpu_time};
use crate::clock::millis;
use crate::plan::{Naming, Plan, Timing};
use crate::systems::{Kdelay, PARTITIONS, System};

const MILLION: u64 = 1_000_000;
/// So that 100 million fit on a small disk.
const PAYLOAD_BYTES: usize = 32;
/// Each size, and the loads that lead up to it from the one before, in millions.
const SIZES: [(&str, &[u64]); 3] = [("1M", &[1]), ("10M", &[9]), ("100M", &[10; 9])];
const CANCEL_ONE_IN: u64 = 200;

struct Growth {
    kdelay: Kdelay,
    naming: Naming,
    loads: Vec<Plan>,
    pending: u64,
}

pub(super) fn grow(bench: &mut Bench, naming: Naming) -> Result<()> {
    let usual = std::mem::replace(&mut bench.payload_bytes, PAYLOAD_BYTES);
    let result = measure(bench, naming);
    bench.payload_bytes = usual;
    result
}

fn measure(bench: &mut Bench, naming: Naming) -> Result<()> {
    let kdelay = Kdelay::start(bench.rig, bench.kind, PARTITIONS)?;
    let mut growth = Growth { kdelay, naming, loads: Vec::new(), pending: 0 };
    // Warms the process.
    growth.drain(bench)?;
    let (mut loaded, mut restarted) = (Vec::new(), Vec::new());
    for (size, loads) in SIZES {
        let at = format!(" at {size}");
        let costs = loads.iter().map(|&count| growth.load(bench.count(count * MILLION)));
        let [rate, cpu] = costs.collect::<Result<Vec<_>>>()?[loads.len() - 1];
        bench.record(&format!("intake{at}"), "/s", rate);
        bench.record(&format!("intake CPU{at}"), "µs a message", cpu);
        let (pending, kdelay) = (growth.pending as f64, &growth.kdelay);
        loaded.push((pending, kdelay.service.rss_bytes() as f64));
        bench.record(&format!("resident{at}"), "MB", kdelay.service.rss_bytes() as f64 / 1e6);
        bench.record(&format!("peak{at}"), "MB", kdelay.service.peak_rss_bytes() as f64 / 1e6);
        let loaded_at = Instant::now();
        time_pages(bench, kdelay, &format!(" just after the load{at}"))?;
        await_rest(kdelay)?;
        bench.record(&format!("busy after the load{at}"), "s", loaded_at.elapsed().as_secs_f64());
        time_pages(bench, kdelay, &at)?;
        if naming == Naming::Named {
            time_lookups(bench, kdelay, &at, growth.loads[growth.loads.len() / 2].numbers.clone())?;
        }
        let rate = growth.drain(bench)?;
        bench.record(&format!("drain{at}"), "/s", rate);

        // Until a checkpoint has it all, so that the restart does not depend on the last load.
        thread::sleep(millis(bench.span(8_000)));
        let on_disk = growth.kdelay.service.data_dir_bytes() as f64 / growth.pending as f64;
        bench.record(&format!("data directory for each{at}"), "B", on_disk);
        let took = growth.kdelay.restart(true, growth.pending)?;
        bench.record(&format!("restart{at}"), "s", took.as_secs_f64());
        // Here the allocator holds nothing back from a load.
        thread::sleep(millis(2_000));
        let resident = growth.kdelay.service.rss_bytes() as f64;
        bench.record(&format!("resident after the restart{at}"), "MB", resident / 1e6);
        restarted.push((growth.pending as f64, resident));
    }
    let slope = (restarted[2].1 - restarted[1].1) / (restarted[2].0 - restarted[1].0);
    bench.record("memory for each further message", "B", slope);
    bench.record_memory(if naming == Naming::Named { "named" } else { "unnamed" }, loaded);
    if naming == Naming::Named {
        bench.record("cancels at 100M", "/s", growth.cancel()?);
    }
    Ok(())
}

/// After a load it still merges runs, and applies the announcements of named messages.
pub(super) fn await_rest(kdelay: &Kdelay) -> Result<()> {
    let (span, started) = (millis(1_000), Instant::now());
    loop {
        let before = cpu_time(kdelay)?;
        thread::sleep(span);
        if cpu_time(kdelay)? - before < span / 25 {
            return Ok(());
        }
        ensure!(started.elapsed() < millis(900_000), "kdelay does not come to rest");
    }
}

impl Growth {
    /// Returns the rate, and the microseconds of CPU for each message.
    fn load(&mut self, count: u64) -> Result<[f64; 2]> {
        let plan = Plan::new(count, Timing::far_off(), self.naming, PAYLOAD_BYTES);
        let (before, took) = (cpu_time(&self.kdelay)?, self.kdelay.take_in(&plan)?);
        self.pending += count;
        self.kdelay.await_pending(self.pending)?;
        let cpu = (cpu_time(&self.kdelay)? - before).as_micros() as f64;
        self.kdelay.trim()?;
        self.loads.push(plan);
        let costs = [count as f64 / took.as_secs_f64(), cpu / count as f64];
        eprintln!("    {} pending; {:.0} a second", self.pending, costs[0]);
        Ok(costs)
    }

    /// Returns the rate of a million that are due at once.
    fn drain(&mut self, bench: &Bench) -> Result<f64> {
        let count = bench.count(MILLION);
        let load = Load::ahead(bench, &self.kdelay, count, self.naming, 1, 0)?;
        let took = load.drain_time(&self.kdelay.drain(&load.plan)?);
        self.pending += Load::left_pending(count);
        self.kdelay.await_pending(self.pending)?;
        self.kdelay.trim()?;
        Ok(count as f64 / took.as_secs_f64())
    }

    /// Cancels messages from all over the backlog, and returns the rate.
    fn cancel(&mut self) -> Result<f64> {
        let (mut took, before) = (Duration::ZERO, self.pending);
        for load in &self.loads {
            let cancels = Plan { naming: Naming::CancelsOneIn(CANCEL_ONE_IN), ..load.clone() };
            took += self.kdelay.take_in(&cancels)?;
            self.pending -= cancels.requests().count() as u64;
            let committed = Instant::now();
            self.kdelay.await_pending(self.pending)?;
            // The gauge follows a commit by up to this.
            took += committed.elapsed().saturating_sub(millis(120));
        }
        Ok((before - self.pending) as f64 / took.as_secs_f64())
    }
}

/// Nearly all of these turn cold, and every delivery is checked.
pub(super) fn full_drain(bench: &mut Bench) -> Result<()> {
    let (kdelay, count) =
        (Kdelay::start(bench.rig, bench.kind, PARTITIONS)?, bench.count(10 * MILLION));
    let load = Load::ahead(bench, &kdelay, count, Naming::Named, bench.span(20_000), 0)?;
    let took = load.drain_time(&kdelay.drain(&load.plan)?);
    kdelay.await_pending(Load::left_pending(count))?;
    bench.record("size", "records", count as f64);
    bench.record("intake", "/s", count as f64 / load.took.as_secs_f64());
    bench.record("drain", "/s", count as f64 / took.as_secs_f64());
    bench.record("peak", "MB", kdelay.service.peak_rss_bytes() as f64 / 1e6);
    Ok(())
}
