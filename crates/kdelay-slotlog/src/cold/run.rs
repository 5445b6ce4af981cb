//! A run: one file that holds the same rows in each of three orders, and never changes.
//!
//! Invariant: no row is used before its block's checksum has held.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::filter::Filter;
use super::row::{self, NAMED_BYTES, Order, Row, UNNAMED_BYTES};
use crate::codec::{Decode, Encode, Magic, PREAMBLE_BYTES};
use crate::disk::Disk;
use crate::error::{CacheError, damaged};

pub(super) const MAGIC: Magic = *b"KDRN";
/// A checksum, and the weight of all the order's earlier rows.
pub(super) const BLOCK_HEADER_BYTES: usize = 12;
const MOST_BLOCKS_PER_READ: usize = 256;

/// What the checkpoint says of a run. Its file's layout follows from this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct RunMeta {
    pub(super) id: u64,
    pub(super) block_rows: u32,
    pub(super) has_names: bool,
    pub(super) rows: u64,
    pub(super) named_rows: u64,
    /// The sum of the negative weights, and of all.
    pub(super) removals: u64,
    pub(super) weight: i64,
    pub(super) least_serial: u64,
    pub(super) greatest_serial: u64,
}

impl RunMeta {
    pub(crate) fn file(&self) -> String {
        format!("{:010}.run", self.id)
    }

    pub(super) fn row_bytes(&self) -> usize {
        if self.has_names { NAMED_BYTES } else { UNNAMED_BYTES }
    }

    fn rows_in(&self, order: Order) -> u64 {
        if order == Order::Name { self.named_rows } else { self.rows }
    }

    fn blocks_in(&self, order: Order) -> u64 {
        self.rows_in(order).div_ceil(self.block_rows.max(1).into())
    }

    fn bytes_of(&self, blocks: u64, rows: u64) -> u64 {
        blocks * BLOCK_HEADER_BYTES as u64 + rows * self.row_bytes() as u64
    }

    /// Where the first `orders` of them end.
    fn end_of(&self, orders: usize) -> u64 {
        let bytes = |&order: &Order| self.bytes_of(self.blocks_in(order), self.rows_in(order));
        PREAMBLE_BYTES + Order::ALL[..orders].iter().map(bytes).sum::<u64>()
    }

    fn block(&self, order: Order, block: usize) -> Range<u64> {
        let start = self.end_of(order as usize);
        let at = |blocks: u64| {
            let rows = self.rows_in(order).min(blocks * u64::from(self.block_rows));
            start + self.bytes_of(blocks, rows)
        };
        at(block as u64)..at(block as u64 + 1)
    }

    /// A checksum and each block's first key; then a checksum and the filter.
    fn footer(&self) -> [Range<u64>; 2] {
        let blocks: u64 = Order::ALL.into_iter().map(|order| self.blocks_in(order)).sum();
        let start = self.end_of(Order::ALL.len());
        let filter = start + 4 + 16 * blocks;
        [start..filter, filter..filter + 4 + Filter::bytes_for(self.named_rows) as u64]
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.footer()[1].end
    }

    /// The run and the place are part of the sum, so that sound bytes in the wrong place are caught.
    pub(super) fn checksum(&self, at: u64, bytes: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new_with_initial((self.id << 20 ^ at) as u32);
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    }

    fn verified<'a>(&self, at: u64, bytes: &'a [u8]) -> Result<&'a [u8], CacheError> {
        let sound =
            bytes.split_first_chunk().filter(|(sum, rest)| **sum == self.checksum(at, rest));
        sound.map(|(_, rest)| rest).ok_or_else(|| damaged(self.file(), "a checksum is wrong"))
    }
}

/// Where the runs' bytes are.
pub(super) struct RunFiles {
    pub disk: Arc<dyn Disk>,
    /// By id, the runs that have yet to be written, or that the disk has refused.
    pub unwritten: BTreeMap<u64, Vec<u8>>,
}

impl RunFiles {
    fn read(&self, run: &RunMeta, at: &[Range<u64>], out: &mut Vec<u8>) -> Result<(), CacheError> {
        let Some(bytes) = self.unwritten.get(&run.id) else {
            return Ok(self.disk.read(&run.file(), at, out)?);
        };
        at.iter().for_each(|it| out.extend_from_slice(&bytes[it.start as usize..it.end as usize]));
        Ok(())
    }
}

/// Some consecutive rows of one order.
struct Block<'a> {
    weight_before: i64,
    rows: &'a [u8],
    row_bytes: usize,
}

impl<'a> Block<'a> {
    /// Its rows below `key`, and the others.
    fn split(&self, order: Order, key: u128) -> [std::slice::ChunksExact<'a, u8>; 2] {
        let (mut low, mut high) = (0, self.rows.len() / self.row_bytes);
        while low < high {
            let middle = low.midpoint(high);
            let is_below = order.key(&self.rows[middle * self.row_bytes..]) < key;
            (low, high) = if is_below { (middle + 1, high) } else { (low, middle) };
        }
        let halves: [&[u8]; 2] = self.rows.split_at(low * self.row_bytes).into();
        halves.map(|half| half.chunks_exact(self.row_bytes))
    }
}

/// What stays in memory of a run.
pub(super) struct Run {
    pub meta: RunMeta,
    /// For each order, each block's first key.
    pub first_keys: [Vec<u128>; 3],
    pub filter: Filter,
}

