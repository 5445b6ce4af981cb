//! Settings: where they come from, how wrong ones are refused, and that secrets stay secret.

mod cli_support;

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use cli_support::{Api, Dev, Ran, Run, column, items, kdelay};
use kdelay_testkit::{Port, Process, eventually, scratch_dir, seconds};
use serde_json::json;
use tempfile::TempDir;

const SECRET: &str = "hunter2hunter2";

/// A directory for files, and addresses at which nothing listens.
struct Desk {
    dir: TempDir,
    broker: Port,
    http: Port,
}

impl Desk {
    fn new() -> Self {
        Self { dir: scratch_dir(), broker: Port::free(), http: Port::free() }
    }

    fn file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    fn with(&self, toml: &str, line: &str) -> Command {
        let mut command = kdelay(line);
        command.env("KDELAY_CONFIG", self.file("kdelay.toml", toml));
        command.env("KDELAY_BROKERS", self.broker.to_string());
        command.env("KDELAY_HTTP", self.http.to_string()).current_dir(self.dir.path());
        command
    }

    /// Settles every setting as `serve` does, and needs no broker.
    fn settle(&self, toml: &str, flags: &str) -> Command {
        self.with(toml, &format!("doctor --requirements {flags}"))
    }
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let desk = Desk::new();
    let toml = "default-target = 'from-file'\ndefault-delay = '1h'";
    let target = |flags: &str, variable: &str| {
        let mut send = desk.with(toml, &format!("send --dry-run {flags}"));
        column(&send.env("KDELAY_DEFAULT_TARGET", variable).run().exits(0).lines(), "target")
    };
    assert_eq!(target("", ""), ["from-file"], "an empty variable is an unset one");
    assert_eq!(target("", "from-variable"), ["from-variable"]);
    assert_eq!(target("--default-target from-flag", "from-variable"), ["from-flag"]);
}

#[test]
fn properties_have_the_same_order_and_may_come_from_files() {
    let desk = Desk::new();
    // librdkafka refuses the wrong value only if it is the one that wins.
    let toml = "[kafka]\nlinger.ms = 'wrong'";
    let (right, wrong) = (desk.file("right", "5\r\n"), desk.file("wrong", "wrong\n"));
    desk.settle(toml, "").run().exits(1).says("linger.ms");
    desk.settle(toml, "").env("KDELAY_X_LINGER_MS", "5").run().exits(0);
    desk.settle(toml, "").env("KDELAY_XFILE_LINGER_MS", &right).run().exits(0);
    desk.settle("", "").env("KDELAY_XFILE_LINGER_MS", &wrong).run().exits(1);
    desk.settle("", "-X linger.ms=5").env("KDELAY_XFILE_LINGER_MS", &wrong).run().exits(0);
    desk.settle(toml, "--property-file linger.ms=right").run().exits(0);
    desk.settle("[kafka-files]\nlinger.ms = 'absent'", "").run().exits(1).says("absent");
    desk.settle("", "-X group.id=mine").run().exits(1).says("group.id cannot be set");
    desk.settle("", "").env("KDELAY_X_ACKS", "1").run().exits(1).says("acks cannot be set");
}

