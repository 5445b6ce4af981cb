//! The shards of one worker: what the worker tells them, and what they need from it.
//!
//! Invariant: an answer for a shard that has been released changes nothing.

mod backlog_reads;
mod batcher;
mod fetches;
mod ids_readers;
mod lease;
mod shard_set;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kdelay_protocol::{Record, Source, UnixMillis};
use kdelay_slotlog::{ColdAnswer, IdsOffset, IntakeOffset, LogOffset};

use self::backlog_reads::BacklogReads;
use self::batcher::{Batcher, widened};
use self::fetches::Fetches;
pub use self::ids_readers::IdsPositions;
use self::ids_readers::{IdsReaders, place_readers};
use self::lease::Lease;
use self::shard_set::ShardSet;
use crate::batch::{Acked, Batch, BatchCounts, BatchKind};
use crate::batch_builder::RECORD_BYTES;
use crate::clock::Steady;
use crate::command::{Command, GroupBarrierResult, ShardId};
use crate::config::{Config, Delivery};
use crate::context::Context;
use crate::dispatch::Unlogged;
use crate::ingest::DiskState;
use crate::query::Query;
use crate::replay::{Replay, Restored};
use crate::shard::Shard;
use crate::status::{MaintenanceCounts, ShardStatus, TargetStatus};
use crate::targets::{Abort, TopicMetadata};
use crate::throttle::Throttle;

/// The most that the worker is asked to sleep, so that it notices a step of the clock.
const LONGEST_SLEEP_MS: u64 = 1_000;

pub struct Engine {
    cx: Context,
    shards: ShardSet,
    transactions: Batcher,
    deliveries: Batcher,
    lease: Lease,
    fetches: Fetches,
    ids_readers: IdsReaders,
    backlog_reads: BacklogReads,
    assignments: u64,
}

impl Engine {
    /// `partitions` is how many the intake has.
    pub fn new(config: Config, throttle: Arc<Throttle>, partitions: u32) -> Self {
        let [transactions, deliveries] = [BatchKind::Transaction, BatchKind::Deliveries]
            .map(|kind| Batcher::new(kind, &config.tuning));
        let cx = Context { partitions, ..Context::new(config, throttle) };
        let (shards, lease, fetches, ids_readers, backlog_reads) = Default::default();
        Self {
            cx,
            shards,
            transactions,
            deliveries,
            lease,
            fetches,
            ids_readers,
            backlog_reads,
            assignments: 0,
        }
    }

    /// Sets the time for the calls that follow. It may step either way.
    pub fn set_time(&mut self, now: UnixMillis) {
        self.cx.now.advance(now);
    }

    /// Says how far that time is ahead of the true one. Offsets may then be fetched at once.
    pub fn set_lead(&mut self, lead_ms: u64) {
        self.cx.lead_ms = lead_ms;
    }

    pub fn set_partitions(&mut self, partitions: u32) {
        (self.cx.partitions, self.cx.shards) = (partitions, self.shards.iter().count());
        let share = |most: u64| most.div_ceil(partitions.max(1).into());
        let cap = self.cx.config.max_pending.map_or(u64::MAX, share);
        for shard in self.shards.iter_mut_if(|it| it.ingest.limits.max_pending != cap) {
            shard.ingest.limits.max_pending = cap;
        }
    }

    /// The dead-letter topic's limit may change while the service runs.
    pub fn set_max_request_bytes(&mut self, bytes: usize) {
        self.cx.config.max_request_bytes = bytes;
    }

    /// As the latest request shows it, since the intake's timestamp type may change too.
    pub fn set_log_append_time(&mut self, log_append_time: bool) {
        self.cx.config.log_append_time = log_append_time;
    }

    /// Begins to serve a partition. Its slot files must hold all the replay's changes.
    pub fn adopt(&mut self, partition: i32, restored: Restored) -> ShardId {
        self.assignments += 1;
        let id = ShardId { partition, assignment: self.assignments };
        self.shards.insert(Shard::new(id, restored, &self.cx));
        self.set_partitions(self.cx.partitions);
        id
    }

    /// Gives up a shard, whatever becomes of the batch in flight, after a last checkpoint. Returns a
    /// replay that would go on from its last frame, with the same slot files.
    pub fn release(&mut self, partition: i32) -> Option<Replay> {
        let mut shard = self.shards.remove(partition)?;
        self.cx.shards -= 1;
        shard.log.checkpoint(&shard.store, &mut self.cx.commands);
        shard.into_replay()
    }

