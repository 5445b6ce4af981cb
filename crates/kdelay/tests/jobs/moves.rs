//! A named message is moved by a reschedule, and replaced by a schedule.

use kdelay_testkit::now_millis;

use crate::events::Events;
use crate::{CANCELLED, DELIVERED, PENDING, REPLACED, cancel, named, scenario, sleep_until};

#[test]
fn a_renewed_loan_falls_due_later_with_its_payload_and_a_returned_one_never() {
    let scene = scenario(3);
    let service = scene.service().start();
    let lend = |id| {
        let loan = named(&scene, id).header("delay-for", "6s").header("branch", "north");
        loan.partition(0).key(id).value(id)
    };
    let renew = |id| named(&scene, id).header("delay-op", "reschedule").header("delay-for", "8s");
    let lent = scene.producer.send_all(["forgotten", "renewed", "returned"].map(lend));
    let renewals =
        scene.producer.send_all(["renewed", "returned"].map(|it| renew(it).partition(1)));
    scene
        .producer
        .send_all([cancel(&scene, "returned").partition(2), renew("never lent").partition(2)]);

    service.wait_for_metric(DELIVERED, 2);
    service.wait_for_metric(CANCELLED, 1);
    service.wait_for_metric(PENDING, 0);
    let deliveries = scene.deliveries().exactly(2);
    let outcomes: Vec<_> = deliveries.iter().map(|it| (it.value_text(), it.due())).collect();
    let (first_due, second_due) = (lent[0].timestamp + 6_000, renewals[0].timestamp + 8_000);
    assert_eq!(outcomes, [("forgotten", Some(first_due)), ("renewed", Some(second_due))]);
    assert_eq!(deliveries[1].key.as_deref(), Some(&b"renewed"[..]));
    assert_eq!(deliveries[1].header("branch"), Some("north"));

    let events = Events::read(&scene);
    events.assert_reports(&deliveries);
    assert_eq!(events.story("renewed"), ["scheduled", "rescheduled", "delivered"]);
    // The cancel may be heard before the renewal, which then finds nothing to move.
    assert!(matches!(
        events.story("returned")[..],
        ["scheduled", "rescheduled", "cancelled"] | ["scheduled", "cancelled"]
    ));
    assert!(events.story("never lent").is_empty());
    assert!(events.of_kind("unmatched").iter().any(|it| it.id.as_deref() == Some("never lent")));
    let moves = events.of_kind("rescheduled").len();
    assert_eq!(service.metric("kdelay_rescheduled_total"), moves as u64);
}

#[test]
fn a_session_times_out_once_and_only_after_its_last_heartbeat() {
    const BEATS: i32 = 14;
    let scene = scenario(3);
    let service = scene.service().start();
    let beat = |id| named(&scene, id).header("delay-for", "5s").value(id);
    let silent = scene.producer.send(beat("silent"));
    let start = now_millis();
    let beats = scene.producer.send_all((0..BEATS).map(|number| {
        sleep_until(start + 500 * i64::from(number));
        beat("lively").partition(number % 3)
    }));

    service.wait_for_metric(REPLACED, BEATS as u64 - 1);
    service.wait_for_metric(DELIVERED, 2);
    service.wait_for_metric(PENDING, 0);
    let deliveries = scene.deliveries().exactly(2);
    let outcomes: Vec<_> = deliveries.iter().map(|it| (it.value_text(), it.due())).collect();
    let (first, last) = (silent.timestamp + 5_000, beats[beats.len() - 1].timestamp + 5_000);
    assert_eq!(outcomes, [("silent", Some(first)), ("lively", Some(last))]);

    let events = Events::read(&scene);
    events.assert_reports(&deliveries);
    assert_eq!(events.of_kind("scheduled").len(), BEATS as usize + 1);
    assert_eq!(events.of_kind("replaced").len(), BEATS as usize - 1);
}
