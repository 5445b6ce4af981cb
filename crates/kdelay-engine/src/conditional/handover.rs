//! Passes a run from its holder to a later request, in this shard or another.
//!
//! Invariant: a run has one current holder. That stays as it is from its offer until the reply, and
//! gives up only what the reply says has been taken. Both are announced only once they have committed.

use kdelay_protocol::EventKind;
use kdelay_slotlog::{
    Acceptance, Ask, IdOp, Move, Offer, OfferReply, SeriesPlace, Stage, Standing, Summary,
};

use super::family::Family;
use super::member::{Member, State};
use super::summary::{due, goes_before, later, later_move, share_timing};
use crate::series::{self, Continuation};

/// How many offers in a row a run that is behind may put off. The earlier run may be gone.
const MOST_PUT_OFF: u32 = 8;

impl Family<'_> {
    /// The first request after an occurrence takes it over, since that has a newer value than any
    /// that came in time and may be unheard yet. The second leaves it to fire.
    fn offer(&self, nth: usize, ask: &Ask) -> Offer {
        let State { run, standing, .. } = self.members[nth].state;
        let keeps_overdue = run.series.is_some()
            && due(&run) <= run.winner.appended
            && ask.run.winner.is_after(run.winner)
            && self.members[nth].is(Stage::Holds)
            && !self.is_paused(nth)
            && self.may_supersede();
        let number = standing.offers.wrapping_add(1);
        let (to, first, attempt) = (ask.run.winner, ask.run.first, Some(ask.attempt));
        Offer { run, number, to, first, attempt, keeps_overdue }
    }

    pub(super) fn make_offer(&mut self, nth: usize, ask: &Ask) {
        let (mut offer, holder) = (self.offer(nth, ask), &mut self.members[nth]);
        let standing = &mut holder.state.standing;
        standing.behind.take_if(|_| offer.number.is_multiple_of(MOST_PUT_OFF));
        offer.attempt.take_if(|_| standing.behind.is_some());
        (standing.stage, standing.offers) = (Stage::Offers, offer.number);
        (standing.has_answered, holder.polls_again) = (true, true);
        self.announced.push(IdOp::Offer(offer.into()));
        self.note(&offer.run, false);
    }

    pub(super) fn hear_offer(&mut self, offer: &Offer) {
        self.note(&offer.run, false);
        let is_meant = |it: &Member<'_>| {
            offer.to.partition == it.version.partition
                && (it.version == offer.to || it.state.run.first == offer.first)
                && Some(it.state.standing.attempt) == offer.attempt
        };
        let joins = |it: &Member<'_>| {
            let State { run, until, .. } = &it.state;
            it.is_scheduled()
                && !offer.to.is_after(it.version)
                && run.overwrites
                && goes_before(&offer.run, run)
                && share_timing(&offer.run, run)
                && (until.is_none() || !it.is_series())
        };
        self.fall_behind(&offer.run, offer.to);
        if offer.to.partition != self.partition {
            return;
        }
        let taker = self.members.iter().rposition(|it| is_meant(it) && joins(it));
        let accepted = taker.map(|nth| self.accept(nth, offer));
        taker.into_iter().for_each(|nth| self.members[nth].state.standing.has_answered = true);
        for member in self.members.iter_mut().filter(|it| accepted.is_none() && it.is_scheduled()) {
            if is_meant(member) && goes_before(&offer.run, &member.state.run) {
                member.state.standing.attempt = member.state.standing.attempt.wrapping_add(1);
            }
        }
        let reply = OfferReply { run: offer.run, number: offer.number, accepted };
        self.announced.push(IdOp::Reply(reply.into()));
        self.hear_reply(&reply);
    }

    fn accept(&mut self, nth: usize, offer: &Offer) -> Acceptance {
        let (member, now) = (&mut self.members[nth], self.now);
        let (own, by) = (member.state.run, member.version);
        member.state.run = Summary {
            winner: by,
            floor: later(offer.run.floor, own.floor),
            overwrites: true,
            replaces: offer.run.replaces || own.replaces,
            moved: later_move(offer.run.moved, own.moved.filter(|_| own.replaces)),
            ..offer.run
        };
        let standing = &mut member.state.standing;
        standing.behind.take_if(|behind| !offer.run.first.is_after(*behind));
        standing.stage = if standing.stage == Stage::Waits { Stage::Waits } else { Stage::Holds };
        member.apply_reschedule();
        member.polls_again = true;

        let run = member.state.run;
        // Unless it wants all that it has missed, a series goes on from now.
        let wants_all = series::wants_all(&member.payload.meta);
        let at = if wants_all { by.appended } else { by.appended.max(now) };
        let leaves_overdue = offer.keeps_overdue && run.moved == offer.run.moved;
        let next = leaves_overdue.then(|| member.continuation(&run, at, now));
        let Some(Continuation::At { planned, occurrence }) = next else {
            return Acceptance { by, first: own.first, leaves_overdue: false };
        };
        let series = run.series.map(|place| SeriesPlace { occurrence, ..place });
        let moved = run.moved.map(|moved| Move { due: planned, ..moved });
        member.state.run = Summary { planned, series, moved, ..run };
        Acceptance { by, first: own.first, leaves_overdue: true }
    }

    pub(super) fn hear_reply(&mut self, reply: &OfferReply) {
        let has_offered = |it: &Member<'_>| {
            // A poll misses a partition that has only just been added, and may have ended the offer.
            let is_taken = it.is_pending()
                && reply.accepted.is_some()
                && it.state.run.first == reply.run.first;
            (it.is(Stage::Offers) || is_taken)
                && it.version == reply.run.winner
                && it.state.standing.offers == reply.number
        };
        if let Some(nth) = self.members.iter().position(has_offered) {
            self.members[nth].state.standing.stage = Stage::Holds;
            self.release(nth, reply.accepted);
        }
        reply.accepted.into_iter().for_each(|accepted| self.absorb(&reply.run, accepted));
        self.note(&reply.run, true);
    }

    /// Within the shard.
    pub(super) fn hand_over(&mut self, from: usize, to: usize) {
        let offer = self.offer(from, &self.members[to].ask());
        let (given, asks) = (self.members[from].state.standing, self.members[from].asks);
        let Standing { attempt, behind, has_answered, .. } = given;
        let standing = &mut self.members[to].state.standing;
        let reschedule = later_move(given.reschedule, standing.reschedule);
        *standing = Standing { attempt, behind, has_answered, reschedule, ..*standing };
        let accepted = self.accept(to, &offer);
        // A plain schedule that lies between the two has to hear of it.
        self.members[to].asks = asks.max(Some(false));
        self.release(from, Some(accepted));
        self.absorb(&offer.run, accepted);
    }

    fn release(&mut self, nth: usize, accepted: Option<Acceptance>) {
        let holder = &mut self.members[nth];
        // Those that it was too busy for ask again.
        holder.polls_again = true;
        // A request that comes after the plain one which has superseded it will start again.
        let plain = holder.state.until.filter(|_| holder.is_series());
        let counts = |it: &Acceptance| plain.is_none_or(|plain| plain.is_after(it.by));
        let Some(Acceptance { by, leaves_overdue, .. }) = accepted.filter(counts) else {
            return holder.apply_reschedule();
        };
        if leaves_overdue {
            return holder.state.until = Some(by);
        }
        let run = holder.state.run;
        if !holder.is_series() || due(&run) > by.appended || holder.is(Stage::Waits) {
            return holder.end = Some(EventKind::Replaced);
        }
        let has_lent_the_same = |it: &Member<'_>| {
            let lent = &it.state.run;
            it.is(Stage::Lent) && (lent.winner, lent.planned) == (run.winner, run.planned)
        };
        let lender = self.members.iter().position(has_lent_the_same).unwrap_or(nth);
        self.members[nth].end = (lender != nth).then_some(EventKind::Replaced);
        let State { run, standing, until } = &mut self.members[lender].state;
        (run.winner, standing.stage, *until) = (by, Stage::Lent, None);
    }

    /// A request has joined `run`, which so has all that was left of the request's own.
    fn absorb(&mut self, run: &Summary, accepted: Acceptance) {
        for member in self.members.iter_mut().filter(|it| it.end.is_none()) {
            let State { run: own, until, .. } = member.state;
            if own.first != accepted.first || !goes_before(run, &own) {
                continue;
            }
            if member.is(Stage::Lost) {
                let floor = later(run.floor, own.floor);
                member.state.run = Summary { floor, winner: own.winner, ..*run };
            } else if member.is(Stage::Lent) || (member.is_series() && until.is_some()) {
                member.end = Some(EventKind::Dropped);
            }
        }
    }
}
