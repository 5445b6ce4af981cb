//! What Kafka says about a partition, and what that means for a cache of it.
//!
//! Invariant: a cache is called redundant only on evidence that the log holds all of it.

use kdelay_slotlog::{DecodeError, IdsOffset, IntakeOffset, LogOffset, ShardImage};

/// About what a busy shard writes between two checkpoints. An older cache would repeat too much.
const MOST_MISSED_OFFSETS: u64 = 2_000;

/// What Kafka says about a partition, taken once the group's offsets are stable.
#[derive(Clone, Debug, Default)]
pub struct PartitionBounds {
    pub cluster: String,
    pub log_start: LogOffset,
    pub log_end: LogOffset,
    /// 0 if the broker gives none.
    pub intake_id: u128,
    pub intake_start: IntakeOffset,
    pub intake_end: IntakeOffset,
    pub ids_start: IdsOffset,
    pub ids_end: IdsOffset,
    pub group_offset: Option<IntakeOffset>,
    pub last_committed: Option<CommittedFrame>,
    pub accept_data_loss: bool,
}

/// The frame that was committed together with the group's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommittedFrame {
    pub log_id: u64,
    pub sequence: u64,
    /// How many messages the shard held after that frame, and the frame's trim offset. The first
    /// release gives neither.
    pub pending: Option<u64>,
    pub trim_offset: Option<LogOffset>,
}

/// Why a partition must not be served until an operator has acted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("the state log was written by a newer version of kdelay; run that version or later")]
    Newer,
    #[error("the state log cannot be read at offset {offset}: {cause}; {ACCEPT}")]
    Unreadable { offset: LogOffset, cause: DecodeError },
    #[error(
        "the state log forks at offset {0}: two owners wrote to it, or a frame is lost; {ACCEPT}"
    )]
    Fork(LogOffset),
    #[error(
        "the state topic was recreated or truncated, so pending messages may be lost; {ACCEPT}"
    )]
    LogLost,
    #[error(
        "the intake topic was recreated or truncated, so unread requests may be lost \
         (pending messages are safe); {ACCEPT}"
    )]
    IntakeLost,
}

impl Halt {
    /// Whether the log seemed damaged or incomplete.
    pub fn is_in_the_log(&self) -> bool {
        matches!(self, Self::Unreadable { .. } | Self::Fork(_) | Self::LogLost)
    }
}

const ACCEPT: &str = "to go on with what is left, start once with --accept-data-loss";

impl PartitionBounds {
    /// Whether a replay may go on from this checkpoint. If not, the cache is rebuilt.
    pub fn admits(&self, image: &ShardImage) -> Result<bool, Halt> {
        let other_log = self.last_committed.is_some_and(|it| it.log_id != image.header.log_id);
        if image.cluster != self.cluster || other_log {
            return Ok(false);
        }
        if image.log_end > self.log_end {
            return if self.accept_data_loss { Ok(false) } else { Err(Halt::LogLost) };
        }
        // Even if the log now starts beyond it, it may lack no frame, and be the only copy.
        let may_be_only_copy = image.rebuild.is_none() && !self.makes_redundant(image);
        Ok(image.log_end >= self.log_start || may_be_only_copy)
    }

    /// The last frame's trim offset, if the log still has records below it.
    pub(super) fn untrimmed_until(&self) -> Option<LogOffset> {
        self.last_committed?.trim_offset.filter(|&it| self.log_start < it && it < self.log_end)
    }

    /// Whether the group's offset vouches that every pending message is in the log.
    pub fn log_is_whole(&self) -> bool {
        self.last_committed.is_some_and(|last| last.trim_offset >= Some(self.log_start))
    }

    /// Whether the log has lost its head, and this checkpoint has nearly all of that.
    pub(super) fn lacks_head_of(&self, image: &ShardImage) -> bool {
        let trim_offset = self.last_committed.and_then(|it| it.trim_offset);
        let missed = self.log_start.0.saturating_sub(image.log_end.0);
        trim_offset.is_some_and(|trim_offset| trim_offset < self.log_start)
            && (1..=MOST_MISSED_OFFSETS).contains(&missed)
    }

    /// Whether the log is whole, and has everything that this checkpoint has.
    pub fn makes_redundant(&self, image: &ShardImage) -> bool {
        let is_ahead = self.last_committed.is_some_and(|last| {
            last.log_id == image.header.log_id && last.sequence >= image.header.sequence
        });
        let is_this_log = image.cluster == self.cluster && image.log_end <= self.log_end;
        self.log_is_whole() && is_ahead && is_this_log
    }
}
