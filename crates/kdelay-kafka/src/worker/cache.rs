//! Runs the slot files of a worker's shards, so that the worker never waits for the disk.
//!
//! Invariant: one shard's operations happen in the order given, so a read sees every earlier write.
//! Syncing is slow and has a thread of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use kdelay_engine::{DiskOp, ShardId};
use kdelay_slotlog::{SlotChange, CheckpointJob, SlotFiles};

use super::mailbox::{Event, Helper, Mailbox, spawn_thread};

/// With this much waiting for the disk, no more requests are read.
const MOST_QUEUED_BYTES: usize = 16 << 20;
const RETRY_EVERY: Duration = Duration::from_secs(1);

enum Work {
    Open(ShardId, SlotFiles),
    /// With the payload bytes that it carries.
    Run(ShardId, DiskOp, usize),
    Close(ShardId),
}

pub(super) struct Cache {
    queue: Sender<Work>,
    queued_bytes: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Cache {
    pub(super) fn start(mailbox: &Mailbox) -> Self {
        let (queue, incoming) = crossbeam_channel::unbounded();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let syncer = mailbox.helper("sync", |(id, job): (ShardId, CheckpointJob)| {
            let result = job.run();
            if let Err(error) = &result {
                tracing::warn!(partition = id.partition, %error, "cannot write a checkpoint");
            }
            Event::Checkpointed(id, result.is_ok())
        });
        let runner = Runner {
            shards: HashMap::new(),
            mailbox: mailbox.clone(),
            queued_bytes: Arc::clone(&queued_bytes),
            syncer,
        };
        Self { queue, queued_bytes, thread: spawn_thread("disk", move || runner.run(&incoming)) }
    }

    fn give(&self, work: Work) {
        self.queue.send(work).unwrap_or_else(|_| panic!("the disk thread has died"));
    }

    pub(super) fn open(&self, id: ShardId, files: SlotFiles) {
        self.give(Work::Open(id, files));
    }

    pub(super) fn run(&self, id: ShardId, op: DiskOp) {
        let payload_bytes = |change: &SlotChange| match change {
            SlotChange::Insert { payload, .. } => payload.len() + size_of::<SlotChange>(),
            _ => 0,
        };
        let bytes =
            if let DiskOp::Apply(all) = &op { all.iter().map(payload_bytes).sum() } else { 0 };
        self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.give(Work::Run(id, op, bytes));
    }

    pub(super) fn close(&self, id: ShardId) {
        self.give(Work::Close(id));
    }

    /// The worker is woken when it no longer is.
    pub(super) fn is_behind(&self) -> bool {
        self.queued_bytes.load(Ordering::Relaxed) > MOST_QUEUED_BYTES
    }

    /// Waits until all that was asked for is on the disk.
    pub(super) fn finish(self) {
        drop(self.queue);
        let _ = self.thread.join();
    }
}

struct Runner {
    shards: HashMap<ShardId, SlotFiles>,
    mailbox: Mailbox,
    queued_bytes: Arc<AtomicUsize>,
    syncer: Helper<(ShardId, CheckpointJob)>,
}

impl Runner {
    fn run(mut self, incoming: &Receiver<Work>) {
        loop {
            match incoming.recv_timeout(RETRY_EVERY) {
                Ok(Work::Open(id, files)) => drop(self.shards.insert(id, files)),
                Ok(Work::Close(id)) => drop(self.shards.remove(&id)),
                Ok(Work::Run(id, op, bytes)) => {
                    self.carry_out(id, op);
                    if self.queued_bytes.fetch_sub(bytes, Ordering::Relaxed) > MOST_QUEUED_BYTES {
                        self.mailbox.thread.unpark();
                    }
                }
                Err(RecvTimeoutError::Timeout) => {
                    let failing = self.shards.iter_mut().filter(|(_, it)| it.failure().is_some());
                    for (&id, files) in failing {
                        if files.flush().is_ok() {
                            self.mailbox.post(Event::DiskFailure(id, None));
                        }
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return self.syncer.finish(),
            }
        }
    }

    fn carry_out(&mut self, id: ShardId, op: DiskOp) {
        let Some(files) = self.shards.get_mut(&id) else { return };
        let was_failing = files.failure().is_some();
        match op {
            DiskOp::Apply(changes) => files.apply(changes),
            DiskOp::Read(extents) => {
                let payloads = files.read(&extents).map_err(|error| error.to_string());
                self.mailbox.post(Event::Payloads(id, payloads));
            }
            DiskOp::Checkpoint(image) => match files.checkpoint(&image) {
                Ok(job) => self.syncer.give((id, job)),
                Err(_) => self.mailbox.post(Event::Checkpointed(id, false)),
            },
        }
        if files.failure().is_some() != was_failing {
            self.mailbox.post(Event::DiskFailure(id, files.failure().map(str::to_owned)));
        }
    }
}
