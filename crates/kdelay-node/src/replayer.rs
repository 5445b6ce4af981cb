//! Reads a shard's log into a replay and its slot files, with checkpoints on the way. A restore does
//! that up to the log's end, and a standby for good.
//!
//! Invariant: between two calls the files hold exactly what the replay has read, and at most one
//! checkpoint is being synced.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_engine::{Halt, PartitionBounds, Replay, ReplayError, Restored, Tuning};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{CacheError, Disk, FileLimits, LogOffset, SlotFiles};
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::broker::{Fetched, Reader};
use crate::error::KafkaError;
use crate::host::Host;

/// About 20 ms of work, so that a standby hands a shard over without delay.
const BYTES_PER_READ: usize = 2 << 20;
const RECORDS_PER_READ: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RestoreError {
    #[error("{0}")]
    Retriable(String),
    #[error("cannot write to the data directory (--data-dir): {0}")]
    Disk(String),
    #[error("{0}")]
    Damaged(#[from] CacheError),
    #[error("{0}")]
    Halted(#[from] Halt),
    #[error("the cache cannot be used, and is kept since it may hold what the state log lacks")]
    Kept,
}

pub(crate) type Result<T> = std::result::Result<T, RestoreError>;

impl RestoreError {
    pub(crate) fn disk(cause: impl ToString) -> Self {
        Self::Disk(cause.to_string())
    }
}

impl From<KafkaError> for RestoreError {
    fn from(error: KafkaError) -> Self {
        Self::Retriable(error.detail)
    }
}

impl From<ReplayError> for RestoreError {
    fn from(error: ReplayError) -> Self {
        match error {
            ReplayError::Halt(halt) => halt.into(),
            ReplayError::Cache(error) => error.into(),
        }
    }
}

pub(crate) struct Replayer {
    replay: Replay,
    files: SlotFiles,
    /// The next offset to read.
    position: LogOffset,
    /// Since when the files have had something that no checkpoint has.
    unsaved_since: Option<Instant>,
    /// Closes when the checkpoint has been synced.
    syncing: Option<oneshot::Receiver<()>>,
}

impl Replayer {
    /// `files` hold what `replay` begins with.
    pub(crate) fn new(replay: Replay, files: SlotFiles) -> Self {
        Self { position: replay.start(), replay, files, unsaved_since: None, syncing: None }
    }

    /// Empties the directory first.
    pub(crate) fn create(replay: Replay, disk: Arc<dyn Disk>, limits: FileLimits) -> Result<Self> {
        Ok(Self::new(replay, SlotFiles::create(disk, limits).map_err(RestoreError::disk)?))
    }

    /// Goes on from the directory's checkpoint, which the bounds must admit.
    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        (tuning, limits): (Tuning, FileLimits),
        bounds: &PartitionBounds,
    ) -> Result<Self> {
        let gone = || RestoreError::Retriable("the checkpoint has gone".into());
        let (mut files, image) = SlotFiles::open(disk, limits)?.ok_or_else(gone)?;
        files.is_last_copy = !bounds.makes_redundant(&image);
        let replay = Replay::resume(tuning, bounds.clone(), &image, |slot| files.index(slot))?;
        Ok(Self::new(replay, files))
    }

    /// `None` unless the new bounds admit what has been read.
    pub(crate) fn with_bounds(mut self, bounds: &PartitionBounds) -> Option<Self> {
        self.files.is_last_copy = !bounds.makes_redundant(&self.replay.image()?);
        self.replay = self.replay.with_bounds(bounds.clone())?;
        self.position = self.position.max(self.replay.start());
        Some(self)
    }

    /// Takes the ends of the intake and of `T.ids` from newer bounds.
    pub(crate) fn with_ends(mut self, bounds: &PartitionBounds) -> Self {
        self.replay.set_ends(bounds.intake_end, bounds.ids_end);
        self
    }

    pub(crate) fn position(&self) -> LogOffset {
        self.position
    }

    /// Takes in some of what a reader at [`Self::position`] has. Returns whether it has more.
    pub(crate) fn read(
        &mut self,
        reader: &mut impl Reader,
        partition: i32,
        (now, wall): (Instant, UnixMillis),
    ) -> Result<bool> {
        let (Self { replay, files, unsaved_since, .. }, mut bytes) = (&mut *self, 0);
        let mut take_in = |fetched: Fetched<'_>| {
            let record = (LogOffset(fetched.offset), fetched.record.key, fetched.record.value);
            unsaved_since.get_or_insert(now);
            replay.record(record, wall, |read| files.read_cold(read))?;
            files.apply(replay.take_changes());
            files.merge()?;
            files.failure().map_or(Ok(()), |cause| Err(RestoreError::disk(cause)))
        };
        let mut result = Ok(());
        let drained = reader.drain(partition, RECORDS_PER_READ, |fetched| {
            bytes += fetched.record.value.map_or(0, <[u8]>::len);
            result = take_in(fetched);
            let go_on = result.is_ok() && bytes < BYTES_PER_READ;
            if go_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        self.position = self.position.max(LogOffset(drained.position));
        result.map(|()| drained.more)
    }

    /// Merges a little of the cold index. False if there is no more to do.
    pub(crate) fn merge(&mut self, now: Instant) -> Result<bool> {
        let more = self.files.merge()?;
        self.unsaved_since = self.unsaved_since.or(self.files.has_merged_files().then_some(now));
        Ok(more)
    }

    /// Begins a checkpoint if something has been unsaved for `interval`, and none is under way.
    pub(crate) fn checkpoint(&mut self, host: &impl Host, interval: Duration) -> Result<()> {
        let is_idle = !self.is_syncing();
        let is_due = |since: &mut Instant| is_idle && host.since(*since) >= interval;
        if self.unsaved_since.take_if(is_due).is_none() {
            return Ok(());
        }
        let Some(image) = self.replay.image() else { return Ok(()) };
        let job = self.files.checkpoint(&image).map_err(RestoreError::disk)?;
        let (done, syncing) = oneshot::channel();
        self.syncing = Some(syncing);
        host.spawn("sync", async move || {
            if let Err(error) = job.run() {
                tracing::warn!(%error, "cannot write a checkpoint");
            }
            drop::<oneshot::Sender<()>>(done);
        });
        Ok(())
    }

    pub(crate) fn is_syncing(&mut self) -> bool {
        self.syncing.take_if(|done| done.try_recv() != Err(TryRecvError::Empty));
        self.syncing.is_some()
    }

    /// Waits for the checkpoint that is under way. Only then may the directory be used otherwise.
    pub(crate) async fn settle(&mut self) {
        if let Some(done) = self.syncing.take() {
            let _ = done.await;
        }
    }

    /// Leaves a checkpoint of all that has been read, if it can.
    pub(crate) async fn save(&mut self, host: &impl Host) {
        self.settle().await;
        if let Err(error) = self.checkpoint(host, Duration::ZERO) {
            tracing::warn!(%error, "cannot write a checkpoint");
        }
        self.settle().await;
    }

    pub(crate) async fn finish(mut self, fresh_log_id: u64) -> Result<(Restored, SlotFiles)> {
        self.settle().await;
        Ok((self.replay.finish(fresh_log_id)?, self.files))
    }
}
