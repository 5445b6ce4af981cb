//! The end offsets that a shard has fetched, and has yet to reach.
//!
//! The next fetch does not wait until the last is reached. That takes a commit, so every batch
//! would find an end offset that is a whole transaction old.

use std::collections::VecDeque;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::IdsOffset;

use crate::clock::Now;

/// A shard that is this far behind fetches no more for now.
const MOST_UNREACHED: usize = 64;

/// What an end offset vouches for once it is reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fetch {
    pub began: Now,
    /// How far `T.ids` had been read by then.
    pub ids_read: IdsOffset,
}

#[derive(Debug, Default)]
pub(super) struct Ends<End> {
    outstanding: Option<Fetch>,
    /// Oldest first.
    answered: VecDeque<(Fetch, End)>,
}

impl<End: Copy + Ord> Ends<End> {
    pub(super) fn may_begin(&self) -> bool {
        self.outstanding.is_none() && self.answered.len() < MOST_UNREACHED
    }

    pub(super) fn begin(&mut self, fetch: Fetch) {
        self.outstanding = Some(fetch);
    }

    /// One that failed is forgotten, and so begins again.
    pub(super) fn answer(&mut self, end: Option<End>) {
        if let Some((fetch, end)) = self.outstanding.take().zip(end) {
            self.answered.pop_back_if(|last| last.1 == end);
            self.answered.push_back((fetch, end));
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.answered.is_empty()
    }

    /// The latest that has begun and is not reached.
    pub(super) fn latest(&self) -> Option<Fetch> {
        self.outstanding.or(self.answered.back().map(|it| it.0))
    }

    /// The latest that is reached with all below `applied`.
    pub(super) fn reached(&self, applied: End) -> Option<Fetch> {
        self.answered.iter().rev().find(|it| it.1 <= applied).map(|it| it.0)
    }

    pub(super) fn forget_reached(&mut self, applied: End) {
        let reached = self.answered.iter().rposition(|it| it.1 <= applied);
        self.answered.drain(..reached.map_or(0, |nth| nth + 1));
    }

    /// When each began, by the wall clock.
    pub(super) fn times_mut(&mut self) -> impl Iterator<Item = &mut UnixMillis> {
        let answered = self.answered.iter_mut().map(|it| &mut it.0);
        answered.chain(&mut self.outstanding).map(|it| &mut it.began.wall)
    }
}
