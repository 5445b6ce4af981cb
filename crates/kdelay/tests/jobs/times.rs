//! A local time in a zone, and a limit on lateness.

use jiff::Timestamp;
use jiff::tz::Offset;
use kdelay_testkit::now_millis;

use crate::events::Events;
use crate::{DEAD_LETTERS, DELIVERED, PENDING, SCHEDULED, named, scenario, sleep_until};

#[test]
fn an_article_is_published_at_the_local_time_of_its_author() {
    let scene = scenario(2);
    let service = scene.service().start();
    let due = Timestamp::from_second(now_millis() / 1_000 + 3).unwrap();
    // Neither zone changes its clocks.
    let local = |minutes: i32| Offset::from_seconds(minutes * 60).unwrap().to_datetime(due);
    let (kathmandu, honolulu) = (local(5 * 60 + 45), local(-10 * 60));
    let article = |id, until: &str| named(&scene, id).header("delay-until", until).value(id);
    scene.producer.send_all([
        article("kathmandu", &format!("{kathmandu}[Asia/Kathmandu]")),
        article("honolulu", &honolulu.to_string()).header("delay-zone", "Pacific/Honolulu"),
        article("west", &kathmandu.to_string()).header("delay-zone", "Pacific/Honolulu"),
        article("nowhere", &kathmandu.to_string()),
    ]);

    service.wait_for_metric(DELIVERED, 2);
    service.wait_for_metric(PENDING, 1);
    let deliveries = scene.deliveries().exactly(2);
    assert_eq!(crate::sorted_values(&deliveries), ["honolulu", "kathmandu"]);
    assert!(deliveries.iter().all(|it| it.due() == Some(due.as_millisecond())));
    let letter = &scene.dead_letters().exactly(1)[0];
    assert_eq!(letter.value_text(), "nowhere");
    assert!(letter.header("delayed-error-detail").unwrap().contains("a local time with no zone"));

    let events = Events::read(&scene);
    events.assert_reports(&deliveries);
    assert_eq!(events.story("nowhere"), ["dead-lettered"]);
    let west = events.of_kind("scheduled").into_iter().find(|it| it.id.as_deref() == Some("west"));
    assert_eq!(west.unwrap().due, Some(due.as_millisecond() + (15 * 60 + 45) * 60_000));
}

#[test]
fn after_an_outage_a_message_past_its_max_late_is_dead_lettered() {
    let scene = scenario(1);
    let mut service = scene.service().start();
    let code = |id, max_late| {
        named(&scene, id).header("delay-for", "5s").header("delay-max-late", max_late).value(id)
    };
    let sent = scene.producer.send_all([code("stale", "1s"), code("still good", "1h")]);
    service.wait_for_metric(SCHEDULED, 2);
    service.stop();
    sleep_until(sent[0].timestamp + 5_000 + 1_001);
    service.restart();

    scene.deliveries().expect_values(&["still good"]);
    let letter = &scene.dead_letters().exactly(1)[0];
    assert_eq!((letter.value_text(), letter.header("delayed-error")), ("stale", Some("too-late")));
    assert_eq!(letter.due(), Some(sent[0].timestamp + 5_000));
    service.wait_for_metric(DEAD_LETTERS, 1);
    assert_eq!(service.metrics().get(DEAD_LETTERS, &[("reason", "too-late")]), Some(1.0));
    assert_eq!(Events::read(&scene).story("stale"), ["scheduled", "dead-lettered"]);
}
