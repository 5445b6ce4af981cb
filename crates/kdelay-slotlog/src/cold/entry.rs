//! What the engine tells the cold index, asks of it, and is answered.

use std::ops::Range;

use bytes::Bytes;
use kdelay_protocol::UnixMillis;

use crate::codec::{Decode, Encode};
use crate::frame::{Flags, Message, NameHash};
use crate::index::{Extent, IndexEntry};
use crate::position::{Serial, SlotId};

/// A position in the order of delivery. No two pending messages of a shard have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct DueKey {
    #[bincode(with_serde)]
    pub due: UnixMillis,
    pub serial: Serial,
}

impl DueKey {
    pub const MAX: Self = Self { due: UnixMillis(u64::MAX), serial: Serial(u64::MAX) };

    pub fn of(message: &Message) -> Self {
        Self { due: message.due, serial: message.serial }
    }

    /// The least with this due time.
    pub fn first_at(due: UnixMillis) -> Self {
        Self { due, serial: Serial(0) }
    }
}

/// A message of a cold slot, and where it lies there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColdEntry {
    pub entry: IndexEntry,
    pub slot: SlotId,
    pub ordinal: u32,
    pub position: u32,
}

impl ColdEntry {
    pub fn key(&self) -> DueKey {
        DueKey::of(&self.entry.message)
    }

    pub fn extent(&self) -> Extent {
        let (payload_bytes, serial) = (self.entry.payload_bytes, self.entry.message.serial);
        Extent { slot: self.slot, position: self.position, payload_bytes, serial }
    }
}

/// The first `limit` messages among `keys`, for one target or for all.
#[derive(Clone, Debug)]
pub struct Scan {
    pub target: Option<u32>,
    pub keys: Range<DueKey>,
    pub limit: usize,
}

/// What a [`Scan`] found, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scanned {
    pub entries: Vec<ColdEntry>,
    /// That of the message that follows them, among its keys or not. `MAX` if none does.
    pub next: DueKey,
}

/// Picks messages by what the index has of them.
#[derive(Clone, Debug)]
pub struct EntryFilter {
    /// They lie in this many log segments, from the first one on.
    pub first_segment: u32,
    pub segments: usize,
    pub serials: Range<Serial>,
    pub tagged: bool,
}

impl EntryFilter {
    pub const ANY: Self = Self {
        first_segment: 0,
        segments: usize::MAX,
        serials: Serial(0)..Serial(u64::MAX),
        tagged: false,
    };

    pub fn admits(&self, IndexEntry { message, segment, .. }: &IndexEntry) -> bool {
        (segment.wrapping_sub(self.first_segment) as usize) < self.segments
            && self.serials.contains(&message.serial)
            && (!self.tagged || message.flags.has(Flags::TAGGED))
    }
}

/// A question about the cold slots. Each kind has the [`ColdAnswer`] of the same name.
#[derive(Debug)]
pub enum ColdRead {
    /// The messages with these names, and their superseded occurrences.
    Names(Vec<NameHash>),
    /// The messages that have any of these keys.
    Keys(Vec<DueKey>),
    Scans(Vec<Scan>),
    /// About `bytes` of one slot's messages, from an ordinal on.
    Slot {
        slot: SlotId,
        from: u32,
        only: EntryFilter,
        bytes: usize,
    },
    /// A scan that stops at about `bytes` of payloads. Reads those at `also`, and then its own.
    Page {
        scan: Option<Scan>,
        bytes: usize,
        also: Vec<Extent>,
    },
    /// How many messages are due before each of these times, which are sorted.
    Counts {
        target: Option<u32>,
        /// A target to leave out of all.
        except: Option<u32>,
        before: Vec<UnixMillis>,
    },
}

#[derive(Debug)]
pub enum ColdAnswer {
    Names(Vec<ColdEntry>),
    Keys(Vec<ColdEntry>),
    Scans(Vec<Scanned>),
    /// With the ordinal to go on from.
    Slot(Vec<ColdEntry>, u32),
    Page(Scanned, Vec<Bytes>),
    Counts(Vec<u64>),
}
