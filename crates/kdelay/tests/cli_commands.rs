//! The commands, against `kdelay dev`.

mod cli_support;

use cli_support::{Dev, Run, column, hang_up, kdelay};
use kdelay_testkit::{Port, Record, eventually, scratch_dir, seconds};
use serde_json::json;

#[test]
fn the_demo_delivers_in_due_order_and_leaves_nothing_behind() {
    let dir = scratch_dir();
    let mut demo = kdelay("demo");
    demo.current_dir(dir.path()).env("TMPDIR", dir.path()).env("KDELAY_ALLOW_TARGET", "other");
    let ran = demo.run().exits(0).says("keeps nothing");
    let arrivals = ran.out.lines().filter_map(|line| line.strip_prefix("arrived on greetings: "));
    let names: Vec<_> = arrivals.filter_map(|rest| rest.split(' ').next()).collect();
    assert_eq!(names, ["first", "second", "third", "fourth", "fifth"]);
    assert_eq!(ran.err, "");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn dev_delivers_to_a_target_that_nobody_created_and_stops_on_sigterm() {
    let dir = scratch_dir();
    let mut dev = Dev::start_with("", |command| _ = command.env("TMPDIR", dir.path()));
    let send = "send --target fresh --for 200ms --key k --value-base64 /wA= -H a=1 -H a= --json";
    let sent = dev.cli(send).run().exits(0).lines().remove(0);
    eventually(seconds(30), "the delivery", || dev.api.get("/stats")["counters"]["delivered"] == 1);

    let delivery = dev.collect("fresh").wait_for(1, seconds(30)).remove(0);
    assert_eq!(delivery.value.as_deref(), Some(&b"\xff\0"[..]));
    assert_eq!(delivery.own_headers(), Record::to("").header("a", "1").header("a", "").headers);
    assert_eq!(delivery.header("delayed-source").unwrap().split('@').next(), Some("delay/0/0"));
    assert!(sent["due"].as_i64().unwrap().abs_diff(delivery.due().unwrap()) < 60_000, "{sent}");
    assert_eq!(dev.process.terminate(seconds(30)).code(), Some(0));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn dev_ends_with_its_terminal_and_leaves_nothing_behind() {
    let dir = scratch_dir();
    let mut dev = Dev::start_with("", |command| _ = command.env("TMPDIR", dir.path()));
    hang_up(&dev.process);
    assert_eq!(dev.process.wait_for_exit(seconds(30)).code(), Some(0));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_message_can_be_found_moved_cancelled_and_traced() {
    let dev = Dev::start("--topic orders");
    dev.cli("send -t orders --for 1h --id o-1 --value unpaid").run().exits(0);
    dev.api.wait_for_pending(1);
    dev.cli("get o-1").run().exits(0).says("unpaid").says("in 59m");
    dev.cli("reschedule o-1 -t orders --for 3d").run().exits(0).says("o-1 is rescheduled");
    dev.cli("ls").run().exits(0).says("in 2d23h");
    dev.cli("ls -n 1").run().exits(0).hides("--all");
    dev.cli("ls --from 1h --until 10m").run().exits(1).says("--from must be earlier");
    dev.cli("ls -t a/b").run().exits(1).says("not a topic name");
    dev.cli("cancel o-1").run().exits(1).says("--target");
    dev.cli("ls --until 1d").run().exits(0).hides("o-1");
    dev.cli("cancel --id o-1 -t orders").run().exits(0).says("o-1 is cancelled");
    let events = column(&dev.cli("trace o-1 --json").run().exits(0).lines(), "event");
    assert_eq!(events, ["scheduled", "rescheduled", "cancelled"]);

    dev.cli("cancel o-1 -t orders").run().exits(3).says("o-1 is not pending for orders");
    dev.cli("get o-1").run().exits(3);
    dev.cli("trace o-2").run().exits(3);
}

#[test]
fn a_cancel_forgets_a_remembered_id() {
    let dev = Dev::start("--topic orders");
    let welcome = || {
        dev.cli("send -t orders --for 1s --id w --if-pending keep --remember 1d").run().exits(0);
        dev.cli("advance 1m").run().exits(0);
        let events = column(&dev.cli("trace w --json").run().exits(0).lines(), "event");
        events.iter().filter(|&event| event == "delivered").count()
    };
    assert_eq!([welcome(), welcome()], [1, 1]);
    dev.cli("cancel w -t orders").run().exits(3);
    let events = column(&dev.cli("trace w --json").run().exits(0).lines(), "event");
    assert_eq!(events.last().unwrap(), "unmatched", "a resend goes by this event");
    assert_eq!(welcome(), 2);
}

#[test]
fn a_trace_keeps_to_its_range_of_times() {
    let dev = Dev::start("--topic t");
    dev.cli("send -t t --for 2d --id a --value v").run().exits(0);
    dev.api.wait_for_pending(1);
    dev.cli("advance 3d").run().exits(0);
    let kinds =
        |range: &str| column(&dev.cli(&format!("trace a --json {range}")).run().lines(), "event");
    assert_eq!(kinds("--from 4d"), ["scheduled", "delivered"]);
    assert_eq!([kinds("--until 2d"), kinds("--from '2d ago'")], [["scheduled"], ["delivered"]]);
    dev.cli("trace a --from 1h --until 2h").run().exits(1).says("--from must be earlier");
}

#[test]
fn a_cancel_can_go_straight_to_kafka() {
    let dev = Dev::start("--topic orders");
    dev.cli("send -t orders --for 1h --id o-1").run().exits(0);
    dev.api.wait_for_pending(1);
    let cancel = format!("cancel o-1 -t orders --json --brokers {}", dev.broker);
    let ran = dev.cli(&cancel).env("KDELAY_URL", Port::free().to_string()).run().exits(0);
    assert_eq!(column(&ran.lines(), "outcome"), ["sent"]);
    dev.api.wait_for_pending(0);
}

#[test]
fn a_paused_target_gets_nothing_until_it_is_resumed() {
    let dev = Dev::start("--topic emails");
    dev.cli("pause --target emails").run().exits(0);
    eventually(seconds(30), "the pause", || dev.api.get("/stats")["targets"][0]["paused"] == true);
    dev.cli("send -t emails --for 0s --value hi").run().exits(0);
    eventually(seconds(30), "it to be overdue", || {
        dev.api.get("/stats")["targets"][0]["overdue_ms"].as_u64() > Some(500)
    });
    dev.cli("stats").run().exits(0).says("1 pending").says("paused").says("0 delivered");
    dev.cli("resume --target emials").run().exits(0).says("emials was not paused");
    dev.cli("resume --target emails").run().exits(0);
    assert_eq!(dev.collect("emails").wait_for(1, seconds(30))[0].value_text(), "hi");
}

#[test]
fn a_monthly_series_is_shown_whole_paused_alone_and_ends() {
    let dev = Dev::start("--topic t --default-zone UTC");
    let send =
        "send -t t --id m --every 1mo --for 1mo --times 3 --zone UTC --value v --tag a -H h=1";
    dev.cli(&format!("{send} --if-pending keep")).run().exits(0).says("unless its id is pending");
    dev.cli(&format!("{send} --if-pending keep")).run().exits(0);
    dev.cli("pause m -t t").run().exits(0).says("m is paused");
    dev.cli("pause n -t t").run().exits(3).says("n is not pending");
    dev.cli("pause '' -t t").run().exits(2).says("empty");
    dev.cli("ls").run().exits(0).says("paused");
    let shown = dev.cli("get m").run().exits(0).says("paused   ").says("runs     3 left");
    let shown = shown.says("tag      a").says("header   h=1").says("if-pending keep, times 3");
    assert_eq!(shown.out.matches("then     ").count(), 2);

    dev.cli("send -t t --for 1d --value other").run().exits(0);
    dev.cli("advance 40d").run().exits(0);
    dev.collect("t").expect_values(&["other"]);
    dev.cli(&format!("resume --id m -t t --brokers {}", dev.broker)).run().exits(0).says("sent");
    dev.cli("advance 400d").run().exits(0);
    dev.collect("t").expect_values(&["other", "v", "v", "v"]);
    dev.cli("trace m").run().exits(0).says("its id was pending").says("held until").says("resumed");

    dev.cli("send -t t --id r --for 1h").run().exits(0);
    dev.cli("reschedule r -t t --for 1y").run().exits(0);
    dev.cli("get r").run().exits(0).says("(in 36");
}

#[test]
fn a_series_has_a_start_and_an_end_and_until_is_said_to_be_the_start() {
    let send = |flags: &str| {
        let series = "--id a --cron @daily --zone UTC --value v --max-delay 99999d";
        kdelay(&format!("send --dry-run -t t {series} {flags}")).run()
    };
    let by_start = send("--start 2040-01-05 --end 2040-02-01").exits(0);
    let by_until =
        send("--until 2040-01-05 --end 2040-02-01").exits(0).says("--until is the start");
    assert_eq!((&by_start.out, &*by_start.err), (&by_until.out, ""));
    assert_eq!(by_start.lines()[0]["due"], 2_209_334_400_000_u64);
    send("--start 2040-01-05 --until 2040-02-01").exits(1).says("`end`");
    send("--start 2040-01-05 --end 2040-01-01").exits(1).says("no occurrence");
    kdelay("send --dry-run -t t --start 2030-01-05T09:00Z").run().exits(1).says("only to a series");
}

#[test]
fn ls_streams_a_bulk_send_back_in_due_order() {
    const COUNT: u64 = 6000;
    let dev = Dev::start("--topic t");
    let line = |n| json!({"id": n, "for": format!("{}m", 10 * (COUNT - n))}).to_string() + "\n";
    let input: String = (0..COUNT).map(line).collect();
    dev.cli("send --target t --file -").feed(input.as_bytes()).exits(0).says("sent 6000 of 6000");
    dev.api.wait_for_pending(COUNT);

    let listed = dev.cli("ls --all --json").run().exits(0).lines();
    assert_eq!(column(&listed, "id"), (0..COUNT).rev().map(|n| n.to_string()).collect::<Vec<_>>());
    assert_eq!(dev.cli("ls --json").run().exits(0).says("--all").lines(), listed[..50]);
}

#[test]
fn one_bad_line_stops_a_whole_bulk_send() {
    let dev = Dev::start("--topic t");
    let input =
        "{\"for\": \"1h\"}\n\n{\"for\": 5}\n{\"for\": \"1h\", \"vaule\": 1}\n[\"t\"]\n{\"for\"";
    let ran =
        dev.cli("send -t t -f -").feed(input.as_bytes()).exits(1).says("4 of 5 lines are bad");
    ran.says("line 3: delay-for")
        .says("line 4: unknown field `vaule`")
        .says("line 5")
        .says("line 6");
    let next = dev.cli("send -t t --for 1h").run().exits(0);
    next.says("sent delay/0/0@");
}

#[test]
fn lines_keep_their_digits_and_take_the_flags_as_defaults() {
    let input = "\u{feff}{\"id\": 12345678901234567890123, \"value\": {\"b\": 1.10, \"a\": []}}\r\n\
                 {\"until\": 1798200000000, \"target\": \"u\", \"value\": \"\", \"key\": null}\r\n";
    let mut send = kdelay("send --dry-run --target t --for 1h --max-delay 99999d --file -");
    let lines = send.feed(input.as_bytes()).exits(0).lines();
    assert_eq!(column(&lines, "id"), ["12345678901234567890123", "null"]);
    assert_eq!(column(&lines, "value"), ["{\"b\": 1.10, \"a\": []}", ""]);
    assert_eq!(column(&lines, "target"), ["t", "u"]);
    assert_eq!(lines[1]["due"], 1_798_200_000_000_u64);
    let from_a_data_frame = send.feed(br#"{"id": 42.0, "until": 1798200000000.0}"#).exits(0);
    assert_eq!(column(&from_a_data_frame.lines(), "id"), ["42"]);
    send.feed(b"\xff\xfe{\0}\0").exits(1).says("line 1 is not UTF-8");
    send.feed(b"{}\r{}\r").exits(1).says("carriage return");
}

#[test]
fn a_blank_field_is_left_out_but_a_blank_flag_is_refused() {
    let row =
        json!({"id": "", "target": " ", "for": "", "until": 1_798_200_000_000_u64, "zone": ""});
    let mut send = kdelay("send --dry-run --target t --for 1h --max-delay 99999d --file -");
    let line = send.feed(row.to_string().as_bytes()).exits(0).lines().remove(0);
    assert_eq!(line["headers"], json!([["delay-target", "t"], ["delay-until", "1798200000000"]]));
    kdelay("send --dry-run -t t --for 1h --id ''").run().exits(2).says("--id").says("empty");
}

#[test]
fn send_refuses_what_the_service_would() {
    kdelay("send --dry-run -t t --for 15").run().exits(1).says("unit");
    kdelay("send --dry-run -t t --for -5s").run().exits(1).says("negative");
    kdelay("send --dry-run -t t --until 1798200000").run().exits(1).says("seconds");
    kdelay("send --dry-run -t delay.dead --for 1s").run().exits(1).says("own topics");
    kdelay("send --dry-run --for 1s").run().exits(1).says("--target");
}

#[test]
fn an_etf1_intake_gets_its_own_wire_format() {
    let dev = Dev::start("--dialect etf1 --topic t");
    dev.cli("send --dialect etf1 -t t --for 1h --id a --value v").run().exits(0);
    dev.cli("send --dialect etf1 -t t --for 0s --id b --key k --value v").run().exits(0);
    assert_eq!(dev.collect("t").wait_for(1, seconds(30))[0].key.as_deref(), Some(&b"k"[..]));
    for option in ["--tag x", "--if-pending keep", "--max-wait 1s", "--remember 1s"] {
        let send = format!("send --dialect etf1 -t t --for 1h --id c --value v {option}");
        dev.cli(&send).run().exits(1).says("an etf1 intake has no");
    }
    dev.cli("pause a -t t").run().exits(1).says("cannot pause");
    dev.cli("send --dialect etf1 -t t --for 1h --id c --value v").run().exits(0);
    dev.cli("cancel --id-prefix c --yes").run().exits(0).says("cancelled 1");
    dev.cli("reschedule a -t t --now").run().exits(1).says("no reschedule");
    dev.cli("cancel a").run().exits(0).says("a is cancelled");
}

#[test]
fn dead_letters_are_listed_and_resent_once_asked() {
    let dev = Dev::start("--topic t");
    let request = || Record::to("delay").header("delay-target", "t");
    let late =
        request().header("delay-until", "2020-01-01T00:00:00Z").header("delay-max-late", "1s");
    dev.producer().send(late.header("delay-id", "late").value("again"));
    eventually(seconds(30), "one to die", || dev.cli("dead ls --json").run().lines().len() == 1);
    dev.producer().send(request().header("delay-for", "soon"));
    eventually(seconds(30), "two to die", || dev.cli("dead ls --json").run().lines().len() == 2);
    let letters = dev.cli("dead ls --json").run().exits(0).lines();
    assert_eq!(column(&letters, "reason"), ["invalid-request", "too-late"]);

    let dry = dev.cli("dead resend --all --dry-run --json").run().exits(4);
    assert_eq!(column(&dry.lines(), "outcome"), ["would-resend", "refused"]);
    dev.cli("dead resend").run().exits(2);
    dev.cli("dead resend 0/99 7/0").run().exits(4).says("resent 0, refused 2");
    dev.cli("dead resend --reason too-late").run().exits(0).says("resent 1, refused 0");

    // Had the dry run sent anything, it would be here before this one.
    dev.cli("send -t t --for 300ms --value last").run().exits(0);
    let deliveries = dev.collect("t").wait_for(2, seconds(30));
    assert_eq!([deliveries[0].value_text(), deliveries[1].value_text()], ["again", "last"]);
    assert_eq!(deliveries[0].header("delayed-id"), Some("late"));
    assert_eq!(deliveries[0].due(), Some(1_577_836_800_000));
}

#[test]
fn a_producers_text_never_steers_the_terminal() {
    let dev = Dev::start("--topic t");
    let nasty = "a\u{1b}[2J\u{9b}\u{202e}\nb";
    let request = || Record::to("delay").key(nasty).value(nasty).header("delay-id", nasty);
    dev.producer().send(request().header("delay-target", nasty));
    dev.producer().send(
        request()
            .header("delay-target", "t")
            .header("delay-for", "1h")
            .header("delay-tag", nasty)
            .header(nasty, nasty),
    );
    dev.api.wait_for_pending(1);
    for (line, takes_id) in [("ls", false), ("dead ls", false), ("get", true), ("trace", true)] {
        for format in ["", "--json"] {
            let ran = dev.cli(&format!("{line} {format}")).args(takes_id.then_some(nasty)).run();
            let ran = ran.exits(0).hides("\u{1b}").hides("\u{9b}").hides("\u{202e}").hides("\nb");
            if !format.is_empty() {
                assert_eq!(ran.lines()[0]["id"], nasty);
            }
        }
    }
}

#[test]
fn a_service_that_is_not_there_is_named_with_its_flag() {
    let port = Port::free();
    kdelay(&format!("ls --url {port}")).run().exits(1).says("--url").says(&port.to_string());
    kdelay(&format!("ls --url ftp://{port}")).run().exits(2).says("HTTP and HTTPS");
}

#[test]
fn completions_cover_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        kdelay(&format!("completions {shell}")).run().exits(0).says("resend").says("max-late");
    }
}

#[test]
fn each_command_has_a_manual_page() {
    let scratch = scratch_dir();
    kdelay("man").arg(scratch.path()).run().exits(0);
    let page = |name: &str| std::fs::read_to_string(scratch.path().join(name)).unwrap();
    assert!(page("kdelay.1").contains(r"kdelay\-advance(1)"));
    assert!(page("kdelay-dead-resend.1").contains(r"\-\-dry\-run"));
    assert!(!scratch.path().join("kdelay-man.1").exists());
}
