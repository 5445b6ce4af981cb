//! The route that counts the messages that meet a filter, about a second's worth in a call.
//!
//! Invariant: a partition counts once in a call, and its cursor only moves on.

use std::collections::BTreeMap;
use std::time::Duration;

use kdelay_engine::{Cursor, MatchQuery, Matched};
use kdelay_node::Answer;
use serde::Deserialize;

use super::error::{ApiError, ApiResult};
use super::params::{self, Pairs};
use super::peers::PeerQuery;
use super::state::Scope;
use super::wire::CountPage;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CountQuery {
    /// The cursors of the partitions that have more to count.
    after: Option<String>,
}

impl PeerQuery for MatchQuery {
    const PATH: &'static str = "/peer/v1/match";
    /// A partition that is missed once is left out of the rest of the count.
    const TIMEOUT: Duration = Duration::from_secs(8);
    type Response = Answer<BTreeMap<i32, Matched>>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        Ok(pollster::block_on(scope.local.matching(self.clone()))?)
    }
}

pub(super) fn count(scope: &Scope, pairs: Pairs) -> ApiResult<CountPage> {
    let (filter, query): (_, CountQuery) = params::filtered(scope, pairs)?;
    let mut after = BTreeMap::new();
    if let Some(cursors) = query.after {
        after.extend((0..scope.members()?.owners.len() as i32).map(|partition| (partition, None)));
        for cursor in cursors.split(',') {
            let cursor: Cursor =
                cursor.parse().map_err(|why| ApiError::invalid(format!("after: {why}")))?;
            after.insert(cursor.partition(), Some(cursor));
        }
    }
    let call = MatchQuery { filter, after };
    let (parts, mut coverage) = scope.gather(&call)?;
    coverage.missing_partitions.retain(|partition| call.after.get(partition) != Some(&None));
    coverage.complete = coverage.missing_partitions.is_empty();

    // In a hand-over, two instances may answer for one partition.
    let parts = BTreeMap::from_iter(parts.into_iter().flatten());
    let next = Vec::from_iter(parts.values().filter_map(|part| Some(part.next?.to_string())));
    Ok(CountPage {
        matched: parts.values().map(|part| part.matched).sum(),
        examined: parts.values().map(|part| part.examined).sum(),
        next: Some(next.join(",")).filter(|next| !next.is_empty()),
        coverage,
    })
}
