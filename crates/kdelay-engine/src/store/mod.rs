//! A shard's committed state: the pending messages, sorted by due time into log slots.
//!
//! Invariant: it is the replay of the shard's committed frames. The live path and recovery both
//! change it through [`Store::apply`], and every change is queued for the slot files.

mod arena;
mod cancels;
mod cold;
mod cold_targets;
mod loaded;
mod names;
mod segments;
mod slot;
mod superseded;
mod target_table;

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{
    Announcement, ColdEntry, Erasure, Extent, Features, Frame, FrameHeader, IndexEntry, Inserted,
    IntakeOffset, LogOffset, Message, NameHash, PAYLOAD_OVERHEAD, Pauses, Serial, ShardImage,
    SlotChange, SlotId, Window,
};

use self::arena::Arena;
pub(crate) use self::arena::{ArenaHandle, CHUNK_LEN, Chunk, Place};
pub(crate) use self::cancels::{ANY_TIME, CancelledBy, Cancels};
use self::cold::Cold;
pub(crate) use self::cold::NamesInUse;
use self::names::NameIndex;
use self::segments::Segments;
pub(crate) use self::slot::{LONG_AGO, LogSlot, NO_DUE, is_long_ago};
pub(crate) use self::superseded::SupersededIndex;
use self::target_table::TargetTable;
use crate::config::Tuning;

/// At least what a frame spends on a message besides its payload.
const MESSAGE_LOG_OVERHEAD: u64 = 56;
/// About what Kafka spends on a record batch and a transaction marker.
const FRAME_LOG_OVERHEAD: u64 = 150;

/// Where a committed frame lies in `T.state`.
pub(crate) struct Logged {
    pub offsets: Range<LogOffset>,
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct Store {
    pub tuning: Tuning,
    pub header: FrameHeader,
    pub pauses: Pauses,
    pub features: Features,
    pub erasure: Option<Erasure>,
    pub unannounced: Vec<Announcement>,
    pub cancels: Cancels,
    /// Just past the latest frame.
    pub log_end: LogOffset,
    pub segments: Segments,
    pub targets: TargetTable,
    arena: Arena,
    names: NameIndex,
    superseded: SupersededIndex,
    /// Those that are in memory, and how many messages they were given.
    slots: BTreeMap<SlotId, LogSlot>,
    in_slots: usize,
    cold: Cold,
    /// The slot that takes new messages, for each window.
    open: hashbrown::HashMap<Window, SlotId>,
    next_slot: u32,
    pending: u64,
    payload_bytes: u64,
    /// No message that is due before this has yet to be fed to the wheel.
    earliest_unfed: UnixMillis,
    changes: Vec<SlotChange>,
}

impl Store {
    pub(crate) fn new(tuning: Tuning) -> Self {
        Self { tuning, earliest_unfed: NO_DUE, ..Self::default() }
    }

    /// The state of a checkpoint, still without its messages: see [`Self::load_slot`].
    pub(crate) fn from_image(tuning: Tuning, image: &ShardImage) -> Self {
        let mut cancels = Cancels::default();
        image.cancels.iter().for_each(|(cancel, at)| cancels.add(cancel.clone(), *at));
        Self {
            cancels,
            features: image.features,
            erasure: image.erasure,
            unannounced: image.unannounced.clone(),
            header: image.header,
            pauses: image.pauses.clone(),
            log_end: image.log_end,
            segments: Segments::from_checkpoint(&image.segments),
            targets: TargetTable::from_checkpoint(&image.targets),
            ..Self::new(tuning)
        }
    }

    /// `None` if an entry names a log segment or a target that the checkpoint lacks.
    pub(crate) fn load_slot(
        &mut self,
        id: SlotId,
        window: Window,
        entries: &[(IndexEntry, bool)],
    ) -> Option<()> {
        self.slots.insert(id, LogSlot::new(window));
        // Its files could otherwise outlive the round that is to erase their ended messages.
        if self.erasure.is_none() || entries.iter().all(|&(_, pending)| pending) {
            self.open.insert(window, id);
        }
        self.next_slot = id.0.wrapping_add(1);
        entries.iter().try_for_each(|(entry, pending)| self.push(id, entry, *pending).map(drop))
    }

    /// Indexes the names of loaded slots, in one pass so that no table has to grow.
    pub(crate) fn index_loaded_names(&mut self) {
        let mut names = NameIndex::default();
        let named = || self.all_pending().filter_map(|at| Some((self.arena.name(at.handle)?, at)));
        names.reserve(&self.arena, named().count());
        named().for_each(|(name, at)| names.insert(&self.arena, name.hash, at.handle));
        self.names = names;
    }

