//! Requests that bring a message from elsewhere: imports, and resent dead letters.

use kdelay_protocol::{Cadence, IfPending, Misfire, Series, UnixMillis};
use kdelay_sim::target::{FORBIDDEN, SINGLE};
use kdelay_sim::{RawRecord, Request, START, Sim};
use kdelay_slotlog::{Imported, Meta, Recurrence, Role};

use crate::story::*;

const SOURCE: &str = "old/7/42@1000";

fn message(id: &str, due: u64) -> Imported<'_> {
    let mut meta =
        Meta { id: Some(id.as_bytes()), due: UnixMillis(START + due), ..Meta::default() };
    meta.options_mut().origin = Some(SOURCE.into());
    Imported { target: SINGLE, role: Role::Pending, meta }
}

fn series(id: &str, due: u64, occurrence: u64) -> Imported<'_> {
    let (mut message, cadence) =
        (message(id, due), Cadence::Every { interval_ms: 1_000, anchor: UnixMillis(START) });
    let series = Series { cadence, times: Some(5), misfire: Misfire::Once, shift_ms: 0, end: None };
    message.meta.recurrence =
        Some(Recurrence { series, occurrence, planned: message.meta.due }.into());
    message
}

fn send(sim: &mut Sim, value: &str, (name, header): (&str, Vec<u8>)) {
    let mut record = RawRecord { value: Some(value.into()), ..RawRecord::default() };
    record = record.with("delay-target", SINGLE).with("delay-until", START);
    record.headers.push((name.into(), Some(header)));
    sim.send_raw(0, START + sim.elapsed(), record);
}

fn import(sim: &mut Sim, value: &str, imported: &Imported<'_>) {
    let mut header = Vec::new();
    imported.encode(&mut header);
    send(sim, value, ("delay-import", header));
}

fn headers<'a>(sim: &'a Sim, name: &str) -> Vec<&'a str> {
    sim.history().outputs.iter().filter_map(|it| it.record.header(name)).collect()
}

#[test]
fn an_imported_series_keeps_its_source_and_count_and_its_superseded_occurrence() {
    let mut sim = cluster(2);
    import(&mut sim, "current", &series("a", 2_000, 4));
    let role = Role::Superseded(UnixMillis(START + 50));
    import(&mut sim, "superseded", &Imported { role, ..series("a", 0, 3) });
    sim.run_for(500);
    sim.kill_all();
    sim.start_all();
    sim.run_until(9_000);
    assert_eq!(delivered(&sim), ["superseded", "current", "current"]);
    assert_eq!(headers(&sim, "delayed-source"), [3, 4, 5].map(|n| format!("{SOURCE}#{n}")));
}

#[test]
fn imported_ids_stay_cancellable_paused_and_remembered() {
    let mut sim = cluster(2);
    import(&mut sim, "cancelled", &message("a", 3_000));
    let mut paused = message("b", 1_000);
    let version = kdelay_slotlog::Version {
        appended: UnixMillis(0),
        partition: 0,
        serial: Default::default(),
    };
    paused.meta.options_mut().pause = Some((true, version));
    import(&mut sim, "paused", &paused);
    import(&mut sim, "", &Imported { role: Role::Remembered(None), ..message("c", 60_000) });
    sim.run_for(500);
    sim.send(1, cancel("a"));
    sim.send(1, Request { if_pending: IfPending::Keep, ..schedule("c", 2_000) });
    sim.run_until(5_000);
    assert_eq!(delivered(&sim), NOTHING);
    sim.send(1, pause("b", false));
    sim.run_for(2_000);
    assert_eq!(delivered(&sim), ["paused"]);
}

#[test]
fn an_import_that_a_producer_has_made_up_is_checked_like_any_request() {
    let mut sim = cluster(1);
    import(&mut sim, "", &Imported { target: FORBIDDEN, ..message("a", 0) });
    import(&mut sim, "", &series("a", 0, 0));
    import(&mut sim, "", &message("a", u64::MAX / 2));
    import(&mut sim, "", &message("", 0));
    send(&mut sim, "", ("delay-import", b"KDIM\x01\xff".into()));
    sim.run_for(1_000);
    let reasons = headers(&sim, "delayed-error");
    assert_eq!((reasons[0], &reasons[1..]), ("target-forbidden", &["invalid-request"; 4][..]));
}

#[test]
fn a_resent_letter_has_its_source_and_id_and_replaces_nothing() {
    let mut sim = cluster(1);
    sim.send(0, schedule("a b", 2_000));
    send(&mut sim, "resent", ("delayed-resend", format!("{SOURCE}#2 a b").into()));
    sim.run_until(4_000);
    assert_eq!(delivered(&sim), ["resent", "a b"]);
    assert_eq!(headers(&sim, "delayed-source")[0], format!("{SOURCE}#2"));
    assert_eq!(
        (headers(&sim, "delayed-id"), headers(&sim, "delayed-resend")),
        (vec!["a b"; 2], vec![])
    );
}
