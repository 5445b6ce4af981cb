//! How far each target's cold messages have been loaded for delivery.
//!
//! Invariant: a target's cold messages below its `next` are all loaded and given to the wheel, but
//! for those that were unloaded again to wait for their target partition.

use std::collections::{BTreeMap, BTreeSet};

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{ColdTargetImage, DueKey};

#[derive(Clone, Copy)]
pub(crate) struct ColdTarget {
    pub pending: u64,
    /// How many of them have been given to the wheel.
    pub fed: u64,
    pub next: DueKey,
    /// The first that was unloaded again.
    pub unloaded: DueKey,
    /// While it is being scanned: the first message that was evicted since, which the scan misses.
    missed: Option<DueKey>,
}

const NONE: ColdTarget =
    ColdTarget { pending: 0, fed: 0, next: DueKey::MAX, unloaded: DueKey::MAX, missed: None };

#[derive(Default)]
pub(crate) struct ColdTargets {
    by_number: BTreeMap<u32, ColdTarget>,
    /// Those with messages left to load.
    by_next: BTreeSet<(UnixMillis, u32)>,
    fed: u64,
}

impl ColdTargets {
    pub(super) fn from_checkpoint(targets: &[ColdTargetImage]) -> Self {
        let mut all = Self::default();
        targets.iter().for_each(|it| all.add(it.number, it.pending, it.first));
        all
    }

    pub(crate) fn get(&self, number: u32) -> ColdTarget {
        self.by_number.get(&number).copied().unwrap_or(NONE)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &ColdTarget)> {
        self.by_number.iter().map(|(&number, target)| (number, target))
    }

    /// Those whose next message may be due by `until`, the earliest first.
    pub(crate) fn due_by(&self, until: UnixMillis) -> impl Iterator<Item = u32> + Clone {
        self.by_next.range(..=(until, u32::MAX)).map(|it| it.1)
    }

    /// The earliest time after `time` at which some target's next message may be due.
    pub(crate) fn next_after(&self, time: UnixMillis) -> Option<UnixMillis> {
        self.by_next.range((UnixMillis(time.0 + 1), 0)..).next().map(|it| it.0)
    }

    pub(crate) fn fed(&self) -> u64 {
        self.fed
    }

    fn change(&mut self, number: u32, change: impl FnOnce(&mut ColdTarget)) {
        let target = self.by_number.entry(number).or_insert(NONE);
        let before = *target;
        change(target);
        if target.pending == target.fed {
            target.next = DueKey::MAX;
        }
        self.fed = self.fed + target.fed - before.fed;
        if target.next != before.next {
            self.by_next.remove(&(before.next.due, number));
            self.by_next.extend((target.next < DueKey::MAX).then_some((target.next.due, number)));
        }
        if target.pending == 0 {
            self.by_number.remove(&number);
        }
    }

    /// Follow with [`Self::unfeed`] for each message that was fed, and no longer lies below `next`.
    pub(super) fn add(&mut self, number: u32, count: u64, first: DueKey) {
        self.change(number, |it| {
            (it.pending, it.next) = (it.pending + count, it.next.min(first));
            it.missed = it.missed.map(|missed| missed.min(first));
        });
    }

    pub(super) fn unfeed(&mut self, number: u32) {
        self.change(number, |it| it.fed -= 1);
    }

    pub(super) fn unload(&mut self, number: u32, key: DueKey) {
        self.change(number, |it| (it.fed, it.unloaded) = (it.fed - 1, it.unloaded.min(key)));
    }

    /// Has the scans go back to the first that was unloaded.
    pub(super) fn rewind(&mut self, number: u32) {
        self.add(number, 0, self.get(number).unloaded);
        self.change(number, |it| it.unloaded = DueKey::MAX);
    }

    pub(super) fn remove(&mut self, number: u32, was_fed: bool) {
        self.change(number, |it| {
            (it.pending, it.fed) = (it.pending - 1, it.fed - u64::from(was_fed))
        });
    }

    pub(super) fn begin_scan(&mut self, number: u32) {
        self.change(number, |it| it.missed = Some(DueKey::MAX));
    }

    /// Below what key the scan that has ended misses nothing. `None` if it is of no use.
    pub(super) fn scanned_until(&self, number: u32) -> Option<DueKey> {
        self.get(number).missed
    }

    pub(super) fn end_scan(&mut self, number: u32, fed: u64, next: DueKey) {
        self.change(number, |it| (it.fed, it.next, it.missed) = (it.fed + fed, next, None));
    }
}
