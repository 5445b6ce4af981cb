//! Decides what becomes of a message that is due, given what is known of its target.
//!
//! Invariant: a missing topic or partition makes a dead letter only after the whole grace period.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use kdelay_protocol::{Dialect, Reason, format_duration};
use kdelay_slotlog::Payload;

use crate::batch_builder::BatchBuilder;
use crate::config::{Partitioner, millis};
use crate::message::QueueItem;
use crate::series;
use crate::store::Place;
use crate::targets::{Target, TopicMetadata};

/// Keyless deliveries change partition after this many: each partition costs a request.
const KEYLESS_RUN: usize = 8;

/// How a message, or one occurrence of it, ends.
pub(super) enum Route {
    Partition(i32),
    DeadLetter(Reason, String),
    /// A missed occurrence that is not wanted.
    Skip,
}

/// Why it cannot end yet. Only the first holds up messages for other partitions.
pub(super) enum Wait {
    Topic,
    Partition { exists: bool },
}

pub(super) struct Router<'a> {
    pub topic: &'a Arc<str>,
    pub target: &'a Target,
    pub metadata: &'a TopicMetadata,
    /// Messages that the broker refused when they were sent alone, and what it said.
    pub rejected: &'a HashMap<Place, String>,
}

impl Router<'_> {
    pub(super) fn route(
        &self,
        item: QueueItem,
        payload: &Payload<'_>,
        out: &BatchBuilder<'_>,
    ) -> Result<Route, Wait> {
        let (meta, topic, now) = (&payload.meta, self.topic, out.now);
        if series::is_skipped(meta, now.wall) {
            return Ok(Route::Skip);
        }
        if let Some(limit) = meta.max_late_ms.filter(|&limit| now.past(meta.due) > limit) {
            let [late, limit] =
                [now.past(meta.due), limit].map(|it| format_duration(Duration::from_millis(it)));
            let detail = format!("it was {late} late, and delay-max-late allows {limit}");
            return Ok(Route::DeadLetter(Reason::TooLate, detail));
        }
        if let Some(said) = self.rejected.get(&item.place) {
            let detail =
                format!("the broker refused it for {topic}: {said}; check that topic's settings");
            return Ok(Route::DeadLetter(Reason::TargetRejected, detail));
        }
        let after_grace = |wait, reason, cause: &str, remedy: &str| {
            let grace = out.config.target_grace;
            if Some(item.due) > self.target.grace_over_until(millis(grace)) {
                return Err(wait);
            }
            let grace = format_duration(grace);
            let detail =
                format!("{cause} {topic} throughout the grace period of {grace}; {remedy}");
            Ok(Route::DeadLetter(reason, detail + ", then run kdelay dead resend"))
        };
        let (writable, compacted) = match self.metadata {
            TopicMetadata::Present { writable, compacted, .. } => (writable, *compacted),
            TopicMetadata::Missing => {
                let (cause, remedy) = ("there was no topic", "create it");
                return after_grace(Wait::Topic, Reason::TargetMissing, cause, remedy);
            }
            TopicMetadata::Denied => {
                let (cause, remedy) = ("the broker denied access to", "allow kdelay Write on it");
                return after_grace(Wait::Topic, Reason::TargetForbidden, cause, remedy);
            }
        };

        let key = meta.dialect.delivery_key(payload.request());
        if compacted && key.is_none() {
            let detail =
                format!("{topic} is compacted and takes no record without a key; give it one");
            return Ok(Route::DeadLetter(Reason::TargetRejected, detail));
        }
        let count = writable.len();
        let partitioner = match out.config.partitioner {
            Partitioner::Crc32 => meta.dialect,
            Partitioner::Murmur2 => Dialect::Kdelay,
        };
        let by_key =
            || key.filter(|_| count > 0).map(|it| partitioner.partition_for(it, count as u32));
        let Some(partition) = meta.partition.or_else(|| by_key().map(u32::cast_signed)) else {
            // Scrambled, since a trickle may get only every second turn.
            let turn = (out.turn as u32).wrapping_mul(0x9e37_79b9) >> 16;
            let first = turn as usize + out.batch.records().len() / KEYLESS_RUN;
            let found = (0..count).map(|nth| (first + nth) % count).find(|&it| writable[it]);
            return found
                .map(|it| Route::Partition(it as i32))
                .ok_or(Wait::Partition { exists: true });
        };
        match writable.get(partition as usize) {
            Some(true) => Ok(Route::Partition(partition)),
            Some(false) => Err(Wait::Partition { exists: true }),
            None => {
                let cause = format!("there was no partition {partition} in");
                let wait = Wait::Partition { exists: false };
                after_grace(wait, Reason::TargetMissing, &cause, "add partitions to it")
            }
        }
    }
}
