//! One seeded run: requests and faults for a while, and then none.
//!
//! Each seed enables its own few kinds of fault, so that rare ones are not drowned by the rest.

use std::fmt;
use std::panic::catch_unwind;

use fastrand::Rng;

use crate::coverage::Seen;
use crate::request::{Kind, Request};
use crate::setup::{Setup, pick};
use crate::sim::Sim;
use crate::topics::{Health, target};
use crate::worker::Worker;
use crate::workload::Workload;
use crate::world::History;

const MOST_PARTITIONS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    PowerCut,
    Fuse,
    Outage,
    Corrupt,
    DeleteDirectory,
    FullDisk,
    LowDisk,
    Freeze,
    Move,
    AwayAndBack,
    SlowFetch,
    Clock,
    AddPartition,
    ProducerTransaction,
    Target,
    Pause,
}

const FAULTS: [Fault; 17] = {
    use Fault::*;
    [
        Kill,
        PowerCut,
        Fuse,
        Outage,
        Corrupt,
        DeleteDirectory,
        FullDisk,
        LowDisk,
        Freeze,
        Move,
        AwayAndBack,
        SlowFetch,
        Clock,
        AddPartition,
        ProducerTransaction,
        Target,
        Pause,
    ]
};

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

/// What ends a fault.
type Remedy = Box<dyn FnOnce(&mut Sim)>;

struct Chaos {
    sim: Sim,
    rng: Rng,
    workload: Workload,
    faults: Vec<Fault>,
    remedies: Vec<(u64, Remedy)>,
}

impl Chaos {
    fn new(seed: u64, trace: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup { trace, ..Setup::drawn(seed, &mut rng) };
        let share = pick(&mut rng, &[0, 15, 30, 30, 60, 100]);
        let mut faults: Vec<_> = FAULTS.into_iter().filter(|_| rng.u8(..100) < share).collect();
        let mut troubled = Vec::new();
        if faults.contains(&Fault::Target) {
            faults.push(Fault::Target);
            troubled.extend([target::FLAKY; 3]);
        }
        if faults.contains(&Fault::Pause) {
            faults.push(Fault::Pause);
            troubled.extend(target::PAUSABLE.repeat(2));
        }
        let workload = Workload::new(&setup, &troubled, rng.fork());
        let mut sim = Sim::new(setup);
        sim.world.mishaps = pick(&mut rng, &[0, 0, 2, 20]);
        sim.world.trace(format_args!("{:?}", sim.world.setup));
        Self { sim, rng, workload, faults, remedies: Vec::new() }
    }

    fn run(mut self) -> History {
        let length_ms = self.rng.u64(4_000..20_000);
        let request_gap_ms = pick(&mut self.rng, &[20, 60, 200]);
        let fault_gap_ms = pick(&mut self.rng, &[200, 700, 2_500]);
        while self.sim.elapsed() < length_ms {
            let gap_ms = self.rng.u64(..2 * request_gap_ms);
            self.sim.run_for(gap_ms);
            let elapsed = self.sim.elapsed();
            for (_, remedy) in self.remedies.extract_if(.., |(at, _)| *at <= elapsed) {
                remedy(&mut self.sim);
            }
            self.work();
            if self.rng.u64(..fault_gap_ms) < gap_ms && !self.faults.is_empty() {
                let fault = pick(&mut self.rng, &self.faults);
                self.inject(fault);
            }
        }
        self.sim.heal();
        // A later millisecond, so that these cancels are the latest in every partition.
        self.sim.run_for(1);
        for (target, id) in std::mem::take(&mut self.workload.endless_names) {
            self.send(Request::new(Kind::Cancel, target).id(&id));
        }
        self.sim.settle();
        self.sim.world.history
    }

    fn partition(&mut self) -> i32 {
        self.rng.usize(..self.sim.world.kafka.partitions.len()) as i32
    }

    fn send(&mut self, request: Request) {
        let partition = self.partition();
        // Some partitions so stay readable while a producer's transaction holds the others.
        if partition % 2 == 0 {
            self.sim.send(partition, request);
        } else {
            self.sim.send_outside_transaction(partition, request);
        }
    }

