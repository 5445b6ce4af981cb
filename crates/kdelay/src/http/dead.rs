//! The routes that list, count, resend and discard dead letters.
//!
//! Invariant: a listing's cursor only moves back, so it never meets a dead letter written after the
//! listing began.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use axum::Json;
use kdelay_engine::{Events, Filter};
use kdelay_node::OffsetSpec;
use kdelay_protocol::{EventKind, Reason, header};
use serde::Deserialize;

use super::error::{ApiError, ApiResult};
use super::params::{self, Pairs, preview_bytes, within};
use super::state::{AppState, Scope};
use super::stats;
use super::wire::{
    CloseOutcome, CloseResult, Closed, DeadCounts, DeadLetter, DeadLetterPage, DiscardRequest,
    PartitionOffset, Preview, ResendRequest,
};
use crate::dead::{Closing, Letter, Outcome};
use crate::done::LetterState;
use crate::scan::{SEARCH_TIME, STEP};

const MAX_PAGE: usize = 1000;
const SHOWN_HEADERS: usize = 64;
const SHOWN_HEADER_BYTES: usize = 256;
const COUNT_EVERY: Duration = Duration::from_secs(5);
const OPEN_METRIC: &str = "kdelay_open_dead_letters";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeadQuery {
    #[serde(default, deserialize_with = "params::optional_text")]
    id: Option<String>,
    reason: Option<String>,
    #[serde(default)]
    all_states: bool,
    after: Option<String>,
    limit: Option<usize>,
    preview_bytes: Option<usize>,
}

