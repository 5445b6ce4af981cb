//! Makes a node's calls to Kafka with librdkafka. Each blocks the thread of the task that makes it.

use std::collections::BTreeMap;
use std::time::Duration;

use kdelay_node::{Broker, Committed, OffsetSpec, ReaderOptions, Result, Stability};
use kdelay_node::{TopicInfo, Topics, Wake};

use crate::client::{self, Cluster, Generation, GroupProtocol, MemberOptions};
use crate::topics;

pub struct Librdkafka {
    pub cluster: Cluster,
    pub group_protocol: GroupProtocol,
    pub session_timeout: Duration,
}

impl Broker for Librdkafka {
    type Generation = Generation;
    type Member = client::Member;
    type Transactional = client::TransactionalProducer;
    type Idempotent = client::IdempotentProducer;
    type Reader = client::Reader;

    fn cluster_id(&self) -> &str {
        self.cluster.id()
    }

    fn join(&self, topics: &Topics, instance_id: String, wake: Wake) -> Result<client::Member> {
        let options = MemberOptions {
            group: topics.group.clone(),
            topic: topics.intake.clone(),
            instance_id,
            protocol: self.group_protocol,
            session_timeout: self.session_timeout,
        };
        Ok(client::Member::join(&self.cluster.connection, options, wake)?)
    }

    fn transactional_producer(
        &self,
        topics: &Topics,
        id: &str,
        timeout: Duration,
    ) -> Result<Self::Transactional> {
        let mut producer =
            client::TransactionalProducer::new(&self.cluster.connection, id, timeout)?;
        producer.warm(&topics.state);
        Ok(producer)
    }

    fn idempotent_producer(&self, topics: &Topics, timeout: Duration) -> Result<Self::Idempotent> {
        Ok(client::IdempotentProducer::new(&self.cluster.connection, &topics.state, timeout)?)
    }

    fn reader(&self, options: ReaderOptions, wake: Wake) -> Result<client::Reader> {
        Ok(client::Reader::new(&self.cluster.connection, options, wake)?)
    }

    async fn describe_topics(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Result<TopicInfo>>> {
        Ok(self.cluster.describe_topics(topics, timeout)?)
    }

    async fn topic_configs(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Option<BTreeMap<String, String>>>> {
        Ok(self.cluster.topic_configs(topics, timeout)?)
    }

    async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
        timeout: Duration,
    ) -> Result<Vec<u64>> {
        Ok(self.cluster.list_offsets(topic, partitions, spec, timeout)?)
    }

    async fn committed(
        &self,
        topics: &Topics,
        partitions: &[i32],
        stability: Stability,
        timeout: Duration,
    ) -> Result<Vec<Option<Committed>>> {
        Ok(self.cluster.committed(&topics.group, &topics.intake, partitions, stability, timeout)?)
    }

    async fn delete_records(
        &self,
        topic: &str,
        below: &[(i32, u64)],
        timeout: Duration,
    ) -> Result<()> {
        Ok(self.cluster.delete_records(topic, below, timeout)?)
    }

    async fn grow_state(&self, topics: &Topics, partitions: u32) -> Result<()> {
        Ok(topics::grow_state(&self.cluster, topics, partitions)?)
    }

    async fn recreate_outputs(&self, topics: &Topics) -> Result<usize> {
        Ok(topics::recreate_outputs(&self.cluster, topics)?)
    }
}
