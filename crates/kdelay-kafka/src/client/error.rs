//! The errors of the client layer.

use std::fmt;

use kdelay_node::{ErrorKind, KafkaError};

use super::RDKafkaErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A code to act on, and a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub code: RDKafkaErrorCode,
    pub detail: String,
}

impl Error {
    pub fn new(code: RDKafkaErrorCode, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into() }
    }

    pub(super) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(RDKafkaErrorCode::InvalidArgument, detail)
    }

    /// What to append to a message about a time-out.
    pub(super) fn suffix(last_error: Option<Self>) -> String {
        last_error.map(|error| format!(" (last error: {error})")).unwrap_or_default()
    }

    /// Says what was being done, in front of the cause.
    pub(crate) fn during(self, action: impl fmt::Display) -> Self {
        Self::new(self.code, format!("{action}: {}", self.detail))
    }

    /// What to look at after a failure to connect.
    pub fn connection_remedy(&self) -> &'static str {
        match self.code {
            // librdkafka's words when it has no token, and so has asked no broker.
            RDKafkaErrorCode::Authentication if self.detail.contains("Failed to acquire") => {
                "check the token's source: --oauth-token-file, the AWS credentials, or \
                 sasl.oauthbearer.token.endpoint.url with the client's id and secret"
            }
            RDKafkaErrorCode::Authentication => {
                "check the credentials, and that the brokers' port takes this way of signing in"
            }
            _ => "check --brokers, and any -X settings for TLS or SASL",
        }
    }

    /// Whether the cause is of a kind that heals by itself, such as a restart or an election.
    pub fn is_retriable(&self) -> bool {
        use RDKafkaErrorCode::*;
        matches!(
            self.code,
            BrokerTransportFailure
                | AllBrokersDown
                | Resolve
                | DestroyBroker
                | OperationTimedOut
                | TimedOutQueue
                | RequestTimedOut
                | NetworkException
                | BrokerNotAvailable
                | LeaderNotAvailable
                | NotLeaderForPartition
                | ReplicaNotAvailable
                | OffsetNotAvailable
                | FencedLeaderEpoch
                | UnknownLeaderEpoch
                | KafkaStorageError
                | NotController
                | RebootstrapRequired
                | Partial
                | WaitingForCoordinator
                | NotCoordinator
                | CoordinatorNotAvailable
                | CoordinatorLoadInProgress
                | UnstableOffsetCommit
        )
    }

    /// Whether the topic or partition is unknown, to the broker or only to this client so far.
    pub fn is_missing(&self) -> bool {
        use RDKafkaErrorCode::*;
        matches!(
            self.code,
            UnknownTopic | UnknownPartition | UnknownTopicOrPartition | UnknownTopicId
        )
    }
}

impl From<RDKafkaErrorCode> for Error {
    fn from(code: RDKafkaErrorCode) -> Self {
        Self::new(code, code.to_string())
    }
}

impl From<Error> for KafkaError {
    fn from(error: Error) -> Self {
        use RDKafkaErrorCode::*;
        let kind = match error.code {
            UnstableOffsetCommit => ErrorKind::UnstableOffsets,
            _ if error.is_retriable() => ErrorKind::Retriable,
            _ if error.is_missing() => ErrorKind::Missing,
            TopicAuthorizationFailed => ErrorKind::TopicDenied,
            GroupAuthorizationFailed => ErrorKind::GroupDenied,
            TransactionalIdAuthorizationFailed => ErrorKind::TransactionalIdDenied,
            IllegalGeneration | UnknownMemberId | RebalanceInProgress | StaleMemberEpoch => {
                ErrorKind::Rebalanced
            }
            FencedInstanceId => ErrorKind::InstanceIdInUse,
            Fatal | Fenced | InvalidProducerEpoch | ProducerFenced => ErrorKind::Fenced,
            State
            | InvalidTransactionalState
            | InvalidProducerIdMapping
            | UnknownProducerId
            | OutOfOrderSequenceNumber
            | QueueFull => ErrorKind::ProducerState,
            PurgeQueue | PurgeInflight => ErrorKind::Purged,
            MessageSizeTooLarge
            | MessageBatchTooLarge
            | InvalidRecord
            | InvalidDifferentRecord
            | InvalidMessage
            | InvalidMessageSize
            | InvalidTimestamp
            | PolicyViolation
            | UnsupportedForMessageFormat => ErrorKind::Rejected,
            InvalidTransactionTimeout => ErrorKind::InvalidTransactionTimeout,
            UnsupportedFeature => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error.detail)
    }
}
