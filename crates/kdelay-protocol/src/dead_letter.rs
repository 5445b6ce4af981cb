//! Turns a request into a dead letter, and a dead letter back into a request.
//!
//! Invariant: a resent request is unnamed, so it replaces nothing. Its last header gives the source
//! and the id that its delivery carries.

use crate::builder::format_instant;
use crate::controls::{Control, Controls};
use crate::delivery::{emit_number, emit_source};
use crate::header::{self, DELAYED_DUE, DELAYED_ERROR, DELAYED_ERROR_DETAIL, DELAYED_SOURCE};
use crate::read::Op;
use crate::refusal::shortened;
use crate::request::checked_id;
use crate::{Dialect, Reason, Record, Source, UnixMillis, checked_topic};

/// Calls `emit` with each header of the dead letter for `request`: the request's, then the four
/// that explain it, which replace any from an earlier trip. A long `detail` is cut.
pub fn dead_letter_headers(
    request: Record<'_>,
    source: Source<'_>,
    due: Option<UnixMillis>,
    reason: Reason,
    detail: &str,
    mut emit: impl FnMut(&[u8], Option<&[u8]>),
) {
    for &(name, value) in request.headers {
        if !header::is_any(
            name,
            &[DELAYED_SOURCE, DELAYED_DUE, DELAYED_ERROR, DELAYED_ERROR_DETAIL],
        ) {
            emit(name, value);
        }
    }
    emit_source(&mut emit, source);
    if let Some(due) = due {
        emit_number(&mut emit, DELAYED_DUE, due.0);
    }
    emit(DELAYED_ERROR.as_bytes(), Some(reason.as_str().as_bytes()));
    emit(DELAYED_ERROR_DETAIL.as_bytes(), Some(shortened(detail).as_bytes()));
}

/// A request that sends a dead letter again. Its value is the dead letter's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resend {
    /// The dead letter's key; in etf1, where the key is the id, one made from its source.
    pub key: Option<Vec<u8>>,
    /// The request's headers.
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// The original due time.
    pub due: UnixMillis,
}

/// What a resent message keeps of its first trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resent<'a> {
    /// As in `delayed-source`.
    pub source: &'a str,
    /// The id of a named message.
    pub id: Option<&'a [u8]>,
}

impl<'a> Resent<'a> {
    /// Reads a `delayed-resend` header.
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let mut parts = value.splitn(2, |&byte| byte == b' ');
        let (source, id) = (str::from_utf8(parts.next()?).ok()?, parts.next());
        checked_topic(Source::parse(source)?.topic).ok()?;
        id.is_none_or(|id| checked_id(id).is_ok()).then_some(Self { source, id })
    }

    fn to_header(self) -> Vec<u8> {
        let id = self.id.into_iter().flat_map(|id| [b" ", id]);
        [self.source.as_bytes()].into_iter().chain(id).flatten().copied().collect()
    }
}

/// Why a dead letter cannot be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResendError {
    /// It lacks a header that its kind of dead letter has.
    #[error("it has no readable {0} header; send it as a new request instead")]
    Incomplete(&'static str),
    /// What it asked for was never understood, or its payload was left out.
    #[error("it was refused as invalid; fix what its detail names and send a new request")]
    Invalid,
    /// It holds no message.
    #[error(
        "it is a cancel or a reschedule, or the like, and holds no message; send a new one if still needed"
    )]
    NotASchedule,
}

impl Dialect {
    /// The header that names a request's target.
    #[doc(hidden)]
    pub fn target_header(self) -> &'static str {
        match self {
            Self::Kdelay => header::TARGET,
            Self::Etf1 => header::SCHEDULER_TARGET_TOPIC,
        }
    }

    /// The id of the message in a dead letter.
    #[doc(hidden)]
    pub fn dead_letter_id(self, dead_letter: Record<'_>) -> Option<&[u8]> {
        match (dead_letter.last_header(header::DELAYED_RESEND).and_then(Resent::parse), self) {
            (Some(resent), _) => resent.id,
            (None, Self::Kdelay) => Controls::of(dead_letter.headers).bytes(Control::Id),
            (None, Self::Etf1) => dead_letter.key,
        }
    }

    /// The same as [`Self::resend`], for a delivery with the letter's own source and id.
    #[doc(hidden)]
    pub fn resend_as_original(self, dead_letter: Record<'_>) -> Result<Resend, ResendError> {
        let mut resend = self.resend(dead_letter)?;
        let source = dead_letter.last_header(DELAYED_SOURCE).and_then(|it| str::from_utf8(it).ok());
        let id = self.dead_letter_id(dead_letter).filter(|id| checked_id(id).is_ok());
        let value = Resent { source: source.unwrap_or_default(), id }.to_header();
        resend.headers.push((header::DELAYED_RESEND.into(), Some(value)));
        Ok(resend)
    }

    /// The request that delivers `dead_letter` once, unnamed, at its original due time.
    ///
    /// It keeps the target, the partition, the tags and the user's own headers. A message whose retries ran
    /// out had no due time, and takes the time at which they did.
    pub fn resend(self, dead_letter: Record<'_>) -> Result<Resend, ResendError> {
        let text = |name| str::from_utf8(dead_letter.last_header(name)?).ok();
        let reason = text(DELAYED_ERROR).and_then(|text| text.parse::<Reason>().ok());
        let reason = reason.ok_or(ResendError::Incomplete(DELAYED_ERROR))?;
        let source = text(DELAYED_SOURCE).and_then(Source::parse);
        let source = source.ok_or(ResendError::Incomplete(DELAYED_SOURCE))?;
        if reason == Reason::InvalidRequest {
            return Err(ResendError::Invalid);
        }
        let is_schedule = match self {
            Self::Kdelay => Op::of(&Controls::of(dead_letter.headers)) == Ok(Op::Schedule),
            Self::Etf1 => dead_letter.value.is_some(),
        };
        if !is_schedule {
            return Err(ResendError::NotASchedule);
        }
        let due = text(DELAYED_DUE)
            .and_then(|text| text.parse().ok().map(UnixMillis))
            .or((reason == Reason::RetriesExhausted).then_some(source.timestamp))
            .ok_or(ResendError::Incomplete(DELAYED_DUE))?;

        let (key, time_header, time) = match self {
            Self::Kdelay => {
                (dead_letter.key.map(<[u8]>::to_vec), header::UNTIL, format_instant(due))
            }
            Self::Etf1 => (
                Some(format!("resend:{source}").into_bytes()),
                header::SCHEDULER_EPOCH,
                due.0.div_ceil(1000).to_string(),
            ),
        };
        let kept = |name| {
            (self.passes_on(name)
                || header::is_any(name, &[header::TARGET, header::PARTITION, header::TAG]))
                && !header::is(name, time_header)
        };
        let headers = (dead_letter.headers.iter())
            .filter(|(name, _)| kept(name))
            .map(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec)))
            .chain([(time_header.into(), Some(time.into_bytes()))])
            .collect();
        Ok(Resend { key, headers, due })
    }
}
