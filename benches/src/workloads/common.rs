//! The workloads that run on several systems.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kdelay_protocol::IfPending;

use super::Bench;
use crate::clock::{millis, now_millis};
use crate::ledger::{Arrivals, Lateness};
use crate::plan::{Naming, Plan, Timing};
use crate::systems::{Kdelay, PARTITIONS, System};

pub(super) const STEADY_MS: u64 = 8_000;
const RATE_MESSAGES: u64 = 2_000_000;
/// How long before its due time a load must be in, so that intake and delivery do not overlap.
const SETTLE_MS: u64 = 1_000;

pub(super) fn lateness(bench: &mut Bench, rate: u64) -> Result<()> {
    lateness_of(bench, Naming::Unnamed, rate)
}

pub(super) fn lateness_of(bench: &mut Bench, naming: Naming, rate: u64) -> Result<()> {
    let system = bench.system()?;
    let paced = Plan::paced(rate, bench.span(STEADY_MS), bench.payload_bytes);
    let plan = Plan { naming, ..paced };
    bench.record_lateness("", &system.stream(&plan)?.lateness(plan.steady())?);
    Ok(())
}

/// With `keep` and `delay-remember`, beside plain named messages.
pub(super) fn send_once(bench: &mut Bench) -> Result<()> {
    for (case, naming) in [("named", Naming::Named), ("sent once", Naming::SentOnce)] {
        let (system, count) = (bench.system()?, bench.count(1_000_000));
        let plan =
            Plan { naming, ..Plan::paced(1_000, bench.span(STEADY_MS), bench.payload_bytes) };
        bench.record_lateness(case, &system.stream(&plan)?.lateness(plan.steady())?);
        let took = system.take_in(&Plan { naming, ..far_off(bench, count) })?;
        bench.record(&format!("intake, {case}"), "/s", count as f64 / took.as_secs_f64());
    }
    Ok(())
}

/// Twelve series that are registered all the time, from every partition.
pub(super) fn busy_ids(bench: &mut Bench) -> Result<()> {
    for (mode, rate) in
        [IfPending::Replace, IfPending::KeepDue].into_iter().flat_map(|it| [(it, 500), (it, 5_000)])
    {
        let kdelay = Kdelay::start(bench.rig, bench.kind, PARTITIONS)?;
        let span = now_millis()..now_millis() + bench.span(2 * STEADY_MS);
        let arrivals = kdelay.pipe.register_often(mode, rate, span.clone())?;
        bench.record_lateness(&format!("{} at {rate}/s", mode.as_str()), &arrivals.lateness(span)?);
    }
    Ok(())
}

pub(super) fn steady_lateness(
    system: &dyn System,
    rate: u64,
    steady_ms: u64,
    payload_bytes: usize,
) -> Result<Lateness> {
    let plan = Plan::paced(rate, steady_ms, payload_bytes);
    system.stream(&plan)?.lateness(plan.steady())
}

pub(super) fn idle(bench: &mut Bench) -> Result<()> {
    let system = bench.system()?;
    system.take_in(&far_off(bench, 1_000))?;
    thread::sleep(millis(1_000));
    let (before, started) = (cpu_time(&*system)?, Instant::now());
    thread::sleep(millis(bench.span(6_000)));
    let share = (cpu_time(&*system)? - before).div_duration_f64(started.elapsed());
    bench.record("CPU", "% of a core", 100.0 * share);
    Ok(())
}

pub(super) fn relay(bench: &mut Bench) -> Result<()> {
    let (system, count) = (bench.system()?, bench.count(RATE_MESSAGES));
    let plan = Plan::new(count, Timing::at(now_millis()), Naming::Unnamed, bench.payload_bytes);
    let took = system.take_in(&plan)?;
    system.drain(&plan)?;
    record_rate(bench, count, took);
    Ok(())
}

pub(super) fn intake(bench: &mut Bench) -> Result<()> {
    let count = bench.count(RATE_MESSAGES);
    let took = if bench.kind.is_kdelay() {
        let kdelay = Kdelay::start(bench.rig, bench.kind, PARTITIONS)?;
        let took = kdelay.take_in(&far_off(bench, count))?;
        kdelay.await_pending(count).map(|()| took)?
    } else {
        bench.system()?.take_in(&far_off(bench, count))?
    };
    record_rate(bench, count, took);
    Ok(())
}

