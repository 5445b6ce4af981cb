//! `kdelay send`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, Args};
use kdelay_protocol::Source;

use super::intake::{IntakeProducer, refused};
use super::output::{self, Format, or_dash};
use super::{Exit, bulk};
use crate::clock;
use crate::config::{ProducerConfig, ProducerOptions};
use crate::message::NewMessage;

#[derive(Args)]
pub(crate) struct Send {
    #[command(flatten)]
    message: NewMessage,
    /// Send a message for each line of this JSON Lines file, or each row of this CSV file; - is
    /// standard input. If any is bad, none is sent
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Check and print the messages, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    producer: ProducerOptions,
}

impl Send {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let config = ProducerConfig::new(flags)?;
        if let Some(path) = &self.file {
            let messages = bulk::Messages::check(path, self.message, &config.rules)?;
            // A dry run works without a cluster, so it looks only for one that is named.
            let is_named = flags.contains_id("brokers") || flags.contains_id("config");
            return match self.dry_run {
                true => messages.print(is_named.then_some(&config.connection)),
                false => messages.send(&IntakeProducer::open(&config)?, &self.format),
            };
        }
        if self.message.starts_by_until() {
            output::note(
                "note: in a series --until is the start, not the end; say --start for that, and \
                 --end for the last instant",
            );
        }
        let checked = self.message.check(&config.rules).map_err(refused)?;
        if checked.record.value.is_none() {
            output::note("note: without --value the value is null; only --file - reads input");
        }
        if self.dry_run {
            output::json_lines([bulk::as_json(&checked)])?;
            return Ok(Exit::Done);
        }
        let sent = IntakeProducer::open(&config)?.send(checked)?;
        // By the request's own timestamp, since `kdelay advance` may have moved the broker's clock.
        let now = Source::parse(&sent.source).map_or_else(clock::now, |source| source.timestamp);
        let due = sent.summary.due.map(|due| output::instant(due, now));
        let (due, target) = (or_dash(due), or_dash(sent.summary.target.as_ref()));
        let unless = if sent.summary.is_conditional { ", unless its id is pending" } else { "" };
        self.format
            .print(&sent, &format!("sent {}, due {due} on {target}{unless}", sent.source))?;
        Ok(Exit::Done)
    }
}
