//! The removals that are in no run yet.

use std::collections::HashSet;

use super::entry::ColdEntry;
use super::row::Row;

#[derive(Default)]
pub(super) struct Removals {
    rows: Vec<Row>,
    locations: HashSet<u64>,
}

impl Removals {
    pub(super) fn push(&mut self, entry: &ColdEntry) {
        let row = Row::new(entry, -1);
        self.locations.insert(row.location());
        self.rows.push(row);
    }

    pub(super) fn contains(&self, row: &Row) -> bool {
        !self.rows.is_empty() && self.locations.contains(&row.location())
    }

    pub(super) fn rows(&self) -> &[Row] {
        &self.rows
    }
}
