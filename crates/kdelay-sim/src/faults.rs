//! What can go wrong around the nodes: disks, clocks, the network, the group and the targets.
//!
//! Invariant: each fault says for how long it excuses being slow.

use crate::coverage::Seen;
use crate::kafka::Cluster;
use crate::kafka::network::RECOVERY_MS;
use crate::runtime::clock::MS;
use crate::sim::Sim;
use crate::targets::Health;

/// A restore that found the disk full is tried again after ten seconds.
const FULL_DISK_MS: u64 = 11_000;
/// A node asks for the brokers' time every ten seconds while it distrusts its own.
const CLOCK_MS: u64 = 12_000;
/// Free space is looked at once a second, and so are a group's partitions.
const LOOK_MS: u64 = 1_200;

impl Sim {
    pub fn delete_directory(&mut self, index: usize) {
        self.cluster.lock().note(Seen::DeletedDirectory);
        self.machines[index].data_dir.drive.lock().wipe();
        self.machines[index].directories_lost += 1;
    }

    /// Restarts a node with caches that it finds to be from another cluster.
    pub(crate) fn make_caches_foreign(&mut self, index: usize) {
        self.kill(index);
        let machine = &mut self.machines[index];
        machine.cluster_id = machine.cluster_id.xor(Some("renamed"));
        machine.data_dir.drive.lock().damaged = true;
        self.start(index);
    }

    pub(crate) fn corrupt_a_file(&mut self, index: usize) {
        if self.machines[index].data_dir.drive.lock().corrupt(&mut self.rng) {
            self.cluster.lock().note(Seen::Corruption);
        }
    }

    /// Writes fail while it is full.
    pub fn set_disk_full(&mut self, index: usize, full: bool) {
        if std::mem::replace(&mut self.machines[index].data_dir.drive.lock().full, full) != full {
            self.cluster.lock().trouble(Seen::FullDisk, FULL_DISK_MS);
        }
    }

    /// Intake pauses within a second of its being low.
    pub fn set_disk_low(&mut self, index: usize, low: bool) {
        if std::mem::replace(&mut self.machines[index].data_dir.drive.lock().low, low) != low {
            self.cluster.lock().trouble(Seen::LowDisk, LOOK_MS);
        }
    }

    /// `None` gives it its usual pace back.
    pub fn set_disk_delay(&mut self, index: usize, millis: Option<u64>) {
        let delay = millis.map_or(self.setup.disk_delay_us(), |millis| millis * MS);
        let before = std::mem::replace(&mut self.executor.paces[index].longest_disk_delay, delay);
        if before != delay {
            self.cluster.lock().trouble(Seen::SlowDisk, 30 * before.max(delay) / MS);
        }
    }

    /// Sets a machine's clock this far ahead of the brokers'.
    pub fn set_clock(&mut self, index: usize, skew_ms: i64) {
        let before = self.machines[index].skew_ms();
        if before != skew_ms {
            trace!("node {index}'s clock is off by {skew_ms} ms");
            self.machines[index].set_skew_ms(skew_ms);
            let seen = if skew_ms < before { Seen::ClockBack } else { Seen::ClockForward };
            self.cluster.lock().trouble(seen, CLOCK_MS);
        }
    }

    /// Holds back what a node fetches from the intake, or from `T.ids`.
    pub fn delay_fetches(&mut self, index: usize, intake_ms: u64, ids_ms: u64) {
        let (now, mut cluster) = (self.clock.now(), self.cluster.lock());
        let link = &mut cluster.network.links[index];
        link.intake_held_until = link.intake_held_until.max(now + intake_ms * MS);
        link.ids_held_until = link.ids_held_until.max(now + ids_ms * MS);
        cluster.trouble(Seen::SlowFetch, intake_ms);
        cluster.delay_notices(ids_ms);
    }

    fn outage(&mut self, seen: Seen, millis: u64, begin: impl FnOnce(&mut Cluster, u64)) {
        let cluster = &mut *self.cluster.lock();
        trace!("for {millis} ms:");
        cluster.delay_notices(millis + 500);
        cluster.trouble(seen, millis + 2 * RECOVERY_MS);
        begin(cluster, cluster.now() + millis * MS);
    }

    /// The brokers answer nothing, and then serve what has queued up.
    pub fn freeze_brokers(&mut self, millis: u64) {
        let (nodes, sessions_expire) = (self.machines.len(), self.rng.bool());
        self.outage(Seen::BrokerFreeze, millis, |cluster, until| {
            cluster.network.frozen_until = cluster.network.frozen_until.max(until);
            (0..nodes).filter(|_| sessions_expire).for_each(|node| cluster.silence(node, until));
        });
    }

    pub(crate) fn slow_brokers(&mut self, millis: u64) {
        self.outage(Seen::SlowBroker, millis, |cluster, until| cluster.network.slow_until = until);
    }

    pub(crate) fn cut_network(&mut self, index: usize, millis: u64) {
        self.outage(Seen::NetworkCut, millis, |cluster, until| {
            let link = &mut cluster.network.links[index];
            link.cut_until = link.cut_until.max(until);
            cluster.silence(index, until);
        });
    }

    /// Some of a node's readers never connect again.
    pub fn stall_readers(&mut self, index: usize, percent: u8) {
        let cluster = &mut *self.cluster.lock();
        let readers = cluster.fetchers.values_mut().filter(|it| it.machine == index);
        for reader in readers.filter(|_| self.rng.u8(..100) < percent) {
            reader.stuck = true;
            cluster.coverage.note(Seen::StuckReader);
            trace!("a reader of node {index} is stuck");
        }
    }

    /// The producers that a node has now never connect again.
    pub(crate) fn stall_producers(&mut self, index: usize) {
        let mut cluster = self.cluster.lock();
        cluster.network.links[index].stuck_producers_below = cluster.new_number();
    }

    /// Deals the partitions out anew, beginning with this member.
    pub fn rotate_partitions(&mut self, first: usize) -> usize {
        let mut cluster = self.cluster.lock();
        cluster.rebalance();
        std::mem::replace(&mut cluster.group.first, first)
    }

    pub fn add_partition(&mut self) {
        let mut cluster = self.cluster.lock();
        cluster.trouble(Seen::PartitionAdded, LOOK_MS);
        cluster.topics.intake.push(Default::default());
        let at = cluster.now() + self.rng.u64(..10 * self.setup.heartbeat_ms * MS);
        cluster.at(at, Cluster::rebalance);
    }

    pub fn set_flaky(&mut self, health: Health) {
        trace!("the flaky target is {health:?}");
        let now = self.now();
        self.cluster.lock().topics.flaky = health;
        self.model.iter_mut().for_each(|model| model.flaky.push((now, health)));
    }
}
