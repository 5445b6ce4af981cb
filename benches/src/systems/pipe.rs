//! An intake and a target topic, with the producer and the consumer that every Kafka-based system
//! is measured by.
//!
//! Invariant: while a rate is measured, the benchmark does nothing but poll offsets.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crossbeam_channel::Receiver;
use kdelay_kafka::client::{
    Connection, Fetched, Isolation, Reader, ReaderOptions, Report, Sender, TransactionalProducer,
};
use kdelay_node::{Producer, Reader as _, Transactional};
use kdelay_protocol::{Header, Record, Source};
use kdelay_testkit::rdkafka::consumer::{BaseConsumer, Consumer};
use kdelay_testkit::rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use kdelay_testkit::{Admin, Cluster, Topic, unique_name};
use parking_lot::Mutex;
use pollster::FutureExt;

use crate::clock::{PATIENCE, alongside, await_count, millis, now_micros, now_millis, sleep_until};
use crate::ledger::{Arrivals, Ledger};
use crate::plan::{Naming, Plan, Request, digits};

/// Of an intake, unless a workload says otherwise, and of every target.
pub(crate) const PARTITIONS: i32 = 4;
/// The most that a producer queues before it waits for the broker.
pub(super) const FLUSH_BYTES: usize = 16 << 20;
/// What a record costs in a producer's queue besides its value, roughly.
pub(super) const RECORD_OVERHEAD: usize = 100;
/// How long the consumer goes on after the last delivery, to catch repeats.
const AFTERMATH: Duration = millis(200);
/// The shortest delay. A request that lags by more may be late through no fault of the system.
const LAG_WORTH_TELLING_MS: u64 = 500;

pub(crate) struct Pipe {
    pub(super) connection: Connection,
    pub(super) admin: Admin,
    pub(super) intake: String,
    pub(super) partitions: i32,
    /// The consumer group whose offsets tell how far the intake has been taken in.
    pub(super) group: String,
    pub(super) target: Target,
    offsets: BaseConsumer,
    config: ClientConfig,
    topics: Mutex<Vec<String>>,
}

pub(crate) struct Target {
    pub(super) topic: String,
    /// How far each partition has been checked.
    checked: Mutex<Vec<u64>>,
}

impl Pipe {
    pub(super) fn new(kafka: &Cluster, partitions: i32, group_prefix: &str) -> Result<Self> {
        let intake = unique_name("intake");
        let group = format!("{group_prefix}.{intake}");
        let mut config = kafka.client_config();
        config.set("group.id", &group).set("isolation.level", "read_uncommitted");
        let admin = kafka.admin();
        create_topic(&admin, &intake, partitions);
        let target = Target::create(&admin);
        Ok(Self {
            connection: Connection::new(&kafka.bootstrap(), Vec::new())?,
            topics: Mutex::new(vec![intake.clone(), target.topic.clone()]),
            offsets: config.create()?,
            config: kafka.client_config(),
            admin,
            intake,
            partitions,
            group,
            target,
        })
    }

    /// Has a topic deleted with this pipe.
    pub(crate) fn adopt(&self, topic: String) {
        self.topics.lock().push(topic);
    }

    pub(crate) fn another_target(&self) -> Target {
        let target = Target::create(&self.admin);
        self.adopt(target.topic.clone());
        target
    }

    pub(super) fn producer(&self, topic: &str) -> Result<TransactionalProducer> {
        let timeout = Duration::from_secs(900);
        let mut producer =
            TransactionalProducer::new(&self.connection, &unique_name("bench"), timeout)?;
        producer.warm(topic);
        producer.init(PATIENCE).block_on()?;
        Ok(producer)
    }

