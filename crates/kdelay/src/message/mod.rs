//! Turns what a person or a program asks for into a request.
//!
//! Invariant: values are passed on as headers and judged by the service's own parser, so the
//! command line, the API and a Kafka client accept exactly the same things.

mod change;
mod json;
mod request;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use kdelay_protocol::{Rules, header};
use serde::Deserialize;

pub(crate) use change::{ChangeRequest, MessageName, NewDueTime};
use json::Content;
pub(crate) use json::HeaderText;
pub(crate) use request::{CheckedRequest, RequestRecord, SentRequest, unsent};

/// A message to schedule: the flags of `send`, a line of its input, and a body of the API.
#[derive(Args, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub(crate) struct NewMessage {
    /// The topic to deliver to
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<HeaderText>,
    /// The delay, such as 250ms, 15m or 30d
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
    #[serde(rename = "for")]
    delay: Option<HeaderText>,
    /// The due time, such as 2027-01-05T09:00:00Z or '2027-01-05T09:00[Europe/Berlin]'
    #[arg(long, value_name = "INSTANT")]
    until: Option<HeaderText>,
    /// A name by which to cancel, reschedule or replace the message
    #[arg(long)]
    id: Option<HeaderText>,
    /// The record's key [default: null]
    #[arg(long, short)]
    key: Option<Content>,
    /// The same, for a key that is not text
    #[arg(long, value_name = "BASE64", conflicts_with = "key")]
    key_base64: Option<String>,
    /// The record's value [default: null]
    #[arg(long, short, allow_negative_numbers = true)]
    value: Option<Content>,
    /// The same, for a value that is not text
    #[arg(long, value_name = "BASE64", conflicts_with = "value")]
    value_base64: Option<String>,
    /// A header of your own. Repeatable
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header_pair)]
    #[serde(default, deserialize_with = "json::headers")]
    headers: Vec<(String, Option<HeaderText>)>,
    /// The target's partition [default: by key, as the Java client chooses]
    #[arg(long, value_name = "N")]
    partition: Option<HeaderText>,
    /// Add an offset within this window, to flatten a burst
    #[arg(long, value_name = "DURATION")]
    spread: Option<HeaderText>,
    /// Dead-letter the message rather than deliver it later than this
    #[arg(long, value_name = "DURATION")]
    #[serde(alias = "max-late")]
    max_late: Option<HeaderText>,
    /// A retry ladder, such as 5s,10s,30s
    #[arg(long, value_name = "LADDER")]
    backoff: Option<HeaderText>,
    /// Repeat by a cron expression; needs --id and a zone
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<HeaderText>,
    /// Repeat at a fixed rate; needs --id
    #[arg(long, value_name = "DURATION")]
    every: Option<HeaderText>,
    /// End a series after this many occurrences
    #[arg(long, value_name = "N")]
    times: Option<HeaderText>,
    /// What a series does with missed occurrences: once, all or skip
    #[arg(long, value_name = "WHAT")]
    misfire: Option<HeaderText>,
    /// The IANA time zone for --cron, or for an --until without an offset
    #[arg(long)]
    zone: Option<HeaderText>,
}

impl NewMessage {
    /// Each control header, with the field that gives its value.
    fn controls(&mut self) -> [(&'static str, &mut Option<HeaderText>); 13] {
        [
            (header::TARGET, &mut self.target),
            (header::FOR, &mut self.delay),
            (header::UNTIL, &mut self.until),
            (header::ID, &mut self.id),
            (header::PARTITION, &mut self.partition),
            (header::SPREAD, &mut self.spread),
            (header::MAX_LATE, &mut self.max_late),
            (header::BACKOFF, &mut self.backoff),
            (header::CRON, &mut self.cron),
            (header::EVERY, &mut self.every),
            (header::TIMES, &mut self.times),
            (header::MISFIRE, &mut self.misfire),
            (header::ZONE, &mut self.zone),
        ]
    }

    /// This message, with whatever it leaves out or blank taken from `shared`.
    pub(crate) fn or(mut self, shared: &Self) -> Self {
        let mut shared = shared.clone();
        // Each of these pairs is two ways to say one thing, so it is taken whole or not at all.
        if !self.delay.iter().chain(&self.until).all(HeaderText::is_blank) {
            (shared.delay, shared.until) = (None, None);
        }
        if self.key.is_none() && self.key_base64.is_none() {
            (self.key, self.key_base64) = (shared.key.take(), shared.key_base64.take());
        }
        if self.value.is_none() && self.value_base64.is_none() {
            (self.value, self.value_base64) = (shared.value.take(), shared.value_base64.take());
        }
        for ((_, own), (_, default)) in self.controls().into_iter().zip(shared.controls()) {
            *own = own.take().filter(|text| !text.is_blank()).or(default.take());
        }
        Self { headers: [shared.headers, self.headers].concat(), ..self }
    }

    pub(crate) fn check(mut self, rules: &Rules) -> Result<CheckedRequest, String> {
        if self.headers.iter().any(|(name, _)| name.contains('\0')) {
            return Err("a header's name holds a NUL, at which clients cut it; remove it".into());
        }
        let controls = self.controls().map(|(name, value)| (name, value.take()));
        let own = self.headers.into_iter();
        let own = own.map(|(name, value)| (name.into(), value.map(|text| text.0.into())));
        let key = bytes("key", self.key, self.key_base64)?;
        let value = bytes("value", self.value, self.value_base64)?;
        RequestRecord { key, value, headers: own.collect() }.with(controls.into()).check(rules)
    }
}

fn bytes(
    field: &str,
    text: Option<Content>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>, String> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(format!("{field} and {field}_base64 are both given; keep one")),
        (None, Some(base64)) => BASE64_STANDARD
            .decode(base64)
            .map(Some)
            .map_err(|error| format!("{field}_base64 is not standard, padded base64: {error}")),
        (text, None) => Ok(text.map(|text| text.0.into_bytes())),
    }
}

fn header_pair(text: &str) -> Result<(String, Option<HeaderText>), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), Some(HeaderText(value.to_owned()))))
}
