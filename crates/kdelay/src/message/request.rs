//! A request on its way to an intake.
//!
//! Invariant: only a request that the intake's rules accept, in the intake's dialect, is `Checked`.

use kdelay_kafka::client::Appended;
use kdelay_protocol::{Dialect, Header, Record, Request, Rules, Source, UnixMillis, header};

use super::Text;
use crate::http::wire::{Move, Scheduled};
use crate::now;

#[derive(Clone, Default)]
pub(crate) struct Draft {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// What a request asks for, as the service will read it.
pub(crate) struct Meaning {
    pub(crate) id: Option<String>,
    pub(crate) target: Option<String>,
    /// `None` for a cancel.
    pub(crate) due: Option<UnixMillis>,
}

pub(crate) struct Checked {
    pub(crate) draft: Draft,
    pub(crate) meaning: Meaning,
}

impl Draft {
    pub(crate) fn cancel(id: Text, target: Option<String>) -> Self {
        Self::change("cancel", id, target)
    }

    pub(crate) fn reschedule(request: Move) -> Result<Self, String> {
        if [&request.delay, &request.until].into_iter().flatten().all(Text::is_blank) {
            return Err("a reschedule needs its new time: give `for` or `until`".into());
        }
        Ok(Self::change("reschedule", request.id, request.target).with([
            (header::FOR, request.delay),
            (header::UNTIL, request.until),
            (header::ZONE, request.zone),
        ]))
    }

    fn change(op: &str, id: Text, target: Option<String>) -> Self {
        Self::default().with([
            (header::OP, Some(Text(op.to_owned()))),
            (header::ID, Some(id)),
            (header::TARGET, target.map(Text)),
        ])
    }

    pub(super) fn with<const N: usize>(mut self, controls: [(&str, Option<Text>); N]) -> Self {
        let given = controls.into_iter().filter_map(|(name, value)| Some((name, value?.0)));
        self.headers.extend(given.map(|(name, value)| (name.into(), Some(value.into()))));
        self
    }

    pub(crate) fn lend<T>(&self, to: impl FnOnce(Record<'_>) -> T) -> T {
        let headers: Vec<Header> =
            self.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
        to(Record { key: self.key.as_deref(), value: self.value.as_deref(), headers: &headers })
    }

    /// Takes a draft in kdelay's own dialect, and puts it into that of `rules`.
    pub(crate) fn check(self, rules: &Rules) -> Result<Checked, String> {
        let draft = match rules.dialect {
            Dialect::Kdelay => self,
            Dialect::Etf1 => self.into_etf1(rules)?,
        };
        let meaning = draft.meaning(rules, unsent())?;
        Ok(Checked { draft, meaning })
    }

    /// Reads a draft that is in the dialect of `rules` already.
    pub(crate) fn meaning(&self, rules: &Rules, source: Source<'_>) -> Result<Meaning, String> {
        self.lend(|record| {
            let (id, target, due) = match rules.read(record, source).map_err(|r| r.detail)? {
                Request::Schedule(it) => (it.id, Some(it.target), Some(it.due)),
                Request::Cancel { id, target, .. } => (Some(id), target, None),
                Request::Reschedule { id, target, due } => (Some(id), Some(target), Some(due)),
            };
            let id = id.map(|id| String::from_utf8_lossy(id).into_owned());
            Ok(Meaning { id, target: target.map(str::to_owned), due })
        })
    }
}

/// Stands in for the place that the broker has yet to give.
pub(crate) fn unsent() -> Source<'static> {
    Source { topic: "unsent", partition: 0, offset: 0, timestamp: now(), occurrence: None }
}

impl Checked {
    /// Two partitions have no order within a millisecond, so a request without a key goes where
    /// its id would as the key. That is the id as the service reads it, without quotes or spaces.
    pub(crate) fn partition(&self, partitions: usize) -> Option<i32> {
        let id = self.meaning.id.as_ref().filter(|_| self.draft.key.is_none())?;
        let partitions = u32::try_from(partitions).ok().filter(|&count| count > 0)?;
        Dialect::Kdelay.partition_for(id.as_bytes(), partitions).try_into().ok()
    }

    /// The meaning once the broker has stamped the request, which fixes its due time.
    pub(crate) fn sent(self, rules: &Rules, intake: &str, appended: Appended) -> Scheduled {
        let Appended { partition, offset, timestamp } = appended;

        let source = Source { topic: intake, partition, offset, timestamp, occurrence: None };
        let Meaning { id, target, due } = self.draft.meaning(rules, source).unwrap_or(self.meaning);
        Scheduled { id, target, due, source: source.to_string() }
    }
}
