//! The routes that list dead letters and send them again.
//!
//! Invariant: a listing's cursor only moves back, so it never meets a dead letter written after the
//! listing began.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use axum::Json;
use kdelay_node::Fetched;
use kdelay_protocol::{Dialect, Reason, Record, Rules, UnixMillis, header};
use serde::Deserialize;

use super::error::{ApiError, ApiResult};
use super::params::{self, preview_bytes, within};
use super::scan::{SEARCH_TIME, TopicScan};
use super::state::Scope;
use super::wire::{
    DeadLetter, DeadLetterPage, PartitionOffset, Preview, ResendOutcome, ResendRequest,
    ResendResult, Resent,
};
use crate::message::{RequestRecord, unsent};

const MAX_PAGE: usize = 1000;
const SHOWN_HEADERS: usize = 64;
const SHOWN_HEADER_BYTES: usize = 256;
/// Enough for the longest id, target or detail that kdelay accepts or writes.
const SHOWN_FIELD_BYTES: usize = 1024;
/// Reading through a gap of this many offsets is cheaper than a new fetch.
const MAX_GAP: u64 = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeadQuery {
    #[serde(default, deserialize_with = "params::optional_text")]
    target: Option<String>,
    reason: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
    preview_bytes: Option<usize>,
}

pub(super) fn list(scope: &Scope, query: DeadQuery) -> ApiResult<DeadLetterPage> {
    let limit = within("limit", query.limit.unwrap_or(100), 1..=MAX_PAGE)?;
    let preview_bytes = preview_bytes(query.preview_bytes, limit)?;
    let reason = query.reason.map(|reason| reason.parse::<Reason>()).transpose();
    let reason = reason.map_err(|error| ApiError::invalid(format!("reason {error}")))?;
    let is_wanted = |letter: &DeadLetter| {
        (query.target.is_none() || query.target == letter.target)
            && reason.is_none_or(|reason| letter.reason.as_deref() == Some(reason.as_str()))
    };

    let started = Instant::now();
    let mut scan = TopicScan::open(scope, &scope.topics.dead, query.after.as_deref())?;
    // By partition, the newest letters that are wanted, in offset order.
    let mut newest = Vec::new();
    for partition in 0..scan.unread.len() {
        let mut kept = VecDeque::new();
        // Each letter may be followed by a transaction's marker.
        let mut step = 2 * (limit as u64 + 1);
        while kept.len() <= limit && !scan.unread[partition].is_empty() {
            let mut older = VecDeque::new();
            scan.step_back(partition, step, |fetched| {
                let letter = describe(&scope.intake.rules, partition, &fetched, preview_bytes);
                older.extend(Some(letter).filter(is_wanted));
                // One more than a page is kept, to mark where the next page starts.
                if older.len() + kept.len() > limit + 1 {
                    older.pop_front();
                }
            })?;
            older.append(&mut kept);
            (kept, step) = (older, (step * 4).min(50_000));
            if started.elapsed() >= SEARCH_TIME {
                break;
            }
        }
        newest.push(kept);
    }

    let next_newest = || {
        let latest = newest.iter_mut().max_by_key(|kept| kept.back().map(|letter| letter.at));
        latest?.pop_back()
    };
    let dead_letters: Vec<_> = std::iter::from_fn(next_newest).take(limit).collect();
    for (unread, kept) in scan.unread.iter_mut().zip(&newest) {
        unread.end = kept.back().map_or(unread.end, |letter| letter.place.offset + 1);
    }
    Ok(DeadLetterPage { dead_letters, next: scan.cursor() })
}

