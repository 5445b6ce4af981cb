//! The bodies that show pending messages.
//!
//! Invariant: a field that the first release lacks has a default, since such a peer may answer.

use std::time::Duration;

use kdelay_engine::{Cursor, Pending};
use kdelay_protocol::{IfPending, UnixMillis};
use serde::{Deserialize, Serialize};

use super::{Coverage, Preview};

/// Enough for any header that kdelay itself reads, however little of the value is wanted.
const LEAST_HEADER_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(crate) struct PendingMessage {
    pub(crate) id: Option<String>,
    pub(crate) target: String,
    pub(crate) due: UnixMillis,
    pub(crate) source: String,
    pub(crate) partition: i32,
    pub(crate) series: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) next_times: Option<Vec<UnixMillis>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) runs_left: Option<u64>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(default)]
    pub(crate) paused: bool,
    #[serde(default)]
    pub(crate) options: MessageOptions,
    #[serde(flatten)]
    pub(crate) payload: Preview,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) headers: Vec<(String, Option<String>)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) headers_truncated: bool,
}

/// Those that a message has.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MessageOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) partition: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_late_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) if_pending: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_wait_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) remember_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) times: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) end: Option<UnixMillis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) misfire: Option<String>,
}

impl PendingMessage {
    pub(crate) fn new(pending: Pending, preview_bytes: usize) -> Self {
        let (key, value) = (pending.key.as_deref(), pending.value.as_deref());
        let payload = Preview::new(key, value, pending.value_bytes, preview_bytes);
        let (limit, mut headers_truncated) = (preview_bytes.max(LEAST_HEADER_BYTES), false);
        let mut text = |bytes: &[u8]| {
            headers_truncated |= bytes.len() > limit;
            String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into_owned()
        };
        let headers = pending.headers.iter();
        let headers = headers.map(|(name, value)| (text(name), value.as_deref().map(&mut text)));
        let (headers, options) = (headers.collect(), MessageOptions::of(&pending));
        let Pending { partition, id, target, due, source, tags, paused, series, .. } = pending;
        let runs_left = series.as_ref().and_then(|series| series.runs_left);
        let (series, next_times) = series.map(|it| (it.schedule, it.next_times)).unzip();
        Self {
            id,
            target,
            due,
            source,
            partition,
            series,
            next_times,
            runs_left,
            tags,
            paused,
            options,
            payload,
            headers,
            headers_truncated,
        }
    }
}

impl MessageOptions {
    fn of(Pending { options, series, .. }: &Pending) -> Self {
        let millis = |span: Option<Duration>| span.map(|span| span.as_millis() as u64);
        let if_pending = Some(options.if_pending).filter(|&it| it != IfPending::default());
        Self {
            partition: options.partition,
            max_late_ms: millis(options.max_late),
            attempt: options.attempt,
            if_pending: if_pending.map(|it| it.as_str().to_owned()),
            max_wait_ms: millis(options.max_wait),
            remember_ms: millis(options.remember),
            times: series.as_ref().and_then(|series| series.times),
            end: series.as_ref().and_then(|series| series.end),
            misfire: series.as_ref().map(|series| series.misfire.as_str().to_owned()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MessagePage {
    pub(crate) messages: Vec<PendingMessage>,
    pub(crate) next: Option<Cursor>,
    #[serde(flatten)]
    pub(crate) coverage: Coverage,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Lookup {
    pub(crate) messages: Vec<PendingMessage>,
    #[serde(flatten)]
    pub(crate) coverage: Coverage,
}

/// One call's part of a count.
#[derive(Serialize, Deserialize)]
pub(crate) struct CountPage {
    pub(crate) matched: u64,
    pub(crate) examined: u64,
    pub(crate) next: Option<String>,
    #[serde(flatten)]
    pub(crate) coverage: Coverage,
}
