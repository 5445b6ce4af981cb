//! Describes a load. Each request, due time and payload follows from a message's number.
//!
//! Invariant: no two plans of a run share a number, so a stray or late repeat is noticed.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use crate::clock::{now_millis, sleep_until};

pub(crate) const USUAL_PAYLOAD_BYTES: usize = 200;
/// A payload opens with its number and its due time, both big-endian. The rest is random.
pub(crate) const LABEL_BYTES: usize = 16;

const HOUR_MS: u64 = 3_600_000;
const PACED_DELAY_MS: Range<u64> = 500..1_500;
const SERIES_EVERY_MS: u64 = 1_000;
/// Leaves the clients time to connect before the first paced request.
const PACED_LEAD_MS: u64 = 700;
/// A cancel follows its schedule by this part of the plan, so that the two rarely share a batch.
const CANCEL_LAG_DIVISOR: u64 = 10;

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Timing {
    /// Due at a random one of the `span` milliseconds that begin at `from`.
    Within { from: u64, span: u64 },
    /// Sent at `rate` a second from `start`, each with a random delay of about a second.
    Paced { start: u64, rate: u64 },
}

impl Timing {
    pub(crate) fn at(due: u64) -> Self {
        Self::Within { from: due, span: 1 }
    }

    /// From an hour to thirty days ahead.
    pub(crate) fn far_off() -> Self {
        Self::Within { from: now_millis() + HOUR_MS, span: 719 * HOUR_MS }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    Unnamed,
    Named,
    /// Named, and nine in ten are cancelled.
    MostlyCancelled,
    /// Nothing but cancels, for one in so many of an earlier plan's messages.
    CancelsOneIn(u64),
    /// Named, with `delay-if-pending=keep` and `delay-remember`.
    SentOnce,
    /// Unnamed, and so many in a row share a tag.
    Tagged(u64),
    /// The first second of a paced plan registers series that fire each second. The other numbers
    /// stand for their later occurrences.
    Series,
    /// A third each of unnamed messages, named ones and series.
    Mixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Schedule(u64),
    Cancel(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) numbers: Range<u64>,
    pub(crate) timing: Timing,
    pub(crate) naming: Naming,
    pub(crate) payload_bytes: usize,
}

impl Plan {
    pub(crate) fn new(count: u64, timing: Timing, naming: Naming, payload_bytes: usize) -> Self {
        let first = NEXT_NUMBER.fetch_add(count, Ordering::Relaxed);
        Self { numbers: first..first + count, timing, naming, payload_bytes }
    }

    /// A plan that starts in a moment, and whose [steady part](Self::steady) lasts `steady_ms`.
    pub(crate) fn paced(rate: u64, steady_ms: u64, payload_bytes: usize) -> Self {
        let timing = Timing::Paced { start: now_millis() + PACED_LEAD_MS, rate };
        let count = rate * (steady_ms + PACED_DELAY_MS.end) / 1000;
        Self::new(count, timing, Naming::Unnamed, payload_bytes)
    }

    /// How much longer than its steady part a paced plan takes to fall due.
    pub(crate) const PACED_OVERHEAD_MS: u64 = PACED_LEAD_MS + 2 * PACED_DELAY_MS.end;

    /// How long after it is made a paced plan becomes steady.
    pub(crate) const PACED_LEAD_IN_MS: u64 = PACED_LEAD_MS + PACED_DELAY_MS.end;

    pub(crate) fn count(&self) -> u64 {
        self.numbers.end - self.numbers.start
    }

    /// The time in which requests and deliveries both flow at the full rate.
    pub(crate) fn steady(&self) -> Range<u64> {
        self.sent_at(self.numbers.start) + PACED_DELAY_MS.end..self.sent_at(self.numbers.end)
    }

    pub(crate) fn first_due(&self) -> u64 {
        match self.timing {
            Timing::Within { from, .. } => from,
            Timing::Paced { start, .. } => start + PACED_DELAY_MS.start,
        }
    }

    pub(crate) fn sent_at(&self, number: u64) -> u64 {
        match self.timing {
            Timing::Within { .. } => 0,
            Timing::Paced { start, rate } => start + (number - self.numbers.start) * 1000 / rate,
        }
    }

    /// Never `Mixed`.
    pub(crate) fn naming_of(&self, number: u64) -> Naming {
        match (self.naming, self.timing) {
            (Naming::Mixed, Timing::Paced { rate, .. }) => {
                let nth = (number - self.numbers.start) % rate % 3;
                [Naming::Unnamed, Naming::Named, Naming::Series][nth as usize]
            }
            (naming, _) => naming,
        }
    }

    /// If it is an occurrence: how many of its series come before it, and how many from it on.
    pub(crate) fn place_in_series(&self, number: u64) -> Option<(u64, u64)> {
        let Timing::Paced { rate, .. } = self.timing else { return None };
        let (before, rest) = (number - self.numbers.start, self.numbers.end - number);
        (self.naming_of(number) == Naming::Series).then(|| (before / rate, rest.div_ceil(rate)))
    }

    /// The number of a later occurrence of the series that `first` registers.
    pub(crate) fn occurrence(&self, first: u64, later: u64) -> u64 {
        if let Timing::Paced { rate, .. } = self.timing { first + later * rate } else { first }
    }

    /// Whether it has a request of its own.
    pub(crate) fn is_requested(&self, number: u64) -> bool {
        self.place_in_series(number).is_none_or(|(before, _)| before == 0)
    }

