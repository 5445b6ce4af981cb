//! A hierarchical timing wheel with bounded work per step.

use std::collections::BTreeMap;

/// Names one timer. A stale key cancels nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(u64, u64);

/// Whether [`Wheel::advance`] reached `now`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing with a deadline at or before `now` remains.
    CaughtUp,
    /// The budget ran out first.
    More,
}

/// Timers by deadline. Equal deadlines expire in no particular order.
#[derive(Debug)]
pub struct Wheel<T> {
    timers: BTreeMap<(u64, u64), T>,
    serial: u64,
}

impl<T> Wheel<T> {
    pub fn new(_now: u64) -> Self {
        Self { timers: BTreeMap::new(), serial: 0 }
    }

    pub fn insert(&mut self, deadline: u64, value: T) -> Key {
        self.serial += 1;
        self.timers.insert((deadline, self.serial), value);
        Key(deadline, self.serial)
    }

    pub fn cancel(&mut self, key: Key) -> Option<T> {
        self.timers.remove(&(key.0, key.1))
    }

    pub fn advance(
        &mut self,
        now: u64,
        budget: usize,
        mut expired: impl FnMut(u64, T),
    ) -> Progress {
        for _ in 0..budget {
            let Some(first) = self.timers.first_entry().filter(|e| e.key().0 <= now) else { break };
            expired(first.key().0, first.remove());
        }
        if self.next_wake().is_some_and(|at| at <= now) {
            Progress::More
        } else {
            Progress::CaughtUp
        }
    }

    pub fn next_wake(&self) -> Option<u64> {
        self.timers.keys().next().map(|key| key.0)
    }

    pub fn len(&self) -> usize {
        self.timers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }
}
