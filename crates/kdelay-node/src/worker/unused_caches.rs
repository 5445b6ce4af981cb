//! Frees the disk of the caches of partitions that have moved elsewhere.
//!
//! Invariant: a cache goes only when another instance has restored its partition since, and the
//! log is whole.

use std::error::Error;

use kdelay_slotlog::{DataDir, ShardImage, SlotFiles};

use crate::bounds;
use crate::context::IntakeContext;
use crate::error::Result;
use crate::host::Host;

pub(super) async fn remove_redundant_caches<H: Host>(
    intake: &IntakeContext<H>,
) -> Result<(), Box<dyn Error>> {
    let (data_dir, name) = (intake.host().data_dir(), &intake.topics.intake);
    for partition in data_dir.unused(name, intake.settings().limits.keep_unused_caches)? {
        if intake.handover.is_assigned(partition) {
            continue;
        }
        let Some(cache) = data_dir.lock_cache(name, partition)? else { continue };
        let redundant = match SlotFiles::image(&cache) {
            Ok(Some(image)) => has_moved_whole(intake, partition, &image).await?,
            Ok(None) => true,
            Err(_) => false,
        };
        if redundant {
            SlotFiles::remove_all(&cache)?;
        }
    }
    Ok(())
}

async fn has_moved_whole<H: Host>(
    intake: &IntakeContext<H>,
    partition: i32,
    image: &ShardImage,
) -> Result<bool> {
    if partition.cast_unsigned() >= intake.partitions() {
        return Ok(false);
    }
    let (bounds, writer) = bounds::of_log(intake, partition).await?;
    Ok(writer.as_ref() != Some(&intake.settings().instance_id) && bounds.makes_redundant(image))
}
