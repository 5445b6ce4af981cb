//! One stored request for a name, while its fate is decided.

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{
    Ask, Condition, Flags, Message, Move, Payload, Stage, Standing, Summary, Version,
};

use super::summary::{self, due, later, later_move, refreshed, set_time};
use crate::id_ops::Found;
use crate::message::version_of;
use crate::series::{self, Continuation};

/// How long two runs of a busy id usually take to meet. Starting one again sooner would spoil the offer.
const APART_MS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct State {
    /// The one that it holds, or has lost or lent to.
    pub run: Summary,
    pub standing: Standing,
    /// The request that has superseded it.
    pub until: Option<Version>,
}

pub(super) struct Member<'a> {
    /// `None` for the request in hand.
    pub found: Option<Found>,
    pub message: Message,
    pub payload: Payload<'a>,
    pub version: Version,
    pub target: String,
    pub own: Summary,
    pub state: State,
    pub before: State,
    /// How it is reported, once it has ended.
    pub end: Option<EventKind>,
    /// It is to be announced, and whether as [new](Ask::is_new).
    pub asks: Option<bool>,
    /// The answers that it has had no longer count.
    pub polls_again: bool,
    /// It has answered a request: the first of its run at the time, and that request.
    pub answered: Option<(Version, Version)>,
}

/// What a message that is stored knows. `target` is its own.
pub(super) fn condition_of(version: Version, payload: &Payload<'_>, target: &str) -> Condition {
    let plain = || Condition {
        own: summary::alone(version, &payload.meta, payload.request()),
        merged: None,
        standing: Standing::default(),
        target: target.into(),
    };
    payload.meta.condition().cloned().unwrap_or_else(plain)
}

impl<'a> Member<'a> {
    /// `is_answered` if every shard has replied to all that it has announced.
    pub(super) fn stored(
        partition: i32,
        found: Found,
        payload: Payload<'a>,
        is_answered: bool,
    ) -> Self {
        let (message, flags) = (found.message, found.message.flags);
        let condition = condition_of(version_of(partition, &message), &payload, &found.target);
        let (mut run, mut standing) = (condition.run(), condition.standing);
        if !flags.has(Flags::INTERNAL) {
            run = refreshed(run, &payload.meta);
            if is_answered {
                (run.is_confirmed, standing.stage) = (true, Stage::Holds);
            }
            standing.behind.take_if(|_| run.is_confirmed);
        }
        let until = payload.meta.moved.filter(|_| flags.has(Flags::SUPERSEDED));
        let is_holder = matches!(standing.stage, Stage::Holds | Stage::Offers);
        let state = State { run, standing, until: until.filter(|_| is_holder) };
        let member = Self::new(message, payload, condition.own, condition.target);
        Self { found: Some(found), state, before: state, asks: None, ..member }
    }

    pub(super) fn new(
        message: Message,
        payload: Payload<'a>,
        own: Summary,
        target: String,
    ) -> Self {
        let state = State { run: own, standing: Standing::default(), until: None };
        let (found, end, polls_again, answered) = Default::default();
        let (version, before, asks) = (own.winner, state, Some(true));
        Self {
            found,
            message,
            payload,
            version,
            target,
            own,
            state,
            before,
            end,
            asks,
            polls_again,
            answered,
        }
    }

    pub(super) fn is(&self, stage: Stage) -> bool {
        self.end.is_none() && self.state.standing.stage == stage
    }

    /// Whether it speaks for its run: as its message, a superseded occurrence or a remembered id.
    pub(super) fn holds(&self) -> bool {
        self.is(Stage::Holds) || self.is(Stage::Offers)
    }

    /// Whether it holds, and is stored under the name's own hash.
    pub(super) fn is_current(&self) -> bool {
        self.holds() && self.state.until.is_none()
    }

    pub(super) fn is_remembered(&self) -> bool {
        self.own.remembered_until.is_some()
    }

    pub(super) fn is_pending(&self) -> bool {
        self.holds() && !self.is_remembered()
    }

    /// Whether it is to be delivered, unless it turns out to belong to an earlier run.
    pub(super) fn is_scheduled(&self) -> bool {
        self.is_pending() || self.is(Stage::Waits)
    }

    pub(super) fn was_pending(&self) -> bool {
        self.found.is_some() && !self.message.flags.has(Flags::INTERNAL)
    }

    pub(super) fn is_series(&self) -> bool {
        self.own.series.is_some()
    }

    pub(super) fn has_changed(&self) -> bool {
        self.found.is_none() || self.end.is_some() || self.state != self.before
    }

    pub(super) fn ask(&self) -> Ask {
        let State { run, standing, until } = self.state;
        let (is_superseded, is_new) = (until.is_some(), self.asks == Some(true));
        Ask { run, attempt: standing.attempt, is_superseded, is_new }
    }

    pub(super) fn ask_again(&mut self, is_new: bool) {
        self.asks = self.asks.max(Some(is_new));
    }

    /// Where `run`, which has this member's timing, stands once all that is due by `at` has left.
    pub(super) fn continuation(
        &self,
        run: &Summary,
        at: UnixMillis,
        now: UnixMillis,
    ) -> Continuation {
        let mut meta = self.payload.meta.clone();
        set_time(&mut meta, run);
        series::continuation(&meta, at, now)
    }

    /// Whether `run`, had it been on time, would have been over by `at`.
    pub(super) fn is_over_by(&self, run: &Summary, at: UnixMillis, now: UnixMillis) -> bool {
        due(run) <= at && self.continuation(run, at, now) == Continuation::Ended
    }

