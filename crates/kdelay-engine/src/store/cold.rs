//! Moves a store's messages out of memory, and back in when they are needed.
//!
//! Every message begins in memory. When there are too many, a whole log slot is *evicted*, and is
//! then *cold*: only its totals stay, and the cold index on the disk finds its messages. One that is
//! to be delivered, changed or moved is first *loaded*, and then has a place like any other.
//!
//! Invariant: evicting and loading change no pending message, and a checkpoint is the same whatever
//! is loaded.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashSet;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{
    ColdEntry, ColdImage, ColdTargetImage, DueKey, NameHash, PAYLOAD_OVERHEAD, Scan, Scanned,
    SlotChange, SlotId,
};

use super::cold_targets::ColdTargets;
use super::{ArenaHandle, LogSlot, Place, Store};

/// A slot that is being delivered from is evicted only if it is this much larger than any other.
const IN_USE_FACTOR: u32 = 8;
/// A slot that is later than this waits behind a pause, a rate limit or a backlog.
const WAITING_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct Cold {
    pub slots: BTreeMap<SlotId, LogSlot>,
    pub targets: ColdTargets,
    pub named: u64,
    /// How many loaded messages were last kept for their names' sake.
    kept: usize,
    /// A target's scans have gone back, so what it has loaded beyond them cannot leave.
    has_rewound: bool,
}

/// The names that have been looked up for requests that have yet to commit. Their messages must
/// stay in memory, or those requests would miss them.
#[derive(Default)]
pub(crate) struct NamesInUse(HashSet<u128>);

impl NamesInUse {
    fn contain(&self, cold: &ColdEntry) -> bool {
        cold.entry.message.name.is_some_and(|name| self.0.contains(name.hash.family().start()))
    }
}

impl FromIterator<NameHash> for NamesInUse {
    fn from_iter<I: IntoIterator<Item = NameHash>>(names: I) -> Self {
        Self(names.into_iter().map(|name| *name.family().start()).collect())
    }
}

impl Store {
    /// After the other slots, since the image has the totals of all. `None` if it names a log
    /// segment or a target that the checkpoint lacks.
    pub(crate) fn load_cold_image(&mut self, image: &ColdImage) -> Option<()> {
        for slot in &image.slots {
            self.cold.slots.insert(slot.id, LogSlot::from_image(slot));
            self.next_slot = self.next_slot.max(slot.id.0.wrapping_add(1));
            self.pending += u64::from(slot.pending);
            self.payload_bytes += u64::from(slot.live_bytes - slot.pending * PAYLOAD_OVERHEAD);
        }
        for target in &image.targets {
            *self.targets.pending_mut(target.number)? += target.pending;
        }
        (self.cold.targets, self.cold.named) =
            (ColdTargets::from_checkpoint(&image.targets), image.named);
        self.segments.set_live_bytes(&image.segment_live_bytes)
    }

    pub(super) fn cold_image(&self) -> ColdImage {
        if self.cold.slots.is_empty() {
            return ColdImage::default();
        }
        ColdImage {
            slots: self.cold.slots.iter().map(|(&id, slot)| slot.to_image(id)).collect(),
            targets: self.cold_target_images().into_values().collect(),
            named: self.cold.named,
            segment_live_bytes: self.segments.live_bytes(),
        }
    }

    fn cold_target_images(&self) -> BTreeMap<u32, ColdTargetImage> {
        let images = self.cold.targets.iter().map(|(number, target)| {
            let first = target.next.min(target.unloaded);
            (number, ColdTargetImage { number, pending: target.pending, first })
        });
        let mut images: BTreeMap<_, _> = images.collect();
        for (_, cold) in self.arena.loaded.iter() {
            let image = images.entry(cold.entry.message.target);
            image.and_modify(|it| it.first = it.first.min(cold.key()));
        }
        images
    }

