//! A pending message, as a query shows it.

use std::time::Duration;

use kdelay_protocol::{Cadence, IfPending, Misfire, UnixMillis};
use kdelay_slotlog::{Meta, Recurrence};

use crate::context::Context;
use crate::filter::Candidate;
use crate::message::source_of;
use crate::query::Cursor;

/// How many of a series' times are shown.
const NEXT_TIMES: usize = 5;
/// An end that is further off than this many occurrences is not counted up to.
const MOST_COUNTED_RUNS: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub cursor: Cursor,
    pub partition: i32,
    pub id: Option<String>,
    pub target: String,
    pub due: UnixMillis,
    pub source: String,
    pub tags: Vec<String>,
    pub paused: bool,
    pub series: Option<PendingSeries>,
    pub options: PendingOptions,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub value_bytes: usize,
    /// The request's, in order. Only a lookup by id or by source has them.
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingSeries {
    /// How it recurs, in words.
    pub schedule: String,
    /// The number of the pending occurrence, from 1.
    pub occurrence: u64,
    /// The pending occurrence, and a few after it.
    pub next_times: Vec<UnixMillis>,
    /// The pending one included. `None` if it has no end, or one too far off to count up to.
    pub runs_left: Option<u64>,
    pub times: Option<u64>,
    pub end: Option<UnixMillis>,
    pub misfire: Misfire,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PendingOptions {
    pub partition: Option<i32>,
    pub max_late: Option<Duration>,
    pub attempt: Option<u32>,
    pub if_pending: IfPending,
    pub max_wait: Option<Duration>,
    pub remember: Option<Duration>,
}

impl Pending {
    /// Only one that is shown `whole` has its headers, and its runs counted up to its end.
    pub(crate) fn new(
        Context { config, now, .. }: &Context,
        message: &Candidate<'_>,
        preview_bytes: usize,
        whole: bool,
    ) -> Self {
        let Candidate { partition, key, target, payload } = *message;
        let (meta, request) = (&payload.meta, payload.request());
        let preview = |bytes: &[u8]| bytes[..bytes.len().min(preview_bytes)].to_vec();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let headers = request.headers.iter().filter(|_| whole);
        let most_runs = if whole { MOST_COUNTED_RUNS } else { NEXT_TIMES };
        Self {
            cursor: Cursor::new(key, partition),
            partition,
            id: meta.id.map(text),
            target: target.to_owned(),
            due: meta.due,
            source: source_of(config, partition, meta).to_string(),
            tags: message.tags().map(text).collect(),
            paused: meta.is_paused(),
            series: meta
                .recurrence
                .as_ref()
                .map(|it| PendingSeries::new(it, (meta.due, now.wall), most_runs)),
            options: PendingOptions::new(meta),
            key: meta.dialect.delivery_key(request).map(preview),
            value: request.value.map(preview),
            value_bytes: request.value.map_or(0, <[u8]>::len),
            headers: headers
                .map(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec)))
                .collect(),
        }
    }
}

fn in_words(cadence: &Cadence) -> String {
    match cadence {
        Cadence::Cron { expression, zone } => format!("cron {expression} in {zone}"),
        Cadence::Every { interval_ms, .. } if interval_ms % 1_000 == 0 => {
            format!("every {}s", interval_ms / 1_000)
        }
        Cadence::Every { interval_ms, .. } => format!("every {interval_ms}ms"),
        Cadence::Months { months, zone, .. } if months % 12 == 0 => {
            format!("every {}y in {zone}", months / 12)
        }
        Cadence::Months { months, zone, .. } => format!("every {months}mo in {zone}"),
    }
}

impl PendingSeries {
    fn new(
        recurrence: &Recurrence,
        (due, now): (UnixMillis, UnixMillis),
        most_runs: usize,
    ) -> Self {
        let Recurrence { series, occurrence, planned } = recurrence;
        let by_count = series.times.map(|times| times.saturating_sub(occurrence - 1));
        // One that is paused or held up goes on from now, unless it wants all that it has missed.
        let after =
            if series.misfire == Misfire::All { *planned } else { due.max(*planned).max(now) };
        let later = std::iter::successors(Some(after), |&it| series.next_after(it)).skip(1);
        let most = if series.end.is_some() { most_runs + 1 } else { NEXT_TIMES };
        let limit = by_count.map_or(most, |left| left.min(most as u64) as usize);
        let mut next_times = Vec::from_iter([due].into_iter().chain(later).take(limit));
        let runs_left = match series.end {
            Some(_) => (next_times.len() < most).then_some(next_times.len() as u64),
            None => by_count,
        };
        next_times.truncate(NEXT_TIMES);
        let (schedule, occurrence) = (in_words(&series.cadence), *occurrence);
        let (times, end, misfire) = (series.times, series.end, series.misfire);
        Self { schedule, occurrence, next_times, runs_left, times, end, misfire }
    }
}

impl PendingOptions {
    fn new(meta: &Meta<'_>) -> Self {
        let own = meta.condition().map(|it| it.own).filter(|own| own.floor != Some(own.winner));
        Self {
            partition: meta.partition,
            max_late: meta.max_late_ms.map(Duration::from_millis),
            attempt: meta.attempt,
            if_pending: match own.filter(|own| !own.replaces) {
                Some(own) if own.overwrites => IfPending::KeepDue,
                Some(_) => IfPending::Keep,
                None => IfPending::Replace,
            },
            max_wait: own.and_then(|own| own.moved?.max_wait_ms).map(Duration::from_millis),
            remember: meta
                .options
                .as_ref()
                .and_then(|it| it.remember_ms)
                .map(Duration::from_millis),
        }
    }
}

#[cfg(test)]
mod tests {
    use kdelay_protocol::Series;

    use super::*;
    use crate::tests::time;

    #[test]
    fn a_series_that_is_held_up_shows_the_times_at_which_it_would_go_on() {
        for (misfire, expected) in
            [(Misfire::Once, [100, 600, 700]), (Misfire::All, [100, 200, 300])]
        {
            let cadence = Cadence::Every { interval_ms: 100, anchor: time(0) };
            let series = Series { cadence, times: Some(3), misfire, shift_ms: 0, end: None };
            let recurrence = Recurrence { series, occurrence: 1, planned: time(100) };
            let shown = PendingSeries::new(&recurrence, (time(100), time(550)), NEXT_TIMES);
            assert_eq!(shown.next_times, expected.map(time));
        }
    }
}
