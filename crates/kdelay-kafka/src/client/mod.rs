//! Safe, blocking wrappers over librdkafka. All but the producers of batches replace their own
//! client when it stops working.
//!
//! Invariant: no topic or header name can panic them, no secret reaches a log, and every call that
//! talks to a broker ends by its time-out.

mod abandoned;
mod admin_client;
mod auth;
mod batch_producer;
mod call_thread;
mod cluster;
mod connection;
mod error;
mod group_offsets;
mod job;
mod log;
mod member;
#[allow(unsafe_code)]
mod native;
mod overrides;
mod producer;
mod reachability;
mod reader;
mod sender;
mod settings;
mod stall;
mod supervised;
mod timeout;
mod traffic;
mod transactional;
mod types;

pub use abandoned::needs_restart;
pub use auth::TokenSource;
pub use batch_producer::IdempotentProducer;
pub use cluster::Cluster;
pub use connection::Connection;
pub use error::{Error, Result};
pub use member::Member;
pub use native::exit;
pub use native::group::Generation;
pub use producer::compressed_bytes;
pub use rdkafka::types::RDKafkaErrorCode;
pub use reader::Reader;
pub use sender::{Pipeline, Sender};
pub use settings::BATCH_BYTES;
pub(crate) use stall::{CLIENT_KINDS, CLIENT_REPLACEMENTS};
pub use transactional::TransactionalProducer;
pub use types::*;
