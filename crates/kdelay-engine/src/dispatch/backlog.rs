//! A priority queue of messages that costs no more than a plain one while they come in sorted runs.
//!
//! Invariant: every run is sorted, and only the open one may be empty.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use crate::message::QueueItem;

#[derive(Default)]
pub(super) struct Backlog {
    open: VecDeque<QueueItem>,
    /// The run with the earliest head is on top.
    closed: BinaryHeap<Reverse<VecDeque<QueueItem>>>,
    len: usize,
}

impl Backlog {
    pub(super) fn push(&mut self, item: QueueItem) {
        if self.open.back().is_some_and(|last| *last > item) {
            self.open.shrink_to_fit();
            self.closed.push(Reverse(std::mem::take(&mut self.open)));
        }
        self.open.push_back(item);
        self.len += 1;
    }

    pub(super) fn first(&self) -> Option<QueueItem> {
        let closed = self.closed.peek().and_then(|run| run.0.front());
        self.open.front().into_iter().chain(closed).min().copied()
    }

    pub(super) fn pop_if(&mut self, wanted: impl FnOnce(&QueueItem) -> bool) -> Option<QueueItem> {
        let first = self.first().filter(wanted)?;
        if self.open.pop_front_if(|front| *front == first).is_none() {
            let mut run = self.closed.peek_mut()?;
            run.0.pop_front();
            if run.0.is_empty() {
                PeekMut::pop(run);
            }
        }
        self.len -= 1;
        Some(first)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Also gives back the memory of those that it drops.
    pub(super) fn retain(&mut self, keep: impl FnMut(&QueueItem) -> bool) {
        let Self { open, closed, .. } = std::mem::take(self);
        let runs = closed.into_iter().map(|run| run.0).chain([open]);
        runs.flatten().filter(keep).for_each(|item| self.push(item));
    }
}
