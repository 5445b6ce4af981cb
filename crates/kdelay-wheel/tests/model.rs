//! Checks the wheel against a sorted set of its pending timers.

use std::collections::BTreeSet;

use kdelay_wheel::{Key, Progress, Wheel};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const TEN_YEARS: u64 = 3653 * 24 * 60 * 60 * 1000;
const UNIX_2027: u64 = 1_798_761_600_000;

#[derive(Clone, Copy, Debug)]
enum Tick {
    At(u64),
    After(u64),
    Before(u64),
}

#[derive(Clone, Debug)]
enum Op {
    Insert {
        from: Tick,
        width: u64,
        count: usize,
        seed: u64,
    },
    /// Takes keys from all that were ever issued, so many are stale.
    Cancel {
        from: Index,
        count: usize,
        skip_every: usize,
    },
    Step {
        to: Tick,
        budget: usize,
    },
    CatchUp {
        to: Tick,
        budget: usize,
    },
    FollowWakes {
        count: usize,
        budget: usize,
    },
}

fn span() -> impl Strategy<Value = u64> {
    let level_boundaries = (0..=10).map(|level| 1 << (6 * level));
    let landmarks = level_boundaries.chain([1 << 31, 1 << 32, TEN_YEARS, u64::MAX]);
    prop_oneof![
        (select(landmarks.collect::<Vec<u64>>()), -2..=2i64)
            .prop_map(|(landmark, nudge)| landmark.saturating_add_signed(nudge)),
        (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift),
        0..5000u64,
    ]
}

fn tick() -> impl Strategy<Value = Tick> {
    prop_oneof![
        1 => span().prop_map(Tick::At),
        3 => span().prop_map(Tick::After),
        1 => span().prop_map(Tick::Before),
    ]
}

fn op() -> impl Strategy<Value = Op> {
    let budget = || select(vec![1, 2, 7, 100, 300, usize::MAX]);
    let count = || prop_oneof![Just(1), 1..20usize, 255..259usize, 500..1500usize];
    prop_oneof![
        5 => (tick(), prop_oneof![Just(0), span()], count(), any::<u64>())
            .prop_map(|(from, width, count, seed)| Op::Insert { from, width, count, seed }),
        3 => (any::<Index>(), count(), 2..50usize)
            .prop_map(|(from, count, skip_every)| Op::Cancel { from, count: count * 3, skip_every }),
        3 => (tick(), prop_oneof![1 => Just(0), 9 => budget()])
            .prop_map(|(to, budget)| Op::Step { to, budget }),
        1 => (tick(), budget()).prop_map(|(to, budget)| Op::CatchUp { to, budget }),
        2 => (count(), budget()).prop_map(|(count, budget)| Op::FollowWakes { count, budget }),
    ]
}

struct Pair {
    wheel: Wheel<usize>,
    /// By deadline and value. A value is its timer's position in `issued`.
    model: BTreeSet<(u64, usize)>,
    issued: Vec<(u64, Key)>,
    now: u64,
}

impl Pair {
    fn resolve(&self, tick: Tick) -> u64 {
        match tick {
            Tick::At(tick) => tick,
            Tick::After(span) => self.now.saturating_add(span),
            Tick::Before(span) => self.now.saturating_sub(span),
        }
    }

    fn earliest(&self) -> Option<u64> {
        self.model.iter().next().map(|&(deadline, _)| deadline)
    }

    fn check(&self) {
        assert_eq!(self.wheel.len(), self.model.len());
        assert_eq!(self.wheel.is_empty(), self.model.is_empty());
        if let Some(earliest) = self.earliest() {
            assert!(self.wheel.next_wake().is_some_and(|wake| wake <= earliest), "would oversleep");
        }
    }

    fn step(&mut self, now: u64, budget: usize) -> Progress {
        self.now = now;
        let mut fired = Vec::new();
        let progress = self.wheel.advance(now, budget, |due, value| fired.push((due, value)));
        assert!(fired.len() <= budget, "over budget");
        for (deadline, value) in fired {
            assert!(deadline <= now, "early");
            assert_eq!(Some(deadline), self.earliest(), "out of order");
            assert!(self.model.remove(&(deadline, value)), "not pending");
        }
        match progress {
            Progress::CaughtUp => assert!(self.earliest().is_none_or(|due| due > now), "left one"),
            Progress::More => assert!(self.wheel.next_wake().is_some_and(|wake| wake <= now)),
        }
        self.check();
        progress
    }

    /// Steps until the wheel asks for no more, which it must do in the end.
    fn catch_up(&mut self, now: u64, budget: usize) {
        for _ in 0..=20 * self.issued.len() {
            self.step(now, budget);
            if self.wheel.next_wake().is_none_or(|wake| wake > now) {
                return;
            }
        }
        panic!("the wheel never comes to rest");
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Insert { from, width, count, seed } => {
                let (from, mut rng) = (self.resolve(from), fastrand::Rng::with_seed(seed));
                for _ in 0..count {
                    let (deadline, value) =
                        (from.saturating_add(rng.u64(..=width)), self.issued.len());
                    let key = self.wheel.insert(deadline, value);
                    self.model.insert((deadline, value));
                    self.issued.push((deadline, key));
                }
            }
            Op::Cancel { from, count, skip_every } => {
                let values = (from.index(self.issued.len() + 1)..self.issued.len()).take(count);
                for value in values.filter(|value| value % skip_every != 1) {
                    let (deadline, key) = self.issued[value];
                    let expected = self.model.remove(&(deadline, value)).then_some(value);
                    assert_eq!(self.wheel.cancel(key), expected);
                    self.check();
                }
            }
            Op::Step { to, budget } => _ = self.step(self.resolve(to), budget),
            Op::CatchUp { to, budget } => self.catch_up(self.resolve(to), budget),
            Op::FollowWakes { count, budget } => {
                for _ in 0..count {
                    let Some(wake) = self.wheel.next_wake() else { break };
                    self.step(wake.max(self.now), budget);
                }
            }
        }
        self.check();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(64),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    })]

    #[test]
    fn timers_expire_once_in_order_and_never_early(
        now in prop_oneof![Just(0), Just(UNIX_2027), span()],
        ops in prop::collection::vec(op(), 1..60),
    ) {
        let mut pair = Pair { wheel: Wheel::new(now), model: BTreeSet::new(), issued: vec![], now };
        ops.into_iter().for_each(|op| pair.apply(op));
        pair.catch_up(u64::MAX, 100);
        prop_assert!(pair.model.is_empty());
    }
}
