//! A frame: all that one transaction changed in one shard.
//!
//! Invariant: a shard's state is the replay of its frames, each applied as its removals,
//! then its insertions.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kdelay_protocol::UnixMillis;

use crate::cancel::CancelChanges;
use crate::codec::{self, Decode, DecodeError, Encode, Envelope, EnvelopeWriter, Magic};
use crate::notice::Announcement;
use crate::pauses::Pauses;
use crate::position::{IdsOffset, IntakeOffset, LogOffset, Serial};

const MAGIC: Magic = *b"KDFR";
const HEADER: u8 = 0;
const WRITER: u8 = 1;
const PAUSES: u8 = 2;
const TARGETS: u8 = 3;
const REMOVED: u8 = 4;
const INSERTED: u8 = 5;
const PAYLOADS: u8 = 6;
const CANCELS: u8 = 7;
const FEATURES: u8 = 8;
const OVERRIDES: u8 = 9;
const UNANNOUNCED: u8 = 10;
const KNOWN_TAGS: u8 = 11;
const ERASURE: u8 = 129;

/// Where a shard stands once its frame has committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct FrameHeader {
    /// Drawn at random when the log begins.
    pub log_id: u64,
    /// Rises with each new owner.
    pub epoch: u64,
    /// Rises by exactly one with each frame; anything else is a fork.
    pub sequence: u64,
    /// Kafka's id of the intake topic, or 0 if the broker gives none.
    pub intake_id: u128,
    /// What is added to an intake offset to make a [`Serial`].
    pub serial_base: u64,
    /// The next request to read.
    pub intake_position: IntakeOffset,
    /// The next notice to apply.
    pub ids_cursor: IdsOffset,
    /// Every pending message has a copy at or above this offset.
    pub trim_offset: LogOffset,
}

/// How far a shard is with erasing the payloads of messages that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Erasure {
    /// The latest round copies forward all that is pending below this offset. A frame that raises
    /// it closes every slot, so that the copies leave the old files empty.
    pub below: LogOffset,
    /// When the first of the messages that this round erases ended.
    #[bincode(with_serde)]
    pub since: UnixMillis,
    /// The same for the next round, if any message has ended since.
    #[bincode(with_serde)]
    pub next_since: Option<UnixMillis>,
}

/// What a shard has ever used. Once any is set, the first release halts at its frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Features {
    /// It has stored a message or a cancel that the first release would misread.
    pub options: bool,
    /// Some id of the intake has been paused, in this shard or another.
    pub paused_ids: bool,
    /// It has stored a message whose source is not where its request lies.
    pub origins: bool,
}

/// The keyed 128-bit hash of a target and an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct NameHash(pub [u8; 16]);

impl NameHash {
    /// The bits in which a superseded occurrence's hash differs from its name's. Logs hold such
    /// hashes, so these must never change.
    pub const SUPERSEDED_BITS: u128 = u32::MAX as u128;

    /// As numbers, the hashes that the name and its superseded occurrences may have.
    pub fn family(self) -> RangeInclusive<u128> {
        let name = u128::from_le_bytes(self.0);
        name & !Self::SUPERSEDED_BITS..=name | Self::SUPERSEDED_BITS
    }
}

/// What a named message keeps in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Name {
    pub hash: NameHash,
    /// The timestamp by which its request is ordered.
    #[bincode(with_serde)]
    pub scheduled_at: UnixMillis,
}

/// Facts about a message that decisions need before its payload is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Flags(pub(crate) u8);

impl Flags {
    /// It is the next occurrence of a series.
    pub const SERIES: Self = Self(1);
    /// Only its payload has its exact times: it was overdue and queues later than it was due, or it
    /// is ordered by a later timestamp than its request's.
    pub const INEXACT: Self = Self(2);
    /// It became overdue while its request waited in a backlog, and so may its cancel have.
    pub const BACKLOGGED: Self = Self(4);
    /// It is what was still due of a series when another series took its name.
    pub const SUPERSEDED: Self = Self(8);

    /// It has tags, so a cancel can reach it even without a name.
    pub const TAGGED: Self = Self(16);
    /// What becomes of it depends on the other messages that have its name, in any partition.
    pub const CONDITIONAL: Self = Self(32);
    /// Its id is paused, so it queues at the end of time.
    pub const PAUSED: Self = Self(64);
    /// It is never delivered: a remembered id or, if also superseded, a request that has lost.
    pub const INTERNAL: Self = Self(128);

    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn with(self, other: Self, present: bool) -> Self {
        if present { Self(self.0 | other.0) } else { self }
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// A pending message, less its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Message {
    pub serial: Serial,
    /// When it joins its target's queue.
    #[bincode(with_serde)]
    pub due: UnixMillis,
    /// An index into the list of targets that goes with it: its frame's or its shard's.
    pub target: u32,
    pub flags: Flags,
    pub name: Option<Name>,
}

/// A message that a frame adds, or copies forward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inserted {
    pub message: Message,
    /// A snapshot's copy, which takes the place of the one that the log may still hold.
    pub copy: bool,
    pub payload: Bytes,
}

