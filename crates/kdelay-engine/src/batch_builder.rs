//! A batch while the shards fill it: the room that is left, and its dead letters and events.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use kdelay_protocol::{Event, EventKind, Reason, Record, Source, UnixMillis, dead_letter_headers};
use kdelay_slotlog::{Meta, Payload, Version};

use crate::batch::{Batch, Destination, HeaderSink};
use crate::clock::Now;
use crate::config::Config;
use crate::message::{request_bytes, source_of};

/// What a delivery costs against the batch's room, besides its payload.
pub(crate) const RECORD_BYTES: usize = 128;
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
    /// How many of them count against each rate limit.
    pub limited: BTreeMap<Arc<str>, u64>,
    /// Who asked for what is being applied.
    pub by: Option<Requester>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Requester {
    Token(Arc<str>),
    Request(Version),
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
    pub(crate) fn of(
        config: &'a Config,
        partition: i32,
        meta: &'a Meta<'a>,
        target: &'a str,
    ) -> Self {
        let source = source_of(config, partition, meta);
        Self { source, id: meta.id, target: Some(target), due: Some(meta.due) }
    }
}

impl<'a> BatchBuilder<'a> {
    /// One that has no room.
    pub(crate) fn full(config: &'a Config, now: Now) -> Self {
        let (batch, probe, turn, intake_room, delivery_room, sent, limited, by) =
            Default::default();
        Self { config, now, batch, probe, turn, intake_room, delivery_room, sent, limited, by }
    }

    pub(crate) fn spend_intake(&mut self, bytes: usize) {
        self.intake_room = self.intake_room.saturating_sub(bytes);
    }

    /// Returns the event, if the message gets any. `delivery` is the index of the record whose
    /// partition and offset it gets.
    pub(crate) fn report(
        &mut self,
        kind: EventKind,
        about: &Subject,
        delivery: Option<usize>,
    ) -> Option<&mut Event> {
        if !self.config.events.cover(about.id.is_some()) {
            return None;
        }
        let event = Event {
            due: about.due,
            id: about.id.map(|id| String::from_utf8_lossy(id).into_owned()),
            target: about.target.map(str::to_owned),
            by: self.requester(kind),
            ..Event::new(kind, self.now.wall, text_of(about.source))
        };
        Some(self.batch.report(event, delivery))
    }

    /// A request is not named in the events that have it as their own source.
    fn requester(&self, kind: EventKind) -> Option<String> {
        use EventKind::{Cancelled, Paused, Replaced, Rescheduled, Resumed};
        let is_change = matches!(kind, Replaced | Rescheduled | Cancelled | Paused | Resumed);
        match *self.by.as_ref()? {
            Requester::Token(ref name) => Some(name.to_string()),
            Requester::Request(Version { appended, partition, serial }) => {
                let (topic, offset) = (&self.config.intake, serial.0);
                let source =
                    Source { topic, partition, offset, timestamp: appended, occurrence: None };
                (is_change && partition != Version::NO_PARTITION).then(|| text_of(source))
            }
        }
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
        // It may have relied on another intake's default target, and a resend reads the headers.
        let with_target: Vec<_>;
        if let Some(target) = about.target.filter(|_| payload.meta.origin().is_some()) {
            let name = payload.meta.dialect.target_header();
            let others =
                request.headers.iter().filter(|it| !it.0.eq_ignore_ascii_case(name.as_bytes()));
            with_target =
                others.copied().chain([(name.as_bytes(), Some(target.as_bytes()))]).collect();
            request.headers = &with_target;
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
        if let Some(event) = self.report(EventKind::DeadLettered, about, None) {
            event.detail = Some(reason.as_str().to_owned());
        }
    }
}

/// Growing it as it is written would take three allocations for every event.
fn text_of(source: Source<'_>) -> String {
    let mut text = String::with_capacity(source.topic.len() + SOURCE_NUMBERS_BYTES);
    write!(text, "{source}").expect("a string takes any text");
    text
}
