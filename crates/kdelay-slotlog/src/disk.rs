//! The file operations that the cache needs, so that a simulator can tear and fail them.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use crate::page_cache::{announce, read_cached};

/// One shard's flat directory.
pub trait Disk: Send + Sync {
    /// Writes at an offset, creating the file if need be.
    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()>;
    /// Appends each range of the file to `out`. A range past the end is an error.
    fn read(&self, name: &str, ranges: &[Range<u64>], out: &mut Vec<u8>) -> io::Result<()>;
    /// A hint that these will soon be read, so that reads of several files overlap.
    fn prefetch(&self, _name: &str, _ranges: &[Range<u64>]) {}
    fn truncate(&self, name: &str, length: u64) -> io::Result<()>;
    fn sync(&self, name: &str) -> io::Result<()>;
    /// Renames, and makes the directory's entries durable.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Every file, with its length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
}

pub(crate) fn read_whole(disk: &dyn Disk, name: &str, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    disk.read(name, std::slice::from_ref(&(0..length)), &mut bytes)?;
    Ok(bytes)
}

/// A real directory, locked for as long as this value lives.
///
/// Files are opened for each operation: a process may hold tens of thousands of log slots.
#[derive(Debug)]
pub struct Directory {
    path: RwLock<PathBuf>,
    handle: File,
}

impl Directory {
    /// Creates the directory if it is missing. `None` while someone else holds it.
    pub fn lock(path: &Path) -> io::Result<Option<Self>> {
        fs::create_dir_all(path)?;
        let handle = File::open(path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Some(Self { path: path.to_owned().into(), handle })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Renames it, in place of an empty directory if there is one. The lock goes with it.
    pub fn move_to(&self, to: &Path) -> io::Result<()> {
        let mut path = self.path.write().unwrap_or_else(PoisonError::into_inner);
        fs::rename(&*path, to).map(|()| to.clone_into(&mut path))
    }

    fn join(&self, name: &str) -> PathBuf {
        self.path.read().unwrap_or_else(PoisonError::into_inner).join(name)
    }

    fn writable(&self, name: &str) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(false).open(self.join(name))
    }
}

impl Disk for Directory {
    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.writable(name)?.write_all_at(bytes, at)
    }

    fn read(&self, name: &str, ranges: &[Range<u64>], out: &mut Vec<u8>) -> io::Result<()> {
        let file = File::open(self.join(name))?;
        let mut announced = false;
        for (nth, range) in ranges.iter().enumerate() {
            let start = out.len();
            out.resize(start + (range.end - range.start) as usize, 0);
            let buffer = &mut out[start..];
            let cached = if announced { 0 } else { read_cached(&file, buffer, range.start) };
            if cached < buffer.len() {
                if !std::mem::replace(&mut announced, true) {
                    announce(&file, &ranges[nth..]);
                }
                file.read_exact_at(&mut buffer[cached..], range.start + cached as u64)?;
            }
        }
        Ok(())
    }

    fn prefetch(&self, name: &str, ranges: &[Range<u64>]) {
        File::open(self.join(name)).iter().for_each(|file| announce(file, ranges));
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.writable(name)?.set_len(length)
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        File::open(self.join(name))?.sync_data()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.join(from), self.join(to))?;
        self.handle.sync_all()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.join(name))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.join(""))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            files.push((name, entry.metadata()?.len()));
        }
        Ok(files)
    }
}
