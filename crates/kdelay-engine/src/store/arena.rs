//! The messages that are in memory. Unless it is cold, each takes 32 bytes, and 24 more for a name.
//!
//! Invariant: a [`Place`] names one insertion of one message for ever. Once that is removed or has
//! left memory, it finds nothing, even if its memory is used again.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{
    ColdEntry, Flags, IndexEntry, Message, Name, PAYLOAD_OVERHEAD, Serial, SlotId,
};

use super::loaded::Loaded;

const CHUNK_BITS: u32 = 10;
pub(crate) const CHUNK_LEN: u32 = 1 << CHUNK_BITS;
const REMOVED: UnixMillis = UnixMillis(u64::MAX);
const UNNAMED: u16 = u16::MAX;
const LOADED: u32 = 1 << 31;

/// A chunk and an index in it, or an index among the loaded. Valid only while its message is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ArenaHandle(u32);

impl ArenaHandle {
    pub(super) fn of_loaded(index: u32) -> Self {
        Self(LOADED | index)
    }

    #[inline]
    pub(super) fn loaded(self) -> Option<u32> {
        self.0.checked_sub(LOADED)
    }

    fn chunk(self) -> usize {
        (self.0 >> CHUNK_BITS) as usize
    }

    fn index(self) -> usize {
        (self.0 % CHUNK_LEN) as usize
    }
}

/// A handle that may be kept: a tag comes round again only after four billion others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    /// The slot's id, or the loaded message's own.
    tag: u32,
    pub handle: ArenaHandle,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ChunkId(u32);

struct Entry {
    serial: Serial,
    /// In the slot's payload file. The next entry's gives the length.
    position: u32,
    target: u32,
    segment: u32,
    name: u16,
    flags: Flags,
}

/// Consecutive messages of one log slot.
pub(crate) struct Chunk {
    id: ChunkId,
    slot: SlotId,
    first_ordinal: u32,
    end_position: u32,
    /// Apart from the entries, so that a scan by due time reads a quarter of the memory.
    dues: Vec<UnixMillis>,
    entries: Vec<Entry>,
    names: Vec<Name>,
    /// Bounds on the due times that it ever held.
    pub earliest: UnixMillis,
    pub latest: UnixMillis,
}

impl Chunk {
    /// Its pending messages from index `from` on.
    pub(crate) fn pending(&self, from: usize) -> impl Iterator<Item = (UnixMillis, Place)> {
        let first = (self.id.0 << CHUNK_BITS) + from as u32;
        let all = self.dues[from..].iter().zip(first..);
        all.filter(|(due, _)| **due != REMOVED)
            .map(|(due, handle)| (*due, Place { tag: self.slot.0, handle: ArenaHandle(handle) }))
    }
}

#[derive(Default)]
pub(crate) struct Arena {
    chunks: Vec<Option<Chunk>>,
    free: Vec<ChunkId>,
    pub(super) loaded: Loaded,
}

impl Arena {
    pub(crate) fn allocate(&mut self, slot: SlotId, first_ordinal: u32, position: u32) -> ChunkId {
        let id = self.free.pop().unwrap_or_else(|| {
            assert!(
                self.chunks.len() < (LOADED >> CHUNK_BITS) as usize,
                "a shard is out of handles"
            );
            self.chunks.push(None);
            ChunkId(self.chunks.len() as u32 - 1)
        });
        // A slot that has filled one chunk will likely fill the next; a first one may stay tiny.
        let capacity = if first_ordinal == 0 { 0 } else { CHUNK_LEN as usize };
        self.chunks[id.0 as usize] = Some(Chunk {
            id,
            slot,
            first_ordinal,
            end_position: position,
            dues: Vec::with_capacity(capacity),
            entries: Vec::with_capacity(capacity),
            names: Vec::new(),
            earliest: REMOVED,
            latest: UnixMillis(0),
        });
        id
    }

    pub(crate) fn release(&mut self, id: ChunkId) {
        self.chunks[id.0 as usize] = None;
        self.free.push(id);
    }

    pub(crate) fn chunk(&self, id: ChunkId) -> &Chunk {
        self.chunks[id.0 as usize].as_ref().expect("a slot's chunks exist")
    }

