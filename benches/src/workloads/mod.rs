//! Lists the workloads, and runs the chosen ones.
//!
//! Invariant: only one system is at work at a time, and a failed workload leaves no figures.

mod api;
mod backlog;
mod bursts;
mod cancels;
mod common;
mod faults;
mod growth;
mod moving;
mod warm_up;
mod wide;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use kdelay_testkit::Cluster;

use self::backlog::Backlog;
use self::common::{lateness, lateness_of};
use crate::Options;
use crate::ledger::Lateness;
use crate::plan::Naming::{self, Mixed, Named, Series};
use crate::results::{Curve, Figure, Results, Setting, hardware};
use crate::systems::Kind::{
    self, AtLeastOnce, Baseline, Kdelay, Limit, Nats, Plain, Redis, Rocketmq, Streams, Unfenced,
};
use crate::systems::{Rig, System};

pub(crate) struct Workload {
    name: &'static str,
    systems: &'static [Kind],
    run: fn(&mut Bench) -> Result<()>,
}

const fn workload(
    name: &'static str,
    systems: &'static [Kind],
    run: fn(&mut Bench) -> Result<()>,
) -> Workload {
    Workload { name, systems, run }
}

const ALL: &[Kind] = &[Limit, Unfenced, Kdelay, Plain, AtLeastOnce, Streams, Redis, Nats, Rocketmq];
const FAST: &[Kind] = &[Limit, Unfenced, Kdelay, Plain, AtLeastOnce, Streams, Redis, Nats];
const SERVICES: &[Kind] = &[Kdelay, Streams, Redis, Nats, Rocketmq];
/// Its topics would slow the broker for any workload after it.
const LAST: &str = "lateness-targets";

/// Those that leave messages behind come late, since a system on the JVM is started only once.
const USUAL: &[Workload] = &[
    workload("lateness-50", &[Limit, Unfenced, Kdelay], |bench| lateness(bench, 50)),
    workload("lateness-1k", ALL, |bench| lateness(bench, 1_000)),
    workload("lateness-named-1k", &[Kdelay, AtLeastOnce], |bench| lateness_of(bench, Named, 1_000)),
    workload("lateness-series-1k", &[Kdelay], |bench| lateness_of(bench, Series, 1_000)),
    workload("lateness-mixed-1k", &[Kdelay], |bench| lateness_of(bench, Mixed, 1_000)),
    workload("lateness-20k", FAST, |bench| lateness(bench, 20_000)),
    workload("lateness-named-20k", &[Kdelay], |bench| lateness_of(bench, Named, 20_000)),
    workload("lateness-series-20k", &[Kdelay], |bench| lateness_of(bench, Series, 20_000)),
    workload("lateness-mixed-20k", &[Kdelay], |bench| lateness_of(bench, Mixed, 20_000)),
    workload("lateness-50k", &[Limit, Unfenced, Kdelay, Streams, Redis], |bench| {
        lateness(bench, 50_000)
    }),
    workload("lateness-partitions", &[Kdelay], wide::partitions),
    workload(LAST, &[Kdelay], wide::targets),
    workload("idle", SERVICES, common::idle),
    workload("relay", &[Limit], common::relay),
    workload("drain", &[Kdelay, AtLeastOnce, Streams, Redis, Nats, Rocketmq], common::drain),
    workload("named", &[Kdelay, Streams, Redis], common::named),
    workload("intake", SERVICES, common::intake),
    workload("memory", &[Streams, Redis, Nats, Rocketmq], common::memory),
    workload("burst", &[Kdelay], bursts::burst),
    workload("partitions", &[Kdelay], bursts::partitions),
    workload("takeover", &[Kdelay], faults::takeover),
    workload("bad-targets", &[Kdelay], faults::bad_targets),
    workload("backlog-memory", &[Kdelay], backlog::memory),
    workload("backlog-restart", &[Kdelay], backlog::restart),
    workload("backlog-lateness", &[Kdelay], backlog::lateness),
    workload("backlog-named", &[Kdelay], backlog::named),
];

const OPT_IN: &[Workload] = &[
    workload("cold", &[Kdelay], bursts::cold),
    workload("cancels", &[Kdelay], cancels::cancels),
    workload("moving", &[Kdelay], moving::moving),
    workload("send-once", &[Kdelay], common::send_once),
    workload("busy-ids", &[Kdelay], common::busy_ids),
    workload("standby", &[Kdelay], faults::standby),
    workload("full-drain", &[Kdelay], growth::full_drain),
    workload("growth-unnamed", &[Kdelay], |bench| growth::grow(bench, Naming::Unnamed)),
    workload("growth-named", &[Kdelay], |bench| growth::grow(bench, Naming::Named)),
];

pub(crate) fn help() -> String {
    let names = |all: &[Workload]| all.iter().map(|it| it.name).collect::<Vec<_>>().join(", ");
    format!("Workloads: {}\nOpt-in: {}", names(USUAL), names(OPT_IN))
}

pub(crate) struct Job {
    workload: &'static Workload,
    pub(crate) kind: Kind,
}

