//! What `keep`, `keep-due`, `delay-max-wait` and `delay-remember` may do, and what they must.
//!
//! Requests that cross in different partitions may count in either order, so these checks bound
//! the outcome. The stories compare it with one order exactly.

use std::rc::Rc;

use kdelay_protocol::{Event, EventKind, IfPending, Source};

use super::Model;
use super::message::{Message, Origin, Sent, origin_of};
use crate::commit::{Commit, LONGEST_LEAD_MS};
use crate::coverage::{Coverage, Seen};
use crate::request::Kind;

/// How a named message ended.
pub(super) struct Ending {
    pub sent: Rc<Sent>,
    /// Its due time, and the latest that a clock showed at its end.
    pub due: u64,
    pub at: u64,
    pub fired: bool,
    pub replaced_at: Option<u64>,
    /// Its id is remembered for certain until the one time, and perhaps until the other.
    pub remembered: Option<[u64; 2]>,
}

impl Model {
    pub(super) fn namesakes<'a>(
        &'a self,
        sent: &Sent,
    ) -> impl Iterator<Item = &'a Rc<Sent>> + Clone + use<'a> {
        sent.name().and_then(|name| self.by_name.get(&name)).into_iter().flatten()
    }

    fn endings_of<'a>(&'a self, sent: &Sent) -> impl Iterator<Item = &'a Ending> + use<'a> {
        sent.name().and_then(|name| self.endings.get(&name)).into_iter().flatten()
    }

    /// `remembers` if it ended in a way that `delay-remember` applies to.
    pub(super) fn note_ending(
        &mut self,
        message: &Message,
        (fired, remembers): (bool, bool),
        commit: &Commit,
    ) {
        let (sent, at) = (Rc::clone(&message.sent), self.latest_clock + LONGEST_LEAD_MS);
        let span = sent.request.remember_ms.filter(|_| remembers && message.replaced_at.is_none());
        let remembered = span.map(|span| [commit.seal.wall + span, at + span]);
        if let Some(name) = sent.name() {
            let ending = Ending {
                sent,
                due: message.due,
                at,
                fired,
                replaced_at: message.replaced_at,
                remembered,
            };
            self.endings.entry(name).or_default().push(ending);
        }
    }

    /// Whether some request asked for this time, in a way that can pass to this message.
    pub(super) fn may_be_due_at(&self, sent: &Sent, due: u64) -> bool {
        let older = self.namesakes(sent).filter(|it| it.version() <= sent.version());
        let inherits = sent.request.if_pending == IfPending::KeepDue;
        let asks = |it: &Rc<Sent>| {
            let gives_time = inherits || it.origin == sent.origin;
            let is_ceiling = |wait| older.clone().any(|first| first.timestamp + wait == due);
            match it.request.kind {
                Kind::Reschedule(when) => it.due(when) == due,
                Kind::Series { every_ms, .. } => {
                    gives_time && it.next_after(due - 1, every_ms) == due
                }
                _ if !gives_time || it.version() > sent.version() => false,
                _ => it.first_due() == Some(due) || it.request.max_wait_ms.is_some_and(is_ceiling),
            }
        };
        self.namesakes(sent).any(asks)
    }

    /// Follows an event about a conditional message, if it is one that only those have.
    pub(super) fn follow_conditional(
        &mut self,
        event: &Event,
        commit: &Commit,
        coverage: &mut Coverage,
    ) -> bool {
        let origin = origin_of(&event.source);
        let sent = Rc::clone(&self.sent[&origin]);
        let due = event.due.map_or(0, |due| due.0);
        match event.event {
            EventKind::Scheduled if sent.is_series() && self.was_taken_over(&sent, due) => {
                let occurrence =
                    Source::parse(&event.source).and_then(|it| it.occurrence).unwrap_or(1);
                self.insert(Message { occurrence, ..Message::new(&sent, due) }, commit);
                self.scheduled += 1;
                coverage.note(Seen::TakenBack);
            }
            _ if !sent.request.is_conditional() => return false,
            EventKind::Scheduled | EventKind::Rescheduled => {
                let before = self.pending.remove(&origin);
                let is_new = event.event == EventKind::Scheduled;
                check!("twice", is_new == before.is_none(), "{event:?} is about {before:?}");
                check!("early", self.may_be_due_at(&sent, due), "no request explains {event:?}");
                let occurrence =
                    Source::parse(&event.source).and_then(|it| it.occurrence).unwrap_or(1);
                let planned_before = before.as_ref().map_or(sent.timestamp, |it| it.planned);
                let message = before.unwrap_or_else(|| Message::new(&sent, due));
                // If it was moved, its frame will say what was planned.
                let is_planned = matches!(sent.request.kind, Kind::Series { every_ms, .. }
                    if sent.next_after(due - 1, every_ms) == due);
                let by = event.by.as_deref().filter(|_| !is_new).and_then(Source::parse);
                let by = by.and_then(|it| self.sent.get(&(it.partition, it.offset)));
                let is_moved = by.is_some_and(|it| matches!(it.request.kind, Kind::Reschedule(_)));
                let planned = if is_planned && !is_moved { due } else { planned_before };
                self.insert(Message { due, planned, occurrence, ..message }, commit);
                self.timeliness.queue_moved(&sent, commit.now);
                self.scheduled += u64::from(is_new);
                coverage.add(Seen::Rescheduled, (!is_new).into());
                coverage.add(Seen::StartedAgain, self.dropped.remove(&origin).into());
                coverage.add(Seen::Inherited, (Some(due) != sent.first_due()).into());
            }
            EventKind::Dropped => {
                let pending = self.pending.remove(&origin);
                let was_pending = pending.is_some();
                // The occurrences of one that was superseded may belong to an earlier run.
                if pending.is_none_or(|it| {
                    it.replaced_at.is_none() && self.registrations_once_due(&it).count() == 0
                }) {
                    self.check_dropped(&sent, coverage);
                }
                self.timeliness.queue_moved(&sent, commit.now);
                coverage.note(if was_pending { Seen::DroppedElsewhere } else { Seen::Dropped });
                self.dropped.insert(origin);
                self.has_lost.insert(origin);
            }
            _ => return false,
        }
        self.conditional_events.insert(origin);
        true
    }

    /// Whether its overdue occurrence has gone to a later request, and may have to come back.
    fn was_taken_over(&self, sent: &Sent, due: u64) -> bool {
        let is_it = |it: &Ending| it.sent.origin == sent.origin && it.due == due && !it.fired;
        !self.pending.contains_key(&sent.origin) && self.endings_of(sent).any(is_it)
    }

    /// Its id must have been pending or remembered at its timestamp, or since.
    fn check_dropped(&self, sent: &Sent, coverage: &mut Coverage) {
        let is_other = |it: &&Rc<Sent>| it.origin != sent.origin && it.version() < sent.version();
        let keeps = sent.request.if_pending == IfPending::Keep;
        let is_held = |it: &Rc<Sent>| {
            self.pending.contains_key(&it.origin) || self.dropped.contains(&it.origin)
        };
        let was_pending = self.namesakes(sent).filter(is_other).any(is_held)
            || self.endings_of(sent).any(|it| it.at.max(it.due) >= sent.timestamp);
        let remembers =
            |it: &Ending| it.remembered.is_some_and(|[_, until]| until >= sent.timestamp);
        let is_remembered = self.endings_of(sent).any(remembers);
        coverage.add(Seen::Remembered, (is_remembered && !was_pending).into());
        let is_justified =
            (keeps && was_pending) || (is_remembered && sent.request.max_wait_ms.is_none());
        // A message that was due counts as delivered.
        let was_moved =
            self.namesakes(sent).any(|it| matches!(it.request.kind, Kind::Reschedule(_)));
        let was_due = |it: &Sent, due: u64, replaced_at: Option<u64>| {
            (it.request.remember_ms.is_some() && (due <= sent.timestamp || was_moved))
                || replaced_at > Some(sent.timestamp)
        };
        let mut held =
            self.namesakes(sent).filter(is_other).filter_map(|it| self.pending.get(&it.origin));
        // It may have lost to one that has lost in turn, and then starts again.
        let mut lost =
            self.namesakes(sent).filter(is_other).filter(|it| self.dropped.contains(&it.origin));
        let mut ended = self.endings_of(sent).filter(|it| it.at >= sent.timestamp);
        let is_justified = is_justified
            || held.any(|it| was_due(&it.sent, it.due, it.replaced_at))
            || ended.any(|it| was_due(&it.sent, it.due, it.replaced_at))
            || lost.any(|it| was_due(it, it.first_due().unwrap_or(0), None));
        // Behind a paused intake it counts from when it is taken in.
        let is_later =
            |it: &Rc<Sent>| it.version() > sent.version() && self.pending.contains_key(&it.origin);
        let is_justified =
            is_justified || (keeps && self.has_peeked && self.namesakes(sent).any(is_later));
        check!("unjustified", is_justified, "{} was dropped", sent.source());
    }

    /// Whether a request after `older` may have ended its message, or what was remembered of it.
    fn may_have_been_withdrawn(&self, older: &Sent) -> bool {
        let ends_it = |it: &&Rc<Sent>| {
            it.starts_afresh()
                || it.request.max_wait_ms.is_some()
                || (it.request.if_pending == IfPending::KeepDue
                    && !super::names::share_timing(it, older))
        };
        self.namesakes(older).filter(ends_it).any(|it| it.version() > older.version())
    }

    /// For a message that leaves: no other with its name has, that it should have given way to.
    pub(super) fn check_sent_once(&self, message: &Message) {
        let (sent, mode) = (&message.sent, message.sent.request.if_pending);
        if mode == IfPending::Replace || self.has_peeked || message.replaced_at.is_some() {
            return;
        }
        let older =
            self.endings_of(sent).filter(|it| it.fired && it.sent.version() < sent.version());
        for ending in older.filter(|it| !self.may_have_been_withdrawn(&it.sent)) {
            let is_moved = |it: &Rc<Sent>| matches!(it.request.kind, Kind::Reschedule(_));
            let was_pending = mode == IfPending::Keep
                && sent.latest_clock + super::names::IN_TIME_MS <= ending.due
                && self.config.relay_wait >= crate::setup::PATIENT
                && !self.namesakes(sent).any(is_moved);
            let was_remembered =
                ending.remembered.is_some_and(|[until, _]| sent.latest_clock < until)
                    && self.config.relay_wait >= crate::setup::PATIENT;
            let (again, first) = (message.source(), ending.sent.source());
            check!(
                "sent-once",
                !was_pending && !was_remembered,
                "{again} fired although {first} did"
            );
        }
    }

    /// Once all is quiet, whatever a request was dropped for has fired or is pending, unless a
    /// later request has ended it.
    pub(crate) fn check_nothing_dropped_in_vain(&self) {
        for sent in self.dropped.iter().map(|origin: &Origin| &self.sent[origin]) {
            let mut namesakes = self.namesakes(sent);
            let is_later = |it: &Sent| it.version() > sent.version();
            let is_cancelled =
                |it: &Sent| self.cancels.iter().any(|by| is_later(by) && by.selects(it, None));
            let is_served = namesakes.any(|it| {
                self.pending.contains_key(&it.origin)
                    || (is_later(it) && it.ends_older())
                    || is_cancelled(it)
            });
            let until = |it: &Ending| it.remembered.map_or(it.at.max(it.due), |[_, until]| until);
            let has_fired = self.endings_of(sent).any(|it| it.fired && until(it) >= sent.timestamp);
            check!("lost", is_served || has_fired, "{} was dropped for nothing", sent.source());
        }
    }
}
