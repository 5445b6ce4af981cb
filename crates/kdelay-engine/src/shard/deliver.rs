//! Decides the fate of the messages at the head of one lane, and writes it into the draft.
//!
//! Invariant: nothing is delivered before its due time, nor before an earlier message for the same
//! target partition.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use kdelay_protocol::{Dialect, EventKind, Reason, Source, Stamp, UnixMillis, format_duration};
use kdelay_slotlog::{Message, Meta, Payload, Traits};

use super::backlog::Item;
use super::draft::Draft;
use super::intake::{encode, queued_at};
use super::lane::Lane;
use super::outputs::{Assembly, Subject};
use super::series;
use crate::batch::Destination;
use crate::config::{Partitioner, millis};
use crate::store::{Place, Store};
use crate::targets::{Target, TopicMetadata};

/// What a record costs against the batch's limit, besides its payload.
const RECORD_BYTES: usize = 128;
/// A target that takes only small record batches needs a round trip for each, while others wait.
const MOST_ROUND_TRIPS: usize = 8;
/// Keyless deliveries change partition after this many: each partition costs a request.
const KEYLESS_RUN: usize = 8;

enum Fate {
    Deliver(i32),
    DeadLetter(Reason, String),
    /// A missed occurrence that is not wanted.
    Skip,
    /// Its partition cannot be written, or does not exist. Other partitions go on.
    Park,
    Homeless,
    /// The whole lane waits.
    Wait,
}

/// How much more of the batch a lane may take.
#[derive(Clone, Copy)]
struct Limits {
    permits: usize,
    /// The room that must be left.
    stop_at: usize,
    /// The size of the payload in hand.
    bytes: usize,
}

pub(super) struct Courier<'a, 'b> {
    pub partition: i32,
    pub store: &'a Store,
    /// Nothing from this due time on may leave yet.
    pub horizon: UnixMillis,
    /// Messages that the broker refused when they were sent alone, and what it said.
    pub rejected: &'a HashMap<Place, String>,
    pub draft: &'a mut Draft,
    pub out: &'a mut Assembly<'b>,
    pub topic: &'a Arc<str>,
    pub target: &'a Target,
    pub facts: &'a TopicMetadata,
}

impl Courier<'_, '_> {
    /// Serves about `share` bytes, and at most `permits` deliveries. Returns how many it made.
    pub(super) fn serve(&mut self, lane: &mut Lane, share: usize, permits: usize) -> usize {
        let (mut taken, mut delivered, mut last) = (Vec::new(), 0, None);
        let max_bytes = if let TopicMetadata::Present { max_bytes, .. } = self.facts {
            *max_bytes
        } else {
            None
        };
        let share = max_bytes.map_or(share, |it| share.min(it.saturating_mul(MOST_ROUND_TRIPS)));
        let (now, stop_at) = (self.out.now, self.out.delivery_room.saturating_sub(share));
        let destination = Destination::Target { topic: Arc::clone(self.topic), max_bytes };

        while delivered < permits
            && self.out.delivery_room > stop_at
            && let Some((item, bytes)) = lane.ready()
            && item.due <= now.wall
            && item.due < self.horizon
        {
            let Some(entry) = self.store.get(item.place) else {
                lane.pop_staged();
                continue;
            };
            if let Some(name) = entry.message.name {
                if self.draft.has_changed(name.hash) {
                    // It leaves with the next batch, and nothing may pass it.
                    if self.draft.requeued.contains(&item.place) {
                        break;
                    }
                    taken.push(item);
                    lane.pop_staged();
                    continue;
                }
                if self.draft.clearance.wait(&entry.message, now).is_some() {
                    break;
                }
            }
            let bytes = bytes.clone();
            let payload = match Payload::decode(&bytes) {
                Ok(payload) => payload,
                Err(cause) => {
                    self.draft.unreadable = Some(cause);
                    break;
                }
            };
            match self.fate(item, &payload) {
                Fate::Wait => break,
                Fate::Park => lane.parked.push(item),
                Fate::Homeless => lane.homeless.push(item),
                fate => {
                    let limits =
                        Limits { permits: permits - delivered, stop_at, bytes: bytes.len() };
                    let count =
                        self.end(fate, (item, entry.message), payload, &destination, limits);
                    (delivered, last) =
                        (delivered + count, (count > 0).then_some(item.place).or(last));
                    taken.push(item);
                }
            }
            lane.pop_staged();
        }

        if !taken.is_empty() {
            self.draft.taken.push((Arc::clone(self.topic), taken));
        }
        if let Some(last) = last {
            self.draft.last_delivered.push((Arc::clone(self.topic), last));
            *self.out.sent.entry(Arc::clone(self.topic)).or_default() += delivered;
        }
        delivered
    }

