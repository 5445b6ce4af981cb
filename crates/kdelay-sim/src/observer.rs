//! Shows the model what the cluster has committed, and judges what the nodes say of themselves.

use crate::commit::{Commit, Unfenced};
use crate::coverage::Seen;
use crate::kafka::coordinator::Transaction;
use crate::kafka::produce::Appended;
use crate::runtime::clock::unix_ms;
use crate::sim::Sim;

/// How long a paused intake takes to resume, and to read its backlog again.
const RESUME_MS: u64 = 1_000;
const HALTED: &str = "the partition is halted: ";

/// What a node may warn of although nobody has tampered with its topics.
const EXPECTED_WARNINGS: [(&str, Option<Seen>); 16] = [
    ("no standby copy is kept", Some(Seen::StandbyDropped)),
    ("its messages will wait", None),
    ("so the transaction was aborted", None),
    ("and it will be tried again", None),
    ("cannot write", Some(Seen::FailedWrite)),
    ("rebuilding the cache from Kafka", Some(Seen::UnusableCache)),
    ("so it was set aside", None),
    ("cannot trim", None),
    ("cannot check", None),
    ("cannot restore the partition yet", None),
    ("restoring the partition again", None),
    ("replacing the readers", Some(Seen::ReadersReplaced)),
    ("Kafka ", None),
    ("throttled by", None),
    ("intake is paused", Some(Seen::IntakePaused)),
    ("this machine's clock", Some(Seen::ClockDistrusted)),
];

impl Sim {
    /// Extends the excuses for as long as a fault with no fixed end lasts.
    pub(crate) fn excuse_present_faults(&mut self) {
        let cluster = &mut *self.cluster.lock();
        let partitions = cluster.topics.intake.len();
        let is_owned = (0..partitions as i32).all(|it| cluster.group.owner(it).is_some());
        let is_unwell = self.machines.iter().any(|machine| {
            let drive = machine.data_dir.drive.lock();
            drive.full || drive.low || machine.is_stopping || machine.skew_ms() != 0
        });
        let is_held = self.producing.is_some() || !self.last_copies.is_empty();
        if is_unwell || is_held || !is_owned || !cluster.group.is_stable(cluster.now()) {
            cluster.disturb(0);
        }
        if cluster.fetchers.values().any(|fetcher| fetcher.stuck && !fetcher.cursors.is_empty()) {
            cluster.delay_notices(0);
        }
        let is_near_cap =
            self.model.as_ref().is_some_and(|it| it.is_exact && it.is_near_cap(partitions));
        if is_near_cap
            || self
                .model
                .as_ref()
                .is_some_and(|it| it.is_exact && it.is_full_of_cancels(partitions))
        {
            cluster.disturb(RESUME_MS);
        }
        let lacks_room = self.machines.iter().any(|machine| {
            let drive = machine.data_dir.drive.lock();
            drive.full || drive.low
        });
        self.model.iter_mut().for_each(|model| model.has_peeked |= is_near_cap || lacks_room);
    }

    pub(crate) fn observe_clocks(&mut self) {
        let ahead_ms = self.machines.iter().map(|it| it.believed_ms.end().unsigned_abs()).max();
        let latest = self.now() + ahead_ms.unwrap_or(0);
        self.model.iter_mut().for_each(|model| model.latest_clock = latest);
    }

    pub(crate) fn observe_commit(&mut self, transaction: Transaction) {
        self.excuse_present_faults();
        self.observe_clocks();
        let skew_ms = self.machines[transaction.ticket.machine].believed_ms.clone();
        let (now, history, cluster) = (self.now(), &mut self.history, self.cluster.lock());
        let (ids_end, excuses) = (cluster.topics.ids.end(), cluster.excuses);
        drop(cluster);
        let commit = Commit::read(transaction, skew_ms, &mut history.coverage);
        let commit = Commit { now, ids_end, excuses, ..commit };
        if let Some(model) = &mut self.model {
            model.check_commit(&commit, &mut history.coverage);
        }
        history.coverage.note(Seen::Commit);
        history.outputs.extend(commit.outputs);
        history.events.extend(commit.events);
        commit.frames.iter().for_each(|(partition, frame)| self.observe_frame(*partition, frame));
    }

    pub(crate) fn observe_unfenced(&mut self, appended: Appended) {
        self.excuse_present_faults();
        self.observe_clocks();
        let Appended { ticket, written, sent_at } = appended;
        let unfenced = Unfenced {
            outputs: written.into_iter().map(|it| it.into_output(unix_ms(sent_at))).collect(),
            producer: ticket.nth,
            ahead_ms: self.machines[ticket.machine].believed_ms.end().unsigned_abs(),
            excuses: self.cluster.lock().excuses,
        };
        if let Some(model) = &mut self.model {
            model.check_unfenced(&unfenced, &mut self.history.coverage);
        }
        self.history.outputs.extend(unfenced.outputs);
    }

    pub(crate) fn observe_warning(&mut self, machine: usize, warning: String) {
        let mut cluster = self.cluster.lock();
        let was_tampered_with = self.model.as_ref().is_none_or(|model| model.ledger.torn)
            || self.history.coverage.count(Seen::LogEmptied) > 0;
        // A member that was evicted takes its successor's work for tampering, and is fenced.
        let was_tampered_with = was_tampered_with || cluster.group.has_stale_member(machine);
        if let Some(cause) = warning.strip_prefix(HALTED) {
            check!("halt", was_tampered_with, "{cause}");
            cluster.trouble(Seen::Halt, 31_000);
            self.history.halts.push(cause.to_owned());
        } else if let Some((_, seen)) = EXPECTED_WARNINGS.iter().find(|it| warning.contains(it.0)) {
            seen.iter().for_each(|&seen| cluster.coverage.note(seen));
        } else {
            check!("warning", was_tampered_with, "{warning}");
        }
        if warning.starts_with("rebuilding the cache from Kafka: ") {
            let is_damaged = self.machines[machine].data_dir.drive.lock().damaged;
            check!("cache", is_damaged, "a sound disk failed a read: {warning}");
            cluster.disturb(500);
        }
        self.history.warnings.push(warning);
    }

    /// Gathers what was covered, and looks at what cannot be seen as it happens.
    pub(crate) fn review(&mut self) {
        self.history.coverage.merge(&std::mem::take(&mut self.cluster.lock().coverage));
        for machine in &self.machines {
            self.history
                .coverage
                .merge(&std::mem::take(&mut machine.data_dir.drive.lock().coverage));
            let failure = machine.node.as_ref().and_then(|node| node.failure());
            check!("failure", failure.is_none(), "a node gave up: {failure:?}");
        }
        self.check_last_copies();
    }
}
