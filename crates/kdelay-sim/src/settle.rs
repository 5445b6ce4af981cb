//! Ends a run: the faults stop, everything must drain, and then the cluster must come to rest.
//!
//! Invariant: no running node is restarted for this, unless its log has been tampered with.

use kdelay_engine::{CountQuery, ListQuery, Query};
use kdelay_protocol::UnixMillis;

use crate::coverage::Seen;
use crate::model::Model;
use crate::runtime::clock::START;
use crate::sim::Sim;
use crate::targets::Health;

/// A message that is due later than this after the start is left pending.
pub(crate) const FAR_MS: u64 = 86_400_000;
const DRAIN_MS: u64 = 300_000;
const LOOK_EVERY_MS: u64 = 500;
const REST_MS: u64 = 3_000;
/// The turns that a worker's tasks may take in a second with nothing to do, and for each shard.
const IDLE_TURNS: [u64; 2] = [40, 40];
/// The most that a pending message costs beyond its request's bytes.
const MESSAGE_OVERHEAD: usize = 130;
const RATE_WINDOW_MS: u64 = 2_000;

impl Sim {
    fn model(&self) -> &Model {
        self.model.as_ref().expect("only a run that the model has followed can be settled")
    }

    /// Stops every fault, and checks that all ends well. No series may be left without an end.
    pub fn settle(&mut self) {
        self.heal();
        let deadline = self.elapsed() + DRAIN_MS;
        // A late announcement may move a far message near, and rot may be found at any time.
        while let Err((name, what)) = self.come_to_rest() {
            assert!(self.elapsed() < deadline, "[{name}] {what}: {:?}", self.shard_status());
            self.accept_torn_frame();
            self.run_for(LOOK_EVERY_MS);
        }
        if self.model().is_exact {
            self.model().check_latest_won();
            self.model().check_nothing_dropped_in_vain();
            self.check_rate();
            self.check_metrics();
            self.check_queries();
        }
        for node in self.machines.iter().filter_map(|machine| machine.node.as_ref()) {
            check!("liveness", node.liveness().is_ok(), "{:?}", node.liveness());
        }
    }

    /// A replayed commit can keep a frame that its writer took for aborted, and wrote again. The
    /// next rebuild halts there, and an operator then does as the error says.
    fn accept_torn_frame(&mut self) {
        let forked = self.history.halts.last().is_some_and(|cause| cause.contains("forks"));
        if forked && self.model().ledger.torn && !self.setup.accept_data_loss {
            self.stop_all();
            self.setup.accept_data_loss = true;
            self.start_all();
        }
    }

    pub(crate) fn heal(&mut self) {
        trace!("the faults stop");
        let mut cluster = self.cluster.lock();
        (cluster.network.mishaps, cluster.topics.refuses_trims) = (0, false);
        cluster.coordinator.replays_a_commit = false;
        drop(cluster);
        self.end_producer_transaction(true);
        self.set_flaky(Health::Fine);
        for target in self.model().paused.keys().copied().collect::<Vec<_>>() {
            self.set_paused(target, false);
        }
        for (target, _) in self.model().redirects.clone() {
            self.set_redirect(target, None);
        }
        for target in self.model().limits.clone() {
            self.set_limit(target, None);
        }
        for index in 0..self.machines.len() {
            self.set_disk_low(index, false);
            self.set_disk_full(index, false);
            self.set_disk_delay(index, None);
            self.set_clock(index, 0);
            self.machines[index].data_dir.drive.lock().changes_until_crash = None;
        }
        self.await_stops();
        self.repair_logs();
        self.start_all();
    }

    /// An error names the check that fails if this lasts.
    fn come_to_rest(&mut self) -> Result<(), (&'static str, String)> {
        self.check_finished()?;
        let work = |sim: &Self| (sim.history.coverage.count(Seen::Commit), sim.history.turns);
        let before = work(self);
        self.run_for(REST_MS);
        let (commits, turns) = (work(self).0 - before.0, work(self).1 - before.1);
        let (workers, shards) = (self.setup.nodes * self.setup.workers, self.partitions());
        let most_turns =
            REST_MS / 1_000 * (IDLE_TURNS[0] * workers as u64 + IDLE_TURNS[1] * shards as u64);
        if commits > 0 || turns > most_turns {
            return Err(("rest", format!("{commits} commits, {turns} turns")));
        }
        self.check_finished()
    }

