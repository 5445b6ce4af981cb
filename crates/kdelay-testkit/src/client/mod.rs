//! Blocking Kafka clients for tests. Each is built from a `ClientConfig`, so it works against any
//! listener, and against the embedded broker as far as that goes.

pub(crate) mod acl;
pub(crate) mod admin;
pub(crate) mod collector;
pub(crate) mod producer;
pub(crate) mod record;

use rdkafka::ClientConfig;

/// `config`, with `defaults` for the keys that it does not set.
fn with_defaults(config: &ClientConfig, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = config.clone();
    for &(key, value) in defaults {
        if config.get(key).is_none() {
            config.set(key, value);
        }
    }
    config
}
