//! Restores one shard, on a thread of its own: waits out the last owner, then replays cache and log.
//!
//! Invariant: the log's end is taken only once no transaction can still commit for the partition.
//! An owner that has sent its offsets makes them unstable; one that has not will be refused.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use kdelay_engine::{Halt, Replay, Restored, Survey};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{CacheError, Disk, IdsOffset, IntakeOffset, LogOffset, SlotFiles};

use super::mailbox::waker;
use crate::client::{self, Committed, Isolation, Reader, ReaderOptions, Stability};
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
}

pub(crate) enum RestoreError {
    /// Worth another attempt soon.
    Passing(String),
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
    RestoreError::Passing(format!("cannot write to the data directory (--data-dir): {error}"))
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
        let survey = self.survey()?;
        if !self.rebuild
            && let Some((files, replay)) = self.open_cache(&disk, &survey)?
        {
            match self.replay(files, replay, &survey) {
                Err(RestoreError::Halted(
                    Halt::Fork(_) | Halt::Unreadable { .. } | Halt::LogLost,
                )) => {
                    tracing::warn!("the cache and the state log disagree; rebuilding the cache");
                }
                result => return result,
            }
        }
        let files = SlotFiles::create(disk, BUFFER_BYTES).map_err(disk_error)?;
        self.replay(files, Replay::new(self.intake.config.tuning, survey.clone()), &survey)
    }

    fn check_wanted(&self) -> Result<(), RestoreError> {
        let cancelled = self.cancelled.load(Ordering::Relaxed);
        if cancelled { Err(RestoreError::Passing("the partition has gone".into())) } else { Ok(()) }
    }

    fn lock_directory(&self) -> Result<Arc<dyn Disk>, RestoreError> {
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
        Ok(self.committed(Stability::Stable, TIMEOUT)?)
    }

    fn survey(&self) -> Result<Survey, RestoreError> {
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
        Ok(Survey {
            cluster: cluster.id().to_owned(),
            log_start: LogOffset(log.0),
            log_end: LogOffset(log.1),
            intake_id,
            intake_start: IntakeOffset(intake.0),
            intake_end: IntakeOffset(intake.1),
            ids_start: IdsOffset(ids.0),
            ids_end: IdsOffset(ids.1),
            group_offset: committed.as_ref().map(|it| IntakeOffset(it.offset)),
            witness: Receipt::of(committed.as_ref()).map(|receipt| receipt.witness()),
            accept_data_loss: settings.accept_data_loss,
        })
    }

    /// `None` if there is no cache that the replay can go on from.
    fn open_cache(
        &self,
        disk: &Arc<dyn Disk>,
        survey: &Survey,
    ) -> Result<Option<(SlotFiles, Replay)>, Halt> {
        let unusable =
            |error: CacheError| tracing::warn!(%error, "rebuilding the cache from Kafka");
        let opened = SlotFiles::open(Arc::clone(disk), BUFFER_BYTES).map_err(unusable);
        let Ok(Some((files, image))) = opened else { return Ok(None) };
        if image.cluster != survey.cluster {
            tracing::warn!(
                "the data directory (--data-dir) is from another cluster, {:?}, and this is {:?}; \
                 discarding it and rebuilding from Kafka",
                image.cluster,
                survey.cluster
            );
        }
        if !survey.admits(&image)? {
            return Ok(None);
        }
        let resumed = Replay::resume(self.intake.config.tuning, survey.clone(), &image, |slot| {
            files.index(slot)
        });
        Ok(resumed.map_err(unusable).ok().map(|replay| (files, replay)))
    }

    fn replay(&self, mut files: SlotFiles, mut replay: Replay, survey: &Survey) -> RestoreResult {
        if replay.start() < survey.log_end {
            self.read_log(&mut files, &mut replay, survey.log_end)?;
        }
        let restored = replay.finish(fastrand::u64(..))?;
        Ok(Recovered {
            restored,
            files,
            intake_id: survey.intake_id,
            intake_end: survey.intake_end,
        })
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
            let (now, mut result) = (UnixMillis::from(SystemTime::now()), Ok(()));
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
