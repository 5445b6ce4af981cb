//! The way between a machine and the brokers, on which a request may be slow or its answer lost.
//!
//! Invariant: a request that has left takes effect, however late, even if its sender has died.

use tokio::sync::oneshot;

use super::Cluster;
use crate::coverage::Seen;
use crate::runtime::clock::MS;
use crate::setup::pick;

/// After a call has timed out: for a new producer, and for the back-off of a target that was blamed.
pub(crate) const RECOVERY_MS: u64 = 5_000;
/// Longer than any caller waits.
const LOST: u64 = 60_000 * MS;
const SLOW_FACTOR: u64 = 60;

impl Cluster {
    /// How long one way takes.
    pub(crate) fn hop(&mut self) -> u64 {
        let factor = if self.now() < self.network.slow_until { SLOW_FACTOR } else { 1 };
        factor * self.rng.u64(self.network.latency / 10..=self.network.latency / 2)
    }

    pub(crate) fn is_unlucky(&mut self) -> bool {
        self.network.mishaps > 0 && self.rng.u32(..1_000) < self.network.mishaps
    }

    /// What bad luck adds to a request's way: mostly nothing.
    pub(crate) fn hold_up(&mut self) -> u64 {
        if !self.is_unlucky() {
            return 0;
        }
        let longest_ms = pick(&mut self.rng, &[100, 1_500, 7_000]);
        let delay = self.rng.u64(..longest_ms * MS);
        self.trouble(Seen::SlowRequest, delay / MS + RECOVERY_MS);
        delay
    }

    /// Acts at `at`, or once the machine and the brokers can talk again.
    pub(crate) fn when_reachable(
        &mut self,
        machine: usize,
        at: u64,
        action: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        self.at(at, move |cluster| {
            let reachable_at = cluster.network.reachable_at(machine);
            if reachable_at <= cluster.now() {
                return action(cluster);
            }
            // What has queued up is then served in any order.
            let at = reachable_at + cluster.hop();
            cluster.when_reachable(machine, at, action);
        });
    }

    /// Sends a request that changes something. It leaves no earlier than `from`.
    pub(crate) fn request<T: Send + 'static>(
        &mut self,
        machine: usize,
        from: u64,
        handle: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (respond, response) = oneshot::channel();
        let arrival = from.max(self.now()) + self.hop() + self.hold_up();
        self.when_reachable(machine, arrival, move |cluster| {
            let (answer, mut back) = (handle(cluster), cluster.hop());
            if cluster.is_unlucky() {
                cluster.trouble(Seen::LostResponse, 2 * RECOVERY_MS);
                back = LOST;
            }
            cluster.when_reachable(machine, cluster.now() + back, |_| drop(respond.send(answer)));
        });
        response
    }
}
