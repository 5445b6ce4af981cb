//! An admin client for the requests that librdkafka sends to each partition's leader.
//!
//! Where its cache lacks a leader, librdkafka finishes such a request on the caller's thread and on
//! its own at once, and crashes if metadata arrives in between.
//!
//! Invariant: a request is made only when the cache was lately seen to hold all its leaders.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::native::{Client, Topic, admin};
use super::{RDKafkaErrorCode, Result};

/// Well within the life of a cache entry.
const TRUSTED_FOR: Duration = Duration::from_secs(5);

struct Known {
    /// While it is held, librdkafka keeps the topic's entry fresh.
    _topic: Topic,
    has_leader: Vec<bool>,
    at: Instant,
}

pub(super) struct Router {
    /// Only kdelay's own topics are asked about.
    known: Mutex<HashMap<String, Known>>,
    pub client: Client,
}

impl Router {
    pub(super) fn new(client: Client) -> Self {
        Self { known: Mutex::default(), client }
    }

    /// Makes one attempt. After a failure, the next looks up the leaders afresh.
    pub(super) fn ask<T>(
        &self,
        topic: &str,
        partitions: &[i32],
        timeout: Duration,
        request: impl FnOnce(&Client, Duration) -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        let left = || timeout.saturating_sub(started.elapsed());
        let knows = |known: &Known| {
            known.at.elapsed() < TRUSTED_FOR && check(&known.has_leader, partitions).is_ok()
        };
        if !partitions.is_empty() && !self.known.lock().get(topic).is_some_and(knows) {
            self.learn(topic, partitions, left)?;
        }
        request(&self.client, left()).map_err(|error| {
            if let Some(known) = self.known.lock().get_mut(topic) {
                known.has_leader.clear();
            }
            // The first is "no leaders found", whatever the reason.
            let stale = error.code == RDKafkaErrorCode::NoEnt || error.is_missing();
            if stale { RDKafkaErrorCode::LeaderNotAvailable.into() } else { error }
        })
    }

    fn learn(&self, name: &str, partitions: &[i32], left: impl Fn() -> Duration) -> Result<()> {
        let described = admin::describe_topics(&self.client, &[name], left())?.remove(name);
        let found = described.transpose()?.map(|info| info.partitions).unwrap_or_default();
        let has_leader: Vec<_> = found.iter().map(|partition| partition.has_leader).collect();
        check(&has_leader, partitions)?;
        let topic = Topic::new(&self.client, name)?;
        if !topic.refresh(left()) {
            return Err(RDKafkaErrorCode::OperationTimedOut.into());
        }
        let known = Known { _topic: topic, has_leader, at: Instant::now() };
        self.known.lock().insert(name.to_owned(), known);
        Ok(())
    }
}

fn check(has_leader: &[bool], partitions: &[i32]) -> Result<()> {
    partitions.iter().try_for_each(|&partition| match has_leader.get(partition as usize) {
        Some(true) => Ok(()),
        Some(false) => Err(RDKafkaErrorCode::LeaderNotAvailable.into()),
        None => Err(RDKafkaErrorCode::UnknownPartition.into()),
    })
}
