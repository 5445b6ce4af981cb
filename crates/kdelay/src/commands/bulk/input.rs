//! The file that `send` reads, and which format it has.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

use anyhow::{Context, Result};

use super::{json_lines, table};
use crate::message::NewMessage;

pub(super) const MAX_MESSAGE_BYTES: u64 = 16 << 20;
pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

/// Gets each message, or what is wrong with it, with its number in the file.
pub(super) type Visit<'a> = &'a mut dyn FnMut(u64, Result<NewMessage, String>) -> Result<()>;

pub(super) struct Input {
    /// A copy: a pipe can be read only once, and a file may change.
    copy: File,
    is_table: bool,
}

impl Input {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        let copied = match path.to_str() {
            Some("-") => io::copy(&mut io::stdin(), &mut copy),
            _ => File::open(path).and_then(|mut file| io::copy(&mut file, &mut copy)),
        };
        copied.with_context(|| format!("cannot read --file {}", path.display()))?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_table = match extension.to_str() {
            Some("csv" | "tsv") => true,
            Some("jsonl" | "ndjson" | "json") => false,
            _ => begins_with_heading(&copy)?,
        };
        Ok(Self { copy, is_table })
    }

    /// What its messages are numbered by.
    pub(super) fn unit(&self) -> &'static str {
        if self.is_table { "row" } else { "line" }
    }

    pub(super) fn each(&self, visit: Visit<'_>) -> Result<()> {
        let mut input = BufReader::new(&self.copy);
        input.rewind()?;
        if self.is_table { table::each(input, visit) } else { json_lines::each(input, visit) }
    }
}

fn begins_with_heading(file: &File) -> io::Result<bool> {
    let mut input = BufReader::new(file);
    input.rewind()?;
    let head = String::from_utf8_lossy(input.fill_buf()?);
    let head = head.trim_start_matches(BYTE_ORDER_MARK).trim_start();
    Ok(head.starts_with(|first: char| first.is_ascii_alphabetic() || "\",;".contains(first)))
}
