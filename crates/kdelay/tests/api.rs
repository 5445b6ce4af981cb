//! The API of one instance: its document, its limits, and who may use it.

mod cli_support;

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::process::Command;

use cli_support::openapi::{DOCUMENT, operations, validate};
use cli_support::{Api, Dev, Run, column, items, kdelay};
use kdelay_testkit::{Metrics, Port, Process, Record, eventually, scratch_dir, seconds};
use serde_json::{Value, json};

const TOKEN: &str = "a-token-for-tests";
const JSON: (&str, &str) = ("content-type", "application/json");

fn status(api: &Api, method: &str, path: &str, headers: &[(&str, &str)]) -> u16 {
    api.raw(method, path, headers, "").unwrap().status().as_u16()
}

#[test]
fn every_operation_answers_as_the_document_says() {
    let dev = Dev::start("--topic t");
    let mut tried = BTreeSet::new();
    let mut call = |path: &str, body: Option<Value>| {
        let method = if body.is_some() { "POST" } else { "GET" };
        tried.insert((method.to_owned(), path.split('?').next().unwrap().to_owned()));
        body.map_or_else(|| dev.api.get(path), |body| dev.api.post(path, body))
    };
    dev.producer().send(Record::to("delay").key(b"\xff").null_header("bare"));
    let series =
        json!({"target": "t", "id": 7, "every": "1d", "for": "90m", "value_base64": "/w=="});
    call("/messages", Some(series));
    let message = json!({"target": "t", "id": "a/b c", "for": "30m", "headers": {"h": "1"}});
    let noon = json!({"target": "t", "until": "2030-01-15 12:00", "zone": "Europe/Berlin"});
    assert_eq!(call("/preview", Some(noon))["due"], 1_894_705_200_000_u64);
    let due = call("/messages", Some(message))["due"].clone();
    dev.api.wait_for_pending(2);

    assert_eq!(call("/openapi.json", None), *DOCUMENT);
    assert_eq!(call("/service", None)["embedded"], true);
    assert_eq!(call("/stats", None)["counters"]["scheduled"], 2);
    assert_eq!(call("/timeline?buckets=3&target=t", None)["buckets"], json!([1, 1, 0]));
    assert_eq!(column(items(&call("/messages", None)["messages"]), "id"), ["a/b c", "7"]);
    let found = call("/lookup?id=a%2Fb+c", None)["messages"][0]["due"].as_u64().unwrap();
    assert!(found.abs_diff(due.as_u64().unwrap()) < 60_000);
    assert_eq!(
        column(items(&call("/lookup?id=+%227%22&target=t+", None)["messages"]), "id"),
        ["7"]
    );
    assert_eq!(items(&call("/messages?target=+t", None)["messages"]).len(), 2);
    assert_eq!(call("/lookup?id=7", None)["messages"][0]["value_base64"], "/w==");

    let options = json!({"target": "u", "id": "o", "every": "1mo", "zone": "UTC", "tags": ["x", 1],
                         "start": "2030-01-31", "end": "2030-03-31", "times": 9, "partition": 0,
                         "if_pending": "keep", "remember": "1s", "max_late": "2s", "key": "k"});
    let series = call("/messages", Some(options))["source"].clone();
    call(
        "/messages",
        Some(json!({"target": "u", "id": "w", "for": "9h", "max_wait": "8h", "tag": "x"})),
    );
    dev.api.wait_for_pending(4);
    assert_eq!(call("/pause", Some(json!({"target": "u", "id": "o"})))["outcome"], "paused");
    let whole = call("/lookup?id=o", None)["messages"][0].clone();
    let times = [1_896_048_000_000_u64, 1_898_467_200_000, 1_901_145_600_000];
    assert_eq!((&whole["next_times"], &whole["runs_left"]), (&json!(times), &json!(3)));
    assert_eq!((&whole["tags"], &whole["paused"]), (&json!(["x", "1"]), &json!(true)));
    let options = json!({"partition": 0, "max_late_ms": 2000, "if_pending": "keep", "times": 9,
                         "remember_ms": 1000, "end": times[2], "misfire": "once"});
    assert_eq!(whole["options"], options);
    assert_eq!(call("/resume", Some(json!({"target": "u", "id": "o"})))["outcome"], "resumed");
    let filters =
        "tag=x&tag=1&id_prefix=o&key=k&header=delay-times%3D9&series=true&requested_from=1";
    assert_eq!(
        column(items(&call(&format!("/messages?{filters}"), None)["messages"]), "id"),
        ["o"]
    );
    assert_eq!(call("/count?tag=x", None)["matched"], 2);
    assert_eq!(call("/cancel", Some(json!({"source": series})))["outcome"], "cancelled");
    let cancel = call("/cancel-matching", Some(json!({"tags": ["x"], "target": "u"})));
    assert_eq!(cancel["in_force"], true);
    dev.api.wait_for_pending(2);
    assert_eq!(
        call(&format!("/cancel-progress?offset={}", cancel["offset"]), None)["cancelled"],
        1
    );
    call("/trace?id=o", None);

    let name = json!({"target": "t", "id": "a/b c"});
    let later = json!({"target": "t", "id": 7, "for": "2h"});
    assert_eq!(call("/reschedule", Some(later))["outcome"], "rescheduled");
    assert_eq!(call("/deliver-now", Some(name))["outcome"], "rescheduled");
    assert_eq!(call("/cancel", Some(json!({"target": "t", "id": 7})))["outcome"], "cancelled");
    dev.api.wait_for_pending(0);
    let trace = call("/trace?id=a%2Fb+c&group=g", None);
    assert_eq!(column(items(&trace["events"]), "read"), ["null", "null", "false"]);

    assert_eq!(call("/advance", Some(json!({"for": "1h"})))["done"], true);
    assert_eq!(call("/service", None)["clock_ahead_ms"], 3_600_000);
    assert_eq!(call("/pause", Some(json!({"target": "t"})))["paused"], true);
    assert_eq!(call("/resume", Some(json!({"target": "t"})))["paused"], false);
    assert_eq!(call("/dead-letters", None)["dead_letters"][0]["key_base64"], "/w==");
    let resend = json!({"dead_letters": [{"partition": 0, "offset": 0}], "dry_run": true});
    assert_eq!(call("/dead-letters/resend", Some(resend))["results"][0]["outcome"], "refused");
    assert_eq!(call("/dead-letters/counts?all_states=true", None)["open"], 1);
    let discard = json!({"dead_letters": [{"partition": 0, "offset": 0}]});
    assert_eq!(call("/dead-letters/discard", Some(discard))["results"][0]["state"], "discarded");
    assert_eq!(call("/limit", Some(json!({"target": "t", "rate": 0.5})))["rate"], 0.5);
    assert_eq!(call("/redirect", Some(json!({"target": "u", "to": "t"})))["to"], "t");
    assert_eq!(call("/stats", None)["targets"][1]["redirect"], "t");
    assert_eq!(tried, operations());

    let metrics = Metrics::parse(dev.api.raw("GET", "/metrics", &[], "").unwrap().body());
    assert_eq!(metrics.get("kdelay_lateness_seconds_bucket", &[("le", "+Inf")]), Some(1.0));
    let lateness = dev.api.get("/stats")["lateness"]["counts"].clone();
    assert_eq!(items(&lateness).iter().filter_map(Value::as_u64).sum::<u64>(), 1);
}

