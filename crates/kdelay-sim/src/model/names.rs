//! Promises 5 and 6: what named requests may do, and what they must.

use std::rc::Rc;

use kdelay_protocol::{Event, EventKind, IfPending, Source};

use super::Model;
use super::message::{Message, Origin, Sent, origin_of};
use super::timeliness::STALL_MS;
use crate::commit::Commit;
use crate::coverage::{Coverage, Seen};
use crate::request::{Kind, Selection};
use crate::setup::PATIENT;

/// How long a committed request may take to reach the other partitions when all is well.
const RELAY_MS: u64 = 700;
/// A request that is this much in time wins from any partition, whatever goes wrong.
pub(super) const IN_TIME_MS: u64 = 1_000;

pub(super) fn check_subject(event: &Event, message: &Message) {
    let request = &message.sent.request;
    let found = (&event.source, &event.id, event.target.as_deref(), event.due.map(|due| due.0));
    let expected = (&message.source(), &request.id, Some(request.target), Some(message.due));
    check!("event", found == expected, "{event:?} should be about {expected:?}");
}

pub(super) fn share_timing(one: &Sent, other: &Sent) -> bool {
    let timing = |it: &Sent| it.is_series().then(|| (it.request.kind, it.shift(), it.request.end));
    timing(one) == timing(other)
}

fn reaches(request: &Sent, message: &Message) -> bool {
    if request.request.if_pending == IfPending::Keep
        || matches!(request.request.kind, Kind::Pause(_))
    {
        return false;
    }
    if let (Kind::Reschedule(when), Some(end)) = (request.request.kind, message.sent.request.end)
        && request.due(when) > end
    {
        return false;
    }
    let Some(replaced_at) = message.replaced_at else { return true };
    // It takes over the series as it finds it, and leaves earlier occurrences alone.
    let is_kept = message.sent.request.if_pending == IfPending::Keep && request.is_series();
    if request.request.is_conditional() && (is_kept || share_timing(request, &message.sent)) {
        return request.timestamp < message.due || is_kept;
    }
    let last_due = message.due.max(if message.sent.wants_all() { replaced_at } else { 0 });
    let fires_some_itself = request.is_series() && request.timestamp < last_due;
    request.ends_superseded()
        || fires_some_itself
        || (request.is_series() && !message.sent.is_series())
}

impl Model {
    /// The requests for a message's name that came after it, and can change it.
    fn later<'a>(&'a self, message: &'a Message) -> impl Iterator<Item = &'a Rc<Sent>> {
        let namesakes = self.namesakes(&message.sent);
        namesakes.filter(|sent| sent.version() > message.sent.version() && reaches(sent, message))
    }

    /// The cancels by tag or filter that match it, whenever they are applied.
    fn cancels_of<'a>(&'a self, message: &'a Message) -> impl Iterator<Item = &'a Rc<Sent>> {
        let by_time = |it: &Sent| matches!(it.request.kind, Kind::CancelFilter(Selection::Due(..)));
        self.cancels.iter().filter(move |it| !by_time(it) && it.selects(&message.sent, None))
    }

    /// The pause that holds it, if no resume may have followed.
    fn pause_of<'a>(&'a self, message: &'a Message) -> Option<&'a Rc<Sent>> {
        let switches =
            self.namesakes(&message.sent).filter(|it| matches!(it.request.kind, Kind::Pause(_)));
        let latest = switches.max_by_key(|it| it.version())?;
        (latest.request.kind == Kind::Pause(true) && latest.version() > message.sent.version())
            .then_some(latest)
    }

