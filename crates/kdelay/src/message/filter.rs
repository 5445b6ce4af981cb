//! Which pending messages are meant, as the API's queries and bodies say it.
//!
//! Invariant: a condition that is given but empty is an error, since without it more would match.

use std::ops::Not;

use kdelay_engine::Filter;
use kdelay_protocol::{MAX_TAGS, Source, UnixMillis, checked_topic, header, tidy};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::header_pair;
use super::json::{self, HeaderText, Headers, given};

/// Every partition logs a cancel's filter.
const MAX_BYTES: usize = 16 << 10;

/// A message must meet every condition.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a JSON object")]
pub(crate) struct MessageFilter {
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) target: Option<String>,
    #[serde(alias = "tag", deserialize_with = "tags", skip_serializing_if = "Vec::is_empty")]
    pub(crate) tags: Vec<HeaderText>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) id_prefix: Option<HeaderText>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<HeaderText>,
    #[serde(deserialize_with = "headers", skip_serializing_if = "Vec::is_empty")]
    pub(crate) headers: Headers,
    #[serde(deserialize_with = "series", skip_serializing_if = "Not::not")]
    pub(crate) series: bool,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) from: Option<UnixMillis>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<UnixMillis>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) requested_from: Option<UnixMillis>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) requested_until: Option<UnixMillis>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<String>,
}

const EMPTY: &str = "is empty; give a value, or leave it out";
const ONLY_TRUE: &str = "series can only be true; without it, series and one-shots both match";

fn not_empty<T, E: de::Error>(list: Vec<T>) -> Result<Vec<T>, E> {
    if list.is_empty() { Err(E::custom(format_args!("it {EMPTY}"))) } else { Ok(list) }
}

fn tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HeaderText>, D::Error> {
    not_empty(json::tags(deserializer)?)
}

fn headers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Headers, D::Error> {
    not_empty(json::headers(deserializer)?)
}

/// False would read like "only one-shots".
fn series<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    bool::deserialize(deserializer)?.then_some(true).ok_or_else(|| de::Error::custom(ONLY_TRUE))
}

type Pairs = Vec<(String, String)>;

impl MessageFilter {
    /// Reads its parameters, and returns the others with it.
    pub(crate) fn from_query(pairs: Pairs) -> Result<(Self, Pairs), String> {
        let (mut filter, mut rest) = (Self::default(), Vec::new());
        for (name, text) in pairs {
            let instant = || {
                let millis = text.parse().map(UnixMillis);
                millis.map_err(|_| format!("{name} is not an instant in Unix milliseconds"))
            };
            let mut is_repeated = false;
            match name.as_str() {
                // A query's empty target has always meant any, and a query changes nothing.
                "target" if tidy(&text).is_empty() => {}
                "target" => is_repeated = filter.target.replace(text).is_some(),
                "tag" => filter.tags.push(HeaderText(text)),
                "id_prefix" => is_repeated = filter.id_prefix.replace(HeaderText(text)).is_some(),
                "key" => is_repeated = filter.key.replace(HeaderText(text)).is_some(),
                "header" => {
                    filter
                        .headers
                        .push(header_pair(&text).map_err(|fix| format!("header: {fix}"))?);
                }
                "series" if text.eq_ignore_ascii_case("true") => filter.series = true,
                "series" => return Err(ONLY_TRUE.into()),
                "from" => is_repeated = filter.from.replace(instant()?).is_some(),
                "until" => is_repeated = filter.until.replace(instant()?).is_some(),
                "requested_from" => {
                    is_repeated = filter.requested_from.replace(instant()?).is_some()
                }
                "requested_until" => {
                    is_repeated = filter.requested_until.replace(instant()?).is_some()
                }
                "source" => is_repeated = filter.source.replace(text).is_some(),
                _ => rest.push((name.clone(), text)),
            }
            if is_repeated {
                return Err(format!("{name} is given twice; keep one"));
            }
        }
        Ok((filter, rest))
    }

