//! The shards of one worker, and the one batch that they have in flight.
//!
//! Invariant: a batch is reported as committed or aborted before the next is sealed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kdelay_protocol::{Record, Source, UnixMillis};
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset, Notice};

use crate::batch::{Batch, Sizes, Tally};
use crate::clock::{Now, Steady};
use crate::command::{Command, ShardId};
use crate::config::Config;
use crate::query::Query;
use crate::replay::Restored;
use crate::shard::{Assembly, Context, DiskState, Shard};
use crate::status::{Chores, ShardStatus, TargetStatus};
use crate::store::Logged;
use crate::targets::{Abort, Blame, Facts, Targets};
use crate::throttle::Throttle;

/// After a probe has failed.
const PROBE_BACKOFF_MS: u64 = 50;
/// A catch-up that may wait longer is simply asked for again.
const LONGEST_CATCH_UP_MS: u64 = 60_000;
/// The most that the driver is asked to sleep, so that it notices a step of the clock.
const LONGEST_SLEEP_MS: u64 = 1_000;

struct InFlight {
    trial: bool,
    sent: Vec<(Arc<str>, usize)>,
    sealed_at: Steady,
}

/// A kind of command that is outstanding once at most, and the shards that it is for.
#[derive(Default)]
struct Probing {
    shards: Option<Vec<ShardId>>,
    from: Steady,
}

impl Probing {
    fn next(&self, wanted_at: Steady) -> Steady {
        if self.shards.is_some() { Steady::NEVER } else { wanted_at.max(self.from) }
    }

    fn answered(&mut self, succeeded: bool, now: Now) -> Vec<ShardId> {
        self.from = now.steady + if succeeded { 0 } else { PROBE_BACKOFF_MS };
        self.shards.take().unwrap_or_default()
    }
}

