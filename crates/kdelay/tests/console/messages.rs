//! Finding, scheduling and changing one message.

use kdelay_testkit::Record;
use serde_json::json;

use crate::browser::{Browser, PATIENCE};
use crate::cli_support::Dev;
use crate::schedule;

#[test]
fn a_message_is_found_delivered_now_or_cancelled_and_then_traced() {
    let dev = Dev::start("--topic orders");
    schedule(&dev, "order-42", "orders", "2h");
    schedule(&dev, "order-43", "orders", "3h");
    let browser = Browser::open(&dev.api.url);
    browser.sees("#findings", "All is on time");
    browser.sees("#tiles", "Pending 2");

    browser.submit("#search input", " order-42 ");
    browser.sees("#pending", "UTC, in 1 h 59 min");
    browser.sees("#pending", "delay-for: 2h");
    browser.sees("#trace", "scheduled");
    browser.click("#pending button", "Deliver now");
    browser.confirm("Deliver 1 message", "Made due now.");
    assert_eq!(dev.collect("orders").wait_for(1, PATIENCE)[0].value_text(), "order-42");
    browser.sees("#pending", "No message with this id is pending");
    browser.sees("#trace", "orders, partition 0, offset 0");
    browser.submit("[name=group]", "billing");
    browser.reload();
    browser.sees("#trace", "the group has not read it");

    browser.click("nav a", "Overview");
    browser.click("#upcoming a", "order-43");
    browser.click("#pending button", "Cancel");
    browser.click("#action-close", "Back");
    browser.click("#pending button", "Cancel");
    browser.confirm("Cancel 1 message", "Cancelled.");
    browser.sees("#trace", "cancelled");
    dev.api.wait_for_pending(0);
}

#[test]
fn a_message_is_scheduled_once_by_a_double_click_and_moved_with_its_time_previewed() {
    let dev = Dev::start("--topic orders");
    let browser = Browser::open(&format!("{}/#view=schedule", dev.api.url));
    browser.fill("[name=target]", "orders");
    browser.fill("[name=when]", "soon");
    browser.sees("#preview[data-state=failed]", "Refused");
    browser.fill("[name=id]", "for-a-series");
    for (timing, when, due) in [
        ("As a retry", "5s,10s", " s"),
        ("On a cron", "0 9 1 1 *", "-01-01 09:00"),
        ("At intervals", "1mo", "UTC"),
        ("After a delay", "P1Y", "in 36"),
        ("After a delay", "PT5M", "in 4 min"),
    ] {
        browser.click("[name=timing] option", timing);
        browser.fill("[name=when]", when);
        browser.sees("#preview[data-state=whole]", due);
    }
    browser.fill("[name=id]", "");
    browser.fill("[name=when]", "90m");
    browser.sees("#preview", "in 1 h ");
    browser.click("#schedule button", "Schedule");
    browser.sees("#action-run", "Schedule 1 message");
    browser.run("const it = document.querySelector('#action-run'); it.click(); it.click()", ());
    browser.click("#action-text a", "Show the message");
    browser.sees("#pending", "Source delay/");

    browser.click("nav a", "Schedule");
    browser.click("[name=timing] option", "At a time");
    for (name, text) in
        [("target", "orders"), ("id", "a"), ("zone", "Europe/Berlin"), ("value", "hi")]
    {
        browser.fill(&format!("[name={name}]"), text);
    }
    browser.submit("[name=when]", "2030-01-15 09:00");
    browser.sees("#action-text", "Due 2030-01-15 08:00:00.000 UTC");
    browser.click("#action-run", "");
    browser.click("#action-text a", "Show the message");
    browser.click("#pending button", "Move");
    browser.fill("dialog [name=for]", "1mo");
    browser.sees("#action-run", "Move 1 message");
    browser.fill("dialog [name=for]", "");
    browser.fill("dialog [name=until]", "2031-02-03 04:05");
    browser.sees("#action-text", "will be due at 2031-02-03 04:05:00.000 UTC");
    browser.confirm("Move 1 message", "Moved to 2031-02-03");
    browser.sees("#pending", "Due 2031-02-03 04:05");
    assert_eq!(dev.api.get("/stats")["counters"]["scheduled"], 2);
}

#[test]
fn a_message_that_replaced_the_one_on_show_is_left_alone() {
    let dev = Dev::start("--topic orders");
    schedule(&dev, "a", "orders", "1h");
    let browser = Browser::open(&format!("{}/#find=a", dev.api.url));
    for (verb, hours) in [("Cancel", 2), ("Deliver", 3), ("Pause", 4)] {
        browser.click("#pending button", verb);
        browser.sees("#action-run", verb);
        schedule(&dev, "a", "orders", &format!("{hours}h"));
        browser.sees("#pending", &format!("delay-for: {hours}h"));
        browser.confirm(verb, "Nothing was changed");
    }
    browser.sees("#pending", "State pending");
    assert_eq!(dev.api.get("/stats")["pending"], 1);
}

