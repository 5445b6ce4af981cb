//! Virtual time, in microseconds since the run began. The brokers' clock shows exactly this.
//!
//! Invariant: time stands still while a task is polled, and every wait lets some of it pass.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

/// The brokers' clock when a run begins, in Unix milliseconds: a whole minute.
pub const START: u64 = 1_798_200_000_000;
/// Microseconds in a millisecond.
pub(crate) const MS: u64 = 1_000;
pub(crate) const NEVER: u64 = u64::MAX;
/// A task that reads the clock this often without waiting is in an endless loop.
const MOST_READS_IN_A_TURN: u64 = 5_000_000;

pub(crate) fn micros(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000).try_into().unwrap_or(NEVER)
}

pub(crate) fn unix_ms(at: u64) -> u64 {
    START + at / MS
}

/// Only one thread uses it. It is atomic because a node's host must be `Sync`.
pub(crate) struct Clock {
    base: Instant,
    now: AtomicU64,
    /// The earliest deadline that the task in hand waits for.
    deadline: AtomicU64,
    reads: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { base: Instant::now(), now: 0.into(), deadline: NEVER.into(), reads: 0.into() }
    }

    pub(crate) fn now(&self) -> u64 {
        self.now.load(Relaxed)
    }

    pub(crate) fn instant_of(&self, at: u64) -> Instant {
        self.base + Duration::from_micros(at)
    }

    /// The time, for a task.
    pub(crate) fn read(&self) -> Instant {
        let reads = self.reads.load(Relaxed) + 1;
        check!("spin", reads < MOST_READS_IN_A_TURN, "a task never waits");
        self.reads.store(reads, Relaxed);
        self.instant_of(self.now())
    }

    pub(crate) fn advance_to(&self, at: u64) {
        self.now.store(at.max(self.now()), Relaxed);
    }

    /// Ends a task's turn, and returns when it wants the next.
    pub(crate) fn take_deadline(&self) -> u64 {
        let deadline = self.deadline.load(Relaxed);
        self.deadline.store(NEVER, Relaxed);
        self.reads.store(0, Relaxed);
        deadline
    }

    pub(crate) async fn timeout<T>(&self, span: u64, future: impl Future<Output = T>) -> Option<T> {
        let (deadline, mut future) = (self.now().saturating_add(span.max(1)), pin!(future));
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending if self.now() >= deadline => Poll::Ready(None),
            Poll::Pending => {
                self.deadline.store(self.deadline.load(Relaxed).min(deadline), Relaxed);
                Poll::Pending
            }
        })
        .await
    }

    pub(crate) async fn sleep(&self, span: u64) {
        self.timeout(span, std::future::pending::<()>()).await;
    }
}