    /// Writes the plan in one transaction, so that a running `read_committed` system sees nothing
    /// until it sees everything. The time runs from that commit to the system's last.
    pub(crate) fn take_in(&self, plan: &Plan, target: &Target) -> Result<Duration> {
        let mut producer = self.producer(&self.intake)?;
        producer.begin()?;
        let per_flush = FLUSH_BYTES / (plan.payload_bytes + RECORD_OVERHEAD);
        let mut payload = Vec::new();
        for (request, sent) in plan.requests().zip(1_usize..) {
            self.encode(plan, request, &target.topic, &mut payload, |partition, record| {
                let headers = record.headers.iter().copied();
                producer.send(&self.intake, Some(partition), record.key, record.value, headers)
            })?;
            if sent.is_multiple_of(per_flush) {
                producer.flush(PATIENCE).block_on();
            }
        }
        producer.flush(PATIENCE).block_on();
        let mut ends = vec![0; self.partitions as usize];
        for report in producer.reports() {
            let Report::Acked { partition, offset } = *report else {
                bail!("the broker did not take a request: {report:?}");
            };
            ends[partition as usize] = offset + 1;
        }

        producer.commit(PATIENCE).block_on()?;
        let started = Instant::now();
        await_count("the intake", ends.iter().sum(), millis(15), || {
            let committed = self.committed()?.into_iter().zip(&ends);
            Ok(committed.map(|(offset, &end)| offset.min(end)).sum())
        })?;
        Ok(started.elapsed())
    }

    /// Reads the target only once it is about full, and times by the broker's append times.
    pub(crate) fn drain(&self, plan: &Plan, target: &Target) -> Result<Arrivals> {
        sleep_until(plan.first_due());
        let goal = target.checked.lock().iter().sum::<u64>() + plan.deliveries();
        let topic = &target.topic;
        await_count("the drain", goal, millis(100), || Ok(self.extent(topic, PARTITIONS).1))?;
        self.check(plan, target, |fetched| fetched.timestamp.map_or(0, |at| at.0 * 1000))
    }

    pub(crate) fn stream(&self, plan: &Plan, target: &Target) -> Result<Arrivals> {
        let (lag, arrivals) = alongside(
            |_| self.send_paced(plan, std::slice::from_ref(&target.topic)),
            || self.watch(plan, target),
        )?;
        if lag >= LAG_WORTH_TELLING_MS {
            eprintln!("    the broker had a request {lag} ms after its time to be sent");
        }
        Ok(arrivals)
    }

    /// Topics of one partition each, which are never deleted.
    pub(crate) fn many_targets(&self, count: u64) -> Vec<String> {
        let prefix = unique_name("target");
        let names = Vec::from_iter((0..count).map(|nth| format!("{prefix}-{nth}")));
        let configs =
            [("message.timestamp.type", "LogAppendTime"), ("segment.index.bytes", "1024")];
        self.admin.create_many(&names, &configs);
        names
    }

    /// Sends a paced plan to random ones of these targets. It is timed by the broker's append times
    /// and read afterwards, since a consumer of so many topics would be what is measured.
    pub(crate) fn scatter(&self, plan: &Plan, targets: &[String]) -> Result<Arrivals> {
        self.send_paced(plan, targets)?;
        sleep_until(plan.steady().end + Plan::PACED_LEAD_IN_MS);
        let consumer: BaseConsumer = self
            .config
            .clone()
            .set("group.id", "bench")
            .set("enable.auto.commit", "false")
            .create()?;
        let all = targets.iter().map(|topic| (topic.clone(), 0, Offset::Beginning));
        consumer.assign(&all.collect())?;
        let mut ledger = Ledger::new(plan);
        while ledger.missing() > 0 {
            let Some(record) = consumer.poll(PATIENCE).transpose()? else { break };
            let at = record.timestamp().to_millis().unwrap_or(0) as u64;
            // The earlier ones are another plan's.
            if at >= plan.sent_at(plan.numbers.start) {
                ledger.note(record.payload().unwrap_or_default(), at * 1000);
            }
        }
        ledger.close()
    }

    /// Returns the most milliseconds by which a request reached the broker behind the plan.
    fn send_paced(&self, plan: &Plan, targets: &[String]) -> Result<u64> {
        let (sender, mut payload) = (Sender::new(&self.connection)?, Vec::new());
        let (mut lag, mut refusal) = (0, None);
        let requested = Vec::from_iter(plan.numbers.clone().filter(|&it| plan.is_requested(it)));
        let mut pipeline = sender.pipeline(|index, result| match result {
            Ok(appended) => {
                let planned = plan.sent_at(requested[index]);
                lag = lag.max(appended.timestamp.0.saturating_sub(planned));
            }
            Err(error) => refusal = Some(error),
        });
        plan.pace(|numbers| {
            for number in numbers.filter(|&number| plan.is_requested(number)) {
                let target = &targets[fastrand::Rng::with_seed(number).usize(..targets.len())];
                let request = Request::Schedule(number);
                self.encode(plan, request, target, &mut payload, |partition, record| {
                    pipeline.push(&self.intake, Some(partition), record)
                });
            }
            Ok(())
        })?;
        pipeline.finish();
        refusal.map_or(Ok(lag), |error| Err(error.into()))
    }

