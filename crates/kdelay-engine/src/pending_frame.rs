//! One shard's part of a batch: the frame being built, and what to do once the batch has ended.
//!
//! Invariant: the store is not touched. A message that is inserted and removed in one pending frame
//! never reaches the log.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use kdelay_protocol::{EventKind, Record, UnixMillis};
use kdelay_slotlog::{
    Announcement, Cancel, CancelChanges, DecodeError, Erasure, Features, Flags, Frame, FrameHeader,
    IdOp, IdsOffset, Inserted, IntakeOffset, LogOffset, Message, Meta, NameHash, Notice, Pauses,
    Payload, Removed, Selector, Serial, Summary, Version,
};

use crate::barrier::BarrierProgress;
use crate::batch::Batch;
use crate::batch_builder::{BatchBuilder, Requester, Subject};
use crate::conditional::NewAnswers;
use crate::config::Config;
use crate::message::{QueueItem, encode, name_hash, sent_at};
use crate::store::{ANY_TIME, CancelledBy, Cancels, NO_DUE, Place, Store, SupersededIndex};

/// Keeps a notice well within the size of one record. A summary takes several times the room.
const ANNOUNCEMENTS_PER_NOTICE: usize = 8_192;
const SUMMARIES_PER_NOTICE: usize = 2_048;
/// A cancel's number is its frame's sequence, and then this many bits for its place in the frame.
const CANCEL_NUMBER_BITS: u32 = 24;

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
    /// With the topic that it went to.
    pub last_delivered: Option<(Place, Arc<str>)>,
}

#[derive(Default)]
pub(crate) struct PendingFrame {
    pub partition: i32,
    /// It has no other job than a probe's deliveries, or than logging some of the outbox.
    pub is_limited: bool,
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
    /// For the other shards, and for this one too.
    pub announced: Vec<Announcement>,
    pub announced_to_all: Vec<Announcement>,
    /// The names whose schedule it announces once more.
    pub repeated: HashSet<NameHash>,
    /// For the next frame to announce.
    pub unannounced: Vec<Announcement>,
    /// What a cancel by tag that is read late may have to undo.
    pub answers: NewAnswers,
    /// The serial of the next request, once its own have been applied.
    pub next_serial: Serial,
    /// Just past the latest poll that it acknowledges.
    pub polled: Option<IdsOffset>,
    /// The messages whose answers so far no longer count, and whether one of them is due soon.
    pub announced_again: BTreeSet<Serial>,
    pub wants_poll: bool,
    /// Those that it adds, and the number below which it ends them.
    pub cancels: Cancels,
    pub cancels_done_below: u64,
    /// How many messages it removes for each cancel by filter.
    pub cancelled: BTreeMap<IdsOffset, u64>,
    /// See [`Features::options`].
    pub has_options: bool,
    pub has_origins: bool,
    /// It removes what the sweep had found.
    pub sweeps: bool,
    pub outcomes: Vec<(NameHash, EventKind)>,
    /// It carries the portion of a snapshot that was waiting.
    pub snapshots: bool,
    /// Why the payload of a message that was to leave cannot be read.
    pub unreadable: Option<DecodeError>,
    outdated: Vec<Place>,
    /// How many of those had left their queues before the frame began; and the others, once sealed.
    sent: usize,
    queued: OnceCell<HashSet<Place>>,
    earliest_new: Option<UnixMillis>,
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

    /// What it has ended so far is in no queue.
    pub(crate) fn mark_sent(&mut self) {
        self.sent = self.outdated.len();
    }

    /// Whether it ends, moves or copies a message that is in a queue. Only once it is sealed.
    pub(crate) fn outdates(&self, place: Place) -> bool {
        let queued = || self.outdated[self.sent..].iter().copied().collect();
        self.queued.get_or_init(queued).contains(&place)
    }

    /// No message that it inserts, but for a copy, is due before this.
    pub(crate) fn earliest_new(&self) -> UnixMillis {
        self.earliest_new.unwrap_or(NO_DUE)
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
        self.earliest_new = Some(self.earliest_new().min(message.due));
        self.push(message, target, payload, false);
    }

    /// Inserts a message again, perhaps for another time. No cancel in force may match it as it was.
    pub(crate) fn insert_changed(
        &mut self,
        store: &Store,
        (message, target): (Message, &Arc<str>),
        (mut meta, request): (Meta<'_>, Record<'_>),
    ) -> usize {
        if store.cancels.has_filters() || self.cancels.has_filters() {
            meta.options_mut().cancels_below = self.next_cancel_number(store);
        }
        let payload = encode(&meta, request);
        let bytes = payload.len();
        self.insert(sent_at(message, meta.timestamp), target, payload);
        bytes
    }

    /// `T.ids` is read uncommitted, so an offer or a reply waits for the next frame, with all that
    /// follows it. The first `committed` announcements are from the last frame.
    pub(crate) fn hold_back_promises(&mut self, committed: usize) {
        if let Some(first) = self.announced[committed..].iter().position(|it| it.op.is_binding()) {
            self.unannounced = self.announced.split_off(committed + first);
        }
    }

    /// The answers that this message has had no longer count.
    pub(crate) fn announce_again(&mut self, message: Serial) {
        self.announced_again.insert(message);
    }

    fn next_cancel_number(&self, store: &Store) -> u64 {
        ((store.header.sequence + 1) << CANCEL_NUMBER_BITS) + self.cancels.len() as u64
    }

