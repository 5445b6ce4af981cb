//! Runs the slot files of a worker's shards in a task, so that the worker never waits for the disk.
//!
//! Invariant: one shard's operations happen in the order given, so a read sees every earlier write.
//! Syncing is slow and has a task of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::Receiver;
use kdelay_engine::{DiskOp, DiskState, Engine, ShardId};
use kdelay_slotlog::{CheckpointJob, SlotChange, SlotFiles};
use tokio::sync::{mpsc, oneshot};

use crate::context::IntakeContext;
use crate::host::Host;
use crate::task::{Mailbox, Signal};

const RETRY_EVERY: Duration = Duration::from_secs(1);

enum DiskRequest {
    Open(SlotFiles),
    /// With the payload bytes that it carries.
    Run(DiskOp, usize),
    Close,
}

enum DiskResponse {
    Payloads(Result<Vec<Bytes>, String>),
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
        let (syncs, mut jobs) = mpsc::unbounded_channel::<(ShardId, CheckpointJob)>();
        let ((mailbox, responses), (done, synced)) = (signal.channel(), oneshot::channel());
        let (queued_bytes, limit) = (Arc::default(), intake.settings().limits.disk_queue_bytes);
        let files = FileRunner { shards: BTreeMap::new(), mailbox: mailbox.clone(), syncs };
        let (queued, signal) = (Arc::clone(&queued_bytes), signal.clone());
        intake.spawn("disk", async move |intake| {
            let written = |bytes| {
                if AtomicUsize::fetch_sub(&queued, bytes, Ordering::Relaxed) > limit {
                    signal.notify();
                }
            };
            files.run(intake.host(), incoming, written).await
        });
        intake.spawn("sync", async move |_| {
            while let Some((id, job)) = jobs.recv().await {
                let result = job.run();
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
        self.send(id, DiskRequest::Open(files));
        self.failing.insert(id, false);
        self.tell_disk_state(id, engine);
    }

    pub(super) fn run(&self, id: ShardId, op: DiskOp) {
        let payload_bytes = |change: &SlotChange| match change {
            SlotChange::Insert { payload, .. } => payload.len() + size_of::<SlotChange>(),
            _ => 0,
        };
        let bytes =
            if let DiskOp::Apply(all) = &op { all.iter().map(payload_bytes).sum() } else { 0 };
        self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.send(id, DiskRequest::Run(op, bytes));
    }

    pub(super) fn close(&mut self, id: ShardId) {
        self.failing.remove(&id);
        self.send(id, DiskRequest::Close);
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
                DiskResponse::Payloads(Ok(payloads)) => engine.payloads_read(id, payloads),
                DiskResponse::Payloads(Err(cause)) => {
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
    mailbox: Mailbox<(ShardId, DiskResponse)>,
    syncs: mpsc::UnboundedSender<(ShardId, CheckpointJob)>,
}

impl FileRunner {
    async fn run(
        mut self,
        host: &impl Host,
        mut incoming: mpsc::UnboundedReceiver<(ShardId, DiskRequest)>,
        written: impl Fn(usize),
    ) {
        loop {
            match host.timeout(RETRY_EVERY, incoming.recv()).await {
                Some(Some((id, DiskRequest::Open(files)))) => drop(self.shards.insert(id, files)),
                Some(Some((id, DiskRequest::Close))) => drop(self.shards.remove(&id)),
                Some(Some((id, DiskRequest::Run(op, bytes)))) => {
                    self.carry_out(id, op);
                    written(bytes);
                }
                Some(None) => return,
                None => {
                    let failing = self.shards.iter_mut().filter(|(_, it)| it.failure().is_some());
                    for (&id, files) in failing {
                        if files.flush().is_ok() {
                            self.mailbox.post((id, DiskResponse::Failure(None)));
                        }
                    }
                }
            }
        }
    }

    fn carry_out(&mut self, id: ShardId, op: DiskOp) {
        let Some(files) = self.shards.get_mut(&id) else { return };
        let (was_failing, post) = (files.failure().is_some(), |it| self.mailbox.post((id, it)));
        match op {
            DiskOp::Apply(changes) => files.apply(changes),
            DiskOp::SetLastCopy(is_last_copy) => files.is_last_copy = is_last_copy,
            DiskOp::Read(extents) => {
                post(DiskResponse::Payloads(files.read(&extents).map_err(|it| it.to_string())));
            }
            DiskOp::Checkpoint(image) => match files.checkpoint(&image) {
                Ok(job) => drop(self.syncs.send((id, job))),
                Err(_) => post(DiskResponse::Checkpointed(false)),
            },
        }
        if files.failure().is_some() != was_failing {
            post(DiskResponse::Failure(files.failure().map(str::to_owned)));
        }
    }
}
