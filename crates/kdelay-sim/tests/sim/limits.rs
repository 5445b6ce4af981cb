//! Space, rates, caps, pauses, bad targets and odd records.

use kdelay_engine::Tuning;
use kdelay_protocol::EventKind;
use kdelay_sim::target::{ABSENT, FLAKY, LIMITED, PAUSABLE, PICKY, SINGLE};
use kdelay_sim::{Health, RawRecord, Request, START, Seen, Setup};

use crate::story::*;

const TEN_YEARS_MS: u64 = 3_650 * 86_400_000;

fn small_slack() -> Setup {
    let mut setup = Setup::default();
    let tuning = &mut setup.config.tuning;
    *tuning = Tuning {
        narrow_slot_bits: 8,
        segment_bytes: 4_000,
        slack_bytes: 30_000,
        checkpoint_ms: 500,
        ..*tuning
    };
    setup
}

#[test]
fn a_ten_year_message_among_many_short_ones_keeps_neither_log_nor_files_large() {
    let mut sim = started(small_slack());
    sim.send(0, unnamed("ten years", TEN_YEARS_MS));
    let (value, mut peak) = ("x".repeat(200), 0);
    for _ in 0..10_000 {
        sim.send(0, unnamed(&value, sim.elapsed() + 200));
        sim.run_for(10);
        let (log, files) = sim.space(0);
        peak = peak.max(log).max(files);
    }
    assert!(peak < 100_000, "{peak} bytes were held, of 2,000,000 that passed through");

    sim.kill_all();
    sim.delete_directory(0);
    sim.settle();
    assert_eq!(delivered(&sim).len(), 10_000);
    sim.stop_all();
    sim.run_until(TEN_YEARS_MS);
    sim.start_all();
    sim.run_for(2_000);
    assert_eq!(delivered(&sim)[10_000..], ["ten years"]);
}

#[test]
fn cancelled_messages_give_their_space_back_long_before_they_are_due() {
    let mut sim = started(small_slack());
    let value = "x".repeat(500);
    (0..1_000).for_each(|n| sim.send(0, schedule(&n.to_string(), TEN_YEARS_MS).value(&*value)));
    sim.run_until(2_000);
    let (log, files) = sim.space(0);
    assert!(log.min(files) > 500_000);
    (10..1_000).for_each(|n| sim.send(0, cancel(&n.to_string())));
    sim.settle();
    let (log, files) = sim.space(0);
    assert!(log.max(files) < 50_000, "{log} and {files} bytes for 5,000 live");
}

#[test]
fn a_rate_limit_holds_for_the_cluster_as_a_whole() {
    let mut sim = cluster(3);
    (0..300).for_each(|n| sim.send(n % 3, Request { target: LIMITED, ..unnamed("", 1_000) }));
    sim.run_until(11_000);
    let count = delivered(&sim).len();
    assert!((190..=210).contains(&count), "{count} in ten seconds, at twenty a second");
    sim.settle();
}

#[test]
fn the_cap_pauses_intake_while_delivery_goes_on() {
    let mut setup = Setup::default();
    setup.config.max_pending = Some(10);
    let mut sim = started(setup);
    (0..35).for_each(|_| sim.send(0, unnamed("", 1_000)));
    sim.run_until(900);
    let status = &sim.shard_status()[0];
    assert_eq!((status.pending, status.intake_paused.is_some()), (10, true));
    sim.settle();
    assert_eq!(delivered(&sim).len(), 35);
}

#[test]
fn a_pause_reaches_a_partition_that_is_added_after_its_notice_was_trimmed() {
    let mut setup = Setup::default();
    setup.config.tuning.pause_repeat_offsets = 5;
    let mut sim = started(setup);
    sim.set_paused(PAUSABLE[0], true);
    for _ in 0..100 {
        sim.send(0, cancel("nothing"));
        sim.run_for(100);
    }
    assert!(sim.history().coverage.count(Seen::IdsTrimmed) > 0);
    sim.add_partition();
    sim.send(1, Request { target: PAUSABLE[0], ..unnamed("a", 0) });
    sim.run_for(10_000);
    assert_eq!(delivered(&sim), NOTHING);
    sim.settle();
    assert_eq!(delivered(&sim), ["a"]);
}

#[test]
fn only_the_guilty_record_is_dead_lettered() {
    let mut sim = cluster(1);
    for n in 0..200 {
        sim.send(0, Request { target: PICKY, ..unnamed(if n == 137 { "!" } else { "" }, 500) });
    }
    sim.send(0, Request { target: ABSENT, ..unnamed("", 500) });
    sim.settle();
    assert_eq!(delivered(&sim).len(), 199);
    let errors = sim.history().outputs.iter().filter_map(|it| it.record.header("delayed-error"));
    assert_eq!(errors.collect::<Vec<_>>(), ["target-rejected", "target-missing"]);
}

#[test]
fn a_target_that_heals_within_its_grace_loses_nothing() {
    for health in [Health::Missing, Health::Denied, Health::Leaderless(0)] {
        let mut sim = cluster(1);
        sim.set_flaky(health);
        sim.send(0, Request { target: FLAKY, partition: Some(0), ..schedule("waits", 500) });
        sim.send(0, unnamed("healthy", 600));
        sim.run_until(2_000);
        assert_eq!(delivered(&sim), ["healthy"]);
        sim.settle();
        assert_eq!(delivered(&sim), ["healthy", "waits"]);
    }
}

#[test]
fn a_message_that_passes_its_max_late_while_its_target_is_missing_is_not_delivered() {
    let mut setup = Setup::default();
    setup.config.target_grace *= 1_000;
    let mut sim = started(setup);
    sim.set_flaky(Health::Missing);
    sim.send(0, Request { target: FLAKY, max_late_ms: Some(100), ..schedule("a", 500) });
    sim.run_until(5_000);
    sim.settle();
    assert_eq!((delivered(&sim).len(), count(&sim, EventKind::DeadLettered)), (0, 1));
}

#[test]
fn any_timestamp_that_a_producer_gives_is_harmless() {
    let mut sim = cluster(2);
    let record = RawRecord::default().with("delay-target", SINGLE);
    for timestamp in [0, 1, START / 1_000, START * 1_000, i64::MAX as u64] {
        let named = record.clone().with("delay-id", timestamp);
        sim.send_raw(0, timestamp, record.clone().with("delay-for", "1s"));
        sim.send_raw(0, timestamp, named.clone().with("delay-every", "1h"));
        sim.send_raw(1, timestamp, named.with("delay-op", "reschedule").with("delay-for", "1d"));
    }
    let last = RawRecord { value: Some("last".into()), ..record };
    sim.send_raw(0, START, last.with("delay-for", "5s"));
    sim.run_until(6_000);
    assert_eq!(delivered(&sim).last(), Some(&"last"));
}

#[test]
fn a_rebalance_that_refuses_a_transaction_is_no_outage() {
    let mut refused = 0;
    for after_ms in 0..30 {
        let mut sim = started(Setup { nodes: 2, partitions: 1, ..Setup::default() });
        sim.run_until(1_000);
        for _ in 0..60 {
            sim.send(0, unnamed("now", 0));
            sim.run_for(1);
            if sim.elapsed() == 1_010 + after_ms {
                sim.rotate_partitions(1);
            }
        }
        sim.run_for(6_000);
        refused += sim.history().coverage.count(kdelay_sim::Seen::StaleGeneration);
        assert_eq!(sim.history().warnings, NOTHING);
    }
    assert!(refused > 0);
}
