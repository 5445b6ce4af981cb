//! Merges runs into one, a step at a time, which keeps them few and drops what has been removed.

use std::sync::Arc;

use super::cursor::Cursor;
use super::row::Order;
use super::run::{Run, RunFiles};
use super::writer::RunWriter;
use crate::error::CacheError;

/// This many runs of about one size are merged. More would rewrite a row less often, and make each
/// lookup probe more runs.
const FAN_IN: u64 = 6;
/// Runs of fewer blocks than this count as one size.
const SMALL_BLOCKS: u64 = 8;
const BLOCKS_PER_STEP: u32 = 32;

/// Which of these runs to merge next, if any. They are `all` unless some are being merged.
/// The result must fit in `room` bytes.
pub(super) fn choose(mut runs: Vec<Arc<Run>>, all: bool, room: u64) -> Option<Vec<Arc<Run>>> {
    let fit = |runs: &[Arc<Run>]| runs.iter().map(|it| it.meta.file_bytes()).sum::<u64>() <= room;
    let sum = |of: fn(&Run) -> u64| runs.iter().map(|run| of(run)).sum::<u64>();
    // Each removal stands for two rows of no use, so they are now half of all.
    if all
        && runs.len() > 1
        && 4 * sum(|it| it.meta.removals) > sum(|it| it.meta.rows)
        && fit(&runs)
    {
        return Some(runs);
    }
    let size = |run: &Arc<Run>| {
        (run.meta.rows / (SMALL_BLOCKS * u64::from(run.meta.block_rows))).max(1).ilog(FAN_IN)
    };
    runs.sort_by_key(size);
    let mut sizes = runs.chunk_by(|one, next| size(one) == size(next));
    sizes.find(|same| same.len() >= FAN_IN as usize && fit(same)).map(<[_]>::to_vec)
}

pub(super) enum Step {
    Unfinished,
    Finished,
    /// The disk has refused a write.
    Refused,
}

pub(super) struct Merge {
    pub inputs: Vec<Arc<Run>>,
    pub output: RunWriter,
    cursor: Cursor,
}

impl Merge {
    pub(super) fn new(
        inputs: Vec<Arc<Run>>,
        (id, block_rows): (u64, u32),
        files: &RunFiles,
    ) -> Result<Self, CacheError> {
        let has_names = inputs.iter().any(|run| run.meta.named_rows > 0);
        let cursor = Cursor::new(&inputs, (files, Order::Due), 0..=u128::MAX)?;
        Ok(Self { inputs, output: RunWriter::new(id, block_rows, has_names), cursor })
    }

    pub(super) fn rows(&self) -> u64 {
        self.inputs.iter().map(|run| run.meta.rows).sum()
    }

    pub(super) fn step(&mut self, files: &RunFiles) -> Result<Step, CacheError> {
        let mut step = Step::Unfinished;
        for _ in 0..BLOCKS_PER_STEP * self.output.meta().block_rows {
            let order = self.cursor.order;
            match self.cursor.next(files)? {
                Some((_, row)) if row.weight() == 0 => {}
                Some((key, row)) => self.output.push(order, key, &row),
                None => {
                    self.output.end(order);
                    let Some(&next) = Order::ALL.get(order as usize + 1) else {
                        step = Step::Finished;
                        break;
                    };
                    self.cursor = Cursor::new(&self.inputs, (files, next), 0..=u128::MAX)?;
                }
            }
        }
        let file = self.output.meta().file();
        let written = self.output.drain(|at, bytes| files.disk.write(&file, at, bytes));
        Ok(if written.is_ok() { step } else { Step::Refused })
    }
}
