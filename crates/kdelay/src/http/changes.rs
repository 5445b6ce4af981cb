//! The routes that change something: schedule, cancel, reschedule, pause and resume.
//!
//! Invariant: every change is a record in Kafka, and an outcome is claimed only once it has been
//! seen to commit.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use kdelay_kafka::client::Stability;
use kdelay_kafka::{Owner, PartitionState};
use kdelay_protocol::{EventKind, Rules};
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::peers::{Members, Question};
use super::pending::Find;
use super::routes::WithStatus;
use super::stats::Status;
use super::wire::{Change, Move, Name, Outcome, Paused, Scheduled, TargetName};
use super::{KAFKA_TIMEOUT, Scope};
use crate::message::{Checked, Draft, NewMessage, Text};

/// How long a change waits to see its effect, or for the service to read a backlog.
const PATIENCE: Duration = Duration::from_secs(5);
/// A lag of zero is believed only after this long, since it is measured once a second.
const LAG_AGE: Duration = Duration::from_millis(1500);
const POLL_PAUSE: Duration = Duration::from_millis(25);

type Reply<T> = Result<WithStatus<T>, ApiError>;

pub(super) fn schedule(scope: &Scope, message: NewMessage) -> Reply<Scheduled> {
    let rules = &scope.intake.rules;
    let checked =
        message.draft().and_then(|draft| draft.check(rules)).map_err(ApiError::invalid)?;
    let partition = checked.partition(scope.members()?.owners.len());
    let appended = scope.send(&checked.draft, partition)?;
    Ok(WithStatus(StatusCode::CREATED, checked.sent(rules, &scope.intake.topic, appended)))
}

pub(super) fn pause(scope: &Scope, name: TargetName) -> Reply<Paused> {
    scope.intake.rules.check_target(&name.target).map_err(ApiError::invalid)?;
    set_paused(scope, name.target, true)
}

pub(super) fn resume(scope: &Scope, name: TargetName) -> Reply<Paused> {
    // The allow-list may have shrunk since the pause.
    Rules::default().check_target(&name.target).map_err(ApiError::invalid)?;
    set_paused(scope, name.target, false)
}

fn set_paused(scope: &Scope, target: String, paused: bool) -> Reply<Paused> {
    let notice = kdelay_kafka::pause_notice(&target, paused);
    let record = kdelay_protocol::Record { value: Some(&notice), ..Default::default() };
    scope.node.sender()?.send(&scope.intake.topics.ids, Some(0), record, KAFKA_TIMEOUT)?;
    tracing::info!(intake = scope.intake.topic, topic = target, paused, "a target's pause changed");
    Ok(WithStatus(StatusCode::OK, Paused { target, paused }))
}

pub(super) fn cancel(scope: &Scope, name: Name) -> Reply<Change> {
    change(scope, Wish::Cancel(name))
}

pub(super) fn reschedule(scope: &Scope, request: Move) -> Reply<Change> {
    change(scope, Wish::Reschedule(request))
}

pub(super) fn deliver_now(scope: &Scope, Name { id, target }: Name) -> Reply<Change> {
    let delay = Some(Text("0s".to_owned()));
    change(scope, Wish::Reschedule(Move { id, target, delay, until: None, zone: None }))
}

#[derive(Clone, Serialize, Deserialize)]
enum Wish {
    Cancel(Name),
    Reschedule(Move),
}

impl Wish {
    fn check(&self, scope: &Scope) -> Result<Checked, ApiError> {
        let draft = match self.clone() {
            Self::Cancel(Name { id, target }) => Ok(Draft::cancel(id, target)),
            Self::Reschedule(request) => Draft::reschedule(request),
        };
        draft.and_then(|draft| draft.check(&scope.intake.rules)).map_err(ApiError::invalid)
    }
}

/// An outcome, and the reason for one that is not the one wished for.
type Verdict = (Outcome, Option<String>);