impl Run {
    pub(super) fn open(meta: RunMeta, files: &RunFiles) -> Result<Self, CacheError> {
        let read = |part: Range<u64>| {
            let mut bytes = Vec::new();
            files.read(&meta, std::slice::from_ref(&part), &mut bytes)?;
            meta.verified(part.start, &bytes)?;
            bytes.drain(..4);
            Ok::<_, CacheError>(bytes)
        };
        let [keys, filter] = meta.footer().map(read);
        let (keys, filter) = (keys?, Filter::from_stored(meta.named_rows, filter?));
        let mut rest = &keys[..];
        let first_keys = Order::ALL.map(|order| {
            let keys = rest.split_off(..16 * meta.blocks_in(order) as usize).unwrap_or_default();
            keys.as_chunks().0.iter().copied().map(u128::from_le_bytes).collect()
        });
        Ok(Self { meta, first_keys, filter })
    }

    /// The blocks that may have any of these keys.
    pub(super) fn blocks_with(&self, order: Order, keys: &RangeInclusive<u128>) -> Range<usize> {
        let first_keys = &self.first_keys[order as usize];
        let start = first_keys.partition_point(|key| key < keys.start()).saturating_sub(1);
        start..start + first_keys[start..].partition_point(|key| key <= keys.end())
    }

    /// Has the disk begin to read these blocks.
    pub(super) fn prefetch(
        &self,
        (files, order): (&RunFiles, Order),
        blocks: impl Iterator<Item = usize>,
    ) {
        let blocks = Vec::from_iter(blocks.map(|block| self.meta.block(order, block)));
        if !blocks.is_empty() {
            files.disk.prefetch(&self.meta.file(), &blocks);
        }
    }

    /// Reads the block for each of `wanted`, which is sorted by block.
    fn visit<T>(
        &self,
        (files, order): (&RunFiles, Order),
        wanted: &[(usize, T)],
        mut each: impl FnMut(&Block<'_>, &T),
    ) -> Result<(), CacheError> {
        let by_block: Vec<&[(usize, T)]> = wanted.chunk_by(|one, next| one.0 == next.0).collect();
        let mut bytes = Vec::new();
        for portion in by_block.chunks(MOST_BLOCKS_PER_READ) {
            let blocks = Vec::from_iter(portion.iter().map(|it| self.meta.block(order, it[0].0)));
            let neighbours = blocks.chunk_by(|one, next| one.end == next.start);
            let joined = Vec::from_iter(neighbours.map(|it| it[0].start..it[it.len() - 1].end));
            bytes.clear();
            files.read(&self.meta, &joined, &mut bytes)?;
            let mut rest = &bytes[..];
            for (at, users) in blocks.iter().zip(portion) {
                let stored = rest.split_off(..(at.end - at.start) as usize).unwrap_or_default();
                let body = self.meta.verified(at.start, stored)?.split_first_chunk();
                let (before, rows) = body.expect("a block's length includes its header");
                let (weight_before, row_bytes) =
                    (i64::from_le_bytes(*before), self.meta.row_bytes());
                let block = Block { weight_before, rows, row_bytes };
                users.iter().for_each(|(_, user)| each(&block, user));
            }
        }
        Ok(())
    }

    /// Appends the rows of these blocks, from `key` on, in their stored form.
    pub(super) fn read_blocks(
        &self,
        (files, order): (&RunFiles, Order),
        blocks: Range<usize>,
        key: u128,
        out: &mut Vec<u8>,
    ) -> Result<(), CacheError> {
        self.visit((files, order), &Vec::from_iter(blocks.map(|it| (it, ()))), |block, ()| {
            let [below, _] = block.split(order, key);
            out.extend_from_slice(&block.rows[below.len() * block.row_bytes..]);
        })
    }

    /// Appends the rows within these ranges of keys, which are sorted and do not overlap.
    pub(super) fn find(
        &self,
        (files, order): (&RunFiles, Order),
        ranges: impl Iterator<Item = RangeInclusive<u128>>,
        out: &mut Vec<Row>,
    ) -> Result<(), CacheError> {
        let wanted = ranges
            .flat_map(|keys| self.blocks_with(order, &keys).map(move |it| (it, keys.clone())));
        self.visit((files, order), &Vec::from_iter(wanted), |block, keys| {
            let [_, rest] = block.split(order, *keys.start());
            out.extend(rest.take_while(|row| order.key(row) <= *keys.end()).map(Row::from_stored));
        })
    }

    /// Adds to each sum the weight of the rows below its key. The keys are sorted.
    pub(super) fn add_weights_below(
        &self,
        (files, order): (&RunFiles, Order),
        keys: &[u128],
        sums: &mut [i64],
    ) -> Result<(), CacheError> {
        let first_keys = &self.first_keys[order as usize];
        let wanted = keys.iter().enumerate().filter_map(|(nth, key)| {
            Some((first_keys.partition_point(|first| first < key).checked_sub(1)?, nth))
        });
        self.visit((files, order), &Vec::from_iter(wanted), |block, &nth| {
            let [below, _] = block.split(order, keys[nth]);
            sums[nth] += block.weight_before + below.map(row::weight).map(i64::from).sum::<i64>();
        })
    }
}
