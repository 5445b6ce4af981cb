//! Follows the pauses, rate limits and redirects on `T.ids`.
//!
//! Invariant: it has a cursor of its own, so a pause never waits behind announcements.

use std::ops::Range;
use std::sync::Arc;

use kdelay_slotlog::{IdsOffset, MAX_OVERRIDES, Notice, Override, Pauses, Rate};

use crate::clock::{Now, Steady};
use crate::config::Tuning;
use crate::store::Store;
use crate::throttle::{Limit, Throttle};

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

    /// Whether a pause holds the target's messages: its own, or that of the topic they go to.
    pub(crate) fn contains(&self, target: &Arc<str>) -> bool {
        let is_paused =
            |it: &str| self.pauses.targets.binary_search_by(|at| (**at).cmp(it)).is_ok();
        is_paused(target) || is_paused(self.destination(target))
    }

    /// The topic that the target's messages are delivered to.
    pub(crate) fn destination<'a>(&'a self, target: &'a Arc<str>) -> &'a Arc<str> {
        self.pauses.overrides.get(&**target).and_then(|it| it.redirect.as_ref()).unwrap_or(target)
    }

    /// That of the topic that the target's messages go to, or else the target's own.
    pub(crate) fn limit<'a>(
        &'a self,
        target: &'a Arc<str>,
        throttle: &Throttle,
    ) -> Option<Limit<'a>> {
        [self.destination(target), target].into_iter().find_map(|topic| {
            let set =
                self.pauses.overrides.get(&**topic).and_then(|it| it.rate).map(Rate::per_second);
            let per_second = set.or_else(|| throttle.configured(topic))?;
            Some(Limit { topic, per_second, is_override: set.is_some() })
        })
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
        let was_empty = pauses.is_empty();
        match notice.filter(|_| offset >= pauses.changed_until) {
            Some(Notice::Pause { target, paused }) => {
                match (pauses.targets.binary_search(target), paused) {
                    (Err(index), true) => pauses.targets.insert(index, target.clone()),
                    (Ok(index), false) => drop(pauses.targets.remove(index)),
                    _ => {}
                }
            }
            Some(Notice::Limit { target, rate }) => {
                change(pauses, target, |it| {
                    it.rate = rate.and_then(|it| Rate::new(it.per_second()))
                });
            }
            Some(Notice::Redirect { target, to }) => {
                change(pauses, target, |it| it.redirect.clone_from(to));
            }
            Some(Notice::PausedList { as_of, targets, overrides })
                if *as_of >= pauses.changed_until =>
            {
                pauses.targets.clone_from(targets);
                pauses.overrides.clone_from(overrides);
                return pauses.replay_from = *as_of;
            }
            _ => return,
        }
        pauses.changed_until = covered.end;
        if was_empty {
            pauses.replay_from = offset;
        }
    }

    /// A notice that lists all that is set, if an old one keeps `T.ids` from being trimmed.
    pub(crate) fn list_again(&mut self, tuning: &Tuning, now: Now) -> Option<Notice> {
        let is_old =
            self.next.0.saturating_sub(self.pauses.replay_from.0) > tuning.pause_repeat_offsets;
        (is_old && !self.pauses.is_empty() && now.steady >= self.list_from).then(|| {
            self.list_from = now.steady + LIST_EVERY_MS;
            let Pauses { targets, overrides, .. } = self.pauses.clone();
            Notice::PausedList { as_of: self.next, targets, overrides }
        })
    }
}

/// The API refuses to set more than may be kept.
fn change(pauses: &mut Pauses, target: &str, change: impl FnOnce(&mut Override)) {
    let mut changed = pauses.overrides.remove(target).unwrap_or_default();
    change(&mut changed);
    if changed != Override::default() && pauses.overrides.len() < MAX_OVERRIDES {
        pauses.overrides.insert(target.to_owned(), changed);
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
        let (targets, overrides) = (vec!["a".into()], Default::default());
        let late = Notice::PausedList { as_of: IdsOffset(1), targets, overrides };
        for (offset, (notice, paused)) in
            (0..).zip([(switch(true), true), (switch(false), false), (late, false)])
        {
            pauses.accept(&(IdsOffset(offset)..IdsOffset(offset + 1)), Some(&notice), at(0));
            assert_eq!(pauses.contains(&"a".into()), paused);
        }
    }
}
