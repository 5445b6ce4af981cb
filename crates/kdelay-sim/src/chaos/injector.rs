//! Draws faults, and ends each after a while.

use fastrand::Rng;

use crate::coverage::Seen;
use crate::runtime::clock::MS;
use crate::setup::pick;
use crate::sim::Sim;
use crate::targets::{Health, target};

const MOST_PARTITIONS: usize = 5;
/// By then every node must have noticed that the brokers are silent.
const UNREADY_AFTER_MS: u64 = 20_000;
const HOUR_MS: i64 = 3_600_000;

macro_rules! faults {
    ($($name:ident)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Fault { $($name),+ }

        const FAULTS: &[Fault] = &[$(Fault::$name),+];
    };
}

faults! {
    Kill Stop PowerCut CrashInFileOperation Outage Freeze HoldTask Clock
    Corrupt DeleteDirectory ForeignCaches FullDisk LowDisk SlowDisk
    Move AwayAndBack AddPartition
    BrokerFreeze SlowBroker NetworkCut SlowFetch Quota StuckReader StuckProducer RefuseTrims Tear
    EmptyStateTopic ProducerTransaction Target Pause
}

/// What users do every day, so it meets other faults more often than those meet one another.
const COMMON: [Fault; 3] = [Fault::ProducerTransaction, Fault::Target, Fault::Pause];

type Remedy = Box<dyn FnOnce(&mut Sim)>;

pub(super) struct Injector {
    pub enabled: Vec<Fault>,
    rng: Rng,
    remedies: Vec<(u64, Remedy)>,
}

impl Injector {
    pub(super) fn new(mut rng: Rng) -> Self {
        let percent = pick(&mut rng, &[0, 0, 0, 5, 10, 10, 20, 40, 100]);
        let mut enabled: Vec<_> =
            FAULTS.iter().copied().filter(|_| rng.u8(..100) < percent).collect();
        enabled.extend(COMMON.into_iter().filter(|_| rng.u8(..3) == 0));
        // After a tear only the ledger checks, which must not become the rule where faults are many.
        enabled.retain(|&fault| fault != Fault::Tear || rng.u8(..3) == 0);
        Self { enabled, rng, remedies: Vec::new() }
    }

    pub(super) fn end_faults(&mut self, sim: &mut Sim) {
        let elapsed = sim.elapsed();
        self.remedies.extract_if(.., |(at, _)| *at <= elapsed).for_each(|(_, remedy)| remedy(sim));
    }

    /// Most of what can go wrong needs a transaction in flight, which chance would seldom hit.
    fn await_transaction(sim: &mut Sim, node: usize) {
        for _ in 0..100 {
            if sim.cluster.lock().coordinator.has_open(node) {
                return;
            }
            sim.run_for(1);
        }
    }

    pub(super) fn inject(&mut self, sim: &mut Sim) {
        let Some(&fault) = self.rng.choice(&self.enabled) else { return };
        let node = self.rng.usize(..sim.machines.len());
        let longest_ms = pick(&mut self.rng, &[50, 1_000, 5_000, 5_000]);
        let span = self.rng.u64(1..longest_ms);
        if !COMMON.contains(&fault) && self.rng.bool() {
            Self::await_transaction(sim, node);
            sim.run_for(self.rng.u64(..=2 * sim.setup.latency_ms));
        }
        trace!("fault: {fault:?}, node {node}, {span} ms");
        let remedy = self.begin(fault, sim, node, span);
        self.remedies.extend(remedy.map(|remedy| (sim.elapsed() + span, remedy)));
    }

