//! `kdelay import`.
//!
//! Invariant: the whole file is checked before anything is written, and each transaction records
//! how many entries are in.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{ArgMatches, Args};
use kdelay_kafka::client::Cluster;
use kdelay_kafka::topics;
use kdelay_node::{ErrorKind, OffsetSpec, Topics};
use kdelay_protocol::{Record, header};
use kdelay_slotlog::{Imported, Notice};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Exit;
use super::intake::CONNECT_TIMEOUT;
use super::output::{self, Format};
use crate::config::{ProducerConfig, ProducerOptions};
use crate::done::{self, Done, ImportProgress, Transactions};
use crate::export::{Entry, Heading, Line, Reader};
use crate::scan::Kafka;

/// The service reads no further in a partition while a transaction is open there.
const TRANSACTION_BYTES: usize = 8 << 20;
const TRANSACTION_ENTRIES: u64 = 30_000;
/// Such a request may have fitted into the intake only because its producer compressed it.
const LARGE_LINE_BYTES: usize = 512 << 10;
/// For a running service to hear of a pause before the messages that it holds.
const SETTINGS_WAIT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(crate) struct Import {
    /// What `kdelay export` wrote, or - for standard input
    file: PathBuf,
    /// Only check the file
    #[arg(long)]
    dry_run: bool,
    /// Import even into the intake that was exported, where unnamed messages that are still pending will be doubled
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    producer: ProducerOptions,
}

/// A pipe can be read only once, so it is copied.
fn open(path: &Path) -> io::Result<File> {
    let mut input: Box<dyn io::Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if path.is_file() => return File::open(path),
        _ => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut input, &mut copy).map(|_| copy)
}

fn reader(mut file: &File) -> Result<(Reader<BufReader<&File>>, Heading)> {
    file.rewind()?;
    Reader::new(BufReader::with_capacity(1 << 20, file))
}

impl Import {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let (config, name) = (ProducerConfig::new(flags)?, self.file.display());
        let file = open(&self.file).with_context(|| format!("cannot read {name}"))?;
        let (progress, mut notices) = (output::progress("checking", None), Vec::new());
        // The size and number of the longest line.
        let mut longest = (0, 0);
        let mut check = || {
            let (reader, heading) = reader(&file)?;
            let entries = reader.for_each(&config.rules, |entry, _, text| {
                progress.inc(1);
                longest = longest.max((text.len(), progress.position() + 1));
                notices.extend(if let Entry::Notice(notice) = entry { Some(notice) } else { None });
                Ok(())
            })?;
            anyhow::Ok((heading, entries))
        };
        let (heading, entries) =
            check().with_context(|| format!("nothing was imported: {name}"))?;
        drop(progress);
        if self.dry_run {
            self.format.print(
                json!({"entries": entries}),
                &format!("the file is sound, and has {entries} entries"),
            )?;
            return Ok(Exit::Done);
        }

        let cluster = Cluster::connect(&config.connection, CONNECT_TIMEOUT)
            .map_err(|error| anyhow!("{error}\n help: {}", error.connection_remedy()))?;
        let topics = &Topics::of(&config.intake);
        let is_large = longest.0 > LARGE_LINE_BYTES;
        let connection =
            if is_large { &config.connection.compressing() } else { &config.connection };
        let kafka = Kafka { cluster: &cluster, connection, topics };
        let state = kafka.describe(&topics.state)?;
        ensure!(
            self.force || !state.as_ref().is_ok_and(|it| heading.is_of(it.id)),
            "nothing was imported: this export was taken from this very intake, so unnamed messages \
             that are still pending would be delivered twice\n help: check --brokers and --config, or give --force"
        );
        if state.is_err_and(|error| error.kind == ErrorKind::Missing) {
            topics::prepare(
                &cluster,
                topics,
                Some(heading.partitions.clamp(1, 10_000)),
                config.rules.dialect,
            )?;
            output::note(&format!("created the topics of the intake {}", topics.intake));
        }
        topics::prepare_done(&cluster, topics)?;
        let mut load = Load::resume(kafka, &heading)?;
        let (before, progress) = (load.committed, output::progress("importing", Some(entries)));
        ensure!(before <= entries, "{CHANGED}");
        let mut run = || {
            load.send_settings(if before == 0 { &notices } else { &[] })?;
            reader(&file)?.0.for_each(&config.rules, |entry, line, text| {
                progress.inc(1);
                load.send(entry, line, text)
            })?;
            load.commit()
        };
        run().map_err(|error| {
            let (bytes, line) = longest;
            let size = format!(
                "\n help: line {line} has {bytes} bytes; if that is too large, first raise max.message.bytes of {}",
                topics.intake
            );
            let size = if is_large { &size } else { "" };
            anyhow!("{error:#}\n help: run it again, which repeats nothing{size}")
        })?;
        drop(progress);
        let imported = entries - before;
        let text = match before {
            0 => format!("imported {imported} entries"),
            _ => format!("imported {imported} entries; {before} were in already"),
        };
        self.format.print(json!({"entries": entries, "imported": imported}), &text)?;
        Ok(Exit::Done)
    }
}

