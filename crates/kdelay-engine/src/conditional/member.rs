//! One request for a name while its fate is decided: a message, a loser or a remembered id.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Condition, Flags, Message, Move, Payload, Summary, Version};

use super::summary::{
    self, agree, belong_together, later_move, merge, pending_until, refreshed, share_times,
};
use crate::id_ops::Found;
use crate::message::version_of;

/// Requests that are this close may well have crossed.
const RECENT_MS: u64 = 5_000;

pub(super) struct Member<'a> {
    /// `None` for the request in hand.
    pub found: Option<Found>,
    pub message: Message,
    pub payload: Payload<'a>,
    pub version: Version,
    pub condition: Condition,
    /// What it knows now, and what it knew.
    pub state: Summary,
    before: (Summary, Option<Version>),
    /// It has only its own request to go by, and no other shard knows that yet.
    pub is_fresh: bool,
    /// Another shard has been told to announce again, and has to be waited for.
    pub awaits_answer: bool,
    pub has_ended: bool,
}

/// What a message that is stored knows. `target` is its own.
pub(crate) fn condition_of(version: Version, payload: &Payload<'_>, target: &str) -> Condition {
    let plain = || Condition {
        own: summary::alone(version, &payload.meta, payload.request()),
        merged: None,
        floor: Some(version),
        has_checked: false,
        target: target.into(),
    };
    payload.meta.condition().cloned().unwrap_or_else(plain)
}

pub(crate) fn state_of(condition: &Condition, message: &Message, payload: &Payload<'_>) -> Summary {
    let stored = condition.merged.unwrap_or(condition.own);
    if message.flags.has(Flags::INTERNAL) { stored } else { refreshed(stored, &payload.meta) }
}

impl<'a> Member<'a> {
    pub(super) fn stored(partition: i32, found: Found, payload: Payload<'a>) -> Self {
        let condition =
            condition_of(version_of(partition, &found.message), &payload, &found.target);
        let message = found.message;
        Self { found: Some(found), is_fresh: false, ..Self::new(message, payload, condition) }
    }

    pub(super) fn new(message: Message, payload: Payload<'a>, condition: Condition) -> Self {
        let (state, version) = (state_of(&condition, &message, &payload), condition.own.winner);
        let (before, is_fresh, has_ended) = ((state, condition.floor), true, false);
        Self {
            found: None,
            message,
            payload,
            version,
            condition,
            state,
            before,
            is_fresh,
            awaits_answer: false,
            has_ended,
        }
    }

    pub(super) fn wins(&self) -> bool {
        self.state.winner == self.version
    }

    pub(super) fn is_remembered(&self) -> bool {
        self.condition.own.remembered_until.is_some()
    }

    /// Whether it was a pending message until now.
    pub(super) fn was_pending(&self) -> bool {
        self.found.is_some() && !self.message.flags.has(Flags::INTERNAL)
    }

    pub(super) fn has_changed(&self) -> bool {
        let differs = !agree(&self.state, &self.before.0) || self.condition.floor != self.before.1;
        // Its flag has others told if a cancel by tag or filter removes it.
        let is_plain = !self.message.flags.has(Flags::CONDITIONAL);
        let has_met_another = self.awaits_answer || self.state.last != self.before.0.last;
        self.is_fresh || ((differs || (is_plain && has_met_another)) && !self.is_remembered())
    }

    /// Takes in what another knows. Returns whether that concerns it.
    ///
    /// A loser cannot tell whether its winner is still pending. So when it speaks or is spoken
    /// to, it passes on the time, and makes no request lose.
    pub(super) fn learn(&mut self, other: &Summary, from_a_loser: bool, now: UnixMillis) -> bool {
        let mut own = self.state;
        if self.wins() && !self.is_remembered() {
            // A one-shot that is due is let go, so it must not draw in requests that it has not met.
            let until_now = (own.series.is_some() || !other.overwrites).then_some(now);
            own.seen = until_now.unwrap_or_default().max(other.last.appended).max(own.seen);
        }
        let is_cut_off = self.condition.floor.is_some_and(|floor| floor.is_after(other.first));
        // A superseded message answers as if it had left, and may hear that back.
        let is_own_end =
            other.winner == self.version && other.remembered_until.is_some() && self.was_pending();
        if self.has_ended || is_cut_off || is_own_end || !belong_together(&own, other) {
            return false;
        }
        let moved = other.moved.filter(|it| own.moved.is_some() || !self.has_taken(it.by));
        let merged = merge(own, Summary { moved, ..*other });
        // What was due before the winner's request is for the shard that has that message to say.
        let is_overdue = share_times(&own, other)
            && merged.moved.is_none()
            && merged.planned <= merged.winner.appended
            && !self.depends_on_history();
        let is_second_hand = match self.wins() {
            true => merged.winner != other.winner && merged.planned < own.planned,
            false => merged.winner != own.winner,
        };
        if (from_a_loser && merged.winner != own.winner)
            || (is_overdue && is_second_hand)
            || (!self.wins() && merged.winner != other.winner)
        {
            return false;
        }
        if self.version.is_after(merged.winner) && self.version.appended > pending_until(&merged) {
            // That message may have left before this request was sent. If not, it will answer.
            // A loser's word for how long an id is remembered may be out of date. And memory that
            // ended before the winner's request says nothing of that winner.
            let is_stale =
                |until| from_a_loser || (own.winner != other.winner && own.winner.appended > until);
            if !self.wins() && !other.remembered_until.is_some_and(is_stale) {
                self.start_again();
            }
            return false;
        }
        self.state = merged;
        true
    }

