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
    /// As in `delayed-source`. Empty if the event is about no single message.
    pub source: String,
    /// The delivery's partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    /// The delivery's offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The topic that a redirect had it delivered to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirected_to: Option<String>,
    /// Why it was dead-lettered; what an unmatched request asked for; what an operator has set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Who made the change: a token's name, or a request's source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Event {
    /// One that says no more than this.
    pub fn new(event: EventKind, at: UnixMillis, source: String) -> Self {
        let (due, id, target, partition, offset, redirected_to, detail, by) = Default::default();
        Self { event, at, due, id, target, source, partition, offset, redirected_to, detail, by }
    }

    /// Its record's key, which puts all that is about one id into one partition.
    pub fn key(&self) -> &str {
        let source = Some(&self.source).filter(|source| !source.is_empty());
        self.id.as_ref().or(source).or(self.target.as_ref()).map_or("", String::as_str)
    }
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
    /// Its dead letter was sent again.
    Resent,
    /// Its dead letter was marked as dealt with.
    Discarded,
    /// An operator paused a target.
    TargetPaused,
    /// An operator resumed a target.
    TargetResumed,
    /// An operator set or removed a target's rate limit.
    TargetLimited,
    /// An operator set or removed a target's redirect.
    TargetRedirected,
    /// An operator cancelled all that meets a filter.
    CancelledMatching,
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
            Self::Resent => "resent",
            Self::Discarded => "discarded",
            Self::TargetPaused => "target-paused",
            Self::TargetResumed => "target-resumed",
            Self::TargetLimited => "target-limited",
            Self::TargetRedirected => "target-redirected",
            Self::CancelledMatching => "cancelled-matching",
        }
    }
}
