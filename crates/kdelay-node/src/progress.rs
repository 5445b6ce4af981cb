//! How far a long read of the state log has come, and how long the rest will take.

use std::fmt;
use std::time::{Duration, Instant};

/// A shorter time says too little about the pace, and is not worth an operator's attention.
const SHOWN_AFTER: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// The share of the offsets that has been read, from 0 to 1.
    pub ratio: f64,
    /// At the pace so far. `None` while the read gains no ground.
    pub left: Option<Duration>,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}% of the state log read", (self.ratio * 100.0).floor())?;
        match self.left.map(|left| left.as_secs() + 1) {
            Some(seconds @ ..120) => write!(f, ", about {seconds} s left"),
            Some(seconds) => write!(f, ", about {} min left", seconds / 60),
            None => Ok(()),
        }
    }
}

pub(crate) struct ProgressMeter {
    /// The most offsets that were ever left, and when that was.
    most_left: u64,
    since: Instant,
    shown_from: Instant,
    log_at: Instant,
}

impl ProgressMeter {
    pub(crate) fn new(now: Instant) -> Self {
        Self { most_left: 0, since: now, shown_from: now + SHOWN_AFTER, log_at: now + LOG_EVERY }
    }

    /// `None` at first. Now and then it logs the result, after `what`.
    pub(crate) fn update(&mut self, what: &str, left: u64, now: Instant) -> Option<Progress> {
        if left > self.most_left {
            (self.most_left, self.since) = (left, now);
        }
        let read = (self.most_left - left) as f64;
        let seconds = (now - self.since).as_secs_f64() * left as f64 / read;
        let left = Duration::try_from_secs_f64(seconds).ok();
        let progress = Progress { ratio: read / self.most_left.max(1) as f64, left };
        if now >= self.log_at {
            self.log_at = now + LOG_EVERY;
            tracing::info!("{what}: {progress}");
        }
        (now >= self.shown_from).then_some(progress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::at;

    #[test]
    fn the_time_left_follows_the_pace_so_far() {
        let mut meter = ProgressMeter::new(at(0));
        let mut shown = |left, second| meter.update("", left, at(second)).map(|it| it.to_string());
        assert_eq!(shown(1_000, 0), None);
        assert_eq!(shown(1_000, 2).unwrap(), "0% of the state log read");
        assert_eq!(shown(990, 10).unwrap(), "1% of the state log read, about 16 min left");
        assert_eq!(shown(250, 30).unwrap(), "75% of the state log read, about 11 s left");
    }
}
