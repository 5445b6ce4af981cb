//! Kafka with no delay service: a transactional relay for rates, and for lateness bare
//! transactions or a plain producer.
//!
//! All use kdelay's own wrapper of librdkafka, which reads in batches and commits without the
//! stock wrapper's sleeps, so that kdelay's lead or lag is not that of its client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kdelay_kafka::client::{
    Generation, GroupProtocol, IdempotentProducer, Member, MemberOptions, TransactionalProducer,
};
use kdelay_node::{Member as _, Producer, Report, Transactional};
use kdelay_testkit::{Cluster, Process};
use parking_lot::Mutex;
use pollster::FutureExt;

use super::pipe::{FLUSH_BYTES, PARTITIONS, Pipe, RECORD_OVERHEAD, Tail};
use super::{Kind, System};
use crate::clock::{PATIENCE, alongside, await_count, millis, now_millis, sleep_until};
use crate::ledger::Arrivals;
use crate::plan::{Plan, digits};

/// How long the relay keeps a transaction open while there is more to read.
const COMMIT_INTERVAL: Duration = millis(100);
/// With nothing to read for this long, it commits at once.
const DRY_AFTER: Duration = millis(10);

pub(crate) struct Limit {
    kind: Kind,
    generation: Generation,
    relayed: Mutex<Vec<u64>>,
    _member: Mutex<Member>,
    pipe: Pipe,
}

impl Limit {
    pub(crate) fn new(kafka: &Cluster, kind: Kind) -> Result<Self> {
        let pipe = Pipe::new(kafka, PARTITIONS, "limit")?;
        let options = MemberOptions {
            group: pipe.group.clone(),
            topic: pipe.intake.clone(),
            instance_id: "limit".into(),
            protocol: GroupProtocol::Classic,
            session_timeout: Duration::from_secs(30),
        };
        let mut member = Member::join(&pipe.connection, options, Arc::new(|| {}))?;
        await_count("joining the group", 1, millis(5), || Ok(member.poll()?.is_some().into()))?;
        let generation = member.generation().context("joined the group without a generation")?;
        let relayed = Mutex::new(vec![0; PARTITIONS as usize]);
        Ok(Self { kind, generation, relayed, _member: Mutex::new(member), pipe })
    }

    fn relay(&self, ended: &AtomicBool) -> Result<()> {
        let (pipe, mut relayed) = (&self.pipe, self.relayed.lock());
        let mut tail = Tail::start(&pipe.connection, &pipe.intake, relayed.clone())?;
        let mut producer = pipe.producer(&pipe.target.topic)?;
        while !ended.load(Ordering::Relaxed) {
            producer.begin()?;
            let (mut began, mut bytes, mut refusal) = (Instant::now(), 0, None);
            let mut heard_at = began;
            while began.elapsed() < COMMIT_INTERVAL && bytes < 4 * FLUSH_BYTES {
                let count = tail.poll(|fetched| {
                    let (key, value) = (fetched.record.key, fetched.record.value);
                    bytes += value.map_or(0, <[u8]>::len) + RECORD_OVERHEAD;
                    let headers = fetched.record.headers.iter().copied();
                    if let Err(error) = producer.send(&pipe.target.topic, None, key, value, headers)
                    {
                        refusal = Some(error);
                    }
                })?;
                if count > 0 {
                    heard_at = Instant::now();
                } else if ended.load(Ordering::Relaxed) {
                    break;
                } else if bytes == 0 {
                    began = Instant::now();
                } else if heard_at.elapsed() >= DRY_AFTER {
                    break;
                }
            }
            if let Some(error) = refusal {
                bail!("the relay could not send: {error}");
            }
            self.send_offsets(&mut producer, &tail.positions)?;
            producer.commit(PATIENCE).block_on()?;
        }
        *relayed = tail.positions;
        Ok(())
    }

    /// Commits whatever is due, again and again, with no intake and nothing stored.
    fn transact(&self, plan: &Plan) -> Result<()> {
        let topic = &self.pipe.target.topic;
        let (mut producer, mut schedule) = (self.pipe.producer(topic)?, Schedule::new(plan));
        let positions = self.relayed.lock().clone();
        while schedule.await_next() {
            producer.begin()?;
            // Offsets first: after CONCURRENT_TRANSACTIONS they are retried in 1 ms, records in 20.
            if self.kind == Kind::Limit {
                self.send_offsets(&mut producer, &positions[..1])?;
            }
            schedule.send_due(&mut producer, topic)?;
            producer.commit(PATIENCE).block_on()?;
        }
        Ok(())
    }

    /// The same without transactions: sends whatever is due, and waits for its acknowledgements.
    fn produce(&self, plan: &Plan) -> Result<()> {
        let (topic, mut schedule) = (&self.pipe.target.topic, Schedule::new(plan));
        let mut producer = IdempotentProducer::new(&self.pipe.connection, topic, PATIENCE)?;
        while schedule.await_next() {
            schedule.send_due(&mut producer, topic)?;
            producer.flush(PATIENCE).block_on();
            let failed = producer.reports().iter().find(|it| !matches!(it, Report::Acked { .. }));
            ensure!(failed.is_none(), "the broker did not take a record: {failed:?}");
            producer.clear_reports();
        }
        Ok(())
    }

    fn send_offsets(&self, producer: &mut TransactionalProducer, offsets: &[u64]) -> Result<()> {
        let offsets: Vec<_> = (0..).zip(offsets).map(|(at, &it)| (at, it, String::new())).collect();
        Ok(producer
            .send_offsets(&self.pipe.intake, &offsets, &self.generation, PATIENCE)
            .block_on()?)
    }
}

/// The messages of a plan that have yet to be sent, by due time, the next one last.
struct Schedule<'a> {
    plan: &'a Plan,
    left: Vec<(u64, u64)>,
    payload: Vec<u8>,
}

impl<'a> Schedule<'a> {
    fn new(plan: &'a Plan) -> Self {
        let mut left: Vec<_> = plan.numbers.clone().map(|it| (plan.due(it), it)).collect();
        left.sort_unstable_by(|a, b| b.cmp(a));
        Self { plan, left, payload: Vec::new() }
    }

    /// False if there is none to wait for.
    fn await_next(&self) -> bool {
        self.left.last().map(|&(due, _)| sleep_until(due)).is_some()
    }

    fn send_due(&mut self, producer: &mut impl Producer, topic: &str) -> Result<()> {
        let now = now_millis();
        while let Some((_, number)) = self.left.pop_if(|(due, _)| *due <= now) {
            self.plan.write_payload(number, &mut self.payload);
            producer.send(
                topic,
                None,
                Some(&digits(number)),
                Some(&self.payload),
                [].into_iter(),
            )?;
        }
        Ok(())
    }
}

impl System for Limit {
    fn take_in(&self, plan: &Plan) -> Result<Duration> {
        Ok(alongside(|ended| self.relay(ended), || self.pipe.take_in(plan, &self.pipe.target))?.1)
    }

    fn drain(&self, plan: &Plan) -> Result<Arrivals> {
        self.pipe.drain(plan, &self.pipe.target)
    }

    fn stream(&self, plan: &Plan) -> Result<Arrivals> {
        let send =
            |_: &_| if self.kind == Kind::Plain { self.produce(plan) } else { self.transact(plan) };
        Ok(alongside(send, || self.pipe.watch(plan, &self.pipe.target))?.1)
    }

    fn process(&self) -> Option<&Process> {
        None
    }
}
