//! Restores a shard from its cache and its log, and notices when an operator has damaged either.
//!
//! Invariant: a shard starts only from the whole of its log, unless the loss has been accepted.

mod bounds;

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{
    Assembler, CacheError, DecodeError, Frame, IndexEntry, LogOffset, Serial, ShardImage,
    SlotChange, SlotId,
};

pub use self::bounds::{CommittedFrame, Halt, PartitionBounds};
use crate::config::Tuning;
use crate::store::{ArenaHandle, Logged, Place, Store};

const REPEATS: &str = "going on from the cache, so what was delivered or cancelled after its last \
    checkpoint may be delivered again";
const LACKS_LAST_FRAME: &str = "the state log lacks the last frame that the group's offset vouches \
    for: it was truncated, or a transaction was torn. Nothing is lost, but that frame's deliveries \
    may be repeated";

/// A shard that is ready for [`Engine::adopt`](crate::Engine::adopt).
pub struct Restored {
    pub(crate) store: Store,
    pub(crate) bounds: PartitionBounds,
    /// The log below this offset is missing or unsound, so its messages must be copied forward.
    pub(crate) rewrite_below: LogOffset,
    /// The log was whole, and had at least one frame.
    log_is_sound: bool,
    /// For the operator.
    pub warnings: Vec<String>,
    /// Offsets that the intake's retention removed before they were read.
    pub requests_lost: u64,
}

pub struct Replay {
    store: Store,
    bounds: PartitionBounds,
    from_cache: bool,
    /// The cache has messages that the log has lost.
    only_copy: bool,
    /// Where reading begins, and where the latest frame that was read lies.
    start: LogOffset,
    last_frame: Option<LogOffset>,
    assembler: Assembler,
    /// Frames name messages by serial. Built when the first one does so, and dropped at the end.
    locator: Option<HashTable<ArenaHandle>>,
    hasher: DefaultHashBuilder,
    /// Damage that was passed over because the loss was accepted.
    accepted: Option<Halt>,
}

impl Replay {
    /// Begins with nothing, at the start of the log.
    pub fn new(tuning: Tuning, bounds: PartitionBounds) -> Self {
        Self {
            store: Store::new(tuning),
            start: bounds.log_start,
            last_frame: None,
            bounds,
            from_cache: false,
            only_copy: false,
            assembler: Assembler::default(),
            locator: None,
            hasher: DefaultHashBuilder::default(),
            accepted: None,
        }
    }

    /// Begins with nothing, past what should have been trimmed, if there is any such.
    pub fn from_trim_offset(tuning: Tuning, bounds: PartitionBounds) -> Option<Self> {
        let start = bounds.last_committed?.trim_offset?;
        let within = bounds.log_start < start && start < bounds.log_end;
        within.then(|| Self { start, ..Self::new(tuning, bounds) })
    }

    /// Begins at a checkpoint that the bounds [admit](PartitionBounds::admits).
    pub fn resume(
        tuning: Tuning,
        bounds: PartitionBounds,
        image: &ShardImage,
        mut index: impl FnMut(SlotId) -> Result<Vec<(IndexEntry, bool)>, CacheError>,
    ) -> Result<Self, CacheError> {
        let mut store = Store::from_image(tuning, image);
        for &(slot, window) in &image.slots {
            store.load_slot(slot, window, &index(slot)?).ok_or_else(|| CacheError::Unusable {
                file: "checkpoint".into(),
                cause: DecodeError::Damaged("it does not match the index files"),
            })?;
        }
        store.index_loaded_names();
        let (start, only_copy) = (image.log_end.max(bounds.log_start), bounds.lacks_head_of(image));
        Ok(Self { store, start, from_cache: true, only_copy, ..Self::new(tuning, bounds) })
    }

    /// Where to begin reading `T.state`. Read its committed records up to the end in the bounds.
    pub fn start(&self) -> LogOffset {
        self.start
    }

    /// Whether it began with a cache or at the trim offset.
    fn takes_a_shortcut(&self) -> bool {
        self.from_cache || self.start > self.bounds.log_start
    }

