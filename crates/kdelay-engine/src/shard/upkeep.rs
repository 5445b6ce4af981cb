//! Keeps the log and the slot files small, and the slots narrow, a piece at a time.
//!
//! All four chores move pending messages. A *split* empties a wide slot as it comes near, a
//! *compaction* one that is mostly gone, and a *merge* one that is long past: those are local. A
//! *snapshot* copies the oldest messages forward in the log, so that its floor can rise.
//!
//! Invariant: a local move happens only between batches, so no draft holds a place that moves.

use std::ops::Bound;

use bytes::Bytes;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{LogOffset, SlotId};

use crate::clock::{Now, Steady};
use crate::status::MaintenanceCounts;
use crate::store::{CHUNK_LEN, LONG_AGO, Place, Slot, Store, is_long_ago};

const LOOK_EVERY_MS: u64 = 1_000;
/// A rest between pieces, which leaves the processor to deliveries.
const REST_MS: u64 = 2;
/// How often the targets of all pending messages are brought to mind, however far off those are.
const REVIEW_TARGETS_MS: u64 = 30_000;
/// Past slots are left alone until there are this many.
const MOST_PAST_SLOTS: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Job {
    slot: SlotId,
    next: u32,
    /// For a snapshot, which goes through every slot: what lies below this offset is copied.
    snapshot_below: Option<LogOffset>,
}

enum Piece {
    None,
    Reading,
    Loaded(Vec<(Place, Bytes)>),
}

pub(super) struct Upkeep {
    job: Option<Job>,
    piece: Piece,
    pub next_at: Steady,
    /// The log below this is missing or unsound.
    pub rescue_below: LogOffset,
    /// The size of the latest frame's requests. Upkeep must move more than that to keep up.
    pub intake_bytes: usize,
    /// The most live bytes in this checkpoint interval and the one before. A drain frees its own
    /// space, and measuring against these keeps it from being copied on its way out.
    recent_live: [u64; 2],
    rotate_at: Steady,
    review_at: Steady,
}

impl Upkeep {
    pub(super) fn new(rescue_below: LogOffset) -> Self {
        Self {
            job: None,
            piece: Piece::None,
            next_at: Steady::default(),
            rescue_below,
            intake_bytes: 0,
            recent_live: [0; 2],
            rotate_at: Steady::default(),
            review_at: Steady::default(),
        }
    }

    /// Returns the next piece to read, if it is time for one.
    pub(super) fn step(
        &mut self,
        store: &mut Store,
        between_batches: bool,
        chores: &mut MaintenanceCounts,
        now: Now,
    ) -> Vec<Place> {
        if now.steady >= self.rotate_at {
            self.rotate_at = now.steady + store.tuning.checkpoint_ms / 2;
            self.recent_live = [0, self.recent_live[0]];
        }
        self.recent_live[0] = self.recent_live[0].max(store.live_bytes());

        if between_batches
            && self.snapshot_piece().is_none()
            && let Piece::Loaded(piece) = &mut self.piece
        {
            piece.drain(..).for_each(|(place, payload)| store.relocate(place, payload, now.wall));
            self.piece_done(now);
        }
        if !matches!(self.piece, Piece::None) || now.steady < self.next_at {
            return Vec::new();
        }
        let Some(mut job) = self.job.take().or_else(|| self.choose(store, chores, now)) else {
            self.next_at = now.steady + LOOK_EVERY_MS.min(store.tuning.checkpoint_ms / 4);
            return Vec::new();
        };
        let (places, finished) = self.gather(store, &mut job);
        self.job = (!finished || !places.is_empty()).then_some(job);
        if places.is_empty() {
            // With nothing found, wait for the frame that raises the floor before looking again.
            self.next_at = now.steady + if finished { REST_MS } else { 0 };
        } else {
            (self.piece, self.next_at) = (Piece::Reading, Steady::NEVER);
        }
        places
    }

    pub(super) fn is_time_to_review_targets(&mut self, now: Now) -> bool {
        let is_time = self.review_at <= now.steady;
        if is_time {
            self.review_at = now.steady + REVIEW_TARGETS_MS;
        }
        is_time
    }

    pub(super) fn loaded(&mut self, piece: Vec<(Place, Bytes)>) {
        self.piece = Piece::Loaded(piece);
    }

    /// Messages to copy into the next frame, if they are still pending then.
    pub(super) fn snapshot_piece(&self) -> Option<&[(Place, Bytes)]> {
        let Piece::Loaded(piece) = &self.piece else { return None };
        self.job?.snapshot_below.map(|_| piece.as_slice())
    }

