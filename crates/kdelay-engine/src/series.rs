//! Moves a series on from one occurrence to the next.
//!
//! Invariant: each occurrence that fires has its own number, and is planned after the one before.

use kdelay_protocol::{Cadence, Header, Misfire, ParseError, UnixMillis, header};
use kdelay_slotlog::{Flags, Message, Meta, Payload, Recurrence};

use crate::clock::Now;

/// An occurrence that is later than this was missed, even if its successor is not yet due.
const MISSED_AFTER_MS: u64 = 60_000;

/// A calendar's missed occurrences are counted one by one, up to this many.
const MOST_COUNTED: usize = 4_096;

/// Where a message stands once all that is due by some time has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Continuation {
    At {
        planned: UnixMillis,
        occurrence: u64,
    },
    Ended,
    /// It has missed too many to count.
    Unknown,
}

/// An error means that the series' calendar, as another release stored it, cannot be read.
type Next<'a> = Result<Option<Meta<'a>>, ParseError>;

/// Whether the occurrence that is due should be passed over without a trace.
pub(crate) fn is_skipped(meta: &Meta<'_>, now: UnixMillis) -> bool {
    meta.recurrence.as_deref().is_some_and(|Recurrence { series, planned, .. }| {
        let successor = || series.next_after(meta.due.max(*planned));
        series.misfire == Misfire::Skip
            && (now.0.saturating_sub(meta.due.0) > MISSED_AFTER_MS
                || successor().is_some_and(|it| it <= now))
    })
}

/// Whether an occurrence at `due` would fall after `delay-end`.
pub(crate) fn is_past_end(meta: &Meta<'_>, due: UnixMillis) -> bool {
    meta.recurrence.as_ref().and_then(|it| it.series.end).is_some_and(|end| due > end)
}

/// The series after its pending occurrence has fired or been skipped, unless that was the last.
pub(crate) fn next<'a>(meta: &Meta<'a>, fired: bool, now: Now) -> Next<'a> {
    let Some(Recurrence { series, occurrence, planned }) = meta.recurrence.as_deref() else {
        return Ok(None);
    };
    if fired && series.times.is_some_and(|times| *occurrence >= times) {
        return Ok(None);
    }
    let due = series.next_after(match series.misfire {
        Misfire::All => *planned,
        Misfire::Once | Misfire::Skip => meta.due.max(*planned).max(now.wall),
    });
    let Some(due) = due else { return series.check().map(|()| None) };
    let occurrence = occurrence + u64::from(fired);
    let recurrence = Recurrence { series: series.clone(), occurrence, planned: due };
    Ok(Some(Meta { due, recurrence: Some(Box::new(recurrence)), ..meta.clone() }))
}

/// For a message that is due by `at`, and is delivered `now`.
pub(crate) fn continuation(meta: &Meta<'_>, at: UnixMillis, now: UnixMillis) -> Continuation {
    let Some(Recurrence { series, occurrence, planned }) = meta.recurrence.as_deref() else {
        return Continuation::Ended;
    };
    let Some(next) = series.next_after(at.max(*planned)) else { return Continuation::Ended };
    let fired = match (series.misfire, &series.cadence) {
        (Misfire::Once | Misfire::Skip, _) => u64::from(!is_skipped(meta, now)),
        (Misfire::All, Cadence::Every { interval_ms, .. }) => {
            (next.0 - planned.0).div_ceil(*interval_ms)
        }
        (Misfire::All, _) => {
            let missed = std::iter::successors(Some(*planned), |&it| series.next_after(it));
            match missed.take(MOST_COUNTED).position(|it| it >= next) {
                Some(count) => count as u64,
                None => return Continuation::Unknown,
            }
        }
    };
    let occurrence = occurrence + fired;
    match series.times {
        Some(times) if occurrence > times => Continuation::Ended,
        _ => Continuation::At { planned: next, occurrence },
    }
}

/// What follows the pending occurrence of a message, superseded or not.
pub(crate) fn next_of<'a>(message: &Message, meta: &Meta<'a>, fired: bool, now: Now) -> Next<'a> {
    let next = if message.flags.has(Flags::SUPERSEDED) { next_superseded } else { next };
    next(meta, fired, now)
}

/// The same as [`next`], for a superseded series: it stops where its successor begins.
fn next_superseded<'a>(meta: &Meta<'a>, fired: bool, now: Now) -> Next<'a> {
    let Some(replaced_by) = meta.moved.filter(|_| wants_all(meta)) else { return Ok(None) };
    Ok(next(meta, fired, now)?.filter(|next| next.due <= replaced_by.appended))
}

pub(crate) fn wants_all(meta: &Meta<'_>) -> bool {
    meta.recurrence.as_deref().is_some_and(|it| it.series.misfire == Misfire::All)
}

/// Where a registration goes on from, if the same series has already passed its first occurrence.
/// A request is stamped some time before it can be read: by its producer, or before replication.
pub(crate) fn continued<'a>(new: &Payload<'a>, old: &Payload<'_>) -> Option<Meta<'a>> {
    let (first, current) = (new.meta.recurrence.as_deref()?, old.meta.recurrence.as_deref()?);
    let has_passed = old.meta.timestamp < first.planned && first.planned < current.planned;
    (has_passed && first.series == current.series && start(new).eq(start(old))).then(|| {
        let recurrence = Recurrence { planned: current.planned, ..first.clone() };
        Meta { due: current.planned, recurrence: Some(Box::new(recurrence)), ..new.meta.clone() }
    })
}

/// The headers that give a series' start, which a stored cron series does not keep otherwise.
fn start<'a>(payload: &'a Payload<'_>) -> impl Iterator<Item = &'a Header<'a>> {
    payload.request().headers.iter().filter(|(name, _)| {
        [header::FOR, header::UNTIL].iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
    })
}
