//! Notices a cancel by tag that is read only after a later request has met the tagged message.
//!
//! A cancel by id reaches that request by its name. One by tag has no name, and the tags are gone
//! with the message. So they are kept in memory, until every earlier cancel has been applied.

use std::collections::VecDeque;

use kdelay_protocol::{UnixMillis, header};
use kdelay_slotlog::{Announcement, Flags, IdOp, NameHash, Version};

use super::member::Member;
use crate::clock::{Now, Steady};
use crate::config::Tuning;
use crate::id_ops::IdOps;
use crate::message::name_hash;

/// A group barrier runs only for a message that is due, so there may be none to say when.
const KEPT_MS: u64 = 600_000;

/// A holder with this tag has dropped a request, or offered it its run.
#[derive(Clone, Copy, Debug)]
struct TaggedAnswer {
    /// For the message's own target, and for every target.
    tag: [NameHash; 2],
    name: NameHash,
    first: Version,
    holder: Version,
    request: Version,
}

/// What one frame adds to the [`RecentAnswers`].
#[derive(Debug, Default)]
pub(crate) struct NewAnswers {
    tagged: Vec<TaggedAnswer>,
    takers: Vec<Version>,
    /// Of those by tag that it has applied.
    oldest_cancel: Option<Version>,
}

#[derive(Default)]
pub(crate) struct RecentAnswers {
    tagged: VecDeque<TaggedAnswer>,
    /// The shard's requests that have taken over a run, whose tags they do not know.
    takers: VecDeque<Version>,
    /// None is about a request with a later timestamp.
    latest: UnixMillis,
    forget_at: Steady,
}

impl RecentAnswers {
    pub(crate) fn extend(&mut self, NewAnswers { tagged, takers, .. }: NewAnswers, now: Now) {
        let requests = tagged.iter().map(|it| &it.request).chain(&takers);
        if let Some(latest) = requests.map(|it| it.appended).max() {
            (self.latest, self.forget_at) = (self.latest.max(latest), now.steady + KEPT_MS);
        }
        self.tagged.extend(tagged);
        self.takers.extend(takers);
    }

    /// Other partitions' requests from before `applied` have been applied.
    pub(crate) fn forget(&mut self, applied: Option<UnixMillis>, tuning: &Tuning, now: Now) {
        self.tagged.drain(..self.tagged.len().saturating_sub(tuning.most_tagged_answers));
        self.takers.drain(..self.takers.len().saturating_sub(tuning.most_tagged_answers));
        while self.tagged.pop_front_if(|it| Some(it.request.appended) < applied).is_some() {}
        while self.takers.pop_front_if(|it| Some(it.appended) < applied).is_some() {}
        if (self.tagged.is_empty() && self.takers.is_empty()) || self.forget_at <= now.steady {
            *self = Self::default();
        }
    }
}

pub(super) fn note_answer(ops: &mut IdOps<'_, '_>, name: NameHash, holder: &Member<'_>) {
    let first = holder.state.run.first;
    let had_run = holder.was_pending() && holder.before.run.first == first;
    if holder.is_pending() && first != holder.version && !had_run {
        ops.frame.answers.takers.push(holder.version);
    }
    let Some((first, request)) =
        holder.answered.filter(|_| holder.message.flags.has(Flags::TAGGED))
    else {
        return;
    };
    let config = ops.out.config;
    ops.frame.answers.tagged.extend(holder.payload.request().tags().map(|tag| {
        let tag =
            [&*holder.target, header::EVERY_TARGET].map(|it| name_hash(config, Some(it), tag));
        TaggedAnswer { tag, name, first, holder: holder.version, request }
    }));
}

/// Has the requests start again that came after another partition's `cancel`, and met a message
/// which it should have ended.
pub(crate) fn undo_answers(ops: &mut IdOps<'_, '_>, recent: &RecentAnswers, cancel: &Announcement) {
    let (tag, cancel) = (cancel.hash, cancel.version);
    let concerned = if cancel.appended <= recent.latest { usize::MAX } else { 0 };
    poll_again(ops, recent.takers.iter().take(concerned), cancel);
    let answers = recent.tagged.iter().take(concerned).chain(&ops.frame.answers.tagged);
    let is_undone = |it: &&TaggedAnswer| {
        it.tag.contains(&tag) && cancel.is_after(it.holder) && it.request.is_after(cancel)
    };
    for answer in Vec::from_iter(answers.filter(is_undone).copied()) {
        let (hash, op) = (answer.name, IdOp::Interrupted(answer.first.into()));
        let to = |partition| Announcement {
            hash,
            op: op.clone(),
            version: Version { partition, ..cancel },
        };
        ops.frame.announced_to_all.push(to(Version::NO_PARTITION));
        // An offer may still be on its way, and what is for all goes out first.
        if answer.request.partition != ops.frame.partition {
            ops.frame.announced.push(to(ops.frame.partition));
        }
        // The poll comes back after that announcement.
        if let Some(at) = ops.frame.find(ops.store, hash) {
            ops.frame.announce_again(ops.message(at).serial);
        }
    }
}

/// The old holder may not have heard of `cancel` yet. It has by the time it acknowledges a new poll.
fn poll_again<'a>(
    ops: &mut IdOps<'_, '_>,
    earlier: impl Iterator<Item = &'a Version>,
    cancel: Version,
) {
    let (answers, again) = (&mut ops.frame.answers, &mut ops.frame.announced_again);
    if answers.oldest_cancel.is_none_or(|oldest| oldest.is_after(cancel)) {
        answers.oldest_cancel = Some(cancel);
        let takers = earlier.copied().chain(answers.takers.iter().copied());
        again.extend(takers.filter(|it| it.is_after(cancel)).map(|it| it.serial));
    }
}
