//! Goes through a shard's slots, and removes the messages that a cancel by tag or filter matches.
//!
//! One pass serves all the cancels that were in force when it began, and then ends them.
//!
//! Invariant: such a message never moves, so the slots that exist when a pass begins hold them all.

use std::collections::BTreeMap;

use bytes::Bytes;
use hashbrown::HashSet;
use kdelay_slotlog::{ColdEntry, ColdRead, EntryFilter, IdsOffset, Payload, SlotId};

use crate::batch_builder::BatchBuilder;
use crate::clock::{Now, Steady};
use crate::config::Config;
use crate::context::Context;
use crate::maintenance::PortionRead;
use crate::message::decode;
use crate::pending_frame::PendingFrame;
use crate::query::CancelProgress;
use crate::store::{CHUNK_LEN, Place, Store};

/// The rest after a portion, for each shard of the worker, unless someone waits for the pass. The
/// messages are stopped already, so deliveries have the better claim to the processor.
const GENTLE_REST_MS: u64 = 15;
const AWAIT_MEMORY_MS: u64 = 5;
const MOST_TALLIES: usize = 256;

struct Pass {
    /// It serves the cancels with lower numbers.
    below: u64,
    only: EntryFilter,
    /// Those that are left, the next one last; and the ordinal to go on from in that.
    slots: Vec<SlotId>,
    next: u32,
    all_slots: usize,
}

#[derive(Default)]
enum Portion {
    #[default]
    None,
    Finding,
    Reading,
    Matched(Vec<(Place, Bytes)>),
}

#[derive(Default)]
pub(crate) struct Sweep {
    pass: Option<Pass>,
    portion: Portion,
    rest_until: Steady,
    rest_ms: u64,
    /// How many messages this owner has removed for each recent cancel by filter.
    tallies: BTreeMap<IdsOffset, u64>,
}

fn portion_bytes(store: &Store) -> usize {
    4 * store.tuning.move_bytes
}

/// Whether a cancel in force matches a pending message. One that cannot be read is kept.
pub(crate) fn is_cancelled(
    (store, config): (&Store, &Config),
    partition: i32,
    (place, payload): (Place, &[u8]),
) -> bool {
    let check = |payload: Payload<'_>| {
        let (message, target) = (store.get(place)?.message, store.target_of(place));
        store.cancels.of_message(config, (partition, &message, target), &payload)
    };
    !store.cancels.is_empty() && Payload::decode(payload).ok().and_then(check).is_some()
}

impl Sweep {
    pub(crate) fn holds_places(&self) -> bool {
        matches!(self.portion, Portion::Reading | Portion::Matched(_))
    }

    pub(crate) fn is_reading(&self) -> bool {
        matches!(self.portion, Portion::Finding | Portion::Reading)
    }

    fn is_finished(&self) -> bool {
        matches!(self.portion, Portion::None)
            && self.pass.as_ref().is_some_and(|it| it.slots.is_empty())
    }

    pub(crate) fn poll_timeout(&self, store: &Store) -> Steady {
        let is_idle = matches!(self.portion, Portion::None) && !self.is_finished();
        self.rest_until.only_if(is_idle && !store.cancels.is_empty())
    }

    /// When it has something to put into a frame.
    pub(crate) fn frame_at(&self) -> Steady {
        Steady::AT_ONCE.only_if(matches!(self.portion, Portion::Matched(_)) || self.is_finished())
    }

    /// Returns the next portion to read, if it is time for one. It waits while memory has to be
    /// given back, which cannot be done as long as it holds places.
    pub(crate) fn step(&mut self, store: &Store, cx: &Context) -> Option<PortionRead> {
        if cx.now.steady < self.poll_timeout(store) {
            return None;
        }
        let is_urgent =
            store.cancels.has_filters() || 2 * store.cancels.len() > store.tuning.most_cancels;
        self.rest_ms = if is_urgent { 1 } else { GENTLE_REST_MS * cx.shards as u64 };
        self.rest_until = cx.now.steady + if store.is_over_budget() { AWAIT_MEMORY_MS } else { 1 };
        let pass = self.pass.get_or_insert_with(|| Pass::new(store));
        let places = (!store.is_over_budget()).then(|| pass.gather(store))?;
        if !places.is_empty() {
            self.portion = Portion::Reading;
            return Some(PortionRead::Payloads(places));
        }
        let slot = *pass.slots.last().filter(|&&slot| store.is_cold(slot))?;
        self.portion = Portion::Finding;
        let (from, only, bytes) = (pass.next, pass.only.clone(), portion_bytes(store));
        Some(PortionRead::Entries(ColdRead::Slot { slot, from, only, bytes }))
    }

    /// Loads a cold slot's next messages. `next` is the ordinal that follows them.
    pub(crate) fn found(
        &mut self,
        (entries, next): (Vec<ColdEntry>, u32),
        store: &mut Store,
        now: Now,
    ) -> Option<PortionRead> {
        let places = Vec::from_iter(entries.into_iter().filter_map(|cold| store.load(cold)));
        self.pass.iter_mut().for_each(|pass| pass.next = next);
        self.rest_until = now.steady + self.rest_ms / 4;
        self.portion = if places.is_empty() { Portion::None } else { Portion::Reading };
        (!places.is_empty()).then_some(PortionRead::Payloads(places))
    }

