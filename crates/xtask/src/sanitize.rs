//! Runs the tests of the unsafe code under AddressSanitizer and LeakSanitizer.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::succeed;

pub(crate) fn run(target_dir: &Path) -> Result<()> {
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
        succeed(&mut cargo)?;
    }
    Ok(())
}
