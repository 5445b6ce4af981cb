//! Carries a frame of any size in Kafka records of a fixed greatest size.
//!
//! Invariant: a frame comes out whole or not at all.

use bytes::Bytes;

use crate::codec::DecodeError;
use crate::position::LogOffset;

/// The most that one record of `T.state` holds; well within a broker's default limit.
pub const MAX_PIECE_BYTES: usize = 512 << 10;

/// The count in a key is not trusted with more memory than this.
const MOST_RESERVED_PIECES: u64 = 32;

/// The key and value of each record that carries `frame`.
pub fn pieces(frame: &[u8], piece_bytes: usize) -> impl Iterator<Item = ([u8; 8], &[u8])> {
    let count = frame.len().div_ceil(piece_bytes) as u64;
    (0_u64..).zip(frame.chunks(piece_bytes)).map(move |(index, value)| {
        let key = index << 32 | count;
        (key.to_be_bytes(), value)
    })
}

/// Joins the records of `T.state` into frames.
#[derive(Debug, Default)]
pub struct Assembler {
    bytes: Vec<u8>,
    start: LogOffset,
    /// The key that would continue the frame in hand.
    expected: Option<u64>,
}

impl Assembler {
    /// Returns a frame and its first offset when this record completes one.
    ///
    /// Pieces without their beginning or end are passed over: a torn transaction leaves those, and
    /// the frames' sequence numbers show whether anything is missing.
    pub fn push(
        &mut self,
        offset: LogOffset,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<Option<(LogOffset, Bytes)>, DecodeError> {
        let key = key.and_then(|key| key.try_into().ok()).map(u64::from_be_bytes);
        let (key, value) = key.zip(value).ok_or(DecodeError::Foreign)?;
        let (index, count) = (key >> 32, key & u64::from(u32::MAX));
        if index >= count {
            return Err(DecodeError::Foreign);
        }
        let continues = self.expected.take() == Some(key);
        if index == 0 {
            self.bytes.clear();
            self.bytes.reserve(value.len() * count.min(MOST_RESERVED_PIECES) as usize);
            self.start = offset;
        } else if !continues {
            return Ok(None);
        }
        self.bytes.extend_from_slice(value);
        if index + 1 < count {
            self.expected = Some(key + (1 << 32));
            return Ok(None);
        }
        Ok(Some((self.start, std::mem::take(&mut self.bytes).into())))
    }
}
