//! Each call of the client layer, as something to try again and again.
//!
//! An attempt may fail. If it succeeds, it panics unless the answer is the right one.

use std::collections::{BTreeSet, HashMap};
use std::iter;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_kafka::client::*;
use kdelay_node::{
    ErrorKind, KafkaError, Member as _, Producer, Reader as _, Result, Transactional,
};
use kdelay_testkit::{ApiKey, Fault, PATIENCE, eventually, seconds, unique_name};
use pollster::FutureExt;

use crate::common::*;
use crate::fixture::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Connect,
    DescribeTopics,
    TopicConfigs,
    BrokerCount,
    Starts,
    Ends,
    StableEnds,
    Committed(Stability),
    DeleteRecords,
    CreateTopic,
    GrowTopic,
    Send,
    Pipeline,
    Read,
    /// Reading after a quiet spell, in which the reader checks on itself.
    ReadRarely,
    /// Reading on while the leader's epoch changes.
    ReadThroughElection,
    Join(GroupProtocol),
    Leave(GroupProtocol),
    Commit,
    Abort,
}

pub(crate) trait Subject {
    fn attempt(&mut self, timeout: Duration) -> Result<()>;

    /// Checks what the attempts have left in Kafka.
    fn audit(&self) {}
}

impl<F: FnMut(Duration) -> Result<()>> Subject for F {
    fn attempt(&mut self, timeout: Duration) -> Result<()> {
        self(timeout)
    }
}

impl Call {
    /// Only those of a `Cluster` send anything before their first attempt. `fault` is what the
    /// broker may be quoted as saying.
    pub(crate) fn subject<'a>(
        self,
        link: &'a Link,
        place: &'a Place,
        fault: Option<Fault>,
    ) -> Box<dyn Subject + 'a> {
        let said = match fault {
            Some(Fault::Error(code) | Fault::RequestError(code)) => i32::from(code),
            _ => 0,
        };
        match self {
            Self::Connect => Box::new(|timeout| {
                assert_eq!(Cluster::connect(&link.connection, timeout)?.id(), TRUTH.cluster.id());
                Ok(())
            }),
            Self::Send | Self::Pipeline => Box::new(Sending {
                link,
                sender: None,
                pipelined: self == Self::Pipeline,
                written: Written::new(place),
            }),
            Self::Read | Self::ReadRarely | Self::ReadThroughElection => {
                Box::new(Reading { link, place, call: self, reader: None, next: place.end() })
            }
            Self::Join(protocol) => Box::new(Joining::new(link, protocol, said)),
            Self::Leave(protocol) => {
                let mut joining = Joining::new(link, protocol, said);
                Box::new(move |timeout| {
                    joining.attempt(timeout)?;
                    joining.member.take().expect("it has joined").leave().block_on();
                    Ok(())
                })
            }
            Self::Commit | Self::Abort => Box::new(Transacting {
                link,
                producer: None,
                commits: self == Self::Commit,
                written: Written::new(place),
            }),
            _ => {
                let cluster = Cluster::connect(&link.connection, PATIENCE).unwrap();
                let has_leaders = !matches!(fault, Some(Fault::NoLeaders | Fault::NoBrokers));
                Box::new(move |timeout| self.ask(&cluster, place, said, has_leaders, timeout))
            }
        }
    }

    fn ask(
        self,
        cluster: &Cluster,
        place: &Place,
        said: i32,
        has_leaders: bool,
        timeout: Duration,
    ) -> Result<()> {
        let (topic, truth) = (TRUTH.topic.as_str(), &TRUTH.cluster);
        let (said_missing, said_denied) = ([3, 17, 100].contains(&said), said == 29);
        let partitions_of = |topic: &str| {
            let found = truth.describe_topics(&[topic], PATIENCE).unwrap().remove(0);
            found.map_or(0, |info| info.partitions.len())
        };
        match self {
            Self::DescribeTopics => match cluster.describe_topics(&[topic], timeout)?.remove(0) {
                Ok(info) if has_leaders => {
                    assert_eq!([Ok(info)], *truth.describe_topics(&[topic], PATIENCE).unwrap());
                }
                Ok(info) => assert_eq!(info.partitions.len(), 2),
                Err(error) if error.kind == ErrorKind::Missing => return quoted(said_missing),
                Err(error) if error.kind == ErrorKind::TopicDenied => return quoted(said_denied),
                Err(error) => return Err(error),
            },
            Self::TopicConfigs => match cluster.topic_configs(&[topic], timeout)?.remove(0) {
                Some(settings) => assert_eq!(settings["retention.ms"], "987654321"),
                None => return quoted(said_missing || said_denied),
            },
            Self::BrokerCount => assert_eq!(cluster.broker_count(timeout)?, 1),
            Self::Starts => assert_eq!(
                cluster.list_offsets(topic, &[0, 1], OffsetSpec::Earliest, timeout)?,
                [1, 0]
            ),
            Self::Ends => assert_eq!(
                cluster.list_offsets(topic, &[1, 0], OffsetSpec::Latest, timeout)?,
                [2, 3]
            ),
            Self::StableEnds => assert_eq!(
                cluster.list_offsets(topic, &[0, 1], OffsetSpec::LastStable, timeout)?,
                [3, 2]
            ),
            Self::Committed(stability) => {
                let found = cluster.committed(topic, topic, &[0, 1], stability, timeout)?;
                let offsets = found.into_iter().map(|it| it.map(|it| it.offset));
                assert_eq!(Vec::from_iter(offsets), [Some(COMMITTED), None]);
            }
            Self::DeleteRecords => {
                let (Place { topic, partition }, below) = (place, place.append() + 1);
                cluster.delete_records(topic, &[(*partition, below)], timeout)?;
                assert_eq!(
                    truth
                        .list_offsets(topic, &[*partition], OffsetSpec::Earliest, PATIENCE)
                        .unwrap(),
                    [below]
                );
            }
            Self::CreateTopic => {
                let topic = unique_name("created");
                cluster.create_topic(&topic, 1, None, &[], timeout)?;
                eventually(PATIENCE, "the new topic", || partitions_of(&topic) == 1);
            }
            Self::GrowTopic => {
                let topic = new_topic(1);
                cluster.grow_topic(&topic, 2, timeout)?;
                eventually(PATIENCE, "the new partition", || partitions_of(&topic) == 2);
            }
            _ => unreachable!("{self:?} is not a cluster's"),
        }
        Ok(())
    }
}