    /// The offset from which the partition should be read.
    ///
    /// It may jump either way when intake pauses or resumes. `None` if the shard is not here.
    pub fn intake_wanted(&self, partition: i32) -> Option<IntakeOffset> {
        self.shards.get(partition).map(|shard| shard.ingest.next())
    }

    /// How many bytes of the partition's requests are welcome now.
    pub fn intake_room(&self, partition: i32) -> usize {
        // Requests are judged by the clock, which the first frame's acknowledgement checks.
        let shard = self.shards.get(partition).filter(|shard| shard.log.has_committed());
        let Some(own) = shard.map(|shard| shard.ingest.bytes()) else { return 0 };
        let batch = self.cx.config.tuning.batch_bytes;
        let all: usize = self.shards.iter().map(|shard| shard.ingest.bytes()).sum();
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
        let (topic, timestamp) = (&self.cx.config.intake, timestamp.unwrap_or(self.cx.now.wall));
        let source = Source { topic, partition, offset: offset.0, timestamp, occurrence: None };
        let shard = self.shards.get_mut_if(partition, |it| offset >= it.ingest.next());
        shard.map_or(0, |it| it.ingest.accept(source, record, &it.store, &self.cx))
    }

    /// Every committed record below `position` has been accepted.
    pub fn advance_intake(&mut self, partition: i32, position: IntakeOffset) {
        if let Some(shard) = self.shards.get_mut_if(partition, |it| position > it.ingest.next()) {
            shard.ingest.advance(position, &self.cx);
        }
    }

    /// Where the two readers of `T.ids` should be, given where they are.
    pub fn ids_wanted(&self, positions: IdsPositions) -> IdsPositions {
        place_readers(self.shards.iter().flat_map(Shard::ids_wanted), positions)
    }

    /// Every shard has committed a frame, and has applied all of `T.ids` below this offset.
    pub fn ids_applied(&self) -> Option<IdsOffset> {
        let applied = |it: &Shard| it.announcements.cursor(0).min(it.pauses.next());
        self.shards
            .iter()
            .map(|it| {
                (it.log.has_committed() && it.store.unannounced.is_empty()).then(|| applied(it))
            })
            .min()?
    }

    /// `covered` holds no record of `T.ids` but `value`, which lies at its last offset.
    pub fn accept_notice(&mut self, covered: Range<IdsOffset>, value: Option<&[u8]>) {
        self.ids_readers.accept(&covered, value, &mut self.shards, &mut self.cx);
    }

    /// The end offsets, in the order of the command; `None` where one could not be had.
    pub fn end_offsets_fetched(&mut self, ends: Vec<Option<IntakeOffset>>) {
        self.fetches.end_offsets_fetched(&ends, &mut self.shards, self.cx.now);
    }

    pub fn group_barrier_ended(&mut self, result: GroupBarrierResult) {
        self.fetches.group_barrier_ended(result, &mut self.shards, &mut self.cx);
    }

    /// The answer to the shard's oldest outstanding read of payloads.
    pub fn payloads_read(&mut self, id: ShardId, payloads: Vec<Bytes>) {
        if let Some(shard) = self.shards.get_mut(id) {
            shard.payloads_read(payloads, &self.cx);
        }
    }

    /// The answer to the shard's oldest outstanding read of its cold index.
    pub fn cold_read(&mut self, id: ShardId, answer: ColdAnswer) {
        if let Some(shard) = self.shards.get_mut(id) {
            shard.cold_read(answer, &mut self.cx);
        }
    }

    /// The shard's files have changed by themselves, and a checkpoint would free the old ones.
    pub fn request_checkpoint(&mut self, id: ShardId) {
        if let Some(shard) = self.shards.get_mut(id) {
            shard.log.request_checkpoint();
        }
    }

    pub fn checkpointed(&mut self, id: ShardId, succeeded: bool) {
        if let Some(shard) = self.shards.get_mut(id) {
            shard.log.checkpointed(succeeded, &self.cx);
        }
    }

    pub fn set_disk_state(&mut self, id: ShardId, state: DiskState) {
        if let Some(shard) = self.shards.get_mut(id) {
            shard.ingest.limits.disk = state;
        }
    }

    /// In the order of the command; `None` where the cluster gave no answer.
    pub fn targets_described(&mut self, metadata: Vec<Option<TopicMetadata>>) {
        let warning = self.cx.targets.described(metadata, self.cx.now);
        self.cx.commands.extend(warning.map(Command::Warn));
        // The targets' metadata is an input to every target queue.
        self.shards.iter_mut_if(|shard| shard.dispatcher.queues() > 0).for_each(drop);
    }

