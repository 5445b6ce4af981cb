//! What is known of each target, and which ones are kept apart.
//!
//! One failed record dooms its whole transaction. So a target is described before it is used, and
//! one that may have spoilt a transaction is a *suspect*, which gets small transactions of its own.
//!
//! Invariant: an ordinary batch holds no record for a suspect.

mod wanted;

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use self::wanted::{Urgency, Wanted};
use crate::clock::{Now, Steady};
use crate::command::Command;

/// A target in use is described again this often.
const REFRESH_MS: u64 = 2_000;
/// A faulty one more often at first, and then less.
const FAULTY_REFRESH_MS: std::ops::RangeInclusive<u64> = 250..=5_000;
/// One whose messages are all far off.
const IDLE_REFRESH_MS: u64 = 60_000;
/// Older facts are not acted on.
const STALE_MS: u64 = 10_000;
const FORGET_MS: u64 = 300_000;
const MOST_PER_DESCRIBE: usize = 256;
/// Beyond this many, a target is first looked at when a message for it falls due.
const MOST_LOOKED_UP_EARLY: usize = 20_000;
const BACKOFF_MS: std::ops::RangeInclusive<u64> = 1_000..=30_000;
/// More that fail at once point to a broker rather than to them, so they are tried in groups.
const MOST_BLAMED_ALONE: usize = 4;
const FIRST_TRIAL_RECORDS: usize = 64;
/// A suspect that has carried this many records in one trial is cleared.
const CLEARING_RECORDS: usize = 1_024;

/// What the cluster says of a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicMetadata {
    Missing,
    Denied,
    Present {
        /// For each partition: it has a leader and enough replicas in sync.
        writable: Vec<bool>,
        /// The largest record batch that it takes, if that is known.
        max_bytes: Option<usize>,
        /// Whether a record's size on the wire can be told beforehand: not under compression.
        sizes_are_exact: bool,
        compacted: bool,
    },
}

/// Why a batch did not commit.
#[derive(Clone, Debug)]
pub enum Abort {
    /// No target is to blame: a rebalance, a fenced producer, an outage.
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

#[derive(Clone, Copy, Debug)]
struct Suspicion {
    /// Suspects of one group are tried together, and a group that fails is halved.
    group: u64,
    records: usize,
    not_before: Steady,
    strikes: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Target {
    facts: Option<TopicMetadata>,
    /// Rises whenever the facts change.
    pub revision: u64,
    /// When the facts last changed, and when the cluster last confirmed them.
    since: UnixMillis,
    confirmed: UnixMillis,
    /// When the latest attempt to describe it began. `None` calls for one before any delivery.
    looked_at: Option<Steady>,
    used_at: Steady,
    doubted_at: Steady,
    suspicion: Option<Suspicion>,
    /// It is left out of the next ordinary batch, and when it last had its turn in a full one.
    deferred: bool,
    admitted: u64,
}

impl Target {
    /// The facts, if they are fresh enough to act on.
    pub(crate) fn facts(&self, now: Now) -> Option<&TopicMetadata> {
        let fresh = self.looked_at.is_some_and(|at| now.steady.since(at) < STALE_MS);
        self.facts.as_ref().filter(|_| fresh)
    }

    /// Whether the present facts were seen to hold for `grace_ms` after `due`.
    pub(crate) fn outlasted(&self, due: UnixMillis, grace_ms: u64) -> bool {
        self.confirmed.0 >= due.max(self.since).0.saturating_add(grace_ms)
    }

    /// How many records it may have in an ordinary batch (`None`), or in this group's trial.
    pub(crate) fn quota(&self, trial: Option<u64>) -> usize {
        match (self.suspicion, trial) {
            (None, None) if !self.deferred => usize::MAX,
            (Some(suspicion), Some(group)) if suspicion.group == group => suspicion.records,
            _ => 0,
        }
    }

    pub(crate) fn fault(&self) -> Option<&'static str> {
        match self.facts.as_ref()? {
            TopicMetadata::Missing => Some("missing"),
            TopicMetadata::Denied => Some("denied"),
            TopicMetadata::Present { writable, .. } if writable.contains(&false) => {
                Some("unavailable")
            }
            TopicMetadata::Present { .. } => {
                self.suspicion.filter(|it| it.strikes > 0).map(|_| "failing")
            }
        }
    }

    fn is_old(&self, now: Now) -> bool {
        let (least, most) = FAULTY_REFRESH_MS.into_inner();
        let faulty_ms = |_| (now.past(self.since) / 10).clamp(least, most);
        let refresh_ms = self.fault().map_or(REFRESH_MS, faulty_ms);
        self.looked_at.is_none_or(|at| now.steady.since(at) >= refresh_ms)
    }
}

#[derive(Default)]
pub(crate) struct Targets {
    known: BTreeMap<Arc<str>, Target>,
    wanted: Wanted,
    revisions: u64,
    deferred: Vec<Arc<str>>,
    admissions: u64,
    describing: Option<(Now, Vec<Arc<str>>)>,
    describe_from: Steady,
    suspects: Vec<Arc<str>>,
    groups: u64,
    /// Failed trials leave at least as much time to ordinary batches as they took.
    trials_from: Steady,
    forget_at: Steady,
    recheck_at: Steady,
}

impl Targets {
    pub(crate) fn get(&self, name: &str) -> Option<&Target> {
        self.known.get(name)
    }

