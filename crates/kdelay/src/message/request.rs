//! A request on its way to an intake.
//!
//! Invariant: only a request that the intake's rules accept, in the intake's dialect, becomes a
//! `CheckedRequest`.

use kdelay_kafka::client::Appended;
use kdelay_protocol::{
    Dialect, Header, IfPending, Record, Request, Rules, Schedule, Source, UnixMillis, header,
};
use serde::Serialize;

use super::json::HeaderText;
use crate::clock::now;

#[derive(Clone, Default)]
pub(crate) struct RequestRecord {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// What a request asks for, as the service will read it.
#[derive(Serialize)]
pub(crate) struct RequestSummary {
    pub(crate) id: Option<String>,
    pub(crate) target: Option<String>,
    /// `None` for a cancel.
    pub(crate) due: Option<UnixMillis>,
    /// Whether a message that is pending with its id may decide the time instead.
    #[serde(skip)]
    pub(crate) is_conditional: bool,
}

/// A request that is in the intake.
#[derive(Serialize)]
pub(crate) struct SentRequest {
    #[serde(flatten)]
    pub(crate) summary: RequestSummary,
    pub(crate) source: String,
}

pub(crate) struct CheckedRequest {
    pub(crate) record: RequestRecord,
    pub(crate) summary: RequestSummary,
}

impl RequestRecord {
    /// Adds the control headers that have a value.
    pub(super) fn with(mut self, controls: Vec<(&str, Option<HeaderText>)>) -> Self {
        let given = controls.into_iter().filter_map(|(name, value)| Some((name, value?.0)));
        self.headers.extend(given.map(|(name, value)| (name.into(), Some(value.into()))));
        self
    }

    /// Calls `f` with this as a `Record`, whose header list lives only for the call.
    pub(crate) fn view<T>(&self, f: impl FnOnce(Record<'_>) -> T) -> T {
        let headers: Vec<Header> =
            self.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
        f(Record { key: self.key.as_deref(), value: self.value.as_deref(), headers: &headers })
    }

    /// Translates a request from kdelay's own dialect into that of `rules`, and checks it.
    pub(crate) fn check(self, rules: &Rules) -> Result<CheckedRequest, String> {
        let record = match rules.dialect {
            Dialect::Kdelay => self,
            Dialect::Etf1 => self.into_etf1(rules)?,
        };
        let summary = record.summary(rules, unsent())?;
        Ok(CheckedRequest { record, summary })
    }

    /// Reads a request that is in the dialect of `rules` already.
    pub(crate) fn summary(
        &self,
        rules: &Rules,
        source: Source<'_>,
    ) -> Result<RequestSummary, String> {
        self.view(|record| {
            let request = rules.read(record, source).map_err(|refusal| refusal.detail)?;
            let is_conditional = matches!(&request, Request::Schedule(it) if is_conditional(it));
            let (id, target, due) = match request {
                Request::Schedule(it) => {
                    let ceiling = it.max_wait.map(|wait| source.timestamp.saturating_add(wait));
                    (it.id, Some(it.target), Some(it.due.min(ceiling.unwrap_or(it.due))))
                }
                Request::Cancel { id, target, .. } => (Some(id), target, None),
                Request::Reschedule { id, target, due } => (Some(id), Some(target), Some(due)),
                Request::CancelTag { target, .. } => (None, target, None),
                Request::Pause { id, target, .. } => (Some(id), Some(target), None),
            };
            let id = id.map(|id| String::from_utf8_lossy(id).into_owned());
            Ok(RequestSummary { id, target: target.map(str::to_owned), due, is_conditional })
        })
    }

    fn into_etf1(self, rules: &Rules) -> Result<Self, String> {
        let mut rules = Rules { dialect: Dialect::Kdelay, ..rules.clone() };
        self.view(|record| {
            if record.last_header(header::OP) == Some(b"cancel") {
                // Its ids are per intake, so a cancel needs no target.
                rules.default_target = Some("any".to_owned());
                rules.allowed_targets.clear();
            }
            let schedule = match rules.read(record, unsent()).map_err(|refusal| refusal.detail)? {
                Request::Cancel { id, .. } => {
                    return Ok(Self { key: Some(id.to_vec()), ..Self::default() });
                }
                Request::Reschedule { .. } => {
                    return Err("an etf1 intake has no reschedule; send the message again".into());
                }
                Request::CancelTag { .. } | Request::Pause { .. } => {
                    return Err("an etf1 intake has no tags, and cannot pause an id".into());
                }
                Request::Schedule(schedule) => schedule,
            };
            if schedule.is_tagged || is_conditional(&schedule) || schedule.remember.is_some() {
                return Err(
                    "an etf1 intake has no tags, and a repeated id always replaces; remove \
                            the tags, if-pending, max-wait and remember"
                        .into(),
                );
            }
            let is_plain = schedule.series.is_none()
                && schedule.partition.is_none()
                && schedule.max_late.is_none()
                && schedule.attempt.is_none();
            let (true, Some(id), Some(value)) = (is_plain, schedule.id, record.value) else {
                return Err("an etf1 intake needs an id and a value, and has no series, ladders, \
                            lateness limits or choice of partition"
                    .into());
            };
            let epoch = schedule.due.0.div_ceil(1000).to_string();
            let controls = [
                (header::SCHEDULER_EPOCH, Some(epoch.as_bytes())),
                (header::SCHEDULER_TARGET_TOPIC, Some(schedule.target.as_bytes())),
                (header::SCHEDULER_TARGET_KEY, record.key),
            ];
            let controls = controls.into_iter().filter_map(|(name, value)| {
                Some((name.as_bytes().to_vec(), Some(value?.to_vec())))
            });
            let own = self.headers.iter().filter(|(name, _)| !name.starts_with(b"delay-"));
            let headers = controls.chain(own.cloned()).collect();
            Ok(Self { key: Some(id.to_vec()), value: Some(value.to_vec()), headers })
        })
    }
}

fn is_conditional(schedule: &Schedule<'_>) -> bool {
    schedule.if_pending != IfPending::Replace || schedule.max_wait.is_some()
}

/// Stands in for the offset and timestamp that the broker has yet to give.
pub(crate) fn unsent() -> Source<'static> {
    Source { topic: "unsent", partition: 0, offset: 0, timestamp: now(), occurrence: None }
}

impl CheckedRequest {
    /// Two partitions have no order within a millisecond, so a request without a key goes where
    /// its id would as the key. That is the id as the service reads it, without quotes or spaces.
    pub(crate) fn partition(&self, partitions: usize) -> Option<i32> {
        self.partition_of_id(partitions).filter(|_| self.record.key.is_none())
    }

    pub(crate) fn partition_of_id(&self, partitions: usize) -> Option<i32> {
        let id = self.summary.id.as_ref()?;
        let partitions = u32::try_from(partitions).ok().filter(|&count| count > 0)?;
        Dialect::Kdelay.partition_for(id.as_bytes(), partitions).try_into().ok()
    }

    /// Reads the request again with the broker's timestamp, which fixes its due time.
    pub(crate) fn sent(self, rules: &Rules, intake: &str, appended: Appended) -> SentRequest {
        let Appended { partition, offset, timestamp } = appended;
        let source = Source { topic: intake, partition, offset, timestamp, occurrence: None };
        let summary = self.record.summary(rules, source).unwrap_or(self.summary);
        SentRequest { summary, source: source.to_string() }
    }
}