    fn chunk_of(&self, handle: ArenaHandle) -> &Chunk {
        self.chunk(ChunkId(handle.chunk() as u32))
    }

    fn chunk_mut(&mut self, index: usize) -> &mut Chunk {
        self.chunks[index].as_mut().expect("a slot's chunks exist")
    }

    pub(crate) fn push(&mut self, id: ChunkId, entry: &IndexEntry, pending: bool) -> ArenaHandle {
        let IndexEntry { message, segment, payload_bytes } = *entry;
        let chunk = self.chunk_mut(id.0 as usize);
        let handle = ArenaHandle((id.0 << CHUNK_BITS) + chunk.entries.len() as u32);
        let name = message.name.filter(|_| pending).map_or(UNNAMED, |name| {
            // Growing by halves would leave as much again behind, in pieces.
            if chunk.names.is_empty() {
                chunk.names.reserve_exact(chunk.entries.capacity() - chunk.entries.len());
            }
            chunk.names.push(name);
            chunk.names.len() as u16 - 1
        });
        let Message { serial, due, target, flags, .. } = message;
        let position = chunk.end_position;
        chunk.entries.push(Entry { serial, position, target, segment, name, flags });
        chunk.dues.push(if pending { due } else { REMOVED });
        chunk.end_position += payload_bytes + PAYLOAD_OVERHEAD;
        (chunk.earliest, chunk.latest) = (chunk.earliest.min(due), chunk.latest.max(due));
        if chunk.entries.len() == CHUNK_LEN as usize {
            chunk.names.shrink_to_fit();
        }
        handle
    }

    pub(crate) fn remove(&mut self, handle: ArenaHandle) {
        match handle.loaded() {
            Some(index) => _ = self.loaded.remove(index, true),
            None => self.chunk_mut(handle.chunk()).dues[handle.index()] = REMOVED,
        }
    }

    #[inline]
    pub(crate) fn holds(&self, place: Place) -> bool {
        if let Some(index) = place.handle.loaded() {
            return self.loaded.tag(index) == Some(place.tag);
        }
        let chunk = self.chunks[place.handle.chunk()].as_ref();
        chunk.is_some_and(|it| {
            it.slot.0 == place.tag
                && it.dues.get(place.handle.index()).is_some_and(|&due| due != REMOVED)
        })
    }

    pub(crate) fn place(&self, handle: ArenaHandle) -> Place {
        let tag = handle.loaded().and_then(|index| self.loaded.tag(index));
        Place { tag: tag.unwrap_or_else(|| self.chunk_of(handle).slot.0), handle }
    }

    /// Not for a loaded message.
    pub(crate) fn serial(&self, handle: ArenaHandle) -> Serial {
        self.chunk_of(handle).entries[handle.index()].serial
    }

    pub(crate) fn name(&self, handle: ArenaHandle) -> Option<&Name> {
        if let Some(index) = handle.loaded() {
            return self.loaded.get(index).entry.message.name.as_ref();
        }
        let chunk = self.chunk_of(handle);
        chunk.names.get(usize::from(chunk.entries[handle.index()].name))
    }

    /// The message, and where it lies in its slot.
    #[inline]
    pub(crate) fn located(&self, handle: ArenaHandle) -> ColdEntry {
        if let Some(index) = handle.loaded() {
            return *self.loaded.get(index);
        }
        let (chunk, index) = (self.chunk_of(handle), handle.index());
        let Entry { serial, position, target, segment, name, flags } = chunk.entries[index];
        let end = chunk.entries.get(index + 1).map_or(chunk.end_position, |next| next.position);
        let name = chunk.names.get(usize::from(name)).copied();
        let entry = IndexEntry {
            message: Message { serial, due: chunk.dues[index], target, flags, name },
            segment,
            payload_bytes: end - position - PAYLOAD_OVERHEAD,
        };
        ColdEntry { entry, slot: chunk.slot, ordinal: chunk.first_ordinal + index as u32, position }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pending_message_takes_32_bytes_and_its_name_24() {
        assert_eq!(size_of::<Entry>() + size_of::<UnixMillis>(), 32);
        assert_eq!(size_of::<Name>(), 24);
    }
}
