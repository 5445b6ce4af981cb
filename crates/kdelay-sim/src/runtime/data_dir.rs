//! A data directory on a simulated drive: locks, rebuilds, swaps and ages, as the real one has them.
//!
//! Invariant: a process may die between any two steps of a swap.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kdelay_slotlog::{DataDir, SlotFiles};
use parking_lot::Mutex;

use super::clock::{Clock, micros};
use super::drive::{Drive, Folder, Place, SimDisk};
use crate::coverage::Seen;

/// With fewer bytes free, a node pauses its intake.
pub(crate) const MIN_FREE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct SimDataDir {
    pub drive: Arc<Mutex<Drive>>,
    pub clock: Arc<Clock>,
}

impl SimDataDir {
    fn open(&self, folder: usize, holds_lock: bool) -> SimDisk {
        SimDisk {
            drive: Arc::clone(&self.drive),
            clock: Arc::clone(&self.clock),
            folder,
            holds_lock,
        }
    }

    fn lock(&self, place: Place) -> Option<SimDisk> {
        let mut drive = self.drive.lock();
        let folder = drive.find(place).unwrap_or_else(|| {
            drive.folders.push(Folder::new(place, self.clock.now()));
            drive.folders.len() - 1
        });
        let was_locked = std::mem::replace(&mut drive.folders[folder].locked, true);
        (!was_locked).then(|| self.open(folder, true))
    }

    fn move_to(&self, disk: &SimDisk, place: Place, seen: Seen) -> io::Result<()> {
        let mut drive = self.drive.lock();
        drive.admit_change()?;
        if let Some(emptied) = drive.find(place).filter(|_| matches!(place, Place::Cache(_))) {
            drive.folders[emptied] = Folder::new(Place::Removed, 0);
        }
        drive.folders[disk.folder].place = place;
        drive.coverage.note(seen);
        Ok(())
    }

    /// The sequence number of the last frame in the checkpoint at this place.
    pub(crate) fn checkpointed(&self, place: Place) -> Option<u64> {
        let places: Vec<_> = self.drive.lock().folders.iter().map(|it| it.place).collect();
        let folders = (0..places.len()).filter(|&folder| places[folder] == place);
        let images = folders.filter_map(|it| SlotFiles::image(&self.open(it, false)).ok()?);
        images.filter(|image| image.rebuild.is_none()).map(|image| image.header.sequence).max()
    }

    pub(crate) fn bytes(&self, partition: i32) -> usize {
        let drive = self.drive.lock();
        drive.find(Place::Cache(partition)).map_or(0, |folder| drive.folders[folder].bytes())
    }
}

impl DataDir for SimDataDir {
    type Cache = SimDisk;

    fn lock_cache(&self, _: &str, partition: i32) -> io::Result<Option<SimDisk>> {
        Ok(self.lock(Place::Cache(partition)))
    }

    fn lock_rebuild(&self, _: &str, partition: i32) -> io::Result<SimDisk> {
        self.lock(Place::Rebuild(partition)).ok_or_else(|| ErrorKind::ResourceBusy.into())
    }

    fn swap(
        &self,
        (_, partition): (&str, i32),
        old: &SimDisk,
        rebuilt: &SimDisk,
        keep_old: bool,
    ) -> io::Result<Option<PathBuf>> {
        if keep_old {
            self.move_to(old, Place::SetAside(partition), Seen::CacheSetAside)?;
        } else {
            SlotFiles::remove_all(old)?;
        }
        self.move_to(rebuilt, Place::Cache(partition), Seen::CacheRebuilt)?;
        Ok(keep_old.then(|| format!("set-aside/{partition}").into()))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let drive = self.drive.lock();
        Ok(if drive.low { MIN_FREE_BYTES / 2 } else { 1 << 40 })
    }

    fn unused(&self, _: &str, age: Duration) -> io::Result<Vec<i32>> {
        let drive = &mut *self.drive.lock();
        let is_old = |folder: &&mut Folder| self.clock.now() - folder.changed_at > micros(age);
        let mut unused = Vec::new();
        for folder in drive.folders.iter_mut().filter(is_old) {
            match folder.place {
                Place::Cache(partition) => {
                    drive.coverage.add(Seen::UnusedCache, (!folder.locked).into());
                    unused.push(partition);
                }
                Place::Rebuild(_) if !folder.locked => *folder = Folder::new(Place::Removed, 0),
                _ => {}
            }
        }
        Ok(unused)
    }
}
