//! What the cluster reports about the topics of an intake.

use std::collections::BTreeMap;
use std::time::Duration;

use kdelay_node::{DEAD_LETTER_ROOM, ErrorKind, KafkaError, Layout, Topics};

use super::commands::{Commands, SOME_PRINCIPAL};
use crate::client::{self, Cluster, RDKafkaErrorCode, TopicInfo};

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const MIB: i64 = 1 << 20;
pub(super) const KAFKA_DEFAULT_MAX_BYTES: i64 = MIB + 12;
/// The largest size limit that both Confluent Cloud and MSK Serverless allow.
pub(super) const HOSTED_MAX_BYTES: i64 = 8 * MIB;
pub(super) const MAX_BYTES: &str = "max.message.bytes";
pub(super) const MIN_IN_SYNC: &str = "min.insync.replicas";
pub(super) const UNCLEAN_ELECTIONS: &str = "unclean.leader.election.enable";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Intake,
    State,
    Ids,
    Dead,
    Events,
    /// Not among `ALL`: it is created at its first use, so that a start does not depend on it.
    Done,
}

impl Role {
    pub(super) const ALL: [Self; 5] =
        [Self::Intake, Self::State, Self::Ids, Self::Dead, Self::Events];

    pub(super) fn name(self, topics: &Topics) -> &str {
        match self {
            Self::Intake => &topics.intake,
            Self::State => &topics.state,
            Self::Ids => &topics.ids,
            Self::Dead => &topics.dead,
            Self::Events => &topics.events,
            Self::Done => &topics.done,
        }
    }

    pub(super) fn operations(self) -> &'static [&'static str] {
        match self {
            Self::State | Self::Ids => &["Read", "Write", "Delete", "DescribeConfigs"],
            Self::Intake | Self::Dead | Self::Events | Self::Done => {
                &["Read", "Write", "DescribeConfigs"]
            }
        }
    }
}

pub(super) struct Described {
    pub(super) info: Result<TopicInfo, KafkaError>,
    pub(super) settings: Option<BTreeMap<String, String>>,
}

pub(super) struct IntakeMetadata<'a> {
    pub(super) topics: &'a Topics,
    pub(super) commands: Commands,
    /// In the order of `Role::ALL`.
    pub(super) described: [Described; 5],
    /// How many are up; at least one.
    pub(super) brokers: u16,
    /// The settings that the cluster would not take, as far as this process has tried.
    pub(super) refused: Vec<(Role, &'static str)>,
}

impl<'a> IntakeMetadata<'a> {
    /// As on a cluster that has none of the topics.
    pub(super) fn empty(topics: &'a Topics, commands: Commands) -> Self {
        let missing = KafkaError::new(ErrorKind::Missing, "");
        let described = Role::ALL.map(|_| Described { info: Err(missing.clone()), settings: None });
        Self { topics, commands, described, brokers: 1, refused: Vec::new() }
    }

    pub(super) fn fetch(cluster: &Cluster, topics: &'a Topics) -> client::Result<Self> {
        let mut found = Self::empty(topics, Commands::new(cluster.brokers(), SOME_PRINCIPAL));
        let names = Role::ALL.map(|role| role.name(topics));
        let infos = cluster.describe_topics(&names, TIMEOUT)?;
        let configs = cluster.topic_configs(&names, TIMEOUT)?;
        for ((described, info), settings) in found.described.iter_mut().zip(infos).zip(configs) {
            *described = Described { info, settings };
        }
        found.brokers = cluster.broker_count(TIMEOUT)?.try_into().unwrap_or(u16::MAX).max(1);
        Ok(found)
    }

    fn info(&self, role: Role) -> Option<&TopicInfo> {
        self.described[role as usize].info.as_ref().ok()
    }

    pub(super) fn setting(&self, role: Role, key: &str) -> Option<&str> {
        self.described[role as usize].settings.as_ref()?.get(key).map(String::as_str)
    }

    pub(super) fn number(&self, role: Role, key: &str) -> Option<i64> {
        self.setting(role, key)?.parse().ok()
    }

    pub(super) fn intake_max_bytes(&self) -> i64 {
        self.number(Role::Intake, MAX_BYTES).unwrap_or(KAFKA_DEFAULT_MAX_BYTES)
    }

    pub(super) fn dead_min_bytes(&self) -> i64 {
        self.intake_max_bytes().saturating_add(DEAD_LETTER_ROOM as i64).min(i32::MAX.into())
    }

    /// A size for dead letters that a cluster will allow, hosted or not.
    pub(super) fn dead_portable_bytes(&self) -> i64 {
        let intake = self.intake_max_bytes();
        intake.saturating_mul(8).min(HOSTED_MAX_BYTES).max(intake)
    }

    /// The replica count of the partition that has fewest.
    pub(super) fn replicas(&self, role: Role) -> Option<u16> {
        self.info(role)?.partitions.iter().map(|it| it.replicas).min()?.try_into().ok()
    }

    pub(super) fn partitions(&self, role: Role) -> Option<u32> {
        self.info(role).map(|info| info.partitions.len() as u32)
    }

    pub(super) fn is_missing(&self, role: Role) -> bool {
        self.described[role as usize].info.as_ref().is_err_and(|it| it.kind == ErrorKind::Missing)
    }

    pub(super) fn has_leaders(&self, role: Role) -> bool {
        self.info(role).is_some_and(|info| info.partitions.iter().all(|it| it.has_leader))
    }

    pub(super) fn is_ready(&self, role: Role) -> bool {
        self.has_leaders(role) && self.described[role as usize].settings.is_some()
    }

    pub(super) fn layout(&self) -> client::Result<Layout> {
        let all_exist = Role::ALL.iter().all(|&role| self.info(role).is_some());
        let limit = self.number(Role::Dead, MAX_BYTES).unwrap_or(KAFKA_DEFAULT_MAX_BYTES);
        match (all_exist, self.partitions(Role::Intake), limit.try_into()) {
            (true, Some(partitions), Ok(dead_max_bytes)) => {
                Ok(Layout { partitions, dead_max_bytes })
            }
            _ => Err(RDKafkaErrorCode::UnknownTopic.into()),
        }
    }

    pub(super) fn set_command(&self, role: Role, key: &'static str, value: &str) -> String {
        if self.refused.contains(&(role, key)) {
            return format!("# the cluster does not let kdelay choose {key}; ask whoever runs it");
        }
        self.commands.set(role.name(self.topics), key, value)
    }
}
