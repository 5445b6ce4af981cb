//! Requests whose effect depends on what is pending: `keep`, `keep-due` and `delay-max-wait`.
//!
//! Such a request is inserted where it lands, like any other, and announced with a *summary*. A
//! shard that has the name merges that with its own, and answers if it knew more. The request
//! whose record the summary names *wins*. One that loses is kept for a moment as an internal
//! message: to start again if a cancel turns out to lie between it and the winner, or to pass on
//! the time to a winner that has moved on. A remembered id is an internal message too, and always
//! wins. Nothing is delivered until a [poll](crate::polls) shows that all answers are in.
//!
//! Invariant: a request is given up only for a message that was pending, or an id that was
//! remembered, at its timestamp.

mod member;
mod overdue;
pub(crate) mod summary;
mod superseded;

use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{
    Announcement, Condition, Flags, IdOp, Message, Meta, Name, NameHash, Options, Payload, Summary,
    Version,
};

use self::member::{Member, condition_of, state_of};
use self::overdue::Precedence;
use self::summary::{agree, ends_memory, later, set_time, share_timing};
use crate::clock::Now;
use crate::id_ops::{IdOps, NeedsPayload};
use crate::message::{INTERNAL_TARGET, decode, queued_at, version_of};
use crate::series::is_past_end;

/// How long a request that has lost is kept at least.
pub(crate) const LINGER_MS: u64 = 1_000;

/// The request in hand, if it is the shard's own.
pub(crate) struct NewRequest<'a> {
    pub message: Message,
    pub target: &'a str,
    pub payload: Payload<'a>,
}

/// Applies a request or an announcement to the name's message, loser and remembered id. Returns
/// whether there is a message.
pub(crate) fn apply(
    ops: &mut IdOps<'_, '_>,
    request: &Announcement,
    new: Option<NewRequest<'_>>,
) -> Result<bool, NeedsPayload> {
    let (hash, partition, now) = (request.hash, ops.frame.partition, ops.out.now.wall);
    let heard = if let IdOp::Merge(summary) = &request.op { Some(**summary) } else { None };
    if let Some(summary) = heard.filter(|_| new.is_none()) {
        superseded::hear(ops, hash, &summary)?;
    }
    if request.op == IdOp::ScheduleSeries {
        superseded::hear_of_plain(ops, hash, request.version)?;
    }
    if let IdOp::Floor(floor) = &request.op {
        superseded::raise_floor(ops, hash, **floor)?;
    }
    if let Some(summary) = heard.filter(|it| it.overwrites && it.remembered_until.is_none()) {
        replace_other_kinds(ops, hash, &summary)?;
    }
    let read = |at| Ok((ops.found(at), ops.payload(at).ok_or(NeedsPayload)?));
    let (found, stored): (Vec<_>, Vec<Bytes>) =
        ops.members(hash).map(read).collect::<Result<_, _>>()?;
    let mut members = Vec::new();
    for (found, payload) in found.into_iter().zip(stored.iter().map(|bytes| decode(bytes))) {
        if !ops.remove_if_cancelled(&found, &payload) {
            members.push(Member::stored(partition, found, payload));
        }
    }

    let (mut place, mut is_kept) = (None, false);
    members.retain(|member| {
        let precedence =
            heard.and_then(|it| overdue::let_go(ops, hash, member, (&it, new.is_some())));
        is_kept |= matches!(precedence, Some(Precedence::Kept));
        let Some(Precedence::Superseded(next)) = precedence else { return true };
        place = next;
        false
    });

    let mut answer = None;
    for member in &mut members {
        match (&request.op, &heard) {
            (_, Some(heard)) if ends_memory(&member.condition.own, heard) => {
                member.has_ended = true
            }
            (_, Some(_)) if new.is_some() => {}
            (_, Some(heard)) if let Some(floor) = member.floor_within(heard) => {
                let version = Version { partition, ..request.version };
                // A `keep` has just refused its answer, and needs another.
                let again = Some(member.state).filter(|it| member.wins() && !it.overwrites);
                let said =
                    [Some(IdOp::Floor(floor.into())), again.map(|it| IdOp::Merge(it.into()))];
                let said = said.into_iter().flatten().map(|op| Announcement { hash, op, version });
                ops.frame.announced.extend(said);
                ops.frame.announce_again(member.message.serial);
                member.awaits_answer = true;
            }
            (_, Some(heard)) => {
                let knows_more = member.learn(heard, false, now) && !agree(&member.state, heard);
                // A later winner has announced itself. To answer for it too would breed answers.
                let is_news = member.is_remembered() || !member.state.winner.is_after(heard.winner);
                if knows_more && is_news {
                    answer = Some(member.state);
                }
            }
            (IdOp::Reschedule(due), _) if is_past_end(&member.payload.meta, *due) => {}
            (IdOp::Reschedule(due), _) if member.message.flags.has(Flags::CONDITIONAL) => {
                member.reschedule(request.version, *due);
                // The winner may not have heard yet that it came before this move.
                answer =
                    answer.or((!member.wins() && member.has_changed()).then_some(member.state));
            }
            (IdOp::Reschedule(_) | IdOp::Check, _) => {}
            (IdOp::Floor(floor), _) => member.raise_floor(**floor),
            (IdOp::Withdrawn(winner), _) => member.withdraw(**winner, request.version),
            (IdOp::ScheduleSeries, _) => {
                member.raise_floor(request.version);
                member.pass_over(now);
            }
            _ => member.raise_floor(request.version),
        }
    }
    if let Some((NewRequest { message, target, payload }, own)) = new.zip(heard) {
        let floors = members.iter().filter_map(|member| member.condition.floor);
        let (merged, floor, target) = (None, floors.reduce(later), target.into());
        let own = Summary { overwrites: own.overwrites && !is_kept, ..own };
        let condition = Condition { own, merged, floor, has_checked: false, target };
        let mut member = Member::new(message, payload, condition);
        place.into_iter().for_each(|state| _ = member.learn(&state, false, now));
        members.push(member);
    }
    settle(&mut members, now);

    let winner = members.iter().find(|it| it.wins() && !it.has_ended);
    let news = winner.filter(|it| it.is_fresh).map(|it| it.state);
    for summary in answer.into_iter().chain(news) {
        let version = Version { partition, ..request.version };
        ops.frame.announced.push(Announcement { hash, op: IdOp::Merge(summary.into()), version });
    }
    let has_message = winner.is_some_and(|it| !it.is_remembered());
    let moves = |it: &Member<'_>| matches!(request.op, IdOp::Reschedule(due) if !is_past_end(&it.payload.meta, due));
    let has_moved = has_message && winner.is_some_and(moves);
    if has_moved {
        ops.frame.outcomes.push((hash, EventKind::Rescheduled));
    }
    // A request that has lost carries the winner's pause, and may have just started again.
    if request.op == IdOp::Cancel && members.iter().any(|it| it.payload.meta.is_paused()) {
        ops.inherited_pause = Some((false, request.version));
    }
    write(ops, hash, members, has_message);
    Ok(has_moved)
}

