//! One target's queue in one shard: the messages that are due or nearly so.
//!
//! Invariant: messages leave in the order of due time, then serial. Items for messages that have
//! been removed or evicted stay until they are reached, and are then passed over.

use std::collections::VecDeque;

use bytes::Bytes;
use kdelay_protocol::UnixMillis;

use super::backlog::Backlog;
use crate::clock::{Now, Steady};
use crate::message::QueueItem;
use crate::store::Store;

/// A queue may hold this many items beyond twice its pending messages.
const SLACK_ITEMS: usize = 1_024;

struct Staged {
    item: QueueItem,
    bytes: usize,
    /// `None` while it is being read.
    payload: Option<Bytes>,
}

/// What the sharing of read-ahead memory remembers of a queue.
#[derive(Default)]
pub(super) struct Borrowing {
    /// It had to give memory back, and has delivered nothing since.
    pub waits: bool,
    /// Since when its head has been due and read.
    pub ready_since: Option<UnixMillis>,
    /// Since when it has wanted to borrow.
    pub refused_since: Option<Steady>,
}

#[derive(Default)]
pub(super) struct TargetQueue {
    pub borrowing: Borrowing,
    backlog: Backlog,
    /// The next to leave, in order, with their payloads.
    staged: VecDeque<Staged>,
    staged_bytes: usize,
    /// Set aside because their target partition cannot be written, or does not exist.
    unwritable: Backlog,
    missing: Backlog,
    /// The revision of the target's metadata under which they were set aside.
    revision: u64,
    /// How many of `unwritable` stayed when the cold ones were last left to the disk, if any were.
    kept: Option<usize>,
    watched: Option<(QueueItem, Steady)>,
}

impl TargetQueue {
    fn len(&self) -> usize {
        self.backlog.len() + self.staged.len() + self.unwritable.len() + self.missing.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0 && self.kept.is_none()
    }

    pub(super) fn set_aside_len(&self) -> usize {
        self.unwritable.len() + self.missing.len()
    }

    pub(super) fn staged_bytes(&self) -> usize {
        self.staged_bytes
    }

    pub(super) fn push(&mut self, item: QueueItem) {
        self.backlog.push(item);
    }

    /// The next to leave.
    pub(super) fn head(&self) -> Option<QueueItem> {
        let staged = self.staged.front().map(|staged| staged.item);
        staged.into_iter().chain(self.backlog.first()).min()
    }

    pub(super) fn is_due(&self, now: Now) -> bool {
        self.head().is_some_and(|head| head.due <= now.wall)
    }

    /// `head` is `None` unless it is due and free to leave.
    pub(super) fn watch(&mut self, head: Option<QueueItem>, now: Now) {
        if self.watched.map(|(item, _)| item) != head {
            self.watched = head.map(|head| (head, now.steady));
        }
    }

    /// A head that is due and free to leave, and since when it has been the head.
    pub(super) fn watched(&self) -> Option<(QueueItem, Steady)> {
        self.watched
    }

    /// The earliest of all, set aside or not.
    pub(super) fn oldest(&self) -> Option<QueueItem> {
        [self.head(), self.unwritable.first(), self.missing.first()].into_iter().flatten().min()
    }

    /// The head, if its payload has been read.
    pub(super) fn ready(&self) -> Option<(QueueItem, &Bytes)> {
        let staged = self.staged.front()?;
        let (item, payload) = (staged.item, staged.payload.as_ref()?);
        self.backlog.first().is_none_or(|next| item < next).then_some((item, payload))
    }

    /// Takes the head, which must be ready.
    pub(super) fn pop(&mut self) -> QueueItem {
        let staged = self.staged.pop_front().expect("the head is staged");
        self.staged_bytes -= staged.bytes;
        (self.borrowing.waits, self.borrowing.ready_since) = (false, None);
        staged.item
    }

    /// Takes the head out of the way of messages for other partitions.
    pub(super) fn set_aside(&mut self, partition_exists: bool) {
        let head = self.pop();
        if partition_exists { self.unwritable.push(head) } else { self.missing.push(head) }
    }

    /// Drops the items of removed messages: those in front, and all if they are the greater part.
    /// `pending` counts the target's messages that may be queued.
    pub(super) fn prune(&mut self, store: &Store, pending: impl FnOnce() -> u64) {
        let crowded = self.len() > SLACK_ITEMS && self.len() > 2 * pending() as usize + SLACK_ITEMS;
        for queue in [&mut self.backlog, &mut self.unwritable, &mut self.missing] {
            if crowded {
                queue.retain(|item| store.holds(item.place));
            }
            while queue.pop_if(|item| !store.holds(item.place)).is_some() {}
        }
        if crowded {
            self.unstage();
            self.backlog.retain(|item| store.holds(item.place));
        }
        while self.staged.front().is_some_and(|staged| !store.holds(staged.item.place)) {
            self.pop();
        }
    }

    /// Queues again what was set aside under other metadata, and what has waited out its grace
    /// period for a missing partition: all that was due by `grace_over`.
    pub(super) fn requeue(&mut self, store: &Store, revision: u64, grace_over: Option<UnixMillis>) {
        let changed = std::mem::replace(&mut self.revision, revision) != revision;
        let before = self.backlog.len();
        while let Some(item) = self.unwritable.pop_if(|_| changed) {
            self.backlog.push(item);
        }
        while let Some(item) = self.missing.pop_if(|it| changed || Some(it.due) <= grace_over) {
            self.backlog.push(item);
        }
        if self.backlog.len() > before {
            self.prune(store, || store.pending());
        }
    }

