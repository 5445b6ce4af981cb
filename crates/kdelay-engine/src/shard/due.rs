//! Brings messages from their log slots through the wheel to their lanes, ahead of the clock.
//!
//! Invariant: every pending message that is due before the horizon is in its lane, or in the batch
//! in flight.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::Message;
use kdelay_wheel::Wheel;

use super::backlog::Item;
use super::lane::Lane;
use crate::clock::{Now, Steady};
use crate::store::{NO_DUE, Place, Store};

pub(super) type Lanes = BTreeMap<Arc<str>, Lane>;

/// A message that is cancelled or moved stays in the wheel: its place then finds nothing.
pub(super) struct Timers {
    wheel: Wheel<Place>,
}

/// The wheel is turned in strides, so that payloads are read many at a time.
fn stride_ms(store: &Store) -> u64 {
    (store.tuning.read_ahead_ms / 8).max(1)
}

/// The wheel keeps no order among equal due times, and a lane is quickest with sorted runs.
fn enqueue(lanes: &mut Lanes, store: &Store, places: Vec<Place>, mut each: impl FnMut(&Message)) {
    let pending = places.into_iter().filter_map(|place| {
        let message = store.get(place)?.message;
        each(&message);
        Some((message.target, Item { due: message.due, serial: message.serial, place }))
    });
    let mut pending: Vec<_> = pending.collect();
    pending.sort_unstable();
    for run in pending.chunk_by(|one, next| one.0 == next.0) {
        let lane = lanes.entry(Arc::clone(store.targets.name(run[0].0))).or_default();
        run.iter().for_each(|&(_, item)| lane.backlog.push(item));
    }
}

impl Timers {
    pub(super) fn new(now: Now) -> Self {
        Self { wheel: Wheel::new(now.wall.0) }
    }

    /// Does a bounded amount of work; [`Self::poll_timeout`] says if there is more.
    /// `queued` sees each message that joins its lane.
    pub(super) fn advance(
        &mut self,
        store: &mut Store,
        lanes: &mut Lanes,
        now: Now,
        queued: impl FnMut(&Message),
    ) {
        let tuning = store.tuning;
        let ahead = now.wall.0 + tuning.read_ahead_ms;
        let until = (ahead + 1).next_multiple_of(stride_ms(store)) - 1;
        let mut near = Vec::new();
        let armed_until = UnixMillis(now.wall.0 + tuning.wheel_lead_ms);
        store.arm(armed_until, tuning.step_budget, |due, place| {
            if due.0 <= until {
                near.push(place);
            } else {
                self.wheel.insert(due.0, place);
            }
        });
        self.wheel.advance(until, tuning.step_budget, |_, place| near.push(place));
        enqueue(lanes, store, near, queued);
    }

    pub(super) fn horizon(&self, store: &Store) -> UnixMillis {
        store.earliest_unarmed().min(self.wheel.next_wake().map_or(NO_DUE, UnixMillis))
    }

    pub(super) fn poll_timeout(&self, store: &Store, now: Now) -> Steady {
        let stride = stride_ms(store);
        let turn = self.wheel.next_wake().map_or(NO_DUE, |at| UnixMillis(at / stride * stride));
        let arm = now.ahead_of(store.earliest_unarmed(), store.tuning.wheel_lead_ms);
        arm.min(now.ahead_of(turn, store.tuning.read_ahead_ms))
    }
}
