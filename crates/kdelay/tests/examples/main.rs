//! Runs the programs in `docs/examples` against real Kafka. `.ci/install-clients` installs what
//! they need, and a test whose client is missing fails.

use std::path::{Path, PathBuf};
use std::process::Command;

use kdelay_testkit::{Cluster, PATIENCE, Process, Record, Scenario, seconds};

const PENDING: &str = "kdelay_pending_messages";
const CANCELLED: &str = "kdelay_cancelled_total";

fn scenario() -> Scenario<'static> {
    Scenario::new(env!("CARGO_BIN_EXE_kdelay"), Cluster::shared(), 4)
}

fn example(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/examples").join(path)
}

#[track_caller]
fn require(program: impl AsRef<Path>, args: &[&str]) {
    let program = program.as_ref();
    let works = Command::new(program).args(args).output().is_ok_and(|it| it.status.success());
    assert!(works, "{} is missing or incomplete; run .ci/install-clients", program.display());
}

/// Runs a script in the virtual environment that `.ci/install-clients` makes.
fn python(script: &str) -> Command {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().expect("a home").join(".cache"));
    let interpreter = cache.join("kdelay-tools/python/bin/python");
    require(&interpreter, &["-c", "import confluent_kafka"]);
    let mut command = Command::new(interpreter);
    command.arg(example(script));
    command
}

/// Every example takes the brokers, the intake and a topic first.
fn start(scene: &Scenario, mut command: Command, args: &[&str]) -> Process {
    command.args([&scene.kafka.bootstrap(), &scene.intake, &scene.target]).args(args);
    Process::spawn(&format!("{command:?}"), command)
}

#[track_caller]
fn assert_succeeds(mut process: Process, last_line: Option<&str>) {
    // Long enough for Go to compile its client.
    assert!(process.wait_for_exit(seconds(300)).success());
    if last_line.is_some() {
        assert_eq!(process.output().lines().last(), last_line);
    }
}

#[test]
fn kcat_schedules_cancels_and_consumes() {
    require("kcat", &["-V"]);
    let scene = scenario();
    let service = scene.service().start();
    let mut shell = Command::new("sh");
    shell.arg(example("kcat/remind.sh"));
    assert_succeeds(start(&scene, shell, &[]), Some("stretch"));
    service.wait_for_metric(CANCELLED, 1);
    service.wait_for_metric(PENDING, 0);
    scene.deliveries().expect_values(&["stretch"]);
}

#[test]
fn go_schedules_reschedules_and_consumes() {
    require("go", &["version"]);
    let scene = scenario();
    let service = scene.service().start();
    let mut go = Command::new("go");
    go.current_dir(example("go")).args(["run", "."]);
    assert_succeeds(start(&scene, go, &[]), Some(r#"{"loan":7}"#));
    service.wait_for_metric("kdelay_rescheduled_total", 1);
    service.wait_for_metric(PENDING, 0);
}

#[test]
fn python_cancels_what_java_scheduled() {
    let (scene, cancel) = (scenario(), python("python/cancel.py"));
    let service = scene.service().start();
    let orders: Vec<_> = (0..10).map(|number| format!("order-{number}")).collect();
    let orders: Vec<_> = orders.iter().map(String::as_str).collect();
    let mut java = scene.kafka.java().command(&["-XX:TieredStopAtLevel=1"]);
    java.arg(example("java/ScheduleExpiry.java"));
    assert_succeeds(start(&scene, java, &[&["PT8S"][..], &orders].concat()), None);
    assert_succeeds(start(&scene, cancel, &orders[1..]), None);

    service.wait_for_metric(CANCELLED, 9);
    scene.deliveries().expect_values(&["expire order-0"]);
    service.wait_for_metric(PENDING, 0);
}

#[test]
fn python_retries_a_failed_call_in_a_topic_of_its_own() {
    let (scene, retry) = (scenario(), python("python/retry.py"));
    let retry_topic = scene.new_target(|topic| topic);
    let _service = scene.service().start();
    scene.producer.send(Record::to(&scene.target).value("charge").header("trace", "t-1"));
    let consumer = start(&scene, retry, &[&retry_topic, "200ms,400ms,1s"]);
    kdelay_testkit::eventually(PATIENCE, "the call to succeed", || {
        consumer.output().contains("done: charge")
    });

    let retries = scene.kafka.collect(&[&retry_topic]).exactly(2);
    let headers = retries.iter().map(|it| (it.header("delayed-attempt"), it.header("trace")));
    assert_eq!(headers.collect::<Vec<_>>(), [(Some("1"), Some("t-1")), (Some("2"), Some("t-1"))]);
    scene.deliveries().expect_values(&["charge"]);
}
