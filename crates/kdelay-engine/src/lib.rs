//! kdelay's shards as a deterministic state machine, with no I/O and no clock of its own.
//!
//! A worker restores a shard with [`Replay`], gives it to an [`Engine`], and then loops:
//!
//! 1. feed in requests, notices and the results of earlier [`Command`]s;
//! 2. call [`Engine::step`], and [`Engine::seal`] for the next [`Batch`];
//! 3. commit that batch as one transaction, and report how it ended;
//! 4. carry out [`Engine::take_commands`], and sleep until [`Engine::poll_timeout`].
//!
//! To deliver at least once, it also sends what [`Engine::seal_deliveries`] gives it.
//!
//! Invariant: nothing durable changes until a batch has committed, so an aborted batch is simply
//! made again.

mod announcements;
mod barrier;
mod batch;
mod batch_builder;
mod clock;
mod command;
mod conditional;
mod config;
mod context;
mod dispatch;
mod engine;
mod erasure;
mod filter;
mod id_ops;
mod ingest;
mod log_writer;
mod lookups;
mod maintenance;
mod message;
mod pauses;
mod pending;
mod pending_frame;
mod polls;
mod prefetch;
mod queries;
mod query;
mod replay;
mod scan;
mod series;
mod shard;
mod status;
mod store;
mod sweep;
mod targets;
mod throttle;

pub use batch::{Acked, Batch, BatchCounts, Destination, Outgoing};
pub use command::{Command, DiskOp, GroupBarrierResult, ShardId};
pub use config::{Config, Delivery, Events, Partitioner, Tuning};
pub use engine::{Engine, IdsPositions};
pub use filter::Candidate;
pub use ingest::{DiskState, check_import};
pub use kdelay_slotlog::Filter;
pub use pending::{Pending, PendingOptions, PendingSeries};
pub use query::{
    CancelProgress, CountQuery, Counts, Cursor, ListQuery, MatchQuery, Matched, Query, Reply,
};
pub use replay::{
    CommittedFrame, Contents, Halt, PartitionBounds, Replay, ReplayError, Restored, Stored,
};
pub use status::{MaintenanceCounts, ShardStatus, TargetStatus};
pub use targets::{Abort, Blame, TopicMetadata};
pub use throttle::Throttle;

#[cfg(test)]
mod tests;
