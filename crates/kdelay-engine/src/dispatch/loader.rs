//! Decides when to load which target's cold messages, ahead of their delivery.
//!
//! Invariant: a target has only its share loaded, however many of its messages are due. So a
//! backlog behind a pause or a rate limit stays on the disk.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Scan, Scanned};

use super::timers::Timers;
use crate::clock::{Now, Steady};
use crate::store::{NO_DUE, Store};

const LEAST_SHARE: usize = 2;
/// A scan takes a read of each run, however little it finds.
const MOST_SCANS: usize = 128;

#[derive(Default)]
pub(super) struct Loader {
    /// The targets of the read that is outstanding, if one is.
    scanning: Vec<u32>,
}

fn lead(store: &Store, now: Now) -> UnixMillis {
    UnixMillis(now.wall.0 + store.tuning.wheel_lead_ms)
}

impl Loader {
    /// The scans to make now. `set_aside` counts a target's messages that others may pass.
    pub(super) fn begin(
        &mut self,
        store: &mut Store,
        set_aside: impl Fn(&Store, u32) -> usize,
        now: Now,
    ) -> Option<Vec<Scan>> {
        if !self.scanning.is_empty() {
            return None;
        }
        let (tuning, near) = (store.tuning, store.cold_targets().due_by(lead(store, now)));
        let share = (tuning.memory_messages / (2 * near.clone().count().max(4))).max(LEAST_SHARE);
        let mut room = tuning.step_budget;
        let wanted = near.filter_map(|target| {
            let fed = store.cold_targets().get(target).fed as usize;
            let waiting = fed.saturating_sub(set_aside(store, target));
            let limit = (waiting <= share / 2 && room > 0).then(|| room.min(share - waiting))?;
            room -= limit.min((store.cold_targets().get(target).pending as usize) - fed);
            Some((target, limit))
        });
        let wanted = Vec::from_iter(wanted.take(MOST_SCANS));
        self.scanning.extend(wanted.iter().map(|it| it.0));
        // Twice the lead, so that a steady stream is loaded in strides.
        let until = UnixMillis(now.wall.0 + 2 * tuning.wheel_lead_ms + 1);
        let scans =
            wanted.into_iter().map(|(target, limit)| store.begin_scan(target, until, limit));
        Some(Vec::from_iter(scans)).filter(|scans| !scans.is_empty())
    }

    pub(super) fn end(&mut self, found: Vec<Scanned>, store: &mut Store, timers: &mut Timers) {
        for (target, found) in self.scanning.drain(..).zip(found) {
            store.end_scan(target, found, |due, place| timers.insert(due, place));
        }
    }

    /// The targets that are near already are looked at again when a read or a batch has ended.
    pub(super) fn poll_timeout(&self, store: &Store, now: Now) -> Steady {
        let next = store.cold_targets().next_after(lead(store, now)).unwrap_or(NO_DUE);
        now.ahead_of(next, store.tuning.wheel_lead_ms)
    }
}
