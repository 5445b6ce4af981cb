//! What a request does to the messages that have its name: replace, cancel, move or pause.
//!
//! Invariant: a name has one pending message in a shard, and only a later request changes it.
//! "Later" is judged against the schedule for ending it, against the last move for moving it, and
//! against the last pause for pausing it, so announcements may arrive in any order and more than
//! once. Beside that message there may be superseded occurrences, each of which
//! stops at the next registration, and a [conditional](crate::conditional) request that has lost.

mod change;
mod clock_skew;
mod find;

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Announcement, IdOp, IdsOffset, Message, Payload, Selector, Version};

use crate::batch_builder::{BatchBuilder, Requester};
use crate::conditional::{self, RecentAnswers};
use crate::message::decode;
use crate::pending_frame::{MessageRef, PendingFrame};
use crate::polls::Polls;
use crate::store::{ANY_TIME, Place, Store};

/// The message's payload has to be read before the request can take effect.
pub(crate) struct NeedsPayload;

/// Applies named requests to one pending frame.
pub(crate) struct IdOps<'a, 'b> {
    pub store: &'a Store,
    /// Payloads that were read for an earlier attempt.
    pub loaded: HashMap<Place, Bytes>,
    pub frame: &'a mut PendingFrame,
    pub out: &'a mut BatchBuilder<'b>,
    /// The latest pause or resume of the messages that the last request replaced.
    pub inherited_pause: Option<(bool, Version)>,
    polls: &'a Polls,
    answers: &'a RecentAnswers,
}

/// A message that a request concerns.
pub(crate) struct Found {
    pub at: MessageRef,
    pub message: Message,
    pub target: Arc<str>,
}

