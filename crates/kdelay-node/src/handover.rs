//! Holds the shards that are in memory but are not served: a standby's copies, and those that a
//! worker has released and will restore again. A restore that finds one reads only the log's tail.
//!
//! Invariant: a shard is kept only while a worker has its partition, or a standby follows it.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::replayer::Replayer;

pub(crate) struct Handover {
    has_standby: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    shards: BTreeMap<i32, Replayer>,
    /// Partitions and workers. A worker that has lost a partition may hear of it after the next.
    assigned: BTreeSet<(i32, usize)>,
}

impl State {
    fn is_assigned(&self, partition: i32) -> bool {
        self.assigned.range((partition, 0)..=(partition, usize::MAX)).next().is_some()
    }
}

impl Handover {
    pub(crate) fn new(has_standby: bool) -> Self {
        Self { has_standby, state: Mutex::default() }
    }

    pub(crate) fn assign(&self, partition: i32, worker: usize) {
        self.state.lock().assigned.insert((partition, worker));
    }

    pub(crate) fn revoke(&self, partition: i32, worker: usize) {
        self.state.lock().assigned.remove(&(partition, worker));
        self.take(partition).into_iter().for_each(|shard| self.put(partition, shard));
    }

    /// Whether a worker of this process has the partition.
    pub(crate) fn is_assigned(&self, partition: i32) -> bool {
        self.state.lock().is_assigned(partition)
    }

    /// Drops the shard, and so unlocks its cache, if nobody would take it.
    pub(crate) fn put(&self, partition: i32, shard: Replayer) {
        let mut state = self.state.lock();
        if self.has_standby || state.is_assigned(partition) {
            state.shards.insert(partition, shard);
        }
    }

    pub(crate) fn take(&self, partition: i32) -> Option<Replayer> {
        self.state.lock().shards.remove(&partition)
    }

    /// Leaves the shard to the worker that has its partition, if one does.
    pub(crate) fn take_unassigned(&self, partition: i32) -> Option<Replayer> {
        let mut state = self.state.lock();
        if state.is_assigned(partition) { None } else { state.shards.remove(&partition) }
    }
}
