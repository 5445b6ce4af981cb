//! Keeps apart the targets that may have made a transaction fail.
//!
//! They are tried in *probes*: small transactions of their own, for one group of targets at a time.
//! A group that fails is halved, until one target or one record is left.
//!
//! Invariant: an ordinary batch holds no record for a quarantined target.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::clock::{Now, Steady};

const BACKOFF_MS: RangeInclusive<u64> = 1_000..=30_000;
/// More that fail at once point to a broker rather than to them, so they are tried in groups.
const MOST_BLAMED_ALONE: usize = 4;
const FIRST_PROBE_RECORDS: usize = 64;
/// A target that has taken this many records in one probe is released.
const RELEASE_RECORDS: usize = 1_024;

/// Why a batch did not commit.
#[derive(Clone, Debug)]
pub enum Abort {
    /// The group has moved on, which says nothing against Kafka or the producer.
    Rebalanced,
    /// No target is to blame: a fenced producer, an outage.
    Unattributed,
    /// One of the batch's targets is, but the broker did not say which.
    SomeTarget,
    Targets(Vec<(Arc<str>, Blame)>),
}

#[derive(Clone, Debug)]
pub enum Blame {
    /// Its records failed or timed out for a reason that may heal.
    Unavailable,
    /// The broker refused one of its records for what it is, and said this.
    Rejected(String),
}

struct Quarantined {
    group: u64,
    /// The most that its next probe gives it.
    records: usize,
    not_before: Steady,
    failures: u32,
}

#[derive(Default)]
pub(crate) struct Quarantine {
    targets: BTreeMap<Arc<str>, Quarantined>,
    groups: u64,
    /// Failed probes leave at least as much time to ordinary batches as they took.
    probes_from: Steady,
}

impl Quarantine {
    /// How many records a target may have in an ordinary batch (`None`), or in this group's probe.
    pub(super) fn quota(&self, name: &str, probe: Option<u64>) -> usize {
        match (self.targets.get(name), probe) {
            (None, None) => usize::MAX,
            (Some(target), Some(group)) if target.group == group => target.records,
            _ => 0,
        }
    }

    pub(super) fn is_failing(&self, name: &str) -> bool {
        self.targets.get(name).is_some_and(|target| target.failures > 0)
    }

    pub(super) fn release(&mut self, name: &str) {
        self.targets.remove(name);
    }

    /// It is missing or denied. That explains the failure, so the other suspects need not wait.
    pub(super) fn found_unusable(&mut self, name: &str) {
        if self.targets.remove(name).is_some() {
            self.probes_from = Steady::AT_ONCE;
        }
    }

    pub(super) fn end_backoff(&mut self, name: &str, now: Now) {
        if let Some(target) = self.targets.get_mut(name) {
            target.not_before = now.steady;
        }
    }

    /// The groups that may have a probe now, longest waiting first.
    pub(crate) fn probes(&self, now: Now) -> Vec<u64> {
        let ready =
            self.targets.values().filter(|it| it.not_before.max(self.probes_from) <= now.steady);
        let mut groups: Vec<_> = ready.map(|it| (it.not_before, it.group)).collect();
        groups.sort_unstable();
        groups.dedup_by_key(|(_, group)| *group);
        groups.into_iter().map(|(_, group)| group).collect()
    }

    /// A target took `records` in a probe. It is released if it had no more, or they were many.
    pub(crate) fn passed(&mut self, name: &str, records: usize, now: Now) {
        match self.targets.get_mut(name) {
            Some(it) if (it.records..RELEASE_RECORDS).contains(&records) => {
                (it.records, it.not_before, it.failures) = (it.records * 2, now.steady, 0);
            }
            _ => self.release(name),
        }
    }

