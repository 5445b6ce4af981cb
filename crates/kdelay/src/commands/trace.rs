//! `kdelay trace`.

use anyhow::Result;
use clap::Args;
use kdelay_protocol::EventKind;

use super::Exit;
use super::filter::{Time, range, time_ago};
use super::output::{self, Table, or_dash};
use super::remote::RemoteOptions;
use crate::http::wire::{Trace, TracedEvent};

#[derive(Args)]
#[group(required = true, multiple = false)]
struct TraceKey {
    /// The message's id
    #[arg(value_name = "ID")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long)]
    id: Option<String>,
    /// The delayed-source of a message without an id; the service needs --events all
    #[arg(long)]
    source: Option<String>,
}

#[derive(Args)]
pub(crate) struct ShowTrace {
    #[command(flatten)]
    subject: TraceKey,
    /// Only events for this topic
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    /// Say whether this consumer group has read past each delivery
    #[arg(long, short)]
    group: Option<String>,
    /// Only events at or after this instant, or this long ago
    #[arg(long, value_name = "TIME", value_parser = time_ago, allow_hyphen_values = true)]
    from: Option<Time>,
    /// Only events before this instant, or this long ago
    #[arg(long, value_name = "TIME", value_parser = time_ago, allow_hyphen_values = true)]
    until: Option<Time>,
    /// In a large topic, go on past the start of the id's latest message
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl ShowTrace {
    pub(crate) fn run(self) -> Result<Exit> {
        let remote = self.remote.open()?;
        let TraceKey { name, id, source } = self.subject;
        let id = name.or(id);
        let has_range = self.from.or(self.until).is_some();
        let (from, until) =
            if has_range { range(self.from, self.until, "", remote.now()?)? } else { (None, None) };
        let may_stop = id.is_some() && !self.all && !has_range;
        let progress = output::progress("searching the events, step", None);
        let (mut pages, mut after) = (Vec::new(), None);
        loop {
            let query = [
                ("id", id.clone()),
                ("source", source.clone()),
                ("target", self.target.clone()),
                ("group", self.group.clone()),
                ("from", from.map(|it| it.to_string())),
                ("until", until.map(|it| it.to_string())),
                ("after", after),
            ];
            let page: Trace = remote.get("trace", &query)?;
            let has_beginning = page.events.iter().any(|it| it.event.event == EventKind::Scheduled);
            pages.push(page.events);
            after = page.next;
            if after.is_none() || (may_stop && has_beginning) {
                break;
            }
            progress.inc(1);
        }
        drop(progress);
        if after.is_some() {
            output::note(
                "earlier messages with this id were not searched for; add --all, or --from",
            );
        }

        let mut events: Vec<_> = pages.into_iter().rev().flatten().collect();
        events.sort_by_key(|traced| traced.event.at);
        if events.is_empty() {
            output::note(
                "no events: check the id, the times, the service's --events and the events topic's retention",
            );
            return Ok(Exit::NotFound);
        }
        if self.remote.format.json {
            output::json_lines(&events)?;
        } else {
            let rows = events.iter().map(|traced| row(traced, self.group.as_deref()));
            Table::new(["AT", "EVENT", "TARGET", "DUE", "SOURCE", ""]).print(rows)?;
        }
        Ok(Exit::Done)
    }
}

fn row(TracedEvent { event, read }: &TracedEvent, group: Option<&str>) -> [String; 6] {
    let mut details = Vec::new();
    if let (EventKind::Delivered, Some(due)) = (event.event, event.due) {
        details.push(format!("{} late", output::span(event.at.since(due))));
    }
    match event.event {
        EventKind::Dropped => details.push("its id was pending or remembered".to_owned()),
        EventKind::Paused => details.push("held until it is resumed".to_owned()),
        _ => {}
    }
    details.extend(event.detail.clone());
    details.extend(event.by.as_ref().map(|by| format!("by {by}")));
    details.extend(event.redirected_to.as_ref().map(|to| format!("redirected to {to}")));
    if let (Some(partition), Some(offset)) = (event.partition, event.offset) {
        details.push(format!("partition {partition}, offset {offset}"));
    }
    if let (Some(group), Some(read)) = (group, read) {
        details.push(format!("{group} has {}", if *read { "read past it" } else { "not read it" }));
    }
    [
        event.at.to_rfc3339(),
        event.event.as_str().to_owned(),
        or_dash(event.target.as_ref()),
        or_dash(event.due.map(|due| due.to_rfc3339())),
        or_dash(Some(&event.source).filter(|source| !source.is_empty())),
        details.join("; "),
    ]
}
