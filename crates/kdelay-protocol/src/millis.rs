//! The one representation of an instant.
//!
//! Invariant: arithmetic saturates, since timestamps come from producers and may be anything.

use std::fmt;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Wall-clock milliseconds since 1970. May step backwards.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct UnixMillis(pub u64);

impl UnixMillis {
    /// The latest due time, in the last days of the year 9999.
    pub const MAX_DUE: Self = Self(253_402_207_200_000);

    /// This instant plus `span`. A part of a millisecond rounds up, so that nothing is early.
    #[must_use]
    pub fn saturating_add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(ceil_millis(span)))
    }

    /// This instant less `span`, or 1970. The result rounds up.
    #[must_use]
    pub fn saturating_sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// The time from `earlier` to this instant, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Such as `2026-03-01T09:00:00.250Z`, always of that width. Stops at [`Self::MAX_DUE`].
    pub fn to_rfc3339(self) -> String {
        format!("{:.3}", self.to_timestamp())
    }

    pub(crate) fn clamped(self) -> Self {
        self.min(Self::MAX_DUE)
    }

    pub(crate) fn to_timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.clamped().0 as i64).unwrap_or(Timestamp::MAX)
    }

    /// Rounds up, and clamps to the range of due times.
    pub(crate) fn from_timestamp(timestamp: Timestamp) -> Self {
        let since_1970 = Duration::try_from(timestamp.as_duration()).unwrap_or_default();
        Self(ceil_millis(since_1970)).clamped()
    }
}

/// Rounds down, as a reading of the clock must.
impl From<SystemTime> for UnixMillis {
    fn from(time: SystemTime) -> Self {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since_1970.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl fmt::Display for UnixMillis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(crate) fn ceil_millis(span: Duration) -> u64 {
    let part = span.subsec_nanos().div_ceil(1_000_000);
    span.as_secs().saturating_mul(1000).saturating_add(part.into())
}
