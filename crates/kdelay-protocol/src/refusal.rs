//! Why a request became a dead letter.
//!
//! Invariant: a detail is at most [`MAX_DETAIL_BYTES`] long, whatever the request held.

use std::fmt;

use crate::keyword::keyword_enum;
use crate::{ParseError, UnixMillis};

const MAX_DETAIL_BYTES: usize = 1000;

keyword_enum! {
    /// The value of `delayed-error`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    #[non_exhaustive]
    pub enum Reason {
        /// The request could not be understood, or is past a limit.
        InvalidRequest = "invalid-request",
        /// The intake's rules or the broker do not allow the target.
        TargetForbidden = "target-forbidden",
        /// The target topic or partition does not exist.
        TargetMissing = "target-missing",
        /// The target would not take this record.
        TargetRejected = "target-rejected",
        /// The message was later than its `delay-max-late`.
        TooLate = "too-late",
        /// The retry ladder has no further step.
        RetriesExhausted = "retries-exhausted",
    }
}

impl Reason {
    /// Every reason, in the order of declaration.
    pub const ALL: [Self; 6] = [
        Self::InvalidRequest,
        Self::TargetForbidden,
        Self::TargetMissing,
        Self::TargetRejected,
        Self::TooLate,
        Self::RetriesExhausted,
    ];
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A request that will not be carried out, with as much of it as was readable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
#[non_exhaustive]
pub struct Refusal {
    /// The kind of fault.
    pub reason: Reason,
    /// One sentence with the cause and the fix, of at most 1,000 bytes.
    pub detail: String,
    /// When the message would have been due.
    pub due: Option<UnixMillis>,
    /// The target, if it is a legal topic name.
    pub target: Option<String>,
    /// The id, if it is a legal one.
    pub id: Option<Vec<u8>>,
}

impl Refusal {
    /// A refusal that names no message. A long `detail` is cut.
    #[cold]
    pub fn new(reason: Reason, detail: impl fmt::Display) -> Self {
        let detail = shortened(&detail.to_string()).to_owned();
        Self { reason, detail, due: None, target: None, id: None }
    }

    pub(crate) fn invalid(detail: impl fmt::Display) -> Self {
        Self::new(Reason::InvalidRequest, detail)
    }

    pub(crate) fn bad_value(header: &str, error: ParseError) -> Self {
        Self::invalid(format_args!("{header} {error}"))
    }

    pub(crate) fn due_at(self, due: UnixMillis) -> Self {
        Self { due: Some(due), ..self }
    }

    pub(crate) fn naming(self, target: Option<&str>, id: Option<&[u8]>) -> Self {
        Self { target: target.map(str::to_owned), id: id.map(<[u8]>::to_vec), ..self }
    }
}

pub(crate) fn shortened(detail: &str) -> &str {
    &detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)]
}
