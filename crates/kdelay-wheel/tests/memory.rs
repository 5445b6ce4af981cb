//! Counts the bytes that the wheel allocates and frees.

use allocation_counter::measure;
use kdelay_wheel::Wheel;

const MILLION: u64 = 1_000_000;
const HOUR: u64 = 3_600_000;
/// The surviving timer's page of values, the page being filled, and the list of pages.
const AT_REST: i64 = (64 + 64 + 32) << 10;

fn burst(wheel: &mut Wheel<u64>, width: u64) {
    let mut rng = fastrand::Rng::with_seed(width);
    for value in 0..MILLION {
        wheel.insert(HOUR + rng.u64(..width), value);
    }
}

#[test]
fn a_burst_is_compact_and_its_memory_is_given_back() {
    for width in [1, 1000, HOUR] {
        let mut wheel = Wheel::new(0);
        wheel.insert(u64::MAX, 0);
        let usage = measure(|| {
            burst(&mut wheel, width);
            wheel.advance(2 * HOUR, usize::MAX, |_, _| {});
        });
        assert_eq!(wheel.len(), 1);
        assert!(usage.bytes_max < 36 * MILLION, "{usage:?}");
        assert!(usage.bytes_current < AT_REST, "{usage:?}");
    }
}

#[test]
fn no_step_allocates_or_frees_much() {
    let mut wheel = Wheel::new(0);
    for value in 0..MILLION {
        let usage = measure(|| _ = wheel.insert(HOUR, value));
        assert!(usage.bytes_total < 128 << 10, "{usage:?}");
    }
    while !wheel.is_empty() {
        let usage = measure(|| _ = wheel.advance(HOUR, 1000, |_, _| {}));
        assert!(usage.bytes_total < 128 << 10 && usage.bytes_current > -(256 << 10), "{usage:?}");
    }
}

#[test]
fn timers_that_are_always_cancelled_do_not_pile_up() {
    let mut wheel = Wheel::new(0);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut keys: Vec<_> = (0..1000).map(|value| wheel.insert(HOUR, value)).collect();
    let usage = measure(|| {
        for value in 0..MILLION {
            let key = &mut keys[rng.usize(..1000)];
            assert!(wheel.cancel(*key).is_some());
            *key = wheel.insert(HOUR + rng.u64(..HOUR), value);
        }
    });
    assert!(usage.bytes_max < 256 << 10, "{usage:?}");
}
