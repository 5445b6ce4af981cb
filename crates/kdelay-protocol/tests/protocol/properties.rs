use fastrand::Rng;

use super::*;

const ZONES: [&str; 6] = [
    "UTC",
    "Europe/Berlin",
    "Australia/Lord_Howe",
    "America/Nuuk",
    "Africa/Casablanca",
    "Pacific/Apia",
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Splices in pieces that parsers treat specially.
fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let pieces = [
        "",
        "0",
        "9999",
        "99999999999",
        "-",
        "+",
        ":",
        ".",
        " ",
        ",",
        "/",
        "*",
        "#",
        "L",
        "W",
        "é",
        "\"",
        "\n",
    ];
    let start = rng.usize(..=bytes.len());
    let end = (start + rng.usize(..3)).min(bytes.len());
    let piece = match rng.u8(..20) {
        0 => vec![rng.u8(..); rng.usize(..700)],
        _ => pick(rng, &pieces).into(),
    };
    bytes.splice(start..end, piece);
}

#[test]
fn no_record_causes_a_panic_or_an_unsafe_detail() {
    let seeds = [
        "delay-for=1 day, 2:03:04.5|delay-spread=1.5d|delay-max-late=PT1H|delay-partition=1",
        "delay-for=1.02:03:04|delay-op=reschedule",
        "delay-until=2026-03-01 10:00:00.5 +0100 CET m=+1",
        "delay-until=9999-12-30T21:00[Europe/Berlin]|delay-spread=9999d",
        "delay-until=Sun Mar 01 2026 10:00:00 GMT+0100 (CET)",
        "delay-until=1772355600000|delay-every=100ms|delay-times=3|delay-spread=1h",
        "delay-cron=*/5 1-3 L,15W JAN-MAR MON#2|delay-zone=Europe/Berlin|delay-for=1s",
        "delay-cron=0 0/5 2 ? * FRIL|delay-zone=UTC|delay-misfire=all",
        "delay-backoff=1s,2s|delayed-attempt=1|delayed-target=t",
        "delay-every=1y2mo|delay-for=P1M|delay-zone=Europe/Berlin|delay-end=2036-01-01",
        "delay-for=9mo3d|delay-zone=UTC|delay-tag=a|delay-max-wait=1h|delay-remember=2d",
        "delay-every=1s|delay-if-pending=keep-due|delay-op=resume",
        "x-delay=18446744073709551615",
        "scheduler-epoch=1772355600|scheduler-target-topic=t",
    ];
    let unlimited = Rules { max_delay: Duration::MAX, ..Rules::default() };
    let all_rules =
        [Rules::default(), Rules { dialect: Dialect::Etf1, ..unlimited.clone() }, unlimited];
    let mut rng = Rng::with_seed(1);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..40_000 {
        let mut owned = Owned::new();
        for (name, value) in
            headers("delay-target=t|delay-id=a").into_iter().chain(headers(pick(&mut rng, &seeds)))
        {
            collect_into(&mut owned)(name, value);
        }
        for _ in 0..rng.u8(..4) {
            let index = rng.usize(..owned.len());
            match (&mut owned[index], rng.u8(..10)) {
                ((name, _), 0) => damage(&mut rng, name),
                ((_, Some(value)), 2..) => damage(&mut rng, value),
                ((_, value), _) => *value = None,
            }
        }
        let timestamp =
            UnixMillis(pick(&mut rng, &[NOW, NOW, 0, UnixMillis::MAX_DUE.0 - 1, u64::MAX]));
        for rules in &all_rules {
            match rules.read(record(&borrowed(&owned)), Source { timestamp, ..SOURCE }) {
                Ok(Request::Schedule(Schedule { due, .. }) | Request::Reschedule { due, .. }) => {
                    assert!(due <= UnixMillis::MAX_DUE);
                    accepted += 1;
                }
                Ok(Request::Cancel { .. } | Request::CancelTag { .. } | Request::Pause { .. }) => {}
                Err(Refusal { detail, .. }) => {
                    assert!(detail.len() < 1000 && !detail.contains(char::is_control), "{detail}");
                    assert!(detail.contains("; "), "no fix in: {detail}");
                    refused += 1;
                }
            }
        }
    }
    assert!(accepted > 10_000 && refused > 10_000, "{accepted} {refused}");
}

fn built<Kind>(builder: RequestBuilder<Kind>) -> Result<Request<'static>, Refusal> {
    let owned = builder.headers().into_iter().map(|(name, value)| (name.into(), Some(value)));
    read_at(&Rules::default(), &written(&owned.collect()), SOURCE)
}

