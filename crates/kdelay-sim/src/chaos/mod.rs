//! One seeded run: requests and faults for a while, and then none.
//!
//! Each seed enables its own few kinds of fault, so that rare ones are not drowned by the rest.

mod injector;
mod stream;
mod workload;

use std::fmt;
use std::panic::catch_unwind;

use fastrand::Rng;
use kdelay_engine::Events;

use self::injector::{Fault, Injector};
use self::stream::Stream;
use self::workload::Workload;
use crate::coverage::Seen;
use crate::history::History;
use crate::request::{Kind, Request};
use crate::setup::{Setup, pick};
use crate::sim::Sim;
use crate::targets::target;

/// A seed that broke a promise.
#[derive(Clone, Debug)]
pub struct Failure {
    pub seed: u64,
    pub cause: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, cause } = self;
        write!(f, "seed {seed}: {cause}\n  replay: cargo run -p kdelay-sim -- {seed}")
    }
}

/// With `trace` it prints all that happens.
pub fn run_seed(seed: u64, trace: bool) -> Result<History, Failure> {
    catch_unwind(|| Chaos::new(seed, trace).run()).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().copied();
        let cause = text.or(panic.downcast_ref::<String>().map(String::as_str));
        Failure { seed, cause: cause.unwrap_or("a panic").to_owned() }
    })
}

struct Chaos {
    sim: Sim,
    rng: Rng,
    workload: Workload,
    injector: Injector,
    stream: Option<Stream>,
}

impl Chaos {
    fn new(seed: u64, trace: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup { trace, ..Setup::drawn(seed, &mut rng) };
        let (injector, mut troubled) = (Injector::new(rng.fork()), Vec::new());
        if injector.enabled.contains(&Fault::Target) {
            troubled.extend([target::FLAKY; 3]);
        }
        if injector.enabled.contains(&Fault::Pause) {
            troubled.extend(target::PAUSABLE.repeat(2));
        }
        let workload = Workload::new(&setup, &troubled, rng.fork());
        let mut sim = Sim::new(setup);
        let mishaps = pick(&mut rng, &[0, 0, 0, 0, 2, 10]);
        sim.cluster.lock().network.mishaps = mishaps;
        sim.history.coverage.add(Seen::EventsOff, (sim.setup.config.events == Events::Off).into());
        trace!("faults: {:?}, and {mishaps} calls in a thousand", injector.enabled);
        Self { sim, rng, workload, injector, stream: None }
    }

    fn run(mut self) -> History {
        let mut left_ms = self.rng.u64(3_000..12_000);
        let request_gap_ms = pick(&mut self.rng, &[25, 60, 200]);
        let fault_gap_ms = pick(&mut self.rng, &[300, 700, 2_500]);
        let mut stream_at = (self.rng.u8(..4) == 0).then(|| self.rng.u64(2_000..left_ms));
        let mut quiet_at = (self.rng.u8(..10) == 0).then(|| self.rng.u64(..left_ms));
        while left_ms > 0 {
            let gap_ms = self.rng.u64(..2 * request_gap_ms);
            left_ms = left_ms.saturating_sub(gap_ms);
            self.run_for(gap_ms);
            self.injector.end_faults(&mut self.sim);
            self.work();
            if self.rng.u64(..fault_gap_ms) < gap_ms {
                self.injector.inject(&mut self.sim);
            }
            if stream_at.take_if(|at| *at >= left_ms).is_some() {
                self.sim.history.coverage.note(Seen::SustainedRate);
                self.stream =
                    Some(Stream::drawn(self.sim.elapsed(), self.partition(), &mut self.rng));
                trace!("{:?}", self.stream);
            }
            if quiet_at.take_if(|at| *at >= left_ms).is_some() {
                self.sim.history.coverage.note(Seen::QuietStretch);
                self.sim.run_for(self.rng.u64(3_000..15_000));
            }
        }
        self.finish();
        std::mem::take(&mut self.sim.history)
    }

    fn finish(&mut self) {
        self.sim.heal();
        // A later millisecond, so that these cancels are the latest in every partition.
        self.sim.run_for(1);
        for (target, id) in std::mem::take(&mut self.workload.endless_names) {
            self.send(None, Request::new(Kind::Cancel, target).id(&id));
        }
        for (target, id) in std::mem::take(&mut self.workload.paused_names) {
            self.send(None, Request::new(Kind::Pause(false), target).id(&id));
        }
        self.sim.settle();
        // The log alone must give back all that is pending.
        if self.rng.u8(..4) == 0 {
            self.sim.kill_all();
            (0..self.sim.machines.len()).for_each(|index| self.sim.delete_directory(index));
            self.sim.settle();
        }
        (0..self.sim.machines.len()).for_each(|index| self.sim.count_maintenance(index));
    }

    /// Keeps the stream going meanwhile.
    fn run_for(&mut self, millis: u64) {
        let end = self.sim.elapsed() + millis;
        while let Some(mut stream) = self.stream.take_if(|stream| stream.next_at <= end) {
            self.sim.run_until(stream.next_at);
            let Some(request) = stream.next(&mut self.workload) else { break };
            self.send(stream.partition, request);
            self.stream = Some(stream);
        }
        self.sim.run_until(end);
    }

    fn partition(&mut self) -> i32 {
        self.rng.usize(..self.sim.partitions()) as i32
    }

    fn send(&mut self, partition: Option<i32>, request: Request) {
        let partition = partition.unwrap_or_else(|| self.partition());
        let request = self.workload.in_dialect(request, self.sim.now());
        // Some partitions so stay readable while a producer's transaction holds the others.
        if partition % 2 == 0 {
            self.sim.send(partition, request);
        } else {
            self.sim.send_outside_transaction(partition, request);
        }
    }

    fn work(&mut self) {
        let now = self.sim.now();
        let retries = self.sim.model.as_mut().map(|it| std::mem::take(&mut it.retries));
        retries.into_iter().flatten().for_each(|request| self.send(None, request));
        match self.rng.u8(..100) {
            0 => {
                let (when, target) = (self.workload.when(now), self.workload.target());
                // Now and then more than one chunk of the engine's memory holds.
                let is_huge = target == target::ORDERS && self.rng.u8(..40) == 0;
                for _ in 0..if is_huge { 1_200 } else { self.rng.usize(10..50) } {
                    let request = self.workload.one_shot(when, target);
                    self.send(None, request);
                }
            }
            6 => {
                let source = self.sim.model.as_ref().and_then(|it| it.source(self.rng.usize(..)));
                let selection = self.workload.selection(now, source);
                selection.into_iter().for_each(|it| self.sim.cancel_matching(it));
            }
            1..=5 => self.sim.query(&self.workload.query(now), false),
            _ => {
                let request = self.workload.request(now);
                self.send(None, request);
            }
        }
    }
}
