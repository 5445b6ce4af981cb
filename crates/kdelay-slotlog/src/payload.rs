//! A payload: the whole request, and what was decided when it was read.
//!
//! Invariant: a stored request is never parsed again, so new settings or parsers cannot change
//! the meaning of a pending message.

use kdelay_protocol::{
    Cadence, Dialect, Header, Misfire, Record, Series, Source, UnixMillis, header,
};

use crate::codec::{self, BorrowDecode, Decode, DecodeError, Encode};
use crate::condition::{Condition, Stage};
use crate::notice::Version;
use crate::position::IntakeOffset;

/// Header names that are stored as one byte: their place here, plus one. Append only.
const COMMON_NAMES: [&str; 5] =
    [header::TARGET, header::FOR, header::UNTIL, header::ID, header::TAG];
/// In place of a header name, it introduces what the first release has no field for.
const OPTIONS: u8 = u8::MAX;

/// A series and how far it has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recurrence {
    pub series: Series,
    /// The number of the pending occurrence, from 1.
    pub occurrence: u64,
    /// When the series itself put that occurrence; a reschedule does not change it.
    pub planned: UnixMillis,
}

/// What few messages have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Options {
    pub remember_ms: Option<u64>,
    /// The latest pause (true) or resume of its id.
    pub pause: Option<(bool, Version)>,
    pub condition: Option<Condition>,
    /// Cancels with lower numbers did not match it before its time changed.
    pub cancels_below: u64,
    /// The source of its first request, if it has been resent or imported since.
    pub origin: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta<'a> {
    pub offset: IntakeOffset,
    pub timestamp: UnixMillis,
    /// The due time as requested, even if it was already past.
    pub due: UnixMillis,
    pub dialect: Dialect,
    pub id: Option<&'a [u8]>,
    pub partition: Option<i32>,
    pub max_late_ms: Option<u64>,
    pub attempt: Option<u32>,
    /// The latest reschedule that was applied.
    pub moved: Option<Version>,
    pub recurrence: Option<Box<Recurrence>>,
    pub options: Option<Box<Options>>,
}

impl Meta<'_> {
    pub fn options_mut(&mut self) -> &mut Options {
        self.options.get_or_insert_default()
    }

    pub fn condition(&self) -> Option<&Condition> {
        self.options.as_ref()?.condition.as_ref()
    }

    /// Whether it is a request that has been scheduled, and is an internal message for a moment.
    pub fn is_waiting(&self) -> bool {
        self.condition().is_some_and(|it| it.standing.stage == Stage::Waits)
    }

    pub fn origin(&self) -> Option<Source<'_>> {
        Source::parse(self.options.as_ref()?.origin.as_ref()?)
    }

    pub fn pause(&self) -> Option<(bool, Version)> {
        self.options.as_ref()?.pause
    }

    pub fn is_paused(&self) -> bool {
        self.pause().is_some_and(|(paused, _)| paused)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload<'a> {
    pub meta: Meta<'a>,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: Vec<Header<'a>>,
}

#[derive(Encode, BorrowDecode)]
struct Stored<'a> {
    offset: IntakeOffset,
    timestamp: u64,
    due_from_timestamp: i64,
    etf1: bool,
    id: Option<&'a [u8]>,
    partition: Option<i32>,
    max_late_ms: Option<u64>,
    attempt: Option<u32>,
    moved: Option<Version>,
    recurrence: Option<Box<StoredRecurrence>>,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

#[derive(Encode, Decode)]
struct StoredRecurrence {
    cadence: StoredCadence,
    times: Option<u64>,
    misfire: StoredMisfire,
    shift_ms: u64,
    occurrence: u64,
    planned: u64,
}

#[derive(Encode, Decode)]
enum StoredCadence {
    Cron { expression: String, zone: String },
    Every { interval_ms: u64, anchor: u64 },
    Months { months: u64, anchor: u64, first: u64, zone: String },
}

#[derive(Encode, Decode)]
enum StoredMisfire {
    Once,
    All,
    Skip,
}