    fn work(&mut self) {
        let now = self.sim.world.now;
        let retries = self.sim.world.model.as_mut().map(|it| std::mem::take(&mut it.retries));
        retries.into_iter().flatten().for_each(|request| self.send(request));
        match self.rng.u8(..100) {
            0 => {
                let (when, target) = (self.workload.when(now), self.workload.target());
                // Now and then more than one chunk of the engine's memory holds.
                let count = if self.rng.u8(..60) == 0 { 1_200 } else { self.rng.usize(10..60) };
                for _ in 0..count {
                    let request = self.workload.one_shot(when, target);
                    self.send(request);
                }
            }
            1..=5 => self.sim.query(&self.workload.query(now), false),
            _ => {
                let request = self.workload.request(now);
                self.send(request);
            }
        }
    }

    fn later(&mut self, remedy: impl FnOnce(&mut Sim) + 'static) {
        let at = self.sim.elapsed() + self.span();
        self.remedies.push((at, Box::new(remedy)));
    }

    fn span(&mut self) -> u64 {
        let longest = pick(&mut self.rng, &[50, 1_000, 5_000]);
        self.rng.u64(1..longest)
    }

    /// Most of what can go wrong needs a transaction in flight, which chance would seldom hit.
    fn await_transaction(&mut self, node: usize) {
        for _ in 0..200 {
            if self.sim.nodes[node].worker.as_ref().is_none_or(Worker::is_in_transaction) {
                break;
            }
            self.sim.run_for(1);
        }
        self.sim.run_for(self.rng.u64(..=3 * self.sim.world.setup.latency_ms));
    }

    fn inject(&mut self, fault: Fault) {
        let (node, partition) = (self.rng.usize(..self.sim.nodes.len()), self.partition());
        let span = self.span();
        if self.rng.bool() {
            self.await_transaction(node);
        }
        let (sim, rng) = (&mut self.sim, &mut self.rng);
        match fault {
            Fault::Kill => sim.kill(node),
            Fault::PowerCut => sim.cut_power(node),
            Fault::Fuse => sim.nodes[node].machine.drive.lock().fuse = Some(rng.u32(..40)),
            Fault::Outage => sim.kill_all(),
            Fault::Corrupt => {
                if sim.nodes[node].machine.drive.lock().corrupt(rng) {
                    sim.world.note(Seen::Corruption);
                }
            }
            Fault::DeleteDirectory => sim.delete_directory(node),
            Fault::FullDisk => {
                sim.set_disk_full(node, true);
                self.later(move |sim| sim.set_disk_full(node, false));
            }
            Fault::LowDisk => {
                sim.set_disk_low(node, true);
                self.later(move |sim| sim.set_disk_low(node, false));
            }
            Fault::Freeze => sim.freeze(node, span),
            Fault::Move | Fault::AwayAndBack => {
                let before = sim.world.kafka.partition(partition).lease.map(|lease| lease.worker);
                let Some((before, after)) = before.zip(rng.choice(sim.members())) else { return };
                sim.assign(partition, after);
                if matches!(fault, Fault::AwayAndBack) && before != after {
                    sim.run_for(span / 20);
                    if sim.nodes[before].member {
                        sim.world.note(Seen::AwayAndBack);
                        sim.assign(partition, before);
                    }
                }
            }
            Fault::SlowFetch if rng.bool() => sim.delay_fetches(node, span, 0),
            Fault::SlowFetch => sim.delay_fetches(node, 0, span.min(1_500)),
            Fault::Clock => sim.step_clock(node, span as i64 * pick(rng, &[-1, 1])),
            Fault::AddPartition if sim.world.kafka.partitions.len() < MOST_PARTITIONS => {
                sim.add_partition();
            }
            Fault::AddPartition => {}
            Fault::ProducerTransaction => {
                sim.begin_producer_transaction();
                let commit = rng.bool();
                self.later(move |sim| sim.end_producer_transaction(commit));
            }
            Fault::Target => {
                let leaderless = Health::Leaderless(rng.i32(0..3));
                sim.set_flaky(pick(rng, &[Health::Missing, Health::Denied, leaderless]));
                self.later(|sim| sim.set_flaky(Health::Fine));
            }
            Fault::Pause => sim.set_paused(pick(rng, &target::PAUSABLE), rng.u8(..3) > 0),
        }
        if matches!(fault, Fault::Kill | Fault::PowerCut | Fault::Fuse | Fault::Outage) {
            self.later(Sim::start_all);
        }
    }
}
