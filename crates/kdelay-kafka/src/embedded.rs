//! A broker inside the process, for trying kdelay without Kafka.
//!
//! It is librdkafka's mock, which picks its own port, behind a forwarder on the port that was asked
//! for. It keeps nothing on disk and about 5 MiB a partition, and it shows aborted records.
//! Invariant: it listens on loopback only, and nothing of it outlives the `Embedded`.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::client::native::MockCluster;
use crate::client::{Error, RDKafkaErrorCode, Result};

pub struct Embedded {
    address: String,
    _forwarder: Forwarder,
    pub(crate) cluster: MockCluster,
}

impl Embedded {
    /// Listens on `127.0.0.1:port`, or on any free port for 0.
    pub fn start(port: u16) -> Result<Self> {
        let failed = |error: io::Error| {
            let cause = match error.kind() {
                io::ErrorKind::AddrInUse => "the port is in use; choose another with --port".into(),
                _ => error.to_string(),
            };
            let detail = format!("the embedded broker cannot listen on 127.0.0.1:{port}: {cause}");
            Error::new(RDKafkaErrorCode::Fail, detail)
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let cluster = MockCluster::start(address.port())?;
        let forwarder = Forwarder::start(listener, cluster.address()).map_err(failed)?;
        Ok(Self { address: address.to_string(), _forwarder: forwarder, cluster })
    }

    /// As `127.0.0.1:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Leaves a topic that exists as it is. Producers that allow it also get topics created for
    /// them, with four partitions.
    pub fn create_topic(&self, name: &str, partitions: u8) -> Result<()> {
        match self.cluster.create_topic(name, partitions.into()) {
            Err(error) if error.code == RDKafkaErrorCode::TopicAlreadyExists => Ok(()),
            result => result,
        }
    }
}

/// One thread that copies bytes both ways for every connection, until it is dropped.
struct Forwarder(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Forwarder {
    fn start(listener: TcpListener, broker: String) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let (stop, stopped) = oneshot::channel();
        let thread =
            std::thread::Builder::new().name("embedded-broker".into()).spawn(move || {
                runtime.spawn(async move {
                    if let Err(error) = accept(listener, broker).await {
                        tracing::error!("the embedded broker stopped listening: {error}");
                    }
                });
                let _ = runtime.block_on(stopped);
            })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, broker: String) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        match listener.accept().await {
            // A connection's failure is its client's to report.
            Ok((client, _)) => drop(tokio::spawn(forward(client, broker.clone()))),
            // Out of descriptors, most likely, which is temporary.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn forward(mut client: TcpStream, broker: String) -> io::Result<()> {
    const BUFFER: usize = 64 * 1024;
    let mut broker = TcpStream::connect(broker).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut broker, BUFFER, BUFFER).await?;
    Ok(())
}
