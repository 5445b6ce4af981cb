//! A batch: all that one Kafka transaction writes, or the deliveries that go out together without.
//!
//! Invariant: it is written in the order of its parts: the offsets that fence it, then records and
//! notices, and only once those are acknowledged, events and frames. A transaction that is torn in
//! two can then repeat a message, but not lose it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use kdelay_protocol::{Event, Header, Reason, UnixMillis};
use kdelay_slotlog::{Frame, IntakeOffset, Notice};

/// What Kafka's record batch format adds to a lone record.
const RECORD_BATCH_OVERHEAD: usize = 61;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BatchKind {
    Transaction,
    /// At least once, deliveries have batches of their own.
    Deliveries,
}

/// A record has been written: at this partition and offset, if the broker has said.
#[derive(Clone, Copy, Debug)]
pub struct Acked(pub Option<(i32, u64)>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Dead,
    Target {
        topic: Arc<str>,
        /// No more than this may be unacknowledged for one partition, or Kafka's client would
        /// join legal records into a batch that the topic refuses.
        max_bytes: Option<usize>,
    },
}

/// What the batch counts for, once it has committed.
#[derive(Debug, Default)]
pub struct BatchCounts {
    pub scheduled: u64,
    pub cancelled: u64,
    pub replaced: u64,
    pub rescheduled: u64,
    pub dropped: u64,
    pub dead_letters: BTreeMap<Reason, u64>,
    pub delivered: Vec<(Arc<str>, usize)>,
    /// For each delivery, the moment from which it counts as late.
    pub expected_at: Vec<UnixMillis>,
}

type Span = Range<usize>;

#[derive(Debug)]
struct Entry {
    destination: usize,
    partition: Option<i32>,
    key: Option<Span>,
    value: Option<Span>,
    headers: Span,
    wire_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Batch {
    /// By intake partition. Each frame's intake position is also the group's offset.
    pub frames: Vec<(i32, Frame)>,
    /// For each frame, how many messages its shard holds once it has committed.
    pub pending: Vec<u64>,
    /// For partitions whose intake is paused: how far past the group's offset their named requests
    /// have been announced, once this has committed.
    pub announced: BTreeMap<i32, IntakeOffset>,
    pub notices: Vec<Notice>,
    /// Targets that get a record which is within their size limit only when compressed.
    pub compressed: BTreeSet<Arc<str>>,
    pub counts: BatchCounts,
    /// Each with the index of the delivery that it reports, if it does.
    events: Vec<(Event, Option<usize>)>,
    destinations: Vec<Destination>,
    entries: Vec<Entry>,
    headers: Vec<(Span, Option<Span>)>,
    bytes: Vec<u8>,
}

/// A delivery or a dead letter.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    batch: &'a Batch,
    entry: &'a Entry,
}

impl<'a> Outgoing<'a> {
    pub fn destination(self) -> &'a Destination {
        &self.batch.destinations[self.entry.destination]
    }

    /// `None` for a dead letter.
    pub fn target(self) -> Option<&'a Arc<str>> {
        if let Destination::Target { topic, .. } = self.destination() { Some(topic) } else { None }
    }

    /// `None` leaves the choice to the client.
    pub fn partition(self) -> Option<i32> {
        self.entry.partition
    }

    pub fn key(self) -> Option<&'a [u8]> {
        self.batch.slice(&self.entry.key)
    }

    pub fn value(self) -> Option<&'a [u8]> {
        self.batch.slice(&self.entry.value)
    }

    pub fn headers(self) -> impl Iterator<Item = Header<'a>> {
        let spans = self.batch.headers[self.entry.headers.clone()].iter();
        spans.map(move |(name, value)| (&self.batch.bytes[name.clone()], self.batch.slice(value)))
    }

    /// Its size as an uncompressed record batch of its own.
    pub fn wire_bytes(self) -> usize {
        self.entry.wire_bytes
    }
}

/// Lets [`Batch::push`]'s caller add the record's headers.
pub(crate) struct HeaderSink<'a> {
    batch: &'a mut Batch,
    wire_bytes: usize,
}

impl HeaderSink<'_> {
    pub(crate) fn add(&mut self, name: &[u8], value: Option<&[u8]>) {
        self.wire_bytes += field_bytes(Some(name)) + field_bytes(value);
        let header = (self.batch.copy(name), value.map(|value| self.batch.copy(value)));
        self.batch.headers.push(header);
    }
}

