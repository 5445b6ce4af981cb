//! Finds the *superseded occurrences* of a name: what was still due of its series when a new
//! registration replaced that series.
//!
//! Each is a named message, which keeps it behind the cancel barrier and within reach of a cancel.
//! Its hash differs from its name's in the low 32 bits alone, and its `moved` is the request that
//! replaced it.

use std::collections::BTreeSet;

use kdelay_slotlog::{Flags, Message, NameHash, Serial};

#[derive(Default)]
pub(crate) struct SupersededIndex(BTreeSet<u128>);

fn key_of(message: &Message) -> Option<u128> {
    let name = message.name.filter(|_| message.flags.has(Flags::SUPERSEDED))?;
    Some(u128::from_le_bytes(name.hash.0))
}

impl SupersededIndex {
    /// The hashes that a new one may take, in order. The first is the one that every release
    /// looks for. The others start at its serial, so that a free one is soon found.
    pub(crate) fn hashes_for(name: NameHash, serial: Serial) -> impl Iterator<Item = NameHash> {
        let numbers = std::iter::once(0).chain(u128::from(serial.0)..);
        numbers.map(move |number| {
            let own_bits = (number << 1 | 1) & NameHash::SUPERSEDED_BITS;
            NameHash((u128::from_le_bytes(name.0) ^ own_bits).to_le_bytes())
        })
    }

    pub(crate) fn of(&self, name: NameHash) -> impl Iterator<Item = NameHash> {
        self.0.range(name.family()).map(|key| NameHash(key.to_le_bytes()))
    }

    /// Does nothing unless the message is superseded.
    pub(crate) fn insert(&mut self, message: &Message) {
        self.0.extend(key_of(message));
    }

    pub(super) fn remove(&mut self, message: &Message) {
        if let Some(key) = key_of(message) {
            self.0.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hashes_of_superseded_occurrences_never_change() {
        let hashes = SupersededIndex::hashes_for(NameHash([0; 16]), Serial(u64::MAX)).take(3);
        let hashes: Vec<_> = hashes.map(|hash| u128::from_le_bytes(hash.0)).collect();
        assert_eq!(hashes, [1, 0xffff_ffff, 1]);
    }
}
