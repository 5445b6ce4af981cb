//! Holds entries by deadline in rings of 64 slots, and splits, expires and sweeps those slots.
//!
//! Invariant: a slot holds only deadlines within its span, in its bucket or in the finer ring that
//! it is split into. So the first occupied slot of a ring holds the ring's earliest deadline.

use std::collections::BTreeSet;

use crate::bucket::{Bucket, Entry};
use crate::values::Values;

const SLOT_BITS: u32 = 6;
const SLOTS: usize = 1 << SLOT_BITS;

/// Narrow slots can hold millions too, and their own width is too little time to split those.
const MIN_LEAD: u64 = 4096;

/// A slot that is too crowded to sort, and when to start splitting it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Split {
    pub(crate) at: u64,
    start: u64,
    level: u32,
}

/// Exactly the slots that need splitting, soonest first.
pub(crate) type Agenda = BTreeSet<Split>;

/// What one bounded piece of work may use and change.
pub(crate) struct Step<'a, T> {
    pub(crate) budget: usize,
    pub(crate) values: &'a mut Values<T>,
    pub(crate) agenda: &'a mut Agenda,
    /// How many entries belong to cancelled timers.
    pub(crate) cancelled: &'a mut usize,
}

impl<T> Step<'_, T> {
    fn spend(&mut self, work: usize) {
        self.budget = self.budget.saturating_sub(work);
    }
}

/// Where the search for cancelled entries goes on. Slots may change under it: what one lap misses,
/// the next finds.
#[derive(Default)]
pub(crate) struct Sweep {
    from: u64,
    /// Full chunks still to visit in the slot at `from`; zero before that slot is begun.
    chunks_left: usize,
}

struct Slot {
    /// Takes all new entries once it exists.
    finer: Option<Box<Ring>>,
    bucket: Bucket,
}

impl Slot {
    fn earliest(&self) -> u64 {
        let finer = self.finer.as_ref().and_then(|ring| ring.earliest());
        self.bucket.earliest().min(finer.unwrap_or(u64::MAX))
    }
}

pub(crate) struct Ring {
    level: u32,
    start: u64,
    /// A bit for each slot that holds anything.
    occupied: u64,
    /// A bit for each slot that is on the agenda.
    crowded: u64,
    slots: [Slot; SLOTS],
}

/// The offset of the last tick in a ring of this level.
fn span_mask(level: u32) -> u64 {
    !u64::MAX.unbounded_shl((level + 1) * SLOT_BITS)
}

impl Ring {
    fn around(tick: u64, level: u32) -> Box<Self> {
        let slots = [const { Slot { finer: None, bucket: Bucket::new() } }; SLOTS];
        Box::new(Self { level, start: tick & !span_mask(level), occupied: 0, crowded: 0, slots })
    }

    /// The finest ring that covers both ticks.
    pub(crate) fn spanning(one: u64, other: u64) -> Box<Self> {
        Self::around(one, ((one ^ other) | 1).ilog2() / SLOT_BITS)
    }

    #[inline]
    pub(crate) fn covers(&self, tick: u64) -> bool {
        tick & !span_mask(self.level) == self.start
    }

    /// Puts coarser rings above this one until the outermost covers `tick`.
    pub(crate) fn widen(mut self: Box<Self>, tick: u64) -> Box<Self> {
        while !self.covers(tick) {
            let mut outer = Self::around(self.start, self.level + 1);
            let index = outer.index_of(self.start);
            outer.occupied = 1 << index;
            outer.slots[index].finer = Some(self);
            self = outer;
        }
        self
    }

    /// Takes out the finer ring that holds all of this one's entries, if there is one.
    #[inline]
    pub(crate) fn narrow(&mut self) -> Option<Box<Self>> {
        let index =
            self.first().filter(|_| self.occupied.is_power_of_two() && self.crowded == 0)?;
        self.slots[index].finer.take()
    }

    /// No entry is earlier than this. `None` if the ring is empty.
    pub(crate) fn earliest(&self) -> Option<u64> {
        self.first().map(|index| self.slots[index].earliest())
    }

    #[inline]
    pub(crate) fn insert(&mut self, entry: Entry, agenda: &mut Agenda) {
        let mut ring = self;
        let mut index = ring.index_of(entry.deadline);
        while ring.slots[index].finer.is_some() {
            ring = ring.slots[index].finer.as_mut().expect("just seen");
            index = ring.index_of(entry.deadline);
        }
        if ring.slots[index].bucket.push(entry) {
            ring.settle(index, agenda);
        }
    }

    /// Expires entries in deadline order, until none is due or the budget is spent.
    pub(crate) fn expire<T>(
        &mut self,
        now: u64,
        step: &mut Step<T>,
        expired: &mut impl FnMut(u64, T),
    ) {
        while let Some(index) = self.first().filter(|_| step.budget > 0) {
            let crowded = self.is_crowded(index);
            let slot = &mut self.slots[index];
            if crowded {
                if slot.earliest() > now {
                    return;
                }
                self.split_slot(index, step);
                continue;
            }
            let emptied = match &mut slot.finer {
                Some(finer) => {
                    finer.expire(now, step, expired);
                    finer.occupied == 0
                }
                None => {
                    expire_bucket(&mut slot.bucket, now, step, expired);
                    slot.bucket.is_empty()
                }
            };
            if !emptied {
                return;
            }
            self.settle(index, step.agenda);
        }
    }