pub(super) fn drain(bench: &mut Bench) -> Result<()> {
    let (system, count) = (bench.system()?, bench.count(RATE_MESSAGES));
    let load = Load::ahead(bench, &*system, count, Naming::Unnamed, 1, 0)?;
    record_rate(bench, count, load.drain_time(&system.drain(&load.plan)?));
    Ok(())
}

pub(super) fn named(bench: &mut Bench) -> Result<()> {
    let (system, count) = (bench.system()?, bench.count(1_000_000));
    let load = Load::ahead(bench, &*system, count, Naming::MostlyCancelled, 1, 0)?;
    system.drain(&load.plan)?;
    record_rate(bench, load.plan.request_count(), load.took);
    Ok(())
}

/// A peer's memory, in a new process, whose heap no earlier workload has grown.
pub(super) fn memory(bench: &mut Bench) -> Result<()> {
    bench.warm = None;
    let (system, step) = (bench.rig.start(bench.kind)?, bench.count(1_000_000));
    let sample = |pending: u64| {
        anyhow::Ok((pending as f64, system.memory_bytes().context("it has no memory")? as f64))
    };
    let (mut points, mut took) = (vec![sample(0)?], Duration::ZERO);
    for steps in 1..=4 {
        took = system.take_in(&far_off(bench, step))?;
        points.push(sample(steps * step)?);
    }
    bench.record("pending", "messages", points[4].0);
    bench.record("resident", "MB", points[4].1 / 1e6);
    bench.record("intake, last quarter", "/s", step as f64 / took.as_secs_f64());
    bench.record_memory("", points);
    Ok(())
}

fn far_off(bench: &Bench, count: u64) -> Plan {
    Plan::new(count, Timing::far_off(), Naming::Unnamed, bench.payload_bytes)
}

fn record_rate(bench: &mut Bench, count: u64, took: Duration) {
    bench.record("size", "records", count as f64);
    bench.record("rate", "/s", count as f64 / took.as_secs_f64());
}

pub(super) fn cpu_time(system: &dyn System) -> Result<Duration> {
    Ok(system.process().context("it has no process of its own")?.cpu_time())
}

/// A plan that a system took in wholly before any of it fell due.
pub(super) struct Load {
    pub(super) plan: Plan,
    pub(super) took: Duration,
    /// The system's CPU time when it began to take the plan in.
    pub(super) cpu_before: Duration,
}

impl Load {
    /// Due within `span` milliseconds, and no sooner than `spare_ms` after it is in.
    ///
    /// The due time must be chosen before the first request is written. A probe of a tenth of the
    /// size, which stays pending, bounds the time needed. If that bound fails, it is tried again.
    pub(super) fn ahead(
        bench: &Bench,
        system: &dyn System,
        count: u64,
        naming: Naming,
        span: u64,
        spare_ms: u64,
    ) -> Result<Self> {
        let (bytes, spare_ms) = (bench.payload_bytes, spare_ms + SETTLE_MS);
        let started = now_millis();
        system.take_in(&Plan::new(Self::left_pending(count), Timing::far_off(), naming, bytes))?;
        let mut needed_ms = 13 * (now_millis() - started);
        for _ in 0..3 {
            let (started, cpu_before) = (now_millis(), cpu_time(system)?);
            let from = started + needed_ms + 500 + spare_ms;
            let plan = Plan::new(count, Timing::Within { from, span }, naming, bytes);
            let took = system.take_in(&plan)?;
            let in_at = now_millis();
            if in_at + spare_ms <= from {
                eprintln!("    taken in; due in {} ms", from - in_at);
                return Ok(Self { plan, took, cpu_before });
            }
            eprintln!("    taken in too late; trying again");
            needed_ms = 3 * (in_at - started) / 2;
            // A cancel that came late may have lost, so these deliveries prove nothing.
            let _ = system.drain(&plan);
        }
        bail!("three loads in a row fell due before they were taken in; is the machine busy?")
    }

    /// The size of the probe.
    pub(super) fn left_pending(count: u64) -> u64 {
        count / 10
    }

    pub(super) fn drain_time(&self, arrivals: &Arrivals) -> Duration {
        millis(arrivals.last() - self.plan.first_due())
    }
}
