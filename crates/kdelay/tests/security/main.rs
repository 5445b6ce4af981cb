//! The service on a broker with TLS, SASL and ACLs, with topics that an operator has created.

mod access;
mod acls;
mod issuer;
#[cfg(feature = "kerberos")]
mod kerberos;
mod msk;
mod oidc;
mod token_file;
mod tokens;

use std::sync::LazyLock;

use kdelay_testkit::{Access, Acl, Cluster, Operation, Scenario, Service, ServiceBuilder, Topic};

static KAFKA: LazyLock<Cluster> =
    LazyLock::new(|| tokens::listen(Cluster::builder().secure()).start());

/// The intake's topics exist, and the service has no rights yet.
fn scenario() -> Scenario<'static> {
    let scene = Scenario::new(env!("CARGO_BIN_EXE_kdelay"), &KAFKA, 1);
    let named = |suffix| Topic::named(&scene.topic(suffix));
    let internal =
        |suffix| named(suffix).config("retention.ms", "-1").config("segment.bytes", "16777216");
    let topics = [
        Topic::named(&scene.intake).config("message.timestamp.type", "LogAppendTime"),
        internal("state"),
        internal("ids"),
        named("dead").config("max.message.bytes", "8388608"),
        named("events"),
    ];
    topics.into_iter().for_each(|topic| scene.admin.create(topic));
    scene
}

/// The least that the service needs to deliver to the scenario's target, each with the words by
/// which a test can leave it out.
fn least_privileges(scene: &Scenario) -> Vec<(String, Acl)> {
    use Operation::{Delete, DescribeConfigs, Read, Write};
    let topics: [(_, _, &[_]); 6] = [
        ("intake", scene.intake.clone(), &[Read, DescribeConfigs]),
        ("state", scene.topic("state"), &[Read, Write, Delete, DescribeConfigs]),
        ("ids", scene.topic("ids"), &[Read, Write, Delete, DescribeConfigs]),
        ("dead", scene.topic("dead"), &[Write, DescribeConfigs]),
        ("events", scene.topic("events"), &[Write, DescribeConfigs]),
        ("target", scene.target.clone(), &[Write]),
    ];
    let ids = Acl::transactional_id(&format!("{}.", scene.group()), Write).prefixed();
    let mut all = vec![
        ("Read group".to_owned(), Acl::group(&scene.group(), Read)),
        ("Write transactional ids".to_owned(), ids),
    ];
    for (role, topic, operations) in topics {
        all.extend(operations.iter().map(|&it| (format!("{it:?} {role}"), Acl::topic(&topic, it))));
    }
    all
}

fn grant_all_but(scene: &Scenario, left_out: &[&str]) {
    let (withheld, granted): (Vec<_>, _) = least_privileges(scene)
        .into_iter()
        .partition(|(name, _)| left_out.contains(&name.as_str()));
    assert_eq!(withheld.len(), left_out.len(), "{left_out:?} are not all privileges");
    granted.iter().for_each(|(_, acl)| scene.admin.grant(acl));
}

fn service(scene: &Scenario, access: Access) -> ServiceBuilder {
    scene
        .service_at(&KAFKA.secure_bootstrap(access))
        .client_properties(&KAFKA.secure_properties(access))
}

#[track_caller]
fn assert_no_secret(service: &Service, secret: &str) {
    assert!(!service.output().contains(secret), "the log shows a secret");
    for path in ["/readyz", "/metrics", "/api/v1/service", "/api/v1/stats"] {
        let (_, body) = service.try_get(path).expect(path);
        assert!(!body.contains(secret), "{path} shows a secret");
    }
}

fn tells_of_denial(line: &str) -> bool {
    ["ACL", "denied", "uthoriz"].iter().any(|word| line.contains(word))
}
