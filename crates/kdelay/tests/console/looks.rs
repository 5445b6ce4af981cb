//! Phones, keyboards and screen readers.

use kdelay_testkit::{Record, eventually};
use serde_json::json;

use crate::browser::{Browser, ENTER, PATIENCE, TAB};
use crate::cli_support::Dev;
use crate::schedule;

const LONG: &str = "com.example.payments.europe.west.production.invoices.overdue.reminders.second";

fn shop() -> Dev {
    let dev = Dev::start("--partitions 4");
    let request = |n: u32| {
        let (target, name) =
            [("orders.timeouts", "order"), ("emails", "reminder"), (LONG, "invoice")]
                [n as usize % 3];
        let record = Record::to("delay")
            .header("delay-target", target)
            .header("delay-id", format!("{name}-{n}"));
        let delay = format!("{}s", 600 + n + n * n / 40);
        record
            .header("delay-for", delay)
            .header("delay-tag", format!("user-{}", n % 97))
            .value(json!({name: n}).to_string())
    };
    dev.producer().send_all((0..2_000).map(request));
    dev.producer()
        .send(Record::to("delay").header("delay-target", "emails").header("delay-for", "soon"));
    dev.api.post(
        "/messages",
        json!({"id": "nightly", "target": "jobs", "cron": "0 2 * * *", "zone": "UTC"}),
    );
    dev.api.wait_for_pending(2_001);
    dev
}

#[test]
fn every_view_fits_a_desk_and_a_phone_and_passes_axe() {
    let dev = shop();
    let browser = Browser::open(&dev.api.url);
    for (device, width, height, scheme) in
        [("desk", 1360, 940, "light"), ("phone", 390, 1500, "dark")]
    {
        let metrics =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        browser.emulate("setDeviceMetricsOverride", metrics);
        browser.emulate(
            "setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        for (address, sign) in [
            ("view=pending&id_prefix=invoice&requested_from=1", LONG),
            ("view=series", "0 2 * * *"),
            ("view=schedule", "Say when"),
            ("view=dead", "invalid-request"),
            ("view=cluster", "running"),
            ("find=invoice-2", "scheduled"),
            ("view=overview", "order-0"),
            ("view=targets", LONG),
        ] {
            browser.go(address);
            browser.sees("main", sign);
            eventually(PATIENCE, "every panel", || browser.text("[data-state=loading]").is_empty());
            browser.inspect(&format!("{device}-{}", address.split(['=', '&']).nth(1).unwrap()));
        }
        browser.click("#targets button", "Limit");
        browser.fill("dialog input", "5");
        browser.sees("#action-run", "Limit to 5");
        browser.inspect(&format!("{device}-dialog"));
        browser.click("#action-close", "");
    }
    browser.go("");
    browser.sees("#chart", "in the next 24 h");
    assert!(
        browser.run("return document.querySelector('.bucket').offsetWidth", ()).as_u64()
            >= Some(20)
    );
}

#[test]
fn the_keyboard_reaches_a_pause_soon_and_the_focus_stays_with_its_target() {
    let dev = shop();
    let browser = Browser::open(&dev.api.url);
    let tab_to = |name: &str, most| {
        let is_reached = (0..most).any(|_| {
            browser.press(TAB);
            browser.focus().contains(name)
        });
        assert!(is_reached, "{name} is over {most} stops away");
    };
    browser.sees("#chart", "in the next 24 h");
    tab_to("Targets", 8);
    browser.press(ENTER);
    browser.sees("#targets", "emails");
    tab_to("Pause emails", 8);
    schedule(&dev, "first", "a-new-target", "1h");
    browser.sees("#targets", "a-new-target");
    assert_eq!(browser.focus(), "Pause emails");
    browser.press(ENTER);
    browser.sees("#action-run", "Pause");
    tab_to("Pause", 2);
    browser.press(ENTER);
    browser.sees("#action-text", "Paused.");
    browser.press(ENTER);
    eventually(PATIENCE, "the focus to return", || browser.focus() == "Resume emails");

    browser.click("nav a", "Overview");
    browser.sees("#chart", "in the next 24 h");
    tab_to("messages due", 10);
    let first = browser.focus();
    browser.press("\u{e014}");
    assert!(browser.focus().contains("messages due") && browser.focus() != first);
    tab_to("All pending", 2);
}
