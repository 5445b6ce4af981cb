//! The model of the driver: one process, with one engine, that does what the real one does.
//!
//! Invariant: it turns only when the engine asked to be woken or some input has come, so an engine
//! that oversleeps is late.

mod cache;
mod errands;
mod restore;
mod transaction;

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_engine::{Engine, IdsPositions, Query, ShardId, Throttle};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{IdsOffset, IntakeOffset};
use parking_lot::Mutex;

use self::cache::Cache;
use self::errands::Errand;
use self::restore::Restore;
use self::transaction::Transaction;
use crate::coverage::Seen;
use crate::disk::Drive;
use crate::kafka::Lease;
use crate::model::Asked;
use crate::topics::target;
use crate::world::World;

/// Turns that fit in a millisecond.
const TURNS_PER_TICK: usize = 16;
/// An engine that wants this many turns in a row, and asks for nothing, is spinning.
const MOST_IDLE_TURNS: u32 = 1_000;
const HOUSEKEEPING_MS: u64 = 1_000;
const RETRY_HALTED_MS: u64 = 5_000;

/// What outlives a process.
#[derive(Default)]
pub(crate) struct Machine {
    pub drive: Arc<Mutex<Drive>>,
    /// How far its wall clock is ahead of the broker's.
    pub skew_ms: i64,
    pub disk_is_low: bool,
}

impl Machine {
    /// Whether the slot files have an excuse for being unreadable.
    fn was_damaged(&self) -> bool {
        self.drive.lock().damaged
    }
}

enum Phase {
    Restoring(Restore),
    Serving { id: ShardId, adopted_at: u64 },
    Halted,
}

struct Held {
    lease: Lease,
    phase: Phase,
}

pub(crate) struct Worker {
    index: usize,
    drive: Arc<Mutex<Drive>>,
    pub engine: Engine,
    throttle: Arc<Throttle>,
    /// Its wall clock, as of this tick.
    wall: u64,
    generation: u64,
    held: BTreeMap<i32, Held>,
    /// A cache outlives its shard until its work is done.
    caches: BTreeMap<i32, Cache>,
    transaction: Option<Transaction>,
    errands: Vec<(u64, Errand)>,
    asked: BTreeMap<(u64, i32), (Lease, Asked)>,
    ids_positions: IdsPositions,
    wake_at: u64,
    housekeeping_at: u64,
    idle_turns: u32,
    pub frozen_until: u64,
    /// It learns of a rebalance, and fetches, no earlier than these.
    pub polls_at: u64,
    pub intake_at: u64,
    pub ids_at: u64,
}

impl Worker {
    pub(crate) fn new(index: usize, machine: &Machine, world: &World) -> Self {
        let rates = BTreeMap::from([(target::LIMITED.to_owned(), world.setup.rate)]);
        let throttle = Arc::new(Throttle::new(&rates));
        let partitions = world.kafka.partitions.len() as u32;
        Self {
            index,
            drive: Arc::clone(&machine.drive),
            engine: Engine::new(world.setup.config.clone(), Arc::clone(&throttle), partitions),
            throttle,
            wall: 0,
            generation: 0,
            held: BTreeMap::new(),
            caches: BTreeMap::new(),
            transaction: None,
            errands: Vec::new(),
            asked: BTreeMap::new(),
            ids_positions: [None; 2],
            wake_at: world.now,
            housekeeping_at: world.now,
            idle_turns: 0,
            frozen_until: 0,
            polls_at: 0,
            intake_at: 0,
            ids_at: 0,
        }
    }

    fn serving(&self) -> impl Iterator<Item = (i32, ShardId)> {
        self.held.iter().filter_map(|(&partition, held)| match held.phase {
            Phase::Serving { id, .. } => Some((partition, id)),
            _ => None,
        })
    }

