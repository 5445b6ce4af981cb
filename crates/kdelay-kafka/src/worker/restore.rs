//! Restores one shard, on a thread of its own: waits out the last owner, then replays cache and log.
//!
//! Invariant: the log's end is taken only once no transaction can still commit for the partition.
//! An owner that has sent its offsets makes them unstable; one that has not will be refused.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kdelay_engine::{Halt, Replay, Restored, PartitionBounds};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Directory, IdsOffset, IntakeOffset, LogOffset, ShardImage, SlotFiles};

use super::mailbox::waker;
use crate::client::{
    self, Committed, Isolation, RDKafkaErrorCode, Reader, ReaderOptions, Stability,
};
use crate::commit::Producer;
use crate::intake::Intake;
use crate::receipt::Receipt;
use crate::topics;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A transaction that is open for longer has lost its owner, or is stuck.
const PREDECESSOR_WAIT: Duration = Duration::from_millis(500);
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// What a shard's slot files may hold in memory before they write.
const BUFFER_BYTES: usize = 1 << 20;

pub(crate) struct Recovered {
    pub(super) restored: Restored,
    pub(super) files: SlotFiles,
    pub(super) intake_id: u128,
    pub(super) intake_end: IntakeOffset,
    /// Some time before the intake's end was seen.
    pub(super) surveyed_at: Instant,
}

type Shard = (Restored, SlotFiles);

pub(crate) enum RestoreError {
    /// Worth another attempt soon.
    Passing(String),
    /// The same, for the data directory.
    Disk(String),
    Halted(Halt),
}

pub(crate) type RestoreResult = Result<Recovered, RestoreError>;

impl From<client::Error> for RestoreError {
    fn from(error: client::Error) -> Self {
        Self::Passing(error.detail)
    }
}

impl From<Halt> for RestoreError {
    fn from(halt: Halt) -> Self {
        Self::Halted(halt)
    }
}

fn disk_error(error: impl std::fmt::Display) -> RestoreError {
    RestoreError::Disk(format!("cannot write to the data directory (--data-dir): {error}"))
}

pub(super) struct Restore {
    pub intake: Arc<Intake>,
    pub partition: i32,
    /// The cache has been found damaged.
    pub rebuild: bool,
    pub cancelled: Arc<AtomicBool>,
}

impl Restore {
    pub(super) fn run(&self) -> RestoreResult {
        let disk = self.lock_directory()?;
        let (surveyed_at, bounds) = (Instant::now(), self.bounds()?);
        let old = SlotFiles::image(&*disk);
        let (restored, files) = match &old {
            Ok(None) => self.build(&disk, &bounds)?,
            Ok(Some(image)) if !self.rebuild && bounds.admits(image)? => {
                match self.resume(&disk, &bounds)? {
                    Some(resumed) => resumed,
                    None => self.rebuild(&disk, Some(image), &bounds)?,
                }
            }
            Ok(image) => self.rebuild(&disk, image.as_ref(), &bounds)?,
            Err(error) => {
                tracing::warn!(%error, "rebuilding the cache from Kafka");
                self.rebuild(&disk, None, &bounds)?
            }
        };
        let PartitionBounds { intake_id, intake_end, .. } = bounds;
        Ok(Recovered { restored, files, intake_id, intake_end, surveyed_at })
    }