/// A message that has ended or moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removed {
    pub serial: Serial,
    pub due: UnixMillis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub header: FrameHeader,
    /// The transactional id that wrote it.
    pub writer: String,
    pub pauses: Pauses,
    pub targets: Vec<String>,
    pub removed: Vec<Removed>,
    pub inserted: Vec<Inserted>,
    pub cancels: CancelChanges,
    pub features: Features,
    /// `None` unless its writer erases.
    pub erasure: Option<Erasure>,
    /// What the next frame has to announce, since it is true only once this one has committed.
    pub unannounced: Vec<Announcement>,
}

impl Frame {
    /// The shard needs nothing in `T.ids` below this offset, and nor would a new one.
    pub fn ids_trim_offset(&self) -> IdsOffset {
        let cursor = self.header.ids_cursor;
        if self.pauses.is_empty() { cursor } else { cursor.min(self.pauses.replay_from) }
    }

    pub fn encode(&self) -> Vec<u8> {
        let inserted_bytes: usize =
            self.inserted.iter().map(|inserted| inserted.payload.len() + 48).sum();
        let mut out = EnvelopeWriter::new(MAGIC, 256 + inserted_bytes + 4 * self.removed.len());
        out.section(HEADER, self.header);
        out.section(WRITER, &self.writer);
        if self.pauses != Pauses::default() {
            out.section(PAUSES, self.pauses.stored());
        }
        if !self.pauses.overrides.is_empty() {
            out.section(OVERRIDES, &self.pauses.overrides);
        }
        if self.erasure.is_some() {
            out.section(ERASURE, self.erasure);
        }
        if self.cancels != CancelChanges::default() {
            out.section(CANCELS, &self.cancels);
        }
        if self.features != Features::default() {
            out.section(FEATURES, self.features);
        }
        if !self.unannounced.is_empty() {
            out.section(UNANNOUNCED, &self.unannounced);
        }
        if !self.removed.is_empty() {
            out.raw_section(REMOVED, |out| self.put_removed(out));
        }
        if !self.inserted.is_empty() {
            out.section(TARGETS, &self.targets);
            out.raw_section(INSERTED, |out| {
                for inserted in &self.inserted {
                    codec::put(out, (inserted.message, inserted.copy, inserted.payload.len()));
                }
            });
            out.raw_section(PAYLOADS, |out| {
                self.inserted.iter().for_each(|inserted| out.extend_from_slice(&inserted.payload));
            });
        }
        out.finish()
    }

    /// Neighbours differ little, so differences take two or three bytes where values take fourteen.
    fn put_removed(&self, out: &mut Vec<u8>) {
        let (mut serial, mut due) = (0_u64, 0_u64);
        for removed in &self.removed {
            let steps = (removed.serial.0.wrapping_sub(serial), removed.due.0.wrapping_sub(due));
            codec::put(out, (steps.0.cast_signed(), steps.1.cast_signed()));
            (serial, due) = (removed.serial.0, removed.due.0);
        }
    }

    /// The payloads of the result share `bytes`.
    pub fn decode(bytes: &Bytes) -> Result<Self, DecodeError> {
        let envelope = Envelope::open(MAGIC, KNOWN_TAGS, bytes)?;
        let mut frame = Self {
            header: envelope.required(HEADER)?,
            writer: envelope.required(WRITER)?,
            pauses: Pauses::new(envelope.or_default(PAUSES)?, envelope.or_default(OVERRIDES)?),
            erasure: envelope.or_default(ERASURE)?,
            targets: envelope.or_default(TARGETS)?,
            cancels: envelope.or_default(CANCELS)?,
            features: envelope.or_default(FEATURES)?,
            unannounced: envelope.or_default(UNANNOUNCED)?,
            ..Self::default()
        };

        let mut rest = envelope.raw(REMOVED).unwrap_or_default();
        let (mut serial, mut due) = (0_u64, 0_u64);
        while !rest.is_empty() {
            let steps: (i64, i64) = codec::take(&mut rest)?;
            (serial, due) = (serial.wrapping_add_signed(steps.0), due.wrapping_add_signed(steps.1));
            frame.removed.push(Removed { serial: Serial(serial), due: UnixMillis(due) });
        }

        let mut rest = envelope.raw(INSERTED).unwrap_or_default();
        let mut payloads = envelope.raw(PAYLOADS).unwrap_or_default();
        while !rest.is_empty() {
            let (message, copy, length): (Message, bool, usize) = codec::take(&mut rest)?;
            let payload =
                payloads.split_off(..length).ok_or(DecodeError::Damaged("a payload is missing"))?;
            if message.target as usize >= frame.targets.len() {
                return Err(DecodeError::Damaged("a target is missing"));
            }
            frame.inserted.push(Inserted { message, copy, payload: bytes.slice_ref(payload) });
        }
        Ok(frame)
    }
}