    /// Whether the group agrees that the partition is this worker's.
    fn owns(&self, partition: i32, world: &World) -> bool {
        let lease = world.kafka.partition(partition).lease;
        self.held.get(&partition).is_some_and(|held| Some(held.lease) == lease)
    }

    pub(crate) fn serves(&self, partition: i32, world: &World) -> bool {
        self.owns(partition, world) && self.serving().any(|it| it.0 == partition)
    }

    pub(crate) fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub(crate) fn rouse(&mut self) {
        self.wake_at = 0;
    }

    /// When it next has something to do.
    pub(crate) fn next_tick(&self, world: &World) -> u64 {
        let kafka = &world.kafka;
        let unread = |(partition, _)| {
            let stable = kafka.partition(partition).intake.stable();
            let wanted = self.engine.intake_wanted(partition);
            wanted.is_some_and(|from| from.0 < stable) && self.engine.intake_room(partition) > 0
        };
        let mut ids_wanted = self.engine.ids_wanted(self.ids_positions).into_iter().flatten();
        let unheard = ids_wanted.any(|from| from.0 < kafka.ids.end());
        let restores = self.held.values().filter_map(|held| match &held.phase {
            Phase::Restoring(restore) => Some(restore.at),
            _ => None,
        });
        let times = [
            (self.generation != kafka.generation).then_some(self.polls_at),
            self.serving().any(unread).then_some(self.intake_at),
            unheard.then_some(self.ids_at),
            self.transaction.as_ref().map(|transaction| transaction.at),
        ];
        (times.into_iter().flatten().chain(restores))
            .chain(self.errands.iter().map(|(at, _)| *at))
            .chain(self.caches.values().filter_map(Cache::next_at))
            .fold(self.wake_at, u64::min)
            .max(self.frozen_until)
    }

    pub(crate) fn tick(&mut self, machine: &Machine, world: &mut World) {
        self.wall = world.now.saturating_add_signed(machine.skew_ms);
        self.engine.set_time(UnixMillis(self.wall));
        if self.generation != world.kafka.generation && self.polls_at <= world.now {
            self.rejoin(world);
        }
        self.advance_transaction(world);
        self.run_errands(world);
        self.run_caches(machine, world);
        self.advance_restores(world);
        self.read_intake(world);
        self.read_ids(world);
        if self.housekeeping_at <= world.now {
            self.housekeeping_at = world.now + HOUSEKEEPING_MS;
            self.keep_house(world);
        }
        for _ in 0..TURNS_PER_TICK {
            if self.turn(world) {
                break;
            }
        }
        let chores = self.engine.take_maintenance_counts();
        let coverage = &mut world.history.coverage;
        coverage.add(Seen::Split, chores.splits);
        coverage.add(Seen::Compaction, chores.compactions);
        coverage.add(Seen::Merge, chores.merges);
        if self.engine.shard_status().iter().any(|status| status.intake_paused.is_some()) {
            world.history.coverage.note(Seen::IntakePaused);
            world.disturb(world.now + HOUSEKEEPING_MS);
        }
    }

    /// Returns whether the engine wants to sleep.
    fn turn(&mut self, world: &mut World) -> bool {
        world.history.turns += 1;
        self.engine.step();
        let sealed = self.transaction.is_none() && self.seal(world);
        let commanded = self.dispatch(world);
        let sleep_ms =
            self.engine.poll_timeout(self.transaction.is_none()).0.saturating_sub(self.wall);
        self.wake_at = world.now + sleep_ms;
        let idle = !sealed && !commanded && sleep_ms == 0;
        self.idle_turns = if idle { self.idle_turns + 1 } else { 0 };
        check!("spin", self.idle_turns < MOST_IDLE_TURNS, "worker {} never sleeps", self.index);
        sleep_ms > 0
    }

