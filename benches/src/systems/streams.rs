//! Runs `java/StreamsDelay.java`: the delay service that a Kafka user would build.

use std::time::Duration;

use anyhow::Result;
use kdelay_testkit::{Cluster, Process, maven_class_path, scratch_dir};
use tempfile::TempDir;

use super::pipe::{PARTITIONS, Pipe};
use super::{System, java, start_until};
use crate::ledger::Arrivals;
use crate::plan::Plan;

pub(super) struct Streams {
    /// Ends before its topics and files go.
    process: Process,
    pipe: Pipe,
    _dir: TempDir,
}

impl Streams {
    pub(super) fn start(kafka: &Cluster) -> Result<Self> {
        let streams = format!("org.apache.kafka:kafka-streams:{}", kafka.java().kafka_version());
        let class_path = maven_class_path(&["org.slf4j:slf4j-simple:1.7.36", &streams])?;
        let (pipe, dir) = (Pipe::new(kafka, PARTITIONS, "streams")?, scratch_dir());
        for store in ["by-due", "by-id"] {
            pipe.adopt(format!("{}-{store}-changelog", pipe.group));
        }
        let mut command = java(&class_path, "StreamsDelay.java", dir.path());
        command.args([&kafka.bootstrap(), &pipe.group, &pipe.intake, &pipe.target.topic]);
        Ok(Self {
            process: start_until("Kafka Streams", command, "state: RUNNING")?,
            pipe,
            _dir: dir,
        })
    }
}

impl System for Streams {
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
        Some(&self.process)
    }
}
