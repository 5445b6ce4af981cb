//! Temporary directories and names.
//!
//! Invariant: a scratch directory is removed even if its destructor never runs.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// The parent of all scratch directories, and a shell that removes it. The shell's standard input
/// closes when this process ends in any way; it then gives the dying brokers a second.
static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = TempDir::with_prefix("kdelay-test-").expect("creating a temporary directory").keep();
    let janitor = Command::new("sh")
        .args(["-c", r#"read -r _; sleep 1; rm -rf -- "$0""#])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of the reach of Ctrl-C.
        .process_group(0)
        .spawn();
    (root, janitor.expect("starting sh"))
});

/// A directory that is removed when dropped, or else when the test process ends.
pub fn scratch_dir() -> TempDir {
    TempDir::new_in(&ROOT.0).expect("creating a scratch directory")
}

/// `prefix` with a random suffix, for topics and groups on a shared cluster.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

/// The total length of the files under `path`. Files that vanish meanwhile count as empty.
pub fn directory_bytes(path: &Path) -> u64 {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .map(|entry| match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => directory_bytes(&entry.path()),
            Ok(metadata) => metadata.len(),
            Err(_) => 0,
        })
        .sum()
}
