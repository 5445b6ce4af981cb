//! Ends a run: the faults stop, everything must drain, and then the cluster must come to rest.

use kdelay_engine::{CountQuery, ListQuery, Query};
use kdelay_protocol::UnixMillis;

use crate::coverage::Seen;
use crate::model::Model;
use crate::setup::START;
use crate::sim::Sim;
use crate::topics::{Health, target};

/// A message that is due later than this after the start is left pending.
pub(crate) const FAR_MS: u64 = 86_400_000;
const DRAIN_MS: u64 = 300_000;
/// Long enough for the last cursor, floor and checkpoint to be written.
const CALM_DOWN_MS: u64 = 12_000;
const REST_MS: u64 = 5_000;
/// The most that a pending message costs beyond its request's bytes.
const MESSAGE_OVERHEAD: usize = 130;
const RATE_WINDOW_MS: u64 = 2_000;

impl Sim {
    fn model(&self) -> &Model {
        self.world.model.as_ref().expect("only a run that the model has followed can be settled")
    }

    /// Stops every fault, and checks that all ends well. No series may be left without an end.
    pub fn settle(&mut self) {
        self.heal();
        let deadline = self.elapsed() + DRAIN_MS;
        while let Some(what) = self.unfinished() {
            check!("drain", self.elapsed() < deadline, "{what}: {:?}", self.shard_status());
            self.run_for(250);
        }
        self.run_for(CALM_DOWN_MS);
        // A late announcement may have moved a far message near, or rot may have been found.
        if self.unfinished().is_some() {
            return self.settle();
        }
        self.check_rest();
        self.model().check_latest_won();
        self.check_space();
        self.check_rate();
        self.check_queries();
        let false_alarm = self.history().warnings.iter().find(|it| !it.starts_with("target "));
        check!("warning", false_alarm.is_none(), "{false_alarm:?}");
    }

    fn unfinished(&self) -> Option<String> {
        let unserved = (!self.is_whole()).then(|| "a partition is not served".to_owned());
        let unframed = self.world.kafka.partitions.iter().any(|it| it.offset.is_none());
        let unframed = unframed.then(|| "a partition has no frame".to_owned());
        unserved.or(unframed).or_else(|| self.model().unfinished(START + FAR_MS))
    }

    pub(crate) fn heal(&mut self) {
        self.world.trace(format_args!("the faults stop"));
        self.world.mishaps = 0;
        self.end_producer_transaction(true);
        self.set_flaky(Health::Fine);
        for target in self.model().paused.keys().copied().collect::<Vec<_>>() {
            self.set_paused(target, false);
        }
        for node in &mut self.nodes {
            node.machine.disk_is_low = false;
            let mut drive = node.machine.drive.lock();
            (drive.full, drive.fuse) = (false, None);
        }
        self.start_all();
    }

    fn check_rest(&mut self) {
        let work = |sim: &Self| (sim.history().coverage.count(Seen::Commit), sim.history().turns);
        let before = work(self);
        self.run_for(REST_MS);
        let (commits, turns) = (work(self).0 - before.0, work(self).1 - before.1);
        // Each shard looks for chores four times in a checkpoint interval.
        let looks = 1 + REST_MS / (self.world.setup.config.tuning.checkpoint_ms / 4).min(1_000);
        let most_turns = 3 * looks * (self.world.kafka.partitions.len() + self.nodes.len()) as u64;
        check!("rest", commits == 0 && turns <= most_turns, "{commits} commits, {turns} turns");
    }

    fn check_space(&self) {
        let (tuning, kafka) = (self.world.setup.config.tuning, &self.world.kafka);
        for partition in 0..kafka.partitions.len() as i32 {
            let (bytes, messages) = self.model().live(partition);
            let live = bytes + messages * MESSAGE_OVERHEAD;
            // The newest era stays, and it may end with a whole batch.
            let trim_offset =
                (tuning.slack_bytes + tuning.segment_bytes) as usize + 2 * tuning.batch_bytes;
            let (log, disk) = self.space(partition);
            check!("space", log <= 2 * live + trim_offset, "{log} bytes of log for {live} live");
            let trim_offset = tuning.slack_bytes as usize + 2_000;
            check!(
                "space",
                disk <= 3 * live + trim_offset,
                "{disk} bytes of files for {live} live"
            );
        }
        let kept = kafka.ids.end() - kafka.ids.start;
        check!("space", kept == 0, "{kept} offsets of the ids topic are not trimmed");
    }

    fn check_rate(&self) {
        let mut sealed = self.model().limited.clone();
        sealed.sort_unstable();
        let rate = self.world.setup.rate;
        // Each worker may have saved a tenth of a second's permits, and one more.
        let saved = self.nodes.len() as f64 * (1.0 + rate / 10.0);
        let most = (rate * RATE_WINDOW_MS as f64 / 1_000.0 + 2.0 * saved) as usize;
        let crowded = sealed.windows(most + 1).find(|it| it[most] - it[0] < RATE_WINDOW_MS);
        check!("rate", crowded.is_none(), "{} got too many at {crowded:?}", target::LIMITED);
    }

    fn check_queries(&mut self) {
        let (from, until) = (UnixMillis(START), UnixMillis::MAX_DUE);
        let list =
            ListQuery { target: None, from, until, after: None, limit: 1_000, preview_bytes: 8 };
        self.query(&Query::List(list), true);
        let count = CountQuery { target: None, from, bucket_ms: 30 * FAR_MS, buckets: 100 };
        self.query(&Query::Count(count), true);
        self.run_for(1_000);
        let workers = self.nodes.iter().filter_map(|node| node.worker.as_ref());
        let unanswered: usize = workers.map(|worker| worker.unanswered_queries()).sum();
        check!("query", unanswered == 0, "{unanswered} shards never replied");
    }
}