#[test]
fn the_check_against_the_document_can_fail() {
    let schema = &DOCUMENT["components"]["schemas"]["Paused"];
    assert_eq!(validate(schema, &json!({"target": "t", "paused": true})), Ok(()));
    for wrong in [
        json!({"target": "t"}),
        json!({"target": "t", "paused": 1}),
        json!({"target": "t", "paused": true, "more": 1}),
    ] {
        assert!(validate(schema, &wrong).is_err(), "{wrong}");
    }
}

#[test]
fn bad_input_gets_a_sentence_and_changes_nothing() {
    let dev = Dev::start("");
    let refused = |path: &str, body: Option<Value>, status: u16, cause: &str| {
        let method = if body.is_some() { "POST" } else { "GET" };
        let (found, answer) = dev.api.call(method, path, body.as_ref());
        assert_eq!(found, status, "{path}: {answer}");
        assert!(answer["error"].as_str().unwrap().contains(cause), "{path}: {answer}");
    };
    refused("/messages?limit=10001", None, 400, "1 to 10000");
    refused("/messages?limit=0", None, 400, "1 to 10000");
    refused("/messages?limit=10000&preview_bytes=2000", None, 400, "preview_bytes");
    refused("/messages?after=nonsense", None, 400, "after");
    refused("/messages?traget=t", None, 400, "traget");
    refused("/messages?intake=other", None, 404, "delay");
    refused("/timeline?buckets=1001", None, 400, "1 to 1000");
    refused("/timeline?bucket_ms=0", None, 400, "bucket_ms");
    refused("/lookup", None, 400, "id");
    refused("/trace", None, 400, "`id` or `source`");
    refused("/dead-letters?after=x", None, 400, "after");
    refused("/dead-letters?reason=x", None, 400, "too-late");
    refused("/messages", Some(json!({"target": "t", "for": 5})), 400, "unit");
    refused("/messages", Some(json!({"target": "__t", "for": "1s"})), 400, "internal");
    refused("/messages", Some(json!({"target": "t", "dealy": "1s"})), 400, "dealy");
    refused("/cancel", Some(json!({"id": "a"})), 400, "target");
    refused("/reschedule", Some(json!({"id": "a", "target": "t"})), 400, "new time");
    refused("/pause", Some(json!({"target": "a b"})), 400, "topic name");
    refused("/pause", Some(json!({"target": "t", "id": null})), 400, "id");
    refused("/pause", Some(json!({"target": "t", "id": ""})), 400, "delay-id");
    refused("/cancel", Some(json!({"target": "t"})), 400, "`id` or `source`");
    refused("/cancel", Some(json!({"id": "a", "source": "delay/0/0@1"})), 400, "`id` or `source`");
    refused("/messages?tag=", None, 400, "tag is empty");
    refused("/messages?key=a&key=b", None, 400, "twice");
    refused("/count?header=a", None, 400, "NAME=VALUE");
    refused("/count?after=x", None, 400, "after");
    refused("/cancel-matching", Some(json!({})), 400, "no filter");
    refused("/cancel-matching", Some(json!({"target": "*"})), 400, "no filter");
    refused("/cancel-matching", Some(json!({"key": "k".repeat(20_000)})), 400, "shorten");
    for field in ["target", "tags", "id_prefix", "key", "headers", "series", "until", "source"] {
        for empty in [json!(null), json!(""), json!([]), json!([null]), json!({}), json!(false)] {
            refused("/cancel-matching", Some(json!({"from": 0, field: empty})), 400, "");
        }
    }
    refused("/dead-letters/resend", Some(json!({"dead_letters": []})), 400, "1 to 1000");
    refused("/messages", Some(json!({"value": "x".repeat(2 << 20)})), 413, "limit");
    assert_eq!(status(&dev.api, "POST", "/api/v1/pause", &[("content-type", "text/plain")]), 415);
    assert_eq!(status(&dev.api, "GET", "/api/v1/pause", &[]), 405);

    let first = dev.api.post("/messages", json!({"target": "t", "for": "1h"}));
    assert!(first["source"].as_str().unwrap().starts_with("delay/0/0@"), "{first}");
    let widest = dev.api.get("/timeline?bucket_ms=253402207200000&buckets=1000");
    assert_eq!(items(&widest["buckets"]).len(), 1000);
}