pub(super) fn list(scope: &Scope, mut pairs: Pairs) -> ApiResult<DeadLetterPage> {
    // A letter's target may be no legal name, which is why it is a letter.
    let target = pairs.extract_if(.., |(name, _)| name == "target").last();
    let target =
        target.map(|(_, it)| kdelay_protocol::tidy(&it).to_owned()).filter(|it| !it.is_empty());
    let (filter, query): (_, DeadQuery) = params::filtered(scope, pairs)?;
    let limit = within("limit", query.limit.unwrap_or(100), 1..=MAX_PAGE)?;
    let preview_bytes = preview_bytes(query.preview_bytes, limit)?;
    let reason = query.reason.map(|reason| reason.parse::<Reason>()).transpose();
    let reason = reason.map_err(|error| ApiError::invalid(format!("reason {error}")))?;
    let is_wanted = |letter: &Letter, state| {
        (query.all_states || state == LetterState::Open)
            && (target.is_none() || target == letter.target())
            && reason.is_none_or(|reason| letter.reason().as_deref() == Some(reason.as_str()))
            && (query.id.is_none() || query.id == letter.id())
            && (filter == Filter::default() || letter.meets(&filter))
    };

    let started = Instant::now();
    let mut scan = params::scan(scope, &scope.topics.dead, query.after.as_deref())?;
    let ledger =
        scope.dead_letters().ledger(scope.kafka(), scan.topic_id, OffsetSpec::LastStable)?;
    // By partition, the newest letters that are wanted, in offset order.
    let mut newest = Vec::new();
    for partition in 0..scan.unread.len() {
        let mut kept = VecDeque::new();
        // Each letter may be followed by a transaction's marker.
        let mut step = 2 * (limit as u64 + 1);
        while kept.len() <= limit && !scan.unread[partition].is_empty() {
            let mut older = VecDeque::new();
            scan.step_back(partition, step, |fetched| {
                let letter = Letter::new(&scope.intake.rules, partition as i32, &fetched);
                let state = ledger.state(letter.partition, letter.offset);
                older.extend(
                    is_wanted(&letter, state).then(|| describe(&letter, state, preview_bytes)),
                );
                // One more than a page is kept, to mark where the next page starts.
                if older.len() + kept.len() > limit + 1 {
                    older.pop_front();
                }
            })?;
            older.append(&mut kept);
            (kept, step) = (older, (step * 4).min(STEP));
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

fn describe(letter: &Letter<'_>, state: LetterState, preview: usize) -> DeadLetter {
    let record = letter.record;
    let shown = |bytes: &[u8]| {
        String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_HEADER_BYTES)]).into_owned()
    };
    let headers = record.headers.iter().take(SHOWN_HEADERS);
    let longest =
        record.headers.iter().map(|(name, value)| name.len().max(value.map_or(0, <[u8]>::len)));
    let value_bytes = record.value.map_or(0, <[u8]>::len);
    DeadLetter {
        place: PartitionOffset { partition: letter.partition, offset: letter.offset },
        at: letter.at,
        state,
        reason: letter.reason(),
        detail: letter.text(header::DELAYED_ERROR_DETAIL),
        id: letter.id(),
        target: letter.target(),
        due: letter.due(),
        source: letter.text(header::DELAYED_SOURCE),
        payload: Preview::new(record.key, record.value, value_bytes, preview),
        headers: headers.map(|(name, value)| (shown(name), value.map(shown))).collect(),
        headers_truncated: record.headers.len() > SHOWN_HEADERS
            || longest.max() > Some(SHOWN_HEADER_BYTES),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CountsQuery {
    #[serde(default)]
    all_states: bool,
}

pub(super) fn counts(scope: &Scope, query: CountsQuery) -> ApiResult<DeadCounts> {
    let (mut counts, complete) = scope.dead_letters().count(scope.kafka(), &scope.intake.rules)?;
    counts.retain(|it| query.all_states || it.open > 0);
    Ok(DeadCounts { open: counts.iter().map(|it| it.open).sum(), counts, complete })
}

/// Keeps the gauge of open letters. Only the owner of partition 0 counts, so the instances' gauges
/// add up to the intake's.
pub(crate) fn keep_count(app: &AppState) {
    metrics::describe_gauge!(
        OPEN_METRIC,
        "Dead letters that have been neither resent nor discarded."
    );
    while app.service().is_ok() {
        let mut is_behind = false;
        for scope in
            app.settings.intakes.iter().filter_map(|it| app.scope(Some(&it.topics.intake)).ok())
        {
            let gauge = metrics::gauge!(OPEN_METRIC, "intake" => scope.topics.intake.clone());
            scope.dead_letters().tidy();
            if scope.local.status().partitions.first().is_none_or(|it| it.partition > 0) {
                gauge.set(0.0);
            } else if let Ok(counted) = counts(&scope, CountsQuery { all_states: false }) {
                is_behind |= !counted.complete;
                gauge.set(counted.open as f64);
            }
        }
        // A pause even then, which lets calls have the ledger and deliveries the processor.
        thread::sleep(if is_behind { SEARCH_TIME } else { COUNT_EVERY });
    }
}

pub(super) fn resend(scope: &Scope, request: ResendRequest) -> ApiResult<Json<Closed>> {
    let ResendRequest { dead_letters, dry_run, again, even_if_cancelled } = request;
    let even_if_cancelled = even_if_cancelled.unwrap_or(dead_letters.len() == 1);
    let redirects =
        stats::targets(scope)?.into_iter().filter_map(|it| Some((it.target, it.redirect?)));
    let closing = Closing {
        again,
        even_if_cancelled,
        redirects: redirects.collect(),
        ..closing(scope, LetterState::Resent, dry_run)
    };
    close(
        scope,
        &closing,
        dead_letters,
        if dry_run { CloseOutcome::WouldResend } else { CloseOutcome::Resent },
    )
}

pub(super) fn discard(
    scope: &Scope,
    DiscardRequest { dead_letters, dry_run }: DiscardRequest,
) -> ApiResult<Json<Closed>> {
    let success = if dry_run { CloseOutcome::WouldDiscard } else { CloseOutcome::Discarded };
    close(scope, &closing(scope, LetterState::Discarded, dry_run), dead_letters, success)
}

fn closing<'a>(scope: &Scope<'a>, state: LetterState, dry_run: bool) -> Closing<'a> {
    let kind = if state == LetterState::Resent { EventKind::Resent } else { EventKind::Discarded };
    Closing {
        kafka: scope.kafka(),
        rules: &scope.intake.rules,
        state,
        dry_run,
        again: false,
        even_if_cancelled: false,
        redirects: Default::default(),
        event: scope.event(kind),
        has_events: scope.events() != Events::Off,
    }
}

fn close(
    scope: &Scope,
    closing: &Closing<'_>,
    places: Vec<PartitionOffset>,
    success: CloseOutcome,
) -> ApiResult<Json<Closed>> {
    within("the number of dead_letters", places.len(), 1..=MAX_PAGE)?;
    let pair = |place: &PartitionOffset| (place.partition, place.offset);
    let (outcomes, result) =
        scope.dead_letters().close(closing, places.iter().map(pair).collect())?;
    let count = outcomes.values().filter(|it| it.refusal.is_none() && !closing.dry_run).count();
    if count > 0 {
        let (intake, by, change) =
            (&scope.topics.intake, scope.by.as_deref(), closing.event.event.as_str());
        tracing::info!(intake, by, change, count, "a change through the API");
    }
    let why =
        result.map_or_else(|error| format!("{error:#}"), |()| "no dead letter is there".to_owned());
    let absent =
        Outcome { target: None, state: LetterState::Open, refusal: Some(why), is_transient: false };
    let results = places.into_iter().map(|place| {
        let Outcome { target, state, refusal: detail, is_transient: transient } =
            outcomes.get(&pair(&place)).unwrap_or(&absent).clone();
        let outcome = if detail.is_some() { CloseOutcome::Refused } else { success };
        CloseResult { place, outcome, state, transient, target, detail }
    });
    Ok(Json(Closed { results: results.collect() }))
}
