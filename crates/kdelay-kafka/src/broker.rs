//! Makes a node's calls to Kafka with librdkafka. Each blocks the thread of the task that makes it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use kdelay_node::*;
use kdelay_protocol::{Header, UnixMillis};

use crate::client::{
    self, Cluster, Connection, Generation, GroupProtocol, MemberOptions, RDKafkaErrorCode,
};
use crate::topics;

pub struct Librdkafka {
    pub(crate) connection: Connection,
    pub(crate) cluster: Cluster,
    pub(crate) group_protocol: GroupProtocol,
    pub(crate) session_timeout: Duration,
}

impl From<client::Error> for KafkaError {
    fn from(error: client::Error) -> Self {
        use RDKafkaErrorCode::*;
        let kind = match error.code {
            UnstableOffsetCommit => ErrorKind::UnstableOffsets,
            _ if error.is_passing() => ErrorKind::Retriable,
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

fn setup_error(error: topics::SetupError) -> KafkaError {
    KafkaError::new(ErrorKind::Other, error.to_string())
}

impl Broker for Librdkafka {
    type Generation = Generation;
    type Member = client::Member;
    type Producer = P;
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
        Ok(P(producer, Vec::new()))
    }

    fn reader(&self, options: ReaderOptions, wake: Wake) -> Result<client::Reader> {
        let ReaderOptions { group, isolation, fetch_wait, queue_kbytes } = options;
        let isolation = if isolation == Isolation::Committed {
            client::Isolation::Committed
        } else {
            client::Isolation::Uncommitted
        };
        let options = client::ReaderOptions { group, isolation, fetch_wait, queue_kbytes };
        Ok(client::Reader::new(&self.connection, options, wake)?)
    }

    async fn describe_topics(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Result<TopicInfo>>> {
        let error = |error: client::TopicError| match error {
            client::TopicError::Missing => KafkaError::new(ErrorKind::Missing, error.to_string()),
            client::TopicError::Denied => {
                KafkaError::new(ErrorKind::TopicDenied, error.to_string())
            }
            client::TopicError::Other(error) => error.into(),
        };
        let found = self.cluster.describe_topics(topics, timeout)?;
        Ok(found
            .into_iter()
            .map(|info| {
                info.map(|it| TopicInfo {
                    id: it.id,
                    may_read: it.may_read,
                    may_write: it.may_write,
                    partitions: it
                        .partitions
                        .iter()
                        .map(|p| PartitionInfo {
                            has_leader: p.has_leader,
                            in_sync: p.in_sync,
                            replicas: p.replicas,
                        })
                        .collect(),
                })
                .map_err(error)
            })
            .collect())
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
        let stability = if stability == Stability::Stable {
            client::Stability::Stable
        } else {
            client::Stability::Any
        };
        Ok(self
            .cluster
            .committed(&topics.group, &topics.intake, partitions, stability, timeout)?
            .into_iter()
            .map(|it| it.map(|it| Committed { offset: it.offset, metadata: it.metadata }))
            .collect())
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
        Ok(self.poll()?.map(|it| match it {
            client::Change::Assigned(it) => Rebalance::Assigned(it),
            client::Change::Revoked(it) => Rebalance::Revoked(it),
        }))
    }
    fn generation(&self) -> Option<Generation> {
        self.generation()
    }
    fn trouble(&self) -> Option<String> {
        self.trouble()
    }
    async fn leave(self) {
        self.leave()
    }
}

pub struct P(client::TransactionalProducer, Vec<Report>);
impl P {
    fn sync(&mut self) {
        self.1 = self
            .0
            .reports()
            .iter()
            .map(|it| match *it {
                client::Report::Pending => Report::Pending,
                client::Report::Acked { partition, offset } => Report::Acked { partition, offset },
                client::Report::Failed(code) => {
                    Report::Failed(Box::new(client::Error::from(code).into()))
                }
            })
            .collect();
    }
}
impl Producer for P {
    type Generation = Generation;
    async fn init(&mut self, timeout: Duration) -> Result<()> {
        Ok(self.0.init(timeout)?)
    }
    fn begin(&mut self) -> Result<()> {
        self.0.begin()?;
        self.sync();
        Ok(())
    }
    async fn send_offsets(
        &mut self,
        topic: &str,
        offsets: &[(i32, u64, String)],
        generation: &Generation,
        timeout: Duration,
    ) -> Result<()> {
        Ok(self.0.send_offsets(topic, offsets, generation, timeout)?)
    }
    fn send<'a>(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Result<()> {
        self.0.send(topic, partition, key, value, headers)?;
        self.1.push(Report::Pending);
        Ok(())
    }
    async fn flush(&mut self, timeout: Duration) -> bool {
        let done = self.0.flush(timeout);
        self.sync();
        done
    }
    fn reports(&self) -> &[Report] {
        &self.1
    }
    async fn commit(&mut self, timeout: Duration) -> Result<()> {
        Ok(self.0.commit(timeout)?)
    }
    async fn abort(&mut self, timeout: Duration) -> Result<()> {
        Ok(self.0.abort(timeout)?)
    }
    fn set_timestamp(&mut self, timestamp: UnixMillis) {
        self.0.set_timestamp(timestamp)
    }
    fn acked_timestamp(&self) -> UnixMillis {
        self.0.acked_timestamp()
    }
    fn compress(&mut self, topic: &str) -> bool {
        self.0.compress(topic)
    }
    fn throttled_until(&self) -> Option<Instant> {
        self.0.throttled().map(|(pause, from)| from + pause)
    }
    fn sockets_closed(&self) -> u64 {
        self.0.sockets_closed()
    }
    fn topics_used(&self) -> usize {
        self.0.topics_used()
    }
}

impl Reader for client::Reader {
    fn start(&mut self, topic: &str, partition: i32, offset: u64) -> Result<()> {
        Ok(self.start(topic, partition, offset)?)
    }
    fn stop(&mut self, topic: &str, partition: i32) {
        self.stop(topic, partition)
    }
    fn has_news(&self, topic: &str, partition: i32) -> bool {
        self.has_news(topic, partition)
    }
    fn drain(
        &mut self,
        topic: &str,
        partition: i32,
        max_records: usize,
        mut each: impl FnMut(Fetched<'_>) -> ControlFlow<()>,
    ) -> Result<Drained> {
        let it = self.drain(topic, partition, max_records, |it| {
            each(Fetched {
                offset: it.offset,
                timestamp: it.timestamp,
                log_append_time: it.log_append_time,
                record: it.record,
            })
        })?;
        Ok(Drained { position: it.position, more: it.more })
    }
}
