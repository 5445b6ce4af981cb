//! Reads several runs as one, in one order.
//!
//! Invariant: a row and its twins in other runs come out as one row, with the sum of their weights.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::row::{Order, Row};
use super::run::{Run, RunFiles};
use crate::error::CacheError;

/// Each read takes twice as many blocks as the one before, since most scans are short.
const MOST_BLOCKS_AHEAD: usize = 32;

struct Source {
    run: Arc<Run>,
    unread: Range<usize>,
    blocks_ahead: usize,
    rows: Vec<u8>,
    /// Where its next row begins.
    at: usize,
}

impl Source {
    #[inline]
    fn head(&self) -> &[u8] {
        &self.rows[self.at..self.at + self.run.meta.row_bytes()]
    }

    /// The key of its next row, which it reads if need be.
    #[inline]
    fn peek(&mut self, of: (&RunFiles, Order), from: u128) -> Result<Option<u128>, CacheError> {
        while self.at == self.rows.len() {
            if self.unread.is_empty() {
                return Ok(None);
            }
            let blocks =
                self.unread.start..self.unread.end.min(self.unread.start + self.blocks_ahead);
            (self.at, self.unread.start) = (0, blocks.end);
            self.blocks_ahead = MOST_BLOCKS_AHEAD.min(2 * self.blocks_ahead);
            self.rows.clear();
            self.run.read_blocks(of, blocks, from, &mut self.rows)?;
        }
        Ok(Some(of.1.key(self.head())))
    }
}

pub(super) struct Cursor {
    pub order: Order,
    keys: RangeInclusive<u128>,
    /// Those with rows left, and the key of each one's next. They are too few for a heap to pay.
    sources: Vec<Source>,
    heads: Vec<u128>,
}

impl Cursor {
    pub(super) fn new(
        runs: &[Arc<Run>],
        (files, order): (&RunFiles, Order),
        keys: RangeInclusive<u128>,
    ) -> Result<Self, CacheError> {
        runs.iter()
            .for_each(|it| it.prefetch((files, order), it.blocks_with(order, &keys).take(1)));
        let mut cursor = Self { order, keys, sources: Vec::new(), heads: Vec::new() };
        for run in runs {
            let (run, unread) = (Arc::clone(run), run.blocks_with(order, &cursor.keys));
            cursor.sources.push(Source { run, unread, blocks_ahead: 1, rows: Vec::new(), at: 0 });
            cursor.heads.push(0);
            cursor.refill(cursor.sources.len() - 1, files)?;
        }
        Ok(cursor)
    }

    #[inline]
    fn refill(&mut self, nth: usize, files: &RunFiles) -> Result<(), CacheError> {
        match self.sources[nth].peek((files, self.order), *self.keys.start())? {
            Some(key) if key <= *self.keys.end() => self.heads[nth] = key,
            _ => drop((self.sources.swap_remove(nth), self.heads.swap_remove(nth))),
        }
        Ok(())
    }

    fn row(&self, nth: usize) -> Row {
        Row::from_stored(self.sources[nth].head())
    }

    /// The source whose row comes first, and whether another has a row with that key.
    #[inline]
    fn first(&self) -> Option<(usize, bool)> {
        let (mut first, mut least, mut is_tied) = (0, *self.heads.first()?, false);
        for (nth, &key) in self.heads.iter().enumerate().skip(1) {
            is_tied = key == least || (is_tied && key > least);
            (first, least) = if key < least { (nth, key) } else { (first, least) };
        }
        if is_tied {
            let tied = (first..self.heads.len()).filter(|&nth| self.heads[nth] == least);
            first = tied.min_by(|&a, &b| self.row(a).identity().cmp(self.row(b).identity()))?;
        }
        Some((first, is_tied))
    }

    #[inline]
    fn take(&mut self, nth: usize, files: &RunFiles) -> Result<Row, CacheError> {
        let (row, source) = (self.row(nth), &mut self.sources[nth]);
        source.at += source.run.meta.row_bytes();
        self.refill(nth, files).map(|()| row)
    }

    /// The next row and its key. Its weight may be 0, so that a call does a bounded amount of work.
    #[inline]
    pub(super) fn next(&mut self, files: &RunFiles) -> Result<Option<(u128, Row)>, CacheError> {
        let Some((nth, is_tied)) = self.first() else { return Ok(None) };
        let (key, mut row) = (self.heads[nth], self.take(nth, files)?);
        while is_tied
            && let Some((nth, _)) = self.first()
            && self.heads[nth] == key
            && self.row(nth).identity() == row.identity()
        {
            row.add_weight(&self.take(nth, files)?);
        }
        Ok(Some((key, row)))
    }
}
