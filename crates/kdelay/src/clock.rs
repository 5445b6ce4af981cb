//! The process's wall clock: the system's, and ahead of it once `kdelay advance` has been used.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use kdelay_protocol::UnixMillis;

static AHEAD_MS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn system_time() -> SystemTime {
    SystemTime::now() + ahead()
}

pub(crate) fn now() -> UnixMillis {
    system_time().into()
}

pub(crate) fn ahead() -> Duration {
    Duration::from_millis(AHEAD_MS.load(Ordering::SeqCst))
}

/// By whole milliseconds.
pub(crate) fn advance(span: Duration) {
    AHEAD_MS.fetch_add(span.as_millis() as u64, Ordering::SeqCst);
}
