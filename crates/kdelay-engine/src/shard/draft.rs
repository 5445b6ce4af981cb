//! One shard's part of a batch: the frame being put together, and what to do once it has ended.
//!
//! Invariant: the store is not touched. A message that is inserted and ended in one draft never
//! reaches the log.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::{
    Announcement, DecodeError, Frame, Inserted, IntakeOffset, Message, NameHash, Payload, Removed,
    Serial,
};

use super::backlog::Item;
use super::gate::Clearance;
use super::leftovers::Leftovers;
use crate::store::{Place, Store};

/// Where the pending message of some name is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Stored(Place),
    /// An index into the draft's own filings.
    Fresh(usize),
}

#[derive(Default)]
pub(super) struct Draft {
    /// How many of the inbox's requests, and of the relay's announcements, it covers.
    pub requests: usize,
    pub announcements: usize,
    /// How far it has read the intake, peeking included. 0 in a trial.
    pub read_until: IntakeOffset,
    pub clearance: Clearance,
    /// Stored messages that it ends, moves or copies.
    pub outdated: Vec<Place>,
    /// Those of them that it files again at the same place in their lanes.
    pub requeued: HashSet<Place>,
    /// What it took out of each lane, to be put back if it aborts.
    pub taken: Vec<(Arc<str>, Vec<Item>)>,
    /// For each lane that it delivers from, the last message.
    pub last_delivered: Vec<(Arc<str>, Place)>,
    pub announced: Vec<Announcement>,
    pub outcomes: Vec<(NameHash, EventKind)>,
    /// It carries the snapshot piece that was waiting.
    pub snapshots: bool,
    /// Why the payload of a message that was to leave cannot be read.
    pub unreadable: Option<DecodeError>,
    removed: Vec<Removed>,
    inserted: Vec<Option<Inserted>>,
    pub targets: Vec<Arc<str>>,
    target_numbers: HashMap<Arc<str>, u32>,
    /// The names whose holder it changes, and the filing that now has each.
    names: HashMap<NameHash, Option<usize>>,
    leftovers: Leftovers,
}

/// For a payload that this process encoded, or has decoded before.
pub(super) fn open(payload: &[u8]) -> Payload<'_> {
    Payload::decode(payload).expect("the payload is known to decode")
}

impl Draft {
    pub(super) fn holder(&self, store: &Store, hash: NameHash) -> Option<Holder> {
        match self.names.get(&hash) {
            Some(fresh) => fresh.map(Holder::Fresh),
            None => store.named(hash).map(Holder::Stored),
        }
    }

    /// The name's leftovers: those in `stored` that it has not changed, and its own.
    pub(super) fn leftovers<'a>(
        &'a self,
        store: &'a Store,
        stored: &'a Leftovers,
        name: NameHash,
    ) -> impl Iterator<Item = Holder> {
        let unchanged = stored.of(name).filter(|&hash| !self.has_changed(hash));
        unchanged.chain(self.leftovers.of(name)).filter_map(|hash| self.holder(store, hash))
    }

    pub(super) fn message(&self, store: &Store, holder: Holder) -> Message {
        match holder {
            Holder::Stored(place) => store.entry(place).message,
            Holder::Fresh(index) => {
                self.inserted[index].as_ref().expect("a holder is pending").message
            }
        }
    }

    /// Whether the stored message of this name has already been ended or moved.
    pub(super) fn has_changed(&self, hash: NameHash) -> bool {
        self.names.contains_key(&hash)
    }

    /// The message and its target, and its payload if the draft has it.
    pub(super) fn look_at(
        &self,
        store: &Store,
        holder: Holder,
    ) -> (Message, Arc<str>, Option<Bytes>) {
        match holder {
            Holder::Stored(place) => {
                let message = store.entry(place).message;
                (message, Arc::clone(store.targets.name(message.target)), None)
            }
            Holder::Fresh(index) => {
                let inserted = self.inserted[index].as_ref().expect("a holder is pending");
                let target = Arc::clone(&self.targets[inserted.message.target as usize]);
                (inserted.message, target, Some(inserted.payload.clone()))
            }
        }
    }

    /// The `target` field of `message` is ignored.
    pub(super) fn file(&mut self, message: Message, target: &Arc<str>, payload: Bytes) {
        if let Some(name) = message.name {
            self.names.insert(name.hash, Some(self.inserted.len()));
            self.leftovers.insert(&message);
        }
        self.push(message, target, payload, false);
    }

    pub(super) fn copy(&mut self, store: &Store, place: Place, payload: Bytes) {
        let message = store.entry(place).message;
        self.outdated.push(place);
        self.push(message, store.targets.name(message.target), payload, true);
    }

    fn push(&mut self, message: Message, target: &Arc<str>, payload: Bytes, copy: bool) {
        let target = if self.targets.last().is_some_and(|last| Arc::ptr_eq(last, target)) {
            self.targets.len() as u32 - 1
        } else {
            *self.target_numbers.entry(Arc::clone(target)).or_insert_with(|| {
                self.targets.push(Arc::clone(target));
                self.targets.len() as u32 - 1
            })
        };
        self.inserted.push(Some(Inserted {
            message: Message { target, ..message },
            copy,
            payload,
        }));
    }

    pub(super) fn remove_named(&mut self, holder: Holder, message: &Message) {
        self.names.extend(message.name.map(|name| (name.hash, None)));
        match holder {
            Holder::Stored(place) => self.remove(place, message.serial, message.due),
            Holder::Fresh(index) => self.inserted[index] = None,
        }
    }

    pub(super) fn remove(&mut self, place: Place, serial: Serial, due: UnixMillis) {
        self.removed.push(Removed { serial, due });
        self.outdated.push(place);
    }

    pub(super) fn changes_messages(&self) -> bool {
        !self.outdated.is_empty() || !self.inserted.is_empty()
    }

    /// Moves the changes into a frame that still lacks its header.
    pub(super) fn take_frame(&mut self) -> Frame {
        Frame {
            targets: self.targets.iter().map(|target| target.to_string()).collect(),
            removed: std::mem::take(&mut self.removed),
            inserted: std::mem::take(&mut self.inserted).into_iter().flatten().collect(),
            ..Frame::default()
        }
    }
}
