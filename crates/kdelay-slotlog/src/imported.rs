//! The value of a request's `delay-import` header: all that was decided about a message elsewhere.

use kdelay_protocol::{Record, UnixMillis};

use crate::codec::{self, Decode, DecodeError, Encode, Magic};
use crate::payload::{Meta, Payload};

const MAGIC: Magic = *b"KDIM";

/// What a stored message stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum Role {
    #[default]
    Pending,
    /// It was due when a request of this time took its name, and still leaves.
    Superseded(#[bincode(with_serde)] UnixMillis),
    /// An id that counts as pending until its `due`. With its timing's hash, if it was a series.
    Remembered(Option<u64>),
    /// A dead letter that was sent again. Its id is only for its delivery.
    Resent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Imported<'a> {
    pub target: &'a str,
    pub role: Role,
    /// Its `origin` is the message's source.
    pub meta: Meta<'a>,
}

impl<'a> Imported<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(codec::preamble(MAGIC));
        codec::put(out, (self.target, self.role));
        Payload::encode(&self.meta, Record::default(), out);
    }

    /// Any producer could have written it, so nothing in the result has been checked.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let mut rest = codec::strip_preamble(MAGIC, bytes)?;
        let (target, role) = codec::take(&mut rest)?;
        Ok(Self { target, role, meta: Payload::decode(rest)?.meta })
    }
}
