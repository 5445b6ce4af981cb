//! `kdelay export`.
//!
//! Invariant: the last line is written only once everything else has been, so an export that failed
//! cannot be imported.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, process, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgMatches, Args};
use kdelay_engine::{Config, Filter};
use kdelay_kafka::client::{Cluster, GroupProtocol};
use kdelay_kafka::{Librdkafka, ThreadHost};
use kdelay_node::{ExportedShard, Step, Topics};
use kdelay_slotlog::{DataDir, LocalDataDir, ShardImage};
use serde::Serialize;

use super::Exit;
use super::filter::FilterOptions;
use super::intake::CONNECT_TIMEOUT;
use super::output;
use crate::clock;
use crate::config::{ProducerConfig, ProducerOptions};
use crate::export::{Heading, Line};
use crate::server::stop_signals;

#[derive(Args)]
pub(crate) struct Export {
    /// Read this data directory of a stopped instance, and no broker. Repeat it for each instance
    #[arg(long, value_name = "DIR")]
    data_dir: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    producer: ProducerOptions,
}

/// Standard output, and how many entries have gone to it.
struct Output {
    out: BufWriter<StdoutLock<'static>>,
    is_terminal: bool,
    entries: u64,
    /// The first failure, since lines are also written from callbacks.
    result: io::Result<()>,
}

impl Output {
    fn write(&mut self, line: &impl Serialize) {
        if self.result.is_ok() {
            self.result = match self.is_terminal {
                true => output::json_lines([line]),
                false => serde_json::to_writer(&mut self.out, line)
                    .map_err(io::Error::from)
                    .and_then(|()| self.out.write_all(b"\n")),
            };
        }
    }

    fn entry(&mut self, line: &Line<'_>) {
        self.entries += 1;
        self.write(line);
    }

    fn check(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.result, Ok(()))
    }
}

impl Export {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let producer = ProducerConfig::new(flags)?;
        let config = Config::new(producer.intake.clone(), producer.rules.clone());
        let filter =
            self.filter.at(clock::now())?.check(&config.intake).map_err(anyhow::Error::msg)?;
        let (stdout, is_terminal) = (io::stdout().lock(), io::stdout().is_terminal());
        let mut out = Output {
            out: BufWriter::with_capacity(1 << 20, stdout),
            is_terminal,
            entries: 0,
            result: Ok(()),
        };
        let scratch =
            tempfile::tempdir().context("cannot make a temporary directory; set TMPDIR")?;
        let (shards, exit, _locks) = if self.data_dir.is_empty() {
            remove_on_signal(scratch.path())?;
            let (shards, exit) =
                from_kafka(&producer, (&config, &filter), scratch.path(), &mut out)?;
            (shards, exit, Vec::new())
        } else {
            let locks = self.data_dir.iter().map(|path| lock(path)).collect::<Result<Vec<_>>>()?;
            let (shards, exit) = from_caches(&config, &locks, &mut out)?;
            (shards, exit, locks)
        };

        let latest = shards.iter().map(ExportedShard::pauses).max_by_key(|it| it.changed_until);
        for (target, line) in latest.map(Line::settings).unwrap_or_default() {
            if filter.target.as_ref().is_none_or(|only| only == target) {
                out.entry(&line);
            }
        }
        let progress =
            output::progress("writing", Some(shards.iter().map(ExportedShard::entries).sum()));
        let (mut messages, mut remembered) = (0_u64, 0_u64);
        for mut shard in shards {
            let mut next_page = |out: &mut Output| {
                shard.next_page(&config, &filter, |stored| {
                    let line = Line::stored(stored);
                    *if line.is_remembered() { &mut remembered } else { &mut messages } += 1;
                    out.entry(&line);
                })
            };
            while let taken @ 1.. = next_page(&mut out).map_err(|error| anyhow!(error))? {
                progress.inc(taken as u64);
                out.check()?;
            }
        }
        out.write(&Line::end(out.entries));
        out.check().and_then(|()| out.out.flush())?;
        drop(progress);
        output::note(&format!("exported {messages} messages and {remembered} remembered ids"));
        Ok(exit)
    }
}

