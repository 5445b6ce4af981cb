//! `kdelay ls`.

use anyhow::Result;
use clap::Args;
use kdelay_protocol::UnixMillis;

use super::Exit;
use super::args::ListLimit;
use super::filter::FilterOptions;
use super::output::{self, Table, or_dash};
use super::remote::{Remote, RemoteOptions};
use crate::http::wire::{MessagePage, PendingMessage};
use crate::message::MessageFilter;

const PAGE: usize = 5000;

#[derive(Args)]
pub(crate) struct Ls {
    #[command(flatten)]
    limit: ListLimit,
    #[command(flatten)]
    remote: RemoteOptions,
    #[command(flatten)]
    filter: FilterOptions,
}

/// A message without its payload.
#[derive(serde::Serialize)]
struct Line<'a> {
    id: &'a Option<String>,
    target: &'a str,
    due: UnixMillis,
    source: &'a str,
    series: &'a Option<String>,
    value_bytes: usize,
    tags: &'a [String],
    paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_times: &'a Option<Vec<UnixMillis>>,
}

/// What a listing came to.
pub(super) struct Listed {
    pub(super) count: usize,
    pub(super) has_more: bool,
    pub(super) exit: Exit,
}

/// Gives `each` the first `limit` messages, page by page. A page may be short, or empty.
pub(super) fn list(
    remote: &Remote,
    filter: &MessageFilter,
    (limit, preview_bytes): (usize, usize),
    mut each: impl FnMut(Vec<PendingMessage>) -> Result<()>,
) -> Result<Listed> {
    let progress = output::progress("listed", None);
    let (mut count, mut after, mut exit) = (0, None, Exit::Done);
    loop {
        let mut query = filter.to_query();
        query.extend([
            ("after", after),
            ("limit", Some(PAGE.min(limit - count).to_string())),
            ("preview_bytes", Some(preview_bytes.to_string())),
        ]);
        let page: MessagePage = remote.get("messages", &query)?;
        count += page.messages.len();
        progress.suspend(|| each(page.messages))?;
        if exit == Exit::Done {
            exit = progress.suspend(|| output::covered(&page.coverage));
        }
        after = page.next.map(|next| next.to_string());
        if after.is_none() || count >= limit {
            return Ok(Listed { count, has_more: after.is_some(), exit });
        }
        progress.set_position(count as u64);
    }
}

impl Ls {
    pub(crate) fn run(self) -> Result<Exit> {
        let remote = self.remote.open()?;
        let now = remote.now()?;
        let mut table = Table::new(["DUE", "", "TARGET", "ID", "SOURCE", "REPEATS", ""]);
        let listed = list(&remote, &self.filter.at(now)?, (self.limit.get(), 0), |page| {
            Ok(match self.remote.format.json {
                true => output::json_lines(page.iter().map(json_line)),
                false => table.print(page.iter().map(|it| row(it, now))),
            }?)
        })?;
        if listed.has_more {
            output::note(&format!("these are the first {}; --all lists every one", listed.count));
        } else if listed.count == 0 && listed.exit == Exit::Done {
            output::note("no such message is pending");
        }
        Ok(listed.exit)
    }
}

fn json_line(message: &PendingMessage) -> Line<'_> {
    let PendingMessage { id, target, source, series, tags, next_times, .. } = message;
    let (due, paused, value_bytes) = (message.due, message.paused, message.payload.value_bytes);
    Line { id, target, due, source, series, value_bytes, tags, paused, next_times }
}

fn row(message: &PendingMessage, now: UnixMillis) -> [String; 7] {
    let tags = &message.tags;
    [
        message.due.to_rfc3339(),
        if message.paused { "paused".to_owned() } else { output::relative(message.due, now) },
        message.target.clone(),
        or_dash(message.id.as_ref()),
        message.source.clone(),
        or_dash(message.series.as_ref()),
        if tags.is_empty() { String::new() } else { format!("tags: {}", tags.join(", ")) },
    ]
}
