//! Kafka with no delay service: a transactional relay for rates, bare transactions for lateness.
//!
//! Both use kdelay's own wrapper of librdkafka, which reads in batches and commits without the
//! stock wrapper's sleeps, so that kdelay's lead or lag is not that of its client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kdelay_kafka::client::{
    Generation, GroupProtocol, Member, MemberOptions, TransactionalProducer,
};
use kdelay_node::{Member as _, Producer};
use kdelay_testkit::{Cluster, Process};
use parking_lot::Mutex;
use pollster::FutureExt;

use super::System;
use super::pipe::{FLUSH_BYTES, PARTITIONS, Pipe, RECORD_OVERHEAD, Tail};
use crate::clock::{PATIENCE, alongside, await_count, millis, now_millis, sleep_until};
use crate::ledger::Arrivals;
use crate::plan::{Plan, digits};

/// How long the relay keeps a transaction open while there is more to read.
const COMMIT_INTERVAL: Duration = millis(100);
/// With nothing to read for this long, it commits at once.
const DRY_AFTER: Duration = millis(10);

pub(crate) struct Limit {
    /// Whether a bare transaction carries an offset, as one must for the broker to fence it.
    fenced: bool,
    generation: Generation,
    relayed: Mutex<Vec<u64>>,
    _member: Mutex<Member>,
    pipe: Pipe,
}

impl Limit {
    pub(crate) fn new(kafka: &Cluster, fenced: bool) -> Result<Self> {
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
        Ok(Self { fenced, generation, relayed, _member: Mutex::new(member), pipe })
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
        let (mut producer, mut payload) = (self.pipe.producer(topic)?, Vec::new());
        let mut schedule: Vec<_> = plan.numbers.clone().map(|it| (plan.due(it), it)).collect();
        schedule.sort_unstable();
        let (mut rest, positions) = (&schedule[..], self.relayed.lock().clone());
        while let Some(&(due, _)) = rest.first() {
            sleep_until(due);
            producer.begin()?;
            // Offsets first: after CONCURRENT_TRANSACTIONS they are retried in 1 ms, records in 20.
            if self.fenced {
                self.send_offsets(&mut producer, &positions[..1])?;
            }
            let now = now_millis();
            let ripe;
            (ripe, rest) = rest.split_at(rest.partition_point(|&(due, _)| due <= now));
            for &(_, number) in ripe {
                plan.write_payload(number, &mut payload);
                producer.send(
                    topic,
                    None,
                    Some(&digits(number)),
                    Some(&payload),
                    [].into_iter(),
                )?;
            }
            producer.commit(PATIENCE).block_on()?;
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

impl System for Limit {
    fn take_in(&self, plan: &Plan) -> Result<Duration> {
        Ok(alongside(|ended| self.relay(ended), || self.pipe.take_in(plan, &self.pipe.target))?.1)
    }

    fn drain(&self, plan: &Plan) -> Result<Arrivals> {
        self.pipe.drain(plan, &self.pipe.target)
    }

    fn stream(&self, plan: &Plan) -> Result<Arrivals> {
        Ok(alongside(|_| self.transact(plan), || self.pipe.watch(plan, &self.pipe.target))?.1)
    }

    fn process(&self) -> Option<&Process> {
        None
    }
}
