//! The time that the engine is told: a little ahead, by as long as a transaction takes until its
//! records can leave.
//!
//! A batch is so sealed, and its offsets sent, while its messages are still about to fall due.
//!
//! Invariant: a batch's records are held back until that time has come.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use kdelay_protocol::UnixMillis;

const LONGEST_LEAD: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Lead(Duration);

/// What the engine was told, and the instant at which the wall clock will show that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EngineTime {
    pub time: UnixMillis,
    pub comes_at: Instant,
    /// How far it is ahead of the millisecond that the wall clock showed.
    pub lead_ms: u64,
}

fn system_time(time: UnixMillis) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.0)
}

impl Lead {
    /// `now` is read after `wall`, so that the wait is never too short.
    pub(crate) fn engine_time(&self, wall: SystemTime, now: Instant) -> EngineTime {
        let time = UnixMillis::from(wall + self.0);
        let left = system_time(time).duration_since(wall).unwrap_or_default();
        EngineTime { time, comes_at: now + left, lead_ms: time.0 - UnixMillis::from(wall).0 }
    }

    /// How long until the engine's time is `time`.
    pub(crate) fn until(&self, time: UnixMillis, wall: SystemTime) -> Duration {
        system_time(time).duration_since(wall + self.0).unwrap_or_default()
    }

    /// Rises slowly and falls quickly, since too long a lead makes every transaction wait.
    pub(crate) fn follow(&mut self, ready_after: Duration) {
        let took = ready_after.min(LONGEST_LEAD);
        let weight = if took < self.0 { 8 } else { 32 };
        self.0 = (self.0 * (weight - 1) + took) / weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at;

    #[test]
    fn the_lead_is_capped_and_the_engines_time_has_come_at_its_instant() {
        let mut lead = Lead::default();
        (0..500).for_each(|_| lead.follow(Duration::from_secs(1)));
        let wall = UNIX_EPOCH + Duration::from_micros(1_000_400);
        let EngineTime { time, comes_at, lead_ms } = lead.engine_time(wall, at(0));
        assert_eq!((time.0, lead_ms, comes_at - at(0)), (1_010, 10, Duration::from_micros(9_600)));
    }
}
