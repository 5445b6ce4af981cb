//! One log slot's two files: its payloads and its index. Both only grow.
//!
//! Invariant: a read returns exactly the bytes that were appended, written yet or not, or an error.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use crate::checkpoint::FileLengths;
use crate::codec::{self, DecodeError, Magic};
use crate::cold::{ColdEntry, EntryFilter};
use crate::disk::{Disk, read_whole};
use crate::error::{CacheError, damaged};
use crate::index::{self, Bookmark, Extent, IndexEntry, IndexRecord};
use crate::position::{Serial, SlotId};

const PAYLOAD_MAGIC: Magic = *b"KDPL";
/// Reading across a gap of up to this much is cheaper than another system call.
const READ_GAP: u64 = 4096;

pub(crate) fn payload_file(slot: SlotId) -> String {
    format!("{:010}.payloads", slot.0)
}

pub(crate) fn index_file(slot: SlotId) -> String {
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

pub(crate) struct FilePair {
    slot: SlotId,
    payloads: Tail,
    index: Tail,
    /// Of what has been written.
    index_checksum: u32,
    bookmark: Cell<Option<Box<Bookmark>>>,
}

impl FilePair {
    pub(crate) fn fresh(slot: SlotId) -> Self {
        let (payloads, index) = (Tail::fresh(PAYLOAD_MAGIC), Tail::fresh(index::MAGIC));
        Self { slot, payloads, index, index_checksum: 0, bookmark: Cell::default() }
    }

    pub(crate) fn durable(lengths: FileLengths) -> Self {
        let FileLengths { slot, payload_bytes, index_bytes, index_checksum } = lengths;
        let (payloads, index) = (Tail::durable(payload_bytes), Tail::durable(index_bytes));
        Self { slot, payloads, index, index_checksum, bookmark: Cell::default() }
    }

    pub(crate) fn insert(&mut self, entry: IndexEntry, payload: &[u8]) {
        let buffer = &mut self.payloads.buffer;
        buffer.extend_from_slice(&payload_checksum(entry.message.serial, payload));
        buffer.extend_from_slice(payload);
        codec::put(&mut self.index.buffer, IndexRecord::Inserted(entry));
    }

    pub(crate) fn remove(&mut self, ordinal: u32) {
        codec::put(&mut self.index.buffer, IndexRecord::Removed(ordinal));
    }

    pub(crate) fn is_written(&self) -> bool {
        self.payloads.written > 0
    }

    pub(crate) fn is_checkpointed(&self) -> bool {
        self.index.synced > 0
    }

    pub(crate) fn flush(&mut self, disk: &dyn Disk) -> io::Result<()> {
        if !self.index.buffer.is_empty() {
            self.payloads.flush(disk, || payload_file(self.slot))?;
            let mut hasher = crc32fast::Hasher::new_with_initial(self.index_checksum);
            hasher.update(&self.index.flush(disk, || index_file(self.slot))?);
            self.index_checksum = hasher.finalize();
        }
        Ok(())
    }

    /// Only when all is flushed. Adds the files that have yet to be synced to `unsynced`.
    pub(crate) fn checkpoint(&mut self, unsynced: &mut Vec<String>) -> FileLengths {
        let Self { slot, payloads, index, index_checksum, .. } = self;
        let lengths = FileLengths {
            slot: *slot,
            payload_bytes: payloads.written,
            index_bytes: index.written,
            index_checksum: *index_checksum,
        };
        for (tail, name) in [(payloads, payload_file as fn(SlotId) -> String), (index, index_file)]
        {
            if std::mem::replace(&mut tail.synced, tail.written) < tail.written {
                unsynced.push(name(*slot));
            }
        }
        lengths
    }

    fn read_index(&self, disk: &dyn Disk) -> Result<Vec<u8>, CacheError> {
        let (file, written) = (index_file(self.slot), self.index.written);
        let mut bytes = if written > 0 { read_whole(disk, &file, written)? } else { Vec::new() };
        if crc32fast::hash(&bytes) != self.index_checksum {
            return Err(damaged(file, "its checksum is wrong"));
        }
        bytes.extend_from_slice(&self.index.buffer);
        Ok(bytes)
    }

    fn unusable_index(&self, cause: DecodeError) -> CacheError {
        CacheError::Unusable { file: index_file(self.slot), cause }
    }

    /// Every entry that was inserted, and whether it is pending. Reads no payloads.
    pub(crate) fn entries(&self, disk: &dyn Disk) -> Result<Vec<(IndexEntry, bool)>, CacheError> {
        index::decode(&self.read_index(disk)?).map_err(|cause| self.unusable_index(cause))
    }

    /// About `bytes` of the pending messages from an ordinal on, and the ordinal that follows them.
    pub(crate) fn portion(
        &self,
        disk: &dyn Disk,
        (from, only): (u32, &EntryFilter),
        mut bytes: usize,
    ) -> Result<(Vec<ColdEntry>, u32), CacheError> {
        let bookmark = self.bookmark.take().filter(|it| it.ordinal() <= from);
        let mut bookmark = bookmark.unwrap_or_else(|| Bookmark::new().into());
        let mut portion = Vec::new();
        let take = |cold: ColdEntry| {
            if cold.ordinal >= from && only.admits(&cold.entry) {
                if bytes == 0 {
                    return false;
                }
                bytes = bytes.saturating_sub(cold.entry.payload_bytes as usize);
                portion.push(cold);
            }
            true
        };
        let file = self.read_index(disk)?;
        bookmark.read_on((self.slot, &file), take).map_err(|cause| self.unusable_index(cause))?;
        let next = bookmark.ordinal();
        self.bookmark.set((!bookmark.is_at_end()).then_some(bookmark));
        Ok((portion, next))
    }

    /// Gives `each` the payloads at `extents`, which are sorted. `raw` is room to read into.
    pub(crate) fn read(
        &self,
        disk: &dyn Disk,
        extents: impl Iterator<Item = Extent> + Clone,
        raw: &mut Vec<u8>,
        mut each: impl FnMut(usize, &[u8]),
    ) -> Result<(), CacheError> {
        let (tail, wanted) = (&self.payloads, extents.clone().map(Extent::in_file));
        let (ranges, starts) = coalesce(wanted.filter(|range| range.start < tail.written));
        raw.clear();
        if !ranges.is_empty() {
            disk.read(&payload_file(self.slot), &ranges, raw)?;
        }
        for (nth, extent) in extents.enumerate() {
            let range = extent.in_file();
            let from = match starts.get(nth) {
                Some(&start) => raw.get(start..),
                None => tail.buffer.get((range.start - tail.written) as usize..),
            };
            let (_, payload) = from
                .and_then(|from| from.get(..(range.end - range.start) as usize))
                .and_then(<[u8]>::split_first_chunk::<4>)
                .filter(|(sum, payload)| **sum == payload_checksum(extent.serial, payload))
                .ok_or_else(|| damaged(payload_file(self.slot), "a payload's checksum is wrong"))?;
            each(nth, payload);
        }
        Ok(())
    }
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
