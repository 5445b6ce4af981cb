//! One shard's part of a batch: the frame being built, and what to do once the batch has ended.
//!
//! Invariant: the store is not touched. A message that is inserted and removed in one pending frame
//! never reaches the log.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use kdelay_protocol::EventKind;
use kdelay_slotlog::{
    Announcement, DecodeError, Frame, FrameHeader, Inserted, IntakeOffset, Message, NameHash,
    Notice, Pauses, Removed,
};

use crate::barrier::BarrierProgress;
use crate::batch::Batch;
use crate::message::QueueItem;
use crate::store::{Place, Store, SupersededIndex};

/// Keeps a notice well within the size of one record.
const ANNOUNCEMENTS_PER_NOTICE: usize = 8_192;

/// Where a named message is, as the frame sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MessageRef {
    Stored(Place),
    /// An index into the frame's own insertions.
    New(usize),
}

/// What a frame took out of a target queue, to be put back if the batch aborts.
pub(crate) struct Taken {
    pub topic: Arc<str>,
    /// Not empty.
    pub items: Vec<QueueItem>,
    pub last_delivered: Option<Place>,
}

#[derive(Default)]
pub(crate) struct PendingFrame {
    pub partition: i32,
    /// How many of the waiting requests, and of the waiting announcements, it covers.
    pub requests: usize,
    pub announcements: usize,
    /// How far it has read the intake, peeking included. 0 in a probe.
    pub read_until: IntakeOffset,
    /// As it will be once the frame has committed.
    pub barrier: BarrierProgress,
    /// Stored messages that it inserts again at the same position in their target queues.
    pub requeued: HashSet<Place>,
    pub taken: Vec<Taken>,
    pub announced: Vec<Announcement>,
    pub outcomes: Vec<(NameHash, EventKind)>,
    /// It carries the portion of a snapshot that was waiting.
    pub snapshots: bool,
    /// Why the payload of a message that was to leave cannot be read.
    pub unreadable: Option<DecodeError>,
    outdated: Vec<Place>,
    removed: Vec<Removed>,
    inserted: Vec<Option<Inserted>>,
    targets: Vec<Arc<str>>,
    target_numbers: HashMap<Arc<str>, u32>,
    /// The names whose message it changes, and the insertion that now has each.
    names: HashMap<NameHash, Option<usize>>,
    superseded: SupersededIndex,
}

impl PendingFrame {
    pub(crate) fn new(partition: i32, barrier: BarrierProgress) -> Self {
        Self { partition, barrier, ..Self::default() }
    }

    /// Stored messages that it ends, moves or copies.
    pub(crate) fn outdated(&self) -> &[Place] {
        &self.outdated
    }

    /// Those of the messages that it inserts.
    pub(crate) fn targets(&self) -> &[Arc<str>] {
        &self.targets
    }

    pub(crate) fn find(&self, store: &Store, hash: NameHash) -> Option<MessageRef> {
        match self.names.get(&hash) {
            Some(new) => new.map(MessageRef::New),
            None => store.named(hash).map(MessageRef::Stored),
        }
    }

    /// The name's superseded occurrences: the stored ones that it has not changed, and its own.
    pub(crate) fn superseded<'a>(
        &'a self,
        store: &'a Store,
        name: NameHash,
    ) -> impl Iterator<Item = MessageRef> {
        let unchanged = store.superseded(name).filter(|&hash| !self.has_changed(hash));
        unchanged.chain(self.superseded.of(name)).filter_map(|hash| self.find(store, hash))
    }

    /// Whether the stored message of this name has already been ended or moved.
    pub(crate) fn has_changed(&self, hash: NameHash) -> bool {
        self.names.contains_key(&hash)
    }

    pub(crate) fn inserted(&self, index: usize) -> &Inserted {
        self.inserted[index].as_ref().expect("a message that was found is pending")
    }

    /// The message and its target.
    pub(crate) fn get<'a>(&'a self, store: &'a Store, at: MessageRef) -> (Message, &'a Arc<str>) {
        match at {
            MessageRef::Stored(place) => (store.entry(place).message, store.target_of(place)),
            MessageRef::New(index) => {
                let message = self.inserted(index).message;
                (message, &self.targets[message.target as usize])
            }
        }
    }

    /// The `target` field of `message` is ignored.
    pub(crate) fn insert(&mut self, message: Message, target: &Arc<str>, payload: Bytes) {
        if let Some(name) = message.name {
            self.names.insert(name.hash, Some(self.inserted.len()));
            self.superseded.insert(&message);
        }
        self.push(message, target, payload, false);
    }

    pub(crate) fn copy(&mut self, store: &Store, place: Place, payload: Bytes) {
        self.outdated.push(place);
        self.push(store.entry(place).message, store.target_of(place), payload, true);
    }

    fn push(&mut self, mut message: Message, target: &Arc<str>, payload: Bytes, copy: bool) {
        message.target = if self.targets.last().is_some_and(|last| Arc::ptr_eq(last, target)) {
            self.targets.len() as u32 - 1
        } else {
            *self.target_numbers.entry(Arc::clone(target)).or_insert_with(|| {
                self.targets.push(Arc::clone(target));
                self.targets.len() as u32 - 1
            })
        };
        self.inserted.push(Some(Inserted { message, copy, payload }));
    }

    pub(crate) fn remove_named(&mut self, at: MessageRef, message: &Message) {
        self.names.extend(message.name.map(|name| (name.hash, None)));
        match at {
            MessageRef::Stored(place) => self.remove(place, message),
            MessageRef::New(index) => self.inserted[index] = None,
        }
    }

    pub(crate) fn remove(&mut self, place: Place, message: &Message) {
        self.removed.push(Removed { serial: message.serial, due: message.due });
        self.outdated.push(place);
    }

    pub(crate) fn changes_messages(&self) -> bool {
        !self.outdated.is_empty() || !self.inserted.is_empty()
    }

    /// Moves the changes and the announcements into the batch. The store holds `pending`.
    pub(crate) fn seal(
        &mut self,
        header: FrameHeader,
        pauses: Pauses,
        pending: u64,
        to: &mut Batch,
    ) {
        let frame = Frame {
            header,
            pauses,
            targets: self.targets.iter().map(|target| target.to_string()).collect(),
            removed: std::mem::take(&mut self.removed),
            inserted: std::mem::take(&mut self.inserted).into_iter().flatten().collect(),
            ..Frame::default()
        };
        to.pending.push(pending + frame.inserted.len() as u64 - self.outdated.len() as u64);
        to.frames.push((self.partition, frame));
        let chunks = self.announced.chunks(ANNOUNCEMENTS_PER_NOTICE);
        to.notices.extend(chunks.map(|chunk| Notice::Requests(chunk.to_vec())));
    }
}
