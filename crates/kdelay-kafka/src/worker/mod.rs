//! A worker: one member of an intake's group, and the loop that drives its engine.
//!
//! Invariant: this thread never waits for Kafka or the disk. A batch is sealed and its group
//! generation taken with no look at the group in between, so all its partitions were ours then.

mod cache;
mod catch_up;
mod clock;
mod feed;
mod health;
mod janitor;
mod mailbox;
mod ownership;
mod probes;
mod questions;
mod restore;
mod sweep;
mod watchdog;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use kdelay_engine::{Abort, Blame, Command, Engine};

use kdelay_slotlog::LogOffset;

use self::cache::Cache;
use self::clock::Clock;
pub(crate) use self::clock::Moment;
use self::feed::Feed;
use self::health::Logged;
use self::janitor::{Janitor, Round};
pub(crate) use self::mailbox::{Event, Mailbox, Response, spawn_thread};
use self::mailbox::{Helper, waker};
use self::ownership::Ownership;
use self::questions::Questions;
use self::watchdog::{Unread, Watchdog};
use crate::client::{self, Member, MemberOptions, RDKafkaErrorCode};
use crate::commit::{Committer, Finished, Job, Outcome};
use crate::intake::Intake;

/// After an abort that no target caused; it doubles with each one in a row.
const ABORT_PAUSE: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(5)..=Duration::from_millis(320);
/// How long a stop waits for the batch in flight.
const STOP_WAIT: Duration = Duration::from_secs(5);

pub(crate) fn spawn(intake: Arc<Intake>, index: usize) -> (Mailbox, JoinHandle<()>) {
    let (sender, events) = crossbeam_channel::unbounded();
    let own = sender.clone();
    let _span = tracing::info_span!("worker", intake = %intake.topics.intake, index).entered();
    let thread = spawn_thread("worker", move || {
        let mailbox = Mailbox { events: own, thread: thread::current() };
        let result =
            Worker::new(Arc::clone(&intake), index, mailbox).and_then(|it| it.run(&events));
        if let Err(error) = result {
            let _ = intake.process.failure.set(explain(&intake, &error));
        }
    });
    (Mailbox { events: sender, thread: thread.thread().clone() }, thread)
}

fn explain(intake: &Intake, error: &client::Error) -> String {
    let remedy = match error.code {
        RDKafkaErrorCode::FencedInstanceId => {
            "another process has the same instance id; give each its own --data-dir and --instance-id"
        }
        RDKafkaErrorCode::GroupAuthorizationFailed => {
            "allow kdelay Read on it (kdelay doctor prints the command)"
        }
        _ => "check --group-protocol, --session-timeout and the -X settings",
    };
    format!("cannot take part in the group {}: {error}; {remedy}", intake.topics.group)
}

struct Worker {
    intake: Arc<Intake>,
    index: usize,
    mailbox: Mailbox,
    engine: Engine,
    clock: Clock,
    /// When the time that the engine was last told comes.
    told: Moment,
    member: Member,
    feed: Feed,
    cache: Cache,
    questions: Questions,
    committer: Helper<Job>,
    sampler: Helper<(Moment, Vec<i32>)>,
    catcher: Helper<(Moment, catch_up::Request)>,
    describer: Helper<Vec<Arc<str>>>,
    janitor: Helper<Round>,

    joined: bool,
    partitions: BTreeMap<i32, Ownership>,
    running: Vec<i32>,
    /// Restores ever begun, and those that have not reported yet.
    attempts: u64,
    restores: usize,

    /// The partitions of the batch in flight.
    in_flight: Option<Vec<i32>>,
    seal_from: Instant,
    abort_pause: Duration,
    /// Trims for the janitor's next round.
    floors: BTreeMap<i32, LogOffset>,
    stop_by: Option<Instant>,

    /// `None` while the janitor is out.
    audit_at: Option<Instant>,
    watchdog: Watchdog,
    unread_ids: Unread,
    logged: Logged,
    disk_is_low: bool,
    publish_at: Instant,
    /// Something has happened since the last publication.
    unpublished: bool,
}

