//! What a node runs on: Kafka, a data directory, clocks and tasks.

use std::time::{Duration, Instant, SystemTime};

use kdelay_slotlog::DataDir;

use crate::broker::Broker;

/// The service gives each task a thread, on which its calls may block. The simulator runs all
/// tasks on one thread, in virtual time. So a task awaits one thing at a time, and holds no lock
/// while it does.
pub trait Host: Send + Sync + 'static {
    type Broker: Broker;
    type DataDir: DataDir;

    fn broker(&self) -> &Self::Broker;

    fn data_dir(&self) -> &Self::DataDir;

    /// The monotonic clock.
    fn now(&self) -> Instant;

    /// The machine's wall clock, which may step either way.
    fn system_time(&self) -> SystemTime;

    fn random(&self) -> u64;

    fn spawn(&self, name: &'static str, task: impl AsyncFnOnce() + Send + 'static);

    /// `None` if `future` is not ready within `limit`. It is polled at least once.
    async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T>;

    async fn sleep(&self, span: Duration) {
        self.timeout(span, std::future::pending::<()>()).await;
    }

    /// How long ago `earlier` was; zero if it is still to come.
    fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }

    /// How long until `later`; zero if it has passed.
    fn until(&self, later: Instant) -> Duration {
        later.saturating_duration_since(self.now())
    }
}
