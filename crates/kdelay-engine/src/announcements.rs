//! Other partitions' named requests, from when they are read on `T.ids` until they are applied.
//!
//! Invariant: the cursor passes an announcement only once it has been applied. Applying one twice
//! changes nothing, so the cursor may lag.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use kdelay_slotlog::{Announcement, IdOp, IdsOffset, NameHash, Notice};

use crate::barrier::BarrierProgress;
use crate::clock::{Now, Steady};
use crate::id_ops::IdOps;
use crate::lookups::NameLookups;
use crate::polls::Polls;
use crate::prefetch::Prefetch;
use crate::store::{Place, Store};

/// What applying an announcement counts for against the batch's limit.
const ANNOUNCEMENT_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Announcements {
    pub prefetch: Prefetch,
    pub lookups: NameLookups,
    partition: i32,
    queue: VecDeque<(IdsOffset, Arc<Notice>)>,
    /// Announcements of the first notice that have been applied.
    applied: usize,
    queued: usize,
    most_queued: usize,
    /// It takes no more for now, and will read on from `next` later.
    full: bool,
    next: IdsOffset,
}

fn contents(notice: &Notice) -> &[Announcement] {
    if let Notice::Requests(announcements) = notice { announcements } else { &[] }
}

/// A share of its own: a busy intake must not starve the cancels of other partitions.
fn most_per_batch(store: &Store) -> usize {
    store.tuning.batch_bytes.div_ceil(ANNOUNCEMENT_BYTES)
}

impl Announcements {
    pub(crate) fn new(partition: i32, store: &Store) -> Self {
        let (next, most_queued) = (store.header.ids_cursor, store.tuning.queued_announcements);
        Self { partition, next, most_queued, ..Self::default() }
    }

    /// Has those from `cursor` on read and applied again.
    pub(crate) fn rewind(&mut self, cursor: IdsOffset) {
        self.queue.clear();
        self.lookups.truncate(0);
        (self.applied, self.queued, self.full, self.next) = (0, 0, false, cursor);
    }

    /// Everything below this offset has been read.
    pub(crate) fn next(&self) -> IdsOffset {
        self.next
    }

    pub(crate) fn wanted(&self) -> Option<IdsOffset> {
        (!self.full).then_some(self.next)
    }

    /// `covered` holds no record but `notice`, at its last offset.
    pub(crate) fn accept(
        &mut self,
        covered: &Range<IdsOffset>,
        notice: Option<&Arc<Notice>>,
        polls: &mut Polls,
        now: Now,
    ) {
        if self.full || !covered.contains(&self.next) {
            return;
        }
        self.next = covered.end;
        let Some((notice, last)) = notice.and_then(|it| Some((it, contents(it).last()?))) else {
            return;
        };
        let offset = IdsOffset(covered.end.0 - 1);
        if last.version.partition == self.partition {
            return polls.read_back(offset, last);
        }
        if contents(notice).iter().any(|it| it.op.has_summary())
            || matches!(last.op, IdOp::Polled(_))
        {
            polls.hear_from(last.version.partition, now);
        }
        self.queued += contents(notice).len();
        self.full = self.queued >= self.most_queued;
        self.queue.push_back((offset, Arc::clone(notice)));
    }

    fn unapplied(&self) -> impl Iterator<Item = (IdsOffset, &Announcement)> {
        self.queue.iter().enumerate().flat_map(|(nth, (offset, notice))| {
            let from = if nth == 0 { self.applied } else { 0 };
            contents(notice)[from..].iter().map(|announcement| (*offset, announcement))
        })
    }

    /// Those that are left once the first `handled` have been applied.
    pub(crate) fn after(&self, handled: usize) -> impl Iterator<Item = &Announcement> {
        let mut skipped = self.applied + handled;
        self.queue.iter().flat_map(move |(_, notice)| {
            let (earlier, rest) = contents(notice).split_at(skipped.min(contents(notice).len()));
            skipped -= earlier.len();
            rest
        })
    }

    /// The names to look up in the cold index, if any: for the batch in flight, and the next.
    pub(crate) fn look_up(&mut self, store: &Store) -> Option<Vec<NameHash>> {
        let mut lookups = std::mem::take(&mut self.lookups);
        let from = |nth: usize| self.after(nth).map(|announcement| Some(announcement.hash));
        let names = lookups.begin(store, self.queued.min(2 * most_per_batch(store)), from);
        self.lookups = lookups;
        names
    }

