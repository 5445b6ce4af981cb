//! Thin, safe, blocking wrappers over librdkafka.
//!
//! Invariant: no topic or header name can panic them, no secret reaches a log, and every call that
//! talks to a broker ends by its time-out.

mod caller;
mod cluster;
mod connection;
mod error;
mod log;
mod member;
#[allow(unsafe_code)]
pub(crate) mod native;
mod producer;
mod reader;
mod sender;
mod transactional;

pub use cluster::{Cluster, Committed, PartitionInfo, Stability, TopicError, TopicInfo};
pub use connection::Connection;
pub use error::{Error, Result};
pub use member::{Change, Generation, GroupProtocol, Member, MemberOptions};
pub(crate) use producer::BATCH_BYTES;
pub use rdkafka::types::RDKafkaErrorCode;
pub use reader::{Drained, Fetched, Isolation, Reader, ReaderOptions};
pub use sender::{Appended, Pipeline, Sender};
pub use transactional::{Report, TransactionalProducer};

/// Tells a client's owner that there is work. It runs on librdkafka's threads with a queue locked,
/// so it must not block, panic or call into the client.
pub type Wake = std::sync::Arc<dyn Fn() + Send + Sync>;

pub(crate) const MAX_TOPIC_NAME: usize = 249;

/// Refuses a name that no Kafka topic can have.
pub(crate) fn check_topic_name(name: &str) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.len() <= MAX_TOPIC_NAME && name.bytes().all(legal) && !matches!(name, "" | "." | "..") {
        return Ok(());
    }
    let shown: String = name.chars().take(MAX_TOPIC_NAME + 1).collect();
    Err(Error::new(
        RDKafkaErrorCode::InvalidTopic,
        format!(
            "{shown:?} is not a topic name: use 1 to {MAX_TOPIC_NAME} ASCII letters, digits, \
             '.', '_' and '-'"
        ),
    ))
}
