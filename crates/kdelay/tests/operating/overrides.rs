//! `kdelay limit` and `kdelay redirect`.

use kdelay_testkit::{PATIENCE, eventually, unique_name, wait_until_shared};

use crate::cli_support::Run;
use crate::{ask, scenario};

#[test]
fn a_limit_and_a_redirect_hold_on_every_instance_and_through_a_rebuild() {
    let (scene, old) = (scenario(2), unique_name("retired"));
    let (service, target) =
        (scene.service().args(["--allow-target", "orders*,retired*"]), &scene.target);
    let mut instances = [service.start(), service.start()];
    wait_until_shared(&instances, 2);
    let run = |line: &str| ask(&instances[0], line).run();
    run(&format!("redirect {old} {}", scene.new_target(|it| it))).exits(1).says("allowed targets");
    run(&format!("redirect {old} orders-typo")).exits(1).says("create it, or check the name");
    run(&format!("limit {target} 0")).exits(1).says("kdelay pause");
    run(&format!("redirect {old} {target}")).exits(0);
    run(&format!("redirect {target} {old}")).exits(1).says("not followed twice");
    run(&format!("limit {target} 2/s")).exits(0).says("is limited to 2/s");

    instances.iter_mut().for_each(|it| it.stop());
    instances.iter_mut().for_each(|it| it.restart_without_data());
    scene.producer.send_all((0..1_000).map(|n| scene.request(&old, "0s").partition(n % 2)));
    let deliveries = scene.deliveries();
    deliveries.wait_for_count(4, PATIENCE);
    assert!(deliveries.count() < 500);
    eventually(PATIENCE, "the stats", || {
        ask(&instances[1], "stats").run().out.contains("redirected to")
    });
    ask(&instances[1], &format!("limit {target} OFF")).run().exits(0).says("has no limit");
    deliveries.exactly(1_000);
}