    pub(crate) fn image(&self, cluster: &str) -> ShardImage {
        ShardImage {
            cluster: cluster.to_owned(),
            header: self.header,
            pauses: self.pauses.clone(),
            log_end: self.log_end,
            segments: self.segments.to_checkpoint(),
            targets: self.targets.to_checkpoint(),
            slots: self.slots.iter().map(|(&id, slot)| (id, slot.window)).collect(),
            cold: self.cold_image(),
            rebuild: None,
            cancels: self.cancels.iter().cloned().collect(),
            features: self.features,
            erasure: self.erasure,
            unannounced: self.unannounced.clone(),
        }
    }

    /// Applies a committed frame. `outdated` are the messages that it ends, moves or copies.
    pub(crate) fn apply(
        &mut self,
        frame: Frame,
        logged: Logged,
        outdated: &[Place],
        now: UnixMillis,
        mut on_insert: impl FnMut(&Self, ArenaHandle),
    ) {
        if frame.erasure.is_some_and(|new| self.erasure.is_none_or(|old| old.below != new.below)) {
            self.open.clear();
            self.segments.close_newest();
        }
        self.erasure = frame.erasure;
        let bytes = logged.bytes as u64 + FRAME_LOG_OVERHEAD;
        let segment = self.segments.append(logged.offsets.start, bytes, self.tuning.segment_bytes);
        outdated.iter().for_each(|&place| self.remove(place));
        let numbers: Vec<u32> = frame.targets.iter().map(|it| self.targets.intern(it)).collect();
        self.changes.reserve(frame.inserted.len());
        for Inserted { mut message, payload, .. } in frame.inserted {
            message.target = numbers[message.target as usize];
            let entry = IndexEntry { message, segment, payload_bytes: payload.len() as u32 };
            let handle = self.insert(entry, payload, now);
            on_insert(self, handle);
        }
        self.cancels.retire(frame.cancels.done_below);
        frame.cancels.added.into_iter().for_each(|it| self.cancels.add(it, logged.offsets.start));
        (self.features, self.unannounced) = (frame.features, frame.unannounced);
        (self.header, self.pauses, self.log_end) = (frame.header, frame.pauses, logged.offsets.end);
        self.segments.release();
        self.targets.sweep();
    }

    /// Moves a message to the slot that suits it now. The log does not change.
    pub(crate) fn relocate(&mut self, place: Place, payload: Bytes, now: UnixMillis) {
        if let Some(entry) = self.get(place) {
            self.remove(place);
            self.insert(entry, payload, now);
        }
    }

    /// Makes a slot take no more messages.
    pub(crate) fn close(&mut self, id: SlotId) {
        if let Some(slot) = self.slots.get(&id)
            && self.open.get(&slot.window) == Some(&id)
        {
            self.open.remove(&slot.window);
        }
    }

    fn insert(&mut self, entry: IndexEntry, payload: Bytes, now: UnixMillis) -> ArenaHandle {
        let message = entry.message;
        let window = slot::window_for(message.due, now, self.tuning.narrow_slot_bits);
        let slot = *self.open.entry(window).or_insert_with(|| {
            let all = [&self.slots, &self.cold.slots];
            while all.iter().any(|slots| slots.contains_key(&SlotId(self.next_slot))) {
                self.next_slot = self.next_slot.wrapping_add(1);
            }
            let id = SlotId(self.next_slot);
            self.next_slot = self.next_slot.wrapping_add(1);
            self.slots.insert(id, LogSlot::new(window));
            id
        });
        let handle = self.push(slot, &entry, true).expect("its segment and target are known");
        if let Some(name) = message.name {
            self.names.insert(&self.arena, name.hash, handle);
        }
        self.changes.push(SlotChange::Insert { slot, entry, payload });
        handle
    }

    fn push(&mut self, id: SlotId, entry: &IndexEntry, pending: bool) -> Option<ArenaHandle> {
        let slot = self.slots.get_mut(&id)?;
        if slot.inserted.is_multiple_of(CHUNK_LEN) {
            slot.chunks.push(self.arena.allocate(id, slot.inserted, slot.bytes));
        }
        let handle = self.arena.push(*slot.chunks.last()?, entry, pending);
        let (due, bytes) = (entry.message.due, entry.payload_bytes + PAYLOAD_OVERHEAD);
        slot.inserted += 1;
        slot.bytes += bytes;
        self.in_slots += 1;
        if slot.bytes >= self.tuning.slot_bytes || slot.inserted >= self.tuning.slot_messages {
            self.open.remove(&slot.window);
        }
        if pending {
            slot.pending += 1;
            slot.live_bytes += bytes;
            (slot.earliest, slot.latest) = (slot.earliest.min(due), slot.latest.max(due));
            slot.earliest_unfed = slot.earliest_unfed.min(due);
            self.earliest_unfed = self.earliest_unfed.min(due);
            self.superseded.insert(&entry.message);
            self.pending += 1;
            self.payload_bytes += u64::from(entry.payload_bytes);
            *self.segments.live_bytes_mut(entry.segment)? += log_bytes(entry);
            *self.targets.pending_mut(entry.message.target)? += 1;
        }
        Some(handle)
    }

