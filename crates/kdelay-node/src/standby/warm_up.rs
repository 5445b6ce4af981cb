//! Decides when a starting instance joins its group: once its copies are current, so that the
//! partitions that it takes hardly stop.
//!
//! Invariant: it holds back only while others own the partitions, and while its lag falls.

use std::time::{Duration, Instant};

use crate::context::IntakeContext;
use crate::error::ErrorKind;
use crate::host::Host;
use crate::offset_metadata::OffsetMetadata;
use crate::progress::{Progress, ProgressMeter};

const TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_STANDSTILL: Duration = Duration::from_secs(60);

/// Whether nobody has taken over some partition that this instance had.
///
/// Whether the other owners live is not asked: librdkafka's `DescribeConsumerGroups` can abort the
/// process when a broker fails it. If they do not, warming up is the work that a restore would do.
pub(super) async fn is_needed_now<H: Host>(intake: &IntakeContext<H>) -> bool {
    let partitions = Vec::from_iter(0..intake.partitions() as i32);
    match intake.group_offsets(&partitions, TIMEOUT).await {
        Ok(all) => all
            .iter()
            .filter_map(OffsetMetadata::of)
            .any(|it| it.instance == intake.settings().instance_id),
        // Joining will say what is wrong.
        Err(error) => error.kind != ErrorKind::Retriable,
    }
}

pub(super) struct WarmUp {
    meter: ProgressMeter,
    progress: Option<Progress>,
    /// Whether the latest review found out how far behind every copy is.
    lag_is_known: bool,
    least_lag: u64,
    gained_at: Instant,
}

impl WarmUp {
    pub(super) fn new(now: Instant) -> Self {
        let meter = ProgressMeter::new(now);
        Self { meter, progress: None, lag_is_known: false, least_lag: u64::MAX, gained_at: now }
    }

    pub(super) fn reviewed(&mut self, succeeded: bool, lag: u64, now: Instant) {
        self.lag_is_known = succeeded;
        if succeeded {
            self.progress = self.meter.update("warming up", lag, now);
            if lag < self.least_lag {
                (self.least_lag, self.gained_at) = (lag, now);
            }
        }
    }

    pub(super) fn progress(&self) -> Option<Progress> {
        self.progress
    }

    pub(super) fn is_over(&self, lag: u64, now: Instant) -> bool {
        (self.lag_is_known && lag == 0) || now - self.gained_at > LONGEST_STANDSTILL
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at;

    #[test]
    fn it_ends_when_the_copies_are_current_or_gain_no_ground() {
        let mut warm_up = WarmUp::new(at(0));
        assert!(!warm_up.is_over(0, at(1)));
        warm_up.reviewed(true, 900, at(1));
        warm_up.reviewed(true, 500, at(50));
        warm_up.reviewed(true, 600, at(100));
        assert!(warm_up.is_over(0, at(100)) && !warm_up.is_over(600, at(100)));
        assert!(warm_up.is_over(600, at(111)));
    }
}