    /// Whether its run has long gone on beside an earlier one that is about to fire at `due`. That
    /// may move between other shards to the end, and this one would then fire too soon after it.
    pub(super) fn was_passed_by(&self, due: UnixMillis) -> bool {
        let (first, own) = (self.state.run.first.appended.0, self.version.appended.0);
        let is_near = due.0.checked_sub(own).is_some_and(|left| left <= 3 * APART_MS);
        self.is(Stage::Holds)
            && !self.is_series()
            && own.saturating_sub(first) > APART_MS
            && is_near
    }

    /// Its request does not take over `run`.
    pub(super) fn lose(&mut self, run: Summary, is_replaced: bool) {
        let is_stale = run.winner.is_after(self.version) && run.remembered_until.is_none();
        if self.state.until.is_some() || self.is(Stage::Lent) || (is_stale && !self.own.overwrites)
        {
            self.end = Some(EventKind::Dropped);
        } else if is_replaced || is_stale {
            self.end = Some(EventKind::Replaced);
        } else {
            self.state.run = Summary { floor: later(run.floor, self.state.run.floor), ..run };
            // The run may yet be withdrawn.
            (self.state.standing.stage, self.polls_again) = (Stage::Lost, true);
        }
    }

    /// It has only its own request to go by, and the time that a debounce has set since `after`.
    pub(super) fn start_again(&mut self, after: Version) {
        // The run that has cut this one short has the occurrences.
        if self.is(Stage::Lent) || (self.is_series() && self.state.until.is_some()) {
            return self.end = Some(EventKind::Dropped);
        }
        let State { run, standing, .. } = &mut self.state;
        let counts = |it: &Move| it.max_wait_ms.is_some() && it.by.is_after(after);
        let debounce = run.moved.filter(|it| standing.stage != Stage::Lost && counts(it));
        let moved = later_move(self.own.moved, debounce);
        *run = Summary { floor: run.floor, replaces: moved.is_some(), moved, ..self.own };
        let (offers, reschedule) = (standing.offers, standing.reschedule);
        let stage = if standing.stage == Stage::Waits { Stage::Waits } else { Stage::Holds };
        let attempt = standing.attempt.wrapping_add(1);
        *standing = Standing { stage, offers, attempt, reschedule, ..Standing::default() };
        self.apply_reschedule();
        self.ask_again(true);
    }

    /// A cancel or a plain schedule that is older than its request has come to light.
    pub(super) fn raise_floor(&mut self, floor: Version) {
        let State { run, standing, .. } = &mut self.state;
        let is_news = self.version.is_after(floor) && later(run.floor, Some(floor)) != run.floor;
        if !is_news || self.own.remembered_until.is_some() || self.end.is_some() {
            return;
        }
        run.floor = Some(floor);
        // Another request may start again, and has to be waited for.
        self.polls_again |= !run.is_confirmed;
        if floor.is_after(run.first) {
            self.start_again(floor);
        } else if standing.behind.take_if(|behind| floor.is_after(*behind)).is_some() {
            self.ask_again(true);
        }
    }

    /// For an older request. From a slow clock, that may have come after this one had asked.
    pub(super) fn repeat_ask(&mut self) {
        if self.is_scheduled() && self.message.flags.has(Flags::CONDITIONAL) {
            self.ask_again(false);
        }
    }

    /// A series has been registered anew, later than its own request. Only for an internal message.
    pub(super) fn make_way_for_series(&mut self, by: Version, may_supersede: bool) {
        let State { run, standing, until } = &mut self.state;
        if self.own.remembered_until.is_some() {
            // It still answers the requests from before.
            *until = until.filter(|until| by.is_after(*until)).or(Some(by));
        } else if standing.stage != Stage::Lent {
            // What was due belongs to the holder that it has been waiting for.
            let was_due = due(run) <= by.appended;
            self.end = Some(if was_due { EventKind::Dropped } else { EventKind::Replaced });
        } else if run.winner.is_after(by) {
            let fires = may_supersede || series::wants_all(&self.payload.meta);
            if fires && due(run) <= by.appended {
                (run.winner, standing.stage, *until) = (self.version, Stage::Holds, Some(by));
                self.ask_again(false);
            } else {
                self.end = Some(EventKind::Replaced);
            }
        }
    }

    /// It may have learnt that it was never due. Its successor then takes it over, unless that is
    /// in this shard and has moved on: `current` is the first request of the run that is here.
    pub(super) fn review_if_superseded(&mut self, current: Option<Version>) {
        let State { run, standing, until } = self.state;
        let Some(until) = until.filter(|_| self.is_pending()) else { return };
        if standing.behind.is_some() {
            self.end = Some(EventKind::Dropped);
        } else if !self.is_series() && self.is(Stage::Holds) && due(&run) > until.appended {
            let has_moved_on = until.partition == self.version.partition && current != Some(until);
            (self.state.until, self.end) = (None, has_moved_on.then_some(EventKind::Replaced));
            self.ask_again(true);
        }
    }

    /// A run that is on offer stays as it was offered; whoever has it next applies the move.
    pub(super) fn apply_reschedule(&mut self) {
        let State { run, standing, until } = &mut self.state;
        let Some(moved) = standing.reschedule else { return };
        let was_in_time = |until: Version| {
            run.series.is_none() && until.is_after(moved.by) && moved.by.appended < due(run)
        };
        if matches!(standing.stage, Stage::Holds | Stage::Waits)
            && moved.by.is_after(run.first)
            && until.is_none_or(was_in_time)
            && !series::is_past_end(&self.payload.meta, moved.due)
        {
            run.moved = later_move(run.moved, Some(moved));
        }
    }
}
