//! When the wheel and the queue ask to be woken, and what they then deliver.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use kdelay_wheel::{DelayQueue, Progress, Wheel};

const NOW: u64 = 1_798_761_600_000;
const TEN_YEARS: u64 = 3653 * 24 * 60 * 60 * 1000;

/// Sleeps as told until the wheel is empty, and returns how often it woke.
fn wake_ups(mut wheel: Wheel<()>) -> usize {
    let (mut now, mut count) = (NOW, 0);
    while let Some(wake) = wheel.next_wake() {
        now = now.max(wake);
        wheel.advance(now, usize::MAX, |deadline, ()| assert_eq!(deadline, now));
        count += 1;
        assert!(count < 1000, "the wheel keeps waking");
    }
    assert!(wheel.is_empty());
    count
}

#[test]
fn an_empty_wheel_never_wakes() {
    assert_eq!(wake_ups(Wheel::new(NOW)), 0);
}

#[test]
fn scattered_timers_wake_the_wheel_once_each() {
    let mut wheel = Wheel::new(NOW);
    for delay in [0, 63, 64, 4096, 1 << 31, 1 << 32, TEN_YEARS, u64::MAX - NOW] {
        wheel.insert(NOW + delay, ());
    }
    assert_eq!(wake_ups(wheel), 8);
}

#[test]
fn a_crowd_ten_years_away_wakes_the_wheel_at_most_once_a_level() {
    let mut wheel = Wheel::new(NOW);
    for _ in 0..10_000 {
        wheel.insert(NOW + TEN_YEARS, ());
    }
    assert!((2..=7).contains(&wake_ups(wheel)));
}

#[test]
fn a_wheel_whose_timers_were_all_cancelled_never_wakes() {
    let mut wheel = Wheel::new(NOW);
    let keys: Vec<_> = (0..5000).map(|n| wheel.insert(NOW + n * n * n, ())).collect();
    for key in keys {
        wheel.cancel(key);
    }
    assert_eq!(wake_ups(wheel), 0);
}

#[test]
fn a_panic_in_the_callback_costs_no_other_timer() {
    let mut wheel = Wheel::new(0);
    for deadline in 0..600 {
        wheel.insert(deadline, ());
    }
    let mut fired = Vec::new();
    for _ in 0..600 {
        let mut fail = |deadline, ()| {
            fired.push(deadline);
            std::panic::resume_unwind(Box::new(()))
        };
        assert!(catch_unwind(AssertUnwindSafe(|| wheel.advance(600, 1000, &mut fail))).is_err());
    }
    assert!(fired.into_iter().eq(0..600));
    wheel.advance(600, 1000, |_, ()| unreachable!());
    assert_eq!(wheel.next_wake(), None);
}

#[test]
fn the_queue_rounds_so_that_nothing_is_early() {
    let start = Instant::now();
    let at = |nanos| start + Duration::from_nanos(nanos);
    let mut queue = DelayQueue::starting_at(start);
    queue.insert_at(at(1_000_000), "on the tick");
    queue.insert_at(at(1_000_001), "just after");
    let mut due = |nanos| {
        let mut values = Vec::new();
        assert_eq!(queue.advance(at(nanos), 10, |value| values.push(value)), Progress::CaughtUp);
        values
    };
    assert!(due(999_999).is_empty());
    assert_eq!(due(1_000_000), ["on the tick"]);
    assert!(due(1_999_999).is_empty());
    assert_eq!(due(2_000_000), ["just after"]);
}

#[test]
fn the_queue_delivers_nothing_before_its_origin() {
    let before = Instant::now();
    let origin = before + Duration::from_secs(1);
    let mut queue = DelayQueue::starting_at(origin);
    queue.insert_at(origin, ());
    queue.advance(before, 10, |()| panic!("early"));
    assert_eq!(queue.next_wake(), Some(origin));
}

#[test]
fn the_queue_holds_the_longest_delay() {
    let mut queue = DelayQueue::new();
    let key = queue.insert(Duration::MAX, 7);
    let wake = queue.next_wake().unwrap();
    queue.advance(wake, 10, |_| panic!("early"));
    assert!(queue.next_wake().unwrap() > wake);
    assert_eq!(queue.cancel(key), Some(7));
}
