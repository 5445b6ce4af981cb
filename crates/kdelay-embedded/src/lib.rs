//! A single Kafka broker in memory, for trying kdelay and for testing applications that use it.
//!
//! It has topics, transactions and consumer groups of the classic protocol. It has no disk, no
//! replicas, no security and no compaction.
//!
//! Invariant: nothing of it outlives the [`Embedded`].

mod api;
mod batch;
mod broker;
mod connection;
mod group;
mod log;
mod topics;
mod transactions;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;

use anyhow::anyhow;
use kafka_protocol::ResponseError;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::broker::Broker;
pub use crate::connection::Advertised;
use crate::connection::Listener;

pub struct Embedded {
    address: String,
    broker: Arc<Broker>,
    runtime: Handle,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Embedded {
    /// Listens for the service's own clients, on a free loopback port. `clock` gives the timestamps
    /// of `LogAppendTime` topics.
    pub fn start(clock: fn() -> SystemTime) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (broker, handle) = (Arc::new(Broker::new(clock)), runtime.handle().clone());
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = socket.local_addr()?.to_string();
        Listener::Internal.serve(socket, &broker, &handle)?;
        runtime.spawn(Arc::clone(&broker).expire_regularly());
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("embedded-broker".into());
        let thread = thread.spawn(move || _ = runtime.block_on(stopped))?;
        Ok(Self { address, broker, runtime: handle, thread: Some((stop, thread)) })
    }

    /// Of the service's own listener, as `127.0.0.1:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Begins to accept the user's clients on `socket`. Without `advertised`, each is told the
    /// address at which it arrived.
    pub fn open(&self, socket: TcpListener, advertised: Option<Advertised>) -> io::Result<()> {
        Listener::External(advertised).serve(socket, &self.broker, &self.runtime)
    }

    /// From now on, a missing topic that the service asks about is created, and then `report`ed.
    pub fn create_targets(&self, report: fn(&str)) {
        self.broker.on_target_created.get_or_init(|| report);
    }

    /// Leaves a topic that exists as it is.
    pub fn create_topic(&self, name: &str, partitions: i32) -> anyhow::Result<()> {
        match self.broker.update(|state| state.topics.create(name, partitions).map(drop)) {
            Ok(()) | Err((ResponseError::TopicAlreadyExists, _)) => Ok(()),
            Err((_, why)) => Err(anyhow!(why)),
        }
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