#[test]
fn dead_letters_come_newest_first_and_once_across_pages() {
    let dev = Dev::start("--allow-target t");
    let target = |n| if n % 5 == 0 { "fifth" } else { "other" };
    let forbidden = |n: u32| {
        let request = Record::to("delay").header("delay-for", "1s").value(n.to_string());
        request.header("delay-target", target(n))
    };
    dev.producer().send_all((0..200).map(forbidden));
    eventually(seconds(30), "all to die", || {
        dev.api.get("/stats")["counters"]["dead_letters"] == 200
    });
    for (filter, step) in [("", 1), ("&target=fifth", 5)] {
        let (mut values, mut after) = (Vec::new(), String::new());
        loop {
            let page = dev.api.get(&format!("/dead-letters?limit=17{filter}{after}"));
            values.extend(column(items(&page["dead_letters"]), "value"));
            let Some(next) = page["next"].as_str() else { break };
            after = format!("&after={next}");
        }
        assert_eq!(values, (0..200).step_by(step).rev().map(|n| n.to_string()).collect::<Vec<_>>());
    }
}

#[test]
fn the_largest_page_is_followed_by_the_rest() {
    let dev = Dev::start("--topic t");
    let request = Record::to("delay").header("delay-target", "t").header("delay-for", "1h");
    dev.producer().send_all(std::iter::repeat_n(request, 10_050));
    dev.api.wait_for_pending(10_050);
    let first = dev.api.get("/messages?limit=10000&preview_bytes=0");
    let next = first["next"].as_str().expect("a second page");
    let second = dev.api.get(&format!("/messages?limit=10000&after={next}"));
    assert_eq!(second["next"], Value::Null);
    let all = [&first, &second].into_iter().flat_map(|page| items(&page["messages"]));
    assert_eq!(BTreeSet::from_iter(column(all, "source")).len(), 10_050);
}

#[test]
fn a_key_or_a_list_of_headers_that_is_cut_says_so() {
    let dev = Dev::start("--topic t");
    dev.api.post("/messages", json!({"target": "t", "for": "1h", "id": "a", "key": "four"}));
    dev.api.wait_for_pending(1);
    let cut = |path: &str| dev.api.get(path)["messages"][0]["key_truncated"] == true;
    assert!(cut("/lookup?id=a&preview_bytes=3") && cut("/messages?preview_bytes=3"));
    assert!(!cut("/lookup?id=a&preview_bytes=4") && !cut("/messages?preview_bytes=4"));
    dev.cli("get a --preview-bytes 3").run().exits(0).says("fou...");

    let plain = || Record::to("delay").header("delay-target", "t");
    let many = (0..70).fold(plain(), |record, n| record.header("h", n.to_string()));
    dev.producer().send_all([plain(), many, plain().header("h", "x".repeat(257))]);
    let letters = || dev.api.get("/dead-letters")["dead_letters"].clone();
    eventually(seconds(30), "all to die", || items(&letters()).len() == 3);
    assert_eq!(column(items(&letters()), "headers_truncated"), ["true", "true", "null"]);
}

