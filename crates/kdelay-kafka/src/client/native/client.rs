//! A librdkafka client, from its creation to its destruction.
//!
//! Invariant: the main queue is served by librdkafka's background thread, so it cannot grow however
//! long the owner is busy or idle.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::callbacks::{self, Context, OnReport};
use super::config::Config;
use super::ffi::{Owned, millis, text, with_errstr};
use super::oauth::{self, Handle};
use super::sys::rd_kafka_type_t::{RD_KAFKA_CONSUMER, RD_KAFKA_PRODUCER};
use super::sys::*;
use crate::client::abandoned::AbandonedClient;
use crate::client::job::Job;
use crate::client::traffic::Traffic;
use crate::client::{Error, RDKafkaErrorCode, Result, needs_restart};

/// How long a drop waits for the client's threads, which a name lookup can hold for many seconds.
const DESTROY_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Client(Arc<Instance>);

/// `None` only while it is dropped.
struct Instance(Option<Owned<rd_kafka_t, Arc<Context>>>);

// SAFETY: librdkafka's client API may be called from several threads at once.
unsafe impl<P: Sync> Sync for Owned<rd_kafka_t, P> {}

impl Client {
    pub(crate) fn admin(config: Config) -> Result<Self> {
        Self::new(RD_KAFKA_PRODUCER, config, 0, None)
    }

    pub(crate) fn consumer(config: Config) -> Result<Self> {
        Self::new(RD_KAFKA_CONSUMER, config, RD_KAFKA_EVENT_REBALANCE, None)
    }

    pub(crate) fn producer(config: Config, on_report: OnReport) -> Result<Self> {
        Self::new(RD_KAFKA_PRODUCER, config, RD_KAFKA_EVENT_DR, Some(on_report))
    }

    fn new(
        kind: rd_kafka_type_t,
        Config { native: config, tokens }: Config,
        events: c_int,
        on_report: Option<OnReport>,
    ) -> Result<Self> {
        if let Some(cause) = needs_restart() {
            return Err(Error::new(RDKafkaErrorCode::CriticalSystemResource, cause));
        }
        let context = Arc::new(Context { on_report, ..Context::default() });
        // SAFETY: the context becomes the client's parent. `rd_kafka_new` takes over the settings
        // if it succeeds, and has joined its threads if it fails.
        let client = unsafe {
            callbacks::install(config.ptr(), &context).check()?;
            rd_kafka_conf_set_events(config.ptr(), events | RD_KAFKA_EVENT_ERROR);
            rd_kafka_conf_enable_sasl_queue(config.ptr(), 1);
            let (client, message) =
                with_errstr(|errstr, size| rd_kafka_new(kind, config.ptr(), errstr, size));
            let client = Owned::new(client, context)
                .ok_or_else(|| Error::invalid(message).during("cannot set up a Kafka client"))?;
            std::mem::forget(config);
            let [main, background] = [rd_kafka_queue_get_main, rd_kafka_queue_get_background]
                .map(|get| Owned::allocated(get(client.ptr()), &client));
            rd_kafka_queue_forward(main.ptr(), background.ptr());
            drop((main, background));
            client
        };
        let instance = Arc::new(Instance(Some(client)));
        oauth::keep_signed_in(&instance, tokens)?;
        Ok(Self(instance))
    }

    fn owned(&self) -> &Owned<rd_kafka_t, Arc<Context>> {
        self.0.client()
    }

    pub(super) fn ptr(&self) -> *mut rd_kafka_t {
        self.owned().ptr()
    }

    /// The latest connection error that named its cause.
    pub(crate) fn last_error(&self) -> Option<Error> {
        self.owned().parent().last_error.lock().clone()
    }

    pub(crate) fn traffic(&self) -> &Traffic {
        &self.owned().parent().traffic
    }

    pub(crate) fn sockets_closed(&self) -> u64 {
        self.owned().parent().sockets_closed.load(Ordering::SeqCst)
    }

    /// The error after which this client can do nothing more, if there was one.
    pub(crate) fn fatal_error(&self) -> Option<Error> {
        // SAFETY: the client is live.
        let read = |errstr, size| unsafe { rd_kafka_fatal_error(self.ptr(), errstr, size) };
        let (code, message) = with_errstr(read);
        code.check().err().map(|code| Error::new(code, message))
    }

    /// Waits for the first metadata. The id is empty if the broker has none.
    pub(crate) fn cluster_id(&self, timeout: Duration) -> Option<String> {
        // SAFETY: the client is live. The id is null or ours to free, and is copied first.
        unsafe {
            let id = rd_kafka_clusterid(self.ptr(), millis(timeout));
            let copy = (!id.is_null()).then(|| text(id));
            rd_kafka_mem_free(self.ptr(), id.cast());
            copy
        }
    }
}

impl Handle for Instance {
    type Parent = Arc<Context>;

    fn client(&self) -> &Owned<rd_kafka_t, Arc<Context>> {
        self.0.as_ref().expect("only a drop takes it")
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        Job::drop_in_background((self.0.take(), AbandonedClient::new())).wait(DESTROY_WAIT);
    }
}
