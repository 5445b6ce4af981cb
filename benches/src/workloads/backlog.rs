//! kdelay with very many far-off messages pending.
//!
//! Invariant: after each load and each restart, kdelay counts exactly the messages that were sent.

use std::ops::Range;
use std::thread;

use anyhow::{Result, bail, ensure};

use super::Bench;
use super::api::{random_pages, time_lookups, time_pages};
use super::common::{STEADY_MS, cpu_time, steady_lateness};
use crate::clock::{alongside, millis, now_millis, sample_every};
use crate::ledger::Lateness;
use crate::plan::{Naming, Plan, Timing};
use crate::systems::{Kdelay, PARTITIONS, System};

const MESSAGES: u64 = 10_000_000;
const STEPS: u64 = 10;
const RATE: u64 = 20_000;
const BALLAST_PAYLOAD_BYTES: usize = 50_000;
/// The narrowest log slot. One that begins on a multiple of this enters the wheel as a whole.
const LOG_SLOT_MS: u64 = 1 << 14;

pub(super) struct Backlog {
    kdelay: Kdelay,
    numbers: Range<u64>,
    payload_bytes: usize,
    /// Microseconds of CPU and of time for a message, in each step.
    costs: Vec<(f64, f64)>,
}

impl Backlog {
    fn load(bench: &Bench, naming: Naming) -> Result<Self> {
        let payload_bytes = bench.payload_bytes;
        let (kdelay, step) =
            (Kdelay::start(bench.rig, bench.kind, PARTITIONS)?, bench.count(MESSAGES / STEPS));
        let (mut costs, mut end) = (Vec::new(), 0);
        for pending in (1..=STEPS).map(|steps| steps * step) {
            let plan = Plan::new(step, Timing::far_off(), naming, payload_bytes);
            let before = cpu_time(&kdelay)?;
            let took = kdelay.take_in(&plan)?;
            kdelay.await_pending(pending)?;
            let [cpu, took] = [cpu_time(&kdelay)? - before, took].map(|it| it.as_micros() as f64);
            costs.push((cpu / step as f64, took / step as f64));
            kdelay.pipe.trim()?;
            end = plan.numbers.end;
        }
        Ok(Self { kdelay, numbers: end - STEPS * step..end, payload_bytes, costs })
    }

    /// Lends the unnamed backlog, which is loaded by the first workload that needs it.
    fn shared(bench: &mut Bench, work: fn(&mut Self, &mut Bench) -> Result<()>) -> Result<()> {
        let mut backlog = match bench.backlog.take() {
            Some(backlog) => backlog,
            None => Self::load(bench, Naming::Unnamed)?,
        };
        work(&mut backlog, bench)?;
        bench.backlog = Some(backlog);
        Ok(())
    }

    fn pending(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }

    fn record_size(&self, bench: &mut Bench) {
        let (pending, resident) = (self.pending() as f64, self.kdelay.service.rss_bytes() as f64);
        bench.record("pending", "messages", pending);
        bench.record("resident", "MB", resident / 1e6);
        let on_disk = self.kdelay.service.data_dir_bytes() as f64;
        bench.record("data directory for each", "B", on_disk / pending);
        // The second step starts at a tenth of the backlog, in a process that is warm.
        for (when, step) in [("early", 1), ("late", STEPS as usize - 1)] {
            bench.record(&format!("intake CPU, {when}"), "µs a message", self.costs[step].0);
            bench.record(&format!("intake time, {when}"), "µs a message", self.costs[step].1);
        }
    }

    fn time_restart(&mut self, bench: &mut Bench, name: &str, with_data: bool) -> Result<()> {
        let pending = self.pending();
        bench.record(name, "s", self.kdelay.restart(with_data, pending)?.as_secs_f64());
        Ok(())
    }

    fn scraped_lateness(&self, steady_ms: u64) -> Result<Lateness> {
        let scrape =
            |ended: &_| sample_every(millis(1_000), ended, || self.kdelay.service.metrics());
        let stream = || steady_lateness(&self.kdelay, RATE, steady_ms, self.payload_bytes);
        Ok(alongside(scrape, stream)?.1)
    }

    fn queried_lateness(&self, steady_ms: u64) -> Result<Lateness> {
        let mut page = random_pages();
        let query = |ended: &_| {
            let statuses =
                sample_every(millis(200), ended, || self.kdelay.service.try_get(&page()))?;
            statuses.into_iter().try_for_each(|answer| {
                let (status, body) = answer?;
                ensure!(status == 200, "a page answered {status}: {body}");
                Ok(())
            })
        };
        Ok(alongside(query, || self.scraped_lateness(steady_ms))?.1)
    }

