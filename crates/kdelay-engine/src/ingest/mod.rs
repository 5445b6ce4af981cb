//! A shard's requests, from when they are read until they have committed.
//!
//! While intake is paused it *peeks*: it reads on, takes nothing in, and passes on only what named
//! requests do to messages that are already held, here and in other partitions. That keeps "a
//! cancel in time wins" true without stopping deliveries. The same records are read again when
//! intake resumes.
//!
//! Invariant: requests take effect in order, and each stays here until its batch has committed.

mod apply;
mod backpressure;
mod parser;
mod trailer;

use std::collections::VecDeque;

use kdelay_protocol::{Record, Source};
use kdelay_slotlog::{Announcement, Flags, IdOp, IntakeOffset, NameHash};

pub use self::backpressure::DiskState;
use self::backpressure::{Backpressure, IntakeLimits};
use self::parser::{Action, ParsedRequest, Parser};
pub use self::trailer::check_import;
use crate::clock::{Now, Steady};
use crate::context::Context;
use crate::id_ops::IdOps;
use crate::lookups::NameLookups;
use crate::prefetch::Prefetch;
use crate::store::{Place, Store};

/// A message due within this is committed at once, so that it is not late for having waited.
const DUE_SOON_MS: u64 = 100;
/// Other partitions are waiting for a named request's announcement.
const NAMED_LINGER_MS: u64 = 10;

#[derive(Default)]
pub(crate) struct Ingest {
    pub limits: IntakeLimits,
    pub prefetch: Prefetch,
    pub lookups: NameLookups,
    parser: Parser,
    backpressure: Backpressure,
    queue: VecDeque<ParsedRequest>,
    bytes: usize,
    /// How many of the queue would become pending messages.
    messages: u64,
    /// It has read a message with tags. A cancel may concern those as it does named ones.
    has_tags: bool,
    next: IntakeOffset,
    paused_at: Option<IntakeOffset>,
    announced: IntakeOffset,
    /// The end of the linger of what has been read and is in no frame yet.
    commit_by: Steady,
}

impl Ingest {
    pub(crate) fn new(next: IntakeOffset) -> Self {
        let limits = IntakeLimits { disk: DiskState::Fine, max_pending: u64::MAX };
        Self { limits, next, announced: next, commit_by: Steady::NEVER, ..Self::default() }
    }

    /// The next offset to read.
    pub(crate) fn next(&self) -> IntakeOffset {
        self.next
    }

