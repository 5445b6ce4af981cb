//! Which clock to believe, and how far ahead of it the engine runs.

mod arbiter;
mod lead;
mod trusted;

pub(crate) use self::lead::{EngineTime, Lead};
pub(crate) use self::trusted::TrustedClock;

/// This many seconds into a test.
#[cfg(test)]
#[allow(clippy::disallowed_methods)]
pub(crate) fn at(seconds: u64) -> std::time::Instant {
    use std::time::{Duration, Instant};
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    *START + Duration::from_secs(seconds)
}
