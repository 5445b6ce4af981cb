//! The flags that choose messages, for `ls`, `cancel`, `export` and `dead`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use kdelay_protocol::{UnixMillis, checked_topic, header, parse_duration, parse_instant, tidy};

use crate::message::{HeaderText, MessageFilter, header_pair};

/// The ids of the flags, but for `target`, which also goes with a message's id.
pub(super) const CONDITIONS: [&str; 10] = [
    "tags",
    "id_prefix",
    "key",
    "headers",
    "series",
    "from",
    "until",
    "requested_from",
    "requested_until",
    "source",
];

#[derive(Args)]
#[command(next_help_heading = "Filters, all of which a message must meet")]
pub(super) struct FilterOptions {
    /// Its target
    #[arg(long, short, value_name = "TOPIC")]
    pub(super) target: Option<String>,
    /// A tag that it has. Repeatable
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<HeaderText>,
    /// How its id begins
    #[arg(long, value_name = "TEXT")]
    id_prefix: Option<HeaderText>,
    /// Its key
    #[arg(long, short)]
    key: Option<HeaderText>,
    /// A header that it has. Repeatable
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header_pair)]
    headers: Vec<(String, Option<HeaderText>)>,
    /// It is a series
    #[arg(long)]
    series: bool,
    /// It is due at or after this instant, or this long from now
    #[arg(long, value_name = "TIME", value_parser = time_ahead)]
    from: Option<Time>,
    /// It is due before this instant, or this long from now
    #[arg(long, value_name = "TIME", value_parser = time_ahead)]
    until: Option<Time>,
    /// It was requested at or after this instant, or this long ago
    #[arg(long, value_name = "TIME", value_parser = time_ago, allow_hyphen_values = true)]
    requested_from: Option<Time>,
    /// It was requested before this instant, or this long ago
    #[arg(long, value_name = "TIME", value_parser = time_ago, allow_hyphen_values = true)]
    requested_until: Option<Time>,
    /// Its delayed-source, which names one message
    #[arg(long)]
    source: Option<HeaderText>,
}

impl FilterOptions {
    /// Durations count from `now`.
    pub(super) fn at(self, now: UnixMillis) -> Result<MessageFilter> {
        let target = self.target.as_deref().map(tidy).filter(|&it| it != header::EVERY_TARGET);
        let target = target.map(checked_topic).transpose().context("--target")?.map(str::to_owned);
        let (from, until) = range(self.from, self.until, "", now)?;
        let (requested_from, requested_until) =
            range(self.requested_from, self.requested_until, "requested-", now)?;
        let Self { tags, id_prefix, key, headers, series, source, .. } = self;
        let source = source.map(|source| source.0);
        Ok(MessageFilter {
            target,
            tags,
            id_prefix,
            key,
            headers,
            series,
            from,
            until,
            requested_from,
            requested_until,
            source,
        })
    }
}

/// The instants of the flags `--{prefix}from` and `--{prefix}until`.
pub(super) fn range(
    from: Option<Time>,
    until: Option<Time>,
    prefix: &str,
    now: UnixMillis,
) -> Result<(Option<UnixMillis>, Option<UnixMillis>)> {
    let [from, until] = [from, until].map(|time| time.map(|it| it.instant(now)));
    let is_empty = from.zip(until).is_some_and(|(from, until)| from >= until);
    ensure!(!is_empty, "--{prefix}from must be earlier than --{prefix}until");
    Ok((from, until))
}

#[derive(Clone, Copy)]
pub(super) enum Time {
    At(UnixMillis),
    Ahead(Duration),
    Ago(Duration),
}

impl Time {
    fn instant(self, now: UnixMillis) -> UnixMillis {
        match self {
            Self::At(instant) => instant,
            Self::Ahead(span) => now.saturating_add(span),
            Self::Ago(span) => now.saturating_sub(span),
        }
    }
}

fn time_ahead(text: &str) -> Result<Time> {
    if text.trim_end().ends_with("ago") {
        return time_ago(text);
    }
    time(text, parse_duration(text).ok().map(Time::Ahead), "a duration from now such as 12h")
}

/// `2h`, `-2h` and `2h ago` are the same.
pub(super) fn time_ago(text: &str) -> Result<Time> {
    let span = text.trim().trim_start_matches('-').trim_end_matches("ago").trim_end();
    time(text, parse_duration(span).ok().map(Time::Ago), "how long ago, such as 2h")
}

fn time(text: &str, as_span: Option<Time>, other_form: &str) -> Result<Time> {
    if text.trim().eq_ignore_ascii_case("now") {
        return Ok(Time::Ahead(Duration::ZERO));
    }
    parse_instant(text, None).map(Time::At).or_else(|not_an_instant| {
        as_span.ok_or_else(|| anyhow!("{not_an_instant}, or {other_form}"))
    })
}
