//! One blocking job on a thread of its own, for an owner that must not wait.
//!
//! Invariant: if the owner has lost interest, the result is dropped on that thread.

use std::time::Duration;

use crossbeam_channel::Receiver;

use super::{Error, RDKafkaErrorCode, Result};

pub(super) struct Task<T>(Receiver<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub(super) fn spawn(name: &str, job: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (done, result) = crossbeam_channel::bounded(1);
        // Without a thread the channel closes, which `wait` reports.
        let _ = std::thread::Builder::new().name(name.into()).spawn(move || drop(done.send(job())));
        Self(result)
    }

    /// `None` if it still runs after `timeout`.
    pub(super) fn wait(&self, timeout: Duration) -> Option<Result<T>> {
        let failed =
            || Error::new(RDKafkaErrorCode::CriticalSystemResource, "cannot start a thread");
        let received = self.0.recv_timeout(timeout);
        received.map_or_else(|error| error.is_disconnected().then(|| Err(failed())), Some)
    }

    /// Empties `task` once it has a result.
    pub(super) fn take_if_done(task: &mut Option<Self>) -> Option<Result<T>> {
        task.as_ref()?.wait(Duration::ZERO).inspect(|_| *task = None)
    }
}

impl Task<()> {
    /// For what takes long to close. If no thread can be had, it is dropped on this one.
    pub(super) fn drop_in_background(value: impl Send + 'static) -> Self {
        Self::spawn("kafka-close", move || {
            drop(value);
            Ok(())
        })
    }
}
