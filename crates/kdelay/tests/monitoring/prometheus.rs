//! The metrics, the alerts and the dashboard, against a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{self, File};

use kdelay_testkit::{Port, Process, eventually, scratch_dir, seconds};
use serde_json::{Value, json};

use crate::cli_support::{Api, Dev, column, items};
use crate::{project, read, succeeds, text, tool, yaml_documents};

const ALERTS: &str = "deploy/prometheus/alerts.yml";
const ALERT_TESTS: &str = "crates/kdelay/tests/monitoring/alerts.test.yml";

fn rules() -> Vec<Value> {
    items(&yaml_documents(&read(ALERTS))[0]["groups"][0]["rules"]).to_vec()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("kdelay_")).collect()
}

/// A service that has delivered one message, and holds an overdue one for a paused target.
fn busy_service() -> Dev {
    let dev = Dev::start("--topic orders,emails");
    dev.api.post("/pause", json!({"target": "emails"}));
    eventually(seconds(30), "the pause", || dev.api.get("/stats")["targets"][0]["paused"] == true);
    for target in ["orders", "emails"] {
        dev.api.post("/messages", json!({"target": target, "for": "1ms"}));
    }
    eventually(seconds(30), "a delivery", || dev.api.get("/stats")["counters"]["delivered"] == 1);
    dev
}

fn exposition(dev: &Dev) -> String {
    dev.api.raw("GET", "/metrics", &[], "").unwrap().into_body()
}

#[test]
fn promtool_passes_the_metrics() {
    let scratch = scratch_dir();
    let path = scratch.path().join("metrics");
    fs::write(&path, exposition(&busy_service())).unwrap();
    succeeds(tool("promtool check metrics").stdin(File::open(path).unwrap()));
}

#[test]
fn the_dashboard_the_alerts_and_the_docs_name_only_metrics_that_exist() {
    let exposition = exposition(&busy_service());
    let exported = metric_names(&exposition);
    let docs = ["docs/operations.md", "docs/runbook.md"];
    for file in [ALERTS, ALERT_TESTS, "deploy/grafana/dashboard.json"].into_iter().chain(docs) {
        let content = read(file);
        let named = metric_names(&content);
        let unknown: Vec<_> = named.difference(&exported).collect();
        assert!(!named.is_empty() && unknown.is_empty(), "{file} names {unknown:?}");
    }
    let operations = read(docs[0]);
    let documented = metric_names(&operations);
    for family in exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, _) = family.split_once(' ').unwrap();
        assert!(documented.contains(name), "{} lacks {name}", docs[0]);
    }
}

#[test]
fn each_alert_fires_when_it_should_and_has_a_runbook_entry() {
    succeeds(tool("promtool check rules --lint-fatal").arg(ALERTS));
    succeeds(tool("promtool test rules").arg(ALERT_TESTS));
    let (cases, runbook) = (read(ALERT_TESTS), read("docs/runbook.md"));
    for rule in rules() {
        let name = text(&rule["alert"]);
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "no case fires {name}");
        assert!(runbook.contains(&format!("\n## {name}\n")), "the runbook lacks {name}");
        let link = format!("docs/runbook.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], link);
    }
}

#[test]
fn prometheus_scrapes_the_service_and_runs_every_alert_and_panel() {
    succeeds(&mut tool("prometheus --version"));
    let (dev, scratch, port) = (busy_service(), scratch_dir(), Port::free());
    let target = dev.api.url.trim_start_matches("http://");
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [project(ALERTS)],
        "scrape_configs": [{"job_name": "kdelay", "static_configs": [{"targets": [target]}]}],
    });
    fs::write(scratch.path().join("prometheus.yml"), config.to_string()).unwrap();
    let mut command = tool(&format!(
        "prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={port}"
    ));
    command.current_dir(&scratch);
    let _prometheus = Process::spawn("prometheus", command);

    let api = Api::at(format!("http://{port}"));
    let data = |path: &str| {
        let answer = api.raw("GET", &format!("/api/v1/{path}"), &[], "").unwrap().into_body();
        let mut answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(answer["status"], "success", "{path}: {answer}");
        answer["data"].take()
    };
    let query = |query: &str| {
        let query = serde_urlencoded::to_string([("query", query)]).unwrap();
        items(&data(&format!("query?{query}"))["result"]).to_vec()
    };
    eventually(seconds(60), "three scrapes", || {
        api.answers("/-/ready") && !query("sum_over_time(up[1m]) >= 3").is_empty()
    });
    let value = |expression| query(expression)[0]["value"][1].clone();
    assert_eq!(value(r#"kdelay_delivered_total{intake="delay",target="orders"}"#), "1");
    assert_eq!(value("kdelay_pending_messages"), "1");
    let held_back = query("kdelay_overdue_seconds > 0 and kdelay_target_paused == 1");
    assert_eq!(column(held_back.iter().map(|series| &series["metric"]), "target"), ["emails"]);

    let loaded = data("rules")["groups"][0]["rules"].take();
    assert_eq!(column(items(&loaded), "health"), vec!["ok"; rules().len()]);
    for rule in rules() {
        assert_eq!(query(text(&rule["expr"])), [] as [Value; 0], "{}", rule["alert"]);
    }

    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/dashboard.json")).unwrap();
    for panel in items(&dashboard["panels"]) {
        for target in items(&panel["targets"]) {
            let expression = (text(&target["expr"]).replace("$job", "kdelay"))
                .replace("$intake", "delay")
                .replace("$__rate_interval", "1m")
                .replace("$__range", "1h");
            let (series, only_shows_trouble) = (query(&expression), expression.ends_with("> 0)"));
            assert!(only_shows_trouble || !series.is_empty(), "no data for {expression}");
        }
    }
}
