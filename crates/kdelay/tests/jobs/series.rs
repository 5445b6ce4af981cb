//! A job that every instance registers at every deploy still fires once each time.

use kdelay_testkit::{PATIENCE, eventually, now_millis, wait_until_shared};

use crate::events::Events;
use crate::{DELIVERED, PENDING, cancel, named, scenario, sleep_until};

const PERIOD_MS: i64 = 4_000;
/// For each firing, when the job is registered again, in milliseconds from it.
const DEPLOYS: [&[i64]; 5] = [&[-1_000, -900], &[-15], &[5, 30], &[-40, -10, 0, 10, 200], &[]];

#[test]
fn a_cron_job_fires_once_though_it_is_registered_in_other_partitions_as_it_fires() {
    let scene = scenario(4);
    let instances = [scene.service().start(), scene.service().start()];
    wait_until_shared(&instances, 4);
    let total = |name| instances.iter().map(|it| it.metric(name)).sum::<u64>();
    let deliveries = scene.deliveries();
    let job = named(&scene, "nightly").header("delay-cron", "*/4 * * * * *");
    let job = job.header("delay-zone", "Europe/Berlin").value("run");

    let first = (now_millis() + 1_000) / PERIOD_MS * PERIOD_MS + PERIOD_MS;
    let firings: Vec<_> = (0..DEPLOYS.len() as i64).map(|it| first + it * PERIOD_MS).collect();
    let times = firings.iter().zip(DEPLOYS).flat_map(|(at, all)| all.iter().map(move |it| at + it));
    scene.producer.send_all(times.zip((0..4).cycle()).map(|(time, partition)| {
        sleep_until(time);
        job.clone().partition(partition)
    }));
    let last = firings[firings.len() - 1];
    eventually(PATIENCE, "the last firing", || {
        deliveries.records().iter().any(|it| it.due() >= Some(last))
    });
    eventually(PATIENCE, "one registration to be left", || total(PENDING) == 1);
    scene.producer.send(cancel(&scene, "nightly"));
    eventually(PATIENCE, "the cancel to end the series", || total(PENDING) == 0);

    deliveries.catch_up(PATIENCE);
    let deliveries = deliveries.records();
    let fired = deliveries.iter().filter_map(|it| it.due()).filter(|&due| due <= last);
    assert_eq!(fired.collect::<Vec<_>>(), firings);
    assert_eq!(total(DELIVERED), deliveries.len() as u64);
    assert!(instances.iter().all(|it| it.metric(crate::SCHEDULED) > 0));
    let events = Events::read(&scene);
    events.assert_reports(&deliveries);
    assert_eq!(events.of_kind("cancelled").len(), 1);
}
