//! The route that finds pending messages by id.

use kdelay_node::Answer;
use serde::{Deserialize, Serialize};

use super::error::ApiResult;
use super::listing::{Found, found, merged, read_bytes};
use super::params::{self, preview_bytes};
use super::peers::PeerQuery;
use super::state::Scope;
use super::wire::Lookup;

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
        let Answer { partitions, value } =
            pollster::block_on(scope.local.find(target, id, read_bytes(self.preview_bytes)))?;
        Ok(Answer { partitions, value: found(value, self.preview_bytes) })
    }
}

pub(super) fn look_up(scope: &Scope, query: LookupQuery) -> ApiResult<Lookup> {
    let preview_bytes = preview_bytes(query.preview_bytes, 1)?;
    let (parts, coverage) =
        scope.gather(&PeerFind { id: query.id, target: query.target, preview_bytes })?;
    let messages = merged(parts).into_iter().map(|(_, message)| message).collect();
    Ok(Lookup { messages, coverage })
}
