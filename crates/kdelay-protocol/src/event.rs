//! The JSON objects on an intake's events topic.

use serde::{Deserialize, Serialize};

use crate::UnixMillis;

/// One thing that happened to a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// What happened.
    pub event: EventKind,
    /// When it happened.
    pub at: UnixMillis,
    /// When the message is or was due.
    pub due: Option<UnixMillis>,
    /// The message's id.
    pub id: Option<String>,
    /// The message's target.
    pub target: Option<String>,
    /// As in `delayed-source`.
    pub source: String,
    /// The delivery's partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    /// The delivery's offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EventKind {
    /// The message is pending.
    Scheduled,
    /// A later schedule took its id.
    Replaced,
    /// It has a new due time.
    Rescheduled,
    /// A cancel removed it.
    Cancelled,
    /// It is on its target.
    Delivered,
    /// It is on the dead-letter topic.
    DeadLettered,
    /// A cancel, reschedule, pause or resume found nothing in its own partition.
    Unmatched,
    /// Its id was pending or remembered, so `delay-if-pending` had the request dropped.
    Dropped,
    /// It is held until it is resumed.
    Paused,
    /// It is no longer held.
    Resumed,
}

impl EventKind {
    /// The kind as the JSON spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Replaced => "replaced",
            Self::Rescheduled => "rescheduled",
            Self::Cancelled => "cancelled",
            Self::Delivered => "delivered",
            Self::DeadLettered => "dead-lettered",
            Self::Unmatched => "unmatched",
            Self::Dropped => "dropped",
            Self::Paused => "paused",
            Self::Resumed => "resumed",
        }
    }
}
