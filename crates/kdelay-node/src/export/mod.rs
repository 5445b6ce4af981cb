//! Reads all that is pending in an intake, from Kafka or from a data directory.
//!
//! Invariant: nothing is written to Kafka, and no instance is fenced.

mod unread;

use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::{Config, Contents, Filter, PartitionBounds, Replay, Restored, Stored};
use kdelay_protocol::Record;
use kdelay_slotlog::{
    ColdEntry, DataDir, Disk, FileLimits, IdsOffset, IntakeOffset, LogOffset, Pauses, Payload,
    ShardImage, SlotFiles,
};

use crate::broker::OffsetSpec::{Earliest, LastStable, Latest};
use crate::broker::{Broker, Reader, ReaderOptions, Stability};
use crate::host::Host;
use crate::offset_metadata::OffsetMetadata;
use crate::replayer::{Replayer, RestoreError, Result};
use crate::settings::Topics;
use crate::task::Signal;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a transaction that a killed instance left open can last.
const STALL_LIMIT: Duration = Duration::from_secs(90);
/// A running service may trim the log while it is read.
const ATTEMPTS: usize = 3;
const QUEUE_KBYTES: u32 = 16 << 10;

/// What an export tells of before it has its shards.
pub enum Step<'a> {
    /// A partition's log has been read this far, from 0 to 1.
    Read {
        partition: i32,
        partitions: usize,
        ratio: f64,
    },
    Warning(&'a str),
    /// An unread request that these rules refuse.
    Refused(Record<'a>),
}

/// One partition's messages, with the files that hold their payloads.
pub struct ExportedShard {
    contents: Contents,
    files: SlotFiles,
}

impl ExportedShard {
    /// From a cache alone, as of its checkpoint. `None` if it has none.
    pub fn of_cache(
        config: &Config,
        partition: i32,
        cache: Arc<dyn Disk>,
    ) -> std::result::Result<Option<(Self, ShardImage)>, String> {
        let opened = SlotFiles::open(cache, FileLimits::default()).map_err(|it| it.to_string())?;
        let Some((files, image)) = opened else { return Ok(None) };
        let replay = Replay::resume(config.tuning, PartitionBounds::default(), &image, |slot| {
            files.index(slot)
        });
        let contents = replay.map_err(|it| it.to_string())?.into_contents(partition);
        Ok(Some((Self { contents, files }, image)))
    }

    /// Cancelled messages that have yet to be removed count too.
    pub fn entries(&self) -> u64 {
        self.contents.entries()
    }

    pub fn pauses(&self) -> &Pauses {
        self.contents.pauses()
    }

    /// Hands over the next few that meet the filter. Returns how many entries that took; none at the end.
    pub fn next_page(
        &mut self,
        config: &Config,
        filter: &Filter,
        mut each: impl FnMut(Stored<'_>),
    ) -> std::result::Result<usize, Box<dyn std::error::Error + Send + Sync>> {
        let page = self.contents.next_page(|read| self.files.read_cold(read))?;
        let payloads = self.files.read(&Vec::from_iter(page.iter().map(ColdEntry::extent)))?;
        for (entry, bytes) in page.iter().zip(&payloads) {
            let payload = Payload::decode(bytes)?;
            self.contents
                .describe((config, filter), entry, &payload)?
                .into_iter()
                .for_each(&mut each);
        }
        Ok(page.len())
    }
}

/// Replays every partition's log into the host's data directory, which must be a scratch one, and
/// then applies the requests and announcements that the service has yet to.
pub async fn export<H: Host>(
    host: &H,
    config: &Config,
    mut tell: impl FnMut(Step<'_>),
) -> std::result::Result<Vec<ExportedShard>, String> {
    let export = Export { host, config, topics: Topics::of(&config.intake) };
    export.run(&mut tell).await.map_err(|error| error.to_string())
}

struct Export<'a, H> {
    host: &'a H,
    config: &'a Config,
    topics: Topics,
}

/// A shard as of its log's end.
struct Replayed {
    restored: Restored,
    files: SlotFiles,
    bounds: PartitionBounds,
}

impl<H: Host> Export<'_, H> {
    async fn run(&self, tell: &mut impl FnMut(Step<'_>)) -> Result<Vec<ExportedShard>> {
        let described = self.host.broker().describe_topics(&[&self.topics.intake], TIMEOUT).await?;
        let mut shards = Vec::new();
        for intake in described {
            let intake = intake?;
            let partitions = intake.partitions.len();
            self.await_open_transactions(partitions as i32, tell).await?;
            for partition in 0..partitions as i32 {
                let mut progress = |ratio| tell(Step::Read { partition, partitions, ratio });
                let mut attempts = 1..ATTEMPTS;
                let shard = loop {
                    match self.replay((intake.id, partitions), partition, &mut progress).await {
                        Err(RestoreError::Retriable(_)) if attempts.next().is_some() => {}
                        result => break result?,
                    }
                };
                shard.restored.warnings.iter().for_each(|warning| tell(Step::Warning(warning)));
                shards.push(shard);
            }
        }
        unread::apply(self, shards, tell).await
    }

    /// Requests that have been acknowledged may lie behind one, where they cannot be read yet.
    async fn await_open_transactions(
        &self,
        partitions: i32,
        tell: &mut impl FnMut(Step<'_>),
    ) -> Result<()> {
        let (host, intake, all) = (self.host, &self.topics.intake, Vec::from_iter(0..partitions));
        let offsets = async |spec| host.broker().list_offsets(intake, &all, spec, TIMEOUT).await;
        let (ends, started, mut has_warned) = (offsets(Latest).await?, host.now(), false);
        loop {
            let stable = offsets(LastStable).await?;
            let Some(held) = stable.iter().zip(&ends).position(|(stable, end)| stable < end) else {
                return Ok(());
            };
            let problem =
                format!("a producer's transaction is open in partition {held} of {intake}");
            if host.since(started) > STALL_LIMIT {
                let remedy = "export again once it has ended or timed out";
                return Err(RestoreError::Retriable(format!("{problem}; {remedy}")));
            }
            if host.since(started) > Duration::from_secs(1) && !has_warned {
                tell(Step::Warning(&format!("{problem}; waiting for it to end")));
                has_warned = true;
            }
            Signal::default().wait(host, Duration::from_millis(100)).await;
        }
    }

    /// In this order, no commit or trim in between makes a sound log look damaged.
    async fn bounds(&self, intake_id: u128, partition: i32) -> Result<PartitionBounds> {
        let (broker, topics) = (self.host.broker(), &self.topics);
        let offset = async |topic: &str, partition, spec| -> Result<u64> {
            Ok(broker.list_offsets(topic, &[partition], spec, TIMEOUT).await?[0])
        };
        let ids_start = IdsOffset(offset(&topics.ids, 0, Earliest).await?);
        let log_start = LogOffset(offset(&topics.state, partition, Earliest).await?);
        let committed =
            broker.committed(topics, &[partition], Stability::Any, TIMEOUT).await?.remove(0);
        Ok(PartitionBounds {
            cluster: broker.cluster_id().to_owned(),
            log_start,
            log_end: LogOffset(offset(&topics.state, partition, Latest).await?),
            intake_id,
            intake_start: IntakeOffset(offset(&topics.intake, partition, Earliest).await?),
            intake_end: IntakeOffset(offset(&topics.intake, partition, LastStable).await?),
            ids_start,
            ids_end: IdsOffset(offset(&topics.ids, 0, Latest).await?),
            group_offset: committed.as_ref().map(|it| IntakeOffset(it.offset)),
            last_committed: OffsetMetadata::of(&committed).map(|metadata| metadata.frame()),
            accept_data_loss: false,
        })
    }

    fn reader(
        &self,
        options: ReaderOptions,
        signal: &Signal,
    ) -> Result<<H::Broker as Broker>::Reader> {
        let options = ReaderOptions { queue_kbytes: QUEUE_KBYTES, ..options };
        Ok(self.host.broker().reader(options, signal.to_wake())?)
    }

    async fn replay(
        &self,
        (intake_id, partitions): (u128, usize),
        partition: i32,
        progress: &mut impl FnMut(f64),
    ) -> Result<Replayed> {
        let (host, topics, signal) = (self.host, &self.topics, Signal::default());
        let bounds = self.bounds(intake_id, partition).await?;
        let tuning = self.config.tuning.shared_by(partitions as u32);
        let replay = Replay::from_trim_offset(tuning, bounds.clone())
            .unwrap_or_else(|| Replay::new(tuning, bounds.clone()));
        let cache =
            host.data_dir().lock_rebuild(&topics.intake, partition).map_err(RestoreError::disk)?;
        let mut replayer = Replayer::create(replay, Arc::new(cache), FileLimits::default())?;

        let mut reader = self.reader(ReaderOptions::new(&topics.state, &topics.group), &signal)?;
        let (start, end, mut moved_at) = (replayer.position(), bounds.log_end, host.now());
        reader.start(partition, start.0)?;
        while replayer.position() < end {
            let (before, now) = (replayer.position(), (host.now(), host.system_time().into()));
            let more = replayer.read(&mut reader, partition, now)?;
            if replayer.position() > before {
                moved_at = host.now();
                progress(
                    (replayer.position().min(end).0 - start.0) as f64 / (end.0 - start.0) as f64,
                );
            } else if host.since(moved_at) > STALL_LIMIT {
                return Err(stalled(&topics.state));
            }
            signal.wait(host, Duration::from_millis(if more { 0 } else { 20 })).await;
        }
        // A running service has gone on, and so may the reader have.
        let later = self.bounds(intake_id, partition).await?;
        let bounds =
            PartitionBounds { intake_end: later.intake_end, ids_end: later.ids_end, ..bounds };
        let (restored, files) = replayer.with_ends(&bounds).finish(host.random()).await?;
        Ok(Replayed { restored, files, bounds })
    }
}

fn stalled(topic: &str) -> RestoreError {
    let cause = "a broker is down, or a transaction is open there";
    RestoreError::Retriable(format!("reading {topic} has stalled: {cause}"))
}
