//! The routes that schedule a message, or change one by its id.
//!
//! Invariant: every change is a record in Kafka, and an outcome is claimed only once it has been
//! seen to commit.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kdelay_engine::Events;
use kdelay_node::{ErrorKind, OffsetSpec, Owner, PartitionState, Stability};
use kdelay_protocol::{Event, EventKind};
use serde::{Deserialize, Serialize};

use super::cancels;
use super::error::{ApiError, ApiResult};
use super::lookup::PeerFind;
use super::peers::{Members, PeerQuery};
use super::state::{KAFKA_TIMEOUT, Scope};
use super::stats::PeerStatus;
use super::wire::{CancelRequest, ChangeOutcome, ChangeResult};
use crate::config::Role;
use crate::message::{
    ChangeRequest, CheckedRequest, HeaderText, MessageName, NewDueTime, NewMessage, RequestSummary,
    SentRequest,
};

/// How long a change waits to see its effect, or for the service to read a backlog.
pub(super) const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);
/// A lag of zero is believed only after this long, since it is measured once a second.
const LAG_AGE: Duration = Duration::from_millis(1500);
pub(super) const POLL_PAUSE: Duration = Duration::from_millis(25);

pub(super) type WithStatus<T> = (StatusCode, Json<T>);

pub(super) fn schedule(scope: &Scope, message: NewMessage) -> ApiResult<WithStatus<SentRequest>> {
    let rules = &scope.intake.rules;
    let checked = message.check(rules).map_err(ApiError::invalid)?;
    let partition = checked.partition(scope.members()?.owners.len());
    let appended = scope.send(&checked.record, partition)?;
    let sent = checked.sent(rules, &scope.topics.intake, appended);
    // The partition's owner reports the others.
    if scope.by.is_some() && sent.summary.id.is_none() && scope.events() == Events::Named {
        let (target, due, source) =
            (sent.summary.target.clone(), sent.summary.due, sent.source.clone());
        scope.audit(Event { target, due, source, ..scope.event(EventKind::Scheduled) });
    }
    Ok((StatusCode::CREATED, Json(sent)))
}

#[derive(Serialize)]
pub(super) struct Unsent {
    #[serde(flatten)]
    summary: RequestSummary,
    target_missing: bool,
}

pub(super) fn preview(scope: &Scope, message: NewMessage) -> ApiResult<Json<Unsent>> {
    let summary = message.check(&scope.intake.rules).map_err(ApiError::invalid)?.summary;
    let is_missing = |topic| {
        scope
            .kafka()
            .describe(topic)
            .is_ok_and(|it| it.is_err_and(|it| it.kind == ErrorKind::Missing))
    };
    // The embedded broker creates it.
    let target_missing =
        !scope.app.settings.embedded && summary.target.as_deref().is_some_and(is_missing);
    Ok(Json(Unsent { summary, target_missing }))
}

pub(super) fn cancel(scope: &Scope, request: CancelRequest) -> ApiResult<Response> {
    let CancelRequest { id, source, target } = request;
    match (id, source) {
        (Some(id), None) => {
            Ok(change(scope, ChangeRequest::Cancel(MessageName { id, target }))?.into_response())
        }
        (None, Some(source)) => Ok(cancels::by_source(scope, source, target)?.into_response()),
        _ => Err(ApiError::invalid("give either `id` or `source`; /cancel-matching takes filters")),
    }
}

pub(super) fn reschedule(
    scope: &Scope,
    request: NewDueTime,
) -> ApiResult<WithStatus<ChangeResult>> {
    change(scope, ChangeRequest::Reschedule(request))
}

pub(super) fn deliver_now(
    scope: &Scope,
    MessageName { id, target }: MessageName,
) -> ApiResult<WithStatus<ChangeResult>> {
    let delay = Some(HeaderText("0s".to_owned()));
    change(
        scope,
        ChangeRequest::Reschedule(NewDueTime { id, target, delay, until: None, zone: None }),
    )
}

/// An outcome, and the reason if the change was not seen to apply.
type Resolution = (ChangeOutcome, Option<String>);

