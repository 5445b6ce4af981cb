//! One target's queue in one shard: the messages that are due or nearly so.
//!
//! Invariant: messages leave in the order of due time, then serial. Entries for messages that are
//! gone stay until they are reached, and are then passed over.

use std::collections::BTreeMap;

use bytes::Bytes;
use kdelay_protocol::UnixMillis;

use super::backlog::{Backlog, Item};
use crate::store::Store;

struct Staged {
    bytes: usize,
    /// `None` while it is being read.
    payload: Option<Bytes>,
}

#[derive(Default)]
pub(super) struct Lane {
    pub backlog: Backlog,
    /// The next to leave, with their payloads.
    staged: BTreeMap<Item, Staged>,
    pub staged_bytes: usize,
    /// Set aside because their target partition cannot be written, or does not exist.
    pub parked: Backlog,
    pub homeless: Backlog,
    /// The revision of the target's facts under which they were set aside.
    revision: u64,
}

impl Lane {
    fn len(&self) -> usize {
        self.backlog.len() + self.staged.len() + self.parked.len() + self.homeless.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The next to leave.
    pub(super) fn head(&self) -> Option<Item> {
        let staged = self.staged.first_key_value().map(|(item, _)| *item);
        staged.into_iter().chain(self.backlog.first()).min()
    }

    /// The earliest of all, set aside or not.
    pub(super) fn oldest(&self) -> Option<Item> {
        [self.head(), self.parked.first(), self.homeless.first()].into_iter().flatten().min()
    }

    /// The head, if its payload has been read.
    pub(super) fn ready(&self) -> Option<(Item, &Bytes)> {
        let (&item, staged) = self.staged.first_key_value()?;
        let payload = staged.payload.as_ref()?;
        self.backlog.first().is_none_or(|next| item < next).then_some((item, payload))
    }

    pub(super) fn pop_staged(&mut self) {
        if let Some((_, staged)) = self.staged.pop_first() {
            self.staged_bytes -= staged.bytes;
        }
    }

    /// Drops the entries of gone messages: those in front, and all if they are the greater part.
    pub(super) fn tidy(&mut self, store: &Store, pending: u64) {
        let crowded = self.len() as u64 > 2 * pending + 1_024;
        for queue in [&mut self.backlog, &mut self.parked, &mut self.homeless] {
            if crowded {
                queue.retain(|item| store.holds(item.place));
            }
            while queue.pop_if(|item| !store.holds(item.place)).is_some() {}
        }
        if crowded {
            self.unstage();
            self.backlog.retain(|item| store.holds(item.place));
        }
        while self.staged.first_key_value().is_some_and(|(item, _)| !store.holds(item.place)) {
            self.pop_staged();
        }
    }

    /// Queues again what was set aside under other facts, and the homeless whose grace is over.
    pub(super) fn recall(&mut self, revision: u64, grace_is_over: impl Fn(UnixMillis) -> bool) {
        let changed = std::mem::replace(&mut self.revision, revision) != revision;
        while let Some(item) = self.parked.pop_if(|_| changed) {
            self.backlog.push(item);
        }
        while let Some(item) = self.homeless.pop_if(|item| changed || grace_is_over(item.due)) {
            self.backlog.push(item);
        }
    }

    /// Gives back the memory of a lane that cannot move.
    pub(super) fn unstage(&mut self) {
        std::mem::take(&mut self.staged).into_keys().for_each(|item| self.backlog.push(item));
        self.staged_bytes = 0;
    }

    /// Stages the next messages up to `share` bytes, and returns them to be read. It takes at most
    /// `most_bytes` at a time, and one message larger than the share if `may_exceed`.
    pub(super) fn stage(
        &mut self,
        store: &Store,
        (share, most_bytes, may_exceed): (usize, usize, bool),
        may_leave: impl Fn(UnixMillis) -> bool,
    ) -> Vec<Item> {
        let (mut items, mut taken) = (Vec::new(), 0);
        while let Some(item) = self.backlog.first().filter(|it| may_leave(it.due)) {
            if let Some(entry) = store.get(item.place) {
                let bytes = entry.payload_bytes as usize + size_of::<(Item, Staged)>();
                // An earlier message takes the room of the latest, or it would block them all.
                while self.staged_bytes + bytes > share
                    && let Some(last) = self.staged.last_entry().filter(|last| *last.key() > item)
                {
                    let (latest, staged) = last.remove_entry();
                    self.staged_bytes -= staged.bytes;
                    self.backlog.push(latest);
                }
                let alone = self.staged.is_empty() && may_exceed;
                if taken >= most_bytes || (self.staged_bytes + bytes > share && !alone) {
                    break;
                }
                self.staged.insert(item, Staged { bytes, payload: None });
                self.staged_bytes += bytes;
                taken += bytes;
                items.push(item);
            }
            self.backlog.pop_if(|_| true);
        }
        items
    }

    pub(super) fn loaded(&mut self, items: &[Item], payloads: &mut impl Iterator<Item = Bytes>) {
        for (item, payload) in items.iter().zip(payloads) {
            if let Some(staged) = self.staged.get_mut(item) {
                staged.payload = Some(payload);
            }
        }
    }
}