    fn unindex(&mut self, message: &Message, handle: ArenaHandle) {
        if let Some(name) = message.name {
            self.names.remove(&self.arena, name.hash, handle);
            self.superseded.remove(message);
        }
    }

    fn remove(&mut self, place: Place) {
        assert!(self.holds(place), "only a pending message is removed");
        let located = self.arena.located(place.handle);
        let (entry, id) = (located.entry, located.slot);
        let was_fed = place.handle.loaded().is_some_and(|index| self.arena.loaded.is_fed(index));
        self.unindex(&entry.message, place.handle);
        self.arena.remove(place.handle);
        self.pending -= 1;
        self.payload_bytes -= u64::from(entry.payload_bytes);
        *self.segments.live_bytes_mut(entry.segment).expect("its segment is kept") -=
            log_bytes(&entry);
        self.targets.release(entry.message.target);

        let is_cold = place.handle.loaded().is_some();
        let slots = if is_cold { &mut self.cold.slots } else { &mut self.slots };
        let slot = slots.get_mut(&id).expect("its slot is kept");
        slot.pending -= 1;
        slot.live_bytes -= entry.payload_bytes + PAYLOAD_OVERHEAD;
        let is_empty = slot.pending == 0;
        if is_cold {
            self.cold.targets.remove(entry.message.target, was_fed);
            self.cold.named -= u64::from(entry.message.name.is_some());
            self.changes.push(SlotChange::RemoveCold(located));
        } else if !is_empty {
            self.changes.push(SlotChange::Remove { slot: id, ordinal: located.ordinal });
        }
        if is_empty {
            self.close(id);
            self.cold.slots.remove(&id).unwrap_or_else(|| self.release_slot(id));
            self.changes.push(SlotChange::Drop { slot: id });
        }
    }

    /// Takes a slot out of memory, but for its totals.
    fn release_slot(&mut self, id: SlotId) -> LogSlot {
        let mut slot = self.slots.remove(&id).expect("the slot is in memory");
        std::mem::take(&mut slot.chunks).into_iter().for_each(|chunk| self.arena.release(chunk));
        self.in_slots -= slot.inserted as usize;
        slot
    }

    /// Hands over about `budget` messages of the slots that have something due by `until`.
    pub(crate) fn feed_wheel(
        &mut self,
        until: UnixMillis,
        mut budget: usize,
        mut each: impl FnMut(UnixMillis, Place),
    ) {
        while self.earliest_unfed <= until && budget > 0 {
            let first = self.slots.values_mut().min_by_key(|slot| slot.earliest_unfed);
            if let Some(slot) = first.filter(|slot| slot.earliest_unfed <= until) {
                while slot.fed < slot.inserted && budget > 0 {
                    let chunk = self.arena.chunk(slot.chunks[(slot.fed / CHUNK_LEN) as usize]);
                    let from = slot.fed % CHUNK_LEN;
                    chunk.pending(from as usize).for_each(|(due, place)| each(due, place));
                    let end = slot.inserted.min(slot.fed - from + CHUNK_LEN);
                    budget = budget.saturating_sub((end - slot.fed) as usize);
                    slot.fed = end;
                }
                if slot.fed == slot.inserted {
                    slot.earliest_unfed = NO_DUE;
                }
            }
            let unfed = self.slots.values().map(|slot| slot.earliest_unfed);
            self.earliest_unfed = unfed.min().unwrap_or(NO_DUE);
        }
    }

    pub(crate) fn earliest_unfed(&self) -> UnixMillis {
        self.earliest_unfed
    }

    pub(crate) fn holds(&self, place: Place) -> bool {
        self.arena.holds(place)
    }

    #[inline]
    pub(crate) fn get(&self, place: Place) -> Option<IndexEntry> {
        self.holds(place).then(|| self.entry(place))
    }

    /// Like [`Self::extent`], only for a message that is known to be pending.
    #[inline]
    pub(crate) fn entry(&self, place: Place) -> IndexEntry {
        self.arena.located(place.handle).entry
    }

    pub(crate) fn located(&self, place: Place) -> ColdEntry {
        self.arena.located(place.handle)
    }

    pub(crate) fn extent(&self, place: Place) -> Extent {
        self.arena.located(place.handle).extent()
    }

    pub(crate) fn target_of(&self, place: Place) -> &Arc<str> {
        self.targets.name(self.entry(place).message.target)
    }