    fn rejoin(&mut self, world: &mut World) {
        self.generation = world.kafka.generation;
        let partitions = world.kafka.partitions.len();
        self.engine.set_partitions(partitions as u32);
        for partition in 0..partitions as i32 {
            let lease = world.kafka.partition(partition).lease.filter(|it| it.worker == self.index);
            if self.held.get(&partition).map(|held| held.lease) != lease {
                self.release(partition, world);
                self.held.remove(&partition);
                let phase = Phase::Restoring(Restore::new(world.soon(), true));
                self.held.extend(lease.map(|lease| (partition, Held { lease, phase })));
            }
        }
        self.throttle.set_share(self.held.len() as f64 / partitions as f64);
    }

    fn release(&mut self, partition: i32, world: &mut World) {
        self.engine.release(partition);
        self.dispatch(world);
        self.asked.retain(|&(_, asked), _| asked != partition);
    }

    /// Lets go of a shard that is still this worker's, to restore it.
    fn start_over(&mut self, partition: i32, use_cache: bool, world: &mut World) {
        self.release(partition, world);
        if let Some(held) = self.held.get_mut(&partition) {
            held.phase = Phase::Restoring(Restore::new(world.soon(), use_cache));
        }
    }

    fn halt_in_service(&mut self, partition: i32, cause: String, world: &mut World) {
        check!("halt", world.model.is_none(), "partition {partition}: {cause}");
        world.history.halts_in_service.push((partition, cause));
        self.release(partition, world);
        if let Some(held) = self.held.get_mut(&partition) {
            held.phase = Phase::Restoring(Restore::new(world.now + RETRY_HALTED_MS, true));
        }
    }

    fn read_intake(&mut self, world: &mut World) {
        if self.intake_at > world.now {
            return;
        }
        self.intake_at = world.soon();
        for &partition in self.held.keys() {
            let Some(from) = self.engine.intake_wanted(partition) else { continue };
            let mut room = self.engine.intake_room(partition);
            let (log, mut offset) = (&world.kafka.partition(partition).intake, from.0);
            while offset < log.stable() && room > 0 {
                if let Some((timestamp, record)) = log.committed(offset) {
                    let (at, timestamp) = (IntakeOffset(offset), Some(UnixMillis(*timestamp)));
                    let took = record.lend(|record| {
                        self.engine.accept_request(partition, at, timestamp, record)
                    });
                    room = room.saturating_sub(took);
                }
                offset += 1;
            }
            self.engine.advance_intake(partition, IntakeOffset(offset));
        }
    }

    fn read_ids(&mut self, world: &mut World) {
        if self.ids_at > world.now {
            return;
        }
        self.ids_at = world.soon();
        for nth in 0..self.ids_positions.len() {
            let wanted = self.engine.ids_wanted(self.ids_positions)[nth];
            self.ids_positions[nth] = wanted.map(|from| self.fetch_notices(from, world));
        }
    }

    /// Returns the reader's new position.
    fn fetch_notices(&mut self, IdsOffset(mut from): IdsOffset, world: &World) -> IdsOffset {
        let log = &world.kafka.ids;
        let end = log.end().min(from.max(log.start) + 64);
        for offset in from.max(log.start)..end {
            if let Some(value) = log.uncommitted(offset) {
                self.engine.accept_notice(IdsOffset(from)..IdsOffset(offset + 1), Some(value));
                from = offset + 1;
            }
        }
        if from < end {
            self.engine.accept_notice(IdsOffset(from)..IdsOffset(end), None);
        }
        IdsOffset(from.max(end))
    }

    /// Puts a query to its shards. Their replies are checked against the model.
    pub(crate) fn query(&mut self, token: u64, query: &Query, quiet: bool, world: &mut World) {
        for partition in self.engine.query(token, query) {
            if let Some(model) = world.model.as_ref().filter(|_| self.owns(partition, world)) {
                let asked = model.query(partition, query, quiet);
                self.asked.insert((token, partition), (self.held[&partition].lease, asked));
            }
        }
        self.rouse();
    }

    pub(crate) fn unanswered_queries(&self) -> usize {
        self.asked.len()
    }
}
