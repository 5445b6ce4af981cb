//! Named tokens, their roles, and the record of who changed what.

mod cli_support;

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use cli_support::openapi::{DOCUMENT, operations};
use cli_support::{Dev, Run, column, kdelay};
use hmac::{Hmac, KeyInit, Mac};
use kdelay_testkit::{Record, eventually, scratch_dir, seconds};
use serde_json::Value;

const JSON: (&str, &str) = ("content-type", "application/json");

/// Each token's secret is `secret-of-NAME`.
fn config(dir: &Path, tokens: &[(&str, &str)]) -> String {
    let tables = tokens.iter().map(|(name, role)| {
        let file = dir.join(name);
        fs::write(&file, format!("\u{feff}secret-of-{name}\r\n")).unwrap();
        format!("[tokens.{name}]\nrole = {role:?}\nfile = {file:?}\n")
    });
    fs::write(dir.join("kdelay.toml"), String::from_iter(tables)).unwrap();
    format!("--config {}", dir.join("kdelay.toml").display())
}

#[test]
fn every_operation_needs_the_role_that_the_document_gives_it() {
    let dir = scratch_dir();
    let dev = Dev::start(&format!(
        "--token old {}",
        config(dir.path(), &[("ann", "write"), ("bob", " Read ")])
    ));
    for (method, path) in operations() {
        let role = &DOCUMENT["paths"][&path][method.to_lowercase()]["x-role"];
        assert_eq!(role, if method == "GET" { "read" } else { "write" }, "{method} {path}");
        for (secret, is_allowed) in
            [("old", true), ("secret-of-ann", true), ("secret-of-bob", role == "read")]
        {
            let headers = [JSON, ("authorization", &format!("Bearer {secret}"))];
            let status =
                dev.api.raw(&method, &format!("/api/v1{path}"), &headers, "").unwrap().status();
            assert_eq!(
                ![401, 403].contains(&status.as_u16()),
                is_allowed,
                "{method} {path}: {status} for {secret}"
            );
        }
    }
    dev.cli("limit t 5")
        .env("KDELAY_TOKEN", "secret-of-bob")
        .run()
        .exits(1)
        .says("\"bob\" may only read");

    // Nor can a reader pass for an instance that applies a change.
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"secret-of-bob").unwrap().chain_update("{}");
    let signature = format!("Kdelay-Peer {}", BASE64_STANDARD.encode(mac.finalize().into_bytes()));
    let call = |path| {
        dev.api.raw("POST", path, &[JSON, ("authorization", &signature)], "{}").unwrap().status()
    };
    assert_eq!([call("/peer/v1/apply"), call("/peer/v1/status")], [403, 400]);
    assert!(!dev.process.output().contains("secret-of"));
}

#[test]
fn each_change_is_in_the_log_and_the_events_with_its_tokens_name() {
    let dir = scratch_dir();
    let dev = Dev::start(&format!(
        "--log-level info --topic t,u {}",
        config(dir.path(), &[("ann", "write")])
    ));
    let ann = |line: &str| dev.cli(line).env("KDELAY_TOKEN", "secret-of-ann").run().exits(0);
    dev.producer().send(Record::to("delay").header("delay-for", "soon"));
    ["a", "b --tag sale"]
        .iter()
        .for_each(|id| _ = ann(&format!("send -t t --for 1h --value v --id {id}")));
    let changes = [
        ("reschedule a -t t --for 2h", "rescheduled"),
        ("pause a -t t", "paused"),
        ("cancel a -t t", "cancelled"),
        ("cancel --tag sale --yes", "cancelled-matching"),
        ("pause -t t", "target-paused"),
        ("resume -t t", "target-resumed"),
        ("limit t 5", "target-limited"),
        ("redirect t u", "target-redirected"),
        ("dead discard --all", "discarded"),
    ];
    changes.iter().for_each(|(line, _)| _ = ann(line));
    let headers = [JSON, ("authorization", "Bearer secret-of-ann")];
    dev.api.raw("POST", "/api/v1/messages", &headers, r#"{"target": "u", "for": "0s"}"#).unwrap();

    let events = dev.collect("delay.events");
    let expected = changes.iter().map(|it| it.1).chain(["cancelled", "scheduled"]);
    let mut expected = Vec::from_iter(expected);
    expected.sort_unstable();
    eventually(seconds(30), "an event for each", || {
        let all = events
            .records()
            .into_iter()
            .map(|it| serde_json::from_str::<Value>(it.value_text()).unwrap());
        let mut kinds = column(&Vec::from_iter(all.filter(|it| it["by"] == "ann")), "event");
        kinds.sort_unstable();
        kinds == expected
    });
    let log = dev.process.output();
    let logged =
        log.lines().filter(|it| it.contains("a change through the API") && it.contains("ann"));
    assert!(logged.count() > changes.len(), "{log}");
    ann("trace a").says("by ann");
    assert_eq!(dev.collect("u").wait_for(1, seconds(30))[0].header("delayed-by"), None);
}

#[test]
fn a_table_of_tokens_that_is_wrong_is_refused_with_its_cause() {
    let dir = scratch_dir();
    let flag = config(dir.path(), &[("ann", "write")]);
    let file = dir.path().join("ann");
    for (text, cause) in [
        (format!("[tokens.a]\nfile = {file:?}"), "no role"),
        (
            format!("[tokens.a]\nrole = 'admin'\nfile = {file:?}"),
            "line 2: `role`: use read or write",
        ),
        ("[tokens.a]\nrole = 'read'\ntoken = 'hunter2'".into(), "the keys are role and file"),
        ("[tokens]\na = 'hunter2'".into(), "[tokens.NAME]"),
        (format!("[tokens.'a b']\nrole = 'read'\nfile = {file:?}"), "1 to 64 ASCII letters"),
        (
            format!(
                "[tokens.a]\nrole = 'read'\nfile = {file:?}\n[tokens.b]\nrole = 'write'\nfile = {file:?}"
            ),
            "give each its own",
        ),
    ] {
        fs::write(dir.path().join("kdelay.toml"), text).unwrap();
        kdelay(&format!("doctor --requirements {flag}"))
            .run()
            .exits(1)
            .says(cause)
            .hides("hunter2");
    }
}
