//! A subscription renews on the same day each month until it ends, and can be paused.

use jiff::{Timestamp, ToSpan};
use kdelay_testkit::{PATIENCE, eventually, now_millis};
use serde_json::{Value, json};

use crate::{PENDING, command, named, scenario};

#[test]
fn a_monthly_series_shows_its_times_and_a_pause_outlasts_registering_it_again() {
    let scene = scenario(3);
    let service = scene.service().start();
    let year = Timestamp::now().in_tz("UTC").unwrap().year() + 1;
    let start = jiff::civil::date(year, 1, 31).at(9, 0, 0, 0).in_tz("Europe/Berlin").unwrap();
    let renewals = [0, 1, 2].map(|months| (&start + months.months()).timestamp().as_millisecond());
    let renew = named(&scene, "sub-7").header("delay-every", "1mo");
    let renew = renew.header("delay-until", format!("{year}-01-31 09:00"));
    let renew = renew.header("delay-end", format!("{year}-04-01"));
    let renew = renew.header("delay-zone", "Europe/Berlin").header("delay-if-pending", "keep-due");
    let run = |words: &[&str]| {
        command(&[words, &["sub-7", "--target", &scene.target, "--url", &service.url()]].concat())
    };
    // For a moment, two partitions may have it.
    let shown = || serde_json::from_str::<Value>(&run(&["get", "--json"])).unwrap_or_default();

    scene.producer.send(renew.clone().partition(0).value("basic"));
    service.wait_for_metric(PENDING, 1);
    assert_eq!((&shown()["next_times"], &shown()["runs_left"]), (&json!(renewals), &json!(3)));

    scene.producer.send(named(&scene, "sub-7").header("delay-op", "pause").partition(1));
    eventually(PATIENCE, "the pause", || shown()["paused"] == true);
    scene.producer.send(renew.partition(2).value("premium"));
    eventually(PATIENCE, "the new value, still paused", || {
        let shown = shown();
        shown["value"] == "premium" && shown["paused"] == true
    });

    // A month cannot be waited for, so the first renewal is brought forward.
    run(&["reschedule", "--now"]);
    scene
        .producer
        .send(named(&scene, "other").header("delay-for", "300ms").partition(2).value("other"));
    scene.deliveries().expect_values(&["other"]);
    let resumed_at = now_millis();
    assert_eq!(run(&["resume"]), "sub-7 is resumed\n");
    let renewal = scene.deliveries().exactly(2).remove(1);
    assert!(renewal.value_text() == "premium" && renewal.timestamp >= resumed_at, "{renewal:?}");
    eventually(PATIENCE, "the rest", || shown()["next_times"] == json!(renewals[1..]));
}
