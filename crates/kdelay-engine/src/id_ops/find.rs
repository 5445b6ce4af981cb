//! Which messages a request concerns, and which of their payloads it needs.

use hashbrown::HashSet;
use kdelay_slotlog::{Announcement, Flags, IdOp, Message, NameHash, Version};

use super::IdOps;
use crate::message::{has_lost, version_of};
use crate::pending_frame::MessageRef;
use crate::store::Place;

/// A registration may need a message, one that has lost to it, and a superseded occurrence at once.
const LEAST_PAYLOADS: usize = 3;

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
            let family = self.members(request.hash).chain(self.occurrences(request.hash));
            let needed =
                family.filter(|_| merges).chain(concerned.filter(|at| !merges && needs(at)));
            // Only a request that removes or supersedes what it has read can go on halfway.
            let needs_all = merges || matches!(request.op, IdOp::Pause(..));
            for (nth, at) in needed.enumerate() {
                let is_full =
                    bytes >= self.store.tuning.batch_bytes && wanted.len() >= LEAST_PAYLOADS;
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
            && !message.flags.has(Flags::OVERDUE)
            && !self.store.features.origins
            && message.serial.0 >= self.store.header.serial_base;
        matches!(op, IdOp::Reschedule(_) | IdOp::CancelDue(_) | IdOp::Pause(..))
            || message.flags.has(Flags::SERIES)
            || message.flags.has(Flags::PAUSED)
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
        self.frame.superseded(self.store, name).filter(|&at| !has_lost(&self.message(at)))
    }

    /// The name's request that has lost, and its message or remembered id.
    pub(crate) fn members(&self, name: NameHash) -> impl Iterator<Item = MessageRef> {
        let lost =
            self.frame.superseded(self.store, name).filter(|&at| has_lost(&self.message(at)));
        lost.chain(self.frame.find(self.store, name))
    }

    /// The messages that the request may change by itself; and whether it bears on conditional
    /// ones, which have to be judged together.
    pub(super) fn concerned(
        &self,
        request: &Announcement,
    ) -> (impl Iterator<Item = MessageRef> + use<>, bool) {
        let (op, mut merges) = (&request.op, false);
        let mut reaches = |at: &MessageRef| {
            let message = self.message(*at);
            let (is_older, flags) = (self.is_later(request.version, &message), message.flags);
            let is_current = !flags.has(Flags::SUPERSEDED);
            let is_remembered = is_current && flags.has(Flags::INTERNAL);
            let is_conditional =
                flags.has(Flags::CONDITIONAL) && (is_current || has_lost(&message));
            match op {
                IdOp::Schedule | IdOp::ScheduleSeries | IdOp::Cancel => {
                    merges |= flags.has(Flags::CONDITIONAL) && !is_older;
                    // The pause that this cancel has ended may yet be passed on to the message.
                    let may_be_paused = flags.has(Flags::PAUSED) || self.frame.barrier.pauses_ids;
                    is_older
                        || (*op == IdOp::Cancel && may_be_paused && is_current && !is_remembered)
                }
                IdOp::CancelDue(_) => is_older || is_current,
                IdOp::Reschedule(_) => {
                    merges |= is_conditional;
                    is_older && is_current && !is_conditional && !is_remembered
                }
                IdOp::Pause(..) => !is_remembered,
                IdOp::Merge(_) | IdOp::Floor(_) | IdOp::Check | IdOp::Withdrawn(_) => {
                    merges = true;
                    false
                }
                IdOp::CancelTag | IdOp::CancelFilter(_) | IdOp::Poll | IdOp::Polled(_) => false,
            }
        };
        let mut others =
            Vec::from_iter(self.frame.superseded(self.store, request.hash).filter(&mut reaches));
        if *op == IdOp::ScheduleSeries {
            // The other occurrences stop before the latest of them begins.
            let serial = |at: &MessageRef| {
                Some(self.message(*at)).filter(|it| !has_lost(it)).map(|it| it.serial)
            };
            let latest = others.iter().filter_map(serial).max();
            others.retain(|at| serial(at).is_none() || serial(at) == latest);
        }
        let current = self.frame.find(self.store, request.hash).filter(reaches);
        (others.into_iter().chain(current), merges)
    }
}