    /// Does a piece of a split that is on the agenda.
    pub(crate) fn split<T>(&mut self, split: Split, step: &mut Step<T>) {
        let index = self.index_of(split.start);
        if self.level == split.level {
            self.split_slot(index, step);
        } else {
            let finer = self.slots[index].finer.as_mut();
            finer.expect("the agenda names only slots that exist").split(split, step);
        }
    }

    fn split_slot<T>(&mut self, index: usize, step: &mut Step<T>) {
        let (start, level) = (self.start_of(index), self.level - 1);
        let Slot { finer, bucket } = &mut self.slots[index];
        let finer = finer.get_or_insert_with(|| Self::around(start, level));
        let moved = bucket.take(step.budget, |entry| finer.insert(entry, step.agenda));
        step.spend(moved);
        self.settle(index, step.agenda);
    }

    /// Drops the cancelled entries of one chunk, and moves `sweep` on.
    pub(crate) fn sweep<T>(&mut self, sweep: &mut Sweep, step: &mut Step<T>) {
        let from = if self.covers(sweep.from) { self.index_of(sweep.from) } else { 0 };
        let ahead = self.occupied & (u64::MAX << from);
        if ahead == 0 {
            // Past the outermost ring nothing covers the position, and so a new lap begins.
            let end = self.start | span_mask(self.level);
            *sweep = Sweep { from: end.wrapping_add(1), chunks_left: 0 };
            return step.spend(1);
        }
        let index = ahead.trailing_zeros() as usize;
        let start = self.start_of(index);
        let next_start = start.wrapping_add(self.slot_width());
        let Slot { finer, bucket } = &mut self.slots[index];
        match finer {
            Some(finer) if bucket.is_empty() => finer.sweep(sweep, step),
            // Finishing the split leaves one place to search instead of two.
            Some(_) => self.split_slot(index, step),
            None => {
                let (seen, dropped) = if sweep.from != start || sweep.chunks_left == 0 {
                    *sweep = Sweep { from: start, chunks_left: bucket.chunks() - 1 };
                    bucket.sweep_top(step.values)
                } else {
                    sweep.chunks_left -= 1;
                    bucket.sweep_oldest(step.values)
                };
                sweep.chunks_left = sweep.chunks_left.min(bucket.chunks());
                if sweep.chunks_left == 0 {
                    sweep.from = next_start;
                }
                *step.cancelled -= dropped;
                step.spend(seen.max(1));
            }
        }
        self.settle(index, step.agenda);
    }

    /// Brings the bitmaps and the agenda in line with a slot that has changed.
    fn settle(&mut self, index: usize, agenda: &mut Agenda) {
        let slot = &mut self.slots[index];
        slot.finer.take_if(|finer| finer.occupied == 0);
        let (is_split, chunks) = (slot.finer.is_some(), slot.bucket.chunks());
        self.occupied &= !(1 << index);
        self.occupied |= u64::from(is_split || chunks > 0) << index;

        let chunks_allowed = if is_split { 0 } else { 1 };
        let crowded = self.level > 0 && chunks > chunks_allowed;
        if crowded != self.is_crowded(index) {
            self.crowded ^= 1 << index;
            let start = self.start_of(index);
            let at = start.saturating_sub(self.slot_width().max(MIN_LEAD));
            let split = Split { at, start, level: self.level };
            if crowded {
                agenda.insert(split);
            } else {
                agenda.remove(&split);
            }
        }
    }

    #[inline]
    fn first(&self) -> Option<usize> {
        (self.occupied != 0).then(|| self.occupied.trailing_zeros() as usize)
    }

    #[inline]
    fn is_crowded(&self, index: usize) -> bool {
        self.crowded & (1 << index) != 0
    }

    #[inline]
    fn index_of(&self, tick: u64) -> usize {
        (tick >> (self.level * SLOT_BITS)) as usize % SLOTS
    }

    fn slot_width(&self) -> u64 {
        1 << (self.level * SLOT_BITS)
    }

    fn start_of(&self, index: usize) -> u64 {
        self.start + index as u64 * self.slot_width()
    }
}

fn expire_bucket<T>(
    bucket: &mut Bucket,
    now: u64,
    step: &mut Step<T>,
    expired: &mut impl FnMut(u64, T),
) {
    while step.budget > 0 && !bucket.is_empty() && bucket.earliest() <= now {
        if !bucket.is_sorted() {
            let dropped = bucket.sort(step.values);
            *step.cancelled -= dropped;
            step.spend(dropped);
        } else if let Some(entry) = bucket.pop_due(now) {
            step.spend(1);
            match step.values.remove(entry.key) {
                Some(value) => expired(entry.deadline, value),
                None => *step.cancelled -= 1,
            }
        }
    }
}
