//! What the tasks of a node share: for the whole process, and for one intake.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use kdelay_engine::{Config, Throttle, Tuning};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{DataDir, FileLimits};
use parking_lot::{Mutex, MutexGuard};
use tracing::Instrument;

use crate::broker::{Broker, Committed, OffsetSpec, Stability};
use crate::clock::TrustedClock;
use crate::error::{ErrorKind, KafkaError, Result};
use crate::handover::Handover;
use crate::host::Host;
use crate::settings::{Layout, NodeSettings, Topics};
use crate::status_board::StatusBoard;
use crate::telemetry::Meters;

pub(crate) struct NodeContext<H> {
    pub host: H,
    pub settings: NodeSettings,
    pub throttle: Arc<Throttle>,
    /// The first error that the process cannot work around.
    pub failure: OnceLock<String>,
    /// `None` if the broker has the same clock, which is then no check on it.
    clock: Option<Mutex<TrustedClock>>,
}

impl<H: Host> NodeContext<H> {
    pub(crate) fn new(host: H, settings: NodeSettings) -> Self {
        // Its reports from before a restart must not pass for this process's.
        let process = format!("{:x}", host.random());
        Self {
            throttle: Arc::new(Throttle::new(process, settings.rate_limits.clone())),
            failure: OnceLock::new(),
            clock: (!settings.shares_clock).then(|| Mutex::new(TrustedClock::new(&host))),
            host,
            settings,
        }
    }

    pub(crate) fn clock(&self) -> Option<MutexGuard<'_, TrustedClock>> {
        self.clock.as_ref().map(Mutex::lock)
    }

    /// The time by the clock that is believed.
    pub(crate) fn wall_time(&self) -> SystemTime {
        self.clock().map_or_else(|| self.host.system_time(), |mut clock| clock.read(&self.host))
    }

    /// A broker's clock showed `time` at some moment between `since` and now.
    pub(crate) fn observe_broker_time(&self, time: UnixMillis, since: Instant) {
        if let Some(mut clock) = self.clock() {
            clock.observe(&self.host, time, since..self.host.now());
        }
    }
}

pub(crate) struct IntakeContext<H> {
    pub node: Arc<NodeContext<H>>,
    pub topics: Topics,
    pub config: Config,
    pub meters: Meters,
    pub board: StatusBoard,
    pub handover: Handover,
    /// As last seen: the dead-letter topic's size limit, the number of the intake's partitions, and
    /// those without a leader.
    dead_max_bytes: AtomicUsize,
    partitions: AtomicU32,
    leaderless: Mutex<Vec<i32>>,
}

impl<H: Host> IntakeContext<H> {
    pub(crate) fn new(node: Arc<NodeContext<H>>, config: Config, layout: Layout) -> Self {
        node.throttle.set_served(&config.intake, 0, layout.partitions);
        Self {
            topics: Topics::of(&config.intake),
            meters: Meters::new(&config.intake, config.delivery),
            board: StatusBoard::new(&config.intake, &node.settings, Arc::clone(&node.throttle)),
            handover: Handover::new(node.settings.standby),
            dead_max_bytes: layout.dead_max_bytes.into(),
            partitions: layout.partitions.into(),
            leaderless: Mutex::default(),
            node,
            config,
        }
    }

    pub(crate) fn host(&self) -> &H {
        &self.node.host
    }

    /// Starts a task, which logs within the caller's span.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        task: impl AsyncFnOnce(Arc<Self>) + Send + 'static,
    ) {
        let (own, span) = (Arc::clone(self), tracing::Span::current());
        self.host().spawn(name, async move || task(own).instrument(span).await);
    }

    pub(crate) fn broker(&self) -> &H::Broker {
        self.host().broker()
    }

    pub(crate) fn settings(&self) -> &NodeSettings {
        &self.node.settings
    }

    pub(crate) fn now(&self) -> Instant {
        self.host().now()
    }

    pub(crate) fn wall_time(&self) -> UnixMillis {
        self.node.wall_time().into()
    }

    /// For one shard, in memory and on the disk.
    pub(crate) fn shard_sizes(&self) -> (Tuning, FileLimits) {
        (self.config.tuning.shared_by(self.partitions()), self.settings().limits.files)
    }

    pub(crate) fn checkpoint_interval(&self) -> Duration {
        Duration::from_millis(self.config.tuning.checkpoint_ms)
    }

    /// What a reader of the state topic queues for each partition. All may be read at once.
    pub(crate) fn log_queue_kbytes(&self) -> u32 {
        ((32 << 10) / self.partitions().max(1)).clamp(1 << 10, 8 << 10)
    }

    pub(crate) fn partitions(&self) -> u32 {
        self.partitions.load(Ordering::Relaxed)
    }

    pub(crate) fn has_leader(&self, partition: i32) -> bool {
        !self.leaderless.lock().contains(&partition)
    }

    pub(crate) fn dead_max_bytes(&self) -> usize {
        self.dead_max_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn disk_is_low(&self) -> bool {
        self.host().data_dir().free_bytes().is_ok_and(|free| free < self.settings().min_free_disk)
    }

    /// What may be written before the intake would pause.
    pub(crate) fn spare_disk_bytes(&self) -> u64 {
        let free = self.host().data_dir().free_bytes().unwrap_or(u64::MAX);
        free.saturating_sub(self.settings().min_free_disk)
    }

    /// Standby copies must go, well before the intake would pause for them.
    pub(crate) fn disk_is_short(&self) -> bool {
        let free = self.host().data_dir().free_bytes();
        free.is_ok_and(|free| free / 2 < self.settings().min_free_disk)
    }

    /// Creates the dead-letter and events topics again if they are gone.
    pub(crate) async fn recreate_outputs(&self) -> Result<()> {
        let dead_max_bytes = self.broker().recreate_outputs(&self.topics).await?;
        self.dead_max_bytes.store(dead_max_bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Asks the cluster for the intake's id and all its partitions.
    pub(crate) async fn describe(&self, timeout: Duration) -> Result<(u128, Vec<i32>)> {
        let name = &self.topics.intake;
        let info = self.broker().describe_topics(&[name], timeout).await?.pop();
        let info = info.ok_or(KafkaError::new(ErrorKind::Other, "the cluster gave no answer"))?;
        let info = info.map_err(|error| error.during(name))?;
        self.partitions.store(info.partitions.len() as u32, Ordering::Relaxed);
        let leaderless = (0..).zip(&info.partitions).filter(|(_, it)| !it.has_leader);
        *self.leaderless.lock() = leaderless.map(|(partition, _)| partition).collect();
        Ok((info.id, (0..).take(info.partitions.len()).collect()))
    }

    /// One offset of one partition.
    pub(crate) async fn offset(
        &self,
        (topic, partition): (&str, i32),
        spec: OffsetSpec,
        timeout: Duration,
    ) -> Result<u64> {
        Ok(self.broker().list_offsets(topic, &[partition], spec, timeout).await?[0])
    }

    /// The group's offsets as last committed, whatever open transactions hold.
    pub(crate) async fn group_offsets(
        &self,
        partitions: &[i32],
        timeout: Duration,
    ) -> Result<Vec<Option<Committed>>> {
        self.broker().committed(&self.topics, partitions, Stability::Any, timeout).await
    }
}
