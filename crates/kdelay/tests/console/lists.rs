//! The chart, and browsing and cancelling by filter.

use kdelay_testkit::{Cluster, Scenario, eventually, seconds};
use serde_json::json;

use crate::browser::{Browser, PATIENCE};
use crate::cli_support::{Api, BINARY, Dev, items};
use crate::schedule;

#[test]
fn the_chart_counts_its_whole_range_and_the_list_follows_it() {
    let dev = Dev::start("--topic sms,mail");
    for (id, target, delay) in [("a", "sms", "2h"), ("b", "mail", "1439m"), ("c", "mail", "3d")] {
        schedule(&dev, &format!("due-{id}"), target, delay);
    }
    let browser = Browser::open(&dev.api.url);
    let lists = |panel, wanted| {
        let listed = || ["due-a", "due-b", "due-c"].map(|id| browser.text(panel).contains(id));
        eventually(PATIENCE, &format!("{wanted:?}"), || listed() == wanted);
    };
    browser.sees("#chart", "2 messages in the next 24 h");
    lists("#upcoming", [true, true, false]);
    browser.click("#ranges a", "7 d");
    browser.sees("#chart", "3 messages in the next 7 d");
    browser.click("#chart option", "mail");
    browser.reload();
    browser.sees("#chart", "2 messages in the next 7 d");
    lists("#upcoming", [false, true, true]);
    browser.click("a.bucket", "");
    lists("#messages", [false, true, false]);
    browser.click("#filters button", "Filter");
    lists("#messages", [false, true, false]);

    browser.click("#messages button", "Cancel all that match");
    browser.sees("#action-run", "Cancel 1 message");
    let due = dev.api.get("/lookup?id=due-b")["messages"][0]["due"].clone();
    dev.api.post("/reschedule", json!({"id": "due-c", "target": "mail", "until": due}));
    browser.confirm("Cancel", "Nothing was cancelled: 2 messages match now");
}

#[test]
fn bars_begin_at_round_local_times_across_a_change_of_the_clocks() {
    let dev = Dev::start("");
    let browser = Browser::open(&dev.api.url);
    let script = "return import('./timeline.js').then(({edges}) => {
        const [day, hours] = arguments[0], from = Date.parse(day);
        return edges(from, from + 4 * 864e5, hours * 36e5).slice(1, -1).map((at) => {
            const date = new Date(at);
            return date.getHours() % hours + date.getMinutes();
        });
    })";
    for zone in ["Europe/Berlin", "Australia/Lord_Howe"] {
        browser.emulate("setTimezoneOverride", json!({"timezoneId": zone}));
        for day in ["2027-03-26", "2027-04-02", "2027-10-01", "2027-10-29"] {
            for hours in [3, 24] {
                let rests = browser.run(script, json!([day, hours]));
                assert_eq!(items(&rests), vec![json!(0); 96 / hours], "{zone} {day} {hours}");
            }
        }
    }
}

#[test]
fn a_million_are_paged_filtered_counted_and_cancelled() {
    let scene = Scenario::new(BINARY, Cluster::shared(), 2);
    let service = scene.service().start();
    let request = |n: u32| {
        let tag = if n.is_multiple_of(10) { "sale" } else { "other" };
        scene
            .request(&scene.target, &format!("{}s", 7200 + n))
            .header("delay-tag", tag)
            .value(format!("<{n}>"))
    };
    for first in (0..1_000_000).step_by(50_000) {
        scene.producer.send_all((first..first + 50_000).map(request));
    }
    let api = Api::at(service.url());
    eventually(seconds(180), "all to be in", || api.get("/stats")["pending"] == 1_000_000);
    let browser = Browser::open(&api.url);
    browser.sees("#tiles", "Pending 1,000,000");
    browser.click("#ranges a", "90 d");
    browser.sees("#chart", "1,000,000 messages in the next 90 d");

    browser.click("nav a", "Pending");
    browser.fill("[name=tag]", " sale ");
    browser.click("#filters button", "Filter");
    for page in 1..12 {
        browser.sees("#messages", &format!("<{}>", 500 * page - 10));
        browser.click("#messages a", "Next page");
    }
    browser.click("#messages a", "Previous page");
    browser.reload();
    browser.sees("#messages", "<5490>");

    browser.click("#messages button", "Cancel all that match");
    browser.sees("#action-run", "Cancel 100,000 messages");
    scene.producer.send(request(0).value("requested after the count"));
    browser.confirm("Cancel", "None of them will be delivered");
    browser.reload();
    browser.sees("#cancel", "Done: 100,000 messages removed");
    browser.click("#messages a", "First page");
    browser.sees("#messages", "requested after the count");
    api.wait_for_pending(900_001);
}
