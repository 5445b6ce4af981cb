//! Brings messages from their log slots through the wheel to their lanes, ahead of the clock.
//!
//! Invariant: every pending message that is due before the horizon is in its lane, or in the batch
//! in flight.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;
use kdelay_wheel::Wheel;

use super::lane::{Item, Lane};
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

fn enqueue(lanes: &mut Lanes, store: &Store, place: Place) {
    let Some(entry) = store.get(place) else { return };
    let item = Item { due: entry.message.due, serial: entry.message.serial, place };
    let target = store.targets.name(entry.message.target);
    match lanes.get_mut(target) {
        Some(lane) => lane.backlog.push(item),
        None => lanes.entry(Arc::clone(target)).or_default().backlog.push(item),
    }
}

impl Timers {
    pub(super) fn new(now: Now) -> Self {
        Self { wheel: Wheel::new(now.wall.0) }
    }

    /// Does a bounded amount of work; [`Self::next_wake`] says if there is more.
    pub(super) fn advance(&mut self, store: &mut Store, lanes: &mut Lanes, now: Now) {
        let tuning = store.tuning;
        let ahead = now.wall.0 + tuning.read_ahead_ms;
        let until = (ahead + 1).next_multiple_of(stride_ms(store)) - 1;
        let mut near = Vec::new();
        let armed_until = UnixMillis(now.wall.0 + tuning.arm_lead_ms);
        store.arm(armed_until, tuning.step_budget, |due, place| {
            if due.0 <= until {
                near.push(place);
            } else {
                self.wheel.insert(due.0, place);
            }
        });
        self.wheel.advance(until, tuning.step_budget, |_, place| enqueue(lanes, store, place));
        near.into_iter().for_each(|place| enqueue(lanes, store, place));
    }

    pub(super) fn horizon(&self, store: &Store) -> UnixMillis {
        store.earliest_unarmed().min(self.wheel.next_wake().map_or(NO_DUE, UnixMillis))
    }

    pub(super) fn next_wake(&self, store: &Store, now: Now) -> Steady {
        let stride = stride_ms(store);
        let turn = self.wheel.next_wake().map_or(NO_DUE, |at| UnixMillis(at / stride * stride));
        let arm = now.ahead_of(store.earliest_unarmed(), store.tuning.arm_lead_ms);
        arm.min(now.ahead_of(turn, store.tuning.read_ahead_ms))
    }
}
