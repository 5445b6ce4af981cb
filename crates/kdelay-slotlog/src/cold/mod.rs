//! The cold index: finds the messages of a shard's cold slots by due time, by target and by name.
//!
//! It is a log-structured merge tree of sorted *runs*. A removal is a copy of the row that it
//! removes, with the weight -1, and never blind. So runs may be merged in any order, and the
//! messages in a range of keys are counted by adding up weights at its two ends.
//!
//! Invariant: a row's weights over all runs and waiting removals add up to 1 if it is pending, and
//! to 0 otherwise.

mod cursor;
mod entry;
mod filter;
mod merge;
mod removals;
mod row;
mod run;
mod search;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

pub use self::entry::{ColdAnswer, ColdEntry, ColdRead, DueKey, EntryFilter, Scan, Scanned};
use self::merge::{Merge, Step};
use self::removals::Removals;
use self::row::Row;
pub(crate) use self::run::RunMeta;
use self::run::{Run, RunFiles};
use self::search::Search;
use self::writer::RunWriter;
use crate::disk::Disk;
use crate::error::CacheError;

/// Removals become a run once they would fill this many blocks.
const REMOVAL_BLOCKS: usize = 256;
/// With more runs than this, merging cannot wait for an idle moment.
const MOST_RUNS: usize = 40;

pub(crate) struct ColdIndex {
    files: RunFiles,
    block_rows: u32,
    runs: Vec<Arc<Run>>,
    removals: Removals,
    pending: i64,
    merges: Vec<Merge>,
    /// A merge has failed, so none begins before the next checkpoint.
    is_refused: bool,
    next_id: u64,
    /// The runs that the latest checkpoint names, and the files of those that have gone since.
    saved: BTreeSet<u64>,
    pub obsolete: Vec<String>,
}

impl ColdIndex {
    pub(crate) fn new(disk: Arc<dyn Disk>, block_rows: u32) -> Self {
        let files = RunFiles { disk, unwritten: BTreeMap::new() };
        let (runs, removals, pending, merges, is_refused, next_id, saved, obsolete) =
            Default::default();
        Self {
            files,
            block_rows,
            runs,
            removals,
            pending,
            merges,
            is_refused,
            next_id,
            saved,
            obsolete,
        }
    }

    /// Takes in a run that the checkpoint names.
    pub(crate) fn open(&mut self, meta: RunMeta) -> Result<(), CacheError> {
        self.runs.push(Run::open(meta, &self.files)?.into());
        self.saved.insert(meta.id);
        (self.pending, self.next_id) = (self.pending + meta.weight, self.next_id.max(meta.id + 1));
        Ok(())
    }

    pub(crate) fn search(&self) -> Search<'_> {
        Search { runs: &self.runs, files: &self.files, removals: &self.removals }
    }

    pub(crate) fn insert(&mut self, entries: &[ColdEntry]) {
        self.pending += entries.len() as i64;
        self.add_run(&Vec::from_iter(entries.iter().map(|entry| Row::new(entry, 1))));
    }

    pub(crate) fn remove(&mut self, entry: &ColdEntry) {
        self.removals.push(entry);
        self.pending -= 1;
        if self.pending == 0 {
            self.removals = Removals::default();
            self.abandon_merges();
            self.retire(&self.runs.clone());
        } else if self.removals.rows().len() >= REMOVAL_BLOCKS * self.block_rows as usize {
            self.end_removals();
        }
    }

    /// Puts the waiting removals into a run.
    pub(crate) fn end_removals(&mut self) {
        let removals = std::mem::take(&mut self.removals);
        self.add_run(removals.rows());
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    fn add_run(&mut self, rows: &[Row]) {
        if !rows.is_empty() {
            let (run, bytes) = RunWriter::sort(self.new_id(), self.block_rows, rows);
            self.files.unwritten.insert(run.meta.id, bytes);
            self.runs.push(run.into());
        }
    }

    fn retire(&mut self, runs: &[Arc<Run>]) {
        self.runs.retain(|run| runs.iter().all(|it| it.meta.id != run.meta.id));
        for run in runs {
            self.files.unwritten.remove(&run.meta.id);
            if self.saved.remove(&run.meta.id) {
                self.obsolete.push(run.meta.file());
            } else {
                let _ = self.files.disk.remove(&run.meta.file());
            }
        }
    }

    pub(crate) fn has_unwritten(&self) -> bool {
        !self.files.unwritten.is_empty()
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        for run in &self.runs {
            if let Some(bytes) = self.files.unwritten.get(&run.meta.id) {
                self.files.disk.write(&run.meta.file(), 0, bytes)?;
                self.files.unwritten.remove(&run.meta.id);
            }
        }
        Ok(())
    }

    /// Only when all is flushed. Adds the files that have yet to be synced to `unsynced`.
    pub(crate) fn checkpoint(&mut self, unsynced: &mut Vec<String>) -> Vec<RunMeta> {
        self.is_refused = false;
        let runs = Vec::from_iter(self.runs.iter().map(|run| run.meta));
        unsynced.extend(runs.iter().filter(|it| self.saved.insert(it.id)).map(RunMeta::file));
        runs
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.runs.len() > MOST_RUNS
    }

    /// Also gives back their room on the disk.
    pub(crate) fn abandon_merges(&mut self) {
        for merge in self.merges.drain(..) {
            let _ = self.files.disk.remove(&merge.output.meta().file());
        }
    }

    /// Takes the smallest merge one step further. False if there is none to make.
    pub(crate) fn merge(&mut self, spare_bytes: u64) -> Result<bool, CacheError> {
        let merging = || self.merges.iter().flat_map(|merge| &merge.inputs);
        let idle = self.runs.iter().filter(|run| merging().all(|it| it.meta.id != run.meta.id));
        let room = if self.is_crowded() { u64::MAX } else { spare_bytes };
        let chosen = merge::choose(idle.cloned().collect(), self.merges.is_empty(), room);
        if let Some(inputs) = chosen.filter(|_| !self.is_refused) {
            let output = (self.new_id(), self.block_rows);
            self.merges.push(Merge::new(inputs, output, &self.files)?);
            self.merges.sort_by_key(|merge| std::cmp::Reverse(merge.rows()));
        }
        let Some(smallest) = self.merges.last_mut() else { return Ok(false) };
        match smallest.step(&self.files) {
            Ok(Step::Unfinished) => {}
            failed @ (Ok(Step::Refused) | Err(_)) => {
                self.is_refused = true;
                self.abandon_merges();
                failed?;
            }
            Ok(Step::Finished) => {
                let Merge { inputs, output, .. } = self.merges.pop().expect("it was the last");
                let output = Arc::new(output.finish());
                self.runs.push(Arc::clone(&output));
                self.retire(&inputs);
                if output.meta.rows == 0 {
                    self.retire(&[output]);
                }
            }
        }
        Ok(true)
    }
}