    /// Goes on from the cache. `None` if that turns out to be of no use.
    fn resume(
        &self,
        disk: &Arc<Directory>,
        bounds: &PartitionBounds,
    ) -> Result<Option<Shard>, RestoreError> {
        let opened = SlotFiles::open(disk.clone(), BUFFER_BYTES).and_then(|opened| {
            let Some((files, image)) = opened else { return Ok(None) };
            let (tuning, index) = (self.intake.config.tuning, |slot| files.index(slot));
            Ok(Some((Replay::resume(tuning, bounds.clone(), &image, index)?, files)))
        });
        let opened =
            opened.inspect_err(|error| tracing::warn!(%error, "rebuilding the cache from Kafka"));
        let Ok(Some((replay, files))) = opened else { return Ok(None) };
        match self.replay(files, replay, bounds) {
            Err(RestoreError::Halted(halt)) if halt.is_in_the_log() => {
                tracing::warn!("the cache and the state log disagree; rebuilding the cache");
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Builds a cache beside the old one, which may be the last copy, and then swaps them.
    fn rebuild(
        &self,
        old: &Directory,
        image: Option<&ShardImage>,
        bounds: &PartitionBounds,
    ) -> Result<Shard, RestoreError> {
        let (data_dir, intake) = (&self.intake.process.data_dir, &self.intake.topics.intake);
        let new = Arc::new(data_dir.beside(intake, self.partition).map_err(disk_error)?);
        let built = self.build(&new, bounds).inspect_err(|error| {
            let _ = SlotFiles::remove_all(&*new);
            // There may be no room for both.
            if matches!(error, RestoreError::Disk(_))
                && image.is_some_and(|it| bounds.makes_redundant(it))
            {
                let _ = SlotFiles::remove_all(old);
            }
        })?;
        let keep_old = !built.0.supersedes(image);
        let swapped = data_dir.swap((intake, self.partition), old, &new, keep_old);
        if let Some(path) = swapped.map_err(disk_error)? {
            let why = match image.filter(|image| image.cluster != bounds.cluster) {
                Some(image) => {
                    format!("is from another cluster, {:?} (check --brokers)", image.cluster)
                }
                None => "may hold messages that the state log lacks".into(),
            };
            tracing::warn!(
                "the cache {why}, so it was set aside at {path:?}; remove it once it is not needed"
            );
        }
        Ok(built)
    }

    /// Replays the log into an empty cache.
    fn build(&self, disk: &Arc<Directory>, bounds: &PartitionBounds) -> Result<Shard, RestoreError> {
        let run = |replay| {
            let files = SlotFiles::create(disk.clone(), BUFFER_BYTES).map_err(disk_error)?;
            self.replay(files, replay, bounds)
        };
        let tuning = self.intake.config.tuning;
        match Replay::from_floor(tuning, bounds.clone()).map(run) {
            Some(Err(RestoreError::Halted(halt))) if halt.is_in_the_log() => {}
            Some(result) => return result,
            None => {}
        }
        run(Replay::new(tuning, bounds.clone()))
    }

    fn check_wanted(&self) -> Result<(), RestoreError> {
        let cancelled = self.cancelled.load(Ordering::Relaxed);
        if cancelled { Err(RestoreError::Passing("the partition has gone".into())) } else { Ok(()) }
    }

    fn lock_directory(&self) -> Result<Arc<Directory>, RestoreError> {
        loop {
            let locked =
                self.intake.process.data_dir.shard(&self.intake.topics.intake, self.partition);
            if let Some(directory) = locked.map_err(disk_error)? {
                return Ok(Arc::new(directory));
            }
            self.check_wanted()?;
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn committed(
        &self,
        stability: Stability,
        timeout: Duration,
    ) -> client::Result<Option<Committed>> {
        let (topics, partition) = (&self.intake.topics, [self.partition]);
        let all = self.intake.cluster().committed(
            &topics.group,
            &topics.intake,
            &partition,
            stability,
            timeout,
        );
        Ok(all?.pop().flatten())
    }

    /// Fences the last owner only if it is in the way: it may be alive, with other shards.
    fn stable_offset(&self) -> Result<Option<Committed>, RestoreError> {
        if let Ok(committed) = self.committed(Stability::Stable, PREDECESSOR_WAIT) {
            return Ok(committed);
        }
        let last = Receipt::of(self.committed(Stability::Any, TIMEOUT)?.as_ref());
        if let Ok(committed) = self.committed(Stability::Stable, PREDECESSOR_WAIT / 5) {
            return Ok(committed);
        }
        self.check_wanted()?;
        let own_prefix = format!("{}.", self.intake.topics.group);
        // It may have changed producers since its last commit for this partition.
        let ids = last.into_iter().flat_map(|receipt| [receipt.writer, receipt.successor]);
        for id in ids.filter(|id| id.starts_with(&own_prefix)) {
            tracing::info!(%id, "ending the open transaction of the partition's last owner");
            let intake = Arc::clone(&self.intake);
            // The abort takes effect at once; the call itself can take much longer to return.
            super::spawn_thread("fence", move || drop(Producer::initialise(&intake, &id, TIMEOUT)));
        }
        self.committed(Stability::Stable, TIMEOUT).map_err(|error| match error.code {
            RDKafkaErrorCode::UnstableOffsetCommit => RestoreError::Passing(format!(
                "{error}; if this lasts for minutes, a broker has left a transaction hanging in \
                 __consumer_offsets, which kafka-transactions find-hanging shows"
            )),
            _ => error.into(),
        })
    }

    fn bounds(&self) -> Result<PartitionBounds, RestoreError> {
        let (cluster, names, settings) =
            (self.intake.cluster(), &self.intake.topics, self.intake.settings());
        let (intake_id, partitions) =
            self.intake.describe(TIMEOUT).map_err(RestoreError::Passing)?;
        if !settings.embedded {
            let grown = topics::grow_state(cluster, names, partitions.len() as u32);
            grown.map_err(|error| RestoreError::Passing(error.to_string()))?;
        }
        let committed = self.stable_offset()?;
        let bounds = |topic: &str, partition: i32| -> client::Result<(u64, u64)> {
            Ok((
                cluster.starts(topic, &[partition], TIMEOUT)?[0],
                cluster.ends(topic, &[partition], TIMEOUT)?[0],
            ))
        };
        let log = bounds(&names.state, self.partition)?;
        let (intake, ids) = (bounds(&names.intake, self.partition)?, bounds(&names.ids, 0)?);
        Ok(PartitionBounds {
            cluster: cluster.id().to_owned(),
            log_start: LogOffset(log.0),
            log_end: LogOffset(log.1),
            intake_id,
            intake_start: IntakeOffset(intake.0),
            intake_end: IntakeOffset(intake.1),
            ids_start: IdsOffset(ids.0),
            ids_end: IdsOffset(ids.1),
            group_offset: committed.as_ref().map(|it| IntakeOffset(it.offset)),
            last_committed: Receipt::of(committed.as_ref()).map(|receipt| receipt.last_committed()),
            accept_data_loss: settings.accept_data_loss,
        })
    }

    fn replay(
        &self,
        mut files: SlotFiles,
        mut replay: Replay,
        bounds: &PartitionBounds,
    ) -> Result<Shard, RestoreError> {
        if replay.start() < bounds.log_end {
            self.read_log(&mut files, &mut replay, bounds.log_end)?;
        }
        Ok((replay.finish(fastrand::u64(..))?, files))
    }

    fn read_log(
        &self,
        files: &mut SlotFiles,
        replay: &mut Replay,
        end: LogOffset,
    ) -> Result<(), RestoreError> {
        let topics = &self.intake.topics;
        let options = ReaderOptions {
            group: topics.group.clone(),
            isolation: Isolation::Committed,
            fetch_wait: Duration::from_millis(10),
            queue_kbytes: 8 << 10,
        };
        let mut reader = Reader::new(&self.intake.settings().connection, options, waker())?;
        let (mut position, mut moved_at) = (replay.start().0, Instant::now());
        reader.start(&topics.state, self.partition, position)?;
        while position < end.0 {
            self.check_wanted()?;
            let (now, mut result) = (UnixMillis::from(self.intake.process.clock.now()), Ok(()));
            // A trim that overtakes the reader fails it, and the next attempt starts from empty.
            let drained = reader.drain(&topics.state, self.partition, 256, |fetched| {
                let (offset, record) = (LogOffset(fetched.offset), fetched.record);
                result = replay.record(offset, record.key, record.value, now);
                files.apply(replay.take_changes());
                let go_on = result.is_ok() && files.failure().is_none();
                if go_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            result?;
            files.failure().map_or(Ok(()), |failure| Err(disk_error(failure)))?;
            if drained.position > position {
                (position, moved_at) = (drained.position, Instant::now());
            } else if moved_at.elapsed() > STALL_LIMIT {
                let stalled = format!("reading {} has stalled at offset {position}", topics.state);
                return Err(RestoreError::Passing(stalled));
            }
            if !drained.more && position < end.0 {
                std::thread::park_timeout(Duration::from_millis(50));
            }
        }
        Ok(())
    }
}
