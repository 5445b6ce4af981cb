//! No target waits for another.

use kdelay_sim::target::{ABSENT, LIMITED, ORDERS, PAUSABLE, PICKY, SINGLE};
use kdelay_sim::{Request, START, Setup, Sim};

use crate::story::*;

fn delivery_times(sim: &Sim, target: &str) -> Vec<u64> {
    let outputs = sim.history().outputs.iter().filter(|it| it.target.as_deref() == Some(target));
    outputs.map(|output| output.at - START).collect()
}

#[test]
fn large_messages_behind_a_rate_limit_keep_no_other_target_waiting() {
    let mut setup = Setup { rate: 1.0, ..Setup::default() };
    setup.config.tuning.read_ahead_bytes = 4_000;
    let mut sim = started(setup);
    let large = "x".repeat(10_000);
    (0..20).for_each(|_| sim.send(0, Request { target: LIMITED, ..unnamed(&large, 500) }));
    sim.send(0, unnamed(&large, 3_000));
    sim.run_until(3_050);
    assert_eq!(delivery_times(&sim, SINGLE).len(), 1);
    sim.settle();
}

#[test]
fn a_large_message_that_waits_for_cancels_gives_its_memory_to_another_target() {
    let mut setup = Setup::default();
    setup.config.tuning.read_ahead_bytes = 4_000;
    let mut sim = started(setup);
    let large = "x".repeat(10_000);
    sim.send(0, Request { target: ORDERS, ..schedule("held", 1_000).value(&*large) });
    sim.send(0, unnamed(&large, 3_000));
    sim.run_until(400);
    sim.begin_producer_transaction();
    sim.send(0, unnamed("uncommitted", 0));
    sim.run_until(3_050);
    assert_eq!([ORDERS, SINGLE].map(|it| delivery_times(&sim, it).len()), [0, 1]);
}

#[test]
fn more_targets_than_a_batch_takes_all_move_and_a_punctual_one_goes_first() {
    let mut setup = Setup::default();
    (setup.config.tuning.batch_targets, setup.config.tuning.batch_bytes) = (2, 2_000);
    let mut sim = started(setup);
    let crowd = [ORDERS, PICKY, PAUSABLE[0], PAUSABLE[1]];
    for target in crowd {
        (0..500).for_each(|_| sim.send(0, Request { target, ..unnamed("backlog", 5_000) }));
    }
    sim.send(0, unnamed("punctual", 5_100));
    sim.run_until(10_000);

    let punctual = delivery_times(&sim, SINGLE)[0];
    assert!(punctual < 5_130, "{punctual}");
    for times in crowd.map(|target| delivery_times(&sim, target)) {
        assert!(times.len() == 500 && times[0] < punctual && times[499] > punctual, "{times:?}");
    }
    for batch in sim.history().outputs.chunk_by(|one, next| one.at == next.at) {
        let targets: std::collections::BTreeSet<_> = batch.iter().map(|it| &it.target).collect();
        assert!(targets.len() <= 2, "{targets:?}");
    }
}

#[test]
fn a_missing_target_is_warned_of_again_after_a_restart_however_far_off_its_message() {
    let mut sim = cluster(1);
    sim.send(0, Request { target: ABSENT, ..unnamed("", 30 * 86_400_000) });
    sim.run_for(1_000);
    sim.kill_all();
    sim.start_all();
    // Long enough for a target that is not in use to be forgotten, and then found anew.
    sim.run_for(900_000);
    let warnings = sim.history().warnings.iter().filter(|it| it.contains("absent is missing"));
    assert_eq!(warnings.count(), 2);
}

#[test]
fn keyless_deliveries_that_fall_due_together_are_spread() {
    let mut sim = cluster(1);
    (0..300).for_each(|_| sim.send(0, Request { target: ORDERS, ..unnamed("", 1_000) }));
    sim.run_until(2_000);
    let outputs = &sim.history().outputs;
    let counts = [0, 1, 2].map(|at| outputs.iter().filter(|it| it.partition == at).count());
    assert!(counts.iter().all(|count| (80..=120).contains(count)), "{counts:?}");
}

#[test]
fn a_keyless_trickle_is_spread_too_however_many_batches_lie_between() {
    for others in 0..4 {
        let mut sim = cluster(1);
        for _ in 0..30 {
            for target in [ORDERS, SINGLE, SINGLE, SINGLE].into_iter().take(1 + others) {
                sim.send(0, Request { target, ..unnamed("", sim.elapsed() + 300) });
                sim.run_for(800);
            }
        }
        let outputs =
            || sim.history().outputs.iter().filter(|it| it.target.as_deref() == Some(ORDERS));
        let counts = [0, 1, 2].map(|at| outputs().filter(|it| it.partition == at).count());
        assert!(counts.iter().all(|&count| count >= 3), "{others}: {counts:?}");
    }
}