    /// Reports where a partition of `T.state` now starts, in case someone else has trimmed it.
    pub fn log_starts_at(&mut self, partition: i32, start: LogOffset) {
        let shard = self.shards.get_mut_if(partition, |_| true);
        if shard.is_some_and(|shard| shard.log.starts_at(start, &shard.store)) {
            self.cx.commands.push(Command::Warn(format!(
                "partition {partition} of {}.state was truncated by someone else; writing its \
                 pending messages again from the data directory",
                self.cx.config.intake
            )));
        }
    }

    /// Just past the shard's latest frame. A frame that lands below it shows a recreated topic.
    pub fn log_end(&self, partition: i32) -> Option<LogOffset> {
        self.shards.get(partition).map(|shard| shard.store.log_end)
    }

    /// Has a frame written soon, even if nothing changes.
    pub fn request_frame(&mut self) {
        if let Some(shard) = self.shards.iter_mut_if(|_| true).next() {
            shard.log.request_frame();
        }
    }

    /// Puts a query to every shard, and returns the partitions that will reply.
    pub fn query(&mut self, token: u64, query: &Query) -> Vec<i32> {
        for shard in self.shards.iter_mut_if(|_| true) {
            shard.query(token, query.clone(), &mut self.cx);
        }
        self.shards.iter().map(|shard| shard.id.partition).collect()
    }

    /// Does a bounded amount of the work that is due.
    pub fn step(&mut self) {
        if self.lease_renewal_at() <= self.cx.now.steady {
            self.request_frame();
        }
        let read_ahead_bytes = self.cx.config.tuning.read_ahead_bytes;
        let share = |shards: &ShardSet| {
            let busy = shards.iter().filter(|shard| shard.dispatcher.queues() > 0).count();
            widened(read_ahead_bytes, busy) / busy.max(1)
        };
        self.shards.step(share, &mut self.cx);
        let now = self.cx.now.steady;
        if let Some(shard) = self.shards.iter_mut_if(|it| it.queries.scan_at() <= now).next() {
            shard.scan(&mut self.cx);
        }
        self.backlog_reads.step(&mut self.shards, &mut self.cx);
        self.cx.targets.step(self.cx.now, &mut self.cx.commands);
        let useful_from = self.end_offsets_useful_from();
        self.fetches.step(&mut self.shards, useful_from, &mut self.cx);
    }

    fn end_offsets_useful_from(&self) -> Steady {
        match self.cx.config.delivery {
            Delivery::ExactlyOnce => self.transactions.nearly_done_at(),
            Delivery::AtLeastOnce => Steady::AT_ONCE,
        }
    }

    /// When to commit for the lease's sake alone.
    fn lease_renewal_at(&self) -> Steady {
        let is_needed = self.cx.config.delivery == Delivery::AtLeastOnce
            && self.transactions.is_idle()
            && self.shards.poll_timeout().seal[BatchKind::Deliveries as usize] < Steady::NEVER
            && !self.shards.iter().any(|shard| shard.log.is_frame_requested());
        self.lease.renew_at(self.cx.config.tuning.lease_ms).only_if(is_needed)
    }

    /// The next batch, if none is in flight and there is something to commit. Step first.
    pub fn seal(&mut self) -> Option<Batch> {
        let is_free = self.deliveries.is_idle();
        is_free.then(|| self.transactions.seal(&mut self.shards, usize::MAX, &mut self.cx))?
    }

    /// At least once: the next deliveries, which go out whether or not a transaction is in flight.
    /// Call [`Self::seal`] first, since that has to wait for them.
    pub fn seal_deliveries(&mut self) -> Option<Batch> {
        let room = self.delivery_room()?;
        self.deliveries.seal(&mut self.shards, room, &mut self.cx)
    }

    /// `None` while no deliveries may go outside a transaction.
    fn delivery_room(&self) -> Option<usize> {
        let may_send = self.cx.config.delivery == Delivery::AtLeastOnce
            && self.deliveries.is_idle()
            && self.lease.holds(self.cx.now.steady);
        let Unlogged { messages, bytes } = may_send.then(|| self.unlogged())?;
        let by_count = self.cx.config.tuning.most_unlogged.saturating_sub(messages) * RECORD_BYTES;
        // One transaction has to take their events and dead letters.
        let by_size = (2 * self.transactions.batch_bytes()).saturating_sub(bytes);
        Some(by_count.min(by_size)).filter(|&room| room > 0)
    }

