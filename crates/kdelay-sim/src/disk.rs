//! A disk that forgets what was not synced, tears, rots, fills up, and stops between any two calls.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use kdelay_slotlog::Disk;
use parking_lot::Mutex;

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced: usize,
    /// Whether its directory entry is durable.
    linked: bool,
}

#[derive(Default)]
struct Folder {
    files: BTreeMap<String, File>,
    /// Removed since the entries were last made durable, so a power cut may bring them back.
    removed: Vec<(String, File)>,
}

/// One machine's disk, with a folder for each partition.
#[derive(Default)]
pub(crate) struct Drive {
    folders: BTreeMap<i32, Folder>,
    pub full: bool,
    /// How many more changes it takes before the process dies.
    pub fuse: Option<u32>,
    pub blown: bool,
    /// Synced bytes have been changed or removed.
    pub damaged: bool,
}

impl Drive {
    pub(crate) fn bytes(&self, partition: i32) -> usize {
        let files = self.folders.get(&partition).into_iter().flat_map(|it| it.files.values());
        files.map(|file| file.bytes.len()).sum()
    }

    pub(crate) fn cut_power(&mut self, rng: &mut Rng) {
        for folder in self.folders.values_mut() {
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
        let files = self.folders.values_mut().flat_map(|folder| folder.files.values_mut());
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
        self.folders.clear();
        self.damaged = true;
    }
}

/// One partition's folder.
pub(crate) struct SimDisk {
    pub drive: Arc<Mutex<Drive>>,
    pub partition: i32,
}

impl SimDisk {
    fn change(&self, change: impl FnOnce(&mut Folder, bool) -> io::Result<()>) -> io::Result<()> {
        let drive = &mut *self.drive.lock();
        drive.blown |= drive.fuse == Some(0);
        drive.fuse = drive.fuse.map(|left| left.saturating_sub(1));
        if drive.blown {
            return Err(ErrorKind::Interrupted.into());
        }
        change(drive.folders.entry(self.partition).or_default(), drive.full)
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
        let drive = self.drive.lock();
        let file = drive.folders.get(&self.partition).and_then(|folder| folder.files.get(name));
        let file = file.ok_or(ErrorKind::NotFound)?;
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
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|folder, _| {
            let file = folder.files.remove(name).ok_or(ErrorKind::NotFound)?;
            folder.removed.extend(file.linked.then(|| (name.to_owned(), file)));
            Ok(())
        })
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let drive = self.drive.lock();
        let files = drive.folders.get(&self.partition).into_iter().flat_map(|it| &it.files);
        Ok(files.map(|(name, file)| (name.clone(), file.bytes.len() as u64)).collect())
    }
}
