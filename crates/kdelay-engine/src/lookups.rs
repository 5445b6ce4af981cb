//! Keeps track of which waiting requests, or announcements, have had their names looked up in the
//! cold index.
//!
//! Invariant: one is applied only once every cold message with its name is in memory.

use kdelay_slotlog::NameHash;

use crate::store::Store;

/// Both are counts from the front of the queue.
#[derive(Default)]
pub(crate) struct NameLookups {
    answered: usize,
    asked: usize,
    is_reading: bool,
}

impl NameLookups {
    /// How many may be applied.
    pub(crate) fn answered(&self) -> usize {
        self.answered
    }

    /// How many have names that must stay in memory.
    pub(crate) fn asked(&self) -> usize {
        self.asked
    }

    /// The names to look up for the first `wanted` of the queue, if any. `from` gives the names of
    /// those from a position on.
    pub(crate) fn begin<Names: Iterator<Item = Option<NameHash>>>(
        &mut self,
        store: &Store,
        wanted: usize,
        from: impl Fn(usize) -> Names,
    ) -> Option<Vec<NameHash>> {
        if self.is_reading || wanted <= self.asked {
            return None;
        }
        // A read that finds its every name may go to the disk for each, while deliveries wait.
        let most = if store.has_cold_names() { store.tuning.step_budget } else { usize::MAX };
        let mut names = Vec::new();
        while self.asked < wanted && names.is_empty() {
            let count = most.min(wanted - self.asked);
            if store.has_cold_names() {
                names.extend(from(self.asked).take(count).flatten());
            }
            self.asked += count;
        }
        self.is_reading = !names.is_empty();
        self.answered = if self.is_reading { self.answered } else { self.asked };
        self.is_reading.then_some(names)
    }

    pub(crate) fn end(&mut self) {
        (self.answered, self.is_reading) = (self.asked, false);
    }

    /// These many have left the front of the queue.
    pub(crate) fn consume(&mut self, count: usize) {
        (self.answered, self.asked) = (self.answered - count, self.asked - count);
    }

    /// The queue has been cut to this length.
    pub(crate) fn truncate(&mut self, length: usize) {
        (self.answered, self.asked) = (self.answered.min(length), self.asked.min(length));
    }
}