    /// With no traffic, only a snapshot keeps writing to the state topic.
    fn is_snapshotting(&self) -> bool {
        thread::sleep(millis(200));
        let before = self.kdelay.state_extent().1;
        thread::sleep(millis(300));
        self.kdelay.state_extent().1 > before + 4 * PARTITIONS as u64
    }

    /// Passes large messages through until the state topic is so stale that a snapshot begins.
    fn provoke_snapshot(&self) -> Result<()> {
        let live_bytes = self.kdelay.service.data_dir_bytes();
        let count = live_bytes.max(100 << 20) / 4 / BALLAST_PAYLOAD_BYTES as u64;
        let mut lead_ms = 3_000;
        for _ in 0..16 {
            // One that is already due when it is read would never enter the log.
            let started = now_millis();
            let timing = Timing::at(started + lead_ms);
            let ballast = Plan::new(count, timing, Naming::Unnamed, BALLAST_PAYLOAD_BYTES);
            self.kdelay.take_in(&ballast)?;
            lead_ms = now_millis() - started + 300;
            self.kdelay.drain(&ballast)?;
            self.kdelay.pipe.trim()?;
            if self.is_snapshotting() {
                return Ok(());
            }
        }
        bail!("no snapshot began, though four times the backlog passed through the log")
    }
}

pub(super) fn memory(bench: &mut Bench) -> Result<()> {
    Backlog::shared(bench, |backlog, bench| {
        backlog.record_size(bench);
        time_pages(bench, &backlog.kdelay, "")
    })
}

pub(super) fn restart(bench: &mut Bench) -> Result<()> {
    Backlog::shared(bench, |backlog, bench| {
        backlog.time_restart(bench, "with data", true)?;
        let (took, bytes) = backlog.kdelay.read_state()?;
        bench.record("state topic", "MB", bytes as f64 / 1e6);
        bench.record("plain read", "s", took.as_secs_f64());
        backlog.time_restart(bench, "without data", false)?;

        // Under the id that it had, an instance does not wait for its old session to end.
        let Kdelay { service, builder, .. } = &mut backlog.kdelay;
        let id = std::fs::read_to_string(service.data_dir().join("instance-id"))?;
        service.reconfigure(builder.clone().args(["--instance-id", id.trim()]));
        backlog.time_restart(bench, "without data, under a fixed id", false)
    })
}

pub(super) fn lateness(bench: &mut Bench) -> Result<()> {
    Backlog::shared(bench, |backlog, bench| {
        let (least_ms, bytes) = (bench.span(STEADY_MS).max(6_000), bench.payload_bytes);
        let crowd_target = backlog.kdelay.pipe.another_target();
        backlog.provoke_snapshot()?;
        // A crowd falls due just after the stream's end, so it cascades during the stream.
        let earliest = now_millis() + 2_000 + least_ms + Plan::PACED_OVERHEAD_MS;
        let from = earliest.next_multiple_of(LOG_SLOT_MS);
        let timing = Timing::Within { from, span: 2_000 };
        let crowd = Plan::new(bench.count(500_000), timing, Naming::Unnamed, bytes);
        backlog.kdelay.pipe.take_in(&crowd, &crowd_target)?;
        // The other cases last just as long.
        let steady_ms = from.saturating_sub(now_millis() + Plan::PACED_OVERHEAD_MS);
        let trimmed_before = backlog.kdelay.state_extent().0;
        let through_compaction = backlog.scraped_lateness(steady_ms)?;
        let trimmed = backlog.kdelay.state_extent().0 - trimmed_before;
        ensure!(trimmed > 0, "no snapshot raised the trim offset during the measurement");
        backlog.kdelay.pipe.drain(&crowd, &crowd_target)?;
        backlog.kdelay.await_pending(backlog.pending())?;
        while backlog.is_snapshotting() {}

        let none = steady_lateness(
            &Kdelay::start(bench.rig, bench.kind, PARTITIONS)?,
            RATE,
            steady_ms,
            bytes,
        )?;
        bench.record_lateness("with none", &none);
        bench.record_lateness("with the backlog", &backlog.scraped_lateness(steady_ms)?);
        bench.record_lateness("beside API pages", &backlog.queried_lateness(steady_ms)?);
        bench.record_lateness("through compaction", &through_compaction);
        bench.record("each case lasted", "s", steady_ms as f64 / 1e3);
        Ok(())
    })
}

pub(super) fn named(bench: &mut Bench) -> Result<()> {
    bench.backlog = None;
    let backlog = Backlog::load(bench, Naming::Named)?;
    backlog.record_size(bench);
    time_pages(bench, &backlog.kdelay, "")?;
    time_lookups(bench, &backlog.kdelay, "", backlog.numbers.clone())
}
