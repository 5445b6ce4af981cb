//! At least once: how long a worker may send deliveries without hearing that it is still the owner.
//!
//! Only a transaction is fenced. So each one that commits allows deliveries for a short time, and a
//! worker that was frozen or cut off sends no more.

use crate::clock::Steady;

/// A commit that seems slower than this has sat through a freeze, or a step of the clock.
const SLOWEST_COMMIT_MS: u64 = 5_000;

#[derive(Default)]
pub(super) struct Lease {
    until: Steady,
    last_took_ms: u64,
}

impl Lease {
    /// It runs from the seal, since the worker may have been frozen at any moment since. It is
    /// longer on a cluster that has been so slow that it would be over by the commit.
    pub(super) fn renew(&mut self, sealed_at: Steady, took_ms: u64, span_ms: u64) {
        let before = std::mem::replace(&mut self.last_took_ms, took_ms.min(SLOWEST_COMMIT_MS));
        self.until = sealed_at + span_ms.max(2 * before);
    }

    pub(super) fn holds(&self, now: Steady) -> bool {
        now < self.until
    }

    /// Early enough for a message that has just joined its queue.
    pub(super) fn renew_at(&self, span_ms: u64) -> Steady {
        self.until.earlier_by(span_ms / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::at;

    #[test]
    fn one_slow_commit_gains_nothing_and_two_gain_ten_seconds_at_most() {
        let mut lease = Lease::default();
        let ends = [60_000, 3_000, 10, 10].map(|took_ms| {
            lease.renew(at(0).steady, took_ms, 2_000);
            lease.until.since(at(0).steady)
        });
        assert_eq!(ends, [2_000, 10_000, 6_000, 2_000]);
    }
}
