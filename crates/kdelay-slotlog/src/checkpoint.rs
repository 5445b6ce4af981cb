//! The checkpoint, which says up to where the slot files mirror `T.state`.
//!
//! Invariant: a checkpoint names only bytes that were synced before it. Should a disk break that,
//! lengths and checksums show it, and the cache is rebuilt.

use std::io;
use std::sync::Arc;

use crate::codec::{Decode, DecodeError, Encode, Envelope, EnvelopeWriter, Magic};
use crate::disk::Disk;
use crate::frame::{FrameHeader, Pauses};
use crate::position::{LogOffset, SlotId};

pub(crate) const FILE: &str = "checkpoint";
const NEW_FILE: &str = "checkpoint.new";
const MAGIC: Magic = *b"KDCP";
const IMAGE: u8 = 0;
const FILES: u8 = 1;
const KNOWN_TAGS: u8 = 2;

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

/// All of a shard's durable state that is not in its slot files.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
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
    /// In the order of their ids.
    pub slots: Vec<(SlotId, Window)>,
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct FileLengths {
    pub slot: SlotId,
    pub payload_bytes: u64,
    pub index_bytes: u64,
    pub index_checksum: u32,
}

pub(crate) fn encode(image: &ShardImage, files: &[FileLengths]) -> Vec<u8> {
    let mut out = EnvelopeWriter::new(MAGIC, 4096);
    out.section(IMAGE, image);
    out.section(FILES, files);
    out.finish()
}

pub(crate) fn decode(bytes: &[u8]) -> Result<(ShardImage, Vec<FileLengths>), DecodeError> {
    let envelope = Envelope::open(MAGIC, KNOWN_TAGS, bytes)?;
    Ok((envelope.required(IMAGE)?, envelope.required(FILES)?))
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
