//! Writes what one request does into the pending frame and the batch.
//!
//! Invariant: a request that needs a payload inserts nothing until it has that payload.

use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::{EventKind, Record, UnixMillis};
use kdelay_slotlog::{
    Announcement, Flags, IdOp, Message, Name, Payload, Role, SeriesPlace, Summary, Version,
};

use super::parser::{Action, ParsedRequest};
use crate::batch_builder::{Requester, Subject};
use crate::conditional::{self, NewRequest, summary};
use crate::id_ops::{IdOps, NeedsPayload};
use crate::message::{INTERNAL_TARGET, decode, encode, queued_at, sent_at};
use crate::series;

/// What the other partitions are told of a request, if it is named.
pub(super) fn announcement(ops: &IdOps<'_, '_>, request: &ParsedRequest) -> Option<Announcement> {
    let ((hash, op), serial) = (request.named.clone()?, ops.store.serial_at(request.offset));
    let version = Version { appended: request.timestamp, partition: ops.frame.partition, serial };
    Some(Announcement { hash, op, version })
}

/// The due time and payload for a registration that would otherwise repeat an occurrence.
fn continued_series(ops: &IdOps<'_, '_>, request: &ParsedRequest) -> Option<(UnixMillis, Bytes)> {
    let Action::Insert { due, flags, has_origin: false, .. } = request.action else { return None };
    let name = request.name().filter(|_| flags.has(Flags::SERIES) && due <= ops.out.now.wall)?;
    let current = ops.frame.find(ops.store, name)?;
    // If its payload is not in hand, the request stops for it and comes by again.
    let (new, old) = (decode(&request.payload), ops.payload(current)?);
    let (old, found) = (decode(&old), ops.found(current));
    let cancel =
        ops.frame.cancel_of((ops.store, ops.out.config), (&found.message, &found.target), &old);
    let meta = series::continued(&new, &old).filter(|_| cancel.is_none())?;
    Some((meta.due, encode(&meta, new.request())))
}

pub(super) fn request(
    ops: &mut IdOps<'_, '_>,
    request: &ParsedRequest,
    announcement: Option<&Announcement>,
) -> Result<(), NeedsPayload> {
    let token = request.by.clone().map(Requester::Token);
    ops.out.by = token.or(announcement.map(|it| Requester::Request(it.version)));
    if let Action::Insert { has_options, has_origin, .. } = request.action {
        ops.frame.has_options |= has_options;
        ops.frame.has_origins |= has_origin;
    }
    // Before the request removes what it replaces.
    let name = announcement.filter(|_| request.inserts()).map(|it| Name {
        hash: it.hash,
        scheduled_at: ops.ordering_timestamp(it.hash, request.timestamp),
    });
    match (&request.action, announcement) {
        (Action::Restore { target, role }, Some(it)) => {
            restore(ops, it, (target, *role), decode(&request.payload));
            return Ok(());
        }
        (Action::Peek, Some(it)) => return ops.apply(it, None).map(|_| ops.repeat_pause(it)),
        (
            &Action::Insert { ref target, due, flags, .. },
            Some(it @ Announcement { op: IdOp::Ask(_), .. }),
        ) => {
            let message = Message { serial: it.version.serial, due, target: 0, flags, name };
            let new = NewRequest { message, target, payload: decode(&request.payload) };
            ops.inherited_pause = None;
            return conditional::apply(ops, it, Some(new)).map(drop);
        }
        _ => {}
    }
    let (config, partition) = (ops.out.config, ops.frame.partition);
    // The commonest request need not be decoded.
    let is_new = matches!(request.action, Action::Insert { has_origin: false, .. });
    let plain = is_new && announcement.is_none() && !config.events.cover(false);
    let payload = (!plain).then(|| decode(&request.payload));
    let about = payload.as_ref().map(|payload| Subject::of(config, partition, &payload.meta, ""));
    let continued = continued_series(ops, request);
    let id = about.and_then(|about| about.id);
    let matched = announcement.map_or(Ok(false), |it| ops.apply(it, id))?;

    match (&request.action, payload.as_ref().zip(about)) {
        (&Action::Insert { ref target, due, mut flags, .. }, _) => {
            let (due, mut bytes) = continued.unwrap_or_else(|| (due, request.payload.clone()));
            let inherited = ops.inherited_pause.take().filter(|_| name.is_some());
            if let Some(it) = announcement.filter(|_| flags.has(Flags::PAUSED)) {
                // It was imported so, and every shard must know that ids may be paused.
                ops.inherited_pause = Some((true, it.version));
                ops.repeat_pause(it);
            } else if let Some(pause) = inherited {
                let mut payload = decode(&bytes);
                payload.meta.options_mut().pause = Some(pause);
                (flags, bytes) =
                    (flags.with(Flags::PAUSED, pause.0), encode(&payload.meta, payload.request()));
            }
            let serial = ops.store.serial_at(request.offset);
            let message = Message { serial, due, target: 0, flags, name };
            let message = queued_at(message, due, request.timestamp, ops.out.now);
            ops.frame.insert(sent_at(message, request.timestamp), target, bytes);
            ops.out.batch.counts.scheduled += 1;
            if let Some(about) = about {
                let about = Subject { target: Some(target), due: Some(due), ..about };
                ops.out.report(EventKind::Scheduled, &about, None);
            }
        }
        (Action::Amend { target }, Some((_, about))) if !matched => {
            let about = Subject { target: target.as_deref(), due: None, ..about };
            if let Some(event) = ops.out.report(EventKind::Unmatched, &about, None) {
                event.detail = announcement.map(|it| word_for(&it.op).to_owned());
            }
        }
        (Action::Refuse(refusal), Some((payload, about))) => {
            let (id, target) = (refusal.id.as_deref(), refusal.target.as_deref());
            let about = Subject { id, target, due: refusal.due, ..about };
            ops.out.dead_letter(payload, &about, refusal.reason, &refusal.detail);
            ops.out.spend_intake(refusal.detail.len());
        }
        _ => {}
    }
    Ok(())
}