fn quoted(broker_said_so: bool) -> Result<()> {
    assert!(broker_said_so, "the topic was reported as missing or denied");
    Err(KafkaError::new(ErrorKind::Other, "the broker said so"))
}

/// Steps until it is done, and fails if `timeout` passes first.
fn poll_for(timeout: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + timeout;
    while !done()? {
        if Instant::now() >= deadline {
            return Err(KafkaError::new(ErrorKind::Retriable, "timed out"));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// What a producer has been told about its records.
struct Written<'a> {
    place: &'a Place,
    from: u64,
    /// For each value, whether it must be there, must not be, or may be.
    expected: HashMap<Vec<u8>, Option<bool>>,
}

impl<'a> Written<'a> {
    fn new(place: &'a Place) -> Self {
        Self { place, from: place.end(), expected: HashMap::new() }
    }

    fn next(&mut self, expected: Option<bool>) -> Vec<u8> {
        let value = unique_name("v").into_bytes();
        self.expected.insert(value.clone(), expected);
        value
    }

    fn audit(&self) {
        let (Place { topic, partition }, end) = (self.place, self.place.end());
        let (mut reader, mut found) =
            (reader(&TRUTH.connection, topic, Isolation::Committed), Vec::new());
        reader.start(*partition, self.from).unwrap();
        eventually(PATIENCE, "all that was written", || {
            let each = |fetched: Fetched<'_>| {
                found.push(fetched.record.value.unwrap().to_vec());
                ControlFlow::Continue(())
            };
            reader.drain(*partition, 1_000, each).unwrap().position >= end
        });
        for (value, expected) in &self.expected {
            let copies = found.iter().filter(|&other| other == value).count();
            assert!(
                copies <= 1 && expected.is_none_or(|it| it == (copies == 1)),
                "{copies} copies"
            );
        }
    }
}

struct Sending<'a> {
    link: &'a Link,
    sender: Option<Sender>,
    pipelined: bool,
    written: Written<'a>,
}

