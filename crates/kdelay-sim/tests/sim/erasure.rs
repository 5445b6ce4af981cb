//! `--erase-after`.

use std::time::Duration;

use kdelay_sim::{Seen, Setup, Sim};

use crate::story::*;

const YEAR_MS: u64 = 365 * 86_400_000;
const LIMIT_MS: u64 = 20_000;

/// A secret lies among messages that stay, on a machine and its standby.
fn with_secret(erases: bool, in_memory: usize) -> Sim {
    let mut setup = Setup { nodes: 2, partitions: 2, standby: true, ..Setup::default() };
    setup.config.erase_after = erases.then_some(Duration::from_millis(LIMIT_MS));
    (setup.config.tuning.memory_messages, setup.config.tuning.checkpoint_ms) = (in_memory, 2_000);
    setup.limits.trim_lag = Duration::from_secs(2);
    let mut sim = started(setup);
    sim.run_until(2_000);
    (0..100).for_each(|n| sim.send(0, schedule(&format!("stays-{n}"), YEAR_MS)));
    sim.send(0, schedule("a", YEAR_MS).value("the secret"));
    sim.run_until(30_000);
    assert_eq!(sim.holds("the secret"), [true; 2]);
    sim
}

#[test]
fn the_payload_of_a_message_that_has_ended_leaves_the_log_and_every_disk_in_time() {
    let endings = [cancel("a"), schedule("a", YEAR_MS), reschedule("a", 0)];
    for (ending, in_memory) in endings.iter().flat_map(|it| [(it, 8), (it, 1 << 20)]) {
        let mut sim = with_secret(true, in_memory);
        sim.send(1, ending.clone());
        sim.run_for(LIMIT_MS);
        assert_eq!(sim.holds("the secret"), [false; 2], "{ending:?}, {in_memory}");
        assert_eq!(sim.holds("stays-99"), [true; 2]);
        sim.settle();
    }
}

#[test]
fn restarts_neither_put_off_a_round_nor_cause_one() {
    let mut sim = with_secret(true, 1 << 20);
    let restart_for = |sim: &mut Sim, seconds| {
        for _ in 0..seconds / 4 {
            sim.kill_all();
            sim.start_all();
            sim.run_for(4_000);
        }
    };
    let before = sim.history().coverage.count(Seen::Snapshot);
    restart_for(&mut sim, 40);
    assert_eq!(sim.history().coverage.count(Seen::Snapshot), before);
    sim.send(0, cancel("a"));
    restart_for(&mut sim, 12);
    sim.run_for(8_000);
    assert_eq!(sim.holds("the secret"), [false; 2]);
}

#[test]
fn what_ended_before_it_was_turned_on_is_erased_too() {
    let mut sim = with_secret(false, 1 << 20);
    sim.send(0, cancel("a"));
    sim.run_for(3 * LIMIT_MS);
    assert_eq!(sim.holds("the secret"), [true; 2]);
    sim.stop_all();
    sim.setup_mut().config.erase_after = Some(Duration::from_millis(LIMIT_MS));
    sim.start_all();
    sim.run_for(LIMIT_MS);
    assert_eq!(sim.holds("the secret"), [false; 2]);
}
