//! `kdelay limit` and `kdelay redirect`.

use anyhow::{Result, anyhow};
use clap::Args;
use kdelay_protocol::tidy;

use super::Exit;
use super::output;
use super::remote::{Remote, RemoteOptions};
use crate::config::target_rate;
use crate::http::wire::{Limit, Limited, Redirect, Stats};

#[derive(Args)]
pub(crate) struct SetLimit {
    /// The target topic
    target: String,
    /// Messages a second over the whole cluster, or off
    #[arg(value_name = "N|off", allow_negative_numbers = true)]
    rate: String,
    #[command(flatten)]
    remote: RemoteOptions,
}

#[derive(Args)]
pub(crate) struct SetRedirect {
    /// The target that requests name
    old: String,
    /// The topic to deliver its messages to, or off
    #[arg(value_name = "NEW|off")]
    new: String,
    #[command(flatten)]
    remote: RemoteOptions,
}

fn unless_off(text: &str) -> Option<&str> {
    Some(tidy(text)).filter(|text| !text.eq_ignore_ascii_case("off"))
}

/// A mistyped name would otherwise look just like success.
fn note_if_idle(remote: &Remote, target: &str) {
    let stats = remote.get::<Stats>("stats", &[]).ok().filter(|stats| stats.coverage.complete);
    if stats.is_some_and(|it| it.targets.iter().all(|it| it.target != target || it.pending == 0)) {
        output::note(&format!("nothing is pending for {target} now; check the name"));
    }
}

impl SetLimit {
    pub(crate) fn run(self) -> Result<Exit> {
        let (remote, target) = (self.remote.open()?, tidy(&self.target).to_owned());
        let rate =
            unless_off(&self.rate).map(|rate| target_rate(&target, rate.trim_end_matches("/s")));
        let rate = rate.transpose().map_err(|why| {
            anyhow!("{why}\n help: off removes a limit, and `kdelay pause` stops a target")
        })?;
        let answer: Limited = remote.post("limit", &Limit { target, rate: rate.map(|it| it.1) })?;
        let target = &answer.target;
        let text = match (answer.rate, answer.configured) {
            (Some(rate), _) => format!("{target} is limited to {rate}/s"),
            (None, Some(rate)) => format!("{target} has its configured limit of {rate}/s"),
            (None, None) => format!("{target} has no limit"),
        };
        answer.rate.into_iter().for_each(|_| note_if_idle(&remote, target));
        self.remote.format.print(&answer, &text)?;
        Ok(Exit::Done)
    }
}

impl SetRedirect {
    pub(crate) fn run(self) -> Result<Exit> {
        let (remote, to) = (self.remote.open()?, unless_off(&self.new).map(str::to_owned));
        let answer: Redirect = remote.post("redirect", &Redirect { target: self.old, to })?;
        let target = &answer.target;
        let text = match &answer.to {
            Some(to) => format!("the messages of {target} are delivered to {to}"),
            None => format!("{target} is not redirected"),
        };
        self.remote.format.print(&answer, &text)?;
        Ok(Exit::Done)
    }
}
