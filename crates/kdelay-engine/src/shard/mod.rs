//! A shard: everything that is pending for one intake partition. It only coordinates its parts.
//!
//! Invariant: requests and announcements take effect before deliveries are chosen, and a shard
//! that puts anything into a batch puts a frame into it too.

mod reads;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hashbrown::HashSet;
use kdelay_slotlog::{ColdRead, DecodeError, Frame, IdsOffset, Inserted, Rate};

use self::reads::{ColdReader, FOR_MAINTENANCE, ReadToken};
use crate::announcements::Announcements;
use crate::barrier::{CancelBarrier, Unapplied};
use crate::batch::{Acked, BatchKind};
use crate::batch_builder::BatchBuilder;
use crate::clock::{Deadlines, Now, Steady};
use crate::command::{Command, ShardId};
use crate::conditional::RecentAnswers;
use crate::config::Delivery;
use crate::context::Context;
use crate::dispatch::{Dispatcher, EndIn};
use crate::erasure;
use crate::id_ops::IdOps;
use crate::ingest::{DiskState, Ingest};
use crate::log_writer::LogWriter;
use crate::maintenance::Maintenance;
use crate::message::INTERNAL_TARGET;
use crate::pauses::PausedTargets;
use crate::pending_frame::PendingFrame;
use crate::queries::Queries;
use crate::query::{Query, Reply};
use crate::replay::{Replay, Restored};
use crate::status::{ShardStatus, TargetStatus};
use crate::store::{Logged, NamesInUse, Place, Store};
use crate::sweep::{Sweep, is_cancelled};
use crate::targets::Targets;

/// How often a shard is stepped while its disk stops maintenance.
const FAILING_DISK_STEP_MS: u64 = 1_000;

/// An input for one part goes straight to that part, whose state is private. What involves several
/// parts is a method here.
pub(crate) struct Shard {
    pub id: ShardId,
    pub store: Store,
    pub ingest: Ingest,
    pub announcements: Announcements,
    pub barrier: CancelBarrier,
    pub dispatcher: Dispatcher,
    pub log: LogWriter,
    pub queries: Queries,
    pub pauses: PausedTargets,
    answers: RecentAnswers,
    maintenance: Maintenance,
    sweep: Sweep,
    /// While a batch is being built or is in flight.
    frame: Option<PendingFrame>,
    /// The worker answers reads in order.
    reads: VecDeque<ReadToken>,
    cold_reads: VecDeque<ColdReader>,
    /// Why it must stop as soon as it has nothing in flight.
    halt: Option<String>,
}

impl Shard {
    pub(crate) fn new(id: ShardId, restored: Restored, cx: &Context) -> Self {
        let Restored { store, bounds, rewrite_below, .. } = restored;
        Self {
            id,
            ingest: Ingest::new(store.header.intake_position),
            announcements: Announcements::new(id.partition, &store),
            barrier: CancelBarrier::new(&cx.config, cx.true_now()),
            dispatcher: Dispatcher::new(cx.now),
            queries: Queries::new(id.partition),
            pauses: PausedTargets::new(&store, bounds.ids_end, cx.now),
            log: LogWriter::new(id, bounds, rewrite_below),
            answers: RecentAnswers::default(),
            maintenance: Maintenance::default(),
            sweep: Sweep::default(),
            frame: None,
            reads: VecDeque::new(),
            cold_reads: VecDeque::new(),
            halt: None,
            store,
        }
    }

    pub(crate) fn ids_wanted(&self) -> impl Iterator<Item = IdsOffset> + Clone + use<> {
        self.announcements.wanted().into_iter().chain([self.pauses.next()])
    }

    pub(crate) fn halt(&mut self, cause: String) {
        self.halt.get_or_insert(cause);
    }

    /// Without its payload a message can be neither delivered nor dead-lettered.
    fn halt_if_unreadable(&mut self, cause: Option<DecodeError>) {
        let remedy = "run the version that stored it, or later";
        if let Some(cause) = cause {
            self.halt(format!("a pending message cannot be read: {cause}; {remedy}"));
        }
    }

    /// It has nothing in flight, and nothing to log.
    fn is_at_rest(&self) -> bool {
        self.frame.is_none() && self.dispatcher.outbox.is_empty()
    }

