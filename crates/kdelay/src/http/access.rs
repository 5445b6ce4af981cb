//! Decides who may use the API.
//!
//! Invariant: with a token, every call proves that it knows it. Without one, the API answers only
//! on a loopback address, and only to calls that another site's page could not have made.

use std::net::{IpAddr, SocketAddr};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::error::{ApiError, ApiResult};
use crate::config::Token;

const PEER_SCHEME: &str = "Kdelay-Peer";

pub(crate) enum Access {
    Token(Token),
    Loopback,
    /// Off loopback with no token. The caller's own address is no help: a proxy on this machine
    /// makes everyone look local.
    Closed,
}

impl Access {
    pub(crate) fn new(listening_on: SocketAddr, token: Option<Token>) -> Self {
        match token {
            Some(token) => Self::Token(token),
            None if listening_on.ip().is_loopback() => Self::Loopback,
            None => Self::Closed,
        }
    }

    pub(super) fn admit_user(&self, headers: &HeaderMap) -> ApiResult<()> {
        self.admit(headers, "Bearer", Token::is)
    }

    pub(super) fn admit_peer(&self, headers: &HeaderMap, call: &[u8]) -> ApiResult<()> {
        self.admit(headers, PEER_SCHEME, |token, signature| {
            BASE64_STANDARD.decode(signature).is_ok_and(|signature| token.verify(call, &signature))
        })
    }

    /// The `Authorization` value for a call to a peer. It is a signature rather than the token,
    /// because a dead instance's address may belong to another program by now.
    pub(super) fn peer_signature(&self, call: &[u8]) -> Option<String> {
        let Self::Token(token) = self else { return None };
        Some(format!("{PEER_SCHEME} {}", BASE64_STANDARD.encode(token.sign(call))))
    }

    fn admit(
        &self,
        headers: &HeaderMap,
        scheme: &str,
        is_valid: impl Fn(&Token, &str) -> bool,
    ) -> ApiResult<()> {
        match self {
            Self::Token(token) => {
                let credentials = headers
                    .get(header::AUTHORIZATION)
                    .and_then(|value| value.to_str().ok()?.split_once(' '))
                    .filter(|(offered, _)| offered.eq_ignore_ascii_case(scheme));
                let problem = match credentials {
                    Some((_, secret)) if is_valid(token, secret.trim()) => return Ok(()),
                    Some(_) => "the token is wrong",
                    None => "a token is needed, as `Authorization: Bearer TOKEN`",
                };
                Err(ApiError::new(StatusCode::UNAUTHORIZED, problem))
            }
            Self::Loopback if is_same_site(headers) => Ok(()),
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
        && headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin" || site == "none")
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
