//! Tells a member that fenced itself from one that another process has fenced.
//!
//! The broker gives a static member a new id at each join without one, and fences the old id. So a
//! request that the client had given up on, and that arrives after its successor, fences the member
//! just as a second process with its instance id would.
//!
//! Invariant: two such processes cannot fence each other for ever.

use std::time::{Duration, Instant};

use crate::client::traffic::{Api, Traffic};

/// How long a request that was given up on may still arrive.
const LATE_ARRIVAL: Duration = Duration::from_secs(60);
const MOST_IN_A_ROW: u32 = 3;

#[derive(Default)]
pub(super) struct SelfFenceCheck {
    lost_touch_at: Option<Instant>,
    in_a_row: u32,
}

impl SelfFenceCheck {
    pub(super) fn observe(&mut self, traffic: &Traffic) {
        let lost = [Api::JoinGroup, Api::SyncGroup, Api::Heartbeat].map(|api| traffic.lost(api));
        lost.into_iter().flatten().for_each(|at| self.lost_touch(at));
    }

    pub(super) fn lost_touch(&mut self, at: Instant) {
        self.lost_touch_at = self.lost_touch_at.max(Some(at));
    }

    /// The member has kept its place for a while, which it could not if another process had its id.
    pub(super) fn settled(&mut self) {
        self.in_a_row = 0;
    }

    /// Counts a fence, and says whether the member's own request may have caused it.
    pub(super) fn may_be_own(&mut self, now: Instant) -> bool {
        self.in_a_row = self.in_a_row.saturating_add(1);
        self.in_a_row <= MOST_IN_A_ROW
            && self.lost_touch_at.is_some_and(|at| now < at + LATE_ARRIVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_counts_as_its_own_only_soon_after_a_lost_request_and_only_a_few_times() {
        let (now, mut check) = (Instant::now(), SelfFenceCheck::default());
        assert!(!SelfFenceCheck::default().may_be_own(now));
        check.lost_touch(now);
        assert_eq!([(); 4].map(|()| check.may_be_own(now)), [true, true, true, false]);
        check.settled();
        assert!(check.may_be_own(now + LATE_ARRIVAL / 2));
        assert!(!check.may_be_own(now + LATE_ARRIVAL));
    }
}
