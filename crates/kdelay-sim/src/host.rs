//! What a simulated process runs on.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use kdelay_node::Host;
use parking_lot::Mutex;

use crate::client::SimBroker;
use crate::runtime::clock::{MS, START, micros};
use crate::runtime::data_dir::SimDataDir;
use crate::runtime::executor::Inbox;

pub(crate) struct SimHost {
    pub broker: SimBroker,
    pub data_dir: SimDataDir,
    pub inbox: Arc<Mutex<Inbox>>,
    /// How far the machine's wall clock is ahead of the brokers'.
    pub skew_ms: Arc<AtomicI64>,
    pub rng: Mutex<Rng>,
}

impl Host for SimHost {
    type Broker = SimBroker;
    type DataDir = SimDataDir;

    fn broker(&self) -> &SimBroker {
        &self.broker
    }

    fn data_dir(&self) -> &SimDataDir {
        &self.data_dir
    }

    fn now(&self) -> Instant {
        self.broker.connection.clock.read()
    }

    fn system_time(&self) -> SystemTime {
        let start_ms = START.saturating_add_signed(self.skew_ms.load(Relaxed));
        UNIX_EPOCH + Duration::from_micros(start_ms * MS + self.broker.connection.clock.now())
    }

    fn random(&self) -> u64 {
        self.rng.lock().u64(..)
    }

    fn spawn(&self, name: &'static str, task: impl AsyncFnOnce() + Send + 'static) {
        self.inbox.lock().spawn(self.broker.connection.machine, name, task);
    }

    async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        self.broker.connection.clock.timeout(micros(limit), future).await
    }
}
