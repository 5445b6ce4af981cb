//! The bodies of the routes that cancel, move, pause and resume.

use serde::{Deserialize, Serialize};

use super::Coverage;
use crate::message::{HeaderText, given};

/// The most definite first: of two outcomes, the lesser is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ChangeOutcome {
    Cancelled,
    Rescheduled,
    Paused,
    Resumed,
    NotPending,
    Unconfirmed,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ChangeResult {
    pub(crate) outcome: ChangeOutcome,
    pub(crate) id: String,
    pub(crate) target: Option<String>,
    pub(crate) detail: Option<String>,
}

/// A message, by its id or else its source.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CancelRequest {
    pub(crate) id: Option<HeaderText>,
    pub(crate) source: Option<String>,
    pub(crate) target: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SourceResult {
    pub(crate) outcome: ChangeOutcome,
    pub(crate) source: String,
    pub(crate) detail: Option<String>,
}

/// How far a cancel by filter is.
#[derive(Serialize, Deserialize)]
pub(crate) struct CancelStatus {
    /// Of its record in the ids topic.
    pub(crate) offset: u64,
    pub(crate) in_force: bool,
    /// Where it is not known to be in force.
    pub(crate) waiting_partitions: Vec<i32>,
    pub(crate) done: bool,
    pub(crate) cancelled: u64,
    pub(crate) ratio: f64,
    #[serde(flatten)]
    pub(crate) coverage: Coverage,
}

/// One message, or without an id a whole target.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PauseRequest {
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<HeaderText>,
    pub(crate) target: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Paused {
    pub(crate) target: String,
    pub(crate) paused: bool,
}

/// A null removes the limit, so the field may not be left out by mistake.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limit {
    pub(crate) target: String,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) rate: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Limited {
    pub(crate) target: String,
    pub(crate) rate: Option<f64>,
    /// What holds without it.
    pub(crate) configured: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redirect {
    pub(crate) target: String,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) to: Option<String>,
}
