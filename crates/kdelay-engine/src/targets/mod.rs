//! The health of every target: its metadata, kept fresh, and whether a batch may write to it.
//!
//! Invariant: a target is described before it is used, since one failed record aborts its whole
//! transaction.

mod quarantine;
mod target;
mod wanted;

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use self::quarantine::Quarantine;
pub use self::quarantine::{Abort, Blame};
pub(crate) use self::target::Target;
pub use self::target::TopicMetadata;
use self::target::{FAULTY_REFRESH_MS, REFRESH_MS};
use self::wanted::{Urgency, Wanted};
use crate::clock::{Now, Steady};
use crate::command::Command;

/// How often a target is described whose messages are all far off.
const IDLE_REFRESH_MS: u64 = 60_000;
const FORGET_MS: u64 = 300_000;
const MOST_PER_DESCRIBE: usize = 256;
/// Beyond this many, a target is first looked at when a message for it falls due.
const MOST_LOOKED_UP_EARLY: usize = 20_000;

#[derive(Default)]
pub(crate) struct Targets {
    pub quarantine: Quarantine,
    known: BTreeMap<Arc<str>, Target>,
    wanted: Wanted,
    revisions: u64,
    deferred: Vec<Arc<str>>,
    admissions: u64,
    describing: Option<(Now, Vec<Arc<str>>)>,
    describe_from: Steady,
    forget_at: Steady,
    recheck_at: Steady,
}

impl Targets {
    pub(crate) fn fault(&self, name: &str) -> Option<&'static str> {
        self.known.get(name)?.fault(self.quarantine.is_failing(name))
    }

    /// A target, and how many records it may have in an ordinary batch (`None`) or in this probe.
    pub(crate) fn quota(&self, name: &str, probe: Option<u64>) -> Option<(&Target, usize)> {
        let target = self.known.get(name)?;
        let sits_out = target.deferred && probe.is_none();
        Some((target, if sits_out { 0 } else { self.quarantine.quota(name, probe) }))
    }

    /// Notes that messages for it are due or nearly so. Also returns whether it is faulty.
    pub(crate) fn keep_fresh(&mut self, name: &Arc<str>, now: Now) -> (&Target, bool) {
        let target = self.known.entry(Arc::clone(name)).or_default();
        target.used_at = now.steady;
        let is_faulty = target.fault(self.quarantine.is_failing(name)).is_some();
        if target.needs_refresh(is_faulty, now) {
            let urgency = target.metadata(now).map_or(Urgency::Blocking, |_| Urgency::Refresh);
            self.wanted.add(name, urgency);
        }
        (target, is_faulty)
    }

    /// Notes that it has pending messages, so that a fault shows long before they are due.
    pub(crate) fn note_pending(&mut self, name: &Arc<str>, now: Now) {
        if self.known.len() < MOST_LOOKED_UP_EARLY || self.known.contains_key(name) {
            let target = self.known.entry(Arc::clone(name)).or_default();
            target.used_at = now.steady;
            if target.is_older_than(IDLE_REFRESH_MS, now) {
                self.wanted.add(name, Urgency::Idle);
            }
        }
    }

    pub(crate) fn step(&mut self, now: Now, commands: &mut Vec<Command>) {
        if now.steady >= self.forget_at {
            self.forget_at = now.steady + FORGET_MS / 10;
            let unused =
                self.known.extract_if(.., |_, it| now.steady.since(it.used_at) >= FORGET_MS);
            unused.for_each(|(name, _)| self.quarantine.release(&name));
        }
        // A fault must clear once it is fixed, even if no message for that target is due yet.
        if now.steady >= self.recheck_at {
            self.recheck_at = now.steady + REFRESH_MS;
            let faulty = self.known.iter().filter(|(name, it)| {
                it.fault(self.quarantine.is_failing(name)).is_some() && it.needs_refresh(true, now)
            });
            faulty.for_each(|(name, _)| self.wanted.add(name, Urgency::Idle));
        }
        if self.poll_timeout() <= now.steady {
            let names = self.wanted.next(MOST_PER_DESCRIBE);
            commands.push(Command::DescribeTargets(names.clone()));
            self.describing = Some((now, names));
        }
    }

    pub(crate) fn poll_timeout(&self) -> Steady {
        self.describe_from.only_if(self.describing.is_none() && !self.wanted.is_empty())
    }

    /// `answers` follows the order of the command; `None` where the cluster gave no answer.
    /// Returns a warning about those that have become faulty.
    pub(crate) fn described(
        &mut self,
        answers: Vec<Option<TopicMetadata>>,
        now: Now,
    ) -> Option<String> {
        let (requested, names) = self.describing.take()?;
        let mut newly_faulty = Vec::new();
        let mut answers = answers.into_iter();
        for name in names {
            self.wanted.remove(&name);
            let answer = answers.next().flatten();
            let target = self.known.get_mut(&name).filter(|it| !it.is_invalidated_since(requested));
            let Some(target) = target else { continue };
            let Some(metadata) = answer else {
                target.describe_failed(now);
                self.describe_from = now.steady + *FAULTY_REFRESH_MS.start();
                continue;
            };
            let present = matches!(metadata, TopicMetadata::Present { .. });
            if !target.update(metadata, self.revisions + 1, requested, now) {
                continue;
            }
            self.revisions += 1;
            if present {
                self.quarantine.end_backoff(&name, now);
            } else {
                self.quarantine.found_unusable(&name);
            }
            if let Some(fault) = self.fault(&name) {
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
            let target = self.known.get(name).filter(|_| self.quarantine.quota(name, None) > 0)?;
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

    /// `sent` is how many records each target had in it.
    pub(crate) fn batch_aborted(
        &mut self,
        sent: &[(Arc<str>, usize)],
        abort: &Abort,
        sealed_at: Steady,
        now: Now,
    ) {
        for name in self.quarantine.failed(sent, abort, sealed_at, now) {
            self.known.entry(Arc::clone(name)).or_default().invalidate(now);
        }
    }
}
