//! The API's bodies, shared by its handlers and by the commands that call it.
//!
//! Invariant: each type matches a schema in `openapi.json`.

mod changes;
mod dead;
mod pending;

use base64::prelude::{BASE64_STANDARD, Engine};
use kdelay_node::{RestoreStatus, StandbyCopies, TargetStatus};
use kdelay_protocol::UnixMillis;
use serde::{Deserialize, Serialize};

pub(crate) use self::changes::*;
pub(crate) use self::dead::*;
pub(crate) use self::pending::*;
use crate::message::HeaderText;

/// What the commands need to know of the service. An older one leaves fields out.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct About {
    pub(crate) embedded: bool,
    pub(crate) clock_ahead_ms: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Advance {
    #[serde(rename = "for")]
    pub(crate) span: HeaderText,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Advanced {
    pub(crate) done: bool,
    pub(crate) now: UnixMillis,
    pub(crate) left_ms: u64,
}

/// Whether every partition answered.
#[derive(Serialize, Deserialize)]
pub(crate) struct Coverage {
    pub(crate) complete: bool,
    pub(crate) missing_partitions: Vec<i32>,
}

/// A key and a value: as text where they are UTF-8, otherwise as base64.
#[derive(Serialize, Deserialize)]
pub(crate) struct Preview {
    pub(crate) key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key_base64: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) key_truncated: bool,
    pub(crate) value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value_base64: Option<String>,
    pub(crate) value_bytes: usize,
}

impl Preview {
    pub(crate) fn new(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        value_bytes: usize,
        limit: usize,
    ) -> Self {
        let key_truncated = key.is_some_and(|key| key.len() > limit);
        let (key, key_base64) = text_or_base64(key, limit, key_truncated);
        let (value, value_base64) = text_or_base64(value, limit, value_bytes > limit);
        Self { key, key_base64, key_truncated, value, value_base64, value_bytes }
    }
}

fn text_or_base64(
    bytes: Option<&[u8]>,
    limit: usize,
    is_cut: bool,
) -> (Option<String>, Option<String>) {
    let Some(bytes) = bytes else { return (None, None) };
    let bytes = &bytes[..bytes.len().min(limit)];
    let text = match str::from_utf8(bytes) {
        // The cut went through a character.
        Err(error) if is_cut && error.error_len().is_none() => &bytes[..error.valid_up_to()],
        Err(_) => return (None, Some(BASE64_STANDARD.encode(bytes))),
        Ok(_) => bytes,
    };
    (Some(String::from_utf8_lossy(text).into_owned()), None)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stats {
    pub(crate) intake: String,
    pub(crate) at: UnixMillis,
    #[serde(flatten)]
    pub(crate) coverage: Coverage,
    pub(crate) pending: u64,
    pub(crate) pending_bytes: u64,
    pub(crate) lag: u64,
    pub(crate) counters: Counters,
    pub(crate) lateness: Lateness,
    pub(crate) instances: Vec<InstanceStats>,
    pub(crate) partitions: Vec<PartitionStats>,
    pub(crate) targets: Vec<TargetStatus>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub(crate) scheduled: u64,
    pub(crate) delivered: u64,
    pub(crate) cancelled: u64,
    pub(crate) replaced: u64,
    pub(crate) dead_letters: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lateness {
    pub(crate) bounds_seconds: Vec<f64>,
    /// One for each bound, and one for all that is above them.
    pub(crate) counts: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct InstanceStats {
    pub(crate) instance: String,
    pub(crate) url: String,
    pub(crate) state: String,
    pub(crate) detail: Option<String>,
    pub(crate) partitions: Vec<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) counters: Option<Counters>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lateness: Option<Lateness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) standby: Option<StandbyCopies>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) restore: Option<RestoreStatus>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PartitionStats {
    pub(crate) partition: i32,
    pub(crate) instance: Option<String>,
    pub(crate) state: String,
    pub(crate) detail: Option<String>,
    /// These three are unknown when no instance answered.
    pub(crate) pending: Option<u64>,
    pub(crate) pending_bytes: Option<u64>,
    pub(crate) lag: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TracedEvent {
    #[serde(flatten)]
    pub(crate) event: kdelay_protocol::Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) read: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Trace {
    pub(crate) events: Vec<TracedEvent>,
    pub(crate) next: Option<String>,
}

/// How the JSON spells a variant without fields.
pub(crate) fn word(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_that_cuts_a_character_is_still_text() {
        let payload = Preview::new(None, Some("añ".as_bytes()), 3, 2);
        assert_eq!((payload.value.as_deref(), payload.value_base64), (Some("a"), None));
    }

    #[test]
    fn a_whole_value_that_ends_in_half_a_character_loses_nothing() {
        let payload = Preview::new(None, Some(b"a\xc3"), 2, 2);
        assert_eq!((payload.value, payload.value_base64.as_deref()), (None, Some("YcM=")));
    }
}
