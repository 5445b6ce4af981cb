//! Restores one shard from the most that there is of it: in memory, in the cache, or only in the log.
//!
//! Invariant: a cache that may be the last copy is never removed, and a restore that is interrupted
//! leaves what it has read for the next.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kdelay_engine::{PartitionBounds, Replay, Restored};
use kdelay_slotlog::{DataDir, IntakeOffset, LogOffset, ShardImage, SlotFiles};
use parking_lot::Mutex;

use crate::bounds;
use crate::broker::{Broker, Reader, ReaderOptions};
use crate::context::IntakeContext;
use crate::host::Host;
use crate::progress::{Progress, ProgressMeter};
use crate::replayer::{Replayer, RestoreError, Result};
use crate::task::Signal;

const STALL_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Recovered {
    pub restored: Restored,
    pub files: SlotFiles,
    pub intake_id: u128,
    pub intake_end: IntakeOffset,
    /// Some time before the intake's end was fetched.
    pub fetched_at: Instant,
}

/// Where a restore says how far it has come.
pub(crate) type Report = Mutex<Option<Progress>>;

type Replayed = (Restored, SlotFiles);
type Cache<H> = Arc<<<H as Host>::DataDir as DataDir>::Cache>;

/// A shard in memory holds its cache's lock.
enum Held<H: Host> {
    Shard(Box<Replayer>),
    Cache(Cache<H>),
}

pub(crate) struct Restore<H> {
    pub intake: Arc<IntakeContext<H>>,
    pub partition: i32,
    /// The cache has been found damaged.
    pub rebuild: bool,
    /// The restore gives up once this has been dropped.
    pub wanted: Weak<Report>,
}

impl<H: Host> Restore<H> {
    pub(crate) async fn run(&self) -> Result<Recovered> {
        let mut is_damaged = self.rebuild;
        loop {
            let (held, fetched_at) = (self.hold().await?, self.intake.now());
            let check_wanted = || self.report().map(drop);
            let bounds = match bounds::for_owner(&self.intake, self.partition, check_wanted).await {
                Ok(bounds) => bounds,
                Err(error) => {
                    if let Held::Shard(shard) = held {
                        self.intake.handover.put(self.partition, *shard);
                    }
                    return Err(error);
                }
            };
            let replayed = match held {
                Held::Cache(cache) => Some(self.open(&cache, &bounds, is_damaged).await?),
                Held::Shard(shard) => match shard.with_bounds(&bounds).filter(|_| !is_damaged) {
                    Some(shard) => {
                        is_damaged = true;
                        self.resume(Ok(shard), &bounds).await?
                    }
                    None => None,
                },
            };
            if let Some((restored, files)) = replayed {
                let PartitionBounds { intake_id, intake_end, .. } = bounds;
                return Ok(Recovered { restored, files, intake_id, intake_end, fetched_at });
            }
        }
    }

    async fn open(
        &self,
        cache: &Cache<H>,
        bounds: &PartitionBounds,
        is_damaged: bool,
    ) -> Result<Replayed> {
        match SlotFiles::image(&**cache) {
            Ok(None) => return self.build(cache, bounds).await,
            Ok(Some(image)) if !is_damaged && bounds.admits(&image)? => {
                let opened = Replayer::open(cache.clone(), self.intake.shard_sizes(), bounds);
                if let Some(resumed) = self.resume(opened, bounds).await? {
                    return Ok(resumed);
                }
            }
            Ok(Some(_)) => {}
            Err(error) => tracing::warn!(%error, "rebuilding the cache from Kafka"),
        }
        self.rebuild(cache, SlotFiles::image(&**cache).ok().flatten().as_ref(), bounds).await
    }

    /// Goes on from a cache. `None` if that turns out to be of no use.
    async fn resume(
        &self,
        opened: Result<Replayer>,
        bounds: &PartitionBounds,
    ) -> Result<Option<Replayed>> {
        match async { self.replay(opened?, bounds.log_end).await }.await {
            Err(RestoreError::Damaged(error)) => {
                tracing::warn!(%error, "rebuilding the cache from Kafka");
            }
            Err(RestoreError::Halted(halt)) if halt.is_in_the_log() => {
                tracing::warn!("the cache and the state log disagree; rebuilding the cache");
            }
            result => return result.map(Some),
        }
        Ok(None)
    }

