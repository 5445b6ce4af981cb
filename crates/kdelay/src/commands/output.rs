//! What a command gives back: text for people, JSON for programs, and an exit code.
//!
//! Invariant: no control character from a key, an id, a payload or a server reaches the terminal.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use kdelay_protocol::UnixMillis;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::http::wire::{Coverage, Preview};

/// The exit code of a command that ran to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    Partial = 4,
}

#[derive(Args)]
pub(crate) struct Format {
    /// Print JSON Lines
    #[arg(long)]
    pub(super) json: bool,
}

impl Format {
    /// Prints one result: `value` as JSON, or else `text`.
    pub(super) fn print(&self, value: impl Serialize, text: &str) -> io::Result<()> {
        if self.json { json_lines([value]) } else { line(text) }
    }
}

/// Controls, and the marks that reorder text or break a line.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

pub(crate) fn plain_lines(text: &str) -> String {
    text.lines().map(plain).collect::<Vec<_>>().join("\n")
}

/// Unlike `println!`, this reports a closed pipe instead of panicking.
pub(super) fn line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain(text))
}

pub(super) fn note(text: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{}", plain_lines(text));
}

pub(super) fn json_lines<T: Serialize>(values: impl IntoIterator<Item = T>) -> io::Result<()> {
    let mut lines = String::new();
    for value in values {
        // serde_json leaves DEL, the C1 controls and the reordering marks as they are.
        for c in serde_json::to_string(&value)?.chars() {
            if is_unsafe(c) {
                let _ = write!(lines, "\\u{:04x}", c as u32);
            } else {
                lines.push(c);
            }
        }
        lines.push('\n');
    }
    io::stdout().write_all(lines.as_bytes())
}

/// A table that is printed a page at a time. Columns only ever widen.
pub(super) struct Table<const N: usize> {
    heading: Option<[&'static str; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub(super) fn new(heading: [&'static str; N]) -> Self {
        Self { heading: Some(heading), widths: [0; N] }
    }

    pub(super) fn print(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
        let mut rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| plain(&cell))).collect();
        if let Some(heading) = self.heading.take_if(|_| !rows.is_empty()) {
            rows.insert(0, heading.map(str::to_owned));
        }
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        let mut lines = String::new();
        for row in &rows {
            for (cell, width) in row.iter().zip(self.widths) {
                lines.push_str(cell);
                lines.extend(std::iter::repeat_n(' ', width - cell.width() + 2));
            }
            lines.truncate(lines.trim_end_matches(' ').len());
            lines.push('\n');
        }
        io::stdout().write_all(lines.as_bytes())
    }
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// The two largest units, such as `1h30m`.
pub(super) fn span(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        s @ ..60 => format!("{s}.{}s", span.subsec_millis() / 100),
        s @ ..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86_400, s / 3600 % 24),
    }
}

pub(super) fn relative(instant: UnixMillis, now: UnixMillis) -> String {
    match instant >= now {
        true => format!("in {}", span(instant.since(now))),
        false => format!("{} ago", span(now.since(instant))),
    }
}

pub(super) fn instant(instant: UnixMillis, now: UnixMillis) -> String {
    format!("{} ({})", instant.to_rfc3339(), relative(instant, now))
}

pub(super) fn key(payload: &Preview) -> String {
    shown(&payload.key, &payload.key_base64) + if payload.key_truncated { "..." } else { "" }
}

pub(super) fn value(payload: &Preview, preview_bytes: usize) -> String {
    let text = shown(&payload.value, &payload.value_base64);
    if payload.value_bytes <= preview_bytes {
        return text;
    }
    format!("{text}... ({} bytes)", payload.value_bytes)
}

fn shown(text: &Option<String>, base64: &Option<String>) -> String {
    match (text, base64) {
        (Some(text), _) => text.clone(),
        (None, Some(base64)) => format!("(base64) {base64}"),
        (None, None) => "(null)".to_owned(),
    }
}

/// Warns if a part of the cluster is missing from an answer.
pub(super) fn covered(coverage: &Coverage) -> Exit {
    if coverage.complete {
        return Exit::Done;
    }
    let missing = &coverage.missing_partitions;
    note(&format!(
        "warning: this is incomplete: nobody answered for partitions {missing:?}\n \
         help: `kdelay stats` says why; after a takeover, ask again"
    ));
    Exit::Partial
}

/// A bar on standard error, drawn only on a terminal.
pub(super) fn progress(what: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left",
        None => "{spinner} {msg} {human_pos}",
    };
    styled(total.map_or_else(ProgressBar::no_length, ProgressBar::new), template).with_message(what)
}

/// A bar from 0 to 100.
pub(super) fn percent() -> ProgressBar {
    styled(ProgressBar::new(100), "{msg} {wide_bar} {percent}%, {eta} left")
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    bar.with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

/// A counter for a listing, unless the listing itself shows on the terminal.
pub(super) fn listing_progress() -> ProgressBar {
    if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress("listed", None) }
}
