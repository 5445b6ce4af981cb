//! Restores a shard a few records at a time, so that anything can happen in the middle.

use std::sync::Arc;

use kdelay_engine::{CommittedFrame, Halt, PartitionBounds, Replay};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Disk, LogOffset, SlotFiles};

use super::cache::Cache;
use super::{Phase, Worker};
use crate::coverage::Seen;
use crate::disk::SimDisk;
use crate::world::World;

/// How long a predecessor's open transaction is waited for before it is fenced.
const FENCE_AFTER_MS: u64 = 200;
const POLL_MS: u64 = 10;
const SLOW_FETCH_MS: u64 = 300;

pub(super) struct Restore {
    pub at: u64,
    began: u64,
    origin: Origin,
    reading: Option<Box<Reading>>,
}

/// Where a replay begins, in the order in which they are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Cache,
    Floor,
    LogStart,
}

struct Reading {
    replay: Replay,
    files: SlotFiles,
    origin: Origin,
    next: u64,
    end: u64,
}

impl Restore {
    pub(super) fn new(at: u64, use_cache: bool) -> Self {
        Self::starting_from(if use_cache { Origin::Cache } else { Origin::Floor }, at)
    }

    fn starting_from(origin: Origin, at: u64) -> Self {
        Self { at, began: at, origin, reading: None }
    }
}

impl Worker {
    pub(super) fn advance_restores(&mut self, world: &mut World) {
        for partition in self.held.keys().copied().collect::<Vec<_>>() {
            let held = self.held.get_mut(&partition).expect("it was just listed");
            let phase = match std::mem::replace(&mut held.phase, Phase::Halted) {
                Phase::Restoring(restore) if restore.at <= world.now => {
                    let outcome = self.advance_restore(partition, restore, world);
                    outcome.unwrap_or_else(|halt| self.halt(partition, halt, world))
                }
                phase => phase,
            };
            self.held.get_mut(&partition).expect("it was just listed").phase = phase;
        }
    }

    fn halt(&self, partition: i32, halt: Halt, world: &mut World) -> Phase {
        if self.owns(partition, world) {
            check!("halt", world.model.is_none(), "partition {partition}: {halt}");
            world.history.halts.push(halt);
        }
        Phase::Halted
    }

    fn advance_restore(
        &mut self,
        partition: i32,
        mut restore: Restore,
        world: &mut World,
    ) -> Result<Phase, Halt> {
        restore.at = world.soon();
        // The first fetch too, which is the one that a trim is likeliest to overtake.
        if world.unlucky() {
            restore.at += SLOW_FETCH_MS;
        }
        let Some(mut reading) = restore.reading.take() else {
            if self.may_survey(partition, &restore, world) {
                restore.reading = self.open(partition, restore.origin, world)?;
            } else {
                restore.at += POLL_MS;
            }
            return Ok(Phase::Restoring(restore));
        };
        let afresh = Phase::Restoring(Restore::new(restore.at, false));
        if reading.next < world.kafka.partition(partition).state.start {
            world.note(Seen::TrimDuringRestore);
            return Ok(afresh);
        }
        let origin = reading.origin;
        let outcome = match self.read_log(partition, &mut reading, world) {
            Ok(()) if reading.next < reading.end => {
                return Ok(Phase::Restoring(Restore { reading: Some(reading), ..restore }));
            }
            Ok(()) => self.adopt(partition, *reading, world),
            Err(halt) => Err(halt),
        };
        match outcome {
            Err(halt) if halt.is_in_the_log() && origin == Origin::Cache => Ok(afresh),
            Err(halt) if halt.is_in_the_log() && origin == Origin::Floor => {
                Ok(Phase::Restoring(Restore::starting_from(Origin::LogStart, restore.at)))
            }
            outcome => outcome,
        }
    }

    /// Whether its own work on the partition has ended, and the group's offset is stable.
    fn may_survey(&self, partition: i32, restore: &Restore, world: &mut World) -> bool {
        if self.transaction.as_ref().is_some_and(|it| it.has_frame_for(partition))
            || self.caches.get(&partition).is_some_and(|cache| cache.next_at().is_some())
        {
            return false;
        }
        let Some(blocker) = world.kafka.blocker(partition) else { return true };
        if restore.began + FENCE_AFTER_MS <= world.now {
            world.trouble(Seen::FencedPredecessor);
            world.kafka.end_transaction(blocker, false);
        }
        false
    }

