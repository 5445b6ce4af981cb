//! Stores, reports and announces what has become of a name's members.

use std::sync::Arc;

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{Announcement, Condition, Flags, IdOp, Message, Meta, Name, Stage, Version};

use super::LINGER_MS;
use super::family::Family;
use super::member::{Member, State};
use super::summary::{due, set_time};
use crate::clock::Now;
use crate::id_ops::IdOps;
use crate::message::{INTERNAL_TARGET, queued_at};

/// How far back in a frame an announcement's twin is looked for.
const MOST_COMPARED: usize = 64;

/// `request` is what has caused the changes.
pub(super) fn write(ops: &mut IdOps<'_, '_>, request: &Announcement, family: Family<'_>) {
    let (hash, members) = (request.hash, &family.members);
    announce(ops, request, &family);

    let pauses = members.iter().filter_map(|it| it.payload.meta.pause()).chain(ops.inherited_pause);
    let pause = pauses.reduce(|one, other| if other.1.is_after(one.1) { other } else { one });
    // A pause follows the name to the shard that has the winner now.
    let has_message = members.iter().any(|it| it.is_pending() && it.is_current());
    let has_left = !has_message && members.iter().any(|it| it.was_pending() && !it.is_pending());
    ops.inherited_pause =
        if has_left { pause } else { ops.inherited_pause.filter(|_| !has_message) };

    let mut inserts = Vec::new();
    for member in members.iter().filter(|it| it.has_changed()) {
        let (message, meta) = rewritten(member, pause, ops.out.now);
        report(ops, member, &meta);
        match &member.found {
            Some(found) if member.is_pending() => ops.remove_to_replace(found, &message),
            Some(found) => ops.frame.remove_named(found.at, &found.message),
            None => {}
        }
        inserts.extend(member.end.is_none().then_some((member, message, meta)));
    }
    for (member, mut message, meta) in inserts {
        let hash = if member.is_current() { hash } else { ops.free_hash(hash, &message) };
        message.name = message.name.map(|name| Name { hash, ..name });
        let target = if member.is_pending() { &member.target } else { INTERNAL_TARGET };
        let (target, request) = (Arc::from(target), member.payload.request());
        let bytes = ops.frame.insert_changed(ops.store, (message, &target), (meta, request));
        ops.frame.has_options = true;
        ops.out.spend_intake(if member.found.is_some() { bytes } else { 0 });
    }
}

fn announce(ops: &mut IdOps<'_, '_>, request: &Announcement, family: &Family<'_>) {
    let asks = family.members.iter().filter(|it| it.asks.is_some() && it.is_scheduled());
    let asks = asks.map(|member| IdOp::Ask(member.ask().into()));
    let compared =
        if family.members.iter().any(|it| it.found.is_none()) { 0 } else { MOST_COMPARED };
    for op in family.announced.iter().cloned().chain(asks) {
        let about = if let IdOp::Withdrawn(run) = &op { run.first } else { request.version };
        let version = Version { partition: ops.frame.partition, ..about };
        // A backlog gives many reasons to say the same.
        let mut recent = ops.frame.announced.iter().rev().take(compared);
        if recent.find(|it| it.hash == request.hash).is_none_or(|last| last.op != op) {
            ops.frame.announced.push(Announcement { hash: request.hash, op, version });
        }
    }
    let soon = UnixMillis(ops.out.now.wall.0 + ops.store.tuning.read_ahead_ms);
    for member in family.members.iter().filter(|it| it.end.is_none()) {
        let polls_again = member.polls_again || (member.asks.is_some() && member.is_scheduled());
        let is_near = member.is_pending() && due(&member.state.run) <= soon;
        // No poll has spoken for the request in hand.
        if polls_again && (member.found.is_some() || is_near) {
            ops.frame.announce_again(member.message.serial);
            ops.frame.wants_poll |= is_near;
        }
    }
}

/// What to store for a member, but for the hash of its name.
fn rewritten<'a>(
    member: &Member<'a>,
    pause: Option<(bool, Version)>,
    now: Now,
) -> (Message, Meta<'a>) {
    let (State { run, standing, until }, message) = (member.state, member.message);
    let (mut meta, own, target) = (member.payload.meta.clone(), member.own, member.target.clone());
    let condition =
        Condition { own, merged: Some(run).filter(|run| *run != own), standing, target };
    meta.options_mut().condition = Some(condition);
    meta.options_mut().pause = pause.filter(|_| !member.is_remembered());
    meta.moved = until.or(run.moved.map(|moved| moved.by));

    let kept = [Flags::SERIES, Flags::TAGGED].into_iter();
    let flags = kept.fold(Flags::CONDITIONAL, |all, it| all.with(it, message.flags.has(it)));
    let flags = flags.with(Flags::SUPERSEDED, !member.is_current());
    if member.is_scheduled() {
        set_time(&mut meta, &run);
    }
    if !member.is_pending() {
        let (flags, due) = (flags.with(Flags::INTERNAL, true), now.wall.0 + LINGER_MS);
        return (Message { flags, due: UnixMillis(due), ..message }, meta);
    }
    let flags = flags.with(Flags::PAUSED, meta.is_paused());
    let was_paused = message.flags.has(Flags::PAUSED);
    if member.was_pending() && meta.due == member.payload.meta.due && meta.is_paused() == was_paused
    {
        let late = [Flags::INEXACT, Flags::BACKLOGGED].into_iter();
        let flags = late.fold(flags, |all, it| all.with(it, message.flags.has(it)));
        return (Message { flags, ..message }, meta);
    }
    (queued_at(Message { flags, ..message }, meta.due, meta.timestamp, now), meta)
}

fn report(ops: &mut IdOps<'_, '_>, member: &Member<'_>, meta: &Meta<'_>) {
    let was_scheduled = member.was_pending() || member.before.standing.stage == Stage::Waits;
    let event = match (was_scheduled, member.is_scheduled()) {
        (true, true) if meta.due == member.payload.meta.due => return,
        (true, true) => EventKind::Rescheduled,
        (false, true) => EventKind::Scheduled,
        (false, false) if member.found.is_some() => return,
        (_, false) if member.is(Stage::Lent) => EventKind::Replaced,
        (_, false) => member.end.unwrap_or(EventKind::Dropped),
    };
    let counts = &mut ops.out.batch.counts;
    *match event {
        EventKind::Rescheduled => &mut counts.rescheduled,
        EventKind::Scheduled => &mut counts.scheduled,
        EventKind::Replaced => &mut counts.replaced,
        _ => &mut counts.dropped,
    } += 1;
    if member.was_pending() && !member.is_pending() {
        ops.frame.outcomes.extend(member.message.name.map(|name| (name.hash, EventKind::Replaced)));
    }
    ops.report(event, &member.target, meta);
}
