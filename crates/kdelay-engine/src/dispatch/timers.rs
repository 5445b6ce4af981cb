//! Brings messages from their log slots through the wheel, ahead of the clock.
//!
//! Invariant: every message in memory that is due before the horizon has been handed over, unless
//! it was loaded for another reason than its delivery.

use kdelay_protocol::UnixMillis;
use kdelay_wheel::Wheel;

use crate::clock::{Now, Steady};
use crate::store::{NO_DUE, Place, Store};

/// A message that is cancelled or moved stays in the wheel: its place then finds nothing.
pub(super) struct Timers {
    wheel: Wheel<Place>,
}

/// The wheel is turned in strides, so that payloads are read many at a time.
fn stride_ms(store: &Store) -> u64 {
    (store.tuning.read_ahead_ms / 8).max(1)
}

impl Timers {
    pub(super) fn new(now: Now) -> Self {
        Self { wheel: Wheel::new(now.wall.0) }
    }

    /// For a cold message that has been loaded.
    pub(super) fn insert(&mut self, due: UnixMillis, place: Place) {
        self.wheel.insert(due.0, place);
    }

    /// Hands over messages that are nearly due; [`Self::poll_timeout`] says if there are more.
    pub(super) fn advance(&mut self, store: &mut Store, now: Now) -> Vec<Place> {
        let (tuning, mut near) = (store.tuning, Vec::new());
        let until = (now.wall.0 + tuning.read_ahead_ms + 1).next_multiple_of(stride_ms(store)) - 1;
        let lead = UnixMillis(now.wall.0 + tuning.wheel_lead_ms);
        store.feed_wheel(lead, tuning.step_budget, |due, place| {
            if due.0 <= until {
                near.push(place);
            } else {
                self.wheel.insert(due.0, place);
            }
        });
        self.wheel.advance(until, tuning.step_budget, |_, place| near.push(place));
        near
    }

    pub(super) fn horizon(&self, store: &Store) -> UnixMillis {
        store.earliest_unfed().min(self.wheel.next_wake().map_or(NO_DUE, UnixMillis))
    }

    pub(super) fn poll_timeout(&self, store: &Store, now: Now) -> Steady {
        let stride = stride_ms(store);
        let turn = self.wheel.next_wake().map_or(NO_DUE, |at| UnixMillis(at / stride * stride));
        let feed = now.ahead_of(store.earliest_unfed(), store.tuning.wheel_lead_ms);
        feed.min(now.ahead_of(turn, store.tuning.read_ahead_ms))
    }
}
