//! What the engine asks its worker to do, besides committing batches.

use std::sync::Arc;

use kdelay_slotlog::{
    ColdRead, Extent, IdsOffset, IntakeOffset, LogOffset, ShardImage, SlotChange,
};

use crate::query::Reply;

/// One assignment of a partition to an engine. Answers for an earlier one are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId {
    pub partition: i32,
    pub(crate) assignment: u64,
}

/// Must be carried out in order, for each shard.
#[derive(Debug)]
pub enum DiskOp {
    Apply(Vec<SlotChange>),
    /// Answer with [`Engine::payloads_read`](crate::Engine::payloads_read).
    Read(Vec<Extent>),
    /// Answer with [`Engine::cold_read`](crate::Engine::cold_read).
    ReadCold(ColdRead),
    /// Answer with [`Engine::checkpointed`](crate::Engine::checkpointed), even if it failed.
    Checkpoint(Box<ShardImage>),
    /// Whether the files hold messages that the log lacks.
    SetLastCopy(bool),
}

/// The answer to [`Command::GroupBarrier`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupBarrierResult {
    /// The end of `T.ids`.
    Done(IdsOffset),
    /// Some partition has yet to reach its end offset, or Kafka did not say. These are the end
    /// offsets by partition, if they are known.
    Behind(Option<Vec<IntakeOffset>>),
}

/// Of the commands that need an answer, one of each kind is outstanding at most, reads apart.
#[derive(Debug)]
pub enum Command {
    Disk(ShardId, DiskOp),
    /// Fetch these intake partitions' end offsets: their high watermarks.
    /// Answer with [`Engine::end_offsets_fetched`](crate::Engine::end_offsets_fetched).
    FetchEndOffsets(Vec<i32>),
    /// Fetch every intake partition's end offset, wait a while for its named requests to be
    /// announced up to there, then fetch the end of `T.ids`. If this goes on with an earlier
    /// attempt it has that one's end offsets, and nothing beyond those is waited for.
    /// Answer with [`Engine::group_barrier_ended`](crate::Engine::group_barrier_ended).
    GroupBarrier(Option<Vec<IntakeOffset>>),
    /// Answer with [`Engine::targets_described`](crate::Engine::targets_described).
    DescribeTargets(Vec<Arc<str>>),
    /// A committed frame allows the partition of `T.state` to be trimmed up to here.
    Trim(i32, LogOffset),
    /// One shard's reply to [`Engine::query`](crate::Engine::query).
    Reply {
        token: u64,
        partition: i32,
        reply: Reply,
    },
    /// The shard has met something that it must not pass over. Release it, and say why.
    Halt(ShardId, String),
    /// Tell the operator.
    Warn(String),
}
