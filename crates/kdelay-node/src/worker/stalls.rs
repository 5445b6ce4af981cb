//! Finds work that stands still for no stated reason: unread records, or a due message.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kdelay_engine::{Engine, ShardStatus};
use kdelay_slotlog::IdsOffset;

use super::housekeeping::Housekeeping;
use super::watchdog::{StallAction, Watchdog};
use crate::context::IntakeContext;
use crate::host::Host;

pub(super) struct Stall {
    pub action: StallAction,
    /// The partition whose restore might cure it.
    pub partition: Option<i32>,
    pub what: String,
}

/// How far a worker has read, and how far it could have.
pub(super) struct ReadProgress<'a, H> {
    pub shards: &'a [ShardStatus],
    pub ids_position: Option<IdsOffset>,
    pub ends: &'a Housekeeping<H>,
    pub disk_is_behind: bool,
}

/// Where a reader has stood with records ahead of it, and since when.
#[derive(Default)]
struct Standstill(Option<(u64, Instant)>);

impl Standstill {
    /// `position` is `None` while there is a reason not to read.
    fn review(&mut self, position: Option<u64>, end: u64, now: Instant) -> Duration {
        let behind = position.filter(|&position| position < end);
        if self.0.map(|(at, _)| at) != behind {
            self.0 = behind.map(|at| (at, now));
        }
        self.0.map_or(Duration::ZERO, |(_, since)| now - since)
    }
}

#[derive(Default)]
pub(super) struct StallFinder {
    intake: BTreeMap<i32, Standstill>,
    ids: Standstill,
}

impl StallFinder {
    pub(super) fn forget(&mut self, partition: i32) {
        self.intake.remove(&partition);
    }

    /// The worst first.
    pub(super) fn find<H: Host>(
        &mut self,
        intake: &IntakeContext<H>,
        engine: &Engine,
        read: &ReadProgress<'_, H>,
        watchdog: &Watchdog,
        now: Instant,
    ) -> Vec<Stall> {
        let mut stalls = Vec::new();
        let mut add = |action, partition, what| stalls.push(Stall { action, partition, what });
        for &ShardStatus { partition, intake_paused, intake_position, .. } in read.shards {
            // A paused shard still peeks, and named messages everywhere wait for that.
            let peeked =
                engine.intake_wanted(partition).filter(|_| engine.intake_room(partition) > 0);
            let position = if intake_paused.is_some() { peeked } else { Some(intake_position) };
            let position = position.map(|offset| offset.0);
            let end = read.ends.intake_offsets()[&partition].stable_end.0;
            let stood = self.intake.entry(partition).or_default().review(position, end, now);
            let Some(action) = watchdog.judge(stood, now) else { continue };
            let what = format!("partition {partition} has had unread requests for {stood:.0?}");
            if read.disk_is_behind {
                add(StallAction::Report, None, what + ", since the data directory is too slow");
            } else {
                add(action, Some(partition), what);
            }
        }
        let stood = self.ids.review(read.ids_position.map(|it| it.0), read.ends.ids_end().0, now);
        if let Some(action) = watchdog.judge(stood, now) {
            let ids = &intake.topics.ids;
            add(action, None, format!("{ids} has had unread records for {stood:.0?}"));
        }
        if let Some((partition, target, stood)) = engine.longest_stalled()
            && let Some(action) = watchdog.judge_target(stood, now)
        {
            let what = format!("a due message for {target} has not left for {stood:.0?}");
            add(action, Some(partition), format!("in partition {partition}, {what}"));
        }
        if !read.shards.is_empty()
            && intake.node.clock().is_some_and(|clock| clock.has_unchecked_step(now))
            && watchdog.judge(Duration::MAX, now).is_some()
        {
            let what = format!(
                "this machine's clock has stepped, and the brokers do not tell their time; set \
                 message.timestamp.type=LogAppendTime on {}",
                intake.topics.state
            );
            add(StallAction::Report, None, what);
        }
        stalls.sort_by_key(|it| (std::cmp::Reverse(it.action), it.partition));
        stalls
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at;

    #[test]
    fn a_reader_stands_still_only_while_it_is_behind_and_does_not_move() {
        let mut reader = Standstill::default();
        let steps =
            [(Some(9), 0), (Some(9), 5), (Some(3), 6), (Some(3), 8), (Some(4), 9), (None, 20)];
        let stood =
            steps.map(|(position, second)| reader.review(position, 9, at(second)).as_secs());
        assert_eq!(stood, [0, 0, 0, 2, 0, 0]);
    }
}
