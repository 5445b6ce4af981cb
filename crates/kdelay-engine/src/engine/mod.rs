//! The shards of one worker: what the driver tells them, and what they ask of it.
//!
//! Invariant: an answer for a spell of ownership that is over changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::{Record, Source, UnixMillis};
use kdelay_slotlog::{IntakeOffset, LogOffset};

use self::batches::InFlight;
pub use self::notices::IdsPositions;
use self::probes::Probing;
use crate::batch::Sizes;
use crate::clock::{Now, Steady};
use crate::command::{Command, ShardId};
use crate::config::Config;
use crate::query::Query;
use crate::replay::Restored;
use crate::shard::{Context, DiskState, Shard};
use crate::status::{MaintenanceCounts, ShardStatus, TargetStatus};
use crate::targets::{Targets, TopicMetadata};
use crate::throttle::Throttle;

/// The most that the driver is asked to sleep, so that it notices a step of the clock.
const LONGEST_SLEEP_MS: u64 = 1_000;

pub struct Engine {
    config: Config,
    throttle: Arc<Throttle>,
    now: Now,
    shards: BTreeMap<i32, Shard>,
    tenures: u64,
    partitions: u32,
    targets: Targets,
    commands: Vec<Command>,
    chores: MaintenanceCounts,
    in_flight: Option<InFlight>,
    last_was_trial: bool,
    last_sizes: Sizes,
    /// Counts batches, so that shards and lanes can take turns at being first.
    turn: usize,
    /// Halved for each batch in a row that aborted: it may have been too large for a slow cluster.
    batch_bytes: usize,
    sampling: Probing,
    catching_up: Probing,
    warned_of_notices: bool,
}

/// Borrows what a shard needs, and leaves `shards` and `targets` free.
macro_rules! context {
    ($engine:ident) => {
        &mut Context {
            config: &$engine.config,
            throttle: &$engine.throttle,
            now: $engine.now,
            commands: &mut $engine.commands,
            chores: &mut $engine.chores,
        }
    };
}

// After the macro, which they use.
mod batches;
mod notices;
mod probes;
mod progress;

fn find(shards: &mut BTreeMap<i32, Shard>, id: ShardId) -> Option<&mut Shard> {
    shards.get_mut(&id.partition).filter(|shard| shard.id == id)
}

/// Each shard adds a frame to a transaction, so many shards need a larger one to pay for theirs.
fn widened(bytes: usize, shards: usize) -> usize {
    bytes * shards.clamp(32, 96) / 32
}

impl Engine {
    /// `partitions` is how many the intake has.
    pub fn new(config: Config, throttle: Arc<Throttle>, partitions: u32) -> Self {
        Self {
            batch_bytes: config.tuning.batch_bytes,
            config,
            throttle,
            now: Now::default(),
            shards: BTreeMap::new(),
            tenures: 0,
            partitions,
            targets: Targets::default(),
            commands: Vec::new(),
            chores: MaintenanceCounts::default(),
            in_flight: None,
            last_was_trial: false,
            last_sizes: Sizes::default(),
            turn: 0,
            sampling: Probing::default(),
            catching_up: Probing::default(),
            warned_of_notices: false,
        }
    }

    /// Sets the time for the calls that follow. It may step either way.
    pub fn set_time(&mut self, now: UnixMillis) {
        self.now.advance(now);
    }

    pub fn set_partitions(&mut self, partitions: u32) {
        self.partitions = partitions;
        let share = |most: u64| most.div_ceil(partitions.max(1).into());
        let most_pending = self.config.max_pending.map_or(u64::MAX, share);
        for shard in self.shards.values_mut().filter(|it| it.most_pending != most_pending) {
            shard.most_pending = most_pending;
            shard.rouse();
        }
    }

    /// The dead-letter topic's limit may change while the service runs.
    pub fn set_max_request_bytes(&mut self, bytes: usize) {
        self.config.max_request_bytes = bytes;
    }

    /// Begins to serve a partition. Its slot files must hold all the replay's changes.
    pub fn adopt(&mut self, partition: i32, restored: Restored) -> ShardId {
        self.tenures += 1;
        let id = ShardId { partition, tenure: self.tenures };
        self.shards.insert(partition, Shard::new(id, restored, &self.config, self.now));
        self.set_partitions(self.partitions);
        id
    }

    /// Forgets a shard, whatever becomes of the batch in flight, after a last checkpoint.
    pub fn release(&mut self, partition: i32) {
        if let Some(mut shard) = self.shards.remove(&partition) {
            shard.checkpoint(&mut self.commands);
        }
    }

    /// The offset from which the partition should be read.
    ///
    /// It may jump either way when intake pauses or resumes. `None` if the shard is not here.
    pub fn intake_wanted(&self, partition: i32) -> Option<IntakeOffset> {
        self.shards.get(&partition).map(Shard::intake_wanted)
    }

    /// How many bytes of the partition's requests are welcome now.
    pub fn intake_room(&self, partition: i32) -> usize {
        // Requests are judged by the clock, which the first frame's acknowledgement checks.
        let shard = self.shards.get(&partition).filter(|shard| shard.has_committed());
        let Some(own) = shard.map(Shard::inbox_bytes) else { return 0 };
        let batch = self.config.tuning.batch_bytes;
        let all: usize = self.shards.values().map(Shard::inbox_bytes).sum();
        // One batch in flight and one gathering; and a little for each, so that none is starved.
        let room = (2 * batch).saturating_sub(all).max((batch / 64).saturating_sub(own));
        room.max(usize::from(own == 0))
    }

