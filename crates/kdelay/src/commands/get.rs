//! `kdelay get`.

use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};
use kdelay_protocol::{UnixMillis, format_duration};

use super::output::{self, or_dash};
use super::remote::{Remote, RemoteOptions};
use super::{Exit, ls};
use crate::http::wire::{Lookup, MessageOptions, PendingMessage};
use crate::message::MessageFilter;

#[derive(Args)]
#[command(group = ArgGroup::new("message").required(true).args(["name", "id", "source"]))]
pub(crate) struct Get {
    /// The message's id
    #[arg(value_name = "ID")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long)]
    id: Option<String>,
    /// Its delayed-source instead. This searches the source's partition
    #[arg(long)]
    source: Option<String>,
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
        let remote = self.remote.open()?;
        let (messages, exit) = self.find(&remote)?;
        if self.remote.format.json {
            output::json_lines(&messages)?;
        } else {
            let now = remote.now()?;
            for (index, message) in messages.iter().enumerate() {
                if index > 0 {
                    output::line("")?;
                }
                for (name, value) in fields(message, self.preview_bytes, now) {
                    output::line(&format!("{name:<9}{value}"))?;
                }
            }
        }
        if messages.is_empty() && exit == Exit::Done {
            let name = self.name.or(self.id).or(self.source).unwrap_or_default();
            output::note(&format!(
                "{name:?} is not pending; `kdelay trace` shows what became of it"
            ));
            return Ok(Exit::NotFound);
        }
        Ok(exit)
    }

    fn find(&self, remote: &Remote) -> Result<(Vec<PendingMessage>, Exit)> {
        let (source, target) = (self.source.clone(), self.target.clone());
        if source.is_some() {
            let (filter, mut found) =
                (MessageFilter { source, target, ..Default::default() }, Vec::new());
            let listed = ls::list(remote, &filter, (1, self.preview_bytes), |page| {
                found.extend(page);
                Ok(())
            })?;
            return Ok((found, listed.exit));
        }
        let id = ("id", self.name.clone().or(self.id.clone()));
        let preview = ("preview_bytes", Some(self.preview_bytes.to_string()));
        let Lookup { messages, coverage } =
            remote.get("lookup", &[id, ("target", target), preview])?;
        Ok((messages, output::covered(&coverage)))
    }
}

fn fields(
    message: &PendingMessage,
    preview_bytes: usize,
    now: UnixMillis,
) -> Vec<(&'static str, String)> {
    let mut fields = vec![
        ("id", or_dash(message.id.as_ref())),
        ("target", message.target.clone()),
        ("due", output::instant(message.due, now)),
    ];
    fields.extend(message.paused.then(|| ("paused", "until `kdelay resume`".to_owned())));
    fields.push(("repeats", or_dash(message.series.as_ref())));
    let later = message.next_times.iter().flatten().skip(1);
    fields.extend(later.map(|&time| ("then", output::instant(time, now))));
    fields.extend(message.runs_left.map(|left| ("runs", format!("{left} left"))));
    fields.extend([
        ("source", message.source.clone()),
        ("key", output::key(&message.payload)),
        ("value", output::value(&message.payload, preview_bytes)),
    ]);
    fields.extend(message.tags.iter().map(|tag| ("tag", tag.clone())));
    fields.extend(Some(("options", options(&message.options))).filter(|it| !it.1.is_empty()));
    fields.extend(message.headers.iter().map(|(name, value)| {
        ("header", format!("{name}={}", value.as_deref().unwrap_or("(null)")))
    }));
    let is_cut = || ("header", "... some are cut; raise --preview-bytes".to_owned());
    fields.extend(message.headers_truncated.then(is_cut));
    fields
}

fn options(options: &MessageOptions) -> String {
    let span = |millis: Option<u64>| millis.map(|it| format_duration(Duration::from_millis(it)));
    let all = [
        ("partition", options.partition.map(|it| it.to_string())),
        ("max-late", span(options.max_late_ms)),
        ("attempt", options.attempt.map(|it| it.to_string())),
        ("if-pending", options.if_pending.clone()),
        ("max-wait", span(options.max_wait_ms)),
        ("remember", span(options.remember_ms)),
        ("times", options.times.map(|it| it.to_string())),
        ("end", options.end.map(UnixMillis::to_rfc3339)),
        ("misfire", options.misfire.clone()),
    ];
    let given = all.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value?)));
    given.collect::<Vec<_>>().join(", ")
}
