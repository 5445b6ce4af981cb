//! Lists and cancels by filter and by source, against `kdelay dev`.

mod cli_support;

use std::process::Command;

use cli_support::{BINARY, Dev, Ran, Run, column, kdelay};
use kdelay_testkit::{PATIENCE, Port, eventually, now_millis};
use serde_json::json;

const MESSAGES: &str = r#"
{"id": "user 1 a", "target": "t", "for": "1h", "tags": ["sale", "ann"], "key": "k"}
{"id": "user 10", "target": "t", "for": "2h", "tag": "sale", "headers": {"Lang": "de=x"}}
{"id": "daily", "target": "u", "every": "1d", "for": "3h", "tags": "ann"}
{"target": "u", "for": "4h", "key": "k", "value": "unnamed"}
"#;

fn loaded() -> Dev {
    let dev = Dev::start("--topic t,u --partitions 3");
    dev.cli("send -f -").feed(MESSAGES.as_bytes()).exits(0);
    dev.api.wait_for_pending(4);
    eventually(PATIENCE, "the lag to end", || dev.api.get("/stats")["lag"] == 0);
    dev
}

fn ids(dev: &Dev, filters: &str) -> Vec<String> {
    column(&dev.cli(&format!("ls --json {filters}")).run().exits(0).lines(), "id")
}

#[test]
fn each_filter_lists_and_counts_the_same_messages() {
    let dev = loaded();
    let all = ["user 1 a", "user 10", "daily", "null"];
    let later = format!("--requested-from {}", now_millis() + 60_000);
    for (filters, expected) in [
        ("--target u", &all[2..]),
        ("--tag sale", &all[..2]),
        ("--tag ' ann ' --target '*'", &["user 1 a", "daily"]),
        ("--tag sale --tag ann", &all[..1]),
        ("--tag Sale", &[]),
        ("--id-prefix 'user 1'", &all[..2]),
        ("--id-prefix 'user 1 '", &all[..1]),
        ("--key k", &["user 1 a", "null"]),
        ("--header lang=de=x", &all[1..2]),
        ("--header lang=", &[]),
        ("--series", &["daily"]),
        ("--from 90m --until 210m", &all[1..3]),
        ("--requested-from 1h", &all),
        ("--requested-from -1h --requested-until '30m ago'", &[]),
        (&later, &[]),
    ] {
        assert_eq!(ids(&dev, filters), expected, "{filters}");
        let count = dev.cli(&format!("cancel --dry-run --yes --json {filters}")).run().exits(0);
        assert_eq!(count.lines(), [json!({"matched": expected.len(), "complete": true})]);
    }
    assert_eq!(ids(&dev, ""), all);
    dev.cli("ls --series").run().exits(0).says("in 2h59m").says("every 86400s").says("tags: ann");
    dev.cli("ls --tag sale -n 1").run().exits(0).says("these are the first 1");
}

#[test]
fn a_slip_never_cancels_more_than_was_meant() {
    let dev = loaded();
    for (line, code, cause) in [
        ("--yes", 2, "required"),
        ("--target t", 2, "add --yes"),
        ("--tag sale", 2, "add --yes"),
        ("--yes --target t --tag ''", 2, "empty"),
        ("--yes --target t --id-prefix ' '", 2, "empty"),
        ("--yes --target t --key ''", 2, "empty"),
        ("--yes --target t --source ''", 2, "empty"),
        ("--yes --target t --until ''", 2, "--until"),
        ("--yes --target t --requested-from ''", 2, "--requested-from"),
        ("--yes --target t --header =de", 1, "needs a name"),
        ("--yes --tag sale --target ''", 1, "not a topic name"),
        ("--yes --target '*'", 1, "every message"),
        ("--yes --target t ''", 1, "delay-id"),
        ("daily --target u --dry-run", 2, "cannot be used"),
        ("daily --target u --tag ann", 2, "cannot be used"),
        ("--source delay/0/0", 1, "TIMESTAMP"),
        // An imported message may have been in a partition that this intake lacks.
        ("--source delay/7/0@1", 3, "is not pending"),
        ("--source other/0/0@1", 1, "of the intake \"other\""),
    ] {
        dev.cli(&format!("cancel {line}")).run().exits(code).says(cause);
    }
    assert_eq!(ids(&dev, "").len(), 4);
}

/// `script` gives the command a terminal.
fn answering(dev: &Dev, filters: &str, answer: &str) -> Ran {
    let binary = shlex::try_quote(BINARY).unwrap();
    let line = format!("{binary} cancel --url {} {filters}", dev.api.url);
    Command::new("script").args(["-qec", &line, "/dev/null"]).feed(answer.as_bytes())
}

#[test]
#[cfg_attr(not(feature = "external-tools"), ignore = "needs script, of util-linux")]
fn a_cancel_by_filter_asks_first_and_spares_the_rest_and_what_comes_later() {
    let dev = loaded();
    answering(&dev, "--tag sale", "\n").exits(1).says("Cancel 2 pending?");
    answering(&dev, "--tag none", "").exits(0).says("no such message").hides("[y/N]");
    assert_eq!(ids(&dev, "").len(), 4);
    answering(&dev, "--tag sale", "Yes\n").exits(0).says("cancelled 2");
    dev.cli("send -t t --for 1h --id later --tag sale").run().exits(0);
    dev.api.wait_for_pending(3);

    let result = dev.cli("cancel --target u --key k --yes --json").run().exits(0).lines().remove(0);
    assert_eq!((&result["cancelled"], &result["done"]), (&json!(1), &json!(true)));
    assert_eq!(ids(&dev, ""), ["later", "daily"]);
    dev.cli("cancel --key k --yes").run().exits(0).says("cancelled 0");
}

#[test]
fn a_source_names_one_message_or_a_series() {
    let dev = loaded();
    let sources = column(&dev.cli("ls --json --target u").run().lines(), "source");
    let (series, unnamed) = (sources[0].replace("#1", "#9"), &sources[1]);
    let run = |line: &str, source: &str| dev.cli(line).args(["--source", source]).run();
    run("get", unnamed).exits(0).says("unnamed").says("delay-for=4h");
    run("cancel --dry-run", unnamed).exits(0).says("would cancel 1");
    run("cancel --target t", unnamed).exits(3).says("is not pending for t");
    run("cancel", unnamed).exits(0).says("is cancelled");
    run("cancel", unnamed).exits(3).says("is not pending");
    run("get", unnamed).exits(3);
    run("cancel", &series).exits(0).says("is cancelled");
    assert_eq!(ids(&dev, ""), ["user 1 a", "user 10"]);
}

#[test]
fn a_cancel_by_tag_can_go_straight_to_kafka() {
    let dev = loaded();
    let cancel = |flags: &str| {
        let line = format!("cancel --brokers {} {flags}", dev.broker);
        kdelay(&line).env("KDELAY_URL", Port::free().to_string()).run()
    };
    cancel("--tag ann").exits(2).says("add --yes");
    for beyond in ["--tag ann --dry-run", "--tag ann --key k", "--tag ann --tag sale", "-t t"] {
        cancel(&format!("{beyond} --yes")).exits(1).says("need the service");
    }
    cancel("--tag sale --target u --yes").exits(0);
    cancel("--tag ann --yes").exits(0).says("sent the cancel");
    dev.api.wait_for_pending(2);
    assert_eq!(ids(&dev, ""), ["user 10", "null"]);
}