fn from_kafka(
    producer: &ProducerConfig,
    (config, filter): (&Config, &Filter),
    scratch: &Path,
    out: &mut Output,
) -> Result<(Vec<ExportedShard>, Exit)> {
    let cluster = Cluster::connect(&producer.connection, CONNECT_TIMEOUT)
        .map_err(|error| anyhow!("{error}\n help: {}", error.connection_remedy()))?;
    let intake = cluster.describe_topics(&[&config.intake], CONNECT_TIMEOUT)?.remove(0);
    let partitions =
        intake.with_context(|| format!("--intake {}", config.intake))?.partitions.len();
    let state =
        cluster.describe_topics(&[&Topics::of(&config.intake).state], CONNECT_TIMEOUT)?.remove(0);
    out.write(&Heading::new(
        &config.intake,
        partitions as u32,
        clock::now(),
        state.ok().map(|it| it.id),
    ));

    // It joins no group.
    let broker = Librdkafka {
        cluster,
        group_protocol: GroupProtocol::Classic,
        session_timeout: CONNECT_TIMEOUT,
    };
    let host = ThreadHost { broker, data_dir: lock(scratch)?, wall_clock: clock::system_time };
    let (progress, mut refused) = (output::percent().with_message("reading"), 0);
    let shards = pollster::block_on(kdelay_node::export(&host, config, |step| match step {
        Step::Read { partition, partitions, ratio } => {
            progress
                .set_position(((f64::from(partition) + ratio) * 100.0) as u64 / partitions as u64);
        }
        Step::Warning(warning) => progress.suspend(|| output::note(&format!("warning: {warning}"))),
        Step::Refused(record) => {
            refused += 1;
            if *filter == Filter::default() {
                out.entry(&Line::request(record));
            }
        }
    }));
    drop(progress);
    if refused > 0 {
        output::note(&format!(
            "warning: {refused} unread requests are invalid under these rules, and are exported as they \
             came, unless a filter is given; if the service would have taken them, their delays start again \
             and their cancels are lost\n help: if the service has defaults, give this command its --config"
        ));
    }
    let shards = shards.map_err(|error| anyhow!(error.replace("(--data-dir)", "(set TMPDIR)")))?;
    Ok((shards, if refused > 0 { Exit::Partial } else { Exit::Done }))
}

/// The scratch directory holds payloads, which no erasure would reach there.
fn remove_on_signal(scratch: &Path) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut stop, scratch) = (runtime.block_on(async { stop_signals(true) })?, scratch.to_owned());
    thread::spawn(move || {
        runtime.block_on(stop());
        // The export may be adding a file just then.
        let _ = (0..10).any(|_| fs::remove_dir_all(&scratch).is_ok());
        output::note("error: the export was interrupted, and cannot be imported");
        process::exit(1);
    });
    Ok(())
}

fn lock(path: &Path) -> Result<LocalDataDir> {
    let name = path.display();
    ensure!(path.is_dir(), "--data-dir {name} is not a directory");
    let locked = LocalDataDir::lock(path).with_context(|| format!("--data-dir {name}"))?;
    locked.with_context(|| format!("{name} is in use; stop that kdelay first"))
}

/// Of each partition, the copy that is furthest on.
fn from_caches(
    config: &Config,
    data_dirs: &[LocalDataDir],
    out: &mut Output,
) -> Result<(Vec<ExportedShard>, Exit)> {
    let (intake, mut exit) = (&config.intake, Exit::Done);
    let mut warn = |problem: String| {
        exit = Exit::Partial;
        output::note(&format!("warning: {problem}"));
    };
    let mut newest: BTreeMap<i32, (ExportedShard, ShardImage)> = BTreeMap::new();
    for data_dir in data_dirs {
        for partition in data_dir.partitions(intake) {
            let cache =
                data_dir.lock_cache(intake, partition)?.context("a directory is given twice")?;
            match ExportedShard::of_cache(config, partition, Arc::new(cache)) {
                Ok(Some(copy)) => {
                    let rank = |it: &ShardImage| (it.rebuild.is_none(), it.header.sequence);
                    let known = newest.get(&partition).map(|it| &it.1);
                    ensure!(
                        known.is_none_or(|it| it.header.log_id == copy.1.header.log_id),
                        "the copies of partition {partition} are of different clusters; export them one at a time"
                    );
                    if known.map(rank) < Some(rank(&copy.1)) {
                        newest.insert(partition, copy);
                    }
                }
                Ok(None) => {}
                Err(cause) => {
                    warn(format!("a copy of partition {partition} cannot be read: {cause}"))
                }
            }
        }
    }
    let last = newest.keys().next_back().with_context(|| {
        format!("there is no copy of the intake {intake} there; check --data-dir and --intake")
    })?;
    for partition in 0..=*last {
        match newest.get(&partition) {
            None => warn(format!(
                "partition {partition} is missing; add the other instances' directories"
            )),
            Some((_, image)) if image.rebuild.is_some() => warn(format!(
                "partition {partition} was still being rebuilt, and may lack messages"
            )),
            Some(_) => {}
        }
    }
    output::note(&format!(
        "found partitions {:?}, each as of its last checkpoint; check that the intake had no others",
        Vec::from_iter(newest.keys())
    ));
    out.write(&Heading::new(intake, last.unsigned_abs() + 1, clock::now(), None));
    Ok((newest.into_values().map(|(shard, _)| shard).collect(), exit))
}
