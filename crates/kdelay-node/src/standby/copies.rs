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

fn is_redundant(cache: &dyn Disk, bounds: &PartitionBounds) -> bool {
    match SlotFiles::image(cache) {
        Ok(image) => image.is_none_or(|image| bounds.makes_redundant(&image)),
        Err(_) => bounds.log_is_whole(),
    }
}

/// Goes on from the cache, or else begins a new one. `None` if it is in use, or has no log yet.
pub(super) async fn open<H: Host>(
    intake: &IntakeContext<H>,
    partition: i32,
) -> Result<Option<Replayer>> {
    // Not under the lock, for which a restore may be waiting.
    let (bounds, _) = bounds::of_log(intake, partition).await?;
    if bounds.last_committed.is_none() || intake.handover.is_assigned(partition) {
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

pub(super) async fn remove_if_redundant<H: Host>(
    intake: &IntakeContext<H>,
    partition: i32,
) -> Result<()> {
    let (bounds, _) = bounds::of_log(intake, partition).await?;
    if !intake.handover.is_assigned(partition)
        && let Some(cache) = lock(intake, partition)?
        && is_redundant(&*cache, &bounds)
    {
        SlotFiles::remove_all(&*cache).map_err(RestoreError::disk)?;
    }
    Ok(())
}
