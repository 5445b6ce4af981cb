//! Every call that a node makes to Kafka. `kdelay-kafka` implements them with librdkafka, and
//! `kdelay-sim` with a model.
//!
//! Invariant: an `async` call ends by its time-out, and the others never wait for a broker.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_protocol::{Header, Record, UnixMillis};

use crate::error::{KafkaError, Result};
use crate::settings::Topics;

/// How long after its first record a transactional producer sends AddPartitionsToTxn.
pub const ADD_PARTITIONS_DELAY: Duration = Duration::from_millis(1);

/// Tells a client's owner that there is work. It may run on the client's own threads, with a queue
/// locked, so it must not block, panic or call into the client.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// A Kafka cluster. Answers come from a request sent during the call, in the order asked.
/// Retriable errors are retried until the time-out.
pub trait Broker: Send + Sync {
    /// Proof of membership of a group, at one generation.
    type Generation: Send + 'static;
    type Member: Member<Generation = Self::Generation>;
    type Transactional: Transactional<Generation = Self::Generation>;
    type Idempotent: Producer;
    type Reader: Reader;

    fn cluster_id(&self) -> &str;

    /// Begins to join the intake's group.
    fn join(&self, topics: &Topics, instance_id: String, wake: Wake) -> Result<Self::Member>;

    /// Begins to connect. It fences nobody until [`Transactional::init`].
    fn transactional_producer(
        &self,
        topics: &Topics,
        id: &str,
        timeout: Duration,
    ) -> Result<Self::Transactional>;

    /// Begins to connect. It gives up on a record after `timeout`, and is of no more use once one
    /// has failed.
    fn idempotent_producer(&self, topics: &Topics, timeout: Duration) -> Result<Self::Idempotent>;

    fn reader(&self, options: ReaderOptions, wake: Wake) -> Result<Self::Reader>;

    /// A topic's own error is `Missing`, `TopicDenied`, or another if the broker does not know.
    async fn describe_topics(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Result<TopicInfo>>>;

    /// Each topic's settings, defaults included. `None` when it is missing or denied.
    async fn topic_configs(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Option<BTreeMap<String, String>>>>;

    async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
        timeout: Duration,
    ) -> Result<Vec<u64>>;

    /// The group's offsets for these partitions of the intake.
    async fn committed(
        &self,
        topics: &Topics,
        partitions: &[i32],
        stability: Stability,
        timeout: Duration,
    ) -> Result<Vec<Option<Committed>>>;

    /// Removes the records below each offset. It is neither fenced nor transactional.
    async fn delete_records(
        &self,
        topic: &str,
        below: &[(i32, u64)],
        timeout: Duration,
    ) -> Result<()>;

    /// Gives the state topic at least this many partitions, and waits for the new ones' leaders.
    async fn grow_state(&self, topics: &Topics, partitions: u32) -> Result<()>;

    /// Creates the dead-letter and events topics if they are gone. Returns the former's size limit.
    async fn recreate_outputs(&self, topics: &Topics) -> Result<usize>;
}

/// A member of a consumer group, which fetches nothing. Dropping it does not leave the group.
pub trait Member {
    type Generation;

    /// The group hears that a revoked partition was given up only at the call after the one that
    /// reported it. Fails only when joining again cannot help.
    fn poll(&mut self) -> Result<Option<Rebalance>>;

    /// `None` while the broker would not check it.
    fn generation(&self) -> Option<Self::Generation>;

    /// Why it is not a working member, if it is not.
    fn trouble(&self) -> Option<String>;

    /// Lets the others take over without waiting for the session to time out.
    async fn leave(self);
}

/// Writes records, in order and without duplicates.
pub trait Producer: Send + 'static {
    /// Queues a record, which gets the next index in [`Self::reports`].
    ///
    /// An error here takes no index and does **not** doom a transaction, which would commit
    /// without the record. A [`Report::Failed`] dooms all of it.
    fn send<'a>(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Result<()>;

    /// Sends what is queued and waits for the reports. True when all are in, good or bad.
    async fn flush(&mut self, timeout: Duration) -> bool;

    /// As of the last flush, commit or abort.
    fn reports(&self) -> &[Report];

    fn clear_reports(&mut self);

    /// Gives the records that follow this timestamp.
    fn set_timestamp(&mut self, timestamp: UnixMillis);

    /// The broker's timestamp for the latest of those records that went to a `LogAppendTime` topic.
    /// The one that was set, if none did.
    fn acked_timestamp(&self) -> UnixMillis;

    /// Has the topic's records compressed. False if this producer has already used it without.
    fn compress(&mut self, topic: &str) -> bool;

    /// The end of the latest pause that a broker's quota has asked of it.
    fn throttled_until(&self) -> Option<Instant>;