    /// It has memory to give back, which it cannot until all that it has sent is logged.
    fn must_empty_outbox(&self) -> bool {
        !self.dispatcher.outbox.is_empty() && self.store.is_over_budget()
    }

    /// Does a bounded amount of work. `read_ahead_bytes` is how much it may hold ready for delivery.
    pub(crate) fn step(&mut self, read_ahead_bytes: usize, cx: &mut Context) {
        let (now, between_batches) = (cx.now, self.frame.is_none());
        if let Some(cause) = self.halt.as_ref().filter(|_| self.is_at_rest()) {
            return cx.commands.push(Command::Halt(self.id, cause.clone()));
        }
        let Self { store, ingest, announcements, barrier, dispatcher, .. } = self;
        let awaited = barrier.awaited_offset(ingest.read_until(0), announcements.cursor(0));
        let awaited = awaited.filter(|_| dispatcher.held().is_some());
        if between_batches && ingest.resume_if_room(store.messages(), awaited, now) {
            announcements.rewind(store.header.ids_cursor);
            barrier.rewind(store.serial_at(store.header.intake_position));
        }
        ingest.step(store);
        barrier.note_answers(cx.partitions, store.features.paused_ids, now);
        self.answers.forget(barrier.progress().others(), &store.tuning, now);
        barrier.step(ingest.read_until(0), announcements.cursor(0), cx.true_now());

        if ingest.limits.disk != DiskState::Failing {
            self.maintain(between_batches, cx);
        }
        let names = self.ingest.look_up(&self.store).map(ColdRead::Names);
        self.read_cold(ColdReader::Requests, names, &mut cx.commands);
        let names = self.announcements.look_up(&self.store).map(ColdRead::Names);
        self.read_cold(ColdReader::Announcements, names, &mut cx.commands);
        let Self { store, barrier, dispatcher, log, pauses, .. } = self;
        if log.checkpoint_at() <= now.steady {
            log.checkpoint(store, &mut cx.commands);
        }
        dispatcher.enqueue_due(store, (barrier, pauses), cx);
        // The first frame's acknowledgement tells the brokers' time, before ours is acted on.
        let budget = log.has_committed().then_some(read_ahead_bytes);
        let is_quiet = between_batches && !dispatcher.outbox.is_sending();
        let read = dispatcher.step(store, (barrier, pauses), budget, is_quiet, cx);
        self.read(read.map(ReadToken::Deliveries), &mut cx.commands);
        let scans = self.dispatcher.scans(&mut self.store, now).map(ColdRead::Scans);
        self.read_cold(ColdReader::Deliveries, scans, &mut cx.commands);
    }

    fn maintain(&mut self, between_batches: bool, cx: &mut Context) {
        let (is_at_rest, must_wait) = (self.is_at_rest(), self.must_empty_outbox());
        let Self { store, ingest, announcements, queries, maintenance, sweep, log, id, .. } = self;
        if between_batches && maintenance.holds_places() {
            let sent: HashSet<Place> = self.dispatcher.outbox.places().collect();
            maintenance.leave(|at, it| {
                sent.contains(&at) || is_cancelled((store, &cx.config), id.partition, (at, it))
            });
            maintenance.relocate(store, cx.now);
        }
        let holds_places = maintenance.holds_places() || sweep.holds_places();
        if is_at_rest && !holds_places && store.is_over_budget() {
            let requests = ingest.names_in_use().chain(announcements.names_in_use());
            let in_use = NamesInUse::from_iter(requests.chain(queries.names()));
            while store.is_over_budget() {
                let evicted = store.next_to_evict(cx.now.wall);
                cx.maintenance.evictions += u64::from(evicted.is_some());
                store.shrink(evicted, &in_use);
            }
        }
        let portion =
            if must_wait { None } else { maintenance.step(store, log.rewrite_below(), cx) };
        log.send_changes(store, &mut cx.commands);
        self.read_portion(portion, FOR_MAINTENANCE, &mut cx.commands);
    }

