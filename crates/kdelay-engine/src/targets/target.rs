//! What the cluster has said of one target, and how far that can still be trusted.

use std::ops::RangeInclusive;

use kdelay_protocol::UnixMillis;

use crate::clock::{Now, Steady};
use crate::store::NO_DUE;

/// A target in use is described again this often.
pub(super) const REFRESH_MS: u64 = 2_000;
/// A faulty one more often at first, and then less.
pub(super) const FAULTY_REFRESH_MS: RangeInclusive<u64> = 250..=5_000;
/// Older metadata is not acted on.
const STALE_MS: u64 = 10_000;

/// What the cluster says of a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicMetadata {
    Missing,
    Denied,
    Present {
        /// For each partition: it has a leader and enough replicas in sync.
        writable: Vec<bool>,
        /// The largest record batch that it takes, if that is known.
        max_bytes: Option<usize>,
        /// Whether a record's size on the wire can be told beforehand: not under compression.
        sizes_are_exact: bool,
        compacted: bool,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Target {
    /// When a shard last had messages for it.
    pub(super) used_at: Steady,
    /// The last crowded batch in which it had a turn, and whether it must sit out the next.
    pub(super) admitted: u64,
    pub(super) deferred: bool,
    metadata: Option<TopicMetadata>,
    revision: u64,
    /// When the metadata last changed, and when the cluster last confirmed it.
    since: UnixMillis,
    confirmed: UnixMillis,
    /// When it was last described. `None` calls for that before any delivery.
    described_at: Option<Steady>,
    invalidated_at: Steady,
}

impl Target {
    /// Its metadata, if that is fresh enough to act on.
    pub(crate) fn metadata(&self, now: Now) -> Option<&TopicMetadata> {
        self.metadata.as_ref().filter(|_| !self.is_older_than(STALE_MS, now))
    }

    /// Changes whenever the metadata does.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// The latest due time after which the present metadata was seen to hold for `grace_ms`.
    pub(crate) fn grace_over_until(&self, grace_ms: u64) -> Option<UnixMillis> {
        self.confirmed.0.checked_sub(grace_ms).map(UnixMillis).filter(|&due| due >= self.since)
    }

    /// The latest due time that may leave. For a missing or denied topic, that is as dead letters.
    pub(crate) fn leaves_until(&self, grace_ms: u64, now: Now) -> Option<UnixMillis> {
        match self.metadata(now) {
            Some(TopicMetadata::Missing | TopicMetadata::Denied) => self.grace_over_until(grace_ms),
            _ => Some(NO_DUE),
        }
    }

    /// `failing` is whether its last probe failed.
    pub(super) fn fault(&self, failing: bool) -> Option<&'static str> {
        match self.metadata.as_ref()? {
            TopicMetadata::Missing => Some("missing"),
            TopicMetadata::Denied => Some("denied"),
            TopicMetadata::Present { writable, .. } if writable.contains(&false) => {
                Some("unavailable")
            }
            TopicMetadata::Present { .. } => failing.then_some("failing"),
        }
    }

    pub(super) fn is_older_than(&self, age_ms: u64, now: Now) -> bool {
        self.described_at.is_none_or(|at| now.steady.since(at) >= age_ms)
    }

    pub(super) fn needs_refresh(&self, is_faulty: bool, now: Now) -> bool {
        let (least, most) = FAULTY_REFRESH_MS.into_inner();
        let faulty_ms = (now.past(self.since) / 10).clamp(least, most);
        self.is_older_than(if is_faulty { faulty_ms } else { REFRESH_MS }, now)
    }

    /// A write to it has failed, so it must be described again before the next.
    pub(super) fn invalidate(&mut self, now: Now) {
        (self.described_at, self.invalidated_at, self.used_at) = (None, now.steady, now.steady);
    }

    /// An answer to a request from before a failure says nothing about that failure.
    pub(super) fn is_invalidated_since(&self, requested: Now) -> bool {
        requested.steady < self.invalidated_at
    }

    /// Without an answer the old metadata has to do, so that deliveries go on.
    pub(super) fn describe_failed(&mut self, now: Now) {
        self.described_at = self.metadata.is_some().then_some(now.steady);
    }

    /// Returns whether the metadata has changed, in which case it gets this `revision`.
    pub(super) fn update(
        &mut self,
        new: TopicMetadata,
        revision: u64,
        requested: Now,
        now: Now,
    ) -> bool {
        (self.described_at, self.confirmed) = (Some(now.steady), requested.wall);
        self.since = self.since.min(requested.wall);
        let changed = self.metadata.as_ref() != Some(&new);
        if changed {
            (self.metadata, self.since, self.revision) = (Some(new), requested.wall, revision);
        }
        changed
    }
}
