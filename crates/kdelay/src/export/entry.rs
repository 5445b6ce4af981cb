//! One line of an export, and what importing it writes.

use std::borrow::Cow;
use std::ops::Not;

use kdelay_engine::{Stored, check_import};
use kdelay_protocol::{Dialect, Header, Record, Rules, UnixMillis};
use kdelay_slotlog::{Imported, Meta, Notice, Pauses, Rate, Role, Serial, Version};
use serde::{Deserialize, Serialize};

use super::bytes::Bytes;
use super::series::SeriesLine;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Message,
    Remembered,
    Request,
    Pause,
    Limit,
    Redirect,
    End,
}

/// One struct for every kind, since serde reads a tagged enum at a third of the speed.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub(crate) struct Line<'a> {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    target: Option<Cow<'a, str>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    id: Option<Bytes<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<UnixMillis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    key: Option<Bytes<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    value: Option<Bytes<'a>>,
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(Bytes<'a>, Option<Bytes<'a>>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_late_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remember_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    series: Option<Box<SeriesLine>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    superseded_at: Option<UnixMillis>,
    #[serde(default, skip_serializing_if = "Not::not")]
    paused: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    resent: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    etf1: bool,
    /// In hex, since many programs read a JSON number as a double.
    #[serde(skip_serializing_if = "Option::is_none")]
    timing: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    entries: Option<u64>,
}

/// What a line that has been checked stands for.
pub(crate) enum Entry<'a> {
    /// A record for the intake. It was a pending message or a remembered id, unless that is `None`.
    Request(Option<Box<Imported<'a>>>),
    Notice(Notice),
    /// How many lines lie between the first and this one.
    End(u64),
}

impl<'a> Line<'a> {
    /// An unread request that the exporter's rules refused. The importing service judges it again.
    pub(crate) fn request(record: Record<'a>) -> Self {
        let headers =
            record.headers.iter().map(|&(name, value)| (name.into(), value.map(Bytes::from)));
        let (key, value) = (record.key.map(Bytes::from), record.value.map(Bytes::from));
        Self { kind: Kind::Request, key, value, headers: headers.collect(), ..Self::default() }
    }

    pub(crate) fn stored(Stored { target, role, payload, source }: Stored<'a>) -> Self {
        let (meta, request) = (&payload.meta, Self::request(payload.request()));
        let (kind, timing, superseded_at) = match role {
            Role::Remembered(timing) => {
                (Kind::Remembered, timing.map(|it| format!("{it:x}")), None)
            }
            Role::Superseded(at) => (Kind::Message, None, Some(at)),
            Role::Pending | Role::Resent => (Kind::Message, None, None),
        };
        Self {
            kind,
            target: Some(target.into()),
            id: meta.id.map(Bytes::from),
            due: Some(meta.due),
            source: Some(source),
            partition: meta.partition,
            max_late_ms: meta.max_late_ms,
            attempt: meta.attempt,
            remember_ms: meta.options.as_ref().and_then(|it| it.remember_ms),
            series: meta.recurrence.as_deref().map(|it| Box::new(it.into())),
            superseded_at,
            paused: meta.is_paused(),
            resent: role == Role::Resent,
            etf1: meta.dialect == Dialect::Etf1,
            timing,
            ..request
        }
    }

    /// What operators have set, each with its target.
    pub(crate) fn settings(pauses: &'a Pauses) -> Vec<(&'a str, Self)> {
        let of =
            |kind, target: &'a str| Self { kind, target: Some(target.into()), ..Self::default() };
        let mut lines =
            Vec::from_iter(pauses.targets.iter().map(|it| (&**it, of(Kind::Pause, it))));
        for (target, set) in &pauses.overrides {
            let limit =
                set.rate.map(|it| Self { rate: Some(it.per_second()), ..of(Kind::Limit, target) });
            let redirect = set
                .redirect
                .as_ref()
                .map(|it| Self { to: Some(it.to_string()), ..of(Kind::Redirect, target) });
            lines.extend(limit.into_iter().chain(redirect).map(|line| (&**target, line)));
        }
        lines
    }