#[test]
fn a_wrong_file_is_refused_by_line_and_key() {
    let desk = Desk::new();
    for (toml, problem) in [
        ("\ndata_dir = 'x'", "line 2: `data_dir`: no such key"),
        ("[intakes.a]\nworkers = 2", "line 2: `workers`: no such key"),
        ("[http]\nport = 1", "line 2: `http.port`: no such key"),
        ("[[intake]]\ntopic = 'a'", "[intakes.TOPIC]"),
        ("[mistake]", "`mistake`"),
        ("target-grace = 60", "line 1: `target-grace`"),
        ("min-free-disk = 64", "give a unit"),
        ("workers = 0", "line 1: `workers`"),
        ("workers = [1, 2]", "takes one value"),
        ("overdue-limit = '0s'", "above zero"),
        ("[intakes.a]\noverdue-limit = 1", "line 2: `overdue-limit`: \"1\" has no unit"),
        ("[intakes.a]\netf1-partitioner = 'fnv1a'", "consistent_random or murmur2_random"),
        ("events = 'some'", "named, all or off"),
        ("[intakes.a]\ndelivery = 'at-most-once'", "exactly-once or at-least-once"),
        ("log-level = 'verbose'", "not one of off, error"),
        ("log-format = 'xml'", "text, json"),
        ("allow-target = []", "the list is empty"),
        ("allow-target = ['^orders$']", "no target can match"),
        ("[rate-limits]\nemails = 0", "line 2: `emails`: give messages a second"),
        ("intake = 'a'\n[intakes.b]", "line 1: `intake`"),
        ("[intakes.a]\n[intakes.'a.dead']", "a.dead belongs to the intake a"),
        ("[intakes.a]\ndefault-target = 'b'\n[intakes.b]", "--default-target of a"),
        ("default-delay = '2h'\nmax-delay = '1h'", "--max-delay"),
        ("workers = 1\nworkers = 2", "line 2"),
        (&format!("intake = '{}'", "x".repeat(243)), "1 to 242"),
        (&format!("[intakes.{}]", "x".repeat(243)), "1 to 242"),
    ] {
        desk.settle(toml, "").run().exits(1).says(problem);
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let desk = Desk::new();
    let toml = "intake = 'later'\npartitions = 1_2\nallow-target = ['a.*', 'b']\n";
    let clean = desk.settle(toml, "").run().exits(0).says("--topic later --partitions 12");
    let windows = format!("\u{feff}{}", toml.replace('\n', "\r\n"));
    assert_eq!(desk.settle(&windows, "").run().exits(0).out, clean.out);
}

#[test]
fn no_message_repeats_a_secret() {
    let desk = Desk::new();
    let refused = |ran: Ran| ran.exits(1).hides(SECRET);
    for toml in [
        "[kafka]\nsasl.password = SECRET",
        "[kafka]\nsasl.password = \"SECRET",
        "[kafka]\nsasl.pasword = 'SECRET'",
        "kafka = 'sasl.password=SECRET'",
        "sasl.password = 'SECRET'",
        "token = 'SECRET'\ntoken = 'SECRET'",
        "token = ['SECRET', 'SECRET']",
        "token = 'SECRET SECRET'",
    ] {
        refused(desk.settle(&toml.replace("SECRET", SECRET), "").run());
    }
    refused(desk.settle("", &format!("-X sasl.password:{SECRET}")).run());
    for command in ["serve", "ls", "send"] {
        let mut help = kdelay(&format!("{command} --help"));
        for variable in ["KDELAY_TOKEN", "KDELAY_X_SASL_PASSWORD", "KDELAY_BROKERS", "KDELAY_URL"] {
            help.env(variable, SECRET);
        }
        help.run().exits(0).hides(SECRET);
    }
}

#[test]
fn probes_answer_and_sigterm_works_while_no_broker_does() {
    let desk = Desk::new();
    let mut serve = desk.with("log-format = 'json'\nlog-level = 'debug'", "serve");
    serve.env("KDELAY_TOKEN", SECRET).env("KDELAY_X_SASL_PASSWORD", SECRET);
    let mut process = Process::spawn("kdelay serve", serve);
    let api = Api::at(format!("http://{}", desk.http));
    eventually(seconds(30), "the probe", || api.answers("/healthz"));
    assert_eq!(api.raw("GET", "/readyz", &[], "").unwrap().status(), 503);
    assert_eq!(process.terminate(seconds(5)).code(), Some(0));

    let ran = Ran { code: None, out: process.output(), err: String::new() }.hides(SECRET);
    assert_eq!(ran.lines()[0]["message"], "starting");
}

#[test]
fn sigterm_in_the_first_moments_ends_it_cleanly() {
    let desk = Desk::new();
    for round in 0..40 {
        let mut process = Process::spawn("kdelay serve", desk.with("", "serve"));
        let deadline = Instant::now() + seconds(30);
        // With no pause, so that the signal comes while the first client is being set up.
        while TcpStream::connect(desk.http.address()).is_err() {
            assert!(Instant::now() < deadline, "it never listened");
        }
        std::thread::sleep(Duration::from_micros(200 * round));
        assert_eq!(process.terminate(seconds(30)).code(), Some(0));
    }
}

#[test]
fn an_unreachable_broker_is_named_with_its_flag() {
    let desk = Desk::new();
    desk.with("", "serve").run().exits(1).says("--brokers").says(&desk.broker.to_string());
}

#[test]
fn a_port_in_use_is_named_with_its_flag() {
    let desk = Desk::new();
    let _taken = TcpListener::bind(desk.http.address()).unwrap();
    desk.with("", "serve").run().exits(1).says("--http");
    desk.with("", &format!("dev --port {}", desk.http.address().port()))
        .run()
        .exits(1)
        .says("--port");
}

#[test]
fn each_intake_of_a_file_has_its_own_rules() {
    let desk = Desk::new();
    let toml = "default-delay = '1h'\n\
                [intakes.mail]\ndefault-target = 'emails.out'\n\
                [intakes.jobs]\nallow-target = ['jobs-*']\nevents = 'off'\n\
                [rate-limits]\nemails.out = 2.5";
    let path = desk.file("two.toml", toml);
    let dev = Dev::start_with("", |command| _ = command.env("KDELAY_CONFIG", &path));
    let service = dev.api.get("/service");
    assert_eq!(column(items(&service["intakes"]), "events"), ["off", "named"]);

    assert_eq!(dev.api.post("/messages?intake=mail", json!({}))["target"], "emails.out");
    let elsewhere = json!({"target": "emails.out"});
    assert_eq!(dev.api.call("POST", "/messages?intake=jobs", Some(&elsewhere)).0, 400);
    dev.cli("stats").run().exits(1).says("jobs, mail").says("--intake");
    eventually(seconds(30), "the limit to show", || {
        dev.api.get("/stats?intake=mail")["targets"][0]["rate_limit"] == 2.5
    });
    desk.with(toml, "send --dry-run").run().exits(1).says("--intake");
    desk.with(toml, "send --dry-run --intake mail").run().exits(0).says("emails.out");
}

#[test]
fn the_manual_names_every_flag_and_its_example_is_valid() {
    let manual = include_str!("../../../docs/configuration.md");
    let help = kdelay("serve --help").run().exits(0).out;
    let flags = help.split_whitespace().map(|word| word.trim_end_matches([',', '.']));
    for flag in flags.filter(|word| word.starts_with("--") && !word.contains(['[', ']', '='])) {
        assert!(flag == "--help" || manual.contains(&format!("`{flag}")), "{flag} is not there");
    }
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let desk = Desk::new();
    let mut settle = desk.settle(example, "-X sasl.password=x");
    settle.env("KDELAY_TOKEN", SECRET).run().exits(0).says("--topic reminders.state");
}

#[test]
fn every_example_of_signing_in_is_valid() {
    let examples: Vec<_> = include_str!("../../../docs/sign-in.md").split("```toml\n").collect();
    assert!(examples.len() > 6);
    for example in examples[1..].iter().map(|rest| rest.split("```").next().unwrap()) {
        let desk = Desk::new();
        let secrets = "-X sasl.password=x -X sasl.oauthbearer.client.secret=x";
        let settled = desk.settle(example, secrets).env_remove("KDELAY_BROKERS").run();
        match example.contains("GSSAPI") && !cfg!(feature = "kerberos") {
            true => settled.exits(1).says("--features kerberos"),
            false => settled.exits(0),
        };
    }
}

#[test]
fn a_pattern_that_no_acl_can_say_is_not_widened_into_one() {
    let patterns = "--allow-target *.retry --allow-target a*z --allow-target jobs-*";
    let out = kdelay(&format!("doctor --requirements {patterns}")).run().exits(0).out;
    assert_eq!(out.matches("# No ACL can say").count(), 2);
    kdelay("doctor --requirements").run().exits(0).says("--topic TARGET");
    kdelay("doctor --requirements -t __consumer_offsets").run().hides("--topic __consumer");
    assert!(out.contains("--topic jobs- --resource-pattern-type prefixed"), "{out}");
    assert!(!out.contains("--topic '*'") && !out.contains("--topic a "), "{out}");
}