    /// That of the request at this offset.
    pub(crate) fn serial_at(&self, offset: IntakeOffset) -> Serial {
        Serial(self.header.serial_base + offset.0)
    }

    pub(crate) fn serial(&self, handle: ArenaHandle) -> Serial {
        self.arena.serial(handle)
    }

    pub(crate) fn place(&self, handle: ArenaHandle) -> Place {
        self.arena.place(handle)
    }

    /// Among those in memory.
    pub(crate) fn named(&self, hash: NameHash) -> Option<Place> {
        self.names.find(&self.arena, hash).map(|handle| self.place(handle))
    }

    /// The hashes under which the name's superseded occurrences are found.
    pub(crate) fn superseded(&self, name: NameHash) -> impl Iterator<Item = NameHash> {
        self.superseded.of(name)
    }

    pub(crate) fn has_names(&self) -> bool {
        !self.names.is_empty() || self.has_cold_names()
    }

    /// Cold or not.
    pub(crate) fn slots(&self) -> impl Iterator<Item = (SlotId, &LogSlot)> {
        self.slots.iter().chain(&self.cold.slots).map(|(&id, slot)| (id, slot))
    }

    pub(crate) fn slot(&self, id: SlotId) -> Option<&LogSlot> {
        self.slots.get(&id).or_else(|| self.cold.slots.get(&id))
    }

    pub(crate) fn slot_after(&self, id: SlotId) -> Option<SlotId> {
        let later = [&self.slots, &self.cold.slots]
            .map(|it| it.range((Bound::Excluded(id), Bound::Unbounded)).next());
        later.into_iter().flatten().map(|(&id, _)| id).min()
    }

    /// The chunk that holds a slot's `ordinal`th message, and that message's index in it.
    pub(crate) fn chunk_at(&self, slot: SlotId, ordinal: u32) -> Option<(&Chunk, usize)> {
        let slot = self.slots.get(&slot).filter(|slot| ordinal < slot.inserted)?;
        let chunk = self.arena.chunk(slot.chunks[(ordinal / CHUNK_LEN) as usize]);
        Some((chunk, (ordinal % CHUNK_LEN) as usize))
    }

    /// Of the slots that are not cold.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.slots.values().flat_map(|slot| &slot.chunks).map(|&id| self.arena.chunk(id))
    }

    /// In the slots that are not cold.
    pub(crate) fn all_pending(&self) -> impl Iterator<Item = Place> {
        self.chunks().flat_map(|chunk| chunk.pending(0)).map(|(_, place)| place)
    }

    /// The slot must not be cold.
    pub(crate) fn pending_in(&self, slot: SlotId) -> impl Iterator<Item = Place> {
        let chunks = self.slots[&slot].chunks.iter().map(|&id| self.arena.chunk(id));
        chunks.flat_map(|chunk| chunk.pending(0)).map(|(_, place)| place)
    }

    /// All that it stores as messages, internal ones too.
    pub(crate) fn pending(&self) -> u64 {
        self.pending
    }

    /// Those that wait to be delivered.
    pub(crate) fn messages(&self) -> u64 {
        self.pending - self.targets.internal().map_or(0, |(_, pending)| pending)
    }

    /// The log from here on has every pending message, and every cancel that is in force.
    pub(crate) fn needs_log_from(&self) -> LogOffset {
        let cancel = self.cancels.iter().next().map(|&(_, logged_at)| logged_at);
        self.segments.trim_offset().min(cancel.unwrap_or(LogOffset(u64::MAX)))
    }

    /// The message's number in its slot.
    pub(crate) fn ordinal(&self, place: Place) -> u32 {
        self.arena.located(place.handle).ordinal
    }

    /// What a snapshot of every pending message would take in the log, at most.
    pub(crate) fn live_bytes(&self) -> u64 {
        self.payload_bytes + self.pending * MESSAGE_LOG_OVERHEAD
    }

    /// What a snapshot of every message adds to the log. Were its own frames not counted, it could
    /// leave the log so large that the next would be due at once.
    pub(crate) fn snapshot_bytes(&self) -> u64 {
        let live = self.live_bytes();
        // A portion ends with its cold slot, and a snapshot passes each slot four times.
        let portions = live / self.tuning.move_bytes as u64 + 4 * self.cold.slots.len() as u64;
        let frames = self.pending.min(portions);
        live + frames * FRAME_LOG_OVERHEAD
    }

    /// What the slot files have yet to be told.
    pub(crate) fn take_changes(&mut self) -> Vec<SlotChange> {
        std::mem::take(&mut self.changes)
    }
}

fn log_bytes(entry: &IndexEntry) -> u64 {
    u64::from(entry.payload_bytes) + MESSAGE_LOG_OVERHEAD
}