impl Worker {
    fn new(intake: Arc<Intake>, index: usize, mailbox: Mailbox) -> client::Result<Self> {
        let (settings, process, started) = (intake.settings(), &intake.process, Instant::now());
        let options = MemberOptions {
            group: intake.topics.group.clone(),
            topic: intake.topics.intake.clone(),
            instance_id: format!("{}.{index}", process.instance_id),
            protocol: settings.group_protocol,
            session_timeout: settings.session_timeout,
        };
        let mut committer = Committer::new(Arc::clone(&intake), index);
        let mut janitor = Janitor::new(Arc::clone(&intake));
        let clock = Clock::new(Arc::clone(&process.clock));
        let [a, b, c] = [(); 3].map(|()| Arc::clone(&intake));
        Ok(Self {
            engine: Engine::new(
                intake.config.clone(),
                Arc::clone(&process.throttle),
                intake.partitions(),
            ),
            told: clock.read(),
            clock,
            member: Member::join(&settings.connection, options, waker())?,
            feed: Feed::new(Arc::clone(&intake))?,
            cache: Cache::start(&mailbox),
            questions: Questions::default(),
            committer: mailbox.helper("commit", move |job| Event::Finished(committer.commit(job))),
            sampler: mailbox.helper("sample", move |(from, of): (Moment, Vec<i32>)| {
                from.wait();
                Event::Sampled(probes::sample(&a, &of))
            }),
            catcher: mailbox.helper(
                "catch-up",
                move |(from, request): (Moment, catch_up::Request)| {
                    from.wait();
                    Event::GroupBarrierResult(catch_up::catch_up(&b, request))
                },
            ),
            describer: mailbox.helper("describe", move |targets: Vec<Arc<str>>| {
                Event::Described(probes::describe(&c, &targets).unwrap_or_default())
            }),
            janitor: mailbox
                .helper("janitor", move |round| Event::Audited(Box::new(janitor.round(round)))),
            joined: false,
            partitions: BTreeMap::new(),
            running: Vec::new(),
            attempts: 0,
            restores: 0,
            in_flight: None,
            seal_from: started,
            abort_pause: *ABORT_PAUSE.start(),
            floors: BTreeMap::new(),
            stop_by: None,
            audit_at: Some(started),
            watchdog: Watchdog::new(started),
            unread_ids: Unread::default(),
            logged: Logged::default(),
            disk_is_low: process
                .data_dir
                .free_bytes()
                .is_ok_and(|free| free < settings.min_free_disk),
            publish_at: started,
            unpublished: true,
            index,
            mailbox,
            intake,
        })
    }

    fn run(mut self, events: &Receiver<Event>) -> client::Result<()> {
        while self.stop_by.is_none_or(|by| self.in_flight.is_some() && Instant::now() < by) {
            self.tell_time();
            events.try_iter().take(1_024).for_each(|event| self.handle(event));
            self.follow_group()?;
            let restore_at = self.begin_restores();

            self.tell_time();
            self.engine.step();
            self.seal();
            self.carry_out_commands();
            // After the seal, so that parsing overlaps the transaction.
            let fed = self.feed();
            self.begin_audit();
            self.publish();
            if !fed && events.is_empty() {
                self.sleep(restore_at);
            }
        }
        self.stop();
        Ok(())
    }

    fn tell_time(&mut self) {
        self.told = self.clock.read();
        self.engine.set_time(self.told.time);
    }

    fn may_seal(&self) -> bool {
        self.in_flight.is_none() && self.stop_by.is_none() && self.seal_from <= Instant::now()
    }