const CHANGED: &str = "an earlier import of this export had other lines, so what is missing cannot \
    be told; use the file as it was, or change the id in its first line to import all of it again";

/// An import in progress.
struct Load<'a> {
    topics: &'a Topics,
    transactions: Transactions<'a>,
    partitions: i32,
    /// The export's id, and that of the state topic.
    ids: (String, String),
    /// How many entries are in, and their digest if an earlier import put them there.
    committed: u64,
    earlier_digest: String,
    /// The same for those that have been read.
    read: u64,
    digest: Sha256,
    unsent_bytes: usize,
    header: Vec<u8>,
}

impl<'a> Load<'a> {
    fn resume(kafka: Kafka<'a>, heading: &Heading) -> Result<Self> {
        let topics = kafka.topics;
        let describe = |topic: &str| kafka.describe(topic)?.with_context(|| topic.to_owned());
        let ids = (heading.id.clone(), format!("{:x}", describe(&topics.state)?.id));
        let (transactions, mut earlier) =
            (Transactions::take_over(kafka, "import")?, Default::default());
        done::read(&mut kafka.scan(&topics.done, OffsetSpec::Latest)?, &mut Vec::new(), |done| {
            match done {
                Done::Import(it) if (&it.export, &it.state_id) == (&ids.0, &ids.1) => {
                    earlier = (it.entries, it.digest)
                }
                _ => {}
            }
        })?;
        let ((committed, earlier_digest), partitions) =
            (earlier, describe(&topics.intake)?.partitions.len() as i32);
        let (read, digest, unsent_bytes, header) = Default::default();
        Ok(Self {
            topics,
            transactions,
            partitions,
            ids,
            committed,
            earlier_digest,
            read,
            digest,
            unsent_bytes,
            header,
        })
    }

    fn send_settings(&mut self, notices: &[Notice]) -> Result<()> {
        if notices.is_empty() {
            return Ok(());
        }
        for value in notices.iter().map(Notice::encode) {
            self.transactions.send(
                &self.topics.ids,
                Some(0),
                Record { value: Some(&value), ..Record::default() },
            )?;
        }
        self.record_progress()?;
        thread::sleep(SETTINGS_WAIT);
        Ok(())
    }

    fn send(&mut self, entry: Entry<'_>, line: &Line<'_>, text: &[u8]) -> Result<()> {
        self.read += 1;
        self.digest.update(text);
        if self.read <= self.committed {
            ensure!(
                self.read < self.committed || self.digest() == self.earlier_digest,
                "{CHANGED}"
            );
            return Ok(());
        }
        if let Entry::Request(imported) = entry {
            self.header.clear();
            imported.iter().for_each(|it| it.encode(&mut self.header));
            let last = imported.as_ref().map(|_| (header::IMPORT.as_bytes(), Some(&*self.header)));
            // What shared a partition still does, and so keeps its order.
            let partition_of =
                |it: &Imported<'_>| Some(it.meta.origin()?.partition.rem_euclid(self.partitions));
            let partition = imported.as_deref().and_then(partition_of);
            line.record(last, |record| {
                self.transactions.send(&self.topics.intake, partition, record)
            })?;
        }
        self.unsent_bytes += text.len();
        if self.unsent_bytes >= TRANSACTION_BYTES
            || self.read - self.committed >= TRANSACTION_ENTRIES
        {
            self.commit()?;
        }
        Ok(())
    }

    fn digest(&self) -> String {
        BASE64_STANDARD.encode(self.digest.clone().finalize())
    }

    fn commit(&mut self) -> Result<()> {
        if self.read > self.committed { self.record_progress() } else { Ok(()) }
    }

    fn record_progress(&mut self) -> Result<()> {
        let ((export, state_id), entries) = (self.ids.clone(), self.read);
        self.transactions.commit(&Done::Import(ImportProgress {
            export,
            state_id,
            entries,
            digest: self.digest(),
        }))?;
        (self.committed, self.unsent_bytes) = (entries, 0);
        Ok(())
    }
}
