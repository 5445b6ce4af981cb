//! Exactly once: takes the messages at the head of one target queue into a transaction.
//!
//! Invariant: nothing is delivered before its due time, nor before an earlier message for the same
//! target partition.

use std::sync::Arc;

use kdelay_slotlog::{DueKey, Payload};

use super::ending::Ending;
use super::queue::TargetQueue;
use super::route::Wait;
use super::writer::TargetWriter;
use crate::barrier::Unapplied;
use crate::pending_frame::{PendingFrame, Taken};
use crate::store::Store;

/// Takes what is due, and before `horizon`.
pub(super) fn drain(
    (queue, horizon): (&mut TargetQueue, DueKey),
    (store, unapplied): (&Store, &Unapplied<'_>),
    frame: &mut PendingFrame,
    writer: &mut TargetWriter<'_, '_>,
) {
    let (target, destination, now) = (writer.target, writer.router.topic, writer.out.now);
    let mut items = Vec::new();
    while let Some((item, bytes)) = writer.next(queue, horizon) {
        let Some(message) = store.get(item.place).map(|entry| entry.message) else {
            queue.pop();
            continue;
        };
        if message.name.is_some_and(|name| frame.has_changed(name.hash)) {
            // It leaves with the next batch, and nothing may pass it.
            if frame.requeued.contains(&item.place) {
                break;
            }
            items.push(queue.pop());
            continue;
        }
        if unapplied.hold(&message, now) {
            break;
        }
        let Ok(mut payload) = Payload::decode(bytes).map_err(|it| frame.unreadable = Some(it))
        else {
            break;
        };
        let about = (&message, &**target);
        if let Some(by) = frame.cancel_of((store, writer.out.config), about, &payload) {
            frame.remove(item.place, &message);
            frame.report_cancelled(by, about, &payload.meta, writer.out);
            writer.spend(0);
            items.push(queue.pop());
            continue;
        }
        let mut route = match writer.route(item, &payload) {
            Ok(route) => Some(route),
            Err(Wait::Topic) => break,
            Err(Wait::Partition { exists }) => {
                queue.set_aside(exists);
                continue;
            }
        };
        frame.remove(item.place, &message);
        let ending = Ending { store, message, target, destination, at: now };
        while let Some(this) = route.take() {
            let fate = writer.write(this, item.place, &payload);
            writer.spend(bytes.len());
            if ending.record(&fate, &mut payload, frame, writer.out) {
                route = writer.route_missed((item, &message), &payload);
                if route.is_none() {
                    ending.go_on(&payload, frame, now);
                }
            }
        }
        items.push(queue.pop());
    }
    if !items.is_empty() {
        let last_delivered = writer.last_delivered.map(|it| (it, Arc::clone(destination)));
        frame.taken.push(Taken { topic: Arc::clone(target), items, last_delivered });
    }
}