impl<'a, 'b> IdOps<'a, 'b> {
    pub(crate) fn new(
        (store, polls, answers): (&'a Store, &'a Polls, &'a RecentAnswers),
        frame: &'a mut PendingFrame,
        out: &'a mut BatchBuilder<'b>,
    ) -> Self {
        Self { store, loaded: HashMap::new(), frame, out, inherited_pause: None, polls, answers }
    }

    /// Applies what the notice at `offset` says.
    pub(crate) fn apply_announced(
        &mut self,
        announcement: &Announcement,
        offset: IdsOffset,
    ) -> Result<(), NeedsPayload> {
        self.out.by = Some(Requester::Request(match &announcement.op {
            IdOp::Ask(ask) => ask.run.winner,
            IdOp::Verdict(verdict) => verdict.run.winner,
            IdOp::Offer(offer) => offer.run.winner,
            IdOp::Reply(reply) => reply.accepted.map_or(reply.run.winner, |it| it.by),
            IdOp::Withdrawn(run) => run.winner,
            IdOp::Pause(_, Some(request)) => **request,
            _ => announcement.version,
        }));
        match &announcement.op {
            IdOp::Poll => self.frame.polled = Some(IdsOffset(offset.0 + 1)),
            IdOp::Polled(_) => {}
            IdOp::CancelFilter(filter) => {
                let before = UnixMillis(announcement.version.appended.0.saturating_add(1));
                if self.frame.has_origins
                    || filter.source.is_none_or(|it| it.0 == self.frame.partition)
                {
                    let selector = Selector::Filter(filter.clone(), offset);
                    self.frame.add_cancel(self.store, selector, (self.frame.next_serial, before));
                }
            }
            _ => {
                self.apply(announcement, None)?;
                self.repeat_pause(announcement);
                self.repeat_later_schedule(announcement);
            }
        }
        Ok(())
    }

    /// For a request whose message is not inserted here and now, if it replaced a paused one.
    pub(crate) fn repeat_pause(&mut self, request: &Announcement) {
        if let Some((true, by)) = self.inherited_pause.take() {
            let version = Version { partition: Version::NO_PARTITION, ..request.version };
            let op = IdOp::Pause(true, Some(by.into()));
            self.frame.announced_to_all.push(Announcement { hash: request.hash, op, version });
        }
    }

    /// Applies a request to what has its name. Returns whether anything did.
    ///
    /// One that stops halfway for a payload starts again later, with what it has left to do.
    pub(crate) fn apply(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
    ) -> Result<bool, NeedsPayload> {
        self.inherited_pause = None;
        if request.op == IdOp::CancelTag {
            self.cancel_tag(request);
            return Ok(true);
        }
        self.frame.barrier.pauses_ids |= matches!(request.op, IdOp::Pause(..));
        let (concerned, merges) = self.concerned(request);
        if merges {
            self.require_members(request)?;
        }
        let matched = self.change_all(request, id, concerned)?;
        Ok((merges && conditional::apply(self, request, None)?) || matched)
    }

    /// A conditional request cannot go on halfway, so it changes nothing until it has every payload.
    pub(crate) fn require_members(&self, request: &Announcement) -> Result<(), NeedsPayload> {
        let mut members = self.members(request).into_iter();
        members.try_for_each(|at| self.payload(at).map(drop).ok_or(NeedsPayload))
    }

    fn cancel_tag(&mut self, cancel @ Announcement { hash, version, .. }: &Announcement) {
        let reach = if version.partition == self.frame.partition {
            (version.serial, ANY_TIME)
        } else {
            conditional::undo_answers(self, self.answers, cancel);
            let wins_a_tie = version.partition > self.frame.partition;
            let before = version.appended.0.saturating_add(wins_a_tie.into());
            (self.frame.next_serial, UnixMillis(before.min(ANY_TIME.0 - 1)))
        };
        self.frame.add_cancel(self.store, Selector::Tag(*hash, *version), reach);
    }

    /// Returns whether the request matches any of these messages.
    pub(crate) fn change_all(
        &mut self,
        request: &Announcement,
        id: Option<&[u8]>,
        messages: impl Iterator<Item = MessageRef>,
    ) -> Result<bool, NeedsPayload> {
        let mut matched = false;
        for at in messages {
            let found = self.found(at);
            let needed = matches!(at, MessageRef::New(_))
                || self.needs_payload(&found.message, &request.op, id.is_some());
            let bytes = needed.then(|| self.payload(at).ok_or(NeedsPayload)).transpose()?;
            let payload = bytes.as_deref().map(decode);
            if !payload.as_ref().is_some_and(|it| self.remove_if_cancelled(&found, it)) {
                matched |= self.change(request, id, &found, payload);
            }
        }
        Ok(matched)
    }

    /// Whether every other shard has answered all that has been announced of it.
    pub(crate) fn is_answered(&self, message: &Message) -> bool {
        self.polls.is_answered(message.serial)
            && !self.frame.announced_again.contains(&message.serial)
    }

    pub(crate) fn found(&self, at: MessageRef) -> Found {
        let (message, target) = self.frame.get(self.store, at);
        Found { at, message, target: Arc::clone(target) }
    }

    pub(crate) fn message(&self, at: MessageRef) -> Message {
        self.frame.get(self.store, at).0
    }

    /// A message that a cancel by tag or filter matches counts as gone.
    pub(crate) fn remove_if_cancelled(&mut self, found: &Found, payload: &Payload<'_>) -> bool {
        let message = (&found.message, &*found.target);
        let cancel = self.frame.cancel_of((self.store, self.out.config), message, payload);
        let Some(by) = cancel else { return false };
        self.frame.remove_named(found.at, &found.message);
        self.frame.report_cancelled(by, message, &payload.meta, self.out);
        true
    }

    /// `None` if it has not been read.
    pub(crate) fn payload(&self, at: MessageRef) -> Option<Bytes> {
        match at {
            MessageRef::Stored(place) => self.loaded.get(&place).cloned(),
            MessageRef::New(index) => Some(self.frame.inserted(index).payload.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use kdelay_protocol::{Cadence, Misfire, Record, Series};
    use kdelay_slotlog::{Flags, Meta, Recurrence, Serial};

    use super::*;
    use crate::message::encode;
    use crate::tests::{NAME, commit, context, full_batch, named, time};

    /// A series was registered at 0, and its occurrence is due at 100. Applies requests from
    /// another partition, and returns whether the name is still held, and how many are superseded.
    fn after(requests: &[(IdOp, u64)]) -> (bool, usize) {
        let (cx, mut frame) = (context(500), PendingFrame::default());
        let cadence = Cadence::Every { interval_ms: 100, anchor: time(0) };
        let series =
            Series { cadence, times: None, misfire: Misfire::Once, shift_ms: 0, end: None };
        let recurrence = Some(Box::new(Recurrence { series, occurrence: 1, planned: time(100) }));
        let payload =
            encode(&Meta { due: time(100), recurrence, ..Meta::default() }, Record::default());
        let mut store = Store::new(cx.config.tuning);
        let message = Message { flags: Flags::SERIES, ..named(0, 100) };
        let place = commit(&mut store, &[(message, payload.clone())], &[])[0].place;
        let out = &mut full_batch(&cx);
        let (polls, answers) = Default::default();
        let mut ops = IdOps::new((&store, &polls, &answers), &mut frame, out);
        ops.loaded.insert(place, payload);
        for (op, ms) in requests.iter().cloned() {
            let version = Version { appended: time(ms), partition: 1, serial: Serial(ms) };
            assert!(ops.apply(&Announcement { hash: NAME, op, version }, None).is_ok());
        }
        (frame.find(&store, NAME).is_some(), frame.superseded(&store, NAME).count())
    }

    #[test]
    fn a_new_registration_keeps_the_old_occurrence_only_if_that_was_due() {
        assert_eq!(after(&[(IdOp::ScheduleSeries, 99)]), (false, 0));
        assert_eq!(after(&[(IdOp::ScheduleSeries, 100)]), (false, 1));
    }

    #[test]
    fn a_superseded_occurrence_outlives_registrations_and_moves_but_not_a_cancel() {
        let first = (IdOp::ScheduleSeries, 100);
        assert_eq!(
            after(&[
                first.clone(),
                (IdOp::ScheduleSeries, 200),
                (IdOp::Reschedule(time(900)), 300)
            ])
            .1,
            1
        );
        assert_eq!(after(&[first, (IdOp::Cancel, 200)]).1, 0);
    }
}
