//! What the holder of a run answers a request of a later one.

use kdelay_slotlog::{Ask, Flags, Outcome, Stage, Summary, Version};

use super::family::Family;
use super::member::State;
use super::summary::{cuts, goes_before, later_move, replaces, share_timing};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    /// The request does not belong to the run.
    Nothing,
    Verdict(Outcome),
    Offer,
    /// The request asks again once it hears the reply that the holder is waiting for.
    Busy,
}

impl Family<'_> {
    pub(super) fn is_paused(&self, nth: usize) -> bool {
        self.is_target_paused || self.members[nth].payload.meta.is_paused()
    }

    pub(super) fn answer(&mut self, nth: usize, ask: &Ask) -> Answer {
        let (State { run, until, .. }, other) = (self.members[nth].state, &ask.run);
        // What is cut short is about to start again.
        let first = if cuts(&run, other) { other.winner } else { other.first };
        let reaches = |request: Version| {
            until.is_none_or(|until| until.is_after(request))
                && run.remembered_until.is_none_or(|until| request.appended <= until)
        };
        let up_to_the_end = |outcome| {
            Answer::Verdict(if reaches(other.winner) { outcome } else { Outcome::StartsAgain })
        };
        let answer = if !self.members[nth].holds() || !goes_before(&run, other) || !reaches(first) {
            Answer::Nothing
        } else if run.remembered_until.is_some() {
            if replaces(other, &run) { Answer::Nothing } else { up_to_the_end(Outcome::Dropped) }
        } else if !other.overwrites {
            Answer::Verdict(Outcome::Dropped)
        } else if !share_timing(&run, other) {
            Answer::Nothing
        } else if run.overwrites && run.winner.is_after(other.winner) {
            self.answer_stale(nth, other)
        } else if let Some(answer) = self.answer_when_over(nth, (first, other)) {
            answer
        } else if run.series.is_some() && (until.is_some() || ask.is_superseded) {
            up_to_the_end(Outcome::Replaced)
        } else if self.members[nth].is(Stage::Offers) {
            Answer::Busy
        } else {
            Answer::Offer
        };
        // Noting that means storing it again, which a campaign that is loaded twice can do without.
        let holder = &mut self.members[nth];
        let is_sure = run.is_confirmed && other.first.is_after(run.first);
        let needs_note = !holder.message.flags.has(Flags::CONDITIONAL)
            || !(is_sure || other.winner.partition == self.partition);
        if matches!(answer, Answer::Verdict(_))
            && needs_note
            && holder.is_pending()
            && until.is_none()
        {
            holder.state.standing.has_answered = true;
        }
        if holder.is_pending()
            && matches!(answer, Answer::Offer | Answer::Verdict(Outcome::Dropped))
        {
            holder.answered = Some((run.first, other.winner));
        }
        answer
    }

    /// A later request has the run already. A debounce still sets its time.
    fn answer_stale(&mut self, nth: usize, other: &Summary) -> Answer {
        let holder = &mut self.members[nth];
        let moved = later_move(holder.state.run.moved, other.moved.filter(|_| other.replaces));
        if moved != holder.state.run.moved && holder.is(Stage::Offers) {
            return Answer::Busy;
        }
        holder.state.run.moved = moved;
        Answer::Verdict(Outcome::Replaced)
    }

    /// A run that would have been over by the time of a request is not taken over by it. Each
    /// takeover begins the wait at the cancel barrier again, so a busy id might never fire.
    fn answer_when_over(
        &mut self,
        nth: usize,
        (first, other): (Version, &Summary),
    ) -> Option<Answer> {
        let (may_supersede, is_paused) = (self.may_supersede(), self.is_paused(nth));
        let (holder, now) = (&mut self.members[nth], self.now);
        let State { run, until, .. } = holder.state;
        // A late winner's value is newer than any that came in time. A series may fire for longer
        // than it would have, so it always takes one late request first.
        let (own, is_current_series) = (run.winner.appended, holder.is_series() && until.is_none());
        let at = if is_current_series { own } else { own.max(first.appended) };
        if is_paused || !holder.is_over_by(&run, at, now) {
            return None;
        }
        let by = if first.is_after(holder.version) { first } else { other.winner };
        let remembers =
            holder.payload.meta.options.as_ref().and_then(|it| it.remember_ms).is_some();
        if remembers && !other.replaces {
            return Some(Answer::Verdict(Outcome::Dropped));
        }
        if until.is_none() {
            if holder.is(Stage::Offers) || !may_supersede {
                return None;
            }
            holder.state.until = Some(by);
        }
        // A one-shot's run keeps its own time, whereas a series' would repeat the occurrences.
        let is_apart = by == first || !holder.is_series();
        Some(if is_apart { Answer::Nothing } else { Answer::Verdict(Outcome::StartsAgain) })
    }
}
