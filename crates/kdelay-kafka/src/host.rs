//! Runs a node's tasks on threads, one each, with the machine's clocks.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};

use kdelay_node::Host;
use kdelay_slotlog::LocalDataDir;

use crate::broker::Librdkafka;

pub struct ThreadHost {
    pub broker: Librdkafka,
    pub data_dir: LocalDataDir,
    pub wall_clock: fn() -> SystemTime,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Host for ThreadHost {
    type Broker = Librdkafka;
    type DataDir = LocalDataDir;

    fn broker(&self) -> &Librdkafka {
        &self.broker
    }

    fn data_dir(&self) -> &LocalDataDir {
        &self.data_dir
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn system_time(&self) -> SystemTime {
        (self.wall_clock)()
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn spawn(&self, name: &'static str, task: impl AsyncFnOnce() + Send + 'static) {
        let spawned = thread::Builder::new().name(name.into()).spawn(|| pollster::block_on(task()));
        spawned.expect("the system allows another thread");
    }

    /// Parks the task's own thread, which is as exact as a timer can be.
    async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        let (deadline, mut future) = (Instant::now() + limit, pin!(future));
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(value);
            }
            thread::park_timeout(deadline.checked_duration_since(Instant::now())?);
        }
    }
}
