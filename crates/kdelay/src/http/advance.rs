//! Moves the clock of `kdelay dev` forward, stopping on the way for what falls due.
//!
//! Invariant: the clock passes the due time of a series, or of a message with a `delay-max-late`,
//! only once that has been delivered. So neither takes the jump for an outage.

use std::thread;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use kdelay_engine::{CountQuery, ListQuery, Pending};
use kdelay_node::OffsetSpec;
use kdelay_protocol::{UnixMillis, format_duration, parse_duration};
use parking_lot::Mutex;
use pollster::block_on;

use super::error::{ApiError, ApiResult};
use super::listing;
use super::state::{AppState, KAFKA_TIMEOUT, Scope};
use super::wire::{Advance, Advanced};
use crate::clock;

const MOST_AHEAD: Duration = Duration::from_hours(100 * 366 * 24);
/// A call then answers with what is left, well before its caller would give up.
const LONGEST_CALL: Duration = Duration::from_secs(20);
const STUCK_AFTER: Duration = Duration::from_secs(10);
const POLL_PAUSE: Duration = Duration::from_millis(1);
/// The clock stops for each of the first messages, and then for twice as many at a time after
/// each this many stops, so that a large backlog takes few transactions.
const STOPS_PER_DOUBLING: u32 = 16;
const MOST_PER_STOP: usize = 10_000;

/// The clock serves all intakes, so one call moves it at a time.
static TURN: Mutex<()> = Mutex::new(());

pub(super) fn advance(app: &AppState, request: Advance) -> ApiResult<(StatusCode, Json<Advanced>)> {
    let deadline = Instant::now() + LONGEST_CALL;
    let mut left = parse_duration(&request.span.0).map_err(ApiError::invalid)?;
    let _turn =
        TURN.try_lock_until(deadline).ok_or(ApiError::unavailable("another advance is running"))?;
    if left > MOST_AHEAD.saturating_sub(clock::ahead()) {
        return Err(ApiError::invalid("the clock cannot be more than 100 years ahead"));
    }
    let intakes = app.settings.intakes.iter().map(|it| app.scope(Some(&it.topics.intake)));
    let intakes = intakes.collect::<ApiResult<Vec<_>>>()?;
    let mut stops = 0;
    let done = loop {
        let now = clock::now();
        if !settle(&intakes, now, deadline)? {
            break false;
        }
        if left.is_zero() {
            break true;
        }
        let limit = 2_usize.saturating_pow(stops / STOPS_PER_DOUBLING).min(MOST_PER_STOP);
        let upcoming = upcoming(&intakes, now, left, limit)?;
        let exact = upcoming.iter().find(|it| it.series.is_some() || it.options.max_late.is_some());
        stops = if exact.is_some() { 0 } else { stops + 1 };
        let stop = exact.or(upcoming.get(limit - 1));
        let jump = stop.map_or(left, |it| it.due.since(clock::now()).min(left));
        clock::advance(jump);
        left -= jump;
    };
    let status = if done { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(Advanced { done, now: clock::now(), left_ms: left.as_millis() as u64 })))
}

/// The first messages that fall due within `span` after `now`, in order.
fn upcoming(
    intakes: &[Scope],
    now: UnixMillis,
    span: Duration,
    limit: usize,
) -> ApiResult<Vec<Pending>> {
    let from = UnixMillis(now.0 + 1);
    let until = from.saturating_add(span);
    let query = ListQuery { from, until, ..ListQuery::new(Default::default(), limit, 0) };
    let mut all = Vec::new();
    for intake in intakes {
        all.extend(listing::fill_page(intake, query.clone(), Instant::now() + LONGEST_CALL)?.value);
    }
    all.sort_by_key(|message| message.due);
    all.truncate(limit);
    Ok(all)
}

/// Waits until the requests sent so far have been read, and all that is due by `now` is delivered.
/// False if the deadline comes first.
fn settle(intakes: &[Scope], now: UnixMillis, deadline: Instant) -> ApiResult<bool> {
    for intake in intakes {
        let name = &intake.topics.intake;
        let partitions: Vec<_> =
            intake.local.status().partitions.iter().map(|it| it.partition).collect();
        let ends = intake.cluster.list_offsets(
            name,
            &partitions,
            OffsetSpec::LastStable,
            KAFKA_TIMEOUT,
        )?;
        let settled = drain(deadline, "offsets of the intake are unread", || {
            Ok(unread(intake, &partitions, &ends))
        })? && drain(deadline, "messages are due and undelivered", || {
            undelivered(intake, now)
        })?;
        if !settled {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Waits for a count to reach zero, for as long as it keeps changing.
fn drain(deadline: Instant, what: &str, count: impl Fn() -> ApiResult<u64>) -> ApiResult<bool> {
    let (mut last, mut changed_at) = (0, Instant::now());
    while Instant::now() < deadline {
        match count()? {
            0 => return Ok(true),
            left if left != last => (last, changed_at) = (left, Instant::now()),
            left if changed_at.elapsed() >= STUCK_AFTER => {
                return Err(ApiError::unavailable(format!(
                    "the clock has stopped at {}, {} ahead, since {left} {what}; `kdelay stats` \
                     shows why",
                    clock::now().to_rfc3339(),
                    format_duration(clock::ahead()),
                )));
            }
            _ => {}
        }
        thread::sleep(POLL_PAUSE);
    }
    Ok(false)
}

/// By the shards' own positions: the group's offsets move before a shard holds what it has read.
/// A partition at its cap reads on only when time has passed, so it is not waited for.
fn unread(intake: &Scope, partitions: &[i32], ends: &[u64]) -> u64 {
    let shards =
        Vec::from_iter(intake.local.worker_statuses().into_iter().flat_map(|it| it.shards));
    let left =
        |(&partition, &end): (&i32, &u64)| match shards.iter().find(|it| it.partition == partition)
        {
            Some(shard) if shard.intake_paused.is_some() => 0,
            Some(shard) => end.saturating_sub(shard.intake_position.0),
            None => end,
        };
    partitions.iter().zip(ends).map(left).sum()
}

/// A paused target's messages stay where they are.
fn undelivered(intake: &Scope, now: UnixMillis) -> ApiResult<u64> {
    let due = |target: Option<String>| -> ApiResult<u64> {
        let query = CountQuery { target, from: UnixMillis(now.0 + 1), bucket_ms: 1, buckets: 0 };
        Ok(block_on(intake.local.count(query))?.value.before)
    };
    let (all, targets) = (due(None)?, intake.local.status().targets.into_iter());
    let paused = targets.filter(|it| it.paused).map(|it| due(Some(it.target)));
    Ok(all.saturating_sub(paused.sum::<ApiResult<_>>()?))
}
