//! Standbys, warming up, and restores that are interrupted.

use kdelay_sim::{Seen, Setup, Sim, Slip};

use crate::story::*;

const MONTH_MS: u64 = 30 * 86_400_000;

/// Each partition's log has thousands of records, and each stretch that is read has to wait for the disk.
fn with_long_logs(nodes: usize, standby: bool) -> Sim {
    fill_logs(Setup { nodes, partitions: nodes, standby, ..Setup::default() })
}

fn fill_logs(mut setup: Setup) -> Sim {
    let nodes = setup.nodes;
    (setup.limits.piece_bytes, setup.config.tuning.checkpoint_ms) = (20, 500);
    (setup.limits.files.buffer_bytes, setup.config.tuning.batch_bytes) = (0, 4_000);
    let mut sim = started(setup);
    for n in 0..2_000 {
        sim.send(n % nodes as i32, schedule(&n.to_string(), MONTH_MS).value([0; 100]));
    }
    sim.run_until(5_000);
    sim
}

/// How many records of the state topic restores have read, and standbys.
fn reads(sim: &Sim) -> [u64; 2] {
    [Seen::RestoreRead, Seen::StandbyRead].map(|seen| sim.history().coverage.count(seen))
}

fn pending(sim: &Sim) -> u64 {
    sim.shard_status().iter().map(|status| status.pending).sum()
}

#[test]
fn a_takeover_reads_the_whole_log_only_without_a_standby() {
    let read = [false, true].map(|standby| {
        let mut sim = with_long_logs(2, standby);
        sim.kill_all();
        sim.delete_directory(0);
        sim.start_all();
        sim.run_for(10_000);
        let before = reads(&sim)[0];
        sim.kill(1);
        sim.run_for(10_000);
        assert_eq!(pending(&sim), 2_000);
        reads(&sim)[0] - before
    });
    assert!(read[0] > 5_000 && read[1] < 100, "{read:?}");
}

#[test]
fn a_new_instance_joins_only_once_it_has_read_the_logs_and_says_how_far_it_is() {
    let mut sim = with_long_logs(2, true);
    sim.kill(1);
    sim.delete_directory(1);
    sim.run_for(3_000);
    let before = reads(&sim);
    sim.set_disk_delay(1, Some(200));
    sim.start(1);
    sim.run_for(3_000);
    let why = sim.readiness().unwrap_err();
    assert!(why.contains("warming up: ") && why.contains(" s left"), "{why}");
    assert_eq!(pending(&sim), 2_000);
    sim.settle();
    let after = reads(&sim);
    assert!(after[0] - before[0] < 100 && after[1] - before[1] > 10_000, "{before:?} {after:?}");
}

#[test]
fn a_long_rebuild_says_how_far_it_is() {
    let mut sim = with_long_logs(1, false);
    sim.stop_all();
    sim.delete_directory(0);
    sim.set_disk_delay(0, Some(200));
    sim.start_all();
    sim.run_for(4_000);
    let why = sim.readiness().unwrap_err();
    assert!(why.contains("partition 0 is restoring: ") && why.contains(" s left"), "{why}");
}

#[test]
fn a_rebuild_goes_on_where_it_was_killed() {
    let mut sim = with_long_logs(1, false);
    let rebuild = |sim: &mut Sim, kill_after| {
        sim.kill_all();
        sim.delete_directory(0);
        sim.set_disk_delay(0, Some(100));
        sim.start_all();
        let before = reads(sim)[0];
        while reads(sim)[0] - before < kill_after {
            sim.run_for(10);
        }
        sim.kill_all();
        sim.start_all();
        sim.run_for(30_000);
        assert_eq!(pending(sim), 2_000);
        reads(sim)[0] - before
    };
    let whole = rebuild(&mut sim, 0);
    let interrupted = rebuild(&mut sim, whole * 3 / 4);
    assert!(interrupted < whole * 3 / 2, "{interrupted} records were read, for {whole}");
}

#[test]
fn an_unknown_outcome_keeps_the_shard_and_reads_only_the_tail_of_its_log() {
    let mut sim = fill_logs(Setup { session_ms: 60_000, ..Setup::default() });
    // A restore that opened the cache again would find this, and read the whole log.
    sim.delete_directory(0);
    let before = reads(&sim)[0];
    for after_ms in 0..40 {
        sim.send(0, unnamed("now", sim.elapsed()));
        sim.run_for(after_ms);
        sim.freeze_brokers(40_000);
        sim.run_for(50_000);
    }
    assert!(sim.history().coverage.count(Seen::UnknownOutcome) > 0);
    assert_eq!((delivered(&sim).len(), pending(&sim)), (40, 2_000));
    assert!(reads(&sim)[0] - before < 1_000, "{} records were read", reads(&sim)[0] - before);
}

#[test]
fn standby_copies_go_when_the_disk_is_short_and_the_owned_cache_stays() {
    let mut sim = with_long_logs(2, true);
    let sizes = |sim: &Sim| [0, 1].map(|partition| sim.cache_bytes(0, partition) > 0);
    assert_eq!(sizes(&sim), [true, true]);
    sim.set_disk_low(0, true);
    sim.run_for(3_000);
    assert_eq!(sizes(&sim).iter().filter(|&&kept| kept).count(), 1);
    assert!(sim.space(0).1 > 0 && sim.space(1).1 > 0);
    sim.settle();
}

#[test]
fn a_restart_with_little_disk_does_not_take_its_own_caches_for_standby_copies() {
    let mut sim = with_long_logs(1, true);
    sim.stop_all();
    sim.set_disk_low(0, true);
    let before = reads(&sim)[0];
    sim.start_all();
    sim.run_for(5_000);
    assert_eq!(pending(&sim), 2_000);
    assert!(reads(&sim)[0] - before < 100);
}

#[test]
fn a_standby_that_finds_the_log_damaged_keeps_its_copy() {
    let mut sim = with_long_logs(2, true);
    sim.slip(Slip::ForeignRecord);
    sim.send(0, unnamed("after it", MONTH_MS));
    sim.run_for(5_000);
    assert!(sim.history().warnings.iter().any(|it| it.contains("no standby copy")));
    assert!([0, 1].iter().all(|&machine| sim.cache_bytes(machine, 0) > 100_000));
}
