//! What `export` writes and `import` takes, on embedded brokers.

mod cli_support;

use cli_support::{Dev, Ran, Run, column, kdelay};
use kdelay_testkit::{Record, eventually, seconds};
use serde_json::{Value, json};

/// A file of version 1, with every field. It must go on importing as it is.
const VERSION_1: &str = include_str!("cli_support/export-v1.jsonl");

fn entries(export: &Ran) -> Vec<Value> {
    let mut lines = export.lines()[1..].to_vec();
    // The source of a remembered id is not kept, and has no use.
    lines
        .iter_mut()
        .filter(|it| it["type"] == "remembered")
        .for_each(|it| it["source"] = Value::Null);
    lines.sort_by_key(Value::to_string);
    lines
}

#[test]
fn a_file_of_version_1_comes_out_as_it_went_in() {
    let dev = Dev::start("--partitions 2");
    let saved_on_windows = format!("\u{feff}{}\r\n", VERSION_1.replace('\n', "\r\n"));
    dev.cli("import -").feed(saved_on_windows.as_bytes()).exits(0).says("imported 11 entries");
    dev.cli("import -")
        .feed(VERSION_1.as_bytes())
        .exits(0)
        .says("imported 0 entries; 11 were in already");
    dev.api.wait_for_pending(7);
    let original = Ran { code: None, out: VERSION_1.into(), err: String::new() };
    assert_eq!(entries(&dev.cli("export").run().exits(0)), entries(&original));

    dev.cli("get --source delay/5/40@1798000000000").run().exits(0).says("order-1");
    dev.cli("cancel --source delay/5/41@1798000000000").run().exits(0).says("is cancelled");
    let filtered = dev.cli("export --tag sale --target orders").run().exits(0).lines();
    assert_eq!(column(&filtered, "type"), ["kdelay-export", "limit", "message", "end"]);
}

#[test]
fn a_bad_or_cut_file_is_refused_by_its_line_and_nothing_is_imported() {
    let dev = Dev::start("");
    let last_line = VERSION_1.trim_end().rfind('\n').unwrap();
    let edited = |from: &str, to: &str| VERSION_1.replacen(from, to, 1);
    for (text, cause) in [
        (String::new(), "line 1: the file is empty"),
        (r#"{"target": "t", "for": "1h"}"#.into(), "line 1: this is not how an export begins"),
        (edited(r#""version":1"#, r#""version":2"#), "line 1: the export has version 2"),
        (VERSION_1[..last_line + 1].into(), "line 13: the file ends without its last line"),
        (VERSION_1[..last_line - 9].into(), "line 12: it ends too early"),
        (edited(r#""entries":11"#, r#""entries":12"#), "line 13: it counts 12 entries"),
        (VERSION_1.repeat(2), "line 14: it follows the export's last line"),
        (edited(r#""due""#, r#""dew""#), "line 5: unknown field `dew`"),
        (edited("delay/5/40@", "delay/5/"), "line 5: its source is not"),
        (edited("0 2 * * *", "0 2 *"), "line 7: its series"),
        (edited(r#""to":"orders""#, r#""to":"delay.state""#), "line 4: "),
    ] {
        dev.cli("import -").feed(text.as_bytes()).exits(1).says("nothing was imported").says(cause);
    }
    kdelay("import --dry-run -").feed(VERSION_1.as_bytes()).exits(0).says("has 11 entries");
    dev.producer().send(Record::to("delay").header("delay-target", "t").header("delay-for", "1h"));
    eventually(seconds(30), "the one request", || dev.api.get("/stats")["pending"] == 1);
    assert_eq!(dev.api.get("/stats")["counters"]["scheduled"], 1);
}

#[test]
fn a_file_that_was_changed_after_its_import_is_refused() {
    let dev = Dev::start("");
    dev.cli("import -").feed(VERSION_1.as_bytes()).exits(0);
    dev.cli("import -")
        .feed(VERSION_1.replace("unpaid", "paid").as_bytes())
        .exits(1)
        .says("had other lines");
}

#[test]
fn an_imported_message_keeps_its_target_and_source_as_a_dead_letter() {
    let dev =
        Dev::start("--topic old,new --default-target new --allow-target old --allow-target new");
    let (heading, source) = (VERSION_1.lines().next().unwrap(), "delay/0/1@1000");
    let line = |kind, target, due: u64| json!({"type": kind, "target": target, "id": "a", "due": due, "source": source, "max_late_ms": 1, "headers": [["delay-id", "a"]]});
    let lines = [
        line("remembered", "retired", 4_102_444_800_000),
        line("message", "retired", 2_000),
        line("message", "old", 2_000),
        json!({"type": "end", "entries": 3}),
    ];
    let file = lines.iter().fold(heading.to_owned(), |file, line| format!("{file}\n{line}"));
    dev.cli("import --allow-target old -").feed(file.as_bytes()).exits(1).says("line 3");
    dev.cli("import -").feed(file.as_bytes()).exits(0);
    let letters = || dev.cli("dead ls --json").run().lines();
    eventually(seconds(30), "two letters", || letters().len() == 2);
    assert_eq!(column(&letters(), "target"), ["old", "retired"]);
    assert_eq!(column(&letters(), "source"), [source; 2]);
    dev.cli("dead resend --target old").run().exits(0);
    assert_eq!(dev.collect("old").wait_for(1, seconds(30))[0].header("delayed-id"), Some("a"));
}
