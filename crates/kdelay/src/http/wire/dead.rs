//! The bodies of the routes for dead letters.

use kdelay_protocol::UnixMillis;
use serde::{Deserialize, Serialize};

use super::Preview;
use crate::dead::Count;
use crate::done::LetterState;

/// A record's position in the dead-letter topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PartitionOffset {
    pub(crate) partition: i32,
    pub(crate) offset: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DeadLetter {
    #[serde(flatten)]
    pub(crate) place: PartitionOffset,
    pub(crate) at: Option<UnixMillis>,
    #[serde(default)]
    pub(crate) state: LetterState,
    pub(crate) reason: Option<String>,
    pub(crate) detail: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) target: Option<String>,
    pub(crate) due: Option<UnixMillis>,
    pub(crate) source: Option<String>,
    #[serde(flatten)]
    pub(crate) payload: Preview,
    pub(crate) headers: Vec<(String, Option<String>)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) headers_truncated: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DeadLetterPage {
    pub(crate) dead_letters: Vec<DeadLetter>,
    pub(crate) next: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResendRequest {
    pub(crate) dead_letters: Vec<PartitionOffset>,
    #[serde(default)]
    pub(crate) dry_run: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) again: bool,
    /// Unless it is given, a letter that is asked for by itself is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) even_if_cancelled: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DiscardRequest {
    pub(crate) dead_letters: Vec<PartitionOffset>,
    #[serde(default)]
    pub(crate) dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CloseOutcome {
    Resent,
    WouldResend,
    Discarded,
    WouldDiscard,
    Refused,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CloseResult {
    #[serde(flatten)]
    pub(crate) place: PartitionOffset,
    pub(crate) outcome: CloseOutcome,
    #[serde(default)]
    pub(crate) state: LetterState,
    /// It was refused, and the same call may succeed later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) transient: bool,
    pub(crate) target: Option<String>,
    pub(crate) detail: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Closed {
    pub(crate) results: Vec<CloseResult>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DeadCounts {
    pub(crate) open: u64,
    pub(crate) counts: Vec<Count>,
    /// False while the topic has yet to be read to its end.
    pub(crate) complete: bool,
}
