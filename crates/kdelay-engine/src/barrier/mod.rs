//! The cancel barrier: holds a named or tagged message back until every request that could cancel it in time
//! has been applied.
//!
//! It goes by offsets, since timestamps may be a producer's. An *end-offset fetch* gives the end of
//! the shard's own partition. A *group barrier* gives the end of `T.ids` once every partition has
//! been read to its end. Either is *reached* when the shard has applied all up to its offset, or
//! has read that far and found [nothing that concerns the message](Unapplied).
//!
//! Invariant: a named message is delivered only after reaching an end offset that was fetched at or
//! after its due time, and a group barrier that began late enough for it. An announcement is
//! applied only after reaching an end offset that was fetched since it was read.

mod ends;
mod unapplied;

use std::collections::BTreeSet;

use kdelay_protocol::{Dialect, UnixMillis};
use kdelay_slotlog::{Flags, IdsOffset, IntakeOffset, Message, Serial};

use self::ends::{Ends, Fetch};
pub(crate) use self::unapplied::Unapplied;
use crate::clock::{Now, Steady};
use crate::config::{Config, millis};
use crate::message::is_cancellable;
use crate::polls::Polls;

/// A message later than this has sat through an outage or a backlog, and so may its cancel.
pub(crate) const OUTAGE_MS: u64 = 1_000;
/// A request from another partition wins if it is this much in time. Messages join their queues
/// less than this before they are due, so a group barrier that begins then costs no time.
const IN_TIME_MS: u64 = 1_000;
/// Fetches for a stream of due messages follow one another this closely.
const FETCH_EVERY_MS: u64 = 1;
/// Announcements are in less of a hurry. Every shard fetches for each, so many shards wait longer.
const FETCH_FOR_ANNOUNCEMENTS_MS: u64 = 20;

/// What a message may have to wait for, as sentences for an operator.
const OWN_PARTITION: &str = "a named message waits until its partition of the intake is read to \
    the end, which a backlog or a producer's open transaction delays";
const ALL_PARTITIONS: &str = "a named message waits, up to --relay-wait, until every partition of \
    the intake is read to the end; one has no running owner, a backlog or a producer's open \
    transaction";
const ALL_WITHOUT_LIMIT: &str = "a series or an etf1 schedule waits until every partition of the \
    intake is read to the end; one has no running owner, a backlog or a producer's open \
    transaction";

const ANSWERS: &str = "a message with delay-if-pending or delay-max-wait, or one whose id may be \
    paused, waits until every partition has said whether it has that id; one has no running owner, \
    a backlog or a producer's open transaction";

/// Which requests are known to have been applied.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BarrierProgress {
    /// The shard's own, from before this time.
    own: UnixMillis,
    /// Those that announcements below this offset could concern.
    ids_below: IdsOffset,
    /// Other partitions', from before this time.
    others: Option<UnixMillis>,
    /// What `own` and `others` were before intake resumed, for the messages below each serial.
    before_resume: [(Serial, Option<UnixMillis>); 2],
    /// Messages that were due by this time have waited long enough for the other partitions.
    timed_out: UnixMillis,
    adopted: UnixMillis,
    /// An etf1 topic holds its whole history, and a tombstone may sit in any partition.
    holds_history: bool,
    /// Another shard may say that an id is paused.
    pub pauses_ids: bool,
}

impl BarrierProgress {
    /// Announcements below this offset may be applied.
    pub(crate) fn ids_below(&self) -> IdsOffset {
        self.ids_below
    }

    /// Other partitions' requests from before this time have been applied.
    pub(crate) fn others(&self) -> Option<UnixMillis> {
        self.others
    }

    /// Takes all from `newer` but for a pause that it has just learnt of.
    pub(crate) fn catch_up(&mut self, newer: Self) {
        *self = Self { pauses_ids: self.pauses_ids, ..newer };
    }

    /// Other partitions' requests from before this time must be applied before the message leaves.
    fn others_needed(&self, message: &Message, now: Now) -> Option<UnixMillis> {
        let scheduled_at = message.name.map(|name| name.scheduled_at).unwrap_or_default();
        let due = is_cancellable(message).then_some(message.due)?;
        let after_outage = message.flags.has(Flags::BACKLOGGED)
            || now.past(due) > OUTAGE_MS
            || due.0 <= self.adopted.0 + OUTAGE_MS;
        // A registration from just before an occurrence fires that occurrence itself.
        if after_outage || message.flags.has(Flags::SERIES) {
            return Some(due);
        }
        let last_in_time = due.0.saturating_sub(IN_TIME_MS);
        (scheduled_at.0 <= last_in_time).then_some(UnixMillis(last_in_time + 1))
    }

