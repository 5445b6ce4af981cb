//! Waits until every partition of the intake has announced the named requests that it holds now.
//!
//! Invariant: announcements commit together with the group offset that vouches for them.

use std::time::Duration;

use kdelay_engine::GroupBarrierResult;
use kdelay_slotlog::{IdsOffset, IntakeOffset};

use crate::broker::Broker;
use crate::broker::OffsetSpec::Latest;
use crate::context::IntakeContext;
use crate::host::Host;
use crate::offset_metadata::announced;

const TIMEOUT: Duration = Duration::from_secs(2);
/// After this the engine is asked whether to go on.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// `earlier` are the end offsets of an attempt that this one goes on with.
pub(super) async fn wait_for_group<H: Host>(
    intake: &IntakeContext<H>,
    earlier: Option<Vec<IntakeOffset>>,
) -> GroupBarrierResult {
    let ends = end_offsets(intake, earlier.as_deref()).await;
    if let Some(ends) = &ends
        && let Some(ids_end) = ids_end_after(intake, ends).await
    {
        return GroupBarrierResult::Done(ids_end);
    }
    // It is asked again at once, and Kafka may have refused at once.
    intake.host().sleep(LONGEST_PAUSE).await;
    GroupBarrierResult::Behind(ends.or(earlier))
}

/// What to wait for, by partition.
async fn end_offsets<H: Host>(
    intake: &IntakeContext<H>,
    earlier: Option<&[IntakeOffset]>,
) -> Option<Vec<IntakeOffset>> {
    let (_, partitions) = intake.describe(TIMEOUT).await.ok()?;
    // A lone partition has no other to wait for.
    if partitions.len() == 1 {
        return Some(Vec::new());
    }
    let ends = intake.broker().list_offsets(&intake.topics.intake, &partitions, Latest, TIMEOUT);
    let ends = ends.await.ok()?.into_iter().map(IntakeOffset);
    Some(match earlier {
        // A partition that has been truncated since may never reach its earlier end.
        Some(earlier) => ends.zip(earlier).map(|(end, &earlier)| end.min(earlier)).collect(),
        None => ends.collect(),
    })
}

async fn ids_end_after<H: Host>(
    intake: &IntakeContext<H>,
    ends: &[IntakeOffset],
) -> Option<IdsOffset> {
    let (deadline, mut pause) = (intake.now() + LONGEST_WAIT, Duration::from_millis(2));
    let mut behind: Vec<i32> = (0..ends.len() as i32).collect();
    while !behind.is_empty() {
        let committed = intake.group_offsets(&behind, TIMEOUT).await.ok()?;
        let mut announced = committed.iter().map(announced);
        behind.retain(|&partition| announced.next() < Some(ends[partition as usize]));
        if !behind.is_empty() {
            let left = deadline.checked_duration_since(intake.now()).filter(|it| !it.is_zero())?;
            intake.host().sleep(pause.min(left)).await;
            pause = (pause * 5 / 4).min(LONGEST_PAUSE);
        }
    }
    intake.offset((&intake.topics.ids, 0), Latest, TIMEOUT).await.ok().map(IdsOffset)
}
