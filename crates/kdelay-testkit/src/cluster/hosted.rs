//! Gives a real broker the topic rules of a hosted service.
//!
//! Invariant: the broker itself refuses, so a client meets the error code that the service gives.

pub(super) const POLICY_CLASS: &str = "HostedPolicy";

/// A service whose rules for creating and altering topics a cluster can take on.
///
/// Only those rules and the topics' defaults are imitated: not its quotas, its authentication, or
/// the requests and settings that it hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosted {
    /// A short list of settings, segments of 50 MiB or more, and records of at most 8 MiB. It wants
    /// three replicas, which here is one on every broker of a smaller cluster.
    ConfluentCloud,
    /// Seven settings, and records of at most 8 MiB. Retention is limited by size unless set.
    MskServerless,
}

impl Hosted {
    pub(super) fn broker_properties(self, replicas: usize) -> String {
        let defaults = match self {
            Self::ConfluentCloud => "message.max.bytes=2097164\nlog.segment.bytes=104857600\n",
            Self::MskServerless => "log.retention.bytes=268435456000\n",
        };
        format!(
            "create.topic.policy.class.name={POLICY_CLASS}\n\
             alter.config.policy.class.name={POLICY_CLASS}\n\
             hosted.service={self:?}\nhosted.replicas={replicas}\n{defaults}"
        )
    }
}
