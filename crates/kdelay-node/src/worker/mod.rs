//! A worker: one member of an intake's group, and the loop that drives its engine.
//!
//! Each part keeps its own state and works out its own time-out. This file passes results from
//! one to another.
//!
//! Invariant: a turn never waits for Kafka or the disk.

mod assignment;
mod backoff;
mod deliveries;
mod disk_queue;
mod feed;
mod group_barrier;
mod housekeeping;
mod lookups;
mod pipeline;
mod publisher;
mod query_router;
mod stalls;
mod target_metadata;
mod topic_check;
mod trimmer;
mod unused_caches;
mod watchdog;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use kdelay_engine::{Abort, Command, Engine, Query, ShardId};
use tokio::sync::mpsc::UnboundedSender;
use tracing::Instrument;

use self::assignment::{Assignment, Attempt, Reload};
use self::deliveries::DeliveryPipeline;
use self::disk_queue::DiskQueue;
use self::feed::Feed;
use self::housekeeping::Housekeeping;
use self::lookups::Lookups;
use self::pipeline::{Ended, TxnPipeline};
use self::publisher::{StatusPublisher, partition_statuses};
pub(crate) use self::query_router::QueryResponse;
use self::query_router::QueryRouter;
use self::stalls::{ReadProgress, Stall, StallFinder};
use self::topic_check::IntakeOffsets;
use self::watchdog::{StallAction, Watchdog};
use crate::broker::{Broker, Member, Rebalance};
use crate::clock::{EngineTime, Lead};
use crate::context::IntakeContext;
use crate::error::{ErrorKind, KafkaError, Result};
use crate::host::Host;
use crate::replayer::RestoreError;
use crate::restore::{Recovered, Restore};
use crate::status::{JOINING, WorkerStatus};
use crate::task::{Mailbox, Signal};

/// How long a stop waits for the batch in flight.
const STOP_WAIT: Duration = Duration::from_secs(5);
/// The clock may have stepped back since the engine was told the time.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const INPUTS_PER_TURN: usize = 1_024;

/// When a stop gives up waiting, and whom to tell that the worker has stopped.
type Stop = (Instant, UnboundedSender<()>);

pub(crate) enum Input {
    /// The instance is ready to be given partitions.
    Join,
    /// The sender is dropped once the worker has stopped.
    Stop(UnboundedSender<()>),
    Query(Box<Query>, UnboundedSender<QueryResponse>),
    Restored(Attempt, Box<Result<Recovered, RestoreError>>),
}

pub(crate) fn start<H: Host>(intake: &Arc<IntakeContext<H>>, index: usize) -> Mailbox<Input> {
    let (mailbox, inputs) = Signal::default().channel();
    let own_mailbox = mailbox.clone();
    let _span = tracing::info_span!("worker", intake = %intake.topics.intake, index).entered();
    intake.spawn("worker", async move |intake| {
        let run = async { Worker::new(&intake, index, own_mailbox)?.run(inputs).await };
        if let Err(error) = run.await {
            let _ = intake.node.failure.set(explain(&intake.topics.group, &error));
        }
    });
    mailbox
}

fn explain(group: &str, error: &KafkaError) -> String {
    let remedy = match error.kind {
        ErrorKind::InstanceIdInUse => {
            "another process has the same instance id; give each its own --data-dir and --instance-id"
        }
        ErrorKind::GroupDenied => "allow kdelay Read on it (kdelay doctor prints the command)",
        _ => "check --group-protocol, --session-timeout and the -X settings",
    };
    format!("cannot take part in the group {group}: {error}; {remedy}")
}

struct Worker<H: Host> {
    intake: Arc<IntakeContext<H>>,
    index: usize,
    mailbox: Mailbox<Input>,
    engine: Engine,
    lead: Lead,
    /// `None` while the instance warms up.
    member: Option<<H::Broker as Broker>::Member>,
    assignment: Assignment,
    feed: Feed<H>,
    pipeline: TxnPipeline<H>,
    deliveries: Option<DeliveryPipeline<H>>,
    disk: DiskQueue,
    lookups: Lookups,
    queries: QueryRouter,
    housekeeping: Housekeeping<H>,
    watchdog: Watchdog,
    stalls: StallFinder,
    publisher: StatusPublisher,
}

