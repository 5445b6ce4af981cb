//! Signing in with tokens from an OpenID Connect provider.

use std::sync::Arc;
use std::thread::sleep;

use base64::prelude::{BASE64_STANDARD, Engine};
use kdelay_testkit::{PASSWORD, PATIENCE, ServiceBuilder, Trickle, USER, eventually, seconds};
use parking_lot::RwLock;

use crate::issuer::Issuer;
use crate::tokens::{JWT_HEADER, assert_undisturbed, bearer_service, jwt};
use crate::tokens::{outlives_its_credentials, refused};
use crate::{KAFKA, assert_no_secret};

/// Gives tokens for client credentials, and holds its answers while `gate` is locked for writing.
fn provider(lifetime: i64, gate: Arc<RwLock<()>>) -> Issuer {
    let credentials = BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"));
    Issuer::start(move |request| {
        drop(gate.read());
        match request.contains(&credentials) && request.contains("grant_type=client_credentials") {
            true => (200, format!(r#"{{"access_token":"{}"}}"#, jwt(lifetime))),
            false => (401, r#"{"error":"invalid_client"}"#.into()),
        }
    })
}

fn with_oidc(builder: ServiceBuilder, issuer: &Issuer) -> ServiceBuilder {
    builder.client_properties(&[
        ("security.protocol", "sasl_ssl"),
        ("sasl.mechanism", "OAUTHBEARER"),
        ("sasl.oauthbearer.method", "oidc"),
        ("sasl.oauthbearer.token.endpoint.url", &issuer.url),
        ("sasl.oauthbearer.client.id", USER),
        ("sasl.oauthbearer.client.secret", PASSWORD),
        ("https.ca.location", &KAFKA.certificate_file("ca.crt")),
    ])
}

#[test]
fn oidc_tokens_are_renewed_on_idle_and_busy_clients() {
    let ((scene, builder), issuer) = (bearer_service(), provider(20, Arc::default()));
    let builder = with_oidc(builder, &issuer);
    let service = builder.clone().args(["--log-level", "debug", "-X", "debug=conf"]).start();
    outlives_its_credentials(&scene, &service, 20);
    assert_no_secret(&service, PASSWORD);
    assert_no_secret(&service, JWT_HEADER);
    assert_eq!(builder.doctor().0, Some(0));
}

#[test]
fn an_issuer_that_hangs_stalls_no_delivery_while_the_tokens_last() {
    let gate = Arc::<RwLock<()>>::default();
    let ((scene, builder), issuer) = (bearer_service(), provider(40, Arc::clone(&gate)));
    let service = with_oidc(builder, &issuer).start();
    let (trickle, at_start) = (Trickle::start(&scene), service.output().len());
    // Every client has its first token by then, and none renews it before the 32nd second.
    sleep(seconds(15));
    let (closed, first) = (gate.write(), issuer.requests().len());
    eventually(PATIENCE, "the first renewal", || issuer.requests().len() > first);
    sleep(seconds(3));
    trickle.finish("while the issuer hangs");
    assert_undisturbed(&service, at_start);
    drop(closed);
}

#[test]
fn a_refused_oidc_sign_in_says_who_refused_and_why() {
    let ((_scene, builder), issuer) = (bearer_service(), provider(600, Arc::default()));
    let builder = with_oidc(builder, &issuer);
    let with = |key, value: &str| builder.clone().client_properties(&[(key, value)]);

    let output = refused(
        &with("sasl.oauthbearer.client.secret", "staple"),
        &["invalid_client", "endpoint.url"],
    );
    assert!(!output.contains("staple"));
    refused(&with("https.ca.location", "probe"), &["token", "certificate"]);
    refused(&with("sasl.oauthbearer.extensions", "logicalCluster=other"), &["logicalCluster"]);
}

#[test]
fn an_issuer_that_is_unavailable_at_start_is_named() {
    let ((_scene, builder), issuer) = (bearer_service(), Issuer::start(|_| (503, String::new())));
    refused(&with_oidc(builder, &issuer), &["sasl.oauthbearer.token.endpoint.url"]);
}
