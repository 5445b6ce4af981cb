use super::*;

#[test]
fn a_delay_counts_from_the_records_timestamp() {
    for (text, delay) in [
        ("delay-for=250ms", 250),
        ("delay-for=1h30m", 5_400_000),
        ("delay-for=15 minutes", 900_000),
        ("delay-for=1.5s", 1500),
        ("delay-for=30d", 2_592_000_000),
        ("delay-for=60d", 5_184_000_000),
        ("delay-for=PT15M", 900_000),
        ("delay-for=0s", 0),
        ("delay-for= 2s ", 2000),
        ("delay-for=\"2s\"", 2000),
        ("delay-for=1h|delay-for=1s", 1000),
        ("delay-for|delay-for=1s", 1000),
        ("delay-for=1s|delay-op=\"Schedule\"", 1000),
        ("delay-for=3653d", 3653 * 86_400_000),
        ("x-delay=1500", 1500),
        ("delay-level=2", 5000),
        ("delay-level=18", 7_200_000),
        ("delay-backoff=1s, 2s, 30s|delayed-attempt=1", 2000),
        ("delay-backoff=[PT1S, PT2S]|delayed-attempt=1|delayed-target=orders", 2000),
        ("delay-backoff=[\"1s\",\"2s\"]", 1000),
        ("delay-backoff=1s,2s|delayed-attempt=2|delayed-target=earlier-stage", 1000),
    ] {
        assert_eq!(scheduled(read(text)).due.0, NOW + delay, "{text}");
    }
}

#[test]
fn delays_and_levels_out_of_range_mean_what_they_do_in_rabbitmq_and_rocketmq() {
    for (text, delay) in [
        ("x-delay=-1", 0),
        ("x-delay=-86400000", 0),
        ("x-delay=1500.0", 1500),
        ("x-delay=1499.2", 1500),
        ("delay-level=0", 0),
        ("delay-level=-1", 0),
        ("delay-level=1", 1000),
        ("delay-level=19", 7_200_000),
        ("delay-level=2147483647", 7_200_000),
    ] {
        assert_eq!(scheduled(read(text)).due.0, NOW + delay, "{text}");
    }
    assert_invalid("x-delay=99999999999999999999999", "limit");
}

#[test]
fn a_null_or_blank_option_is_an_absent_one() {
    let options = "target for until id op partition spread max-late backoff cron every times \
                   misfire zone level";
    let names = options.split(' ').map(|option| format!("delay-{option}"));
    let names: Vec<_> = names.chain(["x-delay".into(), "delayed-attempt".into()]).collect();
    for given in [
        "delay-for=1s",
        "delay-id=a|delay-op=cancel",
        "delay-id=a|delay-op=reschedule|delay-until=1772355600000",
        "delay-id=a|delay-every=1h",
        "delay-backoff=1s,2s",
    ] {
        let clean = read(given).unwrap();
        for nothing in ["", "=", "= ", "=\"\""] {
            let columns = names.join(&format!("{nothing}|")) + nothing;
            assert_eq!(read(&format!("{columns}|{given}|{columns}")), Ok(clean.clone()));
        }
    }
}

#[test]
fn header_names_ignore_case() {
    let schedule =
        scheduled(read_at(&Rules::default(), "Delay-Target=orders|DELAY-FOR=1s", SOURCE));
    assert_eq!((schedule.target, schedule.due.0), ("orders", NOW + 1000));
}

#[test]
fn an_instant_is_the_due_time_even_if_past() {
    for (text, due) in [
        ("2026-03-01T09:00:00Z", MARCH),
        ("2026-03-01T17:00:00+08:00", MARCH),
        ("2026-03-01 09:00:00.250000+00:00", MARCH + 250),
        ("2026-03-01T09:00:00.000000001Z", MARCH + 1),
        ("2026-03-01T10:00+01:00[Europe/Berlin]", MARCH),
        ("1772355600000", MARCH),
        ("2026-03-01 17:00|delay-zone=Asia/Shanghai", MARCH),
        ("2026-03-01T09:00Z|delay-zone=Asia/Shanghai", MARCH),
        ("2000-01-01T00:00:00Z", 946_684_800_000),
    ] {
        assert_eq!(scheduled(read(&format!("delay-until={text}"))).due.0, due, "{text}");
    }
}

