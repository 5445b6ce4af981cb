//! Describes a run of requests for one name, and orders two runs.

use kdelay_protocol::{Cadence, IfPending, Record, UnixMillis, stated_start};
use kdelay_slotlog::{Meta, Move, Recurrence, SeriesPlace, Summary, Version};
use siphasher::sip::SipHasher13;

/// The later of those that there are.
fn later_by<T>(one: Option<T>, other: Option<T>, of: impl Fn(&T) -> Version) -> Option<T> {
    let later = |one, other| if of(&one).is_after(of(&other)) { one } else { other };
    one.into_iter().chain(other).reduce(later)
}

pub(super) fn later(one: Option<Version>, other: Option<Version>) -> Option<Version> {
    later_by(one, other, |it| *it)
}

/// Of the same move, `one`.
pub(super) fn later_move(one: Option<Move>, other: Option<Move>) -> Option<Move> {
    later_by(one, other, |it| it.by).map(|it| one.filter(|one| one.by == it.by).unwrap_or(it))
}

/// The hash is stored, so what goes into it must never change.
fn place_of(recurrence: &Recurrence, request: Record<'_>) -> SeriesPlace {
    let series = &recurrence.series;
    let (cadence, anchor) = match &series.cadence {
        Cadence::Cron { expression, zone } => (format!("{expression} {zone}"), UnixMillis(0)),
        Cadence::Every { interval_ms, anchor } => (format!("{interval_ms}ms"), *anchor),
        Cadence::Months { months, anchor, zone, .. } => (format!("{months}mo {zone}"), *anchor),
    };
    let (times, end) = (series.times.unwrap_or(0), series.end.unwrap_or_default());
    let (misfire, shift, start) = (series.misfire.as_str(), series.shift_ms, stated_start(request));
    let text = format!("{cadence}|{times}|{end}|{misfire}|{shift}|{start}");
    let timing = SipHasher13::new().hash(text.as_bytes());
    SeriesPlace { timing, anchor, occurrence: recurrence.occurrence }
}

/// Of a plain message.
pub(crate) fn alone(version: Version, meta: &Meta<'_>, request: Record<'_>) -> Summary {
    Summary {
        first: version,
        winner: version,
        floor: Some(version),
        overwrites: true,
        replaces: false,
        is_confirmed: true,
        planned: meta.recurrence.as_ref().map_or(meta.due, |it| it.planned),
        moved: meta.moved.map(|by| Move { by, due: meta.due, max_wait_ms: None }),
        series: meta.recurrence.as_ref().map(|it| place_of(it, request)),
        remembered_until: None,
    }
}

/// That of a conditional request, from the one that it would have `alone`.
pub(crate) fn of_request(alone: Summary, mode: IfPending, max_wait_ms: Option<u64>) -> Summary {
    let (replaces, overwrites) = (mode == IfPending::Replace, mode != IfPending::Keep);
    let moved = replaces.then_some(Move { by: alone.first, due: alone.planned, max_wait_ms });
    Summary { floor: None, overwrites, replaces, is_confirmed: false, moved, ..alone }
}

/// A series moves on by itself, so its place is taken from the message. Its latest move stays, so
/// that it is not applied to another occurrence.
pub(super) fn refreshed(stored: Summary, meta: &Meta<'_>) -> Summary {
    let Some(&Recurrence { occurrence, planned, .. }) = meta.recurrence.as_deref() else {
        return stored;
    };
    Summary {
        planned,
        series: stored.series.map(|place| SeriesPlace { occurrence, ..place }),
        moved: stored.moved.map(|moved| Move { due: meta.due, ..moved }),
        is_confirmed: stored.is_confirmed || planned != stored.planned,
        ..stored
    }
}

/// Gives a message the time, and the place in its series, that the summary has.
pub(super) fn set_time(meta: &mut Meta<'_>, summary: &Summary) {
    meta.due = due(summary);
    if let Some((recurrence, place)) = meta.recurrence.as_mut().zip(summary.series) {
        (recurrence.planned, recurrence.occurrence) = (summary.planned, place.occurrence);
        recurrence.series.cadence.anchor_mut().into_iter().for_each(|it| *it = place.anchor);
    }
}

pub(crate) fn due(summary: &Summary) -> UnixMillis {
    summary.moved.map_or(summary.planned, |moved| {
        let ceiling = moved.max_wait_ms.map(|wait| summary.first.appended.0.saturating_add(wait));
        moved.due.min(UnixMillis(ceiling.unwrap_or(u64::MAX)))
    })
}

/// A series passes on its place only to one with the same timing, and a one-shot to a one-shot.
pub(super) fn share_timing(one: &Summary, other: &Summary) -> bool {
    one.series.map(|it| it.timing) == other.series.map(|it| it.timing)
}

/// Whether the request would replace that message, and so is not dropped for its memory.
pub(super) fn replaces(request: &Summary, message: &Summary) -> bool {
    request.replaces || (request.overwrites && !share_timing(request, message))
}

/// Whether a cancel or a plain schedule that `one` knows of came after `other` began.
pub(super) fn cuts(one: &Summary, other: &Summary) -> bool {
    one.floor.is_some_and(|floor| floor.is_after(other.first))
}

/// Whether `other` has to join `one`, if the two overlap. That never holds both ways.
pub(super) fn goes_before(one: &Summary, other: &Summary) -> bool {
    // An earlier request may be read late, as behind a paused intake.
    let overrules = |later: &Summary, earlier: &Summary| {
        let overlaps = later.remembered_until.is_some()
            || earlier.series.is_some()
            || due(earlier) >= later.first.appended;
        later.is_confirmed && !earlier.is_confirmed && overlaps
    };
    if one.first == other.first || cuts(other, one) {
        false
    } else if cuts(one, other) {
        // It is about to start again from its winner.
        other.winner.is_after(one.first)
    } else if other.first.is_after(one.first) {
        !overrules(other, one)
    } else {
        overrules(one, other)
    }
}
