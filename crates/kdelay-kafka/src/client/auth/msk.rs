//! Makes a token for MSK's IAM access control: a URL, presigned with AWS Signature Version 4.
//!
//! reqsign's signer presigns only unsigned payloads, which MSK refuses.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::utf8_percent_encode;
use reqsign_aws_core::constants::AWS_QUERY_ENCODE_SET;
use reqsign_aws_core::{Credential, EMPTY_STRING_SHA256};
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256, hmac_sha256};
use reqsign_core::time::Timestamp;
use reqsign_crypto_rustcrypto::RustCryptoProvider;

use super::cache::Token;
use crate::client::{Error, Result};

pub(super) const LIFETIME: Duration = Duration::from_secs(900);
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const USER_AGENT: &str = concat!("kdelay%2F", env!("CARGO_PKG_VERSION"));

/// The cluster's region, which need not be the one that kdelay runs in.
pub(super) fn region(brokers: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let is_region = |name: &str| {
        name.matches('-').count() >= 2
            && name.ends_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let brokers = brokers.to_ascii_lowercase();
    let labels: Vec<_> = brokers.split(['.', ':', ',']).collect();
    let in_host = labels.windows(3).filter_map(|labels| match labels {
        ["kafka" | "kafka-serverless", region, "amazonaws" | "api"] => Some(region.to_string()),
        _ => None,
    });
    let variables = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().filter_map(variable);
    let mut candidates = in_host.chain(variables.map(|name| name.trim().to_ascii_lowercase()));
    candidates.find(|name| is_region(name)).ok_or_else(|| {
        Error::invalid(
            "--auth aws-msk-iam needs the cluster's region, and --brokers does not show it: \
             set AWS_REGION to one such as eu-west-1",
        )
    })
}

pub(super) fn sign(
    credential: &Credential,
    region: &str,
    now: SystemTime,
) -> Result<Token, String> {
    // A token ends with the credentials that signed it.
    let ends = credential.expires_in.map(Timestamp::as_system_time);
    if ends.is_some_and(|ends| ends <= now) {
        return Err("the AWS credentials have expired".into());
    }
    let expires = ends.into_iter().chain([now + LIFETIME]).min();
    let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let url =
        Timestamp::from_second(second as i64).and_then(|now| presign(credential, region, now));
    let url = url.map_err(|error| format!("cannot sign a token for MSK: {error}"))?;
    let value = BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent={USER_AGENT}"));
    Ok(Token { value, expires })
}

fn presign(credential: &Credential, region: &str, now: Timestamp) -> reqsign_core::Result<String> {
    let crypto = &RustCryptoProvider::new();
    let (host, time) = (format!("kafka.{region}.amazonaws.com"), now.format_iso8601());
    let scope = format!("{}/{region}/kafka-cluster/aws4_request", now.format_date());
    // In the order in which they are signed.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect".to_owned())),
        ("X-Amz-Algorithm", Some(ALGORITHM.to_owned())),
        ("X-Amz-Credential", Some(format!("{}/{scope}", credential.access_key_id))),
        ("X-Amz-Date", Some(time.clone())),
        ("X-Amz-Expires", Some(LIFETIME.as_secs().to_string())),
        ("X-Amz-Security-Token", credential.session_token.clone().filter(|it| !it.is_empty())),
        ("X-Amz-SignedHeaders", Some("host".to_owned())),
    ];
    let encoded = parameters.into_iter().filter_map(|(name, value)| {
        Some(format!("{name}={}", utf8_percent_encode(&value?, &AWS_QUERY_ENCODE_SET)))
    });
    let query = encoded.collect::<Vec<_>>().join("&");

    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{EMPTY_STRING_SHA256}");
    let signed =
        format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex_sha256(crypto, request.as_bytes())?);
    let mut key = format!("AWS4{}", credential.secret_access_key).into_bytes();
    for part in scope.split('/') {
        key = hmac_sha256(crypto, &key, part.as_bytes())?.into();
    }
    let signature = hex_hmac_sha256(crypto, &key, signed.as_bytes())?;
    Ok(format!("https://{host}/?{query}&X-Amz-Signature={signature}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn now() -> Timestamp {
        "2026-03-04T05:06:07Z".parse().unwrap()
    }

    fn credential(session_token: Option<&str>) -> Credential {
        Credential {
            access_key_id: "AKIDKDELAYTEST".into(),
            secret_access_key: "not/a+real=secret".into(),
            session_token: session_token.map(str::to_owned),
            expires_in: None,
        }
    }

    /// The address and the parameters, less the user agent, which is not signed.
    fn parts(url: &str) -> BTreeSet<&str> {
        url.split(['?', '&']).filter(|part| !part.starts_with("User-Agent=")).collect()
    }

    /// The URLs are those that AWS's aws-msk-iam-sasl-signer-python 1.0.2 gives for these inputs.
    #[test]
    fn a_token_is_what_the_signer_of_aws_makes() {
        for (region, session_token, rest) in [
            (
                "eu-west-1",
                None,
                "X-Amz-Signature=ae8f985934dea230f5edb699f85828cb934d9cd5b0c9f3cbc7a1ae3314739f2b",
            ),
            (
                "us-east-2",
                Some("a/b+c=d e~f"),
                "X-Amz-Security-Token=a%2Fb%2Bc%3Dd%20e~f&\
                 X-Amz-Signature=67a0d9220ac2f5d8789cfe7914c335f8fb4cf31a5c641870719a51477bd8096f",
            ),
        ] {
            let theirs = format!(
                "https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect&\
                 X-Amz-Algorithm=AWS4-HMAC-SHA256&\
                 X-Amz-Credential=AKIDKDELAYTEST%2F20260304%2F{region}%2Fkafka-cluster%2Faws4_request&\
                 X-Amz-Date=20260304T050607Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host&{rest}"
            );
            let token = sign(&credential(session_token), region, now().as_system_time()).unwrap();
            let ours = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.value).unwrap());
            assert_eq!(parts(&ours.unwrap()), parts(&theirs));
        }
    }

    #[test]
    fn a_token_does_not_outlive_its_credentials() {
        let lifetime = |seconds| {
            let expires_in = Some(now() + Duration::from_secs(seconds));
            let (credential, now) = (Credential { expires_in, ..credential(None) }, now());
            let token = sign(&credential, "eu-west-1", now.as_system_time()).ok()?;
            Some(token.expires?.duration_since(now.as_system_time()).unwrap().as_secs())
        };
        assert_eq!([0, 60, 3_600].map(lifetime), [None, Some(60), Some(900)]);
    }

    #[test]
    fn the_region_is_that_of_the_brokers_or_else_of_the_environment() {
        let variable = |name: &str| (name == "AWS_DEFAULT_REGION").then(|| "us-east-1 ".into());
        for (brokers, wanted) in [
            ("b-1.kafka.abc123.c2.kafka.eu-west-1.amazonaws.com:9098,b-2:9098", "eu-west-1"),
            ("boot-abc.c1.KAFKA-serverless.ap-southeast-2.amazonaws.com:9098", "ap-southeast-2"),
            ("b-1.shop.abc123.c2.kafka.cn-north-1.amazonaws.com.cn:9098", "cn-north-1"),
            ("kafka.my-shop-1.example.com:9098", "us-east-1"),
        ] {
            assert_eq!(region(brokers, variable).unwrap(), wanted);
        }
        assert!(region("kafka:9098", |_| Some(String::new())).unwrap_err().detail.contains("AWS_"));
    }
}
