//! One kdelay instance: group membership, transactions, restores and housekeeping around the engine.
//!
//! A [`Node`] runs some workers for each intake. A worker is one member of the intake's consumer
//! group: one task that steps an engine, and a few that wait on Kafka or the disk for it.
//!
//! Invariant: Kafka, the disk, time and threads are reached only through a [`Host`], so the
//! simulator runs the same decisions as the service.

// Futures stay on the thread of the task that made them, so they need no `Send` bound.
#![allow(async_fn_in_trait)]

mod bounds;
mod broker;
mod clock;
mod commit;
mod context;
mod error;
mod export;
mod handover;
mod host;
mod intake_handle;
mod node;
mod offset_metadata;
mod progress;
mod replayer;
mod restore;
mod settings;
mod standby;
mod status;
mod status_board;
mod task;
mod telemetry;
mod worker;

pub use broker::*;
pub use error::{ErrorKind, KafkaError, Result};
pub use export::{ExportedShard, Step, export};
pub use host::Host;
pub use intake_handle::{Answer, IntakeHandle, Owner, Page, QueryError, Watch};
pub use kdelay_engine::TargetStatus;
pub use node::Node;
pub use progress::Progress;
pub use settings::{DEAD_LETTER_ROOM, Layout, Limits, NodeSettings, Topics, max_request_bytes};
pub use status::{
    IntakeStatus, PartitionState, PartitionStatus, RestoreStatus, StandbyCopies, WorkerStatus,
};
pub use telemetry::{LATENESS_BUCKETS, describe_metrics};
