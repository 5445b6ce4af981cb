//! `kdelay pause` and `kdelay resume`.

use anyhow::{Result, ensure};
use clap::{ArgGroup, ArgMatches, Args};

use super::Exit;
use super::change::ChangeOptions;
use super::output;
use crate::http::wire::{PauseRequest, Paused, Stats};
use crate::message::{ChangeRequest, HeaderText, MessageName};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true).args(["name", "id", "target"]))]
pub(crate) struct SetPaused {
    /// The id of one message or series [default: all of the target]
    #[arg(value_name = "ID", conflicts_with = "id")]
    name: Option<HeaderText>,
    /// The same, as a flag
    #[arg(long)]
    id: Option<HeaderText>,
    /// The target topic
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    #[command(flatten)]
    options: ChangeOptions,
}

impl SetPaused {
    pub(crate) fn run(mut self, flags: &ArgMatches, paused: bool) -> Result<Exit> {
        let Some(id) = self.name.take().or(self.id.take()) else {
            return self.whole_target(flags, paused);
        };
        let request = if paused { ChangeRequest::Pause } else { ChangeRequest::Resume };
        self.options.run(flags, request(MessageName { id, target: self.target }))
    }

    fn whole_target(self, flags: &ArgMatches, paused: bool) -> Result<Exit> {
        let (path, done) = if paused { ("pause", "paused") } else { ("resume", "resumed") };
        ensure!(
            !ChangeOptions::bypasses_service(flags),
            "only the service can {path} a whole target; give --url, or the id of one message"
        );
        let remote = self.options.open(flags)?;
        let before: Option<Stats> = remote.get("stats", &[]).ok();
        let answer: Paused = remote.post(path, &PauseRequest { id: None, target: self.target })?;
        // A mistyped name would otherwise look just like success.
        if let Some(stats) = before.filter(|stats| stats.coverage.complete) {
            let known = stats.targets.iter().find(|it| it.target == answer.target);
            if paused && known.is_none() {
                output::note(&format!("nothing is pending for {}; check the name", answer.target));
            } else if !paused && known.is_none_or(|it| !it.paused) {
                output::note(&format!("{} was not paused; check the name", answer.target));
            }
        }
        self.options.format.print(&answer, &format!("{done} {}", answer.target))?;
        Ok(Exit::Done)
    }
}
