//! Moves a series on from one occurrence to the next.
//!
//! Invariant: each occurrence that fires has its own number, and is planned after the one before.

use kdelay_protocol::Misfire;
use kdelay_slotlog::{Meta, NameHash, Recurrence};

use crate::clock::Now;

/// An occurrence that is later than this was missed, even if its successor is not yet due.
const MISSED_AFTER_MS: u64 = 60_000;

/// The name of a *leftover*: what was still due of a series when another replaced it. Having a name
/// keeps it behind the gate and within reach of a cancel, and keeps it to one in a shard. Its
/// `moved` is the request that replaced it. Logs hold these hashes, so the bit must never change.
pub(super) fn shadow(NameHash(mut hash): NameHash) -> NameHash {
    hash[0] ^= 1;
    NameHash(hash)
}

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
    let due = series.next_after(match series.misfire {
        Misfire::All => *planned,
        Misfire::Once | Misfire::Skip => meta.due.max(*planned).max(now.wall),
    })?;
    let occurrence = occurrence + u64::from(fired);
    let recurrence = Recurrence { series: series.clone(), occurrence, planned: due };
    Some(Meta { due, recurrence: Some(Box::new(recurrence)), ..meta.clone() })
}

/// The same as [`next`], for a leftover: it stops where the series that replaced it begins.
pub(super) fn next_left_over<'a>(meta: &Meta<'a>, fired: bool, now: Now) -> Option<Meta<'a>> {
    let replaced_at = meta.moved?.appended;
    let wants_all = meta.recurrence.as_deref()?.series.misfire == Misfire::All;
    next(meta, fired, now).filter(|next| wants_all && next.due <= replaced_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_leftover_never_changes() {
        assert_eq!(u128::from_le_bytes(shadow(NameHash([0; 16])).0), 1);
    }
}
