//! What the cluster holds: kdelay's own topics in full, the group's offsets, and the targets' ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_node::{Committed, ErrorKind, KafkaError, PartitionInfo, Result, TopicInfo};
use serde::Deserialize;

use super::log::Log;
use crate::request::RawRecord;
use crate::targets::{self, Health, target};

pub(crate) const INTAKE: &str = "delay";
pub(crate) const DEAD: &str = "delay.dead";
pub(crate) const EVENTS: &str = "delay.events";

/// The topics that kdelay reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Own {
    Intake,
    State,
    Ids,
}

impl Own {
    pub(crate) fn named(topic: &str) -> Option<Self> {
        match topic {
            INTAKE => Some(Self::Intake),
            "delay.state" => Some(Self::State),
            "delay.ids" => Some(Self::Ids),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub timestamp: u64,
    /// The timestamp is the broker's.
    pub log_append_time: bool,
    pub record: Arc<RawRecord>,
}

/// What the checks read of a group offset's metadata.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct OffsetMetadata {
    pub sequence: u64,
    pub pending: u64,
}

impl OffsetMetadata {
    pub(crate) fn of(committed: &Committed) -> Option<Self> {
        serde_json::from_str(&committed.metadata).ok()
    }
}

pub(crate) struct Topics {
    pub cluster_id: &'static str,
    pub intake_id: u128,
    pub intake: Vec<Log<Stored>>,
    pub state: Vec<Log<Stored>>,
    pub ids: Log<Stored>,
    pub offsets: BTreeMap<i32, Committed>,
    pub flaky: Health,
    pub refuses_trims: bool,
    ends: BTreeMap<(Arc<str>, i32), u64>,
}

impl Topics {
    pub(crate) fn new(partitions: usize) -> Self {
        let logs = || (0..partitions).map(|_| Log::default()).collect();
        Self {
            cluster_id: "first",
            intake_id: 1,
            intake: logs(),
            state: logs(),
            ids: Log::default(),
            offsets: BTreeMap::new(),
            flaky: Health::Fine,
            refuses_trims: false,
            ends: BTreeMap::new(),
        }
    }

    pub(crate) fn log(&self, topic: Own, partition: i32) -> Result<&Log<Stored>> {
        let log = match topic {
            Own::Intake => self.intake.get(partition as usize),
            Own::State => self.state.get(partition as usize),
            Own::Ids => Some(&self.ids),
        };
        log.ok_or_else(|| KafkaError::new(ErrorKind::Missing, "unknown partition"))
    }

    pub(crate) fn log_mut(&mut self, topic: Own, partition: i32) -> &mut Log<Stored> {
        match topic {
            Own::Intake => &mut self.intake[partition as usize],
            Own::State => &mut self.state[partition as usize],
            Own::Ids => &mut self.ids,
        }
    }

    pub(crate) fn metadata(&self, partition: i32) -> Option<OffsetMetadata> {
        OffsetMetadata::of(self.offsets.get(&partition)?)
    }

    pub(crate) fn state_bytes(&self, partition: i32) -> usize {
        let log = &self.state[partition as usize];
        let records = (log.start..log.end()).filter_map(|offset| log.committed(offset));
        records.map(|it| it.record.value.as_ref().map_or(0, Vec::len)).sum()
    }

    /// For a topic that nobody here reads. A record takes its offset whether or not it commits.
    pub(crate) fn take_offset(&mut self, topic: &Arc<str>, partition: i32) -> u64 {
        let end = self.ends.entry((Arc::clone(topic), partition)).or_default();
        *end += 1;
        *end - 1
    }

    pub(crate) fn health(&self, topic: &str) -> Health {
        match topic {
            target::FLAKY => self.flaky,
            target::ABSENT => Health::Missing,
            _ => Health::Fine,
        }
    }

    pub(crate) fn describe(&self, topic: &str) -> Result<TopicInfo> {
        let (id, partitions) = match Own::named(topic) {
            Some(Own::Intake) => (self.intake_id, self.intake.len() as i32),
            Some(Own::State) => (0, self.state.len() as i32),
            Some(Own::Ids) => (0, 1),
            None => (0, targets::partitions_of(topic)),
        };
        let health = self.health(topic);
        if health == Health::Missing {
            return Err(KafkaError::new(ErrorKind::Missing, "unknown topic"));
        }
        let info = |partition| {
            let has_leader = health != Health::Leaderless(partition);
            PartitionInfo { has_leader, in_sync: if has_leader { 3 } else { 0 }, replicas: 3 }
        };
        let (may_write, partitions) =
            (health != Health::Denied, (0..partitions).map(info).collect());
        Ok(TopicInfo { id, may_read: true, may_write, partitions })
    }

    pub(crate) fn config(&self, topic: &str) -> Option<BTreeMap<String, String>> {
        let is_shown = topic != target::SECRETIVE && self.health(topic) != Health::Missing;
        let max_bytes =
            targets::max_bytes_of(topic).map(|it| ("max.message.bytes", it.to_string()));
        let policy = (topic == target::COMPACTED).then(|| ("cleanup.policy", "compact".to_owned()));
        let settings = max_bytes.into_iter().chain(policy);
        is_shown.then(|| settings.map(|(key, value)| (key.to_owned(), value)).collect())
    }
}