    /// Cancels these tags for every target, `rate` a second, in one partition after another.
    /// Returns the broker's time of the last.
    pub(crate) fn cancel_tags(&self, tags: impl Iterator<Item = u64>, rate: u64) -> Result<u64> {
        let (sender, start, mut last) = (Sender::new(&self.connection)?, now_millis(), Ok(0));
        let mut pipeline = sender.pipeline(|_, result| {
            if last.is_ok() {
                last = result.map(|appended| appended.timestamp.0);
            }
        });
        for (nth, tag) in (0_u64..).zip(tags.map(digits)) {
            sleep_until((start + nth * 1000 / rate) / 5 * 5);
            let headers: [Header; 3] = [
                (b"delay-target", Some(b"*")),
                (b"delay-op", Some(b"cancel")),
                (b"delay-tag", Some(&tag)),
            ];
            let partition = (nth % self.partitions as u64) as i32;
            pipeline.push(
                &self.intake,
                Some(partition),
                Record { headers: &headers, ..Record::default() },
            );
        }
        pipeline.finish();
        Ok(last?)
    }

    /// How many deliveries a target has, and the broker's time of the last.
    pub(crate) fn last_delivery(&self, target: &Target) -> Result<(u64, u64)> {
        let mut tail = Tail::start(&self.connection, &target.topic, target.checked.lock().clone())?;
        let (end, mut count, mut last) = (self.extent(&target.topic, PARTITIONS).1, 0, 0);
        await_count("reading a target", end, Duration::ZERO, || {
            count += tail.poll(|it| last = last.max(it.timestamp.map_or(0, |at| at.0)))? as u64;
            Ok(tail.positions.iter().sum())
        })?;
        Ok((count, last))
    }

    /// Times deliveries by when a `read_committed` consumer gets them.
    pub(super) fn watch(&self, plan: &Plan, target: &Target) -> Result<Arrivals> {
        self.check(plan, target, |_| now_micros())
    }

    fn check(&self, plan: &Plan, target: &Target, time: fn(&Fetched) -> u64) -> Result<Arrivals> {
        let mut checked = target.checked.lock();
        let has_series = matches!(plan.naming, Naming::Series | Naming::Mixed);
        let mut tail = Tail::start(&self.connection, &target.topic, checked.clone())?;
        let (mut ledger, mut heard_at) = (Ledger::new(plan), Instant::now());
        while heard_at.elapsed() < if ledger.missing() == 0 { AFTERMATH } else { PATIENCE } {
            let missing = ledger.missing();
            tail.poll(|it| {
                let later =
                    has_series.then(|| occurrence_of(it.record)).flatten().map_or(0, |it| it - 1);
                ledger.note_occurrence(it.record.value.unwrap_or_default(), later, time(it));
            })?;
            if ledger.missing() < missing {
                heard_at = Instant::now();
            }
        }
        *checked = tail.positions;
        ledger.close()
    }

    fn encode<T>(
        &self,
        plan: &Plan,
        request: Request,
        target: &str,
        payload: &mut Vec<u8>,
        send: impl FnOnce(i32, Record) -> T,
    ) -> T {
        let (Request::Schedule(number) | Request::Cancel(number)) = request;
        let (key, due) = (digits(number), digits(plan.due(number)));
        let (value, what): (_, Header) = if request == Request::Schedule(number) {
            plan.write_payload(number, payload);
            (Some(&payload[..]), (b"delay-until", Some(&due)))
        } else {
            (None, (b"delay-op", Some(b"cancel")))
        };
        let tag = plan.tag(number).map(digits);
        let name: Header =
            tag.as_ref().map_or((b"delay-id", Some(&key)), |tag| (b"delay-tag", Some(tag)));
        let target: Header = (b"delay-target", Some(target.as_bytes()));
        let times = plan.place_in_series(number).map(|(_, times)| times.to_string());
        let headers: &[Header] = match plan.naming_of(number) {
            Naming::Unnamed => &[target, what],
            Naming::SentOnce => &[
                target,
                what,
                name,
                (b"delay-if-pending", Some(b"keep")),
                (b"delay-remember", Some(b"1h")),
            ],
            Naming::Series => &[
                target,
                what,
                name,
                (b"delay-every", Some(b"1s")),
                (b"delay-times", times.as_ref().map(String::as_bytes)),
            ],
            _ => &[target, what, name],
        };
        // Not the remainder alone, which would give the uncancelled tenth to half the partitions.
        let partition = (number + number / 10) % self.partitions as u64;
        send(partition as i32, Record { key: Some(&key), value, headers })
    }