    fn sleep(&self, restore_at: Option<Instant>) {
        let (sealing, idle) = (self.may_seal(), self.in_flight.is_none());
        if self.stop_by.is_some() && idle {
            return;
        }
        let until_wake = self.clock.until(self.engine.poll_timeout(sealing));
        let timers = [
            restore_at,
            self.audit_at,
            self.stop_by,
            self.unpublished.then_some(self.publish_at),
            (idle && !sealing).then_some(self.seal_from),
        ];
        let timers =
            timers.into_iter().flatten().map(|at| at.saturating_duration_since(Instant::now()));
        // The clock may have stepped back since the engine was told the time.
        thread::park_timeout(timers.fold(until_wake.min(Duration::from_secs(1)), Duration::min));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Stop => self.stop_by = Some(Instant::now() + STOP_WAIT),
            Event::Ask(query, respond) => self.questions.ask(&mut self.engine, &query, respond),
            Event::Finished(Finished { outcome, throttled_until }) => {
                self.finished(outcome);
                self.obey_quota(throttled_until);
            }
            Event::Restored { partition, attempt, result } => {
                self.restored(partition, attempt, *result)
            }
            Event::Payloads(id, Ok(payloads)) => self.engine.payloads_read(id, payloads),
            Event::Payloads(id, Err(cause)) => {
                if self.shard(id).is_some() {
                    tracing::warn!(
                        partition = id.partition,
                        "rebuilding the cache from Kafka: {cause}"
                    );
                    self.reload(id.partition, true, Duration::ZERO);
                }
            }
            Event::DiskFailure(id, failure) => {
                let Some(running) = self.shard(id) else { return };
                running.disk_is_failing = failure.is_some();
                if let Some(cause) = failure {
                    tracing::error!(
                        partition = id.partition,
                        "cannot write to --data-dir: {cause}"
                    );
                }
                self.tell_disk_state(id);
            }
            Event::Checkpointed(id, succeeded) => self.engine.checkpointed(id, succeeded),
            Event::Sampled(ends) => self.engine.end_offsets_fetched(ends),
            Event::GroupBarrierResult(end) => self.engine.group_barrier_ended(end),
            Event::Described(facts) => self.engine.targets_described(facts),
            Event::Audited(audit) => self.audited(*audit),
        }
    }

    fn seal(&mut self) {
        let Some(batch) = self.may_seal().then(|| self.engine.seal()).flatten() else { return };
        let partitions: Vec<i32> = batch.frames.iter().map(|(partition, _)| *partition).collect();
        let log_ends = partitions.iter().filter_map(|&it| self.engine.log_end(it)).collect();
        self.in_flight = Some(partitions);
        self.watchdog.commit_began(Instant::now());
        match self.member.generation() {
            Some(generation) => {
                self.committer.give(Job { batch, due: self.told, generation, log_ends })
            }
            None => {
                let cause = "this worker is not a member of the group".into();
                self.finished(Outcome::Aborted { abort: Abort::Unattributed, cause });
            }
        }
    }

    fn finished(&mut self, outcome: Outcome) {
        let partitions = self.in_flight.take().expect("a batch was in flight");
        self.unpublished = true;
        let cause = match outcome {
            Outcome::Committed { batch, logged, at, took, opening_took } => {
                self.clock.follow(opening_took);
                let counts = self.engine.committed(*batch, logged);
                self.intake.meters.count_commit(&counts, at, took);
                self.abort_pause = *ABORT_PAUSE.start();
                return self.watchdog.committed(!counts.delivered.is_empty(), Instant::now());
            }
            Outcome::Aborted { abort, cause } => {
                self.intake.meters.aborted.increment(1);
                self.engine.aborted(&abort);
                if let Abort::Targets(blamed) = &abort {
                    let unavailable = blamed.iter().filter(|it| matches!(it.1, Blame::Unavailable));
                    self.intake.timed_out.lock().extend(unavailable.map(|it| Arc::clone(&it.0)));
                }
                if !matches!(abort, Abort::Unattributed) {
                    self.watchdog.commit_failed(None, Instant::now());
                    return tracing::warn!(blamed = ?abort, "a target spoilt a transaction: {cause}");
                }
                cause
            }
            Outcome::Unknown { cause } => {
                self.intake.meters.unknown.increment(1);
                let doubt = format!("the outcome of a transaction is unknown: {cause}");
                partitions.into_iter().for_each(|partition| self.doubt(partition, &doubt));
                self.engine.aborted(&Abort::Unattributed);
                cause
            }
        };
        tracing::debug!("a transaction did not commit: {cause}");
        self.watchdog.commit_failed(Some(cause), Instant::now());
        self.seal_from = Instant::now() + self.abort_pause;
        self.abort_pause = (self.abort_pause * 2).min(*ABORT_PAUSE.end());
    }

    /// The pause is spent between transactions, since an open one holds back the targets' consumers.
    fn obey_quota(&mut self, throttled_until: Option<Instant>) {
        self.watchdog.throttled(throttled_until);
        self.seal_from = self.seal_from.max(throttled_until.unwrap_or(self.seal_from));
        if self.watchdog.is_throttled(Instant::now()) {
            self.engine.slow_down();
        }
    }

    fn carry_out_commands(&mut self) {
        for command in self.engine.take_commands() {
            match command {
                Command::Disk(id, op) => self.cache.run(id, op),
                Command::FetchEndOffsets(partitions) => self.sampler.give((self.told, partitions)),
                Command::GroupBarrier(request) => self.catcher.give((self.told, request)),
                Command::Halt(id, cause) => self.halt(id, cause),
                Command::DescribeTargets(targets) => self.describer.give(targets),
                Command::Trim(partition, trim_offset) => _ = self.floors.insert(partition, trim_offset),
                Command::Reply { token, partition, reply } => {
                    self.questions.reply(token, partition, reply)
                }
                Command::Warn(warning) => tracing::warn!("{warning}"),
            }
        }
    }

    /// Returns whether the engine has anything new.
    fn feed(&mut self) -> bool {
        let heard = self.feed.notices(&mut self.engine).unwrap_or_else(|error| {
            self.running
                .clone()
                .into_iter()
                .for_each(|partition| self.doubt(partition, &error.detail));
            true
        });
        let read = !self.cache.is_behind()
            && self.feed.requests(&mut self.engine, &self.running).unwrap_or_else(
                |(partition, error)| {
                    self.doubt(partition, &error.detail);
                    true
                },
            );
        self.sample_clock();
        self.unpublished |= heard || read;
        heard || read
    }

    /// Leaves first: the others can take over while the checkpoints are synced.
    fn stop(mut self) {
        let owned: Vec<i32> = self.partitions.keys().copied().collect();
        owned.into_iter().for_each(|partition| self.give_up(partition));
        self.intake.publish(self.index, Default::default());
        self.member.leave();
        self.cache.finish();
    }
}
