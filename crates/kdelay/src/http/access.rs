//! Decides who may use the API.
//!
//! Invariant: with a token, every call proves that it knows it. Without one, the API answers only
//! on a loopback address, and only to calls that another site's page could not have made.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::error::{ApiError, ApiResult};
use crate::config::{NamedToken, Role, Token};

const PEER_SCHEME: &str = "Kdelay-Peer";

pub(crate) enum Access {
    /// At least one.
    Tokens(Vec<NamedToken>),
    Loopback,
    /// Off loopback with no token. The caller's own address is no help: a proxy on this machine
    /// makes everyone look local.
    Closed,
}

/// Who has been admitted.
#[derive(Clone, Serialize)]
pub(super) struct Caller {
    /// The token's, if tokens are in use.
    pub(super) name: Option<Arc<str>>,
    pub(super) role: Role,
}

impl Caller {
    pub(super) fn require(self, role: Role) -> ApiResult<Self> {
        if self.role >= role {
            return Ok(self);
        }
        let name = self.name.unwrap_or_default();
        tracing::warn!(by = &*name, "refused a change, since the token may only read");
        let problem =
            format!("the token {name:?} may only read; a change needs one whose role is write");
        Err(ApiError::new(StatusCode::FORBIDDEN, problem))
    }
}

impl Access {
    pub(crate) fn new(listening_on: SocketAddr, tokens: Vec<NamedToken>) -> Self {
        match tokens.is_empty() {
            false => Self::Tokens(tokens),
            true if listening_on.ip().is_loopback() => Self::Loopback,
            true => Self::Closed,
        }
    }

    pub(super) fn admit_user(&self, headers: &HeaderMap) -> ApiResult<Caller> {
        self.admit(headers, "Bearer", Token::is)
    }

    /// A call has the role of the token that signed it.
    pub(super) fn admit_peer(&self, headers: &HeaderMap, call: &[u8]) -> ApiResult<Caller> {
        self.admit(headers, PEER_SCHEME, |token, signature| {
            BASE64_STANDARD.decode(signature).is_ok_and(|signature| token.verify(call, &signature))
        })
    }

    /// The `Authorization` value for a call to a peer. It is a signature rather than the token,
    /// because a dead instance's address may belong to another program by now.
    pub(super) fn peer_signature(&self, call: &[u8]) -> Option<String> {
        let Self::Tokens(tokens) = self else { return None };
        let signer = tokens.iter().find(|it| it.role == Role::Write).or(tokens.first())?;
        Some(format!("{PEER_SCHEME} {}", BASE64_STANDARD.encode(signer.token.sign(call))))
    }

    fn admit(
        &self,
        headers: &HeaderMap,
        scheme: &str,
        is_valid: impl Fn(&Token, &str) -> bool,
    ) -> ApiResult<Caller> {
        match self {
            Self::Tokens(tokens) => {
                let refuse = |problem| ApiError::new(StatusCode::UNAUTHORIZED, problem);
                let (_, secret) = headers
                    .get(header::AUTHORIZATION)
                    .and_then(|value| value.to_str().ok()?.split_once(' '))
                    .filter(|(offered, _)| offered.eq_ignore_ascii_case(scheme))
                    .ok_or_else(|| refuse("a token is needed, as `Authorization: Bearer TOKEN`"))?;
                let found = tokens.iter().find(|it| is_valid(&it.token, secret.trim()));
                let found = found.ok_or_else(|| refuse("the token is wrong"))?;
                Ok(Caller { name: Some(found.name.clone()), role: found.role })
            }
            Self::Loopback if is_same_site(headers) => Ok(Caller { name: None, role: Role::Write }),
            Self::Loopback => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "without a token, the API answers only calls to localhost that come from no other \
                 site; to use it through a proxy, start the service with --token-file",
            )),
            Self::Closed => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "the API is off, because --http is not a loopback address and no token is set; \
                 start the service with --token-file or KDELAY_TOKEN",
            )),
        }
    }
}

/// The `Host` check stops DNS rebinding; the other two stop forms, scripts and images.
fn is_same_site(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST).and_then(|host| host.to_str().ok()) else {
        return false;
    };
    host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host()))
        && headers.get(header::ORIGIN).is_none_or(|origin| {
            ["http", "https"].iter().any(|it| *origin == format!("{it}://{host}"))
        })
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin" || site == "none")
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
