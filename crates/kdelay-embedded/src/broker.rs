//! All that the broker holds, behind one lock, and the means to wait for it to change.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::batch::RecordBatch;
use crate::group::Group;
use crate::topics::Topics;
use crate::transactions::{Transaction, Transactions};

const EXPIRE_EVERY: Duration = Duration::from_millis(250);

pub(crate) type Result<T> = std::result::Result<T, ResponseError>;

pub(crate) struct Broker {
    pub(crate) cluster_id: String,
    pub(crate) on_target_created: OnceLock<fn(&str)>,
    state: Mutex<State>,
    changed: Notify,
}

pub(crate) struct State {
    pub(crate) topics: Topics,
    pub(crate) groups: BTreeMap<GroupId, Group>,
    pub(crate) transactions: Transactions,
    /// For timestamps alone. Time-outs go by the monotonic clock, which `kdelay advance` leaves be.
    clock: fn() -> SystemTime,
}

impl Broker {
    pub(crate) fn new(clock: fn() -> SystemTime) -> Self {
        let (topics, groups, transactions) = Default::default();
        Self {
            cluster_id: std::iter::repeat_with(fastrand::alphanumeric).take(22).collect(),
            on_target_created: OnceLock::new(),
            state: Mutex::new(State { topics, groups, transactions, clock }),
            changed: Notify::new(),
        }
    }

    /// For what no waiting request needs to hear of.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }

    /// Asks again after each update, and at least every [`EXPIRE_EVERY`].
    pub(crate) async fn wait_for<T>(&self, mut poll: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = poll(&mut self.lock()) {
                return result;
            }
            changed.await;
        }
    }

    pub(crate) async fn expire_regularly(self: Arc<Self>) {
        loop {
            tokio::time::sleep(EXPIRE_EVERY).await;
            self.update(|state| state.expire(Instant::now()));
        }
    }
}

impl State {
    pub(crate) fn timestamp(&self) -> i64 {
        (self.clock)().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
    }

    /// Writes the markers of a transaction that has ended, and its offsets if it has committed.
    pub(crate) fn complete(&mut self, transaction: Transaction, committed: bool) {
        let marker = RecordBatch::marker(transaction.producer, committed, self.timestamp());
        for (topic, partition) in &transaction.partitions {
            if let Ok(log) = self.topics.log(topic, *partition) {
                log.end_transaction(marker.clone(), committed);
            }
        }
        for (group, offsets) in transaction.offsets.into_iter().filter(|_| committed) {
            self.groups.entry(group).or_default().offsets.extend(offsets);
        }
    }

    fn expire(&mut self, now: Instant) {
        self.groups.values_mut().for_each(|group| group.expire(now));
        self.transactions.expire(now).into_iter().for_each(|it| self.complete(it, false));
    }
}