#[test]
fn the_reader_finds_what_the_builder_was_given() {
    let mut rng = Rng::with_seed(2);
    for round in 0..1000 {
        let mut span = || Duration::from_millis(1 + (rng.u64(..1 << 36) >> rng.u8(..36)));
        let (delay, late, window) = (span(), span(), span());
        let (id, partition) = (format!("id {round}"), rng.i32(0..));
        let after = SOURCE.timestamp.saturating_add(delay);
        let at = UnixMillis(rng.u64(..MARCH) >> rng.u8(..12));

        let plain = scheduled(built(
            RequestBuilder::schedule("t", delay).id(&id).partition(partition).max_late(late),
        ));
        let expected = Schedule {
            target: "t",
            id: Some(id.as_bytes()),
            due: after,
            partition: Some(partition),
            max_late: Some(late),
            ..Schedule::default()
        };
        assert_eq!(plain, expected);

        let spread = scheduled(built(RequestBuilder::schedule("t", at).spread(window))).due;
        assert!((at..at.saturating_add(window)).contains(&spread));
        let retry = scheduled(built(RequestBuilder::retry("t", &[delay, late])));
        assert_eq!((retry.due, retry.attempt), (after, Some(1)));

        let misfire = pick(&mut rng, &[Misfire::Once, Misfire::All, Misfire::Skip]);
        let interval = late.max(Duration::from_millis(100));
        let every =
            RequestBuilder::every("t", &id, interval).start(at).start(delay).times(round + 1);
        let cadence = Cadence::Every { interval_ms: interval.as_millis() as u64, anchor: after };
        let series = Series { cadence, times: Some(round + 1), misfire, shift_ms: 0, end: None };
        assert_eq!(scheduled(built(every.misfire(misfire))).series, Some(series));

        let zone = pick(&mut rng, &ZONES);
        let cron =
            scheduled(built(RequestBuilder::cron("t", &id, "0 2 * * *", &zone.parse().unwrap())));
        let cadence = Cadence::Cron { expression: "0 2 * * *".into(), zone: zone.into() };
        assert_eq!(cron.series.unwrap().cadence, cadence);

        let id = id.as_bytes();
        let moved = Request::Reschedule { target: "t", id, due: at };
        assert_eq!(built(RequestBuilder::reschedule("t", id, at)), Ok(moved));
        let cancel = Request::Cancel { target: Some("t"), id, due: None };
        assert_eq!(built(RequestBuilder::cancel("t", id)), Ok(cancel));
    }
}

#[test]
fn occurrences_strictly_increase_and_do_not_depend_on_when_one_asks() {
    let expressions = [
        "30 2 * * *",
        "*/20 * * * *",
        "0 */2 * * *",
        "0,45 0-3,23 * * *",
        "7 15 * * * *",
        "0 0 L * *",
    ];
    let mut rng = Rng::with_seed(3);
    for _ in 0..400 {
        let zone = pick(&mut rng, &ZONES);
        // Start just before a clock change, where the zone has one.
        let around = jiff::Timestamp::from_second(rng.i64(1_200_000_000..2_400_000_000)).unwrap();
        let time_zone = jiff::tz::TimeZone::get(zone).unwrap();
        let change = time_zone.following(around).next().map_or(around, |next| next.timestamp());
        let mut now = UnixMillis(change.as_millisecond() as u64 - rng.u64(..10_000_000));

        let cadence = match rng.u8(..5) {
            0 => Cadence::Every {
                interval_ms: rng.u64(1..100_000),
                anchor: UnixMillis(rng.u64(..NOW)),
            },
            _ => {
                Cadence::Cron { expression: pick(&mut rng, &expressions).into(), zone: zone.into() }
            }
        };
        let series = Series {
            cadence,
            times: None,
            misfire: Misfire::Once,
            shift_ms: rng.u64(..5000),
            end: None,
        };
        for _ in 0..12 {
            let next = series.next_after(now).unwrap();
            assert!(next > now, "{series:?} after {now}");
            for between in [rng.u64(now.0..next.0), next.0 - 1] {
                assert_eq!(
                    series.next_after(UnixMillis(between)),
                    Some(next),
                    "{series:?} {between}"
                );
            }
            now = next;
        }
        assert_eq!(series.next_after(UnixMillis::MAX_DUE), None);
        assert_eq!(series.next_after(UnixMillis(u64::MAX)), None);
    }
}
