//! Ends the internal messages whose time has come: remembered ids, and requests that have lost.
//!
//! Invariant: a request that has lost is not given up while the message that it lost to may be one
//! that an earlier cancel by tag or filter has matched, and the sweep has yet to find.

use std::sync::Arc;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Announcement, Condition, IdOp, Message, Payload, Stage, Version};

use super::queue::TargetQueue;
use crate::batch_builder::BatchBuilder;
use crate::conditional::LINGER_MS;
use crate::message::{INTERNAL_TARGET, name_hash};
use crate::pending_frame::{PendingFrame, Taken};
use crate::polls::Polls;
use crate::store::{ANY_TIME, Store};

pub(super) struct Expiry {
    /// When the shard last applied another partition's cancel by tag or filter.
    cancelled_at: UnixMillis,
}

impl Expiry {
    /// The last owner may have applied one.
    pub(super) fn new(now: UnixMillis) -> Self {
        Self { cancelled_at: now }
    }

    /// The frame has applied its requests and announcements.
    pub(super) fn note_cancels(&mut self, frame: &PendingFrame, now: UnixMillis) {
        if frame.cancels.iter().any(|(cancel, _)| cancel.before < ANY_TIME) {
            self.cancelled_at = self.cancelled_at.max(now);
        }
    }

    fn must_check(&self, condition @ Condition { own, standing, .. }: &Condition) -> bool {
        let may_be_withdrawn = standing.stage == Stage::Lost
            && !standing.has_checked
            && condition.run().remembered_until.is_none()
            && self.cancelled_at.0 + LINGER_MS >= own.winner.appended.0;
        // The reply that it waits for has been lost.
        may_be_withdrawn || standing.stage == Stage::Waits
    }

    pub(super) fn drain(
        &self,
        queue: &mut TargetQueue,
        (store, polls): (&Store, &Polls),
        frame: &mut PendingFrame,
        out: &mut BatchBuilder<'_>,
    ) {
        let (mut items, topic, now) = (Vec::new(), Arc::from(INTERNAL_TARGET), out.now);
        while items.len() < store.tuning.step_budget
            && let Some((item, bytes)) = queue.ready().filter(|it| it.0.due <= now.wall)
        {
            let message = store.get(item.place).map(|entry| entry.message);
            let unchanged =
                message.filter(|it| it.name.is_some_and(|it| !frame.has_changed(it.hash)));
            if let Some(message) = unchanged {
                if frame.barrier.holds(&message, polls, now).is_some() {
                    break;
                }
                let Ok(payload) = Payload::decode(bytes).map_err(|it| frame.unreadable = Some(it))
                else {
                    break;
                };
                frame.remove(item.place, &message);
                if payload.meta.condition().is_some_and(|it| self.must_check(it)) {
                    check((message, &payload), (store, frame), out);
                }
            }
            items.push(queue.pop());
        }
        if !items.is_empty() {
            frame.taken.push(Taken { topic, items, last_delivered: None });
        }
    }
}

/// Has every shard look at the name, and keeps the request until they have.
fn check(
    (message, payload): (Message, &Payload<'_>),
    (store, frame): (&Store, &mut PendingFrame),
    out: &BatchBuilder<'_>,
) {
    let (mut meta, about) = (payload.meta.clone(), (&message, INTERNAL_TARGET));
    let id = meta.id.unwrap_or_default();
    let condition = meta.options_mut().condition.as_mut();
    let Some(condition) =
        condition.filter(|_| frame.cancel_of((store, out.config), about, payload).is_none())
    else {
        return;
    };
    condition.standing.has_checked = true;
    let hash = name_hash(out.config, Some(&condition.target), id);
    let version = Version { partition: Version::NO_PARTITION, ..condition.own.winner };
    frame.announced_to_all.push(Announcement { hash, op: IdOp::Check, version });
    frame.announce_again(message.serial);
    let message = Message { due: UnixMillis(out.now.wall.0 + LINGER_MS), ..message };
    frame.insert_changed(store, (message, &INTERNAL_TARGET.into()), (meta, payload.request()));
}
