//! Finds out whether Kafka answers a new client, to tell a stuck client from an outage.
//!
//! Invariant: a connection has at most one attempt under way, and none while nobody polls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::RDKafkaErrorCode;
use super::job::Job;
use super::native::Client;
use super::settings::ClientSettings;

const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);
/// An outage could hide between two answers that are further apart.
const LONGEST_GAP: Duration = Duration::from_secs(4);

/// A run of attempts that were all answered.
#[derive(Clone, Copy)]
pub(super) struct Reachable {
    pub(super) since: Instant,
    pub(super) last_seen: Instant,
}

#[derive(Default)]
pub(super) struct Reachability {
    reachable: Option<Reachable>,
    running: Option<Job<Instant>>,
    began: Option<Instant>,
}

impl Reachability {
    /// Says what is known, and starts the next attempt. Never blocks.
    pub(super) fn poll(&mut self, settings: &Arc<ClientSettings>) -> Option<Reachable> {
        if let Some(result) = Job::take_if_done(&mut self.running) {
            self.reachable = result.ok().map(|last_seen| {
                let run = self.reachable.filter(|run| last_seen <= run.last_seen + LONGEST_GAP);
                Reachable { since: run.map_or(last_seen, |run| run.since), last_seen }
            });
        }
        if self.running.is_none() && self.began.is_none_or(|at| at.elapsed() >= PAUSE) {
            let settings = Arc::clone(settings);
            self.began = Some(Instant::now());
            self.running = Some(Job::spawn("kafka-reachable", move || {
                // librdkafka takes no response that lists no broker.
                let id = Client::admin(settings.config(&[])?)?.cluster_id(TIMEOUT);
                Ok(id.map(|_| Instant::now()).ok_or(RDKafkaErrorCode::OperationTimedOut)?)
            }));
        }
        self.reachable
    }
}
