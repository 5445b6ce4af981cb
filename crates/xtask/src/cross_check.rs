//! Type-checks the binary for macOS, from any machine.

use anyhow::Result;

use crate::command::{cargo, succeed};

const TARGET: &str = "aarch64-apple-darwin";
/// The `links` names of the C libraries, which only that platform's own compiler could build.
const LIBRARIES: [&str; 6] = ["curl", "mimalloc", "openssl", "rdkafka", "z", "zstd"];

pub(crate) fn run() -> Result<()> {
    succeed(std::process::Command::new("rustup").args(["target", "add", TARGET]))?;
    let mut check = cargo(&format!("clippy --locked --package kdelay --target {TARGET}"));
    for library in LIBRARIES {
        // Any setting for a library takes the place of its build script.
        check.arg("--config").arg(format!("target.{TARGET}.{library}.rustc-link-lib=[]"));
    }
    succeed(check.args(["--", "-D", "warnings"]))
}
