//! A listener whose sessions end with their tokens, and the checks that every way of signing in shares.

use std::thread::sleep;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kdelay_testkit::{ClusterBuilder, PATIENCE, Scenario, Service, ServiceBuilder, Trickle};
use kdelay_testkit::{USER, now_millis, seconds};

use crate::{KAFKA, grant_all_but, scenario};

/// How every token of [`jwt`] begins.
pub(crate) const JWT_HEADER: &str = "eyJhbGciOiJub25lIn0";

pub(crate) fn listen(builder: ClusterBuilder) -> ClusterBuilder {
    let login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
                 unsecuredLoginStringClaim_sub=\"broker\";";
    let own = |key| format!("listener.name.bearer.oauthbearer.{key}");
    builder
        .listener("BEARER", "SASL_SSL")
        .plugin("TokenValidator", include_str!("TokenValidator.java"))
        .property("listener.name.bearer.sasl.enabled.mechanisms", "OAUTHBEARER")
        .property(&own("sasl.jaas.config"), login)
        .property(&own("sasl.server.callback.handler.class"), "TokenValidator")
        .property(&own("connections.max.reauth.ms"), "3600000")
}

/// Unsigned, and valid for at least this many more seconds.
pub(crate) fn jwt(lifetime: i64) -> String {
    let claims = format!(r#"{{"sub":"{USER}","exp":{}}}"#, now_millis() / 1000 + 1 + lifetime);
    format!("{JWT_HEADER}.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims))
}

/// A service with the least privileges, which has yet to be told where its tokens come from.
pub(crate) fn bearer_service() -> (Scenario<'static>, ServiceBuilder) {
    let scene = scenario();
    grant_all_but(&scene, &[]);
    let builder = (scene.service_at(&KAFKA.addresses("BEARER")).env("NO_PROXY", "127.0.0.1"))
        .client_properties(&[("ssl.ca.location", KAFKA.certificate_file("ca.crt"))]);
    (scene, builder)
}

/// Outlives the first credentials while idle, and the next while busy. A client that had missed a
/// renewal would be refused when it signs in again, and warn.
pub(crate) fn outlives_its_credentials(scene: &Scenario, service: &Service, lifetime: u64) {
    let at_start = service.output().len();
    sleep(seconds(lifetime + 1));
    let trickle = Trickle::start(scene);
    sleep(seconds(lifetime));
    trickle.finish("while credentials are renewed");
    assert_undisturbed(service, at_start);
}

/// No warning since the log had this length, and no transaction has failed.
#[track_caller]
pub(crate) fn assert_undisturbed(service: &Service, since: usize) {
    let output = service.output();
    let is_trouble = |line: &&str| line.contains(" WARN ") || line.contains(" ERROR ");
    assert_eq!(output[since..].lines().find(is_trouble), None);
    for outcome in ["aborted", "unknown"] {
        let count = service.metrics().get("kdelay_transactions_total", &[("outcome", outcome)]);
        assert_eq!(count.unwrap_or_default(), 0.0, "{outcome} transactions");
    }
}

/// Both the start and `doctor` fail with all of `words`. Returns what they wrote.
#[track_caller]
pub(crate) fn refused(builder: &ServiceBuilder, words: &[&str]) -> String {
    let mut service = builder.spawn();
    let (code, findings) = builder.doctor();
    assert_eq!((service.wait_for_exit(PATIENCE).code(), code), (Some(1), Some(1)), "{findings}");
    let output = service.output();
    let error = &output[output.rfind("\nerror: ").unwrap_or(0)..];
    for word in words {
        assert!(
            error.contains(word) && findings.contains(word),
            "no {word:?}:\n{error}\n{findings}"
        );
    }
    output + &findings
}
