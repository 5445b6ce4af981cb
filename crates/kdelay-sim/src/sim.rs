//! A cluster of real nodes on virtual time: the loop that runs it, and what can be seen of it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use kdelay_engine::ShardStatus;
use kdelay_slotlog::Notice;

use crate::history::History;
use crate::kafka::SharedCluster;
use crate::kafka::log::TransactionId;
use crate::machine::{Machine, intake_of};
use crate::model::{Model, Origin};
use crate::runtime::clock::{Clock, MS, unix_ms};
use crate::runtime::executor::{Executor, Pace};
use crate::runtime::logging;
use crate::runtime::meters::Meters;
use crate::setup::Setup;

/// What the simulator's own tasks leave for it to do after their turn.
pub(crate) type FollowUps = Rc<RefCell<Vec<Box<dyn FnOnce(&mut Sim)>>>>;

pub struct Sim {
    pub(crate) setup: Setup,
    pub(crate) clock: Arc<Clock>,
    pub(crate) rng: Rng,
    pub(crate) cluster: SharedCluster,
    pub(crate) executor: Executor,
    pub(crate) machines: Vec<Machine>,
    pub(crate) follow_ups: FollowUps,
    /// `None` once a story has left what the model describes.
    pub(crate) model: Option<Model>,
    pub(crate) history: History,
    pub(crate) meters: Meters,
    /// A producer's open transaction on the intake, and its requests.
    pub(crate) producing: Option<(TransactionId, Vec<Origin>)>,
    /// Partitions whose log lacks messages, with the frame up to which some cache holds them.
    pub(crate) last_copies: Vec<(i32, u64)>,
    pub(crate) open_queries: usize,
}

impl Sim {
    /// Every node is started.
    pub fn new(setup: Setup) -> Self {
        logging::install();
        logging::trace_at(setup.trace.then_some(0));
        trace!("{setup:?}");
        let (mut rng, clock) = (Rng::with_seed(setup.seed), Arc::new(Clock::new()));
        let pace = Pace {
            longest_delay: setup.scheduling_us,
            longest_disk_delay: setup.disk_delay_us(),
            frozen_until: 0,
        };
        let mut sim = Self {
            cluster: SharedCluster::new(&setup, Arc::clone(&clock), rng.fork()),
            executor: Executor::new(Arc::clone(&clock), rng.fork(), vec![pace; setup.nodes]),
            machines: (0..setup.nodes).map(|_| Machine::new(&clock)).collect(),
            follow_ups: FollowUps::default(),
            model: Some(Model::new(&setup)),
            history: History::default(),
            meters: Meters::default(),
            producing: None,
            last_copies: Vec::new(),
            open_queries: 0,
            setup,
            clock,
            rng,
        };
        sim.start_all();
        sim
    }

    /// Milliseconds since [`START`](crate::START).
    pub fn elapsed(&self) -> u64 {
        self.clock.now() / MS
    }

