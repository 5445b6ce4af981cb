//! Bounds the work of a step.

use crate::bucket::CHUNK;
use crate::work::WORK;
use crate::{Progress, Wheel};

#[track_caller]
fn within<R>(limit: usize, operation: impl FnOnce() -> R) -> R {
    WORK.set(0);
    let result = operation();
    assert!(WORK.get() <= limit, "{} units of work, where {limit} are allowed", WORK.get());
    result
}

const MILLION: u64 = 1_000_000;
const BUDGET: usize = 1000;
/// An expiry looks its key up twice, and a step may overshoot by a chunk looked up and reinserted.
const STEP_LIMIT: usize = 2 * BUDGET + 2 * CHUNK;
/// The first tick of a slot at every level up to 5.
const START: u64 = 1 << 30;

fn million_in_one_slot(width: u64) -> Wheel<u64> {
    let mut wheel = Wheel::new(0);
    let mut rng = fastrand::Rng::with_seed(width);
    for value in 0..MILLION {
        within(1, || wheel.insert(START + rng.u64(..width), value));
    }
    wheel
}

#[test]
fn a_million_overdue_timers_in_one_slot_expire_in_bounded_steps() {
    for width in [1, 64, 1 << 18, 1 << 30] {
        let mut wheel = million_in_one_slot(width);
        let (mut fired, mut latest, mut steps) = (0, 0, 0);
        let mut check = |deadline, _| {
            assert!(deadline >= latest);
            (fired, latest) = (fired + 1, deadline);
        };
        while within(STEP_LIMIT, || wheel.advance(u64::MAX, BUDGET, &mut check)) == Progress::More {
            steps += 1;
        }
        assert_eq!(fired, MILLION);
        assert!(steps <= 6 * MILLION as usize / BUDGET, "five moves and an expiry each: {steps}");
    }
}

#[test]
fn a_crowded_slot_is_split_early_enough_at_one_step_a_tick() {
    for width in [1, 64, 4096, 1 << 18] {
        let mut wheel = million_in_one_slot(width);
        let (mut now, mut first) = (0, None);
        while first.is_none() {
            now = wheel.next_wake().unwrap().max(now + 1);
            within(STEP_LIMIT, || wheel.advance(now, BUDGET, |due, _| first = first.or(Some(due))));
        }
        assert_eq!(first, Some(now), "the first deadline of {width} ticks was late");
    }
}

#[test]
fn cancelling_a_million_timers_takes_bounded_work_each_and_little_in_all() {
    let mut wheel = Wheel::new(0);
    let mut keys: Vec<_> = (0..MILLION).map(|value| wheel.insert(START + value, value)).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    let mut total = 0;
    for key in keys {
        assert!(within(4 * CHUNK, || wheel.cancel(key)).is_some());
        total += WORK.get();
    }
    assert!(total < 5 * MILLION as usize, "{total}");
    assert_eq!(wheel.next_wake(), None);
}
