//! `kdelay cancel`: of an id, of a source, or of all that meet filters.
//!
//! Invariant: more than one message is cancelled only with a filter, and after a yes.

mod matching;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, bail, ensure};
use clap::{ArgGroup, ArgMatches, Args};
use serde_json::json;

use self::matching::Count;
use super::change::{ChangeOptions, in_words};
use super::filter::{CONDITIONS, FilterOptions};
use super::remote::Remote;
use super::{Exit, output};
use crate::clock;
use crate::config::ProducerConfig;
use crate::http::wire::{CancelRequest, SourceResult};
use crate::message::{ChangeRequest, HeaderText, MessageFilter, MessageName, cancel_tag};

#[derive(Args)]
#[command(group = ArgGroup::new("message").args(["name", "id"])
    .conflicts_with_all(CONDITIONS).conflicts_with("dry_run"))]
#[command(group = ArgGroup::new("which").required(true).multiple(true)
    .args(["name", "id", "target"]).args(CONDITIONS))]
#[command(override_usage = "kdelay cancel [OPTIONS] <ID|--source <SOURCE>|FILTERS>")]
pub(crate) struct Cancel {
    /// The message's id
    #[arg(value_name = "ID")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    options: ChangeOptions,
    #[command(flatten)]
    filter: FilterOptions,
}

#[derive(Args)]
struct Consent {
    /// Count what the filters match, and cancel nothing
    #[arg(long)]
    dry_run: bool,
    /// Cancel what the filters match at once, without counting first or asking
    #[arg(long, short)]
    yes: bool,
}

impl Cancel {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let Self { name, id, consent, options, filter } = self;
        if let Some(id) = name.or(id) {
            let name = MessageName { id: HeaderText(id), target: filter.target };
            return options.run(flags, ChangeRequest::Cancel(name));
        }
        if ChangeOptions::bypasses_service(flags) {
            return through_intake(filter.at(clock::now())?, &consent, &options, flags);
        }
        let remote = options.open(flags)?;
        let filter = filter.at(remote.now()?)?;
        ensure!(
            filter.target.is_some() || filter.conditions() > 0,
            "--target '*' alone would cancel every message; add a filter, such as --tag"
        );
        if consent.dry_run {
            let Count { matched, exit, .. } = matching::count(&remote, &filter)?;
            let json = json!({"matched": matched, "complete": exit == Exit::Done});
            options.format.print(json, &format!("would cancel {matched}"))?;
            return Ok(exit);
        }
        if filter.source.is_some() && filter.conditions() == 1 {
            return by_source(&remote, filter, &options);
        }
        let refusal = consent.ask(|| {
            Ok(match matching::count(&remote, &filter)? {
                Count { matched: 0, unread: 0, exit: Exit::Done } => None,
                Count { matched, unread: 0, exit: Exit::Done } => {
                    Some(format!("Cancel {matched} pending"))
                }
                Count { matched, .. } => Some(format!("Cancel at least {matched} pending")),
            })
        })?;
        refusal.map_or_else(|| matching::cancel(&remote, &filter, &options.format), Ok)
    }
}

impl Consent {
    /// How to exit, unless the user agrees. `question` gives none if there is nothing to cancel.
    fn ask(&self, question: impl FnOnce() -> Result<Option<String>>) -> Result<Option<Exit>> {
        if self.yes {
            return Ok(None);
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            output::note(
                "error: without an id this cancels all that match, and there is no terminal to \
                 ask on\n help: add --yes to cancel them, or --dry-run to count them",
            );
            return Ok(Some(Exit::Usage));
        }
        let Some(question) = question()? else {
            output::note("no such message is pending");
            return Ok(Some(Exit::Done));
        };
        write!(io::stderr(), "{}? This cannot be undone. [y/N] ", output::plain(&question))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            return Ok(None);
        }
        output::note("nothing was cancelled");
        Ok(Some(Exit::Failed))
    }
}

fn by_source(remote: &Remote, filter: MessageFilter, options: &ChangeOptions) -> Result<Exit> {
    let request = CancelRequest { id: None, source: filter.source, target: filter.target };
    let result: SourceResult = remote.post("cancel", &request)?;
    let (exit, text) = in_words(result.outcome, &request.target, &result.detail);
    options.format.print(&result, &format!("{} is {text}", result.source))?;
    Ok(exit)
}

/// Of the filters, a request can say only one tag and a target.
fn through_intake(
    filter: MessageFilter,
    consent: &Consent,
    options: &ChangeOptions,
    flags: &ArgMatches,
) -> Result<Exit> {
    let (1, [tag], false) = (filter.conditions(), &filter.tags[..], consent.dry_run) else {
        bail!(
            "with --brokers or --config, only an id or one --tag can be cancelled, with its \
             --target\n help: other filters, --source and --dry-run need the service; give --url"
        );
    };
    let config = ProducerConfig::new(flags)?;
    let target = filter.target.as_deref().unwrap_or("any target");
    let question = format!("Cancel every message for {target} with the tag {:?}", tag.0);
    let request =
        cancel_tag(tag.clone(), filter.target, &config.rules).map_err(|why| anyhow!(why))?;
    let refusal = consent.ask(|| Ok(Some(question)))?;
    refusal.map_or_else(|| options.produce(&config, "cancel", request), Ok)
}