    /// How many topics it has written to. It keeps each in memory until it is dropped.
    fn topics_used(&self) -> usize;
}

/// A transactional producer. After a call has timed out, its request may still be on its way, and
/// the producer is of no more use.
pub trait Transactional: Producer {
    type Generation;

    /// Takes the transactional id, ending whatever its last holder left open.
    async fn init(&mut self, timeout: Duration) -> Result<()>;

    /// Also clears the last transaction's reports.
    fn begin(&mut self) -> Result<()>;

    /// Adds `(partition, offset, metadata)` to the transaction. This is the fence: it fails unless
    /// `generation` is still current.
    async fn send_offsets(
        &mut self,
        topic: &str,
        offsets: &[(i32, u64, String)],
        generation: &Self::Generation,
        timeout: Duration,
    ) -> Result<()>;

    /// Holds back the records that follow, which must all be for these partitions: no flush sends
    /// them, and they have no reports. But their partitions join the transaction now. False if it
    /// cannot do that.
    fn hold(&mut self, partitions: &[(&str, i32)]) -> Result<bool>;

    /// Lets go of the records of the earliest hold, which share no partition with a later one.
    fn release(&mut self) -> Result<()>;

    async fn commit(&mut self, timeout: Duration) -> Result<()>;

    /// May succeed without asking the broker, and so without curing anything.
    async fn abort(&mut self, timeout: Duration) -> Result<()>;

    /// How many connections it has closed. If this is the same before and after a commit or abort,
    /// no second copy of the EndTxn is on its way to end the next transaction (KAFKA-17754).
    fn sockets_closed(&self) -> u64;
}

/// Reads a topic's partitions from chosen offsets, outside any group: each record once, in order.
pub trait Reader {
    /// Nothing that was fetched earlier is handed over afterwards.
    fn start(&mut self, partition: i32, offset: u64) -> Result<()>;

    fn stop(&mut self, partition: i32);

    /// Whether to call [`Self::drain`]. Ask on each wake-up, and about once a second besides.
    fn has_news(&self, partition: i32) -> bool;

    /// Hands over what has arrived. The record for which `each` answers `Break` counts as handed
    /// over. A call that fails, as for an offset out of range, has handed over nothing.
    fn drain(
        &mut self,
        partition: i32,
        max_records: usize,
        each: impl FnMut(Fetched<'_>) -> ControlFlow<()>,
    ) -> Result<Drained>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    /// Changes when the topic is created again. 0 when the broker does not say.
    pub id: u128,
    /// Both are true when the broker does not say.
    pub may_read: bool,
    pub may_write: bool,
    /// Indexed by partition.
    pub partitions: Vec<PartitionInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionInfo {
    pub has_leader: bool,
    pub in_sync: usize,
    pub replicas: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSpec {
    /// The first offset that the partition still holds.
    Earliest,
    /// The high watermark, which open transactions do not hold back.
    Latest,
    /// As far as a `read_committed` reader can get.
    LastStable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: u64,
    pub metadata: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stability {
    /// Wait until no open transaction holds an offset for these partitions.
    Stable,
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rebalance {
    /// Partitions gained. Comes after every join, even with none.
    Assigned(Vec<i32>),
    /// Partitions taken away or lost.
    Revoked(Vec<i32>),
}

/// What became of one record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Pending,
    /// The offset is `u64::MAX` in the rare case that the broker took a resent batch as a
    /// duplicate and did not say where the first copy is.
    Acked {
        partition: i32,
        offset: u64,
    },
    Failed(Box<KafkaError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Committed,
    Uncommitted,
}

#[derive(Clone, Debug)]
pub struct ReaderOptions {
    pub topic: String,
    /// Names the reader in the broker's logs and quotas. It is never joined nor committed to.
    pub group: String,
    pub isolation: Isolation,
    /// How long the broker holds an empty fetch. A partition that was just started, or whose queue
    /// was full, may wait this long for the next one.
    pub fetch_wait: Duration,
    /// For each partition. One fetch may come on top.
    pub queue_kbytes: u32,
}

impl ReaderOptions {
    /// For reading a stretch of committed records, once.
    pub fn new(topic: &str, group: &str) -> Self {
        let (topic, group, fetch_wait) = (topic.into(), group.into(), Duration::from_millis(10));
        Self { topic, group, isolation: Isolation::Committed, fetch_wait, queue_kbytes: 1024 }
    }
}

pub struct Fetched<'a> {
    pub offset: u64,
    pub timestamp: Option<UnixMillis>,
    /// The timestamp is the broker's, and not the producer's.
    pub log_append_time: bool,
    pub record: Record<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drained {
    /// The next offset wanted. It also moves past control records, aborted records and gaps.
    pub position: u64,
    /// The call stopped before the queue was empty. No wake-up comes for what is left.
    pub more: bool,
}
