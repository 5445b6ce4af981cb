//! An operator's slips are detected, and never guessed around.

use kdelay_sim::{Setup, Sim, Slip};

use crate::story::*;

const ALL: [&str; 6] = ["fired", "a", "b", "c", "d", "after"];
const INTAKE_LOST: &str = "the intake topic was recreated or truncated";
const LOG_LOST: &str = "the state topic was recreated or truncated";

/// One message has fired, and four are pending in a frame each.
fn busy() -> Sim {
    let mut sim = cluster(1);
    sim.send(0, unnamed("fired", 0));
    for id in ["a", "b", "c", "d"] {
        sim.run_for(200);
        sim.send(0, schedule(id, 60_000));
    }
    sim.run_until(12_000);
    sim
}

fn restart(sim: &mut Sim, keep_directory: bool, accept_data_loss: bool) {
    sim.kill_all();
    if !keep_directory {
        sim.delete_directory(0);
    }
    sim.setup_mut().accept_data_loss = accept_data_loss;
    sim.start_all();
    sim.run_for(3_000);
}

fn after(slip: Slip, keep_directory: bool) -> Sim {
    let mut sim = busy();
    sim.kill_all();
    sim.slip(slip);
    restart(&mut sim, keep_directory, false);
    sim
}

/// Shows that it works from here on, also once restored from the log alone.
fn finish(sim: &mut Sim) -> Vec<&str> {
    let halts = sim.history().halts.len();
    sim.send(0, unnamed("after", 61_000));
    sim.run_for(1_000);
    restart(sim, false, false);
    assert_eq!(sim.history().halts[halts..], NOTHING);
    sim.run_until(62_000);
    delivered(sim)
}

fn warned(sim: &Sim, words: &str) -> bool {
    sim.history().warnings.iter().any(|warning| warning.contains(words))
}

#[track_caller]
fn assert_halted(sim: &Sim, words: &str, times: usize) {
    let halts = &sim.history().halts;
    assert!(halts.len() == times && halts.iter().all(|it| it.contains(words)), "{halts:?}");
}

/// It halts at every start until the loss is accepted once, and then delivers `left`.
fn check_halts(slip: Slip, words: &str, left: &[&str]) {
    for keep_directory in [true, false] {
        let mut sim = after(slip, keep_directory);
        restart(&mut sim, keep_directory, false);
        assert_halted(&sim, words, 2);
        assert!(sim.readiness().is_err_and(|why| why.contains("halted")), "{keep_directory}");
        assert_eq!(sim.shard_status(), []);

        restart(&mut sim, keep_directory, true);
        assert_eq!(sim.history().halts.len(), 2);
        assert!(warned(&sim, "loss accepted"), "{keep_directory}");
        assert_eq!(finish(&mut sim), left, "{keep_directory}");
    }
}

#[test]
fn a_reset_or_expired_group_offset_repeats_nothing() {
    for slip in [Slip::GroupOffsetReset, Slip::GroupOffsetExpired] {
        for keep_directory in [true, false] {
            let mut sim = after(slip, keep_directory);
            assert!(warned(&sim, "reset or has expired"));
            assert_eq!(finish(&mut sim), ALL);
        }
    }
}

#[test]
fn a_recreated_intake_halts_and_pending_messages_are_safe() {
    check_halts(Slip::IntakeRecreated, INTAKE_LOST, &ALL);
}

#[test]
fn a_truncated_intake_halts_and_pending_messages_are_safe() {
    check_halts(Slip::IntakeLostTail, INTAKE_LOST, &ALL);
}

#[test]
fn requests_that_expired_unread_are_reported() {
    let mut sim = busy();
    sim.kill_all();
    sim.send(0, unnamed("unread", 0));
    sim.slip(Slip::IntakeExpired);
    restart(&mut sim, true, false);
    assert_eq!(finish(&mut sim), ALL);
    assert!(warned(&sim, "up to 1 requests were removed"));
}

#[test]
fn a_recreated_state_topic_halts() {
    check_halts(Slip::StateRecreated, LOG_LOST, &["fired", "after"]);
}

#[test]
fn a_log_without_its_tail_halts_and_what_the_intake_still_has_is_read_again() {
    check_halts(Slip::StateLostTail, LOG_LOST, &ALL);
}

#[test]
fn a_foreign_record_in_the_log_halts() {
    check_halts(Slip::ForeignRecord, "cannot be read at offset", &ALL);
}

#[test]
fn a_fork_in_the_log_halts_and_accepting_it_revives_nothing() {
    check_halts(Slip::RepeatedFrame, "forks at offset", &ALL);
}

#[test]
fn a_log_without_its_head_halts_if_there_is_no_cache() {
    let mut sim = after(Slip::StateLostHead, false);
    assert_halted(&sim, LOG_LOST, 1);
    restart(&mut sim, false, true);
    assert_eq!(finish(&mut sim), ["fired", "b", "c", "d", "after"]);
}