    /// Whether a cancel by tag or filter explains the end of this message.
    pub(super) fn follow_cancel_of_many(&self, message: &Message, coverage: &mut Coverage) -> bool {
        let queued_at = Some(message.queued_at).filter(|_| !message.sent.request.is_conditional());
        let cancel = self.cancels.iter().find(|it| it.selects(&message.sent, queued_at));
        let by_tag = |it: &&Rc<Sent>| matches!(it.request.kind, Kind::CancelTag { .. });
        let seen = cancel
            .map(|it| if by_tag(&it) { Seen::CancelledByTag } else { Seen::CancelledByFilter });
        seen.into_iter()
            .flat_map(|seen| [seen, Seen::Cancelled])
            .for_each(|seen| coverage.note(seen));
        seen.is_some()
    }

    fn follow_pause(&mut self, event: &Event, commit: &Commit, coverage: &mut Coverage) {
        let (paused, mut message) = (event.event == EventKind::Paused, self.subject(event).clone());
        check_subject(event, &message);
        let explains = |it: &Rc<Sent>| {
            it.request.kind == Kind::Pause(paused) || (!paused && it.request.kind == Kind::Cancel)
        };
        check!(
            "unjustified",
            self.namesakes(&message.sent).any(explains),
            "no request explains {event:?}"
        );
        coverage.note(if paused { Seen::IdPaused } else { Seen::IdResumed });
        self.timeliness.queue_moved(&message.sent, commit.now);
        message.paused = paused;
        self.insert(message, commit);
    }