    /// After a halt [in the log](Halt::is_in_the_log), a replay that began with a cache or at the
    /// trim offset should be tried again without: that may be to blame.
    pub fn record(
        &mut self,
        offset: LogOffset,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        now: UnixMillis,
    ) -> Result<(), Halt> {
        let decoded = self.assembler.push(offset, key, value).and_then(|whole| {
            whole.map(|(start, bytes)| Ok((start, bytes.len(), Frame::decode(&bytes)?))).transpose()
        });
        let (start, bytes, frame) = match decoded {
            Ok(Some(decoded)) => decoded,
            Ok(None) => return Ok(()),
            Err(DecodeError::Newer) => return Err(Halt::Newer),
            Err(cause) => return self.damage(Halt::Unreadable { offset, cause }),
        };
        let (last, next) = (self.store.header, frame.header);
        let follows = next.log_id == last.log_id
            && next.epoch >= last.epoch
            && next.sequence.checked_sub(1) == Some(last.sequence);
        if last.sequence > 0 && !follows {
            self.damage(Halt::Fork(start))?;
            // Going back to it would take in again the requests that later frames have handled.
            if next.log_id == last.log_id
                && (next.epoch, next.sequence) <= (last.epoch, last.sequence)
            {
                return Ok(());
            }
        }

        self.last_frame = Some(start);
        let copies =
            frame.inserted.iter().filter(|inserted| inserted.copy).map(|it| it.message.serial);
        let named = frame.removed.iter().map(|removed| removed.serial).chain(copies);
        let outdated: Vec<Place> = named.filter_map(|serial| self.unlocate(serial)).collect();
        let logged = Logged { offsets: start..LogOffset(offset.0 + 1), bytes };
        let Self { store, locator, hasher, .. } = self;
        store.apply(frame, logged, &outdated, now, |store, handle| {
            if let Some(locator) = locator {
                locate(locator, hasher, store, handle);
            }
        });
        Ok(())
    }

    /// `None` if the message was inserted in a part of the log that has been trimmed.
    fn unlocate(&mut self, serial: Serial) -> Option<Place> {
        let Self { store, hasher, .. } = self;
        let locator = self.locator.get_or_insert_with(|| {
            let mut locator = HashTable::with_capacity(store.pending() as usize);
            store.all_pending().for_each(|at| locate(&mut locator, hasher, store, at.handle));
            locator
        });
        let found = locator.find_entry(hasher.hash_one(serial), |&it| store.serial(it) == serial);
        Some(store.place(found.ok()?.remove().0))
    }

    fn damage(&mut self, halt: Halt) -> Result<(), Halt> {
        // The fault may be the shortcut's, and then no loss need be accepted.
        let may_do_better = self.takes_a_shortcut() && !self.only_copy;
        if !self.bounds.accept_data_loss || may_do_better {
            return Err(halt);
        }
        self.accepted.get_or_insert(halt);
        Ok(())
    }

    /// For the slot files. Call it often, since it holds on to payloads.
    pub fn take_changes(&mut self) -> Vec<SlotChange> {
        self.store.take_changes()
    }

    /// `fresh_log_id` should be random; it is used if the log is empty.
    pub fn finish(mut self, fresh_log_id: u64) -> Result<Restored, Halt> {
        if self.log_is_incomplete() {
            self.damage(Halt::LogLost)?;
        }
        if self.trim_offset_is_unproven() {
            let store = &mut self.store;
            store.header.trim_offset = store.header.trim_offset.min(store.segments.trim_offset());
        }
        let Self { store, bounds, accepted, from_cache, .. } = self;
        let log_is_sound = accepted.is_none() && store.header.sequence > 0;
        let rewrite_below = if accepted.is_some() { bounds.log_end } else { bounds.log_start };
        let mut warnings: Vec<_> =
            accepted.iter().map(|it| format!("loss accepted: {it}")).collect();
        if accepted.is_some() && from_cache {
            warnings.push(REPEATS.into());
        }
        if bounds.last_committed.is_some_and(|it| it.sequence == store.header.sequence + 1) {
            warnings.push(LACKS_LAST_FRAME.into());
        }
        let mut restored =
            Restored { store, bounds, rewrite_below, log_is_sound, warnings, requests_lost: 0 };
        if restored.store.header.sequence == 0 {
            restored.begin_log(fresh_log_id);
        }
        restored.check_intake()?;
        restored.check_ids();
        restored.store.header.epoch += 1;
        Ok(restored)
    }

    fn log_is_incomplete(&self) -> bool {
        let (header, bounds) = (self.store.header, &self.bounds);
        // A torn transaction can commit the group's offset without its frame, which loses nothing.
        let behind_group = bounds.last_committed.is_some_and(|it| {
            header.sequence + 1 < it.sequence || (header.sequence > 0 && header.log_id != it.log_id)
        });
        let last_committed = bounds.last_committed.filter(|it| it.sequence == header.sequence);
        let miscounted =
            last_committed.and_then(|it| it.pending).is_some_and(|it| it != self.store.pending());
        let lacks_head = if self.from_cache {
            // One offset is only the marker that follows the checkpoint's last frame.
            let skipped = self.start.0.saturating_sub(self.store.log_end.0);
            skipped > 1 && last_committed.is_none()
        } else {
            self.start > header.trim_offset
        };
        behind_group || miscounted || lacks_head
    }

