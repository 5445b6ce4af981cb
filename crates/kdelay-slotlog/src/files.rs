//! One shard's slot files and cold index: a local cache of its log that keeps messages out of memory.
//!
//! Invariant: a read returns exactly the bytes that were inserted, or an error. Bytes that the disk
//! refuses stay in memory and can still be read.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::checkpoint::{self, CheckpointJob, Contents, ShardImage};
use crate::cold::{ColdAnswer, ColdEntry, ColdIndex, ColdRead, DueKey, Scanned};
use crate::disk::{Disk, read_whole};
use crate::error::{CacheError, damaged};
use crate::file_pair::{FilePair, index_file, payload_file};
use crate::index::{Extent, IndexEntry};
use crate::position::SlotId;

const MOST_PREFETCHED: usize = 256;

/// What the engine did to its log slots.
#[derive(Clone, Debug)]
pub enum SlotChange {
    Insert {
        slot: SlotId,
        entry: IndexEntry,
        payload: Bytes,
    },
    Remove {
        slot: SlotId,
        ordinal: u32,
    },
    Drop {
        slot: SlotId,
    },
    /// A slot has turned cold, with these messages pending.
    Evict(Vec<ColdEntry>),
    RemoveCold(ColdEntry),
}

/// Not for operators. The simulator shrinks these so that a short run meets every limit.
#[derive(Clone, Copy, Debug)]
pub struct FileLimits {
    /// What waits in memory before it is written.
    pub buffer_bytes: usize,
    /// The rows of the cold index that are read as one. Each block costs 16 bytes of memory.
    pub block_rows: u32,
}

impl Default for FileLimits {
    fn default() -> Self {
        Self { buffer_bytes: 1 << 20, block_rows: 128 }
    }
}

pub struct SlotFiles {
    /// The log lacks some of its messages, so no checkpoint is given up to make room.
    pub is_last_copy: bool,
    /// The room on the disk that merges may take, unless they cannot wait.
    pub spare_bytes: u64,
    disk: Arc<dyn Disk>,
    slots: BTreeMap<SlotId, FilePair>,
    cold: ColdIndex,
    buffer_limit: usize,
    buffered: usize,
    /// Files of dropped slots that the latest checkpoint still names.
    obsolete: Vec<String>,
    failure: Option<String>,
}

