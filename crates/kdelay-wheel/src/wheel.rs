//! Shares a step's budget between expiring, splitting and sweeping, in that order.
//!
//! Invariant: the rings hold one entry for each pending timer, plus `cancelled` others.

use std::fmt;

use crate::bucket::{CHUNK, Entry};
use crate::ring::{Agenda, Ring, Step, Sweep};
use crate::values::{Key, Values};

/// Cancelled entries tolerated for each pending timer. Waiting for a majority means that a sweep
/// drops most of what it visits.
const CANCELLED_PER_PENDING: usize = 2;

/// A chunk at every cancel would pack a whole sweep into one short run of cancels. The last chunk's
/// worth is not paced, so that a wheel emptied by cancels has no reason to wake.
const CANCELS_PER_SWEEP: usize = 16;

/// Whether [`Wheel::advance`] reached `now`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing with a deadline at or before `now` remains.
    CaughtUp,
    /// The budget ran out first: advance again.
    More,
}

/// Timers that each hold a `T` until a deadline, in ticks of the caller's choosing.
///
/// ```
/// use kdelay_wheel::{Progress, Wheel};
///
/// let mut wheel = Wheel::new(1_000);
/// wheel.insert(1_250, "remind");
/// let escalation = wheel.insert(60_000, "escalate");
/// assert_eq!(wheel.next_wake(), Some(1_250));
///
/// let mut due = Vec::new();
/// let progress = wheel.advance(2_000, 1024, |deadline, task| due.push((deadline, task)));
/// assert_eq!((progress, due), (Progress::CaughtUp, vec![(1_250, "remind")]));
///
/// assert_eq!(wheel.cancel(escalation), Some("escalate"));
/// assert_eq!(wheel.cancel(escalation), None);
/// assert_eq!(wheel.next_wake(), None);
/// ```
pub struct Wheel<T> {
    /// The outermost ring, no coarser than the entries require. `None` without entries.
    root: Option<Box<Ring>>,
    /// The root's earliest tick, kept here so that an idle step reads no ring.
    earliest: Option<u64>,
    agenda: Agenda,
    values: Values<T>,
    cancelled: usize,
    sweep: Sweep,
    /// The latest `now` given. It places new rings and has no say in what expires.
    now: u64,
}

impl<T> Wheel<T> {
    /// Makes an empty wheel whose clock reads `now`.
    pub fn new(now: u64) -> Self {
        Self {
            root: None,
            earliest: None,
            agenda: Agenda::new(),
            values: Values::new(),
            cancelled: 0,
            sweep: Sweep::default(),
            now,
        }
    }

    /// Adds a timer. One whose deadline has passed expires at the next [`advance`](Self::advance).
    ///
    /// # Panics
    ///
    /// If the wheel runs out of keys, which takes over three billion pending timers.
    pub fn insert(&mut self, deadline: u64, value: T) -> Key {
        let key = self.values.insert(value);
        let root = match &mut self.root {
            Some(root) if root.covers(deadline) => root,
            root => {
                let wider = root.take().map(|root| root.widen(deadline));
                root.insert(wider.unwrap_or_else(|| Ring::spanning(self.now, deadline)))
            }
        };
        root.insert(Entry { deadline, key }, &mut self.agenda);
        self.earliest = Some(self.earliest.map_or(deadline, |earliest| earliest.min(deadline)));
        key
    }

    /// Removes a timer and returns its value, or `None` if it has expired or been cancelled.
    pub fn cancel(&mut self, key: Key) -> Option<T> {
        let value = self.values.remove(key)?;
        self.cancelled += 1;
        let is_turn = self.cancelled.is_multiple_of(CANCELS_PER_SWEEP) || self.cancelled <= CHUNK;
        if is_turn && self.needs_sweep() {
            self.sweep(CHUNK);
        }
        Some(value)
    }

    /// Passes `expired` the deadline and value of timers that are due at `now`, earliest first.
    ///
    /// Equal deadlines come in no particular order, though the same calls give the same order.
    /// `now` may be earlier or later than last time, by any amount.
    ///
    /// `budget` bounds the work: expiring a timer costs one unit, and so does moving one to a finer
    /// slot or clearing away a cancelled one. At most `budget` timers expire, while the rest of the
    /// work may overshoot by a few hundred units. Any budget but zero makes progress.
    ///
    /// What is left of the budget prepares for later deadlines. If that is not finished, the result
    /// is still [`Progress::CaughtUp`], and [`next_wake`](Self::next_wake) is `now` or earlier.
    pub fn advance(
        &mut self,
        now: u64,
        mut budget: usize,
        mut expired: impl FnMut(u64, T),
    ) -> Progress {
        self.now = now;
        if self.is_due(now) {
            budget = self.work(budget, |root, _, step| root.expire(now, step, &mut expired));
        }
        while let Some(&split) = self.agenda.first().filter(|split| split.at <= now && budget > 0) {
            budget = self.work(budget, |root, _, step| root.split(split, step));
        }
        if self.needs_sweep() {
            self.sweep(budget);
        }
        if self.is_due(now) { Progress::More } else { Progress::CaughtUp }
    }

    /// When [`advance`](Self::advance) next has work, or `None` if it has none until an insert.
    ///
    /// This is never later than the earliest deadline, and may be in the past. It is earlier when a
    /// crowded slot is to be split or cancelled timers are to be cleared away.
    pub fn next_wake(&self) -> Option<u64> {
        let split = self.agenda.first().map_or(u64::MAX, |split| split.at);
        let sweep = if self.needs_sweep() { self.now } else { u64::MAX };
        self.earliest.map(|earliest| earliest.min(split).min(sweep))
    }

    /// How many timers are pending.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether no timer is pending.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn is_due(&self, now: u64) -> bool {
        self.earliest.is_some_and(|earliest| earliest <= now)
    }

    fn needs_sweep(&self) -> bool {
        self.cancelled > self.len() * CANCELLED_PER_PENDING
    }

    fn sweep(&mut self, mut budget: usize) {
        while budget > 0 && self.needs_sweep() {
            budget = self.work(budget, |root, sweep, step| root.sweep(sweep, step));
        }
    }

    /// Runs `job` on the rings, and returns what it left of the budget.
    #[inline]
    fn work(
        &mut self,
        budget: usize,
        job: impl FnOnce(&mut Ring, &mut Sweep, &mut Step<T>),
    ) -> usize {
        let Self { root, agenda, values, cancelled, sweep, .. } = self;
        let root = root.as_mut().expect("there is work only while there are entries");
        let mut step = Step { budget, values, agenda, cancelled };
        job(root, sweep, &mut step);
        let left = step.budget;

        while let Some(finer) = root.narrow() {
            *root = finer;
        }
        self.earliest = root.earliest();
        if self.earliest.is_none() {
            self.root = None;
        }
        left
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel")
            .field("len", &self.len())
            .field("next_wake", &self.next_wake())
            .finish_non_exhaustive()
    }
}