    /// Its parameters, of which those that are `None` are to be left out.
    pub(crate) fn to_query(&self) -> Vec<(&'static str, Option<String>)> {
        let text = |field: &Option<HeaderText>| field.clone().map(|text| text.0);
        let millis = |field: Option<UnixMillis>| field.map(|instant| instant.to_string());
        let mut query = vec![
            ("target", self.target.clone()),
            ("id_prefix", text(&self.id_prefix)),
            ("key", text(&self.key)),
            ("series", self.series.then(|| "true".to_owned())),
            ("from", millis(self.from)),
            ("until", millis(self.until)),
            ("requested_from", millis(self.requested_from)),
            ("requested_until", millis(self.requested_until)),
            ("source", self.source.clone()),
        ];
        query.extend(self.tags.iter().map(|tag| ("tag", Some(tag.0.clone()))));
        let pair =
            |(name, value): &(String, _)| format!("{name}={}", text(value).unwrap_or_default());
        query.extend(self.headers.iter().map(|header| ("header", Some(pair(header)))));
        query
    }

    /// How many conditions it has besides a target.
    pub(crate) fn conditions(&self) -> usize {
        self.to_query().iter().filter(|(name, value)| *name != "target" && value.is_some()).count()
    }

    pub(crate) fn check(self, intake: &str) -> Result<Filter, String> {
        let texts = self.to_query().into_iter().filter_map(|(name, text)| Some((name, text?)));
        let texts = Vec::from_iter(texts);
        if let Some((name, _)) = texts.iter().find(|(_, text)| tidy(text).is_empty()) {
            return Err(format!("{name} {EMPTY}"));
        }
        if texts.iter().map(|(_, text)| text.len()).sum::<usize>() > MAX_BYTES {
            return Err(format!("the filter is over {MAX_BYTES} bytes; shorten it"));
        }
        if self.tags.len() > MAX_TAGS {
            return Err(format!("a message must have every tag given, and has {MAX_TAGS} at most"));
        }
        let target = self.target.as_deref().map(tidy).filter(|&it| it != header::EVERY_TARGET);
        let target =
            target.map(checked_topic).transpose().map_err(|why| format!("target {why}"))?;
        Ok(Filter {
            target: target.map(str::to_owned),
            tags: self.tags.iter().map(|tag| tidy(&tag.0).into()).collect(),
            // No id begins with a space, but one at the end of a prefix narrows it.
            id_prefix: self.id_prefix.map(|prefix| prefix.0.trim_start().into()),
            key: self.key.map(|key| key.0.into()),
            headers: self.headers.into_iter().map(checked_header).collect::<Result<_, _>>()?,
            series: self.series,
            from: self.from,
            until: self.until,
            requested_from: self.requested_from,
            requested_until: self.requested_until,
            source: self.source.map(|source| checked_source(&source, intake)).transpose()?,
            by: None,
        })
    }
}

fn checked_header(
    (name, value): (String, Option<HeaderText>),
) -> Result<(Vec<u8>, Vec<u8>), String> {
    match (name.trim(), value) {
        ("", _) | (_, None) => Err("a header to match needs a name and a value".into()),
        (name, Some(value)) => Ok((name.into(), value.0.into())),
    }
}

/// An occurrence's number is passed over, so any delivery of a series names the series.
fn checked_source(text: &str, intake: &str) -> Result<(i32, u64, u64), String> {
    let Some(Source { topic, partition, offset, timestamp, .. }) = Source::parse(tidy(text)) else {
        return Err(format!(
            "source is not TOPIC/PARTITION/OFFSET@TIMESTAMP; give all of it, such as \
             {intake}/3/17@1799138700000"
        ));
    };
    if topic != intake {
        return Err(format!(
            "the source is of the intake {topic:?}, and this is {intake}; choose the intake with \
             --intake or ?intake=, or ask the service that has it"
        ));
    }
    Ok((partition, offset, timestamp.0))
}
