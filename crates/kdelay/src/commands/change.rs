//! `kdelay cancel` and `kdelay reschedule`.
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
use super::remote::ServiceOptions;
use crate::config::{ProducerConfig, ProducerOptions};
use crate::http::wire::{ChangeOutcome, ChangeResult};
use crate::message::{ChangeRequest, HeaderText, MessageName, NewDueTime};

#[derive(Args)]
struct ChangeOptions {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    service: ServiceOptions,
    #[command(flatten)]
    producer: ProducerOptions,
}

#[derive(Args)]
pub(crate) struct Cancel {
    #[command(flatten)]
    id: Id,
    /// The message's target
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    #[command(flatten)]
    options: ChangeOptions,
}

impl Cancel {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let name = MessageName { id: HeaderText(self.id.get()), target: self.target };
        self.options.run(flags, ChangeRequest::Cancel(name))
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("time").required(true).args(["delay", "until", "now"]))]
pub(crate) struct Reschedule {
    #[command(flatten)]
    id: Id,
    /// The message's target
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<String>,
    /// The new delay, counted from now
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
    delay: Option<HeaderText>,
    /// The new due time
    #[arg(long, value_name = "INSTANT")]
    until: Option<HeaderText>,
    /// Deliver it now
    #[arg(long)]
    now: bool,
    /// The IANA time zone for an --until without an offset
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
    fn run(&self, flags: &ArgMatches, request: ChangeRequest) -> Result<Exit> {
        // Only a typed flag bypasses the service: KDELAY_BROKERS is also set where it runs.
        let is_typed = |flag| flags.value_source(flag) == Some(ValueSource::CommandLine);
        if !is_typed("url") && (is_typed("brokers") || is_typed("config")) {
            return self.produce(&ProducerConfig::new(flags)?, &request);
        }
        let remote = self.service.open(flags.get_one("intake").cloned())?;
        let response = match &request {
            ChangeRequest::Cancel(body) => remote.post(request.op(), body),
            ChangeRequest::Reschedule(body) => remote.post(request.op(), body),
        };
        let change: ChangeResult = response.map_err(|error| {
            // The service speaks of headers.
            let lacks_target = error.to_string().starts_with(header::TARGET);
            if lacks_target { anyhow!("{error}\n help: give it as --target TOPIC") } else { error }
        })?;
        let (exit, outcome) = match change.outcome {
            ChangeOutcome::Cancelled => (Exit::Done, "cancelled"),
            ChangeOutcome::Rescheduled => (Exit::Done, "rescheduled"),
            ChangeOutcome::NotPending => (Exit::NotFound, "not pending"),
            ChangeOutcome::Unconfirmed => (Exit::Partial, "unconfirmed"),
        };
        let detail = change.detail.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        // Ids are per target, so a wrong target is the likeliest mistake.
        let target = change.target.as_ref().filter(|_| exit == Exit::NotFound);
        let target = target.map(|target| format!(" for {target}")).unwrap_or_default();
        self.format.print(&change, &format!("{} is {outcome}{target}{detail}", change.id))?;
        Ok(exit)
    }

    fn produce(&self, config: &ProducerConfig, request: &ChangeRequest) -> Result<Exit> {
        let checked = request.check(&config.rules).map_err(refused)?;
        let sent = IntakeProducer::open(config)?.send(checked)?;
        let (id, target, source) = (sent.summary.id, sent.summary.target, sent.source);
        let json = json!({"outcome": "sent", "id": id, "target": target, "source": source});
        self.format.print(json, &format!("sent the {} as {source}", request.op()))?;
        Ok(Exit::Done)
    }
}
