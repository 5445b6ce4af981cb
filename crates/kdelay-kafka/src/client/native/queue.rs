//! librdkafka's queues and the events on them.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::ffi::{Owned, millis};
use super::sys::*;
use crate::client::Wake;

pub(super) struct Queue {
    pub(super) raw: Owned<rd_kafka_queue_t, Client>,
    /// In an `Arc` of its own, to give librdkafka a thin pointer that stays put.
    wake: Option<Arc<Wake>>,
}

pub(super) type QueueEvent<'a> = Owned<rd_kafka_event_t, &'a Queue>;

impl Queue {
    pub(super) fn new(client: &Client) -> Self {
        // SAFETY: a new queue of a live client.
        let raw = unsafe { Owned::allocated(rd_kafka_queue_new(client.ptr()), client.clone()) };
        Self { raw, wake: None }
    }

    /// The queue of group events. `None` for a client without a group.
    pub(super) fn of_group(client: &Client) -> Option<Self> {
        // SAFETY: a new reference to a live client's queue.
        let raw = unsafe { Owned::new(rd_kafka_queue_get_consumer(client.ptr()), client.clone()) };
        Some(Self { raw: raw?, wake: None })
    }

    /// Calls `wake` whenever the queue turns non-empty.
    pub(super) fn waking(mut self, wake: Wake) -> Self {
        let wake = Arc::new(wake);
        let opaque = Arc::as_ptr(&wake).cast_mut().cast();
        // SAFETY: `drop` removes the callback before `wake` is freed.
        unsafe { rd_kafka_queue_cb_event_enable(self.raw.ptr(), Some(on_non_empty), opaque) };
        self.wake = Some(wake);
        self
    }

    pub(super) fn next_event(&self, timeout: Duration) -> Option<QueueEvent<'_>> {
        // SAFETY: the queue is live, and the event is ours to free.
        unsafe { Owned::new(rd_kafka_queue_poll(self.raw.ptr(), millis(timeout)), self) }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.wake.is_some() {
            // SAFETY: this takes the lock under which the callback runs, so none is running after.
            unsafe { rd_kafka_queue_cb_event_enable(self.raw.ptr(), None, ptr::null_mut()) }
        }
    }
}

unsafe extern "C" fn on_non_empty(_: *mut rd_kafka_t, wake: *mut c_void) {
    // SAFETY: `waking` passed a `Wake` that outlives the callback.
    unsafe { (*wake.cast::<Wake>())() }
}
