//! Keeps watch over a worker's partitions, and publishes how they stand.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Worker;
use super::janitor::{Audit, Round, TopicsSeen};
use super::ownership::Ownership;
use crate::status::{PartitionState, PartitionStatus, WorkerStatus};
use crate::topics;

const AUDIT_EVERY: Duration = Duration::from_secs(1);
const PUBLISH_EVERY: Duration = Duration::from_millis(100);
/// Trouble that passes sooner than this is routine: a rebalance, or a leader's election.
const OUTAGE_AFTER: Duration = Duration::from_secs(2);

/// A batch that fails is tried again well within this, unless its work has gone elsewhere.
const UNTRIED_AFTER: Duration = Duration::from_secs(5);

/// Something that has been failing without a break.
#[derive(Default)]
pub(super) struct Trouble(Option<(Instant, String)>);

impl Trouble {
    pub(super) fn note(&mut self, since: Instant, cause: String) {
        self.0 = Some((self.0.as_ref().map_or(since, |(first, _)| *first), cause));
    }

    pub(super) fn clear(&mut self) {
        self.0 = None;
    }

    fn outage(&self) -> Option<&String> {
        self.0.as_ref().filter(|(since, _)| since.elapsed() >= OUTAGE_AFTER).map(|(_, cause)| cause)
    }
}

impl Worker {
    pub(super) fn begin_audit(&mut self) {
        if self.audit_at.take_if(|at| *at <= Instant::now()).is_none() {
            return;
        }
        let shards = self.partitions.values().filter_map(|ownership| match ownership {
            Ownership::Running(it) => Some((it.id, self.engine.log_end(it.id.partition)?)),
            Ownership::Unready(_) => None,
        });
        self.audit_began = Instant::now();
        self.janitor.give(Round {
            shards: shards.collect(),
            floors: std::mem::take(&mut self.floors),
            commits_fail: self.commit_trouble.outage().is_some(),
        });
    }

    pub(super) fn audited(&mut self, Audit { disk_is_low, topics }: Audit) {
        self.audit_at = Some(Instant::now() + AUDIT_EVERY);
        self.publish_at = self.publish_at.min(Instant::now());
        if std::mem::replace(&mut self.disk_is_low, disk_is_low) != disk_is_low {
            let ids = self.partitions.values().filter_map(|ownership| match ownership {
                Ownership::Running(running) => Some(running.id),
                Ownership::Unready(_) => None,
            });
            ids.collect::<Vec<_>>().into_iter().for_each(|id| self.tell_disk_state(id));
        }
        let TopicsSeen { intake_id, shards } = match topics {
            Ok(seen) => seen,
            Err(cause) => return self.audit_trouble.note(self.audit_began, cause),
        };
        self.audit_trouble.clear();
        self.engine.set_partitions(self.intake.partitions());
        let dead_max_bytes = self.intake.dead_max_bytes.load(Ordering::Relaxed);
        self.engine.set_max_request_bytes(topics::max_request_bytes(dead_max_bytes));
        let embedded = self.intake.settings().embedded;
        for seen in shards {
            let Some(running) = self.shard(seen.id) else { continue };
            running.intake_end = seen.intake_end;
            if running.intake_id != intake_id {
                self.doubt(seen.id.partition, "the intake topic has another id");
            } else if seen.log_has_shrunk {
                self.doubt(seen.id.partition, "the state topic is shorter than it was");
            } else if !embedded {
                self.engine.log_starts_at(seen.id.partition, seen.log_start);
            }
        }
    }

    pub(super) fn publish(&mut self) {
        let began = Instant::now();
        if began < self.publish_at {
            return;
        }
        let untried = self.in_flight.is_none() && self.seal_from.elapsed() >= UNTRIED_AFTER;
        if self.running.is_empty() || untried {
            // With nothing to commit, no commit would ever clear it.
            self.commit_trouble.clear();
        }
        let shards: HashMap<_, _> =
            self.engine.shard_status().into_iter().map(|it| (it.partition, it)).collect();
        let partitions = self.partitions.iter_mut().map(|(&partition, ownership)| {
            let (state, detail) = (PartitionState::Restoring, None);
            let mut status =
                PartitionStatus { partition, state, detail, pending: 0, pending_bytes: 0, lag: 0 };
            match ownership {
                Ownership::Unready(unready) => {
                    status.detail = unready.setback.as_ref().map(|(cause, _)| cause.clone());
                    if matches!(unready.setback, Some((_, true))) {
                        status.state = PartitionState::Halted;
                    }
                }
                Ownership::Running(running) => {
                    let shard = &shards[&partition];
                    log_pause(partition, &mut running.paused, shard.intake_paused);
                    status.state = shard
                        .intake_paused
                        .map_or(PartitionState::Running, |_| PartitionState::IntakePaused);
                    status.detail = shard.intake_paused.map(str::to_owned);
                    (status.pending, status.pending_bytes) = (shard.pending, shard.pending_bytes);
                    status.lag = running.intake_end.0.saturating_sub(shard.intake_position.0);
                }
            }
            status
        });
        let status = WorkerStatus {
            partitions: partitions.collect(),
            joined: self.joined,
            outage: self.audit_trouble.outage().or(self.commit_trouble.outage()).cloned(),
            targets: self.engine.target_status(),
            held_ms: shards.values().map(|shard| shard.held_ms).max().unwrap_or(0),
        };
        match (std::mem::replace(&mut self.in_outage, status.outage.is_some()), &status.outage) {
            (false, Some(cause)) => tracing::error!("Kafka cannot be used; trying on: {cause}"),
            (true, None) => tracing::info!("Kafka can be used again"),
            _ => {}
        }
        self.intake.publish(self.index, status);
        // With very many targets this is slow, and must not crowd out deliveries.
        self.publish_at = began + PUBLISH_EVERY.max(began.elapsed() * 50);
        self.unpublished = false;
    }
}

fn log_pause(partition: i32, logged: &mut Option<&'static str>, cause: Option<&'static str>) {
    match (std::mem::replace(logged, cause), cause) {
        (before, Some(cause)) if before != Some(cause) => tracing::warn!(
            partition,
            "intake is paused, and deliveries go on: {cause} (see --max-pending and --min-free-disk)"
        ),
        (Some(_), None) => tracing::info!(partition, "intake has resumed"),
        _ => {}
    }
}
