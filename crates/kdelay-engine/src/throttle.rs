//! Rate limits for targets, shared by all the engines of a process.
//!
//! A process may always use the share of a rate that it has of the partitions. It may also borrow
//! what the others leave, which it knows because each reports its deliveries on `T.ids`.
//!
//! Invariant: having borrowed, it borrows again only once it has read its own report back, and so
//! every earlier one. A process that cannot read `T.ids` therefore keeps to its share.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{IdsOffset, Usage};
use parking_lot::Mutex;

/// Unused permits are kept for this long, which bridges the time that a transaction takes.
const BURST_SECONDS: f64 = 0.1;
/// Reports that are read late cost no more than this many seconds of the rate, and permits.
const MOST_DEBT: (f64, f64) = (1.0, 32.0);
const FORGET_SECONDS: u64 = 3_600;

/// A rate limit in force.
#[derive(Clone, Copy)]
pub(crate) struct Limit<'a> {
    pub topic: &'a Arc<str>,
    pub per_second: f64,
    /// It was set for one intake while running. A configured one is shared by all.
    pub is_override: bool,
}

#[derive(Debug, Default)]
pub struct Throttle {
    instance: String,
    configured: BTreeMap<String, f64>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    intakes: BTreeMap<String, Intake>,
    /// By topic, and by intake unless it is for all.
    buckets: BTreeMap<Arc<str>, BTreeMap<Option<String>, Bucket>>,
    reports: u64,
}

#[derive(Debug, Default)]
struct Intake {
    here: usize,
    partitions: u32,
    /// Several workers hand over the same reports.
    heard_until: IdsOffset,
}

#[derive(Debug, Default)]
struct Bucket {
    /// Of this process's share; and of the whole rate, less what every process has used.
    own: Permits,
    common: Permits,
    counted_at: Option<UnixMillis>,
    /// The report that has to be read back before more is borrowed.
    awaits: Option<u64>,
}

#[derive(Debug, Default)]
struct Permits {
    per_second: f64,
    level: f64,
}

impl Permits {
    /// With room above one whole permit, or the fractions of a slow rate would be lost.
    fn refill(&mut self, seconds: f64) {
        let most = 1.0 + self.per_second * BURST_SECONDS;
        self.level = (self.level + self.per_second * seconds).min(most);
    }

    fn spend(&mut self, permits: f64) {
        self.level = (self.level - permits).max(-(self.per_second * MOST_DEBT.0 + MOST_DEBT.1));
    }
}

impl Bucket {
    fn refill(&mut self, now: UnixMillis) {
        // Workers read the clock at different moments, so a small step back is not a step.
        if self.counted_at.is_none_or(|then| then <= now || then.since(now).as_secs() > 0) {
            let seconds = now.since(self.counted_at.replace(now).unwrap_or(now)).as_secs_f64();
            [&mut self.own, &mut self.common].into_iter().for_each(|it| it.refill(seconds));
        }
    }
}

impl State {
    /// Of a rate: what this process may always use, and what it hears of.
    fn shares(&self, only: Option<&str>) -> (f64, f64) {
        let intakes = self.intakes.iter().filter(|it| only.is_none_or(|only| only == it.0));
        let (mut here, mut heard, mut all) = (0.0, 0.0, 0.0);
        for (_, intake) in intakes {
            let partitions = f64::from(intake.partitions);
            here += partitions.min(intake.here as f64);
            heard += if intake.here > 0 { partitions } else { 0.0 };
            all += partitions;
        }
        (here / f64::max(all, 1.0), heard / f64::max(all, 1.0))
    }

    fn bucket(&mut self, intake: &str, limit: Limit<'_>, now: UnixMillis) -> &mut Bucket {
        if !self.buckets.contains_key(limit.topic) {
            let is_used =
                |it: &Bucket| now.since(it.counted_at.unwrap_or(now)).as_secs() < FORGET_SECONDS;
            self.buckets.retain(|_, buckets| buckets.values().any(is_used));
        }
        let buckets = self.buckets.entry(Arc::clone(limit.topic)).or_default();
        buckets.entry(limit.is_override.then(|| intake.to_owned())).or_default()
    }
}

impl Throttle {
    /// `configured` gives messages a second for each target, over the whole cluster. No other
    /// process may call itself `instance`.
    pub fn new(instance: String, configured: BTreeMap<String, f64>) -> Self {
        Self { instance, configured, state: Mutex::default() }
    }

    /// `here` of the intake's `partitions` are served by this process.
    pub fn set_served(&self, intake: &str, here: usize, partitions: u32) {
        let mut state = self.state.lock();
        let intake = state.intakes.entry(intake.to_owned()).or_default();
        (intake.here, intake.partitions) = (here, partitions);
        // The topic may have been created again by the time that a partition comes back.
        if here == 0 {
            intake.heard_until = IdsOffset(0);
        }
    }

    pub(crate) fn configured(&self, target: &str) -> Option<f64> {
        self.configured.get(target).copied()
    }

    pub(crate) fn permits(&self, intake: &str, limit: Limit<'_>, now: UnixMillis) -> usize {
        let mut state = self.state.lock();
        let (own, heard) = state.shares(limit.is_override.then_some(intake));
        // The batch in hand has yet to be reported, so what it has borrowed does not stop it.
        let next_report = state.reports + 1;
        let bucket = state.bucket(intake, limit, now);
        (bucket.own.per_second, bucket.common.per_second) =
            (limit.per_second * own, limit.per_second * heard);
        bucket.refill(now);
        let may_borrow = own < heard && bucket.awaits.is_none_or(|it| it == next_report);
        bucket.own.level.max(if may_borrow { bucket.common.level } else { 0.0 }) as usize
    }

    pub(crate) fn spend(&self, intake: &str, limit: Limit<'_>, permits: usize, now: UnixMillis) {
        let mut state = self.state.lock();
        let next_report = state.reports + 1;
        let (bucket, permits) = (state.bucket(intake, limit, now), permits as f64);
        if permits > bucket.own.level {
            bucket.awaits = Some(next_report);
        }
        bucket.own.level = (bucket.own.level - permits).max(0.0);
        bucket.common.spend(permits);
    }

    /// The report of a batch's deliveries to limited targets, unless there is nobody to tell.
    pub(crate) fn report(&self, delivered: BTreeMap<Arc<str>, u64>) -> Option<Usage> {
        let mut state = (!delivered.is_empty()).then(|| self.state.lock())?;
        (state.shares(None).0 < 1.0).then(|| {
            state.reports += 1;
            let (instance, delivered) = (self.instance.clone(), delivered.into_iter().collect());
            Usage { instance, sequence: state.reports, delivered }
        })
    }

    /// Takes in the report at `offset` of the intake's ids topic.
    pub(crate) fn hear(&self, intake: &str, offset: IdsOffset, usage: &Usage, now: UnixMillis) {
        let State { intakes, buckets, .. } = &mut *self.state.lock();
        let Some(read) = intakes.get_mut(intake).filter(|it| offset >= it.heard_until) else {
            return;
        };
        read.heard_until = IdsOffset(offset.0 + 1);
        for (topic, count) in &usage.delivered {
            let all = buckets.get_mut(topic).into_iter().flatten();
            for (_, bucket) in all.filter(|it| it.0.as_ref().is_none_or(|only| only == intake)) {
                if usage.instance == self.instance {
                    bucket.awaits.take_if(|awaited| *awaited <= usage.sequence);
                } else {
                    bucket.refill(now);
                    bucket.common.spend(*count as f64);
                }
            }
        }
    }
}
