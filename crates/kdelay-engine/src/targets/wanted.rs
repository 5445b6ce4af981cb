//! The targets that are waiting to be described.
//!
//! Invariant: however many are waiting, a request has room for a target in use that needs a
//! refresh, for the newest one that holds up deliveries, and for the oldest.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// Nothing is due for it.
    Idle,
    /// Its deliveries go on for now.
    Refresh,
    /// Its deliveries wait for the answer.
    Blocking,
}

#[derive(Default)]
pub(super) struct Wanted {
    /// Each with its turn in the queue.
    targets: BTreeMap<Arc<str>, (Urgency, u64)>,
    turns: u64,
}

impl Wanted {
    pub(super) fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    pub(super) fn add(&mut self, name: &Arc<str>, urgency: Urgency) {
        if self.targets.get(name).is_none_or(|&(queued, _)| queued < urgency) {
            self.turns += 1;
            self.targets.insert(Arc::clone(name), (urgency, self.turns));
        }
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.targets.remove(name);
    }

    /// Up to `most` to describe next.
    pub(super) fn next(&self, most: usize) -> Vec<Arc<str>> {
        let mut all: Vec<_> = self.targets.iter().map(|(name, &place)| (place, name)).collect();
        all.sort_unstable();
        let of = |wanted| all.iter().filter(move |((urgency, _), _)| *urgency == wanted);
        let (mut blocking, mut refresh, mut idle) =
            (of(Urgency::Blocking), of(Urgency::Refresh), of(Urgency::Idle));
        let mut names = Vec::new();
        while names.len() < most.min(all.len()) {
            let round = [blocking.next_back(), blocking.next(), refresh.next(), idle.next()];
            names.extend(round.into_iter().flatten().map(|(_, name)| Arc::clone(name)));
        }
        names.truncate(most);
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_of_new_targets_keep_neither_a_refresh_nor_a_later_one_waiting() {
        let mut wanted = Wanted::default();
        wanted.add(&"later".into(), Urgency::Idle);
        (0..5_000).for_each(|nth| wanted.add(&format!("t{nth}").into(), Urgency::Blocking));
        wanted.add(&"in use".into(), Urgency::Refresh);
        wanted.add(&"later".into(), Urgency::Blocking);
        assert_eq!(wanted.next(4), ["later", "t0", "in use", "t4999"].map(Arc::from));
    }
}