    /// A log that was copied has other offsets than those that its frames speak of. Its trim
    /// offset then has to be worked out again from where the pending messages were really found.
    fn trim_offset_is_unproven(&self) -> bool {
        let (header, bounds) = (self.store.header, &self.bounds);
        let Some(last_frame) = self.last_frame.filter(|_| !self.takes_a_shortcut()) else {
            return header.trim_offset > self.store.log_end;
        };
        // Otherwise it is left alone, since the last owner's trim may still be on its way.
        bounds.last_committed.is_none_or(|it| it.trim_offset.is_some())
            || header.trim_offset > last_frame
            || header.intake_id != bounds.intake_id
    }
}

fn locate(
    table: &mut HashTable<ArenaHandle>,
    hasher: &DefaultHashBuilder,
    store: &Store,
    new: ArenaHandle,
) {
    let hash = |&handle: &ArenaHandle| hasher.hash_one(store.serial(handle));
    table.insert_unique(hash(&new), new, hash);
}

impl Restored {
    fn begin_log(&mut self, log_id: u64) {
        let (header, bounds) = (&mut self.store.header, &self.bounds);
        let torn_first_frame = bounds.last_committed.is_some_and(|it| it.sequence == 1);
        let group_offset = bounds.group_offset.filter(|_| !torn_first_frame);
        header.log_id = log_id;
        header.trim_offset = bounds.log_start;
        header.intake_id = bounds.intake_id;
        header.intake_position = group_offset
            .filter(|&offset| offset <= bounds.intake_end)
            .map_or(bounds.intake_start, |offset| offset.max(bounds.intake_start));
        header.ids_cursor = bounds.ids_start;
        self.store.pauses.changed_until = bounds.ids_start;
    }

    fn check_intake(&mut self) -> Result<(), Halt> {
        let (header, bounds) = (&mut self.store.header, &self.bounds);
        let position = header.intake_position;
        let ids = [header.intake_id, bounds.intake_id];
        let recreated = ids[0] != ids[1] && !ids.contains(&0);
        if recreated || position > bounds.intake_end {
            if !bounds.accept_data_loss {
                return Err(Halt::IntakeLost);
            }
            self.warnings.push(format!("loss accepted: {}", Halt::IntakeLost));
            // Offsets will repeat, and serials must not.
            header.serial_base += position.0;
            header.intake_position =
                if recreated { bounds.intake_start } else { bounds.intake_end };
        } else if position < bounds.intake_start {
            self.requests_lost = bounds.intake_start.0 - position.0;
            header.intake_position = bounds.intake_start;
        } else if header.sequence > 0 && bounds.group_offset != Some(position) {
            let found = bounds.group_offset.map_or("gone".into(), |it| format!("at {it}"));
            self.warnings.push(format!(
                "the group's offset is {found}: it was reset or has expired; \
                 going on from offset {position}, which the state log records"
            ));
        }
        header.intake_id = bounds.intake_id;
        Ok(())
    }

    fn check_ids(&mut self) {
        let (store, bounds) = (&mut self.store, &self.bounds);
        if !(bounds.ids_start..=bounds.ids_end).contains(&store.header.ids_cursor) {
            self.warnings.push(
                "the ids topic was recreated or truncated: cancels, moves and pauses that were \
                 on their way from other partitions may be lost; send them again"
                    .into(),
            );
            store.header.ids_cursor = bounds.ids_start;
            store.pauses.changed_until = bounds.ids_start;
            store.pauses.replay_from = bounds.ids_start;
        }
    }

    pub fn pending(&self) -> u64 {
        self.store.pending()
    }

    /// Whether a cache that it was rebuilt beside can hold no message that it lacks. `old` is that
    /// cache's checkpoint, if it can be read.
    pub fn supersedes(&self, old: Option<&ShardImage>) -> bool {
        let header = self.store.header;
        let covers = |old: &ShardImage| {
            old.cluster == self.bounds.cluster
                && old.header.log_id == header.log_id
                && old.header.sequence <= header.sequence
        };
        old.is_some_and(|old| old.slots.is_empty()) || (self.log_is_sound && old.is_none_or(covers))
    }
}
