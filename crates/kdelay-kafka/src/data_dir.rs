//! The data directory: its lock, the instance's id, and one cache directory for each shard.
//!
//! Invariant: one process uses it at a time, and a shard's directory has one user within that.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kdelay_slotlog::{Directory, Disk};

const INSTANCE_FILE: &str = "instance-id";

pub(crate) struct DataDir {
    path: PathBuf,
    lock: Directory,
}

impl DataDir {
    /// `None` if another process holds it.
    pub(crate) fn lock(path: &Path) -> io::Result<Option<Self>> {
        Ok(Directory::lock(path)?.map(|lock| Self { path: path.to_owned(), lock }))
    }

    /// The same after a restart, which lets the instance keep its partitions. Also proves that the
    /// directory can be written.
    pub(crate) fn instance_id(&self) -> io::Result<String> {
        let stored = fs::read_to_string(self.path.join(INSTANCE_FILE)).unwrap_or_default();
        let number = u64::from_str_radix(stored.trim(), 16).unwrap_or_else(|_| fastrand::u64(..));
        let id = format!("{number:016x}");
        self.lock.write(INSTANCE_FILE, 0, format!("{id}\n").as_bytes())?;
        self.lock.truncate(INSTANCE_FILE, id.len() as u64 + 1)?;
        Ok(id)
    }

    fn intake_path(&self, intake: &str) -> PathBuf {
        self.path.join("intakes").join(intake)
    }

    /// `None` while the partition's last owner in this process is still writing its checkpoint.
    pub(crate) fn shard(&self, intake: &str, partition: i32) -> io::Result<Option<Directory>> {
        Directory::lock(&self.intake_path(intake).join(partition.to_string()))
    }

    pub(crate) fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(&self.path)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// Removes the caches of partitions that have been elsewhere for `age`.
    pub(crate) fn remove_unused(&self, intake: &str, age: Duration) -> io::Result<()> {
        for entry in fs::read_dir(self.intake_path(intake))? {
            let entry = entry?;
            let is_shard = entry.file_name().to_string_lossy().parse::<i32>().is_ok();
            let old = entry.metadata()?.modified()?.elapsed().is_ok_and(|since| since > age);
            if is_shard
                && old
                && let Some(unused) = Directory::lock(&entry.path())?
            {
                unused.list()?.iter().try_for_each(|(name, _)| unused.remove(name))?;
            }
        }
        Ok(())
    }
}
