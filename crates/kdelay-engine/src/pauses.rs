//! Follows the pauses and resumes on `T.ids`.
//!
//! Invariant: it has a cursor of its own, so a pause never waits behind announcements.

use std::ops::Range;

use kdelay_slotlog::{IdsOffset, Notice, Pauses};

use crate::clock::{Now, Steady};
use crate::config::Tuning;
use crate::store::Store;

/// A new owner delivers nothing until it has read the pauses that it missed, unless `T.ids` gives
/// it nothing for this long.
const SILENCE_MS: u64 = 2_000;
const LIST_EVERY_MS: u64 = 5_000;

pub(crate) struct PausedTargets {
    /// The next offset to read. It never goes back.
    next: IdsOffset,
    /// As of `next`.
    pauses: Pauses,
    /// Where `T.ids` ended when the shard was restored.
    end_at_restore: IdsOffset,
    last_read_at: Steady,
    list_from: Steady,
}

impl PausedTargets {
    pub(crate) fn new(store: &Store, end_at_restore: IdsOffset, now: Now) -> Self {
        let (next, pauses) = (store.header.ids_cursor, store.pauses.clone());
        Self { next, pauses, end_at_restore, last_read_at: now.steady, list_from: now.steady }
    }

    pub(crate) fn next(&self) -> IdsOffset {
        self.next
    }

    pub(crate) fn current(&self) -> &Pauses {
        &self.pauses
    }

    pub(crate) fn contains(&self, target: &str) -> bool {
        self.pauses.targets.binary_search_by(|paused| paused.as_str().cmp(target)).is_ok()
    }

    /// Whether it may not know yet of a pause from before the restore.
    pub(crate) fn is_behind(&self, now: Now) -> bool {
        self.next < self.end_at_restore && now.steady < self.last_read_at + SILENCE_MS
    }

    /// `covered` holds no record but `notice`, at its last offset.
    pub(crate) fn accept(&mut self, covered: &Range<IdsOffset>, notice: Option<&Notice>, now: Now) {
        self.last_read_at = now.steady;
        if !covered.contains(&self.next) {
            return;
        }
        self.next = covered.end;
        let (pauses, offset) = (&mut self.pauses, IdsOffset(covered.end.0 - 1));
        match notice {
            Some(Notice::Pause { target, paused }) if offset >= pauses.changed_until => {
                if pauses.targets.is_empty() {
                    pauses.replay_from = offset;
                }
                match (pauses.targets.binary_search(target), paused) {
                    (Err(index), true) => pauses.targets.insert(index, target.clone()),
                    (Ok(index), false) => drop(pauses.targets.remove(index)),
                    _ => {}
                }
                pauses.changed_until = covered.end;
            }
            Some(Notice::PausedList { as_of, targets }) if *as_of >= pauses.changed_until => {
                pauses.targets.clone_from(targets);
                pauses.replay_from = *as_of;
            }
            _ => {}
        }
    }

    /// A notice that lists what is paused, if an old pause keeps `T.ids` from being trimmed.
    pub(crate) fn list_again(&mut self, tuning: &Tuning, now: Now) -> Option<Notice> {
        let is_old =
            self.next.0.saturating_sub(self.pauses.replay_from.0) > tuning.pause_repeat_offsets;
        (is_old && !self.pauses.targets.is_empty() && now.steady >= self.list_from).then(|| {
            self.list_from = now.steady + LIST_EVERY_MS;
            Notice::PausedList { as_of: self.next, targets: self.pauses.targets.clone() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::at;

    #[test]
    fn a_restatement_from_before_a_resume_does_not_pause_again() {
        let mut pauses = PausedTargets::new(&Store::default(), IdsOffset(0), at(0));
        let switch = |paused| Notice::Pause { target: "a".into(), paused };
        let late = Notice::PausedList { as_of: IdsOffset(1), targets: vec!["a".into()] };
        for (offset, (notice, paused)) in
            (0..).zip([(switch(true), true), (switch(false), false), (late, false)])
        {
            pauses.accept(&(IdsOffset(offset)..IdsOffset(offset + 1)), Some(&notice), at(0));
            assert_eq!(pauses.contains("a"), paused);
        }
    }
}
