//! The librdkafka settings of each kind of client.
//!
//! Invariant: the defaults come first, then the client's own settings, then the user's.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use super::auth::Tokens;
use super::native::Config;
use super::{GroupProtocol, Isolation, MemberOptions, ReaderOptions, Result, overrides};

/// The most that a producer joins into one record batch.
pub const BATCH_BYTES: usize = 1_000_000;
/// When a [`Sender`](super::Sender) gives up on a record.
pub(super) const MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);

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

/// An OpenSSL that was built in does not know where this system keeps its certificates, so
/// librdkafka has to look for them, unless OpenSSL's variables say. `ssl.ca.pem` wins over both.
fn default_ca(variable: impl Fn(&'static str) -> Option<OsString>) -> Option<&'static str> {
    let is_set = |name| variable(name).is_some_and(|path| !path.is_empty());
    (!is_set("SSL_CERT_FILE") && !is_set("SSL_CERT_DIR")).then_some("probe")
}

fn isolation_level(isolation: Isolation) -> (&'static str, &'static str) {
    match isolation {
        Isolation::Committed => ("isolation.level", "read_committed"),
        Isolation::Uncommitted => ("isolation.level", "read_uncommitted"),
    }
}

/// What the user has given, after it has been checked.
pub(super) struct ClientSettings {
    pub(super) brokers: String,
    pub(super) overrides: Vec<(String, String)>,
    pub(super) tokens: Option<Arc<Tokens>>,
}

impl ClientSettings {
    pub(super) fn admin(&self, isolation: Isolation) -> Result<Config> {
        self.config(&[isolation_level(isolation)])
    }

    pub(super) fn group_offsets(&self, group: &str, isolation: Isolation) -> Result<Config> {
        self.config(&[
            ("group.id", group),
            isolation_level(isolation),
            ("enable.auto.commit", "false"),
            // How soon it retries a request for offsets that are not stable yet.
            ("retry.backoff.ms", "5"),
            ("retry.backoff.max.ms", "20"),
        ])
    }

    pub(super) fn reader(&self, options: &ReaderOptions) -> Result<Config> {
        // librdkafka weighs only values, so records without one need a bound of their own.
        let queue_records = options.queue_kbytes.saturating_mul(8).clamp(100, 100_000);
        self.config(&[
            ("client.id", &options.group),
            isolation_level(options.isolation),
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("auto.commit.enable", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", &options.fetch_wait.as_millis().to_string()),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "100"),
            ("queued.max.messages.kbytes", &options.queue_kbytes.to_string()),
            ("queued.min.messages", &queue_records.to_string()),
            // Whatever a broker accepted must be readable.
            ("receive.message.max.bytes", "2147483647"),
        ])
    }

    pub(super) fn member(&self, options: &MemberOptions) -> Result<Config> {
        let session_ms = options.session_timeout.as_millis().to_string();
        let poll_ms = options.session_timeout.as_millis().max(300_000).to_string();
        let mut own = vec![
            ("group.id", options.group.as_str()),
            ("enable.auto.commit", "false"),
            ("max.poll.interval.ms", &poll_ms),
        ];
        match options.protocol {
            GroupProtocol::Classic => own.extend([
                ("group.protocol", "classic"),
                ("group.instance.id", &options.instance_id),
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("session.timeout.ms", &session_ms),
                // A member hears of a rebalance only with its next heartbeat.
                ("heartbeat.interval.ms", "200"),
            ]),
            GroupProtocol::Consumer => own.push(("group.protocol", "consumer")),
        }
        self.config(&own)
    }

    pub(super) fn sender(&self) -> Result<Config> {
        self.producer(&[("message.timeout.ms", &MESSAGE_TIMEOUT.as_millis().to_string())])
    }

    pub(super) fn idempotent(&self, message_timeout: Duration) -> Result<Config> {
        self.producer(&[
            ("message.timeout.ms", &message_timeout.as_millis().to_string()),
            // Nothing may pass a record that has failed, since that one is sent again.
            ("enable.gapless.guarantee", "true"),
        ])
    }

    pub(super) fn transactional(&self, id: &str, transaction_timeout: Duration) -> Result<Config> {
        let timeout_ms = transaction_timeout.as_millis().to_string();
        let mut config = self.producer(&[
            ("transactional.id", id),
            ("transaction.timeout.ms", &timeout_ms),
            // The wait after CONCURRENT_TRANSACTIONS, which back-to-back transactions often meet.
            ("retry.backoff.ms", "1"),
            ("retry.backoff.max.ms", "250"),
        ])?;
        // librdkafka refuses to let a request outlast its transaction.
        if self.number("socket.timeout.ms") > Some(transaction_timeout.as_millis() as f64) {
            config.set("socket.timeout.ms", &timeout_ms)?;
        }
        Ok(config)
    }

    fn producer(&self, own: &[(&str, &str)]) -> Result<Config> {
        let shared = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            // A flush sends at once whatever the linger, which only keeps batches whole until then.
            ("linger.ms", "1"),
            ("batch.size", &BATCH_BYTES.to_string()),
            ("message.max.bytes", "268435456"),
            // More than the largest record, or a sender that waits for room could wait for ever.
            ("queue.buffering.max.kbytes", "524288"),
            ("queue.buffering.max.messages", "500000"),
        ];
        self.config(&[&shared, own].concat())
    }

    pub(super) fn config(&self, own: &[(&str, &str)]) -> Result<Config> {
        let mut config = Config::new();
        config.tokens = self.tokens.clone();
        config.set("bootstrap.servers", &self.brokers)?;
        for (key, value) in DEFAULTS.iter().chain(own) {
            config.set(key, value)?;
        }
        if let Some(location) = default_ca(std::env::var_os) {
            config.set("ssl.ca.location", location)?;
        }
        // librdkafka refuses a first back-off above the longest, so ours gives way to the user's.
        let (first, longest) = ("reconnect.backoff.ms", "reconnect.backoff.max.ms");
        if let Some(ms) = self.number(first).filter(|&ms| Some(ms) > config.number(longest)) {
            config.set(longest, &ms.to_string())?;
        }
        if let Some(ms) = self.number(longest).filter(|&ms| Some(ms) < config.number(first)) {
            config.set(first, &ms.to_string())?;
        }
        for (key, value) in &self.overrides {
            config.set(key, value)?;
        }
        Ok(config)
    }

    /// Whether the user has set how long records wait for a flush.
    pub(super) fn sets_linger(&self) -> bool {
        ["linger.ms", "queue.buffering.max.ms"].iter().any(|key| self.number(key).is_some())
    }

    /// What the user has given for a key without aliases.
    fn number(&self, key: &str) -> Option<f64> {
        let (_, value) = self.overrides.iter().rev().find(|(given, _)| given == key)?;
        overrides::number(key, value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_systems_certificates_are_trusted_unless_the_environment_names_others() {
        assert_eq!(default_ca(|_| None), Some("probe"));
        assert_eq!(default_ca(|_| Some("".into())), Some("probe"));
        for set in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
            assert_eq!(default_ca(|name| (name == set).then(|| "/etc/ca".into())), None);
        }
    }
}
