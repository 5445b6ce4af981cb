//! A log slot's index file: messages in the order of their payloads, and which have been removed.

use std::ops::Range;

use crate::codec::{self, Decode, DecodeError, Encode, Magic, PREAMBLE_BYTES};
use crate::frame::Message;
use crate::position::{Serial, SlotId};

pub(crate) const MAGIC: Magic = *b"KDIX";
/// The checksum in front of each payload.
pub const PAYLOAD_OVERHEAD: u32 = 4;

/// One message of a log slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct IndexEntry {
    pub message: Message,
    /// The log segment of `T.state` that holds its latest copy.
    pub segment: u32,
    pub payload_bytes: u32,
}

/// Where a payload lies: after `position` bytes of earlier payloads and their overhead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub slot: SlotId,
    pub position: u32,
    pub payload_bytes: u32,
    pub serial: Serial,
}

impl Extent {
    pub(crate) fn in_file(self) -> Range<u64> {
        let start = PREAMBLE_BYTES + u64::from(self.position);
        start..start + u64::from(PAYLOAD_OVERHEAD) + u64::from(self.payload_bytes)
    }
}

#[derive(Encode, Decode)]
pub(crate) enum IndexRecord {
    Inserted(IndexEntry),
    /// By its ordinal among the slot's messages.
    Removed(u32),
}

/// Every entry that was inserted, and whether it is still pending.
pub(crate) fn decode(file: &[u8]) -> Result<Vec<(IndexEntry, bool)>, DecodeError> {
    let mut rest = codec::strip_preamble(MAGIC, file)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        match codec::take(&mut rest)? {
            IndexRecord::Inserted(entry) => entries.push((entry, true)),
            IndexRecord::Removed(ordinal) => {
                let entry = entries.get_mut(ordinal as usize);
                entry.ok_or(DecodeError::Damaged("an entry is removed before it is inserted"))?.1 =
                    false;
            }
        }
    }
    Ok(entries)
}
