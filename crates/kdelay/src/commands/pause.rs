//! `kdelay pause` and `kdelay resume`.

use anyhow::Result;
use clap::Args;

use super::Exit;
use super::output::{self, Format};
use super::remote::RemoteOptions;
use crate::http::wire::{Paused, TargetName};

#[derive(Args)]
pub(crate) struct SetPaused {
    /// The target topic
    #[arg(long, short, value_name = "TOPIC")]
    target: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl SetPaused {
    pub(crate) fn run(self, paused: bool) -> Result<Exit> {
        let (path, done) = if paused { ("pause", "paused") } else { ("resume", "resumed") };
        let answer: Paused = self.remote.open()?.post(path, &TargetName { target: self.target })?;
        if self.format.json {
            output::json_lines([answer])?;
        } else {
            output::line(&format!("{done} {}", answer.target))?;
        }
        Ok(Exit::Done)
    }
}
