//! How other threads reach a worker, and how it hands them work.
//!
//! Invariant: the channels have no limit of their own, and are bounded all the same: each event
//! answers a piece of work, and a worker has only so much of each kind in hand.

use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use kdelay_engine::{TopicMetadata, Query, Reply, ShardId};
use kdelay_protocol::EventKind;
use kdelay_slotlog::IntakeOffset;

use super::janitor::Audit;
use super::restore::RestoreResult;
use crate::client::Wake;
use crate::commit::Finished;

pub(crate) enum Event {
    Stop,
    Ask(Query, Sender<Response>),
    Finished(Finished),
    Restored {
        partition: i32,
        attempt: u64,
        result: Box<RestoreResult>,
    },
    Payloads(ShardId, Result<Vec<Bytes>, String>),
    /// Why the shard's files cannot be written, or `None` once they can again.
    DiskFailure(ShardId, Option<String>),
    Checkpointed(ShardId, bool),
    Sampled(Vec<Option<IntakeOffset>>),
    GroupBarrierResult(super::catch_up::Answer),
    Described(Vec<Option<TopicMetadata>>),
    Audited(Box<Audit>),
}

pub(crate) enum Response {
    Busy,
    /// These partitions will reply.
    Accepted(Vec<i32>),
    Reply(i32, Reply),
    /// The partition holds the message, and its outcome will come on this channel.
    Watching(i32, Receiver<EventKind>),
}

#[derive(Clone)]
pub(crate) struct Mailbox {
    pub(super) events: Sender<Event>,
    pub(super) thread: Thread,
}

impl Mailbox {
    /// Does nothing once the worker has stopped.
    pub(crate) fn post(&self, event: Event) {
        let _ = self.events.send(event);
        self.thread.unpark();
    }

    /// Starts a thread that does one blocking piece of work after another, and posts each result.
    pub(super) fn helper<Work: Send + 'static>(
        &self,
        name: &str,
        mut work: impl FnMut(Work) -> Event + Send + 'static,
    ) -> Helper<Work> {
        let (queue, incoming) = crossbeam_channel::unbounded();
        let mailbox = self.clone();
        let run = move || incoming.into_iter().for_each(|next| mailbox.post(work(next)));
        Helper { queue, thread: spawn_thread(name, run) }
    }
}

/// Its thread ends when this is dropped and the work in hand is done.
pub(super) struct Helper<Work> {
    queue: Sender<Work>,
    thread: JoinHandle<()>,
}

impl<Work> Helper<Work> {
    pub(super) fn give(&self, work: Work) {
        self.queue.send(work).unwrap_or_else(|_| panic!("a helper thread has died"));
    }

    pub(super) fn finish(self) {
        drop(self.queue);
        let _ = self.thread.join();
    }
}

/// The thread logs within the caller's span.
pub(crate) fn spawn_thread(name: &str, run: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let span = tracing::Span::current();
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(move || span.in_scope(run));
    spawned.expect("the system allows another thread")
}

/// Wakes the calling thread from `park`.
pub(super) fn waker() -> Wake {
    let thread = thread::current();
    Arc::new(move || thread.unpark())
}
