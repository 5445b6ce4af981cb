//! Follows the changes that leave no trace but in the frames: a skipped or superseded occurrence,
//! a cancel that has no event, an inherited pause, and what is stored and never delivered.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Features, Flags, Frame, Payload};

use super::Model;
use super::message::{Origin, Sent, origin_of};
use crate::commit::Commit;
use crate::coverage::{Coverage, Seen};
use crate::request::Kind;

/// The frame's own insertions, by origin.
fn inserted(
    partition: i32,
    frame: &Frame,
) -> BTreeMap<Origin, (kdelay_slotlog::Message, Payload<'_>)> {
    let new = frame.inserted.iter().filter(|inserted| !inserted.copy).map(|it| {
        let payload = Payload::decode(&it.payload).expect("a payload decodes");
        ((partition, it.message.serial.0), (it.message, payload))
    });
    new.collect()
}

impl Model {
    /// Before the commit's deliveries.
    pub(super) fn follow_silent_changes(
        &mut self,
        partition: i32,
        frame: &Frame,
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        let mut explained: BTreeSet<Origin> = (commit.outputs.iter())
            .filter_map(|output| output.record.header("delayed-source"))
            .chain(commit.events.iter().map(|event| event.source.as_str()))
            .map(origin_of)
            .collect();
        let inserted = inserted(partition, frame);
        for (&origin, (message, payload)) in
            inserted.iter().filter(|it| !it.1.0.flags.has(Flags::INTERNAL))
        {
            let known = self.pending.get(&origin);
            // It is written again with other options.
            explained.extend(known.filter(|it| it.due == payload.meta.due.0).map(|_| origin));
            let known = known.and_then(|it| it.replaced_at);
            let replaced_at = payload.meta.moved.map(|it| it.appended.0);
            let (is_superseded, is_series) =
                (message.flags.has(Flags::SUPERSEDED), message.flags.has(Flags::SERIES));
            // A one-shot comes back if it turns out not to have been due.
            if let Some(message) = self.pending.get_mut(&origin) {
                message.is_waiting = false;
                message.replaced_at.take_if(|_| !is_superseded && !is_series);
            }
            if is_superseded && known != replaced_at {
                let grew = is_series && known.is_some() && known < replaced_at;
                check!("superseded", !grew, "{origin:?} now goes on until {replaced_at:?}");
                self.check_superseded(origin, replaced_at);
                coverage.add(Seen::ShortenedSeries, known.is_some().into());
                coverage.note(Seen::SupersededOccurrence);
                explained.insert(origin);
            }
        }
        explained.extend(inserted.iter().filter(|it| it.1.1.meta.is_waiting()).map(|it| *it.0));
        for origin in frame.removed.iter().map(|removed| (partition, removed.serial.0)) {
            if self.internal.remove(&origin) || explained.contains(&origin) {
                continue;
            }
            let message = self.pending.remove(&origin);
            let message =
                message.unwrap_or_else(|| panic!("[twice] {origin:?} has been removed before"));
            if !self.has_events(&message.sent) && self.follow_cancel_of_many(&message, coverage) {
                self.timeliness.queue_moved(&message.sent, commit.now);
                continue;
            }
            check!(
                "lost",
                message.is_missed(commit.seal.wall),
                "{origin:?} is gone without a trace"
            );
            coverage.note(Seen::SkippedOccurrence);
            self.end(message, None, commit, coverage);
        }
    }

    /// Whether some shard has so many cancels in force that it reads no requests for now.
    pub(crate) fn is_full_of_cancels(&self, partitions: usize) -> bool {
        let most = self.config.tuning.most_cancels / partitions;
        self.in_force.values().any(|numbers| numbers.len() >= most)
    }

    /// After them.
    pub(super) fn follow_options(
        &mut self,
        partition: i32,
        frame: &Frame,
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        let in_force = self.in_force.entry(partition).or_default();
        *in_force = in_force.split_off(&frame.cancels.done_below);
        in_force.extend(frame.cancels.added.iter().map(|cancel| cancel.number));
        coverage.add(Seen::ErasureRound, frame.erasure.is_some_and(|it| it.below.0 > 0).into());
        let is_marked = frame.features != Features::default();
        let may_be_marked = !is_marked || self.uses_new_features;
        check!("format", may_be_marked, "the first release could not read a frame of {partition}");
        for (origin, (stored, payload)) in inserted(partition, frame) {
            let has_end =
                payload.meta.recurrence.as_ref().is_some_and(|it| it.series.end.is_some());
            let is_new =
                has_end || payload.meta.options.is_some() || stored.flags.has(Flags::TAGGED);
            check!("format", is_marked || !is_new, "the first release would misread {origin:?}");
            if stored.flags.has(Flags::INTERNAL) {
                self.internal.insert(origin);
                let message = self.pending.get_mut(&origin);
                check!(
                    "event",
                    message.is_some() == payload.meta.is_waiting(),
                    "{origin:?} is internal"
                );
                message.into_iter().for_each(|it| it.is_waiting = true);
                continue;
            }
            let pauses = |it: &Rc<Sent>| it.request.kind == Kind::Pause(true);
            let was_ever_paused = self.namesakes(&self.sent[&origin]).any(pauses);
            let Some(message) = self.pending.get_mut(&origin) else { continue };
            let paused = stored.flags.has(Flags::PAUSED);
            check!("pause", paused == message.paused || was_ever_paused, "{origin:?} is paused");
            coverage.add(Seen::PauseOutlasted, (paused && !message.paused).into());
            check!("event", payload.meta.due.0 == message.due, "{origin:?} has moved in silence");
            (message.paused, message.inserted) = (paused, (commit.now, self.commits));
            if paused || stored.flags.has(Flags::CONDITIONAL) {
                let bounds = message.due..=message.due.max(message.queued_at).max(commit.seal.wall);
                let is_in_place = if paused {
                    stored.due == UnixMillis::MAX_DUE
                } else {
                    bounds.contains(&stored.due.0)
                };
                check!("order", is_in_place, "{origin:?} queues at {}", stored.due);
                message.queued_at = stored.due.0;
            }
            if stored.flags.has(Flags::CONDITIONAL) {
                let moved = payload.meta.moved.filter(|_| message.replaced_at.is_none());
                message.moved = moved.map(|it| [(it.appended.0, (it.partition, it.serial.0)); 2]);
                if let Some(recurrence) = &payload.meta.recurrence {
                    (message.planned, message.occurrence) =
                        (recurrence.planned.0, recurrence.occurrence);
                }
            }
        }
    }
}
