//! Requests and pending messages, as the model knows them.

use std::rc::Rc;

use kdelay_protocol::{Misfire, Reason, Source};
use siphasher::sip::SipHasher13;

use crate::request::{Kind, LADDER, Request, When};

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
        !self.is_series() && !matches!(self.request.kind, Kind::Reschedule(_))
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
            Kind::Cancel | Kind::Reschedule(_) | Kind::Invalid => None,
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
}

impl Message {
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
        wall > self.due + 60_000
            || self.sent.next_after(self.due.max(self.planned), every_ms) <= wall
    }
}

pub(super) fn origin_of(source: &str) -> Origin {
    let source = Source::parse(source).expect("a source parses");
    (source.partition, source.offset)
}