    /// Its state as of its last frame, to go on from. `None` if that cannot be trusted.
    pub(crate) fn into_replay(self) -> Option<Replay> {
        let is_sound = self.log.has_committed() && self.halt.is_none();
        is_sound.then(|| Replay::after_release(self.store, self.log.cluster()))
    }

    /// Holds from the end of a step until the next input.
    pub(crate) fn poll_timeout(&self, cx: &Context) -> Deadlines {
        let (config, now) = (&cx.config, cx.now);
        if self.halt.is_some() && self.is_at_rest() {
            return Deadlines::NONE;
        }
        let Self { store, ingest, announcements, barrier, log, maintenance, .. } = self;
        let deliveries = self.dispatcher.poll_timeout(store, &self.pauses, cx);
        let unconcerned = ingest.is_paused_without_names(store);
        let maintain_at = match ingest.limits.disk {
            DiskState::Failing => now.steady + FAILING_DISK_STEP_MS,
            DiskState::Fine | DiskState::Low => {
                maintenance.poll_timeout().only_if(!self.must_empty_outbox())
            }
        };
        let seals = [
            deliveries.seal[BatchKind::Transaction as usize],
            self.dispatcher.outbox.frame_at(&store.tuning, cx.shards, now),
            Steady::AT_ONCE.only_if(self.must_empty_outbox()),
            ingest.poll_timeout().only_if(self.takes_requests()),
            announcements
                .poll_timeout(barrier.progress(), unconcerned)
                .only_if(self.takes_requests()),
            barrier.polls.poll_timeout(),
            Steady::AT_ONCE.only_if(!store.unannounced.is_empty()),
            self.sweep.frame_at(),
            erasure::begins_at(store, config, now),
            maintenance.snapshot_at(),
            log.frame_at(store, self.pauses.current(), self.ids_cursor(0)),
        ];
        Deadlines {
            step: deliveries
                .step
                .min(barrier.step_at(cx.true_now()))
                .min(maintain_at)
                .min(log.checkpoint_at()),
            seal: [
                seals.into_iter().fold(Steady::NEVER, Steady::min),
                deliveries.seal[BatchKind::Deliveries as usize],
            ],
            blocked: deliveries.blocked,
            end_offset_fetch: barrier
                .poll_timeout((announcements.latest(), unconcerned), cx.shards),
        }
    }

    /// Not while it has as many cancels as it may hold: the sweep has to end some first.
    fn takes_requests(&self) -> bool {
        self.store.cancels.len() < self.store.tuning.most_cancels
    }

    /// The cursor to log once `handled` announcements have been applied. It stays put while intake
    /// is paused, since announcements may concern messages that are still to be taken in.
    fn ids_cursor(&self, handled: usize) -> IdsOffset {
        let logged = self.store.header.ids_cursor;
        if self.ingest.is_paused() { logged } else { self.announcements.cursor(handled) }
    }

    fn empty_frame(&self) -> PendingFrame {
        let mut frame = PendingFrame::new(self.id.partition, *self.barrier.progress());
        frame.barrier.pauses_ids = self.store.features.paused_ids;
        frame.has_options = self.store.features.options;
        frame.has_origins = self.store.features.origins;
        frame
    }

    /// Logs what has been sent, and applies requests and announcements. A probe takes none, so that failing costs little.
    pub(crate) fn begin_frame(&mut self, out: &mut BatchBuilder<'_>, commands: &mut Vec<Command>) {
        let mut frame = self.empty_frame();
        frame.announced = self.store.unannounced.clone();
        let logs_all = self.dispatcher.outbox.log(&self.store, &mut frame, out);
        frame.is_limited = out.probe.is_some() || !logs_all;
        if !frame.is_limited && self.takes_requests() {
            let Self { store, ingest, announcements, barrier, .. } = self;
            let mut ops = IdOps::new((store, &barrier.polls, &self.answers), &mut frame, out);
            let for_requests = ingest.apply(&mut ops);
            let read_until = ingest.read_until(ops.frame.requests);
            ops.frame.next_serial = store.serial_at(ingest.position(ops.frame.requests));
            ops.frame.barrier.catch_up(barrier.progress_at(read_until, announcements.cursor(0)));
            let for_announcements =
                announcements.apply(ingest.is_paused_without_names(store), &mut ops);
            let cursor = announcements.cursor(frame.announcements);
            out.by = None;
            frame.read_until = read_until;
            frame.barrier.catch_up(barrier.progress_at(read_until, cursor));
            self.read(for_requests.map(ReadToken::Requests), commands);
            self.read(for_announcements.map(ReadToken::Announcements), commands);
        }
        if !frame.is_limited {
            self.dispatcher.expire((&self.store, &self.barrier.polls), &mut frame, out);
        }
        self.frame = Some(frame);
    }