    /// Takes the next committed record of a partition, and returns how much room it took.
    pub fn accept_request(
        &mut self,
        partition: i32,
        offset: IntakeOffset,
        timestamp: Option<UnixMillis>,
        record: Record<'_>,
    ) -> usize {
        let Some(shard) = self.shards.get_mut(&partition) else { return 0 };
        let (topic, timestamp) = (&self.config.intake, timestamp.unwrap_or(self.now.wall));
        let source = Source { topic, partition, offset: offset.0, timestamp, occurrence: None };
        let before = shard.inbox_bytes();
        shard.accept(&self.config, source, record, self.now);
        shard.inbox_bytes() - before
    }

    /// Every committed record below `position` has been accepted.
    pub fn advance_intake(&mut self, partition: i32, position: IntakeOffset) {
        if let Some(shard) = self.shards.get_mut(&partition) {
            shard.advance_intake(&self.config, position, self.now);
        }
    }

    /// The answer to the shard's oldest outstanding read.
    pub fn payloads_read(&mut self, id: ShardId, payloads: Vec<Bytes>) {
        if let Some(shard) = find(&mut self.shards, id) {
            shard.payloads_read(payloads, context!(self));
        }
    }

    pub fn checkpointed(&mut self, id: ShardId, succeeded: bool) {
        if let Some(shard) = find(&mut self.shards, id) {
            shard.checkpointed(succeeded, self.now);
        }
    }

    pub fn set_disk_state(&mut self, id: ShardId, state: DiskState) {
        if let Some(shard) = find(&mut self.shards, id) {
            shard.disk = state;
            shard.rouse();
        }
    }

    /// The facts, in the order of the command; `None` where the cluster gave no answer.
    pub fn targets_described(&mut self, facts: Vec<Option<TopicMetadata>>) {
        self.commands.extend(self.targets.targets_described(facts, self.now).map(Command::Warn));
        self.shards.values_mut().filter(|shard| shard.lanes() > 0).for_each(Shard::rouse);
    }

    /// Reports where a partition of `T.state` now starts, in case someone else has trimmed it.
    pub fn log_starts_at(&mut self, partition: i32, start: LogOffset) {
        if self.shards.get_mut(&partition).is_some_and(|shard| shard.log_starts_at(start)) {
            self.commands.push(Command::Warn(format!(
                "partition {partition} of {}.state was truncated by someone else; writing its \
                 pending messages again from the data directory",
                self.config.intake
            )));
        }
    }

    /// Just past the shard's latest frame. A frame that lands below it shows a recreated topic.
    pub fn log_end(&self, partition: i32) -> Option<LogOffset> {
        self.shards.get(&partition).map(Shard::log_end)
    }

    /// Puts a query to every shard, and returns the partitions that will reply.
    pub fn query(&mut self, token: u64, query: &Query) -> Vec<i32> {
        for shard in self.shards.values_mut() {
            shard.ask(token, query.clone(), context!(self));
        }
        self.shards.keys().copied().collect()
    }

    /// Does a bounded amount of the work that is due.
    pub fn step(&mut self) {
        let now = self.now;
        let staging_bytes = self.staging_bytes();
        for shard in self.shards.values_mut().filter(|shard| shard.wake <= now.steady) {
            shard.step(staging_bytes, &mut self.targets, context!(self));
        }
        if let Some(shard) = self.shards.values_mut().find(|shard| shard.is_scanning()) {
            shard.scan(context!(self));
        }
        self.targets.step(now, &mut self.commands);
        self.begin_probes();
    }

    /// What the driver should do, in order.
    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// When to step again if nothing else happens. `sealing` is whether a batch would be taken.
    pub fn poll_timeout(&self, sealing: bool) -> UnixMillis {
        let scanning = self.shards.values().any(Shard::is_scanning);
        let steps = self.shards.values().map(|shard| shard.wake);
        let probes = [self.next_sample(), self.next_catch_up(), self.targets.poll_timeout()];
        let draft = sealing.then(|| self.next_draft());
        let wake = steps.chain(probes).chain(draft).min().unwrap_or(Steady::NEVER);
        let sleep_ms = if scanning { 0 } else { wake.since(self.now.steady) };
        UnixMillis(self.now.wall.0 + sleep_ms.min(LONGEST_SLEEP_MS))
    }

    /// Those since the last call.
    pub fn take_maintenance_counts(&mut self) -> MaintenanceCounts {
        std::mem::take(&mut self.chores)
    }

    pub fn shard_status(&self) -> Vec<ShardStatus> {
        self.shards.values().map(Shard::status).collect()
    }

    /// Every target that has pending messages or is paused.
    pub fn target_status(&self) -> BTreeMap<Arc<str>, TargetStatus> {
        let mut all = BTreeMap::new();
        self.shards.values().for_each(|shard| shard.add_target_status(&mut all, self.now));
        for (topic, status) in &mut all {
            status.fault = self.targets.get(topic).and_then(|target| target.fault());
        }
        all
    }
}