    /// `sent` is how many records each target had in the batch. Returns those that it quarantines.
    pub(super) fn failed<'a>(
        &mut self,
        sent: &'a [(Arc<str>, usize)],
        abort: &'a Abort,
        sealed_at: Steady,
        now: Now,
    ) -> Vec<&'a Arc<str>> {
        let blamed: Vec<_> = match abort {
            Abort::Rebalanced | Abort::Unattributed => return Vec::new(),
            Abort::SomeTarget => sent.iter().map(|it| (&it.0, &Blame::Unavailable)).collect(),
            Abort::Targets(blamed) => blamed.iter().map(|(name, blame)| (name, blame)).collect(),
        };
        let most_alone = if let Abort::SomeTarget = abort { 1 } else { MOST_BLAMED_ALONE };
        let (alone, (least, most)) = (blamed.len() <= most_alone, BACKOFF_MS.into_inner());
        for members in blamed.chunks(if alone { 1 } else { blamed.len().div_ceil(2) }) {
            self.groups += 1;
            for &(name, blame) in members {
                let (group, records, not_before) = (self.groups, FIRST_PROBE_RECORDS, now.steady);
                let first = Quarantined { group, records, not_before, failures: 0 };
                let target = self.targets.entry(Arc::clone(name)).or_insert(first);
                (target.group, target.not_before) = (group, not_before);
                match blame {
                    _ if !alone => {}
                    Blame::Unavailable => {
                        target.not_before =
                            now.steady + (least << target.failures.min(16)).min(most);
                        target.failures += 1;
                    }
                    Blame::Rejected(_) => {
                        let records = sent.iter().find(|it| it.0 == *name).map_or(1, |it| it.1);
                        target.records = records.div_ceil(2).min(RELEASE_RECORDS);
                    }
                }
            }
        }
        self.probes_from = now.steady + now.steady.since(sealed_at).min(least);
        blamed.into_iter().map(|(name, _)| name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::at;

    fn fail(quarantine: &mut Quarantine, names: &str, abort: &Abort, ms: u64) {
        let sent: Vec<_> = names.chars().map(|name| (name.to_string().into(), 10)).collect();
        quarantine.failed(&sent, abort, at(ms).steady, at(ms));
    }

    #[test]
    fn many_targets_that_fail_together_are_probed_at_once_in_two_halves() {
        let mut quarantine = Quarantine::default();
        let blamed = ["a", "b", "c", "d", "e", "f"].map(|name| (name.into(), Blame::Unavailable));
        fail(&mut quarantine, "abcdef", &Abort::Targets(blamed.into()), 0);
        assert_eq!(quarantine.probes(at(0)), [1, 2]);
        let quotas = |name| [None, Some(1), Some(2)].map(|probe| quarantine.quota(name, probe));
        assert_eq!(["c", "d", "z"].map(quotas), [[0, 64, 0], [0, 0, 64], [usize::MAX, 0, 0]]);
    }

    #[test]
    fn a_target_that_fails_alone_waits_twice_as_long_each_time() {
        let mut quarantine = Quarantine::default();
        for (ms, next) in [(0, 1_000), (1_000, 3_000), (3_000, 7_000)] {
            fail(&mut quarantine, "a", &Abort::SomeTarget, ms);
            assert_eq!([next - 1, next].map(|ms| quarantine.probes(at(ms)).len()), [0, 1]);
        }
    }

    #[test]
    fn the_other_suspects_are_probed_at_once_when_one_turns_out_to_be_missing() {
        let mut quarantine = Quarantine::default();
        let sent = ["deleted", "healthy"].map(|name| (name.into(), 1));
        quarantine.failed(&sent, &Abort::SomeTarget, at(0).steady, at(1_000));
        assert_eq!(quarantine.probes(at(1_020)), [0; 0]);
        quarantine.found_unusable("deleted");
        assert_eq!(quarantine.probes(at(1_020)), [2]);
    }

    #[test]
    fn a_rejection_halves_the_probe_and_a_target_is_released_once_it_has_caught_up() {
        let mut quarantine = Quarantine::default();
        fail(
            &mut quarantine,
            "a",
            &Abort::Targets(vec![("a".into(), Blame::Rejected("no".into()))]),
            0,
        );
        assert_eq!(quarantine.quota("a", Some(1)), 5);
        quarantine.passed("a", 5, at(0));
        assert_eq!(quarantine.quota("a", Some(1)), 10);
        quarantine.passed("a", 9, at(0));
        assert_eq!(quarantine.quota("a", None), usize::MAX);
    }
}