#[test]
fn an_invalid_request_is_refused_with_its_cause() {
    for (text, cause) in [
        ("delay-for=900", "delay-for \"900\" has no unit"),
        ("delay-for=-5s", "negative"),
        ("delay-for=", "no time"),
        ("delay-for", "no time"),
        ("delay-op=cancel|delay-id", "no delay-id"),
        ("delay-for=1 month", "add delay-zone"),
        ("delay-for=999999999999999999999999999999s", "too many digits"),
        ("delay-for=3654d", "limit of 3653d"),
        ("delay-for=1s|delay-spread=3653d", "delay-spread makes"),
        ("delay-until=2100-01-01T00:00Z", "limit"),
        ("delay-until=1772355600", "Unix seconds; give milliseconds (1772355600000)"),
        ("delay-until=1772355600000000", "microseconds"),
        ("delay-until=2026-03-01T09:00:00", "no zone"),
        ("delay-until=2026-03-01T09:00|delay-zone=Mars/Olympus", "not a known time zone"),
        ("delay-for=1s|delay-until=1772355600000", "delay-for and delay-until"),
        ("x-delay=1|delay-backoff=1s", "keep only one"),
        ("", "no time"),
        ("delay-for=1s|delay-idd=x", "\"delay-idd\" is unknown"),
        ("delay-op=cancel", "no delay-id"),
        ("delay-op=cancel|delay-id=a|delay-idd=x", "unknown"),
        ("delay-op=delete|delay-id=a", "schedule, cancel, reschedule"),
        ("delay-op=reschedule|delay-for=1s", "no delay-id"),
        ("delay-op=reschedule|delay-id=a", "no time"),
        ("delay-id=n|delay-cron=0 2 * * *", "no zone"),
        ("delay-level=high", "1 to 18"),
        ("x-delay=NaN", "not a number"),
        ("x-delay=5s", "use delay-for"),
        ("x-delay=\0\0\u{5}\u{1}", "binary"),
        ("delay-target=no spaces!|delay-for=1s", "not a topic name"),
        ("delay-target=..|delay-for=1s", "not a topic name"),
        ("delay-for=1s|delay-partition=-1", "delay-partition"),
        ("delay-for=1s|delay-max-late=5", "delay-max-late \"5\" has no unit"),
        ("delay-backoff=1s,2", "no unit"),
        ("delay-backoff=1 day, 0:00:05", "one step or two"),
        ("delay-backoff=1s|delayed-attempt=x", "delayed-attempt"),
    ] {
        assert_invalid(text, cause);
    }
    let refusal = read_at(&Rules::default(), "delay-for=1s", SOURCE).unwrap_err();
    assert_eq!(refusal.reason, Reason::InvalidRequest);
    assert!(refusal.detail.contains("delay-target is missing"));
}

#[test]
fn an_option_that_would_do_nothing_is_refused() {
    for option in ["delay-times=2", "delay-misfire=all", "delay-zone=UTC"] {
        assert_invalid(&format!("delay-for=1s|{option}"), "applies only to");
    }
    for option in
        ["partition=1", "max-late=1s", "backoff=1s", "cron=* * * * *", "every=1s", "times=1"]
    {
        let text = format!("delay-op=reschedule|delay-id=a|delay-for=1s|delay-{option}");
        assert_invalid(&text, "cannot be changed by a reschedule");
    }
}

#[test]
fn a_cancel_may_carry_its_schedules_headers() {
    assert_eq!(
        read("delay-id=\"a\"|delay-cron=0 2 * * *|delay-for=1s|delay-partition=2|delay-op=CANCEL"),
        Ok(Request::Cancel { target: Some("orders"), id: b"a", due: None })
    );
}

#[test]
fn a_used_up_ladder_is_exhausted() {
    for taken in [2, 3, u32::MAX] {
        let refusal = read(&format!("delay-backoff=1s,2s|delayed-attempt={taken}")).unwrap_err();
        assert_eq!(refusal.reason, Reason::RetriesExhausted);
    }
}

