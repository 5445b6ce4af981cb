//! What the console says while an instance or a broker is away.

use kdelay_testkit::{Cluster, Scenario, Service, eventually, wait_until_shared};
use serde_json::json;

use crate::browser::{Browser, PATIENCE};
use crate::cli_support::{Api, BINARY, Dev};
use crate::schedule;

/// Two instances with a partition each. Message `mN` lies in partition N.
fn pair(scene: &Scenario, flags: &[&str]) -> [Service; 2] {
    let service = scene.service().args(flags.iter().copied());
    let instances = [service.start(), service.start()];
    wait_until_shared(&instances, 2);
    let request = |n: i32| {
        scene.request(&scene.target, "2h").partition(n).header("delay-id", format!("m{n}"))
    };
    scene.producer.send_all([0, 1].map(request));
    Api::at(instances[0].url()).wait_for_pending(2);
    instances
}

#[test]
fn a_killed_instance_is_named_and_its_messages_are_never_said_to_be_absent() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 2);
    let mut instances = pair(&scene, &["--session-timeout", "5m"]);
    let (api, browser) = (Api::at(instances[0].url()), Browser::open(&instances[0].url()));
    browser.sees("#findings", "All is on time");
    instances[1].kill();
    let lost = api.get("/stats")["missing_partitions"][0].clone();
    let left_out = format!("This leaves out partition {lost}");
    for is_loaded_now in [false, true] {
        if is_loaded_now {
            browser.reload();
        }
        browser.sees("#findings", &format!("No answer: partition {lost}"));
        browser.sees("#findings", "did not answer");
        browser.sees("#tiles", "Pending ≥ 1");
        browser.sees("#chart[data-state=partial]", "At least 1 message");
        browser.sees("#upcoming", &left_out);
        assert!(!browser.text("#findings").contains("on time"));
    }
    browser.inspect("killed-instance");
    for (address, panel, doubt) in [
        (format!("find=m{lost}"), "#pending", "It may be pending there"),
        ("view=cluster".to_owned(), "#partitions", "not known not known"),
        ("view=targets".to_owned(), "#targets", "not known ≥ 1"),
        (
            format!("view=pending&id_prefix=m{lost}"),
            "#messages",
            "None in the partitions that answered",
        ),
    ] {
        browser.go(&address);
        browser.sees(panel, doubt);
        browser.sees(panel, &left_out);
    }
    browser.click("#messages button", "Cancel all that match");
    browser.sees("#action-text", "which could not be counted");

    instances[0].kill();
    browser.sees("#findings[data-state=failed]", "No news since");
    browser.click("#action-run", "");
    browser.sees("#action-text", "may or may not have been made");
}

#[test]
fn standbys_are_shown_and_an_instance_that_has_gone_is_remembered() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 2);
    let mut instances = pair(&scene, &["--standby"]);
    let browser = Browser::open(&format!("{}/#view=cluster", instances[0].url()));
    eventually(PATIENCE, "both copies", || {
        browser.text("#instances").matches("1 of 1 other partition").count() == 2
    });
    instances[1].kill();
    browser.sees("#instances", "partitions 0, 1");
    browser.reload();
    browser.sees("#findings", "has gone");
    browser.inspect("lost-instance");
    browser.click("#instances button", "Dismiss");
    browser.click("nav a", "Overview");
    browser.sees("#findings", "All is on time");
}

#[test]
fn a_frozen_broker_is_never_good_news_and_the_page_recovers_by_itself() {
    let kafka = Cluster::builder().start();
    let scene = Scenario::new(BINARY, &kafka, 2);
    let instances = pair(&scene, &[]);
    let open = Browser::open(&instances[0].url());
    open.sees("#findings", "All is on time");
    kafka.freeze_broker(1);
    eventually(PATIENCE, "the bad news", || {
        !open.text("#findings .bad, #findings .warn").is_empty()
    });
    assert!(!open.text("#findings").contains("on time"));
    open.inspect("frozen-broker");

    let loaded = Browser::open(&format!("{}/#view=dead", instances[0].url()));
    loaded.sees("#dead[data-state=failed]", "Trying again");
    loaded.sees("#dead-counts[data-state=failed]", "Trying again");
    eventually(PATIENCE, "the bad news", || {
        !loaded.text("#findings .bad, #findings .warn").is_empty()
    });
    loaded.inspect("loaded-in-an-outage");
    kafka.thaw_broker(1);
    loaded.sees("#dead[data-state=whole]", "No dead letter matches");
    open.sees("#upcoming[data-state=whole]", "m1");
    open.sees("#tiles[data-state=whole]", "Pending 2");
}

#[test]
fn an_answer_that_cannot_be_shown_takes_only_its_own_panel_down_and_only_for_a_while() {
    let dev = Dev::start("");
    schedule(&dev, "order-42", "orders", "1h");
    let browser = Browser::open(&dev.api.url);
    browser.sees("#upcoming", "order-42");
    let script = "window.real = fetch;
                  window.fetch = async (url, options) =>
                      url.includes('/messages') ? Response.json(arguments[0]) : real(url, options)";
    browser.run(script, json!({"messages": [null], "next": null}));
    schedule(&dev, "order-43", "orders", "1h");
    browser.sees("#upcoming", "could not show this answer");
    browser.sees("#chart", "2 messages");
    browser.run("window.fetch = real", ());
    browser.sees("#upcoming", "order-43");
    assert!(browser.errors()[0]["message"].as_str().unwrap().contains("TypeError"));
}