    /// Gives each target queue up to `share` bytes of the batch.
    pub(crate) fn add_deliveries(&mut self, share: usize, out: &mut BatchBuilder, cx: &Context) {
        let share = if self.must_empty_outbox() || self.halt.is_some() { 0 } else { share };
        let mut empty = self.empty_frame();
        let frame = self.frame.as_mut().unwrap_or(&mut empty);
        let unapplied = Unapplied::new(&self.barrier, (&self.ingest, &self.announcements), frame);
        let end_in = match cx.config.delivery {
            Delivery::ExactlyOnce => EndIn::Frame(frame),
            Delivery::AtLeastOnce => EndIn::Outbox(frame),
        };
        self.dispatcher.deliver(share, (&self.store, &self.pauses, &unapplied), end_in, out, cx);
        let unreadable = self.dispatcher.outbox.take_unreadable();
        self.halt_if_unreadable(unreadable);
    }

    /// Puts the frame into the batch, or drops it if there is nothing to commit.
    pub(crate) fn finish_frame(&mut self, out: &mut BatchBuilder<'_>, targets: &mut Targets) {
        let Some(mut frame) = self.frame.take() else { return };
        self.halt_if_unreadable(frame.unreadable.take());
        let (now, ordinary) = (out.now, !frame.is_limited);
        let (store, pauses, partition) = (&self.store, self.pauses.current(), self.id.partition);
        let position = self.ingest.position(frame.requests);
        if ordinary {
            self.sweep.add_to(store, &mut frame, out);
            self.maintenance.leave(|at, it| is_cancelled((store, out.config), partition, (at, it)));
            self.maintenance.copy_snapshot(store, &mut frame, now);
            frame.hold_back_promises(store.unannounced.len());
            self.barrier.polls.add_to(&mut frame, store.serial_at(position), now);
        }
        let announced = self.ingest.announced().max(frame.read_until);
        let has_news = position != store.header.intake_position
            || announced > self.ingest.announced()
            || frame.has_news(store)
            || erasure::begins_at(store, out.config, now) <= now.steady
            || self.log.frame_at(store, pauses, self.ids_cursor(0)) <= now.steady;
        if !(frame.changes_messages() || ordinary && has_news) {
            self.ingest.consume(frame.requests, frame.read_until);
            return self.announcements.consume(frame.announcements, &mut self.barrier.polls);
        }

        if announced > position {
            out.batch.announced.insert(self.id.partition, announced);
        }
        let real = frame.targets().iter().filter(|&target| &**target != INTERNAL_TARGET);
        real.for_each(|target| targets.note_pending(self.pauses.destination(target), now));
        let header = self.log.next_header(store, position, self.ids_cursor(frame.announcements));
        let erasure = erasure::next(store, out.config, now, frame.removes_messages());
        frame.seal(header, (pauses.clone(), erasure), store.pending(), &mut out.batch);
        // One shard does it for all.
        if self.id.partition == 0 {
            out.batch.notices.extend(self.pauses.list_again(&store.tuning, now));
        }
        self.frame = Some(frame);
    }

