//! The route that lists pending messages.
//!
//! Invariant: pages follow one order for the whole cluster, so a message that stays pending
//! appears on exactly one of them.

use std::collections::BTreeSet;
use std::time::Instant;

use kdelay_engine::{Cursor, Filter, ListQuery, Pending};
use kdelay_node::{Answer, Page};
use pollster::block_on;
use serde::{Deserialize, Serialize};

use super::error::{ApiError, ApiResult, NO_SUCH_ROUTE};
use super::params::{self, Pairs, preview_bytes, within};
use super::peers::PeerQuery;
use super::state::Scope;
use super::wire::{MessagePage, PendingMessage};

const MAX_PAGE: usize = 10_000;

pub(super) type Found = Vec<(Cursor, PendingMessage)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PageQuery {
    after: Option<Cursor>,
    limit: Option<usize>,
    preview_bytes: Option<usize>,
}

pub(super) fn list(scope: &Scope, pairs: Pairs) -> ApiResult<MessagePage> {
    let (filter, query): (_, PageQuery) = params::filtered(scope, pairs)?;
    let limit = within("limit", query.limit.unwrap_or(100), 1..=MAX_PAGE)?;
    let preview_bytes = preview_bytes(query.preview_bytes, limit)?;
    // One more shows whether there is another page.
    let call = ListQuery { after: query.after, ..ListQuery::new(filter, limit + 1, preview_bytes) };
    let (call, members) = (PeerPage(call), scope.members()?);
    let (mut answered, mut parts) = (BTreeSet::new(), Vec::new());
    for (owner, response) in members.instances.iter().zip(scope.query_all(&members, &call)) {
        let response = response.or_else(|why| {
            if why != NO_SUCH_ROUTE || !suits_first_release(&call.0.filter) {
                return Err(why);
            }
            let Answer { partitions, value: found } = scope.query(owner, &call.0)?;
            Ok(Answer { partitions, value: Part { found, stopped_at: None } })
        });
        let Ok(Answer { partitions, value }) = response else { continue };
        answered.extend(partitions);
        parts.push(value);
    }
    let (page, next) = first_page(parts, limit);
    let messages = page.into_iter().map(|(_, message)| message).collect();
    Ok(MessagePage { messages, next, coverage: members.coverage(&answered) })
}

/// It would pass over any other condition.
fn suits_first_release(filter: &Filter) -> bool {
    Filter { target: None, from: None, until: None, ..filter.clone() } == Filter::default()
}

/// One instance's first messages.
#[derive(Serialize, Deserialize)]
pub(super) struct Part<T = PendingMessage> {
    found: Vec<(Cursor, T)>,
    /// Its time ran out, and it has looked at nothing after this.
    stopped_at: Option<Cursor>,
}

/// The messages up to where every instance has looked, and where the next page begins.
fn first_page<T>(parts: Vec<Part<T>>, limit: usize) -> (Vec<(Cursor, T)>, Option<Cursor>) {
    let stopped_at = parts.iter().filter_map(|part| part.stopped_at).min();
    let mut page = merged(parts.into_iter().map(|part| part.found));
    page.retain(|&(cursor, _)| stopped_at.is_none_or(|stop| cursor <= stop));
    // An instance lists no more than the largest page, so a full one may always have a successor.
    let next = (page.len() > limit.min(MAX_PAGE - 1)).then(|| page[limit - 1].0);
    page.truncate(limit);
    (page, next.or(stopped_at))
}

#[derive(Serialize, Deserialize)]
pub(super) struct PeerPage(ListQuery);

impl PeerQuery for PeerPage {
    const PATH: &'static str = "/peer/v1/page";
    type Response = Answer<Part>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        let preview_bytes = self.0.preview_bytes;
        let query = ListQuery { preview_bytes: read_bytes(preview_bytes), ..self.0.clone() };
        let Answer { partitions, value } = block_on(scope.local.list(query))?;
        let found = found(value.messages, preview_bytes);
        Ok(Answer { partitions, value: Part { found, stopped_at: value.stopped_at } })
    }
}

/// The first release's call. It takes a short page for the last.
impl PeerQuery for ListQuery {
    const PATH: &'static str = "/peer/v1/list";
    type Response = Answer<Found>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        let query = Self { preview_bytes: read_bytes(self.preview_bytes), ..self.clone() };
        let Answer { partitions, value } = fill_page(scope, query, Instant::now() + Self::TIMEOUT)?;
        Ok(Answer { partitions, value: found(value, self.preview_bytes) })
    }
}

/// Lists this instance's messages until the page is full or there are no more.
pub(super) fn fill_page(
    scope: &Scope,
    mut query: ListQuery,
    deadline: Instant,
) -> ApiResult<Answer<Vec<Pending>>> {
    let Answer { mut partitions, value } = block_on(scope.local.list(query.clone()))?;
    let (Page { mut messages, mut stopped_at }, limit) = (value, query.limit.min(MAX_PAGE));
    while stopped_at.is_some() {
        if Instant::now() >= deadline {
            return Err(ApiError::unavailable("the listing did not fill its page in time"));
        }
        (query.after, query.limit) = (stopped_at, limit - messages.len());
        let more = block_on(scope.local.list(query.clone()))?;
        partitions.retain(|partition| more.partitions.contains(partition));
        messages.extend(more.value.messages);
        stopped_at = more.value.stopped_at;
    }
    Ok(Answer { partitions, value: messages })
}

/// One byte more shows whether a key is cut.
pub(super) fn read_bytes(preview_bytes: usize) -> usize {
    preview_bytes.saturating_add(1)
}

pub(super) fn found(messages: Vec<Pending>, preview_bytes: usize) -> Found {
    messages.into_iter().map(|it| (it.cursor, PendingMessage::new(it, preview_bytes))).collect()
}

pub(super) fn merged<T>(parts: impl IntoIterator<Item = Vec<(Cursor, T)>>) -> Vec<(Cursor, T)> {
    let mut all = Vec::from_iter(parts.into_iter().flatten());
    all.sort_by_key(|(cursor, _)| *cursor);
    // In a hand-over, two instances may answer for one partition.
    all.dedup_by_key(|(cursor, _)| *cursor);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor(due: u64) -> Cursor {
        format!("{due}-0-0").parse().unwrap()
    }

    /// Each part is its messages' due times, and where it stopped.
    fn page(parts: &[(&[u64], Option<u64>)], limit: usize) -> (Vec<u64>, Option<Cursor>) {
        let part = |&(dues, stop): &(&[u64], Option<u64>)| Part {
            found: dues.iter().map(|&due| (cursor(due), due)).collect(),
            stopped_at: stop.map(cursor),
        };
        let (page, next) = first_page(parts.iter().map(part).collect(), limit);
        (page.into_iter().map(|(_, due)| due).collect(), next)
    }

    #[test]
    fn a_page_ends_where_the_slowest_instance_stopped_looking() {
        let parts = [(&[1, 4, 9][..], None), (&[2], Some(5)), (&[6], Some(7))];
        assert_eq!(page(&parts, 10), (vec![1, 2, 4], Some(cursor(5))));
        assert_eq!(page(&parts, 3), (vec![1, 2, 4], Some(cursor(5))));
        assert_eq!(page(&parts, 2), (vec![1, 2], Some(cursor(2))));
        assert_eq!(page(&[(&[8], None), (&[], Some(3))], 10), (vec![], Some(cursor(3))));
        assert_eq!(page(&[(&[8], None), (&[3], None)], 2), (vec![3, 8], None));
    }
}
