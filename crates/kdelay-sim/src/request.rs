//! A request as its producer means it, and the record that says so.
//!
//! The model works from the meaning and the engine from the record, so they share no parser.

use kdelay_engine::Filter;
use kdelay_protocol::{Dialect, Header, IfPending, Misfire, Record, UnixMillis};

/// The steps of every retry ladder, in milliseconds.
pub(crate) const LADDER: [u64; 3] = [50, 400, 1_200];

pub(crate) type Headers = Vec<(String, Option<Vec<u8>>)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl RawRecord {
    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), Some(value.to_string().into_bytes())));
        self
    }

    /// The last header of this name, as text.
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.iter().rfind(|it| it.0 == name)?.1.as_deref()?).ok()
    }

    pub(crate) fn bytes(&self) -> usize {
        let length = |field: &Option<Vec<u8>>| field.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter().map(|(name, value)| name.len() + length(value) + 2);
        length(&self.key) + length(&self.value) + headers.sum::<usize>()
    }

    pub(crate) fn lend<T>(&self, borrower: impl FnOnce(Record<'_>) -> T) -> T {
        let headers = self.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        let headers: Vec<Header<'_>> = headers.collect();
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        borrower(Record { key, value, headers: &headers })
    }
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    For(u64),
    Until(u64),
}

impl When {
    pub(crate) fn due(self, timestamp: u64) -> u64 {
        match self {
            Self::For(delay) => timestamp + delay,
            Self::Until(instant) => instant,
        }
    }
}

