use super::*;

#[test]
fn a_delivery_keeps_the_users_headers_and_replaces_ours() {
    let text = "a=1|Delay-Target=orders|b|delayed-due=5|a=|X-Delay=7|delay-id=n|Delayed-Error=x|delayer=me";
    let headers = delivery(Dialect::Kdelay, record(&headers(text)), &scheduled(read(text)));
    let ours = format!("delayed-due={}|delayed-source=delay/3/17@{NOW}|delayed-id=n", NOW + 7);
    assert_eq!(written(&headers), format!("a=1|b|a=|delayer=me|{ours}"));
}

#[test]
fn thousands_of_headers_with_binary_names_pass_unchanged() {
    let own: Owned =
        (0..5000u16).map(|n| ([[0xff, 0xfe], n.to_be_bytes()].concat(), None)).collect();
    let request = [borrowed(&own), headers("delay-target=orders|delay-for=1s")].concat();
    let rules = Rules::default();
    let schedule = scheduled(rules.read(record(&request), SOURCE));
    assert_eq!(delivery(Dialect::Kdelay, record(&request), &schedule)[..5000], own);
}

#[test]
fn headers_do_not_grow_over_200_retries() {
    let retry = format!("delay-target=orders|delay-backoff={}", ["1s"; 200].join(","));
    let mut carried = "trace=1".to_owned();
    for trip in 1..=200 {
        let request = format!("{carried}|{retry}");
        carried = written(&delivery(
            Dialect::Kdelay,
            record(&headers(&request)),
            &scheduled(read(&request)),
        ));
        let stamps = format!("delayed-due={}|delayed-source={SOURCE}", NOW + 1000);
        assert_eq!(
            carried,
            format!("trace=1|{stamps}|delayed-attempt={trip}|delayed-target=orders")
        );
    }
    assert_eq!(read(&format!("{carried}|{retry}")).unwrap_err().reason, Reason::RetriesExhausted);
}

#[test]
fn a_dead_letter_is_the_request_and_its_latest_fault() {
    let request = "a=1|delay-for=1s|delayed-attempt=2";
    let first = dead_letter(record(&headers(request)), Some(5), Reason::TooLate);
    let fault = "delayed-due=5|delayed-error=too-late|delayed-error-detail=why";
    assert_eq!(written(&first), format!("{request}|delayed-source={SOURCE}|{fault}"));

    let second = dead_letter(record(&borrowed(&first)), None, Reason::InvalidRequest);
    let fault = "delayed-error=invalid-request|delayed-error-detail=why";
    assert_eq!(written(&second), format!("{request}|delayed-source={SOURCE}|{fault}"));
}

fn resend(request: &str, due: Option<u64>, reason: Reason) -> Result<Resend, ResendError> {
    Dialect::Kdelay.resend(record(&borrowed(&dead_letter(record(&headers(request)), due, reason))))
}

#[test]
fn a_resend_is_an_unnamed_one_shot_at_the_original_time() {
    let request = "a=1|delay-target=t|delay-id=n|delay-every=1m|delay-max-late=1s|delay-spread=1m|delay-partition=2";
    for due in [MARCH, 0, 5] {
        let resent = resend(request, Some(due), Reason::TooLate).unwrap();
        assert_eq!(resent.key.as_deref(), Some(&b"key"[..]));
        assert!(
            written(&resent.headers)
                .starts_with("a=1|delay-target=t|delay-partition=2|delay-until=")
        );
        let again = scheduled(read(&written(&resent.headers)));
        assert_eq!((again.due.0, again.id, again.series, again.max_late), (due, None, None, None));
    }
    let resent = resend("delay-backoff=1s|delayed-attempt=1", None, Reason::RetriesExhausted);
    assert_eq!(written(&resent.unwrap().headers), format!("delay-until={NOW}"));
}

#[test]
fn what_holds_no_sound_message_is_not_resent() {
    assert_eq!(
        resend("delay-for=1s", Some(NOW), Reason::InvalidRequest),
        Err(ResendError::Invalid)
    );
    let moved = resend("delay-op=reschedule", Some(NOW), Reason::TargetForbidden);
    assert_eq!(moved, Err(ResendError::NotASchedule));
    assert_eq!(Dialect::Kdelay.resend(record(&[])), Err(ResendError::Incomplete("delayed-error")));
}

#[test]
fn keys_go_where_the_java_client_puts_them() {
    // The values that Kafka's own tests pin for Utils.murmur2.
    for (key, hash) in [
        ("21", -973_932_308_i32),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("a-little-bit-longer-string", -1_486_304_829),
        ("lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8", -58_897_971),
        ("abc", 479_470_107),
    ] {
        for partitions in [1, 12, 1 << 31] {
            let expected = (hash & i32::MAX) as u32 % partitions;
            assert_eq!(
                Dialect::Kdelay.partition_for(key.as_bytes(), partitions),
                expected,
                "{key}"
            );
        }
    }
}

#[test]
fn a_source_reads_back_as_written() {
    let third = Source { occurrence: Some(3), ..SOURCE };
    assert_eq!(third.to_string(), format!("delay/3/17@{NOW}#3"));
    for source in [SOURCE, third] {
        assert_eq!(Source::parse(&source.to_string()), Some(source));
    }
    for text in ["", "delay/3/17", "/3/17@1", "delay/3/17@1#", "delay/x/17@1"] {
        assert_eq!(Source::parse(text), None, "{text}");
    }
}

#[test]
fn events_are_the_documented_json() {
    for json in [
        r#"{"event":"delivered","at":2,"due":1,"id":"a","target":"t","source":"d/0/1@0","partition":4,"offset":9}"#,
        r#"{"event":"dead-lettered","at":2,"due":null,"id":null,"target":null,"source":"d/0/1@0"}"#,
    ] {
        let event: Event = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&event).unwrap(), json);
        assert!(json.contains(event.event.as_str()));
    }
}
