//! `kdelay serve`, with default settings.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kdelay_testkit::{Process, Service, ServiceBuilder};

use super::pipe::{Pipe, Tail};
use super::{Kind, Rig, System};
use crate::clock::{await_count, millis};
use crate::ledger::Arrivals;
use crate::plan::Plan;

pub(crate) struct Kdelay {
    /// Ends before its topics go.
    pub(crate) service: Service,
    pub(crate) pipe: Pipe,
    pub(crate) builder: ServiceBuilder,
}

impl Kdelay {
    pub(crate) fn start(rig: &Rig, kind: Kind, partitions: i32) -> Result<Self> {
        Self::with_flags(rig, kind, partitions, &[])
    }

    pub(crate) fn with_flags(
        rig: &Rig,
        kind: Kind,
        partitions: i32,
        flags: &[&str],
    ) -> Result<Self> {
        let program =
            if kind == Kind::Baseline { &rig.baseline_program } else { &rig.kdelay_program };
        let program = program.as_ref().context("kdelay was not built")?;
        let pipe = Pipe::new(&rig.kafka, partitions, "kdelay")?;
        for companion in ["state", "ids", "dead", "events"] {
            pipe.adopt(format!("{}.{companion}", pipe.intake));
        }
        let builder = Service::builder(program, &rig.kafka.bootstrap(), &pipe.intake);
        let delivery = (kind == Kind::AtLeastOnce).then_some("--delivery=at-least-once");
        let builder = builder.args(flags.iter().copied().chain(delivery));
        let service = builder.start();
        eprintln!("    kdelay is process {}, at {}", service.pid(), service.url());
        Ok(Self { service, pipe, builder })
    }

    pub(crate) fn intake(&self) -> &str {
        &self.pipe.intake
    }

    /// Fails unless it comes to hold exactly this many messages.
    pub(crate) fn await_pending(&self, count: u64) -> Result<()> {
        let mut pending = None;
        let outcome = await_count("counting", 1, millis(20), || {
            pending = self.service.metrics().get("kdelay_pending_messages", &[]);
            Ok((pending == Some(count as f64)).into())
        });
        outcome.ok().with_context(|| format!("kdelay holds {pending:?} messages, not {count}"))
    }

    /// The time from a start after `kill -9` until it is ready. It must then hold `pending`.
    pub(crate) fn restart(&mut self, with_data: bool, pending: u64) -> Result<Duration> {
        self.service.kill();
        if !with_data {
            std::fs::remove_dir_all(self.service.data_dir())?;
        }
        let started = Instant::now();
        self.service.respawn();
        self.service.wait_until_ready(millis(900_000));
        let took = started.elapsed();
        self.await_pending(pending).map(|()| took)
    }

    /// Frees the disk of requests, deliveries and events.
    pub(crate) fn trim(&self) -> Result<()> {
        let (admin, events) = (&self.pipe.admin, format!("{}.events", self.pipe.intake));
        for partition in 0..self.pipe.partitions {
            admin.delete_records(&events, partition, admin.watermarks(&events, partition).1);
        }
        self.pipe.trim()
    }

    /// The sums of the state topic's first offsets and of its end offsets.
    pub(crate) fn state_extent(&self) -> (u64, u64) {
        self.pipe.extent(&self.state_topic(), self.pipe.partitions)
    }

    /// Reads the state topic as a plain consumer would. Returns the time taken and the bytes read.
    pub(crate) fn read_state(&self) -> Result<(Duration, u64)> {
        let topic = self.state_topic();
        let marks = (0..self.pipe.partitions).map(|it| self.pipe.admin.watermarks(&topic, it));
        let (starts, ends): (_, Vec<_>) =
            marks.map(|(low, high)| (low as u64, high as u64)).unzip();
        let (started, mut bytes) = (Instant::now(), 0);
        let mut tail = Tail::start(&self.pipe.connection, &topic, starts)?;
        await_count("reading the state topic", ends.iter().sum(), Duration::ZERO, || {
            tail.poll(|fetched| bytes += fetched.record.value.map_or(0, <[u8]>::len))?;
            Ok(tail.positions.iter().zip(&ends).map(|(at, end)| at.min(end)).sum())
        })?;
        Ok((started.elapsed(), bytes as u64))
    }

    fn state_topic(&self) -> String {
        format!("{}.state", self.pipe.intake)
    }
}

impl System for Kdelay {
    fn take_in(&self, plan: &Plan) -> Result<Duration> {
        self.pipe.take_in(plan, &self.pipe.target)
    }

    fn drain(&self, plan: &Plan) -> Result<Arrivals> {
        self.pipe.drain(plan, &self.pipe.target)
    }

    fn stream(&self, plan: &Plan) -> Result<Arrivals> {
        self.pipe.stream(plan, &self.pipe.target)
    }

    fn process(&self) -> Option<&Process> {
        Some(&self.service)
    }
}
