//! Judges the deliveries in a ledger by the requests in it.
//!
//! Invariant: nothing that the promises allow is counted as a fault. A request that was not in time
//! may or may not win, and two partitions have no order within a millisecond.

mod messages;
mod series;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;

use super::ledger::{Delivery, Landed, Ledger, Position};
use super::request::{Id, Op};
use super::{DAY_MS, Promises, WorkloadReport};
use crate::audit::{Order, Sequence};

/// A request in the intake, with the deliveries that name it as their source.
struct Entry<'a> {
    op: Op,
    landed: Landed,
    acknowledged: Option<i64>,
    deliveries: Vec<&'a Delivery>,
}

impl Entry<'_> {
    fn is_surely_after(&self, other: &Self) -> bool {
        let (own, others) = (self.landed.position, other.landed.position);
        if own.partition == others.partition {
            own.offset > others.offset
        } else {
            self.landed.appended > other.landed.appended
        }
    }

    fn may_be_after(&self, other: &Self) -> bool {
        self.landed.position != other.landed.position && !other.is_surely_after(self)
    }

    /// Whether this request must win over what `holder` scheduled, if that falls due at `due`.
    fn is_in_time(&self, holder: &Self, due: i64, promises: Promises) -> bool {
        let margin = match promises {
            _ if self.landed.position.partition == holder.landed.position.partition => 1,
            Promises::Current => 1_000,
            // It takes effect "once relayed".
            Promises::FirstRelease => DAY_MS,
        };
        self.is_surely_after(holder) && self.acknowledged.is_some_and(|at| at + margin <= due)
    }
}

impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Landed { position: Position { partition, offset }, appended, .. } = self.landed;
        write!(f, "{:?} in {partition}/{offset}@{appended}", self.op)?;
        self.acknowledged.map_or(Ok(()), |at| write!(f, " acknowledged at {at}"))
    }
}

/// Whatever was due by `horizon` and has not arrived counts as lost.
pub(super) fn judge(ledger: &Ledger, promises: Promises, horizon: i64) -> WorkloadReport {
    let mut report = WorkloadReport::default();
    let entries = match_deliveries(ledger, horizon, &mut report);
    let mut by_id: HashMap<Id, Vec<&Entry>> = HashMap::new();
    for entry in &entries {
        match ledger.requests[entry.landed.number as usize].id {
            Some(id) => by_id.entry(id).or_default().push(entry),
            None => {
                report.requests.unnamed += 1;
                messages::judge(None, entry, &[], promises, horizon, &mut report);
            }
        }
    }
    for (&id, history) in &by_id {
        let count = |is: fn(Op) -> bool| history.iter().filter(|it| is(it.op)).count() as u64;
        let (requests, schedules) =
            (&mut report.requests, count(|op| matches!(op, Op::Schedule(_))));
        requests.named += schedules.min(1);
        requests.replacements += schedules.saturating_sub(1);
        requests.reschedules += count(|op| matches!(op, Op::Reschedule(_)));
        requests.cancels += count(|op| matches!(op, Op::Cancel));
        requests.registrations += count(|op| matches!(op, Op::Register(_)));
        if let Id::Series(_) = id {
            let owed_until = ledger.owed_until.get(&id).map_or(horizon, |&end| end.min(horizon));
            series::judge(id, history, promises, owed_until, &mut report);
        } else {
            for entry in history {
                messages::judge(Some(id), entry, history, promises, horizon, &mut report);
            }
        }
    }
    judge_order(ledger, &mut report);
    report
}

fn match_deliveries<'a>(
    ledger: &'a Ledger,
    horizon: i64,
    report: &mut WorkloadReport,
) -> Vec<Entry<'a>> {
    let entry = |&landed: &Landed| Entry {
        op: ledger.requests[landed.number as usize].op,
        landed,
        acknowledged: ledger.acknowledged.get(&landed.position).copied(),
        deliveries: Vec::new(),
    };
    let mut entries: Vec<_> = ledger.landed.iter().map(entry).collect();
    let places: HashMap<_, _> = ledger.landed.iter().map(|it| it.position).zip(0..).collect();
    for (position, &at) in &ledger.acknowledged {
        if at <= horizon && !places.contains_key(position) {
            report.fault(|it| &mut it.unread, || format!("not in the intake: {position:?}"));
        }
    }
    for place in &ledger.unreadable {
        report.fault(|it| &mut it.malformed, || format!("not a delivery: {place}"));
    }
    for delivery in &ledger.deliveries {
        let source = places.get(&delivery.source).map(|&place: &usize| &mut entries[place]);
        let source = source.filter(|source| {
            source.landed.number == delivery.number
                && ledger.requests[delivery.number as usize].target == delivery.target
                && matches!(source.op, Op::Schedule(_) | Op::Register(_))
        });
        match source {
            Some(source) => source.deliveries.push(delivery),
            None => report.fault(|it| &mut it.malformed, || format!("not asked for: {delivery:?}")),
        }
    }
    entries
}

fn judge_order(ledger: &Ledger, report: &mut WorkloadReport) {
    let mut sequences: HashMap<_, Sequence> = HashMap::new();
    for delivery @ &Delivery { number, source, target, partition, due, .. } in &ledger.deliveries {
        if ledger.requests.get(number as usize).is_some_and(|request| request.id.is_none()) {
            let sequence = sequences.entry((target, partition, source.partition)).or_default();
            if let Order::Broken = sequence.admit(source.offset, due) {
                report.fault(|it| &mut it.out_of_order, || format!("out of order: {delivery:?}"));
            }
        }
    }
}
