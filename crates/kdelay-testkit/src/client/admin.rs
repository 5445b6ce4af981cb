//! Manages topics and ACLs.
//!
//! Invariant: a change returns only once a broker shows it. Other brokers may lag by a moment.

use std::collections::BTreeMap;
use std::time::Duration;

use pollster::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigEntry, ConfigSource, NewPartitions, NewTopic,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::raw::{self, AclRequest};
use crate::wait::poll_until;
use crate::{Acl, Collector, Isolation, Received, Sink, eventually, eventually_some, seconds};

const TIMEOUT: Duration = seconds(60);
const ATTEMPT_TIMEOUT: Duration = seconds(5);

/// A topic to create: by default one partition, replicated as the cluster says.
#[must_use]
#[derive(Clone, Debug)]
pub struct Topic {
    name: String,
    partitions: i32,
    replicas: Option<Vec<i32>>,
    configs: Vec<(String, String)>,
}

impl Topic {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), partitions: 1, replicas: None, configs: Vec::new() }
    }

    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions, ..self }
    }

    /// Puts every partition on exactly these brokers. When broker 3 of three dies, `[3]` becomes
    /// leaderless and `[1, 3]` falls under its min ISR, while the rest of the cluster goes on.
    pub fn replicas(self, brokers: &[i32]) -> Self {
        Self { replicas: Some(brokers.to_vec()), ..self }
    }

    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.configs.push((key.to_owned(), value.to_owned()));
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionState {
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

pub struct Admin {
    client: AdminClient<DefaultClientContext>,
    config: ClientConfig,
}

impl Admin {
    pub fn new(config: &ClientConfig) -> Self {
        let mut own = config.clone();
        own.set("allow.auto.create.topics", "false").set("isolation.level", "read_uncommitted");
        Self { client: own.create().expect("creating an admin client"), config: config.clone() }
    }

    pub fn create_topic(&self, name: &str, partitions: i32) {
        self.create(Topic::named(name).partitions(partitions));
    }

    pub fn create(&self, topic: Topic) {
        let assignment = topic.replicas.as_deref().map(|ids| vec![ids; topic.partitions as usize]);
        let replication =
            assignment.as_deref().map_or(TopicReplication::Fixed(-1), TopicReplication::Variable);
        let mut new = NewTopic::new(&topic.name, topic.partitions, replication);
        for (key, value) in &topic.configs {
            new = new.set(key, value);
        }
        let mut results =
            block_on(self.client.create_topics([&new], &options())).expect("CreateTopics");
        results.remove(0).expect("creating a topic");
        self.wait_for_leaders(&topic.name, topic.partitions);
    }

    /// Topics of one partition and one replica each, far quicker than one at a time.
    pub fn create_many(&self, names: &[String], configs: &[(&str, &str)]) {
        for names in names.chunks(500) {
            let new = names.iter().map(|name| {
                let topic = NewTopic::new(name, 1, TopicReplication::Fixed(1));
                configs.iter().fold(topic, |topic, (key, value)| topic.set(key, value))
            });
            let new = Vec::from_iter(new);
            let results = block_on(self.client.create_topics(&new, &options()));
            results
                .expect("CreateTopics")
                .into_iter()
                .for_each(|it| _ = it.expect("creating a topic"));
            // The broker opens their logs in order.
            self.wait_for_leaders(&names[names.len() - 1], 1);
        }
    }

    pub fn delete_topic(&self, topic: &str) {
        let mut results =
            block_on(self.client.delete_topics(&[topic], &options())).expect("DeleteTopics");
        results.remove(0).expect("deleting a topic");
        eventually(TIMEOUT, &format!("{topic} to go"), || self.partitions(topic).is_none());
    }

    /// Adds partitions, up to `total`.
    pub fn grow_topic(&self, topic: &str, total: i32) {
        let growth = NewPartitions::new(topic, total as usize);
        let request = self.client.create_partitions([&growth], &options());
        block_on(request).expect("CreatePartitions").remove(0).expect("adding partitions");
        self.wait_for_leaders(topic, total);
    }

    /// Sets one of a topic's settings, and keeps the others.
    pub fn alter_topic(&self, topic: &str, key: &str, value: &str) {
        let kept = self.describe(topic);
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        for entry in kept.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic) {
            change = change.set(&entry.name, entry.value.as_deref().unwrap_or_default());
        }
        let changes = [change.set(key, value)];
        let request = self.client.alter_configs(&changes, &options());
        block_on(request).expect("AlterConfigs").remove(0).expect("altering a topic");
        eventually(TIMEOUT, &format!("{topic} to show {key}={value}"), || {
            self.topic_config(topic).get(key).is_some_and(|shown| shown == value)
        });
    }

    /// A topic's settings, defaults included.
    pub fn topic_config(&self, topic: &str) -> BTreeMap<String, String> {
        self.describe(topic)
            .into_iter()
            .filter_map(|entry| Some((entry.name, entry.value?)))
            .collect()
    }

    /// `None` if the topic does not exist.
    pub fn partitions(&self, topic: &str) -> Option<Vec<PartitionState>> {
        let metadata = eventually_some(TIMEOUT, "a broker to answer", || {
            self.client.inner().fetch_metadata(Some(topic), ATTEMPT_TIMEOUT).ok()
        });
        let partitions = metadata.topics().first()?.partitions().iter();
        let mut states: Vec<_> = partitions
            .map(|partition| PartitionState {
                partition: partition.id(),
                leader: Some(partition.leader()).filter(|&leader| leader >= 0),
                replicas: partition.replicas().to_vec(),
                in_sync: partition.isr().to_vec(),
            })
            .collect();
        states.sort_by_key(|state| state.partition);
        (!states.is_empty()).then_some(states)
    }

    /// Waits until every partition of every topic has a leader and all its replicas in sync.
    pub fn wait_until_in_sync(&self, timeout: Duration) {
        eventually(timeout, "all replicas to be in sync", || {
            self.client.inner().fetch_metadata(None, ATTEMPT_TIMEOUT).is_ok_and(|metadata| {
                let mut all = metadata.topics().iter().flat_map(|topic| topic.partitions());
                all.all(|one| one.leader() >= 0 && one.isr().len() == one.replicas().len())
            })
        });
    }

    /// The first offset, and the one after the last, open transactions included.
    pub fn watermarks(&self, topic: &str, partition: i32) -> (i64, i64) {
        let fetch =
            |admin: &Self| admin.client.inner().fetch_watermarks(topic, partition, ATTEMPT_TIMEOUT);
        let mut outcome = fetch(self);
        poll_until(TIMEOUT, || {
            if outcome.is_err() {
                // A new client, because this one may have cached a lagging broker's metadata.
                outcome = fetch(&Self::new(&self.config));
            }
            outcome.is_ok().then_some(())
        });
        outcome.unwrap_or_else(|error| panic!("no watermarks for {topic}/{partition}: {error}"))
    }

    /// Whether a transaction that has written to the partition stays open for a second.
    pub fn has_stuck_transaction(&self, topic: &str, partition: i32) -> bool {
        let (_, end) = self.watermarks(topic, partition);
        let reader: BaseConsumer = self
            .config
            .clone()
            .set("isolation.level", "read_committed")
            .create()
            .expect("a client");
        let stable = || reader.fetch_watermarks(topic, partition, TIMEOUT).expect("watermarks").1;
        poll_until(seconds(1), || (stable() >= end).then_some(())).is_none()
    }

    /// Resets a group's offset, as an operator would. Waits for the group to be empty.
    pub fn set_group_offset(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let outsider: BaseConsumer =
            self.config.clone().set("group.id", group).create().expect("a client");
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset)).expect("an offset");
        eventually(TIMEOUT, &format!("{group} to take an offset"), || {
            outsider.commit(&offsets, CommitMode::Sync).is_ok()
        });
    }

    /// Deletes a group and its offsets, once it is empty.
    pub fn delete_group(&self, group: &str) {
        eventually(TIMEOUT, &format!("{group} to be deleted"), || {
            block_on(self.client.delete_groups(&[group], &options())).is_ok_and(|it| it[0].is_ok())
        });
    }

    /// Deletes the records before `offset`.
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        let mut cut = TopicPartitionList::new();
        cut.add_partition_offset(topic, partition, Offset::Offset(offset)).expect("an offset");
        let result = block_on(self.client.delete_records(&cut, &options())).expect("DeleteRecords");
        result.elements()[0].error().expect("deleting records");
    }

    /// The bytes of all keys, values and headers between a topic's watermarks, found by reading it.
    pub fn retained_bytes(&self, topic: &str) -> u64 {
        let reader = Collector::start(&self.config, &[topic], Isolation::ReadUncommitted, Bytes(0));
        reader.catch_up(TIMEOUT);
        reader.sink().0 as u64
    }

    pub fn grant(&self, acl: &Acl) {
        self.request_acl(AclRequest::Create, acl);
        eventually(TIMEOUT, &format!("{acl:?}"), || self.request_acl(AclRequest::Describe, acl));
    }

    pub fn revoke(&self, acl: &Acl) {
        assert!(self.request_acl(AclRequest::Describe, acl), "{acl:?} was never granted");
        self.request_acl(AclRequest::Delete, acl);
        eventually(TIMEOUT, "the ACL to go", || !self.request_acl(AclRequest::Describe, acl));
    }

    fn request_acl(&self, request: AclRequest, acl: &Acl) -> bool {
        raw::request_acl(self.client.inner(), request, acl)
            .unwrap_or_else(|error| panic!("{request:?} of {acl:?}: {error}"))
    }

    fn describe(&self, topic: &str) -> Vec<ConfigEntry> {
        let resources = [ResourceSpecifier::Topic(topic)];
        // A broker that does not know the topic yet answers with no entries.
        eventually_some(TIMEOUT, &format!("the settings of {topic}"), || {
            let request = self.client.describe_configs(&resources, &options());
            Some(block_on(request).ok()?.pop()?.ok()?.entries).filter(|entries| !entries.is_empty())
        })
    }

    fn wait_for_leaders(&self, topic: &str, count: i32) {
        eventually(TIMEOUT, &format!("{topic} to have {count} partitions with leaders"), || {
            self.partitions(topic).is_some_and(|states| {
                states.iter().filter(|state| state.leader.is_some()).count() == count as usize
            })
        });
        // Metadata names a leader a moment before it is ready to serve.
        for partition in 0..count {
            self.watermarks(topic, partition);
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

struct Bytes(usize);

impl Sink for Bytes {
    fn accept(&mut self, record: Received) {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers = record.headers.iter().map(|header| header.name.len() + length(&header.value));
        self.0 += length(&record.key) + length(&record.value) + headers.sum::<usize>();
    }
}
