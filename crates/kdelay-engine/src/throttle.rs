//! Rate limits for targets, shared by all the engines of a process.
//!
//! Invariant: each process takes the share of a rate that it has of the partitions, so the
//! cluster stays within the whole without any process asking another.

use std::collections::BTreeMap;

use kdelay_protocol::UnixMillis;
use parking_lot::Mutex;

/// Unused permits are kept for this long, which bridges the time that a transaction takes.
const BURST_SECONDS: f64 = 0.1;

#[derive(Debug, Default)]
pub struct Throttle {
    buckets: BTreeMap<String, Bucket>,
    /// For each intake: how many of its partitions are served here, and how many it has.
    served: Mutex<BTreeMap<String, (usize, u32)>>,
}

#[derive(Debug)]
struct Bucket {
    per_second: f64,
    /// Permits, and when they were last counted.
    level: Mutex<(f64, Option<UnixMillis>)>,
}

impl Throttle {
    /// Messages a second for each target, over the whole cluster.
    pub fn new(rates: &BTreeMap<String, f64>) -> Self {
        let bucket = |per_second| Bucket { per_second, level: Mutex::new((0.0, None)) };
        let buckets = rates.iter().map(|(target, &rate)| (target.clone(), bucket(rate))).collect();
        Self { buckets, served: Mutex::default() }
    }

    pub fn set_served(&self, intake: &str, here: usize, partitions: u32) {
        self.served.lock().insert(intake.to_owned(), (here, partitions));
    }

    fn share(&self) -> f64 {
        let served = self.served.lock();
        let (here, all) = served.values().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        (here as f64 / f64::from(all.max(1))).min(1.0)
    }

    pub(crate) fn limit(&self, target: &str) -> Option<f64> {
        self.buckets.get(target).map(|bucket| bucket.per_second)
    }

    pub(crate) fn permits(&self, target: &str, now: UnixMillis) -> usize {
        let Some(bucket) = self.buckets.get(target) else { return usize::MAX };
        let rate = bucket.per_second * self.share();
        let (permits, counted) = &mut *bucket.level.lock();
        // Workers read the clock at different moments, so a small step back is not a step.
        let elapsed = match *counted {
            Some(then) if then > now && then.since(now).as_secs() == 0 => return *permits as usize,
            Some(then) => now.since(then).as_secs_f64(),
            None => 0.0,
        };
        // Room above one whole permit, or the fractions of a slow rate would be lost.
        *permits = (*permits + rate * elapsed).min(1.0 + rate * BURST_SECONDS);
        *counted = Some(now);
        *permits as usize
    }

    pub(crate) fn spend(&self, target: &str, permits: usize) {
        if let Some(bucket) = self.buckets.get(target) {
            bucket.level.lock().0 -= permits as f64;
        }
    }
}
