//! A failed call to Kafka, in the terms that a node acts on.

pub type Result<T, E = KafkaError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct KafkaError {
    pub kind: ErrorKind,
    /// A sentence for people.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A time-out, a lost connection or an election. The request may still take effect.
    Retriable,
    /// An open transaction holds the offsets that were asked for.
    UnstableOffsets,
    /// The topic or partition does not exist.
    Missing,
    TopicDenied,
    GroupDenied,
    TransactionalIdDenied,
    /// The generation that was sent is no longer the group's.
    Rebalanced,
    /// Another process has this static member's instance id.
    InstanceIdInUse,
    /// A newer producer has the transactional id, or the broker has timed the transaction out.
    Fenced,
    /// The producer's own state is at fault, as when the broker has forgotten its id.
    ProducerState,
    /// The client dropped the record because its transaction had failed.
    Purged,
    /// The broker refuses the record for what it is: too large, say, or with no key.
    Rejected,
    InvalidTransactionTimeout,
    /// The cluster does not have the request.
    Unsupported,
    Other,
}

impl KafkaError {
    pub fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    /// Says what was being done, in front of the cause.
    pub(crate) fn during(self, action: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{action}: {}", self.detail))
    }
}
