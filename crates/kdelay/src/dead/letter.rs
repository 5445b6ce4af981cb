//! Reads what a dead letter's record says of its message.

use kdelay_engine::{Candidate, Filter};
use kdelay_node::Fetched;
use kdelay_protocol::{Record, Rules, Source, UnixMillis, header, tidy};
use kdelay_slotlog::{DueKey, IntakeOffset, Meta, Payload, Serial};

use crate::done::ClosedLetter;

/// Enough for the longest id, target or detail that kdelay accepts or writes.
const FIELD_BYTES: usize = 1024;
const KIND_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Letter<'a> {
    rules: &'a Rules,
    pub(crate) partition: i32,
    pub(crate) offset: u64,
    pub(crate) at: Option<UnixMillis>,
    pub(crate) record: Record<'a>,
}

fn shown(bytes: &[u8], limit: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into_owned()
}

impl<'a> Letter<'a> {
    pub(crate) fn new(rules: &'a Rules, partition: i32, fetched: &Fetched<'a>) -> Self {
        Self {
            rules,
            partition,
            offset: fetched.offset,
            at: fetched.timestamp,
            record: fetched.record,
        }
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.record.last_header(name).map(|value| shown(value, FIELD_BYTES))
    }

    pub(crate) fn id(&self) -> Option<String> {
        self.rules.dialect.dead_letter_id(self.record).map(|id| shown(id, FIELD_BYTES))
    }

    pub(crate) fn target(&self) -> Option<String> {
        let name = self.rules.dialect.target_header();
        let named =
            self.record.last_header(name).map(|value| tidy(&shown(value, KIND_BYTES)).to_owned());
        named.filter(|it| !it.is_empty()).or_else(|| self.rules.default_target.clone())
    }

    pub(crate) fn reason(&self) -> Option<String> {
        self.record.last_header(header::DELAYED_ERROR).map(|value| shown(value, KIND_BYTES))
    }

    pub(crate) fn due(&self) -> Option<UnixMillis> {
        self.text(header::DELAYED_DUE)?.parse().ok().map(UnixMillis)
    }

    pub(crate) fn closed(&self) -> ClosedLetter {
        let Self { partition, offset, .. } = *self;
        ClosedLetter { partition, offset, target: self.target(), reason: self.reason() }
    }

    /// As a pending message would. One that never had a due time lies in no range of those.
    pub(crate) fn meets(&self, filter: &Filter) -> bool {
        let (source, due) = (self.text(header::DELAYED_SOURCE).unwrap_or_default(), self.due());
        let Some(source) = Source::parse(&source) else { return *filter == Filter::default() };
        if (filter.series && source.occurrence.is_none())
            || (due.is_none() && filter.from.or(filter.until).is_some())
        {
            return false;
        }
        let (offset, timestamp, due) =
            (IntakeOffset(source.offset), source.timestamp, due.unwrap_or_default());
        let (dialect, id) = (self.rules.dialect, self.rules.dialect.dead_letter_id(self.record));
        let mut bytes = Vec::new();
        let meta = Meta { offset, timestamp, due, dialect, id, ..Meta::default() };
        Payload::encode(&meta, Record { value: None, ..self.record }, &mut bytes);
        let (key, target) = (DueKey { due, serial: Serial(0) }, &self.target().unwrap_or_default());
        Payload::decode(&bytes).is_ok_and(|payload| {
            let message = Candidate { partition: source.partition, key, target, payload: &payload };
            message.meets(&Filter { series: false, ..filter.clone() })
        })
    }
}
