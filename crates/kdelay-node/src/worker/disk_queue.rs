//! Runs the slot files of a worker's shards in a task, so that the worker never waits for the disk.
//!
//! Invariant: one shard's operations happen in the order given, so a read sees every earlier write.
//! Syncing is slow and has a task of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::Receiver;
use kdelay_engine::{DiskOp, DiskState, Engine, Replay, ShardId};
use kdelay_slotlog::{CacheError, CheckpointJob, ColdAnswer, ColdEntry, SlotChange, SlotFiles};
use tokio::sync::{mpsc, oneshot};

use crate::context::IntakeContext;
use crate::host::Host;
use crate::replayer::Replayer;
use crate::task::{Mailbox, Signal};

const RETRY_EVERY: Duration = Duration::from_secs(1);

enum DiskRequest {
    Open(Box<SlotFiles>),
    /// With the payload bytes that it carries.
    Run(DiskOp, usize),
    /// With the shard, if a restore or a standby may go on from it.
    Close(Option<Box<Replay>>),
}

enum SyncRequest {
    Checkpoint(CheckpointJob),
    /// Comes after the shard's last checkpoint.
    HandOver(Box<Replayer>),
}

enum DiskResponse {
    Payloads(Vec<Bytes>),
    Cold(ColdAnswer),
    Damaged(CacheError),
    /// A checkpoint would give back the room that a merge has freed.
    Merged,
    /// Why the shard's files cannot be written, or `None` once they can again.
    Failure(Option<String>),
    Checkpointed(bool),
}

pub(super) struct DiskQueue {
    requests: mpsc::UnboundedSender<(ShardId, DiskRequest)>,
    responses: Receiver<(ShardId, DiskResponse)>,
    queued_bytes: Arc<AtomicUsize>,
    most_queued_bytes: usize,
    /// The open shards, and whether their files are failing.
    failing: BTreeMap<ShardId, bool>,
    disk_is_low: bool,
    /// Closes when both tasks have ended.
    synced: oneshot::Receiver<()>,
}

impl DiskQueue {
    pub(super) fn start<H: Host>(intake: &Arc<IntakeContext<H>>, signal: &Signal) -> Self {
        let (requests, incoming) = mpsc::unbounded_channel();
        let (syncs, mut jobs) = mpsc::unbounded_channel::<(ShardId, SyncRequest)>();
        let ((mailbox, responses), (done, synced)) = (signal.channel(), oneshot::channel());
        let (queued_bytes, limit) = (Arc::default(), intake.settings().limits.disk_queue_bytes);
        let (shards, may_merge) = Default::default();
        let files = FileRunner { shards, may_merge, mailbox: mailbox.clone(), syncs };
        let (queued, signal) = (Arc::clone(&queued_bytes), signal.clone());
        intake.spawn("disk", async move |intake| {
            let written = |bytes| {
                if AtomicUsize::fetch_sub(&queued, bytes, Ordering::Relaxed) > limit {
                    signal.notify();
                }
            };
            files.run(&intake, incoming, written).await
        });
        intake.spawn("sync", async move |intake| {
            while let Some((id, request)) = jobs.recv().await {
                let result = match request {
                    SyncRequest::Checkpoint(job) => job.run(),
                    SyncRequest::HandOver(shard) => {
                        intake.handover.put(id.partition, *shard);
                        continue;
                    }
                };
                if let Err(error) = &result {
                    tracing::warn!(partition = id.partition, %error, "cannot write a checkpoint");
                }
                mailbox.post((id, DiskResponse::Checkpointed(result.is_ok())));
            }
            let _ = done.send(());
        });
        let (failing, disk_is_low) = (BTreeMap::new(), intake.disk_is_low());
        let most_queued_bytes = limit;
        Self { requests, responses, queued_bytes, most_queued_bytes, failing, disk_is_low, synced }
    }

    fn send(&self, id: ShardId, request: DiskRequest) {
        self.requests.send((id, request)).unwrap_or_else(|_| panic!("the disk task has died"));
    }

    pub(super) fn open(&mut self, id: ShardId, files: SlotFiles, engine: &mut Engine) {
        self.send(id, DiskRequest::Open(files.into()));
        self.failing.insert(id, false);
        self.tell_disk_state(id, engine);
    }

    pub(super) fn run(&self, id: ShardId, op: DiskOp) {
        let payload_bytes = |change: &SlotChange| match change {
            SlotChange::Insert { payload, .. } => payload.len() + size_of::<SlotChange>(),
            SlotChange::Evict(entries) => entries.len() * size_of::<ColdEntry>(),
            _ => 0,
        };
        let bytes =
            if let DiskOp::Apply(all) = &op { all.iter().map(payload_bytes).sum() } else { 0 };
        self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.send(id, DiskRequest::Run(op, bytes));
    }

    pub(super) fn close(&mut self, id: ShardId, replay: Option<Replay>) {
        self.failing.remove(&id);
        self.send(id, DiskRequest::Close(replay.map(Box::new)));
    }

    /// The worker is woken when it no longer is.
    pub(super) fn is_behind(&self) -> bool {
        self.queued_bytes.load(Ordering::Relaxed) > self.most_queued_bytes
    }

    pub(super) fn set_disk_is_low(&mut self, is_low: bool, engine: &mut Engine) {
        if std::mem::replace(&mut self.disk_is_low, is_low) != is_low {
            self.failing.keys().for_each(|&id| self.tell_disk_state(id, engine));
        }
    }

