//! One partition of a Kafka topic, with transactions.
//!
//! Invariant: offsets are never used twice, and the marker that ends a transaction takes one.

use std::collections::BTreeMap;

pub(crate) type TransactionId = u64;

struct Entry<T> {
    /// `None` for a marker.
    value: Option<T>,
    transaction: Option<TransactionId>,
    aborted: bool,
}

pub(crate) struct Log<T> {
    pub start: u64,
    entries: Vec<Entry<T>>,
    /// The first offset of each open transaction.
    open: BTreeMap<TransactionId, u64>,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self { start: 0, entries: Vec::new(), open: BTreeMap::new() }
    }
}

impl<T> Log<T> {
    /// The high watermark.
    pub(crate) fn end(&self) -> u64 {
        self.entries.len() as u64
    }

    /// The last stable offset, where a `read_committed` consumer stops.
    pub(crate) fn stable(&self) -> u64 {
        self.open.values().copied().min().unwrap_or(self.end())
    }

    pub(crate) fn append(&mut self, transaction: Option<TransactionId>, value: T) -> u64 {
        let offset = self.end();
        if let Some(transaction) = transaction {
            self.open.entry(transaction).or_insert(offset);
        }
        self.entries.push(Entry { value: Some(value), transaction, aborted: false });
        offset
    }

    pub(crate) fn end_transaction(&mut self, transaction: TransactionId, commit: bool) {
        let Some(first) = self.open.remove(&transaction) else { return };
        for entry in &mut self.entries[first as usize..] {
            entry.aborted |= !commit && entry.transaction == Some(transaction);
        }
        self.entries.push(Entry { value: None, transaction: None, aborted: false });
    }

    pub(crate) fn uncommitted(&self, offset: u64) -> Option<&T> {
        self.entries.get(offset as usize)?.value.as_ref()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().filter_map(|entry| entry.value.as_mut())
    }

    /// For an offset below the last stable one.
    pub(crate) fn committed(&self, offset: u64) -> Option<&T> {
        self.uncommitted(offset).filter(|_| !self.entries[offset as usize].aborted)
    }

    /// DeleteRecords, which is neither fenced nor transactional. Returns whether it took any.
    pub(crate) fn delete_before(&mut self, offset: u64) -> bool {
        let before = self.start;
        self.start = before.max(offset.min(self.end()));
        self.start > before
    }

    /// An unclean leader election loses the tail.
    pub(crate) fn lose_from(&mut self, offset: u64) {
        self.entries.truncate(offset as usize);
    }
}