    fn begin(&mut self, fault: Fault, sim: &mut Sim, node: usize, span: u64) -> Option<Remedy> {
        use Fault::*;
        let rng = &mut self.rng;
        let then = |remedy: fn(&mut Sim, usize)| {
            Some(Box::new(move |sim: &mut Sim| remedy(sim, node)) as Remedy)
        };
        // Now and then longer than a transaction may last.
        let outage_ms = if rng.u8(..8) == 0 { span + 22_000 } else { span };
        match fault {
            Kill => sim.kill(node),
            Stop => sim.begin_stop(node),
            PowerCut => sim.cut_power(node),
            CrashInFileOperation => {
                sim.machines[node].data_dir.drive.lock().changes_until_crash = Some(rng.u32(..40))
            }
            Outage => sim.kill_all(),
            Freeze => sim.freeze(node, outage_ms),
            HoldTask => sim.hold_a_task(node, span),
            Clock => {
                sim.set_clock(node, pick(rng, &[0, 100, 800, 4_000, HOUR_MS]) * pick(rng, &[-1, 1]))
            }
            // To lose the log and the last cache too would lose messages whatever kdelay did.
            Corrupt | DeleteDirectory | ForeignCaches if !sim.last_copies.is_empty() => {}
            Corrupt => sim.corrupt_a_file(node),
            DeleteDirectory => sim.delete_directory(node),
            ForeignCaches => sim.make_caches_foreign(node),
            FullDisk => sim.set_disk_full(node, true),
            LowDisk => sim.set_disk_low(node, true),
            SlowDisk => sim.set_disk_delay(node, Some(pick(rng, &[200, 500]))),
            Move => _ = sim.rotate_partitions(rng.usize(..6)),
            AwayAndBack => {
                let before = sim.rotate_partitions(rng.usize(..6));
                sim.run_for(span / 10);
                sim.rotate_partitions(before);
            }
            AddPartition if sim.partitions() < MOST_PARTITIONS => sim.add_partition(),
            AddPartition => {}
            BrokerFreeze => Self::freeze_brokers(sim, outage_ms),
            SlowBroker => sim.slow_brokers(span),
            NetworkCut => sim.cut_network(node, outage_ms),
            SlowFetch if rng.bool() => sim.delay_fetches(node, span, 0),
            SlowFetch => sim.delay_fetches(node, 0, span),
            Quota => {
                let until = sim.clock.now() + span * MS;
                sim.cluster.lock().coordinator.quota = (pick(rng, &[1_000, 20_000]), until);
            }
            StuckReader => sim.stall_readers(node, 50),
            StuckProducer => sim.stall_producers(node),
            RefuseTrims => sim.cluster.lock().topics.refuses_trims = rng.bool(),
            Tear => sim.cluster.lock().coordinator.replays_a_commit = true,
            EmptyStateTopic if sim.last_copies.is_empty() => {
                sim.stop_all();
                sim.empty_state_topic();
                sim.rotate_partitions(rng.usize(..6));
                sim.start_all();
            }
            EmptyStateTopic => {}
            ProducerTransaction => sim.begin_producer_transaction(),
            Target => {
                let leaderless = Health::Leaderless(rng.i32(0..3));
                sim.set_flaky(pick(rng, &[Health::Missing, Health::Denied, leaderless]));
            }
            Pause => match rng.u8(..6) {
                0 => sim.set_limit(target::PAUSABLE[0], rng.bool().then_some(50.0)),
                1 => sim.set_redirect(
                    target::PAUSABLE[1],
                    (rng.u8(..3) > 0).then_some(target::ELSEWHERE),
                ),
                _ => sim.set_paused(pick(rng, &target::PAUSABLE), rng.u8(..3) > 0),
            },
        }
        match fault {
            Kill | Stop | PowerCut | CrashInFileOperation | Outage => {
                then(|sim, _| sim.start_all())
            }
            FullDisk => then(|sim, node| sim.set_disk_full(node, false)),
            LowDisk => then(|sim, node| sim.set_disk_low(node, false)),
            SlowDisk => then(|sim, node| sim.set_disk_delay(node, None)),
            Target => then(|sim, _| sim.set_flaky(Health::Fine)),
            ProducerTransaction if rng.bool() => then(|sim, _| sim.end_producer_transaction(true)),
            ProducerTransaction => then(|sim, _| sim.end_producer_transaction(false)),
            _ => None,
        }
    }

    fn freeze_brokers(sim: &mut Sim, millis: u64) {
        sim.freeze_brokers(millis);
        let began = sim.clock.now();
        if millis > UNREADY_AFTER_MS {
            sim.run_for(UNREADY_AFTER_MS);
            // A node that was frozen too has had less time to notice.
            let awake = sim.machines.iter().zip(&sim.executor.paces);
            let awake = awake.filter(|(_, pace)| pace.frozen_until <= began);
            let mut nodes = awake.filter_map(|(machine, _)| machine.node.as_ref());
            check!("unready", nodes.all(|node| node.readiness().is_err()), "ready with no Kafka");
            sim.history.coverage.note(Seen::UnreadyInOutage);
        }
    }
}
