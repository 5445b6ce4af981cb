//! A request as its producer means it, and the record that says so.
//!
//! The model works from the meaning and the engine from the record, so they share no parser.

use kdelay_protocol::{Dialect, Header, Misfire, Record};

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
    /// The key, the value and the user's own headers.
    pub body: RawRecord,
}

impl Request {
    pub fn new(kind: Kind, target: &'static str) -> Self {
        let body = RawRecord::default();
        Self { kind, target, id: None, partition: None, max_late_ms: None, spread_ms: None, body }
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
        let record = self.body.clone().with("delay-target", self.target);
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
            Kind::Cancel => record.with("delay-op", "cancel"),
            Kind::Reschedule(when) => timed(record.with("delay-op", "reschedule"), when),
            Kind::Invalid => record.with("delay-for", 15),
        };
        for (name, value) in [
            ("delay-id", self.id.clone()),
            ("delay-times", times.map(|times| times.to_string())),
            ("delay-partition", self.partition.map(|partition| partition.to_string())),
            ("delay-max-late", self.max_late_ms.map(|limit| format!("{limit}ms"))),
            ("delay-spread", self.spread_ms.map(|spread| format!("{spread}ms"))),
        ] {
            record.headers.extend(value.map(|value| (name.to_owned(), Some(value.into_bytes()))));
        }
        record
    }
}
