//! A campaign, or all that is meant for a user, is taken back.

use kdelay_testkit::{Record, now_millis, wait_until_shared};

use crate::{CANCELLED, PENDING, command, named, scenario, sleep_until, sorted_values};

#[test]
fn a_campaign_is_withdrawn_by_its_tag_or_by_filters_through_any_instance() {
    const COUNT: i32 = 2_000;
    let scene = scenario(4);
    let instances = [scene.service().start(), scene.service().start()];
    wait_until_shared(&instances, 4);
    let mail = |nth: i32| scene.request(&scene.target, "1h").partition(nth % 4);
    scene.producer.send_all((0..4).map(|nth| mail(nth).value("receipt")));
    let cancel = |instance: usize, filters: &[&str]| {
        command(&[&["cancel", "--url", &instances[instance].url()], filters].concat())
    };

    // At once, while the service may still be reading the campaign.
    scene.producer.send_all((0..COUNT).map(|nth| mail(nth).header("delay-tag", "spring-sale")));
    assert_eq!(cancel(0, &["--tag", "spring-sale", "--yes"]), format!("cancelled {COUNT}\n"));

    let untagged =
        scene.producer.send_all((0..COUNT).map(|nth| mail(nth).header("template", "sale")));
    let one = untagged[1];
    let source = format!("{}/{}/{}@{}", scene.intake, one.partition, one.offset, one.timestamp);
    assert_eq!(cancel(0, &["--source", &source]), format!("{source} is cancelled\n"));
    let filters =
        ["--target", &scene.target, "--requested-from", "2h", "--header", "template=sale"];
    assert_eq!(
        cancel(1, &[&filters[..], &["--yes"]].concat()),
        format!("cancelled {}\n", COUNT - 1)
    );
    assert_eq!(cancel(1, &["--target", &scene.target, "--dry-run"]), "would cancel 4\n");
}

#[test]
fn all_for_a_user_who_has_left_is_cancelled_while_the_service_is_down() {
    let scene = scenario(3);
    let other = scene.new_target(|topic| topic);
    let mut service = scene.service().start();
    service.kill();
    let for_user = |user: &str, request: Record| request.header("delay-tag", user).value(user);
    scene.producer.send_all([
        for_user("user-7", scene.request(&scene.target, "3s").partition(0)),
        for_user("user-7", scene.request(&other, "3s").partition(1)),
        for_user("user-7", named(&scene, "digest-7").header("delay-every", "1d").partition(2)),
        for_user("user-8", scene.request(&scene.target, "3s").partition(1)),
    ]);
    // Within a millisecond, two partitions have no order.
    sleep_until(now_millis() + 2);
    let kafka = ["--brokers", &scene.kafka.bootstrap(), "--intake", &scene.intake];
    command(&[&["cancel", "--tag", "user-7", "--yes"], &kafka[..]].concat());
    service.restart();

    service.wait_for_metric(CANCELLED, 3);
    service.wait_for_metric(PENDING, 0);
    let deliveries = scene.kafka.collect(&[&scene.target, &other]).exactly(1);
    assert_eq!(sorted_values(&deliveries), ["user-8"]);
    assert_eq!(deliveries[0].header("delayed-tag"), Some("user-8"));
}
