//! Development chores, run as `cargo xtask`.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::{Parser, value_parser};
use kdelay_testkit::{
    Cluster, DEFAULT_KAFKA_VERSION, KAFKA_VERSION_VARIABLE, SEED_VARIABLE, SOAK_FREEZES_VARIABLE,
};

/// Development chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run Apache Kafka on loopback until Ctrl-C, keeping nothing. Needs Java 17 and Maven
    Kafka {
        /// Kafka release to fetch through Maven
        #[arg(long, env = KAFKA_VERSION_VARIABLE, default_value = DEFAULT_KAFKA_VERSION)]
        version: String,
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

fn main() -> ExitCode {
    match Task::parse() {
        Task::Kafka { version, brokers, port } => kafka(&version, brokers, port),
        Task::Sanitize { target_dir } => sanitize(&target_dir),
        Task::Soak { freezes, seed } => soak(freezes, seed),
    }
}

fn sanitize(target_dir: &Path) -> ExitCode {
    const KNOWN_LEAKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/known-leaks.txt");
    let suites: [&[&str]; 3] = [
        &["--lib", "client::"],
        &["--test", "embedded", "--test", "client"],
        &["--test", "calls", "librdkafka::"],
    ];
    for suite in suites {
        let mut cargo = Command::new("rustup");
        cargo.args(["run", "nightly", "cargo", "test", "-p", "kdelay-kafka"]);
        cargo.args(["--features", "real-kafka"]);
        // With a target named, build scripts and macros are left uninstrumented.
        cargo.args(["--target", "host-tuple", "--target-dir"]).arg(target_dir);
        // Unoptimised code builds sooner, and keeps every access.
        cargo.args(["--config", "profile.dev.opt-level=0"]);
        cargo.args(["--config", r#"profile.dev.package."*".opt-level=0"#]).args(suite);
        cargo.envs([
            ("RUSTFLAGS", "-Zsanitizer=address"),
            ("CFLAGS", "-fsanitize=address -fno-omit-frame-pointer -O0"),
            // The sanitizers do not see threads that glibc's `thrd_create` starts. With that name
            // gone, librdkafka's `configure` falls back on pthreads.
            ("CPPFLAGS", "-Dthrd_create=pthread_based_thrd_create"),
            ("ASAN_OPTIONS", "detect_leaks=1:detect_stack_use_after_return=1"),
            ("LSAN_OPTIONS", &format!("suppressions='{KNOWN_LEAKS}'")),
            ("OPENSSL_NO_VENDOR", "1"),
        ]);
        match cargo.status() {
            Ok(status) if status.success() => {}
            Ok(_) => return ExitCode::FAILURE,
            Err(error) => {
                eprintln!(
                    "error: cannot run rustup, which provides the nightly toolchain: {error}"
                );
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn soak(freezes: u32, seed: u64) -> ExitCode {
    let mut cargo = Command::new(env!("CARGO"));
    // The whole workspace, so that the dependencies of the other tests' build serve.
    cargo.args(["test", "--workspace", "--all-features", "--test", "soak"]);
    cargo.args(["--", "--nocapture", "--test-threads=2"]);
    cargo.env(SOAK_FREEZES_VARIABLE, freezes.to_string()).env(SEED_VARIABLE, seed.to_string());
    let status = cargo.status().expect("cargo started this program");
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn kafka(version: &str, brokers: u16, port: u16) -> ExitCode {
    eprintln!("Starting Kafka {version}...");
    let builder = Cluster::builder().version(version).brokers(brokers).first_port(port);
    match builder.try_start() {
        Ok(cluster) => {
            println!("{}", cluster.bootstrap());
            eprintln!("Ready. Ctrl-C stops the brokers and removes their data.");
            loop {
                std::thread::park();
            }
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