    /// No cold message of the target, or of any, comes before this. `None` if there is none.
    /// Scanning from here passes over the rows of all that has been delivered.
    pub(crate) fn first_cold(&self, target: Option<u32>) -> Option<DueKey> {
        let images = self.cold_target_images().into_values();
        images.filter(|it| target.is_none_or(|only| only == it.number)).map(|it| it.first).min()
    }

    pub(crate) fn cold_targets(&self) -> &ColdTargets {
        &self.cold.targets
    }

    pub(crate) fn cold_pending(&self, target: Option<u32>) -> u64 {
        let all = || self.cold.targets.iter().map(|(_, it)| it.pending).sum();
        target.map_or_else(all, |number| self.cold.targets.get(number).pending)
    }

    /// The same, leaving internal messages out of all.
    pub(crate) fn cold_messages(&self, target: Option<u32>) -> u64 {
        let internal = self.targets.internal().filter(|_| target.is_none());
        self.cold_pending(target)
            - internal.map_or(0, |(number, _)| self.cold_pending(Some(number)))
    }

    pub(crate) fn has_cold_names(&self) -> bool {
        self.cold.named > 0
    }

    pub(crate) fn is_cold(&self, slot: SlotId) -> bool {
        self.cold.slots.contains_key(&slot)
    }

    /// The messages that take memory, counting removed ones whose slots are still there.
    pub(crate) fn in_memory(&self) -> usize {
        self.in_slots + self.arena.loaded.len()
    }

    /// Whether [`Self::shrink`] has something to do.
    pub(crate) fn is_over_budget(&self) -> bool {
        let (budget, fed) = (self.tuning.memory_messages, self.cold.targets.fed() as usize);
        self.cold.has_rewound
            || self.in_slots > budget
            || self.arena.loaded.len() - fed > 2 * self.cold.kept + budget / 16
    }

    /// The slot to evict, if there are too many messages in memory. Large ones make large runs.
    pub(crate) fn next_to_evict(&self, now: UnixMillis) -> Option<SlotId> {
        if self.in_slots <= self.tuning.memory_messages {
            return None;
        }
        let rank = |slot: &LogSlot| {
            let is_in_use = slot.earliest.0 <= now.0 + 2 * self.tuning.wheel_lead_ms
                && now.0 <= slot.latest.0.saturating_add(WAITING_MS);
            Reverse((slot.inserted * if is_in_use { 1 } else { IN_USE_FACTOR }, slot.earliest))
        };
        self.slots.iter().min_by_key(|(_, slot)| rank(slot)).map(|(&id, _)| id)
    }

    /// Evicts a slot, if one is given, and unloads what is no longer needed. The places of both
    /// then find nothing, so no frame may hold one.
    pub(crate) fn shrink(&mut self, evicted: Option<SlotId>, in_use: &NamesInUse) {
        let loaded = Vec::from_iter(self.arena.loaded.iter().map(|(index, _)| index));
        let entries = evicted.map(|slot| self.evict(slot)).unwrap_or_default();
        for index in loaded {
            let cold = *self.arena.loaded.get(index);
            let target = cold.entry.message.target;
            if self.arena.loaded.is_fed(index) {
                if cold.key() < self.cold.targets.get(target).next {
                    continue;
                }
                self.cold.targets.unfeed(target);
                self.arena.loaded.set_fed(index, false);
                self.arena.loaded.renew(index);
            }
            if !in_use.contain(&cold) {
                self.unindex(&cold.entry.message, ArenaHandle::of_loaded(index));
                self.arena.loaded.remove(index, false);
            }
        }
        entries.iter().filter(|it| in_use.contain(it)).for_each(|&cold| _ = self.load(cold));
        self.cold.has_rewound = false;
        self.cold.kept = self.arena.loaded.len() - self.cold.targets.fed() as usize;
        self.changes.extend((!entries.is_empty()).then_some(SlotChange::Evict(entries)));
    }