    pub(crate) fn committed(&mut self, frame: Frame, logged: Logged, cx: &mut Context) {
        let Some(mut pending) = self.frame.take() else { return };
        self.answers.extend(std::mem::take(&mut pending.answers), cx.now);
        let mut prefetches = [&mut self.ingest.prefetch, &mut self.announcements.prefetch];
        let awaited =
            if prefetches.iter().any(|it| it.is_awaited()) { &*frame.inserted } else { &[] };
        let named = |it: &Inserted| it.message.name.map(|_| it.payload.clone());
        let mut payloads = Vec::from_iter(awaited.iter().map(named)).into_iter();
        self.store.apply(frame, logged, pending.outdated(), cx.now.wall, |store, handle| {
            if let Some(Some(payload)) = payloads.next() {
                let (place, most_bytes) = (store.place(handle), store.tuning.batch_bytes);
                prefetches.iter_mut().for_each(|it| it.keep(place, &payload, most_bytes));
            }
        });
        self.log.committed(&mut self.store, cx);
        let request_bytes = self.ingest.consume(pending.requests, pending.read_until);
        self.announcements.consume(pending.announcements, &mut self.barrier.polls);
        self.sweep.committed(&pending, cx.now);
        self.maintenance.committed(&pending, request_bytes, cx.now);
        self.dispatcher.committed(&self.store);
        self.queries.committed(&pending.outcomes, &mut cx.commands);
    }

    /// `rejected` are targets that had one record in the batch and refused it.
    pub(crate) fn aborted(&mut self, rejected: &[(&Arc<str>, &String)], now: Now) {
        if let Some(frame) = self.frame.take() {
            self.barrier.polls.aborted(&frame);
            self.dispatcher.outbox.aborted();
            self.dispatcher.requeue(frame.taken, rejected);
            self.ingest.aborted(now);
        }
    }

    /// The deliveries that it has in flight outside a transaction have been answered.
    pub(crate) fn sent(&mut self, acks: &[Option<Acked>], rejected: &[(&Arc<str>, &String)]) {
        self.dispatcher.sent(acks, rejected, &self.store);
    }

    pub(crate) fn query(&mut self, token: u64, query: Query, cx: &mut Context) {
        if let Query::CancelProgress(notice) = query {
            let progress = self.sweep.progress(&self.store, notice, self.announcements.cursor(0));
            let (partition, reply) = (self.id.partition, Reply::CancelProgress(progress));
            return cx.commands.push(Command::Reply { token, partition, reply });
        }
        let read = self.queries.begin(token, query, &self.store, cx);
        self.read_cold(ColdReader::Queries, read, &mut cx.commands);
    }

    pub(crate) fn scan(&mut self, cx: &mut Context) {
        let read = self.queries.scan(&self.store, cx);
        self.read_cold(ColdReader::Queries, read, &mut cx.commands);
    }

    pub(crate) fn status(&self, cx: &Context) -> ShardStatus {
        let held = self.dispatcher.held();
        ShardStatus {
            partition: self.id.partition,
            pending: self.store.messages(),
            remembered: self.store.pending() - self.store.messages(),
            cancels: self.store.cancels.len(),
            erasure_overdue_ms: erasure::overdue_ms(&self.store, &cx.config, cx.now),
            pending_bytes: self.store.live_bytes(),
            in_memory: self.store.in_memory(),
            cold: self.store.cold_messages(None),
            intake_position: self.store.header.intake_position,
            intake_paused: self.ingest.is_paused().then(|| self.ingest.limits.cause()),
            held_ms: held.map_or(0, |(overdue_ms, _)| overdue_ms),
            held_by: held.map(|(_, reason)| reason),
        }
    }

    pub(crate) fn add_target_status(&self, all: &mut BTreeMap<Arc<str>, TargetStatus>, now: Now) {
        for (topic, pending) in self.store.targets.iter() {
            all.entry(Arc::clone(topic)).or_default().pending += pending;
        }
        for topic in &self.pauses.current().targets {
            all.entry(topic.as_str().into()).or_default().paused = true;
        }
        for (topic, set) in &self.pauses.current().overrides {
            let status = all.entry(topic.as_str().into()).or_default();
            status.rate_limit = set.rate.map(Rate::per_second);
            status.is_limit_set = set.rate.is_some();
            status.redirect = set.redirect.as_deref().map(str::to_owned);
        }
        let in_flight = self.frame.iter().flat_map(|frame| &frame.taken);
        let in_flight = in_flight.map(|taken| (&taken.topic, taken.items[0].due));
        for (topic, due) in self.dispatcher.oldest().chain(in_flight) {
            if let Some(status) = all.get_mut(topic) {
                status.overdue_ms = status.overdue_ms.max(now.past(due));
            }
        }
    }
}
