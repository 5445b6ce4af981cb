//! A committed transaction, read back from what it wrote.
//!
//! Invariant: nothing here comes from inside a node. When a batch was sealed is known from when its
//! worker asked for the group's generation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use kdelay_protocol::Event;
use kdelay_slotlog::{Assembler, Flags, Frame, IdOp, LogOffset, Notice};

use crate::coverage::{Coverage, Seen};
use crate::excuses::Excuses;
use crate::history::Output;
use crate::kafka::coordinator::{Transaction, Written};
use crate::kafka::topics::{DEAD, EVENTS, OffsetMetadata, Own};
use crate::runtime::clock::unix_ms;

/// How far ahead of its node's clock an engine is told the time, rounded up.
pub(crate) const LONGEST_LEAD_MS: u64 = 11;

/// When a batch was sealed, in Unix milliseconds.
#[derive(Default)]
pub(crate) struct Seal {
    /// By the brokers' clock.
    pub now: u64,
    /// The earliest and the latest that the engine may have taken it for. Events tell exactly.
    pub earliest_wall: u64,
    pub wall: u64,
    /// The least that the node's clock showed when it was given each partition.
    pub assigned: BTreeMap<i32, u64>,
}

#[derive(Default)]
pub(crate) struct Commit {
    pub now: u64,
    pub seal: Seal,
    /// By partition.
    pub frames: Vec<(i32, Frame)>,
    /// How many messages each shard holds, by its offset's metadata.
    pub pending: BTreeMap<i32, u64>,
    pub outputs: Vec<Output>,
    pub events: Vec<Event>,
    pub torn: bool,
    /// How far the node's clock may be ahead of the brokers'.
    pub ahead_ms: u64,
    pub ids_end: u64,
    pub excuses: Excuses,
}

/// Deliveries that one request has written outside any transaction.
pub(crate) struct Unfenced {
    pub outputs: Vec<Output>,
    pub producer: u64,
    /// How far the node's clock may be ahead of the brokers'.
    pub ahead_ms: u64,
    pub excuses: Excuses,
}

impl Written {
    /// As a delivery or a dead letter, whose producer was given it `at` this time.
    pub(crate) fn into_output(self, at: u64) -> Output {
        let Self { topic, partition, offset, record } = self;
        trace!(
            "{topic} {partition} gets {:?}",
            record.header("delayed-source").unwrap_or_default()
        );
        let target = (&*topic != DEAD).then(|| topic.to_string());
        Output { target, partition, offset, at, record: Arc::unwrap_or_clone(record) }
    }
}

impl Commit {
    /// `skew_ms` is how far ahead of the brokers' clock its node may have believed itself.
    pub(crate) fn read(
        transaction: Transaction,
        skew_ms: RangeInclusive<i64>,
        coverage: &mut Coverage,
    ) -> Self {
        let Transaction { proof, offsets, written, written_at, torn, .. } = transaction;
        let pending = offsets
            .iter()
            .filter_map(|(partition, it)| Some((*partition, OffsetMetadata::of(it)?.pending)));
        let (pending, ahead_ms) = (pending.collect(), skew_ms.end().unsigned_abs());
        let mut commit =
            Self { pending, torn: torn || proof.is_none(), ahead_ms, ..Self::default() };
        let (written_at, mut assembler) = (unix_ms(written_at.unwrap_or(0)), Assembler::default());
        written.into_iter().for_each(|it| commit.add(it, written_at, &mut assembler, coverage));
        commit.frames.sort_by_key(|(partition, _)| *partition);
        if let Some(proof) = proof.filter(|_| !torn) {
            let least = |at| unix_ms(at).saturating_add_signed(*skew_ms.start());
            let now = unix_ms(proof.taken_at);
            commit.seal = Seal {
                now,
                earliest_wall: least(proof.taken_at) - 1,
                wall: (now + LONGEST_LEAD_MS).min(written_at) + ahead_ms,
                assigned: proof
                    .owned
                    .iter()
                    .map(|(&partition, &at)| (partition, least(at)))
                    .collect(),
            };
            commit.narrow_seal();
        }
        commit
    }

    fn add(
        &mut self,
        written: Written,
        at: u64,
        assembler: &mut Assembler,
        coverage: &mut Coverage,
    ) {
        let Written { ref topic, partition, offset, ref record } = written;
        let value = record.value.as_deref().unwrap_or_default();
        match Own::named(topic) {
            Some(Own::State) => {
                let whole = assembler.push(LogOffset(offset), record.key.as_deref(), Some(value));
                let Some((start, bytes)) = whole.expect("a piece has its key") else { return };
                let frame = Frame::decode(&bytes).expect("a frame decodes");
                coverage.add(Seen::MultiPieceFrame, (start.0 < offset).into());
                coverage.add(Seen::Snapshot, frame.inserted.iter().any(|it| it.copy).into());
                trace!(
                    "frame {partition}: +{:?} -{:?} {:?}",
                    Vec::from_iter(frame.inserted.iter().map(|it| it.message.serial.0)),
                    Vec::from_iter(frame.removed.iter().map(|it| it.serial.0)),
                    frame.header
                );
                self.frames.push((partition, frame));
            }
            Some(Own::Ids) => {
                let restates = matches!(Notice::decode(value), Ok(Notice::PausedList { .. }));
                coverage.add(Seen::PausedList, restates.into());
                if let Ok(Notice::Requests(all)) = Notice::decode(value) {
                    all.iter().for_each(|it| {
                        trace!("announced at {offset}: {:?} {:?}", it.op, it.version)
                    });
                    coverage
                        .add(Seen::WinnerChecked, all.iter().any(|it| it.op == IdOp::Check).into());
                }
            }
            None if &**topic == EVENTS => {
                trace!("event {}", String::from_utf8_lossy(value));
                self.events.push(serde_json::from_slice(value).expect("an event parses"));
            }
            _ => self.outputs.push(written.into_output(at)),
        }
    }

    fn narrow_seal(&mut self) {
        let Seal { earliest_wall, wall, .. } = &mut self.seal;
        if let Some(at) = self.events.first().map(|event| event.at.0) {
            check!(
                "clock",
                (*earliest_wall..=*wall).contains(&at),
                "it took {earliest_wall}..={wall} for {at}"
            );
            return (*earliest_wall, *wall) = (at, at);
        }
        // A message never queues before the time at which it is inserted.
        let inserted = self.frames.iter().flat_map(|(_, frame)| {
            let removed = BTreeSet::from_iter(frame.removed.iter().map(|it| (it.serial, it.due)));
            let new = frame.inserted.iter().filter(|it| !it.copy).map(|it| it.message);
            new.filter(move |it| !removed.contains(&(it.serial, it.due)))
        });
        for message in inserted {
            let is_ahead = message.flags.has(Flags::SERIES) && !message.flags.has(Flags::INEXACT);
            if !message.flags.has(Flags::SUPERSEDED) {
                *wall = (*wall).min(message.due.0 - u64::from(is_ahead));
            }
        }
        check!("order", *earliest_wall <= *wall + 1, "a message queues at {wall}, in the past");
    }
}
