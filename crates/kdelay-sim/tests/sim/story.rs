//! The words that stories are told in. Times are milliseconds since the start.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

use fastrand::Rng;
use kdelay_protocol::{EventKind, Misfire};
use kdelay_sim::target::SINGLE;
use kdelay_sim::{Kind, Request, START, Setup, Sim, When};

pub(crate) const NOTHING: [&str; 0] = [];

fn chosen_seeds() -> Option<Range<u64>> {
    let chosen = std::env::var("KDELAY_TEST_SEEDS").ok()?;
    let (first, end) = chosen.split_once("..").expect("KDELAY_TEST_SEEDS is FIRST..END");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// Tells a story with so many seeds, or with those in `KDELAY_TEST_SEEDS`. A single one is traced.
pub(crate) fn for_seeds(count: u64, story: impl Fn(u64) + RefUnwindSafe) {
    let seeds = chosen_seeds().unwrap_or(0..count);
    let failed = Vec::from_iter(seeds.filter(|&seed| catch_unwind(|| story(seed)).is_err()));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// It has started up by the time that the story begins, at 100.
pub(crate) fn started(setup: Setup) -> Sim {
    let mut sim =
        Sim::new(Setup { trace: chosen_seeds().is_some_and(|it| it.count() == 1), ..setup });
    sim.run_until(100);
    sim
}

/// With one node for each partition.
pub(crate) fn cluster(partitions: usize) -> Sim {
    started(Setup { nodes: partitions, partitions, ..Setup::default() })
}

pub(crate) fn unnamed(value: &str, due: u64) -> Request {
    Request::new(Kind::Once(When::Until(START + due)), SINGLE).value(value)
}

/// Its value is its id, unless it is given another.
pub(crate) fn schedule(id: &str, due: u64) -> Request {
    unnamed(id, due).id(id)
}

pub(crate) fn cancel(id: &str) -> Request {
    Request::new(Kind::Cancel, SINGLE).id(id)
}

pub(crate) fn reschedule(id: &str, due: u64) -> Request {
    Request::new(Kind::Reschedule(When::Until(START + due)), SINGLE).id(id)
}

pub(crate) fn every_second(id: &str, times: Option<u64>, misfire: Misfire) -> Request {
    let kind = Kind::Series { every_ms: 1_000, times, misfire, cron: false };
    Request::new(kind, SINGLE).id(id).value(id)
}

/// The values of the deliveries, in order.
pub(crate) fn delivered(sim: &Sim) -> Vec<&str> {
    let deliveries = sim.history().outputs.iter().filter(|output| output.target.is_some());
    let values = deliveries.map(|output| output.record.value.as_deref().unwrap_or_default());
    values.map(|value| str::from_utf8(value).unwrap()).collect()
}

/// The due times of the deliveries and dead letters, in order.
pub(crate) fn due_times(sim: &Sim) -> Vec<u64> {
    let dues = sim.history().outputs.iter().filter_map(|it| it.record.header("delayed-due"));
    dues.map(|due| due.parse::<u64>().unwrap() - START).collect()
}

pub(crate) fn count(sim: &Sim, kind: EventKind) -> usize {
    sim.history().events.iter().filter(|event| event.event == kind).count()
}

/// How late each delivery and dead letter was, in order.
pub(crate) fn lateness(sim: &Sim) -> Vec<u64> {
    let outputs = sim.history().outputs.iter();
    outputs.zip(due_times(sim)).map(|(output, due)| output.at - START - due).collect()
}

pub(crate) fn pause(id: &str, paused: bool) -> Request {
    Request::new(Kind::Pause(paused), SINGLE).id(id)
}

pub(crate) fn cancel_tag(tag: &'static str) -> Request {
    Request::new(Kind::CancelTag { everywhere: false }, SINGLE).tag(tag)
}

/// Sends each request to its partition, 10 ms apart, while no node can read the intake. The nodes
/// then do so 300 ms apart, in the order of their `turns`.
pub(crate) fn in_an_outage(sim: &mut Sim, requests: &[(i32, Request)], turns: &[u64]) {
    for (node, turn) in turns.iter().enumerate() {
        sim.delay_fetches(node, 1_000 + turn * 300, 0);
    }
    for (partition, request) in requests {
        sim.send(*partition, request.clone());
        sim.run_for(10);
    }
}

/// What may happen between two requests, beside nodes that fall behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    None,
    Kills,
    AddedPartitions,
}

impl Trouble {
    pub(crate) fn drawn(rng: &mut Rng) -> Self {
        [Self::None, Self::None, Self::Kills, Self::AddedPartitions][rng.usize(..4)]
    }

    /// Returns how many partitions it has added.
    pub(crate) fn strike(
        self,
        sim: &mut Sim,
        rng: &mut Rng,
        nodes: usize,
        partitions: usize,
    ) -> usize {
        match self {
            Self::Kills if rng.u8(..8) == 0 => {
                let node = rng.usize(..nodes);
                sim.kill(node);
                sim.start(node);
                0
            }
            Self::AddedPartitions if partitions < 6 && rng.u8(..12) == 0 => {
                sim.add_partition();
                1
            }
            _ => 0,
        }
    }
}
