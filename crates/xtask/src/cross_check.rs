//! Type-checks the binary for the platforms that CI has no machine for.

use anyhow::Result;

use crate::command::{cargo, succeed};

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "aarch64-unknown-linux-gnu"];
/// The `links` names of the C libraries, which only that platform's own compiler could build.
const LIBRARIES: [&str; 6] = ["curl", "mimalloc", "openssl", "rdkafka", "z", "zstd"];

pub(crate) fn run() -> Result<()> {
    succeed(std::process::Command::new("rustup").args(["target", "add"]).args(TARGETS))?;
    for target in TARGETS {
        let mut check = cargo(&format!("clippy --locked --package kdelay --target {target}"));
        for library in LIBRARIES {
            // Any setting for a library takes the place of its build script.
            check.arg("--config").arg(format!("target.{target}.{library}.rustc-link-lib=[]"));
        }
        succeed(check.args(["--", "-D", "warnings"]))?;
    }
    Ok(())
}
