//! How a worker hands out work that waits on Kafka or the disk, and hears that it is done.
//!
//! Invariant: the channels have no limit of their own, and are bounded all the same: a worker has
//! only so many requests of each kind outstanding, and each gets one response.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::{Notify, mpsc};

use crate::broker::Wake;
use crate::context::IntakeContext;
use crate::host::Host;

/// Wakes one task. A wake-up that comes before the wait is not lost.
#[derive(Clone, Default)]
pub(crate) struct Signal(Arc<Notify>);

impl Signal {
    pub(crate) fn notify(&self) {
        self.0.notify_one();
    }

    pub(crate) fn to_wake(&self) -> Wake {
        let signal = self.clone();
        Arc::new(move || signal.notify())
    }

    pub(crate) async fn wait(&self, host: &impl Host, limit: Duration) {
        host.timeout(limit, self.0.notified()).await;
    }

    /// A channel to the task that this wakes.
    pub(crate) fn channel<T>(&self) -> (Mailbox<T>, Receiver<T>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (Mailbox { sender, signal: self.clone() }, receiver)
    }
}

pub(crate) struct Mailbox<T> {
    sender: Sender<T>,
    signal: Signal,
}

impl<T> Mailbox<T> {
    /// Does nothing once the receiver has gone.
    pub(crate) fn post(&self, item: T) {
        let _ = self.sender.send(item);
        self.signal.notify();
    }

    pub(crate) fn signal(&self) -> &Signal {
        &self.signal
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), signal: self.signal.clone() }
    }
}

/// A task that serves one request after another. It ends when this is dropped.
pub(crate) struct Task<Request, Response> {
    requests: mpsc::UnboundedSender<Request>,
    responses: Receiver<Response>,
}

impl<Request: Send + 'static, Response: Send + 'static> Task<Request, Response> {
    pub(crate) fn spawn<H: Host>(
        intake: &Arc<IntakeContext<H>>,
        name: &'static str,
        signal: &Signal,
        mut serve: impl AsyncFnMut(&IntakeContext<H>, Request) -> Response + Send + 'static,
    ) -> Self {
        let (requests, mut incoming) = mpsc::unbounded_channel();
        let (mailbox, responses) = signal.channel();
        intake.spawn(name, async move |intake| {
            while let Some(request) = incoming.recv().await {
                mailbox.post(serve(&intake, request).await);
            }
        });
        Self { requests, responses }
    }

    pub(crate) fn send(&self, request: Request) {
        self.requests.send(request).unwrap_or_else(|_| panic!("a worker's task has died"));
    }

    pub(crate) fn poll(&self) -> Option<Response> {
        self.responses.try_recv().ok()
    }
}