    fn unlogged(&self) -> Unlogged {
        self.shards.iter().map(|shard| shard.dispatcher.outbox.size()).sum()
    }

    /// Whether a new owner would now repeat a delivery.
    pub fn has_unlogged(&self) -> bool {
        self.unlogged().messages > 0
    }

    /// The end of those deliveries: an acknowledgement for each record, or else why not.
    pub fn deliveries_sent(
        &mut self,
        batch: Batch,
        acks: &[Option<Acked>],
        failure: Option<&Abort>,
    ) -> BatchCounts {
        self.deliveries.sent((batch, acks), failure, &mut self.shards, &mut self.cx)
    }

    /// The batch has committed. `logged` gives each frame's offsets in `T.state`, and its size.
    pub fn committed(
        &mut self,
        mut batch: Batch,
        logged: Vec<(Range<LogOffset>, usize)>,
    ) -> BatchCounts {
        let Self { transactions, shards, cx, .. } = self;
        let sealed_at = transactions.committed(&mut batch, logged, shards, cx);
        self.lease.renew(sealed_at, cx.now.steady.since(sealed_at), cx.config.tuning.lease_ms);
        batch.counts
    }

    /// The batch has certainly not committed. If that is not known, release its shards first.
    pub fn aborted(&mut self, abort: &Abort) {
        self.transactions.aborted(abort, &mut self.shards, &mut self.cx);
    }

    /// Keeps the next batch small, as under a broker's quota. Each commit doubles it again.
    pub fn slow_down(&mut self) {
        self.transactions.slow_down(&self.cx.config.tuning);
        self.deliveries.slow_down(&self.cx.config.tuning);
    }

    /// What the worker should do, in order.
    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.cx.commands)
    }

    /// When to step again if nothing else happens. `sealing` is whether a transaction would be
    /// taken, and `sending` whether deliveries would be without one.
    pub fn poll_timeout(&self, sealing: bool, sending: bool) -> UnixMillis {
        let (now, shards) = (self.cx.now, self.shards.poll_timeout());
        let fetch_at = shards.end_offset_fetch.max(self.end_offsets_useful_from());
        let fetch = self.fetches.poll_timeout(&self.shards, fetch_at);
        let ([seal, send], renewal) = (shards.seal, self.lease_renewal_at());
        let is_idle = self.transactions.is_idle() && self.deliveries.is_idle();
        let send = send.only_if(sending && self.delivery_room().is_some());
        let seal = seal.only_if(sealing && is_idle).min(send).min(renewal);
        let scans = self.shards.iter().map(|it| it.queries.scan_at());
        let scan = scans.fold(self.backlog_reads.poll_timeout(&self.shards), Steady::min);
        let wake = shards.step.min(seal).min(scan).min(fetch).min(self.cx.targets.poll_timeout());
        UnixMillis(now.wall.0 + wake.since(now.steady).min(LONGEST_SLEEP_MS))
    }

    pub fn maintenance_counts(&self) -> MaintenanceCounts {
        self.cx.maintenance
    }

    pub fn shard_status(&self) -> Vec<ShardStatus> {
        self.shards.iter().map(|shard| shard.status(&self.cx)).collect()
    }

    /// Every target that has pending messages, or for which an operator has set something.
    pub fn target_status(&self) -> Vec<TargetStatus> {
        let mut all = BTreeMap::new();
        self.shards.iter().for_each(|shard| shard.add_target_status(&mut all, self.cx.now));
        let all = all.into_iter().map(|(topic, status)| {
            let fault = self.cx.targets.fault(status.redirect.as_deref().unwrap_or(&topic));
            let fault = fault.map(str::to_owned);
            let rate_limit = status.rate_limit.or(self.cx.throttle.configured(&topic));
            TargetStatus { target: topic.to_string(), rate_limit, fault, ..status }
        });
        all.collect()
    }

    /// The partition and target whose due message has waited longest without a reason, such as a
    /// pause, a rate limit, a faulty target or a possible cancel; and for how long.
    pub fn longest_stalled(&self) -> Option<(i32, Arc<str>, Duration)> {
        let shards = self.shards.iter();
        let stalled = shards.filter_map(|it| Some((it.dispatcher.longest_stalled(&it.store)?, it)));
        let ((since, target), shard) = stalled.min_by_key(|&(stalled, _)| stalled)?;
        let waited = Duration::from_millis(self.cx.now.steady.since(since));
        Some((shard.id.partition, Arc::clone(target), waited))
    }
}
