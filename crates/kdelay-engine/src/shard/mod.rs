//! A shard: everything that is pending for one intake partition, and what it must do next.
//!
//! Invariant: after any input the shard is stepped before it is asked for a draft.

mod amend;
mod backlog;
mod backpressure;
mod deliver;
mod draft;
mod due;
mod gate;
mod inbox;
mod inquiries;
mod intake;
mod lane;
mod leftovers;
mod outputs;
mod progress;
mod relay;
mod seal;
mod series;
mod staging;
mod step;
mod upkeep;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use kdelay_protocol::{Record, Source, UnixMillis};
use kdelay_slotlog::{DecodeError, IdsOffset, IntakeOffset, LogOffset, Notice, Payload};

use self::backlog::Item;
use self::backpressure::Progress;
use self::draft::Draft;
use self::due::{Lanes, Timers};
use self::gate::Gate;
use self::inbox::Inbox;
use self::inquiries::{Inquiries, Page};
use self::intake::Loaded;
use self::leftovers::Leftovers;
pub(crate) use self::outputs::{Assembly, source_of};
use self::relay::Relay;
use self::upkeep::Upkeep;
use crate::clock::{Now, Steady};
use crate::command::{Command, DiskOp, ShardId};
use crate::config::Config;
use crate::replay::Restored;
use crate::status::{MaintenanceCounts, ShardStatus, TargetStatus};
use crate::store::{Place, Store};
use crate::throttle::Throttle;

/// A new shard holds its deliveries to hear of pauses that it missed, unless `T.ids` gives it
/// nothing for this long.
const HEAR_PAUSES_MS: u64 = 2_000;

/// The state of the data directory's disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskState {
    #[default]
    Fine,
    /// Too little is free: intake pauses.
    Low,
    /// Writes fail: upkeep stops as well, since it writes before it frees.
    Failing,
}

/// What a shard needs of its engine.
pub(crate) struct Context<'a> {
    pub config: &'a Config,
    pub throttle: &'a Throttle,
    pub now: Now,
    pub commands: &'a mut Vec<Command>,
    pub chores: &'a mut MaintenanceCounts,
}

/// What an outstanding read is for.
enum Purpose {
    Stage(Vec<(Arc<str>, Vec<Item>)>),
    Requests(Vec<Place>),
    Announcements(Vec<Place>),
    Move(Vec<Place>),
    Page(Page),
}

pub(crate) struct Shard {
    pub id: ShardId,
    cluster: String,
    store: Store,
    leftovers: Leftovers,
    inbox: Inbox,
    peeking: Progress,
    relay: Relay,
    gate: Gate,
    timers: Timers,
    lanes: Lanes,
    upkeep: Upkeep,
    inquiries: Inquiries,
    /// While a batch is being made or is in flight.
    draft: Option<Draft>,
    reads: VecDeque<Purpose>,
    for_requests: Loaded,
    for_announcements: Loaded,
    /// Messages that the broker refused when they were sent alone, and what it said.
    rejected: HashMap<Place, String>,
    /// Up to where `T.ids` must be heard before the first delivery, and by when.
    hear_first: (IdsOffset, Steady),
    /// Why it must stop as soon as it has nothing in flight.
    halt: Option<String>,

    pub disk: DiskState,
    /// Its share of the cap on pending messages.
    pub most_pending: u64,
    /// When it next needs a step, and a draft.
    pub wake: Steady,
    draft_at: Steady,
    /// Some lane that is due could not move at `tried_at`; it is tried again at `retry_at`.
    stalled: bool,
    tried_at: UnixMillis,
    retry_at: Steady,
    /// From when it wants a sample.
    pub sample_at: Steady,
    /// How overdue the oldest message that is held back is, and why it is held.
    held: Option<(u64, &'static str)>,

    /// When its latest frame committed; `None` until it has announced itself as the owner.
    framed_at: Option<Steady>,
    frame_requested: bool,
    restate_from: Steady,
    trimmed: LogOffset,
    /// The slot files have changed since the last checkpoint began.
    unsaved: bool,
    /// `NEVER` while one is under way.
    checkpoint_from: Steady,
}

impl Shard {
    pub(crate) fn new(id: ShardId, restored: Restored, config: &Config, now: Now) -> Self {
        let Restored { store, bounds, rescue_below, .. } = restored;
        Self {
            id,
            cluster: bounds.cluster,
            inbox: Inbox::new(store.header.intake_position),
            relay: Relay::new(
                id.partition,
                store.header.ids_cursor,
                store.pauses.clone(),
                store.tuning.queued_announcements,
            ),
            peeking: Progress::default(),
            leftovers: Leftovers::in_store(&store),
            gate: Gate::new(config, now),
            timers: Timers::new(now),
            lanes: Lanes::new(),
            upkeep: Upkeep::new(rescue_below),
            inquiries: Inquiries::default(),
            draft: None,
            reads: VecDeque::new(),
            for_requests: Loaded::default(),
            for_announcements: Loaded::default(),
            rejected: HashMap::new(),
            hear_first: (bounds.ids_end, now.steady + HEAR_PAUSES_MS),
            halt: None,
            disk: DiskState::Fine,
            most_pending: u64::MAX,
            wake: now.steady,
            draft_at: Steady::NEVER,
            stalled: false,
            tried_at: UnixMillis(0),
            retry_at: now.steady,
            sample_at: Steady::NEVER,
            held: None,
            framed_at: None,
            frame_requested: false,
            restate_from: now.steady,
            trimmed: bounds.log_start,
            unsaved: false,
            checkpoint_from: now.steady,
            store,
        }
    }