    pub(crate) fn loaded(
        &mut self,
        (places, payloads): (Vec<Place>, Vec<Bytes>),
        (partition, store): (i32, &Store),
        cx: &Context,
    ) {
        let mut portion = Vec::from_iter(places.into_iter().zip(payloads));
        portion.retain(|(place, it)| is_cancelled((store, &cx.config), partition, (*place, it)));
        // Where most of a portion goes, the counts should follow soon.
        let is_dense = portion.len() >= CHUNK_LEN as usize;
        self.rest_until = cx.now.steady + if is_dense { 1 } else { self.rest_ms };
        self.portion = if portion.is_empty() { Portion::None } else { Portion::Matched(portion) };
    }

    /// Removes what it has matched and the frame has left, or ends the cancels of a finished pass.
    pub(crate) fn add_to(
        &mut self,
        store: &Store,
        frame: &mut PendingFrame,
        out: &mut BatchBuilder<'_>,
    ) {
        if self.is_finished() {
            frame.cancels_done_below = self.pass.as_ref().map_or(0, |pass| pass.below);
        }
        let Portion::Matched(portion) = &self.portion else { return };
        let ended: HashSet<Place> = frame.outdated().iter().copied().collect();
        for (place, bytes) in
            portion.iter().filter(|it| store.holds(it.0) && !ended.contains(&it.0))
        {
            let (message, payload) = (store.entry(*place).message, decode(bytes));
            let about = (&message, &**store.target_of(*place));
            if let Some(by) = frame.cancel_of((store, out.config), about, &payload) {
                frame.remove(*place, &message);
                frame.report_cancelled(by, about, &payload.meta, out);
            }
        }
        if !frame.changes_messages() {
            self.portion = Portion::None;
        }
        frame.sweeps = frame.changes_messages();
    }

    pub(crate) fn committed(&mut self, frame: &PendingFrame, now: Now) {
        if frame.sweeps {
            self.portion = Portion::None;
        }
        if frame.cancels_done_below > 0 {
            (self.pass, self.rest_until) = (None, now.steady + self.rest_ms);
        }
        for (&notice, count) in &frame.cancelled {
            *self.tallies.entry(notice).or_default() += count;
        }
        while self.tallies.len() > MOST_TALLIES {
            self.tallies.pop_first();
        }
    }

    /// Of the cancel by filter at `notice`. The shard has applied the notices below `applied`.
    pub(crate) fn progress(
        &self,
        store: &Store,
        notice: IdsOffset,
        applied: IdsOffset,
    ) -> CancelProgress {
        let number = store.cancels.number_of(notice);
        let pass = self.pass.as_ref().filter(|pass| number.is_some_and(|it| it < pass.below));
        let (is_in_force, left) = (notice < applied, pass.map(|it| (it.slots.len(), it.all_slots)));
        let is_done = is_in_force && number.is_none();
        let swept = left.map_or(0.0, |(left, all)| 1.0 - left as f64 / all.max(1) as f64);
        let cancelled = self.tallies.get(&notice).copied().unwrap_or(0);
        CancelProgress { is_in_force, is_done, cancelled, ratio: if is_done { 1.0 } else { swept } }
    }
}

impl Pass {
    /// The nearest slots go first, since they are the next to be split or delivered from.
    fn new(store: &Store) -> Self {
        let mut slots = Vec::from_iter(store.slots().map(|(id, slot)| (slot.earliest, id)));
        slots.sort_unstable();
        Self {
            below: store.cancels.iter().next_back().map_or(0, |it| it.0.number + 1),
            only: store
                .cancels
                .entry_filter(store.header.serial_base == 0 && !store.features.origins),
            all_slots: slots.len(),
            slots: slots.into_iter().rev().map(|(_, id)| id).collect(),
            next: 0,
        }
    }

    /// Its next messages, up to a cold slot.
    fn gather(&mut self, store: &Store) -> Vec<Place> {
        let (mut places, mut room) = (Vec::new(), portion_bytes(store));
        let mut budget = 4 * store.tuning.step_budget;
        while let Some(&slot) = self.slots.last().filter(|_| budget > 0) {
            let Some((chunk, from)) = store.chunk_at(slot, self.next) else {
                if store.slot(slot).is_some_and(|cold| self.next < cold.inserted) {
                    break;
                }
                (_, self.next) = (self.slots.pop(), 0);
                continue;
            };
            for (_, place) in chunk.pending(from) {
                let entry = store.entry(place);
                if room == 0 {
                    self.next = store.ordinal(place);
                    return places;
                }
                budget = budget.saturating_sub(1);
                if self.only.admits(&entry) {
                    room = room.saturating_sub(entry.payload_bytes as usize);
                    places.push(place);
                }
            }
            self.next += CHUNK_LEN - from as u32;
        }
        places
    }
}