#[test]
fn more_idle_connections_than_descriptors_stop_neither_probes_nor_deliveries() {
    assert!(rlimit::increase_nofile_limit(2048).unwrap() >= 2048);
    let dev = Dev::start_with("--topic t", |command| {
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#]).arg(command.get_program());
        limited.args(command.get_args());
        command.get_envs().for_each(|(name, _)| _ = limited.env_remove(name));
        *command = limited;
    });
    let address = dev.api.url.trim_start_matches("http://").parse().unwrap();
    let connect = |_| TcpStream::connect_timeout(&address, seconds(30)).unwrap();
    let idle: Vec<_> = (0..1100).map(connect).collect();
    assert!(dev.api.answers("/healthz"));
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", dev.process.pid())).unwrap().count();
    assert!(descriptors < 512, "{descriptors} are open");
    dev.api.post("/messages", json!({"target": "t", "for": "100ms", "value": "hi"}));
    assert_eq!(dev.collect("t").wait_for(1, seconds(30))[0].value_text(), "hi");
    drop(idle);
}

#[test]
fn with_a_token_only_probes_metrics_and_the_page_are_open() {
    let dir = scratch_dir();
    let file = dir.path().join("token");
    std::fs::write(&file, format!("{TOKEN}\n")).unwrap();
    let dev = Dev::start_with("", |command| {
        command.env("KDELAY_TOKEN", "overridden").arg("--token-file").arg(&file);
    });
    for path in ["/healthz", "/readyz", "/metrics", "/", "/console.js", "/console.css"] {
        let response = dev.api.raw("GET", path, &[], "").unwrap();
        assert_eq!(response.status(), 200, "{path}");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
    for (method, path) in operations() {
        let path = format!("/api/v1{path}");
        assert_eq!(status(&dev.api, &method, &path, &[JSON]), 401, "{path}");
        for wrong in ["Bearer overridden", "Bearer ", "Bearer a-token-for-test", TOKEN] {
            assert_eq!(status(&dev.api, &method, &path, &[JSON, ("authorization", wrong)]), 401);
        }
    }
    for headers in [&[JSON][..], &[JSON, ("authorization", "Kdelay-Peer AAAA")]] {
        assert_eq!(status(&dev.api, "POST", "/peer/v1/list", headers), 401);
    }
    dev.cli("stats").run().exits(1).says("KDELAY_TOKEN");
    dev.cli("stats").env("KDELAY_TOKEN", TOKEN).run().exits(0);
    assert!(!dev.process.output().contains(TOKEN));
}

#[test]
fn on_loopback_another_sites_page_is_refused() {
    let dev = Dev::start("");
    let port = dev.api.url.rsplit(':').next().unwrap();
    let (rebound, local) = (format!("site.example:{port}"), format!("localhost:{port}"));
    for foreign in [
        ("host", &rebound[..]),
        ("host", "127.0.0.1.site.example"),
        ("origin", "http://site.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(status(&dev.api, "GET", "/api/v1/stats", &[foreign]), 403, "{foreign:?}");
        assert_eq!(status(&dev.api, "POST", "/api/v1/pause", &[JSON, foreign]), 403);
        assert_eq!(status(&dev.api, "POST", "/peer/v1/apply", &[JSON, foreign]), 403);
    }
    let own_page = [("origin", &dev.api.url[..]), ("sec-fetch-site", "same-origin")];
    assert_eq!(status(&dev.api, "GET", "/api/v1/stats", &own_page), 200);
    assert_eq!(status(&dev.api, "GET", "/api/v1/stats", &[("host", &local)]), 200);
}

#[test]
fn off_loopback_the_api_is_closed_without_a_token() {
    let (dir, broker, http) = (scratch_dir(), Port::free(), Port::free());
    let port = http.address().port();
    let mut serve = kdelay(&format!("serve --brokers {broker} --http 0.0.0.0:{port}"));
    serve.current_dir(dir.path());
    let process = Process::spawn("kdelay serve", serve);
    let api = Api::at(format!("http://{http}"));
    eventually(seconds(30), "the probe", || api.answers("/healthz"));
    assert!(api.answers("/metrics"));
    for (method, path) in operations() {
        assert_eq!(api.call(&method, &path, None).0, 403, "{path}");
    }
    assert_eq!(status(&api, "POST", "/peer/v1/list", &[JSON]), 403);
    assert!(process.output().contains("--token-file"));
}