fn change(scope: &Scope, wish: Wish) -> Reply<Change> {
    let checked = wish.check(scope)?;
    let (id, target) =
        (checked.meaning.id.clone().unwrap_or_default(), checked.meaning.target.clone());
    let find = Find { id: id.clone(), target: target.clone(), preview_bytes: 0 };
    let (outcome, detail) = settle(scope, &wish, &checked, &find)?;
    let status =
        if outcome == Outcome::Unconfirmed { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(WithStatus(status, Change { outcome, id, target, detail }))
}

fn settle(scope: &Scope, wish: &Wish, checked: &Checked, find: &Find) -> Result<Verdict, ApiError> {
    let started = Instant::now();
    let members = scope.members()?;
    let partitions: Vec<_> = (0..members.owners.len() as i32).collect();
    let ends = scope.handle.cluster().ends(&scope.intake.topic, &partitions, KAFKA_TIMEOUT)?;
    let verdict = loop {
        // "Not pending" would be a lie if the message's request were still unread. So progress is
        // sampled first, and the search comes after it.
        let has_read_all = has_committed(scope, &partitions, &ends);
        let seems_idle = !has_read_all && started.elapsed() >= LAG_AGE && is_idle(scope, &members);
        let (holders, missing) = search(scope, &members, find);
        if !holders.is_empty() {
            match apply(scope, &holders, wish) {
                Ok(Some(verdict)) => return Ok(verdict),
                // It ended, or its partition moved, in the meantime.
                Ok(None) => {}
                Err(why) => break unconfirmed(format!("its holder did not answer ({why})")),
            }
        } else if !missing.is_empty() {
            break unconfirmed(format!("nobody answered for partitions {missing:?}"));
        } else if has_read_all {
            return Ok((Outcome::NotPending, None));
        } else if seems_idle {
            break (Outcome::NotPending, None);
        }
        if started.elapsed() >= PATIENCE {
            break unconfirmed("the service has not read all earlier requests yet");
        }
        thread::sleep(POLL_PAUSE);
    };
    // Wherever the message may be, the relay takes this to it.
    scope.send(&checked.draft, checked.partition(partitions.len()))?;
    Ok(verdict)
}

fn unconfirmed(why: impl Display) -> Verdict {
    (Outcome::Unconfirmed, Some(format!("the request is in Kafka and will be applied, but {why}")))
}

fn has_committed(scope: &Scope, partitions: &[i32], ends: &[u64]) -> bool {
    let (cluster, topics) = (scope.handle.cluster(), &scope.intake.topics);
    let offsets =
        cluster.committed(&topics.group, &topics.intake, partitions, Stability::Any, KAFKA_TIMEOUT);
    offsets.is_ok_and(|offsets| {
        offsets.iter().zip(ends).all(|(it, &end)| it.as_ref().map_or(0, |it| it.offset) >= end)
    })
}

/// The weaker test, for when the group's offsets stay short of the end: the embedded broker drops
/// them, and a transaction's marker may be the last thing in a partition.
fn is_idle(scope: &Scope, members: &Members) -> bool {
    let reports = scope.ask_all(members, &Status {});
    let mut partitions = reports.iter().flatten().flat_map(|report| &report.status.partitions);
    partitions.all(|partition| partition.lag == 0 && partition.state != PartitionState::Restoring)
}

/// Who holds the message, and the partitions that nobody answered for.
fn search<'a>(scope: &Scope, members: &'a Members, find: &Find) -> (Vec<Holder<'a>>, Vec<i32>) {
    let (mut holders, mut answered) = (Vec::new(), BTreeSet::new());
    for (owner, reply) in members.instances.iter().zip(scope.ask_all(members, find)) {
        let Ok(part) = reply else { continue };
        answered.extend(part.partitions);
        holders.extend(part.value.into_iter().map(|(_, message)| Holder {
            owner,
            target: message.target,
            is_series: message.series.is_some(),
        }));
    }
    (holders, members.coverage(&answered).missing_partitions)
}

struct Holder<'a> {
    owner: &'a Owner,
    target: String,
    is_series: bool,
}

/// Until a replacement has been relayed there are two holders. The best news counts.
fn apply(scope: &Scope, holders: &[Holder], wish: &Wish) -> Result<Option<Verdict>, String> {
    let mut verdicts = Vec::new();
    for Holder { owner, target, is_series } in holders {
        let apply = Apply { wish: wish.clone(), target: target.clone(), is_series: *is_series };
        verdicts.extend(scope.ask(owner, &apply)?);
    }
    Ok(verdicts.into_iter().min_by_key(|(outcome, _)| *outcome))
}

/// Run by the instance that holds the message: watch it, send the request to its partition, and
/// report what happens to it.
#[derive(Serialize, Deserialize)]
pub(super) struct Apply {
    wish: Wish,
    target: String,
    is_series: bool,
}

impl Question for Apply {
    const PATH: &'static str = "/peer/v1/apply";
    const TIMEOUT: Duration = Duration::from_secs(15);
    /// `None` if it is not here any more, in which case nothing was sent.
    type Reply = Option<Verdict>;

    fn answer(&self, scope: &Scope) -> Result<Self::Reply, ApiError> {
        let checked = self.wish.check(scope)?;
        let id = checked.meaning.id.unwrap_or_default();
        let local = scope.local()?;
        let watch = || pollster::block_on(local.watch(&self.target, id.as_bytes()));
        let mut watches = watch()?.value;
        if watches.is_empty() {
            return Ok(None);
        }
        for watch in &watches {
            scope.send(&checked.draft, Some(watch.partition))?;
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            let left = || deadline.saturating_duration_since(Instant::now());
            let events: Vec<_> =
                watches.iter().map(|it| it.outcome.recv_timeout(left()).ok()).collect();
            let verdicts = events.iter().flatten().filter_map(|&event| self.judge(event));
            if let Some(verdict) = verdicts.min_by_key(|(outcome, _)| *outcome) {
                return Ok(Some(verdict));
            }
            if events.contains(&None) {
                return Ok(Some(unconfirmed("its effect was not seen in time")));
            }
            // Something else happened first, and the message lived on. Ours is still to come.
            watches = watch()?.value;
            if watches.is_empty() {
                return Ok(Some(unconfirmed("the message changed at the same moment")));
            }
        }
    }
}

impl Apply {
    fn judge(&self, event: EventKind) -> Option<Verdict> {
        match (event, &self.wish) {
            (EventKind::Cancelled, Wish::Cancel(_)) => Some((Outcome::Cancelled, None)),
            (EventKind::Rescheduled, Wish::Reschedule(_)) => Some((Outcome::Rescheduled, None)),
            (EventKind::Delivered | EventKind::DeadLettered, _) if self.is_series => None,
            (EventKind::Delivered | EventKind::DeadLettered | EventKind::Cancelled, _) => {
                Some((Outcome::NotPending, Some(format!("it was {} just now", event.as_str()))))
            }
            _ => None,
        }
    }
}
