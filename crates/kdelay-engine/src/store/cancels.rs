//! The cancels by tag and by filter that are in force: those whose messages may not all be gone.
//!
//! Invariant: a message that one of them matches is neither delivered, listed, changed nor moved.
//! So it stays in its slot, where the sweep finds it.

use std::collections::VecDeque;

use hashbrown::HashMap;
use kdelay_protocol::{UnixMillis, header};
use kdelay_slotlog::{
    Cancel, DueKey, EntryFilter, Flags, IdsOffset, LogOffset, LoggedCancel, Message, NameHash,
    Payload, Selector, Serial, Version,
};

use crate::batch_builder::Requester;
use crate::config::Config;
use crate::filter::Candidate;
use crate::message::{is_kept_aside, name_hash};

/// For a cancel in the message's own partition, where offsets alone decide.
pub(crate) const ANY_TIME: UnixMillis = UnixMillis(u64::MAX);

/// All that the cancels of one tag reach.
#[derive(Default)]
struct Reach {
    /// The shard's own, by serial, each with its number. It reaches the messages before it.
    own: VecDeque<(Version, u64)>,
    others_below: Serial,
    others_before: UnixMillis,
    last_number: u64,
    last_request: Option<Version>,
}

/// Which cancel a message has met.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CancelledBy {
    pub requester: Option<Requester>,
    /// The notice of a cancel by filter.
    pub notice: Option<IdsOffset>,
    pub before: UnixMillis,
}

#[derive(Default)]
pub(crate) struct Cancels {
    all: VecDeque<LoggedCancel>,
    tags: HashMap<NameHash, Reach>,
    filters: VecDeque<Cancel>,
}

impl Cancels {
    pub(crate) fn add(&mut self, cancel: Cancel, logged_at: LogOffset) {
        if let Selector::Tag(hash, request) = cancel.selector {
            let reach = self.tags.entry(hash).or_default();
            (reach.last_number, reach.last_request) = (cancel.number, Some(request));
            if cancel.before == ANY_TIME {
                // One that was peeked at is applied again, and may then follow later ones.
                let at = reach.own.partition_point(|it| it.0.serial <= request.serial);
                reach.own.insert(at, (request, cancel.number));
            } else {
                reach.others_below = reach.others_below.max(cancel.below);
                reach.others_before = reach.others_before.max(cancel.before);
            }
        } else {
            self.filters.push_back(cancel.clone());
        }
        self.all.push_back((cancel, logged_at));
    }

    pub(super) fn retire(&mut self, below: u64) {
        while let Some((cancel, _)) = self.all.pop_front_if(|it| it.0.number < below) {
            match cancel.selector {
                Selector::Tag(hash, _)
                    if let Some(reach) = self.tags.get_mut(&hash)
                        && reach.last_number > cancel.number =>
                {
                    let mut own = reach.own.iter().take_while(|_| cancel.before == ANY_TIME);
                    own.position(|it| it.1 == cancel.number).and_then(|at| reach.own.remove(at));
                }
                Selector::Tag(hash, _) => _ = self.tags.remove(&hash),
                Selector::Filter(..) => _ = self.filters.pop_front(),
            }
        }
        if self.all.is_empty() && self.all.capacity() > 0 {
            *self = Self::default();
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &LoggedCancel> {
        self.all.iter()
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// That of the cancel by filter which this notice made, if it is in force.
    pub(crate) fn number_of(&self, notice: IdsOffset) -> Option<u64> {
        let is_it = |it: &&Cancel| matches!(it.selector, Selector::Filter(_, at) if at == notice);
        self.filters.iter().rfind(is_it).map(|cancel| cancel.number)
    }

    pub(crate) fn has_filters(&self) -> bool {
        !self.filters.is_empty()
    }

    /// Passes every message that one of them could match. With `by_offset`, a source's offset is
    /// its message's serial.
    pub(crate) fn entry_filter(&self, by_offset: bool) -> EntryFilter {
        let (mut from, mut below, mut tagged) = (Serial(u64::MAX), Serial(0), true);
        for (cancel, _) in &self.all {
            let mut serials = Serial(0)..cancel.below;
            if let Selector::Filter(filter, _) = &cancel.selector {
                tagged &= !filter.tags.is_empty();
                if let Some((_, offset, _)) = filter.source.filter(|_| by_offset) {
                    serials = Serial(offset)..Serial(offset.saturating_add(1));
                }
            }
            (from, below) = (from.min(serials.start), below.max(serials.end));
        }
        EntryFilter { serials: from..below, tagged, ..EntryFilter::ANY }
    }

    /// The one that matches a stored message, if one does. A remembered id meets none.
    #[inline]
    pub(crate) fn of_message(
        &self,
        config: &Config,
        (partition, message, target): (i32, &Message, &str),
        payload: &Payload<'_>,
    ) -> Option<CancelledBy> {
        if self.all.is_empty() || (message.flags.has(Flags::INTERNAL) && !is_kept_aside(message)) {
            return None;
        }
        let target = payload.meta.condition().map_or(target, |it| &it.target);
        self.find(config, &Candidate { partition, key: DueKey::of(message), target, payload })
    }

    pub(crate) fn find(&self, config: &Config, message: &Candidate<'_>) -> Option<CancelledBy> {
        let (serial, meta) = (message.key.serial, &message.payload.meta);
        let from_number = meta.options.as_ref().map_or(0, |it| it.cancels_below);
        let by_filter = self.filters.iter().find_map(|cancel| {
            let Selector::Filter(filter, notice) = &cancel.selector else { return None };
            let is_older = serial < cancel.below && meta.timestamp < cancel.before;
            (is_older && cancel.number >= from_number && message.meets(filter)).then(|| {
                let requester = filter.by.clone().map(Requester::Token);
                CancelledBy { requester, notice: Some(*notice), before: cancel.before }
            })
        });
        let reaches = |target, tag| {
            let reach = self.tags.get(&name_hash(config, Some(target), tag))?;
            let by_others = serial < reach.others_below && meta.timestamp < reach.others_before;
            let own = reach.own.get(reach.own.partition_point(|it| it.0.serial <= serial));
            let (request, before) = match by_others {
                true => (reach.last_request, reach.others_before),
                false => (Some(own?.0), ANY_TIME),
            };
            Some(CancelledBy { requester: request.map(Requester::Request), notice: None, before })
        };
        let mut tags = message.tags().filter(|_| !self.tags.is_empty());
        by_filter.or_else(|| {
            tags.find_map(|tag| {
                reaches(message.target, tag).or_else(|| reaches(header::EVERY_TARGET, tag))
            })
        })
    }
}
