//! Which messages a request concerns, and which of their payloads it needs.

use hashbrown::HashSet;
use kdelay_slotlog::{Announcement, Flags, IdOp, Message, NameHash, Version};

use super::IdOps;
use crate::message::{is_kept_aside, version_of};
use crate::pending_frame::MessageRef;
use crate::store::Place;

impl IdOps<'_, '_> {
    /// What to read for these requests, each with whether its id is known. Looking past the first
    /// lets one read serve many.
    pub(crate) fn payloads_needed(
        &self,
        requests: impl Iterator<Item = (Announcement, bool)>,
    ) -> Vec<Place> {
        let (mut wanted, mut names, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for (request, id_is_known) in requests {
            if names.contains(&request.hash) {
                continue;
            }
            let (concerned, merges) = self.concerned(&request);
            let needs =
                |at: &MessageRef| self.needs_payload(&self.message(*at), &request.op, id_is_known);
            let members = if merges { self.members(&request) } else { Vec::new() };
            let needed = members.into_iter().chain(concerned.filter(needs));
            // Only a request that removes what it has read can go on halfway.
            let needs_all = merges || matches!(request.op, IdOp::Pause(..) | IdOp::ScheduleSeries);
            for (nth, at) in needed.enumerate() {
                let is_full = bytes >= self.store.tuning.batch_bytes;
                if is_full && (nth == 0 || !needs_all) {
                    return wanted;
                }
                let MessageRef::Stored(place) = at else { continue };
                bytes += self.store.entry(place).payload_bytes as usize;
                wanted.push(place);
                names.insert(request.hash);
            }
        }
        wanted
    }

    /// Most cancels can be reported from what is in memory, and so cost no read.
    pub(super) fn needs_payload(&self, message: &Message, op: &IdOp, id_is_known: bool) -> bool {
        let known = id_is_known
            && !message.flags.has(Flags::INEXACT)
            && !message.flags.has(Flags::CONDITIONAL)
            && !self.store.features.origins
            && message.serial.0 >= self.store.header.serial_base;
        matches!(op, IdOp::Reschedule(_) | IdOp::CancelDue(_) | IdOp::Pause(..))
            || message.flags.has(Flags::SERIES)
            || message.flags.has(Flags::PAUSED)
            || is_kept_aside(message)
            || (*op == IdOp::Cancel && self.frame.barrier.pauses_ids)
            || (message.flags.has(Flags::TAGGED) && !self.store.cancels.is_empty())
            || (self.out.config.events.cover(true) && !known && !message.flags.has(Flags::INTERNAL))
    }

    /// Whether the request is later than the one that scheduled the message.
    pub(crate) fn is_later(&self, request: Version, message: &Message) -> bool {
        request.is_after(version_of(self.frame.partition, message))
    }

    /// The name's superseded occurrences.
    pub(crate) fn occurrences(&self, name: NameHash) -> impl Iterator<Item = MessageRef> {
        self.frame.superseded(self.store, name).filter(|&at| !is_kept_aside(&self.message(at)))
    }

    /// Whether it may still turn out to belong to another shard's run.
    fn is_unsettled(&self, message: &Message) -> bool {
        message.flags.has(Flags::CONDITIONAL) && !self.is_answered(message)
    }

    /// What has the request's name, and may bear on it as a [conditional](crate::conditional) one.
    /// A series may have any number of superseded occurrences, and only the nearest of those do.
    pub(crate) fn members(&self, request: &Announcement) -> Vec<MessageRef> {
        let asker = if let IdOp::Ask(ask) = &request.op { Some(ask.run) } else { None };
        let ends_series = asker.is_some_and(|it| it.overwrites && it.series.is_none());
        let (mut members, occurrences): (Vec<_>, Vec<_>) =
            self.frame.superseded(self.store, request.hash).partition(|&at| {
                let message = self.message(at);
                let is_series = message.flags.has(Flags::SERIES);
                is_kept_aside(&message) || self.is_unsettled(&message) || !is_series || ends_series
            });
        if let Some(asker) = asker {
            let serial = |at: &MessageRef| self.message(*at).serial;
            let (older, newer): (Vec<_>, Vec<_>) = occurrences
                .into_iter()
                .partition(|&at| self.is_later(asker.winner, &self.message(at)));
            members.extend(older.into_iter().max_by_key(serial));
            members.extend(newer.into_iter().min_by_key(serial));
        }
        members.extend(self.frame.find(self.store, request.hash));
        members
    }

    /// The messages that the request may change by itself; and whether it bears on conditional
    /// ones, which have to be judged together.
    pub(super) fn concerned(
        &self,
        request: &Announcement,
    ) -> (impl Iterator<Item = MessageRef> + use<>, bool) {
        let op = &request.op;
        // An offer is replied to even by a shard that has nothing.
        let mut merges = op.has_summary() || matches!(op, IdOp::Check | IdOp::Interrupted(_));
        let mut reaches = |at: &MessageRef| {
            let message = self.message(*at);
            let (is_older, flags) = (self.is_later(request.version, &message), message.flags);
            let is_current = !flags.has(Flags::SUPERSEDED);
            let is_remembered = is_current && flags.has(Flags::INTERNAL);
            match op {
                // A remembered id, or a series that has lent its occurrences, may have to stay.
                IdOp::ScheduleSeries if flags.has(Flags::INTERNAL) => {
                    merges = true;
                    false
                }
                IdOp::Schedule | IdOp::ScheduleSeries | IdOp::Cancel => {
                    merges |= flags.has(Flags::CONDITIONAL) && !is_older;
                    merges |= *op == IdOp::ScheduleSeries && self.is_unsettled(&message);
                    // The pause that this cancel has ended may yet be passed on to the message.
                    let may_be_paused = flags.has(Flags::PAUSED) || self.frame.barrier.pauses_ids;
                    is_older
                        || (*op == IdOp::Cancel && may_be_paused && is_current && !is_remembered)
                }
                IdOp::CancelDue(_) => is_older || is_current,
                IdOp::Reschedule(_) => {
                    merges |= flags.has(Flags::CONDITIONAL);
                    is_older && is_current && !flags.has(Flags::CONDITIONAL) && !is_remembered
                }
                IdOp::Pause(..) => !is_remembered,
                _ => false,
            }
        };
        let mut others =
            Vec::from_iter(self.frame.superseded(self.store, request.hash).filter(&mut reaches));
        if *op == IdOp::ScheduleSeries {
            // The other occurrences stop before the latest of them begins.
            let serial = |at: &MessageRef| {
                Some(self.message(*at)).filter(|it| !self.is_unsettled(it)).map(|it| it.serial)
            };
            let latest = others.iter().filter_map(serial).max();
            others.retain(|at| serial(at).is_none() || serial(at) == latest);
        }
        let current = self.frame.find(self.store, request.hash).filter(reaches);
        (others.into_iter().chain(current), merges)
    }
}
