//! The examples that are one file each.

use std::process::Command;

use kdelay_testkit::{DEFAULT_KAFKA_VERSION, PATIENCE, Record, eventually, unique_name};

use crate::stage::{Stage, on_kafka_and_dev};
use crate::tools::{example, java_client, node, python, require};

const PENDING: &str = "kdelay_pending_messages";
const CANCELLED: &str = "kdelay_cancelled_total";

on_kafka_and_dev!(
    kcat_schedules_cancels_and_consumes,
    node_creates_a_topic_schedules_cancels_and_consumes,
    go_creates_a_topic_schedules_reschedules_and_consumes,
    python_cancels_what_java_scheduled,
    python_retries_a_failed_call_in_a_topic_of_its_own,
);

fn only_the_second_reminder_arrives(stage: &Stage, command: Command) {
    assert_eq!(stage.run(command, &[]), "stretch");
    stage.wait_for_metric(CANCELLED, 1);
    stage.wait_for_metric(PENDING, 0);
    stage.collect(&stage.target).expect_values(&["stretch"]);
}

fn kcat_schedules_cancels_and_consumes(stage: &Stage) {
    require("kcat", "-V");
    stage.admin().create_topic(&stage.target, 1);
    let mut shell = Command::new("sh");
    shell.arg(example("kcat/remind.sh"));
    only_the_second_reminder_arrives(stage, shell);
}

fn node_creates_a_topic_schedules_cancels_and_consumes(stage: &Stage) {
    only_the_second_reminder_arrives(stage, node(example("node/remind.js")));
    assert_eq!(stage.admin().partitions(&stage.target).unwrap().len(), 3);
}

fn go_creates_a_topic_schedules_reschedules_and_consumes(stage: &Stage) {
    require("go", "version");
    let mut go = Command::new("go");
    go.current_dir(example("go")).args(["run", "."]);
    assert_eq!(stage.run(go, &[]), r#"{"loan":7}"#);
    stage.wait_for_metric("kdelay_rescheduled_total", 1);
    stage.wait_for_metric(PENDING, 0);
    assert_eq!(stage.admin().partitions(&stage.target).unwrap().len(), 3);
}

fn python_cancels_what_java_scheduled(stage: &Stage) {
    stage.admin().create_topic(&stage.target, 1);
    let java = || java_client(DEFAULT_KAFKA_VERSION, example("java/ScheduleExpiry.java"));
    let orders: Vec<_> = (1..10).map(|number| format!("order-{number}")).collect();
    let orders: Vec<_> = orders.iter().map(String::as_str).collect();
    stage.run(java(), &[&["PT15M"][..], &orders].concat());
    stage.run(python(example("python/cancel.py")), &orders);
    stage.run(java(), &["PT0.5S", "order-0"]);

    stage.wait_for_metric(CANCELLED, 9);
    stage.collect(&stage.target).expect_values(&["expire order-0"]);
    stage.wait_for_metric(PENDING, 0);
}

fn python_retries_a_failed_call_in_a_topic_of_its_own(stage: &Stage) {
    let retry_topic = unique_name("retries");
    [&stage.target, &retry_topic].into_iter().for_each(|it| stage.admin().create_topic(it, 1));
    stage.producer().send(Record::to(&stage.target).value("charge").header("trace", "t-1"));
    let consumer =
        stage.start(python(example("python/retry.py")), &[&retry_topic, "200ms,400ms,1s"]);
    eventually(PATIENCE, "the call to succeed", || consumer.output().contains("done: charge"));

    let retries = stage.collect(&retry_topic).exactly(2);
    let headers = retries.iter().map(|it| (it.header("delayed-attempt"), it.header("trace")));
    assert_eq!(headers.collect::<Vec<_>>(), [(Some("1"), Some("t-1")), (Some("2"), Some("t-1"))]);
    stage.collect(&stage.target).expect_values(&["charge"]);
}
