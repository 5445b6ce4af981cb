//! Restores a shard from its cache and its log, and notices when an operator has damaged either.
//!
//! Invariant: a shard starts only from the whole of its log, unless the loss has been accepted.

mod bounds;
mod contents;
mod locator;
mod restored;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{
    Assembler, CacheError, ColdAnswer, ColdRead, DecodeError, DueKey, Frame, IdsOffset, IndexEntry,
    IntakeOffset, LogOffset, ShardImage, SlotChange, SlotId, UnfinishedRebuild,
};

pub use self::bounds::{CommittedFrame, Halt, PartitionBounds};
pub use self::contents::{Contents, Stored};
use self::locator::Locator;
pub use self::restored::Restored;
use crate::config::Tuning;
use crate::store::{Logged, NamesInUse, Place, Store};

const REPEATS: &str = "going on from the cache, so what was delivered or cancelled after its last \
    checkpoint may be delivered again";
const LACKS_LAST_FRAME: &str = "the state log lacks the last frame that the group's offset vouches \
    for: it was truncated, or a transaction was torn. Nothing is lost, but that frame's deliveries \
    may be repeated";

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error(transparent)]
    Cache(#[from] CacheError),
}

/// What a replay began with.
#[derive(Clone, Copy)]
enum Origin {
    /// Nothing, at this offset of the log.
    Log(LogOffset),
    /// The same, and it has been interrupted since.
    Interrupted(LogOffset),
    /// A whole shard. `only_copy` if that has messages that the log has lost.
    Cache { only_copy: bool },
}

pub struct Replay {
    store: Store,
    bounds: PartitionBounds,
    origin: Origin,
    /// Where reading begins, and where the latest frame that was read lies.
    start: LogOffset,
    last_frame: Option<LogOffset>,
    assembler: Assembler,
    locator: Locator,
    /// Damage that was passed over because the loss was accepted.
    accepted: Option<Halt>,
}

impl Replay {
    fn of(store: Store, bounds: PartitionBounds, origin: Origin, start: LogOffset) -> Self {
        let (last_frame, assembler, locator, accepted) = Default::default();
        Self { store, bounds, origin, start, last_frame, assembler, locator, accepted }
    }

    /// Begins with nothing, at the start of the log.
    pub fn new(tuning: Tuning, bounds: PartitionBounds) -> Self {
        let start = bounds.log_start;
        Self::of(Store::new(tuning), bounds, Origin::Log(start), start)
    }

    /// Begins with nothing, past what should have been trimmed, if there is any such.
    pub fn from_trim_offset(tuning: Tuning, bounds: PartitionBounds) -> Option<Self> {
        let start = bounds.untrimmed_until()?;
        Some(Self::of(Store::new(tuning), bounds, Origin::Log(start), start))
    }

    /// Begins at a checkpoint that the bounds [admit](PartitionBounds::admits).
    pub fn resume(
        tuning: Tuning,
        bounds: PartitionBounds,
        image: &ShardImage,
        mut index: impl FnMut(SlotId) -> Result<Vec<(IndexEntry, bool)>, CacheError>,
    ) -> Result<Self, CacheError> {
        let mismatch = || CacheError::Unusable {
            file: "checkpoint".into(),
            cause: DecodeError::Damaged("it does not match the index files"),
        };
        let mut store = Store::from_image(tuning, image);
        for &(slot, window) in &image.slots {
            store.load_slot(slot, window, &index(slot)?).ok_or_else(mismatch)?;
        }
        store.load_cold_image(&image.cold).ok_or_else(mismatch)?;
        store.index_loaded_names();
        Ok(Self { store, ..Self::new(tuning, PartitionBounds::default()) }.at(image, bounds))
    }

    /// Begins with a shard that was served until now. Follow with [`Self::with_bounds`].
    pub(crate) fn after_release(mut store: Store, cluster: &str) -> Self {
        store.forget_wheel();
        let bounds = PartitionBounds { cluster: cluster.into(), ..PartitionBounds::default() };
        let start = store.log_end;
        Self::of(store, bounds, Origin::Cache { only_copy: false }, start)
    }

    /// Goes on under new bounds, as if resumed from a checkpoint. `None` unless they admit that.
    pub fn with_bounds(self, bounds: PartitionBounds) -> Option<Self> {
        let image = self.image().filter(|image| bounds.admits(image) == Ok(true))?;
        Some(self.at(&image, bounds))
    }

    fn at(self, image: &ShardImage, bounds: PartitionBounds) -> Self {
        let whole = Origin::Cache { only_copy: bounds.lacks_head_of(image) };
        Self {
            origin: image.rebuild.map_or(whole, |it| Origin::Interrupted(it.began_at)),
            start: image.log_end.max(bounds.log_start),
            last_frame: image.rebuild.map(|it| it.last_frame),
            bounds,
            ..self
        }
    }

    /// For a checkpoint of what has been read. `None` if that would be empty, or would hide a loss.
    pub fn image(&self) -> Option<ShardImage> {
        let rebuild = match self.origin {
            Origin::Cache { .. } => None,
            // Its shortcut has failed, which a replay that went on from here would not know.
            Origin::Log(began_at) if Some(began_at) < self.bounds.untrimmed_until() => return None,
            Origin::Log(began_at) | Origin::Interrupted(began_at) => {
                Some(UnfinishedRebuild { began_at, last_frame: self.last_frame? })
            }
        };
        let image = || ShardImage { rebuild, ..self.store.image(&self.bounds.cluster) };
        self.accepted.is_none().then(image)
    }

