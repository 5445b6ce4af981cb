//! The state of the network, and of each machine's link to it.

use crate::runtime::clock::MS;
use crate::setup::Setup;

/// Times are in microseconds.
pub(crate) struct Network {
    /// The longest round trip, when all is well.
    pub(super) latency: u64,
    /// How many in a thousand calls go wrong.
    pub mishaps: u32,
    pub frozen_until: u64,
    pub slow_until: u64,
    pub links: Vec<Link>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub cut_until: u64,
    pub intake_held_until: u64,
    pub ids_held_until: u64,
    /// Producers with a lower number never connect again.
    pub stuck_producers_below: u64,
}

impl Network {
    pub(super) fn new(setup: &Setup) -> Self {
        let (latency, links) = (setup.latency_ms * MS, vec![Link::default(); setup.nodes]);
        Self { latency, mishaps: 0, frozen_until: 0, slow_until: 0, links }
    }

    pub(crate) fn reachable_at(&self, machine: usize) -> u64 {
        self.frozen_until.max(self.links[machine].cut_until)
    }
}
