//! The routes that list and look up pending messages.
//!
//! Invariant: pages follow one order for the whole cluster, so a message that stays pending
//! appears on exactly one of them.

use kdelay_engine::{Cursor, ListQuery, Pending};
use kdelay_node::Answer;
use kdelay_protocol::UnixMillis;
use serde::{Deserialize, Serialize};

use super::error::ApiResult;
use super::params::{self, preview_bytes, within};
use super::peers::PeerQuery;
use super::state::Scope;
use super::wire::{Lookup, MessagePage, PendingMessage, Preview};

const MAX_PAGE: usize = 10_000;

type Found = Vec<(Cursor, PendingMessage)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PageQuery {
    #[serde(default, deserialize_with = "params::optional_text")]
    target: Option<String>,
    from: Option<UnixMillis>,
    until: Option<UnixMillis>,
    after: Option<Cursor>,
    limit: Option<usize>,
    preview_bytes: Option<usize>,
}

impl PeerQuery for ListQuery {
    const PATH: &'static str = "/peer/v1/list";
    type Response = Answer<Found>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        let query = Self { preview_bytes: read_bytes(self.preview_bytes), ..self.clone() };
        let Answer { partitions, value } = pollster::block_on(scope.local.list(query))?;
        Ok(found(Answer { partitions, value: value.messages }, self.preview_bytes))
    }
}

pub(super) fn list(scope: &Scope, query: PageQuery) -> ApiResult<MessagePage> {
    let limit = within("limit", query.limit.unwrap_or(100), 1..=MAX_PAGE)?;
    let (parts, coverage) = scope.gather(&ListQuery {
        target: query.target,
        from: query.from.unwrap_or_default(),
        until: query.until.unwrap_or(UnixMillis(u64::MAX)),
        after: query.after,
        filter: Default::default(),
        // One more shows whether there is another page.
        limit: limit + 1,
        preview_bytes: preview_bytes(query.preview_bytes, limit)?,
    })?;
    let mut page = merged(parts);
    // An instance lists no more than the largest page, so a full one may always have a successor.
    let next = (page.len() > limit.min(MAX_PAGE - 1)).then(|| page[limit - 1].0);
    page.truncate(limit);
    let messages = page.into_iter().map(|(_, message)| message).collect();
    Ok(MessagePage { messages, next, coverage })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LookupQuery {
    #[serde(deserialize_with = "params::text")]
    id: String,
    #[serde(default, deserialize_with = "params::optional_text")]
    target: Option<String>,
    preview_bytes: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PeerFind {
    pub(super) id: String,
    pub(super) target: Option<String>,
    pub(super) preview_bytes: usize,
}

impl PeerQuery for PeerFind {
    const PATH: &'static str = "/peer/v1/find";
    type Response = Answer<Found>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        let (target, id) = (self.target.as_deref(), self.id.as_bytes());
        let answer =
            pollster::block_on(scope.local.find(target, id, read_bytes(self.preview_bytes)))?;
        Ok(found(answer, self.preview_bytes))
    }
}

pub(super) fn look_up(scope: &Scope, query: LookupQuery) -> ApiResult<Lookup> {
    let preview_bytes = preview_bytes(query.preview_bytes, 1)?;
    let (parts, coverage) =
        scope.gather(&PeerFind { id: query.id, target: query.target, preview_bytes })?;
    let messages = merged(parts).into_iter().map(|(_, message)| message).collect();
    Ok(Lookup { messages, coverage })
}

/// One byte more shows whether a key is cut.
fn read_bytes(preview_bytes: usize) -> usize {
    preview_bytes.saturating_add(1)
}

fn found(answer: Answer<Vec<Pending>>, preview_bytes: usize) -> Answer<Found> {
    let message = |pending: Pending| {
        let Pending { cursor, partition, id, target, due, source, series, .. } = pending;
        let (key, value) = (pending.key.as_deref(), pending.value.as_deref());
        let payload = Preview::new(key, value, pending.value_bytes, preview_bytes);
        let series = series.map(|series| series.schedule);
        (cursor, PendingMessage { id, target, due, source, partition, series, payload })
    };
    Answer { partitions: answer.partitions, value: answer.value.into_iter().map(message).collect() }
}

fn merged(parts: Vec<Found>) -> Found {
    let mut all: Found = parts.into_iter().flatten().collect();
    all.sort_by_key(|(cursor, _)| *cursor);
    // In a hand-over, two instances may answer for one partition.
    all.dedup_by_key(|(cursor, _)| *cursor);
    all
}