/// kdelay and the limit take turns, so that each ratio is of neighbours in time. The peers follow.
pub(crate) fn select(only: &[String], systems: &[Kind], rounds: Option<u32>) -> Result<Vec<Job>> {
    let only: Vec<_> = only.iter().map(|name| name.trim().to_lowercase()).collect();
    let matches = |workload: &Workload, name: &String| {
        workload.name == name || workload.name.starts_with(&format!("{name}-"))
    };
    let all = || USUAL.iter().chain(OPT_IN);
    for name in &only {
        ensure!(all().any(|it| matches(it, name)), "no workload is called {name:?}\n{}", help());
    }
    let wanted = |workload: &Workload| only.iter().any(|name| matches(workload, name));
    // The relay is what the rates are compared with.
    let rated = only.iter().any(|name| ["intake", "drain", "named"].contains(&name.as_str()));
    let chosen: Vec<_> = match only.is_empty() {
        true => USUAL.iter().collect(),
        false => all().filter(|it| wanted(it) || (rated && it.name == "relay")).collect(),
    };
    let mut jobs = Vec::new();
    for workload in chosen {
        let baseline = workload.systems.contains(&Kdelay).then_some(Baseline);
        let kinds = workload.systems.iter().copied().chain(baseline);
        let mut kinds: Vec<_> = kinds.filter(|kind| systems.contains(kind)).collect();
        // What has a target is a median. The last workload takes its own.
        let is_judged = ["relay", "intake", "drain", "named"].contains(&workload.name)
            || (workload.name.starts_with("lateness") && workload.name != LAST);
        for round in 0..rounds.unwrap_or(if is_judged { 3 } else { 1 }) {
            let is_for_all = round < rounds.unwrap_or(1);
            let taking_part = kinds.iter().filter(|kind| is_for_all || !kind.is_peer());
            jobs.extend(taking_part.map(|&kind| Job { workload, kind }));
            // So that none always comes after another.
            kinds.reverse();
        }
    }
    ensure!(!jobs.is_empty(), "none of those workloads runs on those systems; widen --systems");
    jobs.sort_by_key(|job| (job.workload.name == LAST, job.kind.is_peer().then_some(job.kind)));
    Ok(jobs)
}

pub(crate) fn run(jobs: &[Job], options: &Options) -> Result<Results> {
    let started = Instant::now();
    eprintln!("starting Kafka");
    // So that trimmed and deleted topics give their disk back at once.
    let kafka = Cluster::builder()
        .full_speed()
        // Or each new partition stalls the broker, while the kernel reads ahead in its empty index.
        .property("log.index.size.max.bytes", "131072")
        .property("log.segment.delete.delay.ms", "100")
        .property("log.initial.task.delay.ms", "1000")
        .property("log.retention.check.interval.ms", "2000");
    let rig = Rig {
        kafka: kafka.try_start()?,
        kdelay_program: options.kdelay.clone(),
        baseline_program: options.baseline.clone(),
    };
    let mut bench = Bench {
        rig: &rig,
        scale: options.scale,
        payload_bytes: options.payload as usize,
        kind: Limit,
        workload: "",
        warm: None,
        backlog: None,
        results: Results::default(),
    };
    if jobs.iter().any(|job| !matches!(job.kind, Redis | Nats | Rocketmq)) {
        eprintln!("warming the broker");
        warm_up::broker(&bench).context("cannot warm the broker")?;
    }

    let mut results = Results::default();
    for Job { workload, kind } in jobs {
        eprintln!("[{:3} s] {}: {}", started.elapsed().as_secs(), workload.name, kind.title());
        if let Err(error) = bench.attempt(workload, *kind, &mut results) {
            eprintln!("    failed: {error:#}");
            results.failures.push(format!("{}, {}: {error:#}", workload.name, kind.title()));
        }
    }
    let is_release = |path: &Path| path.ends_with("release/kdelay");
    results.setting = Setting {
        hardware: hardware(),
        kafka: rig.kafka.java().kafka_version().to_owned(),
        scale: options.scale,
        payload_bytes: bench.payload_bytes,
        release_builds: !cfg!(debug_assertions) && options.kdelay.as_deref().is_none_or(is_release),
        seconds: started.elapsed().as_secs(),
    };
    Ok(results)
}

/// What a workload runs with, and where it puts its figures.
pub(crate) struct Bench<'a> {
    rig: &'a Rig,
    scale: f64,
    payload_bytes: usize,
    kind: Kind,
    workload: &'static str,
    /// A system on the JVM, which is warmed once and kept for all its workloads.
    warm: Option<Rc<dyn System + 'a>>,
    /// Shared by the workloads whose names begin with `backlog`.
    backlog: Option<Backlog>,
    results: Results,
}

