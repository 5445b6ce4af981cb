//! The model of a Kafka cluster: topics, transactions, one consumer group, and the way to them.
//!
//! Invariant: as on a real broker, the fence checks the group's generation when offsets are sent,
//! and never who owns a partition.

pub(crate) mod coordinator;
mod fetch;
pub(crate) mod fetcher;
pub(crate) mod group;
mod link;
pub(crate) mod log;
pub(crate) mod network;
pub(crate) mod produce;
mod rebalance;
pub(crate) mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use self::coordinator::Coordinator;
use self::fetcher::Fetcher;
use self::group::Group;
use self::link::Network;
use self::produce::Appended;
use self::topics::Topics;
use crate::coverage::{Coverage, Seen};
use crate::excuses::Excuses;
use crate::runtime::clock::{Clock, NEVER, unix_ms};
use crate::setup::Setup;

type Action = Box<dyn FnOnce(&mut Cluster) + Send>;

pub(crate) struct Cluster {
    pub clock: Arc<Clock>,
    pub rng: Rng,
    pub network: Network,
    pub topics: Topics,
    pub coordinator: Coordinator,
    pub group: Group,
    pub fetchers: BTreeMap<u64, Fetcher>,
    /// For the checks to take.
    pub unfenced: Vec<Appended>,
    pub coverage: Coverage,
    pub excuses: Excuses,
    /// What is to happen, by time and then in the order in which it was planned.
    agenda: BTreeMap<(u64, u64), Action>,
    numbers: u64,
}

#[derive(Clone)]
pub(crate) struct SharedCluster(Arc<Mutex<Cluster>>);

impl SharedCluster {
    pub(crate) fn new(setup: &Setup, clock: Arc<Clock>, rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(Cluster {
            clock,
            rng,
            network: Network::new(setup),
            topics: Topics::new(setup.partitions),
            coordinator: Coordinator::new(setup),
            group: Group::new(setup),
            fetchers: BTreeMap::new(),
            unfenced: Vec::new(),
            coverage: Coverage::default(),
            excuses: Excuses::default(),
            agenda: BTreeMap::new(),
            numbers: 0,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Cluster> {
        self.0.try_lock().expect("no client is called from within another call")
    }
}

impl Cluster {
    pub(crate) fn now(&self) -> u64 {
        self.clock.now()
    }

    /// Greater than any before.
    pub(crate) fn new_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub(crate) fn at(&mut self, at: u64, action: impl FnOnce(&mut Self) + Send + 'static) {
        let number = self.new_number();
        self.agenda.insert((at, number), Box::new(action));
    }

    pub(crate) fn next_action_at(&self) -> u64 {
        self.agenda.first_key_value().map_or(NEVER, |(&(at, _), _)| at)
    }

    pub(crate) fn act(&mut self) {
        self.agenda.pop_first().into_iter().for_each(|(_, action)| action(self));
    }

    pub(crate) fn note(&mut self, seen: Seen) {
        self.coverage.note(seen);
        trace!("{seen:?}");
    }

    /// Notes something that excuses lateness for this many milliseconds.
    pub(crate) fn trouble(&mut self, seen: Seen, millis: u64) {
        self.note(seen);
        self.disturb(millis);
    }

    pub(crate) fn disturb(&mut self, millis: u64) {
        self.excuses.disturb(unix_ms(self.now()) + millis);
    }

    pub(crate) fn delay_notices(&mut self, millis: u64) {
        self.excuses.delay_notices(unix_ms(self.now()) + millis);
    }
}
