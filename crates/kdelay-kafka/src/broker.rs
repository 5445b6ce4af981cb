//! Makes a node's calls to Kafka with librdkafka. Each blocks the thread of the task that makes it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use kdelay_node::{Broker, Committed, Drained, ErrorKind, Fetched, KafkaError, Member, OffsetSpec};
use kdelay_node::{Reader, ReaderOptions, Rebalance, Result, Stability, TopicInfo, Topics, Wake};

use crate::client::{
    self, Cluster, Connection, Generation, GroupProtocol, MemberOptions, TopicError,
};
use crate::topics;

pub struct Librdkafka {
    pub(crate) connection: Connection,
    pub(crate) cluster: Cluster,
    pub(crate) group_protocol: GroupProtocol,
    pub(crate) session_timeout: Duration,
}

fn setup_error(error: topics::SetupError) -> KafkaError {
    KafkaError::new(ErrorKind::Other, error.to_string())
}

impl Broker for Librdkafka {
    type Generation = Generation;
    type Member = client::Member;
    type Producer = client::TransactionalProducer;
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
        Ok(client::Member::join(&self.connection, options, wake)?)
    }

    fn producer(&self, topics: &Topics, id: &str, timeout: Duration) -> Result<Self::Producer> {
        let mut producer = client::TransactionalProducer::new(&self.connection, id, timeout)?;
        producer.warm(&topics.state);
        Ok(producer)
    }

    fn reader(&self, options: ReaderOptions, wake: Wake) -> Result<client::Reader> {
        Ok(client::Reader::new(&self.connection, options, wake)?)
    }

    async fn describe_topics(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Result<TopicInfo>>> {
        let error = |error: TopicError| match error {
            TopicError::Missing => KafkaError::new(ErrorKind::Missing, error.to_string()),
            TopicError::Denied => KafkaError::new(ErrorKind::TopicDenied, error.to_string()),
            TopicError::Other(error) => error.into(),
        };
        let found = self.cluster.describe_topics(topics, timeout)?;
        Ok(found.into_iter().map(|info| info.map_err(error)).collect())
    }

    async fn topic_configs(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Option<BTreeMap<String, String>>>> {
        let found = self.cluster.topic_configs(topics, timeout)?;
        Ok(found.into_iter().map(|config| config.map(BTreeMap::from_iter)).collect())
    }

    async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
        timeout: Duration,
    ) -> Result<Vec<u64>> {
        Ok(match spec {
            OffsetSpec::Earliest => self.cluster.starts(topic, partitions, timeout),
            OffsetSpec::Latest => self.cluster.ends(topic, partitions, timeout),
            OffsetSpec::LastStable => self.cluster.stable_ends(topic, partitions, timeout),
        }?)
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
        topics::grow_state(&self.cluster, topics, partitions).map_err(setup_error)
    }

    async fn recreate_outputs(&self, topics: &Topics) -> Result<usize> {
        topics::recreate_outputs(&self.cluster, topics).map_err(setup_error)
    }
}

impl Member for client::Member {
    type Generation = Generation;

    fn poll(&mut self) -> Result<Option<Rebalance>> {
        Ok(self.poll()?)
    }

    fn generation(&self) -> Option<Generation> {
        self.generation()
    }

    fn trouble(&self) -> Option<String> {
        self.trouble()
    }

    async fn leave(self) {
        self.leave();
    }
}

impl Reader for client::Reader {
    fn start(&mut self, topic: &str, partition: i32, offset: u64) -> Result<()> {
        Ok(self.start(topic, partition, offset)?)
    }

    fn stop(&mut self, topic: &str, partition: i32) {
        self.stop(topic, partition);
    }

    fn has_news(&self, topic: &str, partition: i32) -> bool {
        self.has_news(topic, partition)
    }

    fn drain(
        &mut self,
        topic: &str,
        partition: i32,
        max_records: usize,
        each: impl FnMut(Fetched<'_>) -> ControlFlow<()>,
    ) -> Result<Drained> {
        Ok(self.drain(topic, partition, max_records, each)?)
    }
}
