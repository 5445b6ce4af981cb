//! The Dockerfile, the Compose file and the systemd unit, as far as they can be checked without a
//! container engine or a running systemd.

use std::fs;
use std::path::Path;

use kdelay_testkit::scratch_dir;
use serde_json::Value;

use crate::cli_support::{BINARY, items};
use crate::launch::{Launch, TOKEN};
use crate::{fails, read, run, succeeds, text, tool, yaml_documents};

const COMPOSE: &str = "docker-compose --file deploy/compose/compose.yaml config --format json";

fn after<'a>(file: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    file.lines().filter_map(move |line| line.strip_prefix(prefix))
}

/// The image, run with no arguments.
fn image() -> Launch {
    let dockerfile = read("deploy/Dockerfile");
    let env = after(&dockerfile, "ENV ").map(|pair| pair.split_once('=').unwrap());
    Launch {
        args: serde_json::from_str(after(&dockerfile, "CMD ").next().unwrap()).unwrap(),
        env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        ..Launch::default()
    }
}

#[test]
fn the_image_builds_with_this_rust_and_runs_as_the_user_that_the_chart_expects() {
    let dockerfile = read("deploy/Dockerfile");
    assert!(dockerfile.contains(&format!("FROM rust:{}-", env!("CARGO_PKG_RUST_VERSION"))));
    let (user, _) = after(&dockerfile, "USER ").last().unwrap().split_once(':').unwrap();
    assert!(user.parse::<u32>().unwrap() > 0);
    let pod = read("deploy/helm/kdelay/templates/statefulset.yaml");
    assert!(pod.contains(&format!("runAsUser: {user}\n")));

    let mut launch = image();
    launch.env.insert("KDELAY_TOKEN".into(), TOKEN.into());
    launch.check();
}

#[test]
fn compose_starts_instances_that_prometheus_scrapes_and_publishes_only_on_loopback() {
    let file = succeeds(tool(COMPOSE).env("KDELAY_TOKEN", TOKEN));
    let file: Value = serde_json::from_str(&file).unwrap();
    let mut instances = Vec::new();
    for (name, service) in file["services"].as_object().unwrap() {
        assert!(items(&service["ports"]).iter().all(|port| port["host_ip"] == "127.0.0.1"));
        for mount in items(&service["volumes"]).iter().filter(|it| it["type"] == "bind") {
            assert!(Path::new(text(&mount["source"])).is_file(), "{mount}");
        }
        let Some(context) = service["build"]["context"].as_str() else { continue };
        assert!(Path::new(context).join(text(&service["build"]["dockerfile"])).is_file());
        let mut launch = image();
        launch.args = serde_json::from_value(service["command"].clone()).unwrap();
        let env = service["environment"].as_object().unwrap();
        launch.env.extend(env.iter().map(|(name, value)| (name.clone(), text(value).to_owned())));
        assert!(launch.check().contains(&format!("http://{name}:9470")));
        instances.push(format!("{name}:9470"));
    }
    let prometheus = &yaml_documents(&read("deploy/compose/prometheus.yml"))[0];
    let scraped = &prometheus["scrape_configs"][0]["static_configs"][0]["targets"];
    assert_eq!(*scraped, Value::from(instances));
    succeeds(&mut tool("promtool check config --syntax-only deploy/compose/prometheus.yml"));
}

#[test]
fn compose_asks_for_a_token() {
    assert!(fails(tool(COMPOSE).env("KDELAY_TOKEN", "")).contains("openssl rand"));
}

#[test]
fn systemd_accepts_the_unit_and_the_binary_accepts_its_command() {
    let unit = read("deploy/systemd/kdelay.service");
    let scratch = scratch_dir();
    let copy = scratch.path().join("kdelay.service");
    fs::write(&copy, unit.replace("/usr/local/bin/kdelay", BINARY)).unwrap();
    let verdict = run(tool("systemd-analyze verify").arg(&copy));
    // A key that it does not know is only a warning.
    let warnings = String::from_utf8_lossy(&verdict.stderr);
    assert!(verdict.status.success() && !warnings.contains("kdelay"), "{warnings}");

    let command = after(&unit, "ExecStart=").next().unwrap();
    let command = command.replace("%d", "/credentials").replace("%S", "/var/lib");
    let files = after(&unit, "LoadCredential=").map(|credential| {
        let (name, _) = credential.split_once(':').unwrap();
        let content = if name == "token" { TOKEN } else { "intake = 'from-the-file'" };
        (format!("/credentials/{name}"), content.to_owned())
    });
    let args = command.split(' ').skip(1).map(str::to_owned).collect();
    let log = Launch { args, files: files.collect(), ..Launch::default() }.check();
    assert!(log.contains("from-the-file"), "{log}");
}