/// A winner with other timing inherits nothing, so it acts as a plain schedule does.
fn replace_other_kinds(
    ops: &mut IdOps<'_, '_>,
    hash: NameHash,
    winner: &Summary,
) -> Result<(), NeedsPayload> {
    let mut others = Vec::new();
    for at in ops.occurrences(hash).chain(ops.members(hash)) {
        let (found, bytes) = (ops.found(at), ops.payload(at).ok_or(NeedsPayload)?);
        let version = version_of(ops.frame.partition, &found.message);
        let own = condition_of(version, &decode(&bytes), &found.target).own;
        let is_other = own.remembered_until.is_none() && !share_timing(&own, winner);
        others.extend((is_other && winner.winner.is_after(version)).then_some(at));
    }
    let op = if winner.series.is_some() { IdOp::ScheduleSeries } else { IdOp::Schedule };
    let plain = Announcement { hash, op, version: winner.winner };
    ops.change_all(&plain, None, others.into_iter()).map(drop)
}

/// Has a shard's own members learn from one another. That leaves one winner and one loser at most.
fn settle(members: &mut [Member<'_>], now: UnixMillis) {
    members.sort_by_key(|member| member.version.serial);
    let pairs = (0..members.len()).flat_map(|newer| (0..newer).map(move |older| [older, newer]));
    for [older, newer] in pairs.clone().chain(pairs) {
        for (learner, teacher) in [(older, newer), (newer, older)] {
            let (state, is_loser) = (members[teacher].state, !members[teacher].wins());
            if !members[teacher].has_ended {
                members[learner].learn(&state, is_loser, now);
            }
        }
    }
    let (mut has_winner, mut has_loser) = (false, false);
    for member in members.iter_mut().rev().filter(|it| !it.has_ended) {
        member.has_ended = match member.wins() || member.is_remembered() {
            true => std::mem::replace(&mut has_winner, true),
            // A winner in this shard knows all that those before it did.
            false => has_winner || std::mem::replace(&mut has_loser, true),
        };
    }
}

/// Reports and stores what has become of the members.
fn write(ops: &mut IdOps<'_, '_>, hash: NameHash, members: Vec<Member<'_>>, has_message: bool) {
    let pauses = members.iter().filter_map(|it| it.payload.meta.pause()).chain(ops.inherited_pause);
    let pause = pauses.reduce(|one, other| if other.1.is_after(one.1) { other } else { one });
    // A pause follows the name to the shard that has the winner now.
    let has_left = !has_message && members.iter().any(|it| it.was_pending());
    ops.inherited_pause =
        if has_left { pause } else { ops.inherited_pause.filter(|_| !has_message) };

    let mut inserts = Vec::new();
    for member in members.iter().filter(|it| it.has_changed() || it.has_ended) {
        let (message, meta) = rewritten(member, pause, ops.out.now);
        report(ops, hash, member, &meta);
        match &member.found {
            Some(found) if member.has_ended || !member.wins() => {
                ops.frame.remove_named(found.at, &found.message);
            }
            Some(found) => ops.remove_to_replace(found, &message),
            None => {}
        }
        inserts.extend((!member.has_ended).then_some((member, message, meta)));
    }
    for (member, mut message, meta) in inserts {
        let (hash, target) = match member.wins() {
            true => (hash, member.condition.target.as_str()),
            false => (ops.free_hash(hash, &message), INTERNAL_TARGET),
        };
        message.name = message.name.map(|name| Name { hash, ..name });
        if member.is_fresh && member.found.is_some() {
            ops.frame.announce_again(message.serial);
        }
        if message.due.0 <= ops.out.now.wall.0 + ops.store.tuning.read_ahead_ms {
            ops.frame.wants_poll = ops.frame.wants_poll.max(Some(message.serial));
        }
        let (target, request) = (Arc::from(target), member.payload.request());
        let bytes = ops.frame.insert_changed(ops.store, (message, &target), (meta, request));
        ops.frame.has_options = true;
        ops.out.spend_intake(if member.found.is_some() { bytes } else { 0 });
    }
}

/// What to store for a member, but for the hash of its name.
fn rewritten<'a>(
    member: &Member<'a>,
    pause: Option<(bool, Version)>,
    now: Now,
) -> (Message, Meta<'a>) {
    let (Member { message, state, .. }, mut meta) = (member, member.payload.meta.clone());
    let mut condition = Condition { merged: Some(*state), ..member.condition.clone() };
    condition.merged.take_if(|merged| *merged == condition.own);
    condition.has_checked &= !member.is_fresh;
    (meta.options_mut().condition, meta.options_mut().pause) = (Some(condition), pause);

    let kept = [Flags::SERIES, Flags::TAGGED].into_iter();
    let flags = kept.fold(Flags::CONDITIONAL, |all, it| all.with(it, message.flags.has(it)));
    if !member.wins() || member.has_ended {
        let flags = flags.with(Flags::INTERNAL, true).with(Flags::SUPERSEDED, true);
        return (Message { flags, due: UnixMillis(now.wall.0 + LINGER_MS), ..*message }, meta);
    }
    set_time(&mut meta, state);
    meta.moved = state.moved.map(|moved| moved.by).or(meta.moved.filter(|_| !member.is_fresh));
    let flags = flags.with(Flags::PAUSED, meta.is_paused());
    let was_paused = message.flags.has(Flags::PAUSED);
    if member.was_pending() && meta.due == member.payload.meta.due && meta.is_paused() == was_paused
    {
        return (Message { flags: message.flags.with(Flags::CONDITIONAL, true), ..*message }, meta);
    }
    (queued_at(Message { flags, ..*message }, meta.due, meta.timestamp, now), meta)
}

