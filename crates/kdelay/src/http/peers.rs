//! Puts one question to every instance of the cluster.
//!
//! Invariant: an answer counts only if it comes from the instance that was addressed, and a
//! partition that nobody answered for is reported as missing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::http::{StatusCode, Uri, header};
use kdelay_kafka::Owner;
use kdelay_protocol::UnixMillis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::access::is_loopback;
use super::error::ApiError;
use super::wire::Coverage;
use super::{Node, Scope};
use crate::now;

/// How old a call may be. It allows for clocks that differ, and limits replays.
const MAX_CALL_AGE: Duration = Duration::from_secs(60);
/// The largest page, with every byte escaped.
pub(crate) const MAX_REPLY_BYTES: u64 = 160 << 20;

/// Something that each instance answers for its own partitions.
pub(super) trait Question: Serialize + DeserializeOwned + Sync {
    const PATH: &'static str;
    const TIMEOUT: Duration = Duration::from_secs(3);
    type Reply: Serialize + DeserializeOwned + Send;

    fn answer(&self, scope: &Scope) -> Result<Self::Reply, ApiError>;
}

/// All of this is signed, so that a call cannot be turned into another.
#[derive(Serialize, Deserialize)]
struct Call<Q> {
    path: String,
    instance: String,
    at: UnixMillis,
    intake: String,
    question: Q,
}

/// A reply from some partitions.
#[derive(Serialize, Deserialize)]
pub(super) struct Part<T> {
    pub(super) partitions: Vec<i32>,
    pub(super) value: T,
}

/// The cluster as last committed, which may name dead instances.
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

impl Scope {
    pub(super) fn members(&self) -> Result<Members, ApiError> {
        let owners = match pollster::block_on(self.local()?.owners()) {
            Ok(owners) => self.intake.owners.lock().insert(owners).clone(),
            // An outage is just when people ask, and the instances can still answer.
            Err(error) => self.intake.owners.lock().clone().ok_or(error)?,
        };
        let instance = self.handle.instance_id().to_owned();
        let mut instances = vec![Owner { instance, url: self.node.url.clone() }];
        for owner in owners.iter().flatten() {
            if instances.iter().all(|known| known.instance != owner.instance) {
                instances.push(owner.clone());
            }
        }
        Ok(Members { owners, instances })
    }

    /// One result for each of `members.instances`.
    pub(super) fn ask_all<Q: Question>(
        &self,
        members: &Members,
        question: &Q,
    ) -> Vec<Result<Q::Reply, String>> {
        thread::scope(|threads| {
            let calls = members.instances.iter();
            let calls: Vec<_> = calls.map(|to| threads.spawn(|| self.ask(to, question))).collect();
            calls.into_iter().map(|call| call.join().expect("a panic ends the process")).collect()
        })
    }

    /// The replies of those who answered, and what they cover.
    pub(super) fn gather<T, Q: Question<Reply = Part<T>>>(
        &self,
        question: &Q,
    ) -> Result<(Vec<T>, Coverage), ApiError> {
        let members = self.members()?;
        let mut answered = BTreeSet::new();
        let mut values = Vec::new();
        for part in self.ask_all(&members, question).into_iter().flatten() {
            answered.extend(part.partitions);
            values.push(part.value);
        }
        Ok((values, members.coverage(&answered)))
    }

    pub(super) fn ask<Q: Question>(&self, to: &Owner, question: &Q) -> Result<Q::Reply, String> {
        if to.instance == self.handle.instance_id() {
            return question.answer(self).map_err(|error| error.error);
        }
        let call = Call {
            path: Q::PATH.to_owned(),
            instance: to.instance.clone(),
            at: now(),
            intake: self.intake.topic.clone(),
            question,
        };
        let body = serde_json::to_vec(&call).map_err(|error| error.to_string())?;
        let url = base_url(&to.url).map_err(|error| format!("its --advertise-url: {error}"))?;
        let mut request = self.node.agent.post(url + Q::PATH).content_type("application/json");
        if let Some(proof) = self.node.access.peer_proof(&body) {
            request = request.header(header::AUTHORIZATION, proof);
        } else if !to.url.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_loopback)) {
            return Err("it is off loopback; give every instance the same --token-file".into());
        }
        let request = request.config().timeout_global(Some(Q::TIMEOUT)).build();
        let reply = request.send(&body).and_then(|mut response| {
            let status = response.status();
            Ok((status, response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?))
        });
        match reply.map_err(|error| format!("no answer at {}: {error}", to.url))? {
            (StatusCode::OK, body) => serde_json::from_slice(&body).map_err(|e| e.to_string()),
            (StatusCode::UNAUTHORIZED, _) => Err("its token differs from this instance's".into()),
            (status, body) => Err(serde_json::from_slice::<ApiError>(&body)
                .map_or_else(|_| format!("{} answered {status}", to.url), |error| error.error)),
        }
    }
}

/// Answers a call that `Access` has admitted.
pub(super) fn serve<Q: Question>(node: &Arc<Node>, body: &[u8]) -> Result<Q::Reply, ApiError> {
    let call: Call<Q> = serde_json::from_slice(body).map_err(ApiError::invalid)?;
    let scope = node.scope(Some(&call.intake))?;
    let instance = scope.handle.instance_id();
    if call.instance != instance || call.path != Q::PATH {
        return Err(ApiError::invalid(format!(
            "instance {instance} has its address, so it is gone or its --advertise-url is wrong"
        )));
    }
    if call.at.since(now()).max(now().since(call.at)) > MAX_CALL_AGE {
        return Err(ApiError::invalid("the call is over a minute old; check both clocks"));
    }
    call.question.answer(&scope)
}

/// A client that talks only to the address that it is given: no proxy, no redirects.
pub(crate) fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    let config = config.http_status_as_error(false).timeout_connect(Some(Duration::from_secs(2)));
    config.build().into()
}

/// `http://host:port` with an optional path and no closing slash. The scheme may be left out.
pub(crate) fn base_url(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let form = "give a URL such as http://127.0.0.1:9470";
    let parsed: Uri = url.parse().map_err(|error| format!("{error}; {form}"))?;
    if parsed.scheme_str() != Some("http") {
        return Err(format!("kdelay speaks plain HTTP, so use a tunnel for TLS and {form}"));
    }
    if parsed.host().is_none_or(str::is_empty) || url.contains(['?', '#', '@']) {
        return Err(form.to_owned());
    }
    Ok(url)
}
