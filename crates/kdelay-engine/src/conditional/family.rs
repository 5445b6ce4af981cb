//! What a shard has stored under one name, and what each announcement does to that.

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{Ask, Flags, IdOp, Move, Outcome, Stage, Summary, Verdict, Version};

use super::answer::Answer;
use super::member::{Member, State};
use super::summary::{due, goes_before, later_move, replaces, share_timing};

pub(super) struct Family<'a> {
    pub members: Vec<Member<'a>>,
    /// For the other shards. The members' own asks follow these.
    pub announced: Vec<IdOp>,
    pub partition: i32,
    pub now: UnixMillis,
    /// A request may then be appended after a later one has been announced.
    pub clocks_may_disagree: bool,
    pub is_target_paused: bool,
    /// The shard has superseded occurrences of the name that are not among the members.
    pub has_other_occurrences: bool,
}

impl Family<'_> {
    /// One at a time, so that a slow target gets one more message for an id at most.
    pub(super) fn may_supersede(&self) -> bool {
        let is_superseded = |it: &Member<'_>| it.is_pending() && it.state.until.is_some();
        !self.has_other_occurrences && !self.members.iter().any(is_superseded)
    }

    /// An earlier run has been heard from, so the later ones may have more to hear. Those that it may have
    /// passed over ask again.
    pub(super) fn note(&mut self, run: &Summary, asks_again: bool) {
        let is_later = |it: &&mut Member<'_>| it.is_scheduled() && goes_before(run, &it.state.run);
        for member in self.members.iter_mut().filter(is_later) {
            member.polls_again |= !member.state.run.is_confirmed;
            member.asks = member.asks.max(asks_again.then_some(false));
        }
    }

    /// `run` has answered the request `to`. A series that began by then has no occurrences of its
    /// own, and is slow to pass on: a busy one might move faster than `run` could catch it.
    pub(super) fn fall_behind(&mut self, run: &Summary, to: Version) {
        for member in self.members.iter_mut().filter(|it| it.is_pending() && it.is_series()) {
            let State { run: own, standing, .. } = member.state;
            // One that began later may have missed the end of `run`.
            let is_covered = !own.first.is_after(to)
                && !own.is_confirmed
                && share_timing(run, &own)
                && goes_before(run, &own)
                && !member.is_over_by(run, member.version.appended, self.now);
            if is_covered && standing.behind.is_none_or(|it| it.is_after(run.first)) {
                member.state.standing.behind = Some(run.first);
            }
        }
    }

    /// A cancel or a plain schedule, for the members that it has not already ended or superseded.
    /// With `timing` it is a conditional request, and counts only for those with other timing.
    pub(super) fn hear_of_plain(&mut self, by: Version, is_series: bool, timing: Option<&Summary>) {
        for nth in 0..self.members.len() {
            let (may_supersede, member) = (self.may_supersede(), &mut self.members[nth]);
            let is_older = by.is_after(member.version);
            let is_concerned = |timing: &Summary| match member.is_remembered() {
                true => replaces(timing, &member.own),
                false => !share_timing(timing, &member.own) && (is_older || member.own.overwrites),
            };
            if !timing.is_none_or(is_concerned) || (is_older && member.is_pending()) {
                continue;
            }
            match (is_older, is_series) {
                (true, true) => member.make_way_for_series(by, may_supersede),
                (true, false) => member.end = Some(EventKind::Replaced),
                (false, _) if timing.is_none() && self.clocks_may_disagree => {
                    member.raise_floor(by);
                    member.repeat_ask();
                }
                (false, _) => member.raise_floor(by),
            }
        }
    }

    pub(super) fn hear_ask(&mut self, ask: &Ask) {
        if let Some(floor) = ask.run.floor {
            // The request may have come too late to be heard when it was announced.
            for member in self.members.iter_mut().filter(|it| it.is_current()) {
                member.raise_floor(floor);
                if member.is_pending() && floor.is_after(member.version) {
                    member.end = Some(EventKind::Replaced);
                }
            }
            self.settle();
        }
        let is_above = |it: &&mut Member<'_>| {
            it.is_current() && it.state.run.floor.is_some_and(|it| it.is_after(ask.run.winner))
        };
        if self.clocks_may_disagree {
            self.members.iter_mut().filter(is_above).for_each(Member::repeat_ask);
        }
        // Should a run ever have two holders, as after a loss on `T.ids`, they do not stay two.
        let is_twin = |it: &&mut Member<'_>| {
            it.is_pending()
                && it.is_current()
                && it.state.run.first == ask.run.first
                && ask.run.winner.is_after(it.version)
        };
        self.members.iter_mut().filter(is_twin).for_each(|it| it.end = Some(EventKind::Replaced));
        self.note(&ask.run, ask.is_new);
        let earlier = self.announced.len();
        for nth in 0..self.members.len() {
            match self.answer(nth, ask) {
                Answer::Verdict(outcome) => {
                    let verdict = self.verdict(nth, ask, outcome);
                    // After a superseded occurrence's alone, a `keep` that has lost would start again.
                    let goes_first = outcome == Outcome::Replaced && self.members[nth].is_current();
                    let at = if goes_first { earlier } else { self.announced.len() };
                    self.announced.insert(at, IdOp::Verdict(verdict.into()));
                }
                Answer::Offer => self.make_offer(nth, ask),
                Answer::Busy | Answer::Nothing => {}
            }
        }
    }

    fn verdict(&self, nth: usize, ask: &Ask, outcome: Outcome) -> Verdict {
        let (state, (first, to)) = (self.members[nth].state, (ask.run.first, ask.run.winner));
        let until =
            state.run.remembered_until.unwrap_or(due(&state.run).max(self.now).max(to.appended));
        let before_successor = state.until.map(|it| UnixMillis(it.appended.0.saturating_sub(1)));
        let pending_until = before_successor.map_or(until, |it| it.min(until));
        Verdict { run: state.run, to, first, outcome, pending_until }
    }

    pub(super) fn hear_verdict(&mut self, verdict: &Verdict) {
        self.note(&verdict.run, false);
        let is_replaced = verdict.outcome == Outcome::Replaced;
        for member in &mut self.members {
            let (version, before) = (member.version, member.state);
            let is_asker = version == verdict.to;
            if !(is_asker || before.run.first == verdict.first)
                || (member.holds() && before.run.is_confirmed)
                || !goes_before(&verdict.run, &before.run)
            {
                continue;
            }
            // It has since taken over earlier requests, which may have come in time.
            if !is_replaced && verdict.first.is_after(before.run.first) && member.holds() {
                member.ask_again(false);
                continue;
            }
            let has_lost = match before.standing.stage {
                _ if is_asker => verdict.outcome != Outcome::StartsAgain,
                Stage::Lost => !member.own.overwrites && version.appended <= verdict.pending_until,
                _ if is_replaced && version.is_after(verdict.to) => {
                    if member.was_passed_by(verdict.pending_until) {
                        member.start_again(verdict.to);
                    }
                    continue;
                }
                _ => verdict.to.is_after(version),
            };
            if member.holds() && before.standing.has_answered {
                // Those that it has answered since the verdict was written know nothing of that.
                let run = Summary { overwrites: false, ..before.run };
                self.announced.push(IdOp::Withdrawn(run.into()));
            }
            match has_lost {
                true => member.lose(verdict.run, is_replaced && member.own.overwrites),
                false => member.start_again(verdict.to),
            }
        }
        if is_replaced {
            self.fall_behind(&verdict.run, verdict.to);
        }
    }

    /// `run` is no more, as of `cancel`. If it overwrites, it has taken the earlier runs with it.
    pub(super) fn hear_withdrawal(&mut self, run: &Summary, cancel: Version) {
        for member in self.members.iter_mut().filter(|it| it.version.is_after(run.first)) {
            let lost_to = member.state.run;
            let is_gone = lost_to.first == run.first
                || (run.overwrites && run.winner.is_after(lost_to.winner));
            if member.is(Stage::Lost) {
                if is_gone && lost_to.remembered_until.is_none() && member.version.is_after(cancel)
                {
                    member.start_again(cancel);
                }
            } else if member.is_pending() && !member.state.run.is_confirmed {
                let was_behind = member.state.standing.behind.take().is_some();
                member.ask_again(was_behind);
            }
        }
    }

    /// The run that `first` began was ended by `cancel`, unknown to the requests after that.
    pub(super) fn hear_interruption(&mut self, first: Version, cancel: Version) {
        let is_misled = |it: &&mut Member<'_>| {
            it.end.is_none()
                && !it.is_remembered()
                && it.state.run.first == first
                && it.version.is_after(cancel)
        };
        for member in self.members.iter_mut().filter(is_misled) {
            member.start_again(cancel);
        }
    }

    pub(super) fn hear_reschedule(&mut self, by: Version, due: UnixMillis) {
        let is_concerned =
            |it: &&mut Member<'_>| it.message.flags.has(Flags::CONDITIONAL) && !it.is_remembered();
        for member in self.members.iter_mut().filter(is_concerned) {
            let latest = &mut member.state.standing.reschedule;
            *latest = later_move(*latest, Some(Move { by, due, max_wait_ms: None }));
            member.apply_reschedule();
            // The earlier run may now be over before this one begins.
            if member.state.standing.behind.take().is_some() {
                member.ask_again(true);
            }
        }
    }
}
