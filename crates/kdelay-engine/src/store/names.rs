//! Finds a pending message by its name.

use hashbrown::HashTable;
use kdelay_slotlog::NameHash;

use super::arena::{Arena, ArenaHandle};

/// Growing one table of millions would stop deliveries for a tenth of a second.
const TABLES: usize = 256;

/// Holds handles only; the hashes stay in the arena.
pub(crate) struct NameIndex {
    tables: Vec<HashTable<ArenaHandle>>,
    len: usize,
}

fn table_of(hash: NameHash) -> usize {
    usize::from(hash.0[15])
}

fn bucket_hash(hash: NameHash) -> u64 {
    u128::from_le_bytes(hash.0) as u64
}

fn name_hash(arena: &Arena, handle: ArenaHandle) -> NameHash {
    arena.name(handle).expect("only named messages are indexed").hash
}

impl Default for NameIndex {
    fn default() -> Self {
        Self { tables: vec![HashTable::new(); TABLES], len: 0 }
    }
}

impl NameIndex {
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn find(&self, arena: &Arena, hash: NameHash) -> Option<ArenaHandle> {
        let table = &self.tables[table_of(hash)];
        table.find(bucket_hash(hash), |&handle| name_hash(arena, handle) == hash).copied()
    }

    /// Makes room for `more` names at once, which spares a restore all rehashing.
    pub(crate) fn reserve(&mut self, arena: &Arena, more: usize) {
        for table in &mut self.tables {
            table.reserve(more / TABLES, |&handle| bucket_hash(name_hash(arena, handle)));
        }
    }

    pub(crate) fn insert(&mut self, arena: &Arena, hash: NameHash, handle: ArenaHandle) {
        let rehash = |&handle: &ArenaHandle| bucket_hash(name_hash(arena, handle));
        self.tables[table_of(hash)].insert_unique(bucket_hash(hash), handle, rehash);
        self.len += 1;
    }

    pub(crate) fn remove(&mut self, arena: &Arena, hash: NameHash, handle: ArenaHandle) {
        let table = &mut self.tables[table_of(hash)];
        let entry = table.find_entry(bucket_hash(hash), |&other| other == handle);
        entry.expect("a pending name is indexed").remove();
        self.len -= 1;
        if table.num_buckets() > 64 + 8 * table.len() {
            table.shrink_to(2 * table.len(), |&handle| bucket_hash(name_hash(arena, handle)));
        }
    }
}