    pub(crate) fn add_cancel(
        &mut self,
        store: &Store,
        selector: Selector,
        (below, before): (Serial, UnixMillis),
    ) {
        // Nothing that it could match is here.
        if store.pending() > 0 || !self.inserted.is_empty() {
            let number = self.next_cancel_number(store);
            self.cancels.add(Cancel { number, selector, below, before }, LogOffset(0));
        }
    }

    /// The cancel in force that matches a message, if one does.
    #[inline]
    pub(crate) fn cancel_of(
        &self,
        (store, config): (&Store, &Config),
        (message, target): (&Message, &str),
        payload: &Payload<'_>,
    ) -> Option<CancelledBy> {
        let of = |cancels: &Cancels| {
            cancels.of_message(config, (self.partition, message, target), payload)
        };
        of(&store.cancels).or_else(|| of(&self.cancels))
    }

    /// Reports a message that it removes for such a cancel.
    pub(crate) fn report_cancelled(
        &mut self,
        by: CancelledBy,
        (message, target): (&Message, &str),
        meta: &Meta<'_>,
        out: &mut BatchBuilder<'_>,
    ) {
        let is_current = !message.flags.has(Flags::SUPERSEDED);
        if let Some(condition) = meta.condition().filter(|_| is_current || meta.is_waiting()) {
            let hash = name_hash(out.config, Some(&condition.target), meta.id.unwrap_or_default());
            self.announce_withdrawal((hash, condition.run()), &by, !is_current);
        }
        if message.flags.has(Flags::INTERNAL) && !meta.is_waiting() {
            return;
        }
        let target = meta.condition().map_or(target, |it| &it.target);
        if let Some(notice) = by.notice {
            *self.cancelled.entry(notice).or_default() += 1;
        }
        self.outcomes.extend(message.name.map(|name| (name.hash, EventKind::Cancelled)));
        out.batch.counts.cancelled += 1;
        let outer = std::mem::replace(&mut out.by, by.requester);
        out.report(
            EventKind::Cancelled,
            &Subject::of(out.config, self.partition, meta, target),
            None,
        );
        out.by = outer;
    }

    /// A request that has lost to this run, and came after the cancel, has to start again. The shard's
    /// own message is concerned too if the run `was_waiting` for it.
    fn announce_withdrawal(
        &mut self,
        (hash, run): (NameHash, Summary),
        by: &CancelledBy,
        was_waiting: bool,
    ) {
        let announcement =
            |version| Announcement { hash, op: IdOp::Withdrawn(run.into()), version };
        // In its own partition the cancel was applied before any later request.
        let (cancel, is_own) = match by.requester {
            Some(Requester::Request(cancel)) if by.before == ANY_TIME => (cancel, true),
            _ => (
                Version { appended: by.before, partition: self.partition, serial: Serial(0) },
                false,
            ),
        };
        if !is_own || was_waiting {
            let version = Version { partition: Version::NO_PARTITION, ..cancel };
            self.announced_to_all.push(announcement(version));
        }
        // This frame may have announced the message itself, and that goes out later.
        if is_own || !self.announced.is_empty() {
            self.announced.push(announcement(cancel));
        }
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

    pub(crate) fn removes_messages(&self) -> bool {
        !self.removed.is_empty()
    }

    pub(crate) fn changes_messages(&self) -> bool {
        !self.outdated.is_empty() || !self.inserted.is_empty()
    }

    /// Whether it has something to commit besides messages and offsets.
    pub(crate) fn has_news(&self, store: &Store) -> bool {
        !self.announced.is_empty()
            || !self.announced_to_all.is_empty()
            || !self.unannounced.is_empty()
            || !self.cancels.is_empty()
            || self.cancels_done_below > 0
            || self.barrier.pauses_ids != store.features.paused_ids
    }

    /// Moves the changes and the announcements into the batch. The store holds `pending`.
    pub(crate) fn seal(
        &mut self,
        header: FrameHeader,
        (pauses, erasure): (Pauses, Option<Erasure>),
        pending: u64,
        to: &mut Batch,
    ) {
        let frame = Frame {
            header,
            pauses,
            erasure,
            unannounced: std::mem::take(&mut self.unannounced),
            targets: self.targets.iter().map(|target| target.to_string()).collect(),
            removed: std::mem::take(&mut self.removed),
            inserted: std::mem::take(&mut self.inserted).into_iter().flatten().collect(),
            cancels: CancelChanges {
                added: self.cancels.iter().map(|(cancel, _)| cancel.clone()).collect(),
                done_below: self.cancels_done_below,
            },
            features: Features {
                options: self.has_options || !self.cancels.is_empty(),
                paused_ids: self.barrier.pauses_ids,
                origins: self.has_origins,
            },
            ..Frame::default()
        };
        to.pending.push(pending + frame.inserted.len() as u64 - self.outdated.len() as u64);
        to.frames.push((self.partition, frame));
        let has_summaries = self.announced.iter().any(|it| it.op.has_summary());
        let most = if has_summaries { SUMMARIES_PER_NOTICE } else { ANNOUNCEMENTS_PER_NOTICE };
        // These go first, since an acknowledgement vouches for all that lies before it.
        let chunks = self.announced_to_all.chunks(most).chain(self.announced.chunks(most));
        to.notices.extend(chunks.map(|chunk| Notice::Requests(chunk.to_vec())));
    }
}
