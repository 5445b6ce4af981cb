//! Adds up what an intake's workers publish, for the API, the gauges and the rate limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_engine::Throttle;
use parking_lot::Mutex;

use crate::settings::Layout;
use crate::status::{IntakeStatus, PartitionState, TargetStatus, WorkerStatus};
use crate::telemetry::Meters;

/// Gives a process as much of each cluster-wide rate limit as it has of the partitions.
pub(crate) struct RateShares {
    pub throttle: Arc<Throttle>,
    limited: Vec<String>,
    /// For each intake: the partitions served here, and all of them.
    served: Mutex<BTreeMap<String, (usize, u32)>>,
}

impl RateShares {
    pub(crate) fn new(limits: &BTreeMap<String, f64>) -> Self {
        let (throttle, limited) = (Arc::new(Throttle::new(limits)), limits.keys().cloned());
        Self { throttle, limited: limited.collect(), served: Mutex::default() }
    }

    fn set(&self, intake: &str, here: usize, partitions: u32) {
        let mut served = self.served.lock();
        served.insert(intake.to_owned(), (here, partitions));
        let (own, all) = served.values().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        self.throttle.set_share((own as f64 / f64::from(all.max(1))).min(1.0));
    }
}

pub(crate) struct StatusBoard {
    intake: String,
    workers: Mutex<Vec<WorkerStatus>>,
    shares: Arc<RateShares>,
}

impl StatusBoard {
    pub(crate) fn new(intake: &str, workers: usize, of: Layout, shares: Arc<RateShares>) -> Self {
        shares.set(intake, 0, of.partitions);
        let workers = Mutex::new(vec![WorkerStatus::default(); workers]);
        Self { intake: intake.to_owned(), workers, shares }
    }

    pub(crate) fn publish(&self, worker: usize, new: WorkerStatus, all: u32, meters: &Meters) {
        let mut workers = self.workers.lock();
        workers[worker] = new;
        let mut targets = self.targets(&workers);
        // A limit holds, and so is shown, while nothing is pending for its target too.
        targets.extend(self.shares.limited.iter().map(|target| self.idle_target(target)));
        meters.set_gauges(&workers, &targets, all);

        let states = workers.iter().flat_map(|worker| &worker.partitions).map(|it| it.state);
        let delivering = states
            .filter(|it| matches!(it, PartitionState::Running | PartitionState::IntakePaused));
        self.shares.set(&self.intake, delivering.count(), all);
    }

    fn idle_target(&self, target: &str) -> TargetStatus {
        let rate_limit = self.shares.throttle.limit(target);
        TargetStatus { target: target.to_owned(), rate_limit, ..TargetStatus::default() }
    }

    fn targets(&self, workers: &[WorkerStatus]) -> Vec<TargetStatus> {
        let mut all = BTreeMap::new();
        for (name, part) in workers.iter().flat_map(|worker| &worker.targets) {
            let whole = all.entry(name).or_insert_with(|| self.idle_target(name));
            whole.pending += part.pending;
            whole.overdue_ms = whole.overdue_ms.max(part.overdue_ms);
            whole.paused |= part.paused;
            whole.fault = whole.fault.take().or(part.fault.map(str::to_owned));
        }
        all.into_values().collect()
    }

    pub(crate) fn status(&self) -> IntakeStatus {
        let workers = self.workers.lock();
        let mut partitions: Vec<_> = workers.iter().flat_map(|it| it.partitions.clone()).collect();
        partitions.sort_by_key(|status| status.partition);
        IntakeStatus { partitions, targets: self.targets(&workers) }
    }

    pub(crate) fn workers(&self) -> Vec<WorkerStatus> {
        self.workers.lock().clone()
    }

    /// The first worker's failure of a check.
    pub(crate) fn check(
        &self,
        check: impl Fn(&WorkerStatus) -> Result<(), String>,
    ) -> Result<(), String> {
        let result = self.workers.lock().iter().try_for_each(check);
        result.map_err(|why| format!("intake {}: {why}", self.intake))
    }
}
