//! Messages that fall due together are released at a pace that the consumer can bear.

use std::collections::BTreeSet;

use kdelay_testkit::{PATIENCE, now_millis, scaled, seconds, wait_until_shared};

use crate::events::Events;
use crate::{DELIVERED, PENDING, scenario};

#[test]
fn two_instances_together_stay_within_a_targets_rate_and_hold_up_no_other() {
    let (count, rate, lead_ms) = scaled((1_600, 200, 2_000), (500_000, 5_000, 30_000));
    let scene = scenario(4);
    let other = scene.new_target(|topic| topic);
    let limited = scene.service().args(["--rate-limit", &format!("{}={rate}", scene.target)]);
    let instances = [limited.start(), limited.start()];
    wait_until_shared(&instances, 4);
    let deliveries = scene.deliveries();

    let due = now_millis() + lead_ms;
    scene.producer.send_all((0..count).map(|number: i64| {
        let request = scene.request_until(&scene.target, due).partition(number as i32 % 4);
        request.value(number.to_string())
    }));
    scene.producer.send(scene.request_until(&other, due + 1).header("delay-id", "other"));
    deliveries.wait_for_count(count as usize, PATIENCE + seconds((2 * count / rate) as u64));
    let deliveries = deliveries.exactly(count as usize);
    let distinct: BTreeSet<_> = deliveries.iter().map(|it| it.value_text()).collect();
    assert_eq!(distinct.len(), count as usize);

    // Each instance may borrow one permit and a tenth of a second's worth of the whole rate, and
    // have as many in a batch that is not yet stamped.
    let allowance = 2 * (rate / 10 + 1) * instances.len() as i64;
    let mut times: Vec<_> = deliveries.iter().map(|it| it.timestamp).collect();
    times.sort_unstable();
    assert!(times[0] >= due);
    // Thousandths of a message by which the deliveries are ahead of the rate, in the worst window.
    let mut ahead: i64 = 0;
    for pair in times.windows(2) {
        ahead = (ahead + 1_000 - (pair[1] - pair[0]) * rate).max(0);
        assert!(ahead <= allowance * 1_000, "over the rate {} ms in", pair[1] - due);
    }

    let unhindered = scene.kafka.collect(&[&other]).exactly(1);
    assert!(unhindered[0].timestamp < times[times.len() / 2], "the other target had to wait");
    Events::read(&scene).assert_reports(&unhindered);
    let target = [("target", scene.target.as_str())];
    for instance in &instances {
        instance.wait_for_metric(PENDING, 0);
        let metrics = instance.metrics();
        assert_eq!(metrics.get(DELIVERED, &target), Some(count as f64 / 2.0));
        assert_eq!(metrics.get("kdelay_target_rate_limit", &target), Some(rate as f64));
    }
}

#[test]
fn a_spread_scatters_a_burst_over_its_window() {
    const COUNT: usize = 400;
    let scene = scenario(2);
    let service = scene.service().args(["--events", "all"]).start();
    let start = now_millis() + 1_000;
    let request = scene.request_until(&scene.target, start).header("delay-spread", "4s");
    scene.producer.send_all(vec![request; COUNT]);

    let deliveries = scene.deliveries().exactly(COUNT);
    let mut each_second = [0; 4];
    for offset in deliveries.iter().map(|it| it.due().unwrap() - start) {
        assert!((0..=4_000).contains(&offset), "{offset} ms is outside the spread");
        each_second[offset.min(3_999) as usize / 1_000] += 1;
    }
    assert!(each_second.iter().all(|&it| it > COUNT / 8), "uneven: {each_second:?}");
    Events::read(&scene).assert_reports(&deliveries);
    service.wait_for_metric(DELIVERED, COUNT as u64);
}
