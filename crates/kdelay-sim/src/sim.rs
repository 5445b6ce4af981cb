//! A cluster on virtual time, and the things that can be done to it.

use kdelay_engine::{Query, ShardStatus};
use kdelay_slotlog::Notice;

use crate::coverage::Seen;
use crate::log::TransactionId;
use crate::model::Origin;
use crate::request::{RawRecord, Request};
use crate::setup::{START, Setup};
use crate::topics::Health;
use crate::worker::{Machine, Worker};
use crate::world::{History, World};

/// How long the group waits for a silent member.
const SESSION_MS: u64 = 600;

pub(crate) struct Node {
    pub machine: Machine,
    /// `None` while it is down.
    pub worker: Option<Worker>,
    pub member: bool,
    /// When it died or froze.
    pub silent_since: u64,
}

/// A producer's open transaction on the intake.
pub(crate) struct Producing {
    id: TransactionId,
    origins: Vec<Origin>,
}

pub struct Sim {
    pub(crate) world: World,
    pub(crate) nodes: Vec<Node>,
    pub(crate) producing: Option<Producing>,
    tickets: u64,
}

impl Sim {
    /// Every worker is started.
    pub fn new(setup: Setup) -> Self {
        let node =
            |_| Node { machine: Machine::default(), worker: None, member: false, silent_since: 0 };
        let nodes = (0..setup.workers).map(node).collect();
        let mut sim = Self { world: World::new(setup), nodes, producing: None, tickets: 0 };
        sim.start_all();
        sim
    }

    /// Milliseconds since [`START`].
    pub fn elapsed(&self) -> u64 {
        self.world.now - START
    }

    pub fn history(&self) -> &History {
        &self.world.history
    }

    /// Workers that start from now on follow the change.
    pub fn setup_mut(&mut self) -> &mut Setup {
        &mut self.world.setup
    }

    pub fn shard_status(&self) -> Vec<ShardStatus> {
        let workers = self.nodes.iter().filter_map(|node| node.worker.as_ref());
        workers.flat_map(|worker| worker.engine.shard_status()).collect()
    }

    /// The bytes that a partition has in `T.state`, and on its owner's disk.
    pub fn space(&self, partition: i32) -> (usize, usize) {
        let kafka = self.world.kafka.partition(partition);
        let drive = kafka.lease.map(|lease| &self.nodes[lease.worker].machine.drive);
        (kafka.state_bytes(), drive.map_or(0, |drive| drive.lock().bytes(partition)))
    }

    /// Every notice that `T.ids` still holds.
    pub fn notices(&self) -> Vec<Notice> {
        let ids = &self.world.kafka.ids;
        let values = (ids.start..ids.end()).filter_map(|offset| ids.uncommitted(offset));
        values.map(|value| Notice::decode(value).expect("a notice decodes")).collect()
    }

    /// Runs until this many milliseconds after [`START`].
    pub fn run_until(&mut self, elapsed: u64) {
        let end = START + elapsed;
        while self.world.now < end {
            let workers = self.nodes.iter().filter_map(|node| node.worker.as_ref());
            let ticks = workers.map(|worker| worker.next_tick(&self.world));
            // The broker looks at its time-outs even when every worker is silent.
            let next = ticks.fold(end.min(self.world.now + SESSION_MS / 2), u64::min);
            self.world.now = next.max(self.world.now + 1);
            self.tick();
        }
    }

    pub fn run_for(&mut self, millis: u64) {
        self.run_until(self.elapsed() + millis);
    }

    fn tick(&mut self) {
        let now = self.world.now;
        let expired = self.world.kafka.expire_transactions(now);
        self.world.history.coverage.add(Seen::TimedOutTransaction, expired);
        self.watch_members();
        if !self.is_whole() {
            self.world.disturb(now);
        }
        for index in 0..self.nodes.len() {
            let Node { machine, worker, .. } = &mut self.nodes[index];
            if let Some(model) = &mut self.world.model {
                let wall = now.saturating_add_signed(machine.skew_ms);
                model.latest_clock = model.latest_clock.max(wall);
            }
            if let Some(worker) = worker.as_mut().filter(|it| it.next_tick(&self.world) <= now) {
                worker.tick(machine, &mut self.world);
            }
            if machine.drive.lock().blown {
                self.world.note(Seen::CrashBetweenFileOperations);
                self.cut_power(index);
            }
        }
    }

