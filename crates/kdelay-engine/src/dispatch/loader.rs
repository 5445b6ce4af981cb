//! Decides when to load which target's cold messages, ahead of their delivery.
//!
//! Invariant: a target has only its share loaded, however many of its messages are due. So a
//! backlog behind a pause or a rate limit stays on the disk.

use std::collections::BTreeMap;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Scan, Scanned};

use super::timers::Timers;
use crate::clock::{Now, Steady};
use crate::store::{NO_DUE, Store};

const LEAST_SHARE: usize = 2;
/// A target that needs more within this time gets twice the share, and otherwise half.
const QUICK_MS: u64 = 1_000;
/// By then a share has been halved many times, or its target waits.
const FORGET_MS: u64 = 60_000;
/// A scan takes a read of each run, however little it finds.
const MOST_SCANS: usize = 128;

#[derive(Default)]
pub(super) struct Loader {
    /// The targets of the read that is outstanding, if one is.
    scanning: Vec<u32>,
    /// Each target's share at its latest scan, and when that was.
    shares: BTreeMap<u32, (usize, Steady)>,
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
        let budget = tuning.memory_messages;
        let even = (budget / (2 * near.clone().count().max(4))).max(LEAST_SHARE);
        // Waiting targets make the even share small, so those that drain may use what is left.
        let mut spare = budget.saturating_sub(store.cold_targets().fed() as usize);
        let mut room = tuning.step_budget;
        self.shares.retain(|_, (_, at)| now.steady.since(*at) < FORGET_MS);
        let wanted = near.filter_map(|target| {
            let (cold, last) = (store.cold_targets().get(target), self.shares.get(&target));
            let waiting = (cold.fed as usize).saturating_sub(set_aside(store, target));
            let share = match last {
                Some(&(share, at)) if now.steady.since(at) < QUICK_MS => 2 * share,
                Some(&(share, _)) => share / 2,
                None => even,
            };
            let share = share.min(budget / 4).min(waiting + spare).max(even);
            let has_used_half = waiting <= last.map_or(share, |it| it.0.min(share)) / 2;
            let limit = (has_used_half && room > 0).then(|| room.min(share - waiting))?;
            let taken = limit.min((cold.pending - cold.fed) as usize);
            (room, spare) = (room - taken, spare.saturating_sub(taken));
            self.shares.insert(target, (share, now.steady));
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
