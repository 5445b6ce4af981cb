//! A notice: one record of `T.ids`, which every shard of the intake reads.

use kdelay_protocol::UnixMillis;

use crate::cancel::Filter;
use crate::codec::{Decode, DecodeError, Encode, Envelope, EnvelopeWriter, Magic};
use crate::condition::Summary;
use crate::frame::NameHash;
use crate::position::{IdsOffset, Serial};

const MAGIC: Magic = *b"KDID";
const REQUESTS: u8 = 0;
const PAUSE: u8 = 1;
const PAUSED_LIST: u8 = 2;
const KNOWN_TAGS: u8 = 3;

/// Orders the requests of different partitions; the greatest is the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Version {
    #[bincode(with_serde)]
    pub appended: UnixMillis,
    pub partition: i32,
    pub serial: Serial,
}

impl Version {
    /// In place of a partition, for what every shard must apply.
    pub const NO_PARTITION: i32 = -1;

    /// Within a partition offsets decide, since timestamps may be a producer's.
    pub fn is_after(self, other: Self) -> bool {
        if self.partition == other.partition { self.serial > other.serial } else { self > other }
    }
}

/// What an announcement does, mostly to an older message of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum IdOp {
    Schedule,
    ScheduleSeries,
    Cancel,
    /// A cancel that also matches a message with this due time, however the timestamps compare.
    CancelDue(#[bincode(with_serde)] UnixMillis),
    Reschedule(#[bincode(with_serde)] UnixMillis),
    /// Pauses or resumes the name. When a paused message is replaced from another partition, its
    /// shard repeats the pause, with the version of the request that made it.
    Pause(bool, Option<Box<Version>>),
    /// The hash is a tag's.
    CancelTag,
    CancelFilter(Box<Filter>),
    /// What the shard knows of the name's conditional requests.
    Merge(Box<Summary>),
    /// Repeats the version of a cancel or a plain schedule, for a summary that reaches past it.
    Floor(Box<Version>),
    /// Has the name's message looked at now, in case a cancel by tag or filter matches it.
    Check,
    /// Such a cancel, at the announcement's time, has removed the message of this request. Later
    /// requests that had lost to it start again.
    Withdrawn(Box<Version>),
    /// Asks every other shard to say when it has come this far.
    Poll,
    /// The shard has applied and answered all below this offset.
    Polled(IdsOffset),
}

/// A named request, as the other partitions are told of it, or a shard's answer to one.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Announcement {
    pub hash: NameHash,
    pub op: IdOp,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Named requests of one partition, in offset order.
    Requests(Vec<Announcement>),
    /// An operator pauses or resumes a target.
    Pause { target: String, paused: bool },
    /// All that was paused below `as_of`, so that older pauses can be trimmed.
    PausedList { as_of: IdsOffset, targets: Vec<String> },
}

impl Notice {
    /// An operator cancels the messages that match, and were requested up to `at`.
    pub fn cancel(filter: Filter, at: UnixMillis) -> Self {
        let version = Version { appended: at, partition: Version::NO_PARTITION, serial: Serial(0) };
        let op = IdOp::CancelFilter(filter.into());
        Self::Requests(vec![Announcement { hash: NameHash([0; 16]), op, version }])
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = EnvelopeWriter::new(MAGIC, 256);
        match self {
            Self::Requests(announcements) => out.section(REQUESTS, announcements),
            Self::Pause { target, paused } => out.section(PAUSE, (target, paused)),
            Self::PausedList { as_of, targets } => out.section(PAUSED_LIST, (as_of, targets)),
        }
        out.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let envelope = Envelope::open(MAGIC, KNOWN_TAGS, bytes)?;
        if envelope.raw(PAUSE).is_some() {
            let (target, paused) = envelope.required(PAUSE)?;
            Ok(Self::Pause { target, paused })
        } else if envelope.raw(PAUSED_LIST).is_some() {
            let (as_of, targets) = envelope.required(PAUSED_LIST)?;
            Ok(Self::PausedList { as_of, targets })
        } else {
            envelope.or_default(REQUESTS).map(Self::Requests)
        }
    }
}
