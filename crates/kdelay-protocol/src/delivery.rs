//! Turns a request into its delivery: key, headers and partition.
//!
//! Invariant: the user's own headers pass in order and unchanged, and ours replace those of an
//! earlier trip, so a record does not grow however often it comes round.

use arrayvec::ArrayString;

use crate::header::{self, SCHEDULER_KEY, SCHEDULER_TIMESTAMP, SCHEDULER_TOPIC};
use crate::{Dialect, Record, Source, UnixMillis};

/// What a delivery says about its trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp<'a> {
    /// Where the request lies.
    pub source: Source<'a>,
    /// When the message was due.
    pub due: UnixMillis,
    /// The topic that it is delivered to.
    pub target: &'a str,
    /// The id of a named message.
    pub id: Option<&'a [u8]>,
    /// The step of the retry ladder that it took.
    pub attempt: Option<u32>,
}

impl Dialect {
    /// The key that the delivery of `request` carries.
    pub fn delivery_key<'a>(self, request: Record<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Kdelay => request.key,
            Self::Etf1 => request.first_header(header::SCHEDULER_TARGET_KEY),
        }
    }

    /// Calls `emit` with each header of the delivery of `request`, in order, without allocating.
    pub fn delivery_headers(
        self,
        request: Record<'_>,
        stamp: &Stamp<'_>,
        mut emit: impl FnMut(&[u8], Option<&[u8]>),
    ) {
        for &(name, value) in request.headers {
            if self.passes_on(name) {
                emit(name, value);
            }
        }
        if self == Self::Etf1 {
            emit_number(&mut emit, SCHEDULER_TIMESTAMP, stamp.source.timestamp.0 / 1000);
            emit(SCHEDULER_KEY.as_bytes(), stamp.id.or(request.key));
            emit(SCHEDULER_TOPIC.as_bytes(), Some(stamp.source.topic.as_bytes()));
        }
        emit_number(&mut emit, header::DELAYED_DUE, stamp.due.0);
        emit_source(&mut emit, stamp.source);
        if stamp.id.is_some() {
            emit(header::DELAYED_ID.as_bytes(), stamp.id);
        }
        if self == Self::Kdelay {
            request.tags().for_each(|tag| emit(header::DELAYED_TAG.as_bytes(), Some(tag)));
        }
        if let Some(attempt) = stamp.attempt {
            emit_number(&mut emit, header::DELAYED_ATTEMPT, attempt.into());
            emit(header::DELAYED_TARGET.as_bytes(), Some(stamp.target.as_bytes()));
        }
    }

    /// Where `key` goes among `partitions`: as by the Java client, or by librdkafka for etf1.
    pub fn partition_for(self, key: &[u8], partitions: u32) -> u32 {
        let hash = match self {
            Self::Kdelay => murmur2(key) & 0x7fff_ffff,
            Self::Etf1 => crc32fast::hash(key),
        };
        hash.checked_rem(partitions).unwrap_or(0)
    }

    /// Whether a request's header called `name` reaches the delivery.
    pub(crate) fn passes_on(self, name: &[u8]) -> bool {
        let ours = match self {
            Self::Kdelay => header::is_control(name),
            Self::Etf1 => {
                header::is_any(name, &[SCHEDULER_TIMESTAMP, SCHEDULER_KEY, SCHEDULER_TOPIC])
            }
        };
        !ours && !header::is_stamp(name)
    }
}

pub(crate) fn emit_number(emit: &mut impl FnMut(&[u8], Option<&[u8]>), name: &str, number: u64) {
    emit(name.as_bytes(), Some(itoa::Buffer::new().format(number).as_bytes()));
}

pub(crate) fn emit_source(emit: &mut impl FnMut(&[u8], Option<&[u8]>), source: Source<'_>) {
    // Holds the longest legal topic name and the largest numbers.
    let mut text = ArrayString::<328>::new();
    match source.write_to(&mut text) {
        Ok(()) => emit(header::DELAYED_SOURCE.as_bytes(), Some(text.as_bytes())),
        Err(_) => emit(header::DELAYED_SOURCE.as_bytes(), Some(source.to_string().as_bytes())),
    }
}

/// 32-bit MurmurHash2 with Kafka's seed.
fn murmur2(data: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = data.as_chunks();
    let mut hash = SEED ^ data.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ (word >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail.iter().rfold(0, |word, &byte| (word << 8) | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}
