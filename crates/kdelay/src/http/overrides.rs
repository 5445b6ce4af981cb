//! The routes that set a target's rate limit, and redirect its deliveries.

use std::thread;
use std::time::Instant;

use axum::Json;
use kdelay_node::TargetStatus;
use kdelay_protocol::{Event, EventKind, Rules, tidy};
use kdelay_slotlog::{MAX_OVERRIDES, Notice, Rate};

use super::changes::{CONFIRM_TIMEOUT, POLL_PAUSE};
use super::error::{ApiError, ApiResult};
use super::state::{KAFKA_TIMEOUT, Scope};
use super::stats;
use super::wire::{Limit, Limited, Redirect};

pub(super) fn limit(scope: &Scope, Limit { target, rate }: Limit) -> ApiResult<Json<Limited>> {
    let target = checked(scope, &target, rate.is_some())?;
    let invalid = || {
        ApiError::invalid("give `rate` as a number above 0, or null; to stop a target, pause it")
    };
    let checked_rate = rate.map(|rate| Rate::new(rate).ok_or_else(invalid)).transpose()?;
    let notice = Notice::Limit { target: target.clone(), rate: checked_rate };
    let detail = rate.map_or_else(|| "off".to_owned(), |rate| rate.to_string());
    let is_set = |it: &TargetStatus| it.rate_limit.filter(|_| it.is_limit_set) == rate;
    set(scope, &target, &notice, (EventKind::TargetLimited, detail), is_set)?;
    let configured = scope.app.settings.rate_limits.get(&target).copied();
    Ok(Json(Limited { target, rate, configured }))
}

pub(super) fn redirect(
    scope: &Scope,
    Redirect { target, to }: Redirect,
) -> ApiResult<Json<Redirect>> {
    let (target, to) =
        (checked(scope, &target, false)?, to.map(|to| checked(scope, &to, true)).transpose()?);
    if let Some(to) = &to {
        check_destination(scope, &target, to)?;
    }
    let notice = Notice::Redirect { target: target.clone(), to: to.as_deref().map(Into::into) };
    let detail = to.clone().unwrap_or_else(|| "off".to_owned());
    set(scope, &target, &notice, (EventKind::TargetRedirected, detail), |it| it.redirect == to)?;
    Ok(Json(Redirect { target, to }))
}

/// The allow-list may have shrunk since a target's messages were taken in.
fn checked(scope: &Scope, topic: &str, must_be_allowed: bool) -> ApiResult<String> {
    let (topic, any) = (tidy(topic), Rules::default());
    let rules = if must_be_allowed { &scope.intake.rules } else { &any };
    rules.check_target(topic).map_err(ApiError::invalid)?;
    Ok(topic.to_owned())
}

/// A mistyped name would turn all that falls due into dead letters.
fn check_destination(scope: &Scope, target: &str, to: &str) -> ApiResult<()> {
    if to == target {
        return Err(ApiError::invalid(
            "a target cannot be redirected to itself; to end a redirect, turn it off",
        ));
    }
    let is_chained = |it: &&TargetStatus| {
        it.redirect.as_ref().is_some_and(|next| it.target == to || next == target)
    };
    if let Some(TargetStatus { target, redirect: Some(next), .. }) =
        stats::targets(scope)?.iter().find(is_chained)
    {
        return Err(ApiError::invalid(format!(
            "{target} is redirected to {next}, and redirects are not followed twice; change that one first"
        )));
    }
    let found = scope.cluster.describe_topics(&[to], KAFKA_TIMEOUT)?.remove(0);
    match found.map(|info| info.may_write) {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err(ApiError::invalid(format!("kdelay may not write to {to}; allow that first")))
        }
        Err(error) => Err(ApiError::invalid(format!(
            "{to} cannot be used ({error}); create it, or check the name"
        ))),
    }
}

/// Writes the notice, and waits a while until it `is_set`.
fn set(
    scope: &Scope,
    target: &str,
    notice: &Notice,
    (kind, detail): (EventKind, String),
    is_set: impl Fn(&TargetStatus) -> bool,
) -> ApiResult<()> {
    scope.require_upgraded(&scope.members()?, "change")?;
    let is_other =
        |it: &&TargetStatus| it.target != target && (it.is_limit_set || it.redirect.is_some());
    if stats::targets(scope)?.iter().filter(is_other).count() >= MAX_OVERRIDES {
        return Err(ApiError::invalid(format!(
            "{MAX_OVERRIDES} targets have a limit or a redirect already; turn one off, or move limits to [rate-limits]"
        )));
    }
    scope.announce(notice)?;
    scope.audit(Event {
        target: Some(target.to_owned()),
        detail: Some(detail),
        ..scope.event(kind)
    });
    // So that the caller's next call sees it.
    let (deadline, unset) = (Instant::now() + CONFIRM_TIMEOUT, TargetStatus::default());
    let shows = |all: Vec<TargetStatus>| {
        is_set(all.iter().find(|it| it.target == target).unwrap_or(&unset))
    };
    while Instant::now() < deadline && stats::targets(scope).is_ok_and(|all| !shows(all)) {
        thread::sleep(POLL_PAUSE);
    }
    Ok(())
}
