//! The calls that need no client of their own: metadata, offsets and trimming.

use std::collections::BTreeMap;
use std::time::Duration;

use kdelay_node::{
    Broker, Committed, ErrorKind, KafkaError, OffsetSpec, ReaderOptions, Result, Stability,
    TopicInfo, Topics, Wake,
};

use super::connection::Connection;
use super::member::SimMember;
use super::producer::SimProducer;
use super::reader::SimReader;
use crate::coverage::Seen;
use crate::kafka::Cluster;
use crate::kafka::group::Generation;
use crate::kafka::topics::Own;
use crate::runtime::clock::{MS, micros};

const ADMIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon librdkafka asks again for offsets that are not stable.
const UNSTABLE_BACKOFF: u64 = 20 * MS;

pub(crate) struct SimBroker {
    pub connection: Connection,
    pub cluster_id: &'static str,
    pub dead_max_bytes: usize,
}

fn own(topic: &str) -> Own {
    Own::named(topic)
        .unwrap_or_else(|| panic!("[foreign-topic] a node has no business with {topic}"))
}

fn trim(cluster: &mut Cluster, topic: Own, below: &[(i32, u64)]) -> Result<()> {
    if cluster.topics.refuses_trims {
        cluster.note(Seen::TrimRefused);
        return Err(KafkaError::new(ErrorKind::TopicDenied, "not authorized to delete"));
    }
    for &(partition, offset) in below {
        if offset > cluster.topics.log(topic, partition)?.end() {
            return Err(KafkaError::new(ErrorKind::Other, "offset out of range"));
        }
        if cluster.topics.log_mut(topic, partition).delete_before(offset) {
            trace!("{topic:?} {partition} is trimmed to {offset}");
            cluster.coverage.note(if topic == Own::Ids {
                Seen::IdsTrimmed
            } else {
                Seen::LogTrimmed
            });
        }
    }
    Ok(())
}

impl Broker for SimBroker {
    type Generation = Generation;
    type Member = SimMember;
    type Transactional = SimProducer;
    type Idempotent = SimProducer;
    type Reader = SimReader;

    fn cluster_id(&self) -> &str {
        self.cluster_id
    }

    fn join(&self, _: &Topics, instance_id: String, wake: Wake) -> Result<SimMember> {
        Ok(SimMember::join(self.connection.clone(), instance_id, wake))
    }

    fn transactional_producer(
        &self,
        _: &Topics,
        id: &str,
        timeout: Duration,
    ) -> Result<SimProducer> {
        Ok(SimProducer::new(self.connection.clone(), id, timeout))
    }

    fn idempotent_producer(&self, _: &Topics, _: Duration) -> Result<SimProducer> {
        Ok(SimProducer::idempotent(self.connection.clone()))
    }

    fn reader(&self, options: ReaderOptions, wake: Wake) -> Result<SimReader> {
        Ok(SimReader::new(self.connection.clone(), &options, wake))
    }

    async fn describe_topics(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Result<TopicInfo>>> {
        let describe =
            |it: &mut Cluster| Ok(topics.iter().map(|topic| it.topics.describe(topic)).collect());
        self.connection.read(timeout, describe).await
    }

    async fn topic_configs(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Option<BTreeMap<String, String>>>> {
        let configs =
            |it: &mut Cluster| Ok(topics.iter().map(|topic| it.topics.config(topic)).collect());
        self.connection.read(timeout, configs).await
    }

    async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
        timeout: Duration,
    ) -> Result<Vec<u64>> {
        let offset = |cluster: &Cluster, partition| {
            let log = cluster.topics.log(own(topic), partition)?;
            Ok(match spec {
                OffsetSpec::Earliest => log.start,
                OffsetSpec::Latest => log.end(),
                OffsetSpec::LastStable => log.stable(),
            })
        };
        let offsets =
            |cluster: &mut Cluster| partitions.iter().map(|&it| offset(cluster, it)).collect();
        self.connection.read(timeout, offsets).await
    }

    async fn committed(
        &self,
        _: &Topics,
        partitions: &[i32],
        stability: Stability,
        timeout: Duration,
    ) -> Result<Vec<Option<Committed>>> {
        let offsets = |cluster: &mut Cluster| {
            if stability == Stability::Stable {
                // Only a restore asks for these, and it has a few more calls to make.
                let rest_ms = 20 * cluster.hop() / MS;
                cluster.disturb(100 + rest_ms);
                if cluster.coordinator.holds_offset_of(partitions) {
                    cluster.coverage.note(Seen::UnstableOffsets);
                    return Err(KafkaError::new(
                        ErrorKind::UnstableOffsets,
                        "no stable offsets yet",
                    ));
                }
            }
            Ok(partitions.iter().map(|it| cluster.topics.offsets.get(it).cloned()).collect())
        };
        let clock = &self.connection.clock;
        let deadline = clock.now() + micros(timeout);
        loop {
            let left = Duration::from_micros(deadline.saturating_sub(clock.now()));
            let answer = self.connection.read(left, offsets).await;
            let is_unstable =
                answer.as_ref().is_err_and(|it| it.kind == ErrorKind::UnstableOffsets);
            if !is_unstable || clock.now() + 2 * UNSTABLE_BACKOFF >= deadline {
                return answer;
            }
            clock.sleep(UNSTABLE_BACKOFF).await;
        }
    }

    async fn delete_records(
        &self,
        topic: &str,
        below: &[(i32, u64)],
        timeout: Duration,
    ) -> Result<()> {
        let (topic, below) = (own(topic), below.to_vec());
        let handle = move |cluster: &mut Cluster| trim(cluster, topic, &below);
        let mut response =
            self.connection.cluster.lock().request(self.connection.machine, 0, handle);
        self.connection.response(timeout, &mut response).await?
    }

    async fn grow_state(&self, _: &Topics, partitions: u32) -> Result<()> {
        let grow = |cluster: &mut Cluster| {
            let state = &mut cluster.topics.state;
            state.resize_with(state.len().max(partitions as usize), Default::default);
            Ok(())
        };
        self.connection.read(ADMIN_TIMEOUT, grow).await
    }

    async fn recreate_outputs(&self, _: &Topics) -> Result<usize> {
        self.connection.read(ADMIN_TIMEOUT, |_| Ok(self.dead_max_bytes)).await
    }
}
