//! Time in tests: waiting is always for a condition, and always has a limit.

use std::time::{Duration, Instant, SystemTime};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Long enough for anything that should take seconds, on a busy machine.
pub const PATIENCE: Duration = seconds(60);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Wall-clock milliseconds since 1970.
pub fn now_millis() -> i64 {
    now_micros() / 1000
}

pub(crate) fn now_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_micros() as i64
}

/// Waits until `holds` is true, and panics with `what` if `timeout` passes first.
#[track_caller]
pub fn eventually(timeout: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(timeout, what, || holds().then_some(()));
}

/// Like [`eventually`], for a condition that yields a value.
#[track_caller]
pub fn eventually_some<T>(timeout: Duration, what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll_until(timeout, probe) {
        Some(value) => value,
        None => panic!("waited {timeout:?} in vain for: {what}"),
    }
}

pub(crate) fn poll_until<T>(timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + timeout;
    loop {
        let value = probe();
        if value.is_some() || Instant::now() >= deadline {
            return value;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