#[test]
fn a_log_without_its_head_is_mended_from_the_cache() {
    assert_eq!(finish(&mut after(Slip::StateLostHead, true)), ALL);
}

#[test]
fn an_emptied_log_is_mended_from_a_cache_that_lacks_no_frame() {
    assert_eq!(finish(&mut after(Slip::StateEmptied, true)), ALL);
}

fn with_a_stale_cache_and_no_log() -> Sim {
    let mut sim = busy();
    sim.send(0, unnamed("checkpointed", 60_000));
    sim.run_for(200);
    sim.send(0, cancel("a"));
    sim.run_for(200);
    sim.kill_all();
    sim.slip(Slip::StateEmptied);
    sim
}

#[test]
fn an_emptied_log_halts_if_the_cache_lacks_its_last_frames_and_then_goes_on_from_that() {
    let mut sim = with_a_stale_cache_and_no_log();
    restart(&mut sim, true, false);
    assert_halted(&sim, LOG_LOST, 1);

    restart(&mut sim, true, true);
    assert!(warned(&sim, "may be delivered again"));
    assert_eq!(finish(&mut sim), ["fired", "b", "c", "d", "checkpointed", "after"]);
}

/// The log has been trimmed, and then copied to a topic with lower offsets.
fn copied() -> Sim {
    let mut setup = Setup::default();
    setup.config.tuning.segment_bytes = 1_000;
    let mut sim = started(setup);
    for _ in 0..20 {
        sim.send(0, unnamed("fired", 0));
        sim.run_for(200);
    }
    for _ in 0..60 {
        sim.send(0, unnamed("kept", 60_000));
        sim.run_for(100);
    }
    sim.run_for(2_000);
    sim.kill_all();
    sim.slip(Slip::StateCopied);
    sim
}

#[test]
fn a_copied_log_is_not_trimmed_by_the_offsets_of_the_original() {
    for group_was_copied in [true, false] {
        let mut sim = copied();
        if !group_was_copied {
            sim.slip(Slip::GroupOffsetExpired);
        }
        // Too briefly for a running owner to notice a wrong trim and fix it.
        for _ in 0..10 {
            sim.kill_all();
            sim.delete_directory(0);
            sim.start_all();
            sim.send(0, unnamed("more", 60_000));
            sim.run_for(450);
        }
        assert_eq!(sim.history().halts, NOTHING);
        assert!(!warned(&sim, "truncated by someone else"));
        assert_eq!(finish(&mut sim).iter().filter(|&&value| value == "kept").count(), 60);
    }
}

#[test]
fn a_restore_notices_that_messages_are_missing_above_the_trim_offset() {
    let mut sim = copied();
    sim.slip(Slip::StateLostQuarter);
    restart(&mut sim, false, false);
    assert_halted(&sim, LOG_LOST, 1);
}

#[test]
fn a_log_that_loses_its_head_under_a_running_shard_is_mended() {
    let mut sim = busy();
    sim.slip(Slip::StateLostHead);
    sim.run_for(4_000);
    assert!(warned(&sim, "truncated by someone else"));
    assert_eq!(finish(&mut sim), ALL);
}

#[test]
fn a_log_from_a_newer_version_halts_whatever_is_accepted() {
    let mut sim = after(Slip::NewerFrame, true);
    restart(&mut sim, false, true);
    assert_halted(&sim, "newer version", 2);
}

#[test]
fn a_recreated_ids_topic_is_warned_about() {
    let mut sim = after(Slip::IdsRecreated, true);
    assert!(warned(&sim, "ids topic was recreated"));
    assert_eq!(finish(&mut sim), ALL);
}

#[test]
fn a_data_directory_from_another_cluster_is_not_used() {
    assert_eq!(finish(&mut after(Slip::OtherCluster, true)), ["fired", "after"]);
}

#[test]
fn a_full_disk_does_not_cost_the_cache_that_is_the_last_copy() {
    for crash_after_ms in (0..300).step_by(10) {
        let mut setup = Setup::default();
        (setup.config.tuning.move_bytes, setup.limits.files.buffer_bytes) = (1, 1);
        let mut sim = started(setup);
        sim.send(0, unnamed("overdue", 1_000));
        (0..20).for_each(|_| sim.send(0, unnamed("later", 60_000)));
        sim.run_until(500);
        sim.stop_all();
        sim.empty_state_topic();
        sim.set_disk_full(0, true);
        sim.run_until(2_000);
        sim.start_all();
        sim.run_for(crash_after_ms);
        sim.kill_all();
        sim.settle();
        assert_eq!((delivered(&sim).len(), &sim.history().halts[..]), (21, &[][..]));
    }
}
