//! How to reach the cluster: the brokers and the user's librdkafka settings.
//!
//! Invariant: no accepted setting can break a promise, and no value is ever shown.

use std::fmt;
use std::sync::Arc;

use super::native::Config;
use super::{Error, RDKafkaErrorCode, Result};

/// What every client starts from.
const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "kdelay"),
    ("allow.auto.create.topics", "false"),
    ("reconnect.backoff.ms", "50"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "5000"),
    ("topic.metadata.propagation.max.ms", "0"),
    ("socket.nagle.disable", "true"),
    ("socket.keepalive.enable", "true"),
    // A request that times out must close its connection: see `sockets_closed`.
    ("socket.max.fails", "1"),
    ("enable.metrics.push", "false"),
];

/// Why a key is not the user's to set. Every alias is listed.
fn reserved_because(key: &str) -> Option<&'static str> {
    Some(match key {
        "bootstrap.servers" | "metadata.broker.list" => "give the brokers with --brokers",
        "group.id"
        | "group.instance.id"
        | "group.protocol"
        | "group.protocol.type"
        | "group.remote.assignor"
        | "partition.assignment.strategy"
        | "session.timeout.ms"
        | "heartbeat.interval.ms"
        | "max.poll.interval.ms" => "kdelay's group membership is what fences an old owner",
        "transactional.id"
        | "transaction.timeout.ms"
        | "enable.idempotence"
        | "enable.gapless.guarantee"
        | "acks"
        | "request.required.acks"
        | "retries"
        | "message.send.max.retries"
        | "max.in.flight"
        | "max.in.flight.requests.per.connection"
        | "message.timeout.ms"
        | "delivery.timeout.ms"
        | "delivery.report.only.error"
        | "queuing.strategy"
        | "socket.max.fails"
        | "api.version.request" => "delivering exactly once and in order depends on it",
        "isolation.level"
        | "auto.offset.reset"
        | "enable.auto.commit"
        | "auto.commit.enable"
        | "enable.auto.offset.store"
        | "offset.store.method"
        | "enable.partition.eof" => "reading each request exactly once depends on it",
        "allow.auto.create.topics" => "kdelay never creates a target topic",
        "partitioner" => "keys go where the Java client puts them; use the delay-partition header",
        "topic.blacklist"
        | "topic.metadata.propagation.max.ms"
        | "topic.metadata.refresh.interval.ms" => {
            "kdelay must notice missing topics and new partitions quickly"
        }
        "message.max.bytes"
        | "batch.size"
        | "queue.buffering.max.messages"
        | "queue.buffering.max.kbytes" => "kdelay sizes its batches by each topic's own limit",
        "enabled_events" | "log.queue" | "plugin.library.paths" => {
            "kdelay handles librdkafka's events itself"
        }
        _ => return None,
    })
}

/// Brokers and checked overrides, from which every client is made.
#[derive(Clone)]
pub struct Connection {
    brokers: Arc<str>,
    overrides: Arc<[(String, String)]>,
}

impl Connection {
    /// Checks the settings without touching the network.
    pub fn new(brokers: &str, overrides: Vec<(String, String)>) -> Result<Self> {
        let brokers: Vec<_> = brokers.split([',', ' ']).filter(|one| !one.is_empty()).collect();
        if brokers.is_empty() {
            return Err(invalid("no brokers were given: use --brokers HOST:PORT".into()));
        }
        let overrides: Arc<[_]> =
            overrides.into_iter().map(|(key, value)| (key.trim().to_owned(), value)).collect();
        for (key, value) in overrides.iter() {
            check_override(key, value)?;
        }
        let connection = Self { brokers: brokers.join(",").into(), overrides };
        connection.config(&[])?;
        Ok(connection)
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// Whether producers compress, so that a record's size at the broker is not known beforehand.
    pub(crate) fn compresses(&self) -> bool {
        let mut latest_first = self.overrides.iter().rev();
        latest_first
            .find(|(key, _)| matches!(unprefixed(key), "compression.codec" | "compression.type"))
            .is_some_and(|(_, codec)| !codec.trim().eq_ignore_ascii_case("none"))
    }

    /// The defaults, then one client's own settings, then the user's.
    pub(super) fn config(&self, own: &[(&str, &str)]) -> Result<Config> {
        let mut config = Config::new();
        config.set("bootstrap.servers", &self.brokers)?;
        for (key, value) in DEFAULTS.iter().chain(own) {
            config.set(key, value)?;
        }
        for (key, value) in self.overrides.iter() {
            config.set(key, value)?;
        }
        Ok(config)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.overrides.iter().map(|(key, _)| key).collect();
        f.debug_struct("Connection").field("brokers", &self.brokers).field("keys", &keys).finish()
    }
}

/// librdkafka takes a topic's settings with or without this prefix.
fn unprefixed(key: &str) -> &str {
    key.strip_prefix("topic.").unwrap_or(key)
}

fn check_override(key: &str, value: &str) -> Result<()> {
    // With a wrong separator, the key holds the value too.
    if let Some(end) = key.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)) {
        return Err(invalid(format!("-X {}... is not a setting: write KEY=VALUE", &key[..end])));
    }
    if let Some(reason) = reserved_because(key).or_else(|| reserved_because(unprefixed(key))) {
        return Err(invalid(format!("-X {key} cannot be set: {reason}")));
    }
    Config::new().set(key, value).map_err(|error| {
        // librdkafka quotes the value, or a part of it, in just these two messages.
        let quotes =
            ["Invalid value", "Unsupported value"].iter().any(|m| error.detail.starts_with(m));
        let cause = if quotes { "this build does not accept that value" } else { &error.detail };
        invalid(format!("-X {key} was refused by librdkafka: {cause}"))
    })
}

fn invalid(detail: String) -> Error {
    Error::new(RDKafkaErrorCode::InvalidArgument, detail)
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
            let refusal = with(key, "1").unwrap_err().detail;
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
            let refusal = with(key, value).unwrap_err().detail;
            assert!(refusal.contains(&key[..5]) && !refusal.contains("hunter2"), "{refusal}");
        }
        assert!(!format!("{:?}", with("sasl.password", "hunter2").unwrap()).contains("hunter2"));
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
