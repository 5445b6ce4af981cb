//! One shard's slot files: a local cache of its log that keeps payloads out of memory.
//!
//! Invariant: a read returns exactly the bytes that were inserted, or an error. Bytes that the disk
//! refuses stay in memory and can still be read.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::checkpoint::{self, CheckpointJob, FileLengths, ShardImage};
use crate::codec::{self, DecodeError, Magic};
use crate::disk::Disk;
use crate::index::{self, IndexEntry, IndexRecord};
use crate::position::{Serial, SlotId};

const PAYLOAD_MAGIC: Magic = *b"KDPL";
const PREAMBLE_BYTES: u64 = 5;
/// The checksum in front of each payload.
pub const PAYLOAD_OVERHEAD: u32 = 4;
/// Reading across a gap of up to this much is cheaper than another system call.
const READ_GAP: u64 = 4096;

/// What the engine did to its log slots.
#[derive(Clone, Debug)]
pub enum SlotChange {
    Insert { slot: SlotId, entry: IndexEntry, payload: Bytes },
    Remove { slot: SlotId, ordinal: u32 },
    Drop { slot: SlotId },
}

/// Where a payload lies: after `position` bytes of earlier payloads and their overhead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub slot: SlotId,
    pub position: u32,
    pub payload_bytes: u32,
    pub serial: Serial,
}

impl Extent {
    fn in_file(self) -> Range<u64> {
        let start = PREAMBLE_BYTES + u64::from(self.position);
        start..start + u64::from(PAYLOAD_OVERHEAD) + u64::from(self.payload_bytes)
    }
}

/// Why the cache cannot be used. The cure is always to rebuild it from Kafka.
#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{file} cannot be used: {cause}")]
    Unusable { file: String, cause: DecodeError },
}

fn damaged(file: String, what: &'static str) -> CacheError {
    CacheError::Unusable { file, cause: DecodeError::Damaged(what) }
}

fn payload_file(slot: SlotId) -> String {
    format!("{:010}.payloads", slot.0)
}

fn index_file(slot: SlotId) -> String {
    format!("{:010}.index", slot.0)
}

/// The serial is part of the sum, so that a sound payload in the wrong place is caught too.
fn payload_checksum(serial: Serial, payload: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(serial.0 as u32);
    hasher.update(payload);
    hasher.finalize().to_le_bytes()
}

/// A file that only grows, and the part of it that is still in memory.
#[derive(Default)]
struct Tail {
    written: u64,
    synced: u64,
    buffer: Vec<u8>,
}

impl Tail {
    fn fresh(magic: Magic) -> Self {
        Self { buffer: codec::preamble(magic).to_vec(), ..Self::default() }
    }

    fn durable(length: u64) -> Self {
        Self { written: length, synced: length, buffer: Vec::new() }
    }

    /// Returns what it wrote.
    fn flush(&mut self, disk: &dyn Disk, name: impl Fn() -> String) -> io::Result<Vec<u8>> {
        if !self.buffer.is_empty() {
            disk.write(&name(), self.written, &self.buffer)?;
            self.written += self.buffer.len() as u64;
        }
        Ok(std::mem::take(&mut self.buffer))
    }
}

struct FilePair {
    payloads: Tail,
    index: Tail,
    index_checksum: u32,
}

pub struct SlotFiles {
    /// The log lacks some of its messages, so no checkpoint is given up to make room.
    pub is_last_copy: bool,
    disk: Arc<dyn Disk>,
    slots: BTreeMap<SlotId, FilePair>,
    buffer_limit: usize,
    buffered: usize,
    /// Files of dropped slots that the latest checkpoint still names.
    obsolete: Vec<String>,
    failure: Option<String>,
}

impl SlotFiles {
    /// An empty cache, whatever the directory held. Up to `buffer_limit` bytes wait in memory.
    pub fn create(disk: Arc<dyn Disk>, buffer_limit: usize) -> io::Result<Self> {
        Self::remove_all(&*disk)?;
        Ok(Self::empty(disk, buffer_limit))
    }

    pub fn remove_all(disk: &dyn Disk) -> io::Result<()> {
        let mut names: Vec<String> = disk.list()?.into_iter().map(|(name, _)| name).collect();
        // The checkpoint goes first, so that a crash in between leaves no cache at all.
        names.sort_by_key(|name| name != checkpoint::FILE);
        names.iter().try_for_each(|name| disk.remove(name))
    }

    /// What the directory's checkpoint says, if it has one. Changes nothing.
    pub fn image(disk: &dyn Disk) -> Result<Option<ShardImage>, CacheError> {
        let found = disk.list()?.into_iter().find(|(name, _)| name == checkpoint::FILE);
        found.map(|(_, length)| Ok(read_checkpoint(disk, length)?.0)).transpose()
    }