impl Subject for Sending<'_> {
    fn attempt(&mut self, timeout: Duration) -> Result<()> {
        let sender = self.sender.get_or_insert_with(|| Sender::new(&self.link.connection).unwrap());
        let (topic, partition) = (&self.written.place.topic, Some(self.written.place.partition));
        let values = Vec::from_iter(
            (0..if self.pipelined { 3 } else { 1 }).map(|_| self.written.next(None)),
        );
        let mut results = Vec::new();
        if self.pipelined {
            let mut pipeline = sender.pipeline(|index, result| results.push((index, result)));
            for value in &values {
                pipeline.push(topic, partition, valued(value));
            }
            pipeline.finish();
        } else {
            results.push((0, sender.send(topic, partition, valued(&values[0]), timeout)));
        }
        assert_eq!(results.len(), values.len());
        for (index, _) in results.iter().filter(|(_, result)| result.is_ok()) {
            self.written.expected.insert(values[*index].clone(), Some(true));
        }
        Ok(results.into_iter().try_for_each(|(_, result)| result.map(drop))?)
    }

    fn audit(&self) {
        self.written.audit();
    }
}

struct Reading<'a> {
    link: &'a Link,
    place: &'a Place,
    call: Call,
    reader: Option<Reader>,
    next: u64,
}

impl Reading<'_> {
    /// As the worker does. Says whether it has got to `end`.
    fn step(&mut self, end: u64) -> Result<bool> {
        let (Place { topic, partition }, next) = (self.place, &mut self.next);
        let reader = self.reader.get_or_insert_with(|| {
            let mut reader = reader(&self.link.connection, topic, Isolation::Committed);
            reader.start(*partition, *next).unwrap();
            reader
        });
        if reader.has_news(*partition) {
            let drained = reader.drain(*partition, 100, |fetched| {
                assert_eq!(fetched.offset, *next);
                *next += 1;
                ControlFlow::Continue(())
            });
            // An offset out of range is of this kind, and lasts until the next start.
            if drained.as_ref().is_err_and(|it| it.kind == ErrorKind::Other) {
                reader.start(*partition, *next).unwrap();
            }
            assert_eq!(drained?.position, *next);
        }
        Ok(*next >= end)
    }
}

impl Subject for Reading<'_> {
    fn attempt(&mut self, timeout: Duration) -> Result<()> {
        if self.call == Call::ReadThroughElection && self.reader.is_none() {
            // An epoch cannot be made up, so the reader starts with none, and then learns it.
            let _hidden = self.link.inject(ApiKey::Metadata, Fault::LeaderEpoch(-1), u64::MAX);
            let end = self.place.append() + 1;
            poll_for(PATIENCE, || self.step(end)).unwrap();
        }
        if self.call != Call::Read {
            let until = Instant::now() + seconds(3);
            poll_for(PATIENCE, || self.step(0).map(|_| Instant::now() >= until))?;
        }
        let end = self.place.append() + 1;
        poll_for(timeout, || self.step(end))
    }
}

pub(crate) fn quick_member(link: &Link, protocol: GroupProtocol) -> Member {
    let options = MemberOptions {
        group: link.id.clone(),
        topic: TRUTH.topic.clone(),
        instance_id: "a".into(),
        protocol,
        session_timeout: seconds(4),
    };
    Member::join(&link.connection, options, Arc::new(|| ())).unwrap()
}

struct Joining<'a> {
    link: &'a Link,
    protocol: GroupProtocol,
    said: i32,
    member: Option<Member>,
    owned: BTreeSet<i32>,
}

impl<'a> Joining<'a> {
    fn new(link: &'a Link, protocol: GroupProtocol, said: i32) -> Self {
        Self { link, protocol, said, member: None, owned: BTreeSet::new() }
    }
}