    /// Something has happened that may let it move.
    pub(crate) fn rouse(&mut self) {
        (self.wake, self.retry_at) = Default::default();
    }

    /// The same, for what concerns only lanes that could not move.
    pub(crate) fn retry(&mut self) {
        self.retry_at = Steady::default();
    }

    pub(crate) fn draft_at(&self) -> Steady {
        if self.stalled { self.draft_at.min(self.retry_at) } else { self.draft_at }
    }

    pub(crate) fn lanes(&self) -> usize {
        self.lanes.len()
    }

    pub(crate) fn has_committed(&self) -> bool {
        self.framed_at.is_some()
    }

    pub(crate) fn request_frame(&mut self) {
        self.frame_requested = true;
        self.rouse();
    }

    pub(crate) fn pending(&self) -> u64 {
        self.store.pending()
    }

    pub(crate) fn inbox_bytes(&self) -> usize {
        self.inbox.bytes
    }

    pub(crate) fn log_end(&self) -> LogOffset {
        self.store.log_end
    }

    fn awaits_pauses(&self, now: Now) -> bool {
        self.relay.pauses_next < self.hear_first.0 && now.steady < self.hear_first.1
    }

    /// The next intake offset to read.
    pub(crate) fn intake_wanted(&self) -> IntakeOffset {
        self.inbox.next
    }

    pub(crate) fn accept(
        &mut self,
        config: &Config,
        source: Source<'_>,
        record: Record<'_>,
        now: Now,
    ) {
        if source.offset >= self.inbox.next.0 {
            self.pause_intake_if_full();
            self.inbox.accept(config, source, record, now);
            self.rouse();
        }
    }

    pub(crate) fn advance_intake(&mut self, config: &Config, position: IntakeOffset, now: Now) {
        if position > self.inbox.next {
            self.inbox.advance(config, position, now);
            self.rouse();
        }
    }

    pub(crate) fn ids_wanted(&self) -> impl Iterator<Item = IdsOffset> + Clone + use<> {
        self.relay.wanted()
    }

    /// `covered` holds no record of `T.ids` but `notice`, which lies at its last offset.
    pub(crate) fn hear(
        &mut self,
        covered: &Range<IdsOffset>,
        notice: Option<&Arc<Notice>>,
        now: Now,
    ) {
        if self.relay.hear(covered, notice) {
            self.hear_first.1 = now.steady + HEAR_PAUSES_MS;
            self.rouse();
        }
    }

    pub(crate) fn halt(&mut self, cause: String) {
        self.halt.get_or_insert(cause);
        self.rouse();
    }

    /// Without its payload a message can be neither delivered nor dead-lettered.
    fn halt_for_payload(&mut self, cause: &DecodeError) {
        self.halt(format!(
            "a pending message cannot be read: {cause}; run the version that stored it, or later"
        ));
    }

    pub(crate) fn begin_sample(&mut self, now: Now) -> ShardId {
        self.gate.begin_sample(self.relay.next, now);
        self.sample_at = Steady::NEVER;
        self.id
    }

    pub(crate) fn end_offsets_fetched(&mut self, end: Option<IntakeOffset>) {
        self.gate.end_offsets_fetched(end);
        self.rouse();
    }

    pub(crate) fn wants_catch_up(&self) -> bool {
        self.gate.wants_catch_up()
    }

    /// `None` if it has no use for another just now.
    pub(crate) fn begin_catch_up(&mut self, now: Now) -> Option<ShardId> {
        self.gate.begin_catch_up(now).then_some(self.id)
    }