    fn empty(disk: Arc<dyn Disk>, buffer_limit: usize) -> Self {
        let (slots, obsolete, is_last_copy) = Default::default();
        Self { is_last_copy, disk, slots, buffer_limit, buffered: 0, obsolete, failure: None }
    }

    /// The cache as of its checkpoint, if it has one. Whatever was written since is cut off.
    pub fn open(
        disk: Arc<dyn Disk>,
        buffer_limit: usize,
    ) -> Result<Option<(Self, ShardImage)>, CacheError> {
        let mut found: HashMap<String, u64> = disk.list()?.into_iter().collect();
        let Some(length) = found.remove(checkpoint::FILE) else { return Ok(None) };
        let (image, lengths) = read_checkpoint(&*disk, length)?;

        let mut files = Self::empty(disk, buffer_limit);
        for FileLengths { slot, payload_bytes, index_bytes, index_checksum } in lengths {
            for (name, length) in
                [(payload_file(slot), payload_bytes), (index_file(slot), index_bytes)]
            {
                match found.remove(&name) {
                    Some(actual) if actual == length => {}
                    Some(actual) if actual > length => files.disk.truncate(&name, length)?,
                    _ => return Err(damaged(name, "it is missing or cut short")),
                }
            }
            let (payloads, index) = (Tail::durable(payload_bytes), Tail::durable(index_bytes));
            files.slots.insert(slot, FilePair { payloads, index, index_checksum });
        }
        let mut strays: Vec<String> = found.into_keys().collect();
        strays.sort();
        strays.iter().try_for_each(|name| files.disk.remove(name))?;
        Ok(Some((files, image)))
    }

    /// A checkpointed slot's entries, and whether each is pending. Reads no payloads.
    pub fn index(&self, slot: SlotId) -> Result<Vec<(IndexEntry, bool)>, CacheError> {
        let file = index_file(slot);
        let Some(state) = self.slots.get(&slot) else { return Err(damaged(file, "it is unknown")) };
        let bytes = read_whole(&*self.disk, &file, state.index.written)?;
        if crc32fast::hash(&bytes) != state.index_checksum {
            return Err(damaged(file, "its checksum is wrong"));
        }
        index::decode(&bytes).map_err(|cause| CacheError::Unusable { file, cause })
    }

    /// Never fails: see [`Self::failure`].
    pub fn apply(&mut self, changes: Vec<SlotChange>) {
        for change in changes {
            match change {
                SlotChange::Insert { slot, entry, payload } => {
                    let slot = self.slots.entry(slot).or_insert_with(|| FilePair {
                        payloads: Tail::fresh(PAYLOAD_MAGIC),
                        index: Tail::fresh(index::MAGIC),
                        index_checksum: 0,
                    });
                    let buffer = &mut slot.payloads.buffer;
                    buffer.extend_from_slice(&payload_checksum(entry.message.serial, &payload));
                    buffer.extend_from_slice(&payload);
                    codec::put(&mut slot.index.buffer, IndexRecord::Inserted(entry));
                    self.buffered += payload.len() + size_of::<IndexEntry>();
                }
                SlotChange::Remove { slot, ordinal } => {
                    let slot = self.slots.get_mut(&slot).expect("a message was inserted there");
                    codec::put(&mut slot.index.buffer, IndexRecord::Removed(ordinal));
                    self.buffered += size_of_val(&ordinal);
                }
                SlotChange::Drop { slot } => self.drop_slot(slot),
            }
        }
        if self.buffered > self.buffer_limit {
            let _ = self.flush();
        }
    }

    fn drop_slot(&mut self, id: SlotId) {
        let Some(slot) = self.slots.remove(&id) else { return };
        let names = [payload_file(id), index_file(id)];
        if slot.index.synced > 0 {
            self.obsolete.extend(names);
        } else if slot.payloads.written > 0 || self.failure.is_some() {
            names.iter().for_each(|name| drop(self.disk.remove(name)));
        }
    }

    /// Why the latest write failed, until one succeeds. Meanwhile, insertions stay in memory.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Writes out all that is buffered, without syncing it.
    pub fn flush(&mut self) -> io::Result<()> {
        let disk = &*self.disk;
        let result = self.slots.iter_mut().try_for_each(|(&id, slot)| {
            slot.payloads.flush(disk, || payload_file(id))?;
            let mut hasher = crc32fast::Hasher::new_with_initial(slot.index_checksum);
            hasher.update(&slot.index.flush(disk, || index_file(id))?);
            slot.index_checksum = hasher.finalize();
            Ok(())
        });
        self.failure = result.as_ref().err().map(io::Error::to_string);
        if result.is_ok() {
            self.buffered = 0;
        } else if !self.obsolete.is_empty() && !self.is_last_copy {
            // No checkpoint can be written to release these, so give up the old one for the room.
            let _ = disk.remove(checkpoint::FILE);
            self.obsolete.drain(..).for_each(|name| drop(disk.remove(&name)));
        }
        result
    }

