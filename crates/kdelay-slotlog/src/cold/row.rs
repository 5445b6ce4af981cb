//! One row of a run, and the three orders that rows are sorted in.

use kdelay_protocol::UnixMillis;

use super::entry::{ColdEntry, DueKey};
use crate::frame::{Flags, Message, Name, NameHash};
use crate::index::IndexEntry;
use crate::position::{Serial, SlotId};

pub(super) const NAMED_BYTES: usize = 67;
/// A run with no named message leaves out the name.
pub(super) const UNNAMED_BYTES: usize = 43;
/// Enough for any due time up to `UnixMillis::MAX_DUE`, and for any offset that Kafka will reach.
const MOST_IN_48_BITS: u64 = (1 << 48) - 1;

// Where each field begins. Numbers are big-endian.
const DUE: usize = 1;
const SERIAL: usize = 9;
const TARGET: usize = 17;
const SLOT: usize = 21;
const ORDINAL: usize = 25;
const POSITION: usize = 29;
const PAYLOAD_BYTES: usize = 33;
const SEGMENT: usize = 37;
const FLAGS: usize = 41;
const IS_NAMED: usize = 42;
const HASH: usize = 43;
const SCHEDULED_AT: usize = 59;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Due,
    Target,
    /// Of named messages alone.
    Name,
}

fn field<const N: usize>(row: &[u8], at: usize) -> [u8; N] {
    row[at..at + N].try_into().expect("the slice has that length")
}

impl Order {
    /// As they lie in a run's file.
    pub(super) const ALL: [Self; 3] = [Self::Due, Self::Target, Self::Name];

    pub(super) fn of(target: Option<u32>) -> Self {
        if target.is_some() { Self::Target } else { Self::Due }
    }

    /// The key of a row in its stored form.
    #[inline]
    pub(super) fn key(self, row: &[u8]) -> u128 {
        let target = match self {
            Self::Name => return u128::from_le_bytes(field(row, HASH)),
            Self::Target => Some(u32::from_be_bytes(field(row, TARGET))),
            Self::Due => None,
        };
        let [due, serial] = [DUE, SERIAL].map(|at| u64::from_be_bytes(field(row, at)));
        sort_key(target, DueKey { due: UnixMillis(due), serial: Serial(serial) })
    }
}

/// The key in [`Order::of`] that target.
#[inline]
pub(super) fn sort_key(target: Option<u32>, DueKey { due, serial }: DueKey) -> u128 {
    let Some(target) = target else { return u128::from(due.0) << 64 | u128::from(serial.0) };
    let [due, serial] = [due.0, serial.0].map(|it| u128::from(it.min(MOST_IN_48_BITS)));
    u128::from(target) << 96 | due << 48 | serial
}

/// The weight of a row in its stored form.
pub(super) fn weight(row: &[u8]) -> i8 {
    row[0].cast_signed()
}

/// An entry with a weight: 1 where it was inserted, and -1 where it was removed.
#[derive(Clone, Copy)]
pub(super) struct Row(pub [u8; NAMED_BYTES]);

impl Row {
    pub(super) fn new(cold: &ColdEntry, weight: i8) -> Self {
        let IndexEntry { message, segment, payload_bytes } = cold.entry;
        let mut row = [0; NAMED_BYTES];
        let mut put = |at: usize, bytes: &[u8]| row[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &weight.to_be_bytes());
        put(DUE, &message.due.0.to_be_bytes());
        put(SERIAL, &message.serial.0.to_be_bytes());
        put(TARGET, &message.target.to_be_bytes());
        put(SLOT, &cold.slot.0.to_be_bytes());
        put(ORDINAL, &cold.ordinal.to_be_bytes());
        put(POSITION, &cold.position.to_be_bytes());
        put(PAYLOAD_BYTES, &payload_bytes.to_be_bytes());
        put(SEGMENT, &segment.to_be_bytes());
        put(FLAGS, &[message.flags.0, message.name.is_some().into()]);
        if let Some(name) = message.name {
            put(HASH, &name.hash.0);
            put(SCHEDULED_AT, &name.scheduled_at.0.to_be_bytes());
        }
        Self(row)
    }

    #[inline]
    pub(super) fn from_stored(stored: &[u8]) -> Self {
        Self(stored.try_into().unwrap_or_else(|_| {
            let mut row = [0; NAMED_BYTES];
            row[..UNNAMED_BYTES].copy_from_slice(stored);
            row
        }))
    }

    pub(super) fn entry(&self) -> ColdEntry {
        let u32_at = |at: usize| u32::from_be_bytes(field(&self.0, at));
        let u64_at = |at: usize| u64::from_be_bytes(field(&self.0, at));
        let name = self.is_named().then(|| Name {
            hash: NameHash(field(&self.0, HASH)),
            scheduled_at: UnixMillis(u64_at(SCHEDULED_AT)),
        });
        let message = Message {
            serial: Serial(u64_at(SERIAL)),
            due: UnixMillis(u64_at(DUE)),
            target: u32_at(TARGET),
            flags: Flags(self.0[FLAGS]),
            name,
        };
        let (segment, payload_bytes) = (u32_at(SEGMENT), u32_at(PAYLOAD_BYTES));
        ColdEntry {
            entry: IndexEntry { message, segment, payload_bytes },
            slot: SlotId(u32_at(SLOT)),
            ordinal: u32_at(ORDINAL),
            position: u32_at(POSITION),
        }
    }

    pub(super) fn is_named(&self) -> bool {
        self.0[IS_NAMED] != 0
    }

    pub(super) fn serial(&self) -> u64 {
        u64::from_be_bytes(field(&self.0, SERIAL))
    }

    /// Its slot and ordinal, which no other pending message has.
    pub(super) fn location(&self) -> u64 {
        u64::from_be_bytes(field(&self.0, SLOT))
    }

    /// All but the weight. Rows with equal keys are sorted by this, so that twins meet.
    pub(super) fn identity(&self) -> &[u8] {
        &self.0[DUE..]
    }

    pub(super) fn weight(&self) -> i8 {
        weight(&self.0)
    }

    pub(super) fn add_weight(&mut self, twin: &Self) {
        self.0[0] = self.0[0].wrapping_add(twin.0[0]);
    }
}
