//! Finds the messages that are in memory by their serials, which is how frames name them.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use kdelay_slotlog::Serial;

use crate::store::{ArenaHandle, Place, Store};

#[derive(Default)]
pub(super) struct Locator {
    /// Built when it is first needed.
    table: Option<HashTable<ArenaHandle>>,
    hasher: DefaultHashBuilder,
}

impl Locator {
    pub(super) fn insert(&mut self, store: &Store, new: ArenaHandle) {
        let hash = |&handle: &ArenaHandle| self.hasher.hash_one(store.serial(handle));
        if let Some(table) = &mut self.table {
            table.insert_unique(hash(&new), new, hash);
        }
    }

    /// `None` if the message is cold, or was inserted in a part of the log that has been trimmed.
    pub(super) fn remove(&mut self, store: &Store, serial: Serial) -> Option<Place> {
        if self.table.is_none() {
            self.table = Some(HashTable::with_capacity(store.in_memory()));
            store.all_pending().for_each(|at| self.insert(store, at.handle));
        }
        let (hash, table) = (self.hasher.hash_one(serial), self.table.as_mut()?);
        let found = table.find_entry(hash, |&it| store.serial(it) == serial);
        Some(store.place(found.ok()?.remove().0))
    }

    /// These are about to leave memory.
    pub(super) fn forget(&mut self, store: &Store, places: impl Iterator<Item = Place>) {
        if self.table.is_some() {
            places.for_each(|at| _ = self.remove(store, store.serial(at.handle)));
        }
    }
}
