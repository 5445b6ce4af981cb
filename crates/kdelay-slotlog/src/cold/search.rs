//! Finds and counts the pending messages of the cold index.

use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use super::cursor::Cursor;
use super::entry::{ColdEntry, DueKey, Scan, Scanned};
use super::filter::Probe;
use super::removals::Removals;
use super::row::{Order, Row, sort_key};
use super::run::{Run, RunFiles};
use crate::error::CacheError;
use crate::frame::NameHash;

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
        let probes = Vec::from_iter(names.iter().map(|it| Probe::new(*it.family().start())));
        let mut rows = Vec::new();
        for run in self.runs {
            let hits = probes.iter().zip(names).filter(|(probe, _)| run.filter.may_hold(probe));
            let mut hits = Vec::from_iter(hits.map(|(_, name)| name.family()));
            hits.sort_unstable_by_key(|keys| *keys.start());
            hits.dedup();
            run.find((self.files, Order::Name), hits.into_iter(), &mut rows)?;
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
        let keys = sort_key(scan.target, scan.keys.start)..=sort_key(scan.target, DueKey::MAX);
        let mut cursor = Cursor::new(self.runs, (self.files, Order::of(scan.target)), keys)?;
        let mut entries = Vec::new();
        while let Some((_, row)) = cursor.next(self.files)? {
            let Some(cold) = self.is_pending(&row).then(|| row.entry()) else { continue };
            if entries.len() == scan.limit || bytes == 0 || cold.key() >= scan.keys.end {
                return Ok(Scanned { entries, next: cold.key() });
            }
            bytes = bytes.saturating_sub(cold.entry.payload_bytes as usize);
            entries.push(cold);
        }
        Ok(Scanned { entries, next: DueKey::MAX })
    }

    pub(crate) fn counts(
        &self,
        target: Option<u32>,
        before: &[UnixMillis],
    ) -> Result<Vec<u64>, CacheError> {
        // The first sum is of the rows of other targets, which all the later ones include.
        let times = std::iter::once(UnixMillis(0)).chain(before.iter().copied());
        let keys = Vec::from_iter(times.map(|due| sort_key(target, DueKey::first_at(due))));
        let (order, mut sums) = (Order::of(target), vec![0; keys.len()]);
        for run in self.runs {
            run.add_weights_below((self.files, order), &keys, &mut sums)?;
        }
        let mut removed = Vec::from_iter(self.removals.rows().iter().map(|it| order.key(&it.0)));
        removed.sort_unstable();
        for (sum, key) in sums.iter_mut().zip(&keys) {
            *sum -= removed.partition_point(|it| it < key) as i64;
        }
        Ok(sums[1..].iter().map(|sum| (sum - sums[0]).cast_unsigned()).collect())
    }
}
