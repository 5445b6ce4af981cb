//! The queues under comparison, each driven in the cheapest way that it allows.
//!
//! None is told the number of timers beforehand. Those that can stop in mid-tick do so after
//! `BUDGET` timers, so their longest step is one that the caller could not have avoided.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hierarchical_hash_wheel_timer::wheels::cancellable::{self, CancellableTimerEntry};
use hierarchical_hash_wheel_timer::wheels::quad_wheel::QuadWheelWithOverflow;
use kdelay_wheel::{Progress, Wheel};
use tokio_util::time::{DelayQueue, delay_queue};

const BUDGET: usize = 1024;

pub(crate) trait Queue {
    const NAME: &str;
    type Key: Copy;

    fn new() -> Self;
    /// Ids count up from zero, and all inserts come before the first step.
    fn insert(&mut self, deadline: u64, id: u32) -> Self::Key;
    fn cancel(&mut self, key: Self::Key);
    /// Returns whether more remains to do at `now`, which grows by one at a time.
    fn step(&mut self, now: u64, expired: impl FnMut(u32)) -> bool;
}

pub(crate) struct Kdelay(Wheel<u32>);

impl Queue for Kdelay {
    const NAME: &str = "kdelay-wheel";
    type Key = kdelay_wheel::Key;

    fn new() -> Self {
        Self(Wheel::new(0))
    }

    fn insert(&mut self, deadline: u64, id: u32) -> Self::Key {
        self.0.insert(deadline, id)
    }

    fn cancel(&mut self, key: Self::Key) {
        self.0.cancel(key);
    }

    fn step(&mut self, now: u64, mut expired: impl FnMut(u32)) -> bool {
        self.0.advance(now, BUDGET, |_, id| expired(id)) == Progress::More
    }
}

/// Cancellation for queues that have none: a bit for each id, checked at expiry. It asks less than
/// a real cancel, since it returns no value, frees nothing and relies on ids being dense.
#[derive(Default)]
struct Cancelled(Vec<u64>);

impl Cancelled {
    fn insert(&mut self, id: u32) {
        let word = id as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (id % 64);
    }

    fn contains(&self, id: u32) -> bool {
        self.0.get(id as usize / 64).is_some_and(|word| word & (1 << (id % 64)) != 0)
    }
}

pub(crate) struct Heap(BinaryHeap<Reverse<(u64, u32)>>, Cancelled);

impl Queue for Heap {
    const NAME: &str = "BinaryHeap";
    type Key = u32;

    fn new() -> Self {
        Self(BinaryHeap::new(), Cancelled::default())
    }

    fn insert(&mut self, deadline: u64, id: u32) -> u32 {
        self.0.push(Reverse((deadline, id)));
        id
    }

    fn cancel(&mut self, id: u32) {
        self.1.insert(id);
    }

    fn step(&mut self, now: u64, mut expired: impl FnMut(u32)) -> bool {
        for _ in 0..BUDGET {
            let Some(&Reverse((_, id))) = self.0.peek().filter(|first| first.0.0 <= now) else {
                return false;
            };
            self.0.pop();
            if !self.1.contains(id) {
                expired(id);
            }
        }
        true
    }
}

/// The plain wheel of `hierarchical_hash_wheel_timer`, which has no keys and cannot cancel.
pub(crate) struct HashWheel(QuadWheelWithOverflow<u32>, Cancelled);

impl Queue for HashWheel {
    const NAME: &str = "hash wheel, plain";
    type Key = u32;

    fn new() -> Self {
        Self(QuadWheelWithOverflow::default(), Cancelled::default())
    }

    fn insert(&mut self, deadline: u64, id: u32) -> u32 {
        self.0.insert_with_delay(id, Duration::from_millis(deadline)).expect("a future deadline");
        id
    }

    fn cancel(&mut self, id: u32) {
        self.1.insert(id);
    }

    fn step(&mut self, _now: u64, expired: impl FnMut(u32)) -> bool {
        self.0.tick().into_iter().filter(|&id| !self.1.contains(id)).for_each(expired);
        false
    }
}

#[derive(Debug)]
struct Id(u32);

impl CancellableTimerEntry for Id {
    type Id = u32;

    fn id(&self) -> &u32 {
        &self.0
    }
}

/// The same crate's wheel that can cancel.
pub(crate) struct CancellableHashWheel(cancellable::QuadWheelWithOverflow<Id>);

impl Queue for CancellableHashWheel {
    const NAME: &str = "hash wheel, cancellable";
    type Key = u32;

    fn new() -> Self {
        Self(cancellable::QuadWheelWithOverflow::new())
    }

    fn insert(&mut self, deadline: u64, id: u32) -> u32 {
        let delay = Duration::from_millis(deadline);
        self.0.insert_ref_with_delay(Rc::new(Id(id)), delay).expect("a future deadline");
        id
    }

    fn cancel(&mut self, id: u32) {
        self.0.cancel(&id).expect("a pending timer");
    }

    fn step(&mut self, _now: u64, expired: impl FnMut(u32)) -> bool {
        self.0.tick().into_iter().map(|id| id.0).for_each(expired);
        false
    }
}

/// Runs on tokio's paused clock, which is moved only while timers are due: moving it costs a turn
/// of the runtime.
pub(crate) struct Tokio {
    queue: DelayQueue<u32>,
    start: tokio::time::Instant,
    now: u64,
    earliest: u64,
    runtime: &'static tokio::runtime::Runtime,
    _entered: tokio::runtime::EnterGuard<'static>,
}

impl Queue for Tokio {
    const NAME: &str = "tokio-util DelayQueue";
    type Key = delay_queue::Key;

    fn new() -> Self {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().expect("a runtime");
        // Leaked so that it can be entered once, rather than at every insert.
        let runtime = &*Box::leak(Box::new(runtime));
        let _entered = runtime.enter();
        let (queue, start) = (DelayQueue::new(), tokio::time::Instant::now());
        Self { queue, start, now: 0, earliest: u64::MAX, runtime, _entered }
    }

    fn insert(&mut self, deadline: u64, id: u32) -> Self::Key {
        self.earliest = self.earliest.min(deadline);
        self.queue.insert_at(id, self.start + Duration::from_millis(deadline))
    }

    fn cancel(&mut self, key: Self::Key) {
        self.queue.remove(&key);
    }

    fn step(&mut self, now: u64, mut expired: impl FnMut(u32)) -> bool {
        if now < self.earliest {
            return false;
        }
        let elapsed = Duration::from_millis(now - std::mem::replace(&mut self.now, now));
        self.runtime.block_on(tokio::task::unconstrained(async {
            tokio::time::advance(elapsed).await;
            for _ in 0..BUDGET {
                match self.queue.poll_expired(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(Some(timer)) => expired(timer.into_inner()),
                    _ => return false,
                }
            }
            true
        }))
    }
}
