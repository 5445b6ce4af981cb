//! Finds out from the events which dead letters' ids have been cancelled.
//!
//! Invariant: the events are read only as far as they went before the dead letters were, so no
//! cancel is passed before its letter is known.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::Result;
use kdelay_node::OffsetSpec;
use kdelay_protocol::{Dialect, Event, EventKind, Rules, Source, UnixMillis};

use super::letter::Letter;
use crate::scan::Kafka;

const KEEP_FOR: Duration = Duration::from_secs(300);
/// How far an event's own time may be from its record's timestamp.
const TIMESTAMP_MARGIN: Duration = Duration::from_secs(30);

pub(super) struct Cancellations {
    /// It knows of the letters and cancels from this time on.
    since: UnixMillis,
    hasher: RandomState,
    /// Hashes of the letters' ids, and of their names with when each was last cancelled.
    ids: HashSet<u64>,
    cancelled: HashMap<u64, UnixMillis>,
    dead_positions: Vec<u64>,
    event_positions: Vec<u64>,
    used_at: Instant,
}

impl Cancellations {
    /// For the letters from `since` on. It keeps what has been read, if that goes back far enough.
    pub(super) fn covering(known: &mut Option<Self>, since: UnixMillis) -> &mut Self {
        known.take_if(|it| it.since > since);
        known.get_or_insert_with(|| {
            let (hasher, ids, cancelled, dead_positions, event_positions) = Default::default();
            Self {
                since,
                hasher,
                ids,
                cancelled,
                dead_positions,
                event_positions,
                used_at: Instant::now(),
            }
        })
    }

    pub(super) fn is_stale(&self) -> bool {
        self.used_at.elapsed() > KEEP_FOR
    }

    /// False if the deadline came before the end.
    pub(super) fn catch_up(
        &mut self,
        kafka: Kafka<'_>,
        rules: &Rules,
        deadline: Instant,
    ) -> Result<bool> {
        self.used_at = Instant::now();
        let mut events = kafka.scan(&kafka.topics.events, OffsetSpec::Latest)?;
        let mut letters = kafka.scan(&kafka.topics.dead, OffsetSpec::Latest)?;
        let from = Some(self.since.saturating_sub(TIMESTAMP_MARGIN));
        [&mut events, &mut letters].into_iter().try_for_each(|scan| scan.narrow(from, None))?;
        let Self { hasher, ids, cancelled, dead_positions, event_positions, .. } = self;
        let has_all = letters.follow(dead_positions, deadline, |partition, fetched| {
            let id = Letter::new(rules, partition, &fetched).id();
            ids.extend(id.map(|id| hasher.hash_one(id.as_bytes())));
        })?;
        Ok(has_all
            && events.follow(event_positions, deadline, |_, fetched| {
                let record = fetched.record;
                let value = record
                    .value
                    .filter(|_| record.key.is_some_and(|id| ids.contains(&hasher.hash_one(id))));
                let event = value.and_then(|value| serde_json::from_slice::<Event>(value).ok());
                if let Some(event @ Event { id: Some(id), target, .. }) = &event.filter(is_cancel) {
                    let latest =
                        cancelled.entry(name(hasher, rules, target.as_deref(), id)).or_default();
                    *latest = requested_at(event).max(*latest);
                }
            })?)
    }

    pub(super) fn cancelled_at(&self, rules: &Rules, target: &str, id: &str) -> Option<UnixMillis> {
        self.cancelled.get(&name(&self.hasher, rules, Some(target), id)).copied()
    }
}

/// The ids of etf1 are the intake's, and not a target's.
fn name(hasher: &RandomState, rules: &Rules, target: Option<&str>, id: &str) -> u64 {
    hasher.hash_one((target.filter(|_| rules.dialect == Dialect::Kdelay), id))
}

/// After an outage an event is much later than its request, and may be later than the next request.
fn requested_at(cancel: &Event) -> UnixMillis {
    let is_own_source = cancel.event == EventKind::Unmatched;
    let request = if is_own_source { Some(&cancel.source) } else { cancel.by.as_ref() };
    request.and_then(|it| Source::parse(it)).map_or(cancel.at, |source| source.timestamp)
}

/// The first release does not say what an unmatched request was, so it may have been a cancel.
fn is_cancel(event: &Event) -> bool {
    event.event == EventKind::Cancelled
        || (event.event == EventKind::Unmatched
            && event.detail.as_ref().is_none_or(|op| op == "cancel"))
}
