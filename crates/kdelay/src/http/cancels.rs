//! The routes that cancel by filter or by source, and say how far that is.
//!
//! Invariant: a cancel is one record in the ids topic. Once that is written the call no longer
//! fails, and reports only what the partitions have committed.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Instant;

use axum::Json;
use axum::http::StatusCode;
use kdelay_engine::{CancelProgress, Filter};
use kdelay_node::Answer;
use kdelay_protocol::{Event, EventKind, UnixMillis};
use kdelay_slotlog::Notice;
use serde::{Deserialize, Serialize};

use super::changes::{CONFIRM_TIMEOUT, POLL_PAUSE, WithStatus};
use super::error::{ApiError, ApiResult};
use super::peers::{Members, PeerQuery};
use super::state::Scope;
use super::wire::{CancelStatus, ChangeOutcome, SourceResult};
use crate::message::MessageFilter;

type ByPartition = BTreeMap<i32, CancelProgress>;

/// Asks about the cancel at this offset of the ids topic.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PeerProgress {
    offset: u64,
}

impl PeerQuery for PeerProgress {
    const PATH: &'static str = "/peer/v1/cancel-progress";
    type Response = Answer<ByPartition>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        Ok(pollster::block_on(scope.local.cancel_progress(self.offset))?)
    }
}

impl PeerProgress {
    fn gather(&self, scope: &Scope, members: &Members) -> ByPartition {
        scope.query_all(members, self).into_iter().flatten().flat_map(|part| part.value).collect()
    }

    fn status(&self, members: &Members, parts: &ByPartition) -> CancelStatus {
        let all = 0..members.owners.len() as i32;
        let is_waiting = |it: &i32| parts.get(it).is_none_or(|part| !part.is_in_force);
        let waiting_partitions = Vec::from_iter(all.filter(is_waiting));
        let in_force = waiting_partitions.is_empty();
        let swept: f64 = parts.values().map(|part| part.ratio).sum();
        CancelStatus {
            offset: self.offset,
            in_force,
            waiting_partitions,
            done: in_force && parts.values().all(|part| part.is_done),
            cancelled: parts.values().map(|part| part.cancelled).sum(),
            ratio: (swept / members.owners.len().max(1) as f64).min(1.0),
            coverage: members.coverage(&BTreeSet::from_iter(parts.keys().copied())),
        }
    }
}

pub(super) fn progress(scope: &Scope, call: PeerProgress) -> ApiResult<CancelStatus> {
    let members = scope.members()?;
    Ok(call.status(&members, &call.gather(scope, &members)))
}

pub(super) fn by_filter(
    scope: &Scope,
    filter: MessageFilter,
) -> ApiResult<WithStatus<CancelStatus>> {
    let filter = filter.check(&scope.topics.intake).map_err(ApiError::invalid)?;
    if filter == Filter::default() {
        return Err(ApiError::invalid(
            "there is no filter, so this would cancel every message; give one, such as a tag",
        ));
    }
    let members = scope.members()?;
    let call = announce(scope, &members, filter, scope.local.wall_time())?;
    let status = wait(|| call.status(&members, &call.gather(scope, &members)), |it| it.in_force);
    Ok((if status.in_force { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(status)))
}

pub(super) fn by_source(
    scope: &Scope,
    source: String,
    target: Option<String>,
) -> ApiResult<WithStatus<SourceResult>> {
    let filter = MessageFilter { source: Some(source.clone()), target, ..Default::default() };
    let filter = filter.check(&scope.topics.intake).map_err(ApiError::invalid)?;
    let (_, _, timestamp) = filter.source.expect("it was given");
    let members = scope.members()?;
    // A producer's clock may be ahead of this one.
    let call =
        announce(scope, &members, filter, scope.local.wall_time().max(UnixMillis(timestamp)))?;
    // An imported or resent message may lie in any partition.
    let ask = || {
        let parts = call.gather(scope, &members);
        let all = call.status(&members, &parts);
        let sum = CancelProgress {
            is_in_force: all.in_force,
            is_done: all.done,
            cancelled: all.cancelled,
            ratio: all.ratio,
        };
        (all.cancelled > 0 || all.coverage.complete).then_some(sum)
    };
    let part = wait(ask, |part| part.is_some_and(|part| part.cancelled > 0 || part.is_done));
    let (outcome, why) = match part {
        Some(part) if part.cancelled > 0 => (ChangeOutcome::Cancelled, None),
        Some(part) if part.is_done => (ChangeOutcome::NotPending, None),
        Some(part) if part.is_in_force => {
            (ChangeOutcome::Unconfirmed, Some("is in force, but has not come to the message yet"))
        }
        Some(_) => {
            (ChangeOutcome::Unconfirmed, Some("will be applied once the earlier requests are read"))
        }
        None => (
            ChangeOutcome::Unconfirmed,
            Some("will be applied, but some partitions did not answer"),
        ),
    };
    let status = if why.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK };
    let detail = why.map(|why| format!("the cancel is in Kafka and {why}"));
    Ok((status, Json(SourceResult { outcome, source, detail })))
}

/// Writes the cancel of what matches and was requested up to `at`.
fn announce(
    scope: &Scope,
    members: &Members,
    filter: Filter,
    at: UnixMillis,
) -> ApiResult<PeerProgress> {
    scope.require_upgraded(members, "cancel")?;
    let target = filter.target.clone();
    let offset =
        scope.announce(&Notice::cancel(Filter { by: scope.by.clone(), ..filter }, at))?.offset;
    // Without the filter, whose keys and headers may be personal data.
    let detail = Some(format!("offset {offset}"));
    scope.audit(Event { target, detail, ..scope.event(EventKind::CancelledMatching) });
    Ok(PeerProgress { offset })
}

/// The first answer that is settled, or the last that came in time.
fn wait<T>(ask: impl Fn() -> T, is_settled: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + CONFIRM_TIMEOUT;
    loop {
        let answer = ask();
        if is_settled(&answer) || Instant::now() >= deadline {
            return answer;
        }
        thread::sleep(POLL_PAUSE);
    }
}