/// The messages that a filter means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    Target(&'static str),
    Tag(&'static str),
    IdPrefix(&'static str),
    Series,
    /// A request's partition, offset and timestamp.
    Source(i32, u64, u64),
    /// What joins its queue from the one time on, and before the other.
    Due(u64, u64),
}

impl Selection {
    pub fn filter(self) -> Filter {
        let mut filter = Filter::default();
        match self {
            Self::Target(target) => filter.target = Some(target.into()),
            Self::Tag(tag) => filter.tags.push(tag.into()),
            Self::IdPrefix(prefix) => filter.id_prefix = Some(prefix.into()),
            Self::Series => filter.series = true,
            Self::Source(partition, offset, timestamp) => {
                filter.source = Some((partition, offset, timestamp))
            }
            Self::Due(from, until) => {
                (filter.from, filter.until) = (Some(UnixMillis(from)), Some(UnixMillis(until)));
            }
        }
        filter
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Once(When),
    /// With `cron`, the interval is whole seconds that divide a minute.
    Series {
        every_ms: u64,
        times: Option<u64>,
        misfire: Misfire,
        cron: bool,
    },
    /// A ladder of which this many steps have been taken.
    Retry(usize),
    Cancel,
    Reschedule(When),
    /// False to resume.
    Pause(bool),
    /// Of the request's one tag, for its target or for every target.
    CancelTag {
        everywhere: bool,
    },
    /// An operator's, which is no record of the intake.
    CancelFilter(Selection),
    /// A delay without a unit.
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub kind: Kind,
    pub target: &'static str,
    pub id: Option<String>,
    pub partition: Option<i32>,
    pub max_late_ms: Option<u64>,
    pub spread_ms: Option<u64>,
    pub tags: Vec<&'static str>,
    pub if_pending: IfPending,
    pub max_wait_ms: Option<u64>,
    pub remember_ms: Option<u64>,
    /// Of a series.
    pub end: Option<u64>,
    /// The key, the value and the user's own headers.
    pub body: RawRecord,
}

impl Request {
    pub fn new(kind: Kind, target: &'static str) -> Self {
        let (id, partition, max_late_ms, spread_ms, body) = Default::default();
        let (tags, if_pending, max_wait_ms, remember_ms, end) = Default::default();
        Self {
            kind,
            target,
            id,
            partition,
            max_late_ms,
            spread_ms,
            tags,
            if_pending,
            max_wait_ms,
            remember_ms,
            end,
            body,
        }
    }

    #[must_use]
    pub fn tag(mut self, tag: &'static str) -> Self {
        self.tags.push(tag);
        self
    }

    #[must_use]
    pub fn if_pending(self, if_pending: IfPending) -> Self {
        Self { if_pending, ..self }
    }

    pub(crate) fn suits_the_first_release(&self) -> bool {
        let has_options = self.is_conditional() || self.remember_ms.or(self.end).is_some();
        !has_options
            && self.tags.is_empty()
            && !matches!(self.kind, Kind::Pause(_) | Kind::CancelFilter(_))
    }

    /// Whether its effect depends on what is pending.
    pub(crate) fn is_conditional(&self) -> bool {
        self.if_pending != IfPending::Replace || self.max_wait_ms.is_some()
    }

    #[must_use]
    pub fn id(self, id: &str) -> Self {
        Self { id: Some(id.to_owned()), ..self }
    }

    #[must_use]
    pub fn value(mut self, value: impl Into<Vec<u8>>) -> Self {
        self.body.value = Some(value.into());
        self
    }

    /// For a named request that cancels, or that is due at a whole second.
    fn etf1_record(&self) -> RawRecord {
        let key = self.id.as_ref().map(|id| format!("{}/{id}", self.target).into_bytes());
        let Kind::Once(When::Until(due)) = self.kind else {
            return RawRecord { key, ..RawRecord::default() };
        };
        let value = Some(self.body.value.clone().unwrap_or_default());
        let record = RawRecord { key, value, headers: Vec::new() };
        record.with("scheduler-epoch", due / 1_000).with("scheduler-target-topic", self.target)
    }

    pub(crate) fn record(&self, dialect: Dialect) -> RawRecord {
        if dialect == Dialect::Etf1 {
            return self.etf1_record();
        }
        let everywhere = self.kind == Kind::CancelTag { everywhere: true };
        let record =
            self.body.clone().with("delay-target", if everywhere { "*" } else { self.target });
        let record = self.tags.iter().fold(record, |record, tag| record.with("delay-tag", tag));
        let timed = |record: RawRecord, when| match when {
            When::For(delay) => record.with("delay-for", format!("{delay}ms")),
            When::Until(instant) => record.with("delay-until", instant),
        };
        let mut times = None;
        let mut record = match self.kind {
            Kind::Once(when) => timed(record, when),
            Kind::Series { every_ms, times: limit, misfire, cron } => {
                times = limit;
                let record = record.with("delay-misfire", misfire.as_str());
                if cron {
                    let expression = format!("*/{} * * * * *", every_ms / 1_000);
                    record.with("delay-cron", expression).with("delay-zone", "UTC")
                } else {
                    record.with("delay-every", format!("{every_ms}ms"))
                }
            }
            Kind::Retry(taken) => {
                let ladder = LADDER.map(|step| format!("{step}ms")).join(",");
                let record = record.with("delay-backoff", ladder);
                match taken {
                    0 => record,
                    _ => record.with("delayed-attempt", taken).with("delayed-target", self.target),
                }
            }
            Kind::Cancel | Kind::CancelTag { .. } => record.with("delay-op", "cancel"),
            Kind::Pause(paused) => record.with("delay-op", if paused { "pause" } else { "resume" }),
            Kind::CancelFilter(_) => panic!("an operator writes that to the ids topic"),
            Kind::Reschedule(when) => timed(record.with("delay-op", "reschedule"), when),
            Kind::Invalid => record.with("delay-for", 15),
        };
        for (name, value) in [
            ("delay-id", self.id.clone()),
            ("delay-times", times.map(|times| times.to_string())),
            ("delay-partition", self.partition.map(|partition| partition.to_string())),
            ("delay-max-late", self.max_late_ms.map(|limit| format!("{limit}ms"))),
            ("delay-spread", self.spread_ms.map(|spread| format!("{spread}ms"))),
            ("delay-if-pending", self.is_conditional().then(|| self.if_pending.as_str().into())),
            ("delay-max-wait", self.max_wait_ms.map(|limit| format!("{limit}ms"))),
            ("delay-remember", self.remember_ms.map(|span| format!("{span}ms"))),
            ("delay-end", self.end.map(|end| end.to_string())),
        ] {
            record.headers.extend(value.map(|value| (name.to_owned(), Some(value.into_bytes()))));
        }
        record
    }
}
