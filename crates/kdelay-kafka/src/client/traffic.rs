//! When a client last sent, was answered or was throttled: the evidence that it is alive.
//!
//! Invariant: it only observes, and takes no lock that librdkafka's threads could wait long for.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The requests that are looked up, by API key.
#[derive(Clone, Copy)]
pub(super) enum Api {
    Produce = 0,
    Fetch = 1,
    Metadata = 3,
    OffsetFetch = 9,
    JoinGroup = 11,
    Heartbeat = 12,
    SyncGroup = 14,
    ConsumerGroupHeartbeat = 68,
}

const API_KEYS: usize = Api::ConsumerGroupHeartbeat as usize + 1;

/// Microseconds since the client was made, or 0 for never.
#[derive(Default)]
pub(super) struct Times {
    pub(super) sent: AtomicU64,
    pub(super) answered: AtomicU64,
    pub(super) lost: AtomicU64,
}

pub(crate) struct Traffic {
    made: Instant,
    by_key: [Times; API_KEYS],
    throttled: Mutex<Option<Instant>>,
}

impl Default for Traffic {
    fn default() -> Self {
        let by_key = std::array::from_fn(|_| Times::default());
        Self { made: Instant::now(), by_key, throttled: Mutex::new(None) }
    }
}

impl Traffic {
    pub(super) fn sent(&self, api: Api) -> Option<Instant> {
        self.read(&self.by_key[api as usize].sent)
    }

    /// A response with an error code counts too.
    pub(super) fn answered(&self, api: Api) -> Option<Instant> {
        self.read(&self.by_key[api as usize].answered)
    }

    /// When such a request last timed out or lost its connection. It may still reach the broker.
    pub(super) fn lost(&self, api: Api) -> Option<Instant> {
        self.read(&self.by_key[api as usize].lost)
    }

    pub(super) fn awaits(&self, api: Api) -> bool {
        self.sent(api) > self.answered(api).max(self.lost(api))
    }

    /// A live client gets metadata at least every 15 seconds, even when it is idle.
    pub(super) fn silent_since(&self) -> Instant {
        let heard = [Api::Metadata, Api::Produce].map(|api| self.answered(api));
        heard.into_iter().chain([self.throttled_until()]).flatten().max().unwrap_or(self.made)
    }

    /// A broker reads nothing from a client while it throttles it.
    pub(super) fn throttled_until(&self) -> Option<Instant> {
        *self.throttled.lock()
    }

    pub(super) fn note_throttle(&self, millis: i32) {
        if let Ok(millis @ 1..) = u64::try_from(millis) {
            *self.throttled.lock() = Some(Instant::now() + Duration::from_millis(millis));
        }
    }

    fn read(&self, time: &AtomicU64) -> Option<Instant> {
        let micros = time.load(Ordering::Relaxed);
        (micros > 0).then(|| self.made + Duration::from_micros(micros))
    }

    pub(super) fn note(&self, api_key: i16, time: impl FnOnce(&Times) -> &AtomicU64) {
        if let Some(times) = self.by_key.get(api_key as usize) {
            let micros = self.made.elapsed().as_micros() as u64;
            time(times).fetch_max(micros.max(1), Ordering::Relaxed);
        }
    }
}