/// Kafka writes a length as a zigzag varint.
fn length_bytes(length: usize) -> usize {
    ((length * 2) | 1).ilog2() as usize / 7 + 1
}

fn field_bytes(field: Option<&[u8]>) -> usize {
    field.map_or(1, |field| length_bytes(field.len()) + field.len())
}

/// How many records, headers, bytes and events a batch held.
pub(crate) type Sizes = [usize; 4];

impl Batch {
    /// A batch is much like the last, and growing to that size would copy it all once more.
    pub(crate) fn with_room([entries, headers, bytes, events]: Sizes) -> Self {
        let roomy = |size: usize| size + size / 8;
        Self {
            entries: Vec::with_capacity(roomy(entries)),
            headers: Vec::with_capacity(roomy(headers)),
            bytes: Vec::with_capacity(roomy(bytes)),
            events: Vec::with_capacity(roomy(events)),
            ..Self::default()
        }
    }

    pub(crate) fn sizes(&self) -> Sizes {
        [self.entries.len(), self.headers.len(), self.bytes.len(), self.events.len()]
    }

    pub fn records(&self) -> impl ExactSizeIterator<Item = Outgoing<'_>> {
        self.entries.iter().map(move |entry| Outgoing { batch: self, entry })
    }

    /// About the size of its records and of the messages that its frames insert.
    pub fn bytes(&self) -> usize {
        let inserted = self.frames.iter().flat_map(|(_, frame)| &frame.inserted);
        self.bytes.len() + inserted.map(|it| it.payload.len()).sum::<usize>()
    }

    /// Each run of records for one destination, as the partitions that it names.
    pub fn partitions(&self) -> impl Iterator<Item = (&Destination, BTreeSet<i32>)> {
        let runs = self.entries.chunk_by(|one, next| one.destination == next.destination);
        runs.map(|run| {
            let mut partitions = BTreeSet::new();
            partitions.extend(run.iter().filter_map(|entry| entry.partition));
            (&self.destinations[run[0].destination], partitions)
        })
    }

    /// The events, given the partition and offset at which each record was acknowledged.
    pub fn take_events(
        &mut self,
        acknowledged: &dyn Fn(usize) -> Option<(i32, u64)>,
    ) -> impl Iterator<Item = Event> + use<> {
        for (event, record) in self.events.iter_mut().filter(|it| it.1.is_some()) {
            (event.partition, event.offset) = record.and_then(acknowledged).unzip();
        }
        std::mem::take(&mut self.events).into_iter().map(|(event, _)| event)
    }

    fn slice(&self, span: &Option<Span>) -> Option<&[u8]> {
        span.clone().map(|span| &self.bytes[span])
    }

    fn copy(&mut self, bytes: &[u8]) -> Span {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    /// Adds a record and returns its index, if it `fits`. That is told its size and its contents.
    /// Otherwise returns its size.
    pub(crate) fn push(
        &mut self,
        destination: &Destination,
        partition: Option<i32>,
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        fits: impl FnOnce(usize, [&[u8]; 3]) -> bool,
        headers: impl FnOnce(&mut HeaderSink<'_>),
    ) -> Result<usize, usize> {
        let (first_byte, first_header) = (self.bytes.len(), self.headers.len());
        let mut sink = HeaderSink { batch: self, wire_bytes: 0 };
        headers(&mut sink);
        // Attributes, timestamp delta and offset delta take a byte each.
        let body = 3 + field_bytes(key) + field_bytes(value) + sink.wire_bytes;
        let body = body + length_bytes(self.headers.len() - first_header);
        let wire_bytes = RECORD_BATCH_OVERHEAD + length_bytes(body) + body;
        let contents = [key, value, Some(&self.bytes[first_byte..])].map(Option::unwrap_or_default);
        if !fits(wire_bytes, contents) {
            self.bytes.truncate(first_byte);
            self.headers.truncate(first_header);
            return Err(wire_bytes);
        }
        if self.destinations.last() != Some(destination) {
            self.destinations.push(destination.clone());
        }
        let entry = Entry {
            destination: self.destinations.len() - 1,
            partition,
            key: key.map(|key| self.copy(key)),
            value: value.map(|value| self.copy(value)),
            headers: first_header..self.headers.len(),
            wire_bytes,
        };
        self.entries.push(entry);
        Ok(self.entries.len() - 1)
    }

    pub(crate) fn report(&mut self, event: Event, delivery: Option<usize>) -> &mut Event {
        self.events.push((event, delivery));
        &mut self.events.last_mut().expect("it was just added").0
    }
}
