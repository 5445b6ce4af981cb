//! One blocking job on a thread of its own, for an owner that must not wait.
//!
//! Invariant: if the owner has lost interest, the result is dropped on that thread.

use std::time::Duration;

use crossbeam_channel::Receiver;

use super::{Error, RDKafkaErrorCode, Result};

pub(super) struct Job<T>(Receiver<Result<T>>);

impl<T: Send + 'static> Job<T> {
    pub(super) fn spawn(name: &str, work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (done, result) = crossbeam_channel::bounded(1);
        // Without a thread the channel closes, which `wait` reports.
        let _ =
            std::thread::Builder::new().name(name.into()).spawn(move || drop(done.send(work())));
        Self(result)
    }

    /// `None` if it still runs after `timeout`.
    pub(super) fn wait(&self, timeout: Duration) -> Option<Result<T>> {
        let failed =
            || Error::new(RDKafkaErrorCode::CriticalSystemResource, "cannot start a thread");
        let received = self.0.recv_timeout(timeout);
        received.map_or_else(|error| error.is_disconnected().then(|| Err(failed())), Some)
    }

    /// Empties `job` once it has a result.
    pub(super) fn take_if_done(job: &mut Option<Self>) -> Option<Result<T>> {
        job.as_ref()?.wait(Duration::ZERO).inspect(|_| *job = None)
    }
}

impl Job<()> {
    /// For what takes long to close. If no thread can be had, it is dropped on this one.
    pub(super) fn drop_in_background(value: impl Send + 'static) -> Self {
        Self::spawn("kafka-close", move || {
            drop(value);
            Ok(())
        })
    }
}
