//! Runs a shard's disk operations in order, and its checkpoints' slow halves later.

use std::collections::VecDeque;

use kdelay_engine::{DiskOp, DiskState, Engine, ShardId};
use kdelay_slotlog::{CheckpointJob, SlotFiles};

use super::{Machine, Worker};
use crate::coverage::Seen;
use crate::world::World;

const SYNC_MS: u64 = 30;

pub(super) struct Cache {
    files: SlotFiles,
    operations: VecDeque<(u64, ShardId, DiskOp)>,
    jobs: VecDeque<(u64, ShardId, CheckpointJob)>,
    reported: DiskState,
}

impl Cache {
    pub(super) fn new(files: SlotFiles) -> Self {
        let (operations, jobs) = (VecDeque::new(), VecDeque::new());
        Self { files, operations, jobs, reported: DiskState::Fine }
    }

    pub(super) fn push(&mut self, at: u64, id: ShardId, operation: DiskOp) {
        self.operations.push_back((at, id, operation));
    }

    pub(super) fn next_at(&self) -> Option<u64> {
        let job = self.jobs.front().map(|job| job.0);
        self.operations.front().map(|operation| operation.0).into_iter().chain(job).min()
    }

    /// Returns whether every read succeeded.
    fn run(&mut self, engine: &mut Engine, world: &mut World) -> bool {
        let now = world.now;
        while let Some((_, id, operation)) = self.operations.pop_front_if(|it| it.0 <= now) {
            match operation {
                DiskOp::Apply(changes) => self.files.apply(changes),
                DiskOp::Read(extents) => match self.files.read(&extents) {
                    Ok(payloads) => engine.payloads_read(id, payloads),
                    Err(_) => return false,
                },
                DiskOp::Checkpoint(image) => match self.files.checkpoint(&image) {
                    Ok(job) => self.jobs.push_back((now + world.rng.u64(..SYNC_MS), id, job)),
                    Err(_) => {
                        world.note(Seen::FailedCheckpoint);
                        engine.checkpointed(id, false);
                    }
                },
            }
        }
        while let Some((_, id, job)) = self.jobs.pop_front_if(|it| it.0 <= now) {
            engine.checkpointed(id, job.run().is_ok());
        }
        true
    }

    fn state(&mut self, machine: &Machine) -> DiskState {
        if self.files.failure().is_some() && self.files.flush().is_err() {
            DiskState::Failing
        } else if machine.disk_is_low {
            DiskState::Low
        } else {
            DiskState::Fine
        }
    }
}

impl Worker {
    pub(super) fn run_caches(&mut self, machine: &Machine, world: &mut World) {
        let mut unreadable = Vec::new();
        for (&partition, cache) in &mut self.caches {
            if !cache.run(&mut self.engine, world) {
                unreadable.push(partition);
            }
        }
        for partition in unreadable {
            check!("cache", machine.was_damaged(), "a sound disk failed a read of {partition}");
            world.trouble(Seen::FailedRead);
            self.start_over(partition, false, world);
            self.caches.remove(&partition);
        }
        for (partition, id) in self.serving().collect::<Vec<_>>() {
            let cache = self.caches.get_mut(&partition).expect("a shard has a cache");
            let state = cache.state(machine);
            if std::mem::replace(&mut cache.reported, state) != state {
                self.engine.set_disk_state(id, state);
            }
        }
    }
}