impl<'a> Bench<'a> {
    fn attempt(&mut self, workload: &Workload, kind: Kind, all: &mut Results) -> Result<()> {
        if kind != self.kind {
            (self.warm, self.backlog) = (None, None);
        }
        if !workload.name.starts_with("backlog") {
            self.backlog = None;
        }
        (self.kind, self.workload) = (kind, workload.name);
        // The test kit panics with the cause, which the panic handler has printed by now.
        let outcome =
            catch_unwind(AssertUnwindSafe(|| (workload.run)(self))).unwrap_or_else(|it| {
                Err(anyhow!("{}", it.downcast_ref::<String>().map_or("panicked", String::as_str)))
            });
        let own = std::mem::take(&mut self.results);
        if outcome.is_ok() {
            all.figures.extend(own.figures);
            all.lateness_curves.retain(|it| (it.workload, it.system) != (workload.name, kind));
            all.memory_curves.retain(|it| (it.workload, it.system) != (workload.name, kind));
            all.lateness_curves.extend(own.lateness_curves);
            all.memory_curves.extend(own.memory_curves);
        } else {
            (self.warm, self.backlog) = (None, None);
        }
        outcome
    }

    /// The system under test: new, unless it runs on the JVM.
    fn system(&mut self) -> Result<Rc<dyn System + 'a>> {
        if let Some(system) = &self.warm {
            return Ok(Rc::clone(system));
        }
        let system: Rc<dyn System> = self.rig.start(self.kind)?.into();
        if self.kind.runs_on_jvm() {
            eprintln!("    warming it");
            warm_up::peer(self, &*system).context("cannot warm it")?;
            self.warm = Some(Rc::clone(&system));
        }
        Ok(system)
    }

    /// A count of messages, for this system and scale.
    fn count(&self, full: u64) -> u64 {
        ((full as f64 * self.scale * self.kind.share()) as u64).max(100)
    }

    /// A span in milliseconds, for this scale.
    fn span(&self, full_ms: u64) -> u64 {
        ((full_ms as f64 * self.scale) as u64).max(2_000)
    }

    fn record(&mut self, name: &str, unit: &'static str, value: f64) {
        eprintln!("    {name}: {} {unit}", crate::report::number(value));
        let (workload, system, name) = (self.workload, self.kind, name.to_owned());
        self.results.figures.push(Figure { workload, system, name, unit, value });
    }

    /// Records the usual percentiles and the curve. `case` tells apart those of one workload.
    fn record_lateness(&mut self, case: &str, lateness: &Lateness) {
        for (name, percentile) in [("p50", 50.0), ("p99", 99.0), ("max", 100.0)] {
            self.record(format!("{name} {case}").trim(), "ms", lateness.millis_at(percentile));
        }
        // Ten points for each nine, as far as there are samples.
        let steps = ((lateness.count() as f64).log10() * 10.0) as u32;
        let percentiles = (0..=steps).map(|step| 100.0 - 10_f64.powf(2.0 - f64::from(step) / 10.0));
        let curve = self.curve(case, percentiles.map(|it| (it, lateness.millis_at(it))).collect());
        self.results.lateness_curves.push(curve);
    }

    fn record_memory(&mut self, case: &str, points: Vec<(f64, f64)>) {
        let curve = self.curve(case, points);
        self.results.memory_curves.push(curve);
    }

    fn curve(&self, case: &str, points: Vec<(f64, f64)>) -> Curve {
        let label = format!("{} {case}", self.kind.title()).trim().to_owned();
        Curve { workload: self.workload, system: self.kind, label, points }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(only: &[&str], systems: &[Kind]) -> Result<Vec<(&'static str, Kind)>> {
        let only: Vec<_> = only.iter().map(|name| name.to_string()).collect();
        Ok(select(&only, systems, None)?.iter().map(|job| (job.workload.name, job.kind)).collect())
    }

    #[test]
    fn a_name_takes_its_family_and_a_rate_brings_the_relay() {
        assert_eq!(chosen(&["lateness"], &[Kdelay]).unwrap().len(), 11 * 3 + 1);
        assert_eq!(chosen(&["lateness-50"], &[Kdelay]).unwrap(), [("lateness-50", Kdelay); 3]);
        let mut drain = chosen(&[" Drain"], &[Redis, Kdelay, Limit]).unwrap();
        assert_eq!(drain.len(), 3 + 3 + 1);
        drain.dedup();
        assert_eq!(drain, [("relay", Limit), ("drain", Kdelay), ("drain", Redis)]);
    }

    #[test]
    fn the_baseline_and_kdelay_take_turns_at_going_first() {
        let jobs = select(&["burst".into()], &[Kdelay, Baseline], Some(2)).unwrap();
        let order: Vec<_> = jobs.iter().map(|job| job.kind).collect();
        assert_eq!(order, [Kdelay, Baseline, Baseline, Kdelay]);
    }

    #[test]
    fn opt_in_workloads_run_only_by_name_and_a_wrong_name_is_refused() {
        assert!(!chosen(&[], ALL).unwrap().contains(&("standby", Kdelay)));
        assert_eq!(chosen(&["standby"], ALL).unwrap(), [("standby", Kdelay)]);
        assert!(chosen(&["drian"], ALL).unwrap_err().to_string().contains("drian"));
        assert!(chosen(&["burst"], &[Redis]).is_err());
    }
}
