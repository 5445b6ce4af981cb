//! Lists and counts a store's messages, in steps that are too short to delay a delivery.
//!
//! Invariant: a scan ends only once it has also seen what was inserted meanwhile, so a message that
//! moves between slots is not missed.

use std::collections::BTreeMap;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::SlotId;

use crate::query::{CountQuery, Counts, Cursor, ListQuery, Pending};
use crate::store::{CHUNK_LEN, NO_DUE, Place, Store};

/// How many of each slot's messages have been seen.
#[derive(Default)]
struct Scan(BTreeMap<SlotId, u32>);

impl Scan {
    /// Visits the messages that are due from `first` to `last`, which the visitor may bring nearer.
    /// Returns whether it has finished.
    fn advance(
        &mut self,
        store: &Store,
        mut budget: usize,
        (first, mut last): (UnixMillis, UnixMillis),
        mut visit: impl FnMut(UnixMillis, Place, &mut UnixMillis),
    ) -> bool {
        let mut slots: Vec<_> = store.slots().iter().collect();
        slots.sort_by_key(|(_, slot)| slot.earliest);
        for (&id, slot) in slots {
            let seen = self.0.entry(id).or_default();
            while (slot.latest >= first && slot.earliest <= last)
                && let Some((chunk, from)) = store.chunk_at(id, *seen)
            {
                if chunk.latest >= first && chunk.earliest <= last {
                    let Some(left) = budget.checked_sub(CHUNK_LEN as usize) else { return false };
                    budget = left;
                    chunk.pending(from).for_each(|(due, place)| {
                        // One comparison, since the first of two would be hard to predict.
                        if due.0.wrapping_sub(first.0) <= last.0.wrapping_sub(first.0) {
                            visit(due, place, &mut last);
                        }
                    });
                }
                *seen = slot.inserted.min(*seen - from as u32 + CHUNK_LEN);
            }
        }
        true
    }
}

/// Whether a message goes to the target that a query names, if it names one.
fn target_filter<'a>(store: &'a Store, target: Option<&str>) -> impl Fn(Place) -> bool + use<'a> {
    let number = target.map(|name| store.targets.number(name));
    move |place| number.is_none_or(|number| number == Some(store.entry(place).message.target))
}

/// Finds the first messages after a cursor. It takes several rounds if they are large, or if some
/// end while it looks.
pub(crate) struct Listing {
    pub query: ListQuery,
    pub found: Vec<Pending>,
    scan: Scan,
    candidates: Vec<(Cursor, Place)>,
    /// Once there are enough candidates, the last of them.
    bound: Option<Cursor>,
    /// Messages are ending faster than a scan in steps can find them.
    chasing: bool,
}

/// The messages whose payloads to read, and whether another round follows.
pub(crate) struct Round {
    pub messages: Vec<(Cursor, Place)>,
    pub more: bool,
}

impl Listing {
    pub(crate) fn new(query: ListQuery) -> Self {
        let (found, candidates) = (Vec::new(), Vec::new());
        Self { query, found, scan: Scan::default(), candidates, bound: None, chasing: false }
    }

    /// `None` until the round's scan has finished.
    pub(crate) fn advance(
        &mut self,
        store: &Store,
        partition: i32,
        budget: usize,
    ) -> Option<Round> {
        let query = &self.query;
        let wanted = query.limit.saturating_sub(self.found.len());
        let first = query.after.map_or(query.from, |after| after.queued_at.max(query.from));
        if wanted == 0 || first >= query.until {
            return Some(Round { messages: Vec::new(), more: false });
        }
        let last = self.bound.map_or(UnixMillis(query.until.0 - 1), |bound| bound.queued_at);
        let (candidates, bound) = (&mut self.candidates, &mut self.bound);
        let matches = target_filter(store, query.target.as_deref());
        let budget = if self.chasing { usize::MAX } else { budget };
        let finished = self.scan.advance(store, budget, (first, last), |_, place, last| {
            let cursor = matches(place).then(|| Cursor::at(store, partition, place));
            if cursor > query.after && (bound.is_none() || cursor <= *bound) {
                candidates.extend(cursor.map(|cursor| (cursor, place)));
                if candidates.len() >= 2 * wanted {
                    *bound = keep_first(candidates, wanted, store).or(*bound);
                    *last = bound.map_or(*last, |bound| bound.queued_at);
                }
            }
        });
        if !finished {
            return None;
        }
        *bound = keep_first(candidates, wanted, store).or(*bound);

        let mut messages = std::mem::take(&mut self.candidates);
        messages.sort_unstable();
        let (mut through, all) = (self.bound.take(), messages.len());
        self.chasing = through.is_some() && all < wanted;
        let mut bytes = 0;
        messages.retain(|&(_, place)| {
            let fits = bytes < 2 * store.tuning.batch_bytes;
            bytes += store.entry(place).payload_bytes as usize;
            fits
        });
        if messages.len() < all {
            through = messages.last().map(|&(cursor, _)| cursor);
        }
        (self.scan, self.query.after) = (Scan::default(), through);
        Some(Round { more: through.is_some() && messages.len() < wanted, messages })
    }
}

/// If there are more than `wanted`, drops the later ones and returns the last that is left.
fn keep_first(candidates: &mut Vec<(Cursor, Place)>, wanted: usize, of: &Store) -> Option<Cursor> {
    // Before the cut, or a message's old place could push out its new one.
    candidates.retain(|&(_, place)| of.holds(place));
    (candidates.len() > wanted).then(|| {
        let last = candidates.select_nth_unstable(wanted - 1).1.0;
        candidates.truncate(wanted);
        last
    })
}

/// Counts messages by due time. One that moves between slots meanwhile may count twice.
pub(crate) struct Counting {
    query: CountQuery,
    scan: Scan,
    counts: Counts,
}

impl Counting {
    pub(crate) fn new(query: CountQuery) -> Self {
        Self { counts: Counts::sum(query.buckets, []), scan: Scan::default(), query }
    }

    /// `None` until it has finished.
    pub(crate) fn advance(&mut self, store: &Store, budget: usize) -> Option<Counts> {
        let matches = target_filter(store, self.query.target.as_deref());
        let (query, Counts { before, buckets, after }) = (&self.query, &mut self.counts);
        let all = (UnixMillis(0), UnixMillis(NO_DUE.0 - 1));
        let finished = self.scan.advance(store, budget, all, |due, place, _| {
            let count = match due.0.checked_sub(query.from.0) {
                None => &mut *before,
                Some(ahead) => {
                    buckets.get_mut((ahead / query.bucket_ms.max(1)) as usize).unwrap_or(after)
                }
            };
            *count += u64::from(matches(place));
        });
        finished.then(|| std::mem::take(&mut self.counts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{store_with, time};

    #[test]
    fn a_listing_does_not_skip_a_message_that_moves_to_another_slot_meanwhile() {
        let (mut store, items) = store_with(&[10, 20, 30, 100_000], 1);
        let (from, until) = (time(0), time(200_000));
        let query =
            ListQuery { target: None, from, until, after: None, limit: 2, preview_bytes: 0 };
        let mut listing = Listing::new(query);
        assert!(listing.advance(&store, 0, CHUNK_LEN as usize).is_none());
        store.close(items[1].place.slot);
        store.relocate(items[1].place, vec![0].into(), time(0));
        let round = listing.advance(&store, 0, usize::MAX).unwrap();
        let dues: Vec<_> = round.messages.iter().map(|it| it.0.queued_at).collect();
        assert_eq!(dues, [time(10), time(20)]);
    }
}
