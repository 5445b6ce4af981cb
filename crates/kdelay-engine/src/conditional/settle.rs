//! Has a shard's own requests for a name answer one another, with no announcement in between.
//!
//! Invariant: afterwards one at most is current, one waits, and one has lost.

use kdelay_protocol::EventKind;
use kdelay_slotlog::{Move, Outcome, Stage, Summary, Version};

use super::NewRequest;
use super::answer::Answer;
use super::family::Family;
use super::member::Member;
use super::summary::{goes_before, later};

/// Each is kept for a second, and there is one for each time that a series changes shards.
const MOST_LENT: usize = 64;

impl<'a> Family<'a> {
    /// Adds the request in hand, which has `own` as its summary.
    pub(super) fn take_in(
        &mut self,
        NewRequest { mut message, target, payload }: NewRequest<'a>,
        own: Summary,
    ) {
        // Producers' timestamps may go backwards. Runs could then replace one another in a circle.
        let earlier = self.members.iter().map(|it| it.version.appended);
        let sent = message.name.map_or(own.winner.appended, |name| name.scheduled_at);
        let version = Version { appended: earlier.fold(sent, Ord::max), ..own.winner };
        message.name.iter_mut().for_each(|name| name.scheduled_at = version.appended);
        let moved = own.moved.map(|moved| Move { by: version, ..moved });
        let own = Summary { first: version, winner: version, moved, ..own };

        let mut member = Member::new(message, payload, own, target.into());
        member.state.run.floor = self.members.iter().map(|it| it.state.run.floor).fold(None, later);
        self.members.push(member);
    }

    pub(super) fn settle(&mut self) {
        self.members.sort_by_key(|member| member.version.serial);
        let first = self.members.iter().find(|it| it.is_current()).map(|it| it.state.run.first);
        self.members.iter_mut().for_each(|member| member.review_if_superseded(first));
        let (mut current, mut waiting) = (None, None);
        for next in 0..self.members.len() {
            if self.members[next].is(Stage::Waits) {
                self.members[next].state.standing.stage = Stage::Holds;
            }
            if !self.members[next].is_current() {
                continue;
            }
            current = Some(current.map_or(next, |current| self.settle_pair(current, next)));
            if self.members[next].is(Stage::Waits)
                && let Some(earlier) = waiting.replace(next)
            {
                self.hand_over(earlier, next);
            }
        }
        let has_waited =
            |it: &&mut Member<'_>| it.before.standing.stage == Stage::Waits && it.is_pending();
        self.members.iter_mut().filter(has_waited).for_each(|member| member.ask_again(true));
        self.prune();
    }

    /// Returns the one that is current now.
    fn settle_pair(&mut self, older: usize, newer: usize) -> usize {
        let is_reversed =
            goes_before(&self.members[newer].state.run, &self.members[older].state.run);
        let (holder, asker) = if is_reversed { (newer, older) } else { (older, newer) };
        let answer = self.answer(holder, &self.members[asker].ask());
        let run = self.members[holder].state.run;
        match answer {
            Answer::Verdict(Outcome::StartsAgain) => self.members[asker].start_again(run.winner),
            Answer::Verdict(outcome) => self.members[asker].lose(run, outcome == Outcome::Replaced),
            Answer::Offer => self.hand_over(holder, asker),
            Answer::Busy => self.members[asker].state.standing.stage = Stage::Waits,
            Answer::Nothing => {}
        }
        if !self.members[newer].is_current() {
            return older;
        }
        if self.members[older].is_current() {
            self.members[older].end = Some(EventKind::Replaced);
        }
        newer
    }

    /// Keeps the internal messages of a busy id few.
    fn prune(&mut self) {
        // Of those that have lost, only the shard's latest request could still be delivered.
        let lost = self.members.iter_mut().rev().filter(|it| it.end.is_none()).skip(1);
        lost.filter(|it| it.is(Stage::Lost)).for_each(|it| it.end = Some(EventKind::Dropped));
        let lent = self.members.iter_mut().rev().filter(|it| it.is(Stage::Lent)).skip(MOST_LENT);
        lent.for_each(|it| it.end = Some(EventKind::Dropped));
    }
}
