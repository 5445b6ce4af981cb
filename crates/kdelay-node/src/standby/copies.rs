//! Opens and removes the caches of partitions that are owned elsewhere.
//!
//! Invariant: a cache is emptied only if the log is whole and has all that the cache has.

use std::sync::Arc;

use kdelay_engine::{PartitionBounds, Replay};
use kdelay_slotlog::{DataDir, Disk, SlotFiles};

use crate::bounds;
use crate::context::IntakeContext;
use crate::host::Host;
use crate::replayer::{Replayer, RestoreError, Result};

fn lock<H: Host>(intake: &IntakeContext<H>, partition: i32) -> Result<Option<Arc<dyn Disk>>> {
    let locked = intake.host().data_dir().lock_cache(&intake.topics.intake, partition);
    Ok(locked.map_err(RestoreError::disk)?.map(|cache| Arc::new(cache) as _))
}

/// One that this instance was the last to write is likely to come back, and is left to a restore.
fn is_owned_elsewhere<H: Host>(
    intake: &IntakeContext<H>,
    partition: i32,
    last_writer: Option<String>,
) -> bool {
    last_writer.is_some_and(|writer| writer != intake.settings().instance_id)
        && !intake.handover.is_assigned(partition)
}

fn is_redundant(cache: &dyn Disk, bounds: &PartitionBounds) -> bool {
    match SlotFiles::image(cache) {
        Ok(image) => image.is_none_or(|image| bounds.makes_redundant(&image)),
        Err(_) => bounds.log_is_whole(),
    }
}

/// Goes on from the cache, or else begins a new one. `None` if it is in use, or is not for a standby.
pub(super) async fn open<H: Host>(
    intake: &IntakeContext<H>,
    partition: i32,
) -> Result<Option<Replayer>> {
    // Not under the lock, for which a restore may be waiting.
    let (bounds, writer) = bounds::of_log(intake, partition).await?;
    if !is_owned_elsewhere(intake, partition, writer) {
        return Ok(None);
    }
    let Some(cache) = lock(intake, partition)? else { return Ok(None) };
    let (tuning, limits) = intake.shard_sizes();
    if let Ok(Some(image)) = SlotFiles::image(&*cache) {
        // A worker may have written it since the bounds were fetched.
        if image.log_end > bounds.log_end {
            return Ok(None);
        }
        if bounds.admits(&image)?
            && let Ok(copy) = Replayer::open(cache.clone(), (tuning, limits), &bounds)
        {
            return Ok(Some(copy));
        }
    }
    if !is_redundant(&*cache, &bounds) {
        return Err(RestoreError::Kept);
    }
    let replay = Replay::from_trim_offset(tuning, bounds.clone());
    Replayer::create(replay.unwrap_or(Replay::new(tuning, bounds)), cache, limits).map(Some)
}

/// False if the cache is no standby copy: the partition is this instance's, or was so last.
pub(super) async fn remove_if_redundant<H: Host>(
    intake: &IntakeContext<H>,
    partition: i32,
) -> Result<bool> {
    let (bounds, writer) = bounds::of_log(intake, partition).await?;
    let is_elsewhere = is_owned_elsewhere(intake, partition, writer);
    if is_elsewhere
        && let Ok(Some(cache)) = lock(intake, partition)
        && is_redundant(&*cache, &bounds)
        && let Err(error) = SlotFiles::remove_all(&*cache)
    {
        tracing::debug!(%error, "cannot remove a standby copy");
    }
    Ok(is_elsewhere)
}
