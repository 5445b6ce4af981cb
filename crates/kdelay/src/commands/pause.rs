//! `kdelay pause` and `kdelay resume`.

use anyhow::Result;
use clap::Args;

use super::Exit;
use super::output;
use super::remote::RemoteOptions;
use crate::http::wire::{Paused, Stats, TargetName};

#[derive(Args)]
pub(crate) struct SetPaused {
    /// The target topic
    #[arg(long, short, value_name = "TOPIC")]
    target: String,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl SetPaused {
    pub(crate) fn run(self, paused: bool) -> Result<Exit> {
        let (path, done) = if paused { ("pause", "paused") } else { ("resume", "resumed") };
        let remote = self.remote.open()?;
        let before: Option<Stats> = remote.get("stats", &[]).ok();
        let answer: Paused = remote.post(path, &TargetName { target: self.target })?;
        // A mistyped name would otherwise look just like success.
        if let Some(stats) = before.filter(|stats| stats.coverage.complete) {
            let known = stats.targets.iter().find(|it| it.target == answer.target);
            if paused && known.is_none() {
                output::note(&format!("nothing is pending for {}; check the name", answer.target));
            } else if !paused && known.is_none_or(|it| !it.paused) {
                output::note(&format!("{} was not paused; check the name", answer.target));
            }
        }
        self.remote.format.print(&answer, &format!("{done} {}", answer.target))?;
        Ok(Exit::Done)
    }
}
