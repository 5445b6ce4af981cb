//! Moves a series on from one occurrence to the next.
//!
//! Invariant: each occurrence that fires has its own number, and is planned after the one before.

use kdelay_protocol::{Misfire, UnixMillis};
use kdelay_slotlog::{Meta, Recurrence};

use crate::clock::Now;

/// An occurrence that is later than this was missed, even if its successor is not yet due.
const MISSED_AFTER_MS: u64 = 60_000;

/// Whether the occurrence that is due should be passed over without a trace.
pub(super) fn is_skipped(meta: &Meta<'_>, now: Now) -> bool {
    meta.recurrence.as_deref().is_some_and(|Recurrence { series, planned, .. }| {
        let successor = || series.next_after(meta.due.max(*planned));
        series.misfire == Misfire::Skip
            && (now.past(meta.due) > MISSED_AFTER_MS
                || successor().is_some_and(|it| it <= now.wall))
    })
}

/// The series after its pending occurrence has fired or been skipped, unless that was the last.
pub(super) fn next<'a>(meta: &Meta<'a>, fired: bool, now: Now) -> Option<Meta<'a>> {
    let Recurrence { series, occurrence, planned } = meta.recurrence.as_deref()?;
    if fired && series.times.is_some_and(|times| *occurrence >= times) {
        return None;
    }
    let not_before = match series.misfire {
        Misfire::All => UnixMillis(0),
        Misfire::Once | Misfire::Skip => now.wall,
    };
    let due = series.next_after(meta.due.max(*planned).max(not_before))?;
    let occurrence = occurrence + u64::from(fired);
    let recurrence = Recurrence { series: series.clone(), occurrence, planned: due };
    Some(Meta { due, recurrence: Some(Box::new(recurrence)), ..meta.clone() })
}
