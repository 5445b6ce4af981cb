//! `kdelay reschedule`, and what it shares with the other commands that change a message by id.
//!
//! Invariant: only the service can say what happened; a request written straight to Kafka is
//! reported as sent, and no more.

use anyhow::{Result, anyhow};
use clap::parser::ValueSource;
use clap::{ArgGroup, ArgMatches, Args};
use kdelay_protocol::header;
use serde_json::json;

use super::Exit;
use super::args::Id;
use super::intake::{IntakeProducer, refused};
use super::output::Format;
use super::remote::{Remote, ServiceOptions};
use crate::config::{ProducerConfig, ProducerOptions};
use crate::http::wire::{ChangeOutcome, ChangeResult};
use crate::message::{ChangeRequest, CheckedRequest, HeaderText, NewDueTime};

#[derive(Args)]
pub(super) struct ChangeOptions {
    #[command(flatten)]
    pub(super) format: Format,
    #[command(flatten)]
    service: ServiceOptions,
    #[command(flatten)]
    producer: ProducerOptions,
}

#[derive(Args)]
#[command(group = ArgGroup::new("time").required(true).args(["delay", "until", "now"]))]
pub(crate) struct Reschedule {
    #[command(flatten)]
    id: Id,
    /// The message's target
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    /// The new delay, counted from now, such as 30d or, with a zone, 1mo
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
    delay: Option<HeaderText>,
    /// The new due time
    #[arg(long, value_name = "INSTANT")]
    until: Option<HeaderText>,
    /// Deliver it now
    #[arg(long)]
    now: bool,
    /// The IANA time zone for months and years, or for an --until without an offset
    #[arg(long)]
    zone: Option<HeaderText>,
    #[command(flatten)]
    options: ChangeOptions,
}

impl Reschedule {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let delay = self.delay.or(self.now.then(|| HeaderText("0s".to_owned())));
        let (id, target, until, zone) =
            (HeaderText(self.id.get()), self.target, self.until, self.zone);
        self.options
            .run(flags, ChangeRequest::Reschedule(NewDueTime { id, target, delay, until, zone }))
    }
}

impl ChangeOptions {
    /// Only a typed flag bypasses the service: KDELAY_BROKERS is also set where it runs.
    pub(super) fn bypasses_service(flags: &ArgMatches) -> bool {
        let is_typed = |flag| flags.value_source(flag) == Some(ValueSource::CommandLine);
        !is_typed("url") && (is_typed("brokers") || is_typed("config"))
    }

    pub(super) fn open(&self, flags: &ArgMatches) -> Result<Remote> {
        self.service.open(flags.get_one("intake").cloned())
    }

    pub(super) fn run(&self, flags: &ArgMatches, request: ChangeRequest) -> Result<Exit> {
        if Self::bypasses_service(flags) {
            let config = ProducerConfig::new(flags)?;
            let checked = request.check(&config.rules).map_err(refused)?;
            return self.produce(&config, request.op(), checked);
        }
        let remote = self.open(flags)?;
        let response = match &request {
            ChangeRequest::Cancel(body)
            | ChangeRequest::Pause(body)
            | ChangeRequest::Resume(body) => remote.post(request.op(), body),
            ChangeRequest::Reschedule(body) => remote.post(request.op(), body),
        };
        let change: ChangeResult = response.map_err(|error| {
            // The service speaks of headers.
            let lacks_target = error.to_string().starts_with(header::TARGET);
            if lacks_target { anyhow!("{error}\n help: give it as --target TOPIC") } else { error }
        })?;
        let (exit, text) = in_words(change.outcome, &change.target, &change.detail);
        self.format.print(&change, &format!("{} is {text}", change.id))?;
        Ok(exit)
    }

    pub(super) fn produce(
        &self,
        config: &ProducerConfig,
        op: &str,
        request: CheckedRequest,
    ) -> Result<Exit> {
        let sent = IntakeProducer::open(config)?.send(request)?;
        let (id, target, source) = (sent.summary.id, sent.summary.target, sent.source);
        let json = json!({"outcome": "sent", "id": id, "target": target, "source": source});
        self.format.print(json, &format!("sent the {op} as {source}"))?;
        Ok(Exit::Done)
    }
}

/// The exit code, and what the message now is.
pub(super) fn in_words(
    outcome: ChangeOutcome,
    target: &Option<String>,
    detail: &Option<String>,
) -> (Exit, String) {
    let (exit, outcome) = match outcome {
        ChangeOutcome::Cancelled => (Exit::Done, "cancelled"),
        ChangeOutcome::Rescheduled => (Exit::Done, "rescheduled"),
        ChangeOutcome::Paused => (Exit::Done, "paused"),
        ChangeOutcome::Resumed => (Exit::Done, "resumed"),
        ChangeOutcome::NotPending => (Exit::NotFound, "not pending"),
        ChangeOutcome::Unconfirmed => (Exit::Partial, "unconfirmed"),
    };
    let detail = detail.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
    // Ids are per target, so a wrong target is the likeliest mistake.
    let target = target.as_ref().filter(|_| exit == Exit::NotFound);
    let target = target.map(|target| format!(" for {target}")).unwrap_or_default();
    (exit, format!("{outcome}{target}{detail}"))
}
