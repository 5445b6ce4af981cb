//! Records how a due message has ended: its event or dead letter, and what is left of it.

use std::sync::Arc;

use kdelay_protocol::{EventKind, Reason, Record, Source};
use kdelay_slotlog::{Flags, Message, Meta, Payload};

use crate::batch::Acked;
use crate::batch_builder::{BatchBuilder, Subject};
use crate::clock::Now;
use crate::conditional::remembered;
use crate::message::{INTERNAL_TARGET, encode, queued_at};
use crate::pending_frame::PendingFrame;
use crate::series;
use crate::store::Store;

/// What has become of a message, or of one occurrence of it.
pub(super) enum Fate {
    Delivered(Position),
    DeadLetter(Reason, String),
    Skipped,
}

#[derive(Clone, Copy)]
pub(super) enum Position {
    /// The index of a record that has yet to be acknowledged.
    InBatch(usize),
    Acked(Acked),
}

pub(super) struct Ending<'a> {
    pub store: &'a Store,
    pub message: Message,
    /// The message's own target, and the topic that its deliveries go to.
    pub target: &'a Arc<str>,
    pub destination: &'a Arc<str>,
    /// When its fate was decided.
    pub at: Now,
}

impl Ending<'_> {
    /// Returns whether a series goes on, and then makes `payload` that of its next occurrence.
    pub(super) fn record(
        &self,
        fate: &Fate,
        payload: &mut Payload<'_>,
        frame: &mut PendingFrame,
        out: &mut BatchBuilder<'_>,
    ) -> bool {
        let outcome = self.report(fate, payload, frame.partition, out);
        let Some(name) = self.message.name else { return false };
        if let Some(next) = self.next_occurrence(payload, outcome.is_some(), frame.partition, out) {
            payload.meta = next;
            return true;
        }
        if outcome == Some(EventKind::Delivered) || payload.meta.recurrence.is_some() {
            self.remember(payload, frame, out.now);
        }
        frame.outcomes.extend(outcome.map(|outcome| (name.hash, outcome)));
        false
    }

    /// Stores a series for its next occurrence.
    pub(super) fn go_on(&self, next: &Payload<'_>, frame: &mut PendingFrame, now: Now) {
        let message = queued_at(self.message, next.meta.due, now.wall, now);
        let contents = (next.meta.clone(), next.request());
        frame.insert_changed(self.store, (message, self.target), contents);
    }

    /// `None` for a skipped occurrence.
    fn report(
        &self,
        fate: &Fate,
        payload: &Payload<'_>,
        partition: i32,
        out: &mut BatchBuilder<'_>,
    ) -> Option<EventKind> {
        let about = Subject::of(out.config, partition, &payload.meta, self.target);
        match fate {
            Fate::Delivered(position) => {
                let (record, acked) = match *position {
                    Position::InBatch(index) => (Some(index), None),
                    Position::Acked(Acked(at)) => (None, at),
                };
                if let Some(event) = out.report(EventKind::Delivered, &about, record) {
                    (event.partition, event.offset) = acked.unzip();
                    let is_redirected = self.target != self.destination;
                    event.redirected_to = is_redirected.then(|| self.destination.to_string());
                }
                Some(EventKind::Delivered)
            }
            Fate::DeadLetter(reason, detail) => {
                out.dead_letter(payload, &about, *reason, detail);
                Some(EventKind::DeadLettered)
            }
            Fate::Skipped => None,
        }
    }

    fn remember(&self, payload: &Payload<'_>, frame: &mut PendingFrame, now: Now) {
        let place = (frame.partition, &**self.target);
        let has_run_out = || {
            payload.meta.recurrence.is_some()
                && series::next(&payload.meta, true, self.at).is_ok_and(|next| next.is_none())
        };
        if (!self.message.flags.has(Flags::SUPERSEDED) || has_run_out())
            && let Some((message, meta)) = remembered(place, &self.message, payload, self.at)
        {
            let message = Message { due: message.due.max(now.wall), ..message };
            frame.insert(message, &INTERNAL_TARGET.into(), encode(&meta, Record::default()));
        }
    }

    fn next_occurrence<'p>(
        &self,
        payload: &Payload<'p>,
        fired: bool,
        partition: i32,
        out: &mut BatchBuilder<'_>,
    ) -> Option<Meta<'p>> {
        series::next_of(&self.message, &payload.meta, fired, self.at).unwrap_or_else(|cause| {
            let detail = format!(
                "the series ends here, since this version of kdelay cannot read its schedule: \
                 {cause}; then register the series again"
            );
            let about = Subject::of(out.config, partition, &payload.meta, self.target);
            let occurrence = about.source.occurrence.map(|it| it + u64::from(fired));
            let rest =
                Subject { source: Source { occurrence, ..about.source }, due: None, ..about };
            out.dead_letter(payload, &rest, Reason::InvalidRequest, &detail);
            None
        })
    }
}
