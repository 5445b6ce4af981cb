//! Lets a message leave that was due before the request that would take its place.
//!
//! Each takeover begins the wait at the cancel barrier again, so a busy id would otherwise never
//! fire. The message is superseded, and the request goes on as if it had been delivered on time.
//! That also keeps an occurrence from firing twice: only requests from before its time compete for
//! it, and the cancel barrier makes each of those hear of the others.
//!
//! A series with a start or a count of its own is different. A registration that has not heard from
//! every shard has those wrong, and what it has let go cannot be called back. So such a series is
//! taken over even when it is overdue, and let go only when it would otherwise starve.
//!
//! Invariant: a shard lets one message of a name go at a time, and none that is paused. So a target
//! that is slow gets one more message for an id at most, and one that is paused gets none.

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{Announcement, IdOp, Meta, NameHash, SeriesPlace, Summary, Version};

use super::member::Member;
use super::summary::{due, later, share_timing};
use crate::clock::Now;
use crate::id_ops::IdOps;
use crate::series;

/// A series that is further behind than this is taken over as it is.
const MOST_MISSED: usize = 64;
/// An id is busy if its last two requests are no older than this.
const BUSY_MS: u64 = 1_000;

/// How a message that is due goes before a request.
pub(super) enum Precedence {
    /// It has made way. If it is of a series, the request goes on from this place.
    Superseded(Option<Summary>),
    /// Its id will be remembered, so it stays and the request counts as a `keep`.
    Kept,
}

/// `None` unless the member goes first. `is_local` if the request is this shard's.
pub(super) fn let_go(
    ops: &mut IdOps<'_, '_>,
    hash: NameHash,
    member: &Member<'_>,
    (request, is_local): (&Summary, bool),
) -> Option<Precedence> {
    let (found, state, meta) = (member.found.as_ref()?, member.state, &member.payload.meta);
    let by = successor(&state, request).filter(|by| by.appended >= due(&state))?;
    let is_paused = meta.is_paused()
        || ops.store.pauses.targets.binary_search(&member.condition.target).is_ok();
    let fires = ops.may_supersede(hash, meta);
    let is_free = member.was_pending() && !is_paused && !member.lies_within(request);
    let is_sure = !member.depends_on_history() || (is_local && is_starved(ops, member));
    if !is_free || !is_sure || !(fires || state.series.is_some()) {
        return None;
    }
    let state = Summary { last: later(state.last, request.last), ..state };
    let remembers = meta.options.as_ref().is_some_and(|it| it.remember_ms.is_some());
    let place = match continuation(meta, (by.appended, fires), ops.out.now)? {
        Some(next) => {
            let next = next.recurrence?;
            let series = state.series.map(|it| SeriesPlace { occurrence: next.occurrence, ..it });
            Some(Summary { planned: next.planned, moved: None, series, ..state })
        }
        // Another shard's request has been announced as one that takes over.
        None if remembers && !request.replaces => return is_local.then_some(Precedence::Kept),
        None => None,
    };
    if let Some(place) = place.filter(|_| !is_local) {
        let version = Version { partition: ops.frame.partition, ..by };
        let floor = member.floor_within(request).map(|floor| IdOp::Floor(floor.into()));
        let answer = IdOp::Merge(Summary { winner: by, overwrites: true, ..place }.into());
        let answers = floor.into_iter().chain([answer]);
        ops.frame.announced.extend(answers.map(|op| Announcement { hash, op, version }));
    }
    if fires {
        ops.supersede(found, &member.payload, ops.free_hash(hash, &found.message), by);
    } else {
        // An earlier occurrence is still waiting, and makes up for this one too.
        ops.frame.remove_named(found.at, &found.message);
        ops.frame.outcomes.push((hash, EventKind::Replaced));
        ops.out.batch.counts.replaced += 1;
        ops.report(EventKind::Replaced, &found.target, meta);
    }
    Some(Precedence::Superseded(place))
}

/// Whether a shard's own requests keep a series from firing, although every shard has answered.
fn is_starved(ops: &IdOps<'_, '_>, member: &Member<'_>) -> bool {
    let (first, due, now) = (member.state.first, due(&member.state), ops.out.now);
    let has_heard_all = match first.partition == ops.frame.partition {
        true => first.serial < ops.answered.below,
        // Other shards may be taking it over too, so this is the last resort.
        false => now.past(due.max(first.appended)) > 5 * BUSY_MS,
    };
    has_heard_all && ops.answered.asked_at > due && now.past(member.version.appended) < BUSY_MS
}

/// The request that would take over from the message, and has not yet taken its time.
fn successor(state: &Summary, request: &Summary) -> Option<Version> {
    if !request.overwrites || request.remembered_until.is_some() || !share_timing(request, state) {
        return None;
    }
    let is_new = request.first.is_after(state.last);
    if state.series.is_none() {
        return is_new.then_some(request.first);
    }
    let goes_on = is_new || due(request) > request.winner.appended;
    (goes_on && request.winner.is_after(state.winner)).then_some(request.winner)
}

/// The series once all that is due up to `at` has fired, or been passed over, if it goes on. `None`
/// if that is too much to work out.
fn continuation<'a>(
    meta: &Meta<'a>,
    (at, fires): (UnixMillis, bool),
    now: Now,
) -> Option<Option<Meta<'a>>> {
    let (mut meta, then) = (meta.clone(), Now { wall: at, ..now });
    for _ in 0..MOST_MISSED {
        match series::next(&meta, fires && !series::is_skipped(&meta, now), then).ok()? {
            Some(next) if next.due <= at => meta = next,
            next => return Some(next),
        }
    }
    None
}
