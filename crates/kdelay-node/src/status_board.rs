//! Adds up what an intake's workers publish, for the API, the gauges and the rate limits.

use std::sync::Arc;

use kdelay_engine::{TargetStatus, Throttle};
use parking_lot::Mutex;

use crate::settings::NodeSettings;
use crate::status::{
    IntakeStatus, PartitionState, RestoreStatus, StandbyCopies, StandbyStatus, WorkerStatus,
};
use crate::telemetry::Meters;

pub(crate) struct StatusBoard {
    intake: String,
    workers: Mutex<Vec<WorkerStatus>>,
    standby: Mutex<StandbyStatus>,
    throttle: Arc<Throttle>,
    /// A limit holds, and so is shown, while nothing is pending for its target too.
    limited: Vec<TargetStatus>,
}

fn targets(workers: &[WorkerStatus]) -> impl Iterator<Item = TargetStatus> {
    workers.iter().flat_map(|worker| worker.targets.iter().cloned())
}

impl StatusBoard {
    pub(crate) fn new(intake: &str, settings: &NodeSettings, throttle: Arc<Throttle>) -> Self {
        let limited = settings.rate_limits.clone().into_iter().map(|(target, rate)| TargetStatus {
            target,
            rate_limit: Some(rate),
            ..TargetStatus::default()
        });
        let workers = Mutex::new(vec![WorkerStatus::default(); settings.workers]);
        let standby = Mutex::default();
        Self { intake: intake.to_owned(), workers, standby, throttle, limited: limited.collect() }
    }

    pub(crate) fn publish(&self, worker: usize, new: WorkerStatus, all: u32, meters: &Meters) {
        let mut workers = self.workers.lock();
        workers[worker] = new;
        let targets = TargetStatus::merge(targets(&workers).chain(self.limited.iter().cloned()));
        meters.set_gauges(&workers, &targets, all);
        meters.set_progress(&workers, self.standby());

        let states = workers.iter().flat_map(|worker| &worker.partitions).map(|it| it.state);
        let delivering = states
            .filter(|it| matches!(it, PartitionState::Running | PartitionState::IntakePaused));
        self.throttle.set_served(&self.intake, delivering.count(), all);
    }

    pub(crate) fn publish_standby(&self, new: StandbyStatus, meters: &Meters) {
        *self.standby.lock() = new;
        meters.set_progress(&self.workers.lock(), new);
    }

    pub(crate) fn standby(&self) -> StandbyStatus {
        *self.standby.lock()
    }

    pub(crate) fn status(&self) -> IntakeStatus {
        let workers = self.workers.lock();
        let mut partitions: Vec<_> = workers.iter().flat_map(|it| it.partitions.clone()).collect();
        partitions.sort_by_key(|status| status.partition);
        let standby @ StandbyStatus { copies, lag, .. } = self.standby();
        IntakeStatus {
            partitions,
            targets: TargetStatus::merge(targets(&workers)),
            standby: (copies > 0).then_some(StandbyCopies { partitions: copies, lag }),
            restore: RestoreStatus::slowest(&workers, &standby),
        }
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
