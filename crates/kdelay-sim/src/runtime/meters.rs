//! Sums the counters of messages that the nodes report as metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

const COUNTERS: [&str; 6] = [
    "kdelay_scheduled_total",
    "kdelay_cancelled_total",
    "kdelay_replaced_total",
    "kdelay_rescheduled_total",
    "kdelay_delivered_total",
    "kdelay_dead_letters_total",
];

/// Over all nodes and labels, in the order of `COUNTERS`.
#[derive(Default)]
pub(crate) struct Meters([Arc<AtomicU64>; COUNTERS.len()]);

impl Meters {
    pub(crate) fn totals(&self) -> [u64; COUNTERS.len()] {
        self.0.each_ref().map(|counter| counter.load(Relaxed))
    }
}

impl Recorder for Meters {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let nth = COUNTERS.iter().position(|&name| name == key.name());
        nth.map_or_else(Counter::noop, |nth| Counter::from_arc(self.0[nth].clone()))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
