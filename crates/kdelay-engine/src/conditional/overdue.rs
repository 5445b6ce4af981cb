//! Lets a message leave that was due before the request that would take its place.
//!
//! Each takeover begins the wait at the cancel barrier again, so a busy id would otherwise never
//! fire. The message is superseded, and the request goes on as if it had been delivered on time.
//!
//! Invariant: a shard lets one message of a name go at a time, and none that is paused. So a target
//! that is slow gets one more message for an id at most, and one that is paused gets none.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Meta, NameHash, SeriesPlace, Summary};

use super::member::Member;
use super::summary::{due, share_timing};
use crate::clock::Now;
use crate::id_ops::IdOps;
use crate::series;

/// A series that is further behind than this is taken over as it is.
const MOST_MISSED: usize = 64;

/// How a message that is due goes before a request.
pub(super) enum Precedence {
    /// It is superseded. If it is of a series, the request goes on from this place.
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
    let takes_over = request.overwrites
        && request.remembered_until.is_none()
        && share_timing(request, &state)
        && request.first.is_after(state.last);
    let is_free = member.was_pending()
        && !meta.is_paused()
        && ops.store.pauses.targets.binary_search(&member.condition.target).is_err()
        && ops.occurrences(hash).next().is_none();
    // Only a local request is sure to learn a series' count.
    if !takes_over
        || !is_free
        || request.first.appended < due(&state)
        || (state.series.is_some() && !is_local)
    {
        return None;
    }
    let state = Summary { last: request.last, ..state };
    let remembers = meta.options.as_ref().is_some_and(|it| it.remember_ms.is_some());
    let place = match continuation(meta, request.first.appended, ops.out.now)? {
        Some(next) => {
            let next = next.recurrence?;
            let series = state.series.map(|it| SeriesPlace { occurrence: next.occurrence, ..it });
            Some(Summary { planned: next.planned, moved: None, series, ..state })
        }
        // Another shard's request has been announced as one that takes over.
        None if remembers && !request.replaces => return is_local.then_some(Precedence::Kept),
        None => None,
    };
    ops.supersede(found, &member.payload, ops.free_hash(hash, &found.message), request.first);
    Some(Precedence::Superseded(place))
}

/// The series once all that it would fire up to `at` has fired, if it goes on. `None` if that is
/// too much to work out.
fn continuation<'a>(meta: &Meta<'a>, at: UnixMillis, now: Now) -> Option<Option<Meta<'a>>> {
    let (mut meta, then) = (meta.clone(), Now { wall: at, ..now });
    for _ in 0..MOST_MISSED {
        match series::next(&meta, !series::is_skipped(&meta, now), then).ok()? {
            Some(next) if next.due <= at => meta = next,
            next => return Some(next),
        }
    }
    None
}
