//! `kdelay dead ls`, `count`, `resend` and `discard`.
//!
//! Invariant: a resend completes its list before it sends anything, so a message that is
//! dead-lettered again is not sent a second time by the same command.

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use kdelay_protocol::Reason;

use super::Exit;
use super::args::ListLimit;
use super::filter::{CONDITIONS, FilterOptions};
use super::output::{self, Table, or_dash};
use super::remote::{Remote, RemoteOptions};
use crate::done::LetterState;
use crate::http::wire::{
    CloseOutcome, CloseResult, Closed, DeadCounts, DeadLetter, DeadLetterPage, DiscardRequest,
    PartitionOffset, ResendRequest, word,
};

const PAGE: usize = 1000;

type Query = Vec<(&'static str, Option<String>)>;

#[derive(Args)]
struct LetterFilter {
    #[command(flatten)]
    message: FilterOptions,
    /// Its id
    #[arg(long)]
    id: Option<String>,
    /// Its reason: invalid-request, target-forbidden, target-missing, target-rejected, too-late or
    /// retries-exhausted
    #[arg(long)]
    reason: Option<Reason>,
}

impl LetterFilter {
    fn query(mut self, remote: &Remote, all_states: bool) -> Result<Query> {
        // It may be no legal name, which is why it is a letter.
        let target = self.message.target.take();
        anyhow::ensure!(
            self.id.as_ref().is_none_or(|id| !id.trim().is_empty()),
            "--id is empty; give a value, or leave it out"
        );
        let mut query = self.message.at(remote.now()?)?.to_query();
        query.extend([
            ("target", target),
            ("id", self.id),
            ("reason", self.reason.map(|it| it.to_string())),
        ]);
        query.push(("all_states", all_states.then(|| "true".to_owned())));
        Ok(query)
    }
}

/// Gives `each` the newest `limit` dead letters, page by page. True if more may remain.
fn scan(
    remote: &Remote,
    filter: &Query,
    (limit, preview_bytes): (usize, usize),
    mut each: impl FnMut(&[DeadLetter]) -> Result<()>,
) -> Result<bool> {
    let (mut left, mut after) = (limit, None);
    loop {
        let mut query = filter.clone();
        let sizes = [("limit", left.min(PAGE)), ("preview_bytes", preview_bytes)];
        query.extend(sizes.map(|(name, size)| (name, Some(size.to_string()))));
        query.push(("after", after));
        let page: DeadLetterPage = remote.get("dead-letters", &query)?;
        each(&page.dead_letters)?;
        left = left.saturating_sub(page.dead_letters.len());
        after = page.next;
        if after.is_none() || left == 0 {
            return Ok(after.is_some());
        }
    }
}

#[derive(Args)]
pub(crate) struct ListDead {
    /// Also those that have been resent or discarded
    #[arg(long)]
    all_states: bool,
    #[command(flatten)]
    limit: ListLimit,
    #[command(flatten)]
    filter: LetterFilter,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl ListDead {
    pub(crate) fn run(self) -> Result<Exit> {
        let remote = self.remote.open()?;
        let query = self.filter.query(&remote, self.all_states)?;
        let mut table = Table::new(["PLACE", "AT", "REASON", "TARGET", "ID", "DETAIL"]);
        let progress = output::listing_progress();
        let mut listed = 0;
        let more = scan(&remote, &query, (self.limit.get(), 4096), |page| {
            listed += page.len();
            progress.set_position(listed as u64);
            if self.remote.format.json {
                return Ok(output::json_lines(page)?);
            }
            Ok(table.print(page.iter().map(|letter| {
                let state = (letter.state != LetterState::Open)
                    .then(|| format!("({}) ", word(letter.state)));
                [
                    place_text(letter.place),
                    or_dash(letter.at.map(|at| at.to_rfc3339())),
                    or_dash(letter.reason.as_ref()),
                    or_dash(letter.target.as_ref()),
                    or_dash(letter.id.as_ref()),
                    state.unwrap_or_default() + &or_dash(letter.detail.as_ref()),
                ]
            }))?)
        })?;
        drop(progress);
        if more {
            output::note(&format!("these are the newest {listed}; --all lists every one"));
        } else if listed == 0 {
            let closed =
                if self.all_states { "" } else { " open; --all-states lists the others too" };
            output::note(&format!("there is no such dead letter{closed}"));
        }
        Ok(Exit::Done)
    }
}

#[derive(Args)]
pub(crate) struct CountDead {
    /// Also the targets and reasons that have no open letter
    #[arg(long)]
    all_states: bool,
    #[command(flatten)]
    remote: RemoteOptions,
}

impl CountDead {
    pub(crate) fn run(self) -> Result<Exit> {
        let (remote, progress) = (self.remote.open()?, output::progress("counting; open", None));
        let DeadCounts { open, counts, .. } = loop {
            let query = [("all_states", Some(self.all_states.to_string()))];
            let counts: DeadCounts = remote.get("dead-letters/counts", &query)?;
            progress.set_position(counts.open);
            if counts.complete {
                break counts;
            }
        };
        drop(progress);
        if self.remote.format.json {
            output::json_lines(&counts)?;
        } else {
            let rows = counts.into_iter().map(|it| {
                let [open, resent, discarded] =
                    [it.open, it.resent, it.discarded].map(|it| it.to_string());
                [or_dash(it.target), or_dash(it.reason), open, resent, discarded]
            });
            Table::new(["TARGET", "REASON", "OPEN", "RESENT", "DISCARDED"]).print(rows)?;
        }
        output::note(&format!("{open} open"));
        Ok(Exit::Done)
    }
}

/// Which letters to resend or discard.
#[derive(Args)]
#[command(group = ArgGroup::new("filters").multiple(true).args(CONDITIONS).args(["target", "id", "reason", "all"]))]
pub(crate) struct CloseDead {
    /// Dead letters by place, as `dead ls` prints it
    #[arg(value_name = "PARTITION/OFFSET", value_parser = place)]
    #[arg(conflicts_with = "filters", required_unless_present = "filters")]
    places: Vec<PartitionOffset>,
    /// Every open dead letter
    #[arg(long)]
    all: bool,
    /// Show what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: LetterFilter,
    #[command(flatten)]
    remote: RemoteOptions,
}

#[derive(Args)]
pub(crate) struct ResendDead {
    /// Also those that have been resent before, or by place also discarded ones
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    letters: CloseDead,
}

impl ResendDead {
    pub(crate) fn run(self) -> Result<Exit> {
        let (again, dry_run) = (self.again, self.letters.dry_run);
        let even_if_cancelled = Some(self.letters.places.len() == 1);
        self.letters.run(again, ["would resend", "resent"], |remote, dead_letters| {
            remote.post(
                "dead-letters/resend",
                &ResendRequest { dead_letters, dry_run, again, even_if_cancelled },
            )
        })
    }
}

impl CloseDead {
    pub(crate) fn discard(self) -> Result<Exit> {
        let dry_run = self.dry_run;
        self.run(false, ["would discard", "discarded"], |remote, dead_letters| {
            remote.post("dead-letters/discard", &DiscardRequest { dead_letters, dry_run })
        })
    }

    fn run(
        self,
        again: bool,
        [would, did]: [&str; 2],
        call: impl Fn(&Remote, Vec<PartitionOffset>) -> Result<Closed>,
    ) -> Result<Exit> {
        let (remote, mut places) = (self.remote.open()?, self.places);
        if places.is_empty() {
            let progress = output::progress("found", None);
            scan(&remote, &self.filter.query(&remote, again)?, (usize::MAX, 0), |page| {
                progress.inc(page.len() as u64);
                places.extend(
                    page.iter().filter(|it| it.state != LetterState::Discarded).map(|it| it.place),
                );
                Ok(())
            })?;
        }
        // Oldest first within each partition, which is the order in which they were due.
        places.sort_unstable();
        places.dedup();

        let mut table = Table::new(["PLACE", "OUTCOME", "TARGET", ""]);
        let progress = output::progress("working", Some(places.len() as u64));
        let (mut refused, mut closed) = (0, 0);
        for batch in places.chunks(PAGE) {
            let mut left = batch.to_vec();
            while let Some(&first) = left.first() {
                let risk = if again { "some from there on may be sent" } else { "run it again" };
                let answer = call(&remote, left)
                    .with_context(|| format!("stopped at {}; {risk}", place_text(first)))?;
                let (later, results): (Vec<_>, Vec<_>) =
                    answer.results.into_iter().partition(|it| it.transient);
                left = later.into_iter().map(|it| it.place).collect();
                for result in results.iter().filter(|it| it.outcome == CloseOutcome::Refused) {
                    *if result.state == LetterState::Open { &mut refused } else { &mut closed } +=
                        1;
                }
                progress.suspend(|| match self.remote.format.json {
                    true => output::json_lines(&results),
                    false => table.print(results.iter().map(row)),
                })?;
                progress.inc(results.len() as u64);
            }
        }
        drop(progress);
        let (verb, done) =
            (if self.dry_run { would } else { did }, places.len() - refused - closed);
        let closed =
            if closed > 0 { format!(", {closed} dealt with already") } else { String::new() };
        output::note(&format!("{verb} {done}, refused {refused}{closed}"));
        Ok(if refused == 0 { Exit::Done } else { Exit::Partial })
    }
}

fn row(result: &CloseResult) -> [String; 4] {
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
