//! Decides what time it is from three clocks: the system's, a monotonic one and the brokers'.
//!
//! Each is reduced to its *origin*: the time that it showed when the monotonic clock showed zero.
//! A clock that runs steadily keeps its origin, and a step moves it. All figures are microseconds.
//!
//! Invariant: the time jumps only towards the brokers' clock, or back before that has been seen.

use std::ops::RangeInclusive;

/// A smaller change of the system's clock is followed unchecked.
const STEP: i64 = 250_000;
/// Clocks that are this close agree.
const AGREE: i64 = 1_000_000;
/// A system clock that starts further than this ahead of the brokers' is not believed.
const FAR_AHEAD: i64 = 5_000_000;

pub(super) struct Arbiter {
    believed: i64,
    system: i64,
    /// As of the latest sample, at its nearest to the believed origin.
    brokers: Option<i64>,
    /// The latest that the first sample allows, if the time was taken from its earliest.
    first_sample_end: Option<i64>,
}

impl Arbiter {
    pub(super) fn new(system: i64) -> Self {
        Self { believed: system, system, brokers: None, first_sample_end: None }
    }

    /// The origin to go by, given the system clock's present one.
    pub(super) fn origin(&mut self, system: i64) -> i64 {
        self.system = system;
        if (system - self.believed).abs() <= STEP {
            self.believed = system;
        }
        // With no third opinion the earlier is safe, since late is better than early.
        if self.brokers.is_some() { self.believed } else { self.believed.min(system) }
    }

    /// Takes a sample: the origin of a broker's clock lies within `bounds`.
    pub(super) fn observe(&mut self, bounds: RangeInclusive<i64>) {
        let nearest = |origin: i64| origin.clamp(*bounds.start(), *bounds.end());
        let distance = |origin: i64| (origin - nearest(origin)).abs();
        if distance(self.system) <= AGREE {
            self.believed = self.system;
        } else if distance(self.system) <= distance(self.believed) {
            // The other two are nearer to each other. Going ahead, the earlier of them counts.
            self.believed = self.system.min(self.believed.max(*bounds.start()));
        } else if let Some(end) = self.first_sample_end {
            // A quicker sample narrows a slow first one.
            self.believed = self.believed.max(self.system.min(end).min(*bounds.start()));
        }
        if self.brokers.is_none() && self.believed > bounds.end() + FAR_AHEAD {
            (self.believed, self.first_sample_end) = (*bounds.start(), Some(*bounds.end()));
        } else if self.distrusts_system() && distance(self.believed) <= AGREE {
            // Without the system's clock, only the brokers' corrects the monotonic one's drift.
            self.believed = nearest(self.believed);
        }
        self.brokers = Some(nearest(self.believed));
    }

    pub(super) fn distrusts_system(&self) -> bool {
        self.believed != self.system
    }

    /// How far the system's clock is ahead of the brokers', as far as is known.
    pub(super) fn skew(&self) -> i64 {
        self.system - self.brokers.unwrap_or(self.believed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    /// What is believed once the system's clock is at `system` and a broker's at `broker`.
    fn after(arbiter: &mut Arbiter, system: i64, broker: i64) -> i64 {
        arbiter.origin(system);
        arbiter.observe(broker..=broker);
        arbiter.origin(system)
    }

    fn in_step() -> Arbiter {
        let mut arbiter = Arbiter::new(0);
        assert_eq!(after(&mut arbiter, 0, 0), 0);
        arbiter
    }

    #[test]
    fn a_step_is_believed_only_when_the_brokers_agree() {
        for step in [HOUR, -HOUR] {
            let mut arbiter = in_step();
            assert_eq!(arbiter.origin(step), 0);
            assert_eq!(after(&mut arbiter, step, 0), 0);
            assert_eq!(arbiter.skew(), step);
            assert_eq!(after(&mut arbiter, step, step), step);
            assert_eq!(arbiter.skew(), 0);
        }
    }

    #[test]
    fn a_step_of_a_brokers_clock_alone_is_reported_and_not_followed() {
        for step in [HOUR, -HOUR] {
            let mut arbiter = in_step();
            assert_eq!(after(&mut arbiter, 0, step), 0);
            assert_eq!(arbiter.skew(), -step);
        }
    }

    #[test]
    fn of_two_clocks_that_differ_from_the_start_the_earlier_counts_until_they_agree() {
        assert_eq!(after(&mut Arbiter::new(-HOUR), -HOUR, 0), -HOUR);
        for fixed in [0, HOUR] {
            let mut arbiter = Arbiter::new(HOUR);
            assert_eq!(after(&mut arbiter, HOUR, 0), 0);
            assert_eq!(after(&mut arbiter, HOUR, 0), 0);
            assert_eq!(after(&mut arbiter, fixed, fixed), fixed);
        }
    }

    #[test]
    fn a_clock_that_was_behind_and_steps_ahead_is_followed_no_further_than_the_brokers() {
        let mut arbiter = Arbiter::new(-HOUR);
        assert_eq!(after(&mut arbiter, -HOUR, 0), -HOUR);
        assert_eq!(after(&mut arbiter, HOUR, 0), 0);
    }

    #[test]
    fn two_clocks_that_step_ahead_are_followed_only_if_they_are_nearer_to_each_other() {
        for (broker, believed) in [(HOUR / 6, 0), (HOUR - 10 * AGREE, HOUR - 10 * AGREE)] {
            let mut arbiter = in_step();
            assert_eq!(after(&mut arbiter, 0, broker), 0);
            assert_eq!(after(&mut arbiter, HOUR, broker), believed);
        }
    }

    #[test]
    fn a_slow_first_sample_makes_time_neither_early_nor_late_for_good() {
        let mut arbiter = Arbiter::new(HOUR);
        arbiter.observe(-3 * AGREE..=3 * AGREE);
        assert_eq!(arbiter.origin(HOUR), -3 * AGREE);
        assert_eq!(after(&mut arbiter, HOUR, 0), 0);
    }

    #[test]
    fn before_the_brokers_are_heard_time_may_go_back_but_not_leap_ahead() {
        let mut arbiter = Arbiter::new(0);
        assert_eq!([HOUR, -HOUR, 0].map(|system| arbiter.origin(system)), [0, -HOUR, 0]);
    }

    #[test]
    fn drift_is_followed_from_the_system_or_else_from_the_brokers() {
        let (mut sound, mut stepped) = (in_step(), in_step());
        for drift in (1..100).map(|nth| nth * 200_000) {
            assert_eq!(sound.origin(drift), drift);
            assert_eq!(after(&mut stepped, HOUR, drift), drift);
        }
    }
}
