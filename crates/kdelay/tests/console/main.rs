//! Uses the console in headless Chromium, as a person on call would.

mod browser;
#[path = "../cli_support/mod.rs"]
mod cli_support;

use browser::{Browser, PATIENCE};
use cli_support::{Dev, items, openapi};
use kdelay_testkit::{Record, eventually, now_millis};
use serde_json::{Value, json};

const NO_ERRORS: [Value; 0] = [];

fn schedule(dev: &Dev, id: &str, target: &str, delay: &str) {
    dev.api.post("/messages", json!({"id": id, "target": target, "for": delay, "value": id}));
}

#[test]
fn a_message_is_found_delivered_now_or_cancelled_and_then_traced() {
    let dev = Dev::start("--topic orders");
    schedule(&dev, "order-42", "orders", "2h");
    schedule(&dev, "order-43", "orders", "3h");
    dev.api.wait_for_pending(2);
    let browser = Browser::open(&dev.api.url);
    browser.sees("#findings", "All is on time");
    browser.sees("#tiles", "Pending 2");

    browser.submit("#search-text", " order-42 ");
    browser.sees("#pending", "in 1 h 59 min");
    browser.sees("#trace", "scheduled");
    browser.click("#pending button", "Deliver now");
    browser.click("#confirm-yes", "");
    assert_eq!(dev.collect("orders").wait_for(1, PATIENCE)[0].value_text(), "order-42");
    browser.sees("#pending", "No message with this id is pending");
    browser.sees("#trace", "orders, partition 0, offset 0");
    browser.submit("#group-name", "billing");
    browser.sees("#trace", "the group has not read it");
    browser.click("#drawer-close", "");
    browser.sees("#tiles", "median ≤");

    browser.click("#upcoming a", "order-43");
    browser.click("#pending button", "Cancel");
    browser.click("#confirm-no", "");
    assert_eq!(browser.text("#outcome"), "");
    browser.click("#pending button", "Cancel");
    browser.click("#confirm-yes", "");
    browser.sees("#outcome", "Cancelled.");
    browser.sees("#trace", "cancelled");
    dev.api.wait_for_pending(0);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_series_shows_its_tags_and_next_times_and_is_paused_alone() {
    let dev = Dev::start("--topic bills");
    let series = json!({"id": "sub-7", "target": "bills", "every": "1mo", "zone": "UTC", "times": 3,
                        "start": "2030-01-15 12:00", "tags": ["<b>user-7"], "if_pending": "keep"});
    dev.api.post("/messages", series.clone());
    dev.api.post("/messages", series);
    let browser = Browser::open(&dev.api.url);
    browser.sees("#upcoming", "<b>user-7");
    browser.click("#upcoming a", "sub-7");
    for fact in ["Tags <b>user-7", "2030-03-1", "3 runs", "delay-every: 1mo"] {
        browser.sees("#pending", fact);
    }
    browser.sees("#trace", "its id was pending");
    browser.click("#pending button", "Pause");
    browser.click("#confirm-yes", "");
    browser.sees("#pending", "State paused");
    browser.sees("#trace", "held until it is resumed");
    browser.click("#pending button", "Resume");
    browser.click("#confirm-yes", "");
    browser.sees("#trace", "resumed 20");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn the_timeline_counts_what_falls_due_and_a_bar_lists_its_messages() {
    let dev = Dev::start("--topic sms,mail");
    for (id, target, delay) in [("a", "sms", "2h"), ("b", "mail", "9h"), ("c", "mail", "3d")] {
        schedule(&dev, &format!("due-{id}"), target, delay);
    }
    dev.api.wait_for_pending(3);
    let browser = Browser::open(&dev.api.url);
    browser.sees("#chart", "2 messages in the next 24 h");
    browser.click(".bucket:enabled", "");
    browser.sees("#upcoming", "for 30 min");
    let listed = || ["due-a", "due-b", "due-c"].map(|id| browser.text("#upcoming").contains(id));
    assert_eq!(listed(), [true, false, false]);

    browser.click("#ranges button", "7 d");
    browser.sees("#chart", "3 messages in the next 7 d");
    browser.click("#timeline-target option", "mail");
    browser.sees("#chart", "2 messages in the next 7 d");
    assert_eq!(listed(), [false, true, true]);

    let background = |scheme| {
        browser.prefer(scheme);
        browser.run("return getComputedStyle(document.body).backgroundColor", ())
    };
    assert_ne!(background("light"), background("dark"));
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_paused_target_holds_its_messages_until_it_is_resumed() {
    let dev = Dev::start("--topic orders");
    schedule(&dev, "later", "orders", "1h");
    let browser = Browser::open(&dev.api.url);
    browser.click("#targets button", "Pause");
    browser.click("#confirm-yes", "");
    browser.sees("#findings", "orders is paused");
    schedule(&dev, "held", "orders", "1ms");
    browser.sees("#findings", "Its oldest due message has waited");
    browser.click("#ranges button", "1 h");
    browser.sees(".bar.overdue", "1");
    assert_eq!(dev.api.get("/stats")["counters"]["delivered"], 0);

    browser.click("#targets button", "Resume");
    browser.click("#confirm-yes", "");
    assert_eq!(dev.collect("orders").wait_for(1, PATIENCE)[0].value_text(), "held");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_dead_letter_is_resent_once_and_a_refusal_says_why() {
    let dev = Dev::start("--topic orders");
    let request = || Record::to("delay").header("delay-target", "orders");
    dev.producer().send(request().header("delay-for", "15"));
    let long_ago = (now_millis() - 60_000).to_string();
    let late = request().header("delay-until", &long_ago).header("delay-max-late", "1s");
    dev.producer().send(late.value("second chance"));
    let browser = Browser::open(&dev.api.url);
    browser.sees("#dead", "too-late");

    browser.click("#dead-reason option", "invalid-request");
    eventually(PATIENCE, "the filter", || !browser.text("#dead").contains("too-late"));
    browser.click("#dead button", "Resend");
    browser.sees("#toast", "Not resent: ");

    browser.click("#dead-reason option", "too-late");
    browser.sees("#dead", "too-late");
    browser.click("#dead button", "Resend");
    browser.click("#confirm-yes", "");
    browser.sees("#dead button:disabled", "Resent");
    assert_eq!(dev.collect("orders").wait_for(1, PATIENCE)[0].value_text(), "second chance");
    assert_eq!(browser.errors(), NO_ERRORS);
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
    dev.api.wait_for_pending(1);
    let browser = Browser::open(&dev.api.url);
    let is_inert = || {
        let script = "const page = document.documentElement;
                      return !document.querySelector('img, body script')
                          && [page, document.getElementById('drawer')]
                              .every((it) => it.scrollWidth <= it.clientWidth)";
        browser.run(script, ()) == true
    };

    browser.sees("#upcoming .preview", &shown);
    browser.sees("#dead .name", &shown);
    browser.click("#dead button", "Inspect");
    browser.sees("#drawer-body", &format!("Headers delay-target: {MARKUP}"));
    browser.sees("#drawer-body", "Value base64 /wA=");
    assert!(is_inert());
    browser.click("#drawer-close", "");

    browser.click("#upcoming a", MARKUP);
    browser.sees("#drawer-title", &shown);
    browser.sees("#pending", &format!("Key {shown}"));
    browser.sees("#pending pre", &shown);
    browser.click("#pending button", "Cancel");
    browser.sees("#confirm-title", &shown);
    assert!(is_inert());
    browser.click("#confirm-yes", "");
    browser.sees("#outcome", "Cancelled.");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn the_token_is_asked_for_and_each_intake_is_shown_apart() {
    let scratch = kdelay_testkit::scratch_dir();
    let config = scratch.path().join("kdelay.toml");
    std::fs::write(&config, "token = 'open-sesame'\n[intakes.first]\n[intakes.second]").unwrap();
    let mut dev = Dev::start_with("", |command| _ = command.arg("--config").arg(&config));
    dev.api.token = Some("open-sesame".into());
    dev.api.post("/messages?intake=second", json!({"id": "mine", "target": "sms", "for": "1h"}));
    let browser = Browser::open(&format!("{}/#intake=second&find=mine", dev.api.url));

    browser.submit("#token-text", "guess");
    browser.sees("#token", "refused that token");
    assert_eq!(browser.text("#live"), "");
    browser.submit("#token-text", "open-sesame ");
    browser.sees("#pending", "Target sms");
    browser.click("#drawer-close", "");

    browser.click("#intake option", "first");
    browser.sees("#upcoming", "Nothing is pending");
    browser.click("#forget-token", "");
    browser.sees("#token", "needs its token");
}

/// The embedded broker has one instance, so the page is handed what a cluster would answer.
#[test]
fn what_did_not_answer_is_named_and_never_taken_for_good_news() {
    let mut dev = Dev::start("");
    let mut stats = dev.api.get("/stats");
    let silent = json!({"instance": "far", "url": "http://far:9470", "state": "unreachable",
                        "detail": "connection refused", "partitions": [1]});
    let unknown = json!({"partition": 1, "instance": "far", "state": "unknown", "detail": null,
                         "pending": 0, "pending_bytes": 0, "lag": 0});
    stats["instances"] = [items(&stats["instances"]), &[silent]].concat().into();
    stats["partitions"] = [items(&stats["partitions"]), &[unknown]].concat().into();
    (stats["complete"], stats["missing_partitions"]) = (json!(false), json!([1]));
    let target = |name, rate_limit| {
        json!({"target": name, "pending": 9, "overdue_ms": 90_000, "paused": false,
               "rate_limit": rate_limit, "fault": null})
    };
    stats["targets"] = json!([target("limited", json!(5)), target("stuck", Value::Null)]);
    let lookup = json!({"messages": [], "complete": false, "missing_partitions": [1]});
    openapi::check("GET", "/stats", None, 200, &stats);
    openapi::check("GET", "/lookup", None, 200, &lookup);

    let browser = Browser::open(&dev.api.url);
    let script = "const real = fetch;
                  window.answers = arguments[0];
                  window.fetch = async (url, options) => {
                      const answer = window.answers[url.split(/[/?]/)[2]];
                      return answer ? Response.json(answer) : real(url, options);
                  }";
    browser.run(script, json!({"stats": stats, "lookup": lookup}));
    browser.sees("#findings", "Instance far did not answer connection refused");
    browser.sees("#findings .bad:nth-child(3)", "stuck is late");
    browser.sees("#findings .held", "limited is rate-limited");
    assert!(!browser.text("#findings").contains("on time"));
    browser.sees("#instances .chip.bad", "no answer");
    browser.sees("#tiles", "Pending ≥ 0");
    browser.submit("#search-text", "order-42");
    browser.sees("#pending", "partition 1");
    assert_eq!(browser.text("#pending"), "No answer from partition 1, where it may be pending.");
    assert_eq!(browser.errors(), NO_ERRORS);

    dev.process.kill();
    browser.run("window.answers = {}", ());
    browser.sees("#offline", "No news since");
    browser.sees("#live.stale", "Pending");
}
