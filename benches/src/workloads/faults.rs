//! How late kdelay's deliveries are while an instance goes away, or other targets are bad.

use std::thread;

use anyhow::{Context, Result, ensure};
use kdelay_testkit::{Record, Service, Topic, unique_name, wait_until_shared};

use super::Bench;
use crate::clock::{alongside, millis, now_millis, sample_every, sleep_until};
use crate::plan::{Naming, Plan, Timing};
use crate::systems::{Kdelay, PARTITIONS, System};

const RATE: u64 = 200;
const SMALL_BACKLOG: u64 = 100_000;
const LARGE_BACKLOG: u64 = 10_000_000;

/// The worst lateness is how long the partitions of the instance that left went unserved.
pub(super) fn takeover(bench: &mut Bench) -> Result<()> {
    let faults: [(_, fn(&mut Service)); 3] = [
        ("SIGTERM", Service::stop),
        ("kill -9", |victim| victim.kill()),
        ("a freeze", |victim| victim.freeze()),
    ];
    let (kdelay, bytes) = (Kdelay::start(bench.rig, bench.kind, PARTITIONS)?, bench.payload_bytes);
    let backlog = bench.count(SMALL_BACKLOG);
    kdelay.take_in(&Plan::new(backlog, Timing::far_off(), Naming::Unnamed, bytes))?;
    for (name, fault) in faults {
        let mut victim = kdelay.builder.start();
        wait_until_shared([&kdelay.service, &victim], PARTITIONS);
        let plan = Plan::paced(RATE, 3_000, bytes);
        let strike = |_: &_| {
            sleep_until(plan.steady().start + 1_000);
            fault(&mut victim);
            Ok(())
        };
        let (_, arrivals) = alongside(strike, || kdelay.stream(&plan))?;
        let worst = arrivals.lateness(plan.steady())?.millis_at(100.0);
        bench.record(&format!("after {name}"), "ms", worst);
    }
    kdelay.await_pending(backlog)
}

/// The same with standbys and a large named backlog. The other instance first joins with no data.
pub(super) fn standby(bench: &mut Bench) -> Result<()> {
    let kdelay = Kdelay::with_flags(bench.rig, bench.kind, PARTITIONS, &["--standby"])?;
    let (backlog, bytes) = (bench.count(LARGE_BACKLOG), bench.payload_bytes);
    let took = kdelay.take_in(&Plan::new(backlog, Timing::far_off(), Naming::Named, bytes))?;
    kdelay.pipe.trim()?;
    let mut worst_during = |name: &str, steady_ms, action: &mut (dyn FnMut() + Send)| {
        let plan = Plan::paced(RATE, steady_ms, bytes);
        let act = |_: &_| {
            sleep_until(plan.steady().start + 1_000);
            action();
            ensure!(now_millis() + 1_000 < plan.steady().end, "{name} outlasted the measurement");
            Ok(())
        };
        let (_, arrivals) = alongside(act, || kdelay.stream(&plan))?;
        bench.record(name, "ms", arrivals.lateness(plan.steady())?.millis_at(100.0));
        anyhow::Ok(())
    };
    let await_share = |other: &mut Service| {
        other.wait_until_ready(millis(900_000));
        wait_until_shared([&kdelay.service, other], PARTITIONS);
    };
    let (mut other, warm_up_ms) = (None, 8_000 + took.as_millis() as u64 * 3 / 4);
    worst_during("a join", warm_up_ms, &mut || await_share(other.insert(kdelay.builder.spawn())))?;
    let mut other = other.context("the other instance was not started")?;
    worst_during("SIGTERM", 6_000, &mut || other.stop())?;
    worst_during("a restart", 12_000, &mut || {
        other.respawn();
        await_share(&mut other);
    })?;
    worst_during("kill -9", 3_000, &mut || other.kill())?;
    kdelay.await_pending(backlog)
}

/// The topic that is deleted is in use until then, so kdelay learns of it in mid-transaction.
pub(super) fn bad_targets(bench: &mut Bench) -> Result<()> {
    let (kdelay, kafka) = (Kdelay::start(bench.rig, bench.kind, PARTITIONS)?, &bench.rig.kafka);
    let (admin, producer) = (kafka.admin(), kafka.producer());
    let [missing, deleted, small, compacted, narrow] = ["bad"; 5].map(unique_name);
    admin.create(Topic::named(&small).config("max.message.bytes", "500"));
    admin.create(Topic::named(&compacted).config("cleanup.policy", "compact"));
    [&deleted, &narrow].into_iter().for_each(|topic| admin.create_topic(topic, 1));

    let request = |target: &String| {
        let request = Record::to(kdelay.intake()).value([0; 1_000]);
        let partition = if *target == narrow { "7" } else { "0" };
        let request = request.header("delay-target", target).header("delay-for", "100ms");
        request.header("delay-partition", partition)
    };
    let send = || producer.send_all([&missing, &deleted, &small, &compacted, &narrow].map(request));
    let plan = Plan::paced(RATE, bench.span(8_000), bench.payload_bytes);
    let (_, arrivals) = alongside(
        |ended| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    sleep_until(plan.steady().start + 500);
                    admin.delete_topic(&deleted);
                });
                sample_every(millis(20), ended, send)
            })
        },
        || kdelay.stream(&plan),
    )?;
    let [dead, waiting] = ["kdelay_dead_letters_total", "kdelay_pending_messages"]
        .map(|it| kdelay.service.metric(it));
    ensure!(dead > 0 && waiting > 0, "of the bad requests, {dead} are dead and {waiting} wait");
    bench.record_lateness("beside bad targets", &arrivals.lateness(plan.steady())?);
    Ok(())
}
