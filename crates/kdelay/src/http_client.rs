//! The HTTP client with which commands and instances call an instance.

use std::time::Duration;

use openssl::x509::X509;
use ureq::Body;
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};

/// The largest page, with every byte escaped.
const MAX_RESPONSE_BYTES: u64 = 160 << 20;

/// A client that talks only to the address that it is given: no proxy, no redirects. It trusts
/// `roots`, or else the system's certificates.
pub(crate) fn agent(roots: Option<Vec<X509>>) -> anyhow::Result<ureq::Agent> {
    let convert = |root: &X509| Ok(Certificate::from_der(&root.to_der()?).to_owned());
    let roots = roots.map(|roots| roots.iter().map(convert).collect::<anyhow::Result<Vec<_>>>());
    let roots = roots.transpose()?.map_or(RootCerts::PlatformVerifier, RootCerts::from);
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).tls_config(tls);
    let config = config.http_status_as_error(false).timeout_connect(Some(Duration::from_secs(2)));
    Ok(config.build().into())
}

/// `SCHEME://host:port` with an optional path and no closing slash. `http` may be left out.
pub(crate) fn base_url(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let form = "give a URL such as http://127.0.0.1:9470";
    let parsed: Uri = url.parse().map_err(|error| format!("{error}; {form}"))?;
    if !matches!(parsed.scheme_str(), Some("http" | "https")) {
        return Err(format!("kdelay speaks HTTP and HTTPS; {form}"));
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
