//! Checks that a message left on time, unless something excuses it.

use super::Model;
use super::message::{Message, Sent};
use super::timeliness::{PUNCTUAL_MS, overrun};
use crate::commit::Commit;
use crate::coverage::{Coverage, Seen};

impl Model {
    pub(super) fn check_punctual(
        &self,
        message: &Message,
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        let (sent, seal) = (&message.sent, &commit.seal);
        let calm = commit.excuses.disturbed_until + PUNCTUAL_MS < seal.now;
        coverage.add(Seen::PunctualityChecked, calm.into());
        if !calm || seal.wall < message.queued_at + PUNCTUAL_MS {
            return;
        }
        // A named message waits for the backlog, which may hold its cancel. So does its queue, even
        // if the message then steps aside for want of its partition.
        let may_wait = |it: &Sent| it.request.id.is_some() || !it.request.tags.is_empty();
        let holds_queue = |it: &Message| {
            may_wait(&it.sent)
                && it.sent.request.target == sent.request.target
                && (it.queued_at, it.sent.origin) < (message.queued_at, sent.origin)
        };
        let held = may_wait(sent) || self.shard(sent.origin.0).any(holds_queue);
        // A poll and its acknowledgements are two more transactions, and wait for every shard.
        let is_polled = |it: &Message| it.sent.request.is_conditional();
        let polls = commit.frames.iter().any(|it| it.1.features.paused_ids)
            || is_polled(message)
            || self.shard(sent.origin.0).any(|it| holds_queue(it) && is_polled(it));
        let backlogs = self.timeliness.ids_backlog_until.iter();
        let announcements =
            backlogs.filter(|it| polls || *it.0 == sent.origin.0).map(|it| *it.1).max();
        let held = held.then_some(self.timeliness.backlog_until.max(announcements.unwrap_or(0)));
        let moved = self.timeliness.queues.get(&(sent.origin.0, sent.request.target)).copied();
        let resumed = self.resumed.get(sent.request.target).copied();
        let free_since = moved.max(held).max(resumed).unwrap_or(0).max(message.inserted.0);
        let since = free_since.max(message.queued_at);
        // More queues than a batch may serve have to take turns.
        let rivals = self.timeliness.queues.values().filter(|&&moved| moved > since).count();
        let turns = if rivals > self.config.tuning.batch_targets { 2 } else { 1 };
        let stood = overrun(since, (turns + u64::from(polls)) * PUNCTUAL_MS, commit);
        check!("late", stood.is_none(), "{} stood for {stood:?} ms", message.source());
    }
}
