//! Accepts clients, and answers each one's requests in turn.
//!
//! Invariant: what cannot be read as a request ends its own connection, and nothing else.

use std::io;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use crate::api::{self, Client};
use crate::broker::Broker;

/// Kafka's `socket.request.max.bytes`.
const MOST_REQUEST_BYTES: u32 = 100 << 20;

/// The address that clients are told to use. Without a port, it is the one that they came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advertised {
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for Advertised {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "give HOST or HOST:PORT, such as kdelay or localhost:19092";
        let text = text.trim();
        // As in Kafka's `advertised.listeners`.
        let text = text.split_once("://").map_or(text, |(_, address)| address);
        let is_ipv6 = |host: &str| host.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_ok();
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_ipv6(text)) {
            Some((host, port)) => {
                (host, Some(port.parse().ok().filter(|&it| it > 0).ok_or(USAGE)?))
            }
            None => (text, None),
        };
        let is_name = host.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it));
        if !(1..=253).contains(&host.len()) || !(is_name || is_ipv6(host)) {
            return Err(USAGE);
        }
        Ok(Self { host: host.trim_matches(['[', ']']).to_owned(), port })
    }
}

#[derive(Clone)]
pub(crate) enum Listener {
    /// The service's own, which works whatever is advertised to others.
    Internal,
    External(Option<Advertised>),
}

impl Listener {
    pub(crate) fn serve(
        self,
        socket: std::net::TcpListener,
        broker: &Arc<Broker>,
        runtime: &Handle,
    ) -> io::Result<()> {
        let _runtime = runtime.enter();
        socket.set_nonblocking(true)?;
        runtime.spawn(self.accept(TcpListener::from_std(socket)?, Arc::clone(broker)));
        Ok(())
    }

    async fn accept(self, socket: TcpListener, broker: Arc<Broker>) {
        loop {
            let Ok((stream, from)) = socket.accept().await else {
                // Out of descriptors, most likely, which is temporary.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (listener, broker) = (self.clone(), Arc::clone(&broker));
            tokio::spawn(async move {
                // A client that goes away is no news.
                if let Err(error) = listener.converse(stream, &broker).await
                    && !error.is::<io::Error>()
                {
                    tracing::warn!("the embedded broker hung up on {from}: {error:#}");
                }
            });
        }
    }

    async fn converse(&self, stream: TcpStream, broker: &Broker) -> Result<()> {
        stream.set_nodelay(true)?;
        let local = stream.local_addr()?;
        let (host, port) = match self {
            Self::External(Some(Advertised { host, port })) => (host.clone(), *port),
            _ => (local.ip().to_canonical().to_string(), None),
        };
        let (host, port) = (host.into(), port.unwrap_or(local.port()).into());
        let client = Client { broker, host, port, is_service: matches!(self, Self::Internal) };
        let mut stream = BufReader::new(stream);
        loop {
            let length = stream.read_u32().await?;
            ensure!(
                (8..=MOST_REQUEST_BYTES).contains(&length),
                "that is no Kafka request of up to 100 MiB; use security.protocol=PLAINTEXT"
            );
            let mut request = vec![0; length as usize];
            stream.read_exact(&mut request).await?;
            if let Some(response) = api::answer(&client, request.into()).await? {
                stream.write_all(&response).await?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_to_advertise_may_lack_its_port() {
        for (text, host, port) in [
            (" kdelay ", "kdelay", None),
            ("localhost:19092", "localhost", Some(19092)),
            ("PLAINTEXT://a.b:1", "a.b", Some(1)),
            ("[::1]:9", "::1", Some(9)),
            ("[::1]", "::1", None),
            ("::1", "::1", None),
        ] {
            assert_eq!(text.parse(), Ok(Advertised { host: host.into(), port }));
        }
        for text in ["", ":9092", "a:", "a:0", "a:70000", "a b", "a:1,b:2"] {
            assert!(text.parse::<Advertised>().is_err(), "{text}");
        }
    }
}