    fn fate(&self, item: Item, payload: &Payload<'_>) -> Fate {
        let (meta, topic, now) = (&payload.meta, self.topic, self.out.now);
        if series::is_skipped(meta, now) {
            return Fate::Skip;
        }
        if let Some(limit) = meta.max_late_ms.filter(|&limit| now.past(meta.due) > limit) {
            let [late, limit] =
                [now.past(meta.due), limit].map(|it| format_duration(Duration::from_millis(it)));
            let detail = format!("it was {late} late, and delay-max-late allows {limit}");
            return Fate::DeadLetter(Reason::TooLate, detail);
        }
        if let Some(said) = self.rejected.get(&item.place) {
            let detail =
                format!("the broker refused it for {topic}: {said}; check that topic's settings");
            return Fate::DeadLetter(Reason::TargetRejected, detail);
        }
        let after_grace = |meanwhile, reason, cause: &str, remedy: &str| {
            let grace = self.out.config.target_grace;
            if !self.target.outlasted(item.due, millis(grace)) {
                return meanwhile;
            }
            let grace = format_duration(grace);
            let detail =
                format!("{cause} {topic} throughout the grace period of {grace}; {remedy}");
            Fate::DeadLetter(reason, detail + ", then run kdelay dead resend")
        };
        let (writable, compacted) = match self.facts {
            TopicMetadata::Present { writable, compacted, .. } => (writable, *compacted),
            TopicMetadata::Missing => {
                return after_grace(
                    Fate::Wait,
                    Reason::TargetMissing,
                    "there was no topic",
                    "create it",
                );
            }
            TopicMetadata::Denied => {
                let (cause, remedy) = ("the broker denied access to", "allow kdelay Write on it");
                return after_grace(Fate::Wait, Reason::TargetForbidden, cause, remedy);
            }
        };

        let key = meta.dialect.delivery_key(payload.request());
        if compacted && key.is_none() {
            let detail =
                format!("{topic} is compacted and takes no record without a key; give it one");
            return Fate::DeadLetter(Reason::TargetRejected, detail);
        }
        let count = writable.len();
        let partitioner = match self.out.config.partitioner {
            Partitioner::Crc32 => meta.dialect,
            Partitioner::Murmur2 => Dialect::Kdelay,
        };
        let by_key =
            || key.filter(|_| count > 0).map(|it| partitioner.partition_for(it, count as u32));
        let Some(partition) = meta.partition.or_else(|| by_key().map(u32::cast_signed)) else {
            // Scrambled, since a trickle may get only every second turn.
            let turn = (self.out.turn as u32).wrapping_mul(0x9e37_79b9) >> 16;
            let first = turn as usize + self.out.batch.records().len() / KEYLESS_RUN;
            let mut turns = (0..count).map(|nth| (first + nth) % count);
            return turns
                .find(|&it| writable[it])
                .map_or(Fate::Park, |it| Fate::Deliver(it as i32));
        };
        match writable.get(partition as usize) {
            Some(true) => Fate::Deliver(partition),
            Some(false) => Fate::Park,
            None => {
                let cause = format!("there was no partition {partition} in");
                after_grace(Fate::Homeless, Reason::TargetMissing, &cause, "add partitions to it")
            }
        }
    }

