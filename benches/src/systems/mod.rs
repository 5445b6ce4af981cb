//! The systems under test, behind the three things that the workloads ask of them.

mod busy_ids;
mod kdelay;
mod limit;
mod nats;
mod pipe;
mod redis;
mod rocketmq;
mod streams;

use std::io::BufReader;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use kdelay_testkit::{Cluster, Port, Process};
use serde::Serialize;

pub(crate) use self::kdelay::Kdelay;
pub(crate) use self::limit::Limit;
pub(crate) use self::pipe::PARTITIONS;
use crate::clock::{PATIENCE, millis};
use crate::ledger::Arrivals;
use crate::plan::Plan;

/// Generous, because a JVM on a busy machine is slow to start.
const START_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    /// Kafka with no delay service
    Limit,
    /// The limit's lateness when its transactions carry no offsets, and so no fence
    Unfenced,
    /// The lateness of an idempotent producer, with no transactions
    Plain,
    /// kdelay with --delivery at-least-once
    AtLeastOnce,
    /// Another build of kdelay, given with --baseline
    #[value(skip)]
    Baseline,
    Kdelay,
    Streams,
    Redis,
    Nats,
    Rocketmq,
}

impl Kind {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Limit => "Kafka alone",
            Self::Unfenced => "Kafka alone, unfenced",
            Self::Plain => "plain producer",
            Self::AtLeastOnce => "kdelay, at least once",
            Self::Baseline => "baseline",
            Self::Kdelay => "kdelay",
            Self::Streams => "Kafka Streams",
            Self::Redis => "Redis",
            Self::Nats => "NATS",
            Self::Rocketmq => "RocketMQ",
        }
    }

    /// The part of a workload's messages that this system gets, to keep the run short.
    pub(crate) fn share(self) -> f64 {
        match self {
            Self::Limit | Self::Unfenced | Self::Plain => 1.0,
            Self::AtLeastOnce | Self::Baseline | Self::Kdelay => 1.0,
            Self::Redis => 0.5,
            Self::Streams => 0.25,
            Self::Nats | Self::Rocketmq => 0.05,
        }
    }

    pub(crate) fn is_kdelay(self) -> bool {
        matches!(self, Self::AtLeastOnce | Self::Baseline | Self::Kdelay)
    }

    pub(crate) fn is_peer(self) -> bool {
        self > Self::Kdelay
    }

    pub(crate) fn runs_on_jvm(self) -> bool {
        matches!(self, Self::Streams | Self::Rocketmq)
    }
}

pub(crate) trait System {
    /// Has all of a plan's requests taken in as fast as can be, and returns how long that took.
    fn take_in(&self, plan: &Plan) -> Result<Duration>;

    /// Waits for the deliveries of a plan that was taken in, and checks them.
    fn drain(&self, plan: &Plan) -> Result<Arrivals>;

    /// Sends a paced plan, and checks its deliveries as a consumer gets them.
    fn stream(&self, plan: &Plan) -> Result<Arrivals>;

    /// `None` for the limit, which runs within the benchmark.
    fn process(&self) -> Option<&Process>;

    fn memory_bytes(&self) -> Option<u64> {
        self.process().map(Process::rss_bytes)
    }
}

/// What the systems run on.
pub(crate) struct Rig {
    pub(crate) kafka: Cluster,
    pub(crate) kdelay_program: Option<PathBuf>,
    pub(crate) baseline_program: Option<PathBuf>,
}

impl Rig {
    pub(crate) fn start(&self, kind: Kind) -> Result<Box<dyn System + '_>> {
        Ok(match kind {
            Kind::Limit | Kind::Unfenced | Kind::Plain => Box::new(Limit::new(&self.kafka, kind)?),
            Kind::AtLeastOnce | Kind::Baseline | Kind::Kdelay => {
                Box::new(Kdelay::start(self, kind, PARTITIONS)?)
            }
            Kind::Streams => Box::new(streams::Streams::start(&self.kafka)?),
            Kind::Redis => Box::new(redis::Redis::start()?),
            Kind::Nats => Box::new(nats::Nats::start()?),
            Kind::Rocketmq => Box::new(rocketmq::RocketMq::start()?),
        })
    }
}

/// `java` on one of the sources in `java/`, with all its temporary files in `dir`.
fn java(class_path: &str, source: &str, dir: &Path) -> Command {
    let mut command = Command::new("java");
    command.current_dir(dir).env("CLASSPATH", class_path);
    command.args(["-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:-UsePerfData"]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.args(["-Djava.io.tmpdir", "-Duser.home"].map(|key| format!("{key}={}", dir.display())));
    command.args(
        ["java.nio", "java.lang"].map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")),
    );
    command.arg("--add-exports=java.base/sun.nio.ch=ALL-UNNAMED");
    command.arg("--add-exports=java.base/jdk.internal.ref=ALL-UNNAMED");
    command.arg(format!("{}/java/{source}", env!("CARGO_MANIFEST_DIR")));
    command
}

/// Starts a program and waits until it prints `ready`.
fn start_until(name: &str, command: Command, ready: &str) -> Result<Process> {
    let mut process = Process::spawn(name, command);
    let started = Instant::now();
    while !process.output().contains(ready) {
        ensure!(process.exit_status().is_none(), "{name} ended: {}", process.output());
        ensure!(started.elapsed() < START_TIMEOUT, "{name} did not start: {}", process.output());
        std::thread::sleep(millis(20));
    }
    Ok(process)
}

/// The same socket options for each system whose client is written here.
fn connect(port: &Port) -> Result<BufReader<TcpStream>> {
    let socket = TcpStream::connect(port.address())?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(BufReader::with_capacity(1 << 18, socket))
}
