//! Promise 4 and its kin: with no excuse, nothing that could move stands still.

use std::collections::{BTreeMap, VecDeque};

use kdelay_slotlog::Frame;

use super::message::Sent;
use crate::commit::Commit;

/// How long a healthy queue may stand still: when all is well, and when another target fails.
pub(super) const PUNCTUAL_MS: u64 = 300;
pub(super) const STALL_MS: u64 = 5_000;
/// How long a shard may leave the other partitions' requests unapplied.
const RELAY_MS: u64 = 1_000;
/// A request that is read later than this was in a backlog.
const BACKLOG_MS: u64 = 150;

/// When things last moved.
#[derive(Default)]
pub(super) struct Timeliness {
    pub(super) intakes: BTreeMap<i32, u64>,
    pub(super) queues: BTreeMap<(i32, &'static str), u64>,
    /// Each shard's cursor in `T.ids`, if that was short of the end, and since when.
    pub(super) cursors: BTreeMap<i32, (u64, u64)>,
    /// When a request that had waited in a backlog was last read.
    pub(super) backlog_until: u64,
    /// The same for each shard and the announcements.
    pub(super) ids_backlog_until: BTreeMap<i32, u64>,
    /// Where `T.ids` ended at recent commits. The first is the latest that is a backlog by now.
    pub(super) ids_ends: VecDeque<(u64, u64)>,
}

/// For how long something that has been free to move since `since` is over `limit_ms`, if it is.
pub(super) fn overrun(since: u64, limit_ms: u64, commit: &Commit) -> Option<u64> {
    let (now, excuses) = (commit.seal.now, commit.excuses);
    let stood_ms = now.saturating_sub(since.max(excuses.disturbed_until));
    let limit_ms = if excuses.target_failed_at + STALL_MS > now { STALL_MS } else { limit_ms };
    (stood_ms > limit_ms).then_some(stood_ms)
}

impl Timeliness {
    pub(super) fn queue_moved(&mut self, sent: &Sent, now: u64) {
        self.queues.insert((sent.origin.0, sent.request.target), now);
    }

    pub(super) fn announcement_applied(&mut self, partition: i32, now: u64) {
        self.cursors.entry(partition).and_modify(|(_, since)| *since = now);
    }

    /// `first` is the first request that the commit takes from its partition.
    pub(super) fn check_intake_moves(&mut self, first: &Sent, commit: &Commit) {
        let moved = self.intakes.insert(first.origin.0, commit.now).unwrap_or(0);
        let stood = overrun(moved.max(first.timestamp), PUNCTUAL_MS, commit);
        check!("late", stood.is_none(), "{} was unread for {stood:?} ms", first.source());
        if first.timestamp + BACKLOG_MS < commit.now {
            self.backlog_until = commit.now;
        }
    }

    pub(super) fn check_announcements_move(
        &mut self,
        partition: i32,
        frame: &Frame,
        commit: &Commit,
    ) {
        let cursor = frame.header.ids_cursor.0;
        let earlier = self.cursors.remove(&partition).filter(|&(earlier, _)| earlier == cursor);
        self.ids_ends.push_back((commit.now, commit.ids_end));
        while self.ids_ends.get(1).is_some_and(|it| it.0 + BACKLOG_MS < commit.now) {
            self.ids_ends.pop_front();
        }
        if earlier.is_none() && cursor < self.ids_ends[0].1 {
            self.ids_backlog_until.insert(partition, commit.now);
        }
        let since = earlier.map_or(commit.now, |(_, since)| since);
        let stood = overrun(since.max(self.backlog_until), RELAY_MS, commit);
        check!(
            "relay",
            stood.is_none(),
            "{partition} has applied no announcement for {stood:?} ms"
        );
        self.cursors.extend((cursor < commit.ids_end).then_some((partition, (cursor, since))));
    }
}