impl<H: Host> Worker<H> {
    fn new(intake: &Arc<IntakeContext<H>>, index: usize, mailbox: Mailbox<Input>) -> Result<Self> {
        let (settings, signal) = (intake.settings(), mailbox.signal());
        let (config, throttle) = (intake.config.clone(), &intake.node.throttle);
        Ok(Self {
            intake: Arc::clone(intake),
            index,
            engine: Engine::new(config, Arc::clone(throttle), intake.partitions()),
            lead: Lead::default(),
            pipeline: TxnPipeline::start(intake, index, signal),
            deliveries: DeliveryPipeline::start(intake, signal),
            member: None,
            assignment: Assignment::new(settings.limits.restores),
            feed: Feed::new(intake, signal)?,
            disk: DiskQueue::start(intake, signal),
            lookups: Lookups::start(intake, signal),
            queries: QueryRouter::default(),
            housekeeping: Housekeeping::start(intake, signal),
            watchdog: Watchdog::new(intake.now()),
            stalls: StallFinder::default(),
            publisher: StatusPublisher::default(),
            mailbox,
        })
    }

    async fn run(mut self, inputs: Receiver<Input>) -> Result<()> {
        let mut stop: Option<Stop> = None;
        loop {
            let busy = self.turn(&inputs, &mut stop)? || !inputs.is_empty();
            let stop_by = stop.as_ref().map(|(by, _)| *by);
            let now = self.intake.now();
            let is_done = || self.pipeline.in_flight().is_empty() && !self.engine.has_unlogged();
            if stop_by.is_some_and(|by| is_done() || now >= by) {
                self.stop().await;
                return Ok(());
            }
            let sleep = if busy { Duration::ZERO } else { self.time_to_sleep(stop_by, now) };
            self.mailbox.signal().wait(self.intake.host(), sleep).await;
        }
    }

    /// Takes in results, steps the engine, and hands out work. Returns whether there is more to do.
    fn turn(&mut self, inputs: &Receiver<Input>, stop: &mut Option<Stop>) -> Result<bool> {
        self.set_engine_time();
        self.end_transaction();
        self.end_deliveries();
        while let Some(damaged) = self.disk.poll(&mut self.engine) {
            self.reload(damaged, Reload::CacheDamaged);
        }
        self.lookups.poll(&mut self.engine);
        // First, or what a new owner has done since would look like tampering.
        self.follow_group()?;
        for input in inputs.try_iter().take(INPUTS_PER_TURN) {
            let now = self.intake.now();
            match input {
                Input::Join => self.join()?,
                Input::Stop(stopped) => *stop = Some((now + STOP_WAIT, stopped)),
                Input::Query(query, to) => self.queries.begin(&mut self.engine, &query, to, now),
                Input::Restored(attempt, result) => self.restore_ended(&attempt, *result),
            }
        }
        self.end_housekeeping();

        let time = self.set_engine_time();
        self.engine.step();
        if let Some(member) = self.member.as_ref().filter(|_| self.may_commit(stop.is_some()))
            && self.pipeline.begin(&mut self.engine, member, time)
        {
            self.watchdog.commit_began(self.intake.now());
        }
        if let (None, Some(deliveries)) = (stop, &self.deliveries) {
            deliveries.begin(&mut self.engine, time);
        }
        self.carry_out_commands();
        // After the seal, so that parsing overlaps the transaction.
        let fed = self.read_topics();
        self.begin_housekeeping();
        self.publish();
        self.begin_restores();
        Ok(fed)
    }

    /// A worker that is stopping still logs what it has sent, or its successor would repeat it.
    fn may_commit(&self, is_stopping: bool) -> bool {
        !is_stopping || self.engine.has_unlogged()
    }

