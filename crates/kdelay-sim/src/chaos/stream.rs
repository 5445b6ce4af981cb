//! Requests of one kind at a sustained rate, which must starve nothing else.

use fastrand::Rng;

use super::workload::Workload;
use crate::request::{Kind, Request, When};
use crate::setup::pick;
use crate::targets::target;

/// The names that a stream goes round.
const NAMES: u64 = 40;

#[derive(Clone, Copy, Debug)]
enum Content {
    Schedules,
    /// Large messages, for more than the rate limits of some of their targets allow.
    Overload,
    /// Each needs the payload of a pending message.
    Reschedules,
    /// Each is announced to every other partition.
    Cancels,
}

#[derive(Debug)]
pub(super) struct Stream {
    content: Content,
    gap_ms: u64,
    /// Milliseconds since the start.
    pub next_at: u64,
    until: u64,
    /// `None` for any.
    pub partition: Option<i32>,
    sent: u64,
}

impl Stream {
    pub(super) fn drawn(from: u64, partition: i32, rng: &mut Rng) -> Self {
        use Content::*;
        let content =
            pick(rng, &[Schedules, Overload, Overload, Reschedules, Reschedules, Cancels]);
        Self {
            content,
            gap_ms: if matches!(content, Overload) { 40 } else { pick(rng, &[4, 10]) },
            next_at: from,
            until: from + rng.u64(1_000..2_500),
            partition: (rng.u8(..4) > 0).then_some(partition),
            sent: 0,
        }
    }

    /// The request that is due at `next_at`, unless the stream has ended.
    pub(super) fn next(&mut self, workload: &mut Workload) -> Option<Request> {
        let left_ms = self.until.checked_sub(self.next_at)?;
        let (id, after_end) = (format!("stream-{}", self.sent % NAMES), When::For(left_ms + 500));
        (self.next_at, self.sent) = (self.next_at + self.gap_ms, self.sent + 1);
        Some(match self.content {
            Content::Schedules => workload.one_shot(When::For(self.sent % 7 * 50), target::ORDERS),
            Content::Overload => {
                let target =
                    target::ALL_LIMITED.get(self.sent as usize % 5).unwrap_or(&target::ORDERS);
                Request::new(Kind::Once(When::For(100)), target).value([b'x'; 2_500])
            }
            Content::Cancels => Request::new(Kind::Cancel, target::SINGLE).id(&id),
            Content::Reschedules if self.sent <= NAMES => {
                Request::new(Kind::Once(after_end), target::SINGLE).id(&id)
            }
            Content::Reschedules => {
                Request::new(Kind::Reschedule(after_end), target::SINGLE).id(&id)
            }
        })
    }
}