    /// Ends the message, or the occurrence, in the draft. Returns how many deliveries that makes.
    ///
    /// Missed occurrences that were due when this one joined its queue follow it at once. At one to
    /// a transaction, a series could stay behind for ever.
    fn end(
        &mut self,
        mut fate: Fate,
        (item, message): (Item, Message),
        mut payload: Payload<'_>,
        destination: &Destination,
        limits: Limits,
    ) -> usize {
        self.draft.remove(item.place, message.serial, message.due);
        let mut delivered = 0;
        loop {
            let outcome = self.fire(fate, &payload, destination);
            delivered += usize::from(outcome == Some(EventKind::Delivered));
            let room = &mut self.out.delivery_room;
            *room = room.saturating_sub(limits.bytes + RECORD_BYTES);
            let Some(name) = message.name else { return delivered };
            let Some(next) = self.next_occurrence(&message, &payload, outcome.is_some()) else {
                self.draft.outcomes.extend(outcome.map(|outcome| (name.hash, outcome)));
                return delivered;
            };
            payload.meta = next;
            let follows = payload.meta.due <= message.due
                && delivered < limits.permits
                && self.out.delivery_room > limits.stop_at
                && !self.rejected.contains_key(&item.place);
            fate = if follows { self.fate(item, &payload) } else { Fate::Wait };
            if matches!(fate, Fate::Wait | Fate::Park | Fate::Homeless) {
                let now = self.out.now;
                let message = queued_at(message, payload.meta.due, now.wall, now);
                self.draft.file(message, self.topic, encode(&payload.meta, payload.request()));
                return delivered;
            }
        }
    }

    /// Writes a delivery or a dead letter, and says which. `None` for an occurrence that is skipped.
    fn fire(
        &mut self,
        fate: Fate,
        payload: &Payload<'_>,
        destination: &Destination,
    ) -> Option<EventKind> {
        let about = Subject::of(self.out.config, self.partition, &payload.meta, self.topic);
        let (reason, detail) = match fate {
            Fate::Deliver(partition) => match self.deliver(payload, &about, destination, partition)
            {
                Ok(()) => return Some(EventKind::Delivered),
                Err(detail) => (Reason::TargetRejected, detail),
            },
            Fate::DeadLetter(reason, detail) => (reason, detail),
            Fate::Skip | Fate::Park | Fate::Homeless | Fate::Wait => return None,
        };
        self.out.dead_letter(payload, &about, reason, &detail);
        Some(EventKind::DeadLettered)
    }

    fn next_occurrence<'p>(
        &mut self,
        message: &Message,
        payload: &Payload<'p>,
        fired: bool,
    ) -> Option<Meta<'p>> {
        let (meta, now) = (&payload.meta, self.out.now);
        let next = if message.traits.has(Traits::REPLACED) {
            series::next_left_over(meta, fired, now)
        } else {
            series::next(meta, fired, now)
        };
        next.unwrap_or_else(|cause| {
            let detail = format!(
                "the series ends here, since this version of kdelay cannot read its schedule: \
                 {cause}; then register the series again"
            );
            let about = Subject::of(self.out.config, self.partition, meta, self.topic);
            let occurrence = about.source.occurrence.map(|it| it + u64::from(fired));
            let rest =
                Subject { source: Source { occurrence, ..about.source }, due: None, ..about };
            self.out.dead_letter(payload, &rest, Reason::InvalidRequest, &detail);
            None
        })
    }

    fn deliver(
        &mut self,
        payload: &Payload<'_>,
        about: &Subject<'_>,
        destination: &Destination,
        partition: i32,
    ) -> Result<(), String> {
        let (meta, request, target) = (&payload.meta, payload.request(), &**self.topic);
        let limit = match self.facts {
            TopicMetadata::Present { max_bytes: Some(limit), sizes_are_exact: true, .. } => *limit,
            _ => usize::MAX,
        };
        let stamp = Stamp {
            source: about.source,
            due: meta.due,
            target,
            id: meta.id,
            attempt: meta.attempt,
        };
        let body = (meta.dialect.delivery_key(request), request.value);
        let (compressed_bytes, mut too_large) = (self.out.config.compressed_bytes, false);
        // Its producer may have compressed it to get it into the intake.
        let fits = |bytes: usize, contents: [&[u8]; 3]| {
            too_large = bytes > limit;
            let framing = || bytes - contents.iter().map(|part| part.len()).sum::<usize>();
            !too_large || framing() + compressed_bytes(&contents.concat()) <= limit
        };
        let pushed = self.out.batch.push(destination, Some(partition), body, fits, |headers| {
            meta.dialect.delivery_headers(request, &stamp, |name, value| headers.add(name, value));
        });
        let index = pushed.map_err(|bytes| {
            format!(
                "the delivery is {bytes} bytes, and {target} takes {limit} at most; \
                 raise its max.message.bytes, then run kdelay dead resend"
            )
        })?;
        self.out.batch.compressed.extend(too_large.then(|| Arc::clone(self.topic)));
        self.out.batch.counts.expected_at.push(meta.due.max(meta.timestamp));
        self.out.report(EventKind::Delivered, about, Some(index));
        Ok(())
    }
}
