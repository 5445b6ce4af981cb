//! One partition: its batches, and which of them belong to open or aborted transactions.
//!
//! Invariant: the batches follow one another without a gap, up to `end`.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::batch::RecordBatch;

/// How far back a producer's retry is looked for.
const RETRY_WINDOW: usize = 256;

#[derive(Default)]
pub(crate) struct Log {
    batches: VecDeque<RecordBatch>,
    bytes: usize,
    start: i64,
    end: i64,
    /// By producer id, the first offset of its open transaction.
    open: BTreeMap<i64, i64>,
    /// A producer id, and the offsets from its first record through its marker.
    aborted: VecDeque<(i64, Range<i64>)>,
}

impl Log {
    pub(crate) fn start(&self) -> i64 {
        self.start
    }

    /// With `committed`, the last stable offset.
    pub(crate) fn end(&self, committed: bool) -> i64 {
        let first_open = self.open.values().min().filter(|_| committed);
        first_open.map_or(self.end, |&first| first.max(self.start))
    }

    /// Returns the batch as it is in the log, which for a retry is the earlier one.
    pub(crate) fn append(&mut self, batch: RecordBatch) -> &RecordBatch {
        let retried = self.batches.iter().rev().take(RETRY_WINDOW).position(|it| batch.repeats(it));
        if retried.is_none() {
            if batch.is_transactional() {
                self.open.entry(batch.producer().id).or_insert(self.end);
            }
            self.push(batch);
        }
        &self.batches[self.batches.len() - 1 - retried.unwrap_or(0)]
    }

    pub(crate) fn end_transaction(&mut self, marker: RecordBatch, committed: bool) {
        let producer = marker.producer().id;
        self.push(marker);
        if let Some(first) = self.open.remove(&producer).filter(|_| !committed) {
            self.aborted.push_back((producer, first..self.end));
        }
    }

    fn push(&mut self, mut batch: RecordBatch) {
        batch.set_base_offset(self.end);
        (self.end, self.bytes) = (batch.end_offset(), self.bytes + batch.len());
        self.batches.push_back(batch);
    }

    /// From the batch that holds `offset`.
    pub(crate) fn read(&self, offset: i64, committed: bool) -> impl Iterator<Item = &RecordBatch> {
        let first = self.batches.partition_point(|batch| batch.end_offset() <= offset);
        let end = self.end(committed);
        self.batches.range(first..).take_while(move |batch| batch.end_offset() <= end)
    }

    /// The producer id and first offset of each aborted transaction that overlaps `offsets`.
    pub(crate) fn aborted(&self, offsets: Range<i64>) -> impl Iterator<Item = (i64, i64)> {
        let first = self.aborted.partition_point(|(_, span)| span.end <= offsets.start);
        let later = self.aborted.range(first..).map(|(producer, span)| (*producer, span.start));
        later.filter(move |&(_, start)| start < offsets.end)
    }

    pub(crate) fn delete_before(&mut self, offset: i64) {
        self.start = offset.clamp(self.start, self.end);
        while let Some(batch) = self.batches.pop_front_if(|it| it.end_offset() <= self.start) {
            self.bytes -= batch.len();
        }
        while self.aborted.pop_front_if(|(_, span)| span.end <= self.start).is_some() {}
    }

    pub(crate) fn keep_latest(&mut self, bytes: usize) {
        while self.bytes > bytes {
            self.delete_before(self.batches[0].end_offset());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Producer;
    use crate::batch::tests::batch;

    fn end(log: &mut Log, id: i64, committed: bool) {
        log.end_transaction(
            RecordBatch::marker(Producer { id, epoch: 0 }, committed, 5),
            committed,
        );
    }

    fn offsets(log: &Log, from: i64, committed: bool) -> Vec<i64> {
        log.read(from, committed).map(RecordBatch::base_offset).collect()
    }

    #[test]
    fn an_open_transaction_hides_all_after_it_and_an_aborted_one_is_listed() {
        let mut log = Log::default();
        [batch(1, 0), batch(2, 0), batch(1, 1)].into_iter().for_each(|it| _ = log.append(it));
        end(&mut log, 1, true);
        assert_eq!((offsets(&log, 0, true), offsets(&log, 1, false)), (vec![0], vec![1, 2, 3]));
        end(&mut log, 2, false);
        assert_eq!(log.end(true), 5);
        let listed = [0..1, 0..2, 4..5, 5..6].map(|span| log.aborted(span).collect::<Vec<_>>());
        assert_eq!(listed, [vec![], vec![(2, 1)], vec![(2, 1)], vec![]]);
    }

    #[test]
    fn a_retry_gets_its_first_offset_unless_it_has_no_producer_id() {
        let mut log = Log::default();
        let sent = [batch(1, 0), batch(1, 1), batch(1, 0), batch(-1, -1), batch(-1, -1)];
        assert_eq!(sent.map(|it| log.append(it).base_offset()), [0, 1, 0, 2, 3]);
    }

    #[test]
    fn the_oldest_batches_go_first() {
        let mut log = Log::default();
        (0..5).for_each(|sequence| _ = log.append(batch(1, sequence)));
        log.keep_latest(2 * batch(1, 0).len());
        assert_eq!((log.start(), log.end(true), offsets(&log, 3, false)), (3, 3, vec![3, 4]));
    }
}
