//! `kdelay ls` and `kdelay get`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use kdelay_protocol::{UnixMillis, checked_topic, parse_duration, parse_instant, tidy};

use super::Exit;
use super::args::{Id, ListLimit};
use super::output::{self, Table, or_dash};
use super::remote::RemoteOptions;
use crate::http::wire::{Lookup, MessagePage, PendingMessage};

const PAGE: usize = 5000;

#[derive(Args)]
pub(crate) struct Ls {
    /// Only messages for this topic
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    /// Only those due at or after this instant, or this long from now
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Time>,
    /// Only those due before this instant, or this long from now
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    #[command(flatten)]
    limit: ListLimit,
    #[command(flatten)]
    remote: RemoteOptions,
}

/// The fields of a message that need no read from disk.
#[derive(serde::Serialize)]
struct Line<'a> {
    id: &'a Option<String>,
    target: &'a str,
    due: UnixMillis,
    source: &'a str,
    series: &'a Option<String>,
    value_bytes: usize,
}

impl Ls {
    pub(crate) fn run(self) -> Result<Exit> {
        self.target.as_deref().map(tidy).map(checked_topic).transpose().context("--target")?;
        let remote = self.remote.open()?;
        let now = remote.now()?;
        let [from, until] = [self.from, self.until].map(|time| time.map(|it| it.instant(now)));
        let is_empty = from.zip(until).is_some_and(|(from, until)| from >= until);
        ensure!(!is_empty, "--from must be earlier than --until");
        let mut table = Table::new(["DUE", "", "TARGET", "ID", "SOURCE", "REPEATS"]);
        let progress = output::listing_progress();
        let limit = self.limit.get();
        let (mut listed, mut after, mut exit) = (0, None, Exit::Done);
        loop {
            let query = [
                ("target", self.target.clone()),
                ("from", from.map(|from| from.to_string())),
                ("until", until.map(|until| until.to_string())),
                ("after", after),
                ("limit", Some(PAGE.min(limit - listed).to_string())),
                ("preview_bytes", Some("0".to_owned())),
            ];
            let page: MessagePage = remote.get("messages", &query)?;
            if self.remote.format.json {
                output::json_lines(page.messages.iter().map(json_line))?;
            } else {
                table.print(page.messages.iter().map(|it| row(it, now)))?;
            }
            if exit == Exit::Done {
                exit = progress.suspend(|| output::covered(&page.coverage));
            }
            listed += page.messages.len();
            progress.set_position(listed as u64);
            after = page.next.map(|next| next.to_string());
            if after.is_none() || listed >= limit {
                break;
            }
        }
        drop(progress);
        if after.is_some() {
            output::note(&format!("these are the first {listed}; --all lists every one"));
        } else if listed == 0 && exit == Exit::Done {
            output::note("no such message is pending");
        }
        Ok(exit)
    }
}

fn json_line(message: &PendingMessage) -> Line<'_> {
    let PendingMessage { id, target, due, source, series, payload, .. } = message;
    Line { id, target, due: *due, source, series, value_bytes: payload.value_bytes }
}

fn row(message: &PendingMessage, now: UnixMillis) -> [String; 6] {
    [
        message.due.to_rfc3339(),
        output::relative(message.due, now),
        message.target.clone(),
        or_dash(message.id.as_ref()),
        message.source.clone(),
        or_dash(message.series.as_ref()),
    ]
}

#[derive(Clone, Copy)]
enum Time {
    At(UnixMillis),
    FromNow(Duration),
}

impl Time {
    fn instant(self, now: UnixMillis) -> UnixMillis {
        match self {
            Self::At(instant) => instant,
            Self::FromNow(span) => now.saturating_add(span),
        }
    }
}

fn time(text: &str) -> Result<Time> {
    if text.trim().eq_ignore_ascii_case("now") {
        return Ok(Time::FromNow(Duration::ZERO));
    }
    parse_instant(text, None).map(Time::At).or_else(|not_an_instant| {
        let span = parse_duration(text).map(Time::FromNow);
        span.map_err(|_| anyhow!("{not_an_instant}, or a duration from now such as 12h"))
    })
}

#[derive(Args)]
pub(crate) struct Get {
    #[command(flatten)]
    id: Id,
    /// Only the message for this topic
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    /// How much of the key and the value to show, up to 1048576
    #[arg(long, value_name = "N", default_value_t = 4096)]
    preview_bytes: usize,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl Get {
    pub(crate) fn run(self) -> Result<Exit> {
        let id = self.id.get();
        let preview = ("preview_bytes", Some(self.preview_bytes.to_string()));
        let query = [("id", Some(id.clone())), ("target", self.target), preview];
        let remote = self.remote.open()?;
        let Lookup { messages, coverage } = remote.get("lookup", &query)?;
        if self.remote.format.json {
            output::json_lines(&messages)?;
        } else {
            let now = remote.now()?;
            for (index, message) in messages.iter().enumerate() {
                if index > 0 {
                    output::line("")?;
                }
                describe(message, self.preview_bytes, now)?;
            }
        }
        let exit = output::covered(&coverage);
        if messages.is_empty() && exit == Exit::Done {
            output::note(&format!("{id:?} is not pending; `kdelay trace` shows what became of it"));
            return Ok(Exit::NotFound);
        }
        Ok(exit)
    }
}

fn describe(
    message: &PendingMessage,
    preview_bytes: usize,
    now: UnixMillis,
) -> std::io::Result<()> {
    let fields = [
        ("id", or_dash(message.id.as_ref())),
        ("target", message.target.clone()),
        ("due", format!("{} ({})", message.due.to_rfc3339(), output::relative(message.due, now))),
        ("repeats", or_dash(message.series.as_ref())),
        ("source", message.source.clone()),
        ("key", output::key(&message.payload)),
        ("value", output::value(&message.payload, preview_bytes)),
    ];
    fields.iter().try_for_each(|(name, value)| output::line(&format!("{name:<9}{value}")))
}