    /// The payloads at `extents`, in the same order, sharing one allocation.
    pub fn read(&self, extents: &[Extent]) -> Result<Vec<Bytes>, CacheError> {
        let mut order: Vec<usize> = (0..extents.len()).collect();
        order.sort_unstable_by_key(|&i| (extents[i].slot, extents[i].position));
        let total = extents.iter().map(|extent| extent.payload_bytes as usize).sum();
        let mut payloads = Vec::with_capacity(total);
        let mut places = vec![0..0; extents.len()];
        let mut raw = Vec::new();

        for group in order.chunk_by(|&a, &b| extents[a].slot == extents[b].slot) {
            let id = extents[group[0]].slot;
            let unusable = |what| damaged(payload_file(id), what);
            let tail = &self.slots.get(&id).ok_or_else(|| unusable("it is unknown"))?.payloads;
            let wanted = group.iter().map(|&i| extents[i].in_file());
            let (ranges, starts) = coalesce(wanted.filter(|range| range.start < tail.written));
            raw.clear();
            if !ranges.is_empty() {
                self.disk.read(&payload_file(id), &ranges, &mut raw)?;
            }
            for (nth, &i) in group.iter().enumerate() {
                let range = extents[i].in_file();
                let from = match starts.get(nth) {
                    Some(&start) => raw.get(start..),
                    None => tail.buffer.get((range.start - tail.written) as usize..),
                };
                let (_, payload) = from
                    .and_then(|from| from.get(..(range.end - range.start) as usize))
                    .and_then(<[u8]>::split_first_chunk::<4>)
                    .filter(|(sum, payload)| **sum == payload_checksum(extents[i].serial, payload))
                    .ok_or_else(|| unusable("a payload's checksum is wrong"))?;
                places[i] = payloads.len()..payloads.len() + payload.len();
                payloads.extend_from_slice(payload);
            }
        }
        let payloads = Bytes::from(payloads);
        Ok(places.into_iter().map(|place| payloads.slice(place)).collect())
    }

    /// Begins a checkpoint. `image` must describe the shard as of the changes applied so far.
    pub fn checkpoint(&mut self, image: &ShardImage) -> io::Result<CheckpointJob> {
        self.flush()?;
        let mut unsynced = Vec::new();
        let mut lengths = Vec::with_capacity(self.slots.len());
        for (&id, slot) in &mut self.slots {
            let tails = [(&mut slot.payloads, payload_file(id)), (&mut slot.index, index_file(id))];
            for (tail, name) in tails {
                if tail.synced < tail.written {
                    tail.synced = tail.written;
                    unsynced.push(name);
                }
            }
            lengths.push(FileLengths {
                slot: id,
                payload_bytes: slot.payloads.written,
                index_bytes: slot.index.written,
                index_checksum: slot.index_checksum,
            });
        }
        Ok(CheckpointJob {
            disk: Arc::clone(&self.disk),
            unsynced,
            bytes: checkpoint::encode(image, &lengths),
            obsolete: std::mem::take(&mut self.obsolete),
            is_last_copy: self.is_last_copy,
        })
    }
}

fn read_checkpoint(
    disk: &dyn Disk,
    length: u64,
) -> Result<(ShardImage, Vec<FileLengths>), CacheError> {
    checkpoint::decode(&read_whole(disk, checkpoint::FILE, length)?)
        .map_err(|cause| CacheError::Unusable { file: checkpoint::FILE.into(), cause })
}

fn read_whole(disk: &dyn Disk, name: &str, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    disk.read(name, std::slice::from_ref(&(0..length)), &mut bytes)?;
    Ok(bytes)
}

/// Joins sorted ranges that lie close together. Also says where each begins in what is read.
fn coalesce(wanted: impl Iterator<Item = Range<u64>>) -> (Vec<Range<u64>>, Vec<usize>) {
    let (mut ranges, mut starts) = (Vec::<Range<u64>>::new(), Vec::new());
    let mut before_last = 0;
    for range in wanted {
        match ranges.last_mut() {
            Some(last) if range.start <= last.end + READ_GAP => {
                starts.push((before_last + range.start - last.start) as usize);
                last.end = last.end.max(range.end);
            }
            last => {
                before_last += last.map_or(0, |last| last.end - last.start);
                starts.push(before_last as usize);
                ranges.push(range);
            }
        }
    }
    (ranges, starts)
}
