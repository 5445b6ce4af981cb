//! Compares the wheel with other timer queues, on thread CPU time.
//!
//! Each run inserts all its timers, cancels some in random order, then moves a simulated clock
//! through the deadlines a millisecond at a time. A closing table gives the mean and the
//! longest step: one insert, one cancel, or one call that expires timers.
//!
//! `cargo bench -p kdelay-wheel -- 1M/` runs the small workloads only.

mod queues;

use std::hint::black_box;
use std::time::Duration;

use cpu_time::ThreadTime;
use criterion::{Criterion, SamplingMode, Throughput};

use queues::{CancellableHashWheel, HashWheel, Heap, Kdelay, Queue, Tokio};

/// Deadlines are uniform over a minute that begins a minute from the start.
const DEADLINES: std::ops::Range<u64> = 60_000..120_000;

/// Reading the CPU clock costs more than an insert, so inserts and cancels are timed in batches,
/// and a whole batch counts as one step.
const BATCH: usize = 256;

struct Workload {
    name: String,
    deadlines: Vec<u64>,
    cancels: Vec<u32>,
}

impl Workload {
    fn new(millions: u32, cancelled_percent: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut cancels: Vec<_> = (0..millions * 1_000_000).collect();
        let deadlines = cancels.iter().map(|_| rng.u64(DEADLINES)).collect();
        rng.shuffle(&mut cancels);
        cancels.truncate(cancels.len() / 100 * cancelled_percent);
        Self { name: format!("{millions}M/{cancelled_percent}% cancelled"), deadlines, cancels }
    }

    /// Calls `lap` after each step, and returns the CPU time of them all.
    fn run<Q: Queue>(&self, mut lap: impl FnMut()) -> Duration {
        let cancelling = !self.cancels.is_empty();
        let mut keys = Vec::with_capacity(if cancelling { self.deadlines.len() } else { 0 });
        let mut queue = Q::new();
        let (mut id, mut fired) = (0, 0);
        let started = ThreadTime::now();
        for batch in self.deadlines.chunks(BATCH) {
            for &deadline in batch {
                let key = queue.insert(deadline, id);
                if cancelling {
                    keys.push(key);
                }
                id += 1;
            }
            lap();
        }
        for batch in self.cancels.chunks(BATCH) {
            batch.iter().for_each(|&id| queue.cancel(keys[id as usize]));
            lap();
        }
        for now in 1..=DEADLINES.end {
            let mut count = |id| {
                black_box(id);
                fired += 1;
            };
            while queue.step(now, &mut count) {
                lap();
            }
            lap();
        }
        let spent = started.elapsed();
        assert_eq!(fired, self.deadlines.len() - self.cancels.len());
        spent
    }

    /// The CPU time of a run, reading the clock included, and of its longest step.
    fn run_timing_steps<Q: Queue>(&self) -> (Duration, Duration) {
        let (mut longest, mut previous) = (Duration::ZERO, ThreadTime::now());
        let spent = self.run::<Q>(|| {
            let now = ThreadTime::now();
            longest = longest.max(now.duration_since(previous));
            previous = now;
        });
        (spent, longest)
    }
}

/// Criterion takes ten samples at least, which at ten million timers would last many minutes. So
/// it samples the small workloads, and a large one gets a single run for both columns of the table.
fn compare<Q: Queue>(criterion: &mut Criterion, workload: &Workload, table: &mut Vec<String>) {
    let timers = workload.deadlines.len();
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    if filter.is_some_and(|filter| !format!("{}/{}", workload.name, Q::NAME).contains(&filter)) {
        return;
    }
    let (mut spent, longest) = workload.run_timing_steps::<Q>();
    if timers <= 1_000_000 {
        spent = workload.run::<Q>(|| {});
        criterion
            .benchmark_group(&workload.name)
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(timers as u64))
            .bench_function(Q::NAME, |bencher| {
                bencher.iter_custom(|runs| (0..runs).map(|_| workload.run::<Q>(|| {})).sum())
            });
    }
    let mean = spent.as_nanos() as f64 / timers as f64;
    let longest = longest.as_secs_f64() * 1e3;
    table.push(format!("| {} | {} | {mean:.1} | {longest:.3} |", workload.name, Q::NAME));
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(1))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let mut table = Vec::new();
    for (millions, cancelled_percent) in [(1, 0), (1, 90), (10, 0), (10, 90)] {
        let workload = Workload::new(millions, cancelled_percent);
        compare::<Kdelay>(&mut criterion, &workload, &mut table);
        compare::<Heap>(&mut criterion, &workload, &mut table);
        compare::<HashWheel>(&mut criterion, &workload, &mut table);
        compare::<CancellableHashWheel>(&mut criterion, &workload, &mut table);
        compare::<Tokio>(&mut criterion, &workload, &mut table);
    }
    println!("| workload | queue | mean ns per timer | longest step, ms |\n|---|---|--:|--:|");
    println!("{}", table.join("\n"));
}
