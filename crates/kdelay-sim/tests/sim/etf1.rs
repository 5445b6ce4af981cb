//! Moving over from etf1/kafka-message-scheduler, whose topic holds its whole history.

use std::time::Duration;

use kdelay_protocol::Dialect;
use kdelay_sim::target::SINGLE;
use kdelay_sim::{RawRecord, START, Setup, Sim};

use crate::story::*;

const DAY_AGO: u64 = START - 86_400_000;

fn scheduled(key: &str, due: u64) -> RawRecord {
    let record = RawRecord { key: Some(key.into()), value: Some(key.into()), headers: Vec::new() };
    record.with("scheduler-epoch", due / 1_000).with("scheduler-target-topic", SINGLE)
}

/// What that scheduler writes once it has delivered.
fn tombstone(key: &str, due: u64) -> RawRecord {
    RawRecord { value: None, ..scheduled(key, due) }
}

fn migrating() -> Sim {
    let mut setup = Setup { nodes: 2, partitions: 2, ..Setup::default() };
    setup.config.rules.dialect = Dialect::Etf1;
    setup.config.relay_wait = Duration::from_secs(1);
    setup.config.tuning.batch_bytes = 4_000;
    Sim::new(setup)
}

fn send_history(sim: &mut Sim) {
    for (key, due) in [("done", DAY_AGO), ("done elsewhere", DAY_AGO), ("missed", DAY_AGO)] {
        sim.send_raw(0, DAY_AGO - 5_000, scheduled(key, due));
    }
    // This producer's clock was ahead, so its tombstone seems to come first.
    sim.send_raw(0, DAY_AGO + 9_000, scheduled("done, clock ahead", DAY_AGO));
    sim.send_raw(0, 0, scheduled("cancelled", START + 20_000));
    sim.send_raw(0, 0, scheduled("future", START + 20_000));
    for n in 0..500 {
        let key = format!("filler {n}");
        sim.send_raw(n % 2, DAY_AGO, scheduled(&key, DAY_AGO));
        sim.send_raw(n % 2, DAY_AGO, tombstone(&key, DAY_AGO));
    }
    sim.send_raw(0, DAY_AGO, tombstone("done", DAY_AGO));
    sim.send_raw(1, DAY_AGO, tombstone("done elsewhere", DAY_AGO));
    sim.send_raw(1, DAY_AGO, tombstone("done, clock ahead", DAY_AGO));
    sim.send_raw(1, DAY_AGO, RawRecord { key: Some("cancelled".into()), ..RawRecord::default() });
}

#[test]
fn what_was_delivered_or_cancelled_does_not_fire_again_however_slow_a_partition_is() {
    for slow in [0, 1] {
        let mut sim = migrating();
        send_history(&mut sim);
        sim.delay_fetches(slow, 10_000, 0);
        sim.run_until(21_000);
        assert_eq!(delivered(&sim), ["missed", "future"], "worker {slow} was slow");
    }
}

#[test]
fn a_restart_in_the_middle_of_a_migration_fires_nothing_again() {
    for at in (0..400).step_by(20) {
        let mut sim = migrating();
        send_history(&mut sim);
        sim.run_until(at);
        sim.kill_all();
        sim.start_all();
        sim.run_until(21_000);
        assert_eq!(delivered(&sim), ["missed", "future"], "restarted at {at}");
    }
}

#[test]
fn a_key_that_was_used_again_after_its_delivery_fires_at_its_new_time() {
    let mut sim = migrating();
    sim.send_raw(0, DAY_AGO - 5_000, scheduled("a", DAY_AGO));
    sim.send_raw(1, DAY_AGO, tombstone("a", DAY_AGO));
    sim.send_raw(0, DAY_AGO + 5_000, scheduled("a", START + 3_000));
    sim.run_until(4_000);
    assert_eq!(due_times(&sim), [3_000]);
    assert_eq!(sim.history().outputs[0].record.header("scheduler-key"), Some("a"));
}

#[test]
fn a_topic_with_more_than_the_cap_moves_over_whole_and_once() {
    let mut sim = migrating();
    sim.kill_all();
    sim.setup_mut().config.max_pending = Some(40);
    for n in 0..600 {
        sim.send_raw(n % 2, DAY_AGO - 5_000, scheduled(&format!("{n:03}"), DAY_AGO));
    }
    for n in (0..600).step_by(3) {
        sim.send_raw(n / 3 % 4 / 2, DAY_AGO, tombstone(&format!("{n:03}"), DAY_AGO));
    }
    sim.start_all();
    while sim.elapsed() < 60_000 {
        sim.delay_fetches(0, 0, 1_500);
        sim.run_for(1_700);
    }
    sim.run_for(10_000);
    let mut delivered = delivered(&sim);
    delivered.sort_unstable();
    let expected: Vec<_> = (0..600).filter(|n| n % 3 != 0).map(|n| format!("{n:03}")).collect();
    assert_eq!(delivered, expected);
}
