//! Turns sorted rows into the bytes of a run, one order after another.

use super::filter::Filter;
use super::row::{Order, Row};
use super::run::{BLOCK_HEADER_BYTES, MAGIC, Run, RunMeta};
use crate::codec;

pub(super) struct RunWriter {
    run: Run,
    /// What has been taken away, and the whole blocks that follow it.
    taken: u64,
    bytes: Vec<u8>,
    block: Vec<u8>,
    /// Of the present order's rows so far.
    weight: i64,
}

impl RunWriter {
    pub(super) fn new(id: u64, block_rows: u32, has_names: bool) -> Self {
        let meta =
            RunMeta { id, block_rows, has_names, least_serial: u64::MAX, ..RunMeta::default() };
        let run = Run { meta, first_keys: Default::default(), filter: Filter::default() };
        Self { run, taken: 0, bytes: codec::preamble(MAGIC).into(), block: Vec::new(), weight: 0 }
    }

    /// A whole run, of rows in any order.
    pub(super) fn sort(id: u64, block_rows: u32, rows: &[Row]) -> (Run, Vec<u8>) {
        let mut writer = Self::new(id, block_rows, rows.iter().any(Row::is_named));
        writer.bytes.reserve(rows.len() * writer.run.meta.row_bytes() * 25 / 8);
        for order in Order::ALL {
            let present = rows.iter().filter(|row| order != Order::Name || row.is_named());
            let mut sorted = Vec::from_iter(present.map(|row| (order.key(&row.0), row)));
            sorted.sort_unstable_by(|one, other| {
                one.0.cmp(&other.0).then_with(|| one.1.identity().cmp(other.1.identity()))
            });
            sorted.into_iter().for_each(|(key, row)| writer.push(order, key, row));
            writer.end(order);
        }
        (writer.run, writer.bytes)
    }

    pub(super) fn meta(&self) -> &RunMeta {
        &self.run.meta
    }

    #[inline]
    pub(super) fn push(&mut self, order: Order, key: u128, row: &Row) {
        let Run { meta, first_keys, filter } = &mut self.run;
        if self.block.is_empty() {
            first_keys[order as usize].push(key);
            self.block.extend([0; 4].into_iter().chain(self.weight.to_le_bytes()));
        }
        self.block.extend_from_slice(&row.0[..meta.row_bytes()]);
        self.weight += i64::from(row.weight());
        match order {
            Order::Due => {
                meta.rows += 1;
                meta.named_rows += u64::from(row.is_named());
                meta.removals += u64::from(row.weight().min(0).unsigned_abs());
                meta.least_serial = meta.least_serial.min(row.serial());
                meta.greatest_serial = meta.greatest_serial.max(row.serial());
            }
            Order::Target => {}
            Order::Name => filter.push(key),
        }
        if self.block.len() == BLOCK_HEADER_BYTES + meta.block_rows as usize * meta.row_bytes() {
            self.end_block();
        }
    }

    /// Fills in the checksum at its start.
    fn end_block(&mut self) {
        if let Some((sum, rest)) = self.block.split_first_chunk_mut() {
            *sum = self.run.meta.checksum(self.taken + self.bytes.len() as u64, rest);
            self.bytes.append(&mut self.block);
        }
    }

    /// After the last order comes the footer.
    pub(super) fn end(&mut self, order: Order) {
        self.end_block();
        let (run, weight) = (&mut self.run, std::mem::take(&mut self.weight));
        run.first_keys[order as usize].shrink_to_fit();
        match order {
            Order::Due => run.meta.weight = weight,
            Order::Target => run.filter = Filter::with_room(run.meta.named_rows),
            Order::Name => {
                let keys = run.first_keys.iter().flatten().flat_map(|it| it.to_le_bytes());
                for part in [&Vec::from_iter(keys), run.filter.stored()] {
                    self.bytes
                        .extend(run.meta.checksum(self.taken + self.bytes.len() as u64, part));
                    self.bytes.extend_from_slice(part);
                }
            }
        }
    }

    /// Has `write` put the bytes that are ready at their place in the file.
    pub(super) fn drain<T>(&mut self, write: impl FnOnce(u64, &[u8]) -> T) -> T {
        let written = write(self.taken, &self.bytes);
        self.taken += self.bytes.len() as u64;
        self.bytes.clear();
        written
    }

    pub(super) fn finish(self) -> Run {
        self.run
    }
}
