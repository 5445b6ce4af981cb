//! What another release wrote, and this one cannot use, ends in a dead letter or a halt.

use kdelay_engine::Query;
use kdelay_protocol::{Cadence, Misfire, UnixMillis};
use kdelay_sim::{Kind, Request, Sim};
use kdelay_slotlog::{Announcement, IdOp, NameHash, Notice, Payload, Serial, Version};

use crate::story::*;

#[test]
fn a_series_whose_calendar_can_no_longer_be_read_ends_in_a_dead_letter() {
    for (expression, zone, culprit) in
        [("* * * * * * * *", "UTC", "* * * * * * * *"), ("* * * * * *", "Atlantis", "Atlantis")]
    {
        let mut sim = cluster(1);
        let kind =
            Kind::Series { every_ms: 1_000, times: None, misfire: Misfire::Once, cron: true };
        sim.send(0, Request { kind, ..schedule("job", 0) });
        sim.run_until(500);
        sim.edit_stored_payloads(|bytes| {
            let stored = std::mem::take(bytes);
            let mut payload = Payload::decode(&stored).unwrap();
            let cadence = Cadence::Cron { expression: expression.into(), zone: zone.into() };
            payload.meta.recurrence.as_mut().unwrap().series.cadence = cadence;
            Payload::encode(&payload.meta, payload.request(), bytes);
        });
        sim.start_all();
        sim.run_until(5_000);

        let [delivery, letter] = &sim.history().outputs[..] else { panic!("two records are sent") };
        assert!(delivery.target.is_some() && letter.target.is_none());
        assert!(letter.record.header("delayed-source").unwrap().ends_with("#2"));
        assert_eq!(letter.record.value.as_deref(), Some(&b"job"[..]));
        let detail = letter.record.header("delayed-error-detail").unwrap();
        assert!(detail.contains(culprit) && detail.contains("register"), "{detail}");
        assert_eq!(sim.shard_status()[0].pending, 0);
    }
}

fn notice_with_an_unknown_operation() -> Vec<u8> {
    let version = Version { appended: UnixMillis(1), partition: 1, serial: Serial(1) };
    let announcement = Announcement { hash: NameHash([7; 16]), op: IdOp::Cancel, version };
    let mut bytes = Notice::Requests(vec![announcement]).encode();
    bytes.truncate(bytes.len() - 4);
    let operation = bytes.len() - 4;
    bytes[operation] = 99;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[track_caller]
fn assert_halts_each_time(sim: &Sim, words: &str) {
    let halts = &sim.history().halts;
    let says_why = |cause: &String| cause.contains(words) && cause.contains("newer");
    assert!(halts.len() > 1 && halts.iter().all(says_why), "{halts:?}");
}

#[test]
fn a_notice_with_an_unknown_operation_halts_rather_than_lose_the_cancels_in_it() {
    let mut sim = cluster(1);
    sim.send(0, schedule("a", 1_000));
    sim.run_until(500);
    sim.send_raw_notice(notice_with_an_unknown_operation());
    sim.run_until(40_000);
    assert_eq!(delivered(&sim), NOTHING);
    assert_halts_each_time(&sim, "delay.ids");
}

#[test]
fn a_record_on_the_ids_topic_that_is_no_notice_is_passed_over_with_a_warning() {
    let mut sim = cluster(1);
    sim.send(0, schedule("a", 1_000));
    sim.send_raw_notice(b"hello".into());
    sim.run_until(2_000);
    assert_eq!((delivered(&sim), sim.history().warnings.len()), (vec!["a"], 1));
}

fn holding_an_unknown_header_code(due: u64) -> Sim {
    let mut sim = cluster(1);
    sim.send(0, schedule("a", due));
    sim.run_until(500);
    sim.edit_stored_payloads(|bytes| bytes.extend([200, 0]));
    sim.start_all();
    sim.run_until(1_500);
    sim
}

#[test]
fn a_payload_with_an_unknown_header_code_halts_when_it_is_due_or_moved() {
    for moved in [false, true] {
        let mut sim = holding_an_unknown_header_code(if moved { 99_000 } else { 1_000 });
        if moved {
            sim.send(0, reschedule("a", 2_000));
        }
        sim.run_until(40_000);
        assert_eq!(sim.history().outputs, []);
        assert_halts_each_time(&sim, "pending message");
    }
}

#[test]
fn asking_about_such_a_payload_warns_and_stops_nothing() {
    let mut sim = holding_an_unknown_header_code(99_000);
    sim.query(&Query::Find { target: None, id: b"a".into(), preview_bytes: 0 }, false);
    sim.send(0, unnamed("b", 1_000));
    sim.run_until(2_000);
    assert_eq!(delivered(&sim), ["b"]);
    let [warning] = &sim.history().warnings[..] else { panic!("one warning is given") };
    assert!(warning.contains("newer"), "{warning}");
}