    fn time_to_sleep(&self, stop_by: Option<Instant>, now: Instant) -> Duration {
        let may_seal = self.may_commit(stop_by.is_some()) && self.pipeline.is_ready(now);
        let sends_resume = self.deliveries.as_ref().and_then(|it| it.poll_timeout(now));
        let engine = self.engine.poll_timeout(may_seal, stop_by.or(sends_resume).is_none());
        let engine = self.lead.until(engine, self.intake.node.wall_time());
        let timeouts = [
            self.assignment.poll_timeout(self.pipeline.in_flight()),
            self.pipeline.poll_timeout(now),
            sends_resume,
            self.housekeeping.poll_timeout(),
            self.publisher.poll_timeout(),
            stop_by,
        ];
        let spans = timeouts.into_iter().flatten().map(|at| at.saturating_duration_since(now));
        spans.fold(engine.min(LONGEST_SLEEP), Duration::min)
    }

    fn set_engine_time(&mut self) -> EngineTime {
        let time = self.lead.engine_time(self.intake.node.wall_time(), self.intake.now());
        self.engine.set_time(time.time);
        self.engine.set_lead(time.lead_ms);
        time
    }

    fn carry_out_commands(&mut self) {
        for command in self.engine.take_commands() {
            match command {
                Command::Disk(id, op) => self.disk.run(id, op),
                Command::FetchEndOffsets(of) => self.lookups.fetch_end_offsets(of),
                Command::GroupBarrier(ends) => self.lookups.wait_for_group(ends),
                Command::DescribeTargets(targets) => self.lookups.describe_targets(targets),
                Command::Trim(partition, below) => self.housekeeping.trim(partition, below),
                Command::Reply { token, partition, reply } => {
                    self.queries.reply(token, partition, reply);
                }
                Command::Halt(id, cause) if self.assignment.runs(id) => {
                    tracing::error!(partition = id.partition, "the partition is halted: {cause}");
                    self.reload(id.partition, Reload::Halted(cause));
                }
                Command::Halt(..) => {}
                Command::Warn(warning) => tracing::warn!("{warning}"),
            }
        }
    }

    /// Returns whether the engine has anything new.
    fn read_topics(&mut self) -> bool {
        let notices = self.feed.read_notices(&mut self.engine).unwrap_or_else(|error| {
            let running: Vec<i32> = self.assignment.running().keys().copied().collect();
            running.into_iter().for_each(|partition| self.restore_again(partition, &error.detail));
            true
        });
        if self.disk.is_behind() {
            return notices;
        }
        let requests = self.feed.read_requests(&mut self.engine, self.assignment.running());
        let requests = requests.unwrap_or_else(|(partition, error)| {
            self.restore_again(partition, &error.detail);
            true
        });
        // A request past the end offset was appended after that was fetched, so its timestamp is a
        // fresh sample of a broker's clock.
        if let Some((partition, offset, appended)) = self.feed.take_latest_append()
            && let Some(known) = self.housekeeping.intake_offsets().get(&partition)
            && offset >= known.end
        {
            self.intake.node.observe_broker_time(appended, known.fetched_at);
        }
        notices || requests
    }

    fn end_transaction(&mut self) {
        let Some(ended) = self.pipeline.poll(&mut self.engine) else { return };
        let failure = match ended {
            Ended::Committed { delivered, ready_after } => {
                // Deliveries that wait for no transaction gain nothing by a lead.
                if self.deliveries.is_none() {
                    self.lead.follow(ready_after);
                }
                return self.watchdog.committed(delivered, self.intake.now());
            }
            Ended::Aborted(abort, cause) => {
                self.lookups.note_abort(&abort);
                matches!(abort, Abort::Unattributed).then_some(cause)
            }
            Ended::Unknown(partitions, cause) => {
                let why = format!("the outcome of a transaction is unknown: {cause}");
                partitions.into_iter().for_each(|partition| self.restore_again(partition, &why));
                self.engine.aborted(&Abort::Unattributed);
                Some(cause)
            }
        };
        self.watchdog.commit_failed(failure, self.intake.now());
    }

    fn end_deliveries(&mut self) {
        match self.deliveries.as_mut().and_then(|it| it.poll(&mut self.engine)) {
            Some(Ok(())) => self.watchdog.delivered(self.intake.now()),
            Some(Err(abort)) => self.lookups.note_abort(&abort),
            None => {}
        }
    }

