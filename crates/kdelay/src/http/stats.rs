//! The routes that describe the service: its intakes, its state and its timeline.

use std::collections::{BTreeMap, BTreeSet};

use kdelay_engine::{CountQuery, Counts, Events};
use kdelay_node::{Answer, IntakeStatus, PartitionState, TargetStatus};
use kdelay_protocol::UnixMillis;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Caller;
use super::counters;
use super::error::ApiResult;
use super::params::{self, within};
use super::peers::PeerQuery;
use super::state::{AppState, Scope};
use super::wire::{Counters, Coverage, InstanceStats, Lateness, PartitionStats, Stats, word};
use crate::clock::{self, now};

pub(super) fn service(app: &AppState, caller: Caller) -> ApiResult<Value> {
    let intakes = app.settings.intakes.iter().map(|intake| {
        let events = match intake.options.events.unwrap_or_default() {
            Events::Named => "named",
            Events::All => "all",
            Events::Off => "off",
        };
        let (topic, default_target) = (&intake.topics.intake, &intake.rules.default_target);
        json!({"topic": topic, "default_target": default_target, "events": events})
    });
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "instance": app.service()?.instance_id(),
        "caller": caller,
        "embedded": app.settings.embedded,
        "clock_ahead_ms": clock::ahead().as_millis() as u64,
        "intakes": intakes.collect::<Vec<_>>(),
    }))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PeerStatus {}

#[derive(Serialize, Deserialize)]
pub(super) struct StatusReport {
    not_ready: Option<String>,
    pub(super) status: IntakeStatus,
    counters: Counters,
    lateness: Lateness,
}

impl PeerQuery for PeerStatus {
    const PATH: &'static str = "/peer/v1/status";
    type Response = StatusReport;

    fn answer(&self, scope: &Scope) -> ApiResult<StatusReport> {
        let topic = &scope.topics.intake;
        let (counters, lateness) = counters::read(&scope.app.metrics.render(), topic);
        let status = scope.local.status();
        Ok(StatusReport { not_ready: scope.app.readiness().err(), status, counters, lateness })
    }
}

/// The targets as this instance's partitions know them, or else as the other instances do.
pub(super) fn targets(scope: &Scope) -> ApiResult<Vec<TargetStatus>> {
    let own = scope.local.status();
    let is_running = own.partitions.iter().any(|it| it.state == PartitionState::Running);
    if is_running { Ok(own.targets) } else { Ok(stats(scope, PeerStatus {})?.targets) }
}

pub(super) fn stats(scope: &Scope, query: PeerStatus) -> ApiResult<Stats> {
    let members = scope.members()?;
    let (mut counters, mut lateness) = (Counters::default(), Lateness::empty());
    let mut instances = Vec::new();
    let mut partitions = BTreeMap::new();
    let mut targets = Vec::new();

    for (member, response) in members.instances.iter().zip(scope.query_all(&members, &query)) {
        let owned = (0..).zip(&members.owners).filter_map(|(partition, owner)| {
            (owner.as_ref()?.instance == member.instance).then_some(partition)
        });
        let mut instance = InstanceStats {
            instance: member.instance.clone(),
            url: member.url.clone(),
            state: "unreachable".to_owned(),
            detail: response.as_ref().err().cloned(),
            partitions: owned.collect(),
            counters: None,
            lateness: None,
            standby: None,
            restore: None,
        };
        if let Ok(report) = response {
            counters.add(&report.counters);
            lateness.add(&report.lateness);
            for status in &report.status.partitions {
                // In a hand-over two may report one partition; the committed owner is believed.
                let is_owner = instance.partitions.contains(&status.partition);
                if is_owner || !partitions.contains_key(&status.partition) {
                    let partition = PartitionStats {
                        partition: status.partition,
                        instance: Some(member.instance.clone()),
                        state: word(status.state),
                        detail: status.detail.clone(),
                        pending: Some(status.pending),
                        pending_bytes: Some(status.pending_bytes),
                        lag: Some(status.lag),
                    };
                    partitions.insert(status.partition, partition);
                }
            }
            instance.partitions = report.status.partitions.iter().map(|p| p.partition).collect();
            instance.partitions.sort_unstable();
            instance.state = report.not_ready.as_ref().map_or("ready", |_| "not-ready").to_owned();
            instance.detail = report.not_ready;
            (instance.counters, instance.lateness) = (Some(report.counters), Some(report.lateness));
            (instance.standby, instance.restore) = (report.status.standby, report.status.restore);
            targets.extend(report.status.targets);
        }
        instances.push(instance);
    }

    // A partition that is being restored, or has halted, does not know what it holds.
    let counted = partitions.values().filter(|p| !["restoring", "halted"].contains(&&*p.state));
    let coverage = members.coverage(&counted.map(|p| p.partition).collect::<BTreeSet<_>>());
    for (partition, owner) in (0..).zip(&members.owners) {
        partitions.entry(partition).or_insert_with(|| PartitionStats {
            partition,
            instance: owner.as_ref().map(|owner| owner.instance.clone()),
            state: "unknown".to_owned(),
            detail: Some("no instance answered for it".to_owned()),
            ..PartitionStats::default()
        });
    }
    instances.sort_by(|a, b| a.instance.cmp(&b.instance));
    Ok(Stats {
        intake: scope.topics.intake.clone(),
        at: now(),
        coverage,
        pending: partitions.values().filter_map(|partition| partition.pending).sum(),
        pending_bytes: partitions.values().filter_map(|partition| partition.pending_bytes).sum(),
        lag: partitions.values().filter_map(|partition| partition.lag).sum(),
        counters,
        lateness,
        instances,
        partitions: partitions.into_values().collect(),
        targets: TargetStatus::merge(targets),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TimelineQuery {
    #[serde(default, deserialize_with = "params::optional_text")]
    target: Option<String>,
    from: Option<UnixMillis>,
    bucket_ms: Option<u64>,
    buckets: Option<usize>,
}

impl PeerQuery for CountQuery {
    const PATH: &'static str = "/peer/v1/count";
    type Response = Answer<Counts>;

    fn answer(&self, scope: &Scope) -> ApiResult<Self::Response> {
        Ok(pollster::block_on(scope.local.count(self.clone()))?)
    }
}

#[derive(Serialize)]
pub(super) struct Timeline {
    from: UnixMillis,
    bucket_ms: u64,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    coverage: Coverage,
}

pub(super) fn timeline(scope: &Scope, query: TimelineQuery) -> ApiResult<Timeline> {
    let latest = UnixMillis::MAX_DUE.0;
    let count = CountQuery {
        target: query.target,
        from: UnixMillis(within("from", query.from.unwrap_or_else(now).0, 0..=latest)?),
        bucket_ms: within("bucket_ms", query.bucket_ms.unwrap_or(3_600_000), 1..=latest)?,
        buckets: within("buckets", query.buckets.unwrap_or(24), 1..=1000)?,
    };
    let (parts, coverage) = scope.gather(&count)?;
    let counts = Counts::sum(count.buckets, parts);
    Ok(Timeline { from: count.from, bucket_ms: count.bucket_ms, counts, coverage })
}