    /// The brokers' clock, in Unix milliseconds.
    pub(crate) fn now(&self) -> u64 {
        unix_ms(self.clock.now())
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Nodes that start from now on follow the change.
    pub fn setup_mut(&mut self) -> &mut Setup {
        &mut self.setup
    }

    pub(crate) fn partitions(&self) -> usize {
        self.cluster.lock().topics.intake.len()
    }

    /// As the nodes last published it, which they do a tenth of a second after a commit.
    pub fn shard_status(&self) -> Vec<ShardStatus> {
        let nodes = self.machines.iter().filter_map(|machine| machine.node.as_deref());
        nodes.flat_map(|node| intake_of(node).worker_statuses()).flat_map(|it| it.shards).collect()
    }

    /// Why some node is not ready, if one is not.
    pub fn readiness(&self) -> Result<(), String> {
        let mut nodes = self.machines.iter().map(|machine| machine.node.as_ref());
        nodes.try_for_each(|node| node.ok_or("a node is down")?.readiness())
    }

    /// The bytes that a partition has in `T.state`, and on its owner's disk.
    pub fn space(&self, partition: i32) -> (usize, usize) {
        let cluster = self.cluster.lock();
        let owner = cluster.group.owner(partition).map(|owner| &self.machines[owner]);
        (cluster.topics.state_bytes(partition), owner.map_or(0, |it| it.data_dir.bytes(partition)))
    }

    /// What a machine has of a partition on its disk.
    pub fn cache_bytes(&self, machine: usize, partition: i32) -> usize {
        self.machines[machine].data_dir.bytes(partition)
    }

    /// Whether these bytes lie in `T.state`, and whether on any machine's disk.
    pub fn holds(&self, wanted: &str) -> [bool; 2] {
        let has = |bytes: &[u8]| bytes.windows(wanted.len()).any(|it| it == wanted.as_bytes());
        let in_log = self.cluster.lock().topics.state.iter().any(|log| {
            let mut records = (log.start..log.end()).filter_map(|offset| log.uncommitted(offset));
            records.any(|stored| stored.record.value.as_deref().is_some_and(has))
        });
        let on_disk = self.machines.iter().any(|machine| {
            machine.data_dir.drive.lock().folders.iter().any(|folder| folder.contents().any(has))
        });
        [in_log, on_disk]
    }

    /// Every notice that `T.ids` still holds.
    pub fn notices(&self) -> Vec<Notice> {
        let ids = &self.cluster.lock().topics.ids;
        let records = (ids.start..ids.end()).filter_map(|offset| ids.uncommitted(offset));
        let values = records.filter_map(|stored| stored.record.value.as_deref());
        values.map(|value| Notice::decode(value).expect("a notice decodes")).collect()
    }

    pub fn run_for(&mut self, millis: u64) {
        self.run_until(self.elapsed() + millis);
    }

    /// Runs until this many milliseconds after [`START`](crate::START).
    pub fn run_until(&mut self, elapsed: u64) {
        while self.step(elapsed * MS) {}
        self.advance_to(elapsed * MS);
        self.review();
    }

    fn advance_to(&self, at: u64) {
        self.clock.advance_to(at);
        logging::trace_at(self.setup.trace.then(|| self.clock.now()));
    }

    /// Does the next thing, if it comes by `end`.
    fn step(&mut self, end: u64) -> bool {
        let (turn_at, mut cluster) = (self.executor.next_turn_at(), self.cluster.lock());
        let action_at = cluster.next_action_at();
        if turn_at.min(action_at) > end {
            return false;
        }
        self.advance_to(turn_at.min(action_at));
        if action_at <= turn_at {
            cluster.act();
            let committed = std::mem::take(&mut cluster.coordinator.committed);
            let unfenced = std::mem::take(&mut cluster.unfenced);
            drop(cluster);
            unfenced.into_iter().for_each(|appended| self.observe_unfenced(appended));
            committed.into_iter().for_each(|transaction| self.observe_commit(transaction));
        } else {
            drop(cluster);
            self.give_turn();
        }
        true
    }

    fn give_turn(&mut self) {
        let mut has_crashed = false;
        let used_disk = |machine: usize| {
            let mut drive = self.machines[machine].data_dir.drive.lock();
            has_crashed = drive.halted;
            std::mem::take(&mut drive.used)
        };
        let machine = metrics::with_local_recorder(&self.meters, || self.executor.turn(used_disk));
        self.history.turns += 1;
        let warnings = logging::take_warnings();
        if has_crashed {
            return self.crash_between_file_operations(machine);
        }
        warnings.into_iter().for_each(|warning| self.observe_warning(machine, warning));
        self.follow_ups.take().into_iter().for_each(|follow_up| follow_up(self));
    }
}

impl Drop for Sim {
    /// The cluster holds wakers of the nodes, which hold the cluster.
    fn drop(&mut self) {
        (0..self.machines.len()).for_each(|machine| self.executor.drop_tasks(machine));
    }
}
