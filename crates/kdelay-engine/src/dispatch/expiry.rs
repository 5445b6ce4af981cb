//! Ends the internal messages whose time has come: remembered ids, and requests that have lost.
//!
//! Invariant: a request that has lost is not given up while a cancel by tag or filter, read after
//! it, may have removed the message that it lost to.

use std::collections::VecDeque;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Announcement, Cancel, Condition, IdOp, Message, Payload, Selector, Version};

use super::queue::TargetQueue;
use crate::batch_builder::BatchBuilder;
use crate::conditional::LINGER_MS;
use crate::message::{INTERNAL_TARGET, has_lost, name_hash};
use crate::pending_frame::{PendingFrame, Taken};
use crate::store::{ANY_TIME, Store};

const MOST_FRAMES: usize = 4_096;

/// The cancels of one frame that came from other partitions.
#[derive(Clone, Copy)]
struct Applied {
    at: UnixMillis,
    /// The earliest of their timestamps.
    sent: UnixMillis,
    /// Whether one could match a message without tags.
    by_filter: bool,
}

impl Applied {
    fn of<'a>(cancels: impl Iterator<Item = &'a Cancel>, at: UnixMillis) -> Option<Self> {
        let foreign = cancels.filter(|it| it.before < ANY_TIME).map(|it| Self {
            at,
            sent: UnixMillis(it.before.0.saturating_sub(1)),
            by_filter: matches!(it.selector, Selector::Filter(..)),
        });
        foreign.reduce(Self::with)
    }

    fn with(self, later: Self) -> Self {
        Self {
            sent: self.sent.min(later.sent),
            by_filter: self.by_filter || later.by_filter,
            ..later
        }
    }
}

pub(super) struct Expiry {
    recent: VecDeque<Applied>,
}

impl Expiry {
    /// What the last owner applied is not known, so it may have been anything.
    pub(super) fn new(now: UnixMillis) -> Self {
        Self { recent: [Applied { at: now, sent: UnixMillis(0), by_filter: true }].into() }
    }

    /// The frame has applied its requests and announcements.
    pub(super) fn note_cancels(&mut self, frame: &PendingFrame, now: UnixMillis) {
        self.recent.extend(Applied::of(frame.cancels.iter().map(|it| &it.0), now));
        if let Some(oldest) =
            (self.recent.len() > MOST_FRAMES).then(|| self.recent.remove(0)).flatten()
        {
            self.recent[0] = oldest.with(self.recent[0]);
        }
    }

    fn must_retry(&self, Condition { own, merged, announced_at, .. }: &Condition) -> bool {
        let lost_to = merged.filter(|it| own.winner.is_after(it.winner));
        let mut since = self.recent.iter().rev().take_while(|it| it.at >= *announced_at);
        lost_to.is_some_and(|winner| {
            since.any(|it| it.sent <= own.winner.appended && (it.by_filter || winner.is_tagged))
        })
    }

    pub(super) fn drain(
        &self,
        (queue, store): (&mut TargetQueue, &Store),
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
                if frame.barrier.holds(&message, now).is_some() {
                    break;
                }
                let Ok(payload) = Payload::decode(bytes).map_err(|it| frame.unreadable = Some(it))
                else {
                    break;
                };
                frame.remove(item.place, &message);
                let condition = payload.meta.condition().filter(|_| has_lost(&message));
                if let Some(condition) = condition.filter(|it| self.must_retry(it))
                    && frame.cancel_of((store, out.config), (&message, &topic), &payload).is_none()
                {
                    // Only an announcement has the name looked up in the cold index.
                    let id = payload.meta.id.unwrap_or_default();
                    frame.announced_to_all.push(Announcement {
                        hash: name_hash(out.config, Some(&condition.target), id),
                        op: IdOp::Retry,
                        version: Version {
                            partition: Version::NO_PARTITION,
                            ..condition.own.winner
                        },
                    });
                    let message = Message { due: UnixMillis(now.wall.0 + LINGER_MS), ..message };
                    frame.insert_changed(
                        store,
                        (message, &topic),
                        (payload.meta.clone(), payload.request()),
                    );
                }
            }
            items.push(queue.pop());
        }
        if !items.is_empty() {
            frame.taken.push(Taken { topic, items, last_delivered: None });
        }
    }
}
