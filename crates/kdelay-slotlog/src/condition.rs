//! What is stored and announced of requests whose effect depends on what is pending.

use kdelay_protocol::UnixMillis;

use crate::codec::{Decode, Encode};
use crate::notice::Version;

/// The latest request that set the time: a reschedule, or a replacement with `delay-max-wait`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Move {
    pub by: Version,
    #[bincode(with_serde)]
    pub due: UnixMillis,
    pub max_wait_ms: Option<u64>,
}

/// How far a series has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SeriesPlace {
    /// A hash of its timing headers.
    pub timing: u64,
    #[bincode(with_serde)]
    pub anchor: UnixMillis,
    pub occurrence: u64,
}

/// What a stretch of requests for one name adds up to: one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Summary {
    pub first: Version,
    pub last: Version,
    /// The request whose record is delivered.
    pub winner: Version,
    /// The winner takes the place of earlier records, as all but `keep` do.
    pub overwrites: bool,
    /// One of the requests is a replacement, which no remembered id stops.
    pub replaces: bool,
    /// The time that the first request gave, or a series' next.
    #[bincode(with_serde)]
    pub planned: UnixMillis,
    pub moved: Option<Move>,
    pub series: Option<SeriesPlace>,
    /// The message was still pending at this time.
    #[bincode(with_serde)]
    pub seen: UnixMillis,
    /// It has ended, and its id is remembered until this time.
    #[bincode(with_serde)]
    pub remembered_until: Option<UnixMillis>,
}

/// What a message knows of the requests around its own.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Condition {
    /// Of its own request alone.
    pub own: Summary,
    /// `None` while it knows of no other.
    pub merged: Option<Summary>,
    /// Requests before this one count for nothing: it is a cancel, or a plain schedule.
    pub floor: Option<Version>,
    /// Having lost, it has had the winner checked for a cancel by tag or filter.
    pub has_checked: bool,
    /// Its target, which the frame does not give for a request that has lost.
    pub target: String,
}