fn describe(rules: &Rules, partition: usize, fetched: &Fetched, preview: usize) -> DeadLetter {
    let record = fetched.record;
    let text = |name| record.last_header(name).map(|value| shown(value, SHOWN_FIELD_BYTES));
    let control = |name| {
        text(name).map(|value| kdelay_protocol::tidy(&value).to_owned()).filter(|it| !it.is_empty())
    };
    let (id, target) = match rules.dialect {
        Dialect::Kdelay => (control(header::ID), control(header::TARGET)),
        Dialect::Etf1 => {
            let id = record.key.map(|key| shown(key, SHOWN_FIELD_BYTES));
            (id, control(header::SCHEDULER_TARGET_TOPIC))
        }
    };
    let headers = record.headers.iter().take(SHOWN_HEADERS).map(|(name, value)| {
        (shown(name, SHOWN_HEADER_BYTES), value.map(|value| shown(value, SHOWN_HEADER_BYTES)))
    });
    let longest =
        record.headers.iter().map(|(name, value)| name.len().max(value.map_or(0, <[u8]>::len)));
    let headers_truncated =
        record.headers.len() > SHOWN_HEADERS || longest.max() > Some(SHOWN_HEADER_BYTES);
    let value_bytes = record.value.map_or(0, <[u8]>::len);
    DeadLetter {
        place: PartitionOffset { partition: partition as i32, offset: fetched.offset },
        at: fetched.timestamp,
        reason: text(header::DELAYED_ERROR),
        detail: text(header::DELAYED_ERROR_DETAIL),
        id,
        target: target.or_else(|| rules.default_target.clone()),
        due: text(header::DELAYED_DUE).and_then(|due| due.parse().ok().map(UnixMillis)),
        source: text(header::DELAYED_SOURCE),
        payload: Preview::new(record.key, record.value, value_bytes, preview),
        headers: headers.collect(),
        headers_truncated,
    }
}

fn shown(bytes: &[u8], limit: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into_owned()
}

pub(super) fn resend(scope: &Scope, request: ResendRequest) -> ApiResult<Json<Resent>> {
    within("the number of dead_letters", request.dead_letters.len(), 1..=MAX_PAGE)?;
    let mut scan = TopicScan::open(scope, &scope.topics.dead, None)?;
    let mut places = request.dead_letters.clone();
    places.sort_unstable();
    places.dedup();
    places.retain(|place| {
        let kept = usize::try_from(place.partition).ok().and_then(|it| scan.unread.get(it));
        kept.is_some_and(|kept| kept.contains(&place.offset))
    });

    // Letters are sent as they are read, so that their payloads are never all in memory.
    let (mut checks, mut pushed, mut failures) = (BTreeMap::new(), Vec::new(), Vec::new());
    let sender = scope.app.sender()?;
    let mut pipeline =
        sender.pipeline(|index, sent| failures.extend(sent.err().map(|e| (index, e))));
    let mut runs =
        places.chunk_by(|a, b| a.partition == b.partition && b.offset - a.offset < MAX_GAP);
    let read = runs.try_for_each(|run| {
        let partition = run[0].partition;
        scan.read(partition, run[0].offset..run[run.len() - 1].offset + 1, |fetched| {
            let place = PartitionOffset { partition, offset: fetched.offset };
            if run.binary_search(&place).is_err() {
                return;
            }
            let check =
                resend_request(&scope.intake.rules, fetched.record).map(|(record, target)| {
                    if !request.dry_run {
                        record.view(|record| pipeline.push(&scope.topics.intake, None, record));
                        pushed.push(place);
                    }
                    target
                });
            checks.insert(place, check);
        })
    });
    pipeline.finish();
    if !pushed.is_empty() {
        let count = pushed.len() - failures.len();
        tracing::info!(intake = scope.topics.intake, count, "resent dead letters");
    }
    checks.extend(failures.into_iter().map(|(index, error)| (pushed[index], Err(error.detail))));

    // After a failed read the caller must still learn which were sent.
    let absent = read.map_or_else(|error| error.error, |()| "no dead letter is there".to_owned());
    let success = if request.dry_run { ResendOutcome::WouldResend } else { ResendOutcome::Resent };
    let results = request.dead_letters.iter().map(|&place| {
        let (outcome, target, detail) = match checks.get(&place) {
            Some(Ok(target)) => (success, target.clone(), None),
            Some(Err(why)) => (ResendOutcome::Refused, None, Some(why.clone())),
            None => (ResendOutcome::Refused, None, Some(absent.clone())),
        };
        ResendResult { place, outcome, target, detail }
    });
    Ok(Json(Resent { results: results.collect() }))
}

/// The request that sends a dead letter again, and its target, unless the intake would refuse it again.
fn resend_request(
    rules: &Rules,
    letter: Record<'_>,
) -> Result<(RequestRecord, Option<String>), String> {
    let resend = rules.dialect.resend(letter).map_err(|error| error.to_string())?;
    let value = letter.value.map(<[u8]>::to_vec);
    let record = RequestRecord { key: resend.key, value, headers: resend.headers };
    let target = record.summary(rules, unsent())?.target;
    Ok((record, target))
}
