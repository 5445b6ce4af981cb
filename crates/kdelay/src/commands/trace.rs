//! `kdelay trace`.

use anyhow::Result;
use clap::Args;
use kdelay_protocol::EventKind;

use super::Exit;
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
    #[command(flatten)]
    remote: RemoteOptions,
}

impl ShowTrace {
    pub(crate) fn run(self) -> Result<Exit> {
        let remote = self.remote.open()?;
        let TraceKey { name, id, source } = self.subject;
        let id = name.or(id);
        let progress = output::progress("searching the events, step", None);
        let (mut pages, mut after) = (Vec::new(), None);
        loop {
            let query = [
                ("id", id.clone()),
                ("source", source.clone()),
                ("target", self.target.clone()),
                ("group", self.group.clone()),
                ("after", after),
            ];
            let page: Trace = remote.get("trace", &query)?;
            pages.push(page.events);
            after = page.next;
            if after.is_none() {
                break;
            }
            progress.inc(1);
        }
        drop(progress);

        let mut events: Vec<_> = pages.into_iter().rev().flatten().collect();
        events.sort_by_key(|traced| traced.event.at);
        if events.is_empty() {
            output::note(
                "no events: check the id, the service's --events and the events topic's retention",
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
        event.source.clone(),
        details.join("; "),
    ]
}