    fn lacks_answers(&self, message: &Message, polls: &Polls, now: Now) -> bool {
        let may_be_paused = || {
            self.pauses_ids && message.name.is_some() && self.others_needed(message, now).is_some()
        };
        (message.flags.has(Flags::CONDITIONAL) || may_be_paused())
            && !polls.is_answered(message.serial)
    }

    /// Why a cancellable message that is due may not leave yet.
    pub(crate) fn holds(&self, message: &Message, polls: &Polls, now: Now) -> Option<&'static str> {
        let [own, others] =
            self.before_resume.map(|(below, time)| time.filter(|_| message.serial < below));
        let (own, others) = (own.max(Some(self.own)), others.max(self.others));
        let behind = others < self.others_needed(message, now);
        let migrating = self.holds_history && others.is_none();
        if Some(message.due) > own {
            Some(OWN_PARTITION)
        } else if migrating || (behind && message.flags.has(Flags::SERIES)) {
            Some(ALL_WITHOUT_LIMIT)
        } else if self.lacks_answers(message, polls, now) {
            let never_gives_up =
                message.flags.has(Flags::CONDITIONAL) || message.flags.has(Flags::SERIES);
            (never_gives_up || message.due > self.timed_out).then_some(ANSWERS)
        } else {
            (behind && message.due > self.timed_out).then_some(ALL_PARTITIONS)
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct CancelBarrier {
    pub polls: Polls,
    progress: BarrierProgress,
    end_offsets: Ends<IntakeOffset>,
    fetched_at: Steady,
    groups: Ends<IdsOffset>,
    /// Some message needs an end offset, and a group barrier, that began at or after this time.
    own_needed: UnixMillis,
    group_needed: UnixMillis,
    /// The times at which queued messages will raise those two, wherever they are in their queues.
    upcoming: [BTreeSet<UnixMillis>; 2],
    /// Since when the other partitions have been waited for in vain.
    waiting_since: Option<Steady>,
    relay_wait_ms: u64,
    /// One of the messages that were checked since the last step is held.
    holds_any: bool,
}

impl CancelBarrier {
    pub(crate) fn new(config: &Config, now: Now) -> Self {
        let holds_history = config.rules.dialect == Dialect::Etf1;
        let progress = BarrierProgress { adopted: now.wall, holds_history, ..Default::default() };
        let relay_wait_ms = millis(config.relay_wait);
        Self { progress, group_needed: now.wall, relay_wait_ms, ..Self::default() }
    }

    /// As of the last step.
    pub(crate) fn progress(&self) -> &BarrierProgress {
        &self.progress
    }

    /// What it would be with the intake and `T.ids` applied up to these offsets.
    pub(crate) fn progress_at(&self, intake: IntakeOffset, ids: IdsOffset) -> BarrierProgress {
        let mut progress = self.progress;
        if let Some(fetch) = self.end_offsets.reached(intake) {
            (progress.own, progress.ids_below) = (fetch.began.wall, fetch.ids_read);
        }
        if let Some(group) = self.groups.reached(ids) {
            progress.others = progress.others.max(Some(group.began.wall));
        }
        progress
    }

    /// Takes note of the true time, and of the offsets up to which requests have committed.
    pub(crate) fn step(&mut self, intake: IntakeOffset, ids: IdsOffset, now: Now) {
        (self.progress, self.holds_any) = (self.progress_at(intake, ids), false);
        if let Some(group) = self.groups.reached(ids) {
            self.waiting_since = self.waiting_since.map(|since| since.max(group.began.steady));
        }
        self.end_offsets.forget_reached(intake);
        self.groups.forget_reached(ids);
        let needed = [&mut self.own_needed, &mut self.group_needed];
        for (upcoming, needed) in self.upcoming.iter_mut().zip(needed) {
            while let Some(&time) = upcoming.first().filter(|&&time| time <= now.wall) {
                *needed = time.max(*needed);
                upcoming.pop_first();
            }
        }

        // After the clock has stepped back, times that had passed are to come again.
        let BarrierProgress { own, others, before_resume, timed_out, adopted, .. } =
            &mut self.progress;
        let times = [own, adopted, &mut self.own_needed, &mut self.group_needed].into_iter();
        let times =
            times.chain(&mut *others).chain(before_resume.iter_mut().flat_map(|it| &mut it.1));
        let times = times.chain(self.end_offsets.times_mut()).chain(self.groups.times_mut());
        times.for_each(|it| *it = now.wall.min(*it));

        let long_due = UnixMillis(now.wall.0.saturating_sub(self.relay_wait_ms));
        *timed_out = long_due.min(*timed_out);
        if *others >= Some(self.group_needed) && self.polls.poll_timeout() == Steady::NEVER {
            self.waiting_since = None;
        } else if now.steady.since(*self.waiting_since.get_or_insert(now.steady))
            >= self.relay_wait_ms
        {
            *timed_out = long_due;
        }
    }

    /// Takes note of the polls that have ended. The intake has `partitions`.
    pub(crate) fn note_answers(&mut self, partitions: u32, pauses_ids: bool, now: Now) {
        self.polls.step(partitions, now);
        self.progress.pauses_ids = pauses_ids;
    }

    /// Asks for all that a queued message needs, each once its time has truly come.
    pub(crate) fn prepare_for(&mut self, message: &Message, now: Now, lead_ms: u64) {
        if self.progress.lacks_answers(message, &self.polls, now) {
            self.polls.want(message.serial);
        }
        let own = is_cancellable(message).then_some(message.due);
        let times = [own, self.progress.others_needed(message, now)];
        let needed = [&mut self.own_needed, &mut self.group_needed];
        for ((time, needed), upcoming) in times.into_iter().zip(needed).zip(&mut self.upcoming) {
            match time {
                Some(time) if time.0 + lead_ms <= now.wall.0 => *needed = time.max(*needed),
                time => upcoming.extend(time),
            }
        }
    }

    /// Like [`BarrierProgress::holds`], and also asks for all that the message needs.
    pub(crate) fn check(
        &mut self,
        message: &Message,
        now: Now,
        lead_ms: u64,
    ) -> Option<&'static str> {
        self.prepare_for(message, now, lead_ms);
        self.progress.holds(message, &self.polls, now).inspect(|_| self.holds_any = true)
    }

    /// When a queued message next needs something.
    pub(crate) fn step_at(&self, now: Now) -> Steady {
        let first = self.upcoming.iter().filter_map(BTreeSet::first).min();
        first.map_or(Steady::NEVER, |&time| now.when(time))
    }

    /// When to fetch the end offset, for a worker with so many `shards`. `latest` is the last
    /// notice that waits to be applied; those that are `unconcerned` with this shard need no fetch.
    pub(crate) fn poll_timeout(
        &self,
        (latest, unconcerned): (Option<IdsOffset>, bool),
        shards: usize,
    ) -> Steady {
        let reached = (self.progress.own, self.progress.ids_below);
        let (own, ids_below) =
            self.end_offsets.latest().map_or(reached, |it| (it.began.wall, it.ids_read));
        let unfetched = latest >= Some(ids_below);
        let awaits_notices = self.groups.is_awaited() || self.awaits_answers();
        let urgent = self.own_needed > own || (self.holds_any && unfetched && awaits_notices);
        let pause_ms =
            if urgent { FETCH_EVERY_MS } else { FETCH_FOR_ANNOUNCEMENTS_MS.max(shards as u64) };
        let is_wanted = urgent || (unfetched && !unconcerned);
        (self.fetched_at + pause_ms).only_if(is_wanted && self.end_offsets.may_begin())
    }

    fn has_reached_an_end(&self) -> bool {
        self.progress.own > UnixMillis(0)
    }

    fn awaits_answers(&self) -> bool {
        self.polls.poll_timeout() < Steady::NEVER
    }

    /// Of these two positions, the one that has to move before held messages can leave.
    pub(crate) fn awaited_offset(&self, intake: IntakeOffset, ids: IdsOffset) -> Option<u64> {
        let ids = self.groups.is_awaited().then_some(ids.0);
        if self.has_reached_an_end() { ids } else { Some(intake.0) }
    }

    /// The intake and `T.ids` are about to be read again, for the messages from `first_new` on.
    pub(crate) fn rewind(&mut self, first_new: Serial) {
        let times = [self.has_reached_an_end().then_some(self.progress.own), self.progress.others];
        for (before, time) in self.progress.before_resume.iter_mut().zip(times) {
            if time.is_some() {
                *before = (first_new, time);
            }
        }
        (self.progress.own, self.progress.ids_below, self.progress.others) = Default::default();
        (self.end_offsets, self.own_needed) = Default::default();
    }

    pub(crate) fn begin_end_offset_fetch(&mut self, ids_read: IdsOffset, now: Now) {
        self.end_offsets.begin(Fetch { began: now, ids_read });
        self.fetched_at = now.steady;
    }

    pub(crate) fn end_offset_fetched(&mut self, end: Option<IntakeOffset>) {
        // While Kafka is away no partition can be read, so that time does not count as waiting.
        self.waiting_since.take_if(|_| end.is_none());
        self.end_offsets.answer(end);
    }

    pub(crate) fn wants_group_barrier(&self) -> bool {
        let latest = self.groups.latest().map(|it| it.began.wall).max(self.progress.others);
        self.groups.may_begin() && latest < Some(self.group_needed)
    }

    /// False if it is too far behind to use another.
    pub(crate) fn begin_group_barrier(&mut self, now: Now) -> bool {
        let is_free = self.groups.may_begin();
        if is_free {
            self.groups.begin(Fetch { began: now, ids_read: IdsOffset(0) });
        }
        is_free
    }

    pub(crate) fn group_barrier_ended(&mut self, end: Option<IdsOffset>) {
        self.groups.answer(end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{at, context, named};

    fn barrier() -> CancelBarrier {
        CancelBarrier::new(&context(0).config, at(0))
    }

    /// Fetches an end offset of 10, with `T.ids` read to 3, and steps with the intake at `read`.
    fn fetch(barrier: &mut CancelBarrier, ms: u64, read: u64) {
        barrier.begin_end_offset_fetch(IdsOffset(3), at(ms));
        barrier.end_offset_fetched(Some(IntakeOffset(10)));
        barrier.step(IntakeOffset(read), IdsOffset(0), at(ms));
    }

    fn pass_group_barrier(barrier: &mut CancelBarrier, ms: u64) {
        assert!(barrier.begin_group_barrier(at(ms)));
        barrier.group_barrier_ended(Some(IdsOffset(0)));
        barrier.step(IntakeOffset(10), IdsOffset(0), at(ms));
    }

    #[test]
    fn a_named_message_waits_for_an_end_offset_from_its_due_time_to_be_reached() {
        let (mut barrier, message) = (barrier(), named(0, 9_000));
        pass_group_barrier(&mut barrier, 8_500);
        for (ms, read, held) in [(8_999, 10, true), (9_000, 9, true), (9_000, 10, false)] {
            fetch(&mut barrier, ms, read);
            assert_eq!(barrier.check(&message, at(9_000), 0), held.then_some(OWN_PARTITION));
        }
    }

    #[test]
    fn a_message_that_falls_due_has_an_end_offset_fetched_before_the_last_is_reached() {
        let mut barrier = barrier();
        barrier.prepare_for(&named(0, 105), at(0), 0);
        fetch(&mut barrier, 100, 9);
        assert_eq!(barrier.poll_timeout((None, false), 1), Steady::NEVER);
        assert_eq!(barrier.step_at(at(100)), at(105).steady);
        barrier.step(IntakeOffset(9), IdsOffset(0), at(105));
        assert!(barrier.poll_timeout((None, false), 1) <= at(105).steady);
        barrier.begin_end_offset_fetch(IdsOffset(3), at(105));
        barrier.end_offset_fetched(Some(IntakeOffset(12)));
        let own = |read| barrier.progress_at(IntakeOffset(read), IdsOffset(0)).own;
        assert_eq!([9, 11, 12].map(own), [UnixMillis(0), at(100).wall, at(105).wall]);
    }

    #[test]
    fn a_message_gives_up_on_the_other_partitions_but_a_series_never_does() {
        let (mut barrier, message) = (barrier(), named(0, 500));
        let series = Message { flags: Flags::SERIES, ..message };
        fetch(&mut barrier, 500, 10);
        assert_eq!(barrier.check(&message, at(500), 0), Some(ALL_PARTITIONS));
        fetch(&mut barrier, 5_500, 10);
        assert_eq!(barrier.check(&message, at(5_500), 0), None);
        assert_eq!(barrier.check(&series, at(5_500), 0), Some(ALL_WITHOUT_LIMIT));
        pass_group_barrier(&mut barrier, 5_500);
        assert_eq!(barrier.check(&series, at(5_500), 0), None);
    }

    #[test]
    fn an_announcement_waits_for_the_requests_that_were_on_their_way_when_it_was_read() {
        let mut barrier = barrier();
        fetch(&mut barrier, 100, 9);
        assert_eq!(barrier.progress().ids_below(), IdsOffset(0));
        fetch(&mut barrier, 100, 10);
        assert_eq!(barrier.progress().ids_below(), IdsOffset(3));
    }

    #[test]
    fn resuming_intake_holds_back_only_the_messages_that_are_read_after_it() {
        let mut barrier = barrier();
        fetch(&mut barrier, 500, 10);
        pass_group_barrier(&mut barrier, 500);
        barrier.rewind(Serial(5));
        assert_eq!(barrier.check(&named(4, 500), at(500), 0), None);
        assert_eq!(barrier.check(&named(5, 500), at(500), 0), Some(OWN_PARTITION));
    }
}