    /// `None` if the directory cannot be emptied just now.
    fn open(
        &mut self,
        partition: i32,
        first: Origin,
        world: &mut World,
    ) -> Result<Option<Box<Reading>>, Halt> {
        self.caches.remove(&partition);
        let mut bounds = world.kafka.bounds(partition, world.setup.accept_data_loss);
        // As when the last owner ran the first release.
        if world.model.is_some() && world.rng.bool() {
            bounds.last_committed = bounds.last_committed.map(|it| CommittedFrame {
                pending: None,
                trim_offset: None,
                ..it
            });
        }
        let disk: Arc<dyn Disk> = Arc::new(SimDisk { drive: Arc::clone(&self.drive), partition });
        let cached =
            if first == Origin::Cache { self.open_cache(&disk, &bounds, world)? } else { None };
        let (tuning, end) = (world.setup.config.tuning, bounds.log_end.0);
        let opened = cached.map(|(replay, files)| (Origin::Cache, replay, files)).or_else(|| {
            let files = SlotFiles::create(disk, world.setup.buffer_bytes).ok()?;
            Some(match Replay::from_floor(tuning, bounds.clone()) {
                Some(replay) if first <= Origin::Floor => (Origin::Floor, replay, files),
                _ => (Origin::LogStart, Replay::new(tuning, bounds), files),
            })
        });
        Ok(opened.map(|(origin, replay, files)| {
            Box::new(Reading { next: replay.start().0, replay, files, origin, end })
        }))
    }

    fn open_cache(
        &self,
        disk: &Arc<dyn Disk>,
        bounds: &PartitionBounds,
        world: &mut World,
    ) -> Result<Option<(Replay, SlotFiles)>, Halt> {
        let resumed = match SlotFiles::open(Arc::clone(disk), world.setup.buffer_bytes) {
            Ok(Some((files, image))) if bounds.admits(&image)? => {
                let (tuning, index) = (world.setup.config.tuning, |slot| files.index(slot));
                Replay::resume(tuning, bounds.clone(), &image, index).map(|replay| (replay, files))
            }
            Ok(_) => return Ok(None),
            Err(error) => Err(error),
        };
        if let Err(error) = &resumed {
            world.trace(format_args!("worker {}: {error}", self.index));
            world.note(Seen::UnusableCache);
        }
        Ok(resumed.ok())
    }

    fn read_log(
        &self,
        partition: i32,
        reading: &mut Reading,
        world: &mut World,
    ) -> Result<(), Halt> {
        let until = reading.end.min(reading.next + world.rng.u64(1..100));
        let log = &world.kafka.partition(partition).state;
        for offset in std::mem::replace(&mut reading.next, until)..until {
            if let Some((key, value)) = log.committed(offset) {
                let now = UnixMillis(self.wall);
                reading.replay.record(LogOffset(offset), Some(key), Some(value), now)?;
            }
        }
        reading.files.apply(reading.replay.take_changes());
        Ok(())
    }

    fn adopt(
        &mut self,
        partition: i32,
        reading: Reading,
        world: &mut World,
    ) -> Result<Phase, Halt> {
        let restored = reading.replay.finish(world.rng.u64(1..))?;
        world.trace(format_args!("worker {} adopts {partition}", self.index));
        world.note(if reading.origin == Origin::Cache {
            Seen::RestoreFromCache
        } else {
            Seen::RestoreFromLog
        });
        if self.owns(partition, world) {
            if let Some(model) = &world.model {
                model.check_pending("restore", partition, restored.pending());
                check!("restore", restored.warnings.is_empty(), "{:?}", restored.warnings);
            }
            world.history.warnings.extend(restored.warnings.iter().cloned());
            world.history.requests_lost += restored.requests_lost;
        }
        self.caches.insert(partition, Cache::new(reading.files));
        Ok(Phase::Serving { id: self.engine.adopt(partition, restored), adopted_at: self.wall })
    }
}