    fn committed(&self) -> Result<Vec<u64>> {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&self.intake, 0, self.partitions - 1);
        let offsets = self.offsets.committed_offsets(partitions, PATIENCE)?;
        let offsets = offsets.elements().into_iter().map(|it| it.offset().to_raw().unwrap_or(0));
        Ok(offsets.map(|offset| offset.max(0) as u64).collect())
    }

    /// The sums of a topic's first offsets and of its end offsets.
    pub(super) fn extent(&self, topic: &str, partitions: i32) -> (u64, u64) {
        let marks = (0..partitions).map(|partition| self.admin.watermarks(topic, partition));
        marks.fold((0, 0), |sum, (low, high)| (sum.0 + low as u64, sum.1 + high as u64))
    }

    /// Frees the disk of the requests that were taken in and the deliveries that were checked.
    pub(crate) fn trim(&self) -> Result<()> {
        let checked = self.target.checked.lock().clone();
        for (topic, offsets) in [(&self.intake, self.committed()?), (&self.target.topic, checked)] {
            for (partition, offset) in (0..).zip(offsets) {
                self.admin.delete_records(topic, partition, offset.saturating_sub(1) as i64);
            }
        }
        Ok(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // A second panic would abort the run.
        if !std::thread::panicking() {
            let topics = self.topics.get_mut().iter();
            let present = topics.filter(|topic| self.admin.partitions(topic).is_some());
            present.for_each(|topic| self.admin.delete_topic(topic));
        }
    }
}

impl Target {
    fn create(admin: &Admin) -> Self {
        let topic = unique_name("target");
        create_topic(admin, &topic, PARTITIONS);
        Self { topic, checked: Mutex::new(vec![0; PARTITIONS as usize]) }
    }
}

fn occurrence_of(delivery: Record<'_>) -> Option<u64> {
    let (_, source) = delivery.headers.iter().find(|(name, _)| *name == b"delayed-source")?;
    Source::parse(str::from_utf8((*source)?).ok()?)?.occurrence
}

fn create_topic(admin: &Admin, name: &str, partitions: i32) {
    let topic = Topic::named(name).partitions(partitions);
    // Disk comes back by whole segments.
    let topic = topic.config("segment.bytes", &(256 << 20).to_string());
    admin.create(topic.config("message.timestamp.type", "LogAppendTime"));
}

/// A `read_committed` consumer of all of a topic's partitions, which takes records in batches.
pub(super) struct Tail {
    reader: Reader,
    news: Receiver<()>,
    busy: bool,
    pub(super) positions: Vec<u64>,
}

impl Tail {
    pub(super) fn start(connection: &Connection, topic: &str, positions: Vec<u64>) -> Result<Self> {
        let (wake, news) = crossbeam_channel::bounded(1);
        let options = ReaderOptions {
            topic: topic.into(),
            group: "bench".into(),
            isolation: Isolation::Committed,
            fetch_wait: millis(50),
            queue_kbytes: 8 << 10,
        };
        // When the channel is full, a wake-up is on its way already.
        let wake = Arc::new(move || wake.try_send(()).unwrap_or(()));
        let mut reader = Reader::new(connection, options, wake)?;
        for (partition, &offset) in (0..).zip(&positions) {
            reader.start(partition, offset)?;
        }
        Ok(Self { reader, news, busy: false, positions })
    }

    /// Hands over some records, after a short wait if there are none. Returns how many.
    pub(super) fn poll(&mut self, mut each: impl FnMut(&Fetched)) -> Result<usize> {
        if !std::mem::take(&mut self.busy) {
            let _ = self.news.recv_timeout(millis(10));
        }
        let mut count = 0;
        for (partition, position) in (0..).zip(&mut self.positions) {
            let drained = self.reader.drain(partition, 1024, |fetched| {
                count += 1;
                each(&fetched);
                ControlFlow::Continue(())
            })?;
            *position = drained.position;
            self.busy |= drained.more;
        }
        Ok(count)
    }
}
