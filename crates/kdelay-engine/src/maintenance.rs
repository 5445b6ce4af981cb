//! Keeps the log and the slot files small, and the slots narrow, a portion at a time.
//!
//! All four kinds of job move pending messages. A *split* empties a wide slot as it comes near, a
//! *compaction* one whose messages have mostly been removed, and a *merge* one that is long past:
//! those are local. A *snapshot* copies the oldest messages forward in the log, so that its trim
//! offset can rise.
//!
//! Invariant: a local move happens only between batches, so no frame holds a place that moves.

use bytes::Bytes;
use hashbrown::HashSet;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{ColdEntry, ColdRead, EntryFilter, LogOffset, SlotId};

use crate::clock::{Now, Steady};
use crate::context::Context;
use crate::pending_frame::PendingFrame;
use crate::store::{CHUNK_LEN, LONG_AGO, LogSlot, Place, Store, is_long_ago};

const LOOK_EVERY_MS: u64 = 1_000;
/// A rest between portions, which leaves the processor to deliveries.
const REST_MS: u64 = 2;
/// Past slots are left alone until there are this many.
const MOST_PAST_SLOTS: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Job {
    slot: SlotId,
    next: u32,
    /// For a snapshot, which goes through every slot: what lies below this offset is copied.
    snapshot_below: Option<LogOffset>,
}

impl Job {
    /// It moves the messages of this many of the oldest log segments.
    fn old_segments(&self, store: &Store) -> usize {
        self.snapshot_below.map_or(usize::MAX, |it| store.segments.count_below(it))
    }
}

#[derive(Default)]
enum Portion {
    #[default]
    None,
    /// The messages of a cold slot have to be loaded first.
    Finding,
    Reading,
    Loaded(Vec<(Place, Bytes)>),
}

/// What to read for the next portion.
#[derive(Debug)]
pub(crate) enum PortionRead {
    /// Answer with [`Maintenance::found`].
    Entries(ColdRead),
    /// Answer with [`Maintenance::loaded`].
    Payloads(Vec<Place>),
}

#[derive(Default)]
pub(crate) struct Maintenance {
    job: Option<Job>,
    portion: Portion,
    has_left_some: bool,
    rest_until: Steady,
    /// The size of the latest frame's requests. It must move more than that to keep up.
    request_bytes: usize,
    /// The most live bytes in this checkpoint interval and the one before. A drain frees its own
    /// space, and measuring against these keeps it from being copied on its way out.
    recent_live: [u64; 2],
    rotate_at: Steady,
}

impl Maintenance {
    /// Leaves out of its portion what must stay where it is for the sweep. The job then ends, or
    /// it would come to the same messages again.
    pub(crate) fn leave(&mut self, is_cancelled: impl Fn(Place, &[u8]) -> bool) {
        if let Portion::Loaded(portion) = &mut self.portion {
            let left = portion.extract_if(.., |(place, payload)| is_cancelled(*place, payload));
            self.has_left_some |= left.count() > 0;
        }
    }

    /// Moves the portion that has been read, unless it is a snapshot's. Only between batches.
    pub(crate) fn relocate(&mut self, store: &mut Store, now: Now) {
        if self.snapshot_portion().is_none()
            && let Portion::Loaded(portion) = &mut self.portion
        {
            portion.drain(..).for_each(|(place, payload)| store.relocate(place, payload, now.wall));
            self.portion_done(now);
        }
    }

    /// Whether it needs some messages to stay in memory.
    pub(crate) fn holds_places(&self) -> bool {
        matches!(self.portion, Portion::Reading | Portion::Loaded(_))
    }

    /// Returns the next portion to read, if it is time for one. The log below `rewrite_below` is
    /// missing or unsound.
    pub(crate) fn step(
        &mut self,
        store: &mut Store,
        rewrite_below: LogOffset,
        cx: &mut Context,
    ) -> Option<PortionRead> {
        let now = cx.now;
        if now.steady >= self.rotate_at {
            self.rotate_at = now.steady + store.tuning.checkpoint_ms / 2;
            self.recent_live = [0, self.recent_live[0]];
        }
        self.recent_live[0] = self.recent_live[0].max(store.snapshot_bytes());
        if now.steady < self.poll_timeout() {
            return None;
        }
        let job = self.job.take();
        let Some(mut job) = job.or_else(|| self.choose(store, rewrite_below, cx)) else {
            self.rest_until = now.steady + LOOK_EVERY_MS.min(store.tuning.checkpoint_ms / 4);
            return None;
        };
        let (places, finished) = self.gather(store, &mut job);
        self.job = (!finished || !places.is_empty()).then_some(job);
        if places.is_empty() && !finished && store.is_cold(job.slot) {
            self.portion = Portion::Finding;
            let (Job { slot, next: from, .. }, bytes) = (job, self.portion_bytes(store));
            let (first_segment, segments) = (store.segments.oldest(), job.old_segments(store));
            let only = EntryFilter { first_segment, segments, ..EntryFilter::ANY };
            return Some(PortionRead::Entries(ColdRead::Slot { slot, from, only, bytes }));
        }
        if places.is_empty() {
            // Wait for the frame that raises the trim offset before looking again.
            self.rest_until = now.steady + if finished { REST_MS } else { 0 };
            return None;
        }
        self.portion = Portion::Reading;
        Some(PortionRead::Payloads(places))
    }

