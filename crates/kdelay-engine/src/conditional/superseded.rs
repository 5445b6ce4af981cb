//! Keeps a message from firing twice when it has been superseded in two shards, each of which had
//! yet to hear of the other's request.
//!
//! Invariant: the older of two series gives way only if their times are the same. A newer one with
//! other times cannot have known that it was due, and may have been replaced outright.

use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{Announcement, Flags, IdOp, Message, Meta, NameHash, Summary, Version};

use super::member::Member;
use super::summary::{due, merge, set_time, share_times, share_timing};
use crate::id_ops::{Found, IdOps, NeedsPayload};
use crate::message::{decode, queued_at};
use crate::series;

pub(super) fn hear(
    ops: &mut IdOps<'_, '_>,
    hash: NameHash,
    heard: &Summary,
) -> Result<(), NeedsPayload> {
    let partition = ops.frame.partition;
    for at in Vec::from_iter(ops.occurrences(hash)) {
        let (found, bytes) = (ops.found(at), ops.payload(at).ok_or(NeedsPayload)?);
        let payload = decode(&bytes);
        let Some(replaced_by) = payload.meta.moved.filter(|by| by.is_after(heard.first)) else {
            continue;
        };
        if ops.remove_if_cancelled(&found, &payload) {
            continue;
        }
        let mut member = Member::stored(partition, ops.found(at), payload);
        // A plain one-shot has no summary of its own, and its successor is stored where a move would be.
        member.state.moved.take_if(|it| it.by == replaced_by && member.state.series.is_none());
        if !heard.winner.is_after(member.version) {
            let is_conditional = found.message.flags.has(Flags::CONDITIONAL);
            if is_conditional
                && member.learn(heard, false, ops.out.now.wall)
                && member.has_changed()
            {
                give_way(ops, &found, member, replaced_by);
            }
        } else if is_in_time(heard, &member.state) || member.lies_within(heard) {
            let (answer, meta) = (merge(member.state, *heard), &member.payload.meta);
            let answer =
                Announcement { hash, op: IdOp::Merge(answer.into()), version: member.version };
            ops.frame.announced.push(answer);
            ops.frame.remove_named(at, &found.message);
            ops.out.batch.counts.replaced += 1;
            ops.report(EventKind::Replaced, &found.target, meta);
        } else if is_rival(heard, &member.state) {
            // One that depends on history goes on from where this one stops.
            if heard.winner.appended < replaced_by.appended
                && series::wants_all(&member.payload.meta)
                && !member.depends_on_history()
            {
                let name = found.message.name.expect("it was found by name");
                ops.supersede(&found, &member.payload, name.hash, heard.winner);
            }
        } else if heard.remembered_until.is_none()
            && (!heard.overwrites || (heard.series.is_some() && share_timing(heard, &member.state)))
        {
            // To the newer one it is as good as remembered, until the request that ends both. That
            // one may be conditional itself, and must not be dropped.
            let remembered_until = Some(UnixMillis(replaced_by.appended.0.saturating_sub(1)));
            // What it inherited from may lie beyond a plain registration that only the other knows.
            let (first, last) = (member.version, heard.last);
            let answer = Summary { first, last, remembered_until, ..member.state };
            let op = IdOp::Merge(answer.into());
            ops.frame.announced.push(Announcement { hash, op, version: member.version });
        }
    }
    Ok(())
}

/// An occurrence that was overdue when its request took it over is still that of the earlier
/// registration. A plain one between the two fires by itself all that falls due after it.
pub(super) fn hear_of_plain(
    ops: &mut IdOps<'_, '_>,
    hash: NameHash,
    plain: Version,
) -> Result<(), NeedsPayload> {
    for at in Vec::from_iter(ops.occurrences(hash)) {
        let (found, bytes) = (ops.found(at), ops.payload(at).ok_or(NeedsPayload)?);
        let member = Member::stored(ops.frame.partition, ops.found(at), decode(&bytes));
        let (version, meta) = (member.version, &member.payload.meta);
        let is_between = plain.is_after(member.state.first) && version.is_after(plain);
        if !is_between || meta.due > version.appended || meta.recurrence.is_none() {
            continue;
        }
        if plain.appended < meta.due {
            ops.frame.remove_named(at, &found.message);
            ops.out.batch.counts.dropped += 1;
            ops.report(EventKind::Dropped, &found.target, meta);
        } else if meta.moved.is_some_and(|by| by.is_after(plain)) {
            let name = found.message.name.expect("it was found by name");
            ops.supersede(&found, &member.payload, name.hash, plain);
        }
    }
    Ok(())
}

/// An occurrence whose summary reached past `floor` was turned away by the shard that has that
/// request, so it announces itself again. It keeps its time until that shard has given another.
pub(super) fn raise_floor(
    ops: &mut IdOps<'_, '_>,
    hash: NameHash,
    floor: Version,
) -> Result<(), NeedsPayload> {
    for at in Vec::from_iter(ops.occurrences(hash)) {
        let (found, bytes) = (ops.found(at), ops.payload(at).ok_or(NeedsPayload)?);
        let mut member = Member::stored(ops.frame.partition, ops.found(at), decode(&bytes));
        let version = member.version;
        if !floor.is_after(member.state.first)
            || !version.is_after(floor)
            || ops.remove_if_cancelled(&found, &member.payload)
        {
            continue;
        }
        (member.state.first, member.condition.floor) = (version, Some(floor));
        let op = IdOp::Merge(member.state.into());
        ops.frame.announced.push(Announcement { hash, op, version });
        ops.frame.announce_again(found.message.serial);
        let meta = member.payload.meta.clone();
        store(ops, &found, member, (found.message, meta));
    }
    Ok(())
}

/// Whether a later request is a series that knows by itself when this one is due.
fn is_rival(later: &Summary, state: &Summary) -> bool {
    later.overwrites
        && later.remembered_until.is_none()
        && share_times(later, state)
        && state.moved.is_none()
}

/// Whether a later request would have taken over this message before it was due.
fn is_in_time(later: &Summary, state: &Summary) -> bool {
    let is_one_shot = later.overwrites
        && later.remembered_until.is_none()
        && later.series.or(state.series).is_none();
    (is_one_shot || is_rival(later, state)) && later.winner.appended < due(state)
}

/// Drops the occurrence, or moves it to the place that the older series had.
fn give_way(ops: &mut IdOps<'_, '_>, found: &Found, member: Member<'_>, replaced_by: Version) {
    let (before, mut meta, mut message) =
        (&member.payload.meta, member.payload.meta.clone(), found.message);
    set_time(&mut meta, &member.state);
    if !member.wins() || meta.due > replaced_by.appended {
        ops.frame.remove_named(found.at, &message);
        ops.out.batch.counts.dropped += 1;
        return ops.report(EventKind::Dropped, &found.target, before);
    }
    if meta.due != before.due {
        message = queued_at(message, meta.due, meta.timestamp, ops.out.now);
        ops.out.batch.counts.rescheduled += 1;
        ops.report(EventKind::Rescheduled, &found.target, &meta);
    }
    store(ops, found, member, (message, meta));
}

fn store<'a>(
    ops: &mut IdOps<'_, '_>,
    found: &Found,
    mut member: Member<'a>,
    (message, mut meta): (Message, Meta<'a>),
) {
    member.condition.merged = Some(member.state);
    meta.options_mut().condition = Some(member.condition);
    ops.remove_to_replace(found, &message);
    ops.frame.insert_changed(ops.store, (message, &found.target), (meta, member.payload.request()));
}
