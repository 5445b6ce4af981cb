//! The programs that run the examples, as `.ci/install-clients` installs them.

use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) fn example(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/examples").join(path)
}

fn installed(path: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().expect("a home").join(".cache"));
    let path = cache.join("kdelay-tools").join(path);
    assert!(path.exists(), "{} is missing; run .ci/install-clients", path.display());
    path
}

#[track_caller]
pub(crate) fn require(program: impl AsRef<Path>, version_flag: &str) {
    let program = program.as_ref();
    let works =
        Command::new(program).arg(version_flag).output().is_ok_and(|it| it.status.success());
    assert!(works, "{} is missing; run .ci/install-clients", program.display());
}

pub(crate) fn python(script: PathBuf) -> Command {
    let mut python = Command::new(installed("python/bin/python"));
    python.arg(script);
    python
}

pub(crate) fn node(script: PathBuf) -> Command {
    let mut node = Command::new("node");
    node.env("NODE_PATH", installed("node/node_modules")).arg(script);
    node
}

/// Set for a quick start. Add a class path, and a main class or a source file.
pub(crate) fn java() -> Command {
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
    java
}

pub(crate) fn java_client(version: &str, source: PathBuf) -> Command {
    let client = format!("org.apache.kafka:kafka-clients:{version}");
    let class_path = kdelay_testkit::maven_class_path(&["org.slf4j:slf4j-simple:1.7.36", &client]);
    let mut java = java();
    java.env("CLASSPATH", class_path.unwrap()).arg(source);
    java
}
