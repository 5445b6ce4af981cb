//! `kdelay dead ls` and `kdelay dead resend`.
//!
//! Invariant: a resend completes its list before it sends anything, so a message that is
//! dead-lettered again is not sent a second time by the same command.

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use kdelay_protocol::Reason;

use super::Exit;
use super::args::ListLimit;
use super::output::{self, Table, or_dash};
use super::remote::{Remote, RemoteOptions};
use crate::http::wire::{
    DeadLetter, DeadLetterPage, PartitionOffset, ResendOutcome, ResendRequest, ResendResult,
    Resent, word,
};

const PAGE: usize = 1000;

#[derive(Args)]
struct Filter {
    /// Only dead letters for this topic
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    /// Only those with this reason: invalid-request, target-forbidden, target-missing,
    /// target-rejected, too-late or retries-exhausted
    #[arg(long)]
    reason: Option<Reason>,
}

impl Filter {
    /// Gives `each` the newest `limit` dead letters, page by page. True if more may remain.
    fn scan(
        &self,
        remote: &Remote,
        limit: usize,
        preview_bytes: usize,
        mut each: impl FnMut(&[DeadLetter]) -> Result<()>,
    ) -> Result<bool> {
        let (mut left, mut after) = (limit, None);
        loop {
            let query = [
                ("target", self.target.clone()),
                ("reason", self.reason.map(|reason| reason.to_string())),
                ("limit", Some(left.min(PAGE).to_string())),
                ("preview_bytes", Some(preview_bytes.to_string())),
                ("after", after),
            ];
            let page: DeadLetterPage = remote.get("dead-letters", &query)?;
            each(&page.dead_letters)?;
            left = left.saturating_sub(page.dead_letters.len());
            after = page.next;
            if after.is_none() || left == 0 {
                return Ok(after.is_some());
            }
        }
    }
}

#[derive(Args)]
pub(crate) struct ListDead {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    limit: ListLimit,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl ListDead {
    pub(crate) fn run(self) -> Result<Exit> {
        let remote = self.remote.open()?;
        let mut table = Table::new(["PLACE", "AT", "REASON", "TARGET", "ID", "DETAIL"]);
        let progress = output::listing_progress();
        let mut listed = 0;
        let more = self.filter.scan(&remote, self.limit.get(), 4096, |page| {
            listed += page.len();
            progress.set_position(listed as u64);
            if self.remote.format.json {
                return Ok(output::json_lines(page)?);
            }
            Ok(table.print(page.iter().map(|letter| {
                [
                    place_text(letter.place),
                    or_dash(letter.at.map(|at| at.to_rfc3339())),
                    or_dash(letter.reason.as_ref()),
                    or_dash(letter.target.as_ref()),
                    or_dash(letter.id.as_ref()),
                    or_dash(letter.detail.as_ref()),
                ]
            }))?)
        })?;
        drop(progress);
        if more {
            output::note(&format!("these are the newest {listed}; --all lists every one"));
        } else if listed == 0 {
            output::note("there is no such dead letter");
        }
        Ok(Exit::Done)
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true)
    .args(["places", "target", "reason", "all"]))]
pub(crate) struct ResendDead {
    /// Dead letters by place, as `dead ls` prints it
    #[arg(value_name = "PARTITION/OFFSET", value_parser = place)]
    #[arg(conflicts_with_all = ["target", "reason", "all"])]
    places: Vec<PartitionOffset>,
    #[command(flatten)]
    filter: Filter,
    /// Every dead letter
    #[arg(long)]
    all: bool,
    /// Show what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl ResendDead {
    pub(crate) fn run(self) -> Result<Exit> {
        let remote = self.remote.open()?;
        let mut places = self.places;
        if places.is_empty() {
            let progress = output::progress("found", None);
            self.filter.scan(&remote, usize::MAX, 0, |page| {
                progress.inc(page.len() as u64);
                places.extend(page.iter().map(|letter| letter.place));
                Ok(())
            })?;
        }
        // Oldest first within each partition, which is the order in which they were due.
        places.sort_unstable();
        places.dedup();

        let mut table = Table::new(["PLACE", "OUTCOME", "TARGET", ""]);
        let progress = output::progress("resending", Some(places.len() as u64));
        let mut refused = 0;
        for batch in places.chunks(PAGE) {
            let request = ResendRequest { dead_letters: batch.to_vec(), dry_run: self.dry_run };
            let Resent { results } =
                remote.post("dead-letters/resend", &request).with_context(|| {
                    let risk = if self.dry_run { "" } else { "; some from there on may be sent" };
                    format!("stopped at {}{risk}", place_text(batch[0]))
                })?;
            refused += results.iter().filter(|r| r.outcome == ResendOutcome::Refused).count();
            progress.suspend(|| match self.remote.format.json {
                true => output::json_lines(&results),
                false => table.print(results.iter().map(row)),
            })?;
            progress.inc(batch.len() as u64);
        }
        drop(progress);
        let verb = if self.dry_run { "would resend" } else { "resent" };
        output::note(&format!("{verb} {}, refused {refused}", places.len() - refused));
        Ok(if refused == 0 { Exit::Done } else { Exit::Partial })
    }
}

fn row(result: &ResendResult) -> [String; 4] {
    let detail = result.detail.clone().unwrap_or_default();
    [place_text(result.place), word(result.outcome), or_dash(result.target.as_ref()), detail]
}

fn place_text(place: PartitionOffset) -> String {
    format!("{}/{}", place.partition, place.offset)
}

fn place(text: &str) -> Result<PartitionOffset, &'static str> {
    let place = text.trim().split_once('/').and_then(|(partition, offset)| {
        Some(PartitionOffset { partition: partition.parse().ok()?, offset: offset.parse().ok()? })
    });
    place.ok_or("write it as PARTITION/OFFSET, such as 0/17")
}
