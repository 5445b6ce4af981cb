//! The clients that no example has create a topic, produce, and consume in a group on `kdelay dev`.

use std::path::{Path, PathBuf};
use std::process::Command;

use kdelay_testkit::DEFAULT_KAFKA_VERSION;

use crate::stage::Stage;
use crate::tools::{java_client, python};

fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/examples/clients").join(name)
}

#[track_caller]
fn round_trip(command: Command, args: &[&str]) {
    let stage = Stage::dev();
    assert_eq!(stage.run(command, args), "hello");
    // `dev` would have created it with one.
    assert_eq!(stage.admin().partitions(&stage.target).unwrap().len(), 3);
    stage.collect(&stage.target).expect_values(&["hello"]);
}

#[test]
fn java_3() {
    round_trip(java_client("3.9.1", program("RoundTrip.java")), &[]);
}

#[test]
fn java_4() {
    round_trip(java_client(DEFAULT_KAFKA_VERSION, program("RoundTrip.java")), &[]);
}

#[test]
fn kafka_python() {
    round_trip(python(program("round_trip.py")), &["kafka-python"]);
}

#[test]
fn aiokafka() {
    round_trip(python(program("round_trip.py")), &["aiokafka"]);
}

#[test]
fn librdkafka() {
    round_trip(python(program("round_trip.py")), &["librdkafka"]);
}
