//! Requests whose effect depends on what is pending: `keep`, `keep-due` and `delay-max-wait`.
//!
//! The requests that come to one message are a *run*, and that message is the run's *holder*. A
//! request that finds no holder in its shard begins a run of its own, and *asks* the others. The
//! holder of an earlier run answers with a *verdict*, or with an *offer* to take that run over.
//! Nothing is delivered until a [poll](crate::polls) shows that all answers are in.
//!
//! Invariant: a request is given up only for a message that was pending, or an id that was
//! remembered, at its timestamp. A holder is given up only for a request that has taken its place.

mod answer;
mod family;
mod handover;
mod late_cancels;
mod member;
mod memory;
mod settle;
pub(crate) mod summary;
mod write;

use bytes::Bytes;
use kdelay_protocol::EventKind;
use kdelay_slotlog::{Announcement, Flags, IdOp, Message, NameHash, Payload, Summary, Version};

use self::family::Family;
pub(crate) use self::late_cancels::{NewAnswers, RecentAnswers, undo_answers};
use self::member::{Member, condition_of};
pub(crate) use self::memory::{remembered, remembered_until};
use self::summary::share_timing;
use crate::id_ops::{IdOps, NeedsPayload};
use crate::message::{decode, version_of};
use crate::series::is_past_end;

/// How long a request that has lost is kept at least.
pub(crate) const LINGER_MS: u64 = 1_000;

/// The request in hand, if it is the shard's own.
pub(crate) struct NewRequest<'a> {
    pub message: Message,
    pub target: &'a str,
    pub payload: Payload<'a>,
}

/// Applies a request or an announcement to what the shard has under its name. Returns whether it
/// is a reschedule that has found a message.
pub(crate) fn apply(
    ops: &mut IdOps<'_, '_>,
    request: &Announcement,
    new: Option<NewRequest<'_>>,
) -> Result<bool, NeedsPayload> {
    ops.require_members(request)?;
    replace_as_a_plain_schedule(ops, request)?;
    let read = |at| Ok((ops.found(at), ops.payload(at).ok_or(NeedsPayload)?));
    let (found, stored): (Vec<_>, Vec<Bytes>) =
        ops.members(request).into_iter().map(read).collect::<Result<_, _>>()?;
    let mut members = Vec::new();
    for (found, payload) in found.into_iter().zip(stored.iter().map(|bytes| decode(bytes))) {
        if !ops.remove_if_cancelled(&found, &payload) {
            let is_answered = ops.is_answered(&found.message);
            members.push(Member::stored(ops.frame.partition, found, payload, is_answered));
        }
    }
    let mut family = family_of(ops, request.hash, members);
    match &request.op {
        IdOp::Ask(ask) => {
            let run = &ask.run;
            if run.overwrites {
                family.hear_of_plain(run.winner, run.series.is_some(), Some(run));
            }
            match new {
                Some(new) => family.take_in(new, *run),
                None => family.hear_ask(ask),
            }
        }
        IdOp::Verdict(verdict) => family.hear_verdict(verdict),
        IdOp::Offer(offer) => family.hear_offer(offer),
        IdOp::Reply(reply) => family.hear_reply(reply),
        IdOp::Withdrawn(run) => family.hear_withdrawal(run, request.version),
        IdOp::Reschedule(due) => family.hear_reschedule(request.version, *due),
        IdOp::Interrupted(first) => family.hear_interruption(**first, request.version),
        IdOp::Check => {}
        op => family.hear_of_plain(request.version, *op == IdOp::ScheduleSeries, None),
    }
    family.settle();

    let current = family.members.iter().find(|it| it.is_pending() && it.is_current());
    let has_moved = current.is_some_and(
        |it| matches!(request.op, IdOp::Reschedule(due) if !is_past_end(&it.payload.meta, due)),
    );
    if has_moved {
        ops.frame.outcomes.push((request.hash, EventKind::Rescheduled));
    }
    // A request that has lost carries the winner's pause, and may have just started again.
    if request.op == IdOp::Cancel && family.members.iter().any(|it| it.payload.meta.is_paused()) {
        ops.inherited_pause = Some((false, request.version));
    }
    family.members.iter().for_each(|member| late_cancels::note_answer(ops, request.hash, member));
    write::write(ops, request, family);
    Ok(has_moved)
}

fn family_of<'a>(ops: &IdOps<'_, '_>, hash: NameHash, members: Vec<Member<'a>>) -> Family<'a> {
    let is_paused = |it: &Member<'_>| ops.store.pauses.targets.binary_search(&it.target).is_ok();
    let occurrences = members.iter().filter(|it| it.is_pending() && !it.is_current()).count();
    Family {
        is_target_paused: members.iter().any(is_paused),
        has_other_occurrences: ops.occurrences(hash).nth(occurrences).is_some(),
        partition: ops.frame.partition,
        now: ops.out.now.wall,
        clocks_may_disagree: !ops.out.config.log_append_time,
        announced: Vec::new(),
        members,
    }
}

/// A request with other timing inherits nothing. And one that a cancel by tag or filter has removed
/// before it could take over has still ended the message.
fn replace_as_a_plain_schedule(
    ops: &mut IdOps<'_, '_>,
    request: &Announcement,
) -> Result<(), NeedsPayload> {
    let (run, op): (&Summary, IdOp) = match &request.op {
        IdOp::Ask(ask) if ask.run.series.is_some() => (&ask.run, IdOp::ScheduleSeries),
        IdOp::Ask(ask) => (&ask.run, IdOp::Schedule),
        IdOp::Withdrawn(run) => (run, IdOp::Schedule),
        _ => return Ok(()),
    };
    if !run.overwrites {
        return Ok(());
    }
    let mut replaced = Vec::new();
    for at in ops.members(request) {
        let (found, bytes) = (ops.found(at), ops.payload(at).ok_or(NeedsPayload)?);
        let (version, payload) = (version_of(ops.frame.partition, &found.message), decode(&bytes));
        let condition = condition_of(version, &payload, &found.target);
        let flags = match payload.meta.is_waiting() {
            true => found.message.flags.without(Flags::INTERNAL).without(Flags::SUPERSEDED),
            false => found.message.flags,
        };
        let is_replaced = match request.op {
            IdOp::Ask(_) => !share_timing(&condition.own, run),
            _ if flags.has(Flags::SERIES) => !flags.has(Flags::SUPERSEDED),
            _ => payload.meta.due > run.first.appended,
        };
        if is_replaced && run.winner.is_after(version) && !flags.has(Flags::INTERNAL) {
            replaced.push(at);
            if matches!(request.op, IdOp::Withdrawn(_)) && flags.has(Flags::CONDITIONAL) {
                let op = IdOp::Withdrawn(Summary { overwrites: false, ..condition.run() }.into());
                let version = Version { partition: ops.frame.partition, ..request.version };
                ops.frame.announced.push(Announcement { hash: request.hash, op, version });
            }
        }
    }
    let plain = Announcement { hash: request.hash, op, version: run.winner };
    ops.change_all(&plain, None, replaced.into_iter()).map(drop)
}