    /// Notes that messages for it are due or nearly so, and keeps its facts fresh.
    pub(crate) fn keep_fresh(&mut self, name: &Arc<str>, now: Now) -> &Target {
        let target = self.known.entry(Arc::clone(name)).or_default();
        target.used_at = now.steady;
        if target.is_old(now) {
            self.wanted
                .add(name, target.facts(now).map_or(Urgency::Blocking, |_| Urgency::Refresh));
        }
        target
    }

    /// Notes that it has pending messages, so that a fault shows long before they are due.
    pub(crate) fn introduce(&mut self, name: &Arc<str>, now: Now) {
        if self.known.len() < MOST_LOOKED_UP_EARLY || self.known.contains_key(name) {
            let target = self.known.entry(Arc::clone(name)).or_default();
            target.used_at = now.steady;
            if target.looked_at.is_none_or(|at| now.steady.since(at) >= IDLE_REFRESH_MS) {
                self.wanted.add(name, Urgency::Idle);
            }
        }
    }

    pub(crate) fn step(&mut self, now: Now, commands: &mut Vec<Command>) {
        if now.steady >= self.forget_at {
            self.forget_at = now.steady + FORGET_MS / 10;
            self.known.retain(|_, target| now.steady.since(target.used_at) < FORGET_MS);
        }
        // A fault must clear once it is mended, even if no message for that target is due yet.
        if now.steady >= self.recheck_at {
            self.recheck_at = now.steady + REFRESH_MS;
            let faulty = self.known.iter().filter(|(_, it)| it.fault().is_some() && it.is_old(now));
            faulty.for_each(|(name, _)| self.wanted.add(name, Urgency::Idle));
        }
        if self.poll_timeout() <= now.steady {
            let names = self.wanted.next(MOST_PER_DESCRIBE);
            commands.push(Command::DescribeTargets(names.clone()));
            self.describing = Some((now, names));
        }
    }

    pub(crate) fn poll_timeout(&self) -> Steady {
        let idle = self.describing.is_some() || self.wanted.is_empty();
        if idle { Steady::NEVER } else { self.describe_from }
    }

    /// `answers` follows the order of the command; `None` where the cluster gave no answer.
    pub(crate) fn targets_described(
        &mut self,
        answers: Vec<Option<TopicMetadata>>,
        now: Now,
    ) -> Option<String> {
        let (asked, names) = self.describing.take()?;
        let mut newly_faulty = Vec::new();
        let mut answers = answers.into_iter();
        for name in names {
            self.wanted.remove(&name);
            let answer = answers.next().flatten();
            let Some(target) = self.known.get_mut(&name) else { continue };
            // An answer from before the failure says nothing about it.
            if asked.steady < target.doubted_at {
                continue;
            }
            let Some(facts) = answer else {
                // The old facts will have to do, and deliveries go on; without any, ask again soon.
                target.looked_at = target.facts.is_some().then_some(now.steady);
                self.describe_from = now.steady + *FAULTY_REFRESH_MS.start();
                continue;
            };
            (target.looked_at, target.confirmed) = (Some(now.steady), asked.wall);
            target.since = target.since.min(asked.wall);
            if target.facts.as_ref() == Some(&facts) {
                continue;
            }
            let present = matches!(facts, TopicMetadata::Present { .. });
            let suspicion = target.suspicion.filter(|_| present);
            target.suspicion = suspicion.map(|it| Suspicion { not_before: now.steady, ..it });
            (target.facts, target.since) = (Some(facts), asked.wall);
            self.revisions += 1;
            target.revision = self.revisions;
            if let Some(fault) = target.fault() {
                newly_faulty.push(format!("{name} is {fault}"));
            }
        }
        let count = newly_faulty.len();
        newly_faulty.truncate(5);
        let more = if count > 5 { format!(", and {} more", count - 5) } else { String::new() };
        (count > 0).then(|| {
            format!(
                "target {}{more}; its messages will wait once due. Create a missing topic, allow \
                 Write on a denied one, or restore the replicas of an unavailable one",
                newly_faulty.join(", ")
            )
        })
    }