    pub(crate) fn group_barrier_ended(&mut self, end: Option<IdsOffset>) {
        self.gate.group_barrier_ended(end);
        self.rouse();
    }

    /// Someone else has trimmed the log. Returns whether that took copies of pending messages.
    pub(crate) fn log_starts_at(&mut self, start: LogOffset) -> bool {
        let harmed = start > self.store.header.trim_offset.max(self.upkeep.rescue_below);
        self.upkeep.rescue_below = self.upkeep.rescue_below.max(start);
        harmed
    }

    fn read(&mut self, places: Vec<Place>, purpose: Purpose, cx: &mut Context<'_>) {
        let extents = places.into_iter().map(|place| self.store.extent(place)).collect();
        cx.commands.push(Command::Disk(self.id, DiskOp::Read(extents)));
        self.reads.push_back(purpose);
    }

    pub(crate) fn payloads_read(&mut self, payloads: Vec<Bytes>, cx: &mut Context<'_>) {
        match self.reads.pop_front().expect("a read was asked for") {
            Purpose::Stage(lanes) => {
                let mut payloads = payloads.into_iter();
                for (topic, items) in lanes {
                    match self.lanes.get_mut(&topic) {
                        Some(lane) => lane.loaded(&items, &mut payloads),
                        None => payloads.by_ref().take(items.len()).for_each(drop),
                    }
                }
            }
            Purpose::Requests(places) => self.for_requests = self.load(places, payloads),
            Purpose::Announcements(places) => self.for_announcements = self.load(places, payloads),
            Purpose::Move(places) => self.upkeep.loaded(places.into_iter().zip(payloads).collect()),
            Purpose::Page(page) => self.page_read(page, payloads, cx),
        }
        self.rouse();
    }

    fn load(&mut self, places: Vec<Place>, payloads: Vec<Bytes>) -> Loaded {
        if let Some(cause) = payloads.iter().find_map(|bytes| Payload::decode(bytes).err()) {
            self.halt_for_payload(&cause);
            return Loaded::default();
        }
        Loaded { payloads: places.into_iter().zip(payloads).collect(), reading: false }
    }

    fn send_changes(&mut self, cx: &mut Context<'_>) {
        let changes = self.store.take_changes();
        if !changes.is_empty() {
            self.unsaved = true;
            cx.commands.push(Command::Disk(self.id, DiskOp::Apply(changes)));
        }
    }

    /// Does nothing until a frame has committed: what a restore decided is not durable before.
    pub(crate) fn checkpoint(&mut self, commands: &mut Vec<Command>) {
        if self.unsaved && self.framed_at.is_some() {
            (self.unsaved, self.checkpoint_from) = (false, Steady::NEVER);
            let image = Box::new(self.store.image(&self.cluster));
            commands.push(Command::Disk(self.id, DiskOp::Checkpoint(image)));
        }
    }

    pub(crate) fn checkpointed(&mut self, succeeded: bool, now: Now) {
        self.unsaved |= !succeeded;
        self.checkpoint_from = now.steady + self.store.tuning.checkpoint_ms;
        self.wake = self.wake.min(self.checkpoint_from);
    }

    pub(crate) fn status(&self) -> ShardStatus {
        let cause = match self.disk {
            DiskState::Fine => "the cap on pending messages is reached",
            DiskState::Low => "the data directory's disk is nearly full",
            DiskState::Failing => "the data directory cannot be written",
        };
        ShardStatus {
            partition: self.id.partition,
            pending: self.store.pending(),
            pending_bytes: self.store.live_bytes(),
            intake_position: self.store.header.intake_position,
            intake_paused: self.inbox.peeking_from.map(|_| cause),
            held_ms: self.held.map_or(0, |(overdue_ms, _)| overdue_ms),
            held_by: self.held.map(|(_, reason)| reason),
        }
    }

    pub(crate) fn add_target_status(&self, all: &mut BTreeMap<Arc<str>, TargetStatus>, now: Now) {
        for (topic, pending) in self.store.targets.iter() {
            all.entry(Arc::clone(topic)).or_default().pending += pending;
        }
        for topic in &self.relay.pauses.targets {
            all.entry(topic.as_str().into()).or_default().paused = true;
        }
        let queued = self.lanes.iter().map(|(topic, lane)| (topic, lane.oldest()));
        let taken = self.draft.iter().flat_map(|draft| &draft.taken);
        for (topic, oldest) in queued.chain(taken.map(|(topic, it)| (topic, it.first().copied()))) {
            if let Some((status, oldest)) = all.get_mut(topic).zip(oldest) {
                status.overdue_ms = status.overdue_ms.max(now.past(oldest.due));
            }
        }
    }
}
