//! Reads payloads ahead of their delivery, within a budget that the targets' queues share.
//!
//! Each queue has an even share. A message that is larger than that borrows from a reserve: one
//! for queues that move, and one for those that wait, as behind a rate limit.
//!
//! Invariant: a queue that does not move keeps borrowed memory only while no other needs it.

use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use super::backlog::Item;
use super::lane::Lane;
use super::{Context, Purpose, Shard};
use crate::clock::{Now, Steady};
use crate::config::millis;
use crate::store::Store;
use crate::targets::{Target, Targets, TopicMetadata};

/// A queue that batches have passed over for this long is not moving.
const PASSED_OVER_MS: u64 = 100;

/// How a queue stands with the reserves.
#[derive(Default)]
pub(super) struct Borrowing {
    /// It had to give memory back, and has delivered nothing since.
    waits: bool,
    /// Since when its head has been due and read.
    ready_since: Option<UnixMillis>,
    /// Since when it has wanted to borrow.
    refused_since: Option<Steady>,
}

impl Borrowing {
    pub(super) fn moved(&mut self) {
        (self.waits, self.ready_since) = (false, None);
    }
}

/// A queue that may deliver.
struct Claimant<'a> {
    topic: &'a Arc<str>,
    lane: &'a mut Lane,
    /// Set while the target is missing or denied: only messages past their grace may then leave.
    unreachable: Option<&'a Target>,
}

struct Budget<'a> {
    store: &'a Store,
    now: Now,
    grace_ms: u64,
    share: usize,
    /// What each of the two reserves holds, give or take a message.
    reserve: usize,
    /// When a batch last had the chance to take the shard's messages.
    tried_at: UnixMillis,
    reads: Vec<(Arc<str>, Vec<Item>)>,
}

impl Shard {
    /// Tidies the lanes, and asks for the payloads of those that can move.
    pub(super) fn stage(
        &mut self,
        staging_bytes: usize,
        targets: &mut Targets,
        cx: &mut Context<'_>,
    ) {
        let (store, now, grace_ms) = (&self.store, cx.now, millis(cx.config.target_grace));
        if self.upkeep.is_time_to_review_targets(now) {
            store.targets.iter().for_each(|(topic, _)| targets.introduce(topic, now));
        }
        self.lanes.retain(|topic, lane| {
            lane.tidy(store, store.targets.pending(topic));
            if !lane.is_empty() {
                let target = targets.keep_fresh(topic, now);
                lane.recall(target.revision, |due| target.outlasted(due, grace_ms));
                lane.tidy(store, u64::MAX / 4);
            }
            !lane.is_empty()
        });
        // The first frame's acknowledgement tells the brokers' time, before ours is acted on.
        if !self.has_committed() {
            return;
        }

        let (mut moving, mut waiting) = (Vec::new(), Vec::new());
        for (topic, lane) in &mut self.lanes {
            let target = targets.get(topic).expect("it was just looked up");
            let unreachable =
                matches!(target.facts(now), Some(TopicMetadata::Missing | TopicMetadata::Denied));
            let in_grace = |due| unreachable && !target.outlasted(due, grace_ms);
            let head =
                lane.head().filter(|head| !self.relay.is_paused(topic) && !in_grace(head.due));
            let limited = cx.throttle.limit(topic).is_some();
            if self.draft.is_none() {
                let unhindered = !limited && target.fault().is_none();
                lane.watch(head.filter(|head| unhindered && head.due <= now.wall), now);
            }
            if head.is_none() {
                lane.unstage();
                continue;
            }
            let claimants =
                if limited || lane.borrowing.waits { &mut waiting } else { &mut moving };
            claimants.push(Claimant { topic, lane, unreachable: unreachable.then_some(target) });
        }
        let mut budget = Budget {
            store,
            now,
            grace_ms,
            share: staging_bytes / (moving.len() + waiting.len()).max(1),
            reserve: staging_bytes.div_ceil(2),
            tried_at: self.tried_at,
            reads: Vec::new(),
        };
        budget.serve(moving);
        budget.serve(waiting);

        let reads = budget.reads;
        if !reads.is_empty() {
            let places = reads.iter().flat_map(|(_, items)| items).map(|item| item.place).collect();
            self.read(places, Purpose::Stage(reads), cx);
        }
    }
}

impl Budget<'_> {
    /// Serves the claimants of one reserve.
    fn serve(&mut self, claimants: Vec<Claimant<'_>>) {
        let now = self.now;
        let (mut borrowers, mut refused) = (Vec::new(), Vec::new());
        for mut claimant in claimants {
            self.stage(&mut claimant, false);
            let lane = &mut *claimant.lane;
            if lane.staged_bytes == 0 {
                let since = *lane.borrowing.refused_since.get_or_insert(now.steady);
                refused.push(((!lane.is_due(now), since), claimant));
                continue;
            }
            lane.borrowing.refused_since = None;
            if lane.staged_bytes > self.share {
                borrowers.push(claimant.lane);
            }
        }

        let mut lent: usize = borrowers.iter().map(|lane| lane.staged_bytes).sum();
        refused.sort_by_key(|&(turn, _)| turn);
        for ((not_due, _), mut claimant) in refused {
            while lent >= self.reserve
                && let Some(borrower) = borrowers.pop()
            {
                lent -= self.recall(borrower, !not_due);
            }
            if lent >= self.reserve {
                break;
            }
            self.stage(&mut claimant, true);
            claimant.lane.borrowing.refused_since = None;
            lent += claimant.lane.staged_bytes;
        }
    }

    fn stage(&mut self, claimant: &mut Claimant<'_>, may_borrow: bool) {
        let Claimant { topic, lane, unreachable } = claimant;
        let limits = (self.share, self.store.tuning.batch_bytes.div_ceil(4), may_borrow);
        let may_leave = |due| unreachable.is_none_or(|it| it.outlasted(due, self.grace_ms));
        let items = lane.stage(self.store, limits, may_leave);
        if !items.is_empty() {
            self.reads.push((Arc::clone(topic), items));
        }
        let ready = lane.ready().is_some() && lane.is_due(self.now);
        let since = lane.borrowing.ready_since.unwrap_or(self.now.wall).min(self.now.wall);
        lane.borrowing.ready_since = ready.then_some(since);
    }

    /// Takes memory back from a queue that is not using it, and returns how much.
    fn recall(&self, lane: &mut Lane, for_a_due_message: bool) -> usize {
        let ready_since = lane.borrowing.ready_since;
        let passed_over = ready_since.is_some_and(|it| it.0 + PASSED_OVER_MS <= self.tried_at.0);
        if !passed_over && (lane.is_due(self.now) || !for_a_due_message) {
            return 0;
        }
        lane.borrowing.waits |= passed_over;
        let bytes = lane.staged_bytes;
        lane.unstage();
        bytes
    }
}