impl Subject for Joining<'_> {
    fn attempt(&mut self, timeout: Duration) -> Result<()> {
        /// A duplicate instance id, a right or a setting: what joining again cannot cure.
        const FINAL: [i32; 5] = [30, 35, 82, 111, 112];
        let link = self.link;
        if self.member.is_none() {
            self.member = Some(quick_member(link, self.protocol));
            self.owned.clear();
        }
        let member = self.member.as_mut().expect("it was just made");
        let beats = || link.count(ApiKey::Heartbeat) + link.count(ApiKey::ConsumerGroupHeartbeat);
        let (mut beats_before, mut failed) = (beats(), false);
        let result = poll_for(timeout, || {
            match member.poll().inspect_err(|_| failed = true)? {
                Some(Rebalance::Assigned(gained)) => {
                    assert!(gained.into_iter().all(|partition| self.owned.insert(partition)));
                    beats_before = beats();
                }
                Some(Rebalance::Revoked(lost)) => {
                    assert!(lost.iter().all(|partition| self.owned.remove(partition)));
                }
                None => {}
            }
            let works = self.owned.len() == 2
                && member.trouble().is_none()
                && member.generation().is_some();
            // The second shows that the first was answered.
            Ok(works && beats() >= beats_before + 2)
        });
        let result = result.inspect_err(|error| {
            println!("{error}: it owns {:?}; trouble: {:?}", self.owned, member.trouble());
        });
        if failed {
            assert!(FINAL.contains(&self.said), "it gave up: {result:?}");
            self.member = None;
        }
        result
    }
}

struct Transacting<'a> {
    link: &'a Link,
    producer: Option<TransactionalProducer>,
    commits: bool,
    written: Written<'a>,
}

impl Subject for Transacting<'_> {
    /// As the worker does, it drops a producer that has failed.
    fn attempt(&mut self, timeout: Duration) -> Result<()> {
        let Place { topic, partition } = self.written.place;
        let mut producer = match self.producer.take() {
            Some(producer) => producer,
            None => {
                let mut new =
                    TransactionalProducer::new(&self.link.connection, &self.link.id, seconds(20))?;
                new.init(timeout).block_on()?;
                new
            }
        };
        let value = self.written.next(Some(false));
        let note = String::from_utf8(value.clone()).unwrap();
        producer.begin()?;
        producer
            .send_offsets(topic, &[(*partition, 1, note.clone())], &TRUTH.generation, timeout)
            .block_on()?;
        producer.send(topic, Some(*partition), None, Some(&value), iter::empty())?;
        let flushed = producer.flush(timeout).block_on();
        match producer.reports() {
            [Report::Acked { .. }] => {}
            [Report::Failed(error)] => {
                let error = KafkaError::clone(error);
                return producer.abort(timeout).block_on().and(Err(error));
            }
            _ => {
                assert!(!flushed, "a report is missing");
                return producer
                    .abort(timeout)
                    .block_on()
                    .and(Err(KafkaError::new(ErrorKind::Retriable, "no report")));
            }
        }
        if self.commits {
            self.written.expected.insert(value.clone(), None);
            producer.commit(timeout).block_on()?;
            self.written.expected.insert(value, Some(true));
        } else {
            producer.abort(timeout).block_on()?;
        }
        let (group, stable) = (&TRUTH.group, Stability::Stable);
        let found = TRUTH.cluster.committed(group, topic, &[*partition], stable, PATIENCE).unwrap();
        assert_eq!(found[0].as_ref().is_some_and(|it| it.metadata == note), self.commits);
        self.producer = Some(producer);
        Ok(())
    }

    fn audit(&self) {
        self.written.audit();
    }
}

/// Tries until it works, with time-outs that grow to what a busy machine needs.
pub(crate) fn works_again(subject: &mut dyn Subject) {
    let began = Instant::now();
    while let Err(error) = subject.attempt(seconds(5).max(began.elapsed() / 2)) {
        assert!(began.elapsed() < 3 * PATIENCE, "it does not work again: {error}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
