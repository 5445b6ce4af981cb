//! Starts, stops, kills and freezes the nodes' processes.
//!
//! Invariant: nothing that a process does while it is dropped reaches Kafka or the disk.

use std::rc::Rc;
use std::sync::Arc;

use kdelay_node::{Layout, Node, NodeSettings, max_request_bytes};

use crate::client::{Connection, SimBroker};
use crate::coverage::Seen;
use crate::host::SimHost;
use crate::kafka::network::RECOVERY_MS;
use crate::machine::intake_of;
use crate::runtime::clock::{MS, NEVER};
use crate::runtime::data_dir::MIN_FREE_BYTES;
use crate::sim::Sim;
use crate::targets::target;

/// After this a supervisor kills a process that it has asked to stop.
const STOP_MS: u64 = 30_000;

impl Sim {
    /// Does nothing to a node that is running.
    pub fn start(&mut self, index: usize) {
        let (setup, machine) = (&self.setup, &mut self.machines[index]);
        if machine.node.is_some() {
            return;
        }
        trace!("node {index} starts");
        machine.note_start();
        let dead_letter_room = (1 << 20) - max_request_bytes(1 << 20);
        let dead_max_bytes = setup.config.max_request_bytes + dead_letter_room;
        let cluster = self.cluster.lock();
        let partitions = cluster.topics.intake.len() as u32;
        let connection = Connection {
            cluster: self.cluster.clone(),
            clock: Arc::clone(&self.clock),
            machine: index,
        };
        let host = SimHost {
            broker: SimBroker {
                connection,
                cluster_id: machine.cluster_id.unwrap_or(cluster.topics.cluster_id),
                dead_max_bytes,
            },
            data_dir: machine.data_dir.clone(),
            inbox: Arc::clone(&self.executor.inbox),
            skew_ms: Arc::clone(&machine.skew_ms),
            rng: self.rng.fork().into(),
        };
        drop(cluster);
        let settings = NodeSettings {
            instance_id: format!("node{index}-{}", machine.directories_lost),
            advertised_url: format!("http://node{index}"),
            workers: setup.workers,
            min_free_disk: MIN_FREE_BYTES,
            standby: setup.standby,
            accept_data_loss: setup.accept_data_loss,
            rate_limits: target::ALL_LIMITED.map(|it| (it.to_owned(), setup.rate)).into(),
            compresses: setup.compresses,
            shares_clock: false,
            limits: setup.limits,
        };
        let intake = (setup.config.clone(), Layout { partitions, dead_max_bytes });
        let start = || Node::start(host, settings, vec![intake]);
        machine.node = Some(Rc::new(metrics::with_local_recorder(&self.meters, start)));
    }

    pub fn start_all(&mut self) {
        (0..self.machines.len()).for_each(|index| self.start(index));
    }

    pub(crate) fn count_maintenance(&mut self, index: usize) {
        let nodes = self.machines[index].node.iter();
        for status in nodes.flat_map(|node| intake_of(node).worker_statuses()) {
            self.history.coverage.add(Seen::Split, status.maintenance.splits);
            self.history.coverage.add(Seen::Compaction, status.maintenance.compactions);
            self.history.coverage.add(Seen::Merge, status.maintenance.merges);
            self.history.coverage.add(Seen::Eviction, status.maintenance.evictions);
        }
    }

    fn exit(&mut self, index: usize) {
        trace!("node {index} is gone");
        let machine = &mut self.machines[index];
        machine.data_dir.drive.lock().halted = true;
        self.executor.drop_tasks(index);
        (machine.node, machine.is_stopping) = (None, false);
        let mut drive = machine.data_dir.drive.lock();
        (drive.changes_until_crash, drive.halted) = (None, false);
        check!("lock", drive.folders.iter().all(|it| !it.locked), "a lock outlives its process");
        let mut cluster = self.cluster.lock();
        cluster.silence(index, NEVER);
        cluster.disturb(0);
    }

    /// Ends the process. What it wrote stays, synced or not, and what it sent still arrives.
    pub fn kill(&mut self, index: usize) {
        if self.machines[index].node.is_some() {
            self.count_maintenance(index);
            let mut cluster = self.cluster.lock();
            let was_in_transaction = cluster.coordinator.has_open(index);
            cluster.coverage.add(Seen::CrashInTransaction, was_in_transaction.into());
            cluster.note(Seen::Kill);
            drop(cluster);
            self.exit(index);
        }
    }

    pub fn kill_all(&mut self) {
        (0..self.machines.len()).for_each(|index| self.kill(index));
    }

    pub fn cut_power(&mut self, index: usize) {
        self.kill(index);
        self.cluster.lock().note(Seen::PowerCut);
        self.machines[index].data_dir.drive.lock().cut_power(&mut self.rng);
    }

    pub(crate) fn crash_between_file_operations(&mut self, index: usize) {
        self.cluster.lock().note(Seen::CrashBetweenFileOperations);
        self.cut_power(index);
    }

    /// Asks a node to stop. Its process exits once it has.
    pub fn begin_stop(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        let Some(node) = machine.node.clone().filter(|_| !machine.is_stopping) else { return };
        machine.is_stopping = true;
        trace!("node {index} is asked to stop");
        self.count_maintenance(index);
        let follow_ups = Rc::clone(&self.follow_ups);
        let stop = async move {
            node.stop().await;
            follow_ups.borrow_mut().push(Box::new(move |sim| {
                sim.cluster.lock().note(Seen::CleanStop);
                sim.exit(index);
            }));
        };
        self.executor.spawn(index, "main", Box::pin(stop));
    }

    /// Runs until every node that was asked to stop has exited.
    pub(crate) fn await_stops(&mut self) {
        let deadline = self.elapsed() + STOP_MS;
        while let Some(index) = self.machines.iter().position(|machine| machine.is_stopping) {
            self.run_for(20);
            if self.elapsed() > deadline {
                let is_excused = self.cluster.lock().excuses.disturbed_until > self.now() - STOP_MS;
                check!("stop", is_excused, "node {index} does not stop");
                self.kill(index);
            }
        }
    }

    pub fn stop_all(&mut self) {
        (0..self.machines.len()).for_each(|index| self.begin_stop(index));
        self.await_stops();
    }

    /// When it thaws it goes on for a moment as though its partitions were still its own.
    pub fn freeze(&mut self, index: usize, millis: u64) {
        if self.machines[index].node.is_none() {
            return;
        }
        trace!("node {index} freezes for {millis} ms");
        let (until, pace) = (self.clock.now() + millis * MS, &mut self.executor.paces[index]);
        pace.frozen_until = pace.frozen_until.max(until);
        let mut cluster = self.cluster.lock();
        cluster.silence(index, until);
        cluster.delay_notices(millis);
        cluster.trouble(Seen::Freeze, millis + if millis < 900 { 0 } else { RECOVERY_MS });
    }

    /// Keeps one of a node's threads from running.
    pub(crate) fn hold_a_task(&mut self, index: usize, millis: u64) {
        self.executor.hold_one(index, self.clock.now() + millis * MS);
        let mut cluster = self.cluster.lock();
        cluster.delay_notices(millis);
        cluster.trouble(Seen::HeldTask, millis + RECOVERY_MS);
    }
}