    pub(super) fn piece_done(&mut self, now: Now) {
        (self.piece, self.next_at) = (Piece::None, now.steady + REST_MS);
    }

    fn choose(&self, store: &mut Store, chores: &mut MaintenanceCounts, now: Now) -> Option<Job> {
        let tuning = store.tuning;
        let allowed = 2 * self.recent_live[0].max(self.recent_live[1]) + tuning.slack_bytes;
        let snapshot = |below| Job { slot: SlotId(0), next: 0, snapshot_below: Some(below) };
        if store.segments.count_below(self.rescue_below) > 0 && store.pending() > 0 {
            store.segments.close_newest();
            return Some(snapshot(self.rescue_below));
        }
        let local = (to_split(store, now).inspect(|_| chores.splits += 1))
            .or_else(|| to_compact(store, allowed, now).inspect(|_| chores.compactions += 1))
            .or_else(|| to_merge(store, now).inspect(|_| chores.merges += 1));
        if let Some(slot) = local {
            store.close(slot);
            return Some(Job { slot, next: 0, snapshot_below: None });
        }
        // A quarter at a time, so that the copies do not swell the log much before it shrinks.
        let cut = || store.segments.cut(store.live_bytes() / 4);
        (store.segments.log_bytes() > allowed).then(cut).flatten().map(snapshot)
    }

    /// The job's next messages, and whether it has looked at all.
    fn gather(&self, store: &Store, job: &mut Job) -> (Vec<Place>, bool) {
        let old_eras = job.snapshot_below.map_or(usize::MAX, |it| store.segments.count_below(it));
        let mut room = store.tuning.move_bytes.max(2 * self.intake_bytes);
        let mut places = Vec::new();
        for _ in 0..(4 * store.tuning.step_budget).div_ceil(CHUNK_LEN as usize) {
            let Some((chunk, from)) = store.chunk_at(job.slot, job.next) else {
                let mut later = store.slots().range((Bound::Excluded(job.slot), Bound::Unbounded));
                let Some((&slot, _)) = later.next().filter(|_| job.snapshot_below.is_some()) else {
                    return (places, true);
                };
                (job.slot, job.next) = (slot, 0);
                continue;
            };
            for (_, place) in chunk.pending(from) {
                let entry = store.entry(place);
                if store.segments.rank(entry.era) < old_eras {
                    // What is taken will be gone when this chunk is looked at again.
                    if room == 0 {
                        return (places, false);
                    }
                    room = room.saturating_sub(entry.payload_bytes as usize);
                    places.push(place);
                }
            }
            job.next += CHUNK_LEN;
        }
        (places, false)
    }
}

/// Small slots, and those whose messages fall due together, gain nothing from a split.
fn to_split(store: &Store, now: Now) -> Option<SlotId> {
    let tuning = store.tuning;
    let worthwhile = |slot: &Slot| {
        let (width, narrow) = (slot.window.end - slot.window.start, 1 << tuning.narrow_slot_bits);
        slot.armed == 0
            && width > narrow
            && slot.earliest.0 <= now.wall.0 + width / 8
            && slot.latest.0 - slot.earliest.0 > narrow
            && u64::from(slot.live_bytes) >= tuning.split_bytes
    };
    let slots = store.slots().iter().filter(|(_, slot)| worthwhile(slot));
    slots.min_by_key(|(_, slot)| slot.earliest).map(|(&id, _)| id)
}

fn to_compact(store: &Store, allowed: u64, now: Now) -> Option<SlotId> {
    if store.slots().values().map(|slot| u64::from(slot.bytes)).sum::<u64>() <= allowed {
        return None;
    }
    let soon = now.wall..UnixMillis(now.wall.0 + store.tuning.checkpoint_ms);
    let mostly_gone =
        |slot: &Slot| slot.live_bytes <= slot.bytes / 2 && !soon.contains(&slot.latest);
    let slots = store.slots().iter().filter(|(_, slot)| mostly_gone(slot));
    slots.max_by_key(|(_, slot)| slot.bytes - slot.live_bytes).map(|(&id, _)| id)
}

fn to_merge(store: &Store, now: Now) -> Option<SlotId> {
    let tuning = store.tuning;
    let past = || {
        store.slots().iter().filter(|(_, slot)| {
            slot.window != LONG_AGO
                && slot.live_bytes < tuning.slot_bytes / 4
                && is_long_ago(slot.latest, now.wall, tuning.narrow_slot_bits)
        })
    };
    let smallest = past().min_by_key(|(_, slot)| slot.live_bytes);
    smallest.filter(|_| past().count() > MOST_PAST_SLOTS).map(|(&id, _)| id)
}
