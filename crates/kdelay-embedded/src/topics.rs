//! The topics, with their settings and partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::batch::RecordBatch;
use crate::log::Log;

/// What a partition keeps, unless its topic's settings say to keep everything.
const RETAINED_BYTES: usize = 256 << 20;
const MOST_PARTITIONS: usize = 100_000;
/// Kafka's own.
pub(crate) const DEFAULT_CONFIGS: [(&str, &str); 9] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("max.message.bytes", "1048588"),
    ("message.timestamp.type", "CreateTime"),
    ("min.insync.replicas", "1"),
    ("retention.bytes", "-1"),
    ("retention.ms", "604800000"),
    ("segment.bytes", "1073741824"),
    ("unclean.leader.election.enable", "false"),
];

pub(crate) type Configs = BTreeMap<String, String>;
/// An error, and a sentence for the client's user.
pub(crate) type Refusal = (ResponseError, String);

#[derive(Default)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    /// Those that differ from the defaults.
    pub(crate) configs: Configs,
    /// The service made it for itself, and would halt without it.
    pub(crate) protected: bool,
    partitions: Vec<Log>,
}

impl Topic {
    pub(crate) fn partitions(&self) -> i32 {
        self.partitions.len() as i32
    }

    /// To a number that [`Topics::check_growth`] has accepted.
    pub(crate) fn grow(&mut self, partitions: i32) {
        self.partitions.resize_with(partitions as usize, Log::default);
    }

    fn config(&self, key: &str) -> &str {
        let default = || DEFAULT_CONFIGS.iter().find(|it| it.0 == key).map_or("", |it| it.1);
        self.configs.get(key).map_or_else(default, |value| value.trim())
    }

    fn log(&mut self, partition: i32) -> Result<&mut Log, ResponseError> {
        let log = usize::try_from(partition).ok().and_then(|it| self.partitions.get_mut(it));
        log.ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// Returns the batch's offset, and its time if the broker has stamped it.
    pub(crate) fn append(
        &mut self,
        partition: i32,
        mut batch: RecordBatch,
        timestamp: i64,
    ) -> Result<(i64, Option<i64>), ResponseError> {
        if self.config("max.message.bytes").parse().is_ok_and(|most: usize| batch.len() > most) {
            return Err(ResponseError::MessageTooLarge);
        }
        if self.config("message.timestamp.type") == "LogAppendTime" {
            batch.set_log_append_time(timestamp);
        }
        let expires =
            self.config("retention.ms") != "-1" && self.config("cleanup.policy").contains("delete");
        let log = self.log(partition)?;
        if expires {
            log.keep_latest(RETAINED_BYTES);
        }
        let appended = log.append(batch);
        Ok((appended.base_offset(), appended.log_append_time()))
    }
}

#[derive(Default)]
pub(crate) struct Topics(BTreeMap<String, Topic>);

impl Topics {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Topic)> {
        self.0.iter()
    }

    pub(crate) fn get(&mut self, name: &str) -> Result<&mut Topic, ResponseError> {
        self.0.get_mut(name).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// As `get`, with a sentence if it is missing.
    pub(crate) fn named(&mut self, name: &str) -> Result<&mut Topic, Refusal> {
        self.get(name).map_err(|error| (error, format!("the topic {name:?} does not exist")))
    }

    pub(crate) fn log(&mut self, name: &str, partition: i32) -> Result<&mut Log, ResponseError> {
        self.get(name)?.log(partition)
    }

    pub(crate) fn check_new(&self, name: &str, partitions: i32) -> Result<(), Refusal> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..") || name.len() > 249 || !name.bytes().all(is_legal) {
            let why = format!("{name:?} is not a topic name: use up to 249 of a-z A-Z 0-9 . _ -");
            return Err((ResponseError::InvalidTopicException, why));
        }
        if self.0.contains_key(name) {
            return Err((ResponseError::TopicAlreadyExists, format!("the topic {name} exists")));
        }
        self.check_growth(0, partitions)
    }

    pub(crate) fn check_growth(&self, from: i32, to: i32) -> Result<(), Refusal> {
        let in_all: usize = self.0.values().map(|topic| topic.partitions.len()).sum();
        let why = if to <= from {
            format!("the number of partitions must be more than {from}")
        } else if in_all + (to - from) as usize > MOST_PARTITIONS {
            format!("the embedded broker holds {MOST_PARTITIONS} partitions at most")
        } else {
            return Ok(());
        };
        Err((ResponseError::InvalidPartitions, why))
    }

    pub(crate) fn create(&mut self, name: &str, partitions: i32) -> Result<&mut Topic, Refusal> {
        self.check_new(name, partitions)?;
        let topic = self.0.entry(name.to_owned()).or_default();
        topic.id = Uuid::from_u128(fastrand::u128(2..));
        topic.grow(partitions);
        Ok(topic)
    }

    pub(crate) fn delete(&mut self, name: &str) -> Result<(), Refusal> {
        if self.named(name)?.protected {
            let why = format!("{name} belongs to kdelay; restart `kdelay dev` to empty it");
            return Err((ResponseError::TopicDeletionDisabled, why));
        }
        self.0.remove(name);
        Ok(())
    }
}
