//! Restores one shard: waits out the last owner, then replays the cache and the log.
//!
//! Invariant: the log's end is taken only once no transaction can still commit for the partition.
//! An owner that has sent its offsets makes them unstable; one that has not will be refused.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kdelay_engine::{Halt, PartitionBounds, Replay, Restored};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{DataDir, IdsOffset, IntakeOffset, LogOffset, ShardImage, SlotFiles};

use crate::broker::OffsetSpec::{Earliest, Latest};
use crate::broker::{Broker, Committed, Reader, ReaderOptions, Stability};
use crate::commit::fence;
use crate::context::IntakeContext;
use crate::error::{ErrorKind, KafkaError};
use crate::host::Host;
use crate::offset_metadata::OffsetMetadata;
use crate::task::Signal;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A transaction that is open for longer has lost its owner, or is stuck.
const LAST_OWNER_WAIT: Duration = Duration::from_millis(500);
const STALL_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Recovered {
    pub restored: Restored,
    pub files: SlotFiles,
    pub intake_id: u128,
    pub intake_end: IntakeOffset,
    /// Some time before the intake's end was fetched.
    pub fetched_at: Instant,
}

pub(crate) enum RestoreError {
    Retriable(String),
    /// The data directory cannot be written.
    Disk(String),
    Halted(Halt),
}

type Result<T> = std::result::Result<T, RestoreError>;
type Replayed = (Restored, SlotFiles);
type Cache<H> = Arc<<<H as Host>::DataDir as DataDir>::Cache>;

