//! Turns what a person or a program asks for into a request.
//!
//! Invariant: values are passed on as headers and judged by the service's own parser, so the
//! command line, the API and a Kafka client accept exactly the same things.

mod change;
mod column;
mod filter;
mod json;
mod request;

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use kdelay_protocol::{Rules, header, tidy};
use serde::Deserialize;

pub(crate) use change::{ChangeRequest, MessageName, NewDueTime, cancel_tag};
pub(crate) use column::Column;
pub(crate) use filter::MessageFilter;
use json::Content;
pub(crate) use json::{HeaderText, given};
pub(crate) use request::{CheckedRequest, RequestRecord, RequestSummary, SentRequest, unsent};

/// A message to schedule: the flags of `send`, a line of its input, and a body of the API.
#[derive(Args, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub(crate) struct NewMessage {
    /// The topic to deliver to
    #[arg(long, short, value_name = "TOPIC")]
    target: Option<HeaderText>,
    /// The delay, such as 250ms, 15m, 30d or, with a zone, 1mo
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
    #[serde(rename = "for")]
    delay: Option<HeaderText>,
    /// The due time, such as 2027-01-05T09:00:00Z or '2027-01-05T09:00[Europe/Berlin]'
    #[arg(long, value_name = "INSTANT")]
    until: Option<HeaderText>,
    /// A name by which to cancel, reschedule or replace the message
    #[arg(long)]
    id: Option<HeaderText>,
    /// A label to cancel or list it by. Repeatable, up to 8 times
    #[arg(long = "tag", value_name = "TAG")]
    #[serde(default, alias = "tag", deserialize_with = "json::tags")]
    tags: Vec<HeaderText>,
    /// What to do if the id is pending: replace, keep or keep-due [default: replace]
    #[arg(long, value_name = "WHAT")]
    #[serde(alias = "if-pending")]
    if_pending: Option<HeaderText>,
    /// Let replacements postpone it no longer than this, counted from the first
    #[arg(long, value_name = "DURATION")]
    #[serde(alias = "max-wait")]
    max_wait: Option<HeaderText>,
    /// Have the id count as pending for this long after its delivery, for keep and keep-due
    #[arg(long, value_name = "DURATION")]
    remember: Option<HeaderText>,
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
    /// Repeat at a fixed rate such as 90s or, with a zone, by months such as 1mo; needs --id
    #[arg(long, value_name = "DURATION")]
    every: Option<HeaderText>,
    /// A series has no occurrence before this
    #[arg(long, value_name = "INSTANT")]
    start: Option<HeaderText>,
    /// A series has no occurrence after this
    #[arg(long, value_name = "INSTANT")]
    end: Option<HeaderText>,
    /// End a series after this many occurrences
    #[arg(long, value_name = "N")]
    times: Option<HeaderText>,
    /// What a series does with missed occurrences: once, all or skip
    #[arg(long, value_name = "WHAT")]
    misfire: Option<HeaderText>,
    /// The IANA time zone for --cron, for months and years, or for an instant without an offset
    #[arg(long)]
    zone: Option<HeaderText>,
}

impl NewMessage {
    /// Each control header, with the field that gives its value.
    fn controls(&mut self) -> [(&'static str, &mut Option<HeaderText>); 17] {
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
            (header::END, &mut self.end),
            (header::IF_PENDING, &mut self.if_pending),
            (header::MAX_WAIT, &mut self.max_wait),
            (header::REMEMBER, &mut self.remember),
        ]
    }

    /// This message, with whatever it leaves out or blank taken from `shared`.
    pub(crate) fn or(mut self, shared: &Self) -> Self {
        let mut shared = shared.clone();
        // Each of these groups has several ways to say one thing, so it is taken whole or not at all.
        if [&self.delay, &self.until, &self.start].into_iter().any(is_given) {
            (shared.delay, shared.until) = (None, None);
        } else {
            self.start = shared.start.take();
        }
        if self.key.is_none() && self.key_base64.is_none() {
            (self.key, self.key_base64) = (shared.key.take(), shared.key_base64.take());
        }
        if self.value.is_none() && self.value_base64.is_none() {
            (self.value, self.value_base64) = (shared.value.take(), shared.value_base64.take());
        }
        let has_own_zone = is_given(&self.zone);
        for ((_, own), (_, default)) in self.controls().into_iter().zip(shared.controls()) {
            *own = own.take().filter(|text| !text.is_blank()).or(default.take());
        }
        if !has_own_zone && !self.may_need_zone() {
            self.zone = None;
        }
        let tags = [shared.tags, self.tags].concat();
        Self { headers: [shared.headers, self.headers].concat(), tags, ..self }
    }

    fn may_need_zone(&self) -> bool {
        let is_not_fixed = |it: &HeaderText| kdelay_protocol::parse_duration(&it.0).is_err();
        [&self.cron, &self.until, &self.start, &self.end].into_iter().any(is_given)
            || [&self.delay, &self.every].into_iter().flatten().any(is_not_fixed)
    }

    fn is_series(&self) -> bool {
        is_given(&self.cron) || is_given(&self.every)
    }

    /// Whether `until` gives a series' start, which its author may take for the end.
    pub(crate) fn starts_by_until(&self) -> bool {
        self.is_series() && is_given(&self.until)
    }

    /// A series' start has no header of its own.
    fn move_start_to_until(&mut self) -> Result<(), &'static str> {
        if !is_given(&self.start) {
            return Ok(());
        }
        if !self.is_series() {
            return Err("`start` applies only to a series; add `cron` or `every`, or use `until`");
        }
        if is_given(&self.until) || is_given(&self.delay) {
            return Err(
                "in a series `until` and `for` give the start, as `start` does; keep only \
                        one, and give the last instant as `end`",
            );
        }
        self.until = self.start.take();
        Ok(())
    }

    pub(crate) fn check(mut self, rules: &Rules) -> Result<CheckedRequest, String> {
        if self.headers.iter().any(|(name, _)| name.contains('\0')) {
            return Err("a header's name holds a NUL, at which clients cut it; remove it".into());
        }
        self.move_start_to_until()?;
        let mut controls = Vec::from(self.controls().map(|(name, value)| (name, value.take())));
        // A file's line may repeat a tag that the flags give, and a message has room for few.
        let mut seen = HashSet::new();
        let tags = self.tags.iter().filter(|tag| !tag.is_blank() && seen.insert(tidy(&tag.0)));
        controls.extend(tags.map(|tag| (header::TAG, Some(tag.clone()))));
        let own = self.headers.into_iter();
        let own = own.map(|(name, value)| (name.into(), value.map(|text| text.0.into())));
        let key = bytes("key", self.key, self.key_base64)?;
        let value = bytes("value", self.value, self.value_base64)?;
        RequestRecord { key, value, headers: own.collect() }.with(controls).check(rules)
    }
}

fn is_given(field: &Option<HeaderText>) -> bool {
    field.as_ref().is_some_and(|text| !text.is_blank())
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

pub(crate) fn header_pair(text: &str) -> Result<(String, Option<HeaderText>), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), Some(HeaderText(value.to_owned()))))
}
