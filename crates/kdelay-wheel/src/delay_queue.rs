//! Puts the wheel on [`Instant`]s, at one tick a millisecond.
//!
//! Invariant: deadlines round up and `now` rounds down, so nothing expires early.

use std::time::{Duration, Instant};

use crate::{Key, Progress, Wheel};

const NANOS_PER_TICK: u128 = 1_000_000;

/// How far [`DelayQueue::next_wake`] looks ahead, since an `Instant` cannot hold every deadline.
const LONGEST_SLEEP_TICKS: u64 = 30 * 365 * 24 * 60 * 60 * 1000;

/// An in-process delay queue, accurate to a millisecond. It needs no runtime and never sleeps.
///
/// ```
/// use std::time::{Duration, Instant};
/// use kdelay_wheel::DelayQueue;
///
/// let mut queue = DelayQueue::new();
/// queue.insert(Duration::from_millis(5), "hello");
/// queue.insert(Duration::from_millis(20), "world");
/// let key = queue.insert(Duration::from_secs(3600), "never mind");
/// queue.cancel(key);
///
/// let mut words = Vec::new();
/// while let Some(wake) = queue.next_wake() {
///     std::thread::sleep(wake.saturating_duration_since(Instant::now()));
///     queue.advance(Instant::now(), 1024, |word| words.push(word));
/// }
/// assert_eq!(words, ["hello", "world"]);
/// ```
#[derive(Debug)]
pub struct DelayQueue<T> {
    wheel: Wheel<T>,
    origin: Instant,
    /// The tick of the latest advance.
    now: u64,
}

impl<T> DelayQueue<T> {
    /// Makes an empty queue.
    pub fn new() -> Self {
        Self::starting_at(Instant::now())
    }

    /// Makes an empty queue that counts milliseconds from `origin`. Earlier deadlines count as
    /// `origin`. With [`insert_at`](Self::insert_at), this keeps the real clock out of a test.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use kdelay_wheel::DelayQueue;
    ///
    /// let start = Instant::now();
    /// let mut queue = DelayQueue::starting_at(start);
    /// queue.insert_at(start + Duration::from_micros(1_500), ());
    /// assert_eq!(queue.next_wake(), Some(start + Duration::from_millis(2)));
    /// ```
    pub fn starting_at(origin: Instant) -> Self {
        Self { wheel: Wheel::new(0), origin, now: 0 }
    }

    /// Holds `value` for `delay` from the present. Any delay is allowed, even [`Duration::MAX`].
    pub fn insert(&mut self, delay: Duration, value: T) -> Key {
        match Instant::now().checked_add(delay) {
            Some(deadline) => self.insert_at(deadline, value),
            None => self.wheel.insert(u64::MAX, value),
        }
    }

    /// Holds `value` until `deadline`.
    pub fn insert_at(&mut self, deadline: Instant, value: T) -> Key {
        let nanos = deadline.saturating_duration_since(self.origin).as_nanos();
        self.wheel.insert(nanos.div_ceil(NANOS_PER_TICK).try_into().unwrap_or(u64::MAX), value)
    }

    /// Takes a value out before its time. `None` if it has expired or been cancelled.
    pub fn cancel(&mut self, key: Key) -> Option<T> {
        self.wheel.cancel(key)
    }

    /// Passes `expired` the values that are due at `now`, earliest first, within a budget of work
    /// as in [`Wheel::advance`].
    pub fn advance(&mut self, now: Instant, budget: usize, mut expired: impl FnMut(T)) -> Progress {
        let Some(elapsed) = now.checked_duration_since(self.origin) else {
            return Progress::CaughtUp;
        };
        // The last tick stands for every deadline beyond it, so the clock stops short of it.
        self.now = elapsed.as_millis().min(u128::from(u64::MAX - 1)) as u64;
        self.wheel.advance(self.now, budget, |_, value| expired(value))
    }

    /// When to call [`advance`](Self::advance) next, or `None` if there is no need until an insert.
    pub fn next_wake(&self) -> Option<Instant> {
        let tick = self.wheel.next_wake()?.min(self.now.saturating_add(LONGEST_SLEEP_TICKS));
        self.origin.checked_add(Duration::from_millis(tick))
    }

    /// How many values are waiting.
    pub fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Whether no value is waiting.
    pub fn is_empty(&self) -> bool {
        self.wheel.is_empty()
    }
}

impl<T> Default for DelayQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}
