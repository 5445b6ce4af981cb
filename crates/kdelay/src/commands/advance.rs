//! `kdelay advance`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use kdelay_protocol::parse_duration;

use super::Exit;
use super::output::{self, Format};
use super::remote::ServiceOptions;
use crate::http::wire::{Advance, Advanced};
use crate::message::HeaderText;

#[derive(Args)]
pub(crate) struct AdvanceClock {
    /// How far, such as 15m or 30d
    #[arg(value_name = "DURATION", value_parser = parse_duration)]
    span: Duration,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    service: ServiceOptions,
}

impl AdvanceClock {
    pub(crate) fn run(self) -> Result<Exit> {
        let remote = self.service.open(None)?;
        ensure!(
            remote.about()?.embedded,
            "that is `kdelay serve`, whose clock cannot be moved\n help: give the --url of a `kdelay dev`"
        );
        let mut left = self.span;
        loop {
            let span = HeaderText(format!("{}ms", left.as_millis()));
            let answer: Advanced = remote.post("advance", &Advance { span })?;
            let (now, done) = (answer.now.to_rfc3339(), answer.done);
            if done {
                self.format.print(&answer, &format!("it is now {now}"))?;
                return Ok(Exit::Done);
            }
            left = Duration::from_millis(answer.left_ms);
            output::note(&format!("still delivering, at {now}"));
        }
    }
}
