//! How to reach the cluster: the brokers and the user's librdkafka settings.
//!
//! Invariant: an accepted setting works in every kind of client and can break no promise, and no
//! value is ever shown.

use std::sync::Arc;
use std::time::Duration;

use super::auth::{TokenSource, Tokens, sasl};
use super::native::Client;
use super::overrides::{self, unprefixed};
use super::reachability::{Reachability, Reachable};
use super::settings::ClientSettings;
use super::{Error, GroupProtocol, MemberOptions, ReaderOptions, Result};

/// Brokers and checked overrides, from which every client is made. Not `Debug`: it holds secrets.
#[derive(Clone)]
pub struct Connection {
    pub(super) settings: Arc<ClientSettings>,
    /// The times that were out of range, and the limits that are used in their place.
    adjusted: Arc<[(String, u32)]>,
    reachability: Arc<parking_lot::Mutex<Reachability>>,
}

impl Connection {
    /// Checks the settings without touching the network.
    pub fn new(brokers: &str, overrides: Vec<(String, String)>) -> Result<Self> {
        Self::with_tokens(brokers, overrides, None)
    }

    /// As `new`, for clients that sign in with tokens from `source`. None is fetched yet.
    pub fn with_tokens(
        brokers: &str,
        overrides: Vec<(String, String)>,
        source: Option<TokenSource>,
    ) -> Result<Self> {
        let brokers: Vec<_> = brokers.split([',', ' ']).filter(|one| !one.is_empty()).collect();
        if brokers.is_empty() {
            return Err(Error::invalid("no brokers were given: use --brokers HOST:PORT"));
        }
        let (mut checked, mut adjusted) = (Vec::new(), Vec::new());
        for (key, mut value) in overrides {
            let key = key.trim().to_owned();
            overrides::check(&key, &value)?;
            adjusted.extend(overrides::adjust(&key, &mut value).map(|limit| (key.clone(), limit)));
            checked.push((key, value));
        }
        sasl::settle(&mut checked, source.is_some())?;
        let particular = checked.iter().filter(|(key, _)| !overrides::is_common(key));
        try_in_each_client(particular.cloned().collect())?;
        let brokers = brokers.join(",");
        let extensions = sasl::extensions(&checked)?;
        let tokens = source.map(|source| Tokens::new(source, &brokers, extensions));
        let tokens = tokens.transpose()?.map(Arc::new);
        let settings = Arc::new(ClientSettings { brokers, overrides: checked, tokens });
        settings.config(&[])?;
        Ok(Self { settings, adjusted: adjusted.into(), reachability: Arc::default() })
    }

    pub fn brokers(&self) -> &str {
        &self.settings.brokers
    }

    /// Whether producers compress, so that a record's size at the broker is not known beforehand.
    pub fn compresses(&self) -> bool {
        let mut latest_first = self.settings.overrides.iter().rev();
        latest_first
            .find(|(key, _)| matches!(unprefixed(key), "compression.codec" | "compression.type"))
            .is_some_and(|(_, codec)| !codec.trim().eq_ignore_ascii_case("none"))
    }

    /// The same, with gzip unless it has a codec already. Every broker takes that one.
    pub fn compressing(&self) -> Self {
        let ClientSettings { brokers, overrides, tokens } = &*self.settings;
        let gzip = (!self.compresses()).then(|| ("compression.type".to_owned(), "gzip".to_owned()));
        let overrides = overrides.iter().cloned().chain(gzip).collect();
        let settings =
            ClientSettings { brokers: brokers.clone(), overrides, tokens: tokens.clone() };
        Self { settings: Arc::new(settings), ..self.clone() }
    }

    /// What to check when a first connection has neither succeeded nor failed.
    pub(super) fn suspects(&self) -> &'static str {
        match &self.settings.tokens {
            Some(tokens) if tokens.current().is_none() => {
                "the token's source, which has given none"
            }
            _ if sasl::is_oidc(&self.settings.overrides) => {
                "that sasl.oauthbearer.token.endpoint.url answers, and the brokers' address"
            }
            _ => "the address and security.protocol",
        }
    }

    pub(super) fn log_adjustments(&self) {
        for (key, limit) in self.adjusted.iter() {
            tracing::warn!("-X {key} is beyond what kdelay can work with, so {limit} ms is used");
        }
    }

    /// Whether Kafka has lately answered a new client. Never blocks, and starts the next attempt.
    pub(super) fn reachable(&self) -> Option<Reachable> {
        self.reachability.lock().poll(&self.settings)
    }
}

