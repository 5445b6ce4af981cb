//! The HTTP client with which commands and instances call an instance.

use std::time::Duration;

use ureq::Body;
use ureq::http::{Response, StatusCode, Uri};

/// The largest page, with every byte escaped.
const MAX_RESPONSE_BYTES: u64 = 160 << 20;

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

pub(crate) fn read(mut response: Response<Body>) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
    let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?;
    Ok((response.status(), body))
}
