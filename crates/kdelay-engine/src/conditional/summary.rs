//! Adds up the requests for one name.
//!
//! Invariant: merging is the same in either order and may be repeated, so shards that hear of the
//! requests in different orders still agree on the winner and on its time.

use kdelay_protocol::{Cadence, IfPending, Record, UnixMillis, stated_start};
use kdelay_slotlog::{Meta, Move, Recurrence, SeriesPlace, Summary, Version};
use siphasher::sip::SipHasher13;

use crate::series::is_past_end;

/// The two, the earlier by `of` first.
fn in_order<T>(one: T, other: T, of: impl Fn(&T) -> Version) -> [T; 2] {
    if of(&one).is_after(of(&other)) { [other, one] } else { [one, other] }
}

pub(super) fn later(one: Version, other: Version) -> Version {
    in_order(one, other, |it| *it)[1]
}

pub(super) fn later_move(one: Option<Move>, other: Option<Move>) -> Option<Move> {
    one.zip(other).map(|(one, other)| in_order(one, other, |it| it.by)[1]).or(one).or(other)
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

/// Of a message that knows of no request but its own, and of moves.
pub(crate) fn alone(version: Version, meta: &Meta<'_>, request: Record<'_>) -> Summary {
    let planned = meta.recurrence.as_ref().map_or(meta.due, |it| it.planned);
    let moved = meta.moved.filter(|_| meta.recurrence.is_none() || meta.due != planned);
    Summary {
        first: version,
        last: version,
        winner: version,
        overwrites: true,
        replaces: false,
        planned,
        moved: moved.map(|by| Move { by, due: meta.due, max_wait_ms: None }),
        series: meta.recurrence.as_ref().map(|it| place_of(it, request)),
        seen: UnixMillis(0),
        remembered_until: None,
    }
}

/// That of a conditional request, from the one that it would have `alone`.
pub(crate) fn of_request(alone: Summary, mode: IfPending, max_wait_ms: Option<u64>) -> Summary {
    let replaces = mode == IfPending::Replace;
    let moved = replaces.then_some(Move { by: alone.first, due: alone.planned, max_wait_ms });
    Summary { overwrites: mode != IfPending::Keep, replaces, moved, ..alone }
}

/// A series moves on by itself, so its place is taken from the message.
pub(super) fn refreshed(stored: Summary, meta: &Meta<'_>) -> Summary {
    let Some(&Recurrence { occurrence, planned, .. }) = meta.recurrence.as_deref() else {
        return stored;
    };
    let series = stored.series.map(|place| SeriesPlace { occurrence, ..place });
    let moved = stored.moved.filter(|_| planned == stored.planned);
    Summary { planned, series, moved, ..stored }
}

/// Gives a message the time, and the place in its series, that the summary has.
pub(super) fn set_time(meta: &mut Meta<'_>, summary: &Summary) {
    // A request that has lost passes on a move without knowing the series' end.
    if !is_past_end(meta, due(summary)) {
        meta.due = due(summary);
    } else if meta.recurrence.as_ref().is_some_and(|it| it.planned != summary.planned) {
        meta.due = summary.planned;
    }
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

/// A request with a timestamp up to this found the id pending, or remembered.
pub(super) fn pending_until(summary: &Summary) -> UnixMillis {
    summary.remembered_until.unwrap_or_else(|| due(summary).max(summary.seen))
}

/// A series passes on its place only to one with the same timing, and a one-shot to a one-shot.
pub(super) fn share_timing(one: &Summary, other: &Summary) -> bool {
    one.series.map(|it| it.timing) == other.series.map(|it| it.timing)
}

/// Whether two series have the same occurrences.
pub(super) fn share_times(one: &Summary, other: &Summary) -> bool {
    let times = |it: &Summary| it.series.map(|it| (it.timing, it.anchor));
    one.series.is_some() && times(one) == times(other)
}

/// Whether they come to the same message. How far each has looked does not count.
pub(super) fn agree(one: &Summary, other: &Summary) -> bool {
    *one == Summary { last: one.last, seen: one.seen, ..*other }
}

/// Whether the request would replace that message, and so is not dropped for its memory.
fn replaces(request: &Summary, message: &Summary) -> bool {
    let has_other_timing = request.overwrites && !share_timing(request, message);
    request.replaces || (has_other_timing && request.remembered_until.is_none())
}

/// Whether `later` is a replacement that came after the id was remembered.
pub(super) fn ends_memory(remembered: &Summary, later: &Summary) -> bool {
    remembered.remembered_until.is_some()
        && replaces(later, remembered)
        && later.winner.is_after(remembered.winner)
}

/// Whether the two are about one message: the older was pending when the newer began.
///
/// A shard knows that of its own. Another's word counts only if that has met the newer request,
/// since it has then applied every cancel that was announced before.
pub(super) fn belong_together(own: &Summary, other: &Summary) -> bool {
    if ends_memory(own, other) || ends_memory(other, own) {
        false
    } else if own.first.is_after(other.first) {
        // A request may be read late, as behind a paused intake. A replacement is never dropped.
        !own.first.is_after(other.last) || (own.remembered_until.is_some() && !replaces(other, own))
    } else {
        !other.first.is_after(own.last) || other.first.appended <= pending_until(own)
    }
}

/// The place of a series whose newer registration let an occurrence go before it heard of the
/// older. Going back to the older one's place would repeat that occurrence.
fn overtaken(older: &Summary, newer: &Summary) -> Option<(UnixMillis, Option<SeriesPlace>)> {
    let (behind, ahead) = older.series.zip(newer.series)?;
    let is_ahead = older.first != newer.first
        && ahead.occurrence > 1
        && ahead.anchor == behind.anchor
        && newer.planned > older.planned;
    let occurrence = behind.occurrence + ahead.occurrence - 1;
    is_ahead.then_some((newer.planned, Some(SeriesPlace { occurrence, ..ahead })))
}

pub(super) fn merge(one: Summary, other: Summary) -> Summary {
    let (last, [older, newer]) = (later(one.last, other.last), in_order(one, other, |it| it.first));
    let ended = std::cmp::max_by_key(one, other, |it| it.remembered_until);
    if ended.remembered_until.is_some() {
        return Summary { first: older.first, last, ..ended };
    }
    let [earlier, latest] = in_order(one, other, |it| it.winner);
    let winner = if latest.overwrites { latest } else { earlier };
    // A request that is dropped says nothing of how long the message has been pending.
    let is_dropped = winner.winner != latest.winner;
    let seen = if is_dropped { earlier.seen } else { earlier.seen.max(latest.seen) };
    if !share_timing(&one, &other) {
        return Summary { last, ..winner };
    }
    let is_further_on = older.first == newer.first && older.planned != newer.planned;
    let start = if is_further_on && newer.planned > older.planned { newer } else { older };
    let moved = if is_further_on { start.moved } else { later_move(one.moved, other.moved) };
    let (planned, series) = overtaken(&older, &newer).unwrap_or((start.planned, start.series));
    let first = start.first;
    Summary {
        first,
        last,
        planned,
        series,
        moved,
        seen,
        replaces: one.replaces || other.replaces,
        ..winner
    }
}

#[cfg(test)]
mod tests {
    use kdelay_slotlog::Serial;

    use super::*;

    /// The `nth` request, sent at `100 * nth` for 1,000 later, in a partition of its own.
    fn request(nth: u64, mode: IfPending) -> Summary {
        let appended = UnixMillis(100 * nth);
        let version = Version { appended, partition: nth as i32, serial: Serial(0) };
        let meta = Meta { due: UnixMillis(100 * nth + 1_000), ..Meta::default() };
        of_request(alone(version, &meta, Record::default()), mode, Some(1_150))
    }

    #[test]
    fn any_order_of_merging_gives_what_the_requests_do_one_after_another() {
        let modes = [IfPending::Keep, IfPending::KeepDue, IfPending::Replace];
        for choice in 0..3_usize.pow(4) {
            let mode = |nth: u64| modes[choice / 3_usize.pow(nth as u32) % 3];
            let (mut winner, mut expected) = (0, 1_000);
            for nth in 1..4 {
                match mode(nth) {
                    IfPending::Keep => {}
                    IfPending::KeepDue => winner = nth,
                    _ => (winner, expected) = (nth, 1_150.min(100 * nth + 1_000)),
                }
            }
            for order in [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1], [1, 3, 0, 2]] {
                let twice = order.into_iter().chain(order).map(|nth| request(nth, mode(nth)));
                let all = twice.reduce(merge).unwrap();
                assert_eq!((all.winner.partition as u64, due(&all).0), (winner, expected));
            }
        }
    }
}