    pub(crate) fn end(entries: u64) -> Self {
        Self { kind: Kind::End, entries: Some(entries), ..Self::default() }
    }

    pub(crate) fn is_remembered(&self) -> bool {
        self.kind == Kind::Remembered
    }

    /// Calls `with` with its record, which gets `last` as a further header.
    pub(crate) fn record<T>(
        &self,
        last: Option<Header<'_>>,
        with: impl FnOnce(Record<'_>) -> T,
    ) -> T {
        fn bytes<'b>(field: &'b Option<Bytes<'_>>) -> Option<&'b [u8]> {
            field.as_ref().map(|it| &*it.0)
        }
        let headers = self.headers.iter().map(|(name, value)| (&*name.0, bytes(value)));
        let headers = Vec::from_iter(headers.chain(last));
        with(Record { key: bytes(&self.key), value: bytes(&self.value), headers: &headers })
    }

    pub(crate) fn check(&self, rules: &Rules) -> Result<Entry<'_>, String> {
        let allowed = |rules: &Rules, topic: Option<&str>, field: &str| {
            let topic = topic.ok_or_else(|| format!("it has no {field}"))?;
            rules.check_target(topic).map_err(|refusal| refusal.detail)
        };
        match self.kind {
            Kind::Request => return Ok(Entry::Request(None)),
            Kind::End => return Ok(Entry::End(self.entries.ok_or("it has no entries")?)),
            // These may speak of a name that has been retired.
            Kind::Pause | Kind::Limit | Kind::Redirect | Kind::Remembered => {
                allowed(&Rules::default(), self.target.as_deref(), "target")?
            }
            Kind::Message => allowed(rules, self.target.as_deref(), "target")?,
        }
        let target = self.target.as_deref().unwrap_or_default();
        Ok(Entry::Notice(match self.kind {
            Kind::Pause => Notice::Pause { target: target.into(), paused: true },
            Kind::Limit => {
                let rate = self.rate.and_then(Rate::new).ok_or("it has no rate above 0")?;
                Notice::Limit { target: target.into(), rate: Some(rate) }
            }
            Kind::Redirect => {
                allowed(rules, self.to.as_deref(), "to")?;
                Notice::Redirect { target: target.into(), to: self.to.as_deref().map(Into::into) }
            }
            _ => return Ok(Entry::Request(Some(self.imported(target)?.into()))),
        }))
    }

    fn imported<'b>(&'b self, target: &'b str) -> Result<Imported<'b>, String> {
        let timing = self.timing.as_ref().map(|hex| u64::from_str_radix(hex, 16)).transpose();
        let role = match (self.kind, self.superseded_at) {
            (Kind::Remembered, _) => Role::Remembered(timing.map_err(|_| "its timing is not hex")?),
            (_, Some(at)) => Role::Superseded(at),
            _ if self.resent => Role::Resent,
            _ => Role::Pending,
        };
        let mut meta = Meta {
            due: self.due.ok_or("it has no due")?,
            dialect: if self.etf1 { Dialect::Etf1 } else { Dialect::Kdelay },
            id: self.id.as_ref().map(|id| &*id.0),
            partition: self.partition,
            max_late_ms: self.max_late_ms,
            attempt: self.attempt,
            recurrence: self.series.as_ref().map(|it| it.recurrence().map(Box::new)).transpose()?,
            ..Meta::default()
        };
        // The service gives a pause the version of the request that imports it.
        let unknown = Version { appended: UnixMillis(0), partition: 0, serial: Serial(0) };
        let options = meta.options_mut();
        (options.origin, options.remember_ms) = (self.source.clone(), self.remember_ms);
        options.pause = self.paused.then_some((true, unknown));
        let imported = Imported { target, role, meta };
        check_import(&imported).map(|()| imported)
    }
}