impl From<KafkaError> for RestoreError {
    fn from(error: KafkaError) -> Self {
        Self::Retriable(error.detail)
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

pub(crate) struct Restore<H> {
    pub intake: Arc<IntakeContext<H>>,
    pub partition: i32,
    /// The cache has been found damaged.
    pub rebuild: bool,
    /// The restore gives up once what this points to has been dropped.
    pub wanted: Weak<()>,
}

impl<H: Host> Restore<H> {
    pub(crate) async fn run(&self) -> Result<Recovered> {
        let cache = self.lock_cache().await?;
        let (fetched_at, bounds) = (self.intake.now(), self.fetch_bounds().await?);
        let (restored, files) = match &SlotFiles::image(&*cache) {
            Ok(None) => self.build(&cache, &bounds).await?,
            Ok(Some(image)) if !self.rebuild && bounds.admits(image)? => {
                match self.resume(&cache, &bounds).await? {
                    Some(resumed) => resumed,
                    None => self.rebuild(&cache, Some(image), &bounds).await?,
                }
            }
            Ok(image) => self.rebuild(&cache, image.as_ref(), &bounds).await?,
            Err(error) => {
                tracing::warn!(%error, "rebuilding the cache from Kafka");
                self.rebuild(&cache, None, &bounds).await?
            }
        };
        let PartitionBounds { intake_id, intake_end, .. } = bounds;
        Ok(Recovered { restored, files, intake_id, intake_end, fetched_at })
    }

    /// Goes on from the cache. `None` if that turns out to be of no use.
    async fn resume(&self, cache: &Cache<H>, bounds: &PartitionBounds) -> Result<Option<Replayed>> {
        let buffer_bytes = self.intake.settings().limits.slot_buffer_bytes;
        let opened = SlotFiles::open(cache.clone(), buffer_bytes).and_then(|opened| {
            let Some((mut files, image)) = opened else { return Ok(None) };
            files.is_last_copy = !bounds.makes_redundant(&image);
            let (tuning, index) = (self.intake.config.tuning, |slot| files.index(slot));
            Ok(Some((Replay::resume(tuning, bounds.clone(), &image, index)?, files)))
        });
        let opened =
            opened.inspect_err(|error| tracing::warn!(%error, "rebuilding the cache from Kafka"));
        let Ok(Some((replay, files))) = opened else { return Ok(None) };
        match self.replay(files, replay, bounds.log_end).await {
            Err(RestoreError::Halted(halt)) if halt.is_in_the_log() => {
                tracing::warn!("the cache and the state log disagree; rebuilding the cache");
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Builds a cache beside the old one, which may be the last copy, and then swaps them.
    async fn rebuild(
        &self,
        old: &Cache<H>,
        image: Option<&ShardImage>,
        bounds: &PartitionBounds,
    ) -> Result<Replayed> {
        let (data_dir, intake) = (self.intake.host().data_dir(), &self.intake.topics.intake);
        let new = Arc::new(data_dir.lock_rebuild(intake, self.partition).map_err(disk_error)?);
        let built = self.build(&new, bounds).await.inspect_err(|error| {
            let _ = SlotFiles::remove_all(&*new);
            // There may be no room for both.
            if matches!(error, RestoreError::Disk(_))
                && image.is_some_and(|it| bounds.makes_redundant(it))
            {
                let _ = SlotFiles::remove_all(&**old);
            }
        })?;
        let keep_old = !built.0.supersedes(image);
        let swapped = data_dir.swap((intake, self.partition), old, &new, keep_old);
        if let Some(path) = swapped.map_err(disk_error)? {
            let why = match image.filter(|image| image.cluster != bounds.cluster) {
                Some(it) => format!("is from another cluster, {:?} (check --brokers)", it.cluster),
                None => "may hold messages that the state log lacks".into(),
            };
            tracing::warn!(
                "the cache {why}, so it was set aside at {path:?}; remove it once it is not needed"
            );
        }
        Ok(built)
    }

    /// Replays the log into an empty cache: from its trim offset, or else from its start.
    async fn build(&self, cache: &Cache<H>, bounds: &PartitionBounds) -> Result<Replayed> {
        let (tuning, limits) = (self.intake.config.tuning, self.intake.settings().limits);
        let run = async |replay| {
            let files = SlotFiles::create(cache.clone(), limits.slot_buffer_bytes);
            self.replay(files.map_err(disk_error)?, replay, bounds.log_end).await
        };
        if let Some(replay) = Replay::from_trim_offset(tuning, bounds.clone()) {
            match run(replay).await {
                Err(RestoreError::Halted(halt)) if halt.is_in_the_log() => {}
                result => return result,
            }
        }
        run(Replay::new(tuning, bounds.clone())).await
    }

    fn check_wanted(&self) -> Result<()> {
        let revoked = || RestoreError::Retriable("the partition has gone".into());
        self.wanted.upgrade().map(drop).ok_or_else(revoked)
    }

    async fn lock_cache(&self) -> Result<Cache<H>> {
        let host = self.intake.host();
        loop {
            let locked = host.data_dir().lock_cache(&self.intake.topics.intake, self.partition);
            if let Some(cache) = locked.map_err(disk_error)? {
                return Ok(Arc::new(cache));
            }
            self.check_wanted()?;
            host.sleep(Duration::from_millis(10)).await;
        }
    }

    /// Fences the last owner only if it is in the way: it may be alive, with other shards.
    async fn stable_offset(&self) -> Result<Option<Committed>> {
        let (broker, topics) = (self.intake.broker(), &self.intake.topics);
        let fetch = async |stability, timeout| {
            let all = broker.committed(topics, &[self.partition], stability, timeout).await;
            all.map(|mut all| all.pop().flatten())
        };
        if let Ok(committed) = fetch(Stability::Stable, LAST_OWNER_WAIT).await {
            return Ok(committed);
        }
        let last = OffsetMetadata::of(&fetch(Stability::Any, TIMEOUT).await?);
        if let Ok(committed) = fetch(Stability::Stable, LAST_OWNER_WAIT / 5).await {
            return Ok(committed);
        }
        self.check_wanted()?;
        let own_prefix = format!("{}.", topics.group);
        // It may have changed producers since its last commit for this partition.
        let ids = last.into_iter().flat_map(|metadata| [metadata.writer, metadata.successor]);
        for id in ids.filter(|id| id.starts_with(&own_prefix)) {
            tracing::info!(%id, "ending the open transaction of the partition's last owner");
            // The abort takes effect at once; the call itself can take much longer to return.
            self.intake.spawn("fence", async move |intake| _ = fence(&intake, &id, TIMEOUT).await);
        }
        fetch(Stability::Stable, TIMEOUT).await.map_err(|error| match error.kind {
            ErrorKind::UnstableOffsets => RestoreError::Retriable(format!(
                "{error}; if this lasts for minutes, a broker has left a transaction hanging in \
                 __consumer_offsets, which kafka-transactions find-hanging shows"
            )),
            _ => error.into(),
        })
    }

    async fn fetch_bounds(&self) -> Result<PartitionBounds> {
        let (intake, topics, settings) =
            (&self.intake, &self.intake.topics, self.intake.settings());
        let (intake_id, partitions) = intake.describe(TIMEOUT).await?;
        intake.broker().grow_state(topics, partitions.len() as u32).await?;
        let committed = self.stable_offset().await?;
        let offset = async |of, spec| intake.offset(of, spec, TIMEOUT).await;
        let (log, requests, ids) = (
            (&*topics.state, self.partition),
            (&*topics.intake, self.partition),
            (&*topics.ids, 0),
        );
        Ok(PartitionBounds {
            cluster: intake.broker().cluster_id().to_owned(),
            log_start: LogOffset(offset(log, Earliest).await?),
            log_end: LogOffset(offset(log, Latest).await?),
            intake_id,
            intake_start: IntakeOffset(offset(requests, Earliest).await?),
            intake_end: IntakeOffset(offset(requests, Latest).await?),
            ids_start: IdsOffset(offset(ids, Earliest).await?),
            ids_end: IdsOffset(offset(ids, Latest).await?),
            group_offset: committed.as_ref().map(|it| IntakeOffset(it.offset)),
            last_committed: OffsetMetadata::of(&committed).map(|metadata| metadata.frame()),
            accept_data_loss: settings.accept_data_loss,
        })
    }

    async fn replay(
        &self,
        mut files: SlotFiles,
        mut replay: Replay,
        end: LogOffset,
    ) -> Result<Replayed> {
        if replay.start() < end {
            self.read_log(&mut files, &mut replay, end).await?;
        }
        Ok((replay.finish(self.intake.host().random())?, files))
    }

    async fn read_log(
        &self,
        files: &mut SlotFiles,
        replay: &mut Replay,
        end: LogOffset,
    ) -> Result<()> {
        let (host, topics, signal) = (self.intake.host(), &self.intake.topics, Signal::default());
        let options = ReaderOptions {
            queue_kbytes: 8 << 10,
            ..ReaderOptions::new(&topics.state, &topics.group)
        };
        let mut reader = host.broker().reader(options, signal.to_wake())?;
        let (mut position, mut moved_at) = (replay.start().0, host.now());
        reader.start(self.partition, position)?;
        while position < end.0 {
            self.check_wanted()?;
            let (now, mut result) = (UnixMillis::from(self.intake.node.wall_time()), Ok(()));
            // A trim that overtakes the reader fails it, and the next attempt starts from empty.
            let drained = reader.drain(self.partition, 256, |fetched| {
                let (offset, record) = (LogOffset(fetched.offset), fetched.record);
                result = replay.record(offset, record.key, record.value, now);
                files.apply(replay.take_changes());
                let go_on = result.is_ok() && files.failure().is_none();
                if go_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            result?;
            files.failure().map_or(Ok(()), |failure| Err(disk_error(failure)))?;
            if drained.position > position {
                (position, moved_at) = (drained.position, host.now());
            } else if host.since(moved_at) > STALL_LIMIT {
                let stalled = format!("reading {} has stalled at offset {position}", topics.state);
                return Err(RestoreError::Retriable(stalled));
            }
            if !drained.more && position < end.0 {
                signal.wait(host, Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }
}
