//! Completes the user's SASL settings, and refuses those with which no client could sign in.
//!
//! Invariant: no value is ever shown.

use crate::client::{Error, Result};

const PROTOCOL: &[&str] = &["security.protocol"];
const MECHANISM: &[&str] = &["sasl.mechanism", "sasl.mechanisms"];

type Properties = Vec<(String, String)>;

/// `has_tokens` says that kdelay gets the tokens by itself.
pub(crate) fn settle(properties: &mut Properties, has_tokens: bool) -> Result<()> {
    if has_tokens {
        let implied = [(PROTOCOL[0], "sasl_ssl"), (MECHANISM[0], "OAUTHBEARER")];
        properties.splice(..0, implied.map(|(key, value)| (key.into(), value.into())));
    }
    // librdkafka takes this one value in upper case only.
    for (_, value) in properties.iter_mut().filter(|(key, _)| MECHANISM.contains(&key.as_str())) {
        *value = value.trim().to_ascii_uppercase();
    }
    conflict(properties, has_tokens).map_or(Ok(()), |cause| Err(Error::invalid(cause)))
}

fn conflict(properties: &Properties, has_tokens: bool) -> Option<&'static str> {
    let is_sasl = latest(properties, PROTOCOL).is_some_and(|it| it.starts_with("sasl_"));
    let unsigned = latest(properties, &["enable.sasl.oauthbearer.unsecure.jwt"]);
    let makes_tokens =
        is_oidc(properties) || matches!(unsigned.as_deref(), Some("true" | "t" | "1"));
    let mechanism = latest(properties, MECHANISM);
    if has_tokens {
        let fits = is_sasl && mechanism.as_deref() == Some("oauthbearer") && !makes_tokens;
        return (!fits).then_some(
            "--auth and --oauth-token-file sign in by themselves, over sasl_ssl or sasl_plaintext: \
             remove the -X security.protocol, sasl.mechanism or sasl.oauthbearer.method that differs",
        );
    }
    let endpoint = latest(properties, &["sasl.oauthbearer.token.endpoint.url"]).unwrap_or_default();
    Some(match mechanism.as_deref() {
        // librdkafka logs the URL.
        _ if endpoint.split('/').nth(2).is_some_and(|authority| authority.contains('@')) => {
            "give the issuer's credentials as sasl.oauthbearer.client.id and .secret, not in its URL"
        }
        other if is_oidc(properties) && (!is_sasl || other != Some("oauthbearer")) => {
            "OIDC needs -X security.protocol=sasl_ssl and -X sasl.mechanism=OAUTHBEARER"
        }
        _ if !is_sasl => return None,
        // librdkafka would try Kerberos.
        None => {
            "SASL needs -X sasl.mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI"
        }
        Some("gssapi") if !cfg!(feature = "kerberos") => {
            "this kdelay was built without Kerberos: build it with --features kerberos"
        }
        Some("aws_msk_iam") => "for MSK, give --auth aws-msk-iam in place of -X sasl.mechanism",
        Some("oauthbearer") if !makes_tokens => {
            "OAUTHBEARER needs tokens: give -X sasl.oauthbearer.method=oidc, --oauth-token-file \
             or --auth aws-msk-iam"
        }
        _ => return None,
    })
}

pub(crate) fn is_oidc(properties: &Properties) -> bool {
    latest(properties, &["sasl.oauthbearer.method"]).is_some_and(|method| method == "oidc")
}

/// The keys and values of `sasl.oauthbearer.extensions` in turn. librdkafka adds them only to the
/// tokens that it fetches, and drops a malformed list in silence.
pub(crate) fn extensions(properties: &Properties) -> Result<Vec<String>> {
    const KEY: &str = "sasl.oauthbearer.extensions";
    let list = properties.iter().rfind(|(key, _)| key == KEY).map_or("", |(_, list)| list);
    let mut flat = Vec::new();
    for pair in list.split(',').filter(|pair| !pair.trim().is_empty()) {
        let malformed = || Error::invalid(format!("-X {KEY} takes NAME=VALUE,NAME=VALUE"));
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        flat.extend([name, value].map(|part| part.trim().to_owned()));
    }
    Ok(flat)
}

/// The value that wins among a key's aliases, in lower case.
fn latest(properties: &Properties, keys: &[&str]) -> Option<String> {
    let (_, value) = properties.iter().rfind(|(key, _)| keys.contains(&key.as_str()))?;
    Some(value.trim().to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn properties(text: &str) -> Properties {
        let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn settled(text: &str, has_tokens: bool) -> Result<Properties> {
        let mut properties = properties(text);
        settle(&mut properties, has_tokens).map(|()| properties)
    }

    #[test]
    fn tokens_go_over_tls_unless_the_user_says_otherwise() {
        let protocol = |text| latest(&settled(text, true).unwrap(), PROTOCOL).unwrap();
        assert_eq!(protocol(""), "sasl_ssl");
        assert_eq!(protocol("security.protocol=SASL_PLAINTEXT"), "sasl_plaintext");
    }

    #[test]
    fn a_mechanism_may_be_written_in_any_case() {
        let settled = settled("security.protocol=sasl_ssl;sasl.mechanisms=plain ", false);
        assert_eq!(settled.unwrap()[1].1, "PLAIN");
    }

    #[test]
    fn settings_that_cannot_sign_in_are_refused_with_the_remedy() {
        for (text, has_tokens, remedy) in [
            ("security.protocol=ssl", true, "remove"),
            ("sasl.mechanisms=PLAIN", true, "remove"),
            ("security.protocol=sasl_ssl;sasl.username=a", false, "sasl.mechanism"),
            ("sasl.oauthbearer.method=oidc;sasl.mechanism=OAUTHBEARER", false, "security.protocol"),
            ("sasl.oauthbearer.token.endpoint.url=https://a:b@issuer/token", false, "client.id"),
            ("sasl.oauthbearer.method=OIDC", true, "remove"),
            ("security.protocol=sasl_ssl;sasl.mechanism=OAUTHBEARER", false, "method=oidc"),
            ("security.protocol=SASL_SSL;sasl.mechanism=AWS_MSK_IAM", false, "--auth aws-msk-iam"),
        ] {
            assert!(settled(text, has_tokens).unwrap_err().detail.contains(remedy), "{text}");
        }
    }

    #[test]
    fn kerberos_is_refused_only_by_a_build_without_it() {
        let refusal = settled("security.protocol=sasl_ssl;sasl.mechanism=GSSAPI", false).err();
        let expected = (!cfg!(feature = "kerberos")).then_some(true);
        assert_eq!(refusal.map(|it| it.detail.contains("--features kerberos")), expected);
    }

    #[test]
    fn extensions_are_split_into_names_and_values() {
        let split = |list| extensions(&properties(&format!("sasl.oauthbearer.extensions={list}")));
        assert_eq!(split("a=B=1, c = d,").unwrap(), ["a", "B=1", "c", "d"]);
        assert!(split("a").is_err());
    }
}
