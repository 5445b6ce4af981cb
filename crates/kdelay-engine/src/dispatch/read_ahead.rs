//! Shares out the memory for payloads that are read ahead of their delivery, among target queues.
//!
//! Each queue has an even share. A message that is larger than that borrows from a reserve: one
//! for queues that move, and one for those that wait, as behind a rate limit.
//!
//! Invariant: a queue that does not move keeps borrowed memory only while no other needs it.

use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use super::queue::TargetQueue;
use crate::clock::Now;
use crate::message::QueueItem;
use crate::store::{Place, Store};

/// A queue that batches have passed over for this long is not moving.
const PASSED_OVER_MS: u64 = 100;

/// The messages of one read, by target.
pub(crate) struct StagedRead(pub(super) Vec<(Arc<str>, Vec<QueueItem>)>);

impl StagedRead {
    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.0.iter().flat_map(|(_, items)| items).map(|item| item.place)
    }
}

struct Claim<'a> {
    topic: &'a Arc<str>,
    queue: &'a mut TargetQueue,
    /// Messages that are due later than this may not leave.
    until: UnixMillis,
}

/// One round of sharing out.
pub(super) struct ReadAhead<'a> {
    store: &'a Store,
    now: Now,
    /// When a batch last had the chance to take the shard's messages.
    offered_at: UnixMillis,
    /// Of the queues that move, and of those that wait.
    claims: [Vec<Claim<'a>>; 2],
    share: usize,
    read: StagedRead,
}

impl<'a> ReadAhead<'a> {
    pub(super) fn new(store: &'a Store, offered_at: UnixMillis, now: Now) -> Self {
        let read = StagedRead(Vec::new());
        Self { store, now, offered_at, claims: Default::default(), share: 0, read }
    }

    /// Adds a queue that may deliver what is due by `until`.
    pub(super) fn add(
        &mut self,
        topic: &'a Arc<str>,
        queue: &'a mut TargetQueue,
        until: UnixMillis,
        rate_limited: bool,
    ) {
        let waits = rate_limited || queue.borrowing.waits;
        self.claims[usize::from(waits)].push(Claim { topic, queue, until });
    }

    /// The even shares add up to `bytes`, and each reserve holds about half as much.
    pub(super) fn share_out(mut self, bytes: usize) -> Option<StagedRead> {
        self.share = bytes / (self.claims[0].len() + self.claims[1].len()).max(1);
        for claims in std::mem::take(&mut self.claims) {
            self.serve(claims, bytes.div_ceil(2));
        }
        Some(self.read).filter(|read| !read.0.is_empty())
    }

    fn serve(&mut self, claims: Vec<Claim<'_>>, reserve: usize) {
        let (mut borrowers, mut refused) = (Vec::new(), Vec::new());
        for mut claim in claims {
            self.stage(&mut claim, false);
            if claim.queue.staged_bytes() == 0 {
                let since = *claim.queue.borrowing.refused_since.get_or_insert(self.now.steady);
                refused.push(((!claim.queue.is_due(self.now), since), claim));
                continue;
            }
            claim.queue.borrowing.refused_since = None;
            if claim.queue.staged_bytes() > self.share {
                borrowers.push(claim.queue);
            }
        }

        let mut lent: usize = borrowers.iter().map(|queue| queue.staged_bytes()).sum();
        refused.sort_by_key(|&(turn, _)| turn);
        for ((not_due, _), mut claim) in refused {
            while lent >= reserve
                && let Some(borrower) = borrowers.pop()
            {
                lent -= self.take_back(borrower, !not_due);
            }
            if lent >= reserve {
                break;
            }
            self.stage(&mut claim, true);
            claim.queue.borrowing.refused_since = None;
            lent += claim.queue.staged_bytes();
        }
    }

    fn stage(&mut self, Claim { topic, queue, until }: &mut Claim<'_>, may_borrow: bool) {
        let items = queue.stage(self.store, self.share, may_borrow, *until);
        if !items.is_empty() {
            self.read.0.push((Arc::clone(topic), items));
        }
        let since = queue.borrowing.ready_since.unwrap_or(self.now.wall).min(self.now.wall);
        queue.borrowing.ready_since =
            (queue.ready().is_some() && queue.is_due(self.now)).then_some(since);
    }

    /// Takes memory back from a queue that is not using it, and returns how much.
    fn take_back(&self, queue: &mut TargetQueue, for_a_due_message: bool) -> usize {
        let ready_since = queue.borrowing.ready_since;
        let passed_over = ready_since.is_some_and(|it| it.0 + PASSED_OVER_MS <= self.offered_at.0);
        if !passed_over && (queue.is_due(self.now) || !for_a_due_message) {
            return 0;
        }
        queue.borrowing.waits |= passed_over;
        let bytes = queue.staged_bytes();
        queue.unstage();
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::NO_DUE;
    use crate::tests::{at, store_with, time};

    /// Each queue has one due message of 1,000 bytes, and they share 1,000. Every round is the time
    /// and which queues are rate limited. Returns the queues that each round reads for.
    fn reads(rounds: &[(u64, [bool; 3])]) -> Vec<String> {
        let (store, items) = store_with(&[0; 3], 1_000);
        let mut queues = ["a", "b", "c"].map(|name| (Arc::from(name), TargetQueue::default()));
        queues.iter_mut().zip(items).for_each(|((_, queue), item)| queue.push(item));
        let rounds = rounds.iter().map(|&(ms, limited)| {
            let mut round = ReadAhead::new(&store, time(ms), at(ms));
            for ((topic, queue), limited) in queues.iter_mut().zip(limited) {
                round.add(topic, queue, NO_DUE, limited);
            }
            let read = round.share_out(1_000).map_or(Vec::new(), |read| read.0);
            for (topic, items) in &read {
                let (_, queue) = queues.iter_mut().find(|it| it.0 == *topic).unwrap();
                queue.loaded(items, &mut std::iter::repeat_with(Default::default));
            }
            read.iter().map(|(topic, _)| &**topic).collect()
        });
        rounds.collect()
    }

    #[test]
    fn rate_limited_queues_leave_the_others_a_reserve_of_their_own() {
        assert_eq!(reads(&[(0, [true, true, false])]), ["ca"]);
    }

    #[test]
    fn a_queue_that_batches_pass_over_gives_back_what_it_borrowed() {
        assert_eq!(reads(&[0, 1, 100, 101].map(|ms| (ms, [false; 3]))), ["a", "", "", "b"]);
    }
}
