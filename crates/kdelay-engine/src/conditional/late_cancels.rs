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
pub(crate) struct TaggedAnswer {
    /// For the message's own target, and for every target.
    tag: [NameHash; 2],
    name: NameHash,
    first: Version,
    holder: Version,
    request: Version,
}

#[derive(Default)]
pub(crate) struct RecentAnswers {
    all: VecDeque<TaggedAnswer>,
    /// None is to a request with a later timestamp.
    latest: UnixMillis,
    forget_at: Steady,
}

impl RecentAnswers {
    pub(crate) fn extend(&mut self, answers: Vec<TaggedAnswer>, now: Now) {
        if !answers.is_empty() {
            self.forget_at = now.steady + KEPT_MS;
        }
        self.latest = answers.iter().fold(self.latest, |all, it| all.max(it.request.appended));
        self.all.extend(answers);
    }

    /// Other partitions' requests from before `applied` have been applied.
    pub(crate) fn forget(&mut self, applied: Option<UnixMillis>, tuning: &Tuning, now: Now) {
        self.all.drain(..self.all.len().saturating_sub(tuning.most_tagged_answers));
        while self.all.pop_front_if(|it| Some(it.request.appended) < applied).is_some() {}
        if self.all.is_empty() || self.forget_at <= now.steady {
            *self = Self::default();
        }
    }
}

pub(super) fn note_answer(ops: &mut IdOps<'_, '_>, name: NameHash, holder: &Member<'_>) {
    let Some((first, request)) =
        holder.answered.filter(|_| holder.message.flags.has(Flags::TAGGED))
    else {
        return;
    };
    let config = ops.out.config;
    ops.frame.answers.extend(holder.payload.request().tags().map(|tag| {
        let tag =
            [&*holder.target, header::EVERY_TARGET].map(|it| name_hash(config, Some(it), tag));
        TaggedAnswer { tag, name, first, holder: holder.version, request }
    }));
}

/// Has the requests start again that came after another partition's `cancel`, and met a message
/// which it should have ended.
pub(crate) fn undo_answers(ops: &mut IdOps<'_, '_>, recent: &RecentAnswers, cancel: &Announcement) {
    let (tag, cancel) = (cancel.hash, cancel.version);
    let earlier =
        recent.all.iter().take(if cancel.appended <= recent.latest { usize::MAX } else { 0 });
    let is_undone = |it: &&TaggedAnswer| {
        it.tag.contains(&tag) && cancel.is_after(it.holder) && it.request.is_after(cancel)
    };
    for answer in Vec::from_iter(earlier.chain(&ops.frame.answers).filter(is_undone).copied()) {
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
