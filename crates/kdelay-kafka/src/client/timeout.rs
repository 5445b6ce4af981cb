//! Time-outs of calls to Kafka.

use std::time::{Duration, Instant};

/// librdkafka's own time-out says what it was waiting for, so it gets a moment to come first.
pub(super) const GRACE: Duration = Duration::from_millis(20);

pub(super) fn remaining(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}
