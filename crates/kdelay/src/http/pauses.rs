//! The routes that pause and resume one message, or a whole target.

use axum::Json;
use axum::response::{IntoResponse, Response};
use kdelay_protocol::{Event, EventKind, Rules};
use kdelay_slotlog::Notice;

use super::changes::change;
use super::error::{ApiError, ApiResult};
use super::state::Scope;
use super::wire::{PauseRequest, Paused};
use crate::message::{ChangeRequest, MessageName};

pub(super) fn pause(
    scope: &Scope,
    PauseRequest { id, target }: PauseRequest,
) -> ApiResult<Response> {
    match id {
        Some(id) => {
            Ok(change(scope, ChangeRequest::Pause(MessageName { id, target }))?.into_response())
        }
        None => set_paused(scope, &scope.intake.rules, target, true),
    }
}

pub(super) fn resume(
    scope: &Scope,
    PauseRequest { id, target }: PauseRequest,
) -> ApiResult<Response> {
    match id {
        Some(id) => {
            Ok(change(scope, ChangeRequest::Resume(MessageName { id, target }))?.into_response())
        }
        // The allow-list may have shrunk since the pause.
        None => set_paused(scope, &Rules::default(), target, false),
    }
}

fn set_paused(
    scope: &Scope,
    rules: &Rules,
    target: Option<String>,
    paused: bool,
) -> ApiResult<Response> {
    let target =
        target.ok_or_else(|| ApiError::invalid("give `target`, and `id` for one message"))?;
    rules.check_target(&target).map_err(ApiError::invalid)?;
    scope.announce(&Notice::Pause { target: target.clone(), paused })?;
    let kind = if paused { EventKind::TargetPaused } else { EventKind::TargetResumed };
    scope.audit(Event { target: Some(target.clone()), ..scope.event(kind) });
    Ok(Json(Paused { target, paused }).into_response())
}