fn report(ops: &mut IdOps<'_, '_>, hash: NameHash, member: &Member<'_>, meta: &Meta<'_>) {
    let is_pending = member.wins() && !member.has_ended;
    let is_dropped =
        member.version.is_after(member.state.winner) || member.state.remembered_until.is_some();
    let counts = &mut ops.out.batch.counts;
    let (event, count) = match (member.was_pending(), is_pending) {
        (true, true) if meta.due == member.payload.meta.due => return,
        (true, true) => (EventKind::Rescheduled, &mut counts.rescheduled),
        (false, true) => (EventKind::Scheduled, &mut counts.scheduled),
        (false, false) if member.found.is_some() => return,
        (true, false) if !is_dropped => (EventKind::Replaced, &mut counts.replaced),
        (_, false) => (EventKind::Dropped, &mut counts.dropped),
    };
    *count += 1;
    ops.frame
        .outcomes
        .extend((member.was_pending() && !is_pending).then_some((hash, EventKind::Replaced)));
    ops.report(event, &member.condition.target, meta);
}

/// What stays of a message that has ended and asks to be remembered.
pub(crate) fn remembered<'a>(
    (partition, target): (i32, &str),
    message: &Message,
    payload: &Payload<'a>,
    now: Now,
) -> Option<(Message, Meta<'a>)> {
    let span = payload.meta.options.as_ref()?.remember_ms?;
    let until = UnixMillis(now.wall.0.saturating_add(span)).min(UnixMillis::MAX_DUE);
    let condition = condition_of(version_of(partition, message), payload, target);
    let state = state_of(&condition, message, payload);
    Some(remembered_until(until, (state, target), message, &payload.meta))
}

/// A remembered id, for a message that ended in this state.
pub(crate) fn remembered_until<'a>(
    until: UnixMillis,
    (state, target): (Summary, &str),
    message: &Message,
    &Meta { offset, timestamp, dialect, id, .. }: &Meta<'a>,
) -> (Message, Meta<'a>) {
    let (own, target) = (Summary { remembered_until: Some(until), ..state }, target.to_owned());
    let condition = Some(Condition { own, merged: None, floor: None, has_checked: false, target });
    let options = Some(Options { condition, ..Options::default() }.into());
    let meta = Meta { offset, timestamp, due: until, dialect, id, options, ..Meta::default() };
    // The cancel barrier vouches only for requests that are a second older than the due time.
    let due = UnixMillis(until.0 + LINGER_MS);
    (Message { due, flags: Flags::INTERNAL, ..*message }, meta)
}
