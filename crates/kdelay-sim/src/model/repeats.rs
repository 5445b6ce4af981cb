//! At least once: what may be delivered outside a transaction, and when that may happen twice.
//!
//! Invariant: without a fault, every message ends once and in one way, as it does exactly once.

use std::collections::{BTreeMap, BTreeSet};

use kdelay_protocol::EventKind;

use super::Model;
use super::message::{Sent, origin_of};
use super::names::IN_TIME_MS;
use crate::commit::{Commit, Unfenced};
use crate::coverage::{Coverage, Seen};
use crate::excuses::Excuses;
use crate::history::Output;
use crate::request::Kind;

/// By source.
#[derive(Default)]
pub(super) struct Repeats {
    copies: BTreeMap<String, Vec<Output>>,
    /// When an event said that it will not be delivered.
    withdrawn: BTreeMap<String, u64>,
    /// For each producer, the messages that it has sent and whose end no frame has logged.
    unlogged: BTreeMap<u64, BTreeSet<String>>,
}

/// Whether a worker may have lost track of what it sent at this time.
fn is_excused(excuses: &Excuses, sent_at: u64) -> bool {
    excuses.disturbed_until.max(excuses.target_failed_at) >= sent_at
}

impl Model {
    pub(crate) fn check_unfenced(&mut self, unfenced: &Unfenced, coverage: &mut Coverage) {
        let Unfenced { outputs, producer, ahead_ms, excuses } = unfenced;
        for output in outputs {
            let source = output.record.header("delayed-source").expect("an output has a source");
            check!("dead-letter", output.target.is_some(), "{source} is not in a transaction");
            self.check_output(output, *ahead_ms);
            let sent = &self.sent[&origin_of(source)];
            let request = sent.request.record(self.config.rules.dialect);
            check!("content", output.record.value == request.value, "{source} has another value");
            self.check_no_cancel_overlooked(sent, output);

            let copies = self.repeats.copies.entry(source.to_owned()).or_default();
            let earlier = copies.last().map(|copy| copy.at);
            let earlier = earlier.or(self.repeats.withdrawn.get(source).copied());
            let may_follow = |at: u64| is_excused(excuses, at.min(output.at)) || self.ledger.torn;
            check!("twice", earlier.is_none_or(may_follow), "{source} ended at {earlier:?}");
            coverage.note(if copies.is_empty() { Seen::SentUnfenced } else { Seen::Repeated });
            copies.push(output.clone());
            if !source.contains('#') {
                self.repeats.unlogged.entry(*producer).or_default().insert(source.to_owned());
            }
        }
        // A producer outlasts the loss of a shard, and what was sent for that shard is forgotten.
        let unlogged = self.repeats.unlogged.entry(*producer).or_default();
        unlogged.retain(|it| {
            self.repeats.copies[it].last().is_some_and(|it| !is_excused(excuses, it.at))
        });
        let (count, most) = (unlogged.len(), self.config.tuning.most_unlogged);
        check!("repeats", count <= most, "a crash would now repeat {count} messages");
        coverage.add(Seen::ManyUnlogged, (2 * count > most).into());
    }

    /// A message that has been sent may yet become a dead letter, if its sender was interrupted.
    pub(super) fn was_sent_unfenced(&self, output: &Output) -> bool {
        let source = output.record.header("delayed-source").unwrap_or_default();
        self.repeats.copies.contains_key(source)
    }

    /// Promise 6, for a plain cancel by id or by tag.
    fn check_no_cancel_overlooked(&self, sent: &Sent, output: &Output) {
        let due = output.record.header("delayed-due").and_then(|due| due.parse::<u64>().ok());
        let Some(due) = due.filter(|_| !sent.request.is_conditional()) else { return };
        let by_id = self.namesakes(sent).filter(|it| it.request.kind == Kind::Cancel);
        let by_tag = self.cancels.iter().filter(|it| {
            matches!(it.request.kind, Kind::CancelTag { .. }) && it.selects(sent, None)
        });
        let waited_ms = self.latest_clock.saturating_sub(due);
        let gave_up = u128::from(waited_ms) >= self.config.relay_wait.as_millis();
        let wins = |cancel: &&Sent| {
            let is_in_time = if cancel.origin.0 == sent.origin.0 {
                cancel.latest_clock < due
            } else {
                cancel.latest_clock + IN_TIME_MS <= due && !gave_up
            };
            cancel.version() > sent.version() && is_in_time
        };
        let winner = by_id.chain(by_tag).map(|it| &**it).find(wins).map(Sent::source);
        check!("in-time", winner.is_none(), "{} fired despite {winner:?}", sent.source());
    }

    /// What a transaction says of the deliveries that went ahead of it.
    pub(super) fn check_logged(&mut self, commit: &Commit) {
        let marked = commit.outputs.iter().find_map(|output| output.target.as_ref());
        check!("markers", marked.is_none(), "a transaction wrote to {marked:?}");
        let Repeats { copies, withdrawn, unlogged } = &mut self.repeats;
        for event in &commit.events {
            let (source, copies) = (&event.source, copies.get(&event.source));
            match event.event {
                EventKind::Delivered => {
                    let at = event.partition.zip(event.offset);
                    let mut written = copies.into_iter().flatten();
                    let is_real = written.any(|it| Some((it.partition, it.offset)) == at);
                    check!("event", is_real, "{event:?} did not happen");
                }
                EventKind::Cancelled | EventKind::Replaced | EventKind::DeadLettered => {
                    let sent_at = copies.and_then(|it| it.last()).map(|it| it.at);
                    let is_new = sent_at.is_none_or(|at| is_excused(&commit.excuses, at));
                    check!("twice", is_new, "{event:?} after its delivery at {sent_at:?}");
                    withdrawn.insert(source.clone(), commit.now);
                }
                _ => {}
            }
        }
        for (partition, frame) in &commit.frames {
            let offsets =
                frame.removed.iter().map(|it| it.serial.0.wrapping_sub(frame.header.serial_base));
            for sent in offsets.filter_map(|offset| self.sent.get(&(*partition, offset))) {
                let source = sent.source();
                unlogged.values_mut().for_each(|sources| _ = sources.remove(&source));
            }
        }
    }
}