impl SlotFiles {
    /// An empty cache, whatever the directory held.
    pub fn create(disk: Arc<dyn Disk>, limits: FileLimits) -> io::Result<Self> {
        Self::remove_all(&*disk)?;
        Ok(Self::empty(disk, limits))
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

    fn empty(disk: Arc<dyn Disk>, limits: FileLimits) -> Self {
        let (slots, obsolete, is_last_copy, buffered, failure) = Default::default();
        let (cold, buffer_limit) =
            (ColdIndex::new(Arc::clone(&disk), limits.block_rows), limits.buffer_bytes);
        let spare_bytes = u64::MAX;
        Self {
            is_last_copy,
            spare_bytes,
            disk,
            slots,
            cold,
            buffer_limit,
            buffered,
            obsolete,
            failure,
        }
    }

    /// The cache as of its checkpoint, if it has one. Whatever was written since is cut off.
    pub fn open(
        disk: Arc<dyn Disk>,
        limits: FileLimits,
    ) -> Result<Option<(Self, ShardImage)>, CacheError> {
        let mut found: HashMap<String, u64> = disk.list()?.into_iter().collect();
        let Some(length) = found.remove(checkpoint::FILE) else { return Ok(None) };
        let (image, contents) = read_checkpoint(&*disk, length)?;

        let mut files = Self::empty(Arc::clone(&disk), limits);
        let mut cut_to = |name: String, length: u64| match found.remove(&name) {
            Some(actual) if actual == length => Ok(()),
            Some(actual) if actual > length => Ok(disk.truncate(&name, length)?),
            _ => Err(damaged(name, "it is missing or cut short")),
        };
        for lengths in contents.slots {
            cut_to(payload_file(lengths.slot), lengths.payload_bytes)?;
            cut_to(index_file(lengths.slot), lengths.index_bytes)?;
            files.slots.insert(lengths.slot, FilePair::durable(lengths));
        }
        for run in contents.runs {
            cut_to(run.file(), run.file_bytes())?;
            files.cold.open(run)?;
        }
        let mut strays: Vec<String> = found.into_keys().collect();
        strays.sort();
        strays.iter().try_for_each(|name| disk.remove(name))?;
        Ok(Some((files, image)))
    }

    fn pair(&self, slot: SlotId) -> Result<&FilePair, CacheError> {
        self.slots.get(&slot).ok_or_else(|| damaged(index_file(slot), "it is unknown"))
    }

    /// A slot's entries, and whether each is pending. Reads no payloads.
    pub fn index(&self, slot: SlotId) -> Result<Vec<(IndexEntry, bool)>, CacheError> {
        self.pair(slot)?.entries(&*self.disk)
    }

    /// Never fails: see [`Self::failure`].
    pub fn apply(&mut self, changes: Vec<SlotChange>) {
        for change in changes {
            match change {
                SlotChange::Insert { slot, entry, payload } => {
                    let pair = self.slots.entry(slot).or_insert_with(|| FilePair::fresh(slot));
                    pair.insert(entry, &payload);
                    self.buffered += payload.len() + size_of::<IndexEntry>();
                }
                SlotChange::Remove { slot, ordinal } => self.remove(slot, ordinal),
                SlotChange::Drop { slot } => self.drop_slot(slot),
                SlotChange::Evict(entries) => self.cold.insert(&entries),
                SlotChange::RemoveCold(cold) => {
                    self.remove(cold.slot, cold.ordinal);
                    self.cold.remove(&cold);
                }
            }
        }
        if self.buffered > self.buffer_limit || self.cold.has_unwritten() {
            let _ = self.flush();
        }
    }

    fn remove(&mut self, slot: SlotId, ordinal: u32) {
        self.slots.get_mut(&slot).expect("a message was inserted there").remove(ordinal);
        self.buffered += size_of_val(&ordinal);
    }

    fn drop_slot(&mut self, id: SlotId) {
        let Some(slot) = self.slots.remove(&id) else { return };
        let names = [payload_file(id), index_file(id)];
        if slot.is_checkpointed() {
            self.obsolete.extend(names);
        } else if slot.is_written() || self.failure.is_some() {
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
        let result = self.slots.values_mut().try_for_each(|slot| slot.flush(disk));
        let result = result.and_then(|()| self.cold.flush());
        self.failure = result.as_ref().err().map(io::Error::to_string);
        self.obsolete.append(&mut self.cold.obsolete);
        if result.is_ok() {
            self.buffered = 0;
            return result;
        }
        self.cold.abandon_merges();
        if !self.obsolete.is_empty() && !self.is_last_copy {
            // No checkpoint can be written to release these, so give up the old one for the room.
            let _ = disk.remove(checkpoint::FILE);
            self.obsolete.drain(..).for_each(|name| drop(disk.remove(&name)));
        }
        result
    }

    /// Merges a little of the cold index, or as much as cannot wait. False if there is no more to do.
    pub fn merge(&mut self) -> Result<bool, CacheError> {
        while self.failure.is_none() && self.cold.merge(self.spare_bytes)? {
            if !self.cold.is_crowded() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn has_runs(&self) -> bool {
        !self.cold.is_empty()
    }

    /// Whether a checkpoint would give back room that a merge has freed.
    pub fn has_merged_files(&self) -> bool {
        !self.cold.obsolete.is_empty()
    }

    /// The payloads at `extents`, in the same order, sharing one allocation.
    pub fn read(&self, extents: &[Extent]) -> Result<Vec<Bytes>, CacheError> {
        let mut order: Vec<usize> = (0..extents.len()).collect();
        order.sort_unstable_by_key(|&i| (extents[i].slot, extents[i].position));
        let total = extents.iter().map(|extent| extent.payload_bytes as usize).sum();
        let mut payloads = Vec::with_capacity(total);
        let (mut places, mut raw) = (vec![0..0; extents.len()], Vec::new());
        for group in order.chunk_by(|&a, &b| extents[a].slot == extents[b].slot) {
            let pair = self.pair(extents[group[0]].slot)?;
            pair.read(&*self.disk, group.iter().map(|&i| extents[i]), &mut raw, |nth, payload| {
                places[group[nth]] = payloads.len()..payloads.len() + payload.len();
                payloads.extend_from_slice(payload);
            })?;
        }
        let payloads = Bytes::from(payloads);
        Ok(places.into_iter().map(|place| payloads.slice(place)).collect())
    }

    pub fn read_cold(&self, read: ColdRead) -> Result<ColdAnswer, CacheError> {
        let search = self.cold.search();
        Ok(match read {
            ColdRead::Names(names) => ColdAnswer::Names(search.named(&names)?),
            ColdRead::Keys(keys) => ColdAnswer::Keys(search.at(keys)?),
            ColdRead::Scans(scans) => {
                let found = scans.iter().map(|scan| search.scan(scan, usize::MAX));
                ColdAnswer::Scans(found.collect::<Result<_, _>>()?)
            }
            ColdRead::Slot { slot, from, only, bytes } => {
                let (entries, next) =
                    self.pair(slot)?.portion(&*self.disk, (from, &only), bytes)?;
                ColdAnswer::Slot(entries, next)
            }
            ColdRead::Page { scan, bytes, mut also } => {
                let found = scan.map(|scan| search.scan(&scan, bytes)).transpose()?;
                let found = found.unwrap_or(Scanned { entries: Vec::new(), next: DueKey::MAX });
                also.extend(found.entries.iter().map(ColdEntry::extent));
                // Neighbours in time are seldom neighbours on the disk.
                for extent in also.iter().take(MOST_PREFETCHED) {
                    self.disk.prefetch(&payload_file(extent.slot), &[extent.in_file()]);
                }
                ColdAnswer::Page(found, self.read(&also)?)
            }
            ColdRead::Counts { target, except, before } => {
                let mut counts = search.counts(target, &before)?;
                let left_out = except.map(|it| search.counts(Some(it), &before)).transpose()?;
                counts
                    .iter_mut()
                    .zip(left_out.unwrap_or_default())
                    .for_each(|(all, it)| *all -= it);
                ColdAnswer::Counts(counts)
            }
        })
    }

    /// Begins a checkpoint. `image` must describe the shard as of the changes applied so far.
    pub fn checkpoint(&mut self, image: &ShardImage) -> io::Result<CheckpointJob> {
        self.cold.end_removals();
        self.flush()?;
        let mut unsynced = Vec::new();
        let slots = self.slots.values_mut().map(|it| it.checkpoint(&mut unsynced)).collect();
        let contents = Contents { slots, runs: self.cold.checkpoint(&mut unsynced) };
        Ok(CheckpointJob {
            disk: Arc::clone(&self.disk),
            unsynced,
            bytes: checkpoint::encode(image, &contents),
            obsolete: std::mem::take(&mut self.obsolete),
            is_last_copy: self.is_last_copy,
        })
    }
}

fn read_checkpoint(disk: &dyn Disk, length: u64) -> Result<(ShardImage, Contents), CacheError> {
    checkpoint::decode(&read_whole(disk, checkpoint::FILE, length)?)
        .map_err(|cause| CacheError::Unusable { file: checkpoint::FILE.into(), cause })
}
