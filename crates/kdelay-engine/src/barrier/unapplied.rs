//! Lets a message pass the requests and announcements that have been read and not yet applied, if
//! none of them can concern it.
//!
//! Invariant: applying them first would leave such a message as it is.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use hashbrown::HashSet;
use kdelay_slotlog::{Flags, IdOp, Message, NameHash, Serial};

use super::{BarrierProgress, CancelBarrier};
use crate::announcements::Announcements;
use crate::clock::Now;
use crate::ingest::Ingest;
use crate::message::is_cancellable;
use crate::pending_frame::PendingFrame;
use crate::polls::Polls;

/// More than these are a backlog, which is not worth a look for every batch.
const MOST_LOOKED_AT: usize = 4_096;

#[derive(Default)]
struct Concerned {
    names: HashSet<NameHash>,
    tags: bool,
}

pub(crate) struct Unapplied<'a> {
    polls: &'a Polls,
    /// Those that the frame has to ask about again.
    asked_again: BTreeSet<Serial>,
    ingest: &'a Ingest,
    announcements: &'a Announcements,
    /// How many of each the frame has applied.
    handled: (usize, usize),
    /// With the frame committed; and with all applied that has been read.
    applied: BarrierProgress,
    read: BarrierProgress,
    /// `None` if any message may be.
    concerned: OnceCell<Option<Concerned>>,
}

impl<'a> Unapplied<'a> {
    /// Those that come after `frame`.
    pub(crate) fn new(
        barrier: &'a CancelBarrier,
        (ingest, announcements): (&'a Ingest, &'a Announcements),
        frame: &PendingFrame,
    ) -> Self {
        let handled = (frame.requests, frame.announcements);
        let [mut applied, mut read] = [frame.barrier; 2];
        let cursor = announcements.cursor(frame.announcements);
        applied.catch_up(barrier.progress_at(ingest.read_until(frame.requests), cursor));
        read.catch_up(barrier.progress_at(ingest.next(), announcements.next()));
        let (polls, asked_again, concerned) =
            (&barrier.polls, frame.announced_again.clone(), OnceCell::new());
        Self { polls, asked_again, ingest, announcements, handled, applied, read, concerned }
    }

    /// Whether a message that is due has to wait for a request that may cancel it.
    pub(crate) fn hold(&self, message: &Message, now: Now) -> bool {
        if message.flags.has(Flags::CONDITIONAL) && self.asked_again.contains(&message.serial) {
            return true;
        }
        is_cancellable(message)
            && self.applied.holds(message, self.polls, now).is_some()
            && (self.read.holds(message, self.polls, now).is_some() || self.may_concern(message))
    }

    fn may_concern(&self, Message { flags, name, .. }: &Message) -> bool {
        // Requests reach these under another hash, or through another message.
        if flags.has(Flags::SUPERSEDED) || flags.has(Flags::CONDITIONAL) {
            return true;
        }
        self.concerned.get_or_init(|| self.look()).as_ref().is_none_or(|concerned| {
            (concerned.tags && flags.has(Flags::TAGGED))
                || name.is_some_and(|name| concerned.names.contains(&name.hash))
        })
    }

    fn look(&self) -> Option<Concerned> {
        let requests = self.ingest.named_after(self.handled.0);
        let announced = self.announcements.after(self.handled.1).map(|it| Some((it.hash, &it.op)));
        let (mut all, mut concerned) = (requests.chain(announced), Concerned::default());
        for (hash, op) in all.by_ref().take(MOST_LOOKED_AT).flatten() {
            match op {
                IdOp::CancelFilter(_) | IdOp::Pause(..) => return None,
                IdOp::CancelTag => concerned.tags = true,
                _ => _ = concerned.names.insert(hash),
            }
        }
        all.next().is_none().then_some(concerned)
    }
}