pub struct Engine {
    config: Config,
    throttle: Arc<Throttle>,
    now: Now,
    shards: BTreeMap<i32, Shard>,
    tenures: u64,
    partitions: u32,
    targets: Targets,
    commands: Vec<Command>,
    chores: Chores,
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
            now: $engine.now,
            commands: &mut $engine.commands,
            chores: &mut $engine.chores,
        }
    };
}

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
            chores: Chores::default(),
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
        self.shards.insert(partition, Shard::new(id, restored, self.now));
        self.set_partitions(self.partitions);
        id
    }

    /// Forgets a shard, whatever becomes of the batch in flight, after a last checkpoint.
    pub fn release(&mut self, partition: i32) {
        if let Some(mut shard) = self.shards.remove(&partition) {
            shard.checkpoint(&mut self.commands);
        }
    }

    /// The offset from which the partition should be read, and how many bytes are welcome now.
    ///
    /// It goes back when a paused intake resumes. `None` while there is no point in reading.
    pub fn intake_wanted(&self, partition: i32) -> Option<(IntakeOffset, usize)> {
        let shard = self.shards.get(&partition)?;
        let (own, batch) = (shard.inbox_bytes(), self.config.tuning.batch_bytes);
        let all: usize = self.shards.values().map(Shard::inbox_bytes).sum();
        // One batch in flight and one gathering; and a little for each, so that none is starved.
        let room = (2 * batch).saturating_sub(all).max((batch / 64).saturating_sub(own));
        Some((shard.intake_wanted()?, room.max(usize::from(own == 0))))
    }

    /// The offset of [`Self::intake_wanted`] alone, which is cheap however many shards there are.
    pub fn intake_next(&self, partition: i32) -> Option<IntakeOffset> {
        self.shards.get(&partition)?.intake_wanted()
    }

    /// Takes the next committed record of a partition. `timestamp` is the record's, if it has one.
    pub fn accept(
        &mut self,
        partition: i32,
        offset: IntakeOffset,
        timestamp: Option<UnixMillis>,
        record: Record<'_>,
    ) {
        let Some(shard) = self.shards.get_mut(&partition) else { return };
        let (topic, timestamp) = (&self.config.intake, timestamp.unwrap_or(self.now.wall));
        let source = Source { topic, partition, offset: offset.0, timestamp, occurrence: None };
        shard.accept(&self.config, source, record, self.now);
    }

    /// Every committed record below `position` has been accepted.
    pub fn advance_intake(&mut self, partition: i32, position: IntakeOffset) {
        if let Some(shard) = self.shards.get_mut(&partition) {
            shard.advance_intake(&self.config, position, self.now);
        }
    }

    /// The lowest offset of `T.ids` that some shard is waiting to hear.
    pub fn ids_wanted(&self) -> Option<IdsOffset> {
        self.shards.values().filter_map(Shard::ids_wanted).min()
    }

    /// `covered` holds no record of `T.ids` but `value`, which lies at its last offset.
    pub fn hear(&mut self, covered: Range<IdsOffset>, value: Option<&[u8]>) {
        let notice = match value.map(Notice::decode).transpose() {
            Ok(notice) => notice.map(Arc::new),
            Err(cause) => {
                if !std::mem::replace(&mut self.warned_of_notices, true) {
                    let (intake, offset) = (&self.config.intake, covered.end.0 - 1);
                    let warning = format!("passing over offset {offset} of {intake}.ids: {cause}");
                    self.commands.push(Command::Warn(warning));
                }
                None
            }
        };
        self.shards.values_mut().for_each(|shard| shard.hear(&covered, notice.as_ref()));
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

    /// The high watermarks, in the order of the command; `None` where one could not be had.
    pub fn sampled(&mut self, ends: Vec<Option<IntakeOffset>>) {
        let asked = self.sampling.answered(ends.iter().any(Option::is_some), self.now);
        for (nth, id) in asked.into_iter().enumerate() {
            if let Some(shard) = find(&mut self.shards, id) {
                shard.sampled(ends.get(nth).copied().flatten());
            }
        }
    }

    /// The end of `T.ids`; `None` if the other partitions did not catch up in time.
    pub fn caught_up(&mut self, end: Option<IdsOffset>) {
        for id in self.catching_up.answered(end.is_some(), self.now) {
            if let Some(shard) = find(&mut self.shards, id) {
                shard.caught_up(end);
            }
        }
    }

    /// The facts, in the order of the command; `None` where the cluster gave no answer.
    pub fn described(&mut self, facts: Vec<Option<Facts>>) {
        self.commands.extend(self.targets.described(facts, self.now).map(Command::Warn));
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
    pub fn ask(&mut self, ticket: u64, query: &Query) -> Vec<i32> {
        for shard in self.shards.values_mut() {
            shard.ask(ticket, query.clone(), context!(self));
        }
        self.shards.keys().copied().collect()
    }

    /// Does a bounded amount of the work that is due.
    pub fn step(&mut self) {
        let now = self.now;
        let busy = self.shards.values().filter(|shard| shard.lanes() > 0).count();
        let staging_bytes = widened(self.config.tuning.staged_bytes, busy) / busy.max(1);
        for shard in self.shards.values_mut().filter(|shard| shard.wake <= now.steady) {
            shard.step(staging_bytes, &mut self.targets, context!(self));
        }
        if let Some(shard) = self.shards.values_mut().find(|shard| shard.is_scanning()) {
            shard.scan(context!(self));
        }
        self.targets.step(now, &mut self.commands);

        if self.next_sample() <= now.steady {
            let wanting = self.shards.values_mut().filter(|it| it.sample_at != Steady::NEVER);
            let ids: Vec<_> = wanting.map(|shard| shard.begin_sample(now)).collect();
            self.commands.push(Command::Sample(ids.iter().map(|id| id.partition).collect()));
            self.sampling.shards = Some(ids);
        }
        if self.next_catch_up() <= now.steady {
            let limit_ms = self.shards.values().filter_map(|shard| shard.wants_catch_up_ms).max();
            let limit = Duration::from_millis(limit_ms.unwrap_or(0).min(LONGEST_CATCH_UP_MS));
            let wanting = self.shards.values_mut().filter(|it| it.wants_catch_up_ms.is_some());
            self.catching_up.shards =
                Some(wanting.map(|shard| shard.begin_catch_up(now)).collect());
            self.commands.push(Command::CatchUp(limit));
        }
    }

    fn next_sample(&self) -> Steady {
        let wanted_at = self.shards.values().map(|shard| shard.sample_at).min();
        self.sampling.next(wanted_at.unwrap_or(Steady::NEVER))
    }

    fn next_catch_up(&self) -> Steady {
        let wanted = self.shards.values().any(|shard| shard.wants_catch_up_ms.is_some());
        self.catching_up.next(if wanted { Steady::default() } else { Steady::NEVER })
    }

    fn next_draft(&self) -> Steady {
        let draft_at = self.shards.values().map(Shard::draft_at).min();
        draft_at.filter(|_| self.in_flight.is_none()).unwrap_or(Steady::NEVER)
    }

    /// The next batch, if none is in flight and there is something to commit. Step first.
    pub fn seal(&mut self) -> Option<Batch> {
        let now = self.now.steady;
        if self.next_draft() > now {
            return None;
        }
        // Every attempt is for the same shards: a first one that finds nothing must not hide them.
        let ready = self.shards.iter().filter(|(_, shard)| shard.draft_at() <= now);
        let mut ready: Vec<i32> = ready.map(|(&partition, _)| partition).collect();
        self.turn = self.turn.wrapping_add(1);
        let first = self.turn % ready.len();
        ready.rotate_left(first);

        // Trials and ordinary batches take turns at being first.
        let mut attempts: Vec<_> = self.targets.trials(self.now).into_iter().map(Some).collect();
        attempts.insert(if self.last_was_trial { 0 } else { attempts.len() }, None);
        attempts.into_iter().find_map(|trial| self.assemble(&ready, trial))
    }

    fn assemble(&mut self, ready: &[i32], trial: Option<u64>) -> Option<Batch> {
        let mut out = Assembly {
            config: &self.config,
            now: self.now,
            batch: Batch::with_room(std::mem::take(&mut self.last_sizes)),
            trial,
            turn: self.turn,
            intake_room: self.batch_bytes,
            // A transaction has a fixed cost, and a drain has nothing to overlap it with.
            delivery_room: widened(2 * self.batch_bytes, ready.len()),
            sent: BTreeMap::new(),
        };
        let mut lanes = 0;
        for partition in ready {
            let shard = self.shards.get_mut(partition)?;
            shard.draft_intake(&mut out, context!(self));
            lanes += shard.lanes();
        }
        // First a little for every lane, so that a burst cannot crowd out a trickle; then the rest.
        for share in [(self.batch_bytes / (8 * lanes.max(1))).max(1), usize::MAX] {
            for partition in ready {
                let shard = self.shards.get_mut(partition)?;
                shard.draft_deliveries(share, &mut out, &self.targets, &self.throttle);
            }
            // Another target waits for all of this transaction, so it must stay short.
            if out.sent.len() > 1 {
                out.delivery_room = out.delivery_room.min(self.batch_bytes / 2);
            }
        }
        for partition in ready {
            self.shards.get_mut(partition)?.finish_draft(&mut out, &mut self.targets);
        }
        if out.batch.frames.is_empty() {
            return None;
        }
        let sent: Vec<_> = out.sent.into_iter().collect();
        out.batch.tally.delivered.clone_from(&sent);
        (self.last_was_trial, self.last_sizes) = (trial.is_some(), out.batch.sizes());
        self.in_flight =
            Some(InFlight { trial: trial.is_some(), sent, sealed_at: self.now.steady });
        Some(out.batch)
    }

    /// The batch has committed. `logged` gives each frame's offsets in `T.state`, and its size.
    pub fn committed(&mut self, batch: Batch, logged: Vec<(Range<LogOffset>, usize)>) -> Tally {
        let flight = self.in_flight.take().expect("a batch was in flight");
        assert_eq!(batch.frames.len(), logged.len());
        for ((partition, frame), (offsets, bytes)) in batch.frames.into_iter().zip(logged) {
            if let Some(shard) = self.shards.get_mut(&partition) {
                shard.committed(frame, Logged { offsets, bytes }, context!(self));
                shard.rouse();
            }
        }
        if flight.trial {
            self.targets.passed(&flight.sent, self.now);
        }
        self.batch_bytes = self.config.tuning.batch_bytes.min(2 * self.batch_bytes);
        self.shards.values_mut().for_each(Shard::retry);
        batch.tally
    }

    /// The batch has certainly not committed. If that is not known, release its shards first.
    pub fn aborted(&mut self, abort: &Abort) {
        let flight = self.in_flight.take().expect("a batch was in flight");
        self.targets.failed(&flight.sent, abort, flight.sealed_at, self.now);
        let blamed = if let Abort::Targets(blamed) = abort { blamed.as_slice() } else { &[] };
        let alone = |topic: &Arc<str>| flight.sent.iter().any(|it| it.0 == *topic && it.1 == 1);
        let rejected = blamed.iter().filter_map(|(topic, blame)| match blame {
            Blame::Rejected(said) if alone(topic) => Some((topic, said)),
            _ => None,
        });
        let rejected: Vec<_> = rejected.collect();
        for shard in self.shards.values_mut() {
            shard.aborted(&rejected, self.now);
            shard.rouse();
        }
        if !flight.trial {
            self.batch_bytes =
                (self.batch_bytes / 2).max(self.config.tuning.batch_bytes / 32).max(1);
        }
    }

    /// What the driver should do, in order.
    pub fn commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// When to step again if nothing else happens. `sealing` is whether a batch would be taken.
    pub fn next_wake(&self, sealing: bool) -> UnixMillis {
        let scanning = self.shards.values().any(Shard::is_scanning);
        let steps = self.shards.values().map(|shard| shard.wake);
        let probes = [self.next_sample(), self.next_catch_up(), self.targets.next_wake()];
        let draft = sealing.then(|| self.next_draft());
        let wake = steps.chain(probes).chain(draft).min().unwrap_or(Steady::NEVER);
        let sleep_ms = if scanning { 0 } else { wake.since(self.now.steady) };
        UnixMillis(self.now.wall.0 + sleep_ms.min(LONGEST_SLEEP_MS))
    }

    /// Those since the last call.
    pub fn take_chores(&mut self) -> Chores {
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
