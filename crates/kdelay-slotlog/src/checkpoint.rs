//! The checkpoint, which says up to where the slot files mirror `T.state`.
//!
//! Invariant: a checkpoint names only bytes that were synced before it. Should a disk break that,
//! lengths and checksums show it, and the cache is rebuilt.

use std::io;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use crate::cancel::LoggedCancel;
use crate::codec::{Decode, DecodeError, Encode, Envelope, EnvelopeWriter, Magic};
use crate::cold::{DueKey, RunMeta};
use crate::disk::Disk;
use crate::frame::{Erasure, Features, FrameHeader};
use crate::notice::Announcement;
use crate::pauses::Pauses;
use crate::position::{LogOffset, SlotId};

pub(crate) const FILE: &str = "checkpoint";
const NEW_FILE: &str = "checkpoint.new";
const MAGIC: Magic = *b"KDCP";
const IMAGE: u8 = 0;
const FILES: u8 = 1;
const COLD: u8 = 2;
const RUNS: u8 = 3;
const REBUILD: u8 = 4;
const CANCELS: u8 = 5;
const FEATURES: u8 = 6;
const OVERRIDES: u8 = 7;
const UNANNOUNCED: u8 = 8;
const KNOWN_TAGS: u8 = 9;
const ERASURE: u8 = 129;

/// The due times that a log slot takes: `start` up to but not including `end`, in Unix milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Window {
    pub start: u64,
    pub end: u64,
}

/// A run of frames in `T.state` that is trimmed as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LogSegment {
    pub id: u32,
    pub start: LogOffset,
    pub bytes: u64,
}

/// What is known of a cold slot without reading its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ColdSlotImage {
    pub id: SlotId,
    pub window: Window,
    pub inserted: u32,
    pub pending: u32,
    pub bytes: u32,
    pub live_bytes: u32,
    #[bincode(with_serde)]
    pub earliest: UnixMillis,
    #[bincode(with_serde)]
    pub latest: UnixMillis,
}

/// One target's cold messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ColdTargetImage {
    pub number: u32,
    pub pending: u64,
    /// None of them comes before this.
    pub first: DueKey,
}

/// What a restart would otherwise have to read every cold slot's index for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ColdImage {
    pub slots: Vec<ColdSlotImage>,
    pub targets: Vec<ColdTargetImage>,
    pub named: u64,
    /// For each log segment, the bytes that are pending in any slot, cold or not.
    pub segment_live_bytes: Vec<u64>,
}

/// A cache that may still lack messages: those from before it began, until their copies are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct UnfinishedRebuild {
    pub began_at: LogOffset,
    /// Where the latest frame that it holds begins.
    pub last_frame: LogOffset,
}

/// All of a shard's durable state that is not in its slot files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardImage {
    /// The Kafka cluster that the log lives in.
    pub cluster: String,
    pub header: FrameHeader,
    pub pauses: Pauses,
    /// Just past the last frame that the files hold.
    pub log_end: LogOffset,
    pub segments: Vec<LogSegment>,
    /// What the target numbers in the index files stand for.
    pub targets: Vec<(u32, String)>,
    /// Those that are not cold, in the order of their ids.
    pub slots: Vec<(SlotId, Window)>,
    pub cold: ColdImage,
    pub rebuild: Option<UnfinishedRebuild>,
    pub cancels: Vec<LoggedCancel>,
    pub features: Features,
    pub erasure: Option<Erasure>,
    pub unannounced: Vec<Announcement>,
}

impl ShardImage {
    pub fn has_messages(&self) -> bool {
        !self.slots.is_empty() || !self.cold.slots.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct FileLengths {
    pub slot: SlotId,
    pub payload_bytes: u64,
    pub index_bytes: u64,
    pub index_checksum: u32,
}

/// The files that a checkpoint names.
pub(crate) struct Contents {
    pub slots: Vec<FileLengths>,
    pub runs: Vec<RunMeta>,
}

/// The later sections are written only when needed, since the first release rebuilds at the sight.
pub(crate) fn encode(image: &ShardImage, contents: &Contents) -> Vec<u8> {
    let ShardImage {
        cluster,
        header,
        pauses,
        log_end,
        segments,
        targets,
        slots,
        cold,
        rebuild,
        ..
    } = image;
    let mut out = EnvelopeWriter::new(MAGIC, 4096);
    out.section(IMAGE, (cluster, header, pauses.stored(), log_end, segments, targets, slots));
    out.section(FILES, &contents.slots);
    if !cold.slots.is_empty() {
        out.section(COLD, cold);
    }
    if !contents.runs.is_empty() {
        out.section(RUNS, &contents.runs);
    }
    if rebuild.is_some() {
        out.section(REBUILD, rebuild);
    }
    if !image.cancels.is_empty() {
        out.section(CANCELS, &image.cancels);
    }
    if image.features != Features::default() {
        out.section(FEATURES, image.features);
    }
    if !pauses.overrides.is_empty() {
        out.section(OVERRIDES, &pauses.overrides);
    }
    if !image.unannounced.is_empty() {
        out.section(UNANNOUNCED, &image.unannounced);
    }
    if image.erasure.is_some() {
        out.section(ERASURE, image.erasure);
    }
    out.finish()
}

pub(crate) fn decode(bytes: &[u8]) -> Result<(ShardImage, Contents), DecodeError> {
    let envelope = Envelope::open(MAGIC, KNOWN_TAGS, bytes)?;
    let (cluster, header, pauses, log_end, segments, targets, slots) = envelope.required(IMAGE)?;
    let image = ShardImage {
        cluster,
        header,
        pauses: Pauses::new(pauses, envelope.or_default(OVERRIDES)?),
        erasure: envelope.or_default(ERASURE)?,
        unannounced: envelope.or_default(UNANNOUNCED)?,
        log_end,
        segments,
        targets,
        slots,
        cold: envelope.or_default(COLD)?,
        rebuild: envelope.or_default(REBUILD)?,
        cancels: envelope.or_default(CANCELS)?,
        features: envelope.or_default(FEATURES)?,
    };
    Ok((image, Contents { slots: envelope.required(FILES)?, runs: envelope.or_default(RUNS)? }))
}

/// The slow half of a checkpoint, to be run off the thread that reads payloads.
///
/// Jobs of one shard must run in the order in which they were made.
#[must_use]
pub struct CheckpointJob {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) unsynced: Vec<String>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) obsolete: Vec<String>,
    pub(crate) is_last_copy: bool,
}

impl CheckpointJob {
    pub fn run(self) -> io::Result<()> {
        let published = self.publish();
        // A crash before this loses only space, until the next start. After a failure the old
        // checkpoint loses its files, which costs a rebuild; a full disk needs the room more.
        for name in self.obsolete.iter().filter(|_| published.is_ok() || !self.is_last_copy) {
            let _ = self.disk.remove(name);
        }
        published
    }

    fn publish(&self) -> io::Result<()> {
        // A crash up to the rename leaves the old checkpoint, whose files have only grown.
        for name in &self.unsynced {
            self.disk.sync(name)?;
        }
        self.disk.truncate(NEW_FILE, 0)?;
        self.disk.write(NEW_FILE, 0, &self.bytes)?;
        self.disk.sync(NEW_FILE)?;
        self.disk.rename(NEW_FILE, FILE)
    }
}