/// As `delay-op` spells an amendment.
fn word_for(op: &IdOp) -> &'static str {
    match op {
        IdOp::Reschedule(_) => "reschedule",
        IdOp::Pause(true, _) => "pause",
        IdOp::Pause(false, _) => "resume",
        _ => "cancel",
    }
}

/// Inserts an imported occurrence or remembered id, which replaces nothing.
fn restore(
    ops: &mut IdOps<'_, '_>,
    &Announcement { hash, version, .. }: &Announcement,
    (target, role): (&Arc<str>, Role),
    payload: Payload<'_>,
) {
    let (name, mut meta) = (Name { hash, scheduled_at: version.appended }, payload.meta.clone());
    let flags = Flags::SUPERSEDED
        .with(Flags::SERIES, meta.recurrence.is_some())
        .with(Flags::TAGGED, payload.request().tags().next().is_some())
        .with(Flags::PAUSED, meta.is_paused());
    let message =
        Message { serial: version.serial, due: meta.due, target: 0, flags, name: Some(name) };
    (ops.frame.has_options, ops.frame.has_origins) = (true, true);
    match role {
        Role::Remembered(timing) if ops.frame.find(ops.store, hash).is_none() => {
            let series =
                timing.map(|timing| SeriesPlace { timing, anchor: UnixMillis(0), occurrence: 1 });
            let own = Summary { series, ..summary::alone(version, &meta, payload.request()) };
            let (message, meta) =
                conditional::remembered_until(meta.due, (own, target), &message, &meta);
            ops.frame.insert(message, &INTERNAL_TARGET.into(), encode(&meta, Record::default()));
        }
        Role::Superseded(appended) => {
            meta.moved = Some(Version { appended, ..version });
            let name = Some(Name { hash: ops.free_hash(hash, &message), ..name });
            let message =
                queued_at(Message { name, ..message }, meta.due, version.appended, ops.out.now);
            ops.frame.insert(message, target, encode(&meta, payload.request()));
            ops.out.batch.counts.scheduled += 1;
            ops.report(EventKind::Scheduled, target, &meta);
        }
        Role::Remembered(_) | Role::Pending | Role::Resent => {}
    }
}
