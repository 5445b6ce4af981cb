//! Decides when a token is renewed, and which one the clients get meanwhile.
//!
//! Invariant: a failed renewal never takes away a token that is still valid.

use std::ops::Range;
use std::time::{Duration, SystemTime};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

/// Not `Debug`: it is a secret.
pub(super) struct Token {
    pub(super) value: String,
    pub(super) expires: Option<SystemTime>,
}

impl Token {
    /// Zero once it has expired.
    fn left(&self, now: SystemTime) -> Duration {
        self.expires.map_or(Duration::MAX, |at| at.duration_since(now).unwrap_or_default())
    }
}

pub(super) struct TokenCache {
    longest_interval: Duration,
    token: Option<Token>,
    /// Why the latest fetch failed.
    failure: Option<String>,
    /// From the latest fetch to the next. A clock that steps out of it either way brings one on.
    waiting: Option<Range<SystemTime>>,
}

impl TokenCache {
    pub(super) fn new(longest_interval: Duration) -> Self {
        Self { longest_interval, token: None, failure: None, waiting: None }
    }

    pub(super) fn is_due(&self, now: SystemTime) -> bool {
        self.waiting.as_ref().is_none_or(|waiting| !waiting.contains(&now))
    }

    pub(super) fn store(&mut self, fetched: Result<Token, String>, now: SystemTime) {
        let interval = match fetched {
            Ok(token) => {
                // A connection signs in again when nine tenths of its token's life have passed.
                let interval = (token.left(now) / 2).max(SHORTEST_INTERVAL);
                (self.token, self.failure) = (Some(token), None);
                interval
            }
            Err(cause) => {
                self.failure = Some(cause);
                RETRY_INTERVAL
            }
        };
        self.waiting = Some(now..now + interval.min(self.longest_interval));
    }

    pub(super) fn current(&self, now: SystemTime) -> Option<Result<String, String>> {
        if let Some(token) = self.token.as_ref().filter(|token| !token.left(now).is_zero()) {
            return Some(Ok(token.value.clone()));
        }
        let expired = || self.token.as_ref().map(|_| "the last one has expired".to_owned());
        self.failure.clone().or_else(expired).map(Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn holding(expires: Option<u64>) -> TokenCache {
        let mut cache = TokenCache::new(Duration::from_secs(900));
        assert!(cache.is_due(at(100)) && cache.current(at(100)).is_none());
        let token = Token { value: "first".into(), expires: expires.map(at) };
        cache.store(Ok(token), at(100));
        cache
    }

    #[test]
    fn a_token_is_renewed_halfway_through_its_life_and_at_most_each_second() {
        for (expires, due) in [(Some(200), 150), (Some(101), 101), (Some(5), 101), (None, 1_000)] {
            let cache = holding(expires);
            assert_eq!((100..).find(|&second| cache.is_due(at(second))), Some(due));
        }
    }

    #[test]
    fn a_clock_that_steps_back_does_not_put_off_the_renewal() {
        assert!(holding(Some(200)).is_due(at(99)));
    }

    #[test]
    fn a_failed_renewal_is_retried_and_leaves_the_last_token_until_it_expires() {
        let mut cache = holding(Some(200));
        cache.store(Err("down".into()), at(150));
        assert!(!cache.is_due(at(152)) && cache.is_due(at(153)));
        assert_eq!(cache.current(at(199)), Some(Ok("first".into())));
        assert_eq!(cache.current(at(200)), Some(Err("down".into())));

        cache.store(Ok(Token { value: "second".into(), expires: Some(at(300)) }), at(203));
        assert_eq!(cache.current(at(203)), Some(Ok("second".into())));
        assert_eq!(cache.current(at(300)), Some(Err("the last one has expired".into())));
    }
}
