//! A disk that forgets what was not synced, tears, rots, fills up, and stops between any two calls.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use kdelay_slotlog::Disk;
use parking_lot::Mutex;

use super::clock::Clock;
use crate::coverage::Coverage;

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced: usize,
    /// Whether its directory entry is durable.
    linked: bool,
}

/// Where a folder lies in the data directory, and for which partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Cache(i32),
    Rebuild(i32),
    SetAside(i32),
    Removed,
}

pub(crate) struct Folder {
    pub place: Place,
    pub locked: bool,
    /// When a file was last renamed or removed, which is what dates a directory.
    pub changed_at: u64,
    files: BTreeMap<String, File>,
    /// Removed since the entries were last made durable, so a power cut may bring them back.
    removed: Vec<(String, File)>,
}

impl Folder {
    pub(crate) fn new(place: Place, changed_at: u64) -> Self {
        Self { place, locked: false, changed_at, files: BTreeMap::new(), removed: Vec::new() }
    }

    pub(crate) fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.files.values().map(|file| &file.bytes[..])
    }

    pub(crate) fn bytes(&self) -> usize {
        self.files.values().map(|file| file.bytes.len()).sum()
    }
}

/// One machine's disk.
#[derive(Default)]
pub(crate) struct Drive {
    pub folders: Vec<Folder>,
    pub full: bool,
    pub low: bool,
    /// How many more changes it takes before the process dies.
    pub changes_until_crash: Option<u32>,
    /// The process is dead, so nothing more that it does takes effect.
    pub halted: bool,
    /// Synced bytes have been changed or removed.
    pub damaged: bool,
    /// A file has been read or changed since this was last cleared.
    pub used: bool,
    pub coverage: Coverage,
}

impl Drive {
    pub(crate) fn find(&self, place: Place) -> Option<usize> {
        self.folders.iter().position(|folder| folder.place == place)
    }

    /// Counts one change, which fails once the process is dead.
    pub(crate) fn admit_change(&mut self) -> io::Result<()> {
        self.halted |= self.changes_until_crash == Some(0);
        (self.changes_until_crash, self.used) =
            (self.changes_until_crash.map(|left| left.saturating_sub(1)), true);
        if self.halted { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    pub(crate) fn cut_power(&mut self, rng: &mut Rng) {
        for folder in &mut self.folders {
            folder.files.retain(|_, file| file.linked || rng.bool());
            for (name, file) in folder.removed.drain(..).filter(|_| rng.bool()) {
                folder.files.entry(name).or_insert(file);
            }
            for file in folder.files.values_mut() {
                let kept = rng.usize(file.synced..=file.bytes.len());
                match rng.u8(..3) {
                    0 => file.bytes.truncate(file.synced),
                    1 => file.bytes.truncate(kept),
                    _ => file.bytes[kept..].fill(0),
                }
                (file.synced, file.linked) = (file.bytes.len(), true);
            }
        }
    }

    /// Flips a bit of one file or cuts it short. Returns whether there was a file.
    pub(crate) fn corrupt(&mut self, rng: &mut Rng) -> bool {
        let files = self.folders.iter_mut().flat_map(|folder| folder.files.values_mut());
        let files: Vec<_> = files.filter(|file| !file.bytes.is_empty()).collect();
        let Some(file) = rng.choice(files) else { return false };
        self.damaged = true;
        let at = rng.usize(..file.bytes.len());
        if rng.bool() {
            file.bytes[at] ^= 1 << rng.u8(..8);
        } else {
            file.bytes.truncate(at);
            file.synced = file.synced.min(at);
        }
        true
    }

    pub(crate) fn wipe(&mut self) {
        for folder in &mut self.folders {
            folder.files.clear();
            folder.removed.clear();
        }
        self.damaged = true;
    }
}

/// A way into one folder.
pub(crate) struct SimDisk {
    pub drive: Arc<Mutex<Drive>>,
    pub clock: Arc<Clock>,
    pub folder: usize,
    pub holds_lock: bool,
}

impl SimDisk {
    fn change(&self, change: impl FnOnce(&mut Folder, bool) -> io::Result<()>) -> io::Result<()> {
        let drive = &mut *self.drive.lock();
        drive.admit_change()?;
        change(&mut drive.folders[self.folder], drive.full)
    }
}

impl Drop for SimDisk {
    fn drop(&mut self) {
        if self.holds_lock {
            self.drive.lock().folders[self.folder].locked = false;
        }
    }
}

impl Disk for SimDisk {
    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(|folder, full| {
            let file = folder.files.entry(name.to_owned()).or_default();
            let taken = &bytes[..if full { bytes.len() / 2 } else { bytes.len() }];
            let range = at as usize..at as usize + taken.len();
            file.bytes.resize(file.bytes.len().max(range.end), 0);
            file.synced = file.synced.min(range.start);
            file.bytes[range].copy_from_slice(taken);
            if full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn read(&self, name: &str, ranges: &[Range<u64>], out: &mut Vec<u8>) -> io::Result<()> {
        let mut drive = self.drive.lock();
        drive.used |= self.holds_lock;
        let file = drive.folders[self.folder].files.get(name).ok_or(ErrorKind::NotFound)?;
        for range in ranges {
            let bytes = file.bytes.get(range.start as usize..range.end as usize);
            out.extend_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        }
        Ok(())
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.change(|folder, _| {
            let file = folder.files.entry(name.to_owned()).or_default();
            file.bytes.resize(length as usize, 0);
            file.synced = file.synced.min(file.bytes.len());
            Ok(())
        })
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.change(|folder, _| {
            let file = folder.files.get_mut(name).ok_or(ErrorKind::NotFound)?;
            file.synced = file.bytes.len();
            Ok(())
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|folder, _| {
            let file = folder.files.remove(from).ok_or(ErrorKind::NotFound)?;
            folder.files.insert(to.to_owned(), file);
            folder.files.values_mut().for_each(|file| file.linked = true);
            folder.removed.clear();
            folder.changed_at = self.clock.now();
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|folder, _| {
            let file = folder.files.remove(name).ok_or(ErrorKind::NotFound)?;
            folder.removed.extend(file.linked.then(|| (name.to_owned(), file)));
            folder.changed_at = self.clock.now();
            Ok(())
        })
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let drive = self.drive.lock();
        let files = drive.folders[self.folder].files.iter();
        Ok(files.map(|(name, file)| (name.clone(), file.bytes.len() as u64)).collect())
    }
}
