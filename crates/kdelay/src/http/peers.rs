//! Sends one query to every instance of the cluster.
//!
//! Invariant: an answer counts only if it comes from the instance that was addressed, and a
//! partition that nobody answered for is reported as missing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::http::{StatusCode, Uri, header};
use kdelay_node::{Answer, Owner};
use kdelay_protocol::UnixMillis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::access::is_loopback;
use super::cancels::PeerProgress;
use super::error::{ApiError, ApiResult, NO_SUCH_ROUTE};
use super::state::{AppState, Scope};
use super::wire::Coverage;
use crate::clock::now;
use crate::config::Role;
use crate::http_client::{self, base_url};

/// How old a call may be. It allows for clocks that differ, and limits replays.
const MAX_CALL_AGE: Duration = Duration::from_secs(60);

/// A query that each instance answers for its own partitions.
pub(super) trait PeerQuery: Serialize + DeserializeOwned + Sync {
    const PATH: &'static str;
    const TIMEOUT: Duration = Duration::from_secs(3);
    const ROLE: Role = Role::Read;
    type Response: Serialize + DeserializeOwned + Send;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response>;
}

/// All of this is signed, so that a call cannot be turned into another.
#[derive(Serialize, Deserialize)]
struct SignedCall<Q> {
    path: String,
    instance: String,
    at: UnixMillis,
    intake: String,
    /// The name of the token that the call was first made with.
    #[serde(default)]
    by: Option<Arc<str>>,
    #[serde(rename = "question")]
    query: Q,
}

/// The partitions' owners as of their last commits. Some may have died since.
pub(super) struct Members {
    /// By partition.
    pub(super) owners: Vec<Option<Owner>>,
    /// This instance, then the other owners.
    pub(super) instances: Vec<Owner>,
}

impl Members {
    pub(super) fn coverage(&self, answered: &BTreeSet<i32>) -> Coverage {
        let all = 0..self.owners.len() as i32;
        let missing_partitions: Vec<_> = all.filter(|p| !answered.contains(p)).collect();
        Coverage { complete: missing_partitions.is_empty(), missing_partitions }
    }
}

impl Scope<'_> {
    pub(super) fn members(&self) -> ApiResult<Members> {
        let (topic, cache) = (&self.topics.intake, &self.app.owners);
        let owners = match pollster::block_on(self.local.owners()) {
            Ok(owners) => cache.lock().entry(topic.clone()).insert_entry(owners).get().clone(),
            // The API matters most during an outage of Kafka, and the instances can still answer.
            Err(error) => cache.lock().get(topic).cloned().ok_or(error)?,
        };
        let instance = self.instance_id.to_owned();
        let mut instances = vec![Owner { instance, url: self.app.settings.advertised_url.clone() }];
        for owner in owners.iter().flatten() {
            if instances.iter().all(|known| known.instance != owner.instance) {
                instances.push(owner.clone());
            }
        }
        Ok(Members { owners, instances })
    }

    /// One result for each of `members.instances`.
    pub(super) fn query_all<Q: PeerQuery>(
        &self,
        members: &Members,
        query: &Q,
    ) -> Vec<Result<Q::Response, String>> {
        thread::scope(|threads| {
            let calls = members.instances.iter();
            let calls: Vec<_> = calls.map(|to| threads.spawn(|| self.query(to, query))).collect();
            calls.into_iter().map(|call| call.join().expect("a panic ends the process")).collect()
        })
    }

    /// Refuses a change that an instance of the first release would halt at.
    pub(super) fn require_upgraded(&self, members: &Members, change: &str) -> ApiResult<()> {
        let answers = self.query_all(members, &PeerProgress::default());
        let is_old = |it: &Result<_, String>| it.as_ref().is_err_and(|why| why == NO_SUCH_ROUTE);
        let Some(old) = answers.iter().position(is_old) else { return Ok(()) };
        let problem = format!(
            "instance {} runs an older release, which would halt at this {change}; upgrade it first",
            members.instances[old].instance
        );
        Err(ApiError::new(StatusCode::CONFLICT, problem))
    }

    /// The responses of those who answered, and what they cover.
    pub(super) fn gather<T, Q: PeerQuery<Response = Answer<T>>>(
        &self,
        query: &Q,
    ) -> ApiResult<(Vec<T>, Coverage)> {
        let members = self.members()?;
        let mut answered = BTreeSet::new();
        let mut values = Vec::new();
        for part in self.query_all(&members, query).into_iter().flatten() {
            answered.extend(part.partitions);
            values.push(part.value);
        }
        Ok((values, members.coverage(&answered)))
    }

    pub(super) fn query<Q: PeerQuery>(&self, to: &Owner, query: &Q) -> Result<Q::Response, String> {
        if to.instance == self.instance_id {
            return query.answer(self).map_err(|error| error.error);
        }
        let call = SignedCall {
            path: Q::PATH.to_owned(),
            instance: to.instance.clone(),
            at: now(),
            intake: self.topics.intake.clone(),
            by: self.by.clone(),
            query,
        };
        let body = serde_json::to_vec(&call).map_err(|error| error.to_string())?;
        let url = base_url(&to.url).map_err(|error| format!("its --advertise-url: {error}"))?;
        let mut request = self.app.tls.agent().post(url + Q::PATH).content_type("application/json");
        if let Some(signature) = self.app.access.peer_signature(&body) {
            request = request.header(header::AUTHORIZATION, signature);
        } else if !to.url.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_loopback)) {
            return Err("it is off loopback; give every instance the same --token-file".into());
        }
        let request = request.config().timeout_global(Some(Q::TIMEOUT)).build();
        let response = request.send(&body).and_then(http_client::read);
        match response.map_err(|error| format!("no answer at {}: {error}", to.url))? {
            (StatusCode::OK, body) => serde_json::from_slice(&body).map_err(|e| e.to_string()),
            (StatusCode::UNAUTHORIZED, _) => Err("its token differs from this instance's".into()),
            (status, body) => Err(serde_json::from_slice::<ApiError>(&body)
                .map_or_else(|_| format!("{} answered {status}", to.url), |error| error.error)),
        }
    }
}

/// Answers a call that `Access` has admitted.
pub(super) fn serve<Q: PeerQuery>(app: &AppState, body: &[u8]) -> ApiResult<Q::Response> {
    let call: SignedCall<Q> = serde_json::from_slice(body).map_err(ApiError::invalid)?;
    let scope = Scope { by: call.by, ..app.scope(Some(&call.intake))? };
    let instance = scope.instance_id;
    if call.instance != instance || call.path != Q::PATH {
        return Err(ApiError::invalid(format!(
            "instance {instance} has its address, so it is gone or its --advertise-url is wrong"
        )));
    }
    if call.at.since(now()).max(now().since(call.at)) > MAX_CALL_AGE {
        return Err(ApiError::invalid("the call is over a minute old; check both clocks"));
    }
    call.query.answer(&scope)
}
