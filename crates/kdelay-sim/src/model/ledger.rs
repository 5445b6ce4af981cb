//! Promises 1 and 2, by nothing but requests, deliveries and dead letters.
//!
//! Invariant: it needs neither events nor frames, so it also holds with events off, in the etf1
//! dialect, at least once, and after a torn transaction.

use super::Model;
use super::message::{Sent, origin_of};
use crate::commit::Commit;
use crate::history::Output;
use crate::request::Kind;

impl Model {
    fn later_namesakes<'a>(&'a self, sent: &'a Sent) -> impl Iterator<Item = &'a Sent> {
        self.namesakes(sent).map(|it| &**it).filter(|it| it.version() > sent.version())
    }

    pub(super) fn check_ledger(&mut self, commit: &Commit) {
        self.ledger.torn |= commit.torn;
        for output in &commit.outputs {
            let is_first = self.check_output(output, commit.ahead_ms);
            let may_repeat = self.ledger.torn || self.was_sent_unfenced(output);
            check!("twice", is_first || may_repeat, "{:?} has ended before", output.record);
        }
    }

    /// Returns whether its message has not ended before. The node's clock may be `ahead_ms`.
    pub(super) fn check_output(&mut self, output: &Output, ahead_ms: u64) -> bool {
        let source = output.record.header("delayed-source").expect("an output has a source");
        let (origin, occurrence) =
            (origin_of(source), source.split_once('#').map(|it| it.1.into()));
        let sent = self.sent.get(&origin);
        let sent = sent.unwrap_or_else(|| panic!("[invented] {source} was never committed"));
        let is_first = self.ledger.ended.insert((origin, occurrence));
        if sent.refusal.is_some() {
            return is_first;
        }
        let due = output.record.header("delayed-due").and_then(|due| due.parse().ok());
        let due: u64 = due.unwrap_or_else(|| panic!("[content] {source} has no due time"));
        check!("early", due <= output.at + ahead_ms, "{source} is due at {due}");
        if self.is_exact || sent.is_series() {
            return is_first;
        }
        let moves = self.later_namesakes(sent).filter_map(|it| match it.request.kind {
            Kind::Reschedule(when) => Some(it.due(when)),
            _ => None,
        });
        let is_asked_for = moves.chain(sent.first_due()).any(|it| it == due)
            || (sent.request.is_conditional() && self.may_be_due_at(sent, due));
        check!("early", is_asked_for, "{source} at {due}");
        let wins =
            |it: &&Sent| it.starts_afresh() && it.origin.0 == origin.0 && it.latest_clock < due;
        let winner = self.later_namesakes(sent).find(wins).map(Sent::source);
        check!("in-time", winner.is_none(), "{source} fired despite {winner:?}");
        is_first
    }

    /// A request that must have ended by `horizon` in a delivery or a dead letter, and has not.
    pub(super) fn unended(&self, horizon: u64) -> Option<&Sent> {
        let may_be_spared = |sent: &Sent| {
            (sent.request.is_conditional() && self.namesakes(sent).count() > 1)
                || self.cancels.iter().any(|cancel| cancel.selects(sent, None))
        };
        let is_owed = |sent: &&Sent| {
            let is_due = !sent.is_series() && sent.first_due().is_some_and(|due| due < horizon);
            !self.ledger.ended.contains(&(sent.origin, None))
                && (sent.refusal.is_some()
                    || (is_due
                        && self.later_namesakes(sent).next().is_none()
                        && !may_be_spared(sent)))
        };
        self.sent.values().map(|sent| &**sent).find(is_owed)
    }
}
