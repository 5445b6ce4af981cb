//! Lists and counts a store's messages: those in memory in one go, and the cold ones by a read.
//!
//! Invariant: that read is begun with no change of the store in between, so the two parts are of one
//! moment, and no message is missed or seen twice.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{ColdRead, DueKey, Scan};

use crate::query::{CountQuery, Counts};
use crate::store::{Place, Store};

/// The first messages of a listing that are in memory.
#[derive(Default)]
pub(crate) struct FirstInMemory {
    /// In order.
    pub places: Vec<Place>,
    /// It has all that lie below this.
    pub until: Option<DueKey>,
}

/// Also stops at about `bytes` of payloads.
pub(crate) fn first_in_memory(store: &Store, scan: &Scan, mut bytes: usize) -> FirstInMemory {
    let (mut keys, mut found) = (scan.keys.clone(), Vec::<(DueKey, Place)>::new());
    let mut chunks = Vec::from_iter(store.chunks());
    chunks.sort_unstable_by_key(|chunk| chunk.earliest);
    for chunk in chunks {
        let dues = keys.start.due..=keys.end.due;
        if chunk.latest < *dues.start() || *dues.end() < chunk.earliest {
            continue;
        }
        for (_, place) in chunk.pending(0).filter(|(due, _)| dues.contains(due)) {
            let message = store.entry(place).message;
            let key = DueKey::of(&message);
            if keys.contains(&key) && scan.target.is_none_or(|it| it == message.target) {
                found.push((key, place));
            }
        }
        if found.len() > 2 * scan.limit {
            keys.end = found.select_nth_unstable(scan.limit).1.0;
            found.truncate(scan.limit);
        }
    }
    found.sort_unstable();
    let fitting = found.iter().take(scan.limit).take_while(|(_, place)| {
        let after = bytes.saturating_sub(store.entry(*place).payload_bytes as usize);
        std::mem::replace(&mut bytes, after) > 0
    });
    let places = Vec::from_iter(fitting.map(|it| it.1));
    let until = found.get(places.len()).map_or(keys.end, |it| it.0);
    FirstInMemory { places, until: (until < scan.keys.end).then_some(until) }
}

/// A count that has the messages in memory, and may wait for the cold ones.
pub(crate) struct Counting {
    /// Before the buckets, in each, and after them.
    counts: Vec<u64>,
    cold: u64,
}

impl Counting {
    /// `target` is the number of the query's, which is `None` if it has none.
    pub(crate) fn begin(
        store: &Store,
        query: &CountQuery,
        target: Option<u32>,
    ) -> (Self, Option<ColdRead>) {
        let (width, mut counts) = (query.bucket_ms.max(1), vec![0; query.buckets + 2]);
        let except = store.targets.internal().filter(|_| target.is_none()).map(|it| it.0);
        for (due, place) in store.chunks().flat_map(|chunk| chunk.pending(0)) {
            let bucket = due.0.checked_sub(query.from.0).map_or(0, |ahead| ahead / width + 1);
            let is = |number: u32| number == store.entry(place).message.target;
            let matches = target.is_none_or(is) && !except.is_some_and(is);
            counts[bucket.min(query.buckets as u64 + 1) as usize] += u64::from(matches);
        }
        let start = |nth: u64| UnixMillis(query.from.0.saturating_add(width.saturating_mul(nth)));
        let before = (0..=query.buckets as u64).map(start).collect();
        let cold = store.cold_messages(target);
        (Self { counts, cold }, (cold > 0).then_some(ColdRead::Counts { target, except, before }))
    }

    /// `cold_before` answers its read, if it had one.
    pub(crate) fn finish(mut self, cold_before: &[u64]) -> Counts {
        let mut counted = 0;
        for (count, &before) in self.counts.iter_mut().zip(cold_before.iter().chain([&self.cold])) {
            *count += before - std::mem::replace(&mut counted, before);
        }
        let (before, after) = (self.counts.remove(0), self.counts.pop().unwrap_or(0));
        Counts { before, buckets: self.counts, after }
    }
}
