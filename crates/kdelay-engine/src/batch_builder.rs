//! A batch while the shards fill it: the room that is left, and its dead letters and events.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use kdelay_protocol::{Event, EventKind, Reason, Record, Source, UnixMillis, dead_letter_headers};
use kdelay_slotlog::{Meta, Payload};

use crate::batch::{Batch, Destination, HeaderSink};
use crate::clock::Now;
use crate::config::Config;
use crate::message::{request_bytes, source_of};

/// Usually enough for what follows the topic in a source.
const SOURCE_NUMBERS_BYTES: usize = 32;

pub(crate) struct BatchBuilder<'a> {
    pub config: &'a Config,
    pub now: Now,
    pub batch: Batch,
    /// The group of quarantined targets that it tries, if it is a probe.
    pub probe: Option<u64>,
    /// Differs from batch to batch, so that turns can be taken.
    pub turn: usize,
    /// Bytes that may still come in, and go out.
    pub intake_room: usize,
    pub delivery_room: usize,
    /// How many deliveries it has for each target.
    pub sent: BTreeMap<Arc<str>, usize>,
}

/// The message that an event is about.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub source: Source<'a>,
    pub id: Option<&'a [u8]>,
    pub target: Option<&'a str>,
    pub due: Option<UnixMillis>,
}

impl<'a> Subject<'a> {
    pub(crate) fn of(config: &'a Config, partition: i32, meta: &Meta<'a>, target: &'a str) -> Self {
        let source = source_of(config, partition, meta);
        Self { source, id: meta.id, target: Some(target), due: Some(meta.due) }
    }
}

impl BatchBuilder<'_> {
    pub(crate) fn spend_intake(&mut self, bytes: usize) {
        self.intake_room = self.intake_room.saturating_sub(bytes);
    }

    /// `delivery` is the index of the record whose partition and offset the event gets.
    pub(crate) fn report(&mut self, event: EventKind, about: &Subject, delivery: Option<usize>) {
        if !self.config.events.cover(about.id.is_some()) {
            return;
        }
        // Growing it as it is written would take three allocations for every event.
        let mut source = String::with_capacity(about.source.topic.len() + SOURCE_NUMBERS_BYTES);
        write!(source, "{}", about.source).expect("a string takes any text");
        let event = Event {
            event,
            at: self.now.wall,
            due: about.due,
            id: about.id.map(|id| String::from_utf8_lossy(id).into_owned()),
            target: about.target.map(str::to_owned),
            source,
            partition: None,
            offset: None,
        };
        self.batch.report(event, delivery);
    }

    pub(crate) fn dead_letter(
        &mut self,
        payload: &Payload<'_>,
        about: &Subject<'_>,
        mut reason: Reason,
        detail: &str,
    ) {
        let (mut request, mut detail) = (payload.request(), detail.to_owned());
        // It fitted when it was taken in; the dead-letter topic's limit has been lowered since.
        if request_bytes(request) > self.config.max_request_bytes {
            detail = format!("{reason}: {detail}; too large to copy here, see {}", about.source);
            (request, reason) = (Record::default(), Reason::InvalidRequest);
        }
        let body = (request.key, request.value);
        let headers = |sink: &mut HeaderSink<'_>| {
            let add = |name: &[u8], value: Option<&[u8]>| sink.add(name, value);
            dead_letter_headers(request, about.source, about.due, reason, &detail, add);
        };
        self.batch
            .push(&Destination::Dead, None, body, |_, _| true, headers)
            .expect("it has no limit");
        *self.batch.counts.dead_letters.entry(reason).or_default() += 1;
        self.report(EventKind::DeadLettered, about, None);
    }
}
