//! What the broker denies is reported by name, and harms nothing else.

use std::thread;

use kdelay_testkit::{
    Access, Acl, Audit, Operation, PATIENCE, Trickle, eventually, numbered_value,
};

use crate::{grant_all_but, least_privileges, scenario, service, tells_of_denial};

const ACCESS: Access = Access::SaslScram256;

#[test]
fn each_of_the_least_privileges_is_missed_by_name() {
    let names = least_privileges(&scenario()).into_iter().map(|(name, _)| name);
    // Trimming has a test of its own.
    let names: Vec<_> = names.filter(|name| !name.starts_with("Delete")).collect();
    for some in names.chunks(4) {
        thread::scope(|scope| some.iter().for_each(|name| _ = scope.spawn(|| check_missed(name))));
    }
}

fn check_missed(privilege: &str) {
    let scene = scenario();
    grant_all_but(&scene, &[privilege]);
    let resource = match privilege.split_once(' ').unwrap().1 {
        "intake" => scene.intake.clone(),
        "target" => scene.target.clone(),
        "group" | "transactional ids" => scene.group(),
        suffix => scene.topic(suffix),
    };
    let service = service(&scene, ACCESS).args(["--log-level", "warn"]).spawn();
    scene.producer.send(scene.request(&scene.target, "1ms").header("delay-id", "a"));
    eventually(PATIENCE, &format!("a complaint about the lack of {privilege}"), || {
        service.output().lines().any(|line| line.contains(&resource) && tells_of_denial(line))
    });
}

#[test]
fn a_topic_that_may_not_be_created_stops_the_start_with_the_command_that_creates_it() {
    let scene = scenario();
    grant_all_but(&scene, &[]);
    scene.admin.delete_topic(&scene.topic("ids"));
    let mut service = service(&scene, ACCESS).spawn();
    assert_eq!(service.wait_for_exit(PATIENCE).code(), Some(1));
    service.wait_for_log(&["--create", &scene.topic("ids")]);
}

#[test]
fn a_denied_target_waits_for_its_acl_while_a_healthy_one_flows() {
    let scene = scenario();
    grant_all_but(&scene, &[]);
    let [hidden, read_only, revoked] = [(); 3].map(|()| scene.new_target(|topic| topic));
    let write = |topic| Acl::topic(topic, Operation::Write);
    scene.admin.grant(&Acl::topic(&read_only, Operation::Read));
    scene.admin.grant(&write(&revoked));
    let _service = service(&scene, ACCESS).start();
    let (trickle, denied) = (Trickle::start(&scene), [&hidden, &read_only, &revoked]);
    let deliveries = scene.kafka.collect(&denied.map(String::as_str));
    scene.producer.send(scene.request(&revoked, "0s").value("while allowed"));
    deliveries.wait_for(1, PATIENCE);

    scene.admin.revoke(&write(&revoked));
    scene.producer.send_all(denied.map(|target| scene.request(target, "0s").value("waited")));
    (0..3).for_each(|_| trickle.flows());
    deliveries.expect_values(&["while allowed"]);

    denied.iter().for_each(|target| scene.admin.grant(&write(target)));
    deliveries.expect_values(&["while allowed", "waited", "waited", "waited"]);
    scene.dead_letters().exactly(0);
    trickle.finish("beside three denied targets");
}

#[test]
fn a_target_still_denied_after_the_grace_period_has_its_messages_dead_lettered() {
    let scene = scenario();
    grant_all_but(&scene, &["Write target"]);
    let _service = service(&scene, ACCESS).args(["--target-grace", "1s"]).start();
    let sent = scene.producer.send(scene.request(&scene.target, "0s"));
    let letter = &scene.dead_letters().exactly(1)[0];
    assert_eq!(letter.header("delayed-error"), Some("target-forbidden"));
    assert!(letter.timestamp >= sent.timestamp + 1_000, "the grace period was cut short");
}

#[test]
fn a_target_whose_settings_are_hidden_loses_only_the_records_that_it_refuses() {
    let mut scene = scenario();
    scene.target = scene.new_target(|it| {
        it.config("cleanup.policy", "compact").config("max.message.bytes", "2000")
    });
    grant_all_but(&scene, &[]);
    let _service = service(&scene, ACCESS).start();
    let request = |value: &str| scene.request(&scene.target, "200ms").value(value);
    let (legal, large) = ("x".repeat(900), "x".repeat(3_000));
    let keyed = |value| request(value).key("k");
    scene.producer.send_all([
        keyed(&legal),
        request("keyless"),
        keyed(&legal),
        keyed(&large),
        keyed(&legal),
        keyed(&legal),
    ]);

    scene.deliveries().expect_values(&[legal.as_str(); 4]);
    scene.dead_letters().expect_values(&["keyless", &large]);
}

#[test]
fn when_delete_records_is_refused_the_service_warns_goes_on_and_trims_once_it_may() {
    const COUNT: u64 = 20_000;
    let scene = scenario();
    let state = scene.topic("state");
    grant_all_but(&scene, &["Delete state", "Delete ids", "Write target"]);
    let service = service(&scene, ACCESS).start();
    let audit = scene.kafka.audit(&[&scene.target], Audit::expecting(COUNT + 1));
    let request = |number| scene.request(&scene.target, "0s").value(numbered_value(number, 1_000));
    // The target is denied for now, so all of these go through the log.
    scene.producer.send_all((0..COUNT).map(request));
    service.wait_for_metric("kdelay_pending_messages", COUNT);
    scene.admin.grant(&Acl::topic(&scene.target, Operation::Write));

    service.wait_for_log(&["WARN", &state, "Delete"]);
    scene.producer.send(request(COUNT));
    audit.finish(PATIENCE).assert_clean();
    assert!(service.is_ready());
    assert_eq!(scene.admin.watermarks(&state, 0).0, 0);

    scene.admin.grant(&Acl::topic(&state, Operation::Delete));
    eventually(PATIENCE, "the log to be trimmed", || scene.admin.watermarks(&state, 0).0 > 0);
}
