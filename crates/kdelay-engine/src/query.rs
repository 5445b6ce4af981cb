//! Answers questions about pending messages, in steps that are too short to delay a delivery.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use kdelay_protocol::{Cadence, EventKind, UnixMillis};
use kdelay_slotlog::{Payload, SlotId};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::config::Config;
use crate::shard::source_of;
use crate::store::{CHUNK_LEN, NO_DUE, Place, Store};

/// A place in the order of all pending messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor {
    queued_at: UnixMillis,
    partition: i32,
    serial: u64,
}

impl Cursor {
    pub(crate) fn at(store: &Store, partition: i32, place: Place) -> Self {
        let message = store.entry(place).message;
        Self { queued_at: message.due, partition, serial: message.serial.0 }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.queued_at, self.partition, self.serial)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (queued_at, rest) = text.split_once('-')?;
            let (partition, serial) = rest.split_once('-')?;
            let queued_at = UnixMillis(queued_at.parse().ok()?);
            Some(Self {
                queued_at,
                partition: partition.parse().ok()?,
                serial: serial.parse().ok()?,
            })
        };
        parse().ok_or("it is not a cursor; use one from an earlier page")
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[derive(Clone, Debug)]
pub struct ListQuery {
    pub target: Option<String>,
    pub from: UnixMillis,
    /// Exclusive.
    pub until: UnixMillis,
    pub after: Option<Cursor>,
    pub limit: usize,
    /// How much of each key and value to return.
    pub preview_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct CountQuery {
    pub target: Option<String>,
    pub from: UnixMillis,
    pub bucket_ms: u64,
    pub buckets: usize,
}

#[derive(Clone, Debug)]
pub enum Query {
    List(ListQuery),
    Count(CountQuery),
    /// By id, for one target or for any.
    Find {
        target: Option<String>,
        id: Vec<u8>,
        preview_bytes: usize,
    },
    /// Replies [`Reply::Watching`] at once; if it is, [`Reply::Outcome`] follows.
    Watch {
        target: String,
        id: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Messages(Vec<Pending>),
    Counts(Counts),
    /// Whether the shard holds the message.
    Watching(bool),
    /// The next committed thing that ended or moved it.
    Outcome(EventKind),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub before: u64,
    pub buckets: Vec<u64>,
    pub after: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub cursor: Cursor,
    pub partition: i32,
    pub id: Option<String>,
    pub target: String,
    pub due: UnixMillis,
    pub source: String,
    /// How it recurs, in words.
    pub series: Option<String>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub value_bytes: usize,
}

impl Pending {
    pub(crate) fn new(
        config: &Config,
        (cursor, target): (Cursor, &str),
        payload: &Payload<'_>,
        preview_bytes: usize,
    ) -> Self {
        let (meta, request) = (&payload.meta, payload.request());
        let preview = |bytes: &[u8]| bytes[..bytes.len().min(preview_bytes)].to_vec();
        let series = meta.recurrence.as_ref().map(|it| match &it.series.cadence {
            Cadence::Cron { expression, zone } => format!("cron {expression} in {zone}"),
            Cadence::Every { interval_ms, .. } if interval_ms % 1_000 == 0 => {
                format!("every {}s", interval_ms / 1_000)
            }
            Cadence::Every { interval_ms, .. } => format!("every {interval_ms}ms"),
        });
        Self {
            cursor,
            partition: cursor.partition,
            id: meta.id.map(|id| String::from_utf8_lossy(id).into_owned()),
            target: target.to_owned(),
            due: meta.due,
            source: source_of(config, cursor.partition, meta).to_string(),
            series,
            key: meta.dialect.delivery_key(request).map(preview),
            value: request.value.map(preview),
            value_bytes: request.value.map_or(0, <[u8]>::len),
        }
    }
}

/// Walks a store chunk by chunk. It ends only once it has also seen what was filed meanwhile, so
/// a message that moves between slots is not missed.
#[derive(Default)]
struct Scan {
    seen: BTreeMap<SlotId, u32>,
}

trait Visitor {
    /// Whether messages within these due times matter.
    fn wants(&self, earliest: UnixMillis, latest: UnixMillis) -> bool;
    fn visit(&mut self, due: UnixMillis, place: Place);
}

impl Scan {
    /// Returns whether it has finished.
    fn advance(&mut self, store: &Store, mut budget: usize, visitor: &mut impl Visitor) -> bool {
        let mut slots: Vec<_> = store.slots().iter().collect();
        slots.sort_by_key(|(_, slot)| slot.earliest);
        for (&id, slot) in slots {
            let seen = self.seen.entry(id).or_default();
            while visitor.wants(slot.earliest, slot.latest)
                && let Some((chunk, from)) = store.chunk_at(id, *seen)
            {
                if visitor.wants(chunk.earliest, chunk.latest) {
                    let Some(left) = budget.checked_sub(CHUNK_LEN as usize) else { return false };
                    budget = left;
                    chunk.pending(from).for_each(|(due, place)| visitor.visit(due, place));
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

struct Selector<'a, F> {
    store: &'a Store,
    partition: i32,
    matches: F,
    query: &'a ListQuery,
    wanted: usize,
    candidates: &'a mut Vec<(Cursor, Place)>,
    bound: &'a mut Option<Cursor>,
    /// Inclusive.
    dues: (UnixMillis, UnixMillis),
}

impl<F: Fn(Place) -> bool> Selector<'_, F> {
    fn keep_first(&mut self) {
        if self.candidates.len() > self.wanted {
            let (_, &mut (last, _), _) = self.candidates.select_nth_unstable(self.wanted - 1);
            self.candidates.truncate(self.wanted);
            (*self.bound, self.dues.1) = (Some(last), last.queued_at);
        }
    }
}

impl<F: Fn(Place) -> bool> Visitor for Selector<'_, F> {
    fn wants(&self, earliest: UnixMillis, latest: UnixMillis) -> bool {
        latest >= self.dues.0 && earliest <= self.dues.1
    }

    #[inline]
    fn visit(&mut self, due: UnixMillis, place: Place) {
        // One comparison, since the first of two would be hard to predict.
        let (first, last) = (self.dues.0.0, self.dues.1.0);
        if due.0.wrapping_sub(first) > last.wrapping_sub(first) || !(self.matches)(place) {
            return;
        }
        let cursor = Cursor::at(self.store, self.partition, place);
        if Some(cursor) > self.query.after && self.bound.is_none_or(|bound| cursor <= bound) {
            self.candidates.push((cursor, place));
            if self.candidates.len() >= 2 * self.wanted {
                self.keep_first();
            }
        }
    }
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
        let mut selector = Selector {
            store,
            partition,
            matches: target_filter(store, query.target.as_deref()),
            query,
            wanted,
            candidates: &mut self.candidates,
            bound: &mut self.bound,
            dues: (first, last),
        };
        if !self.scan.advance(store, if self.chasing { usize::MAX } else { budget }, &mut selector)
        {
            return None;
        }
        // Before the cut, or a message's old place could push out its new one.
        selector.candidates.retain(|&(_, place)| store.holds(place));
        selector.keep_first();
        drop(selector);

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

/// Counts messages by due time. One that moves between slots meanwhile may count twice.
pub(crate) struct Counting {
    query: CountQuery,
    scan: Scan,
    counts: Counts,
}

struct Counter<'a, F> {
    matches: F,
    query: &'a CountQuery,
    counts: &'a mut Counts,
}

impl<F: Fn(Place) -> bool> Visitor for Counter<'_, F> {
    fn wants(&self, earliest: UnixMillis, _: UnixMillis) -> bool {
        earliest != NO_DUE
    }

    #[inline]
    fn visit(&mut self, due: UnixMillis, place: Place) {
        let Counts { before, buckets, after } = self.counts;
        let count = match due.0.checked_sub(self.query.from.0) {
            None => before,
            Some(ahead) => {
                let bucket = ahead / self.query.bucket_ms.max(1);
                buckets.get_mut(bucket as usize).unwrap_or(after)
            }
        };
        *count += u64::from((self.matches)(place));
    }
}

impl Counting {
    pub(crate) fn new(query: CountQuery) -> Self {
        let counts = Counts { buckets: vec![0; query.buckets], ..Counts::default() };
        Self { query, scan: Scan::default(), counts }
    }

    /// `None` until it has finished.
    pub(crate) fn advance(&mut self, store: &Store, budget: usize) -> Option<Counts> {
        let matches = target_filter(store, self.query.target.as_deref());
        let mut counter = Counter { matches, query: &self.query, counts: &mut self.counts };
        let finished = self.scan.advance(store, budget, &mut counter);
        finished.then(|| std::mem::take(&mut self.counts))
    }
}