    /// Loads a cold slot's next messages. `next` is the ordinal that follows them.
    pub(crate) fn found(
        &mut self,
        (entries, next): (Vec<ColdEntry>, u32),
        store: &mut Store,
    ) -> Option<PortionRead> {
        let places = Vec::from_iter(entries.into_iter().filter_map(|cold| store.load(cold)));
        self.job.iter_mut().for_each(|job| job.next = next);
        self.portion = if places.is_empty() { Portion::None } else { Portion::Reading };
        (!places.is_empty()).then_some(PortionRead::Payloads(places))
    }

    fn portion_bytes(&self, store: &Store) -> usize {
        store.tuning.move_bytes.max(2 * self.request_bytes)
    }

    pub(crate) fn poll_timeout(&self) -> Steady {
        self.rest_until.only_if(matches!(self.portion, Portion::None))
    }

    /// When it has something to put into a frame.
    pub(crate) fn snapshot_at(&self) -> Steady {
        Steady::AT_ONCE.only_if(self.snapshot_portion().is_some())
    }

    pub(crate) fn loaded(&mut self, places: Vec<Place>, payloads: Vec<Bytes>) {
        self.portion = Portion::Loaded(places.into_iter().zip(payloads).collect());
    }

    fn snapshot_portion(&self) -> Option<&[(Place, Bytes)]> {
        let Portion::Loaded(portion) = &self.portion else { return None };
        self.job?.snapshot_below.map(|_| portion.as_slice())
    }

    /// Copies forward those of a snapshot's portion that are pending, and that the frame leaves so.
    pub(crate) fn copy_snapshot(&mut self, store: &Store, frame: &mut PendingFrame, now: Now) {
        let Some(portion) = self.snapshot_portion() else { return };
        let mut copies: HashSet<_> = portion.iter().map(|it| it.0).collect();
        frame.outdated().iter().for_each(|place| _ = copies.remove(place));
        for (place, payload) in
            portion.iter().filter(|it| store.holds(it.0) && copies.contains(&it.0))
        {
            frame.copy(store, *place, payload.clone());
            frame.snapshots = true;
        }
        if !frame.snapshots {
            self.portion_done(now);
        }
    }

    pub(crate) fn committed(&mut self, frame: &PendingFrame, request_bytes: usize, now: Now) {
        self.request_bytes = request_bytes;
        if frame.snapshots {
            self.portion_done(now);
        }
    }

    fn portion_done(&mut self, now: Now) {
        let gives_up = std::mem::take(&mut self.has_left_some);
        self.job.take_if(|_| gives_up);
        let rest_ms = if gives_up { LOOK_EVERY_MS } else { REST_MS };
        (self.portion, self.rest_until) = (Portion::None, now.steady + rest_ms);
    }

    fn choose(&self, store: &mut Store, rewrite_below: LogOffset, cx: &mut Context) -> Option<Job> {
        let (tuning, counts, now) = (store.tuning, &mut cx.maintenance, cx.now);
        let allowed = 2 * self.recent_live[0].max(self.recent_live[1]) + tuning.slack_bytes;
        let snapshot = |below| Job { slot: SlotId(0), next: 0, snapshot_below: Some(below) };
        if store.segments.count_below(rewrite_below) > 0 && store.pending() > 0 {
            store.segments.close_newest();
            return Some(snapshot(rewrite_below));
        }
        // A quarter at a time, so that the copies do not swell the log much before it shrinks.
        let cut = |store: &Store| store.segments.cut(store.live_bytes() / 4);
        let split = to_split(store, now).inspect(|_| counts.splits += 1);
        let unerased =
            store.erasure.map(|it| it.below).filter(|&it| store.segments.count_below(it) > 0);
        if let Some((below, cut)) = unerased.zip(cut(store)).filter(|_| split.is_none()) {
            return Some(snapshot(below.min(cut)));
        }
        let local = split
            .or_else(|| to_compact(store, allowed, now).inspect(|_| counts.compactions += 1))
            .or_else(|| to_merge(store, now).inspect(|_| counts.merges += 1));
        if let Some(slot) = local {
            store.close(slot);
            return Some(Job { slot, next: 0, snapshot_below: None });
        }
        cut(store).filter(|_| store.segments.log_bytes() > allowed).map(snapshot)
    }