/// librdkafka checks how settings go together only when it makes a client, which for some kinds is
/// long after the start. These clients have no brokers.
fn try_in_each_client(overrides: Vec<(String, String)>) -> Result<()> {
    if overrides.is_empty() {
        return Ok(());
    }
    let settings = ClientSettings { brokers: String::new(), overrides, tokens: None };
    let (name, timeout) = (String::from("kdelay"), Duration::from_secs(10));
    let reader = ReaderOptions::new(&name, &name);
    let member = MemberOptions {
        group: name.clone(),
        topic: name.clone(),
        instance_id: name.clone(),
        protocol: GroupProtocol::Classic,
        session_timeout: timeout,
    };
    let producer = |config| Client::producer(config, Box::new(|_, _| ()));
    let clients = [
        ("transactional producer", producer(settings.transactional(&name, timeout)?)),
        ("producer", producer(settings.sender()?)),
        ("reader", Client::consumer(settings.reader(&reader)?)),
        ("group member", Client::consumer(settings.member(&member)?)),
    ];
    clients.into_iter().try_for_each(|(kind, client)| match client {
        Ok(_) => Ok(()),
        Err(error) => Err(error.during(format_args!("a -X setting does not suit kdelay's {kind}"))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(key: &str, value: &str) -> Result<Connection> {
        Connection::new("127.0.0.1:9092", vec![(key.into(), value.into())])
    }

    #[test]
    fn a_key_that_would_break_a_promise_is_refused_under_any_name() {
        for key in ["acks", "request.required.acks", "topic.acks", " retries ", "socket.max.fails"]
        {
            let refusal = with(key, "1").err().unwrap().detail;
            assert!(refusal.contains(&format!("{} cannot be set", key.trim())), "{refusal}");
        }
    }

    #[test]
    fn no_value_is_ever_shown() {
        for (key, value) in [
            ("sasl.pasword", "hunter2"),
            ("sasl.password:hunter2", ""),
            ("sasl.password", "hunter2\0"),
            ("sasl.jaas.config", "password=\"hunter2\";"),
            ("security.protocol", "hunter2"),
            ("debug", "all,hunter2"),
            ("linger.ms", "hunter2"),
        ] {
            let refusal = with(key, value).err().unwrap().detail;
            assert!(refusal.contains(&key[..5]) && !refusal.contains("hunter2"), "{refusal}");
        }
    }

    #[test]
    fn a_setting_that_suits_only_some_clients_is_refused_at_once() {
        for (key, value, kind) in [
            ("queue.buffering.backpressure.threshold", "2", "producer"),
            ("fetch.max.bytes", "1000", "reader"),
            ("receive.message.max.bytes", "2000000", "group member"),
        ] {
            let refusal = with(key, value).err().unwrap().detail;
            assert!(refusal.contains(key) && refusal.contains(kind), "{refusal}");
        }
    }

    #[test]
    fn a_time_is_changed_only_when_it_is_unworkable() {
        for (key, given, used) in [
            ("socket.timeout.ms", "60000", 60_000.0),
            ("socket.timeout.ms", "10", 1_000.0),
            ("linger.ms", "0.5", 0.5),
            ("queue.buffering.max.ms", "60000", 250.0),
            ("topic.request.timeout.ms", "1", 1_000.0),
            ("connections.max.idle.ms", "0", 0.0),
        ] {
            let config = with(key, given).unwrap().settings.config(&[]).unwrap();
            assert_eq!(config.number(unprefixed(key)), Some(used), "{key}={given}");
        }
    }

    #[test]
    fn compression_is_seen_under_any_name() {
        for key in ["compression.type", "compression.codec", "topic.compression.codec"] {
            assert!(with(key, "zstd").unwrap().compresses());
            assert!(!with(key, "none").unwrap().compresses());
        }
        assert!(!with("linger.ms", "1").unwrap().compresses());
    }
}
