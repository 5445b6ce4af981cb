//! Every way of logging in works with the least privileges, and shows no secret.

use kdelay_testkit::{Access, PASSWORD, PATIENCE, Record};

use crate::{KAFKA, assert_no_secret, grant_all_but, scenario, service, tells_of_denial};

const VERBOSE: [&str; 4] = ["--log-level", "debug", "-X", "debug=conf,security,broker"];

#[test]
fn tls_works() {
    check(Access::Tls);
}

#[test]
fn mutual_tls_works_with_the_least_privileges() {
    check(Access::MutualTls);
}

#[test]
fn sasl_plain_works_with_the_least_privileges() {
    check(Access::SaslPlain);
}

#[test]
fn scram_sha_256_works_with_the_least_privileges() {
    check(Access::SaslScram256);
}

#[test]
fn scram_sha_512_works_with_the_least_privileges() {
    check(Access::SaslScram512);
}

/// Uses each of the intake's topics: a delivery, a dead letter, events, a relay and a restore.
fn check(access: Access) {
    let scene = scenario();
    grant_all_but(&scene, &[]);
    let mut service = service(&scene, access).args(VERBOSE).start();
    let named = |delay| scene.request(&scene.target, delay).header("delay-id", "a");
    scene.producer.send_all([named("1h").value("restored"), Record::to(&scene.intake)]);
    scene.dead_letters().exactly(1);
    assert_no_secret(&service, PASSWORD);
    service.stop();

    service.restart_without_data();
    scene.producer.send(named("100ms").header("delay-op", "reschedule"));
    scene.deliveries().expect_values(&["restored"]);
    scene.kafka.collect(&[&scene.topic("events")]).exactly(3);
    assert_no_secret(&service, PASSWORD);
    let output = service.output();
    assert!(output.contains(" DEBUG "));
    assert_eq!(
        output.lines().find(|line| !line.contains(" DEBUG ") && tells_of_denial(line)),
        None
    );
}

#[test]
fn a_private_key_given_as_text_is_not_shown() {
    let scene = scenario();
    grant_all_but(&scene, &[]);
    let mut properties = KAFKA.secure_properties(Access::MutualTls);
    let key = properties.iter_mut().find(|(name, _)| *name == "ssl.key.location").unwrap();
    let pem = std::fs::read_to_string(&key.1).unwrap();
    *key = ("ssl.key.pem", pem.clone());
    let builder = scene.service_at(&KAFKA.secure_bootstrap(Access::MutualTls));
    let service = builder.client_properties(&properties).args(VERBOSE).start();
    assert_no_secret(&service, pem.lines().nth(2).unwrap());
}

#[test]
fn a_wrong_password_is_reported_as_such_and_not_shown() {
    let scene = scenario();
    let attempts = [Access::SaslPlain, Access::SaslScram512].map(|access| {
        service(&scene, access)
            .client_properties(&[("sasl.password", "wrong-staple")])
            .args(VERBOSE)
            .spawn()
    });
    for mut attempt in attempts {
        assert_eq!(attempt.wait_for_exit(PATIENCE).code(), Some(1));
        attempt.wait_for_log(&["error:", "uthentication"]);
        assert!(!attempt.output().contains("wrong-staple"));
    }
}

#[test]
fn a_broker_whose_certificate_is_not_trusted_is_refused_with_the_cause() {
    let scene = scenario();
    let builder = scene.service_at(&KAFKA.secure_bootstrap(Access::Tls));
    let mut service = builder.client_properties(&[("security.protocol", "ssl")]).spawn();
    assert_eq!(service.wait_for_exit(PATIENCE).code(), Some(1));
    service.wait_for_log(&["error:", "certificate"]);
}