    /// A committed batch has announced every named request below this.
    pub(crate) fn announced(&self) -> IntakeOffset {
        self.announced
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    /// Queues the next record, and returns how much room it takes.
    pub(crate) fn accept(
        &mut self,
        source: Source<'_>,
        record: Record<'_>,
        store: &Store,
        cx: &Context,
    ) -> usize {
        let now = cx.now;
        self.pause_if_full(store.messages());
        self.advance(IntakeOffset(source.offset + 1), cx);
        let serial = store.serial_at(IntakeOffset(source.offset));
        let (request, due) = self.parser.parse((source, serial), record, self.is_paused(), cx);
        if let Some(due) = due {
            self.commit_by = self.commit_by.min(now.ahead_of(due, DUE_SOON_MS));
        }
        let Some(request) = request else { return 0 };
        if request.named.is_some() {
            self.commit_by = self.commit_by.min(now.steady + NAMED_LINGER_MS);
        }
        let bytes = request.bytes();
        self.bytes += bytes;
        self.messages += u64::from(request.inserts());
        self.has_tags |=
            matches!(request.action, Action::Insert { flags, .. } if flags.has(Flags::TAGGED));
        if self.bytes >= cx.config.tuning.batch_bytes / 4 {
            self.commit_by = now.steady;
        }
        self.queue.push_back(request);
        bytes
    }

    /// Every request below `position`, which is past [`Self::next`], has been accepted.
    pub(crate) fn advance(&mut self, position: IntakeOffset, cx: &Context) {
        self.next = position;
        self.commit_by = self.commit_by.min(cx.now.steady + cx.config.tuning.linger_ms);
    }

    fn pause_if_full(&mut self, pending: u64) {
        if self.limits.are_reached(pending + self.messages) {
            self.paused_at.get_or_insert(self.next);
        }
    }

    /// Only between batches. Returns whether it has gone back to where it paused.
    pub(crate) fn resume_if_room(&mut self, pending: u64, awaited: Option<u64>, now: Now) -> bool {
        let (limits, pending) = (self.limits, pending + self.messages);
        let may_resume = |_: &mut _| self.backpressure.may_resume(limits, pending, awaited, now);
        let Some(from) = self.paused_at.take_if(may_resume) else { return false };
        while let Some(peeked) = self.queue.pop_back_if(|request| request.offset >= from) {
            self.bytes -= peeked.bytes();
        }
        self.lookups.truncate(self.queue.len());
        self.next = from;
        true
    }

    pub(crate) fn step(&mut self, store: &Store) {
        self.pause_if_full(store.messages());
        // Peeking at what has been announced already would change nothing here or elsewhere.
        if self.next < self.announced && self.is_paused_without_names(store) {
            self.next = self.announced;
        }
    }

    /// The names to look up in the cold index, if any.
    pub(crate) fn look_up(&mut self, store: &Store) -> Option<Vec<NameHash>> {
        let from = |nth: usize| self.queue.range(nth..).map(ParsedRequest::name);
        self.lookups.begin(store, self.queue.len(), from)
    }

    /// What each request after the first `handled` does to a name, if anything.
    pub(crate) fn named_after(
        &self,
        handled: usize,
    ) -> impl Iterator<Item = Option<(NameHash, &IdOp)>> {
        self.queue.range(handled..).map(|it| it.named.as_ref().map(|(hash, op)| (*hash, op)))
    }

    pub(crate) fn names_in_use(&self) -> impl Iterator<Item = NameHash> {
        self.queue.range(..self.lookups.asked()).filter_map(ParsedRequest::name)
    }

    /// Named requests then concern nothing here until intake resumes, when they are read again.
    pub(crate) fn is_paused_without_names(&self, store: &Store) -> bool {
        let inserts_a_name = |it: &ParsedRequest| it.named.is_some() && it.inserts();
        self.is_paused()
            && !store.has_names()
            && !self.has_tags
            && (self.messages == 0 || !self.queue.iter().any(inserts_a_name))
    }

    /// When its requests should be put into a batch.
    pub(crate) fn poll_timeout(&self) -> Steady {
        let may_apply = self.queue.is_empty() || self.lookups.answered() > 0;
        self.commit_by.only_if(may_apply && !self.prefetch.is_reading())
    }

    /// Applies requests to the frame while the batch has room. Returns the payloads to read, if it
    /// stopped for want of one.
    pub(crate) fn apply(&mut self, ops: &mut IdOps<'_, '_>) -> Option<Vec<Place>> {
        // If other shards have taken the room, what has been read is kept for this one's turn.
        if ops.out.intake_room == 0 && !self.queue.is_empty() {
            return None;
        }
        ops.loaded = self.prefetch.take()?;
        for (nth, request) in self.queue.iter().enumerate() {
            if ops.out.intake_room == 0 || nth == self.lookups.answered() {
                return None;
            }
            let announcement = apply::announcement(ops, request);
            if apply::request(ops, request, announcement.as_ref()).is_err() {
                let rest = self.queue.range(nth..self.lookups.answered()).filter_map(|it| {
                    Some((apply::announcement(ops, it)?, !matches!(it.action, Action::Peek)))
                });
                return self.prefetch.begin_read(ops.payloads_needed(rest));
            }
            if request.offset >= self.announced {
                let is_news = |it: &Announcement| !matches!(it.op, IdOp::Ask(_) | IdOp::Check);
                ops.frame.announced.extend(announcement.filter(is_news));
            }
            ops.frame.requests += 1;
            ops.out.spend_intake(request.bytes());
        }
        self.commit_by = Steady::NEVER;
        None
    }

    /// How far the intake has been read once the first `handled` of the queue have taken effect.
    pub(crate) fn read_until(&self, handled: usize) -> IntakeOffset {
        self.queue.get(handled).map_or(self.next, |request| request.offset)
    }

    /// The same, but not counting what was only peeked at.
    pub(crate) fn position(&self, handled: usize) -> IntakeOffset {
        self.read_until(handled).min(self.paused_at.unwrap_or(self.next))
    }

    /// Lets go of requests that have committed or that changed nothing. Returns their size.
    pub(crate) fn consume(&mut self, handled: usize, read_until: IntakeOffset) -> usize {
        let before = self.bytes;
        self.lookups.consume(handled);
        for request in self.queue.drain(..handled) {
            self.bytes -= request.bytes();
            self.messages -= u64::from(request.inserts());
        }
        self.announced = self.announced.max(read_until);
        before - self.bytes
    }

    pub(crate) fn aborted(&mut self, now: Now) {
        self.commit_by = now.steady;
    }
}
