//! Development chores, run as `cargo xtask`.
//!
//! It depends on none of the workspace's crates, so it starts without compiling librdkafka.

mod command;
mod cross_check;
mod dist;
mod image;
mod sanitize;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, value_parser};

use crate::command::{cargo, succeed};

// `kdelay-testkit` reads these.
const KAFKA_VERSION_VARIABLE: &str = "KDELAY_TEST_KAFKA_VERSION";
const SEED_VARIABLE: &str = "KDELAY_TEST_SEED";
const SOAK_FREEZES_VARIABLE: &str = "KDELAY_TEST_SOAK_FREEZES";

/// Development chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the archive, the OCI image and their checksums for this machine's architecture, and
    /// try them. Needs Linux, cargo-zigbuild, zig and buildah
    Dist {
        /// Where they go
        #[arg(long, default_value = "target/dist")]
        out: PathBuf,
    },
    /// Check the Rust code for macOS, without building the C libraries
    CrossCheck,
    /// Run Apache Kafka on loopback until Ctrl-C, keeping nothing. Needs Java 17 and Maven
    Kafka {
        /// Kafka release to fetch through Maven [default: the one that the tests use]
        #[arg(long, env = KAFKA_VERSION_VARIABLE)]
        version: Option<String>,
        /// Number of brokers
        #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=9))]
        brokers: u16,
        /// Port of the first broker; the others take the ports after it
        #[arg(long, default_value_t = 9092, value_parser = value_parser!(u16).range(1..=65_000))]
        port: u16,
    },
    /// Test the unsafe code, and librdkafka under it, with AddressSanitizer and LeakSanitizer.
    /// Needs Linux, rustup's nightly toolchain, libasan, OpenSSL's headers, Java 17 and Maven
    Sanitize {
        /// Where to build, since nothing is shared with other builds
        #[arg(long, default_value = "target/sanitize")]
        target_dir: PathBuf,
    },
    /// Take kdelay through idle spells, bursts and broker freezes, on two brokers with shrunk
    /// timers and the topic rules of hosted clusters. Needs Java 17, Maven and openssl
    Soak {
        /// Freezes of 2 to 40 s on each broker; 100 take over half an hour
        #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=10_000))]
        freezes: u32,
        /// Chooses the freezes' lengths, the bursts and the requests
        #[arg(long, env = SEED_VARIABLE, default_value_t = 1)]
        seed: u64,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Dist { out } => dist::run(&out),
        Task::CrossCheck => cross_check::run(),
        Task::Kafka { version, brokers, port } => kafka(version, brokers, port),
        Task::Sanitize { target_dir } => sanitize::run(&target_dir),
        Task::Soak { freezes, seed } => soak(freezes, seed),
    }
}

fn soak(freezes: u32, seed: u64) -> Result<()> {
    // The whole workspace, so that the dependencies of the other tests' build serve.
    let mut cargo =
        cargo("test --workspace --all-features --test soak -- --nocapture --test-threads=2");
    succeed(
        cargo.env(SOAK_FREEZES_VARIABLE, freezes.to_string()).env(SEED_VARIABLE, seed.to_string()),
    )
}

fn kafka(version: Option<String>, brokers: u16, port: u16) -> Result<()> {
    let mut cargo =
        cargo(&format!("run --quiet --package kdelay-testkit --example kafka -- {brokers} {port}"));
    succeed(cargo.envs(version.map(|version| (KAFKA_VERSION_VARIABLE, version))))
}