#[test]
fn an_id_may_have_512_bytes_and_no_more() {
    let with_id = |length| format!("delay-for=1s|delay-id={}", "x".repeat(length));
    assert_eq!(scheduled(read(&with_id(512))).id.unwrap().len(), 512);
    assert_invalid(&with_id(513), "over 512 bytes");
}

#[test]
fn defaults_fill_only_what_a_request_leaves_out() {
    let rules = Rules {
        default_target: Some("later".into()),
        default_delay: Some(seconds(1800)),
        default_zone: Some("Asia/Shanghai".parse().unwrap()),
        ..Rules::default()
    };
    for (text, target, due) in [
        ("", "later", NOW + 1_800_000),
        ("delay-target=other|x-delay=1", "other", NOW + 1),
        ("delay-until=2026-03-01 17:00", "later", MARCH),
        ("delay-until=2026-03-01 09:00|delay-zone=utc", "later", MARCH),
        ("delay-id=a|delay-cron=0 17 1 3 *", "later", MARCH),
    ] {
        let schedule = scheduled(read_at(&rules, text, SOURCE));
        assert_eq!((schedule.target, schedule.due.0), (target, due), "{text}");
    }
}

#[test]
fn internal_topics_are_forbidden_whatever_is_allowed() {
    let intakes = vec!["delay".into(), "slow".into()];
    let rules = Rules { intakes, allowed_targets: vec!["*".into()], ..Rules::default() };
    let own = ["delay", "delay.state", "delay.ids", "slow.dead", "slow.events"];
    for target in own.into_iter().chain(["__consumer_offsets", "__transaction_state"]) {
        for op in ["delay-for=1s", "delay-op=cancel", "delay-op=reschedule|delay-for=1s"] {
            let text = format!("delay-target={target}|delay-id=a|{op}");
            assert_eq!(read_at(&rules, &text, SOURCE).unwrap_err().reason, Reason::TargetForbidden);
        }
    }
    assert_eq!(rules.check_target("delay.out"), Ok(()));
}

#[test]
fn a_pattern_must_match_the_whole_target() {
    for (pattern, target, allowed) in [
        ("orders", "orders", true),
        ("orders", "orders2", false),
        ("orders.*", "orders.eu", true),
        ("orders.*", "ordersXeu", false),
        ("*.retry", "a.retry.b", false),
        ("a*b*c*d", "a-b-c-d", true),
        ("a*b*c*d", "a-c-b-d", false),
        ("ab*ba", "aba", false),
    ] {
        let rules = Rules { allowed_targets: vec!["x".into(), pattern.into()], ..Rules::default() };
        assert_eq!(rules.check_target(target).is_ok(), allowed, "{pattern} {target}");
    }
}

#[test]
fn a_refusal_names_what_was_readable() {
    let refusal = read("delay-target=__consumer_offsets|delay-for=1s|delay-id=a").unwrap_err();
    assert_eq!(refusal.reason, Reason::TargetForbidden);
    assert_eq!(refusal.due, Some(UnixMillis(NOW + 1000)));
    assert_eq!(refusal.target.as_deref(), Some("__consumer_offsets"));
    assert_eq!(refusal.id.as_deref(), Some(&b"a"[..]));
}

#[test]
fn a_refusal_escapes_and_shortens_the_users_text() {
    let refusal =
        read(&format!("delay-target=\u{1b}[2J\n{}|delay-for=1s", "é".repeat(300))).unwrap_err();
    assert!(refusal.detail.contains(r"\u{1b}[2J\n"), "{refusal}");
    assert!(refusal.detail.contains("(605 bytes) is not a topic name"), "{refusal}");
    assert_eq!(refusal.target, None);
    assert_invalid(&format!("delay-target={}|delay-for=1s", "t".repeat(600)), "1 to 249");
}

#[test]
fn a_spread_fills_its_window_evenly() {
    let rules = Rules::default();
    let headers = headers("delay-target=orders|delay-for=0s|delay-spread=10s");
    let mut per_second = [0; 10];
    for offset in 0..10_000 {
        let due = scheduled(rules.read(record(&headers), Source { offset, ..SOURCE })).due;
        per_second[(due.0 - NOW) as usize / 1000] += 1;
    }
    assert!(per_second.iter().all(|count| (880..1120).contains(count)), "{per_second:?}");
}
