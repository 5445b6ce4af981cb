//! How the group changes: static members, session time-outs, and cooperative rebalances.
//!
//! Invariant: a partition goes to another member only once its owner has answered the revocation
//! or has been evicted, and then in a later generation.

use std::collections::BTreeSet;
use std::sync::Arc;

use kdelay_node::Rebalance;

use super::Cluster;
use super::group::Seat;
use crate::coverage::Seen;
use crate::runtime::clock::NEVER;

impl Cluster {
    pub(crate) fn send_join(&mut self, member: u64) {
        let (machine, at) = (self.group.clients[&member].machine, self.now() + self.hop());
        self.when_reachable(machine, at, move |cluster| cluster.admit(member));
    }

    fn admit(&mut self, member: u64) {
        let Some(client) = self.group.clients.get(&member) else { return };
        let (machine, instance) = (client.machine, client.instance.clone());
        let earlier = self.group.seats.remove(&instance);
        let takes_over = earlier.as_ref().is_some_and(|it| !it.busy) && !self.group.rebalancing;
        let owned = earlier.filter(|_| takes_over).map(|it| it.owned).unwrap_or_default();
        let gained = Vec::from_iter(owned.iter().copied());
        let (busy, syncing) = (takes_over, takes_over);
        let seat = Seat { member, machine, owned, busy, syncing, silent_until: 0 };
        self.group.seats.insert(instance, seat);
        if takes_over {
            self.trouble(Seen::StaticRejoin, 0);
            self.sync(member, machine, Vec::new(), gained);
        } else {
            self.rebalance();
        }
    }

    pub(crate) fn remove_member(&mut self, member: u64) {
        self.group.seats.retain(|_, seat| seat.member != member);
        self.rebalance();
    }

    /// The member has handed over all its changes, and come back.
    pub(crate) fn member_is_idle(&mut self, member: u64) {
        if self.group.seat_of(member).is_some_and(|it| !it.syncing && std::mem::take(&mut it.busy))
        {
            self.disturb(0);
            self.plan_completion();
        }
    }

    /// A machine sends no heartbeats until then, or ever again.
    pub(crate) fn silence(&mut self, machine: usize, until: u64) {
        let seats = self.group.seats.values_mut().filter(|seat| seat.machine == machine);
        let members: Vec<_> = seats
            .map(|seat| {
                seat.silent_until = seat.silent_until.max(until);
                seat.member
            })
            .collect();
        let expiry = self.now() + self.group.session - self.rng.u64(..self.group.heartbeat);
        for member in members.into_iter().filter(|_| until > expiry) {
            self.at(expiry, move |cluster| cluster.evict(member));
        }
        if until != NEVER {
            self.at(until, Self::plan_completion);
        }
    }

    fn evict(&mut self, member: u64) {
        let Some(&mut Seat { machine, silent_until, .. }) = self.group.seat_of(member) else {
            return;
        };
        self.note(Seen::SessionExpired);
        self.remove_member(member);
        if silent_until == NEVER {
            return;
        }
        // Until its next heartbeat it goes on as though its partitions were still its own.
        let at = silent_until.max(self.now()) + self.rng.u64(..self.group.heartbeat);
        self.when_reachable(machine, at, move |cluster| {
            let Some(client) = cluster.group.clients.get_mut(&member) else { return };
            let lost = Vec::from_iter(std::mem::take(&mut client.owned).keys().copied());
            client.changes.extend((!lost.is_empty()).then_some(Rebalance::Revoked(lost)));
            (client.generation, client.must_join) = (None, true);
            (client.wake)();
        });
    }

    pub(crate) fn rebalance(&mut self) {
        self.group.rebalancing = true;
        self.disturb(0);
        self.plan_completion();
    }

    /// Members hear of a rebalance at their next heartbeat.
    fn plan_completion(&mut self) {
        if self.group.rebalancing && !std::mem::replace(&mut self.group.completion_planned, true) {
            let heartbeat = self.group.heartbeat;
            let at = self.now().max(self.network.frozen_until);
            let at = at + self.rng.u64(heartbeat / 4..heartbeat);
            self.at(at, Self::complete_rebalance);
        }
    }

    fn complete_rebalance(&mut self) {
        let (now, partitions, group) =
            (self.now(), self.topics.intake.len() as i32, &mut self.group);
        group.completion_planned = false;
        if group.seats.values().any(|seat| seat.busy || seat.silent_until > now) {
            return;
        }
        (group.generation, group.rebalancing) = (group.generation + 1, false);
        let taken: BTreeSet<i32> = group.seats.values().flat_map(|it| &it.owned).copied().collect();
        let (members, mut answers) = (group.seats.len(), Vec::new());
        for (nth, seat) in group.seats.values_mut().enumerate() {
            let is_meant = |partition: &i32| (*partition as usize + group.first) % members == nth;
            let revoked: Vec<_> = seat.owned.extract_if(.., |it| !is_meant(it)).collect();
            let gained: Vec<_> =
                (0..partitions).filter(|it| is_meant(it) && !taken.contains(it)).collect();
            seat.owned.extend(&gained);
            (seat.busy, seat.syncing) = (true, true);
            group.rebalancing |= !revoked.is_empty();
            answers.push((seat.member, seat.machine, revoked, gained));
        }
        self.trouble(Seen::Rebalance, 0);
        for (member, machine, revoked, gained) in answers {
            self.sync(member, machine, revoked, gained);
        }
    }

    fn sync(&mut self, member: u64, machine: usize, revoked: Vec<i32>, gained: Vec<i32>) {
        let (generation, at) = (self.group.generation, self.now() + self.hop());
        self.coverage.add(Seen::Revocation, revoked.len() as u64);
        self.when_reachable(machine, at, move |cluster| {
            let now = cluster.now();
            let Some(seat) = cluster.group.seat_of(member) else { return };
            seat.syncing = false;
            let Some(client) = cluster.group.clients.get_mut(&member) else { return };
            let owned = Arc::make_mut(&mut client.owned);
            owned.retain(|partition, _| !revoked.contains(partition));
            owned.extend(gained.iter().map(|&partition| (partition, now)));
            client.generation = Some(generation);
            client.changes.extend((!revoked.is_empty()).then_some(Rebalance::Revoked(revoked)));
            client.changes.push_back(Rebalance::Assigned(gained));
            (client.wake)();
        });
    }
}
