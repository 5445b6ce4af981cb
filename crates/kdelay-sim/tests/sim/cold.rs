//! A backlog that is far larger than what may be in memory.

use kdelay_engine::Tuning;
use kdelay_sim::target::{ABSENT, ALL_LIMITED, FLAKY, LIMITED, PAUSABLE};
use kdelay_sim::{Health, Request, Seen, Setup, Sim};

use crate::story::*;

const IN_MEMORY: usize = 64;
const MONTH_MS: u64 = 30 * 86_400_000;

fn small_memory() -> Sim {
    let mut setup = Setup::default();
    let tuning = &mut setup.config.tuning;
    *tuning = Tuning { memory_messages: IN_MEMORY, slot_messages: 32, ..*tuning };
    started(setup)
}

/// Runs on, and returns the most messages that were in memory meanwhile.
fn peak_in_memory(sim: &mut Sim, seconds: u64) -> usize {
    let each = (0..seconds * 4).flat_map(|_| {
        sim.run_for(250);
        sim.shard_status().pop().map(|status| status.in_memory)
    });
    each.max().unwrap()
}

#[test]
fn far_messages_leave_memory_and_are_still_cancelled_replaced_and_moved_by_id() {
    let mut sim = small_memory();
    (0..3_000).for_each(|n| sim.send(0, schedule(&n.to_string(), MONTH_MS + n * 1_000)));
    sim.run_until(3_000);
    sim.kill_all();
    sim.start_all();
    assert!(peak_in_memory(&mut sim, 2) <= IN_MEMORY);
    assert!(sim.shard_status()[0].cold >= 3_000 - IN_MEMORY as u64);

    sim.send(0, cancel("7"));
    sim.send(0, reschedule("7", 6_000));
    sim.send(0, reschedule("8", 6_000));
    sim.send(0, schedule("9", 7_000).value("new"));
    sim.settle();
    assert_eq!(delivered(&sim), ["8", "new"]);
    assert_eq!(sim.shard_status()[0].pending, 2_997);
}

#[test]
fn overdue_messages_behind_a_pause_or_a_rate_limit_stay_on_the_disk_and_keep_their_order() {
    for (target, is_paused) in [(PAUSABLE[0], true), (LIMITED, false)] {
        let mut sim = small_memory();
        sim.set_paused(PAUSABLE[0], is_paused);
        let values = Vec::from_iter((0..2_000).map(|n| format!("{n:04}")));
        for (n, value) in (0..).zip(&values) {
            sim.send(0, Request { target, ..unnamed(value, 2_000 + n) });
        }
        sim.run_until(1_500);
        let peak = peak_in_memory(&mut sim, 10);
        assert!(peak <= 2 * IN_MEMORY, "{peak} messages were in memory");
        assert!(delivered(&sim).len() < 250);
        sim.settle();
        assert_eq!(delivered(&sim), values);
    }
}

#[test]
fn targets_that_wait_do_not_shrink_the_batches_of_one_that_drains() {
    let commits = [0, 200].map(|waiting| {
        let mut sim = small_memory();
        sim.setup_mut().config.target_grace = std::time::Duration::from_secs(3_600);
        (sim.setup_mut().config.tuning.memory_messages, sim.setup_mut().rate) = (512, 0.01);
        sim.stop_all();
        sim.start_all();
        sim.run_for(2_000);
        PAUSABLE.into_iter().for_each(|target| sim.set_paused(target, true));
        for target in PAUSABLE.into_iter().chain(ALL_LIMITED).chain([ABSENT]) {
            (0..waiting).for_each(|_| sim.send(0, Request { target, ..unnamed("", 5_000) }));
        }
        (0..5_000).for_each(|_| sim.send(0, unnamed("drains", 12_000)));
        sim.run_until(11_000);
        let before = sim.history().coverage.count(Seen::Commit);
        sim.run_until(20_000);
        assert_eq!(delivered(&sim).iter().filter(|&&it| it == "drains").count(), 5_000);
        sim.history().coverage.count(Seen::Commit) - before
    });
    assert!(commits[1] < commits[0] * 3 / 2, "{commits:?}");
}

#[test]
fn messages_for_a_partition_without_a_leader_stay_on_the_disk_and_hold_up_no_other() {
    let mut sim = small_memory();
    sim.set_flaky(Health::Leaderless(1));
    let values = Vec::from_iter((0..3_000).map(|n| format!("{n:04}")));
    for (n, value) in (0..).zip(&values) {
        let partition = Some((n % 2) as i32);
        sim.send(0, Request { target: FLAKY, partition, ..unnamed(value, 2_000 + n) });
    }
    sim.run_until(1_500);
    let peak = peak_in_memory(&mut sim, 15);
    assert!(peak <= 2 * IN_MEMORY, "{peak} messages were in memory");
    assert_eq!(delivered(&sim).len(), 1_500);
    sim.settle();
    let (even, odd) = (values.iter().step_by(2), values.iter().skip(1).step_by(2));
    assert_eq!(delivered(&sim), Vec::from_iter(even.chain(odd)));
}

#[test]
fn a_leader_that_returns_while_the_other_partition_drains_stops_neither() {
    let mut sim = small_memory();
    sim.set_flaky(Health::Leaderless(1));
    for n in 0..3_000 {
        let partition = Some(i32::from(n < 500));
        sim.send(
            0,
            Request { target: FLAKY, partition, ..unnamed(&n.to_string(), 2_000 + 10 * n) },
        );
    }
    sim.run_until(10_000);
    sim.set_flaky(Health::Fine);
    sim.run_until(40_000);
    assert_eq!(delivered(&sim).len(), 3_000);
}
