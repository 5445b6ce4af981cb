//! The state of each dead letter, and their counts. It has no I/O.
//!
//! Invariant: the counts are the same whether a letter is read before or after its closing.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::done::{ClosedLetter, ClosedLetters, LetterState};

/// Two bits for each offset.
const OFFSETS_PER_WORD: u64 = 64;
/// Producers choose targets, so those past this many are counted together.
const MOST_KINDS: usize = 10_000;
const MOST_NONCES: usize = 1_024;

/// The letters of one target and reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Count {
    pub(crate) target: Option<String>,
    pub(crate) reason: Option<String>,
    pub(crate) open: u64,
    pub(crate) resent: u64,
    pub(crate) discarded: u64,
}

type Kind = (Option<String>, Option<String>);

#[derive(Default)]
pub(crate) struct Ledger {
    /// Kafka's ids of the dead-letter topic and of the done topic.
    ids: (u128, Option<u128>),
    pub(super) done_positions: Vec<u64>,
    states: HashMap<(i32, u64), u128>,
    nonces: VecDeque<String>,
    /// By partition, the offsets between which letters have been counted.
    counted_from: Vec<u64>,
    counted_until: Vec<u64>,
    /// Indexed by state.
    counts: BTreeMap<Kind, [u64; 3]>,
}

impl Ledger {
    /// Forgets everything if either topic has been recreated.
    pub(super) fn keep_if_of(&mut self, dead_id: u128, done_id: Option<u128>) {
        if self.ids != (dead_id, done_id) {
            *self = Self { ids: (dead_id, done_id), ..Self::default() };
        }
    }

    pub(super) fn topic_id(&self) -> String {
        format!("{:x}", self.ids.0)
    }

    pub(crate) fn state(&self, partition: i32, offset: u64) -> LetterState {
        let word = self.states.get(&(partition, offset / OFFSETS_PER_WORD)).copied().unwrap_or(0);
        match (word >> (2 * (offset % OFFSETS_PER_WORD))) & 3 {
            0 => LetterState::Open,
            1 => LetterState::Resent,
            _ => LetterState::Discarded,
        }
    }

    pub(super) fn has_seen(&self, nonce: &str) -> bool {
        self.nonces.iter().any(|seen| seen == nonce)
    }

    pub(super) fn close(&mut self, closed: ClosedLetters) {
        if closed.topic_id != self.topic_id() {
            return;
        }
        self.nonces.truncate(MOST_NONCES);
        self.nonces.push_front(closed.nonce);
        for letter in closed.letters {
            let ClosedLetter { partition, offset, .. } = letter;
            let (before, shift) = (self.state(partition, offset), 2 * (offset % OFFSETS_PER_WORD));
            let word = self.states.entry((partition, offset / OFFSETS_PER_WORD)).or_default();
            *word = *word & !(3 << shift) | (closed.state as u128) << shift;
            let at = |offsets: &[u64]| offsets.get(partition as usize).copied().unwrap_or(0);
            if (at(&self.counted_from)..at(&self.counted_until)).contains(&offset) {
                let counts = self.counts_of(letter);
                counts[before as usize] = counts[before as usize].saturating_sub(1);
                counts[closed.state as usize] += 1;
            }
        }
    }

    fn counts_of(&mut self, ClosedLetter { target, reason, .. }: ClosedLetter) -> &mut [u64; 3] {
        let kind = (target, reason);
        let has_room = self.counts.len() < MOST_KINDS || self.counts.contains_key(&kind);
        self.counts.entry(if has_room { kind } else { Kind::default() }).or_default()
    }

    /// Where to go on counting, given where the partitions start. Retention makes it start again.
    pub(super) fn count_from(&mut self, starts: Vec<u64>) -> Vec<u64> {
        if starts != self.counted_from {
            self.counts.clear();
            (self.counted_from, self.counted_until) = (starts.clone(), starts);
        }
        self.counted_until.clone()
    }

    pub(super) fn count(&mut self, letter: ClosedLetter) {
        let state = self.state(letter.partition, letter.offset);
        self.counts_of(letter)[state as usize] += 1;
    }

    pub(super) fn counted_until(&mut self, positions: Vec<u64>) {
        self.counted_until = positions;
    }

    pub(super) fn counts(&self) -> Vec<Count> {
        let all = self.counts.clone().into_iter();
        all.map(|((target, reason), [open, resent, discarded])| Count {
            target,
            reason,
            open,
            resent,
            discarded,
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn letter(offset: u64) -> ClosedLetter {
        ClosedLetter { partition: 0, offset, target: Some("a".into()), reason: None }
    }

    fn close(ledger: &mut Ledger, topic_id: &str, state: LetterState, offsets: &[u64]) {
        let letters = offsets.iter().copied().map(letter).collect();
        ledger.close(ClosedLetters {
            topic_id: topic_id.into(),
            nonce: String::new(),
            state,
            by: None,
            letters,
        });
    }

    #[test]
    fn a_letter_counts_once_whether_it_is_read_before_or_after_it_is_closed() {
        let mut ledger = Ledger::default();
        close(&mut ledger, "0", LetterState::Discarded, &[2, 63]);
        ledger.count_from(vec![10]);
        (60..70).for_each(|offset| ledger.count(letter(offset)));
        ledger.counted_until(vec![70]);
        close(&mut ledger, "0", LetterState::Resent, &[3, 63, 64, 64, 70]);
        close(&mut ledger, "another", LetterState::Resent, &[65]);
        ledger.count(letter(70));
        let Count { open, resent, discarded, .. } = ledger.counts()[0];
        assert_eq!([open, resent, discarded], [8, 3, 0]);
        assert_eq!(
            [2, 62, 63].map(|it| ledger.state(0, it)),
            [LetterState::Discarded, LetterState::Open, LetterState::Resent]
        );
    }
}
