//! The route that finds one message's events.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kdelay_engine::Events;
use kdelay_node::Stability;
use kdelay_protocol::{Dialect, Event, EventKind, Record, UnixMillis};
use serde::Deserialize;

use super::error::{ApiError, ApiResult};
use super::params;
use super::state::{KAFKA_TIMEOUT, Scope};
use super::wire::{Trace, TracedEvent};
use crate::scan::{SEARCH_TIME, STEP};

/// With this many events, a page takes no further step.
const PAGE: usize = 1000;
/// Nor does it after this long, once it has gone back to where the latest message began.
const QUICK_SEARCH_TIME: Duration = Duration::from_millis(250);
/// How far an event's own time may be from its record's timestamp.
const TIMESTAMP_MARGIN: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TraceQuery {
    #[serde(default, deserialize_with = "params::optional_text")]
    id: Option<String>,
    #[serde(default, deserialize_with = "params::optional_text")]
    source: Option<String>,
    #[serde(default, deserialize_with = "params::optional_text")]
    target: Option<String>,
    #[serde(default, deserialize_with = "params::optional_text")]
    group: Option<String>,
    from: Option<UnixMillis>,
    until: Option<UnixMillis>,
    after: Option<String>,
}

pub(super) fn trace(scope: &Scope, query: TraceQuery) -> ApiResult<Trace> {
    if query.id.is_some() == query.source.is_some() {
        return Err(ApiError::invalid("give either `id` or `source`"));
    }
    if scope.intake.options.events == Some(Events::Off) {
        return Err(ApiError::invalid("this intake keeps no events; run it with --events named"));
    }
    let started = Instant::now();
    let mut scan = params::scan(scope, &scope.topics.events, query.after.as_deref())?;
    let from = query.from.map(|it| it.saturating_sub(TIMESTAMP_MARGIN));
    scan.narrow(from, query.until.map(|it| it.saturating_add(TIMESTAMP_MARGIN)))?;
    // An id's events lie elsewhere only if the topic has gained partitions since.
    let partitions = scan.unread.len() as u32;
    let home = query
        .id
        .as_ref()
        .map(|id| Dialect::Kdelay.partition_for(id.as_bytes(), partitions) as usize);
    let mut found: Vec<(u64, Event)> = Vec::new();
    // Otherwise the partition with the most left, so that all go back at about the same pace.
    while let Some((partition, _)) = (scan.unread.iter().enumerate())
        .filter(|(_, unread)| !unread.is_empty())
        .max_by_key(|&(partition, unread)| (Some(partition) == home, unread.end - unread.start))
    {
        scan.step_back(partition, STEP, |fetched| {
            found.extend(query.matching(fetched.record).map(|event| (fetched.offset, event)));
        })?;
        let has_beginning =
            home.is_some() && found.iter().any(|it| it.1.event == EventKind::Scheduled);
        let limit = if has_beginning { QUICK_SEARCH_TIME } else { SEARCH_TIME };
        if started.elapsed() >= limit || found.len() >= PAGE {
            break;
        }
    }
    found.sort_by_key(|(offset, event)| (event.at, *offset));
    let mut events: Vec<_> =
        found.into_iter().map(|(_, event)| TracedEvent { event, read: None }).collect();
    if let Some(group) = &query.group {
        mark_read(scope, group, &mut events)?;
    }
    Ok(Trace { events, next: scan.cursor() })
}

impl TraceQuery {
    /// Looks at the bytes first: parsing every event would be most of the work.
    fn matching(&self, record: Record<'_>) -> Option<Event> {
        let value = record.value?;
        let event: Event = match (&self.id, &self.source) {
            (Some(id), _) if record.key == Some(id.as_bytes()) => {
                serde_json::from_slice(value).ok()?
            }
            (_, Some(source)) if str::from_utf8(value).ok()?.contains(source) => {
                let event: Event = serde_json::from_slice(value).ok()?;
                let occurrence = event.source.strip_prefix(source)?;
                (occurrence.is_empty() || occurrence.starts_with('#')).then_some(event)?
            }
            _ => return None,
        };
        let is_in_range =
            self.from.is_none_or(|it| it <= event.at) && self.until.is_none_or(|it| event.at < it);
        (is_in_range && (self.target.is_none() || self.target == event.target)).then_some(event)
    }
}

fn mark_read(scope: &Scope, group: &str, events: &mut [TracedEvent]) -> ApiResult<()> {
    let mut positions = BTreeMap::new();
    for TracedEvent { event, read } in events {
        let (EventKind::Delivered, Some(target), Some(partition), Some(offset)) = (
            event.event,
            event.redirected_to.as_ref().or(event.target.as_ref()),
            event.partition,
            event.offset,
        ) else {
            continue;
        };
        let place = (target.clone(), partition);
        if !positions.contains_key(&place) {
            let found =
                scope.cluster.committed(group, target, &[partition], Stability::Any, KAFKA_TIMEOUT);
            positions.insert(place.clone(), found?.remove(0).map_or(0, |it| it.offset));
        }
        *read = Some(positions[&place] > offset);
    }
    Ok(())
}
