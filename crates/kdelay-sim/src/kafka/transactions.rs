//! What the transaction coordinator does: beginning and ending, fencing, time-outs and expiry.
//!
//! Invariant: as before KIP-890, an epoch lasts for many transactions, so an EndTxn that comes late
//! ends whichever of them is open.

use std::sync::Arc;

use kdelay_node::{Committed, ErrorKind, KafkaError, Result};

use super::Cluster;
use super::coordinator::{Identity, Ticket, Transaction};
use super::group::Generation;
use super::topics::Own;
use crate::coverage::Seen;
use crate::targets::Health;

impl Cluster {
    /// Returns the new epoch, or `None` while the id's last transaction cannot be finished.
    pub(crate) fn init_producer(&mut self, id: &Arc<str>, timeout: u64) -> Option<u64> {
        if self.finish(id, false) {
            self.note(Seen::FencedTransaction);
        }
        let is_leaderless = matches!(self.topics.flaky, Health::Leaderless(_));
        let wedged =
            is_leaderless && self.coordinator.identities.get(id).is_some_and(|it| it.wedged);
        self.coverage.add(Seen::WedgedId, wedged.into());
        let (epoch, used_at, stale_partitions) = (self.new_number(), self.now(), Vec::new());
        let (open, committed_last) = (None, None);
        let identity =
            Identity { epoch, timeout, used_at, open, committed_last, wedged, stale_partitions };
        self.coordinator.identities.insert(Arc::clone(id), identity);
        (!wedged).then_some(epoch)
    }

    pub(super) fn check_ticket(&mut self, ticket: &Ticket) -> Result<()> {
        let (now, expiry) = (self.now(), self.coordinator.id_expiry);
        let identity = self.coordinator.identities.get_mut(&ticket.id);
        let Some(identity) = identity.filter(|it| it.open.is_some() || now < it.used_at + expiry)
        else {
            self.trouble(Seen::ExpiredId, 100);
            return Err(KafkaError::new(ErrorKind::ProducerState, "invalid producer id mapping"));
        };
        if identity.epoch != ticket.epoch {
            return Err(KafkaError::new(ErrorKind::Fenced, "the producer is fenced"));
        }
        identity.used_at = now;
        Ok(())
    }

    /// The open transaction of a ticket that was checked. Any request may begin one.
    pub(super) fn transaction(&mut self, ticket: &Ticket) -> &mut Transaction {
        let (number, began) = (self.new_number(), self.now());
        let identity = self.coordinator.identity(&ticket.id);
        if identity.open.is_none() {
            identity.open = Some(Transaction {
                number,
                ticket: ticket.clone(),
                began,
                proof: None,
                offsets: Vec::new(),
                written: Vec::new(),
                written_at: None,
                wedged: false,
                torn: false,
            });
            let (id, timeout) = (Arc::clone(&ticket.id), identity.timeout);
            self.at(began + timeout, move |cluster| cluster.time_out(&id, began));
        }
        self.coordinator.identity(&ticket.id).open.as_mut().expect("it was just opened")
    }

    fn time_out(&mut self, id: &str, began: u64) {
        let identity = self.coordinator.identity(id);
        if identity.open.as_ref().is_some_and(|open| open.began == began) {
            identity.epoch = 0;
            self.finish(id, false);
            self.note(Seen::TimedOutTransaction);
        }
    }

    pub(crate) fn add_offsets(
        &mut self,
        ticket: &Ticket,
        offsets: Vec<(i32, Committed)>,
        proof: Generation,
    ) -> Result<()> {
        self.check_ticket(ticket).inspect_err(|_| self.disturb(100))?;
        let identity = self.coordinator.identity(&ticket.id);
        identity.stale_partitions.clear();
        let follows_a_commit = identity.committed_last == Some(true);
        let is_member = self.group.accepts(&proof);
        let transaction = self.transaction(ticket);
        if !is_member {
            self.trouble(Seen::StaleGeneration, 400);
            return Err(KafkaError::new(ErrorKind::Rebalanced, "illegal generation"));
        }
        (transaction.offsets, transaction.proof) = (offsets, Some(proof));
        if follows_a_commit && std::mem::take(&mut self.coordinator.replays_a_commit) {
            let (ticket, span) = (ticket.clone(), 8 * self.hop());
            let at = self.now() + self.rng.u64(..span);
            self.at(at, move |cluster| cluster.replay_commit(&ticket));
        }
        Ok(())
    }

    fn replay_commit(&mut self, ticket: &Ticket) {
        let identity = self.coordinator.identity(&ticket.id);
        let Some(open) = identity.open.as_mut().filter(|_| identity.epoch == ticket.epoch) else {
            return;
        };
        open.torn = true;
        let partitions = open.written.iter().map(|it| (Arc::clone(&it.topic), it.partition));
        identity.stale_partitions = partitions.collect();
        self.note(Seen::TornTransaction);
        self.finish(&ticket.id, true);
    }

    pub(crate) fn end_transaction(&mut self, ticket: &Ticket, commit: bool) -> Result<()> {
        self.check_ticket(ticket)?;
        let identity = self.coordinator.identity(&ticket.id);
        let Some(open) = &identity.open else {
            let is_a_retry = identity.committed_last == Some(commit);
            let refusal = || KafkaError::new(ErrorKind::ProducerState, "invalid transaction state");
            return is_a_retry.then_some(()).ok_or_else(refusal);
        };
        check!("torn", open.ticket.nth == ticket.nth, "{} ended its next transaction", ticket.id);
        self.coverage.add(Seen::Abort, (!commit).into());
        self.finish(&ticket.id, commit);
        Ok(())
    }

    /// Writes the markers. Returns whether a transaction was open.
    fn finish(&mut self, id: &str, commit: bool) -> bool {
        let Some(identity) = self.coordinator.identities.get_mut(id) else { return false };
        let Some(transaction) = identity.open.take() else { return false };
        (identity.committed_last, identity.wedged) = (Some(commit), transaction.wedged);
        trace!("{id} {}", if commit { "commits" } else { "aborts" });
        let own = transaction
            .written
            .iter()
            .filter_map(|it| Some((Own::named(&it.topic)?, it.partition)));
        for (topic, partition) in own {
            self.topics.log_mut(topic, partition).end_transaction(transaction.number, commit);
            self.wake_readers((topic, partition));
        }
        if commit {
            self.topics.offsets.extend(transaction.offsets.iter().cloned());
            self.coordinator.committed.push(transaction);
        }
        true
    }
}