    /// For a log that has been read past its bounds, whose frames speak of later offsets.
    pub fn set_ends(&mut self, intake_end: IntakeOffset, ids_end: IdsOffset) {
        (self.bounds.intake_end, self.bounds.ids_end) = (intake_end, ids_end);
    }

    /// Where to begin reading `T.state`. Read its committed records up to the end in the bounds.
    pub fn start(&self) -> LogOffset {
        self.start
    }

    /// Whether it began with a cache or at the trim offset.
    fn takes_a_shortcut(&self) -> bool {
        match self.origin {
            Origin::Log(began_at) => began_at > self.bounds.log_start,
            Origin::Interrupted(began_at) => {
                began_at > self.bounds.log_start || self.bounds.untrimmed_until().is_some()
            }
            Origin::Cache { .. } => true,
        }
    }

    /// `read_cold` asks the slot files, which must have been given all changes so far.
    ///
    /// After a halt [in the log](Halt::is_in_the_log), a replay that began with a cache or at the
    /// trim offset should be tried again without: that may be to blame.
    pub fn record(
        &mut self,
        (offset, key, value): (LogOffset, Option<&[u8]>, Option<&[u8]>),
        now: UnixMillis,
        read_cold: impl FnOnce(ColdRead) -> Result<ColdAnswer, CacheError>,
    ) -> Result<(), ReplayError> {
        let decoded = self.assembler.push(offset, key, value).and_then(|whole| {
            whole.map(|(start, bytes)| Ok((start, bytes.len(), Frame::decode(&bytes)?))).transpose()
        });
        let (start, bytes, frame) = match decoded {
            Ok(Some(decoded)) => decoded,
            Ok(None) => return Ok(()),
            Err(DecodeError::Newer) => return Err(Halt::Newer.into()),
            Err(cause) => return Ok(self.damage(Halt::Unreadable { offset, cause })?),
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

        let outdated = self.find_outdated(&frame, read_cold)?;
        self.last_frame = Some(start);
        let logged = Logged { offsets: start..LogOffset(offset.0 + 1), bytes };
        let Self { store, locator, .. } = self;
        store.apply(frame, logged, &outdated, now, |store, handle| locator.insert(store, handle));
        while let Some(slot) = store.next_to_evict(now) {
            locator.forget(store, store.pending_in(slot));
            store.shrink(Some(slot), &NamesInUse::default());
        }
        Ok(())
    }

    /// The messages that a frame ends, moves or copies, but for those whose insertion is trimmed.
    fn find_outdated(
        &mut self,
        frame: &Frame,
        read_cold: impl FnOnce(ColdRead) -> Result<ColdAnswer, CacheError>,
    ) -> Result<Vec<Place>, CacheError> {
        let removed = frame.removed.iter().map(|it| DueKey { due: it.due, serial: it.serial });
        let copies = frame.inserted.iter().filter(|it| it.copy).map(|it| DueKey::of(&it.message));
        let (mut places, mut others) = (Vec::new(), Vec::new());
        for key in removed.chain(copies) {
            match self.locator.remove(&self.store, key.serial) {
                Some(place) => places.push(place),
                None => others.push(key),
            }
        }
        if !others.is_empty()
            && self.store.cold_pending(None) > 0
            && let ColdAnswer::Keys(found) = read_cold(ColdRead::Keys(others))?
        {
            places.extend(found.into_iter().filter_map(|cold| self.store.load(cold)));
        }
        Ok(places)
    }

    fn damage(&mut self, halt: Halt) -> Result<(), Halt> {
        // The fault may be the shortcut's, and then no loss need be accepted.
        let only_copy = matches!(self.origin, Origin::Cache { only_copy: true });
        let may_do_better = self.takes_a_shortcut() && !only_copy;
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

    /// All that it has read, once the slot files have been given its changes.
    pub fn into_contents(self, partition: i32) -> Contents {
        Contents::new(partition, self.store)
    }

    /// `fresh_log_id` should be random; it is used if the log is empty.
    pub fn finish(mut self, fresh_log_id: u64) -> Result<Restored, Halt> {
        if self.log_is_incomplete() {
            self.damage(Halt::LogLost)?;
        }
        if self.trim_offset_is_unproven() {
            let found_from = self.store.needs_log_from().max(self.bounds.log_start);
            self.store.header.trim_offset = self.store.header.trim_offset.min(found_from);
        }
        let Self { store, bounds, accepted, origin, .. } = self;
        let log_is_sound = accepted.is_none() && store.header.sequence > 0;
        let rewrite_below = if accepted.is_some() { bounds.log_end } else { bounds.log_start };
        let mut warnings: Vec<_> =
            accepted.iter().map(|it| format!("loss accepted: {it}")).collect();
        if accepted.is_some() && matches!(origin, Origin::Cache { .. }) {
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
        let lacks_head = match self.origin {
            Origin::Log(began_at) | Origin::Interrupted(began_at) => began_at > header.trim_offset,
            Origin::Cache { .. } => {
                // One offset is only the marker that follows the checkpoint's last frame.
                let skipped = self.start.0.saturating_sub(self.store.log_end.0);
                skipped > 1 && last_committed.is_none()
            }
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
