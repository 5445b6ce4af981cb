//! Checks a plan's deliveries, and notes when each came.
//!
//! Invariant: no figure leaves a ledger unless every message came once, intact and not early.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::plan::Plan;

pub(crate) struct Ledger<'a> {
    plan: &'a Plan,
    /// Unix microseconds, by number; 0 until it comes.
    arrivals: Vec<u64>,
    missing: u64,
    repeated: u64,
    early: u64,
    /// Cancelled, damaged, or of another plan.
    stray: u64,
    expected_payload: Vec<u8>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            arrivals: vec![0; plan.count() as usize],
            missing: plan.deliveries(),
            repeated: 0,
            early: 0,
            stray: 0,
            expected_payload: Vec::new(),
        }
    }

    pub(crate) fn note(&mut self, payload: &[u8], at_micros: u64) {
        self.note_occurrence(payload, 0, at_micros);
    }

    /// A series has one payload. `later` counts its occurrences before this one.
    pub(crate) fn note_occurrence(&mut self, payload: &[u8], later: u64, at_micros: u64) {
        let plan = self.plan;
        let number = payload.first_chunk().map(|&bytes| u64::from_be_bytes(bytes));
        let wanted = |&number: &u64| plan.numbers.contains(&number) && !plan.is_cancelled(number);
        let intact = |&number: &u64| {
            plan.write_payload(number, &mut self.expected_payload);
            self.expected_payload == payload
        };
        let first = number.filter(wanted).filter(intact);
        let Some(number) = first.map(|it| plan.occurrence(it, later)).filter(wanted) else {
            self.stray += 1;
            return;
        };
        let arrival = &mut self.arrivals[(number - plan.numbers.start) as usize];
        if *arrival != 0 {
            self.repeated += 1;
            return;
        }
        *arrival = at_micros;
        self.missing -= 1;
        self.early += u64::from(at_micros / 1000 < plan.due(number));
    }

    pub(crate) fn missing(&self) -> u64 {
        self.missing
    }

    pub(crate) fn close(self) -> Result<Arrivals> {
        let Self { plan, missing, repeated, early, stray, .. } = self;
        ensure!(
            missing + repeated + early + stray == 0,
            "of {} messages, {missing} never came, {repeated} came again and {early} came early; \
             {stray} more were cancelled, damaged or unknown",
            plan.deliveries()
        );
        let numbered = plan.numbers.clone().zip(self.arrivals).filter(|&(_, at)| at != 0);
        Ok(Arrivals(numbered.map(|(number, at)| (plan.due(number), at)).collect()))
    }
}

/// Each message's due time in Unix milliseconds, and its arrival in Unix microseconds.
pub(crate) struct Arrivals(Vec<(u64, u64)>);

impl FromIterator<(u64, u64)> for Arrivals {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(all: I) -> Self {
        Self(all.into_iter().collect())
    }
}

impl Arrivals {
    /// Unix milliseconds, rounded up.
    pub(crate) fn last(&self) -> u64 {
        self.0.iter().map(|&(_, at)| at / 1000 + 1).max().unwrap_or(0)
    }

    pub(crate) fn lateness(&self, due_within: Range<u64>) -> Result<Lateness> {
        let chosen = self.0.iter().filter(|(due, _)| due_within.contains(due));
        let mut micros: Vec<_> = chosen.map(|&(due, at)| at - due * 1000).collect();
        ensure!(!micros.is_empty(), "no message fell due while measuring; raise --scale");
        micros.sort_unstable();
        Ok(Lateness(micros))
    }
}

/// Sorted microseconds, at least one.
pub(crate) struct Lateness(Vec<u64>);

impl Lateness {
    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank.
    pub(crate) fn millis_at(&self, percentile: f64) -> f64 {
        let rank = (percentile * self.count() as f64 / 100.0).ceil() as usize;
        self.0[rank.clamp(1, self.count()) - 1] as f64 / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Naming, Timing};

    fn deliver(ledger: &mut Ledger, number: u64, at_millis: u64) {
        let mut payload = Vec::new();
        ledger.plan.write_payload(number, &mut payload);
        ledger.note(&payload, at_millis * 1000);
    }

    #[test]
    fn each_kind_of_fault_withholds_the_figures() {
        let plan = Plan::new(30, Timing::at(100), Naming::MostlyCancelled, 200);
        let kept: Vec<_> = plan.numbers.clone().filter(|&it| !plan.is_cancelled(it)).collect();
        let cancelled = plan.numbers.clone().find(|&it| plan.is_cancelled(it)).unwrap();
        let close = |last: &[(u64, u64)]| {
            let mut ledger = Ledger::new(&plan);
            let all = [&[(kept[0], 100), (kept[1], 100)], last].concat();
            all.into_iter().for_each(|(number, at)| deliver(&mut ledger, number, at));
            ledger.close().err().map(|error| error.to_string()).unwrap_or_default()
        };
        let on_time = (kept[2], 100);
        assert_eq!(close(&[on_time]), "");
        assert!(close(&[]).contains("1 never came"));
        assert!(close(&[on_time, on_time]).contains("1 came again"));
        assert!(close(&[(kept[2], 99)]).contains("1 came early"));
        assert!(close(&[on_time, (cancelled, 100)]).contains("1 more"));
        assert!(close(&[on_time, (kept[2] + 10, 100)]).contains("1 more"));
    }

    #[test]
    fn a_damaged_payload_is_no_delivery() {
        let plan = Plan::new(1, Timing::at(100), Naming::Unnamed, 200);
        let (mut ledger, mut payload) = (Ledger::new(&plan), Vec::new());
        plan.write_payload(plan.numbers.start, &mut payload);
        payload[199] ^= 1;
        ledger.note(&payload, 100_000);
        assert_eq!((ledger.missing, ledger.stray), (1, 1));
    }

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let plan = Plan::new(100, Timing::at(1000), Naming::Unnamed, 16);
        let mut ledger = Ledger::new(&plan);
        for (number, late) in plan.numbers.clone().rev().zip(1..) {
            deliver(&mut ledger, number, 1000 + late);
        }
        let lateness = ledger.close().unwrap().lateness(1000..1001).unwrap();
        assert_eq!([50.0, 99.0, 100.0].map(|it| lateness.millis_at(it)), [50.0, 99.0, 100.0]);
    }
}