    /// Lets `most` of the targets with due messages into the next ordinary batch. Half are those
    /// that are least late, so that a backlog delays no punctual target, and half take turns.
    pub(crate) fn admit<'a>(
        &mut self,
        due: impl Iterator<Item = (&'a Arc<str>, UnixMillis)>,
        most: usize,
    ) {
        for name in self.deferred.drain(..) {
            self.known.entry(name).and_modify(|target| target.deferred = false);
        }
        let mut latest = BTreeMap::new();
        for (name, due) in due {
            latest.entry(name).and_modify(|it| *it = due.max(*it)).or_insert(due);
        }
        let candidates = latest.into_iter().filter_map(|(name, due)| {
            let target = self.known.get(name).filter(|target| target.suspicion.is_none())?;
            Some((due, target.admitted, name))
        });
        let mut candidates: Vec<_> = candidates.collect();
        if candidates.len() <= most {
            return;
        }
        candidates.sort_unstable_by_key(|&(due, _, name)| (std::cmp::Reverse(due), name));
        candidates[most / 2..].sort_by_key(|&(due, admitted, _)| (admitted, due));
        self.admissions += 1;
        for (nth, (_, _, name)) in candidates.into_iter().enumerate() {
            let target = self.known.get_mut(name).expect("it was just looked up");
            if nth < most {
                target.admitted = self.admissions;
            } else {
                target.deferred = true;
                self.deferred.push(Arc::clone(name));
            }
        }
    }

    /// The groups that may have a trial now, longest waiting first.
    pub(crate) fn trials(&mut self, now: Now) -> Vec<u64> {
        let known = &self.known;
        self.suspects.retain(|name| known.get(name).is_some_and(|it| it.suspicion.is_some()));
        let suspicions = self.suspects.iter().filter_map(|name| known[name].suspicion);
        let ready = suspicions.filter(|it| it.not_before.max(self.trials_from) <= now.steady);
        let mut groups: Vec<_> = ready.map(|it| (it.not_before, it.group)).collect();
        groups.sort_unstable();
        groups.dedup_by_key(|(_, group)| *group);
        groups.into_iter().map(|(_, group)| group).collect()
    }

    /// `sent` is how many records each target had in a trial that committed.
    pub(crate) fn passed(&mut self, sent: &[(Arc<str>, usize)], now: Now) {
        for (name, records) in sent {
            let Some(target) = self.known.get_mut(name) else { continue };
            let in_doubt = |it: &Suspicion| (it.records..CLEARING_RECORDS).contains(records);
            target.suspicion = target.suspicion.filter(in_doubt).map(|it| Suspicion {
                records: it.records * 2,
                not_before: now.steady,
                strikes: 0,
                ..it
            });
        }
    }

    /// `sent` is how many records each target had in the batch, which was sealed at `sealed_at`.
    pub(crate) fn failed(
        &mut self,
        sent: &[(Arc<str>, usize)],
        abort: &Abort,
        sealed_at: Steady,
        now: Now,
    ) {
        match (abort, sent) {
            (Abort::Unattributed, _) => return,
            (Abort::SomeTarget, [(only, _)]) => self.strike(only, now),
            (Abort::SomeTarget, _) => self.suspect_in_halves(sent, now),
            (Abort::Targets(blamed), _) if blamed.len() > MOST_BLAMED_ALONE => {
                self.suspect_in_halves(blamed, now);
            }
            (Abort::Targets(blamed), _) => {
                for (name, blame) in blamed {
                    let Blame::Rejected(_) = blame else {
                        self.strike(name, now);
                        continue;
                    };
                    let records = sent.iter().find(|it| it.0 == *name).map_or(1, |it| it.1);
                    self.groups += 1;
                    self.suspect(name, now).records = records.div_ceil(2).min(CLEARING_RECORDS);
                }
            }
        }
        self.trials_from = now.steady + now.steady.since(sealed_at).min(*BACKOFF_MS.start());
    }

    fn suspect_in_halves<T>(&mut self, targets: &[(Arc<str>, T)], now: Now) {
        for half in targets.chunks(targets.len().div_ceil(2).max(1)) {
            self.groups += 1;
            half.iter().for_each(|(name, _)| _ = self.suspect(name, now));
        }
    }

    fn strike(&mut self, name: &Arc<str>, now: Now) {
        self.groups += 1;
        let suspicion = self.suspect(name, now);
        let (least, most) = BACKOFF_MS.into_inner();
        suspicion.not_before = now.steady + (least << suspicion.strikes.min(16)).min(most);
        suspicion.strikes += 1;
    }

    /// Puts it in the newest group, to be described afresh before it is tried.
    fn suspect(&mut self, name: &Arc<str>, now: Now) -> &mut Suspicion {
        let target = self.known.entry(Arc::clone(name)).or_default();
        (target.looked_at, target.doubted_at, target.used_at) = (None, now.steady, now.steady);
        if target.suspicion.is_none() {
            self.suspects.push(Arc::clone(name));
        }
        let (records, strikes) =
            target.suspicion.map_or((FIRST_TRIAL_RECORDS, 0), |it| (it.records, it.strikes));
        let not_before = now.steady;
        target.suspicion.insert(Suspicion { group: self.groups, records, not_before, strikes })
    }
}
