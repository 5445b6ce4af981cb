//! Tags, pauses, and what a repeated id does.

use super::*;

#[test]
fn tags_reach_the_delivery_in_order_and_replace_those_of_an_earlier_trip() {
    let text = "delay-for=1s|delayed-tag=old|delay-tag= a |delay-tag|Delay-Tag=\"b\"|delay-tag=";
    let schedule = scheduled(read(text));
    assert!(schedule.is_tagged && !scheduled(read("delay-for=1s|delay-tag= ")).is_tagged);
    let sent = written(&delivery(Dialect::Kdelay, record(&headers(text)), &schedule));
    assert!(sent.ends_with("@1769904000123|delayed-tag=a|delayed-tag=b"), "{sent}");
}

#[test]
fn a_retry_keeps_its_tags_unless_it_is_given_others() {
    for (more, expected) in [("", "old"), ("|delay-tag=new", "new")] {
        let text = format!("delay-backoff=1s|delayed-tag=old{more}");
        assert!(scheduled(read(&text)).is_tagged);
        assert_eq!(Vec::from_iter(record(&headers(&text)).tags()), [expected.as_bytes()]);
    }
}

#[test]
fn a_cancel_goes_by_its_id_if_it_has_one_and_otherwise_by_its_one_tag() {
    let by_id = Request::Cancel { target: Some("orders"), id: b"x", due: None };
    assert_eq!(read("delay-op=cancel|delay-tag=a|delay-tag=b|delay-id=x"), Ok(by_id));
    for (header, target) in [("orders", Some("orders")), (" * ", None)] {
        let cancel = read(&format!("delay-op=cancel|delay-tag=a|delay-target={header}"));
        assert_eq!(cancel, Ok(Request::CancelTag { target, tag: b"a" }));
    }
}

#[test]
fn the_reader_finds_the_options_that_the_builder_was_given() {
    fn built<Kind>(builder: RequestBuilder<Kind>) -> Result<Request<'static>, Refusal> {
        let owned = builder.headers().into_iter().map(|(name, value)| (name.into(), Some(value)));
        read_at(&Rules::default(), &written(&owned.collect()), SOURCE)
    }
    let utc = "UTC".parse().unwrap();
    let once = RequestBuilder::schedule("t", When::AfterMonths(1)).zone(&utc).id("a").tag("x");
    let once = scheduled(built(once.max_wait(seconds(2)).remember(seconds(3))));
    assert_eq!((once.due, once.is_tagged), (instant("2026-03-01T00:00:00.123Z"), true));
    assert_eq!((once.max_wait, once.remember), (Some(seconds(2)), Some(seconds(3))));
    let monthly = RequestBuilder::every_months("t", "a", 1, &utc).end(UnixMillis(MARCH));
    let monthly = scheduled(built(monthly.if_pending(IfPending::KeepDue)));
    assert_eq!(monthly.if_pending, IfPending::KeepDue);
    assert_eq!(monthly.series.unwrap().end, Some(UnixMillis(MARCH)));
    for (builder, paused) in
        [(RequestBuilder::pause("t", "a"), true), (RequestBuilder::resume("t", "a"), false)]
    {
        assert_eq!(built(builder), Ok(Request::Pause { target: "t", id: b"a", paused }));
    }
    assert_eq!(
        built(RequestBuilder::cancel_tag("*", "x")),
        Ok(Request::CancelTag { target: None, tag: b"x" })
    );
}

#[test]
fn an_option_that_cannot_be_honoured_is_refused_with_its_cause() {
    let tags = |count| format!("delay-for=1s{}", "|delay-tag=a".repeat(count));
    let long = |bytes| format!("delay-for=1s|delay-tag={}", "a".repeat(bytes));
    assert!(read(&tags(8)).is_ok() && read(&long(512)).is_ok());
    for (text, cause) in [
        (&tags(9)[..], "may have 8 tags"),
        (&long(513), "over 512 bytes"),
        ("delay-op=cancel|delay-tag=a|delay-tag=b", "one cancel for each tag"),
        ("delay-op=cancel|delay-id=a|delay-target=*", "not a topic name"),
        ("delay-until=46451.375", "a spreadsheet's number for a date"),
        ("delay-op=cancel|delay-id=|delay-tag=a|delay-for=1h", "a copy of one schedule"),
        ("delay-op=cancel|delay-id=|delay-tag=a|x-delay=5000", "a copy of one schedule"),
        ("delay-op=cancel|delay-id=|delay-tag=a|delay-level=3", "a copy of one schedule"),
        ("delay-op=pause|delay-tag=a", "no delay-id"),
        ("delay-op=reschedule|delay-id=a|delay-for=1s|delay-tag=a", "cannot be changed"),
        ("delay-for=1s|delay-if-pending=keep", "add delay-id"),
        ("delay-for=1s|delay-remember=1h", "add delay-id"),
        ("delay-for=1s|delay-id=a|delay-if-pending=skip", "replace, keep, keep-due"),
        ("delay-for=1s|delay-id=a|delay-if-pending=keep|delay-max-wait=1s", "does nothing"),
        ("delay-every=1s|delay-id=a|delay-max-wait=1s", "does nothing"),
        ("delay-for=1s|delay-id=a|delay-remember=9999d", "past this intake's limit"),
    ] {
        assert_invalid(text, cause);
    }
}
