//! A failed call climbs its ladder, and then is dead-lettered.

use kdelay_testkit::{PATIENCE, Received, Record};

use crate::events::Events;
use crate::{DEAD_LETTERS, DELIVERED, scenario};

#[test]
fn a_failing_call_is_retried_at_each_step_and_then_dead_lettered() {
    let scene = scenario(2);
    let service = scene.service().args(["--events", "all"]).start();
    let retry = |failed: &Received| {
        let Received { key, value, headers, .. } = failed.clone();
        let request = Record { key, value, headers, ..Record::to(&scene.intake) };
        let request = request.header("delay-target", &scene.target);
        scene.producer.send(request.header("delay-backoff", "500ms,1s,3s"))
    };
    let Record { key, value, headers, .. } =
        Record::default().key("invoice-9").value("charge").header("traceparent", "00-ab-cd-01");
    let original = Received { key, value, headers, ..Received::default() };

    let (retries, mut failed) = (scene.deliveries(), original.clone());
    for (step, wait_ms) in [500, 1_000, 3_000].into_iter().enumerate() {
        let sent = retry(&failed);
        failed = retries.wait_for(step + 1, PATIENCE).remove(step);
        assert_eq!(failed.due(), Some(sent.timestamp + wait_ms));
        assert_eq!(failed.header("delayed-attempt"), Some((step + 1).to_string().as_str()));
        assert_eq!((&failed.key, &failed.value), (&original.key, &original.value));
        assert_eq!(failed.own_headers(), original.headers);
    }
    retry(&failed);

    let letter = &scene.dead_letters().exactly(1)[0];
    assert_eq!(letter.header("delayed-error"), Some("retries-exhausted"));
    assert_eq!(letter.value_text(), "charge");
    let deliveries = retries.exactly(3);
    assert_eq!(deliveries[2].headers.len(), deliveries[0].headers.len(), "the headers grew");
    service.wait_for_metric(DEAD_LETTERS, 1);
    assert_eq!(service.metrics().get(DEAD_LETTERS, &[("reason", "retries-exhausted")]), Some(1.0));
    assert_eq!(service.metric(DELIVERED), 3);

    let events = Events::read(&scene);
    events.assert_reports(&deliveries);
    let [dead] = events.of_kind("dead-lettered")[..] else { panic!("not one dead letter event") };
    assert_eq!(letter.header("delayed-source"), Some(dead.source.as_str()));
}
