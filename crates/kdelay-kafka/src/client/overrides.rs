//! Checks the user's librdkafka settings.
//!
//! Invariant: no value is ever shown.

use std::ops::RangeInclusive;

use super::native::Config;
use super::{Error, Result};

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

/// The milliseconds within which a setting leaves kdelay able to work. Every alias is listed.
fn workable(key: &str) -> Option<RangeInclusive<u32>> {
    Some(match unprefixed(key) {
        // Any longer, and a round trip that includes the wait looks like a fault.
        "linger.ms" | "queue.buffering.max.ms" | "retry.backoff.ms" => 0..=250,
        "fetch.wait.max.ms" | "fetch.queue.backoff.ms" | "fetch.error.backoff.ms" => 0..=1_000,
        // Any shorter, and a healthy broker cannot answer in time.
        "socket.timeout.ms" | "request.timeout.ms" | "api.version.request.timeout.ms" => {
            1_000..=u32::MAX
        }
        "metadata.max.age.ms" | "coordinator.query.interval.ms" => 1_000..=u32::MAX,
        "connections.max.idle.ms" | "metadata.recovery.rebootstrap.trigger.ms" => 5_000..=u32::MAX,
        _ => return None,
    })
}

/// Brings a time within what is workable, and returns the limit if it had to.
pub(super) fn adjust(key: &str, value: &mut String) -> Option<u32> {
    let (range, given) = (workable(key)?, number(key, value)?);
    let limit = given.clamp(f64::from(*range.start()), f64::from(*range.end()));
    let means_never = key == "connections.max.idle.ms" && given == 0.0;
    if limit == given || means_never {
        return None;
    }
    *value = limit.to_string();
    Some(limit as u32)
}

pub(super) fn number(key: &str, value: &str) -> Option<f64> {
    let mut config = Config::new();
    config.set(key, value).ok()?;
    config.number(unprefixed(key))
}

/// Whether it is alike in every client, so that the first one will show what is wrong with it.
pub(super) fn is_common(key: &str) -> bool {
    ["ssl.", "sasl.", "security.", "https."].iter().any(|part| key.contains(part))
        || matches!(key, "client.id" | "client.rack" | "debug")
}

/// librdkafka takes a topic's settings with or without this prefix.
pub(super) fn unprefixed(key: &str) -> &str {
    key.strip_prefix("topic.").unwrap_or(key)
}

pub(super) fn check(key: &str, value: &str) -> Result<()> {
    // With a wrong separator, the key holds the value too.
    if let Some(end) = key.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)) {
        let name = &key[..end];
        return Err(Error::invalid(format!("-X {name}... is not a setting: write KEY=VALUE")));
    }
    if let Some(reason) = reserved_because(key).or_else(|| reserved_because(unprefixed(key))) {
        return Err(Error::invalid(format!("-X {key} cannot be set: {reason}")));
    }
    Config::new().set(key, value).map_err(|error| {
        // librdkafka quotes the value, or a part of it, in just these two messages.
        let quotes =
            ["Invalid value", "Unsupported value"].iter().any(|m| error.detail.starts_with(m));
        let cause = if quotes { "this build does not accept that value" } else { &error.detail };
        Error::invalid(format!("-X {key} was refused by librdkafka: {cause}"))
    })
}
