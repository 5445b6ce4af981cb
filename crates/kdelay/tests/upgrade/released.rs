//! Supplies the released binary: the one that the environment names, or one built from history.
//!
//! Invariant: the build shares the target directory's dependencies, and replaces nothing in it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

const COMMIT: &str = "b31bc60";
const VARIABLE: &str = "KDELAY_TEST_RELEASED_BINARY";

pub(crate) fn binary() -> &'static Path {
    static BINARY: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        env::var_os(VARIABLE).filter(|path| !path.is_empty()).map_or_else(build, |it| Ok(it.into()))
    });
    BINARY.as_ref().unwrap_or_else(|error| panic!("no binary of {COMMIT}: {error:#}"))
}

fn build() -> Result<PathBuf> {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let target_dir = scratch.parent().context("no target directory")?;
    let name = format!("kdelay-{COMMIT}");
    let cached = scratch.join(&name);
    if cached.exists() {
        return Ok(cached);
    }
    let source = tempfile::tempdir_in(scratch)?;
    check_out(source.path(), &name)?;
    eprintln!("building {COMMIT}, once, into {}", cached.display());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&source).args(["build", "--workspace", "--all-features", "--bin", &name]);
    // With a test among the targets, dependencies get the features that they were built with.
    run(cargo.args(["--test", "empty", "--target-dir"]).arg(target_dir))?;
    fs::rename(target_dir.join("debug").join(&name), &cached)?;
    Ok(cached)
}

fn check_out(source: &Path, binary_name: &str) -> Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let archive = source.join("source.tar");
    run(Command::new("git").current_dir(&repository).args(["archive", COMMIT, "-o"]).arg(&archive))
        .with_context(|| format!("run `git fetch --unshallow`, or set {VARIABLE}"))?;
    run(Command::new("tar").current_dir(source).arg("-xf").arg(&archive))?;

    // Today's versions of the dependencies are the ones that are built already.
    fs::copy(repository.join("Cargo.lock"), source.join("Cargo.lock"))?;
    // Cargo tells a workspace's crates apart by name and version, not by where the workspace is.
    let version = "[workspace.package]\nversion = \"0.1.0";
    edit(&source.join("Cargo.toml"), version, &format!("{version}+{COMMIT}"))?;
    // With today's features, it shares librdkafka's build too.
    let gssapi = if cfg!(feature = "kerberos") { r#""gssapi", "# } else { "" };
    let features = format!(r#"{gssapi}"curl-static", "libz-static""#);
    edit(&source.join("Cargo.toml"), r#""libz-static""#, &features)?;
    let renamed =
        format!("[[bin]]\nname = \"{binary_name}\"\npath = \"src/main.rs\"\n\n[features]");
    edit(&source.join("crates/kdelay/Cargo.toml"), "[features]", &renamed)?;
    Ok(fs::write(source.join("crates/kdelay-testkit/tests/empty.rs"), "")?)
}

fn edit(file: &Path, old: &str, new: &str) -> Result<()> {
    let text = fs::read_to_string(file)?;
    ensure!(text.contains(old), "{} lacks {old:?}", file.display());
    Ok(fs::write(file, text.replacen(old, new, 1))?)
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
