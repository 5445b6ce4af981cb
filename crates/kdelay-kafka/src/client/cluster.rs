//! Queries to the cluster, and changes to its topics.
//!
//! Invariant: every result comes from a request sent during the call, in the caller's order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use kdelay_node::{ErrorKind, KafkaError, OffsetSpec};
use kdelay_protocol::UnixMillis;
use rdkafka::Offset;

use super::admin_client::AdminClient;
use super::group_offsets::GroupOffsets;
use super::native::{admin, offsets};
use super::stall::STALL_LIMIT;
use super::supervised::{Replaceable, Supervised};
use super::timeout::remaining;
use super::{Committed, Connection, Error, Isolation, RDKafkaErrorCode, Result};
use super::{Stability, TopicInfo};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub struct Cluster {
    id: String,
    pub(crate) connection: Connection,
    admin: Supervised<AdminClient>,
    /// A broker answers each connection in order, so offsets must not share one with slow requests.
    watermarks: Supervised<AdminClient>,
    /// librdkafka takes the isolation level from the client. This one is made when first needed.
    stable_offsets: OnceLock<Supervised<AdminClient>>,
    group_offsets: GroupOffsets,
}

impl Cluster {
    pub fn connect(connection: &Connection, timeout: Duration) -> Result<Self> {
        let deadline = Instant::now() + timeout;
        connection.log_adjustments();
        let admin = AdminClient::supervised("admin", connection, Isolation::Uncommitted)?;
        let watermarks = AdminClient::supervised("offsets", connection, Isolation::Uncommitted)?;
        let client = admin.current().client().clone();
        let cause = loop {
            if let Some(id) = client.cluster_id(remaining(deadline).min(Duration::from_millis(50)))
            {
                let (connection, stable_offsets) = (connection.clone(), OnceLock::new());
                let group_offsets = GroupOffsets::new(&connection);
                return Ok(Self {
                    id,
                    connection,
                    admin,
                    watermarks,
                    stable_offsets,
                    group_offsets,
                });
            }
            match client.last_error() {
                Some(error) if error.code == RDKafkaErrorCode::Authentication => break Some(error),
                cause if remaining(deadline).is_zero() => break cause,
                _ => {}
            }
        };
        let silence = format!("no answer in {timeout:?}; check {}", connection.suspects());
        let cause = cause.unwrap_or(Error::new(RDKafkaErrorCode::OperationTimedOut, silence));
        Err(cause.during(format_args!("cannot connect to Kafka at {}", connection.brokers())))
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The bootstrap addresses.
    pub fn brokers(&self) -> &str {
        self.connection.brokers()
    }

    /// A name that no topic can have is `Missing` too.
    pub fn describe_topics(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Result<TopicInfo, KafkaError>>> {
        let found = self.by_topic(topics, timeout, |client, names, deadline| {
            // librdkafka aborts the process if the whole Metadata response to `DescribeTopics` is
            // an error. A plain request meets that error first, and only fails.
            client.metadata(names.first().copied(), deadline)?;
            admin::describe_topics(client.client(), names, deadline)
        });
        let found = found.map_err(|error| error.during("cannot describe topics"))?;
        Ok(found.into_iter().map(|info| info.map_err(topic_error)).collect())
    }

    /// Each topic's settings, defaults included. `None` when it is missing or denied.
    pub fn topic_configs(
        &self,
        topics: &[&str],
        timeout: Duration,
    ) -> Result<Vec<Option<BTreeMap<String, String>>>> {
        let context = |error: Error| error.during("cannot read the settings of topics");
        let found = self.by_topic(topics, timeout, |client, names, deadline| {
            admin::topic_configs(client.client(), names, deadline)
        });
        let is_hidden = |error: &Error| {
            matches!(topic_error(error.clone()).kind, ErrorKind::Missing | ErrorKind::TopicDenied)
        };
        let visible = |config: Result<_>| match config {
            Err(error) if is_hidden(&error) => Ok(None),
            config => config.map(Some).map_err(context),
        };
        found.map_err(context)?.into_iter().map(visible).collect()
    }

    pub fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        spec: OffsetSpec,
        timeout: Duration,
    ) -> Result<Vec<u64>> {
        let (client, which) = match spec {
            OffsetSpec::Earliest => (&self.watermarks, Offset::Beginning),
            OffsetSpec::Latest => (&self.watermarks, Offset::End),
            OffsetSpec::LastStable => (self.stable_offsets()?, Offset::End),
        };
        by_partition(partitions, timeout, |distinct, deadline| {
            let list =
                |it: &_| offsets::list_offsets(it, topic, distinct, which, remaining(deadline));
            client.call(|client| client.with_leaders(topic, distinct, deadline, list))
        })
        .map_err(|error| error.during(format_args!("cannot list the offsets of {topic}")))
    }

    /// The first offset whose timestamp is at least `time`, if the partition has one.
    pub fn offset_at(
        &self,
        (topic, partition): (&str, i32),
        time: UnixMillis,
        timeout: Duration,
    ) -> Result<Option<u64>> {
        let (which, deadline) =
            (Offset::Offset(time.0.min(UnixMillis::MAX_DUE.0) as i64), Instant::now() + timeout);
        let list =
            |it: &_| offsets::find_offsets(it, topic, &[partition], which, remaining(deadline));
        let found =
            self.watermarks.call(|client| client.with_leaders(topic, &[partition], deadline, list));
        let found =
            found.map_err(|error| error.during(format_args!("cannot search {topic} by time")))?;
        Ok(found.get(&partition).copied().flatten())
    }

    fn stable_offsets(&self) -> Result<&Supervised<AdminClient>> {
        if let Some(client) = self.stable_offsets.get() {
            return Ok(client);
        }
        let new = AdminClient::supervised("offsets", &self.connection, Isolation::Committed)?;
        Ok(self.stable_offsets.get_or_init(|| new))
    }

    pub fn committed(
        &self,
        group: &str,
        topic: &str,
        partitions: &[i32],
        stability: Stability,
        timeout: Duration,
    ) -> Result<Vec<Option<Committed>>> {
        by_partition(partitions, timeout, |distinct, deadline| {
            self.group_offsets.committed(group, topic, distinct, stability, deadline)
        })
        .map_err(|error| error.during(format_args!("cannot read the offsets of group {group}")))
    }

    /// Removes the records below each offset.
    pub fn delete_records(
        &self,
        topic: &str,
        below: &[(i32, u64)],
        timeout: Duration,
    ) -> Result<()> {
        if below.is_empty() {
            return Ok(());
        }
        let partitions: Vec<_> = below.iter().map(|&(partition, _)| partition).collect();
        self.request(timeout, |client, deadline| {
            let delete = |client: &_| admin::delete_records(client, topic, below, deadline);
            client.with_leaders(topic, &partitions, deadline, delete)
        })
        .map_err(|error| error.during(format_args!("cannot trim {topic}")))
    }

    pub fn broker_count(&self, timeout: Duration) -> Result<usize> {
        self.request(timeout, |client, deadline| Ok(client.metadata(None, deadline)?.brokers))
            .map_err(|error| error.during("cannot describe the cluster"))
    }

    /// `None` leaves the number of replicas to the cluster. A topic that exists is left as it is.
    pub fn create_topic(
        &self,
        topic: &str,
        partitions: u32,
        replicas: Option<u16>,
        settings: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<()> {
        match self.request(timeout, |client, deadline| {
            admin::create_topic(client.client(), topic, partitions, replicas, settings, deadline)
        }) {
            Err(error) if error.code == RDKafkaErrorCode::TopicAlreadyExists => Ok(()),
            other => other.map_err(|error| error.during(format_args!("cannot create {topic}"))),
        }
    }

    /// Gives a topic at least this many partitions.
    pub fn grow_topic(&self, topic: &str, partitions: u32, timeout: Duration) -> Result<()> {
        match self.request(timeout, |client, deadline| {
            admin::grow_topic(client.client(), topic, partitions, deadline)
        }) {
            // The broker's response when there are enough already.
            Err(error) if error.code == RDKafkaErrorCode::InvalidPartitions => Ok(()),
            other => other.map_err(|error| error.during(format_args!("cannot grow {topic}"))),
        }
    }

    fn request<T>(
        &self,
        timeout: Duration,
        attempt: impl Fn(&AdminClient, Instant) -> Result<T>,
    ) -> Result<T> {
        retry(timeout, |deadline| self.admin.call(|client| attempt(client, deadline)))
    }

    /// librdkafka fails a whole request for one repeated or empty name, so those are not sent.
    fn by_topic<T: Clone>(
        &self,
        topics: &[&str],
        timeout: Duration,
        attempt: impl Fn(&AdminClient, &[&str], Instant) -> Result<HashMap<String, Result<T>>>,
    ) -> Result<Vec<Result<T>>> {
        let legal = topics.iter().copied().filter(|it| kdelay_protocol::checked_topic(it).is_ok());
        let names = Vec::from_iter(BTreeSet::from_iter(legal));
        let found = match names.is_empty() {
            true => HashMap::new(),
            false => self.request(timeout, |client, deadline| attempt(client, &names, deadline))?,
        };
        let unknown = || Err(RDKafkaErrorCode::UnknownTopic.into());
        Ok(topics.iter().map(|&name| found.get(name).cloned().unwrap_or_else(unknown)).collect())
    }
}

fn topic_error(error: Error) -> KafkaError {
    if error.code == RDKafkaErrorCode::TopicAuthorizationFailed {
        KafkaError::new(ErrorKind::TopicDenied, "the broker's ACLs deny access to the topic")
    } else if error.code == RDKafkaErrorCode::InvalidTopic || error.is_missing() {
        KafkaError::new(ErrorKind::Missing, "the topic does not exist")
    } else {
        error.into()
    }
}

fn by_partition<T: Clone>(
    partitions: &[i32],
    timeout: Duration,
    attempt: impl Fn(&[i32], Instant) -> Result<HashMap<i32, T>>,
) -> Result<Vec<T>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let distinct = Vec::from_iter(BTreeSet::from_iter(partitions.iter().copied()));
    let found = retry(timeout, |deadline| attempt(&distinct, deadline))?;
    let result = |it| found.get(it).cloned().ok_or(RDKafkaErrorCode::UnknownPartition);
    partitions.iter().map(|partition| Ok(result(partition)?)).collect()
}

/// Repeats `attempt`, which is given a deadline, through retriable errors. A long time-out is cut
/// into ever longer pieces, between which a stuck client can be replaced.
fn retry<T>(timeout: Duration, attempt: impl Fn(Instant) -> Result<T>) -> Result<T> {
    let began = Instant::now();
    let deadline = began + timeout;
    loop {
        let piece = STALL_LIMIT.max(began.elapsed());
        let is_last = remaining(deadline) <= 2 * piece;
        match attempt(if is_last { deadline } else { Instant::now() + piece }) {
            Err(error) if error.is_retriable() && remaining(deadline) > 2 * RETRY_PAUSE => {
                std::thread::sleep(RETRY_PAUSE);
            }
            result => return result,
        }
    }
}
