//! What a request asks for, once it has been read and checked.

use std::time::Duration;

use crate::keyword::keyword_enum;
use crate::{ParseError, Series, UnixMillis};

/// The longest id.
pub const MAX_ID_BYTES: usize = 512;
/// The longest tag.
pub const MAX_TAG_BYTES: usize = 512;
/// The most tags that a message may have.
pub const MAX_TAGS: usize = 8;

keyword_enum! {
    /// What a schedule does when its id is pending.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum IfPending {
        /// It takes the place of the pending message.
        #[default]
        Replace = "replace",
        /// It is dropped.
        Keep = "keep",
        /// Its key, value, headers and tags are taken, and the time stays.
        KeepDue = "keep-due",
    }
}

/// A valid request. Its target is a legal topic name that the intake allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    /// Hold this record, replacing any pending message with the same target and id.
    Schedule(Schedule<'a>),
    /// Drop a pending message.
    Cancel {
        /// `None` only in the etf1 dialect, whose ids are per intake.
        target: Option<&'a str>,
        /// The message's id.
        id: &'a [u8],
        /// Only for an etf1 tombstone that kept a readable `scheduler-epoch`.
        due: Option<UnixMillis>,
    },
    /// Drop every earlier message that has a tag.
    CancelTag {
        /// `None` for every target.
        target: Option<&'a str>,
        /// The tag.
        tag: &'a [u8],
    },
    /// Hold a pending message, or let it go on.
    Pause {
        /// The message's target.
        target: &'a str,
        /// The message's id.
        id: &'a [u8],
        /// False to resume.
        paused: bool,
    },
    /// Give a pending message a new time and keep its payload.
    Reschedule {
        /// The message's target.
        target: &'a str,
        /// The message's id.
        id: &'a [u8],
        /// The new due time, spread included.
        due: UnixMillis,
    },
}

/// A message to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule<'a> {
    /// The topic to deliver to.
    pub target: &'a str,
    /// The caller's name for the message.
    pub id: Option<&'a [u8]>,
    /// The due time, spread included. For a series, that of its first occurrence.
    pub due: UnixMillis,
    /// The partition to deliver to, if the caller chose one.
    pub partition: Option<i32>,
    /// The lateness past which the message is dead-lettered.
    pub max_late: Option<Duration>,
    /// The `delayed-attempt` that the delivery will carry.
    pub attempt: Option<u32>,
    /// How the message recurs.
    pub series: Option<Series>,
    /// Whether the record has [tags](crate::Record::tags).
    pub is_tagged: bool,
    /// What to do when its id is pending.
    pub if_pending: IfPending,
    /// The longest that a run of replacements may take, from its first request.
    pub max_wait: Option<Duration>,
    /// How long its id counts as pending once it has ended.
    pub remember: Option<Duration>,
}

pub(crate) fn checked_id(id: &[u8]) -> Result<&[u8], ParseError> {
    match id.len() {
        0 => Err(ParseError::new(id, "is empty; give the message a name")),
        1..=MAX_ID_BYTES => Ok(id),
        _ => Err(ParseError::new(id, format_args!("is over {MAX_ID_BYTES} bytes; shorten it"))),
    }
}