    fn tell_disk_state(&self, id: ShardId, engine: &mut Engine) {
        let space = if self.disk_is_low { DiskState::Low } else { DiskState::Fine };
        engine.set_disk_state(id, if self.failing[&id] { DiskState::Failing } else { space });
    }

    /// Gives the engine the disk's answers, up to a partition whose cache turns out to be damaged.
    pub(super) fn poll(&mut self, engine: &mut Engine) -> Option<i32> {
        while let Ok((id, response)) = self.responses.try_recv() {
            let (Some(failing), partition) = (self.failing.get_mut(&id), id.partition) else {
                continue;
            };
            match response {
                DiskResponse::Payloads(payloads) => engine.payloads_read(id, payloads),
                DiskResponse::Cold(answer) => engine.cold_read(id, answer),
                DiskResponse::Merged => engine.request_checkpoint(id),
                DiskResponse::Damaged(cause) => {
                    tracing::warn!(partition, "rebuilding the cache from Kafka: {cause}");
                    return Some(partition);
                }
                DiskResponse::Failure(failure) => {
                    *failing = failure.is_some();
                    if let Some(cause) = failure {
                        tracing::error!(partition, "cannot write to --data-dir: {cause}");
                    }
                    self.tell_disk_state(id, engine);
                }
                DiskResponse::Checkpointed(succeeded) => engine.checkpointed(id, succeeded),
            }
        }
        None
    }

    /// Waits until all that was asked for is on the disk.
    pub(super) async fn finish(self) {
        drop(self.requests);
        let _ = self.synced.await;
    }
}

/// The disk task's side.
struct FileRunner {
    shards: BTreeMap<ShardId, SlotFiles>,
    /// The shards whose cold index may have runs to merge, in turn.
    may_merge: VecDeque<ShardId>,
    mailbox: Mailbox<(ShardId, DiskResponse)>,
    syncs: mpsc::UnboundedSender<(ShardId, SyncRequest)>,
}

impl FileRunner {
    async fn run(
        mut self,
        intake: &IntakeContext<impl Host>,
        mut incoming: mpsc::UnboundedReceiver<(ShardId, DiskRequest)>,
        written: impl Fn(usize),
    ) {
        let (host, mut retry_at) = (intake.host(), intake.host().now());
        loop {
            let wait = if self.may_merge.is_empty() { RETRY_EVERY } else { Duration::ZERO };
            match host.timeout(wait, incoming.recv()).await {
                Some(Some((id, DiskRequest::Open(files)))) => {
                    self.shards.insert(id, *files);
                    self.may_merge.push_back(id);
                }
                Some(Some((id, DiskRequest::Close(replay)))) => {
                    if let (Some(files), Some(replay)) = (self.shards.remove(&id), replay) {
                        let shard = Replayer::new(*replay, files).into();
                        let _ = self.syncs.send((id, SyncRequest::HandOver(shard)));
                    }
                }
                Some(Some((id, DiskRequest::Run(op, bytes)))) => {
                    self.carry_out(id, op);
                    written(bytes);
                }
                Some(None) => return,
                None => self.may_merge.pop_front().into_iter().for_each(|id| self.merge(id)),
            }
            if host.now() >= retry_at {
                retry_at = host.now() + RETRY_EVERY;
                self.retry_writes();
                let share = intake.spare_disk_bytes() / self.shards.len().max(1) as u64;
                self.shards.values_mut().for_each(|files| files.spare_bytes = share);
            }
        }
    }

    fn retry_writes(&mut self) {
        for (&id, files) in self.shards.iter_mut().filter(|(_, it)| it.failure().is_some()) {
            if files.flush().is_ok() {
                self.mailbox.post((id, DiskResponse::Failure(None)));
            }
        }
    }

    /// Takes one step, and queues the shard again if there are more.
    fn merge(&mut self, id: ShardId) {
        let Some(files) = self.shards.get_mut(&id) else { return };
        let (had_merged, result) = (files.has_merged_files(), files.merge());
        if files.has_merged_files() && !had_merged {
            self.mailbox.post((id, DiskResponse::Merged));
        }
        match result {
            Ok(more) => self.may_merge.extend(more.then_some(id)),
            Err(cause) => self.mailbox.post((id, DiskResponse::Damaged(cause))),
        }
    }

    fn carry_out(&mut self, id: ShardId, op: DiskOp) {
        let Some(files) = self.shards.get_mut(&id) else { return };
        let (was_failing, post) = (files.failure().is_some(), |it| self.mailbox.post((id, it)));
        let has_changed = matches!(op, DiskOp::Apply(_) | DiskOp::Checkpoint(_));
        match op {
            DiskOp::Apply(changes) => files.apply(changes),
            DiskOp::SetLastCopy(is_last_copy) => files.is_last_copy = is_last_copy,
            DiskOp::Read(extents) => {
                post(
                    files.read(&extents).map_or_else(DiskResponse::Damaged, DiskResponse::Payloads),
                );
            }
            DiskOp::ReadCold(read) => {
                post(files.read_cold(read).map_or_else(DiskResponse::Damaged, DiskResponse::Cold));
            }
            DiskOp::Checkpoint(image) => match files.checkpoint(&image) {
                Ok(job) => drop(self.syncs.send((id, SyncRequest::Checkpoint(job)))),
                Err(_) => post(DiskResponse::Checkpointed(false)),
            },
        }
        if files.failure().is_some() != was_failing {
            post(DiskResponse::Failure(files.failure().map(str::to_owned)));
        }
        // One step at once, so that a disk that is never idle still keeps the runs few.
        if has_changed && files.has_runs() {
            self.may_merge.retain(|&other| other != id);
            self.merge(id);
        }
    }
}
