//! Learns when every other shard has answered this one's conditional requests.
//!
//! A shard that holds nothing under a name says nothing, so silence needs a bound. This shard
//! writes a *poll* to `T.ids` after its announcements, and each other one acknowledges it after its
//! answers.
//!
//! Invariant: a message counts as answered only after a poll that followed its latest announcement.

use std::collections::{BTreeMap, BTreeSet};

use kdelay_slotlog::{Announcement, IdOp, IdsOffset, NameHash, Serial, Version};

use crate::clock::{Now, Steady};
use crate::pending_frame::PendingFrame;

/// A partition that is new, or a topic that was recreated, may have missed the poll.
const REPEAT_MS: u64 = 5_000;
/// By then every worker knows of a new partition.
const NEW_PARTITION_MS: u64 = 600_000;
/// The most messages whose answers are tracked one by one.
const MOST_AGAIN: usize = 1 << 16;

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

#[derive(Debug, Default)]
pub(crate) struct Polls {
    /// The messages below this have been answered, but for those in `again`.
    answered_below: Serial,
    wanted_below: Serial,
    /// Those that have been announced again, each with the number of the first poll that followed.
    again: BTreeMap<Serial, u64>,
    /// How many polls there have been, how many of them have ended, and how many have to.
    sent: u64,
    ended: u64,
    wanted: u64,
    outstanding: Option<Outstanding>,
    /// How many the intake has, and whether that is this one alone.
    partitions: u32,
    is_alone: bool,
    /// The highest partition that has announced something lately, and until when that counts.
    highest: Option<(i32, Steady)>,
}

impl Polls {
    /// Ends the poll if all of the intake's `partitions` have acknowledged it.
    pub(crate) fn step(&mut self, partitions: u32, now: Now) {
        self.highest.take_if(|(_, until)| *until <= now.steady);
        let partitions = partitions.max(self.highest.map_or(0, |(it, _)| it.unsigned_abs() + 1));
        if partitions > std::mem::replace(&mut self.partitions, partitions) {
            self.answered_below = Serial(0);
        }
        self.is_alone = partitions == 1;
        let is_complete = |it: &mut Outstanding| it.acknowledged.len() + 1 >= partitions as usize;
        if let Some(poll) = self.outstanding.take_if(is_complete) {
            self.answered_below = self.answered_below.max(poll.below);
            self.ended = poll.version.serial.0 + 1;
            self.again.retain(|_, first| *first >= self.ended);
        }
    }

    /// A partition that has just been added may ask before this worker knows of it.
    pub(crate) fn hear_from(&mut self, partition: i32, now: Now) {
        if partition >= self.highest.map_or(0, |(highest, _)| highest) {
            (self.highest, self.is_alone) =
                (Some((partition, now.steady + NEW_PARTITION_MS)), false);
        }
    }

    pub(crate) fn is_answered(&self, message: Serial) -> bool {
        self.is_alone || (message < self.answered_below && !self.again.contains_key(&message))
    }

    pub(crate) fn want(&mut self, message: Serial) {
        self.wanted_below = self.wanted_below.max(Serial(message.0 + 1));
        self.wanted = self.wanted.max(self.again.get(&message).map_or(0, |first| first + 1));
    }

    pub(crate) fn poll_timeout(&self) -> Steady {
        let at = self.outstanding.as_ref().map_or(Steady::AT_ONCE, |poll| poll.repeat_at);
        let is_wanted = self.wanted_below > self.answered_below || self.wanted > self.ended;
        at.only_if(is_wanted && !self.is_alone)
    }

    fn note_again(&mut self, frame: &PendingFrame) {
        let polled_below = self
            .outstanding
            .as_ref()
            .map_or(self.answered_below, |it| it.below.max(self.answered_below));
        let polled = frame.announced_again.range(..polled_below);
        self.again.extend(polled.map(|&message| (message, self.sent)));
        if frame.wants_poll || self.again.len() > MOST_AGAIN / 16 {
            frame.announced_again.iter().for_each(|&message| self.want(message));
        }
        // Some partition does not answer, so the other messages lose nothing by waiting too.
        if self.again.len() > MOST_AGAIN
            && let Some((first, _)) = std::mem::take(&mut self.again).pop_first()
        {
            self.answered_below = self.answered_below.min(first);
            self.outstanding.iter_mut().for_each(|poll| poll.below = poll.below.min(first));
        }
    }

    /// Ends the frame's announcements with an acknowledgement and a poll, if either is due. The
    /// frame takes in the requests `below`.
    pub(crate) fn add_to(&mut self, frame: &mut PendingFrame, below: Serial, now: Now) {
        let (partition, serial) = (frame.partition, Serial(self.sent));
        let version = Version { appended: now.wall, partition, serial };
        let announcement = |op| Announcement { hash: NameHash([0; 16]), op, version };
        let acknowledgement = frame.polled.map(IdOp::Polled).map(announcement);
        // Both have to follow the answers. A poll that cannot still serves the earlier frames.
        let holds_back = !frame.unannounced.is_empty();
        if holds_back {
            frame.unannounced.extend(acknowledgement);
        } else {
            frame.announced.extend(acknowledgement);
            self.note_again(frame);
        }
        if self.poll_timeout() <= now.steady {
            self.sent += 1;
            let (offset, acknowledged, repeat_at) = Default::default();
            let new = Outstanding { version, below, offset, acknowledged, repeat_at };
            // Those that have acknowledged the first need not be waited for again.
            let poll = self.outstanding.take().filter(|it| it.offset.is_some()).unwrap_or(new);
            self.outstanding = Some(Outstanding { repeat_at: now.steady + REPEAT_MS, ..poll });
            frame.announced.push(announcement(IdOp::Poll));
        }
        if holds_back {
            self.note_again(frame);
        }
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