    fn join(&mut self) -> Result<()> {
        let (intake, wake) = (&self.intake, self.mailbox.signal().to_wake());
        let instance_id = format!("{}.{}", intake.settings().instance_id, self.index);
        self.member = Some(intake.broker().join(&intake.topics, instance_id, wake)?);
        self.mailbox.signal().notify();
        Ok(())
    }

    fn follow_group(&mut self) -> Result<()> {
        match self.member.as_mut().map_or(Ok(None), Member::poll)? {
            Some(Rebalance::Assigned(partitions)) => {
                self.assignment.joined();
                if !partitions.is_empty() {
                    tracing::info!(?partitions, "partitions assigned");
                }
                for partition in partitions {
                    self.intake.handover.assign(partition, self.index);
                    self.reload(partition, Reload::Assigned);
                }
            }
            Some(Rebalance::Revoked(partitions)) => {
                tracing::info!(?partitions, "partitions revoked");
                partitions.into_iter().for_each(|partition| self.give_up(partition));
            }
            None => {}
        }
        Ok(())
    }

    fn begin_restores(&mut self) {
        let (in_flight, now) = (self.pipeline.in_flight(), self.intake.now());
        while let Some(attempt) = self.assignment.poll_attempt(in_flight, now) {
            let mailbox = self.mailbox.clone();
            self.intake.spawn("restore", async move |intake| {
                let Attempt { partition, rebuild, ref wanted } = attempt;
                let restore = Restore { intake, partition, rebuild, wanted: wanted.clone() };
                let result = restore.run().instrument(tracing::info_span!("restore", partition));
                mailbox.post(Input::Restored(attempt, Box::new(result.await)));
            });
        }
    }

    fn restore_ended(&mut self, attempt: &Attempt, result: Result<Recovered, RestoreError>) {
        let (partition, now) = (attempt.partition, self.intake.now());
        let Recovered { restored, files, intake_id, intake_end, fetched_at } = match result {
            Ok(recovered) => recovered,
            Err(error) => return self.assignment.failed(attempt, error, now),
        };
        let Some(since) = self.assignment.succeeded(attempt) else { return };
        restored.warnings.iter().for_each(|warning| tracing::warn!(partition, "{warning}"));
        if let lost @ 1.. = restored.requests_lost {
            self.intake.meters.requests_lost.increment(lost);
            tracing::error!(
                partition,
                "up to {lost} requests were removed from the intake before they were read, and are \
                 lost; raise the intake's retention"
            );
        }
        let (pending, took) = (restored.pending(), now - since);
        tracing::info!(partition, pending, ?took, "partition restored");
        self.set_engine_time();
        self.engine.set_partitions(self.intake.partitions());
        let shard = self.engine.adopt(partition, restored);
        self.assignment.run(shard);
        self.disk.open(shard, files, &mut self.engine);
        let (topic_id, end, stable_end) = (intake_id, intake_end, Default::default());
        self.housekeeping.watch(IntakeOffsets { shard, topic_id, end, stable_end, fetched_at });
    }

    /// Forgets all about a partition. What it has in flight is the broker's to decide.
    fn give_up(&mut self, partition: i32) {
        self.intake.handover.revoke(partition, self.index);
        self.assignment.remove(partition).into_iter().for_each(|id| self.release(id, true));
    }

    fn reload(&mut self, partition: i32, why: Reload) {
        let is_sound = matches!(why, Reload::Assigned | Reload::StateUnknown);
        let was_running = self.assignment.reload(partition, why, self.intake.now());
        was_running.into_iter().for_each(|id| self.release(id, is_sound));
    }

    /// For a running partition whose state may be wrong. The restore finds out how.
    fn restore_again(&mut self, partition: i32, cause: &str) {
        if self.assignment.running().contains_key(&partition) {
            tracing::warn!(partition, "restoring the partition again: {cause}");
            self.reload(partition, Reload::StateUnknown);
        }
    }

