//! A notice: one record of `T.ids`, which every shard of the intake reads.

use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use crate::cancel::Filter;
use crate::codec::{Decode, DecodeError, Encode, Envelope, EnvelopeWriter, Magic};
use crate::condition::{Ask, Offer, OfferReply, Summary, Verdict};
use crate::frame::NameHash;
use crate::pauses::{Overrides, Rate};
use crate::position::{IdsOffset, Serial};

const MAGIC: Magic = *b"KDID";
const REQUESTS: u8 = 0;
const PAUSE: u8 = 1;
const PAUSED_LIST: u8 = 2;
const LIMIT: u8 = 3;
const REDIRECT: u8 = 4;
const OVERRIDES: u8 = 5;
const KNOWN_TAGS: u8 = 6;
const USAGE: u8 = 129;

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
    Ask(Box<Ask>),
    Verdict(Box<Verdict>),
    /// Has the name's message looked at now, in case a cancel by tag or filter matches it.
    Check,
    /// This run is no more, as of the announcement's version. Later requests that had lost to it
    /// start again.
    Withdrawn(Box<Summary>),
    /// Asks every other shard to say when it has come this far.
    Poll,
    /// The shard has applied and answered all below this offset.
    Polled(IdsOffset),
    Offer(Box<Offer>),
    Reply(Box<OfferReply>),
    /// A cancel by tag, with the announcement's version, had ended the run that this request began
    /// before later ones joined it.
    Interrupted(Box<Version>),
}

impl IdOp {
    /// Whether it promises something, and so must not come from a transaction that may abort.
    pub fn is_binding(&self) -> bool {
        matches!(self, Self::Offer(_) | Self::Reply(_))
    }

    /// Whether it is part of the exchange about conditional requests.
    pub fn has_summary(&self) -> bool {
        matches!(
            self,
            Self::Ask(_) | Self::Verdict(_) | Self::Offer(_) | Self::Reply(_) | Self::Withdrawn(_)
        )
    }
}

/// A named request, as the other partitions are told of it, or a shard's answer to one.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Announcement {
    pub hash: NameHash,
    pub op: IdOp,
    pub version: Version,
}

/// What one instance has delivered to targets with rate limits, in one transaction.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Usage {
    pub instance: String,
    /// Rises with each of that instance's.
    pub sequence: u64,
    pub delivered: Vec<(Arc<str>, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Named requests of one partition, in offset order.
    Requests(Vec<Announcement>),
    /// An operator pauses or resumes a target.
    Pause {
        target: String,
        paused: bool,
    },
    /// An operator sets or removes a target's rate limit, or its redirect.
    Limit {
        target: String,
        rate: Option<Rate>,
    },
    Redirect {
        target: String,
        to: Option<Arc<str>>,
    },
    /// All that operators had set below `as_of`, so that older notices can be trimmed.
    PausedList {
        as_of: IdsOffset,
        targets: Vec<String>,
        overrides: Overrides,
    },
    /// The first release passes over it.
    Usage(Usage),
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
            Self::Limit { target, rate } => out.section(LIMIT, (target, rate)),
            Self::Redirect { target, to } => out.section(REDIRECT, (target, to)),
            Self::PausedList { as_of, targets, overrides } => {
                out.section(PAUSED_LIST, (as_of, targets));
                if !overrides.is_empty() {
                    out.section(OVERRIDES, overrides);
                }
            }
            Self::Usage(usage) => out.section(USAGE, usage),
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
            Ok(Self::PausedList { as_of, targets, overrides: envelope.or_default(OVERRIDES)? })
        } else if envelope.raw(LIMIT).is_some() {
            envelope.required(LIMIT).map(|(target, rate)| Self::Limit { target, rate })
        } else if envelope.raw(REDIRECT).is_some() {
            envelope.required(REDIRECT).map(|(target, to)| Self::Redirect { target, to })
        } else if envelope.raw(USAGE).is_some() {
            envelope.required(USAGE).map(Self::Usage)
        } else {
            envelope.or_default(REQUESTS).map(Self::Requests)
        }
    }
}