pub(super) fn change(scope: &Scope, request: ChangeRequest) -> ApiResult<WithStatus<ChangeResult>> {
    let checked = request.check(&scope.intake.rules).map_err(ApiError::invalid)?;
    let (outcome, detail) = resolve(scope, &request, &checked)?;
    let (id, target) = (checked.summary.id.unwrap_or_default(), checked.summary.target);
    let status =
        if outcome == ChangeOutcome::Unconfirmed { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, Json(ChangeResult { outcome, id, target, detail })))
}

/// Has the instance that holds the message apply the change. Failing that, sends it unconfirmed.
fn resolve(
    scope: &Scope,
    request: &ChangeRequest,
    checked: &CheckedRequest,
) -> ApiResult<Resolution> {
    let id = checked.summary.id.clone().unwrap_or_default();
    let find = &PeerFind { id, target: checked.summary.target.clone(), preview_bytes: 0 };
    let started = Instant::now();
    let members = scope.members()?;
    let partitions: Vec<_> = (0..members.owners.len() as i32).collect();
    let topic = &scope.topics.intake;
    let ends = scope.cluster.list_offsets(topic, &partitions, OffsetSpec::Latest, KAFKA_TIMEOUT)?;
    let resolution = loop {
        // "Not pending" would be a lie if the message's request were still unread. So progress is
        // read first, and the search comes after it.
        let has_read_all = has_committed(scope, &partitions, &ends);
        let seems_idle = !has_read_all && started.elapsed() >= LAG_AGE && is_idle(scope, &members);
        let (holders, missing) = search(scope, &members, find, request);
        if !holders.is_empty() {
            match apply(scope, &holders) {
                Ok(Some(resolution)) => return Ok(resolution),
                // It ended, or its partition moved, in the meantime.
                Ok(None) => {}
                Err(why) => break unconfirmed(format!("its holder did not answer ({why})")),
            }
        } else if !missing.is_empty() {
            break unconfirmed(format!("nobody answered for partitions {missing:?}"));
        } else if has_read_all {
            return match request {
                ChangeRequest::Cancel(_) => cancel_anyway(scope, checked, partitions.len()),
                _ => Ok((ChangeOutcome::NotPending, None)),
            };
        } else if seems_idle {
            break (ChangeOutcome::NotPending, None);
        }
        if started.elapsed() >= CONFIRM_TIMEOUT {
            break unconfirmed("the service has not read all earlier requests yet");
        }
        thread::sleep(POLL_PAUSE);
    };
    // The service relays the request to whichever partition holds the message.
    scope.send(&checked.record, checked.partition(partitions.len()))?;
    Ok(resolution)
}

/// The id may be remembered. And a dead letter with it must not be resent as if nobody had
/// cancelled it, so this waits until the service has written the cancel's event.
fn cancel_anyway(
    scope: &Scope,
    checked: &CheckedRequest,
    partitions: usize,
) -> ApiResult<Resolution> {
    let sent = scope.send(&checked.record, checked.partition(partitions))?;
    let deadline = Instant::now() + CONFIRM_TIMEOUT;
    while !has_committed(scope, &[sent.partition], &[sent.offset + 1]) {
        if Instant::now() >= deadline {
            let detail =
                "if the id is remembered, it stays so until the service has read the cancel";
            return Ok((ChangeOutcome::NotPending, Some(detail.to_owned())));
        }
        thread::sleep(POLL_PAUSE);
    }
    Ok((ChangeOutcome::NotPending, None))
}

fn unconfirmed(why: impl Display) -> Resolution {
    (
        ChangeOutcome::Unconfirmed,
        Some(format!("the request is in Kafka and will be applied, but {why}")),
    )
}

fn has_committed(scope: &Scope, partitions: &[i32], ends: &[u64]) -> bool {
    let (cluster, topics) = (scope.cluster, scope.topics);
    let offsets =
        cluster.committed(&topics.group, &topics.intake, partitions, Stability::Any, KAFKA_TIMEOUT);
    offsets.is_ok_and(|offsets| {
        offsets.iter().zip(ends).all(|(it, &end)| it.as_ref().map_or(0, |it| it.offset) >= end)
    })
}

/// The weaker test, for when the group's offsets stay short of the end: a transaction's marker may
/// be the last thing in a partition.
fn is_idle(scope: &Scope, members: &Members) -> bool {
    let reports = scope.query_all(members, &PeerStatus {});
    let mut partitions = reports.iter().flatten().flat_map(|report| &report.status.partitions);
    partitions.all(|partition| partition.lag == 0 && partition.state != PartitionState::Restoring)
}

