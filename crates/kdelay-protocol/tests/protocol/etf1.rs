use super::*;

const REQUEST: &str =
    "scheduler-epoch=1772355600|scheduler-target-topic=orders|scheduler-target-key=k";

fn rules() -> Rules {
    Rules { dialect: Dialect::Etf1, ..Rules::default() }
}

#[test]
fn the_key_is_the_id_and_the_first_repeat_counts() {
    let text = format!("{REQUEST}|scheduler-epoch=1|scheduler-target-topic=other|delay-junk=1");
    let schedule = scheduled(read_at(&rules(), &text, SOURCE));
    assert_eq!(
        (schedule.target, schedule.id, schedule.due.0),
        ("orders", Some(&b"key"[..]), MARCH)
    );
}

#[test]
fn a_null_value_cancels_whatever_the_headers() {
    let rules = rules();
    for (text, due) in [(REQUEST, Some(UnixMillis(MARCH))), ("scheduler-epoch=x", None), ("", None)]
    {
        let headers = headers(text);
        let tombstone = Record { value: None, ..record(&headers) };
        assert_eq!(
            rules.read(tombstone, SOURCE),
            Ok(Request::Cancel { target: None, id: b"key", due })
        );
    }
}

#[test]
fn a_meaningless_timestamp_does_not_trip_the_delay_limit() {
    for timestamp in [0, NOW / 1000] {
        let source = Source { timestamp: UnixMillis(timestamp), ..SOURCE };
        assert_eq!(scheduled(read_at(&rules(), REQUEST, source)).due.0, MARCH);
    }
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    for (text, cause) in [
        ("scheduler-epoch=1772355600", "scheduler-target-topic is missing"),
        ("scheduler-target-topic=t", "scheduler-epoch is missing"),
        ("scheduler-target-topic=t|scheduler-epoch=1772355600000", "looks like milliseconds"),
        ("scheduler-target-topic=t|scheduler-epoch=9772355600", "limit"),
        ("scheduler-target-topic=__consumer_offsets|scheduler-epoch=1", "internal"),
    ] {
        let refusal = read_at(&rules(), text, SOURCE).unwrap_err();
        assert!(refusal.detail.contains(cause), "{refusal}");
    }
    assert!(rules().read(Record::default(), SOURCE).unwrap_err().detail.contains("key is null"));
}

#[test]
fn a_delivery_is_what_that_schedulers_consumers_expect() {
    let headers = headers(REQUEST);
    let schedule = scheduled(read_at(&rules(), REQUEST, SOURCE));
    let first = delivery(Dialect::Etf1, record(&headers), &schedule);
    let theirs = "scheduler-timestamp=1769904000|scheduler-key=key|scheduler-topic=delay";
    let ours = format!("delayed-due={MARCH}|delayed-source={SOURCE}|delayed-id=key");
    assert_eq!(written(&first), format!("{REQUEST}|{theirs}|{ours}"));
    assert_eq!(delivery(Dialect::Etf1, record(&borrowed(&first)), &schedule), first);

    assert_eq!(Dialect::Etf1.delivery_key(record(&headers)), Some(&b"k"[..]));
    assert_eq!(Dialect::Etf1.delivery_key(record(&[])), None);
    // CRC-32's standard check value.
    assert_eq!(Dialect::Etf1.partition_for(b"123456789", u32::MAX), 0xcbf4_3926);
}

#[test]
fn a_resend_takes_a_key_of_its_own() {
    let dead = dead_letter(record(&headers(REQUEST)), Some(MARCH), Reason::TargetMissing);
    let resent = Dialect::Etf1.resend(record(&borrowed(&dead))).unwrap();
    assert_eq!(resent.key, Some(format!("resend:{SOURCE}").into_bytes()));
    let expected =
        "scheduler-target-topic=orders|scheduler-target-key=k|scheduler-epoch=1772355600";
    assert_eq!(written(&resent.headers), expected);
}
