//! Requests and pending messages, as the model knows them.

use std::rc::Rc;

use kdelay_protocol::{IfPending, Misfire, Reason, Source};
use siphasher::sip::SipHasher13;

use crate::request::{Kind, LADDER, Request, Selection, When};

/// A request's partition and offset.
pub(crate) type Origin = (i32, u64);
pub(super) type Name = (&'static str, String);

/// A request on the intake.
#[derive(Debug)]
pub(super) struct Sent {
    pub request: Request,
    pub origin: Origin,
    pub timestamp: u64,
    /// The most that any clock had shown when it was appended.
    pub latest_clock: u64,
    pub refusal: Option<Reason>,
    /// The size of its record.
    pub bytes: usize,
}

impl Sent {
    /// The greatest is the latest.
    pub(super) fn version(&self) -> (u64, Origin) {
        (self.timestamp, self.origin)
    }

    pub(super) fn name(&self) -> Option<Name> {
        Some((self.request.target, self.request.id.clone()?))
    }

    pub(super) fn source(&self) -> String {
        format!("delay/{}/{}@{}", self.origin.0, self.origin.1, self.timestamp)
    }

    pub(super) fn is_series(&self) -> bool {
        matches!(self.request.kind, Kind::Series { .. })
    }

    pub(super) fn wants_all(&self) -> bool {
        matches!(self.request.kind, Kind::Series { misfire: Misfire::All, .. })
    }

    pub(super) fn ends_superseded(&self) -> bool {
        !self.is_series() && self.ends_older()
    }

    /// Whether it takes the place of an older message with its name, or cancels that.
    pub(super) fn ends_older(&self) -> bool {
        self.request.kind == Kind::Cancel
            || (self.first_due().is_some() && self.request.if_pending != IfPending::Keep)
    }

    /// Whether the requests before it count for nothing after it.
    pub(super) fn starts_afresh(&self) -> bool {
        self.ends_older() && !self.request.is_conditional()
    }

    /// For a cancel by tag or filter. Without `queued_at`, whether it may match at some time.
    pub(super) fn selects(&self, other: &Sent, queued_at: Option<u64>) -> bool {
        let (own, request) = (&self.request, &other.request);
        let matches = match own.kind {
            Kind::CancelTag { everywhere } => {
                (everywhere || own.target == request.target) && request.tags.contains(&own.tags[0])
            }
            Kind::CancelFilter(selection) => other.is_among(selection, queued_at),
            _ => false,
        };
        matches && self.version() > other.version()
    }

    pub(super) fn is_among(&self, selection: Selection, queued_at: Option<u64>) -> bool {
        let request = &self.request;
        match selection {
            Selection::Target(target) => request.target == target,
            Selection::Tag(tag) => request.tags.contains(&tag),
            Selection::IdPrefix(prefix) => {
                request.id.as_ref().is_some_and(|id| id.starts_with(prefix))
            }
            Selection::Series => self.is_series(),
            Selection::Source(partition, offset, _) => self.origin == (partition, offset),
            Selection::Due(from, until) => queued_at.is_none_or(|at| (from..until).contains(&at)),
        }
    }

    /// What `delay-spread` adds. Series that are pending rely on this never changing.
    pub(super) fn shift(&self) -> u64 {
        let Some(spread_ms) = self.request.spread_ms else { return 0 };
        let place = [&self.origin.0.to_le_bytes()[..], &self.origin.1.to_le_bytes()].concat();
        let subject = self.request.id.as_ref().map_or(&place[..], String::as_bytes);
        SipHasher13::new().hash(&[self.request.target.as_bytes(), b"/", subject].concat())
            % spread_ms
    }

    pub(super) fn due(&self, when: When) -> u64 {
        when.due(self.timestamp) + self.shift()
    }

    /// The first occurrence of its series that is later than `after`.
    pub(super) fn next_after(&self, after: u64, every_ms: u64) -> u64 {
        let shift = self.shift();
        ((after - shift) / every_ms + 1) * every_ms + shift
    }

    /// For a request that makes a message.
    pub(super) fn first_due(&self) -> Option<u64> {
        match self.request.kind {
            Kind::Once(when) => Some(self.due(when)),
            Kind::Series { every_ms, .. } => Some(self.next_after(self.timestamp, every_ms)),
            Kind::Retry(taken) => LADDER.get(taken).map(|&step| self.due(When::For(step))),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Message {
    pub sent: Rc<Sent>,
    pub due: u64,
    /// Its due time, or when it was inserted if that was later.
    pub queued_at: u64,
    /// When the commit that last inserted it happened, and that commit's number.
    pub inserted: (u64, u64),
    /// The latest reschedule that took effect: the first and the last that it may have been, since
    /// several may ask for the same time.
    pub moved: Option<[(u64, Origin); 2]>,
    pub occurrence: u64,
    pub planned: u64,
    /// For the superseded occurrence of a series, the timestamp of the request that replaced it.
    pub replaced_at: Option<u64>,
    pub paused: bool,
    /// It is stored as an internal message, until the one that it follows has been handed on.
    pub is_waiting: bool,
}

impl Message {
    /// Follow with `Model::insert`.
    pub(super) fn new(sent: &Rc<Sent>, due: u64) -> Self {
        let (sent, (inserted, moved, replaced_at, paused)) = (Rc::clone(sent), Default::default());
        Self {
            sent,
            due,
            queued_at: due,
            inserted,
            moved,
            occurrence: 1,
            planned: due,
            replaced_at,
            paused,
            is_waiting: false,
        }
    }

    pub(super) fn source(&self) -> String {
        match self.sent.request.kind {
            Kind::Series { .. } => format!("{}#{}", self.sent.source(), self.occurrence),
            _ => self.sent.source(),
        }
    }

    /// Whether its series wants this occurrence passed over.
    pub(super) fn is_missed(&self, wall: u64) -> bool {
        let Kind::Series { every_ms, misfire: Misfire::Skip, .. } = self.sent.request.kind else {
            return false;
        };
        let successor = self.sent.next_after(self.due.max(self.planned), every_ms);
        wall > self.due + 60_000
            || successor <= self.sent.request.end.map_or(wall, |end| end.min(wall))
    }
}

pub(super) fn origin_of(source: &str) -> Origin {
    let source = Source::parse(source).expect("a source parses");
    (source.partition, source.offset)
}