    pub(crate) fn names_in_use(&self) -> impl Iterator<Item = NameHash> {
        self.unapplied().take(self.lookups.asked()).map(|(_, announcement)| announcement.hash)
    }

    /// The offset of the latest notice that is queued.
    pub(crate) fn latest(&self) -> Option<IdsOffset> {
        self.queue.back().map(|(offset, _)| *offset)
    }

    /// The cursor once the first `handled` unapplied announcements have taken effect.
    pub(crate) fn cursor(&self, handled: usize) -> IdsOffset {
        let mut left = self.applied + handled;
        let next = self.queue.iter().find(|(_, notice)| {
            left.checked_sub(contents(notice).len()).map(|rest| left = rest).is_none()
        });
        next.map_or(self.next, |(offset, _)| *offset)
    }

    /// When there is one to apply. If they are `unconcerned` with this shard, none has to wait.
    pub(crate) fn poll_timeout(&self, barrier: &BarrierProgress, unconcerned: bool) -> Steady {
        let ready = self.queue.front().is_some_and(|it| unconcerned || it.0 < barrier.ids_below());
        Steady::AT_ONCE.only_if(ready && self.lookups.answered() > 0 && !self.prefetch.is_reading())
    }

    /// Applies to the frame those that its barrier allows. Returns the payloads to read, if it
    /// stopped for want of one.
    pub(crate) fn apply(
        &mut self,
        unconcerned: bool,
        ops: &mut IdOps<'_, '_>,
    ) -> Option<Vec<Place>> {
        let below = if unconcerned { self.next } else { ops.frame.barrier.ids_below() };
        ops.loaded = self.prefetch.take()?;
        let most = most_per_batch(ops.store).min(self.lookups.answered());
        let mut rest = self.unapplied().take_while(|it| it.0 < below).take(most).peekable();
        while rest.next_if(|&(offset, it)| ops.apply_announced(it, offset).is_ok()).is_some() {
            ops.frame.announcements += 1;
        }
        let wanted =
            ops.payloads_needed(rest.map(|(_, announcement)| (announcement.clone(), false)));
        self.prefetch.begin_read(wanted)
    }

    pub(crate) fn consume(&mut self, handled: usize, polls: &mut Polls) {
        polls.applied(self.unapplied().take(handled).map(|(_, announcement)| announcement));
        self.lookups.consume(handled);
        self.applied += handled;
        self.queued -= handled;
        self.full &= self.queued > self.most_queued / 2;
        while let Some((_, done)) =
            self.queue.pop_front_if(|(_, notice)| contents(notice).len() <= self.applied)
        {
            self.applied -= contents(&done).len();
        }
    }
}

#[cfg(test)]
mod tests {
    use kdelay_slotlog::{IdOp, Serial, Version};

    use super::*;
    use crate::pending_frame::PendingFrame;
    use crate::tests::{NAME, commit, context, full_batch, named, time};

    #[test]
    fn a_cancel_from_another_partition_is_applied_though_requests_have_filled_the_batch() {
        let (cx, mut frame) = (context(0), PendingFrame::default());
        let mut store = Store::new(cx.config.tuning);
        let place = commit(&mut store, &[(named(0, 900), Default::default())], &[])[0].place;
        let mut announcements = Announcements::new(0, &store);
        let version = Version { appended: time(1), partition: 1, serial: Serial(0) };
        let notice = Notice::Requests(vec![Announcement { hash: NAME, op: IdOp::Cancel, version }]);
        announcements.accept(
            &(IdsOffset(0)..IdsOffset(1)),
            Some(&Arc::new(notice)),
            &mut Polls::default(),
            cx.now,
        );
        assert_eq!(announcements.look_up(&store), None);
        announcements.apply(
            true,
            &mut IdOps::new(
                (&store, &Polls::default(), &Default::default()),
                &mut frame,
                &mut full_batch(&cx),
            ),
        );
        assert_eq!(frame.outdated(), [place]);
        assert_eq!(announcements.cursor(frame.announcements), IdsOffset(1));
    }
}