#[test]
fn a_series_shows_its_next_times_and_is_paused_hastened_and_stopped() {
    let dev = Dev::start("--topic bills");
    let series = json!({"id": "sub-7", "target": "bills", "every": "1mo", "zone": "UTC", "times": 3,
                        "start": "2030-01-15 12:00", "tags": ["<b>user-7"], "if_pending": "keep"});
    dev.api.post("/messages", series.clone());
    dev.api.post("/messages", series);
    schedule(&dev, "single", "bills", "1h");
    let browser = Browser::open(&format!("{}/#view=series", dev.api.url));
    browser.sees("#messages", "2030-02-15 12:00:00 2030-03-15 12:00:00 3");
    assert!(!browser.text("#messages").contains("single"));
    browser.click("#messages button", "Pause");
    browser.confirm("Pause 1 series", "Paused.");
    browser.click("#messages a", "sub-7");
    for fact in ["State paused", "Tags <b>user-7", "3 runs", "delay-every: 1mo"] {
        browser.sees("#pending", fact);
    }
    browser.sees("#trace", "its id was pending");
    browser.click("#pending button", "Resume");
    browser.confirm("Resume 1 series", "Resumed.");
    browser.click("#pending button", "Deliver now");
    browser.sees("#action-text", "uses up the next run");
    browser.confirm("Deliver", "Made due now.");
    browser.sees("#pending", "2 runs");
    browser.click("#pending button", "Stop");
    browser.confirm("Stop 1 series", "Stopped.");
    dev.api.wait_for_pending(1);
}

#[test]
fn every_listed_message_opens_and_can_be_cancelled_whatever_its_id() {
    let dev = Dev::start("--topic orders");
    let request = || Record::to("delay").header("delay-target", "orders").header("delay-for", "1h");
    let browser = Browser::open(&dev.api.url);
    let family = "\u{1f468}\u{200d}\u{1f469}\u{200d}\u{1f467}  x";
    for id in [None, Some(&b"\xff\xfe"[..]), Some(br#"""dq"""#), Some(family.as_bytes())] {
        dev.producer().send(id.map_or_else(request, |id| request().header("delay-id", id)));
        browser.click("nav a", "Pending");
        browser.click("#messages td a", "");
        browser.sees("#pending", "State pending");
        if id == Some(family.as_bytes()) {
            assert_eq!(
                browser.run("return document.querySelector('#pending h2').innerText", ()),
                family
            );
        }
        if id == Some(br#"""dq"""#) {
            browser.click("#pending button", "Pause");
            browser.confirm("Pause", "Paused.");
        }
        browser.click("#pending button", "Cancel");
        browser.confirm("Cancel 1 message", "Cancelled.");
        dev.api.wait_for_pending(0);
    }
}

#[test]
fn ids_keys_and_payloads_stay_text() {
    const MARKUP: &str = r#"'"><img src=x onerror=alert(1)><script>alert(2)</script>&amp;#?+%00"#;
    let hostile = format!("{MARKUP}\u{202e}\u{1b}[2J{}", "w".repeat(300));
    let shown = format!("{MARKUP}\\u{{202e}}\\u{{1b}}[2Jwww");
    let dev = Dev::start("");
    let request = |target: &str| {
        let record = Record::to("delay").header("delay-target", target).header("delay-for", "1h");
        record.header("delay-id", &hostile).header(MARKUP, &hostile).key(&hostile)
    };
    dev.producer().send(request("orders").value(&hostile));
    dev.producer().send(request(MARKUP).value([0xff, 0x00]));
    let browser = Browser::open(&format!("{}/#view=dead", dev.api.url));
    let is_inert = || browser.run("return !document.querySelector('img, body script')", ()) == true;

    browser.click("#dead summary", "");
    browser.sees("#dead", &format!("Headers delay-target: {MARKUP}"));
    browser.sees("#dead", "Value base64 /wA=");
    browser.inspect("hostile-letter");
    assert!(is_inert());

    browser.click("nav a", "Overview");
    browser.click("#upcoming td a", MARKUP);
    browser.sees("#pending h2", &shown);
    browser.sees("#pending", &format!("Key {shown}"));
    browser.sees("#pending pre", &shown);
    browser.click("#pending button", "Cancel");
    browser.sees("#action-text", &shown);
    browser.inspect("hostile-message");
    assert!(is_inert());
    browser.confirm("Cancel", "Cancelled.");
}