/// An instance that holds the message, and the call that has it apply the change.
type Holder<'a> = (&'a Owner, PeerApply);

/// Who holds the message, and the partitions that nobody answered for.
fn search<'a>(
    scope: &Scope,
    members: &'a Members,
    find: &PeerFind,
    request: &ChangeRequest,
) -> (Vec<Holder<'a>>, Vec<i32>) {
    let (mut holders, mut answered) = (Vec::new(), BTreeSet::new());
    for (owner, response) in members.instances.iter().zip(scope.query_all(members, find)) {
        let Ok(part) = response else { continue };
        answered.extend(part.partitions);
        for (_, message) in part.value {
            let (target, is_series) = (message.target, message.series.is_some());
            holders.push((owner, PeerApply { request: request.clone(), target, is_series }));
        }
    }
    (holders, members.coverage(&answered).missing_partitions)
}

/// Until a replacement has been relayed there are two holders. The most definite outcome counts.
fn apply(scope: &Scope, holders: &[Holder]) -> Result<Option<Resolution>, String> {
    let mut resolutions = Vec::new();
    for (owner, call) in holders {
        resolutions.extend(scope.query(owner, call)?);
    }
    Ok(resolutions.into_iter().min_by_key(|(outcome, _)| *outcome))
}

/// Run by the instance that holds the message: watch it, send the request to its partition, and
/// report what happens to it.
#[derive(Serialize, Deserialize)]
pub(super) struct PeerApply {
    #[serde(rename = "wish")]
    request: ChangeRequest,
    target: String,
    is_series: bool,
}

impl PeerQuery for PeerApply {
    const PATH: &'static str = "/peer/v1/apply";
    const TIMEOUT: Duration = Duration::from_secs(15);
    const ROLE: Role = Role::Write;
    /// `None` if it is not here any more, in which case nothing was sent.
    type Response = Option<Resolution>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        let checked = self.request.check(&scope.intake.rules).map_err(ApiError::invalid)?;
        let id = checked.summary.id.unwrap_or_default();
        let watch = || pollster::block_on(scope.local.watch(&self.target, id.as_bytes()));
        let mut watches = watch()?.value;
        if watches.is_empty() {
            return Ok(None);
        }
        for watch in &watches {
            scope.send(&checked.record, Some(watch.partition))?;
        }
        let deadline = Instant::now() + CONFIRM_TIMEOUT;
        loop {
            let left = || deadline.saturating_duration_since(Instant::now());
            let events: Vec<_> =
                watches.iter().map(|it| it.outcome.recv_timeout(left()).ok()).collect();
            let resolutions =
                events.iter().flatten().filter_map(|&event| self.resolution_of(event));
            if let Some(resolution) = resolutions.min_by_key(|(outcome, _)| *outcome) {
                return Ok(Some(resolution));
            }
            if events.contains(&None) {
                return Ok(Some(unconfirmed("its effect was not seen in time")));
            }
            // Another event came first and left the message pending, so wait for the next.
            watches = watch()?.value;
            if watches.is_empty() {
                return Ok(Some(unconfirmed("the message changed at the same moment")));
            }
        }
    }
}

impl PeerApply {
    fn resolution_of(&self, event: EventKind) -> Option<Resolution> {
        match (event, &self.request) {
            (EventKind::Cancelled, ChangeRequest::Cancel(_)) => {
                Some((ChangeOutcome::Cancelled, None))
            }
            (EventKind::Rescheduled, ChangeRequest::Reschedule(_)) => {
                Some((ChangeOutcome::Rescheduled, None))
            }
            (EventKind::Paused, ChangeRequest::Pause(_)) => Some((ChangeOutcome::Paused, None)),
            (EventKind::Resumed, ChangeRequest::Resume(_)) => Some((ChangeOutcome::Resumed, None)),
            (EventKind::Delivered | EventKind::DeadLettered, _) if self.is_series => None,
            (EventKind::Delivered | EventKind::DeadLettered | EventKind::Cancelled, _) => Some((
                ChangeOutcome::NotPending,
                Some(format!("it was {} just now", event.as_str())),
            )),
            _ => None,
        }
    }
}
