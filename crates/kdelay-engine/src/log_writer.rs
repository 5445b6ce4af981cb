//! Keeps a shard's store durable: decides when a frame or a checkpoint is due, and what to trim.
//!
//! Invariant: `T.state` is trimmed only to a trim offset from a committed frame.

use kdelay_slotlog::{FrameHeader, IdsOffset, IntakeOffset, LogOffset, Pauses};

use crate::clock::Steady;
use crate::command::{Command, DiskOp, ShardId};
use crate::context::Context;
use crate::replay::PartitionBounds;
use crate::store::Store;

/// How soon a frame follows for a higher trim offset or a pause, and for a moved cursor alone.
const HEADER_CHANGE_MS: u64 = 250;
const CURSOR_CHANGE_MS: u64 = 5_000;

pub(crate) struct LogWriter {
    id: ShardId,
    cluster: String,
    /// When the latest frame committed; `None` until one has made this the shard's owner.
    committed_at: Option<Steady>,
    frame_requested: bool,
    trimmed: LogOffset,
    /// The log below this is missing or unsound, so its messages must be copied forward.
    rewrite_below: LogOffset,
    /// What the slot files were last told.
    is_last_copy: Option<bool>,
    /// The store has changed since the last checkpoint began.
    unsaved: bool,
    /// `NEVER` while one is under way.
    checkpoint_from: Steady,
}

impl LogWriter {
    pub(crate) fn new(id: ShardId, bounds: PartitionBounds, rewrite_below: LogOffset) -> Self {
        Self {
            id,
            cluster: bounds.cluster,
            committed_at: None,
            frame_requested: false,
            trimmed: bounds.log_start,
            rewrite_below,
            is_last_copy: None,
            unsaved: false,
            checkpoint_from: Steady::AT_ONCE,
        }
    }

    pub(crate) fn has_committed(&self) -> bool {
        self.committed_at.is_some()
    }

    pub(crate) fn request_frame(&mut self) {
        self.frame_requested = true;
    }

    pub(crate) fn is_frame_requested(&self) -> bool {
        self.frame_requested
    }

    pub(crate) fn rewrite_below(&self) -> LogOffset {
        self.rewrite_below
    }

    /// Returns whether someone else has trimmed away copies of pending messages.
    pub(crate) fn starts_at(&mut self, start: LogOffset, store: &Store) -> bool {
        let harmed = start > store.header.trim_offset.max(self.rewrite_below);
        self.rewrite_below = self.rewrite_below.max(start);
        harmed
    }

    /// As of the last commit, so it holds whether or not the next one happens.
    fn trim_offset(&self, store: &Store) -> LogOffset {
        let offset = store.needs_log_from().max(store.header.trim_offset);
        if store.pending() == 0 && store.cancels.is_empty() {
            offset.max(self.rewrite_below)
        } else {
            offset
        }
    }

    /// When a frame is due even if no message changes.
    pub(crate) fn frame_at(&self, store: &Store, pauses: &Pauses, ids_cursor: IdsOffset) -> Steady {
        let Some(last) = self.committed_at.filter(|_| !self.frame_requested) else {
            return Steady::AT_ONCE;
        };
        if self.trim_offset(store) > store.header.trim_offset || *pauses != store.pauses {
            last + HEADER_CHANGE_MS
        } else {
            (last + CURSOR_CHANGE_MS).only_if(ids_cursor != store.header.ids_cursor)
        }
    }

    pub(crate) fn next_header(
        &self,
        store: &Store,
        intake_position: IntakeOffset,
        ids_cursor: IdsOffset,
    ) -> FrameHeader {
        let (sequence, trim_offset) = (store.header.sequence + 1, self.trim_offset(store));
        FrameHeader { sequence, intake_position, ids_cursor, trim_offset, ..store.header }
    }

    /// The store has just applied a frame.
    pub(crate) fn committed(&mut self, store: &mut Store, cx: &mut Context) {
        self.send_changes(store, &mut cx.commands);
        if store.header.trim_offset > self.trimmed {
            self.trimmed = store.header.trim_offset;
            cx.commands.push(Command::Trim(self.id.partition, self.trimmed));
        }
        (self.committed_at, self.frame_requested, self.unsaved) =
            (Some(cx.now.steady), false, true);
    }

    /// Passes the store's changes on to the slot files.
    pub(crate) fn send_changes(&mut self, store: &mut Store, commands: &mut Vec<Command>) {
        let is_last_copy = self.rewrite_below > store.header.trim_offset;
        if self.is_last_copy.replace(is_last_copy) != Some(is_last_copy) {
            commands.push(Command::Disk(self.id, DiskOp::SetLastCopy(is_last_copy)));
        }
        let changes = store.take_changes();
        if !changes.is_empty() {
            self.unsaved = true;
            commands.push(Command::Disk(self.id, DiskOp::Apply(changes)));
        }
    }

    pub(crate) fn request_checkpoint(&mut self) {
        self.unsaved = true;
    }

    pub(crate) fn cluster(&self) -> &str {
        &self.cluster
    }

    pub(crate) fn checkpoint_at(&self) -> Steady {
        self.checkpoint_from.only_if(self.unsaved && self.has_committed())
    }

    /// Does nothing until a frame has committed: what a restore decided is not durable before.
    pub(crate) fn checkpoint(&mut self, store: &Store, commands: &mut Vec<Command>) {
        if self.unsaved && self.has_committed() {
            (self.unsaved, self.checkpoint_from) = (false, Steady::NEVER);
            let image = Box::new(store.image(&self.cluster));
            commands.push(Command::Disk(self.id, DiskOp::Checkpoint(image)));
        }
    }

    pub(crate) fn checkpointed(&mut self, succeeded: bool, cx: &Context) {
        self.unsaved |= !succeeded;
        self.checkpoint_from = cx.now.steady + cx.config.tuning.checkpoint_ms;
    }
}