    /// Builds a cache beside the old one, which may be the last copy, and then swaps them.
    async fn rebuild(
        &self,
        old: &Cache<H>,
        image: Option<&ShardImage>,
        bounds: &PartitionBounds,
    ) -> Result<Replayed> {
        let (data_dir, intake) = (self.intake.host().data_dir(), &self.intake.topics.intake);
        let new = data_dir.lock_rebuild(intake, self.partition).map_err(RestoreError::disk)?;
        let new = Arc::new(new);
        let built = self.build(&new, bounds).await.inspect_err(|error| {
            // There may be no room for both.
            if matches!(error, RestoreError::Disk(_))
                && image.is_some_and(|it| bounds.makes_redundant(it))
            {
                let _ = SlotFiles::remove_all(&**old);
            }
        })?;
        let keep_old = !built.0.supersedes(image);
        let swapped = data_dir.swap((intake, self.partition), old, &new, keep_old);
        if let Some(path) = swapped.map_err(RestoreError::disk)? {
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

    /// Fills a cache from the log alone. What it leaves behind is only ever for an interruption.
    async fn build(&self, cache: &Cache<H>, bounds: &PartitionBounds) -> Result<Replayed> {
        self.try_starts(cache, bounds).await.inspect_err(|error| {
            if !matches!(error, RestoreError::Retriable(_)) {
                let _ = SlotFiles::remove_all(&**cache);
            }
        })
    }

    /// Where an earlier attempt stopped, then the log's trim offset, and then its start.
    async fn try_starts(&self, cache: &Cache<H>, bounds: &PartitionBounds) -> Result<Replayed> {
        let (tuning, limits) = self.intake.shard_sizes();
        if let Ok(Some(image)) = SlotFiles::image(&**cache)
            && bounds.admits(&image) == Ok(true)
        {
            let opened = Replayer::open(cache.clone(), (tuning, limits), bounds);
            if let Some(resumed) = self.resume(opened, bounds).await? {
                return Ok(resumed);
            }
        }
        let run = async |replay| {
            self.replay(Replayer::create(replay, cache.clone(), limits)?, bounds.log_end).await
        };
        if let Some(replay) = Replay::from_trim_offset(tuning, bounds.clone()) {
            match run(replay).await {
                Err(RestoreError::Halted(halt)) if halt.is_in_the_log() => {}
                result => return result,
            }
        }
        run(Replay::new(tuning, bounds.clone())).await
    }

    fn report(&self) -> Result<Arc<Report>> {
        self.wanted
            .upgrade()
            .ok_or_else(|| RestoreError::Retriable("the partition has gone".into()))
    }

    /// Waits until the last user of the partition's cache in this process has let go.
    async fn hold(&self) -> Result<Held<H>> {
        let host = self.intake.host();
        loop {
            self.report()?;
            if let Some(mut shard) = self.intake.handover.take(self.partition) {
                shard.settle().await;
                return Ok(Held::Shard(shard.into()));
            }
            let locked = host.data_dir().lock_cache(&self.intake.topics.intake, self.partition);
            if let Some(cache) = locked.map_err(RestoreError::disk)? {
                return Ok(Held::Cache(Arc::new(cache)));
            }
            host.sleep(Duration::from_millis(10)).await;
        }
    }

    async fn replay(&self, mut replayer: Replayer, end: LogOffset) -> Result<Replayed> {
        let host = self.intake.host();
        let Err(error) = self.read_log(&mut replayer, end).await else {
            return replayer.finish(host.random()).await;
        };
        match error {
            RestoreError::Retriable(_) => replayer.save(host).await,
            _ => replayer.settle().await,
        }
        Err(error)
    }

    async fn read_log(&self, replayer: &mut Replayer, end: LogOffset) -> Result<()> {
        let (intake, host, signal) = (&self.intake, self.intake.host(), Signal::default());
        let (state, mut position, mut moved_at) =
            (&intake.topics.state, replayer.position(), host.now());
        if position >= end {
            return Ok(());
        }
        let options = ReaderOptions {
            queue_kbytes: intake.log_queue_kbytes(),
            ..ReaderOptions::new(state, &intake.topics.group)
        };
        let mut reader = host.broker().reader(options, signal.to_wake())?;
        reader.start(self.partition, position.0)?;
        let mut meter = ProgressMeter::new(moved_at);
        loop {
            *self.report()?.lock() = meter.update("restoring", end.0 - position.0, host.now());
            // A trim that overtakes the reader fails it, and the next attempt starts from empty.
            let wall = intake.wall_time();
            let more = replayer.read(&mut reader, self.partition, (host.now(), wall))?;
            if replayer.position() >= end {
                return Ok(());
            } else if replayer.position() > position {
                (position, moved_at) = (replayer.position(), host.now());
            } else if host.since(moved_at) > STALL_LIMIT {
                let stalled = format!("reading {state} has stalled at offset {position}");
                return Err(RestoreError::Retriable(stalled));
            }
            replayer.checkpoint(host, intake.checkpoint_interval())?;
            signal.wait(host, Duration::from_millis(if more { 0 } else { 50 })).await;
        }
    }
}