    /// Leaves the cold messages that wait for a partition to the disk, once they are many, and has
    /// them loaded again when the target's metadata changes. Call it before [`Self::requeue`].
    pub(super) fn unload_waiting(&mut self, store: &mut Store, topic: &str, revision: u64) {
        let (first, least) = (self.unwritable.first(), store.tuning.memory_messages / 32 + 2);
        if revision != self.revision || first.is_none() {
            self.kept.take().into_iter().for_each(|_| store.load_again(topic));
        } else if self.unwritable.len() > 2 * self.kept.unwrap_or(0).max(least) {
            // The first stays, to show how overdue the target is.
            self.unwritable.retain(|item| {
                store.holds(item.place) && (Some(*item) == first || !store.unload(item.place))
            });
            self.kept = Some(self.unwritable.len());
        }
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.kept.is_some() || self.unwritable.len() > 0
    }

    /// Gives back the memory of a queue that cannot move.
    pub(super) fn unstage(&mut self) {
        std::mem::take(&mut self.staged).into_iter().for_each(|it| self.backlog.push(it.item));
        self.staged_bytes = 0;
    }

    /// Stages the next messages that are due by `until`, up to `share` bytes, and returns them to
    /// be read. It takes one message that is larger than the share if `may_exceed`.
    pub(super) fn stage(
        &mut self,
        store: &Store,
        share: usize,
        may_exceed: bool,
        until: UnixMillis,
    ) -> Vec<QueueItem> {
        let (mut fresh, mut taken, most_bytes) =
            (Vec::new(), 0, store.tuning.batch_bytes.div_ceil(4));
        while let Some(item) = self.backlog.first().filter(|it| it.due <= until) {
            if let Some(entry) = store.get(item.place) {
                let bytes = entry.payload_bytes as usize + size_of::<Staged>();
                // An earlier message takes the room of the latest, or it would block them all.
                while self.staged_bytes + bytes > share
                    && let Some(latest) = self.staged.pop_back_if(|last| last.item > item)
                {
                    self.staged_bytes -= latest.bytes;
                    self.backlog.push(latest.item);
                }
                let alone = self.staged_bytes == 0 && may_exceed;
                if taken >= most_bytes || (self.staged_bytes + bytes > share && !alone) {
                    break;
                }
                fresh.push(Staged { item, bytes, payload: None });
                self.staged_bytes += bytes;
                taken += bytes;
            }
            self.backlog.pop_if(|_| true);
        }
        let items = fresh.iter().map(|staged| staged.item).collect();
        self.merge(fresh);
        items
    }

    /// Moves only those that lie among `fresh`, and the shorter of the two ends.
    fn merge(&mut self, mut fresh: Vec<Staged>) {
        let Some((first, last)) = fresh.first().zip(fresh.last()) else { return };
        let [from, to] =
            [first, last].map(|new| self.staged.partition_point(|it| it.item < new.item));
        if from < to {
            fresh.extend(self.staged.drain(from..to));
            fresh.sort_by_key(|staged| staged.item);
        }
        let later = self.staged.len() - from;
        self.staged.rotate_right(later);
        self.staged.extend(fresh);
        self.staged.rotate_left(later);
    }

    /// `items` are in order.
    pub(super) fn loaded(
        &mut self,
        items: &[QueueItem],
        payloads: &mut impl Iterator<Item = Bytes>,
    ) {
        let mut at = 0;
        for (item, payload) in items.iter().zip(payloads) {
            if self.staged.get(at).is_none_or(|next| next.item != *item) {
                at = self.staged.partition_point(|it| it.item < *item);
            }
            if let Some(staged) = self.staged.get_mut(at).filter(|it| it.item == *item) {
                staged.payload = Some(payload);
                at += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::NO_DUE;
    use crate::tests::{commit, store_with, time};

    /// Stages and loads what fits in room for one payload of 1,000 bytes, and returns the head.
    fn read(queue: &mut TargetQueue, store: &Store) -> Option<QueueItem> {
        let items = queue.stage(store, 1_500, false, NO_DUE);
        queue.loaded(&items, &mut std::iter::repeat(Bytes::new()));
        queue.ready().map(|(item, _)| item)
    }

    #[test]
    fn an_earlier_message_overtakes_one_that_has_been_read_and_takes_its_room() {
        let ((store, items), mut queue) = (store_with(&[20, 10], 1_000), TargetQueue::default());
        queue.push(items[0]);
        assert_eq!(read(&mut queue, &store), Some(items[0]));
        queue.push(items[1]);
        assert!(queue.ready().is_none());
        for next in [items[1], items[0]] {
            assert_eq!(read(&mut queue, &store), Some(next));
            queue.pop();
        }
    }

    #[test]
    fn cancelled_messages_behind_the_head_do_not_pile_up() {
        let ((mut store, items), mut queue) = (store_with(&[5; 2_000], 1), TargetQueue::default());
        items.iter().for_each(|&item| queue.push(item));
        commit(&mut store, &[], &items[1..].iter().map(|it| it.place).collect::<Vec<_>>());
        queue.prune(&store, || store.pending());
        assert_eq!((queue.len(), queue.head()), (1, Some(items[0])));
    }

    #[test]
    fn what_is_set_aside_returns_with_new_metadata_or_at_the_end_of_its_grace() {
        let ((store, items), mut queue) = (store_with(&[10, 20], 1), TargetQueue::default());
        items.iter().for_each(|&item| queue.push(item));
        read(&mut queue, &store);
        queue.set_aside(true);
        queue.set_aside(false);
        for (revision, grace_over, head) in [(0, 19, None), (0, 20, Some(1)), (1, 20, Some(0))] {
            queue.requeue(&store, revision, Some(time(grace_over)));
            assert_eq!(queue.head(), head.map(|nth: usize| items[nth]));
        }
    }
}
