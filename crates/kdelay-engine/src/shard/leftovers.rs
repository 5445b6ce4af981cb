//! Finds the *leftovers* of a name: what was still due of its series when others replaced them.
//!
//! A leftover is a named message, which keeps it behind the gate and within reach of a cancel. Its
//! hash differs from its name's in the low 32 bits alone, and its `moved` is the request that
//! replaced it.
//!
//! Invariant: a shard's index holds the hashes of exactly the leftovers in its store.

use std::collections::BTreeSet;

use kdelay_slotlog::{Frame, Message, NameHash, Serial, Traits};

use crate::store::{Place, Store};

/// Logs hold these hashes, so the bits must never change.
const OWN_BITS: u128 = u32::MAX as u128;

#[derive(Default)]
pub(super) struct Leftovers(BTreeSet<u128>);

fn key_of(message: &Message) -> Option<u128> {
    let name = message.name.filter(|_| message.traits.has(Traits::REPLACED))?;
    Some(u128::from_le_bytes(name.hash.0))
}

/// The hashes that a new leftover may take, in order. The first is the one that every release
/// looks for. The others start at its serial, so that a free one is soon found.
pub(super) fn hashes_for(name: NameHash, serial: Serial) -> impl Iterator<Item = NameHash> {
    let numbers = std::iter::once(0).chain(u128::from(serial.0)..);
    numbers.map(move |number| {
        NameHash((u128::from_le_bytes(name.0) ^ ((number << 1 | 1) & OWN_BITS)).to_le_bytes())
    })
}

impl Leftovers {
    pub(super) fn in_store(store: &Store) -> Self {
        let places = store.has_names().then(|| store.all_pending()).into_iter().flatten();
        Self(places.filter_map(|place| key_of(&store.entry(place).message)).collect())
    }

    pub(super) fn of(&self, name: NameHash) -> impl Iterator<Item = NameHash> {
        let name = u128::from_le_bytes(name.0);
        self.0.range(name & !OWN_BITS..=name | OWN_BITS).map(|key| NameHash(key.to_le_bytes()))
    }

    /// Does nothing unless the message is a leftover.
    pub(super) fn insert(&mut self, message: &Message) {
        self.0.extend(key_of(message));
    }

    /// Call it before the store applies the frame.
    pub(super) fn apply(&mut self, frame: &Frame, outdated: &[Place], store: &Store) {
        if !self.0.is_empty() {
            for key in outdated.iter().filter_map(|&place| key_of(&store.entry(place).message)) {
                self.0.remove(&key);
            }
        }
        frame.inserted.iter().for_each(|inserted| self.insert(&inserted.message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_leftovers_never_change() {
        let hashes = hashes_for(NameHash([0; 16]), Serial(u64::MAX)).take(3);
        let hashes: Vec<_> = hashes.map(|hash| u128::from_le_bytes(hash.0)).collect();
        assert_eq!(hashes, [1, 0xffff_ffff, 1]);
    }
}
