//! One machine's way to the cluster, and the time-outs on it.

use std::sync::Arc;
use std::time::Duration;

use kdelay_node::{ErrorKind, KafkaError, Result};
use tokio::sync::oneshot;

use crate::kafka::{Cluster, SharedCluster};
use crate::runtime::clock::{Clock, micros};

pub(super) fn timed_out() -> KafkaError {
    KafkaError::new(ErrorKind::Retriable, "timed out")
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub cluster: SharedCluster,
    pub clock: Arc<Clock>,
    pub machine: usize,
}

impl Connection {
    /// Makes a request that changes nothing. Its answer is as old or as new as it can be.
    pub(super) async fn read<T>(
        &self,
        timeout: Duration,
        read: impl FnOnce(&mut Cluster) -> Result<T>,
    ) -> Result<T> {
        let (wait, round_trip, reads_first) = {
            let cluster = &mut *self.cluster.lock();
            let wait = cluster.network.reachable_at(self.machine).saturating_sub(cluster.now());
            (wait, cluster.hop() + cluster.hop() + cluster.hold_up(), cluster.rng.bool())
        };
        if wait + round_trip > micros(timeout) {
            self.clock.sleep(micros(timeout)).await;
            return Err(timed_out());
        }
        if wait == 0 && reads_first {
            let answer = read(&mut self.cluster.lock());
            self.clock.sleep(round_trip).await;
            return answer;
        }
        self.clock.sleep(wait + round_trip).await;
        read(&mut self.cluster.lock())
    }

    pub(super) async fn response<T>(
        &self,
        timeout: Duration,
        response: &mut oneshot::Receiver<T>,
    ) -> Result<T> {
        let answer = self.clock.timeout(micros(timeout), response).await;
        answer.and_then(|answer| answer.ok()).ok_or_else(timed_out)
    }
}