    /// Those of them that may have yet to take effect, or that `certainly` have.
    fn unapplied<'a>(
        &'a self,
        message: &'a Message,
        certainly: bool,
    ) -> impl Iterator<Item = &'a Rc<Sent>> {
        let moved = message.moved.map(|[first, last]| if certainly { last } else { first });
        self.later(message).filter(move |sent| {
            !matches!(sent.request.kind, Kind::Reschedule(_)) || Some(sent.version()) > moved
        })
    }

    /// Follows the events that requests cause. `taken` are the requests that this commit read.
    pub(super) fn check_name_events(
        &mut self,
        taken: &[Rc<Sent>],
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        let (mut scheduled, mut replaced) = (Vec::new(), None);
        for event in &commit.events {
            check!("event", event.at.0 == commit.seal.wall, "{event:?} has the wrong time");
            let origin = origin_of(&event.source);
            // Its count may have started again earlier in this commit, with no change of its time.
            if let Some(message) =
                self.pending.get_mut(&origin).filter(|it| it.sent.request.is_conditional())
                && !matches!(event.event, EventKind::Delivered | EventKind::DeadLettered)
            {
                message.occurrence =
                    Source::parse(&event.source).and_then(|it| it.occurrence).unwrap_or(1);
            }
            if self.follow_conditional(event, commit, coverage) {
                continue;
            }
            match event.event {
                EventKind::Delivered | EventKind::DeadLettered => {}
                EventKind::Paused | EventKind::Resumed => {
                    self.follow_pause(event, commit, coverage)
                }
                EventKind::Scheduled => {
                    self.follow_carrying_on(event, replaced.take(), commit, coverage);
                    check_subject(event, self.subject(event));
                    scheduled.push(origin);
                }
                EventKind::Unmatched => {
                    let sent = taken.iter().find(|sent| sent.origin == origin);
                    let amends = sent.filter(|it| it.first_due().is_none() && it.refusal.is_none());
                    // A series is superseded in silence, and a reschedule then misses it.
                    let is_so = amends.is_some_and(|sent| {
                        self.held_before(sent).all(|it| {
                            !sent.ends_superseded() && self.registrations_once_due(it).count() > 0
                        })
                    });
                    check!("event", is_so, "{event:?} is not so");
                    coverage.note(Seen::Unmatched);
                }
                kind => {
                    let message = self.amend(event, commit, coverage);
                    replaced = (kind == EventKind::Replaced).then_some(message);
                }
            }
        }
        let owed = taken.iter().filter(|sent| sent.refusal.is_none() && self.has_events(sent));
        let (conditional, owed): (Vec<_>, Vec<_>) =
            owed.filter(|it| it.first_due().is_some()).partition(|it| it.request.is_conditional());
        let reported = std::mem::take(&mut self.conditional_events);
        let silent = conditional.iter().find(|it| !reported.contains(&it.origin));
        check!("lost", silent.is_none(), "{silent:?} was neither scheduled nor dropped");
        let mut owed = Vec::from_iter(owed.iter().map(|it| it.origin));
        owed.sort_unstable();
        scheduled.sort_unstable();
        check!("event", scheduled == owed, "scheduled events for {scheduled:?}, not {owed:?}");
    }

    /// A registration begins later than it says, if the same series that it `replaced` is further
    /// on. It may also have superseded that series, which no event reports.
    fn follow_carrying_on(
        &mut self,
        event: &Event,
        replaced: Option<Message>,
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        let new = self.subject(event);
        let is_the_same = |old: &&Message| {
            (old.sent.origin.0, old.sent.name()) == (new.sent.origin.0, new.sent.name())
                && old.sent.request.kind == new.sent.request.kind
                && old.sent.shift() == new.sent.shift()
                && old.sent.request.end == new.sent.request.end
        };
        let has_passed = |old: &&Message| old.sent.timestamp < new.due && new.due < old.planned;
        let older = self.shard(new.sent.origin.0).filter(|it| it.sent.origin < new.sent.origin);
        let plans = older.chain(&replaced).filter(is_the_same).filter(has_passed);
        let mut plans: Vec<u64> = plans.map(|old| old.planned).collect();
        // The event of one that this same commit took in does not tell what was planned.
        if let Kind::Series { every_ms, .. } = new.sent.request.kind
            && replaced.iter().any(|old| is_the_same(&old) && old.sent.request.is_conditional())
        {
            plans.push(new.sent.next_after(commit.seal.wall, every_ms));
            plans.retain(|&planned| planned > new.due);
        }
        if let Some(due) = event.due.map(|due| due.0).filter(|due| plans.contains(due)) {
            self.insert(Message { due, planned: due, ..new.clone() }, commit);
            return coverage.note(Seen::CarriedOn);
        }
        let repeats = replaced.iter().filter(is_the_same).any(|old| has_passed(&old));
        check!("twice", !repeats || new.due > commit.seal.wall, "{event:?} has fired already");
    }

    /// The messages that a request would find in its own partition.
    fn held_before<'a>(&'a self, request: &'a Sent) -> impl Iterator<Item = &'a Message> {
        self.shard(request.origin.0).filter(|it| {
            it.sent.origin < request.origin
                && it.sent.name() == request.name()
                && reaches(request, it)
        })
    }

    fn subject(&self, event: &Event) -> &Message {
        let message = self.pending.get(&origin_of(&event.source));
        message.unwrap_or_else(|| panic!("[twice] {event:?} is about a message that has ended"))
    }

    /// Returns the message that the event is about.
    fn amend(&mut self, event: &Event, commit: &Commit, coverage: &mut Coverage) -> Message {
        let mut message = self.subject(event).clone();
        let explains = |sent: &&Rc<Sent>| match (event.event, sent.request.kind) {
            (EventKind::Cancelled, kind) => kind == Kind::Cancel,
            (EventKind::Replaced, _) => sent.first_due().is_some(),
            (_, Kind::Reschedule(when)) => event.due.is_some_and(|it| it.0 == sent.due(when)),
            _ => false,
        };
        let mut causes: Vec<_> =
            self.unapplied(&message, false).filter(explains).cloned().collect();
        // One that is superseded still gives way to a run that began in time, and a one-shot is
        // still moved by a reschedule that did.
        let had_one_in_time = self
            .namesakes(&message.sent)
            .any(|it| it.request.is_conditional() && it.timestamp < message.due);
        let began_in_time = |it: &&Rc<Sent>| match event.event {
            EventKind::Replaced => {
                it.request.is_conditional() && it.ends_older() && had_one_in_time
            }
            _ => explains(it) && !message.sent.is_series() && it.timestamp < message.due,
        };
        let later =
            self.namesakes(&message.sent).filter(|it| it.version() > message.sent.version());
        causes
            .extend(later.filter(|it| message.replaced_at.is_some() && began_in_time(it)).cloned());
        // Behind a paused intake a request counts from when it is taken in, and so follows a `keep`.
        let is_kept = self.has_peeked && message.sent.request.if_pending == IfPending::Keep;
        let takes_over = |it: &&Rc<Sent>| {
            is_kept && it.request.is_conditional() && it.ends_older() && explains(it)
        };
        causes.extend(self.namesakes(&message.sent).filter(takes_over).cloned());
        if event.event != EventKind::Rescheduled {
            self.note_ending(&message, (false, false), commit);
        }
        if event.event == EventKind::Cancelled && self.follow_cancel_of_many(&message, coverage) {
            check_subject(event, &message);
            self.timeliness.queue_moved(&message.sent, commit.now);
            self.pending.remove(&message.sent.origin);
            return message;
        }
        causes.sort_by_key(|cause| cause.version());
        check!("unjustified", !causes.is_empty(), "no request explains {event:?}");
        if event.event == EventKind::Replaced && message.sent.wants_all() {
            let takes_over = |it: &Rc<Sent>| {
                !it.is_series() || it.timestamp < message.due || it.request.is_conditional()
            };
            check!("vanished", causes.iter().any(takes_over), "{event:?} was already due");
        }
        let (cause, last) = (&causes[0], &causes[causes.len() - 1]);
        let (partition, offset) = cause.origin;
        if partition != message.sent.origin.0 {
            coverage.note(Seen::AcrossPartitions);
            self.timeliness.announcement_applied(message.sent.origin.0, commit.now);
        } else if self.positions.get(&partition).is_some_and(|&position| offset >= position) {
            coverage.note(Seen::PeekedAhead);
        }
        self.pending.remove(&message.sent.origin);
        self.timeliness.queue_moved(&message.sent, commit.now);
        if let Kind::Reschedule(when) = cause.request.kind {
            (message.due, message.moved) =
                (cause.due(when), Some([cause.version(), last.version()]));
            self.insert(message.clone(), commit);
        }
        check_subject(event, &message);
        coverage.note(match event.event {
            EventKind::Cancelled => Seen::Cancelled,
            EventKind::Replaced => Seen::Replaced,
            _ => Seen::Rescheduled,
        });
        message
    }

    /// The timestamps at which a request could supersede it, since it was due.
    pub(super) fn registrations_once_due<'a>(
        &'a self,
        message: &'a Message,
    ) -> impl Iterator<Item = u64> {
        // One that took over an overdue occurrence holds it for an earlier registration.
        let lets_it_go = |it: &&Rc<Sent>| match it.version() > message.sent.version() {
            true => it.request.is_conditional(),
            false => {
                it.is_series()
                    && !it.request.is_conditional()
                    && message.sent.request.is_conditional()
            }
        };
        let series = self.later(message).filter(|it| it.is_series() && message.sent.is_series());
        let series = series.chain(self.namesakes(&message.sent).filter(lets_it_go));
        series.map(|it| it.timestamp).filter(|&timestamp| timestamp >= message.due)
    }

    pub(super) fn check_superseded(&mut self, origin: Origin, replaced_at: Option<u64>) {
        let message = self.pending.get(&origin).filter(|message| {
            self.registrations_once_due(message).any(|at| Some(at) == replaced_at)
        });
        check!("unjustified", message.is_some(), "the series {origin:?} was superseded");
        let sent = &self.sent[&origin];
        let is_another = |it: &Message| it.sent.origin != origin && it.sent.name() == sent.name();
        let piles_up = self.shard(origin.0).any(|it| it.replaced_at.is_some() && is_another(it));
        check!(
            "superseded",
            !piles_up || sent.wants_all(),
            "{origin:?} is a second superseded occurrence"
        );
        self.pending.entry(origin).and_modify(|message| message.replaced_at = replaced_at);
    }

    /// For a message that is being delivered or dead-lettered.
    pub(super) fn check_nothing_overlooked(&self, message: &Message, commit: &Commit) {
        let partition = message.sent.origin.0;
        let outage =
            self.config.relay_wait >= PATIENT && message.due < commit.seal.assigned[&partition];
        let waited_ms = commit.seal.wall.saturating_sub(message.due);
        let gave_up = u128::from(waited_ms) >= self.config.relay_wait.as_millis();
        // A target that fails holds its transaction until that times out.
        let calm_since =
            commit.excuses.disturbed_until.max(commit.excuses.target_failed_at + STALL_MS);
        let request = &message.sent.request;
        let cancels =
            self.cancels_of(message).filter(|_| request.id.is_some() || !request.tags.is_empty());
        let all = self.unapplied(message, true).chain(cancels).chain(self.pause_of(message));
        let counts = |it: &&Rc<Sent>| {
            // Its own occurrence may have been passed over for an earlier one that still waited.
            let is_rival = it.is_series() && message.replaced_at.is_some();
            let may_not_count = is_rival || self.has_peeked || self.has_lost.contains(&it.origin);
            !it.request.is_conditional() || !may_not_count
        };
        for sent in all.filter(counts).filter(|sent| sent.latest_clock < message.due) {
            let relayed = self.taken.get(&sent.origin).is_some_and(|&(at, clock)| {
                at > calm_since && at + RELAY_MS < commit.seal.now && clock + RELAY_MS < message.due
            });
            let (loser, winner) = (message.source(), sent.source());
            check!("in-time", sent.origin.0 != partition, "{loser} fired despite {winner}");
            check!("after-outage", !outage, "{loser} fired despite {winner}");
            check!("relayed", !relayed, "{loser} fired despite {winner}");
            let in_time = sent.latest_clock + IN_TIME_MS <= message.due;
            check!("any-partition", gave_up || !in_time, "{loser} fired despite {winner}");
            check!("occurrence", !message.sent.is_series(), "{loser} fired despite {winner}");
        }
    }

    /// The one known hole: two registrations may share an occurrence, if some clock had it due
    /// before the later one could be read. See [`Self::follow_carrying_on`] for when even so not.
    pub(super) fn check_fires_once(&mut self, message: &Message) {
        let sent = &message.sent;
        let Some(name) = sent.name().filter(|_| sent.is_series() && message.due == message.planned)
        else {
            return;
        };
        if let Some(other) = self.fired.insert((name, message.due), Rc::clone(sent)) {
            let later = std::cmp::max_by_key(&other, sent, |it| it.version());
            let is_conditional = [sent, &other].iter().any(|it| it.request.is_conditional());
            let is_the_hole =
                later.latest_clock >= message.due || (is_conditional && self.has_peeked);
            let (source, other) = (message.source(), other.source());
            check!("twice", is_the_hole, "{source} also fired as {other}");
        }
    }

    /// Once all is quiet, the latest request for each name has won.
    pub(crate) fn check_latest_won(&self) {
        for message in self.pending.values() {
            let unapplied =
                self.unapplied(message, true).filter(|it| !self.dropped.contains(&it.origin));
            let winner = unapplied.chain(self.cancels_of(message)).next().map(|sent| sent.source());
            check!("latest-wins", winner.is_none(), "{} outlived {winner:?}", message.source());
            let is_twin = |it: &&Rc<Sent>| {
                it.origin != message.sent.origin && self.pending.contains_key(&it.origin)
            };
            let twin = self.namesakes(&message.sent).find(is_twin).map(|sent| sent.source());
            check!(
                "latest-wins",
                twin.is_none(),
                "{} is pending beside {twin:?}",
                message.source()
            );
        }
    }
}