    fn check_finished(&self) -> Result<(), (&'static str, String)> {
        let (model, cluster) = (self.model(), self.cluster.lock());
        if cluster.topics.offsets.len() < cluster.topics.intake.len() {
            return Err(("drain", "a partition has no frame".into()));
        }
        let (is_stable, ids) = (cluster.group.is_stable(cluster.now()), &cluster.topics.ids);
        let untrimmed = ids.end() - ids.start;
        drop(cluster);
        model.unfinished(START + FAR_MS).map_or(Ok(()), |what| Err(("drain", what)))?;
        self.readiness().map_err(|why| ("ready", why))?;
        if !is_stable {
            return Err(("ready", "the group is rebalancing".into()));
        }
        if untrimmed > 0 {
            return Err(("space", format!("{untrimmed} offsets of the ids topic are not trimmed")));
        }
        let mut partitions = (0..self.partitions() as i32).filter(|_| model.is_exact);
        partitions.try_for_each(|it| self.check_space(it)).map_err(|what| ("space", what))?;
        for status in self.shard_status().iter().filter(|_| model.is_exact) {
            if status.cancels > 0 {
                return Err(("drain", format!("{} still has a cancel in force", status.partition)));
            }
            if status.pending != model.live(status.partition).1 as u64 {
                return Err(("pending", format!("the status of {} is wrong", status.partition)));
            }
        }
        Ok(())
    }

    fn check_space(&self, partition: i32) -> Result<(), String> {
        let (tuning, (bytes, messages)) = (self.setup.config.tuning, self.model().live(partition));
        let (live, (log, disk)) = (bytes + messages * MESSAGE_OVERHEAD, self.space(partition));
        // The newest log segment stays, and it may end with a whole batch.
        let slack = (tuning.slack_bytes + tuning.segment_bytes) as usize + 2 * tuning.batch_bytes;
        let files = 3 * live + tuning.slack_bytes as usize + 2_000;
        let fits = log <= 2 * live + slack && disk <= files;
        fits.then_some(())
            .ok_or_else(|| format!("{log} bytes of log and {disk} of files for {live} live"))
    }

    fn check_rate(&self) {
        let rate = self.setup.rate;
        // Each node may have saved a tenth of a second's permits, and one more.
        let saved = self.machines.len() as f64 * (1.0 + rate / 10.0);
        let most = (rate * RATE_WINDOW_MS as f64 / 1_000.0 + 2.0 * saved) as usize;
        for (target, mut sealed) in self.model().limited.clone() {
            sealed.sort_unstable();
            let crowded = sealed.windows(most + 1).find(|it| it[most] - it[0] < RATE_WINDOW_MS);
            check!("rate", crowded.is_none(), "{target} got too many at {crowded:?}");
        }
    }

    /// A node counts a transaction when it hears that it has committed, if it ever does.
    fn check_metrics(&self) {
        let count = |seen| self.history.coverage.count(seen);
        let dead = self.history.outputs.iter().filter(|it| it.target.is_none()).count() as u64;
        let [cancelled, replaced, rescheduled, delivered] =
            [Seen::Cancelled, Seen::Replaced, Seen::Rescheduled, Seen::Delivered].map(count);
        let seen = [self.model().scheduled, cancelled, replaced, rescheduled, delivered, dead];
        let said = self.meters.totals();
        let heard_all = [Seen::Kill, Seen::CleanStop, Seen::UnknownOutcome].map(count) == [0; 3]
            && self.executor.paces.iter().all(|pace| pace.frozen_until < self.clock.now());
        let agree =
            if heard_all { said == seen } else { said.iter().zip(seen).all(|it| *it.0 <= it.1) };
        check!("tally", agree, "the metrics say {said:?} for {seen:?}");
    }

    fn check_queries(&mut self) {
        let (from, until) = (UnixMillis(START), UnixMillis::MAX_DUE);
        let count = CountQuery { target: None, from, bucket_ms: 30 * FAR_MS, buckets: 100 };
        let rot_found = |sim: &Self| sim.history.coverage.count(Seen::UnusableCache);
        loop {
            let (rot_before, deadline) = (rot_found(self), self.elapsed() + 2_000);
            self.query(&Query::Count(count.clone()), true);
            while self.open_queries > 0 && self.elapsed() < deadline {
                self.run_for(100);
            }
            // A shard whose cold index turns out to be damaged is left out until it is rebuilt.
            if self.open_queries == 0 || rot_found(self) == rot_before {
                break;
            }
            self.open_queries = 0;
        }
        check!("query", self.open_queries == 0, "{} shards never replied", self.open_queries);
        // This one reads payloads, so it may find rot and leave a shard out.
        let list = ListQuery { from, until, ..ListQuery::new(Default::default(), 1_000, 8) };
        self.query(&Query::List(list), false);
        self.run_for(200);
    }
}
