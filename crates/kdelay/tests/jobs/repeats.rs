//! An id that is sent again and again, each time to another partition.

use std::collections::BTreeSet;

use kdelay_testkit::{PATIENCE, Record, Scenario, Sent, eventually, now_millis};

use crate::{PENDING, named, scenario, sleep_until};

const DROPPED: &str = "kdelay_dropped_total";

/// Sends it with the values 0, 1, 2 and so on, for as long as nothing is delivered.
fn repeat_until_delivered(scene: &Scenario, request: &Record) -> Vec<Sent> {
    let (deliveries, mut sent) = (scene.deliveries(), Vec::new());
    eventually(PATIENCE, "a delivery, though the requests keep coming", || {
        let nth = sent.len() as i32;
        sent.push(scene.producer.send(request.clone().partition(nth % 3).value(nth.to_string())));
        sleep_until(now_millis() + 100);
        deliveries.count() > 0
    });
    sent
}

#[test]
fn a_debounce_fires_at_its_ceiling_though_the_edits_never_stop() {
    let scene = scenario(3);
    let _service = scene.service().start();
    let edit = named(&scene, "doc-3").header("delay-for", "2s").header("delay-max-wait", "3s");
    let sent = repeat_until_delivered(&scene, &edit);
    let delivery = scene.deliveries().wait_for(1, PATIENCE).remove(0);
    assert_eq!(delivery.due(), Some(sent[0].timestamp + 3_000));
    assert_ne!(delivery.value_text(), "0");
}

#[test]
fn a_digest_keeps_the_first_requests_time_and_takes_a_later_ones_value() {
    let scene = scenario(3);
    let _service = scene.service().start();
    let news = named(&scene, "digest-7").header("delay-for", "3s");
    let sent = repeat_until_delivered(&scene, &news.header("delay-if-pending", "keep-due"));
    let delivery = scene.deliveries().wait_for(1, PATIENCE).remove(0);
    assert_eq!(delivery.due(), Some(sent[0].timestamp + 3_000));
    assert_ne!(delivery.value_text(), "0");
}

#[test]
fn a_welcome_is_sent_once_though_it_is_repeated_before_and_after_and_across_a_restart() {
    let scene = scenario(3);
    let mut service = scene.service().start();
    let welcome = |partition: i32| {
        let request = named(&scene, "welcome-7").header("delay-for", "500ms").partition(partition);
        let request = request.header("delay-if-pending", "keep").header("delay-remember", "30d");
        scene.producer.send(request.value(partition.to_string()));
    };
    welcome(0);
    welcome(1);
    scene.deliveries().expect_values(&["0"]);
    service.wait_for_metric(DROPPED, 1);
    service.stop();
    service.restart();
    welcome(2);
    service.wait_for_metric(DROPPED, 1);
    service.wait_for_metric(PENDING, 0);
    scene.deliveries().expect_values(&["0"]);
}

#[test]
fn a_job_keeps_its_pace_and_its_count_though_every_deploy_registers_it_again() {
    let scene = scenario(3);
    let service = scene.service().start();
    let job = named(&scene, "job").header("delay-every", "1s").header("delay-for", "1s");
    let job = job.header("delay-times", "3").header("delay-misfire", "all");
    let job = job.header("delay-if-pending", "keep-due").header("delay-remember", "1d");
    let first = repeat_until_delivered(&scene, &job)[0].timestamp;
    scene.producer.send(job.partition(1).value("one more deploy"));

    scene.deliveries().wait_for(3, PATIENCE);
    service.wait_for_metric(PENDING, 0);
    let dues = Vec::from_iter(scene.deliveries().exactly(3).iter().filter_map(|it| it.due()));
    assert_eq!(dues, [1_000, 2_000, 3_000].map(|after| first + after));
}

#[test]
fn jobs_that_are_registered_hundreds_of_times_a_second_fire_meanwhile_and_keep_their_count() {
    const JOBS: usize = 12;
    let scene = scenario(3);
    let service = scene.service().start();
    let register = |nth: usize| {
        let job = named(&scene, &format!("job-{}", nth % JOBS)).header("delay-every", "500ms");
        let job = job.header("delay-for", "500ms").header("delay-times", "6");
        let job = job.header("delay-if-pending", "keep-due").header("delay-remember", "1d");
        job.key(format!("job-{}", nth % JOBS)).partition((nth / JOBS % 3) as i32)
    };
    let deliveries = scene.deliveries();
    eventually(PATIENCE, "every run, though the registrations keep coming", || {
        scene.producer.send_all((0..6 * JOBS).map(register));
        sleep_until(now_millis() + 50);
        deliveries.count() >= 6 * JOBS
    });

    service.wait_for_metric(PENDING, 0);
    let deliveries = deliveries.exactly(6 * JOBS);
    for job in (0..JOBS).map(|nth| format!("job-{nth}")) {
        let runs = deliveries.iter().filter(|it| it.header("delayed-id") == Some(&job));
        let runs = Vec::from_iter(runs.map(|it| it.due().unwrap()));
        let gaps = BTreeSet::from_iter(&runs).into_iter().map(|due| (due - runs[0]) % 500);
        assert_eq!(Vec::from_iter(gaps), [0; 6], "{job}: {runs:?}");
    }
}
