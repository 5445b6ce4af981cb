//! A log slot's index file: messages in the order of their payloads, and which have been removed.

use std::ops::Range;

use crate::codec::{self, Decode, DecodeError, Encode, Magic, PREAMBLE_BYTES};
use crate::cold::ColdEntry;
use crate::frame::Message;
use crate::position::{Serial, SlotId};

pub(crate) const MAGIC: Magic = *b"KDIX";
/// The checksum in front of each payload.
pub const PAYLOAD_OVERHEAD: u32 = 4;
const REMOVED_TOO_SOON: DecodeError =
    DecodeError::Damaged("an entry is removed before it is inserted");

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

/// How far an index file has been read in portions, so that each need not decode all of it.
pub(crate) struct Bookmark {
    /// By ordinal, as of the file's first `noted` bytes.
    is_pending: Vec<bool>,
    noted: usize,
    /// The next entry: where its record begins, its ordinal, and where its payload lies.
    at: usize,
    ordinal: u32,
    position: u32,
}

impl Bookmark {
    pub(crate) fn new() -> Self {
        let at = PREAMBLE_BYTES as usize;
        Self { is_pending: Vec::new(), noted: at, at, ordinal: 0, position: 0 }
    }

    pub(crate) fn ordinal(&self) -> u32 {
        self.ordinal
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.at == self.noted
    }

    /// Moves on over the pending entries of `file`, up to the first that `take` refuses.
    pub(crate) fn read_on(
        &mut self,
        (slot, file): (SlotId, &[u8]),
        mut take: impl FnMut(ColdEntry) -> bool,
    ) -> Result<(), DecodeError> {
        codec::strip_preamble(MAGIC, file)?;
        let mut rest = &file[self.noted..];
        while !rest.is_empty() {
            match codec::take(&mut rest)? {
                IndexRecord::Inserted(_) => self.is_pending.push(true),
                IndexRecord::Removed(ordinal) => {
                    *self.is_pending.get_mut(ordinal as usize).ok_or(REMOVED_TOO_SOON)? = false;
                }
            }
        }
        (self.noted, rest) = (file.len(), &file[self.at..]);
        while !rest.is_empty() {
            if let IndexRecord::Inserted(entry) = codec::take(&mut rest)? {
                let Self { ordinal, position, .. } = *self;
                if self.is_pending[ordinal as usize]
                    && !take(ColdEntry { entry, slot, ordinal, position })
                {
                    break;
                }
                self.ordinal += 1;
                self.position += entry.payload_bytes + PAYLOAD_OVERHEAD;
            }
            self.at = file.len() - rest.len();
        }
        Ok(())
    }
}

/// Every entry that was inserted, and whether it is still pending.
pub(crate) fn decode(file: &[u8]) -> Result<Vec<(IndexEntry, bool)>, DecodeError> {
    let mut rest = codec::strip_preamble(MAGIC, file)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        match codec::take(&mut rest)? {
            IndexRecord::Inserted(entry) => entries.push((entry, true)),
            IndexRecord::Removed(ordinal) => {
                entries.get_mut(ordinal as usize).ok_or(REMOVED_TOO_SOON)?.1 = false;
            }
        }
    }
    Ok(entries)
}
