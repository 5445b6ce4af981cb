//! Frees the disk of the caches of partitions that have moved elsewhere.
//!
//! Invariant: a cache goes only when another instance has restored its partition since, and the
//! log is whole.

use std::error::Error;
use std::time::Duration;

use kdelay_engine::PartitionBounds;
use kdelay_slotlog::{DataDir, LogOffset, ShardImage, SlotFiles};

use crate::broker::Broker;
use crate::broker::OffsetSpec::{Earliest, Latest};
use crate::context::IntakeContext;
use crate::error::Result;
use crate::host::Host;
use crate::offset_metadata::OffsetMetadata;

const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn remove_redundant_caches<H: Host>(
    intake: &IntakeContext<H>,
) -> Result<(), Box<dyn Error>> {
    let (data_dir, name) = (intake.host().data_dir(), &intake.topics.intake);
    let owned = intake.board.status().partitions;
    for partition in data_dir.unused(name, intake.settings().limits.keep_unused_caches)? {
        if owned.iter().any(|it| it.partition == partition) {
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
    let metadata = OffsetMetadata::of(&intake.group_offsets(&[partition], TIMEOUT).await?[0]);
    let elsewhere = metadata.filter(|it| it.instance != intake.settings().instance_id);
    let log = (intake.topics.state.as_str(), partition);
    let bounds = PartitionBounds {
        cluster: intake.broker().cluster_id().to_owned(),
        last_committed: elsewhere.map(|it| it.frame()),
        log_start: LogOffset(intake.offset(log, Earliest, TIMEOUT).await?),
        log_end: LogOffset(intake.offset(log, Latest, TIMEOUT).await?),
        ..PartitionBounds::default()
    };
    Ok(bounds.makes_redundant(image))
}
