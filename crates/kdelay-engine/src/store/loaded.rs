//! The messages of cold slots that are in memory for the moment, because something needs them.
//!
//! Invariant: a message that has been removed is not loaded again by a read that began before that.

use std::collections::VecDeque;

use hashbrown::HashMap;
use kdelay_slotlog::{ColdEntry, SlotId};

type Location = (SlotId, u32);

fn location(cold: &ColdEntry) -> Location {
    (cold.slot, cold.ordinal)
}

#[derive(Default)]
pub(super) struct Loaded {
    /// Each with a tag that no recent one has.
    entries: Vec<Option<(ColdEntry, u32)>>,
    /// For each, whether it has been given to the wheel.
    fed: Vec<bool>,
    free: Vec<u32>,
    last_tag: u32,
    /// `None` for one that is in `removed`.
    indexes: HashMap<Location, Option<u32>>,
    /// With how many reads had begun by then.
    removed: VecDeque<(u64, Location)>,
    reads_begun: u64,
    reads_ended: u64,
}

impl Loaded {
    pub(super) fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &ColdEntry)> {
        (0..).zip(&self.entries).filter_map(|(index, it)| Some((index, &it.as_ref()?.0)))
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> &ColdEntry {
        &self.entries[index as usize].as_ref().expect("it is loaded").0
    }

    #[inline]
    pub(super) fn tag(&self, index: u32) -> Option<u32> {
        self.entries[index as usize].as_ref().map(|it| it.1)
    }

    /// Returns what it was before.
    pub(super) fn set_fed(&mut self, index: u32, is_fed: bool) -> bool {
        std::mem::replace(&mut self.fed[index as usize], is_fed)
    }

    pub(super) fn is_fed(&self, index: u32) -> bool {
        self.fed[index as usize]
    }

    pub(super) fn unfeed_all(&mut self) {
        self.fed.fill(false);
    }

    fn new_tag(&mut self) -> u32 {
        self.last_tag = self.last_tag.wrapping_add(1);
        self.last_tag
    }

    /// Makes the places that it was given find nothing.
    pub(super) fn renew(&mut self, index: u32) {
        self.entries[index as usize] = Some((*self.get(index), self.new_tag()));
    }

    /// Its index, and whether it is new here. `None` if it has been removed since it was read.
    pub(super) fn insert(&mut self, cold: ColdEntry) -> Option<(u32, bool)> {
        let next = self.free.last().copied().unwrap_or(self.entries.len() as u32);
        let index = (*self.indexes.entry(location(&cold)).or_insert(Some(next)))?;
        if index == next {
            if self.free.pop().is_none() {
                self.entries.push(None);
                self.fed.push(false);
            }
            self.entries[index as usize] = Some((cold, self.new_tag()));
        }
        Some((index, index == next))
    }

    /// Unless it `has_ended`, it may be loaded again.
    pub(super) fn remove(&mut self, index: u32, has_ended: bool) -> ColdEntry {
        let (cold, _) = self.entries[index as usize].take().expect("it is loaded");
        self.free.push(index);
        self.set_fed(index, false);
        if has_ended && self.reads_ended < self.reads_begun {
            self.indexes.insert(location(&cold), None);
            self.removed.push_back((self.reads_begun, location(&cold)));
        } else {
            self.indexes.remove(&location(&cold));
        }
        cold
    }

    pub(super) fn begin_read(&mut self) {
        self.reads_begun += 1;
    }

    /// The oldest read's entries have been inserted.
    pub(super) fn end_read(&mut self) {
        self.reads_ended += 1;
        while let Some((_, at)) = self.removed.pop_front_if(|it| it.0 <= self.reads_ended) {
            self.indexes.remove(&at);
        }
    }
}

#[cfg(test)]
mod tests {
    use kdelay_slotlog::IndexEntry;

    use super::*;
    use crate::tests::unnamed;

    #[test]
    fn a_read_from_before_a_removal_does_not_bring_the_message_back() {
        let entry = IndexEntry { message: unnamed(0, 0), segment: 0, payload_bytes: 0 };
        let cold = ColdEntry { entry, slot: SlotId(0), ordinal: 0, position: 0 };
        let mut loaded = Loaded::default();
        assert_eq!([(); 2].map(|()| loaded.insert(cold)), [Some((0, true)), Some((0, false))]);
        loaded.begin_read();
        loaded.remove(0, true);
        assert_eq!(loaded.insert(cold), None);
        loaded.end_read();
        assert!(loaded.indexes.is_empty());
    }
}
