//! Holds the entries of one slot, in chunks.
//!
//! Invariant: no operation touches more than a few chunks, however many there are.

use std::cmp::Reverse;
use std::collections::LinkedList;
use std::mem;

use crate::values::{Key, Values};

/// Entries in a full chunk: 4 KiB, and few enough to sort within a step.
pub(crate) const CHUNK: usize = 256;

const FIRST_CAPACITY: usize = 32;

/// A timer's place in a slot. It lingers for a while after the timer is cancelled.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) deadline: u64,
    pub(crate) key: Key,
}

pub(crate) struct Bucket {
    /// The chunk in use. Empty only if the whole bucket is.
    top: Vec<Entry>,
    /// No entry is earlier. Exact unless entries have left out of order.
    earliest: u64,
    /// Whether `top` is in order, earliest last.
    sorted: bool,
    full: LinkedList<Vec<Entry>>,
}

impl Bucket {
    pub(crate) const fn new() -> Self {
        Self { top: Vec::new(), earliest: u64::MAX, sorted: false, full: LinkedList::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.top.is_empty()
    }

    pub(crate) fn chunks(&self) -> usize {
        self.full.len() + usize::from(!self.is_empty())
    }

    pub(crate) fn earliest(&self) -> u64 {
        self.earliest
    }

    /// Returns whether the entry began a chunk.
    #[inline]
    pub(crate) fn push(&mut self, entry: Entry) -> bool {
        #[cfg(test)]
        crate::work::count(1);
        self.earliest = self.earliest.min(entry.deadline);
        let begins_chunk = self.top.len().is_multiple_of(CHUNK);
        if begins_chunk {
            self.begin_chunk();
        }
        if self.sorted {
            self.insert_in_order(entry.deadline, entry.key);
        } else {
            self.top.push(entry);
        }
        begins_chunk
    }

    #[cold]
    fn insert_in_order(&mut self, deadline: u64, key: Key) {
        let place = self.top.partition_point(|other| other.deadline >= deadline);
        self.top.insert(place, Entry { deadline, key });
    }

    #[cold]
    fn begin_chunk(&mut self) {
        if self.is_empty() {
            self.top.reserve_exact(FIRST_CAPACITY);
        } else {
            self.full.push_back(mem::replace(&mut self.top, Vec::with_capacity(CHUNK)));
        }
        self.sorted = false;
    }

    /// Hands over up to `limit` entries of one chunk, in any order, and returns how many.
    #[inline]
    pub(crate) fn take(&mut self, limit: usize, each: impl FnMut(Entry)) -> usize {
        let count = limit.min(self.top.len());
        self.top.drain(self.top.len() - count..).for_each(each);
        self.refill();
        count
    }

    /// Removes the earliest entry if it is due. The entries must fit one chunk or share a deadline.
    #[inline]
    pub(crate) fn pop_due(&mut self, now: u64) -> Option<Entry> {
        let entry = self.top.pop_if(|entry| entry.deadline <= now);
        if let Some(next) = self.top.last() {
            self.earliest = next.deadline;
        }
        self.refill();
        entry
    }

    /// Whether [`Self::pop_due`] may be called without a [`Self::sort`].
    pub(crate) fn is_sorted(&self) -> bool {
        self.sorted
    }

    /// Orders the chunk in use, and returns how many cancelled entries it dropped from it.
    pub(crate) fn sort<T>(&mut self, values: &Values<T>) -> usize {
        let dropped = drop_cancelled(&mut self.top, values);
        self.top.sort_unstable_by_key(|entry| Reverse(entry.deadline));
        self.sorted = true;
        self.refill();
        dropped
    }

    /// Drops the cancelled entries of the chunk in use. Returns how many it saw and dropped.
    pub(crate) fn sweep_top<T>(&mut self, values: &Values<T>) -> (usize, usize) {
        let counts = (self.top.len(), drop_cancelled(&mut self.top, values));
        if self.full.is_empty() {
            self.earliest = self.top.iter().map(|entry| entry.deadline).min().unwrap_or(u64::MAX);
        }
        self.refill();
        counts
    }

    /// Does the same for the oldest full chunk, whose survivors become the newest entries.
    pub(crate) fn sweep_oldest<T>(&mut self, values: &Values<T>) -> (usize, usize) {
        let mut chunk = self.full.pop_front().unwrap_or_default();
        let counts = (chunk.len(), drop_cancelled(&mut chunk, values));
        for entry in chunk {
            self.push(entry);
        }
        counts
    }

    #[inline]
    fn refill(&mut self) {
        if self.top.is_empty() {
            self.sorted = false;
            self.top = self.full.pop_back().unwrap_or_default();
            if self.top.is_empty() {
                self.earliest = u64::MAX;
            }
        }
    }
}

/// No branch depends on a look-up, so the cache misses overlap. That also warms the values of a
/// chunk that is about to expire.
fn drop_cancelled<T>(chunk: &mut Vec<Entry>, values: &Values<T>) -> usize {
    let mut pending = [false; CHUNK];
    for (pending, entry) in pending.iter_mut().zip(chunk.iter()) {
        *pending = values.contains(entry.key);
    }
    let (seen, mut kept) = (chunk.len(), 0);
    for (index, &pending) in pending[..seen].iter().enumerate() {
        chunk[kept] = chunk[index];
        kept += usize::from(pending);
    }
    chunk.truncate(kept);
    seen - kept
}
