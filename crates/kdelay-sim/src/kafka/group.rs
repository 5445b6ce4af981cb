//! The consumer group, as its coordinator and each member's client know it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use kdelay_node::{Rebalance, Wake};

use crate::runtime::clock::MS;
use crate::setup::Setup;

/// Proof of membership. A worker takes it as it seals a batch, so it also dates the batch.
#[derive(Clone, Debug)]
pub(crate) struct Generation {
    pub member: u64,
    pub number: u64,
    pub taken_at: u64,
    /// Since when the member has had each of its partitions.
    pub owned: Arc<BTreeMap<i32, u64>>,
}

/// What a member's client knows.
pub(crate) struct Client {
    pub machine: usize,
    pub instance: String,
    pub wake: Wake,
    pub generation: Option<u64>,
    pub owned: Arc<BTreeMap<i32, u64>>,
    pub changes: VecDeque<Rebalance>,
    /// It joins again once it has handed over its changes.
    pub must_join: bool,
}

/// What the coordinator knows of a member.
pub(super) struct Seat {
    pub(super) member: u64,
    pub(super) machine: usize,
    pub(super) owned: BTreeSet<i32>,
    /// It has not yet acted on the latest assignment.
    pub(super) busy: bool,
    /// Its client has yet to receive that assignment.
    pub(super) syncing: bool,
    pub(super) silent_until: u64,
}

pub(crate) struct Group {
    pub clients: BTreeMap<u64, Client>,
    /// Members take the partitions in turn, beginning with this one.
    pub first: usize,
    /// By instance id.
    pub(super) seats: BTreeMap<String, Seat>,
    pub(super) generation: u64,
    pub(super) rebalancing: bool,
    pub(super) completion_planned: bool,
    pub(super) session: u64,
    pub(super) heartbeat: u64,
}

impl Group {
    pub(super) fn new(setup: &Setup) -> Self {
        Self {
            clients: BTreeMap::new(),
            first: 0,
            seats: BTreeMap::new(),
            generation: 0,
            rebalancing: false,
            completion_planned: false,
            session: setup.session_ms * MS,
            heartbeat: setup.heartbeat_ms * MS,
        }
    }

    pub(crate) fn accepts(&self, proof: &Generation) -> bool {
        proof.number == self.generation && self.seats.values().any(|it| it.member == proof.member)
    }

    /// The machine that the coordinator has given the partition to.
    pub(crate) fn owner(&self, partition: i32) -> Option<usize> {
        self.seats.values().find(|seat| seat.owned.contains(&partition)).map(|seat| seat.machine)
    }

    /// Whether every member is alive, and has acted on an assignment that will stand.
    pub(crate) fn is_stable(&self, now: u64) -> bool {
        !self.rebalancing && self.seats.values().all(|it| !it.busy && it.silent_until <= now)
    }

    /// Whether a member on this machine has lost partitions, and has yet to hear of it.
    pub(crate) fn has_stale_member(&self, machine: usize) -> bool {
        let is_seated = |member| self.seats.values().any(|seat| seat.member == member);
        let mut clients = self.clients.iter().filter(|(_, client)| client.machine == machine);
        clients.any(|(&member, client)| {
            !is_seated(member) && (client.generation.is_some() || !client.changes.is_empty())
        })
    }

    pub(super) fn seat_of(&mut self, member: u64) -> Option<&mut Seat> {
        self.seats.values_mut().find(|seat| seat.member == member)
    }
}
