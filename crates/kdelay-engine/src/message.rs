//! What several parts of a shard need to say of a message: its name, its payload, its turn.

use std::hash::Hasher;

use bytes::Bytes;
use kdelay_protocol::{Dialect, Record, Source, UnixMillis};
use kdelay_slotlog::{DueKey, Flags, Message, Meta, NameHash, Payload, Serial, Version};
use siphasher::sip128::{Hasher128, SipHasher24};

use crate::barrier::OUTAGE_MS;
use crate::clock::Now;
use crate::config::Config;
use crate::store::Place;

/// The target of what is stored like a message and never delivered. No topic can have this name.
pub(crate) const INTERNAL_TARGET: &str = "";

/// Whether a request could cancel it in time, so that it waits at the cancel barrier.
pub(crate) fn is_cancellable(message: &Message) -> bool {
    message.name.is_some() || message.flags.has(Flags::TAGGED)
}

/// Whether it is a conditional request that is stored for a moment only: one that has lost, say.
pub(crate) fn is_kept_aside(message: &Message) -> bool {
    message.flags.has(Flags::INTERNAL) && message.flags.has(Flags::SUPERSEDED)
}

/// That of the request that scheduled a named message.
pub(crate) fn version_of(partition: i32, message: &Message) -> Version {
    let appended = message.name.expect("it was found by name").scheduled_at;
    Version { appended, partition, serial: message.serial }
}

/// A message in its target queue. These sort in the order of delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueItem {
    pub due: UnixMillis,
    pub serial: Serial,
    pub place: Place,
}

impl QueueItem {
    pub(crate) fn key(&self) -> DueKey {
        DueKey { due: self.due, serial: self.serial }
    }
}

/// Part of the stored format: every shard and every release must agree on it.
pub(crate) fn name_hash(config: &Config, target: Option<&str>, id: &[u8]) -> NameHash {
    let key = SipHasher24::new().hash(config.intake.as_bytes()).as_bytes();
    let mut hasher = SipHasher24::new_with_key(&key);
    let scope = target.filter(|_| config.rules.dialect == Dialect::Kdelay);
    hasher.write(scope.unwrap_or_default().as_bytes());
    hasher.write(&[0]);
    hasher.write(id);
    NameHash(hasher.finish128().as_bytes())
}

pub(crate) fn source_of<'a>(config: &'a Config, partition: i32, meta: &'a Meta<'_>) -> Source<'a> {
    source_in(&config.intake, partition, meta)
}

pub(crate) fn source_in<'a>(topic: &'a str, partition: i32, meta: &'a Meta<'_>) -> Source<'a> {
    let (offset, timestamp) = (meta.offset.0, meta.timestamp);
    let own = Source { topic, partition, offset, timestamp, occurrence: None };
    let source = meta.origin().unwrap_or(own);
    Source {
        occurrence: meta.recurrence.as_ref().map(|it| it.occurrence).or(source.occurrence),
        ..source
    }
}

/// A message that joins its queue at `due`, or now if that is past. It was requested at `sent`.
pub(crate) fn queued_at(base: Message, due: UnixMillis, sent: UnixMillis, now: Now) -> Message {
    let flags = (base.flags.without(Flags::INEXACT).without(Flags::BACKLOGGED))
        .with(Flags::INEXACT, due < now.wall)
        .with(Flags::BACKLOGGED, is_cancellable(&base) && now.past(due.max(sent)) > OUTAGE_MS);
    let due = if flags.has(Flags::PAUSED) { UnixMillis::MAX_DUE } else { due.max(now.wall) };
    Message { due, flags, ..base }
}

/// Marks a message whose name has another timestamp than its request, which has `sent`.
pub(crate) fn sent_at(message: Message, sent: UnixMillis) -> Message {
    let differs = message.name.is_some_and(|name| name.scheduled_at != sent);
    Message { flags: message.flags.with(Flags::INEXACT, differs), ..message }
}

pub(crate) fn encode(meta: &Meta<'_>, request: Record<'_>) -> Bytes {
    let mut bytes = Vec::new();
    Payload::encode(meta, request, &mut bytes);
    bytes.into()
}

/// For a payload that this process encoded, or has decoded before.
pub(crate) fn decode(payload: &[u8]) -> Payload<'_> {
    Payload::decode(payload).expect("the payload is known to decode")
}

/// Key, value and headers, with the most that Kafka spends on a header's two lengths.
pub(crate) fn request_bytes(record: Record<'_>) -> usize {
    let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
    let header = |&(name, value): &(&[u8], _)| {
        let bytes = name.len() + length(value);
        bytes + if bytes < 64 { 2 } else { 10 }
    };
    length(record.key) + length(record.value) + record.headers.iter().map(header).sum::<usize>()
}