    /// A shard that `is_sound` as of its last frame stays in memory, if someone will go on from it.
    fn release(&mut self, id: ShardId, is_sound: bool) {
        // Its last checkpoint must reach the cache before that is closed.
        let replay = self.engine.release(id.partition).filter(|_| is_sound);
        self.carry_out_commands();
        self.disk.close(id, replay);
        self.feed.stop(id.partition);
        self.housekeeping.forget(id);
        self.stalls.forget(id.partition);
    }

    fn begin_housekeeping(&mut self) {
        let now = self.intake.now();
        if !self.housekeeping.begin(&self.engine, self.watchdog.commits_fail(now), now) {
            return;
        }
        self.watchdog.check_began(now);
        // A frame's acknowledgement tells the brokers' time.
        if !self.assignment.running().is_empty()
            && self.intake.node.clock().is_some_and(|mut clock| clock.review(now))
        {
            self.engine.request_frame();
        }
    }

    fn end_housekeeping(&mut self) {
        let Some(round) = self.housekeeping.poll(&mut self.engine) else { return };
        self.disk.set_disk_is_low(round.disk_is_low, &mut self.engine);
        self.watchdog.check_ended(round.failure);
        round.changed.into_iter().for_each(|(partition, how)| self.restore_again(partition, how));
    }

    fn publish(&mut self) {
        let now = self.intake.now();
        if !self.publisher.is_due(&self.assignment, now) {
            return;
        }
        let throttled = self.pipeline.is_throttled(now)
            || self.deliveries.as_ref().is_some_and(|it| it.is_throttled(now));
        let shards = self.engine.shard_status();
        let outage = self.watchdog.review(throttled, now);
        let read = ReadProgress {
            shards: &shards,
            ids_position: self.feed.ids_position(),
            ends: &self.housekeeping,
            disk_is_behind: self.disk.is_behind(),
        };
        let stalls = self.stalls.find(&self.intake, &self.engine, &read, &self.watchdog, now);
        let joining = (!self.assignment.has_joined()).then(|| JOINING.into());
        let warming_up = || match self.intake.board.standby().progress {
            Some(progress) => Some(format!("warming up: {progress}")),
            None => Some("warming up".into()),
        };
        let status = WorkerStatus {
            published_at: Some(now),
            membership: self.member.as_ref().map_or_else(warming_up, |it| it.trouble().or(joining)),
            stall: stalls.first().map(|stall| stall.what.clone()),
            hung: self.watchdog.hung(now),
            throttled,
            outage,
            partitions: partition_statuses(
                &self.assignment,
                &shards,
                self.housekeeping.intake_offsets(),
            ),
            targets: self.engine.target_status(),
            restores: self.assignment.restoring().filter_map(|(.., progress)| progress).collect(),
            shards,
            maintenance: self.engine.maintenance_counts(),
        };
        self.publisher.publish(&self.intake, self.index, status);
        if stalls.first().is_some_and(|worst| worst.action == StallAction::Restart) {
            self.restart_readers(stalls);
        }
    }

    /// A client can stop for good without an error, and only a new one cures that.
    fn restart_readers(&mut self, stalls: Vec<Stall>) {
        tracing::warn!("replacing the readers: {}", stalls[0].what);
        self.watchdog.restarted(self.intake.now());
        match Feed::new(&self.intake, self.mailbox.signal()) {
            Ok(feed) => self.feed = feed,
            Err(error) => tracing::warn!("cannot replace the readers: {error}"),
        }
        for Stall { partition, what, .. } in stalls {
            partition.into_iter().for_each(|partition| self.restore_again(partition, &what));
        }
        self.mailbox.signal().notify();
    }

    /// Leaves first: the others can take over while the checkpoints are synced.
    async fn stop(mut self) {
        let running: Vec<i32> = self.assignment.running().keys().copied().collect();
        running.into_iter().for_each(|partition| self.give_up(partition));
        drop(self.assignment);
        let IntakeContext { board, meters, .. } = &*self.intake;
        board.publish(self.index, WorkerStatus::default(), self.intake.partitions(), meters);
        if let Some(member) = self.member {
            member.leave().await;
        }
        self.disk.finish().await;
    }
}
