//! Whether a message meets a filter. Lists, counts and cancels all ask here, so they agree.

use kdelay_protocol::{Dialect, UnixMillis};
use kdelay_slotlog::{DueKey, Filter, Payload};

use crate::message::source_in;

/// A message, with all that a filter may ask about.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub partition: i32,
    pub key: DueKey,
    pub target: &'a str,
    pub payload: &'a Payload<'a>,
}

fn is_within(time: UnixMillis, from: Option<UnixMillis>, until: Option<UnixMillis>) -> bool {
    from.is_none_or(|from| from <= time) && until.is_none_or(|until| time < until)
}

impl<'a> Candidate<'a> {
    pub(crate) fn tags(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let has_tags = self.payload.meta.dialect == Dialect::Kdelay;
        self.payload.request().tags().filter(move |_| has_tags)
    }

    pub fn meets(&self, filter: &Filter) -> bool {
        let (meta, request) = (&self.payload.meta, self.payload.request());
        let has_header = |(name, value): &(Vec<u8>, Vec<u8>)| {
            let mut headers = request.headers.iter();
            headers.any(|it| it.0.eq_ignore_ascii_case(name) && it.1 == Some(value))
        };
        let source = source_in("", self.partition, meta);
        filter.source.is_none_or(|it| it == (source.partition, source.offset, source.timestamp.0))
            && filter.target.as_ref().is_none_or(|target| target == self.target)
            && is_within(self.key.due, filter.from, filter.until)
            // A paused message queues at the end of time, whenever it is due.
            && (!meta.is_paused() || is_within(meta.due, filter.from, None))
            && is_within(source.timestamp, filter.requested_from, filter.requested_until)
            && (!filter.series || meta.recurrence.is_some())
            && filter
                .id_prefix
                .as_ref()
                .is_none_or(|it| meta.id.is_some_and(|id| id.starts_with(it)))
            && filter.key.as_deref().is_none_or(|it| meta.dialect.delivery_key(request) == Some(it))
            && filter.tags.iter().all(|wanted| self.tags().any(|tag| tag == wanted))
            && filter.headers.iter().all(has_header)
    }
}
