//! Holds the files of `deploy/` against the real binary and the tools that read them.

mod api_server;
mod chart;
#[path = "../cli_support/mod.rs"]
mod cli_support;
mod launch;
mod packaging;
mod prometheus;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde::Deserialize;
use serde_json::Value;

/// A path from the repository's root.
fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(project(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn yaml_documents(text: &str) -> Vec<Value> {
    let documents = serde_yaml_ng::Deserializer::from_str(text);
    documents.map(|document| Value::deserialize(document).unwrap()).collect()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// The words of `line` as a command, run from the repository's root.
fn tool(line: &str) -> Command {
    let words = shlex::split(line).expect("balanced quotes");
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(project(""));
    command
}

fn run(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| {
        panic!("cannot run {:?}: {error}; .ci/install-tools installs it", command.get_program())
    })
}

/// The standard output of a command that must succeed.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = run(command);
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{command:?}:\n{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

/// The standard error of a command that must fail.
#[track_caller]
fn fails(command: &mut Command) -> String {
    let output = run(command);
    assert!(!output.status.success(), "{command:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}
