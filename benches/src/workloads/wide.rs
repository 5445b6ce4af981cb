//! Lateness with many intake partitions, and with many targets.

use anyhow::Result;

use super::Bench;
use super::common::STEADY_MS;
use crate::plan::{Naming, Plan};
use crate::systems::{Kdelay, PARTITIONS, System};

const RATE: u64 = 500;
const MANY_PARTITIONS: i32 = 256;
const MANY_TARGETS: u64 = 10_000;

fn paced(bench: &Bench, naming: Naming) -> Plan {
    Plan { naming, ..Plan::paced(RATE, bench.span(STEADY_MS), bench.payload_bytes) }
}

pub(super) fn partitions(bench: &mut Bench) -> Result<()> {
    for partitions in [PARTITIONS, MANY_PARTITIONS] {
        let kdelay = Kdelay::start(bench.rig, bench.kind, partitions)?;
        let plan = paced(bench, Naming::Named);
        let lateness = kdelay.stream(&plan)?.lateness(plan.steady())?;
        bench.record_lateness(&format!("with {partitions}"), &lateness);
    }
    Ok(())
}

/// The topics stay, and would slow the broker for any later workload.
pub(super) fn targets(bench: &mut Bench) -> Result<()> {
    let kdelay = Kdelay::start(bench.rig, bench.kind, PARTITIONS)?;
    for (case, count) in
        [("until appended, with one", 1), ("until appended, with many", bench.count(MANY_TARGETS))]
    {
        let targets = kdelay.pipe.many_targets(count);
        for _ in 0..3 {
            let plan = paced(bench, Naming::Unnamed);
            let lateness = kdelay.pipe.scatter(&plan, &targets)?.lateness(plan.steady())?;
            bench.record_lateness(case, &lateness);
        }
    }
    Ok(())
}
