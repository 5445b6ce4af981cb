//! Finds and counts the pending messages of the cold index.

use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use super::cursor::Cursor;
use super::entry::{ColdEntry, DueKey, Scan, Scanned};
use super::removals::Removals;
use super::row::{Order, Row, sort_key};
use super::run::{Run, RunFiles};
use crate::error::CacheError;
use crate::frame::NameHash;

/// A scan that meets this many blocks' worth of removed rows on end looks for where they stop.
const SKIP_AFTER_BLOCKS: usize = 32;

/// A run's own read overlaps its blocks, which is enough when it has more than this to read.
const MOST_PREFETCHED: usize = 8;

pub(crate) struct Search<'a> {
    pub(super) runs: &'a [Arc<Run>],
    pub(super) files: &'a RunFiles,
    pub(super) removals: &'a Removals,
}

impl Search<'_> {
    /// `row` has the sum of all the runs' weights.
    fn is_pending(&self, row: &Row) -> bool {
        row.weight() > 0 && !self.removals.contains(row)
    }

    fn pending_among(&self, mut rows: Vec<Row>) -> Vec<ColdEntry> {
        rows.sort_unstable_by(|one, other| one.identity().cmp(other.identity()));
        rows.dedup_by(|twin, row| {
            (twin.identity() == row.identity()).then(|| row.add_weight(twin)).is_some()
        });
        rows.iter().filter(|row| self.is_pending(row)).map(Row::entry).collect()
    }

    pub(crate) fn named(&self, names: &[NameHash]) -> Result<Vec<ColdEntry>, CacheError> {
        let mut names = Vec::from_iter(names.iter().map(|name| *name.family().start()));
        names.sort_unstable();
        names.dedup();
        let family = |&name: &u128| name..=name | NameHash::SUPERSEDED_BITS;
        let (of, mut rows) = ((self.files, Order::Name), Vec::new());
        let hits = Vec::from_iter(self.runs.iter().map(|run| (run, run.filter.hits(&names))));
        for (run, hits) in &hits {
            let first = hits.iter().take(MOST_PREFETCHED).map(family);
            run.prefetch(of, first.flat_map(|keys| run.blocks_with(Order::Name, &keys)));
        }
        for (run, hits) in &hits {
            run.find(of, hits.iter().map(family), &mut rows)?;
        }
        Ok(self.pending_among(rows))
    }

    pub(crate) fn at(&self, mut keys: Vec<DueKey>) -> Result<Vec<ColdEntry>, CacheError> {
        keys.sort_unstable();
        keys.dedup();
        let mut rows = Vec::new();
        for run in self.runs {
            let serials = run.meta.least_serial..=run.meta.greatest_serial;
            let possible = keys.iter().filter(|key| serials.contains(&key.serial.0));
            let ranges = possible.map(|&key| sort_key(None, key)..=sort_key(None, key));
            run.find((self.files, Order::Due), ranges, &mut rows)?;
        }
        Ok(self.pending_among(rows))
    }

    /// Also stops once the payloads have `bytes`.
    pub(crate) fn scan(&self, scan: &Scan, mut bytes: usize) -> Result<Scanned, CacheError> {
        let order = Order::of(scan.target);
        let [first, last] = [scan.keys.start, DueKey::MAX].map(|key| sort_key(scan.target, key));
        let mut cursor = Cursor::new(self.runs, (self.files, order), first..=last)?;
        let block_rows = self.runs.first().map_or(0, |run| run.meta.block_rows as usize);
        let (mut entries, mut passed) = (Vec::new(), 0);
        while let Some((key, row)) = cursor.next(self.files)? {
            if !self.is_pending(&row) {
                passed += 1;
                if passed % (SKIP_AFTER_BLOCKS * block_rows) == 0
                    && let Some(later) = self.skip_removed(order, key, last)?
                {
                    cursor = Cursor::new(self.runs, (self.files, order), later..=last)?;
                }
                continue;
            }
            let cold = row.entry();
            passed = 0;
            if entries.len() == scan.limit || bytes == 0 || cold.key() >= scan.keys.end {
                return Ok(Scanned { entries, next: cold.key() });
            }
            bytes = bytes.saturating_sub(cold.entry.payload_bytes as usize);
            entries.push(cold);
        }
        Ok(Scanned { entries, next: DueKey::MAX })
    }

    /// A later key with no pending row from `from` up to it, and about a block of each run at most
    /// between it and the next pending one. It bisects by counts, so the distance hardly matters.
    fn skip_removed(
        &self,
        order: Order,
        from: u128,
        last: u128,
    ) -> Result<Option<u128>, CacheError> {
        let removed = self.removed_keys(order);
        let below = |key| self.pending_below(order, &[key], &removed).map(|sums| sums[0]);
        let (none_yet, mut low, mut high) = (below(from)?, from, last);
        for run in self.runs {
            let keys = &run.first_keys[order as usize];
            let mut keys = &keys[keys.partition_point(|&key| key <= low)..];
            keys = &keys[..keys.partition_point(|&key| key < high)];
            while let (earlier, [middle, later @ ..]) = keys.split_at(keys.len() / 2) {
                (low, high, keys) = match below(*middle)? == none_yet {
                    true => (*middle, high, later),
                    false => (low, *middle, earlier),
                };
            }
        }
        Ok((low > from).then_some(low))
    }

    /// Of the removals that are in no run yet, sorted.
    fn removed_keys(&self, order: Order) -> Vec<u128> {
        let mut keys = Vec::from_iter(self.removals.rows().iter().map(|it| order.key(&it.0)));
        keys.sort_unstable();
        keys
    }

    /// How many pending rows lie below each of these keys, which are sorted.
    fn pending_below(
        &self,
        order: Order,
        keys: &[u128],
        removed: &[u128],
    ) -> Result<Vec<i64>, CacheError> {
        let removed_below = |key| -(removed.partition_point(|it| it < key) as i64);
        let mut sums = Vec::from_iter(keys.iter().map(removed_below));
        for run in self.runs {
            run.add_weights_below((self.files, order), keys, &mut sums)?;
        }
        Ok(sums)
    }

    pub(crate) fn counts(
        &self,
        target: Option<u32>,
        before: &[UnixMillis],
    ) -> Result<Vec<u64>, CacheError> {
        // The first sum is of the rows of other targets, which all the later ones include.
        let times = std::iter::once(UnixMillis(0)).chain(before.iter().copied());
        let keys = Vec::from_iter(times.map(|due| sort_key(target, DueKey::first_at(due))));
        let order = Order::of(target);
        let sums = self.pending_below(order, &keys, &self.removed_keys(order))?;
        Ok(sums[1..].iter().map(|sum| (sum - sums[0]).cast_unsigned()).collect())
    }
}