    pub(crate) fn due(&self, number: u64) -> u64 {
        if let (Some((before @ 1.., _)), Timing::Paced { rate, .. }) =
            (self.place_in_series(number), self.timing)
        {
            return self.due(number - before * rate) + before * SERIES_EVERY_MS;
        }
        let mut random = fastrand::Rng::with_seed(!number);
        match self.timing {
            Timing::Within { from, span } => from + random.u64(..span),
            Timing::Paced { .. } => self.sent_at(number) + random.u64(PACED_DELAY_MS),
        }
    }

    pub(crate) fn is_named(&self) -> bool {
        !matches!(self.naming, Naming::Unnamed | Naming::Tagged(_))
    }

    /// The first number that has the same tag, if it has one.
    pub(crate) fn tag(&self, number: u64) -> Option<u64> {
        let Naming::Tagged(each) = self.naming else { return None };
        Some(number - (number - self.numbers.start) % each)
    }

    pub(crate) fn is_cancelled(&self, number: u64) -> bool {
        match self.naming {
            Naming::Unnamed | Naming::Named | Naming::SentOnce | Naming::Tagged(_) => false,
            Naming::Series | Naming::Mixed => false,
            Naming::MostlyCancelled => !number.is_multiple_of(10),
            // Evenly spaced numbers would favour some partitions.
            Naming::CancelsOneIn(many) => fastrand::Rng::with_seed(number).u64(..many) == 0,
        }
    }

    pub(crate) fn deliveries(&self) -> u64 {
        self.numbers.clone().filter(|&number| !self.is_cancelled(number)).count() as u64
    }

    pub(crate) fn request_count(&self) -> u64 {
        2 * self.count() - self.deliveries()
    }

    pub(crate) fn requests(&self) -> impl Iterator<Item = Request> {
        let (Range { start, end }, lag) = (self.numbers.clone(), self.count() / CANCEL_LAG_DIVISOR);
        (start..end + lag).flat_map(move |number| {
            let earlier = number.checked_sub(lag).filter(|&it| it >= start);
            let cancel = earlier.filter(|&it| self.is_cancelled(it)).map(Request::Cancel);
            let schedules = number < end && !matches!(self.naming, Naming::CancelsOneIn(_));
            schedules.then_some(Request::Schedule(number)).into_iter().chain(cancel)
        })
    }

    /// Hands over the numbers of a paced plan as their time to be sent comes, 5 ms at a time.
    pub(crate) fn pace(&self, mut send: impl FnMut(Range<u64>) -> Result<()>) -> Result<()> {
        let mut next = self.numbers.start;
        while next < self.numbers.end {
            sleep_until(self.sent_at(next) + 4);
            let now = now_millis();
            let unripe = (next..self.numbers.end).find(|&number| self.sent_at(number) > now);
            let end = unripe.unwrap_or(self.numbers.end);
            send(next..end)?;
            next = end;
        }
        Ok(())
    }

    pub(crate) fn write_payload(&self, number: u64, into: &mut Vec<u8>) {
        into.resize(self.payload_bytes, 0);
        into[..8].copy_from_slice(&number.to_be_bytes());
        into[8..LABEL_BYTES].copy_from_slice(&self.due(number).to_be_bytes());
        fastrand::Rng::with_seed(number).fill(&mut into[LABEL_BYTES..]);
    }
}

/// A number as 13 decimal digits, with no allocation. It serves as key, id and due time.
pub(crate) fn digits(mut number: u64) -> [u8; 13] {
    let mut text = [b'0'; 13];
    for digit in text.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    text
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn nine_in_ten_are_cancelled_and_each_after_its_schedule() {
        let plan = Plan::new(1000, Timing::at(5), Naming::MostlyCancelled, 200);
        let mut pending = HashSet::new();
        for request in plan.requests() {
            assert!(match request {
                Request::Schedule(number) => pending.insert(number),
                Request::Cancel(number) => pending.remove(&number),
            });
        }
        assert_eq!((pending.len(), plan.deliveries()), (100, 100));
        assert_eq!((plan.requests().count(), plan.request_count()), (1900, 1900));
    }

    #[test]
    fn each_number_of_a_mixed_plan_is_requested_or_is_an_occurrence_of_one_that_is() {
        let plan = Plan { naming: Naming::Mixed, ..Plan::paced(100, 3_000, 200) };
        let mut all = Vec::new();
        for first in plan.numbers.clone().filter(|&it| plan.is_requested(it)) {
            for later in 0..plan.place_in_series(first).map_or(1, |(_, times)| times) {
                all.push(plan.occurrence(first, later));
                assert_eq!(plan.due(all[all.len() - 1]), plan.due(first) + later * 1_000);
            }
        }
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(plan.numbers.clone()));
        assert_eq!(all.iter().filter(|&&it| plan.place_in_series(it).is_some()).count(), 148);
    }

    #[test]
    fn the_steady_part_of_a_paced_plan_falls_due_at_the_full_rate() {
        let plan = Plan::paced(10_000, 4_000, 200);
        let steady = plan.steady();
        let due = plan.numbers.clone().filter(|&it| steady.contains(&plan.due(it))).count();
        assert_eq!(steady.end - steady.start, 4_000);
        assert!((39_600..40_400).contains(&due), "{due}");
    }
}
