//! Applies what the service has yet to read, with an engine whose batches commit in memory alone.
//!
//! Invariant: the engine is never told of any target, so nothing is delivered.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::{Batch, Command, Config, DiskOp, Engine, Events, ShardId};
use kdelay_protocol::{Record, UnixMillis};
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset, SlotFiles};

use super::{Export, ExportedShard, Replayed, STALL_LIMIT, Step, TIMEOUT, stalled};
use crate::broker::{Broker, Isolation, OffsetSpec, Reader, ReaderOptions};
use crate::host::Host;
use crate::replayer::{RestoreError, Result};
use crate::task::Signal;

const PER_TURN: usize = 4_096;
/// The engine's time moves on by this much at most when it has nothing to do.
const IDLE_STEP_MS: u64 = 50;
const IDLE_WAIT: Duration = Duration::from_millis(1);

struct Offline {
    engine: Engine,
    /// By partition.
    files: Vec<SlotFiles>,
    intake_ends: Vec<IntakeOffset>,
    /// The notices that some shard has yet to apply: those of `T.ids`, then the engine's own.
    notices: VecDeque<(IdsOffset, Vec<u8>)>,
    ids_end: IdsOffset,
}

pub(super) async fn apply<H: Host>(
    export: &Export<'_, H>,
    shards: Vec<Replayed>,
    tell: &mut impl FnMut(Step<'_>),
) -> Result<Vec<ExportedShard>> {
    let (host, topics, signal) = (export.host, &export.topics, Signal::default());
    let mut now = UnixMillis::from(host.system_time());
    let mut offline = Offline::new(export.config, shards, now);
    offline.read_notices(export, &signal).await?;
    let mut reader = export.reader(ReaderOptions::new(&topics.intake, &topics.group), &signal)?;
    let (mut reading, mut moved) = (BTreeSet::new(), (offline.progress(), host.now()));
    while !offline.is_done() {
        let mut is_busy = offline.read_requests(&mut reader, &mut reading)?;
        is_busy |= offline.hand_over_notices();
        offline.engine.step();
        if let Some(batch) = offline.engine.seal() {
            offline.commit(batch, tell);
            is_busy = true;
        }
        is_busy |= offline.carry_out_commands()?;
        if offline.progress() != moved.0 {
            moved = (offline.progress(), host.now());
        } else if host.since(moved.1) > STALL_LIMIT {
            return Err(stalled(&topics.intake));
        }
        if !is_busy {
            signal.wait(host, IDLE_WAIT).await;
            now = offline
                .engine
                .poll_timeout(true, false)
                .clamp(now, UnixMillis(now.0 + IDLE_STEP_MS));
            offline.engine.set_time(now);
        }
    }
    offline.finish()
}

impl Offline {
    fn new(config: &Config, shards: Vec<Replayed>, now: UnixMillis) -> Self {
        let config = Config { events: Events::Off, relay_wait: Duration::MAX, ..config.clone() };
        let mut engine = Engine::new(config, Arc::default(), shards.len() as u32);
        engine.set_time(now);
        let (mut files, mut intake_ends, mut ids_end) = (Vec::new(), Vec::new(), IdsOffset(0));
        for (partition, shard) in (0..).zip(shards) {
            engine.adopt(partition, shard.restored);
            files.push(shard.files);
            intake_ends.push(shard.bounds.intake_end);
            ids_end = ids_end.max(shard.bounds.ids_end);
        }
        Self { engine, files, intake_ends, notices: VecDeque::new(), ids_end }
    }

    async fn read_notices<H: Host>(
        &mut self,
        export: &Export<'_, H>,
        signal: &Signal,
    ) -> Result<()> {
        let (host, topics) = (export.host, &export.topics);
        let start =
            host.broker().list_offsets(&topics.ids, &[0], OffsetSpec::Earliest, TIMEOUT).await?;
        let wanted = self.engine.ids_wanted([None; 2]).into_iter().flatten().min();
        let mut position = start[0].max(wanted.unwrap_or(self.ids_end).0);
        let options = ReaderOptions::new(&topics.ids, &topics.group);
        let mut reader = export
            .reader(ReaderOptions { isolation: Isolation::Uncommitted, ..options }, signal)?;
        reader.start(0, position)?;
        let mut moved_at = host.now();
        while position < self.ids_end.0 {
            let drained = reader.drain(0, usize::MAX, |fetched| {
                let (offset, value) = (IdsOffset(fetched.offset), fetched.record.value);
                self.notices
                    .extend(value.filter(|_| offset < self.ids_end).map(|it| (offset, it.into())));
                ControlFlow::Continue(())
            })?;
            if drained.position > position {
                (position, moved_at) = (drained.position, host.now());
            } else if host.since(moved_at) > STALL_LIMIT {
                return Err(stalled(&topics.ids));
            }
            signal.wait(host, IDLE_WAIT).await;
        }
        Ok(())
    }

    /// How far the intake has been applied in all, and `T.ids` by every shard.
    fn progress(&self) -> (u64, Option<IdsOffset>) {
        let positions = self.engine.shard_status().into_iter().map(|it| it.intake_position.0);
        (positions.sum(), self.engine.ids_applied())
    }

    fn is_done(&self) -> bool {
        let mut shards = self.engine.shard_status().into_iter();
        shards.all(|it| it.intake_position >= self.intake_ends[it.partition as usize])
            && self.engine.ids_applied() >= Some(self.ids_end)
    }

    /// `reading` has the partitions that the reader has been started on.
    fn read_requests(
        &mut self,
        reader: &mut impl Reader,
        reading: &mut BTreeSet<i32>,
    ) -> Result<bool> {
        let (Self { engine, intake_ends, .. }, mut has_read) = (self, false);
        for (partition, &end) in (0..).zip(&*intake_ends) {
            let Some(next) = engine.intake_wanted(partition).filter(|&next| next < end) else {
                continue;
            };
            let mut room = engine.intake_room(partition);
            if reading.insert(partition) {
                reader.start(partition, next.0)?;
            }
            if room == 0 {
                continue;
            }
            let drained = reader.drain(partition, PER_TURN, |fetched| {
                let offset = IntakeOffset(fetched.offset);
                if offset < end {
                    let taken =
                        engine.accept_request(partition, offset, fetched.timestamp, fetched.record);
                    room = room.saturating_sub(taken);
                }
                if room > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            engine.advance_intake(partition, IntakeOffset(drained.position).min(end));
            has_read |= drained.position > next.0;
        }
        Ok(has_read)
    }

    fn hand_over_notices(&mut self) -> bool {
        let applied = self.engine.ids_applied();
        while self.notices.pop_front_if(|it| Some(it.0) < applied).is_some() {}
        let wanted = self.engine.ids_wanted([None; 2]).into_iter().flatten();
        let wanted = Vec::from_iter(wanted.filter(|&from| from < self.ids_end));
        for &(mut from) in &wanted {
            let first = self.notices.partition_point(|it| it.0 < from);
            for (offset, value) in self.notices.range(first..).take(PER_TURN) {
                let end = IdsOffset(offset.0 + 1);
                self.engine.accept_notice(std::mem::replace(&mut from, end)..end, Some(value));
            }
            if self.notices.back().is_none_or(|last| last.0 < from) {
                self.engine.accept_notice(from..self.ids_end, None);
            }
        }
        !wanted.is_empty()
    }

    fn commit(&mut self, batch: Batch, tell: &mut impl FnMut(Step<'_>)) {
        for letter in batch.records() {
            let headers = Vec::from_iter(letter.headers());
            tell(Step::Refused(Record {
                key: letter.key(),
                value: letter.value(),
                headers: &headers,
            }));
        }
        for notice in &batch.notices {
            self.notices.push_back((self.ids_end, notice.encode()));
            self.ids_end = IdsOffset(self.ids_end.0 + 1);
        }
        let logged = batch.frames.iter().map(|(partition, frame)| {
            let start = self.engine.log_end(*partition).unwrap_or_default();
            (start..LogOffset(start.0 + 1), frame.inserted.iter().map(|it| it.payload.len()).sum())
        });
        let logged = Vec::from_iter(logged);
        self.engine.committed(batch, logged);
    }

    fn carry_out_commands(&mut self) -> Result<bool> {
        let commands = self.engine.take_commands();
        let is_busy = !commands.is_empty();
        for command in commands {
            match command {
                Command::Disk(shard, op) => self.use_disk(shard, op)?,
                Command::FetchEndOffsets(partitions) => {
                    let ends = partitions.iter().map(|&it| Some(self.intake_ends[it as usize]));
                    self.engine.end_offsets_fetched(ends.collect());
                }
                Command::Halt(_, cause) => return Err(RestoreError::Retriable(cause)),
                // Only deliveries wait for the others.
                _ => {}
            }
        }
        Ok(is_busy)
    }

    fn use_disk(&mut self, shard: ShardId, op: DiskOp) -> Result<()> {
        let files = &mut self.files[shard.partition as usize];
        match op {
            DiskOp::Apply(changes) => {
                files.apply(changes);
                files.merge()?;
            }
            DiskOp::Read(extents) => self.engine.payloads_read(shard, files.read(&extents)?),
            DiskOp::ReadCold(read) => self.engine.cold_read(shard, files.read_cold(read)?),
            DiskOp::Checkpoint(_) | DiskOp::SetLastCopy(_) => {}
        }
        files.failure().map_or(Ok(()), |cause| Err(RestoreError::disk(cause)))
    }

    fn finish(mut self) -> Result<Vec<ExportedShard>> {
        while self.carry_out_commands()? {}
        let shards = (0..).zip(self.files).map(|(partition, mut files)| {
            let unreadable =
                || RestoreError::Retriable(format!("partition {partition} has halted"));
            let mut replay = self.engine.release(partition).ok_or_else(unreadable)?;
            files.apply(replay.take_changes());
            Ok(ExportedShard { contents: replay.into_contents(partition), files })
        });
        shards.collect()
    }
}
