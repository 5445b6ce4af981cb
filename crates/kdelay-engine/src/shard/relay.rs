//! What a shard has heard on `T.ids`: other partitions' named requests, and paused targets.
//!
//! Invariant: the cursor passes an announcement only once it has been applied. Applying one twice
//! changes nothing, so the cursor may lag.

use std::collections::VecDeque;
use std::sync::Arc;

use kdelay_slotlog::{Announcement, IdsOffset, Notice, Pauses};

/// A shard that is this far behind stops listening, and is served again from its own cursor.
const MOST_QUEUED: usize = 1 << 18;

pub(super) struct Relay {
    queue: VecDeque<(IdsOffset, Arc<Notice>)>,
    /// Announcements of the first notice that have been applied.
    applied: usize,
    queued: usize,
    full: bool,
    /// The next offset to hear.
    pub next: IdsOffset,
    /// As of `next`. A pause needs to wait for nothing, so it runs ahead of the cursor.
    pub pauses: Pauses,
}

fn announcements(notice: &Notice) -> &[Announcement] {
    if let Notice::Requests(announcements) = notice { announcements } else { &[] }
}

impl Relay {
    pub(super) fn new(next: IdsOffset, pauses: Pauses) -> Self {
        Self { queue: VecDeque::new(), applied: 0, queued: 0, full: false, next, pauses }
    }

    pub(super) fn wanted(&self) -> Option<IdsOffset> {
        (!self.full).then_some(self.next)
    }

    pub(super) fn hear(&mut self, offset: IdsOffset, notice: &Arc<Notice>, own_partition: i32) {
        let pauses = &mut self.pauses;
        match &**notice {
            Notice::Requests(requests) => {
                if requests.first().is_some_and(|it| it.version.partition != own_partition) {
                    self.queued += requests.len();
                    self.full = self.queued >= MOST_QUEUED;
                    self.queue.push_back((offset, Arc::clone(notice)));
                }
            }
            Notice::Switch { target, paused } if offset >= pauses.switched_until => {
                if pauses.targets.is_empty() {
                    pauses.anchor = offset;
                }
                match (pauses.targets.binary_search(target), paused) {
                    (Err(place), true) => pauses.targets.insert(place, target.clone()),
                    (Ok(place), false) => drop(pauses.targets.remove(place)),
                    _ => {}
                }
                pauses.switched_until = IdsOffset(offset.0 + 1);
            }
            Notice::Restatement { as_of, targets } if *as_of >= pauses.switched_until => {
                pauses.targets.clone_from(targets);
                pauses.anchor = *as_of;
            }
            Notice::Switch { .. } | Notice::Restatement { .. } => {}
        }
    }

    pub(super) fn is_paused(&self, target: &str) -> bool {
        self.pauses.targets.binary_search_by(|paused| paused.as_str().cmp(target)).is_ok()
    }

    pub(super) fn unapplied(&self) -> impl Iterator<Item = (IdsOffset, &Announcement)> {
        self.queue.iter().enumerate().flat_map(|(nth, (offset, notice))| {
            let from = if nth == 0 { self.applied } else { 0 };
            announcements(notice)[from..].iter().map(|announcement| (*offset, announcement))
        })
    }

    /// The offset of the latest notice that is queued.
    pub(super) fn latest(&self) -> Option<IdsOffset> {
        self.queue.back().map(|(offset, _)| *offset)
    }

    /// The cursor once the first `handled` unapplied announcements have taken effect.
    pub(super) fn cursor(&self, handled: usize) -> IdsOffset {
        self.unapplied().nth(handled).map_or(self.next, |(offset, _)| offset)
    }

    pub(super) fn consume(&mut self, handled: usize) {
        self.applied += handled;
        self.queued -= handled;
        self.full &= self.queued > MOST_QUEUED / 2;
        while let Some((_, done)) =
            self.queue.pop_front_if(|(_, notice)| announcements(notice).len() <= self.applied)
        {
            self.applied -= announcements(&done).len();
        }
    }
}