    /// The job's next messages, up to a cold slot, and whether it has looked at all.
    fn gather(&self, store: &Store, job: &mut Job) -> (Vec<Place>, bool) {
        let (old_segments, mut room) = (job.old_segments(store), self.portion_bytes(store));
        let mut places = Vec::new();
        for _ in 0..(4 * store.tuning.step_budget).div_ceil(CHUNK_LEN as usize) {
            let Some((chunk, from)) = store.chunk_at(job.slot, job.next) else {
                if store.slot(job.slot).is_some_and(|cold| job.next < cold.inserted) {
                    return (places, false);
                }
                let Some(slot) = job.snapshot_below.and(store.slot_after(job.slot)) else {
                    return (places, true);
                };
                (job.slot, job.next) = (slot, 0);
                continue;
            };
            for (_, place) in chunk.pending(from) {
                let entry = store.entry(place);
                if store.segments.rank(entry.segment) < old_segments {
                    // What is taken will have moved when this chunk is looked at again.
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
    let (tuning, lead) = (store.tuning, UnixMillis(now.wall.0 + store.tuning.wheel_lead_ms));
    let worthwhile = |slot: &LogSlot| {
        let (width, narrow) = (slot.window.end - slot.window.start, 1 << tuning.narrow_slot_bits);
        let is_fed = if slot.chunks.is_empty() { slot.earliest <= lead } else { slot.fed > 0 };
        !is_fed
            && width > narrow
            && slot.earliest.0 <= now.wall.0 + width / 8
            && slot.latest.0 - slot.earliest.0 > narrow
            && u64::from(slot.live_bytes) >= tuning.split_bytes
    };
    let slots = store.slots().filter(|(_, slot)| worthwhile(slot));
    slots.min_by_key(|(_, slot)| slot.earliest).map(|(id, _)| id)
}

fn to_compact(store: &Store, allowed: u64, now: Now) -> Option<SlotId> {
    if store.slots().map(|(_, slot)| u64::from(slot.bytes)).sum::<u64>() <= allowed {
        return None;
    }
    let soon = now.wall..UnixMillis(now.wall.0 + store.tuning.checkpoint_ms);
    let mostly_removed =
        |slot: &LogSlot| slot.live_bytes <= slot.bytes / 2 && !soon.contains(&slot.latest);
    let slots = store.slots().filter(|(_, slot)| mostly_removed(slot));
    slots.max_by_key(|(_, slot)| slot.bytes - slot.live_bytes).map(|(id, _)| id)
}

fn to_merge(store: &Store, now: Now) -> Option<SlotId> {
    let tuning = store.tuning;
    let past = || {
        store.slots().filter(|&(id, slot)| {
            slot.window != LONG_AGO
                && !store.is_cold(id)
                && slot.live_bytes < tuning.slot_bytes / 4
                && is_long_ago(slot.latest, now.wall, tuning.narrow_slot_bits)
        })
    };
    let smallest = past().min_by_key(|(_, slot)| slot.live_bytes);
    smallest.filter(|_| past().count() > MOST_PAST_SLOTS).map(|(id, _)| id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{commit, context, store_with, time};

    /// Steps once with no batch in flight. Returns the portion, and the splits and compactions begun.
    fn step(
        it: &mut Maintenance,
        store: &mut Store,
        rewrite_below: u64,
        ms: u64,
    ) -> (Vec<Place>, [u64; 2]) {
        let mut cx = context(ms);
        let portion = match it.step(store, LogOffset(rewrite_below), &mut cx) {
            Some(PortionRead::Payloads(places)) => places,
            _ => Vec::new(),
        };
        (portion, [cx.maintenance.splits, cx.maintenance.compactions])
    }

    #[test]
    fn a_wide_slot_is_split_only_as_it_comes_near() {
        let (mut store, _) = store_with(&[10_000_000, 10_100_000], 1 << 20);
        let counts =
            [0, 9_900_000].map(|ms| step(&mut Maintenance::default(), &mut store, 0, ms).1);
        assert_eq!(counts, [[0, 0], [1, 0]]);
    }

    #[test]
    fn a_slot_that_is_mostly_cancelled_is_compacted() {
        let ((mut store, items), mut it) =
            (store_with(&[60_000; 12], 1 << 20), Maintenance::default());
        commit(&mut store, &[], &items[1..].iter().map(|it| it.place).collect::<Vec<_>>());
        let (portion, counts) = step(&mut it, &mut store, 0, 0);
        assert_eq!((&portion[..], counts), (&[items[0].place][..], [0, 1]));
        it.loaded(portion, vec![vec![0; 1 << 20].into()]);
        it.relocate(&mut store, context(0).now);
        assert_eq!((store.holds(items[0].place), store.pending()), (false, 1));
    }

    #[test]
    fn a_snapshot_of_a_truncated_log_does_not_bring_back_what_its_frame_removes() {
        let ((mut store, items), mut it) = (store_with(&[10, 20], 1), Maintenance::default());
        let (portion, _) = step(&mut it, &mut store, 1, 0);
        it.loaded(portion, vec![vec![0].into(); 2]);
        let mut frame = PendingFrame::default();
        frame.remove(items[0].place, &store.entry(items[0].place).message);
        it.copy_snapshot(&store, &mut frame, context(0).now);
        assert_eq!(frame.outdated(), [items[0].place, items[1].place]);
        assert_eq!(frame.inserted(0).message.due, time(20));
    }
}