    fn evict(&mut self, id: SlotId) -> Vec<ColdEntry> {
        self.close(id);
        let places = Vec::from_iter(self.pending_in(id));
        let mut by_target: BTreeMap<u32, (u64, DueKey)> = BTreeMap::new();
        let entries = places.into_iter().map(|Place { handle, .. }| {
            let cold = self.arena.located(handle);
            self.unindex(&cold.entry.message, handle);
            self.cold.named += u64::from(cold.entry.message.name.is_some());
            let (count, first) =
                by_target.entry(cold.entry.message.target).or_insert((0, DueKey::MAX));
            (*count, *first) = (*count + 1, cold.key().min(*first));
            cold
        });
        let entries = Vec::from_iter(entries);
        for (number, (count, first)) in by_target {
            self.cold.targets.add(number, count, first);
        }
        let slot = self.release_slot(id);
        self.cold.slots.insert(id, slot);
        entries
    }

    /// `None` if it has been removed since it was read.
    pub(crate) fn load(&mut self, cold: ColdEntry) -> Option<Place> {
        let (index, is_new) = self.arena.loaded.insert(cold)?;
        let (handle, message) = (ArenaHandle::of_loaded(index), cold.entry.message);
        if let Some(name) = message.name.filter(|_| is_new) {
            self.names.insert(&self.arena, name.hash, handle);
            self.superseded.insert(&message);
        }
        Some(self.place(handle))
    }

    /// A read of the cold index begins. End each, in order, once what it found is loaded.
    pub(crate) fn begin_cold_read(&mut self) {
        self.arena.loaded.begin_read();
    }

    pub(crate) fn end_cold_read(&mut self) {
        self.arena.loaded.end_read();
    }

    /// For a target's next messages. Answer with [`Self::end_scan`].
    pub(crate) fn begin_scan(&mut self, target: u32, until: UnixMillis, limit: usize) -> Scan {
        self.cold.targets.begin_scan(target);
        let keys = self.cold.targets.get(target).next..DueKey::first_at(until);
        Scan { target: Some(target), keys, limit }
    }

    /// Loads what was found, and hands it over for the wheel.
    pub(crate) fn end_scan(
        &mut self,
        target: u32,
        found: Scanned,
        mut each: impl FnMut(UnixMillis, Place),
    ) {
        let Some(until) = self.cold.targets.scanned_until(target) else { return };
        let (from, mut fed) = (self.cold.targets.get(target).next, 0);
        for cold in found.entries.into_iter().filter(|it| (from..until).contains(&it.key())) {
            let Some(place) = self.load(cold) else { continue };
            if place.handle.loaded().is_some_and(|index| !self.arena.loaded.set_fed(index, true)) {
                fed += 1;
                each(cold.entry.message.due, place);
            }
        }
        self.cold.targets.end_scan(target, fed, found.next.min(until));
    }

    /// Lets a cold message that its queue gives up leave memory, until [`Self::load_again`]. False
    /// if it is not cold.
    pub(crate) fn unload(&mut self, place: Place) -> bool {
        let Some(index) = place.handle.loaded() else { return false };
        if self.arena.loaded.set_fed(index, false) {
            let cold = self.arena.loaded.get(index);
            self.cold.targets.unload(cold.entry.message.target, cold.key());
        }
        true
    }

    pub(crate) fn load_again(&mut self, target: &str) {
        self.targets.number(target).into_iter().for_each(|it| self.cold.targets.rewind(it));
        self.cold.has_rewound = true;
    }

    /// Makes it as a restore would have left it: with nothing loaded, and nothing in the wheel.
    pub(crate) fn forget_wheel(&mut self) {
        let targets = Vec::from_iter(self.cold_target_images().into_values());
        self.cold.targets = ColdTargets::from_checkpoint(&targets);
        self.arena.loaded.unfeed_all();
        self.shrink(None, &NamesInUse::default());
        self.arena.loaded = Default::default();
        for slot in self.slots.values_mut() {
            (slot.fed, slot.earliest_unfed) = (0, slot.earliest);
            self.earliest_unfed = self.earliest_unfed.min(slot.earliest);
        }
    }
}
