//! Waits until every partition of the intake has announced the named requests that it holds now.
//!
//! Invariant: announcements commit together with the group offset that vouches for them.

use std::time::{Duration, Instant};

use kdelay_engine::GroupBarrierResult;
use kdelay_slotlog::{IdsOffset, IntakeOffset};

use crate::client::Stability;
use crate::intake::Intake;
use crate::receipt;

const TIMEOUT: Duration = Duration::from_secs(2);
/// After this the engine is asked whether to go on.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What the engine asks for, and what it is told.
pub(super) type Request = Option<Vec<IntakeOffset>>;
pub(super) type Answer = GroupBarrierResult;

pub(super) fn catch_up(intake: &Intake, earlier: Request) -> Answer {
    let ends = watermarks(intake, earlier.as_deref());
    if let Some(end) = ends.as_deref().and_then(|ends| ids_end_after(intake, ends)) {
        return GroupBarrierResult::Done(end);
    }
    // It is asked again at once, and Kafka may have refused at once.
    std::thread::sleep(LONGEST_PAUSE);
    GroupBarrierResult::Behind(ends.or(earlier))
}

/// What to wait for, by partition.
fn watermarks(intake: &Intake, earlier: Option<&[IntakeOffset]>) -> Option<Vec<IntakeOffset>> {
    let (_, partitions) = intake.describe(TIMEOUT).ok()?;
    // A lone partition has no other to wait for, and the embedded broker keeps no offsets.
    if partitions.len() == 1 {
        return Some(Vec::new());
    }
    let ends = intake.cluster().ends(&intake.topics.intake, &partitions, TIMEOUT).ok()?;
    let ends = ends.into_iter().map(IntakeOffset);
    Some(match earlier {
        // A partition that has been truncated since may never reach its earlier end.
        Some(earlier) => ends.zip(earlier).map(|(end, &earlier)| end.min(earlier)).collect(),
        None => ends.collect(),
    })
}

fn ids_end_after(intake: &Intake, ends: &[IntakeOffset]) -> Option<IdsOffset> {
    let (cluster, topics) = (intake.cluster(), &intake.topics);
    let (deadline, mut pause) = (Instant::now() + LONGEST_WAIT, Duration::from_millis(2));
    let mut behind: Vec<i32> = (0..ends.len() as i32).collect();
    while !behind.is_empty() {
        let committed = cluster
            .committed(&topics.group, &topics.intake, &behind, Stability::Any, TIMEOUT)
            .ok()?;
        let mut announced = committed.iter().map(|it| receipt::announced(it.as_ref()));
        behind.retain(|&partition| announced.next() < Some(ends[partition as usize]));
        if !behind.is_empty() {
            std::thread::sleep(pause.min(deadline.checked_duration_since(Instant::now())?));
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
    cluster.ends(&topics.ids, &[0], TIMEOUT).ok()?.pop().map(IdsOffset)
}
