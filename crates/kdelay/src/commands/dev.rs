//! `kdelay dev`: the service on the embedded broker, for the user's own clients.
//!
//! Invariant: no client is accepted before the service has made its topics, which one might
//! otherwise create with other settings.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result, anyhow};
use clap::{ArgMatches, Args};
use kdelay_embedded::Advertised;

use super::sandbox::{GREETINGS, KEEPS_NOTHING, Sandbox};
use super::{Exit, output};
use crate::config::{LocalOptions, ServerConfig};
use crate::server::Script;

#[derive(Args)]
pub(crate) struct Dev {
    /// The address to listen on, for the broker and by default for HTTP; 0.0.0.0 in a container
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1")]
    host: String,
    /// The embedded broker's port; 0 for any free one
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// The broker's address as clients are told it [default: the one that each came to]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<Advertised>,
    /// A topic to create at once, so that a consumer can start before its first message. Repeatable
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,
    #[command(flatten)]
    local: LocalOptions,
}

impl Dev {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let (socket, sandbox) = (self.listen()?, Sandbox::start()?);
        let (bound, broker) = (socket.local_addr()?, sandbox.broker);
        let config =
            ServerConfig::for_embedded(flags, broker.address(), sandbox.data.path(), bound.ip())?;
        let intake = config.settings.intakes[0].topics.intake.clone();
        let (scheme, has_token) = (config.tls.scheme(), !config.tokens.is_empty());
        let script: Script = Box::new(move |_, http| {
            for topic in self.topic.iter().map(|it| it.trim()).chain([GREETINGS]) {
                broker.create_topic(topic, 1).context("--topic")?;
            }
            broker.create_targets(|topic| output::note(&format!("created the topic {topic}")));
            let address = broker_address(bound, self.advertise.as_ref());
            broker.open(socket, self.advertise)?;
            greet(&address, (scheme, http), &intake, has_token);
            loop {
                std::thread::park();
            }
        });
        sandbox.run(config, script)
    }

    fn listen(&self) -> Result<TcpListener> {
        let (host, port) = (self.host.trim().trim_matches(['[', ']']), self.port);
        TcpListener::bind((host, port)).map_err(|error| {
            let help = match error.kind() {
                ErrorKind::AddrInUse => "the port is in use; choose another with --port",
                _ => "--host takes an address of this machine, without a port",
            };
            anyhow!("the embedded broker cannot listen on {host}:{port}: {error}\n help: {help}")
        })
    }
}

/// An address that a client on this machine can use.
fn reachable(bound: SocketAddr) -> SocketAddr {
    let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
    if bound.ip().is_unspecified() { (loopback, bound.port()).into() } else { bound }
}

fn broker_address(bound: SocketAddr, advertised: Option<&Advertised>) -> String {
    let Some(Advertised { host, port }) = advertised else { return reachable(bound).to_string() };
    let port = port.unwrap_or(bound.port());
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn greet(broker: &str, (scheme, http): (&str, SocketAddr), intake: &str, has_token: bool) {
    let console = match has_token || http.ip().is_loopback() {
        true => format!("{scheme}://{}/", reachable(http)),
        false => "off, as is `kdelay advance`: off loopback they need KDELAY_TOKEN".to_owned(),
    };
    output::note(&format!(
        "kdelay is ready. {KEEPS_NOTHING}

  broker   {broker}
  intake   {intake}
  console  {console}

Targets are created as requests name them. Try this, and press Ctrl-C to stop:

  echo hello | kcat -P -b {broker} -t {intake} -H delay-target={GREETINGS} -H delay-for=3s
  kcat -C -b {broker} -t {GREETINGS}
"
    ));
}