    /// Whether it is a series whose times, or whose end, a registration cannot tell by itself. A
    /// plain one has just settled both.
    pub(super) fn depends_on_history(&self) -> bool {
        let is_anchored = self.state.series.is_some_and(|place| place.anchor != UnixMillis(0));
        let series = self.payload.meta.recurrence.as_ref().map(|it| &it.series);
        let is_recent =
            |plain: Version| self.version.appended.0 < plain.appended.0.saturating_add(RECENT_MS);
        series.is_some_and(|it| is_anchored || it.times.is_some() || it.end.is_some())
            && !self.condition.floor.is_some_and(is_recent)
    }

    /// Whether it is a series that has taken this move, and may have fired since.
    fn has_taken(&self, moved: Version) -> bool {
        let is_current = !self.is_fresh && !self.message.flags.has(Flags::SUPERSEDED);
        let latest = self.payload.meta.moved.filter(|_| is_current && self.state.series.is_some());
        latest.is_some_and(|latest| !moved.is_after(latest))
    }

    /// Whether it is a `keep`, and the other began before it and has gone on past it.
    pub(super) fn lies_within(&self, other: &Summary) -> bool {
        let is_cut_off = self.condition.floor.is_some_and(|floor| floor.is_after(other.first));
        let is_around =
            self.state.first.is_after(other.first) && other.winner.is_after(self.version);
        let is_pending = other.series.is_some() && other.remembered_until.is_none();
        !self.state.overwrites && is_around && is_pending && !is_cut_off
    }

    /// Its floor, if the other has merged requests from both sides of that.
    pub(super) fn floor_within(&self, other: &Summary) -> Option<Version> {
        let is_within =
            |floor: &Version| floor.is_after(other.first) && other.winner.is_after(*floor);
        self.condition.floor.filter(is_within)
    }

    /// A cancel or a plain schedule that is older than its request has come to light.
    pub(super) fn raise_floor(&mut self, floor: Version) {
        if self.is_remembered() || !self.version.is_after(floor) {
            return;
        }
        if self.condition.floor.is_none_or(|known| floor.is_after(known)) {
            self.condition.floor = Some(floor);
        }
        if floor.is_after(self.state.first) {
            self.start_again();
        }
    }

    /// A `keep` that starts again for an earlier series leaves it what has fallen due meanwhile.
    pub(super) fn pass_over(&mut self, now: UnixMillis) {
        let is_behind = self.is_fresh && !self.state.overwrites && self.state.planned <= now;
        let series = self.payload.meta.recurrence.as_ref().filter(|_| is_behind);
        if let Some(next) = series.and_then(|it| it.series.next_after(now)) {
            self.state.planned = next;
        }
    }

    /// A cancel by tag or filter has removed `winner`, with all that was requested before `cancel`.
    pub(super) fn withdraw(&mut self, winner: Version, cancel: Version) {
        if self.state.winner == winner && !self.wins() && self.version.is_after(cancel) {
            self.start_again();
        }
    }

    pub(super) fn reschedule(&mut self, by: Version, due: UnixMillis) {
        let (moved, own) = (Some(Move { by, due, max_wait_ms: None }), &mut self.condition.own);
        if self.payload.meta.moved.is_some_and(|latest| !by.is_after(latest)) {
            return;
        }
        if by.is_after(self.version) {
            own.moved = later_move(own.moved, moved);
        }
        if by.is_after(self.state.first) {
            self.state.moved = later_move(self.state.moved, moved);
        }
    }

    /// One that a later request has replaced stays replaced.
    pub(super) fn start_again(&mut self) {
        self.has_ended |= self.state.winner.is_after(self.version);
        let (own, Summary { planned, series, .. }) = (self.condition.own, self.state);
        // It may have fired the occurrences in between.
        let stays = share_times(&own, &self.state) && planned > own.planned;
        self.state = if stays { Summary { planned, series, ..own } } else { own };
        self.is_fresh = true;
    }
}
