//! A client that several threads call, and that is replaced when it stops working.
//!
//! Invariant: a call ends on the client that it began on, and says nothing about a later one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::native::Client;
use super::settings::ClientSettings;
use super::stall::{STALL_LIMIT, StallDetector};
use super::{Connection, RDKafkaErrorCode, Result, log};

/// Twice the longest that a live client goes without metadata.
const DEAD_AFTER: Duration = Duration::from_secs(30);

/// A client, with whatever must be replaced along with it.
pub(super) trait Replaceable {
    fn client(&self) -> &Client;

    /// Why it is of no more use, if it knows.
    fn failure(&self) -> Option<String> {
        None
    }

    /// It has been replaced.
    fn retire(&self) {}
}

type Make<T> = Box<dyn Fn(&ClientSettings) -> Result<T> + Send + Sync>;

pub(super) struct Supervised<T> {
    connection: Connection,
    make: Make<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    current: Arc<T>,
    detector: StallDetector,
}

impl<T: Replaceable> Supervised<T> {
    pub(super) fn new(
        name: &'static str,
        connection: &Connection,
        make: impl Fn(&ClientSettings) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let current = Arc::new(make(&connection.settings)?);
        let state = Mutex::new(State { current, detector: StallDetector::new(name) });
        Ok(Self { connection: connection.clone(), make: Box::new(make), state })
    }

    /// The client to use now, which is a new one if the last has stopped working.
    pub(super) fn current(&self) -> Arc<T> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let Some(cause) = self.cause_to_replace(&state, now) else { return state.current.clone() };
        state.detector.replacing(cause, now);
        let old = (self.make)(&self.connection.settings)
            .map(|new| std::mem::replace(&mut state.current, Arc::new(new)));
        let current = state.current.clone();
        // The old one takes a while to close.
        drop(state);
        log::failure(old.map(|old| old.retire()));
        current
    }

    fn cause_to_replace(&self, state: &State<T>, now: Instant) -> Option<String> {
        let State { current, detector } = state;
        // So the first call after a quiet spell need not fail for it to be noticed.
        let died_idle = || {
            let silence = now - current.client().traffic().silent_since();
            (silence >= DEAD_AFTER && !detector.is_stalled())
                .then(|| format!("it has heard from no broker for {} s", silence.as_secs()))
        };
        let known = current.failure().or_else(died_idle).filter(|_| detector.may_replace(now));
        known.or_else(|| detector.stuck(STALL_LIMIT, || self.connection.reachable()))
    }

    /// As `current`, for a client that can tell since when it has made no progress.
    pub(super) fn checked(&self, stalled_since: impl FnOnce(&T) -> Option<Instant>) -> Arc<T> {
        let mut state = self.state.lock();
        let since = stalled_since(&state.current);
        state.detector.set_stall(since, Instant::now());
        drop(state);
        self.current()
    }

    /// Makes one call, and takes a refusal as a sign of life.
    pub(super) fn call<R>(&self, call: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        let (current, began) = (self.current(), Instant::now());
        let result = call(&current);
        let stalled = result.as_ref().is_err_and(|error| {
            error.is_retriable() && error.code != RDKafkaErrorCode::UnstableOffsetCommit
        });
        let (mut state, now) = (self.state.lock(), Instant::now());
        match Arc::ptr_eq(&state.current, &current) {
            true if stalled => state.detector.stalled(began..now),
            true => state.detector.progress(now),
            false => {}
        }
        result
    }
}
