//! The data directory: its lock, the instance's id, and one cache directory for each shard.
//!
//! Invariant: one process uses it at a time, and a shard's directory has one user within that.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use kdelay_protocol::UnixMillis;

use crate::disk::{Directory, Disk};
use crate::files::SlotFiles;

const INSTANCE_FILE: &str = "instance-id";
const REBUILD_SUFFIX: &str = ".rebuild";

/// Where the shards' caches are kept, so that a simulator can keep them in memory.
pub trait DataDir: Send + Sync {
    /// One directory, locked until this is dropped.
    type Cache: Disk + 'static;

    /// `None` while the partition's last owner in this process is still writing its checkpoint.
    fn lock_cache(&self, intake: &str, partition: i32) -> io::Result<Option<Self::Cache>>;

    /// Where to build a shard's next cache. The caller holds the present one.
    fn lock_rebuild(&self, intake: &str, partition: i32) -> io::Result<Self::Cache>;

    /// Puts a rebuilt cache in the old one's place. That is removed, or kept at the path returned.
    fn swap(
        &self,
        shard: (&str, i32),
        old: &Self::Cache,
        rebuilt: &Self::Cache,
        keep_old: bool,
    ) -> io::Result<Option<PathBuf>>;

    fn free_bytes(&self) -> io::Result<u64>;

    /// The partitions whose caches have not been written for `age`. Removes unfinished rebuilds of
    /// that age, which are never the only copy.
    fn unused(&self, intake: &str, age: Duration) -> io::Result<Vec<i32>>;
}

pub struct LocalDataDir {
    path: PathBuf,
    lock: Directory,
    /// Keeps anyone from creating a shard's directory while it is swapped or removed.
    swapping: Mutex<()>,
}

impl LocalDataDir {
    /// `None` if another process holds it.
    pub fn lock(path: &Path) -> io::Result<Option<Self>> {
        let lock = Directory::lock(path)?;
        Ok(lock.map(|lock| Self { path: path.to_owned(), lock, swapping: Mutex::new(()) }))
    }

    /// The stored id, or else `new`. Being the same after a restart lets the instance keep its
    /// partitions. Also proves that the directory can be written.
    pub fn instance_id(&self, new: u64) -> io::Result<String> {
        let stored = fs::read_to_string(self.path.join(INSTANCE_FILE)).unwrap_or_default();
        let id = format!("{:016x}", u64::from_str_radix(stored.trim(), 16).unwrap_or(new));
        self.lock.write(INSTANCE_FILE, 0, format!("{id}\n").as_bytes())?;
        self.lock.truncate(INSTANCE_FILE, id.len() as u64 + 1)?;
        Ok(id)
    }

    /// Those that have a directory, whatever is in it.
    pub fn partitions(&self, intake: &str) -> Vec<i32> {
        let entries = fs::read_dir(self.intake_path(intake)).into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u16>().ok());
        numbers.map(i32::from).collect()
    }

    fn intake_path(&self, intake: &str) -> PathBuf {
        self.path.join("intakes").join(intake)
    }
}

impl DataDir for LocalDataDir {
    type Cache = Directory;

    fn lock_cache(&self, intake: &str, partition: i32) -> io::Result<Option<Directory>> {
        let _swapping = self.swapping.lock();
        Directory::lock(&self.intake_path(intake).join(partition.to_string()))
    }

    fn lock_rebuild(&self, intake: &str, partition: i32) -> io::Result<Directory> {
        let path = self.intake_path(intake).join(format!("{partition}{REBUILD_SUFFIX}"));
        let _swapping = self.swapping.lock();
        Directory::lock(&path)?.ok_or_else(|| io::ErrorKind::ResourceBusy.into())
    }

    fn swap(
        &self,
        (intake, partition): (&str, i32),
        old: &Directory,
        rebuilt: &Directory,
        keep_old: bool,
    ) -> io::Result<Option<PathBuf>> {
        let (aside, now) = (self.path.join("set-aside").join(intake), SystemTime::now());
        let kept = keep_old.then(|| aside.join(format!("{partition}-{}", UnixMillis::from(now))));
        if keep_old { fs::create_dir_all(aside) } else { SlotFiles::remove_all(old) }?;
        let _swapping = self.swapping.lock();
        kept.iter().try_for_each(|path| old.move_to(path))?;
        rebuilt.move_to(&self.intake_path(intake).join(partition.to_string()))?;
        Ok(kept)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(&self.path)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn unused(&self, intake: &str, age: Duration) -> io::Result<Vec<i32>> {
        let mut unused = Vec::new();
        for entry in fs::read_dir(self.intake_path(intake))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let Ok(partition) = name.trim_end_matches(REBUILD_SUFFIX).parse() else { continue };
            if !entry.metadata()?.modified()?.elapsed().is_ok_and(|since| since > age) {
                continue;
            }
            if !name.ends_with(REBUILD_SUFFIX) {
                unused.push(partition);
            } else if let (_swapping, true) = (self.swapping.lock(), entry.path().exists())
                && let Some(_lock) = Directory::lock(&entry.path())?
            {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(unused)
    }
}
