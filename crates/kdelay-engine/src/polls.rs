//! Learns when every other shard has answered this one's conditional requests.
//!
//! A shard that holds nothing under a name says nothing, so silence needs a bound. This shard
//! writes a *poll* to `T.ids` after its announcements, and each other one acknowledges it after its
//! answers.
//!
//! Invariant: a message counts as answered only after a poll that followed its latest announcement.

use std::collections::BTreeSet;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Announcement, IdOp, IdsOffset, NameHash, Serial, Version};

use crate::clock::{Now, Steady};
use crate::pending_frame::PendingFrame;

/// A partition that is new, or a topic that was recreated, may have missed the poll.
const REPEAT_MS: u64 = 5_000;

#[derive(Debug)]
struct Outstanding {
    version: Version,
    /// The messages that it speaks for.
    below: Serial,
    /// Known once it has been read back.
    offset: Option<IdsOffset>,
    acknowledged: BTreeSet<i32>,
    repeat_at: Steady,
}

/// What the latest poll that has ended vouches for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answered {
    pub below: Serial,
    pub asked_at: UnixMillis,
}

#[derive(Debug, Default)]
pub(crate) struct Polls {
    answered: Answered,
    /// The same, less the messages that have been announced again since.
    answered_below: Serial,
    wanted_below: Serial,
    outstanding: Option<Outstanding>,
    sent: u64,
    /// The intake has no other partition.
    is_alone: bool,
}

impl Polls {
    /// The messages below this have been answered.
    pub(crate) fn answered_below(&mut self, partitions: u32) -> Serial {
        self.is_alone = partitions == 1;
        if self.is_alone {
            return Serial(u64::MAX);
        }
        let is_complete = |it: &mut Outstanding| it.acknowledged.len() + 1 >= partitions as usize;
        if let Some(poll) = self.outstanding.take_if(is_complete) {
            self.answered_below = self.answered_below.max(poll.below);
            let below = self.answered.below.max(poll.below);
            self.answered = Answered { below, asked_at: poll.version.appended };
        }
        self.answered_below
    }

    pub(crate) fn answered(&self) -> Answered {
        self.answered
    }

    pub(crate) fn want(&mut self, message: Serial) {
        self.wanted_below = self.wanted_below.max(Serial(message.0 + 1));
    }

    pub(crate) fn poll_timeout(&self) -> Steady {
        let at = self.outstanding.as_ref().map_or(Steady::AT_ONCE, |poll| poll.repeat_at);
        at.only_if(self.wanted_below > self.answered_below)
    }

    /// Ends the frame's announcements with an acknowledgement and a poll, if either is due. The
    /// frame takes in the requests `below`.
    pub(crate) fn add_to(&mut self, frame: &mut PendingFrame, below: Serial, now: Now) {
        if let Some(again) = frame.announced_again {
            self.answered_below = self.answered_below.min(again);
            self.outstanding.iter_mut().for_each(|poll| poll.below = poll.below.min(again));
        }
        frame.wants_poll.filter(|_| !self.is_alone).into_iter().for_each(|it| self.want(it));
        let (partition, serial) = (frame.partition, Serial(self.sent));
        let version = Version { appended: now.wall, partition, serial };
        let announcement = |op| Announcement { hash: NameHash([0; 16]), op, version };
        frame.announced.extend(frame.polled.map(IdOp::Polled).map(announcement));
        if self.poll_timeout() > now.steady {
            return;
        }
        self.sent += 1;
        let (offset, acknowledged, repeat_at) = Default::default();
        let new = Outstanding { version, below, offset, acknowledged, repeat_at };
        // Those that have acknowledged the first need not be waited for again.
        let poll = self.outstanding.take().filter(|it| it.offset.is_some()).unwrap_or(new);
        self.outstanding = Some(Outstanding { repeat_at: now.steady + REPEAT_MS, ..poll });
        frame.announced.push(announcement(IdOp::Poll));
    }

    pub(crate) fn aborted(&mut self, frame: &PendingFrame) {
        if frame.announced.last().is_some_and(|it| it.op == IdOp::Poll) {
            self.outstanding = None;
        }
    }

    /// `last` ends the notice at this offset.
    pub(crate) fn read_back(&mut self, offset: IdsOffset, last: &Announcement) {
        if let Some(poll) = self.outstanding.as_mut().filter(|it| it.version == last.version) {
            poll.offset = poll.offset.or((last.op == IdOp::Poll).then_some(offset));
        }
    }

    /// These announcements have taken effect.
    pub(crate) fn applied<'a>(&mut self, announcements: impl Iterator<Item = &'a Announcement>) {
        let Some(Outstanding { offset: Some(offset), acknowledged, .. }) = &mut self.outstanding
        else {
            return;
        };
        let is_past = |it: &&Announcement| matches!(it.op, IdOp::Polled(until) if until > *offset);
        acknowledged.extend(announcements.filter(is_past).map(|it| it.version.partition));
    }
}