    /// Whether every partition is being served, and no producer holds the intake back.
    pub(crate) fn is_whole(&self) -> bool {
        let served = |partition: i32| {
            let lease = self.world.kafka.partition(partition).lease;
            let worker = lease.and_then(|lease| self.nodes[lease.worker].worker.as_ref());
            worker.is_some_and(|worker| worker.serves(partition, &self.world))
        };
        self.producing.is_none() && (0..self.world.kafka.partitions.len() as i32).all(served)
    }

    fn watch_members(&mut self) {
        let (now, mut changed) = (self.world.now, false);
        for node in &mut self.nodes {
            let awake = node.worker.as_ref().is_some_and(|worker| worker.frozen_until <= now);
            let member = awake || (node.member && now < node.silent_since + SESSION_MS);
            changed |= std::mem::replace(&mut node.member, member) != member;
        }
        if changed {
            self.spread();
        }
    }

    pub(crate) fn members(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&index| self.nodes[index].member).collect()
    }

    /// Deals the partitions out to the members in turn.
    fn spread(&mut self) {
        let members = self.members();
        self.world.trouble(Seen::Rebalance);
        self.world.kafka.rebalance(|partition, _| members.iter().cycle().nth(partition).copied());
    }

    pub fn assign(&mut self, partition: i32, worker: usize) {
        self.world.trouble(Seen::Rebalance);
        let owner = |index, before| if index == partition as usize { Some(worker) } else { before };
        self.world.kafka.rebalance(owner);
    }

    pub fn add_partition(&mut self) {
        self.world.trouble(Seen::PartitionAdded);
        self.world.kafka.partitions.push(Default::default());
        self.spread();
    }

    /// Does nothing to a worker that is running.
    pub fn start(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if node.worker.is_none() {
            self.world.trace(format_args!("worker {index} starts"));
            node.worker = Some(Worker::new(index, &node.machine, &self.world));
            node.member = true;
            // It is a new member, so it keeps nothing of its predecessor's.
            self.world.kafka.rebalance(|_, owner| owner.filter(|&owner| owner != index));
            self.spread();
        }
    }

    pub fn start_all(&mut self) {
        (0..self.nodes.len()).for_each(|index| self.start(index));
    }

    /// Ends the process. What it wrote stays, synced or not.
    pub fn kill(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if let Some(worker) = node.worker.take() {
            self.world.trace(format_args!("worker {index} dies"));
            self.world.trouble(Seen::Kill);
            self.world
                .history
                .coverage
                .add(Seen::CrashInTransaction, worker.is_in_transaction().into());
            node.silent_since = self.world.now;
        }
        let mut drive = node.machine.drive.lock();
        (drive.fuse, drive.blown) = (None, false);
    }

    pub fn kill_all(&mut self) {
        (0..self.nodes.len()).for_each(|index| self.kill(index));
    }

    pub fn cut_power(&mut self, index: usize) {
        self.kill(index);
        self.world.note(Seen::PowerCut);
        self.nodes[index].machine.drive.lock().cut_power(&mut self.world.rng);
    }

    pub fn delete_directory(&mut self, index: usize) {
        self.world.note(Seen::DeletedDirectory);
        self.nodes[index].machine.drive.lock().wipe();
    }

    /// Writes fail while it is full.
    pub fn set_disk_full(&mut self, index: usize, full: bool) {
        self.world.trouble(Seen::FullDisk);
        self.nodes[index].machine.drive.lock().full = full;
    }

    /// Intake pauses while it is low.
    pub fn set_disk_low(&mut self, index: usize, low: bool) {
        self.world.trouble(Seen::LowDisk);
        self.nodes[index].machine.disk_is_low = low;
    }

    /// When it thaws it goes on for a moment as though its partitions were still its own.
    pub fn freeze(&mut self, index: usize, millis: u64) {
        let (node, until) = (&mut self.nodes[index], self.world.now + millis);
        let Some(worker) = node.worker.as_mut().filter(|it| it.frozen_until < until) else {
            return;
        };
        self.world.trace(format_args!("worker {index} freezes for {millis} ms"));
        (worker.frozen_until, node.silent_since) = (until, self.world.now);
        worker.polls_at = until + self.world.rng.u64(..50);
        self.world.note(Seen::Freeze);
        self.deafen(until);
    }

    /// Holds back what a worker fetches from the intake, or from `T.ids`.
    pub fn delay_fetches(&mut self, index: usize, intake_ms: u64, ids_ms: u64) {
        let (Some(worker), now) = (&mut self.nodes[index].worker, self.world.now) else { return };
        worker.intake_at = worker.intake_at.max(now + intake_ms);
        worker.ids_at = worker.ids_at.max(now + ids_ms);
        self.world.note(Seen::SlowFetch);
        self.deafen(now + intake_ms.max(ids_ms));
    }

    fn deafen(&mut self, until: u64) {
        self.world.disturb(until);
        if let Some(model) = &mut self.world.model {
            model.deaf_until = model.deaf_until.max(until);
        }
    }

    pub fn step_clock(&mut self, index: usize, millis: i64) {
        self.world.trace(format_args!("worker {index}'s clock steps by {millis} ms"));
        self.world.note(if millis < 0 { Seen::ClockBack } else { Seen::ClockForward });
        // A sleeping worker notices within a second.
        self.world.disturb(self.world.now + 1_000);
        self.nodes[index].machine.skew_ms += millis;
    }

    pub fn set_flaky(&mut self, health: Health) {
        self.world.trace(format_args!("the flaky target is {health:?}"));
        self.world.kafka.topics.flaky = health;
        if let Some(model) = &mut self.world.model {
            model.flaky.push((self.world.now, health));
        }
    }

    pub fn set_paused(&mut self, target: &'static str, paused: bool) {
        self.world.trace(format_args!("{target} paused: {paused}"));
        self.world.note(if paused { Seen::Pause } else { Seen::Resume });
        self.world
            .kafka
            .ids
            .append(None, Notice::Switch { target: target.into(), paused }.encode());
        if let Some(model) = &mut self.world.model {
            let since = model.paused.remove(target).unwrap_or(self.world.now);
            model.paused.extend(paused.then_some((target, since)));
            if !paused {
                model.resumed.insert(target, self.world.now);
            }
        }
    }

    /// Appends a request as another producer would, whose records wait behind an open transaction.
    pub fn send_outside_transaction(&mut self, partition: i32, request: Request) {
        let producing = self.producing.take();
        self.send(partition, request);
        self.producing = producing;
    }

    /// Appends a request, within the producer's transaction if one is open.
    pub fn send(&mut self, partition: i32, request: Request) {
        let (now, transaction) = (self.world.now, self.producing.as_ref().map(|it| it.id));
        let intake = &mut self.world.kafka.partition_mut(partition).intake;
        let origin = (partition, intake.append(transaction, (now, request.record())));
        let Request { kind, target, id, .. } = &request;
        self.world.trace(format_args!("request {origin:?}: {kind:?} {target} {id:?}"));
        if let Some(producing) = &mut self.producing {
            producing.origins.push(origin);
        }
        if let Some(model) = &mut self.world.model {
            model.appended(origin, now, request);
        }
    }

    /// Appends any record with any timestamp. The model cannot follow that, and stops checking.
    pub fn send_raw(&mut self, partition: i32, timestamp: u64, record: RawRecord) {
        self.world.model = None;
        self.world.kafka.partition_mut(partition).intake.append(None, (timestamp, record));
    }

    pub fn begin_producer_transaction(&mut self) {
        self.world.trouble(Seen::OpenProducerTransaction);
        let id = self.world.kafka.new_transaction_id();
        self.producing.get_or_insert(Producing { id, origins: Vec::new() });
    }

    pub fn end_producer_transaction(&mut self, commit: bool) {
        let Some(Producing { id, origins }) = self.producing.take() else { return };
        self.world.disturb(self.world.now);
        self.world.trace(format_args!("the producer's transaction commits: {commit}"));
        self.world.kafka.partitions.iter_mut().for_each(|it| it.intake.end_transaction(id, commit));
        if let Some(model) = self.world.model.as_mut().filter(|_| !commit) {
            origins.into_iter().for_each(|origin| model.withdrawn(origin));
            self.world.note(Seen::AbortedProducerTransaction);
        }
    }

    pub fn watch(&mut self, target: &str, id: &str) {
        self.query(&Query::Watch { target: target.into(), id: id.into() }, false);
    }

    /// Puts a query to every shard; the model checks the replies.
    pub fn query(&mut self, query: &Query, quiet: bool) {
        self.tickets += 1;
        for worker in self.nodes.iter_mut().filter_map(|node| node.worker.as_mut()) {
            worker.query(self.tickets, query, quiet, &mut self.world);
        }
    }
}