impl<'a> Payload<'a> {
    pub fn encode(meta: &Meta<'_>, request: Record<'_>, out: &mut Vec<u8>) {
        let stored = Stored {
            offset: meta.offset,
            timestamp: meta.timestamp.0,
            due_from_timestamp: meta.due.0.wrapping_sub(meta.timestamp.0).cast_signed(),
            etf1: meta.dialect == Dialect::Etf1,
            id: meta.id,
            partition: meta.partition,
            max_late_ms: meta.max_late_ms,
            attempt: meta.attempt,
            moved: meta.moved,
            recurrence: meta.recurrence.as_deref().map(|recurrence| Box::new(recurrence.into())),
            key: request.key,
            value: request.value,
        };
        codec::put(out, stored);
        let end = meta.recurrence.as_ref().and_then(|it| it.series.end).map(|end| end.0);
        if end.is_some() || meta.options.is_some() {
            codec::put(out, (OPTIONS, end, &meta.options));
        }
        for &(name, value) in request.headers {
            match COMMON_NAMES.iter().position(|common| common.as_bytes() == name) {
                Some(place) => codec::put(out, (place as u8 + 1, value)),
                None => codec::put(out, (0_u8, name, value)),
            }
        }
    }

    pub fn decode(mut bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let stored: Stored<'a> = codec::take(&mut bytes)?;
        let (end, options): (Option<u64>, _) = match bytes.first() {
            Some(&OPTIONS) => codec::take::<(u8, _, _)>(&mut bytes).map(|it| (it.1, it.2))?,
            _ => (None, None),
        };
        let mut headers = Vec::new();
        while let Some(&code) = bytes.split_off_first() {
            let name = match usize::from(code).checked_sub(1) {
                None => codec::take(&mut bytes)?,
                Some(place) => COMMON_NAMES.get(place).ok_or(DecodeError::Newer)?.as_bytes(),
            };
            headers.push((name, codec::take(&mut bytes)?));
        }
        let meta = Meta {
            offset: stored.offset,
            timestamp: UnixMillis(stored.timestamp),
            due: UnixMillis(stored.timestamp.wrapping_add_signed(stored.due_from_timestamp)),
            dialect: if stored.etf1 { Dialect::Etf1 } else { Dialect::Kdelay },
            id: stored.id,
            partition: stored.partition,
            max_late_ms: stored.max_late_ms,
            attempt: stored.attempt,
            moved: stored.moved,
            recurrence: stored.recurrence.map(|stored| Box::new(stored.ending(end))),
            options,
        };
        Ok(Self { meta, key: stored.key, value: stored.value, headers })
    }

    /// The request, as its producer wrote it.
    pub fn request(&self) -> Record<'_> {
        Record { key: self.key, value: self.value, headers: &self.headers }
    }
}

impl From<&Recurrence> for StoredRecurrence {
    fn from(Recurrence { series, occurrence, planned }: &Recurrence) -> Self {
        Self {
            cadence: match series.cadence.clone() {
                Cadence::Cron { expression, zone } => StoredCadence::Cron { expression, zone },
                Cadence::Every { interval_ms, anchor } => {
                    StoredCadence::Every { interval_ms, anchor: anchor.0 }
                }
                Cadence::Months { months, anchor, first, zone } => {
                    StoredCadence::Months { months, anchor: anchor.0, first, zone }
                }
            },
            times: series.times,
            misfire: match series.misfire {
                Misfire::Once => StoredMisfire::Once,
                Misfire::All => StoredMisfire::All,
                Misfire::Skip => StoredMisfire::Skip,
            },
            shift_ms: series.shift_ms,
            occurrence: *occurrence,
            planned: planned.0,
        }
    }
}

impl StoredRecurrence {
    fn ending(self, end: Option<u64>) -> Recurrence {
        let series = Series {
            cadence: match self.cadence {
                StoredCadence::Cron { expression, zone } => Cadence::Cron { expression, zone },
                StoredCadence::Every { interval_ms, anchor } => {
                    Cadence::Every { interval_ms, anchor: UnixMillis(anchor) }
                }
                StoredCadence::Months { months, anchor, first, zone } => {
                    Cadence::Months { months, anchor: UnixMillis(anchor), first, zone }
                }
            },
            times: self.times,
            misfire: match self.misfire {
                StoredMisfire::Once => Misfire::Once,
                StoredMisfire::All => Misfire::All,
                StoredMisfire::Skip => Misfire::Skip,
            },
            shift_ms: self.shift_ms,
            end: end.map(UnixMillis),
        };
        Recurrence { series, occurrence: self.occurrence, planned: UnixMillis(self.planned) }
    }
}
